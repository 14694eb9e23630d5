// Package storetest is the contract of package store as one suite, which every store passes whole.
package storetest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
)

// NewPlace makes an empty store. Each call of its result opens that store anew, as another program would.
type NewPlace func(*testing.T) func() store.Store

// Run runs the suite, but for RunCaptures.
func Run(t *testing.T, newPlace NewPlace) {
	for name, test := range map[string]func(fixture){
		"NothingWasEverStored":                      nothingWasEverStored,
		"AcknowledgedIsSeenAtOnceAndStays":          acknowledgedIsSeenAtOnceAndStays,
		"EveryFieldComesBack":                       everyFieldComesBack,
		"RepeatsCountOnceInAnyOrder":                repeatsCountOnceInAnyOrder,
		"TwoWritersAtOnceCountASpanOnce":            twoWritersAtOnceCountASpanOnce,
		"OnlyNewRecordsAreCalledNew":                onlyNewRecordsAreCalledNew,
		"ASnapshotStandsStill":                      aSnapshotStandsStill,
		"ScansSelectAndShare":                       scansSelectAndShare,
		"AHugeTraceIsFoundByItsID":                  aHugeTraceIsFoundByItsID,
		"MentionsNeverMisses":                       mentionsNeverMisses,
		"RemovingProcesses":                         removingProcesses,
		"RemovingByAge":                             removingByAge,
		"SizesGuideRetention":                       sizesGuideRetention,
		"NotesOutlastTheirWriter":                   notesOutlastTheirWriter,
		"ALoneServerDoesItsDuty":                    aLoneServerDoesItsDuty,
		"AScanIsNarrowedByTime":                     aScanIsNarrowedByTime,
		"SummariesSpareReadingAgain":                summariesSpareReadingAgain,
		"ALateSpanRemakesItsSummary":                aLateSpanRemakesItsSummary,
		"AnotherDialectHasSummariesOfItsOwn":        anotherDialectHasSummariesOfItsOwn,
		"ADamagedSummaryIsMadeAgain":                aDamagedSummaryIsMadeAgain,
		"SmallSummariesAreJoined":                   smallSummariesAreJoined,
		"ARemovalSparesOtherSummaries":              aRemovalSparesOtherSummaries,
		"ASummaryThatIsSavedAfterItsRemovalGoesToo": aSummaryThatIsSavedAfterItsRemovalGoesToo,
		"ALongLivedProcessIsTrimmedAgainAndAgain":   aLongLivedProcessIsTrimmedAgainAndAgain,
		"SummariesGoWithTheirRecords":               summariesGoWithTheirRecords,
		"AClosedWriterRefuses":                      aClosedWriterRefuses,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(fixture{t, newPlace(t)})
		})
	}
}

// fixture is one test's store.
type fixture struct {
	*testing.T
	reach func() store.Store
}

func (p fixture) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p fixture) store() store.Store {
	s := p.reach()
	p.Cleanup(s.Close)
	return s
}

func (p fixture) writer() store.Writer {
	p.Helper()
	w, err := p.store().OpenWriter(p.Context(), store.Options{})
	p.check(err)
	p.Cleanup(func() { _ = w.Close(context.Background()) }) // Tests that care close it themselves.
	return w
}

func (p fixture) snapshot() store.Snapshot {
	p.Helper()
	s, err := p.store().Snapshot(p.Context())
	p.check(err)
	p.Cleanup(s.Close)
	return s
}

func (p fixture) split(request record.Request) []*record.Block {
	p.Helper()
	blocks, _, err := new(record.Splitter).Split(request)
	p.check(err)
	return blocks
}

// add stores the requests, and syncs once.
func (p fixture) add(w store.Writer, requests ...record.Request) {
	p.Helper()
	for _, request := range requests {
		p.check(w.Append(p.Context(), p.split(request), false))
	}
	p.check(w.Sync(p.Context()))
}

// spans makes a request of a rank's numbered spans, an hour apart but for three that end together. Ids repeat between ranks.
func spans(rank int, numbers ...int) record.Request {
	var list []recordtest.Span
	for _, n := range numbers {
		list = append(list, recordtest.Span{
			Trace: 1, ID: uint64(n), Name: fmt.Sprint("name", n%7), Start: hour(n/3) - time.Minute, End: hour(n / 3),
			Attributes: recordtest.Attributes{"label": fmt.Sprintf("%d/%d", rank, n)},
		})
	}
	return recordtest.Spans(recordtest.Attributes{"dl.rank": rank}, list...)
}

func hour(n int) time.Duration { return time.Duration(n) * time.Hour }

func labels(rank int, numbers ...int) (list []string) {
	for _, n := range numbers {
		list = append(list, fmt.Sprintf("%d/%d", rank, n))
	}
	return list
}

func labelsOf(blocks ...*record.Block) (list []string) {
	picker := record.NewPicker([]string{"label"})
	for _, b := range blocks {
		for i := range b.Len() {
			list = append(list, picker.Pick(b, i)[0].Text())
		}
	}
	return list
}

func idsOf(source record.Source) (ids []record.ProcessID) {
	for _, process := range source.Processes() {
		ids = append(ids, process.ID)
	}
	return ids
}

func (p fixture) scanLabels(source record.Source, query record.Query) (list []string) {
	p.Helper()
	query.Columns |= record.Attributes
	p.check(source.Scan(p.Context(), query, func(b *record.Block) error {
		list = append(list, labelsOf(b)...)
		return nil
	}))
	return list
}

func (p fixture) same(what string, want, got []string) {
	p.Helper()
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		p.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// expect checks the source's spans, and that each process is summed up as its records are.
func (p fixture) expect(source record.Source, want ...[]string) {
	p.Helper()
	p.same("spans", slices.Concat(want...), p.scanLabels(source, record.Query{Processes: idsOf(source)}))
	scanned := map[record.ProcessID][len(record.Signals)]record.Activity{}
	for _, signal := range record.Signals {
		p.check(source.Scan(p.Context(), record.Query{Signal: signal, Processes: idsOf(source), Columns: record.Times}, func(b *record.Block) error {
			sum := scanned[b.Process]
			sum[signal].Add(b.Activity())
			scanned[b.Process] = sum
			return nil
		}))
	}
	for _, process := range source.Processes() {
		if sum, has := scanned[process.ID]; !has || sum != process.Activity {
			p.Fatalf("a process is listed with %+v, and its records make %+v", process.Activity, sum)
		}
	}
}
