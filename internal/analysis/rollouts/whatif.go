package rollouts

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/words"
)

// repair is a finding whose cost is a what-if: some spans are shortened, their
// rollouts end sooner by as much, and the cost is the fall in the steps' lengths.
type repair struct {
	// finding's Summary lacks its cost, which charge adds.
	finding finding.Finding
	// batches are those that it touches.
	batches fault
	// ratios has, for each batch that the repair touches, how many times too long the spans were. Infinity removes them.
	ratios map[*batch]float64
	// seconds returns the time of an attempt that the ratio applies to.
	seconds func(*table.Attempt) float64
	// generation is set if that time is spent making tokens.
	generation bool
}

// repairer tells when a batch's attempts would have ended, had some repairs been made.
type repairer struct {
	*analysis
	batch *batch
	// repairs are those that touch the batch, and shares has the share of its spans' time that each saves.
	repairs []*repair
	shares  []float64
}

func (a *analysis) repairerOf(b *batch, repairs []*repair) repairer {
	p := repairer{analysis: a, batch: b}
	for _, r := range repairs {
		if ratio := r.ratios[b]; ratio > 1 {
			p.repairs = append(p.repairs, r)
			p.shares = append(p.shares, 1-1/ratio)
		}
	}
	return p
}

// end returns the seconds from the batch's start to an attempt's repaired end.
func (p *repairer) end(e entry) float64 {
	// Time that a worker's repair has saved is not there for a stage's to save again.
	saved, byWorkers := 0.0, 0.0
	for i, r := range p.repairs {
		seconds := r.seconds(p.attempt(e))
		if r.finding.Kind == finding.SlowWorker {
			byWorkers += seconds * p.shares[i]
		} else if r.generation {
			seconds = max(seconds-byWorkers, 0)
		}
		saved += seconds * p.shares[i]
	}
	return max(p.batch.since(e.end)-saved, p.batch.since(e.start))
}

// saving is the time that the repairs would save together.
func (a *analysis) saving(repairs ...*repair) (seconds float64) {
	seen := map[*batch]bool{}
	for _, r := range repairs {
		for _, b := range r.batches {
			if !seen[b] {
				seen[b] = true
				seconds += a.savingIn(b, repairs)
			}
		}
	}
	return seconds
}

func (a *analysis) savingIn(b *batch, repairs []*repair) float64 {
	p, length := a.repairerOf(b, repairs), 0.0
	if a.independent {
		saved := 0.0
		for _, e := range b.entries {
			saved += b.since(e.end) - p.end(e)
		}
		return saved
	}
	for _, e := range b.entries {
		if e.ended && b.since(e.end) > length {
			length = max(length, p.end(e))
		}
	}
	return b.seconds() - length
}

// charge prices the repairs and adds their findings. Only those whose times overlap bear on each other.
func (a *analysis) charge(repairs []*repair) {
	rest := slices.SortedStableFunc(slices.Values(repairs), func(x, y *repair) int { return byStart(x.batches[0], y.batches[0]) })
	for len(rest) > 0 {
		n, last := 0, rest[0].batches[0].ordinal
		for ; n < len(rest) && rest[n].batches[0].ordinal <= last; n++ {
			last = max(last, rest[n].batches[len(rest[n].batches)-1].ordinal)
		}
		a.price(rest[:n])
		rest = rest[n:]
	}
	for _, r := range repairs {
		a.Findings = append(a.Findings, r.finding)
	}
}

// price gives each repair what it alone would save, scaled down if that would count some time twice.
func (a *analysis) price(repairs []*repair) {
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
		f := &r.finding
		if together < sum {
			f.CostSeconds *= together / sum
		}
		if f.CostSeconds > 0 {
			f.Summary += ", which cost " + a.formatCost(f.CostSeconds, r.batches) + "."
		} else {
			f.Summary += ", though its steps waited for other rollouts."
		}
		if together > 1.1*sum {
			f.Evidence = append(f.Evidence, fmt.Sprintf("The slow workers, stages and calls hide each other: repairing all %d would save %s.",
				len(repairs), words.Seconds(together)))
		}
	}
}
