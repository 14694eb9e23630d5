package storetest

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit"
)

// reference is the simplest store there is. Those that agree with it agree with each other.
type reference struct {
	record.Memory
	seen map[[3]any]bool
}

func (r *reference) Append(_ context.Context, blocks []*record.Block, _ bool) error {
	for _, borrowed := range blocks {
		b, err := record.DecodeBinary(borrowed.AppendBinary(nil))
		if err != nil {
			return err
		}
		var rows []int
		for i := range b.Len() {
			if key := [3]any{b.Signal, b.Process, b.Fingerprint(i)}; !r.seen[key] {
				r.seen[key] = true
				rows = append(rows, i)
			}
		}
		b.Keep(rows)
		if b.Len() > 0 {
			r.Add(b)
		}
	}
	return nil
}

// twoStores lets a capture be parsed once.
type twoStores [2]ingest.Store

func (stores twoStores) Append(ctx context.Context, blocks []*record.Block, durable bool) error {
	if err := stores[0].Append(ctx, blocks, durable); err != nil {
		return err
	}
	return stores[1].Append(ctx, blocks, durable)
}

// RunCaptures is the slow part of the suite: every bundled capture gives the same report as it does in memory.
func RunCaptures(t *testing.T, newPlace NewPlace) {
	root := testkit.Path("testdata", "captures")
	entries, err := os.ReadDir(root)
	if len(entries) < 10 {
		t.Fatalf("%s has %d captures (%v)", root, len(entries), err)
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		t.Run(entry.Name(), func(t *testing.T) {
			t.Parallel()
			p := fixture{t, newPlace(t)}
			w, plain := p.writer(), &reference{seen: map[[3]any]bool{}}
			// A follower reads on past damage.
			follower := tracefile.NewFollower([]string{filepath.Join(root, entry.Name())}, ingest.FromFiles(twoStores{plain, w}), tracefile.Options{})
			_, err := follower.Poll(t.Context())
			p.check(err)
			p.check(w.Close(t.Context()))
			if diff := cmp.Diff(p.reports(plain), p.reports(p.snapshot())); diff != "" {
				t.Errorf("(-reference +store):\n%s", diff)
			}
		})
	}
}

func (p fixture) reports(source record.Source) string {
	p.Helper()
	all, err := runs.All(p.Context(), source, dialect.Builtin())
	p.check(err)
	if len(all) == 0 {
		p.Fatal("there is no run")
	}
	var reports []*report.Run
	for _, run := range all {
		r, err := report.Build(p.Context(), source, run, report.Options{Dialect: dialect.Builtin()})
		p.check(err)
		reports = append(reports, r)
	}
	text, err := json.MarshalIndent(reports, "", " ")
	p.check(err)
	return string(text)
}
