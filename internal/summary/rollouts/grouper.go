package rollouts

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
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
	g.keys = g.keys[:0]
	g.offsets = append(g.offsets[:0], 0)
	for i, r := range rows {
		key := keyOf(r)
		// All rows of a shard have the same top bits of one hash, so the slot comes from another.
		slot := int(key * 0xff51afd7ed558ccd >> (64 - size))
		for g.slots[slot] != 0 && g.keys[g.slots[slot]-1] != key {
			slot = (slot + 1) & (1<<size - 1)
		}
		if g.slots[slot] == 0 {
			g.keys = append(g.keys, key)
			g.offsets = append(g.offsets, 0)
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

// zeroed returns n zero values, in the buffer's memory if that is large enough.
func zeroed[T any](buffer []T, n int) []T {
	buffer = slices.Grow(buffer[:0], n)[:n]
	clear(buffer)
	return buffer
}
