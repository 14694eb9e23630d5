package torchprofile

import (
	"slices"
	"strings"
)

// The profiler drops kernels when its buffers are full, or when their times fall outside the trace's, and keeps their
// launches. The GPU would seem idle in their place, and the host be blamed.

// maxMissingShare is the share of a step's launches that may lack a kernel.
const maxMissingShare = 0.02

// withoutIncompleteSteps takes sorted phases, and counts the steps that lack kernels. It also
// leaves out the step after each of those, since it is unknown when the GPU reached that.
func (t *Trace) withoutIncompleteSteps(phases []span) (kept []span, incomplete int) {
	ran := make([]int64, len(t.kernels))
	for i, k := range t.kernels {
		ran[i] = k.correlation
	}
	slices.Sort(ran)
	var all, missing []int64
	for _, on := range t.threads {
		for _, c := range on.calls {
			name := t.names.values[c.name]
			if strings.Contains(name, "Launch") && (strings.Contains(name, "Kernel") || strings.Contains(name, "Graph")) {
				if _, found := slices.BinarySearch(ran, c.correlation); !found {
					missing = append(missing, c.start)
				}
				all = append(all, c.start)
			}
		}
	}
	slices.Sort(all)
	slices.Sort(missing)
	count := func(starts []int64, in interval) float64 {
		from, _ := slices.BinarySearch(starts, in.start)
		to, _ := slices.BinarySearch(starts, in.end)
		return float64(to - from)
	}
	var isIncomplete, followsIncomplete bool
	for _, s := range phases {
		if isStep(s) {
			followsIncomplete = isIncomplete
			isIncomplete = count(missing, s.interval) > maxMissingShare*count(all, s.interval)
			if isIncomplete {
				incomplete++
			}
		}
		if !isIncomplete && !followsIncomplete {
			kept = append(kept, s)
		}
	}
	return kept, incomplete
}
