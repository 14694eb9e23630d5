package flightdump

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
)

var (
	namedRank = regexp.MustCompile(`(?i)rank[_-]?(\d+)`)
	digits    = regexp.MustCompile(`\d+`)

	errNoRank = errors.New("it does not say whose it is; end its name with its rank in the job, as PyTorch does")
)

// Rank returns whose dump it is, which only the file's name says. Of the name's numbers, one after "rank" is tried
// first, and then the last. It must be in every group that has entries. Without one, the groups may leave only one rank.
func (d *Dump) Rank(name string) (int, error) {
	candidates := digits.FindAllString(name, -1)
	for _, match := range namedRank.FindAllStringSubmatch(name, -1) {
		candidates = append(candidates, match[1])
	}
	used := map[string]bool{}
	for i := range d.entries {
		used[d.entries[i].groupName] = true
	}
	for _, text := range slices.Backward(candidates) {
		if rank, err := strconv.ParseUint(text, 10, 20); err == nil && d.isInGroups(int(rank), used) {
			return int(rank), nil
		}
	}
	lists, memberships := 0, map[int]int{}
	for _, c := range d.configs {
		lists += min(len(c.ranks), 1)
		for _, rank := range c.ranks {
			memberships[rank]++
		}
	}
	maps.DeleteFunc(memberships, func(_, count int) bool { return count < lists })
	if len(memberships) != 1 {
		return 0, errNoRank
	}
	return slices.Collect(maps.Keys(memberships))[0], nil
}

func (d *Dump) isInGroups(rank int, names map[string]bool) bool {
	for name, c := range d.configs {
		if names[name] && len(c.ranks) > 0 && !slices.Contains(c.ranks, rank) {
			return false
		}
	}
	return true
}
