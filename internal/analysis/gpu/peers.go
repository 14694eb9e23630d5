package gpu

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// A trace does not say which ranks do the same work. Ranks count as peers if they run the same collectives and the same kernels.
// That keeps apart a pipeline's first and last stages, which have kernels of their own.

// unlikeKernels is the share of two peers' kernel time that may be in launches which only one of them makes.
const unlikeKernels = 0.05

// maxPeers is enough peers for a median.
const maxPeers = 16

// leadOver returns how much longer a cell took than another over the kernels that both run equally often, and whether the two are peers.
func (c *cell) leadOver(other *cell) (lead float64, peers bool) {
	if c == other || len(c.Collectives) == 0 || c.collectiveCalls() != other.collectiveCalls() {
		return 0, false
	}
	pairs := map[string][2]gpustep.Kernel{}
	for side, of := range []*cell{c, other} {
		for _, k := range of.Kernels {
			pair := pairs[k.Name]
			pair[side] = k
			pairs[k.Name] = pair
		}
	}
	var own, longer, unlike int64
	for _, pair := range pairs {
		a, b := pair[0], pair[1]
		own += a.Time
		if a.Count == b.Count {
			longer += a.Time - b.Time
			continue
		}
		if a.Count < b.Count {
			a, b = b, a
		}
		unlike += a.Time / a.Count * (a.Count - b.Count)
	}
	// Kernels that run side by side add up to more than the time in which they ran.
	return seconds(longer) * c.compute() / seconds(max(own, 1)), float64(unlike) <= unlikeKernels*float64(own)
}

// leads returns a cell's lead over each of some peers.
func (r *row) leads(c *cell) (leads []float64) {
	for i := 0; i < len(r.cells) && len(leads) < maxPeers; i++ {
		// A stride spreads the peers over the hosts.
		if lead, peers := c.leadOver(r.cells[i*peerStride(len(r.cells))%len(r.cells)]); peers {
			leads = append(leads, lead)
		}
	}
	return leads
}

// Refutes reports whether the kernels contradict a finding that some ranks held the others up by cost seconds, in a range of
// steps. An analysis of spans alone takes a pipeline's stages for peers, and a part of its bubble for work.
func (p *Profile) Refutes(ranks []int, steps runs.Steps, cost float64) bool {
	var lead float64
	var exchanges, hasPeers bool
	for _, r := range p.rows {
		var theirs, others []float64
		for _, c := range r.cells {
			if own := seconds(c.Length - c.Blocked); slices.Contains(ranks, c.rank) {
				theirs = append(theirs, own)
				hasPeers = hasPeers || len(r.leads(c)) > 0
				exchanges = exchanges || slices.ContainsFunc(c.Collectives, func(of gpustep.Collective) bool {
					return of.Operation == gpustep.PointToPoint
				})
			} else {
				others = append(others, own)
			}
		}
		if steps[0] <= r.number && r.number <= steps[1] && len(theirs) > 0 && len(others) > 0 {
			lead += max(0, slices.Max(theirs)-stats.Median(others))
		}
	}
	return exchanges && (!hasPeers || lead < cost/2)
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

// findSlowGPUs names the ranks that compute for longer than their peers in four steps of five.
func (d *diagnosis) findSlowGPUs() {
	leads, led := map[*cell]float64{}, map[int]int{}
	for _, r := range d.rows {
		for _, c := range r.cells {
			over := r.leads(c)
			if len(over) == 0 {
				continue
			}
			if lead := stats.Median(over); lead >= steadyLoss/2*r.length {
				leads[c] = lead
				led[c.rank]++
			}
		}
	}
	l := d.measure(func(c *cell) float64 {
		if 5*led[c.rank] < 4*len(d.rows) {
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
	f.Phase = excess.top().key
	f.Summary = f.StragglerSummary(price)
	f.Evidence = []string{fmt.Sprintf("The same kernels took %s a step there, and %s on the other ranks, in %s. Most of the difference is in %s.",
		words.Seconds(own.total/accused), words.Seconds(others.total/rest), words.Steps(l.first.number, l.last.number), phaseTitle(f.Phase))}
	f.Advice = "Check the clocks, temperature and power limit of the GPU, and whether its batches are larger. So few steps cannot tell the two apart."
	d.report(f, l)
}

// peerStride returns a stride that has no factor in common with count, so that its multiples reach every index.
func peerStride(count int) int {
	primes := []int{61, 67, 71, 73, 79, 83}
	return primes[slices.IndexFunc(primes, func(prime int) bool { return count%prime != 0 })]
}
