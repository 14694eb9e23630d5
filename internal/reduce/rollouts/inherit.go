package rollouts

import (
	"context"
	"iter"
	"maps"
	"math/bits"
	"slices"

	"github.com/steplens/steplens/internal/record"
)

// named yields the rows that have been dealt to a shard.
func (r *reduction) named() iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for _, s := range r.scanners {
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

func (r *reduction) countNamed() (n int) {
	for _, s := range r.scanners {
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
	rollouts := map[uint32][]*row{}
	for _, s := range r.scanners {
		for row := range s.bySession.all() {
			rollouts[row.instance] = nil
		}
	}
	if len(rollouts) > 0 {
		for row := range r.named() {
			if known, wanted := rollouts[row.instance]; wanted && len(known) < lookAround && (known == nil || known[len(known)-1].id != row.id) {
				rollouts[row.instance] = append(known, row)
			}
		}
	}
	anyID := len(rollouts) > 0 || r.countNamed() > 0
	for _, s := range r.scanners {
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

// distance is the time between two intervals, which is zero if they overlap.
func distance(start, end, otherStart, otherEnd int64) int64 {
	return max(otherStart-end, start-otherEnd, 0)
}

// inherit deals out the spans that name no rollout but descend from one that does.
//
// They take a second scan, since most runs that have such spans have millions
// that belong to training, and only the first scan tells which traces matter.
func (r *reduction) inherit(ctx context.Context) error {
	processes := map[record.ProcessID]bool{}
	for _, s := range r.scanners {
		maps.Copy(processes, s.withHeirs)
	}
	count := r.countNamed()
	if len(processes) == 0 || count == 0 {
		return nil
	}
	traces := newTraceFilter(count)
	for row := range r.named() {
		traces.add(row.trace)
	}
	err := r.scan(ctx, record.Traces, slices.Collect(maps.Keys(processes)), func(s *scanner, b *record.Block) {
		p := s.processOf(b)
		var heir row
		for i := range b.Len() {
			if !traces.mayHave(foldTrace(&b.TraceID[i])) || !record.Timed(b.Start[i], b.End[i]) || s.namesRollout(b, i, p) {
				continue
			}
			if name := s.spanNames.At(&b.Name, i); !name.unnamed {
				s.sift(b, i)
				s.read(&heir, p, name, false)
				s.heirs.add(&heir)
			}
		}
	})
	if err == nil {
		r.adoptHeirs()
	}
	return err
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
	for _, s := range r.scanners {
		for _, chunk := range s.heirs {
			count += len(chunk)
		}
	}
	traces := newTraceFilter(count)
	for _, s := range r.scanners {
		for heir := range s.heirs.all() {
			heir.id = NoKey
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
			family.settle(spans)
		}
	}
	for _, s := range r.scanners {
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
