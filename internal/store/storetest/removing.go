package storetest

import (
	"math/rand/v2"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
)

func (p fixture) processOf(rank int) record.ProcessID { return p.split(spans(rank, 1))[0].Process }

func removingProcesses(p fixture) {
	w := p.writer()
	p.add(w, spans(0, 1, 2), spans(1, 1, 90), spans(2, 1), recordtest.Gauge(recordtest.Attributes{"dl.rank": 1}, "loss", 0, 1))
	p.expect(p.snapshot(), labels(0, 1, 2), labels(1, 1, 90), labels(2, 1))
	p.check(p.writer().Remove(p.Context(), store.Removal{Processes: []record.ProcessID{p.processOf(2), p.processOf(1), 12345}}))
	s := p.snapshot()
	p.expect(s, labels(0, 1, 2))
	if len(s.Processes()) != 1 {
		p.Fatalf("%d processes are left, want 1", len(s.Processes()))
	}
	// What was removed is new again.
	again := p.split(spans(1, 1))
	p.check(w.AppendNew(p.Context(), again, true))
	p.same("new spans", labels(1, 1), labelsOf(again...))
	p.expect(p.snapshot(), labels(0, 1, 2), labels(1, 1))
}

func removingByAge(p fixture) {
	untimed := func(rank int, label string) record.Request {
		never := -time.Duration(recordtest.Epoch.UnixNano())
		return recordtest.Spans(recordtest.Attributes{"dl.rank": rank},
			recordtest.Span{Trace: 2, ID: 1, End: never, Attributes: recordtest.Attributes{"label": label}})
	}
	edge := recordtest.Spans(recordtest.Attributes{"dl.rank": 0},
		recordtest.Span{Trace: 3, ID: 1, End: hour(10) - 1, Attributes: recordtest.Attributes{"label": "just before"}})
	w := p.writer()
	p.add(w, spans(0, 1, 29, 30, 90), edge, untimed(0, "stays"), spans(1, 1, 2), untimed(1, "goes"), recordtest.Gauge(nil, "loss", hour(1), 1))
	p.snapshot() // A store may remember its counts.
	p.check(w.Remove(p.Context(), store.Removal{Before: recordtest.Epoch.Add(hour(10)).UnixNano()}))
	s := p.snapshot()
	p.expect(s, labels(0, 30, 90), []string{"stays"})
	if len(s.Processes()) != 1 {
		p.Fatalf("%d processes are left, want 1", len(s.Processes()))
	}
}

func sizesGuideRetention(p fixture) {
	const count = 10_000
	rng := rand.New(rand.NewPCG(1, 1))
	w := p.writer()
	s := p.store()
	for rank := range 2 {
		list := make([]recordtest.Span, count)
		for i := range list {
			end := time.Duration(rank*count+i) * time.Second
			list[i] = recordtest.Span{Trace: rng.Uint64(), ID: rng.Uint64(), Name: "step", Start: end - time.Second, End: end}
		}
		p.add(w, recordtest.Spans(recordtest.Attributes{"dl.rank": rank}, list...))
	}
	measure := func(removal store.Removal) int64 {
		p.check(w.Remove(p.Context(), removal))
		size, err := s.Size(p.Context())
		p.check(err)
		return size
	}
	near := func(what string, got, want int64) {
		if got < want*8/10 || got > want*12/10 || want == 0 {
			p.Errorf("%s is %d bytes, want about %d", what, got, want)
		}
	}
	whole, snapshot := measure(store.Removal{}), p.snapshot()
	near("one of two processes", snapshot.BytesOf([]record.ProcessID{p.processOf(0)}), whole/2)
	if cutoff := snapshot.CutoffFor(2*whole, nil); cutoff != 0 {
		p.Errorf("the cutoff for twice the size is %d, want none", cutoff)
	}
	near("the store cut to a quarter", measure(store.Removal{Before: snapshot.CutoffFor(whole/4, nil)}), whole/4)
}
