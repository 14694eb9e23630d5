package part

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/record"
)

// Extent is one process's rows in a part.
type Extent struct {
	Process  record.ProcessID
	FirstRow int64
	record.Activity
	// MinTime and MaxTime bound Block.Time, impossible times included.
	MinTime, MaxTime int64
}

// encodeExtents writes the number of extents, and then each as seven signed
// varints. Most are differences, which keeps them short and quick to read.
func encodeExtents(extents []Extent) []byte {
	encoded := binary.AppendVarint(nil, int64(len(extents)))
	var before Extent
	for _, e := range extents {
		for _, n := range [...]int64{
			int64(e.Process - before.Process), e.Count, e.Untimed,
			e.First - before.First, e.Last - before.Last, e.MinTime - e.First, e.MaxTime - e.Last,
		} {
			encoded = binary.AppendVarint(encoded, n)
		}
		before = e
	}
	return encoded
}

var errExtents = errors.New("its processes do not add up to its rows")

func decodeExtents(encoded []byte, rows int64) ([]Extent, error) {
	sound := true
	next := func() int64 {
		n, size := binary.Varint(encoded)
		sound, encoded = sound && size > 0, encoded[max(size, 0):]
		return n
	}
	count := next()
	if count < 0 || count > int64(len(encoded)) {
		return nil, errExtents
	}
	extents := make([]Extent, count)
	var e Extent
	for i := range extents {
		e.Process, e.FirstRow = e.Process+record.ProcessID(next()), e.FirstRow+e.Count
		e.Count, e.Untimed = next(), next()
		e.First, e.Last = e.First+next(), e.Last+next()
		e.MinTime, e.MaxTime = e.First+next(), e.Last+next()
		if !sound || e.Count < 0 || e.Count > rows-e.FirstRow || i > 0 && e.Process <= extents[i-1].Process {
			return nil, errExtents
		}
		extents[i] = e
	}
	if e.FirstRow+e.Count != rows {
		return nil, errExtents
	}
	return extents, nil
}

// Extent returns a process's rows, or nil if it has none here.
func (p *Part) Extent(id record.ProcessID) *Extent {
	i, found := slices.BinarySearchFunc(p.Extents, id, func(e Extent, id record.ProcessID) int { return cmp.Compare(e.Process, id) })
	if !found {
		return nil
	}
	return &p.Extents[i]
}

// ExtentsOf returns the extents of those processes, given in ascending order, that have rows here.
func (p *Part) ExtentsOf(ids []record.ProcessID) []*Extent {
	return slices.Collect(among(p.Extents, ids))
}

// Holds reports whether any of the processes, given in ascending order, has rows here.
func (p *Part) Holds(ids []record.ProcessID) bool {
	for range among(p.Extents, ids) {
		return true
	}
	return false
}

// among walks the two lists in step. It searches only past a gap, so it is quick whether most match or few.
func among(extents []Extent, ids []record.ProcessID) iter.Seq[*Extent] {
	return func(yield func(*Extent) bool) {
		for len(extents) > 0 && len(ids) > 0 {
			switch first := extents[0].Process; {
			case first < ids[0]:
				extents = extents[sort.Search(len(extents), func(i int) bool { return extents[i].Process >= ids[0] }):]
			case first > ids[0]:
				skipped, _ := slices.BinarySearch(ids, first)
				ids = ids[skipped:]
			case !yield(&extents[0]):
				return
			default:
				extents, ids = extents[1:], ids[1:]
			}
		}
	}
}
