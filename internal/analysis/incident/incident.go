// Package incident has the rules that all analyses share for faults in a long run: when two are separate, when one is beyond
// chance, when one is over, and how many are reported.
package incident

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/support/words"
)

// MinGap is the least healthy time between two findings of one fault, in nanoseconds. A fault that is back sooner counts as the
// same one.
const MinGap = int64(30 * time.Minute)

// ClearOdds is the evidence needed to say that a symptom is gone, as the logarithm of 100,000 to 1. It is that high because a
// live run is checked about that many times while a fault lasts.
const ClearOdds = 11.5

// falseBursts is the accepted chance that a steady rate of events is taken for a burst, in a run of any length.
const falseBursts = 0.001

// BeyondChance reports whether a count of events is too high for a steady rate that would give the expected count. It allows for
// a burst beginning at any of the run's total events, and uses Chernoff's bound.
func BeyondChance(count, expected, total float64) bool {
	return count > expected && OddsBeyondChance(count*math.Log(count/expected)+expected-count, total)
}

// OddsBeyondChance reports whether odds against chance, given as a logarithm, are still convincing after that many tries.
func OddsBeyondChance(odds, tries float64) bool { return math.Log(tries)-odds <= math.Log(falseBursts) }

const (
	// maxListed is how many findings of a kind are kept if they are over. Nobody reads more.
	maxListed = 10
	// maxOngoing is higher, since each ongoing finding is an alert that would clear if it were left out.
	maxOngoing = 50
)

// Limit bounds the findings of each kind, and says in a hint what it left out. It keeps
// those that are ongoing, then the costliest, then the latest, and does not reorder them.
func Limit(d *finding.Diagnosis) {
	var kinds []finding.Kind
	byKind := map[finding.Kind][]*finding.Finding{}
	for i, f := range d.Findings {
		if byKind[f.Kind] == nil {
			kinds = append(kinds, f.Kind)
		}
		byKind[f.Kind] = append(byKind[f.Kind], &d.Findings[i])
	}
	dropped := map[*finding.Finding]bool{}
	for _, kind := range kinds {
		all := byKind[kind]
		slices.SortStableFunc(all, byImportance)
		ongoing := slices.IndexFunc(all, func(f *finding.Finding) bool { return !f.Ongoing })
		if ongoing < 0 {
			ongoing = len(all)
		}
		kept := min(max(ongoing, maxListed), maxOngoing)
		if len(all) <= kept {
			continue
		}
		for _, f := range all[kept:] {
			dropped[f] = true
		}
		state := "None of the others is ongoing"
		if ongoing > kept {
			state = "Of the others, " + words.Number(ongoing-kept) + " still hold"
		}
		d.Hints = append(d.Hints, fmt.Sprintf("Only %d of %s %s findings are listed. %s. To see them, narrow the report with --since and --until.",
			kept, words.Number(len(all)), kind, state))
	}
	var kept []finding.Finding
	for i, f := range d.Findings {
		if !dropped[&d.Findings[i]] {
			kept = append(kept, f)
		}
	}
	d.Findings = kept
}

func byImportance(a, b *finding.Finding) int {
	switch {
	case a.Ongoing && !b.Ongoing:
		return -1
	case b.Ongoing && !a.Ongoing:
		return 1
	}
	return cmp.Or(cmp.Compare(b.CostSeconds, a.CostSeconds), b.Ended.Compare(a.Ended))
}
