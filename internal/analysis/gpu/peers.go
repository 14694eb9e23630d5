package gpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// A trace does not say which ranks do the same work. They are taken to if they run the same collectives and the same
// kernels: a pipeline's first and last stages have kernels of their own.

// unlikeKernels is the share of their launches by which the kernels of two peers may differ.
const unlikeKernels = 0.1

// maxPeers are enough for a median.
const maxPeers = 16

func (c *cell) isPeerOf(other *cell) bool {
	calls := map[string]float64{}
	var all, unlike float64
	for sign, of := range map[float64]*cell{1: c, -1: other} {
		for _, k := range of.Kernels {
			calls[k.Name], all = calls[k.Name]+sign*float64(k.Count), all+float64(k.Count)
		}
	}
	for _, difference := range calls {
		unlike += math.Abs(difference)
	}
	return c != other && len(c.Collectives) > 0 && c.collectiveCalls() == other.collectiveCalls() && unlike <= unlikeKernels*all
}

func (c *cell) collectiveCalls() (count int) {
	for _, collective := range c.Collectives {
		count += len(collective.Calls)
	}
	return count
}

func (c *cell) compute() (total float64) {
	for _, s := range c.Shares {
		total += seconds(s.Compute)
	}
	return total
}

// findSlowGPUs names the ranks that compute for longer than their peers in every step.
func (d *diagnosis) findSlowGPUs() {
	leads, led := map[*cell]float64{}, map[int]int{}
	for _, r := range d.rows {
		for _, c := range r.cells {
			var theirs []float64
			for i := 0; i < len(r.cells) && len(theirs) < maxPeers; i++ {
				// A stride spreads the peers over the hosts.
				if other := r.cells[i*peerStride(len(r.cells))%len(r.cells)]; c.isPeerOf(other) {
					theirs = append(theirs, other.compute())
				}
			}
			if len(theirs) == 0 {
				continue
			}
			if lead := c.compute() - stats.Median(theirs); lead >= steadyLoss/2*r.length {
				leads[c], led[c.rank] = lead, led[c.rank]+1
			}
		}
	}
	l := d.measure(func(c *cell) float64 {
		if led[c.rank] < len(d.rows) {
			return 0
		}
		return leads[c]
	})
	if !l.matters() || l.ranks == nil {
		return
	}
	f, price := d.charge(l, finding.Straggler)
	var own, others, excess sums[string]
	var accused, rest float64
	for c := range d.cells {
		into, count := &others, &rest
		if l.has(c) {
			into, count = &own, &accused
		}
		*count++
		for _, s := range c.Shares {
			into.add(s.Name, seconds(s.Compute))
		}
	}
	for _, phase := range own.entries {
		excess.add(phase.key, phase.value/accused-others.of(phase.key)/rest)
	}
	f.Phase = excess.first().key
	f.Summary = fmt.Sprintf("%s kept the others waiting and cost %s.", f.Who(), price)
	f.Evidence = []string{fmt.Sprintf("The same kernels took %s a step there, and %s on the other ranks, in %s. Most of the difference is in %s.",
		words.Seconds(own.total/accused), words.Seconds(others.total/rest), words.Steps(l.first.number, l.last.number), phaseTitle(f.Phase))}
	f.Advice = "Check the clocks, temperature and power limit of the GPU, and whether its batches are larger. So few steps cannot tell the two apart."
	d.report(f, l)
}

// peerStride has no factor in common with a count, so that its multiples reach every index.
func peerStride(count int) int {
	primes := []int{61, 67, 71, 73, 79, 83}
	return primes[slices.IndexFunc(primes, func(prime int) bool { return count%prime != 0 })]
}
