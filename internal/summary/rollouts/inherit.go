package rollouts

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/support/tree"
)

// named yields the rows that are in a shard, all of which have an id.
func (r *reduction) named() iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for _, m := range r.mergers {
			for _, shard := range &m.shards {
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
		for _, m := range r.mergers {
			for row := range m.agents.all() {
				if !yield(row) {
					return
				}
			}
		}
	}
}

func (r *reduction) countNamed() (n int) {
	for _, m := range r.mergers {
		for _, shard := range &m.shards {
			for _, chunk := range shard {
				n += len(chunk)
			}
		}
	}
	return n
}

// resolveIDs moves the rows that have no rollout id of their own into the shards. A row with a session's id takes the id of
// that session's nearest rollout, if another span gives one. Whole rollouts without an id count only if no span has one.
func (r *reduction) resolveIDs() {
	// Each of a session's rollouts is one row, stretched over all its spans.
	rollouts := map[uint32][]row{}
	for _, m := range r.mergers {
		for row := range m.bySession.all() {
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
	for _, m := range r.mergers {
		for row := range m.bySession.all() {
			nearest := int64(math.MaxInt64)
			for _, other := range rollouts[row.instance] {
				if d := distance(row.start, row.end, other.start, other.end); d < nearest {
					row.id, nearest = other.id, d
				}
			}
			m.addRow(row, false)
		}
		if !anyID {
			for row := range m.unnamed.all() {
				m.addRow(row, false)
			}
		}
		m.bySession, m.unnamed = nil, nil
	}
}

// widen stretches the row that has the span's id over the span, or adds one. The list is sorted by id, and keeps the lowest
// maxNeighbours.
func widen(known []row, span *row) []row {
	at, found := slices.BinarySearchFunc(known, span.id, func(r row, id Key) int { return cmp.Compare(r.id, id) })
	if !found {
		return slices.Insert(known, at, *span)[:min(len(known)+1, maxNeighbours)]
	}
	known[at].start = min(known[at].start, span.start)
	known[at].end = max(known[at].end, span.end)
	return known
}

// distance is the time between two intervals, which is zero if they overlap.
func distance(start, end, otherStart, otherEnd int64) int64 {
	return max(otherStart-end, start-otherEnd, 0)
}

// inherit moves the spans that name no rollout, but descend from one that does, into the shards. A run may have millions of
// other spans that belong to training, so only those in the rollouts' traces become rows.
func (r *reduction) inherit() error {
	count, ancestors := r.countNamed(), r.named()
	r.byAgents = count == 0
	if r.byAgents {
		ancestors = r.agents()
		for range ancestors {
			count++
		}
	}
	if count == 0 || !slices.ContainsFunc(r.mergers, func(m *merger) bool { return len(m.rest)+len(m.agents) > 0 }) {
		return nil
	}
	traces := newTraceFilter(count)
	for row := range ancestors {
		traces.add(row.trace)
	}
	// The filter is only a quick first test. Its false positives would add stages that no rollout has.
	exactTraces := sync.OnceValue(func() map[uint64]bool {
		set, last := map[uint64]bool{}, uint64(0)
		for row := range ancestors {
			if row.trace != last || len(set) == 0 {
				set[row.trace] = true
				last = row.trace
			}
		}
		return set
	})
	inRolloutTrace := func(e *entry) bool { return traces.mayHave(e.trace) && exactTraces()[e.trace] }
	var group errgroup.Group
	for _, m := range r.mergers {
		group.Go(func() (err error) {
			for i := 0; i < len(m.rest) && err == nil; i++ {
				err = m.eachEntry(m.rest[i], inRolloutTrace, func(e *entry, _ *textTraits) { m.candidates.add(&e.row) })
				m.rest[i].data = nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	r.assignAncestorIDs()
	return nil
}

// traceFilter is a Bloom filter of traces, with one bit for each.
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

// assignAncestorIDs gives each candidate the id of its nearest ancestor that has one, trace by trace, and moves it into its
// shard.
func (r *reduction) assignAncestorIDs() {
	// Trace ids are hashes, so their top bits split the rows into buckets that are small enough to sort quickly.
	var buckets [shardCount][]*row
	count := 0
	for _, m := range r.mergers {
		m.candidates = append(m.candidates, m.agents...)
		m.agents = nil
		for _, chunk := range m.candidates {
			count += len(chunk)
		}
	}
	traces := newTraceFilter(count)
	for _, m := range r.mergers {
		for candidate := range m.candidates.all() {
			if !r.byAgents || !r.traits[candidate.traits].agent {
				candidate.id = NoKey
			}
			traces.add(candidate.trace)
			buckets[candidate.trace>>(64-shardBits)] = append(buckets[candidate.trace>>(64-shardBits)], candidate)
		}
	}
	for row := range r.named() {
		if traces.mayHave(row.trace) {
			buckets[row.trace>>(64-shardBits)] = append(buckets[row.trace>>(64-shardBits)], row)
		}
	}
	var trees forest
	var grouper grouper
	for _, bucket := range &buckets {
		for spans := range grouper.group(bucket, func(r *row) uint64 { return r.trace }) {
			trees.arrange(spans)
			if r.byAgents {
				r.keepOutermostAgents(&trees, spans)
			}
			trees.passDownIDs(spans, r.mergers[0].noteStep)
		}
	}
	for _, m := range r.mergers {
		for i := range m.candidates {
			for candidate := range m.candidates[i : i+1].all() {
				if candidate.id != NoKey {
					m.shards[shardOf(candidate.id)].add(candidate)
				}
			}
			m.candidates[i] = nil
		}
	}
}

// keepOutermostAgents makes roots of those agents in one trace that no other agent called. The spans below them lose their own
// ids.
func (r *reduction) keepOutermostAgents(f *forest, spans []*row) {
	within := make([]bool, len(spans))
	for _, i := range f.Order {
		parent, span := f.Nodes[i].Parent, spans[i]
		within[i] = parent != tree.None && within[parent]
		switch {
		case within[i]:
			span.id = NoKey
		case span.id != NoKey:
			within[i] = true
			span.traits = r.asRoot(span.traits)
			r.mergers[0].noteStep(span)
		}
	}
}
