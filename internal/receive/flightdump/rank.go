package flightdump

import (
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/unknown"
)

// A dump does not record its own rank. That comes from its file's name, and the dump's groups can rule out some of the
// numbers there.

// MayBeOf reports for each of some numbers whether it is a rank of every group that has entries.
func (d *Dump) MayBeOf(numbers []int) []bool {
	used := map[string]bool{}
	for i := range d.entries {
		used[d.entries[i].groupName] = true
	}
	possible := make([]bool, len(numbers))
	for i, number := range numbers {
		possible[i] = number >= 0 && number < flight.MaxRanks
		for name, c := range d.configs {
			possible[i] = possible[i] && (!used[name] || len(c.ranks) == 0 || slices.Contains(c.ranks, number))
		}
	}
	return possible
}

// SoleRank returns the one rank that is in all the dump's groups, or unknown.Int.
func (d *Dump) SoleRank() int {
	var lists [][]int
	for _, c := range d.configs {
		if len(c.ranks) > 0 {
			lists = append(lists, c.ranks)
		}
	}
	slices.SortFunc(lists, func(a, b []int) int { return len(a) - len(b) })
	var common map[int]bool
	for i, list := range lists {
		kept := map[int]bool{}
		for _, rank := range list {
			if i == 0 || common[rank] {
				kept[rank] = true
			}
		}
		common = kept
	}
	if len(common) != 1 {
		return unknown.Int
	}
	return slices.Collect(maps.Keys(common))[0]
}
