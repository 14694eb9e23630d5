package rollouts

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// A stage is slow if its median rose by stageFactor, and that cost leastStageShare of the rollout time.
	stageFactor     = 1.5
	leastStageShare = 0.05
	// stageSigmas keeps steps of a few rollouts, whose medians wander, from making a finding.
	stageSigmas = 4
	// fewestForMedian values make a step's median worth comparing.
	fewestForMedian = 3
	// In a run of over mostExact attempts, up to enoughForMedian of each step give its median.
	mostExact, enoughForMedian = 200_000, 250
)

// stageStep is one stage's self times in one step: for a span, or for a token if the stage makes them.
type stageStep struct {
	batch  *batch
	values []float32
	median float64
}

// findSlowStages returns a repair for each stage whose median self time, in
// every step from some step on, is half as much again as before. Rollouts on a
// slow worker say nothing of generation at large, and are left out of it.
func (a *analysis) findSlowStages(slowWorkers []*repair) (repairs []*repair) {
	// A step's later rounds are evaluation, with prompts and a load of its own.
	steps := slices.DeleteFunc(slices.Clone(a.compared), func(b *batch) bool { return b.round > 0 && b.step != table.Unknown })
	if len(steps) < 2 {
		return nil
	}
	perStep := make([]map[uint16]stageStep, len(steps))
	parallel.Each(len(steps), func() func(int) {
		values := make([][]float32, len(a.Stages))
		return func(i int) { perStep[i] = a.stageSteps(steps[i], slowWorkers, values) }
	})
	series := make([][]stageStep, len(a.Stages))
	for _, stages := range perStep {
		for stage, s := range stages {
			series[stage] = append(series[stage], s)
		}
	}
	for stage, steps := range series {
		if r := a.slowStage(uint16(stage), steps); r != nil && a.saving(r) >= leastStageShare*a.seconds {
			repairs = append(repairs, r)
		}
	}
	slices.SortFunc(repairs, func(x, y *repair) int { return cmp.Compare(x.finding.Stage, y.finding.Stage) })
	return repairs
}

// stageSteps measures each stage in one batch. Values is scratch space, indexed by stage.
func (a *analysis) stageSteps(b *batch, slowWorkers []*repair, values [][]float32) map[uint16]stageStep {
	var seen []uint16
	slowWorkers = slices.DeleteFunc(slices.Clone(slowWorkers), func(r *repair) bool { return r.ratios[b] == 0 })
	stride := 1
	if len(a.Attempts) > mostExact {
		// An odd stride does not keep to one place in each group, or to one worker.
		stride = (1 + len(b.entries)/enoughForMedian) | 1
	}
	for i := 0; i < len(b.entries); i += stride {
		e, attempt := b.entries[i], a.attempt(b.entries[i])
		if !e.ended || !e.whole || attempt.State == table.Failed {
			continue
		}
		onSlowWorker := slices.ContainsFunc(slowWorkers, func(r *repair) bool { return r.seconds(attempt) > 0 })
		for _, v := range attempt.Visits {
			units := v.Spans
			if a.perToken[v.Stage] {
				if units = attempt.OutputTokens; units <= 0 || onSlowWorker {
					continue
				}
			}
			if len(values[v.Stage]) == 0 {
				seen = append(seen, v.Stage)
			}
			values[v.Stage] = append(values[v.Stage], v.Self/float32(units))
		}
	}
	stages := make(map[uint16]stageStep, len(seen))
	for _, stage := range seen {
		if v := values[stage]; len(v) >= fewestForMedian {
			stages[stage] = stageStep{b, slices.Clone(v), float64(stats.Median(v))}
		}
		values[stage] = values[stage][:0]
	}
	return stages
}

// onset returns the first index from which every median is stageFactor times the median of those before, or zero.
func onset(steps []stageStep) int {
	floors := make([]float64, len(steps)+1)
	floors[len(steps)] = math.Inf(1)
	for i, s := range slices.Backward(steps) {
		floors[i] = min(floors[i+1], s.median/stageFactor)
	}
	// The floor only rises, so one pass over the sorted medians counts the earlier ones that are under it.
	sorted := make([]int, len(steps))
	for i := range sorted {
		sorted[i] = i
	}
	slices.SortFunc(sorted, func(i, j int) int { return cmp.Compare(steps[i].median, steps[j].median) })
	under := 0
	for k := 1; k < len(steps); k++ {
		for ; len(sorted) > 0 && steps[sorted[0]].median <= floors[k]; sorted = sorted[1:] {
			under++
		}
		if floors[k] > 0 && 2*under >= k {
			return k
		}
	}
	return 0
}

// level returns the median of the steps' values, and the standard error of its logarithm.
func level(steps []stageStep) (median, logError float64) {
	var values []float32
	for _, s := range steps {
		values = append(values, s.values...)
	}
	median = float64(stats.Median(values))
	low, high := float64(stats.Quantile(values, 0.25)), float64(stats.Quantile(values, 0.75))
	if median == 0 {
		return 0, 0
	}
	// For a normal spread, the quartiles are 1.35 deviations apart and the median's error is 1.25 times the mean's.
	return median, (high - low) / median / 1.35 * 1.25 / math.Sqrt(float64(len(values)))
}

func (a *analysis) slowStage(stage uint16, steps []stageStep) *repair {
	k := onset(steps)
	if k == 0 {
		return nil
	}
	before, beforeError := level(steps[:k])
	after, afterError := level(steps[k:])
	ratio := after / before
	if !(ratio >= stageFactor && math.Log(ratio) >= stageSigmas*math.Hypot(beforeError, afterError)) {
		return nil
	}
	r := &repair{ratios: map[*batch]float64{}, generation: a.perToken[stage], seconds: func(attempt *table.Attempt) float64 {
		for _, v := range attempt.Visits {
			if v.Stage == stage {
				return float64(v.Critical)
			}
		}
		return 0
	}}
	var early, late stepRange
	for i, s := range steps {
		if i < k {
			early.add(s.batch.step)
		} else {
			late.add(s.batch.step)
		}
	}
	for _, b := range a.compared[slices.Index(a.compared, steps[k].batch):] {
		r.ratios[b] = ratio
	}

	name, unit := a.Stages[stage].Name, ""
	advice := "Look at what changed then in the service or the code behind that stage."
	switch {
	case a.perToken[stage]:
		unit, advice = " a token", "Longer answers do not explain it. Look at what changed then in the engines: their load, cache use, weights or settings."
	case a.Stages[stage].Role == table.Root:
		advice = "That is time in which no traced stage ran, such as an agent's tools. Look at what changed then, or give that work a span."
	}
	slower := "slower than"
	if before > 0 {
		slower = words.Times(ratio) + " as slow as"
	}
	r.finding = finding.Finding{
		Kind: finding.SlowStage, Stage: name, Steps: late.steps, Advice: advice,
		Summary: fmt.Sprintf("Stage %s was %s before%s", name, slower, late.in()),
		Evidence: []string{fmt.Sprintf("Its median self time was %s%s%s, and %s%s%s.",
			words.Seconds(before), unit, cmp.Or(early.in(), " at first"), words.Seconds(after), unit, cmp.Or(late.in(), " later"))},
	}
	return r
}
