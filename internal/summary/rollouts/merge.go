package rollouts

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
)

// lookBack is how long before a filter's start spans are still read. A rollout may be resumed some steps after it began.
const lookBack = 6 * time.Hour

// merger deals out the rows of one goroutine's share of the summaries.
type merger struct {
	*reduction
	shards [shardCount]rows
	// bySession have only a session's id, unnamed and agents have no id at all, and heirs may inherit one.
	bySession, unnamed, agents, heirs rows
	// rest has the sections that heirs are looked for in.
	rest     []packedSection
	keyNames map[Key]string
	mistimed []Key
	mistyped int

	stepSpans  []stepSpan
	stepStarts map[int32]int64
	lastStep   stepSpan // spares most spans a look-up in stepStarts
	// section is memory to use again.
	section section
}

type packedSection struct {
	process int32
	data    []byte
}

// readSummaries leaves the rows with the mergers.
func (r *reduction) readSummaries(ctx context.Context) error {
	r.window = summary.Around(r.run, r.filter, lookBack)
	for _, signal := range []record.Signal{record.Traces, record.Logs} {
		readers := 0
		err := summary.Read(ctx, r.source, kindOf(signal, r.dialect), r.run.Processes, r.window, func() summary.Visitor {
			if readers++; readers > len(r.mergers) {
				r.mergers = append(r.mergers, &merger{reduction: r, keyNames: map[Key]string{}, stepStarts: map[int32]int64{}, lastStep: stepSpan{step: Unknown}})
			}
			return r.mergers[readers-1].merge
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) merge(p *runs.Process, pieces []summary.Piece) error {
	process, during, open := m.indexOf[p.ID], m.window(p), map[Ref]row{}
	for _, piece := range pieces {
		var s stretch
		if err := codec.Decode(piece.Body, s.code); err != nil {
			return err
		}
		m.mistimed = append(m.mistimed, s.mistimed...)
		m.stepSpans = append(m.stepSpans, slices.DeleteFunc(s.steps, func(s stepSpan) bool { return !during.Has(s.end) })...)
		if len(s.rest) > 0 {
			m.rest = append(m.rest, packedSection{process, bytes.Clone(s.rest)})
		}
		err := m.eachEntry(packedSection{process, s.own}, nil, func(e *entry, t *spelledTraits) {
			switch {
			case t.reported:
				open[Ref{e.trace, e.span}] = e.row // A later stretch has a later report.
			case e.class == unnamed:
				m.unnamed.add(&e.row)
			case e.class == agent:
				m.agents.add(&e.row)
			default:
				m.deal(&e.row, e.class == bySession)
			}
		})
		if err != nil {
			return err
		}
	}
	for _, r := range open {
		m.deal(&r, false)
	}
	return nil
}

// eachEntry visits the entries that are wanted, or all, once their rows have the run's numbers.
func (m *merger) eachEntry(packed packedSection, wanted func(*entry) bool, visit func(*entry, *spelledTraits)) error {
	if len(packed.data) == 0 {
		return nil
	}
	s := &m.section
	if err := codec.Decode(packed.data, s.code); err != nil {
		return err
	}
	for i, key := range s.keys {
		m.keyNames[key] = s.names[i]
	}
	// Traits are numbered only when a row has them, or the run would list stages that no rollout has.
	numbers := slices.Repeat([]int32{-1}, len(s.traits))
	during := m.window(m.run.Processes[packed.process])
	for i := range s.entries {
		e := &s.entries[i]
		if !during.Has(e.end) || wanted != nil && !wanted(e) {
			continue
		}
		t, number := &s.traits[e.traits], &numbers[e.traits]
		if *number < 0 {
			*number = m.intern(t)
		}
		e.traits, e.process, m.mistyped = *number, packed.process, m.mistyped+int(e.mistyped)
		visit(e, t)
	}
	return nil
}

// deal puts a row in its shard.
func (m *merger) deal(r *row, bySession bool) {
	switch {
	case r.id == NoKey:
		m.mistyped++
		return
	case bySession:
		m.bySession.add(r)
	default:
		m.shards[shardOf(r.id)].add(r)
	}
	m.noteStep(r)
}

func (m *merger) noteStep(r *row) {
	if r.step != Unknown && (r.step != m.lastStep.step || r.start < m.lastStep.start) {
		m.lastStep = stepSpan{step: r.step, start: min(r.start, cmp.Or(m.stepStarts[r.step], r.start))}
		m.stepStarts[r.step] = m.lastStep.start
	}
}
