package local

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// tinyLimits make a few hundred spans pass through many logs, parts and merges.
var tinyLimits = limits{logBytes: 4 << 10, partBytes: 4 << 10, logAge: time.Hour}

func openStore(t *testing.T, dir string, d disk, l limits) *Store {
	t.Helper()
	s, err := open(dir, store.Options{}, d, l)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { crash(s) })
	return s
}

// crash stops a store with no compaction, which leaves its files as a kill would.
func crash(s *Store) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.Close(ctx)
}

func closeStore(t *testing.T, s *Store) {
	t.Helper()
	if err := s.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// spans makes a request of a rank's numbered spans. Some end together, and ids repeat between ranks.
func spans(rank int, numbers ...int) record.Request {
	var list []recordtest.Span
	for _, n := range numbers {
		list = append(list, recordtest.Span{
			Trace: 1, ID: uint64(n), Name: fmt.Sprint("name", n%7), End: time.Duration(n / 3),
			Attributes: recordtest.Attributes{"label": fmt.Sprintf("%d/%d", rank, n), "padding": strings.Repeat("x", n%50)},
		})
	}
	return recordtest.Spans(recordtest.Attributes{"dl.rank": rank}, list...)
}

func labels(rank int, numbers ...int) (list []string) {
	for _, n := range numbers {
		list = append(list, fmt.Sprintf("%d/%d", rank, n))
	}
	return list
}

func tryAppend(ctx context.Context, s *Store, request record.Request) error {
	blocks, _, err := new(record.Splitter).Split(request)
	if err != nil {
		return err
	}
	return s.Append(ctx, blocks, true)
}

func mustAppend(t *testing.T, s *Store, request record.Request) {
	t.Helper()
	if err := tryAppend(t.Context(), s, request); err != nil {
		t.Fatal(err)
	}
}

func snapshot(t *testing.T, dir string) *Snapshot {
	t.Helper()
	s, err := OpenSnapshot(dir)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// scanLabels reads a snapshot's spans in two shares, as a report does.
func scanLabels(t *testing.T, s *Snapshot, processes []record.ProcessID) (list []string) {
	t.Helper()
	picker := record.NewPicker([]string{"label"})
	for share := range 2 {
		query := record.Query{Processes: processes, Columns: record.Attributes, Part: share, Parts: 2}
		err := s.Scan(t.Context(), query, func(b *record.Block) error {
			for i := range b.Len() {
				list = append(list, picker.Pick(b, i)[0].Text())
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	slices.Sort(list)
	return list
}

func expectStored(t *testing.T, dir string, want []string) (warnings []error) {
	t.Helper()
	s := snapshot(t, dir)
	defer s.Close()
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), scanLabels(t, s, s.processIDs())); diff != "" {
		t.Fatal(diff)
	}
	counted := int64(0)
	for _, p := range s.Processes() {
		counted += p.Activity[record.Traces].Count
	}
	if counted != int64(len(want)) {
		t.Fatalf("the processes count %d spans, want %d", counted, len(want))
	}
	return s.Warnings()
}

func files(t *testing.T, dir, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, change(content), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}
