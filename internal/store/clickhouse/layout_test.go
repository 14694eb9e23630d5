package clickhouse

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/testkit/engine"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func TestServersThatStartTogetherMakeOneSchemaAndSpreadTheirRanks(t *testing.T) {
	t.Parallel()
	url := engine.ShardedURL(t)
	var group errgroup.Group
	for i := range 3 {
		s := at(t, url)
		group.Go(func() error {
			w, err := s.OpenWriter(t.Context(), store.Options{})
			for rank := 8 * i; rank < 8*i+8 && err == nil; rank++ {
				err = w.Append(t.Context(), spans(rank, 0, 10), false)
			}
			if err != nil {
				return err
			}
			return w.Close(t.Context())
		})
	}
	check(t, group.Wait())
	// Once the database is made, its cluster need not be named.
	s := at(t, strings.TrimSuffix(url, "?cluster=pair"))
	wantSpans(t, s, 240)
	if here := number(t, s, "SELECT count() FROM records_local"); here == 0 || here == 240 {
		t.Errorf("the first shard has %d of 240 spans", here)
	}

	check(t, s.conn.Exec(t.Context(), "INSERT INTO formats SELECT 1, 'pair', 3 SETTINGS async_insert = 0"))
	check(t, s.conn.Exec(t.Context(), "OPTIMIZE TABLE formats FINAL"))
	_, err := at(t, url).Snapshot(t.Context())
	wantError(t, err, "made for 3 shards")
}

func TestAnOlderFormatIsMigratedOnEveryShardAndANewerOneRefused(t *testing.T) {
	t.Parallel()
	url := engine.ShardedURL(t)
	check(t, openWriter(t, at(t, url)).Append(t.Context(), slices.Concat(spans(0, 0, 5), spans(1, 0, 5), spans(2, 0, 5)), true))
	newer := func(column string) *Store {
		s := at(t, url)
		s.migrations = append(slices.Clone(migrations), func(f serverLayout) []string {
			const statement = "ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s"
			return []string{fmt.Sprintf(statement, f.local("records"), column), fmt.Sprintf(statement, "records", column)}
		})
		return s
	}
	_, err := newer("added NoSuchType").Snapshot(t.Context())
	wantError(t, err, "format 2")
	wantSpans(t, at(t, url), 15)

	s := newer("added UInt64 DEFAULT 2")
	wantSpans(t, s, 15)
	if got := number(t, s, "SELECT sum(added) FROM records"); got != 30 {
		t.Errorf("the new column sums to %d, want 30", got)
	}
	_, err = at(t, url).OpenWriter(t.Context(), store.Options{})
	wantError(t, err, "has format 2, and this steplens knows formats up to 1")
}

func TestTheWrongClusterIsRefused(t *testing.T) {
	t.Parallel()
	url := engine.URL(t)
	_, err := at(t, url+"?cluster=absent").OpenWriter(t.Context(), store.Options{})
	wantError(t, err, "no cluster named absent")
	openWriter(t, at(t, url))
	_, err = at(t, url+"?cluster=pair").Snapshot(t.Context())
	wantError(t, err, "made for a single server")
}

// Databases of a released format exist, so a change to its tables must be a new migration.
func TestFormat1StaysAsReleased(t *testing.T) {
	want, err := os.ReadFile("testdata/format1.sql")
	check(t, err)
	statements := migrations[0](serverLayout{database: "runs", cluster: "lab", shard: 1})
	if diff := cmp.Diff(string(want), strings.Join(statements, ";\n")+";\n"); diff != "" {
		t.Error(diff)
	}
}

// The engine of the tests cannot replicate, so it only reads the statements.
func TestReplicasOfAShardShareItsPath(t *testing.T) {
	t.Parallel()
	s := at(t, engine.URL(t))
	openWriter(t, s)
	statements := createTables(serverLayout{database: "runs", cluster: "lab", shard: 2, replica: 3})
	var parsed proto.ColStr
	var got []string
	for _, statement := range statements {
		query := ch.Query{Body: fmt.Sprintf("SELECT extract(formatQuerySingleLine(x'%x'), 'ENGINE = (.*?\\\\))')", statement)}
		check(t, s.conn.Each(t.Context(), query, []proto.ColResult{&parsed}, func(row int) { got = append(got, parsed.Row(row)) }))
	}
	if want := []string{
		"ReplicatedReplacingMergeTree('/clickhouse/steplens/lab/runs/2/records', '3', precedence)",
		"Distributed('lab', 'runs', 'records_local', process)",
		"ReplicatedAggregatingMergeTree('/clickhouse/steplens/lab/runs/2/processes', '3')",
	}; !slices.Equal(got[:3], want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
