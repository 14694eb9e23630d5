package rollouts

// Index finds the attempt that a span of another table belongs to.
type Index struct {
	byID    map[Key][]*Attempt
	byTrace map[uint64][]*Attempt
}

// NewIndex returns the index of a table, which may be nil.
func NewIndex(t *Table) Index {
	x := Index{map[Key][]*Attempt{}, map[uint64][]*Attempt{}}
	for i := 0; t != nil && i < len(t.Attempts); i++ {
		a := t.Attempts[i]
		x.byID[a.ID], x.byTrace[a.Trace] = append(x.byID[a.ID], a), append(x.byTrace[a.Trace], a)
	}
	return x
}

// Find takes the rollout's id that a span has, or NoKey, with its record.TraceKey and its start. It returns the nearest
// attempt of that id. Without one it goes by the trace, and returns nil if that has no rollout or several.
func (x Index) Find(id Key, trace uint64, start int64) (nearest *Attempt) {
	attempts := x.byID[id]
	if id == NoKey {
		attempts = x.byTrace[trace]
	}
	for _, a := range attempts {
		if a.ID != attempts[0].ID {
			return nil
		}
		if nearest == nil || distance(start, start, a.Start, a.End) < distance(start, start, nearest.Start, nearest.End) {
			nearest = a
		}
	}
	return nearest
}
