package storetest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// dump returns a line with all of each record and each resource.
func (p fixture) dump(source record.Source) (lines []string) {
	p.Helper()
	for _, process := range source.Processes() {
		lines = append(lines, fmt.Sprintf("%d %+v", process.ID, process.Activity))
		for key, value := range process.Attributes() {
			lines = append(lines, fmt.Sprintf("%d %q %q", process.ID, key, value.Text()))
		}
	}
	for _, signal := range record.Signals {
		p.check(source.Scan(p.Context(), record.Query{Signal: signal, Processes: idsOf(source), Columns: record.AllColumns},
			func(b *record.Block) error {
				for i := range b.Len() {
					lines = append(lines, fmt.Sprintf("%v %d %x %x %x %d %d %q %q %q %q %q",
						b.Signal, b.Process, b.TraceID[i], b.SpanID[i], b.ParentID[i],
						b.Start[i], b.End[i], b.Name.At(i), b.Keys.At(i), b.Values.At(i), b.Detail.At(i), b.Envelope.At(i)))
				}
				return nil
			}))
	}
	return lines
}

func everyFieldComesBack(p fixture) {
	const awkward = "it's \"a\\\" \x00\t\n{name:String} $1 ? -- é🙂"
	attributes := recordtest.Attributes{
		"": "", awkward: awkward, "long": strings.Repeat("x", 1<<20), "least": int64(math.MinInt64), "most": int64(math.MaxInt64),
		"nan": math.NaN(), "minus zero": math.Copysign(0, -1), "true": true, "false": false, "list": []string{"a", awkward}, "none": []string{},
	}
	sinceZero := -time.Duration(recordtest.Epoch.UnixNano())
	resource := recordtest.Attributes{"service.name": awkward}
	event := recordtest.Event{Name: awkward, At: 5, Attributes: attributes, Trace: 1, Span: 2}
	requests := []record.Request{
		recordtest.Spans(resource,
			recordtest.Span{
				Trace: math.MaxUint64, ID: math.MaxUint64, Parent: 7, Name: awkward, End: 9, Attributes: attributes,
				Kind: record.KindClient, Error: awkward, Events: []recordtest.Event{event},
			},
			recordtest.Span{Name: "no ids", End: 1},
			recordtest.Span{Trace: 1, ID: 1, Name: "", Start: 5, End: 1},
			recordtest.Span{Trace: 1, ID: 2, Name: "never ended", End: sinceZero},
			recordtest.Span{Trace: 1, ID: 3, Name: "past 2262", Start: sinceZero + 1, End: math.MaxInt64}),
		recordtest.Spans(nil, recordtest.Span{Trace: 1, ID: 1, Name: "no resource", Start: sinceZero, End: sinceZero + 1}),
		recordtest.Logs(resource, event, recordtest.Event{At: sinceZero}),
		recordtest.Gauge(resource, awkward, 3, math.Inf(-1)),
	}
	w, want := p.writer(), p.dump(recordtest.Load(requests...))
	p.add(w, requests...)
	p.same("fresh", want, p.dump(p.snapshot()))
	p.check(w.Close(p.Context()))
	p.same("reopened", want, p.dump(p.snapshot()))
}

func aSnapshotStandsStill(p fixture) {
	w := p.writer()
	p.add(w, spans(0, 1, 5))
	early := p.snapshot()
	p.add(w, spans(0, 1, 3, 9), spans(1, 1))
	p.check(w.Close(p.Context()))
	p.expect(early, labels(0, 1, 5))
}

func scansSelectAndShare(p fixture) {
	w := p.writer()
	for _, numbers := range [][]int{{4, 5}, {1, 200}} {
		for rank := range 7 {
			p.add(w, spans(rank, numbers...))
		}
	}
	s := p.snapshot()
	all := idsOf(s)
	if len(all) != 7 || !slices.IsSorted(all) {
		p.Fatalf("the processes are %v, want 7 in order", all)
	}
	asked := []record.ProcessID{all[5], all[1], 12345, all[3], all[1]}
	var order []record.ProcessID
	p.check(s.Scan(p.Context(), record.Query{Processes: asked}, func(b *record.Block) error {
		order = append(order, slices.Repeat([]record.ProcessID{b.Process}, b.Len())...)
		return nil
	}))
	if want := []record.ProcessID{all[1], all[3], all[5]}; len(order) != 12 || !slices.Equal(slices.Compact(order), want) {
		p.Fatalf("visited %v, want four spans of each of %v", order, want)
	}
	for _, parts := range []int{2, 9} {
		var shared []string
		for part := range parts {
			shared = append(shared, p.scanLabels(s, record.Query{Processes: asked, Part: part, Parts: parts})...)
		}
		p.same("shares", p.scanLabels(s, record.Query{Processes: asked}), shared)
	}
	p.same("no process", nil, p.scanLabels(s, record.Query{}))
	p.same("another signal", nil, p.scanLabels(s, record.Query{Signal: record.Logs, Processes: all}))

	enough := errors.New("enough")
	if err := s.Scan(p.Context(), record.Query{Processes: all}, func(*record.Block) error { return enough }); !errors.Is(err, enough) {
		p.Errorf("got %v, want the visitor's error", err)
	}
	ended, cancel := context.WithCancel(p.Context())
	cancel()
	if err := s.Scan(ended, record.Query{Processes: all}, func(*record.Block) error { return nil }); !errors.Is(err, context.Canceled) {
		p.Errorf("got %v, want the context's error", err)
	}
}

func aHugeTraceIsFoundByItsID(p fixture) {
	const size = 30_000
	w := p.writer()
	for rank := range 2 {
		list := make([]recordtest.Span, size)
		for i := range list {
			// Each third span is the huge trace's, and the rest have one each.
			list[i] = recordtest.Span{Trace: uint64(1 + i*min(i%3, 1)), ID: uint64(i + 1), Name: "span", End: time.Duration(i)}
		}
		p.add(w, recordtest.Spans(recordtest.Attributes{"dl.rank": rank}, list...))
	}
	p.check(w.Close(p.Context()))
	s := p.snapshot()
	for trace, want := range map[uint64]int{1: 2 * size / 3, size: 2, 4: 0} {
		id := p.split(recordtest.Spans(nil, recordtest.Span{Trace: trace, ID: 1}))[0].TraceID[0]
		got := 0
		p.check(s.Scan(p.Context(), record.Query{Processes: idsOf(s), Columns: record.IDs, Traces: [][16]byte{id}}, func(b *record.Block) error {
			for _, other := range b.TraceID {
				if other == id {
					got++
				}
			}
			return nil
		}))
		if got != want {
			p.Errorf("trace %d has %d spans, want %d", trace, got, want)
		}
	}
}

func mentionsNeverMisses(p fixture) {
	w := p.writer()
	p.add(w, spans(0, 1, 2))
	mentions := func(name, key string) bool {
		s := p.snapshot()
		found, err := s.Mentions(p.Context(), idsOf(s), func(text string) bool { return text == name }, func(text string) bool { return text == key })
		p.check(err)
		return found
	}
	if !mentions("name2", "") || !mentions("", "label") || mentions("label", "name2") {
		p.Error("want the names name1 and name2, and the key label")
	}
	var flood []recordtest.Span
	for i := range 3000 {
		flood = append(flood, recordtest.Span{
			Trace: 1, ID: 1, Name: fmt.Sprint("request ", i), Attributes: recordtest.Attributes{fmt.Sprint("key ", i): i},
		})
	}
	p.add(w, recordtest.Spans(recordtest.Attributes{"dl.rank": 0}, flood...))
	if !mentions("request 2999", "") || !mentions("", "key 2999") {
		p.Error("the last of many names or keys was missed")
	}
}
