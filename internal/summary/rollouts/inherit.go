package rollouts

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/support/tree"
)

// named yields the rows that have been dealt to a shard.
func (r *reduction) named() iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for _, s := range r.mergers {
			for _, shard := range &s.shards {
				for row := range shard.all() {
					if !yield(row) {
						return
					}
				}
			}
		}
	}
}

func (r *reduction) agents() iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for _, s := range r.mergers {
			for row := range s.agents.all() {
				if !yield(row) {
					return
				}
			}
		}
	}
}

func (r *reduction) countNamed() (n int) {
	for _, s := range r.mergers {
		for _, shard := range &s.shards {
			for _, chunk := range shard {
				n += len(chunk)
			}
		}
	}
	return n
}

// settleIDs deals out the rows that have no rollout id of their own. One that
// has a session's takes the id of that session's rollout, if another span tells it.
func (r *reduction) settleIDs() {
	// Each of a session's rollouts is one row, stretched over all its spans.
	rollouts := map[uint32][]row{}
	for _, s := range r.mergers {
		for row := range s.bySession.all() {
			rollouts[row.instance] = nil
		}
	}
	if len(rollouts) > 0 {
		for span := range r.named() {
			if known, wanted := rollouts[span.instance]; wanted {
				rollouts[span.instance] = widen(known, span)
			}
		}
	}
	anyID := len(rollouts) > 0 || r.countNamed() > 0
	for _, s := range r.mergers {
		for row := range s.bySession.all() {
			nearest := int64(-1)
			for _, other := range rollouts[row.instance] {
				if d := distance(row.start, row.end, other.start, other.end); nearest < 0 || d < nearest {
					row.id, nearest = other.id, d
				}
			}
			s.deal(row, false)
		}
		for row := range s.unnamed.all() {
			if !anyID {
				s.deal(row, false)
			}
		}
		s.bySession, s.unnamed = nil, nil
	}
}

// widen widens the row that has the span's id, in a list of the lowest few ids.
func widen(known []row, span *row) []row {
	at, found := slices.BinarySearchFunc(known, span.id, func(r row, id Key) int { return cmp.Compare(r.id, id) })
	if !found {
		return slices.Insert(known, at, *span)[:min(len(known)+1, lookAround)]
	}
	known[at].start, known[at].end = min(known[at].start, span.start), max(known[at].end, span.end)
	return known
}

// distance is the time between two intervals, which is zero if they overlap.
func distance(start, end, otherStart, otherEnd int64) int64 {
	return max(otherStart-end, start-otherEnd, 0)
}

// inherit deals out the spans that name no rollout but descend from one that does.
// Most runs that have such spans have millions that belong to training, so only those of the rollouts' traces become rows.
func (r *reduction) inherit() error {
	count, founders := r.countNamed(), r.named()
	if r.byAgents = count == 0; r.byAgents {
		founders = r.agents()
		for range founders {
			count++
		}
	}
	if count == 0 || !slices.ContainsFunc(r.mergers, func(m *merger) bool { return len(m.rest)+len(m.agents) > 0 }) {
		return nil
	}
	traces := newTraceFilter(count)
	for row := range founders {
		traces.add(row.trace)
	}
	// The filter's false claims would add stages that no rollout has.
	exactly := sync.OnceValue(func() map[uint64]bool {
		set, last := map[uint64]bool{}, uint64(0)
		for row := range founders {
			if row.trace != last || len(set) == 0 {
				set[row.trace], last = true, row.trace
			}
		}
		return set
	})
	isKin := func(e *entry) bool { return traces.mayHave(e.trace) && exactly()[e.trace] }
	var group errgroup.Group
	for _, m := range r.mergers {
		group.Go(func() (err error) {
			for i := 0; i < len(m.rest) && err == nil; i++ {
				err = m.eachEntry(m.rest[i], isKin, func(e *entry, _ *spelledTraits) { m.heirs.add(&e.row) })
				m.rest[i].data = nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	r.adoptHeirs()
	return nil
}

// traceFilter is a set of traces that may claim a few that it does not have.
type traceFilter struct {
	words []uint64
	shift int
}

func newTraceFilter(spans int) traceFilter {
	size := max(bits.Len(uint(spans))+2, 6)
	return traceFilter{make([]uint64, 1<<size/64), 64 - size}
}

func (f traceFilter) add(trace uint64) { f.words[trace>>f.shift/64] |= 1 << (trace >> f.shift % 64) }

func (f traceFilter) mayHave(trace uint64) bool {
	return f.words[trace>>f.shift/64]&(1<<(trace>>f.shift%64)) != 0
}

// adoptHeirs gives each heir the id of its nearest named ancestor, trace by trace.
func (r *reduction) adoptHeirs() {
	// Trace ids are hashes, so their top bits make shares that are small enough to sort quickly.
	var shares [shardCount][]*row
	count := 0
	for _, s := range r.mergers {
		s.heirs, s.agents = append(s.heirs, s.agents...), nil
		for _, chunk := range s.heirs {
			count += len(chunk)
		}
	}
	traces := newTraceFilter(count)
	for _, s := range r.mergers {
		for heir := range s.heirs.all() {
			if !r.byAgents || !r.traits[heir.traits].agent {
				heir.id = NoKey
			}
			traces.add(heir.trace)
			shares[heir.trace>>(64-shardBits)] = append(shares[heir.trace>>(64-shardBits)], heir)
		}
	}
	for row := range r.named() {
		if traces.mayHave(row.trace) {
			shares[row.trace>>(64-shardBits)] = append(shares[row.trace>>(64-shardBits)], row)
		}
	}
	var family family
	var grouper grouper
	for _, share := range &shares {
		for spans := range grouper.group(share, func(r *row) uint64 { return r.trace }) {
			if family.arrange(spans); r.byAgents {
				r.keepOutermostAgents(&family, spans)
			}
			family.settle(spans, r.mergers[0].noteStep)
		}
	}
	for _, s := range r.mergers {
		for i := range s.heirs {
			for heir := range s.heirs[i : i+1].all() {
				if heir.id != NoKey {
					s.shards[shardOf(heir.id)].add(heir)
				}
			}
			s.heirs[i] = nil
		}
	}
}

// keepOutermostAgents makes roots of the agents in one trace that no other has called, and takes the id from the rest.
func (r *reduction) keepOutermostAgents(f *family, spans []*row) {
	within := make([]bool, len(spans))
	for _, i := range f.Order {
		parent, span := f.Nodes[i].Parent, spans[i]
		switch within[i] = parent != tree.None && within[parent]; {
		case within[i]:
			span.id = NoKey
		case span.id != NoKey:
			within[i], span.traits = true, r.asRoot(span.traits)
			r.mergers[0].noteStep(span)
		}
	}
}
