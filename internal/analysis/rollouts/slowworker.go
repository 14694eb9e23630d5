package rollouts

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/words"
)

// The thresholds are logarithms of ratios of the time per token.
var (
	// soughtExcess is the slowness that the test is tuned to find.
	soughtExcess = math.Log(1.3)
	// plainExcess marks a step as slow by itself, if it is beyond noise.
	plainExcess = math.Log(1.25)
	// leastExcess is the least, over all its slow steps, for which a worker is named.
	leastExcess = math.Log(1.18)
	// sureExcess must remain with the model's doubt taken off, and among calls that cannot have queued.
	sureExcess = math.Log(1.1)
)

const (
	// falseAlarmOdds is the evidence asked for beyond the number of shifts tested, as a logarithm.
	falseAlarmOdds = 4.0
	// secondStepOdds is the evidence asked of a run of slow steps without its strongest.
	secondStepOdds = 2.0
	// leastDrift is the least by which a healthy worker's pace is taken to vary from step to step.
	leastDrift = 0.015
	// mostCompared bounds the calls from which a worker's evidence is drawn.
	mostCompared = 50_000
	// mostWorkers keeps the report of a large cluster short.
	mostWorkers = 256
)

// workerTest judges workers by their shifts.
type workerTest struct {
	*analysis
	model *paceModel
	// drift is the deviation of a healthy shift's excess, beyond what its calls' noise gives.
	drift float64
	// odds is the evidence that one of this many shifts must reach.
	odds float64
}

// findSlowWorkers returns a repair for each worker that took longer for a token than its peers did in two steps or more.
func (a *analysis) findSlowWorkers() (repairs []*repair) {
	byBatch, byWorker := a.listShifts()
	t := &workerTest{analysis: a, model: fitPace(byBatch)}
	parallel.Each(len(byBatch), func() func(int) {
		var scratch []float64
		return func(i int) { scratch = compareShifts(byBatch[i], t.model, scratch) }
	})
	a.describeWorkers(byWorker)

	compared := make(map[*batch]bool, len(a.compared))
	for _, b := range a.compared {
		compared[b] = true
	}
	for worker, shifts := range byWorker {
		byWorker[worker] = slices.DeleteFunc(shifts, func(s *shift) bool { return s.peerCalls == 0 || !compared[s.batch] })
	}
	t.calibrate(byWorker)
	var busier []string
	for worker, shifts := range byWorker {
		if r := t.accuse(t.slowShifts(shifts)); r != nil {
			repairs = append(repairs, r)
		} else if len(shifts) > 1 && medianOf(shifts, func(s *shift) (float64, bool) { return s.rawExcess, true }) >= plainExcess {
			busier = append(busier, a.Workers[worker].Name)
		}
	}
	if slices.Sort(busier); len(busier) > 0 {
		a.hint("Tokens took longer on %s, but fuller batches, the lengths or chance may explain it, so no worker is called slow for that. Spread the rollouts more evenly.", words.List(busier))
	}
	slices.SortFunc(repairs, func(x, y *repair) int { return cmp.Compare(x.finding.Worker, y.finding.Worker) })
	return repairs
}

// calibrate measures the drift from how each worker's excess changes between steps, which lasting slowness does not affect.
func (t *workerTest) calibrate(byWorker [][]*shift) {
	var changes []float64
	count, noise := 0, 0.0
	for _, shifts := range byWorker {
		for i, s := range shifts {
			if count, noise = count+1, noise+t.variance(s); i > 0 {
				changes = append(changes, math.Abs(s.excess-shifts[i-1].excess))
			}
		}
	}
	if t.odds = math.Log(float64(count)) + falseAlarmOdds; len(changes) > 0 {
		t.drift = math.Sqrt(max(math.Pow(deviationOfDifferences(changes), 2)-noise/float64(count), 0))
	}
	t.drift = max(t.drift, leastDrift)
}

// variance is that of a healthy shift's excess. A median's is π/2 times a mean's.
func (t *workerTest) variance(s *shift) float64 {
	return math.Pi/2*t.model.spread*t.model.spread*(1/float64(len(s.timed))+1/float64(s.peerCalls)) + t.drift*t.drift
}

// slowShifts returns the shifts in which one worker was slow: the run of steps
// with most evidence for it, and any others that are slow beyond doubt alone.
func (t *workerTest) slowShifts(shifts []*shift) (slow []*shift) {
	// evidence is the log of the odds that a shift is slow rather than healthy.
	evidence := func(s *shift) float64 {
		return soughtExcess * (max(s.excess, 0) - soughtExcess/2) / t.variance(s)
	}
	var best, sum float64
	var from, to, start int
	for i, s := range shifts {
		if sum <= 0 {
			sum, start = 0, i
		}
		if sum += evidence(s); sum > best {
			best, from, to = sum, start, i+1
		}
	}
	strongest := 0.0
	for _, s := range shifts[from:to] {
		strongest = max(strongest, evidence(s))
	}
	lasting := best >= t.odds && best-strongest >= secondStepOdds
	for i, s := range shifts {
		if lasting && from <= i && i < to && evidence(s) > 0 || s.excess >= plainExcess && s.excess*s.excess/t.variance(s) >= 2*t.odds {
			slow = append(slow, s)
		}
	}
	return slow
}

// accuse returns the repair of a worker with those slow shifts, or nil if they do not make it slow.
func (t *workerTest) accuse(slow []*shift) *repair {
	if len(slow) == 0 {
		return nil
	}
	// A run without steps may be one long batch, which is then all the evidence that there can be.
	if first, last := slow[0].batch, slow[len(slow)-1].batch; first.step == last.step && (first.step != table.Unknown || first == last && len(t.compared) > 1) {
		return nil
	}
	var own, others []*call
	var steps stepRange
	var excess, rawExcess, calls float64
	for _, s := range slow {
		steps.add(s.batch.step)
		n := float64(len(s.timed))
		excess, rawExcess, calls = excess+n*s.excess, rawExcess+n*s.rawExcess, calls+n
		for _, peer := range s.peers {
			side := &others
			if peer == s {
				side = &own
			}
			for i := 0; i < len(peer.timed) && len(*side) < mostCompared; i++ {
				*side = append(*side, &peer.timed[i])
			}
		}
	}
	excess, rawExcess = excess/calls, rawExcess/calls
	// A worker whose tokens came no slower than the others' held nobody up, however light its load.
	if excess < leastExcess || rawExcess <= 0 || !(excess-2*t.model.doubt(own, others) >= sureExcess) || earlyExcess(own, others) < sureExcess {
		return nil
	}

	index := slow[0].worker
	r := &repair{ratios: map[*batch]float64{}, generation: true, seconds: func(attempt *table.Attempt) (seconds float64) {
		for _, c := range attempt.Calls {
			if c.Worker == index {
				seconds += float64(c.Seconds)
			}
		}
		return seconds
	}}
	for _, s := range slow {
		r.ratios[s.batch] = math.Exp(s.excess)
	}
	worker, name := t.Workers[index], t.Workers[index].Name
	if worker.Place != "" {
		name += " (" + worker.Place + ")"
	}
	median := func(calls []*call, value func(*call) float64) float64 {
		return medianOf(calls, func(c *call) (float64, bool) { return value(c), true })
	}
	tokens, load := func(c *call) float64 { return float64(c.Output) }, func(c *call) float64 { return c.load }
	r.finding = finding.Finding{
		Kind: finding.SlowWorker, Worker: worker.Name, Stage: t.slowestStage(slow, r), Steps: steps.steps,
		Summary: fmt.Sprintf("Worker %s took %s as long for a token as its peers%s", name, words.Times(math.Exp(excess)), steps.in()),
		Evidence: []string{
			fmt.Sprintf("It was slow in %s, with a median of %s a token; its %s took %s.", words.Count(len(slow), "step"),
				words.Seconds(median(own, (*call).perToken)), words.Count(len(slow[0].peers)-1, "peer"), words.Seconds(median(others, (*call).perToken))),
			fmt.Sprintf("The ratio allows for its work: answers of %s tokens, %.0f at a time, against their %s tokens, %.0f at a time.",
				words.Number(int64(median(own, tokens))), median(own, load), words.Number(int64(median(others, tokens))), median(others, load)),
		},
		Advice: "Check its GPUs' clocks and temperature, its engine's settings, and what else runs on its host; or take it out of rotation.",
	}
	return r
}

// earlyExcess compares only the calls that found their workers emptiest. They
// cannot have queued, so a worker that only has a longer queue shows none.
func earlyExcess(own, others []*call) float64 {
	ahead := func(c *call) (float64, bool) { return float64(c.ahead), true }
	most := medianOf(others, ahead)
	if !slices.ContainsFunc(own, func(c *call) bool { return float64(c.ahead) <= most }) {
		most = medianOf(own, ahead)
	}
	pace := func(c *call) (float64, bool) { return float64(c.pace), float64(c.ahead) <= most }
	return math.Log(medianOf(own, pace) / medianOf(others, pace))
}

// slowestStage names the stage of generation in which a worker's rollouts lost most against the others'.
func (t *workerTest) slowestStage(slow []*shift, r *repair) string {
	own, others := make([]float64, len(t.Stages)), make([]float64, len(t.Stages))
	var ownTokens, otherTokens float64
	seen := 0
	for _, s := range slow {
		for _, e := range s.batch.entries {
			attempt, self, tokens := t.attempt(e), others, &otherTokens
			if r.seconds(attempt) > 0 {
				self, tokens = own, &ownTokens
			}
			*tokens += float64(max(attempt.OutputTokens, 0))
			for _, v := range attempt.Visits {
				if v.Generating && t.perToken[v.Stage] {
					self[v.Stage] += float64(v.Self)
				}
			}
		}
		if seen += len(s.batch.entries); seen > mostCompared {
			break
		}
	}
	name, most := "", math.Inf(-1)
	for stage, self := range own {
		if lost := self - others[stage]*ownTokens/max(otherTokens, 1); self > 0 && lost > most {
			name, most = t.Stages[stage].Name, lost
		}
	}
	return name
}

func (a *analysis) describeWorkers(byWorker [][]*shift) {
	var workers []Worker
	for index, shifts := range byWorker {
		w := Worker{Name: a.Workers[index].Name, Place: a.Workers[index].Place}
		for _, s := range shifts {
			for i := range s.timed {
				w.Calls, w.OutputTokens, w.Load = w.Calls+1, w.OutputTokens+int64(s.timed[i].Output), w.Load+s.timed[i].load
			}
		}
		if w.Calls == 0 {
			continue
		}
		w.Load /= float64(w.Calls)
		w.SecondsPerToken = math.Exp(medianOf(shifts, func(s *shift) (float64, bool) { return s.raw, len(s.timed) > 0 }))
		if excess := medianOf(shifts, func(s *shift) (float64, bool) { return s.excess, s.peerCalls > 0 }); !math.IsNaN(excess) {
			w.Ratio = math.Exp(excess)
		}
		workers = append(workers, w)
	}
	slices.SortFunc(workers, func(x, y Worker) int { return cmp.Or(cmp.Compare(y.Ratio, x.Ratio), cmp.Compare(x.Name, y.Name)) })
	kept := min(len(workers), mostWorkers)
	a.report.Workers, a.report.WorkersCut = workers[:kept], len(workers)-kept
}
