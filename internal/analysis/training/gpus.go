package training

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// maxGPUs is how many of a finding's GPUs are quoted one by one.
const maxGPUs = 4

// SlowTime returns when a straggler was slow, on its own clock, or zeros for another kind of finding.
func SlowTime(table *steps.Table, f finding.Finding) (from, to int64) {
	if f.Kind != finding.Straggler || f.Steps == nil || len(f.Ranks) == 0 {
		return 0, 0
	}
	for _, w := range table.Workers {
		for i := 0; w.Rank == f.Ranks[0] && i < len(w.Steps); i++ {
			if step := w.Steps[i]; f.Steps[0] <= step.Number && step.Number <= f.Steps[1] {
				if to = step.End; from == 0 {
					from = step.Start
				}
			}
		}
	}
	return from, to
}

// QuoteGPUs adds to a straggler's evidence how its GPUs and the other ranks' were doing at the time.
// It accuses no GPU: a low clock may as well be the effect of idling.
func QuoteGPUs(f *finding.Finding, gpus map[int]*steps.GPU) {
	quoted := 0
	for _, rank := range f.Ranks {
		if g := gpus[rank]; g != nil && quoted < maxGPUs {
			quoted++
			f.Evidence = append(f.Evidence, fmt.Sprintf("Rank %d has GPU %d (%s), %s: %s.", rank, g.Index, g.Model, g.UUID, describeGPUs([]*steps.GPU{g})))
		}
	}
	var peers []*steps.GPU
	for rank, g := range gpus {
		if !slices.Contains(f.Ranks, rank) {
			peers = append(peers, g)
		}
	}
	if quoted > 0 && len(peers) > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The median of %s: %s.", words.Count(len(peers), "other GPU"), describeGPUs(peers)))
	}
}

func describeGPUs(gpus []*steps.GPU) string {
	var facts []string
	add := func(of func(*steps.GPU) steps.Mean, say func(float64) string) {
		var values []float64
		for _, g := range gpus {
			if mean := of(g); mean.Count > 0 {
				values = append(values, mean.Value())
			}
		}
		if len(values) > 0 {
			facts = append(facts, say(median(values)))
		}
	}
	add(func(g *steps.GPU) steps.Mean { return g.ClockMHz }, func(v float64) string { return words.Number(int64(math.Round(v))) + " MHz" })
	add(func(g *steps.GPU) steps.Mean { return g.Celsius }, func(v float64) string { return fmt.Sprintf("%.0f °C", v) })
	add(func(g *steps.GPU) steps.Mean { return g.MemoryBytes }, func(v float64) string { return words.Bytes(int64(v)) + " in use" })
	add(func(g *steps.GPU) steps.Mean { return g.Throttled }, func(share float64) string {
		if share == 0 {
			return "not throttled"
		}
		var reasons []string
		for _, g := range gpus {
			reasons = append(reasons, g.Reasons...)
		}
		slices.Sort(reasons)
		return fmt.Sprintf("throttled in %s of the readings, by %s", words.Percent(share), words.List(slices.Compact(reasons)))
	})
	if len(facts) == 0 {
		return "no readings"
	}
	return strings.Join(facts, ", ")
}
