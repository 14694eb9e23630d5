package training

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// The dialect's signals that the analysis knows.
const (
	signalTokens     = "tokens"
	signalElements   = "input_elements"
	signalSamples    = "samples"
	signalLoss       = "loss"
	signalCPUWait    = "cpu_wait_seconds"
	signalEpochStart = "epoch_start_seconds"
)

// Signals names those that Analyze reads of every rank.
func Signals() []string {
	names := []string{signalTokens, signalElements, signalSamples, signalLoss, signalCPUWait, signalEpochStart, signalGPUPeak, signalGPURetries, steps.SignalIdle, steps.SignalGenerated}
	for _, kind := range memoryKinds {
		names = append(names, kind.used, kind.free)
	}
	return names
}

// measures of a step's work, the best first, with what a sentence calls them.
var measures = [][2]string{{signalTokens, "tokens"}, {signalElements, "input values"}, {signalSamples, "samples"}}

func finite(v float32) bool { return v-v == 0 }

// signal returns some members' values in some rows, with zero where there is none, or nil if there are none at all.
func (g *grid) signal(members []*member, name string, rows rowRange) matrix {
	m, _ := g.signalWithCover(members, name, rows)
	return m
}

// minCover is the share of steps that must have a count of their work before it is gone by.
const minCover = 0.9

// counts is signal for a measure of work. It is nil unless nearly all steps have one, and the rest are given the mean.
func (g *grid) counts(members []*member, name string, rows rowRange) matrix {
	m, known := g.signalWithCover(members, name, rows)
	if m == nil || float64(known) < minCover*float64(len(members)*rows.count()) {
		return nil
	}
	mean := float32(sum(m.mean()) * float64(len(members)) / float64(known))
	for _, values := range m {
		for row, v := range values {
			values[row] = cmp.Or(v, mean)
		}
	}
	return m
}

// meanCount is zero if it is not known.
func (g *grid) meanCount(members []*member, name string, rows rowRange) float64 {
	return meanOf(g.counts(members, name, rows))
}

func meanOf(m matrix) float64 {
	if m == nil {
		return 0
	}
	return sum(m.mean()) / float64(len(m[0]))
}

func (g *grid) signalWithCover(members []*member, name string, rows rowRange) (m matrix, known int) {
	for i, member := range members {
		g.eachLife(member, rows, func(l life, from, to int) {
			values := l.Signals[name]
			for at := from; values != nil && at < to; at++ {
				if row := int(l.rows[at]) - g.offset; l.rows[at] >= 0 && finite(values[at]) {
					if m == nil {
						m = newMatrix(len(members), rows.count())
					}
					m[i][row-rows.first], known = values[at], known+1
				}
			}
		})
	}
	return m, known
}

// meanSignal is a signal's mean for a step and a member, and zero if it is not known.
func (g *grid) meanSignal(members []*member, name string, rows rowRange) float64 {
	return meanOf(g.signal(members, name, rows))
}

// allowance returns how many times longer a step may rightly be in some rows than in others, for doing more.
func (g *grid) allowance(rows, reference rowRange) float64 {
	members := someOf(g.stages[0].members)
	growth := func(name string) float64 {
		return g.meanCount(members, name, rows) / g.meanCount(members, name, reference)
	}
	for _, measure := range measures {
		if grown := growth(measure[0]); grown > 0 && !math.IsInf(grown, 0) {
			// Attention makes longer sequences cost up to the square of their length.
			if longer := grown / growth(signalSamples); longer > 1 && !math.IsInf(longer, 0) {
				grown *= longer
			}
			return max(1, grown)
		}
	}
	// Without counts, more micro-batches still show as more passes before a last one that is as long as it was.
	forward := g.passes(members, dialect.RoleForward, rows) / g.passes(members, dialect.RoleForward, reference)
	if backward := g.passes(members, dialect.RoleBackward, rows) / g.passes(members, dialect.RoleBackward, reference); forward >= minMorePasses && !(backward < minMorePasses) {
		return forward
	}
	return 1
}

// minMorePasses is beyond what noise does to a count of passes that is made from their times.
const minMorePasses = 1.1

// passes estimates how many a step has, as their time over that of the last one. It is NaN if there are none.
func (g *grid) passes(members []*member, role dialect.Role, rows rowRange) float64 {
	var all, last float64
	for _, m := range members {
		g.eachLife(m, rows, func(l life, from, to int) {
			for _, c := range l.Columns {
				if seconds := quickSum(c.Seconds[from:to]); c.Role == role && c.Earlier {
					all += seconds
				} else if c.Role == role {
					all, last = all+seconds, last+seconds
				}
			}
		})
	}
	return all / last
}

// unevenByCounts returns the part of the peers' spread that the sizes of their batches explain, and the reason.
// Equal counts of tokens settle it too. Equal counts of anything else do not, since samples may differ in their cost.
func (g *grid) unevenByCounts(s *stage) (share float64, evidence string, settled bool) {
	indexes := spread(len(s.members), 64)
	var members []*member
	for _, i := range indexes {
		members = append(members, s.members[i])
	}
	forward, backward := computePhases(s)
	for _, measure := range measures {
		counts := g.counts(members, measure[0], g.allRows())
		if counts == nil || len(forward) == 0 {
			continue
		}
		var both covariance
		both.add(fluctuations(counts), fluctuations(sumOf(slices.Concat(forward, backward), indexes)), len(members))
		if correlation, ok := both.correlation(); ok {
			rows := float64(len(g.numbers))
			return correlation, fmt.Sprintf("A step's fullest rank had %s %s on average, and the mean rank %s. Their times follow those counts (correlation %.2f).",
				words.Number(int64(sum(counts.largest())/rows)), measure[1], words.Number(int64(sum(counts.mean())/rows)), correlation), true
		}
		return 0, "", measure[0] == signalTokens && sum(counts.largest()) <= (1+minLead)*sum(counts.mean())
	}
	return 0, "", false
}

// unexplainedSpread is the seconds a step that uneven work would be charged, had the tokens not ruled that out. Otherwise it is zero.
// It looks at the last stretch, since it is only for a hint.
func (g *grid) unexplainedSpread() float64 {
	recent := g.slice(rowRange{max(0, len(g.numbers)-stretchRows), len(g.numbers) - 1})
	stages := recent.compared()
	if len(stages) == 0 {
		return 0
	}
	if share, _, settled := recent.unevenByCounts(stages[0]); !settled || share > 0 {
		return 0
	}
	work := stages[0].batchWork()
	share, _ := recent.unevenByTimes(stages)
	if excess := share * (sum(work.largest()) - sum(work.mean())); excess >= costFloor*recent.total {
		return excess / float64(len(recent.numbers))
	}
	return 0
}

// feedsTheModel reports whether a worker's batches are its own. Later stages and the rest of a tensor group see those of another.
func feedsTheModel(w *steps.Worker) bool {
	return w.Place.Stage <= 0 && (w.Place.TensorGroup == unknown.Int || w.Place.TensorGroup == w.Rank)
}

// keptSteps counts a worker's steps, of the attempt with that index, that no later attempt repeated.
func (j *job) keptSteps(attempt int, w *steps.Worker) int {
	for _, later := range j.attempts[attempt+1:] {
		if next := slices.IndexFunc(later, func(w *steps.Worker) bool { return len(w.Steps) > 0 }); next >= 0 {
			if from := redoneFrom(w, later[next]); from >= 0 {
				return from
			}
			break
		}
	}
	return len(w.Steps)
}

// totalOf sums a count over the steps that were kept and the ranks that have batches of their own. It is zero unless nearly all have it.
func (j *job) totalOf(name string) (total float64) {
	var all, known int
	for a, attempt := range j.attempts {
		for _, w := range attempt {
			if !feedsTheModel(w) {
				continue
			}
			kept, values := j.keptSteps(a, w), w.Signals[name]
			all += kept
			for _, v := range values[:min(kept, len(values))] {
				if finite(v) && v >= 0 {
					total, known = total+float64(v), known+1
				}
			}
		}
	}
	if float64(known) < minCover*float64(all) {
		return 0
	}
	return total
}
