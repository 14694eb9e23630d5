package rollouts

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/analysis/loadmodel"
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
	// minExcess is the least, over all its slow steps, for which a worker is named.
	minExcess = math.Log(1.18)
	// sureExcess must remain with the model's doubt taken off, and among calls that cannot have queued.
	sureExcess = math.Log(1.1)
)

const (
	// falseAlarmOdds is the evidence asked for beyond the number of workloads tested, as a logarithm.
	falseAlarmOdds = 4.0
	// secondStepOdds is the evidence asked of a run of slow steps without its strongest.
	secondStepOdds = 2.0
	// maxCompared bounds the calls from which a worker's evidence is drawn.
	maxCompared = 50_000
	// maxWorkers keeps the report of a large cluster short.
	maxWorkers = 256
)

// workerTest judges workers by their workloads.
type workerTest struct {
	*analysis
	model *loadmodel.Model
	// drift is the deviation of a healthy workload's excess, beyond what its calls' noise gives.
	drift float64
	// odds is the evidence that one of this many workloads must reach.
	odds float64
}

// findSlowWorkers returns a repair for each time that a worker took longer for a token than its peers did in two steps or more.
func (a *analysis) findSlowWorkers(suspects []Suspect) (repairs []*repair) {
	byBatch, byWorker := a.listWorkloads()
	t := &workerTest{analysis: a, model: fitPace(byBatch)}
	parallel.Each(len(byBatch), func() func(int) {
		var scratch []float64
		return func(i int) { scratch = compareWorkloads(byBatch[i], t.model, scratch) }
	})
	a.describeWorkers(byWorker)
	// No step waits for agents' runs, and the requests' analysis compares their servers.
	if a.independent {
		return nil
	}

	for worker, workloads := range byWorker {
		workloads = slices.DeleteFunc(workloads, func(s *workload) bool { return s.peerCalls == 0 || !s.batch.compared })
		slices.SortStableFunc(workloads, func(x, y *workload) int { return byStart(x.batch, y.batch) })
		byWorker[worker] = workloads
	}
	t.calibrate(byWorker)
	var busier []string
	for worker, workloads := range byWorker {
		if found := t.addSuspects(t.judge(workloads), workloads, suspects); len(found) > 0 {
			repairs = append(repairs, found...)
		} else if len(workloads) > 1 && medianOf(workloads, func(s *workload) (float64, bool) { return s.rawExcess, true }) >= plainExcess {
			busier = append(busier, a.Workers[worker].Name)
		}
	}
	slices.Sort(busier)
	if len(busier) > 0 {
		a.hint("Tokens took longer on %s, but fuller batches, the lengths or chance may explain it, so no worker is called slow for that. Spread the rollouts more evenly.", words.List(busier))
	}
	slices.SortStableFunc(repairs, func(x, y *repair) int { return cmp.Compare(x.finding.Worker, y.finding.Worker) })
	return repairs
}

// calibrate measures the drift from how each worker's excess changes between steps, which lasting slowness does not affect.
func (t *workerTest) calibrate(byWorker [][]*workload) {
	var changes []float64
	count, noise := 0, 0.0
	for _, workloads := range byWorker {
		for i, s := range workloads {
			count, noise = count+1, noise+t.variance(s)
			if i > 0 {
				changes = append(changes, math.Abs(s.excess-workloads[i-1].excess))
			}
		}
	}
	t.odds = math.Log(float64(count)) + falseAlarmOdds
	if len(changes) > 0 {
		t.drift = math.Sqrt(max(math.Pow(loadmodel.DeviationOfChanges(changes), 2)-noise/float64(count), 0))
	}
	t.drift = max(t.drift, loadmodel.MinDrift)
}

// variance is that of a healthy workload's excess. A median's is π/2 times a mean's.
func (t *workerTest) variance(s *workload) float64 {
	return math.Pi/2*t.model.Deviation*t.model.Deviation*(1/float64(len(s.timed))+1/float64(s.peerCalls)) + t.drift*t.drift
}

// evidence is the log of the odds that a workload is slow rather than healthy.
func (t *workerTest) evidence(s *workload) float64 {
	return soughtExcess * (max(s.excess, 0) - soughtExcess/2) / t.variance(s)
}

// judge returns a repair for each fault among one worker's workloads.
func (t *workerTest) judge(workloads []*workload) (repairs []*repair) {
	slow := t.slowWorkloads(workloads)
	var batches fault
	for _, s := range slow {
		batches = append(batches, s.batch)
	}
	for _, each := range batches.split(incident.MinGap) {
		batches, kept := withoutStrays(slow[:len(each)])
		if r := t.accuse(batches, kept); r != nil {
			r.finding.Ongoing = r.finding.Ongoing || t.inDoubt(workloads, kept[len(kept)-1])
			repairs = append(repairs, r)
		}
		slow = slow[len(each):]
	}
	return repairs
}

// withoutStrays drops a lone slow workload that comes once a lasting fault is over. One step accuses no worker, and so brings back no fault.
func withoutStrays(slow []*workload) (batches fault, kept []*workload) {
	for i, s := range slow {
		over := len(kept) >= minQuiet && s.batch.turn-batches[len(batches)-1].turn > batches.quietNeeded()
		lone := i+1 == len(slow) || slow[i+1].batch.turn-s.batch.turn > minQuiet
		if !over || !lone {
			batches, kept = append(batches, s.batch), append(kept, s)
		}
	}
	return batches, kept
}

// inDoubt reports whether a worker is still at work, and its workloads since a slow one are too noisy to clear it.
func (t *workerTest) inDoubt(workloads []*workload, last *workload) bool {
	healthy := 0.0
	for _, s := range workloads[slices.Index(workloads, last)+1:] {
		// A step that still runs has sent only its quickest calls, which would clear a worker too soon.
		if !t.settled(s.batch) {
			continue
		}
		healthy = max(healthy-t.evidence(s), 0)
		if healthy >= t.odds {
			return false
		}
	}
	return t.ongoing(fault{workloads[len(workloads)-1].batch})
}

// slowWorkloads returns the workloads in which one worker was slow: each run of steps
// with enough evidence for it, and any others that are slow beyond doubt alone.
func (t *workerTest) slowWorkloads(workloads []*workload) (slow []*workload) {
	for len(workloads) > 0 {
		// A run goes as far as its evidence is highest, and is over once that has fallen by as much as a finding takes.
		var sum, best, strongest float64
		seen, to := 0, 0
		for seen == 0 || seen < len(workloads) && sum > max(best-2*t.odds, 0) {
			sum, seen = sum+t.evidence(workloads[seen]), seen+1
			if sum > best {
				best, to = sum, seen
			}
		}
		for _, s := range workloads[:to] {
			strongest = max(strongest, t.evidence(s))
		}
		lasting := best >= t.odds && best-strongest >= secondStepOdds
		for i, s := range workloads[:seen] {
			if lasting && i < to && t.evidence(s) > 0 || s.excess >= plainExcess && s.excess*s.excess/t.variance(s) >= 2*t.odds {
				slow = append(slow, s)
			}
		}
		workloads = workloads[seen:]
	}
	return slow
}

// accuse returns the repair of a worker with slow workloads in those batches, or nil if they do not make it slow.
func (t *workerTest) accuse(batches fault, slow []*workload) *repair {
	// A run without steps may be one long batch, which is then all the evidence that there can be.
	if first, last := slow[0].batch, slow[len(slow)-1].batch; first.step == last.step && (first.step != table.Unknown || first == last && len(t.compared) > 1) {
		return nil
	}
	var own, others []*call
	var excess, rawExcess, calls float64
	stride := 1 + len(slow)*(len(slow[0].timed)+slow[0].peerCalls)/maxCompared
	for at, s := range slow {
		n, sampled := float64(len(s.timed)), at%stride == 0
		excess, rawExcess, calls = excess+n*s.excess, rawExcess+n*s.rawExcess, calls+n
		for _, peer := range s.peers {
			side := &others
			if peer == s {
				side = &own
			}
			// Both sides come from the same batches, since the fleet's own pace may change within a long fault.
			for i := 0; sampled && i < len(peer.timed); i++ {
				*side = append(*side, &peer.timed[i])
			}
		}
	}
	excess, rawExcess = excess/calls, rawExcess/calls
	// A worker whose tokens came no slower than the others' held nobody up, however light its load.
	if excess < minExcess || rawExcess <= 0 || !(excess-2*doubt(t.model, own, others) >= sureExcess) || earlyExcess(own, others) < sureExcess {
		return nil
	}

	index, r := slow[0].worker, workerRepair(batches, slow)
	worker, name := t.Workers[index], t.Workers[index].Name
	if worker.Place != "" {
		name += " (" + worker.Place + ")"
	}
	median := func(calls []*call, value func(*call) float64) float64 {
		return medianOf(calls, func(c *call) (float64, bool) { return value(c), true })
	}
	tokens, load := func(c *call) float64 { return float64(c.Output) }, func(c *call) float64 { return c.load }
	f := t.finding(finding.SlowWorker, batches)
	f.Worker, f.Stage, f.Ratio = worker.Name, t.slowestStage(slow, r), math.Exp(excess)
	f.Summary = fmt.Sprintf("Worker %s took %s as long for a token as its peers%s", name, words.Times(math.Exp(excess)), batches.steps().in())
	f.Evidence = []string{
		fmt.Sprintf("It was slow in %s, with a median of %s a token; its %s took %s.", words.Count(len(slow), "step"),
			words.Seconds(median(own, (*call).perToken)), words.Count(len(slow[0].peers)-1, "peer"), words.Seconds(median(others, (*call).perToken))),
		fmt.Sprintf("The ratio allows for its work: answers of %s tokens, %.0f at a time, against their %s tokens, %.0f at a time.",
			words.Number(int64(median(own, tokens))), median(own, load), words.Number(int64(median(others, tokens))), median(others, load)),
	}
	f.Advice = adviceOnWorker
	r.finding = f
	return r
}

const adviceOnWorker = "Check its GPUs' clocks and temperature, its engine's settings, and what else runs on its host; or take it out of rotation."

// workerRepair gives a worker's calls in some batches its peers' pace.
func workerRepair(batches fault, slow []*workload) *repair {
	index := slow[0].worker
	r := &repair{batches: batches, ratios: map[*batch]float64{}, generation: true, seconds: func(attempt *table.Attempt) (seconds float64) {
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
	return r
}

// earlyExcess compares only the calls that found their workers emptiest. They
// cannot have queued, so a worker that only has a longer queue shows none.
func earlyExcess(own, others []*call) float64 {
	ahead := func(c *call) (float64, bool) { return float64(c.ahead), true }
	maxAhead := medianOf(others, ahead)
	if !slices.ContainsFunc(own, func(c *call) bool { return float64(c.ahead) <= maxAhead }) {
		maxAhead = medianOf(own, ahead)
	}
	pace := func(c *call) (float64, bool) { return float64(c.pace), float64(c.ahead) <= maxAhead }
	return math.Log(medianOf(own, pace) / medianOf(others, pace))
}

// slowestStage names the stage of generation in which a worker's rollouts lost most against the others'.
func (t *workerTest) slowestStage(slow []*workload, r *repair) string {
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
		if seen += len(s.batch.entries); seen > maxCompared {
			break
		}
	}
	name, maxLost := "", math.Inf(-1)
	for stage, self := range own {
		if lost := self - others[stage]*ownTokens/max(otherTokens, 1); self > 0 && lost > maxLost {
			name, maxLost = t.Stages[stage].Name, lost
		}
	}
	return name
}

func (a *analysis) describeWorkers(byWorker [][]*workload) {
	var workers []Worker
	for index, workloads := range byWorker {
		w := Worker{Name: a.Workers[index].Name, Place: a.Workers[index].Place}
		for _, s := range workloads {
			for i := range s.timed {
				w.Calls, w.OutputTokens, w.Load = w.Calls+1, w.OutputTokens+int64(s.timed[i].Output), w.Load+s.timed[i].load
			}
		}
		if w.Calls == 0 {
			continue
		}
		w.Load /= float64(w.Calls)
		w.SecondsPerToken = math.Exp(medianOf(workloads, func(s *workload) (float64, bool) { return s.raw, len(s.timed) > 0 }))
		if excess := medianOf(workloads, func(s *workload) (float64, bool) { return s.excess, s.peerCalls > 0 }); !math.IsNaN(excess) {
			w.Ratio = math.Exp(excess)
		}
		workers = append(workers, w)
	}
	slices.SortFunc(workers, func(x, y Worker) int { return cmp.Or(cmp.Compare(y.Ratio, x.Ratio), cmp.Compare(x.Name, y.Name)) })
	kept := min(len(workers), maxWorkers)
	a.report.Workers, a.report.WorkersCut = workers[:kept], len(workers)-kept
}
