package rollouts

import (
	"cmp"
	"slices"
	"sort"
)

// Index finds the attempt that a span of another table belongs to.
type Index struct {
	// Each list is in order of time, and has no attempt that lies within another.
	byID    map[Key][]*Attempt
	byTrace map[uint64][]*Attempt
}

// NewIndex returns the index of a table, which may be nil.
func NewIndex(t *Table) Index {
	x := Index{map[Key][]*Attempt{}, map[uint64][]*Attempt{}}
	if t == nil {
		return x
	}
	shared := map[uint64]bool{}
	for _, a := range slices.SortedStableFunc(slices.Values(t.Attempts), func(a, b *Attempt) int { return cmp.Compare(a.Start, b.Start) }) {
		if others := x.byTrace[a.Trace]; len(others) > 0 && others[0].ID != a.ID {
			shared[a.Trace] = true
		}
		x.byID[a.ID] = appendLater(x.byID[a.ID], a)
		x.byTrace[a.Trace] = appendLater(x.byTrace[a.Trace], a)
	}
	for trace := range shared {
		delete(x.byTrace, trace)
	}
	return x
}

func appendLater(attempts []*Attempt, a *Attempt) []*Attempt {
	if n := len(attempts); n > 0 && attempts[n-1].End >= a.End {
		return attempts
	}
	return append(attempts, a)
}

// Find returns the attempt that a span belongs to, given its rollout's id or NoKey, its record.TraceKey and its start. That is
// the nearest attempt with the id. Without an id it goes by the trace, and returns nil if that has no rollout or several.
func (x Index) Find(id Key, trace uint64, start int64) *Attempt {
	attempts := x.byID[id]
	if id == NoKey {
		attempts = x.byTrace[trace]
	}
	if len(attempts) == 0 {
		return nil
	}
	next := sort.Search(len(attempts), func(i int) bool { return attempts[i].End >= start })
	return slices.MinFunc(attempts[max(next-1, 0):min(next+1, len(attempts))], func(a, b *Attempt) int {
		return cmp.Compare(distance(start, start, a.Start, a.End), distance(start, start, b.Start, b.End))
	})
}
