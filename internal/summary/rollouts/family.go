package rollouts

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/steplens/steplens/internal/support/tree"
)

// grouper gathers rows by a key in linear time, and reuses its memory.
type grouper struct {
	slots, groupOf, offsets []int32
	keys                    []uint64
	sorted                  []*row
	order                   []int32
}

// group yields the rows of each key, in order of key. They are valid until the next call.
func (g *grouper) group(rows []*row, keyOf func(*row) uint64) iter.Seq[[]*row] {
	size := bits.Len(uint(len(rows))) + 1
	g.slots, g.groupOf = zeroed(g.slots, 1<<size), zeroed(g.groupOf, len(rows))
	g.keys, g.offsets = g.keys[:0], append(g.offsets[:0], 0)
	for i, r := range rows {
		key := keyOf(r)
		// The rows share the top bits of one hash, so this takes another.
		slot := int(key * 0xff51afd7ed558ccd >> (64 - size))
		for g.slots[slot] != 0 && g.keys[g.slots[slot]-1] != key {
			slot = (slot + 1) & (1<<size - 1)
		}
		if g.slots[slot] == 0 {
			g.keys, g.offsets = append(g.keys, key), append(g.offsets, 0)
			g.slots[slot] = int32(len(g.keys))
		}
		g.groupOf[i] = g.slots[slot] - 1
		g.offsets[g.slots[slot]]++
	}
	for i := 1; i < len(g.offsets); i++ {
		g.offsets[i] += g.offsets[i-1]
	}
	g.sorted = zeroed(g.sorted, len(rows))
	for i, r := range rows {
		g.sorted[g.offsets[g.groupOf[i]]] = r
		g.offsets[g.groupOf[i]]++
	}
	g.order = g.order[:0]
	for i := range g.keys {
		g.order = append(g.order, int32(i))
	}
	slices.SortFunc(g.order, func(a, b int32) int { return cmp.Compare(g.keys[a], g.keys[b]) })
	return func(yield func([]*row) bool) {
		for _, group := range g.order {
			from := int32(0)
			if group > 0 {
				from = g.offsets[group-1]
			}
			if !yield(g.sorted[from:g.offsets[group]]) {
				return
			}
		}
	}
}

func zeroed[T any](buffer []T, n int) []T {
	buffer = slices.Grow(buffer[:0], n)[:n]
	clear(buffer)
	return buffer
}

// family is some rows, linked into trees.
type family struct {
	tree.Forest
	// tops has the top of each row's tree.
	tops, trail []int32
	above       []bool
}

func (f *family) link(rows []*row) {
	f.Nodes = zeroed(f.Nodes, len(rows))
	for i, r := range rows {
		n := &f.Nodes[i]
		n.Trace, n.ID, n.ParentID, n.Start, n.End = r.trace, uint64(r.span), uint64(r.parent), r.start, r.end
	}
	f.Link()
	f.tops = zeroed(f.tops, len(rows))
	for i := range f.tops {
		f.tops[i] = tree.None
	}
	for i := range int32(len(rows)) {
		at := i
		for f.trail = f.trail[:0]; f.tops[at] == tree.None && f.Nodes[at].Parent != tree.None; at = f.Nodes[at].Parent {
			f.trail = append(f.trail, at)
		}
		if f.tops[at] == tree.None {
			f.tops[at] = at
		}
		for _, below := range f.trail {
			f.tops[below] = f.tops[at]
		}
	}
}

// arrange links the rows of one trace, and orders them with parents first.
func (f *family) arrange(rows []*row) {
	f.link(rows)
	f.Measure()
}

// settle hands ids down through the rows that arrange was given. A span under one that is of no rollout, such as a
// step's, loses its parent, since nothing of its rollout is missing above it. If it has no step it takes that span's, and is noted.
func (f *family) settle(rows []*row, noteStep func(*row)) {
	only, many := NoKey, false
	f.above = zeroed(f.above, len(rows))
	for i, r := range rows {
		if r.id != NoKey {
			only, many = r.id, many || only != NoKey && only != r.id
			f.above[f.tops[i]] = true
		}
	}
	for _, i := range f.Order {
		switch r, parent := rows[i], f.Nodes[i].Parent; {
		case parent == tree.None:
			// Its parent is still open, or was lost. If the trace is one rollout's, so is this span.
			if r.id == NoKey && r.parent != 0 && !many && !f.above[i] {
				r.id = only
			}
		case r.id == NoKey:
			if r.id = rows[parent].id; r.id == NoKey {
				fill(&r.step, rows[parent].step, Unknown)
			}
		case r.id != rows[parent].id:
			if r.parent = 0; r.step == Unknown && rows[parent].id == NoKey {
				r.step = rows[parent].step
				noteStep(r)
			}
		}
	}
}
