package rollouts

import (
	"slices"

	"github.com/steplens/steplens/internal/analysis/calls"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/interval"
	"github.com/steplens/steplens/internal/support/words"
)

// A rollout's calls may run side by side, so the time that a rollout lost can be less than the sum of what its calls lost.

// waitsOf returns the seconds for which some call of each attempt waited its turn.
func (t *callTest) waitsOf(waits []float64) map[*table.Attempt]float64 {
	lists := map[*table.Attempt][]interval.Interval{}
	seconds := map[*table.Attempt]float64{}
	for i, wait := range waits {
		if attempt, start := t.callers[i].attempt, t.calls[i].Start; wait > 0 {
			lists[attempt] = append(lists[attempt], interval.Interval{Start: start - int64(wait*1e9), End: start})
		}
	}
	for attempt, list := range lists {
		seconds[attempt] = interval.Union(list).Seconds()
	}
	return seconds
}

// stallsOf returns the seconds for which each attempt had only stalled calls under way.
func (t *callTest) stallsOf(excess []float64) map[*table.Attempt]float64 {
	cuts := map[*table.Attempt][]float64{}
	seconds := map[*table.Attempt]float64{}
	for i, cut := range excess {
		if c := t.callers[i]; cut > 0 {
			if cuts[c.attempt] == nil {
				cuts[c.attempt] = make([]float64, len(c.attempt.Uses))
			}
			cuts[c.attempt][c.use] = cut
		}
	}
	for attempt, cut := range cuts {
		var whole, kept []interval.Interval
		for i, u := range attempt.Uses {
			start := nanoseconds(u.Offset)
			end := nanoseconds(u.Offset) + nanoseconds(u.Seconds)
			whole = append(whole, interval.Interval{Start: start, End: end})
			kept = append(kept, interval.Interval{Start: start, End: end - int64(cut[i]*1e9)})
		}
		seconds[attempt] = interval.Union(whole).Seconds() - interval.Union(kept).Seconds()
	}
	return seconds
}

// routineShare is the share of the rollouts that must have the same number of slow calls for those to be routine work. Stalls
// that strike at random do not give one number so often.
const routineShare = 0.8

// isRoutine reports whether nearly every rollout has the same number of slow calls, as when one command of several runs the
// tests.
func (t *callTest) isRoutine(excess []float64) bool {
	slow, having := map[*table.Attempt]int{}, map[int]int{}
	for i, seconds := range excess {
		n := slow[t.callers[i].attempt]
		if seconds > 0 {
			n++
		}
		slow[t.callers[i].attempt] = n
	}
	for _, n := range slow {
		having[n]++
		if n > 0 && len(slow) >= minBatchSize && float64(having[n]) >= routineShare*float64(len(slow)) {
			return true
		}
	}
	return false
}

// innerTool returns the nested tool that took the time of most of the function's stalls, if there is one. That happens where
// the function is an agent that another calls as a tool.
func (t *callTest) innerTool(excess []float64) (_ table.Function, found bool) {
	stalls, within := 0, make([]int, len(t.Functions))
	for i, seconds := range excess {
		if c := t.callers[i]; seconds > 0 {
			stalls++
			within[c.attempt.Uses[c.use].Inner]++
		}
	}
	maxCount := slices.Max(within)
	inner := t.Functions[slices.Index(within, maxCount)]
	return inner, 2*maxCount > stalls && inner.Name != "" && inner.Name != t.function.Name
}

// hintAtMix points out a function with too many slow calls for any to count as a stall, if they would be a finding as stalls.
func (t *callTest) hintAtMix() {
	mix, found := calls.FindMix(t.calls)
	if !found {
		return
	}
	var inCalls, excess, inRollouts float64
	seen := map[*table.Attempt]bool{}
	for i, c := range t.callers {
		inCalls += t.calls[i].Seconds()
		excess += max(t.calls[i].Seconds()-mix.Quick, 0)
		if !seen[c.attempt] {
			seen[c.attempt] = true
			inRollouts += c.attempt.Seconds()
		}
	}
	if excess >= calls.MinShare*inRollouts {
		t.hint("Calls of %s take %s of their rollouts' time. %s", t.title(), words.Percent(min(inCalls/inRollouts, 1)), mix.Describe())
	}
}
