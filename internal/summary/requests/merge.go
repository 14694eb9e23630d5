package requests

import (
	"encoding/binary"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
)

// merger takes the rows of one goroutine's share of the summaries, and gives them the run's labels.
type merger struct {
	labels *labels
	filter runs.Filter
	// window has the starts of the spans that are taken.
	window summary.Window
	// stretch is the buffer that each summary is decoded into.
	stretch stretch

	spans         spans
	threads       []thread
	stages        []stage
	fronts        []front
	byE2E, byTTFT slowest
	byError       map[Label]*example
	kinds         [routerSpan + 1]int
	withParent    int
	anyLegs       bool
	unreadable    int
	server        *runs.Process
	// wouldShowFailures is set by a span of a producer that also writes one for a failure.
	wouldShowFailures bool
}

func (m *merger) merge(p *runs.Process, pieces []summary.Piece) error {
	s, l := &m.stretch, m.labels
	for _, piece := range pieces {
		if err := codec.Decode(piece.Body, s.code); err != nil {
			return err
		}
		if during := m.window(p); during != record.Always {
			s.keep(during)
		}
		s.relabel(translate(s.replicaKeys, l.replicas), translate(s.modelNames, l.models), translate(s.finishNames, l.finishes),
			translate(s.errorNames, l.errors))
		m.threads = append(m.threads, s.threads...)
		m.stages = append(m.stages, s.stages...)
		m.fronts = append(m.fronts, s.fronts...)
		ids := s.ids
		for i := range s.entries {
			e := &s.entries[i]
			if e.kind != noSpan {
				m.add(e, ids[:e.idBytes])
			}
			if (e.kind == serverSpan || e.kind == rootSpan) && (m.server == nil || p.ID < m.server.ID) {
				m.server = p
			}
			ids = ids[e.idBytes:]
		}
	}
	return nil
}

// keep drops what began outside an interval. Entries are emptied and not removed, since their request ids are found by adding up
// the idBytes of the entries before.
func (s *stretch) keep(during record.Interval) {
	for i := range s.entries {
		if e := &s.entries[i]; !during.Has(e.Arrival) {
			*e = entry{idBytes: e.idBytes}
		}
	}
	s.threads = slices.DeleteFunc(s.threads, func(t thread) bool { return !during.Has(t.start) })
	s.stages = slices.DeleteFunc(s.stages, func(s stage) bool { return !during.Has(s.start) })
	s.fronts = slices.DeleteFunc(s.fronts, func(f front) bool { return !during.Has(f.start) })
}

func (m *merger) add(e *entry, requestID []byte) {
	found := example{arrival: e.Arrival, span: e.span}
	binary.LittleEndian.PutUint64(found.trace[:], e.trace[0])
	binary.LittleEndian.PutUint64(found.trace[8:], e.trace[1])
	e.Trace = record.TraceKey(&found.trace)
	l := link{self: record.SpanKey(&found.trace, e.span), parent: record.SpanKey(&found.trace, e.parent)}
	switch e.kind {
	case serverSpan:
		l.shared = idKey(requestID, e.Replica)
	case rootSpan, callSpan:
		l.shared = e.shared
	}
	m.kinds[e.kind]++
	if l.parent != 0 {
		m.withParent++
	}
	if e.marks&unreadable != 0 {
		m.unreadable++
	}
	m.anyLegs = m.anyLegs || e.Role != Whole || e.kind == routerSpan
	m.wouldShowFailures = m.wouldShowFailures || e.marks&showsFailures != 0
	found.row = m.spans.add(&e.Request, l)
	if m.filter.KeepsStart(e.Arrival) && e.marks&probe == 0 && e.Ending == Answered {
		m.offerExample(&found, requestID)
	}
}
