package summarizer

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/summary/summarytest"
)

func TestEachServerTakesWhatItHearsAndOneTheRest(t *testing.T) {
	dir := t.TempDir()
	ctx := t.Context()
	place := local.At(dir)
	d := dialect.Builtin()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	writer, err := place.OpenWriter(ctx, store.Options{Scratch: true})
	check(err)
	defer writer.Close(ctx)
	add := func(run string) record.ProcessID {
		var spans []recordtest.Span
		for n := range time.Duration(300) {
			spans = append(spans, recordtest.Span{Name: "step", Start: n * time.Second, End: (n + 1) * time.Second})
		}
		blocks, _, err := new(record.Splitter).Split(recordtest.Spans(recordtest.Attributes{"run.id": run}, spans...))
		check(err)
		check(writer.Append(ctx, blocks, true))
		return blocks[0].Process
	}
	expect := func(when string, want ...string) {
		t.Helper()
		snapshot, err := place.Snapshot(ctx)
		check(err)
		defer snapshot.Close()
		all, err := runs.All(ctx, snapshot, d)
		check(err)
		var summarized []string
		for _, run := range all {
			reader := &summarytest.Counting{Snapshot: snapshot, ReadOnly: true}
			_, err := steps.Reduce(ctx, reader, run, d, runs.Filter{})
			check(err)
			if reader.Spans.Load() == 0 {
				summarized = append(summarized, run.ID)
			}
		}
		if !slices.Equal(summarized, want) {
			t.Errorf("%s, the runs %q have summaries, and not %q", when, summarized, want)
		}
	}

	data := live.Open(place, d)
	defer data.Close()
	a := New(place, data, slog.New(slog.DiscardHandler))
	b := New(place, data, slog.New(slog.DiscardHandler))
	a.Hear(add("a"))
	b.Hear(add("b"))
	add("old")
	now := time.Now()
	check(a.pass(ctx, now))
	expect("after one server's pass", "a")
	check(b.pass(ctx, now))
	check(a.pass(ctx, now.Add(QuietTime)))
	expect("while neither leads", "a", "b")
	a.leads.Store(true)
	check(a.pass(ctx, now.Add(2*QuietTime)))
	expect("once one leads", "a", "b", "old")

	check(os.RemoveAll(filepath.Join(dir, "summary-cache")))
	expect("once they are deleted")
	check(a.pass(ctx, now.Add(reviewTime)))
	check(a.pass(ctx, now.Add(reviewTime+QuietTime)))
	expect("an hour later", "a", "b", "old")

	// A reader's view is shared even though it is outdated, and what it lacks is summarised later.
	now = now.Add(reviewTime + 2*QuietTime)
	view, err := data.View(ctx)
	check(err)
	a.Hear(add("late"))
	check(a.pass(ctx, now))
	expect("while a reader has an earlier view", "a", "b", "old")
	view.Release()
	data.Close() // On a slow machine, the reader's view would be reused for a while.
	check(a.pass(ctx, now.Add(Period)))
	check(a.pass(ctx, now.Add(Period+QuietTime)))
	expect("after that reader", "a", "b", "late", "old")
	a.Hear(add("new"))
	check(a.pass(ctx, now.Add(2*Period+QuietTime)))
	expect("with no reader", "a", "b", "late", "new", "old")
}
