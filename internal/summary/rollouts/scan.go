package rollouts

import (
	"cmp"
	"fmt"

	"github.com/steplens/steplens/internal/record"
)

// scanner deals out one goroutine's share of the spans.
type scanner struct {
	*reduction
	reader
	idPicker, sessionPicker *record.Picker
	spanNames               *record.Memo[*spanName]

	shards [shardCount]rows
	// bySession have only a session's id, unnamed have no id at all, and heirs may inherit one.
	bySession, unnamed, heirs rows
	// settled counts each process's spans that cannot be heirs.
	settled map[record.ProcessID]int64
	open    map[Ref]row
	// mistimed are the ids that have a span which ended, at an impossible time.
	mistimed map[Key]bool

	stepSpans  []stepSpan
	stepStarts map[int32]int64
	lastStep   stepSpan // spares most spans a look-up in stepStarts
}

func newScanner(r *reduction) *scanner {
	return &scanner{
		reduction: r, reader: newReader(r.vocabulary), idPicker: record.NewPicker(r.names.ID), sessionPicker: record.NewPicker(r.names.Session),
		spanNames: record.NewMemo(func(name string) *spanName { return new(r.readName(name)) }),
		settled:   map[record.ProcessID]int64{}, open: map[Ref]row{}, mistimed: map[Key]bool{},
		stepStarts: map[int32]int64{}, lastStep: stepSpan{step: Unknown},
	}
}

func (s *scanner) processOf(b *record.Block) *process { return &s.processes[s.indexOf[b.Process]] }

// namesRollout reports whether span i says by itself which rollout it is of.
func (s *scanner) namesRollout(b *record.Block, i int, p *process) bool {
	return p.id != "" || s.idPicker.Any(b, i) || b.ParentID[i] == 0 && s.sessionPicker.Any(b, i)
}

// spans takes the block's spans that name a rollout or mark a step.
func (s *scanner) spans(b *record.Block) {
	p, heirs := s.processOf(b), 0
	var r row
	for i := range b.Len() {
		if !record.Timed(b.Start[i], b.End[i]) {
			if b.End[i] != 0 {
				s.sift(b, i)
				s.mistimed[s.key(fieldID)], s.mistimed[textKey([]byte(p.id))] = true, true
			}
			continue
		}
		switch name := s.spanNames.At(&b.Name, i); {
		case s.namesRollout(b, i, p):
			s.sift(b, i)
			s.deal(&r, s.read(&r, p, name, false))
		case name.unnamed:
			s.sift(b, i)
			s.read(&r, p, name, false)
			r.id = s.remember(fmt.Appendf(nil, "%016x", b.SpanID[i]))
			s.unnamed.add(&r)
		case name.step:
			s.sift(b, i)
			if step := s.count(fieldStep); step != Unknown {
				s.stepSpans = append(s.stepSpans, stepSpan{b.Start[i], b.End[i], step})
			}
			fallthrough
		default:
			heirs++
		}
	}
	s.settled[b.Process] += int64(b.Len() - heirs)
}

// deal puts a row in its shard.
func (s *scanner) deal(r *row, bySession bool) {
	switch {
	case r.id == NoKey:
		s.mistyped++
		return
	case bySession:
		s.bySession.add(r)
	default:
		s.shards[shardOf(r.id)].add(r)
	}
	if r.step != Unknown && (r.step != s.lastStep.step || r.start < s.lastStep.start) {
		s.lastStep = stepSpan{step: r.step, start: min(r.start, cmp.Or(s.stepStarts[r.step], r.start))}
		s.stepStarts[r.step] = s.lastStep.start
	}
}
