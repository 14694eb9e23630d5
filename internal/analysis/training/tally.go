package training

import (
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/summary/steps"
)

// stepTally is a half-open range of step numbers, each of which the same number of workers finished.
type stepTally struct {
	from, to int64
	workers  int
}

// tallySteps counts the workers that finished each of the included steps, in order of number.
// Numbers are nearly always consecutive, so it notes only where a count changes, which is a few places in a month.
func tallySteps(attempts []keptAttempt, include func(steps.Step) bool) (tallies []stepTally) {
	changes := map[int64]int{}
	for _, k := range attempts {
		for _, alike := range k.inStep {
			all := alike[0].Steps
			for i := 0; i < len(all); i++ {
				if !include(all[i]) {
					continue
				}
				changes[all[i].Number+k.offset] += len(alike)
				for i+1 < len(all) && all[i+1].Number == all[i].Number+1 && include(all[i+1]) {
					i++
				}
				changes[all[i].Number+k.offset+1] -= len(alike)
			}
		}
	}
	edges := slices.Sorted(maps.Keys(changes))
	workers := 0
	for i, edge := range edges {
		workers += changes[edge]
		if workers > 0 {
			tallies = append(tallies, stepTally{edge, edges[i+1], workers})
		}
	}
	return tallies
}

func countSteps(tallies []stepTally) (count int) {
	for _, t := range tallies {
		count += int(t.to - t.from)
	}
	return count
}
