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
	"github.com/steplens/steplens/internal/support/unknown"
)

// lookBack is how long before a filter's start spans are still read. A rollout may be resumed some steps after it began.
const lookBack = 6 * time.Hour

// merger sorts the rows of one goroutine's share of the summaries into shards.
type merger struct {
	*reduction
	shards [shardCount]rows
	// These rows are not yet in a shard. Those of bySession have only a session's id, unnamed and agents have no id at all,
	// and candidates may inherit one from an ancestor.
	bySession, unnamed, agents, candidates rows
	// rest has the spans that name no rollout, still encoded. The candidates come from there.
	rest     []packedSection
	keyNames map[Key]string
	mistimed []Key
	mistyped int

	stepSpans  []stepSpan
	stepStarts map[int32]int64
	lastStep   stepSpan // spares most spans a look-up in stepStarts
	// section is scratch space for decoding.
	section section
}

type packedSection struct {
	process int32
	data    []byte
}

// readSummaries reads the rows of the run's spans, and of its reports of open spans, into r.mergers.
func (r *reduction) readSummaries(ctx context.Context) error {
	r.window = summary.Around(r.run, r.filter, lookBack)
	for _, signal := range []record.Signal{record.Traces, record.Logs} {
		readers := 0
		err := summary.Read(ctx, r.source, kindOf(signal, r.dialect), r.run.Processes, r.window, func() summary.Visitor {
			readers++
			if readers > len(r.mergers) {
				r.mergers = append(r.mergers, &merger{
					reduction: r, keyNames: map[Key]string{}, stepStarts: map[int32]int64{}, lastStep: stepSpan{step: unknown.Int},
				})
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
	process := m.indexOf[p.ID]
	during := m.window(p)
	open := map[Ref]row{}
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
		err := m.eachEntry(packedSection{process, s.own}, nil, func(e *entry, t *textTraits) {
			switch {
			case t.reported:
				open[Ref{e.trace, e.span}] = e.row // A later stretch has a later report.
			case e.class == unnamed:
				m.unnamed.add(&e.row)
			case e.class == agent:
				m.agents.add(&e.row)
			default:
				m.addRow(&e.row, e.class == bySession)
			}
		})
		if err != nil {
			return err
		}
	}
	for _, r := range open {
		m.addRow(&r, false)
	}
	return nil
}

// eachEntry decodes a section, and visits the entries that are wanted, or all if wanted is nil. It first changes their indexes
// of traits and processes to those of the whole run.
func (m *merger) eachEntry(packed packedSection, wanted func(*entry) bool, visit func(*entry, *textTraits)) error {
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
		e.traits = *number
		e.process = packed.process
		m.mistyped += int(e.mistyped)
		visit(e, t)
	}
	return nil
}

// addRow puts a row in its shard, or among those that wait for their session's rollout to be known.
func (m *merger) addRow(r *row, bySession bool) {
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

// noteStep keeps the earliest start of each step's rows.
func (m *merger) noteStep(r *row) {
	if r.step != unknown.Int && (r.step != m.lastStep.step || r.start < m.lastStep.start) {
		m.lastStep = stepSpan{step: r.step, start: min(r.start, cmp.Or(m.stepStarts[r.step], r.start))}
		m.stepStarts[r.step] = m.lastStep.start
	}
}
