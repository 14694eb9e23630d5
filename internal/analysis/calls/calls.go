// Package calls judges the calls of one tool or reward function: which stalled, and which waited for each other.
// Rollouts and trainers both make such calls, and each prices the loss in its own way.
package calls

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// Call is one call. Instants are Unix nanoseconds.
type Call struct {
	// Ready is when it could have begun.
	Ready, Start, End int64
	// Ordinal is its step's place in the order in which the steps were run, whatever their numbers.
	Ordinal int
}

// Seconds is the call's length.
func (c Call) Seconds() float64 { return seconds(c.End - c.Start) }

// Lengths returns the seconds of each call, in a new slice.
func Lengths(all []Call) []float64 {
	lengths := make([]float64, len(all))
	for i, c := range all {
		lengths[i] = c.Seconds()
	}
	return lengths
}

func seconds(nanoseconds int64) float64 { return float64(nanoseconds) / 1e9 }

// MinShare is the share of the time that must be lost for a finding.
const MinShare = 0.1

const (
	// Tolerance is the nanoseconds by which rounding may make one call seem to run into the next.
	Tolerance = 1_000_000
	// MaxGap is the longest pause, in nanoseconds, between two calls that are made one directly after the other.
	MaxGap = 10_000_000
)

const (
	// minCalls is the number of calls that it takes to know their usual length.
	minCalls = 8
	// A stall takes over stallFactor times the median, and its logarithm lies stallSigmas deviations above the median's.
	stallFactor, stallSigmas = 4, 3
	// minStallSeconds is longer than a busy host delays a thread.
	minStallSeconds = 0.1
	// MinStalls keeps a single accident from being a finding.
	MinStalls = 2
	// lastingCalls slow calls in a row, over lastingSteps steps or more, are a lasting change and not stalls.
	lastingCalls, lastingSteps = 5, 3
)

// Stalls takes calls in order of start. It returns their median length in seconds, and for each call the seconds by which it
// exceeded that, if it stalled, or else zero. The excess is nil if no call stalled.
func Stalls(all []Call) (usual float64, excess []float64) {
	if len(all) < minCalls {
		return 0, nil
	}
	lengths := Lengths(all)
	usual = stats.Median(lengths)
	// Stalls may be a third of the calls, so the deviation is taken from the quicker half. The lower quartile of a normal
	// distribution lies 0.67 deviations below its median.
	deviation := math.Log(usual/stats.Quantile(lengths, 0.25)) / 0.67
	limit := max(stallFactor*usual, usual+minStallSeconds)
	if deviation > 0 {
		limit = max(limit, usual*math.Exp(stallSigmas*deviation))
	}
	for from := 0; from < len(all); from++ {
		to := from
		for to < len(all) && all[to].Seconds() > limit {
			to++
		}
		if to > from && (to-from < lastingCalls || all[to-1].Ordinal-all[from].Ordinal+1 < lastingSteps) {
			if excess == nil {
				excess = make([]float64, len(all))
			}
			for i := from; i < to; i++ {
				excess[i] = all[i].Seconds() - usual
			}
		}
		from = to
	}
	// Calls that are slow only in the first of several steps were warming up.
	if first := all[0].Ordinal; excess != nil && all[len(all)-1].Ordinal > first {
		later := slices.IndexFunc(all, func(c Call) bool { return c.Ordinal > first })
		if slices.Max(excess[later:]) == 0 {
			return usual, nil
		}
	}
	return usual, excess
}

// DescribeStalls returns the evidence for a finding of stalls. It takes the usual length of a function's count calls, and the
// excess of each that stalled.
func DescribeStalls(usual float64, excess []float64, count int) string {
	return fmt.Sprintf("They typically took %s, and at most %s. The median of all %s took %s.",
		words.Seconds(usual+stats.Median(slices.Clone(excess))), words.Seconds(usual+slices.Max(excess)),
		words.Number(count), words.Seconds(usual))
}

// mixedFactor is twice stallFactor, because it is measured from the quickest calls and not from the median.
const mixedFactor = 2 * stallFactor

// Mix describes calls of which so many are slow that the median says nothing of what is usual, so that Stalls may find none.
type Mix struct {
	// Quick is the length in seconds of the quickest calls, and two calls in five take Slow or longer.
	Quick, Slow float64
}

// FindMix reports whether some calls are such a mix of quick and slow ones.
func FindMix(all []Call) (_ Mix, found bool) {
	if len(all) < minCalls {
		return Mix{}, false
	}
	lengths := Lengths(all)
	m := Mix{Quick: stats.Quantile(lengths, 0.05), Slow: stats.Quantile(lengths, 0.6)}
	return m, m.Slow >= max(mixedFactor*m.Quick, m.Quick+minStallSeconds)
}

// Describe returns the sentences of a hint that follow the function's name and its share of the time.
func (m Mix) Describe() string {
	return fmt.Sprintf("Some take %s, but two in five take %s or more. "+
		"The spans cannot tell whether those do more work, stall, or wait their turn: trace what happens inside one.",
		words.Seconds(m.Quick), words.Seconds(m.Slow))
}
