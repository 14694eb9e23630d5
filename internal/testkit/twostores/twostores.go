// Package twostores puts the same telemetry in the embedded store and in ClickHouse, for tests that compare them.
package twostores

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/testkit"
)

// Pair is a snapshot of each store, open until the test ends.
type Pair struct {
	Embedded   *local.Snapshot
	ClickHouse *clickhouse.Snapshot
	Runs       []*runs.Run
}

// Fill sends telemetry to a sink.
type Fill func(context.Context, record.Sink) error

// Captures sends the captures whose names match a pattern, less any damage.
func Captures(pattern string) Fill {
	return func(ctx context.Context, sink record.Sink) error {
		paths, _ := filepath.Glob(testkit.Path("testdata", "captures", pattern)) // If nothing matches, Read fails.
		_, err := tracefile.Read(ctx, paths, sink, tracefile.Options{KeepGoing: true})
		return err
	}
}

// Requests sends these requests.
func Requests(requests ...record.Request) Fill {
	return func(ctx context.Context, sink record.Sink) error {
		for _, request := range requests {
			if _, err := sink.Ingest(ctx, request); err != nil {
				return err
			}
		}
		return nil
	}
}

// Load fills a new data folder and the database at a URL.
func Load(t testing.TB, url string, fills ...Fill) Pair {
	t.Helper()
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	remote, err := clickhouse.At(url, func(string) string { return "" })
	check(err)
	stores := [...]store.Store{local.At(t.TempDir()), remote}
	var writers both
	for i, s := range stores {
		t.Cleanup(s.Close)
		writers[i], err = s.OpenWriter(ctx, store.Options{Scratch: true})
		check(err)
	}
	for _, fill := range fills {
		err = errors.Join(err, fill(ctx, ingest.FromFiles(writers)))
	}
	check(errors.Join(err, writers[0].Close(ctx), writers[1].Close(ctx)))
	var snapshots [len(stores)]store.Snapshot
	for i, s := range stores {
		snapshots[i], err = s.Snapshot(ctx)
		check(err)
		t.Cleanup(snapshots[i].Close)
	}
	all, err := runs.All(ctx, snapshots[0], dialect.Builtin())
	check(err)
	return Pair{snapshots[0].(*local.Snapshot), snapshots[1].(*clickhouse.Snapshot), all}
}

// both writes to the embedded store and to ClickHouse, which it has in that order.
type both [2]store.Writer

func (writers both) Append(ctx context.Context, blocks []*record.Block, durable bool) error {
	// ClickHouse goes first, since the embedded store drops repeats from the blocks.
	return errors.Join(writers[1].Append(ctx, blocks, durable), writers[0].Append(ctx, blocks, durable))
}
