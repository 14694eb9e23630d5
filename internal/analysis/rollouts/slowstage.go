package rollouts

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// A stage is slow if its median rose by stageFactor, and that cost minStageShare of the rollout time meanwhile.
	stageFactor   = 1.5
	minStageShare = 0.05
	// stageSigmas keeps steps of a few rollouts, whose medians wander, from making a finding.
	stageSigmas = 4
	// stepSigmas is the same limit for the noise between steps. It is higher, because a month has many steps to test.
	stepSigmas = 6
	// minForMedian is the number of values that makes a step's median worth comparing.
	minForMedian = 3
	// In a run of over maxExact attempts, each step's median is taken from a sample of about enoughForMedian.
	maxExact, enoughForMedian = 200_000, 250
)

// stageStep has one stage's self times in one step, in seconds for each span, or for each token if the stage makes tokens.
type stageStep struct {
	batch  *batch
	values []float32
	median float64
}

// findSlowStages returns a repair for each period in which a stage's median self time was stageFactor times the usual.
// Rollouts on a slow worker say nothing about generation as a whole, and are left out of its figures.
func (a *analysis) findSlowStages(slowWorkers []*repair) (repairs []*repair) {
	// A step's later rounds are evaluation, with prompts and a load of its own.
	steps := slices.DeleteFunc(slices.Clone(a.compared), func(b *batch) bool { return b.round > 0 && b.step != unknown.Int })
	if len(steps) < 2 {
		return nil
	}
	slices.SortStableFunc(steps, byStart)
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
	inOrder := slices.SortedStableFunc(slices.Values(a.compared), byStart)
	for stage, steps := range series {
		t := stageTest{a, uint16(stage), inOrder, stepNoise(steps)}
		repairs = append(repairs, t.judge(steps)...)
	}
	slices.SortStableFunc(repairs, func(x, y *repair) int { return cmp.Compare(x.finding.Stage, y.finding.Stage) })
	return repairs
}

// stageSteps measures each stage in one batch. Values is scratch space, indexed by stage.
func (a *analysis) stageSteps(b *batch, slowWorkers []*repair, values [][]float32) map[uint16]stageStep {
	var seen []uint16
	slowWorkers = slices.DeleteFunc(slices.Clone(slowWorkers), func(r *repair) bool { return r.ratios[b] == 0 })
	stride := 1
	if len(a.Attempts) > maxExact {
		// An odd stride does not keep to one place in each group, or to one worker.
		stride = (1 + len(b.entries)/enoughForMedian) | 1
	}
	for i := 0; i < len(b.entries); i += stride {
		e, attempt := b.entries[i], a.attempt(b.entries[i])
		if !e.ended || !e.complete || attempt.State == table.Failed {
			continue
		}
		onSlowWorker := slices.ContainsFunc(slowWorkers, func(r *repair) bool { return r.seconds(attempt) > 0 })
		for _, v := range attempt.Visits {
			units := v.Spans
			if a.perToken[v.Stage] {
				units = attempt.OutputTokens
				if units <= 0 || onSlowWorker {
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
		if v := values[stage]; len(v) >= minForMedian {
			stages[stage] = stageStep{b, slices.Clone(v), float64(stats.Median(v))}
		}
		values[stage] = values[stage][:0]
	}
	return stages
}

// maxLevelSteps bounds the even sample of steps from which a median is taken.
const maxLevelSteps = 200

// level returns the median of the steps' values, and the standard error of its logarithm.
func level(steps []stageStep) (median, logError float64) {
	var values []float32
	for i := 0; i < len(steps); i += 1 + len(steps)/maxLevelSteps {
		values = append(values, steps[i].values...)
	}
	median = float64(stats.Median(values))
	low, high := float64(stats.Quantile(values, 0.25)), float64(stats.Quantile(values, 0.75))
	if median == 0 {
		return 0, 0
	}
	// For a normal spread, the quartiles are 1.35 deviations apart and the median's error is 1.25 times the mean's.
	return median, (high - low) / median / 1.35 * 1.25 / math.Sqrt(float64(len(values)))
}

// stageTest judges one stage by its steps.
type stageTest struct {
	*analysis
	stage uint16
	// inOrder has the compared batches in order of time.
	inOrder []*batch
	// noise is the deviation of the logarithm of a step's median, or zero if the steps are too few to tell.
	noise float64
}

// slowRise is a rise that passed the tests.
type slowRise struct {
	rise
	// before and after are the median self times of its usual and its own steps.
	before, after float64
	repair        *repair
}

// judge returns a repair for each fault, which is one slow rise or several close together.
func (t stageTest) judge(steps []stageStep) (repairs []*repair) {
	var slow []slowRise
	if opening, ok := openingRise(steps); ok {
		if s, ok := t.confirm(opening); ok {
			slow = append(slow, s)
			steps = steps[len(opening.steps):]
		}
	}
	slow = append(slow, t.slowRises(steps)...)
	for len(slow) > 0 {
		r, n := slow[0].repair, 1
		for ; n < len(slow) && !apart(r.batches[len(r.batches)-1], slow[n].repair.batches[0], incident.MinGap); n++ {
			r.batches = append(r.batches, slow[n].repair.batches...)
			maps.Copy(r.ratios, slow[n].repair.ratios)
		}
		r.finding = t.describe(r.batches, slow[:n])
		repairs = append(repairs, r)
		slow = slow[n:]
	}
	return repairs
}

// slowRises also looks within a rise that is no fault, such as a lasting one that costs little.
func (t stageTest) slowRises(steps []stageStep) (slow []slowRise) {
	for _, r := range risesOf(steps) {
		if s, ok := t.confirm(r); ok {
			slow = append(slow, s)
		} else {
			slow = append(slow, t.slowRises(r.steps)...)
		}
	}
	return slow
}

// confirm tests a rise against the noise within steps and between them, and prices it.
func (t stageTest) confirm(r rise) (slowRise, bool) {
	// In a run of a few steps the last one or two are a large part, and nothing says yet that they will pass.
	endsShortRun := r.unfinished && t.stepCount() < stepsForNoise
	if len(r.steps) < minRiseSteps && !endsShortRun {
		return slowRise{}, false
	}
	before, beforeError := level(r.usual)
	after, afterError := level(r.steps)
	ratio := after / before
	betweenSteps := stepSigmas * t.noise / math.Sqrt(float64(len(r.steps)))
	if !(ratio >= stageFactor && math.Log(ratio) >= max(stageSigmas*math.Hypot(beforeError, afterError), betweenSteps)) {
		return slowRise{}, false
	}
	from, _ := slices.BinarySearchFunc(t.inOrder, r.steps[0].batch, byStart)
	lastOrdinal := r.steps[len(r.steps)-1].batch.ordinal
	to := sort.Search(len(t.inOrder), func(i int) bool { return t.inOrder[i].ordinal > lastOrdinal })
	fix := &repair{batches: t.inOrder[from:to:to], ratios: map[*batch]float64{}, generation: t.perToken[t.stage], seconds: t.criticalSeconds}
	for _, b := range fix.batches {
		fix.ratios[b] = ratio
	}
	return slowRise{r, before, after, fix}, t.saving(fix) >= minStageShare*t.secondsAround(fix.batches, 0)
}

func (t stageTest) criticalSeconds(attempt *table.Attempt) float64 {
	for _, v := range attempt.Visits {
		if v.Stage == t.stage {
			return float64(v.Critical)
		}
	}
	return 0
}

// describe gives the figures of the fault's longest rise.
func (t stageTest) describe(batches fault, rises []slowRise) finding.Finding {
	r := slices.MaxFunc(rises, func(x, y slowRise) int { return cmp.Compare(len(x.steps), len(y.steps)) })
	// Only the steps that have the stage can show it to be slow, or to be mended.
	var measured fault
	for _, each := range rises {
		measured = append(measured, batchesOf(each.steps)...)
	}
	f, unit := t.finding(finding.SlowStage, measured), ""
	f.Stage = t.Stages[t.stage].Name
	f.Advice = "Look at what changed then in the service or the code behind that stage."
	switch {
	case t.perToken[t.stage]:
		unit = " a token"
		f.Advice = "Longer answers do not explain it. Look at what changed then in the engines: their load, cache use, weights or settings."
	case t.Stages[t.stage].Role == table.Root:
		f.Advice = "That is time in which no traced stage ran, such as an agent's tools. Look at what changed then, or give that work a span."
	}
	slower, usually := "slower than", "before"
	if r.before > 0 {
		slower = words.Times(r.after/r.before) + " as slow as"
	}
	if r.usual[0].batch.start > r.steps[0].batch.start {
		usually = "afterwards"
	}
	f.Summary = fmt.Sprintf("Stage %s was %s %s%s", f.Stage, slower, usually, batches.steps().in())
	f.Evidence = []string{fmt.Sprintf("Its median self time was %s%s%s, and %s%s%s.",
		words.Seconds(r.before), unit, cmp.Or(batchesOf(r.usual).steps().in(), " "+usually),
		words.Seconds(r.after), unit, cmp.Or(batchesOf(r.steps).steps().in(), " then"))}
	if usually == "afterwards" {
		f.Evidence = append(f.Evidence, "No earlier steps show what is usual, so a change that made it faster would look the same.")
	}
	return f
}

func batchesOf(steps []stageStep) (batches fault) {
	for _, s := range steps {
		batches = append(batches, s.batch)
	}
	return batches
}
