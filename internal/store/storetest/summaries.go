package storetest

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/summary/summarytest"
)

// spansPerStep is of training, whose steps take a second.
const spansPerStep = 3

// training makes a request of a rank's steps, from one up to another.
func training(rank, from, to int) record.Request {
	var list []recordtest.Span
	for n := from; n < to; n++ {
		start := time.Duration(n) * time.Second
		middle := start + time.Duration(300+n*(rank+3)%17)*time.Millisecond
		list = append(list,
			recordtest.Span{Trace: 1, ID: 2, Name: "forward", Start: start, End: middle},
			recordtest.Span{Trace: 1, ID: 3, Name: "all_reduce", Start: middle, End: start + 900*time.Millisecond},
			recordtest.Span{
				Trace: 1, ID: 1, Name: "step", Start: start, End: start + 950*time.Millisecond, Attributes: recordtest.Attributes{"dl.iteration": n},
			})
	}
	return recordtest.Spans(recordtest.Attributes{"run.id": "r", "dl.rank": rank}, list...)
}

// expectReport checks that the store's report is that of some requests, and returns how many spans it read.
func (p fixture) expectReport(options report.Options, requests ...record.Request) (spansRead int64) {
	p.Helper()
	if options.Dialect == nil {
		options.Dialect = dialect.Builtin()
	}
	text := func(source record.Source) string {
		all, err := runs.All(p.Context(), source, options.Dialect)
		p.check(err)
		built, err := report.Build(p.Context(), source, all[0], options)
		p.check(err)
		encoded, err := json.Marshal(built)
		p.check(err)
		return string(encoded)
	}
	counting := &summarytest.Counting{Snapshot: p.snapshot()}
	if want, got := text(recordtest.Load(requests...)), text(counting); got != want {
		p.Fatalf("the report is\n%s\nand not\n%s", got, want)
	}
	return counting.Spans.Load()
}

func (p fixture) expectToRead(what string, minSpans, maxSpans int64, requests ...record.Request) {
	p.Helper()
	if read := p.expectReport(report.Options{}, requests...); read < minSpans || read > maxSpans {
		p.Fatalf("%s, a report read %d spans, and not %d to %d", what, read, minSpans, maxSpans)
	}
}

func summariesSpareReadingAgain(p fixture) {
	w, first := p.writer(), []record.Request{training(0, 0, 200), training(1, 0, 200)}
	p.add(w, first...)
	p.expectToRead("at first", 400*spansPerStep, 400*spansPerStep, first...)
	p.expectToRead("with summaries", 0, 0, first...)

	all := append(first, training(0, 200, 300), training(1, 200, 300))
	p.add(w, all[2:]...)
	p.expectToRead("when the run had grown", 200*spansPerStep, 200*spansPerStep, all...)
	if read := p.expectReport(report.Options{Filter: runs.Filter{Since: recordtest.Epoch.Add(250 * time.Second)}}, all...); read > 0 {
		p.Fatalf("a report on the run's end read %d spans", read)
	}
}

func aLateSpanRemakesItsSummary(p fixture) {
	w := p.writer()
	all := []record.Request{training(0, 0, 50), training(0, 51, 200), training(1, 0, 200)}
	p.add(w, all...)
	p.expectReport(report.Options{}, all...)
	all = append(all, training(0, 200, 300))
	p.add(w, all[3])
	p.expectReport(report.Options{}, all...)

	all = append(all, training(0, 50, 51))
	p.add(w, all[4])
	p.expectToRead("after a late step", 200*spansPerStep, 200*spansPerStep, all...)
	p.expectToRead("after that", 0, 0, all...)
}

func anotherDialectHasSummariesOfItsOwn(p fixture) {
	path := filepath.Join(p.TempDir(), "dialect.yaml")
	p.check(os.WriteFile(path, []byte("training: {checkpoint: forward}"), 0o600))
	other, err := dialect.Load(path)
	p.check(err)
	all := training(0, 0, 200)
	p.add(p.writer(), all)
	p.expectReport(report.Options{}, all)
	if p.expectReport(report.Options{Dialect: other}, all) == 0 || p.expectReport(report.Options{Dialect: other}, all) > 0 {
		p.Fatal("a new dialect must read the spans once")
	}
	p.expectToRead("back in the first dialect", 0, 0, all)
}

// damaging is a store that flips a bit of each summary as it is saved.
type damaging struct {
	store.Snapshot
	part func(*store.Summary) []byte
}

func (d damaging) SaveSummaries(ctx context.Context, made, dropped []*store.Summary) error {
	var copies []*store.Summary
	for _, s := range made {
		damaged := *s
		damaged.Head, damaged.Body = slices.Clone(s.Head), slices.Clone(s.Body)
		d.part(&damaged)[len(d.part(s))/2] ^= 1
		copies = append(copies, &damaged)
	}
	return d.Snapshot.SaveSummaries(ctx, copies, dropped)
}

func aDamagedSummaryIsMadeAgain(p fixture) {
	all := []record.Request{training(0, 0, 200), training(1, 0, 200)}
	p.add(p.writer(), all...)
	s := p.snapshot()
	for i, part := range []func(*store.Summary) []byte{
		func(s *store.Summary) []byte { return s.Head }, func(s *store.Summary) []byte { return s.Body },
	} {
		p.check(report.Prepare(p.Context(), damaging{s, part}, dialect.Builtin(), map[record.ProcessID]bool{idsOf(s)[i]: true}))
	}
	p.expectToRead("with damaged summaries", 400*spansPerStep, 400*spansPerStep, all...)
	p.expectToRead("after that", 0, 0, all...)
}

// noting is a store that notes how it was last asked for summaries.
type noting struct {
	store.Snapshot
	kind, recipe string
}

func (n *noting) ListSummaries(ctx context.Context, kind, recipe string, processes []record.ProcessID) ([]*store.Summary, error) {
	n.kind, n.recipe = kind, recipe
	return n.Snapshot.ListSummaries(ctx, kind, recipe, processes)
}

// summarize stores the summaries of every process, and lists those of some.
func (p fixture) summarize(listed ...record.ProcessID) []*store.Summary {
	p.Helper()
	s, all := &noting{Snapshot: p.snapshot()}, map[record.ProcessID]bool{}
	for _, id := range idsOf(s) {
		all[id] = true
	}
	p.check(report.Prepare(p.Context(), s, dialect.Builtin(), all))
	list, err := s.Snapshot.ListSummaries(p.Context(), s.kind, s.recipe, listed)
	p.check(err)
	return list
}

func smallSummariesAreJoined(p fixture) {
	const passes, stepsEach = 18, 100
	w, id := p.writer(), p.split(training(0, 0, 1))[0].Process
	var stored []*store.Summary
	for pass := range passes {
		p.add(w, training(0, pass*stepsEach, (pass+1)*stepsEach))
		stored = p.summarize(id)
	}
	if len(stored) != 2 {
		p.Fatalf("%d passes left %d summaries", passes, len(stored))
	}
	p.expectToRead("after they were joined", 0, 0, training(0, 0, passes*stepsEach))
}

func summariesGoWithTheirRecords(p fixture) {
	w, gone := p.writer(), p.split(training(1, 0, 1))[0].Process
	p.add(w, training(0, 0, 200), training(1, 0, 200))
	p.summarize()
	p.add(w, training(0, 200, 300))
	if len(p.summarize(gone)) == 0 {
		p.Fatal("there is no summary to remove")
	}
	p.check(w.Remove(p.Context(), store.Removal{Processes: []record.ProcessID{gone}, Before: recordtest.Epoch.Add(20 * time.Second).UnixNano()}))
	// As many spans come as went, so that no count shows the change.
	late := training(0, 1000, 1020)
	p.add(w, late)
	p.expectToRead("after a removal", 200*spansPerStep, 200*spansPerStep, training(0, 20, 300), late)
	if left := p.summarize(gone); len(left) > 0 {
		p.Fatalf("a removed process still has %d summaries", len(left))
	}
}

func aRemovalSparesOtherSummaries(p fixture) {
	w := p.writer()
	p.add(w, training(0, 0, 200), training(1, 500, 700))
	p.summarize()
	p.check(w.Remove(p.Context(), store.Removal{Before: recordtest.Epoch.Add(300 * time.Second).UnixNano()}))
	p.expectToRead("after the removal of older records", 0, 0, training(1, 500, 700))
}

func aLongLivedProcessIsTrimmedAgainAndAgain(p fixture) {
	w := p.writer()
	p.add(w, training(0, 0, 400))
	p.summarize()
	// The last few find nothing to remove.
	for _, seconds := range []time.Duration{50, 100, 150, 200, 200, 200, 200, 200} {
		p.check(w.Remove(p.Context(), store.Removal{Before: recordtest.Epoch.Add(seconds * time.Second).UnixNano()}))
	}
	p.expectReport(report.Options{}, training(0, 200, 400))
}

// removing is a store whose records are removed while they are being summarised.
type removing struct {
	store.Snapshot
	remove func()
}

func (r removing) SaveSummaries(ctx context.Context, made, dropped []*store.Summary) error {
	r.remove()
	return r.Snapshot.SaveSummaries(ctx, made, dropped)
}

func aSummaryThatIsSavedAfterItsRemovalGoesToo(p fixture) {
	w := p.writer()
	p.add(w, training(0, 0, 200))
	s := p.snapshot()
	ids := idsOf(s)
	late := removing{s, func() { p.check(w.Remove(p.Context(), store.Removal{Processes: ids})) }}
	p.check(report.Prepare(p.Context(), late, dialect.Builtin(), map[record.ProcessID]bool{ids[0]: true}))
	p.add(w, training(0, 0, 200))
	p.expectToRead("when the same records had come again", 200*spansPerStep, 200*spansPerStep, training(0, 0, 200))
}

func aScanIsNarrowedByTime(p fixture) {
	w := p.writer()
	p.add(w, spans(0, 0, 1, 2), spans(1, 0, 1, 2))
	p.check(w.Remove(p.Context(), store.Removal{}))
	p.add(w, spans(0, 30, 31))
	s, first := p.snapshot(), p.split(spans(0, 0))[0].Process
	at := recordtest.Epoch.Add(hour(10)).UnixNano()
	query := record.Query{Processes: idsOf(s), During: map[record.ProcessID]record.Interval{first: {From: at, Through: at}}}
	p.same("spans", slices.Concat(labels(0, 30, 31), labels(1, 0, 1, 2)), p.scanLabels(s, query))
}
