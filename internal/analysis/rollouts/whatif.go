package rollouts

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/model"
	table "github.com/steplens/steplens/internal/reduce/rollouts"
	"github.com/steplens/steplens/internal/words"
)

// repair is a finding whose cost is a what-if: some spans are shortened, their
// rollouts end sooner by as much, and the cost is the fall in the steps' lengths.
type repair struct {
	// finding's Summary lacks its cost, which charge adds.
	finding model.Finding
	// ratios has, for each batch that the repair touches, how many times too long the spans were.
	ratios map[*batch]float64
	// seconds returns the time of an attempt that the ratio applies to.
	seconds func(*table.Attempt) float64
	// generation is set if that time is spent making tokens.
	generation bool
}

// repairedEnds returns the batch's ends, in no order, had the repairs been made.
func (a *analysis) repairedEnds(b *batch, repairs []*repair, ends []float64) []float64 {
	var ratios []float64
	for _, r := range repairs {
		ratios = append(ratios, r.ratios[b])
	}
	if !slices.ContainsFunc(ratios, func(ratio float64) bool { return ratio > 1 }) {
		return append(ends[:0], b.ends...)
	}
	ends = ends[:0]
	for _, e := range b.entries {
		if !e.ended {
			continue
		}
		// Time that a worker's repair has saved is not there for a stage's to save again.
		saved, byWorkers := 0.0, 0.0
		for i, r := range repairs {
			if ratios[i] <= 1 {
				continue
			}
			seconds := r.seconds(a.attempt(e))
			if r.finding.Kind == model.SlowWorker {
				byWorkers += seconds * (1 - 1/ratios[i])
			} else if r.generation {
				seconds = max(seconds-byWorkers, 0)
			}
			saved += seconds * (1 - 1/ratios[i])
		}
		ends = append(ends, max(b.since(e.end)-saved, b.since(e.start)))
	}
	return ends
}

// saving is the time that the repairs would save together.
func (a *analysis) saving(repairs ...*repair) (seconds float64) {
	savings := make([]float64, len(a.compared))
	each(len(a.compared), func() func(int) {
		var ends []float64
		return func(i int) {
			ends = a.repairedEnds(a.compared[i], repairs, ends)
			savings[i] = a.compared[i].seconds() - slices.Max(ends)
		}
	})
	for _, saved := range savings {
		seconds += saved
	}
	return seconds
}

// charge prices the repairs and adds their findings. Each costs what it alone
// would save, scaled down if that would count some time twice.
func (a *analysis) charge(repairs []*repair) {
	if len(repairs) == 0 {
		return
	}
	sum := 0.0
	for _, r := range repairs {
		r.finding.CostSeconds = a.saving(r)
		sum += r.finding.CostSeconds
	}
	together := sum
	if len(repairs) > 1 {
		together = a.saving(repairs...)
	}
	for _, r := range repairs {
		f := r.finding
		if together < sum {
			f.CostSeconds *= together / sum
		}
		if f.CostSeconds > 0 {
			f.Summary += ", which cost " + a.share(f.CostSeconds) + "."
		} else {
			f.Summary += ", though its steps waited for other rollouts."
		}
		if together > 1.1*sum {
			f.Evidence = append(f.Evidence, fmt.Sprintf("The slow workers and stages hide each other: repairing all %d would save %s.", len(repairs), words.Seconds(together)))
		}
		a.Findings = append(a.Findings, f)
	}
}
