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
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// The thresholds are logarithms of ratios of the time per token.
var (
	// soughtExcess is the slowness that the test is tuned to find.
	soughtExcess = math.Log(1.3)
	// plainExcess makes a single step count as slow, if it is also beyond noise.
	plainExcess = math.Log(1.25)
	// minExcess must be reached over all of a worker's slow steps together for it to be named.
	minExcess = math.Log(1.18)
	// sureExcess must remain when twice the model's error is taken off, and also among the calls that cannot have queued.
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
	// odds is the evidence that a finding needs. It grows with the number of workloads that are tested.
	odds float64
}

// findSlowWorkers returns a repair for each period of two steps or more in which a worker took longer for a token than its
// peers. It also fills in the report's workers.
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
		workloads = slices.DeleteFunc(workloads, func(w *workload) bool { return w.peerCalls == 0 || !w.batch.compared })
		slices.SortStableFunc(workloads, func(x, y *workload) int { return byStart(x.batch, y.batch) })
		byWorker[worker] = workloads
	}
	t.calibrate(byWorker)
	var busier []string
	for worker, workloads := range byWorker {
		if found := t.addSuspects(t.judge(workloads), workloads, suspects); len(found) > 0 {
			repairs = append(repairs, found...)
		} else if len(workloads) > 1 && medianOf(workloads, func(w *workload) (float64, bool) { return w.rawExcess, true }) >= plainExcess {
			busier = append(busier, a.Workers[worker].Name)
		}
	}
	slices.Sort(busier)
	if len(busier) > 0 {
		a.hint("Tokens took longer on %s, but fuller batches, the lengths or chance may explain it, so no worker is called slow for that. "+
			"Spread the rollouts more evenly.", words.List(busier))
	}
	slices.SortStableFunc(repairs, func(x, y *repair) int { return cmp.Compare(x.finding.Worker, y.finding.Worker) })
	return repairs
}

// calibrate measures the drift from how each worker's excess changes between steps, which lasting slowness does not affect.
func (t *workerTest) calibrate(byWorker [][]*workload) {
	var changes []float64
	count, noise := 0, 0.0
	for _, workloads := range byWorker {
		for i, w := range workloads {
			count++
			noise += t.variance(w)
			if i > 0 {
				changes = append(changes, math.Abs(w.excess-workloads[i-1].excess))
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
func (t *workerTest) variance(w *workload) float64 {
	return math.Pi/2*t.model.Deviation*t.model.Deviation*(1/float64(len(w.timed))+1/float64(w.peerCalls)) + t.drift*t.drift
}

// evidence is the log of the odds that a workload is slow rather than healthy.
func (t *workerTest) evidence(w *workload) float64 {
	return soughtExcess * (max(w.excess, 0) - soughtExcess/2) / t.variance(w)
}

// judge returns a repair for each fault among one worker's workloads.
func (t *workerTest) judge(workloads []*workload) (repairs []*repair) {
	slow := t.slowWorkloads(workloads)
	var batches fault
	for _, w := range slow {
		batches = append(batches, w.batch)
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

// withoutStrays drops each lone slow workload that comes after a lasting fault is over. A single step accuses no worker, so it
// does not reopen a fault either.
func withoutStrays(slow []*workload) (batches fault, kept []*workload) {
	for i, w := range slow {
		over := len(kept) >= minQuiet && w.batch.ordinal-batches[len(batches)-1].ordinal > batches.quietNeeded()
		lone := i+1 == len(slow) || slow[i+1].batch.ordinal-w.batch.ordinal > minQuiet
		if !over || !lone {
			batches = append(batches, w.batch)
			kept = append(kept, w)
		}
	}
	return batches, kept
}

// inDoubt reports whether a worker is still at work, and its workloads since a slow one are too noisy to clear it.
func (t *workerTest) inDoubt(workloads []*workload, last *workload) bool {
	healthy := 0.0
	for _, w := range workloads[slices.Index(workloads, last)+1:] {
		// A step that still runs has sent only its quickest calls, which would clear a worker too soon.
		if !t.settled(w.batch) {
			continue
		}
		healthy = max(healthy-t.evidence(w), 0)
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
		// This is a cumulative sum. A run of slow steps ends where the sum peaks, and the search stops once the sum has fallen
		// well below that.
		var sum, best, strongest float64
		seen, to := 0, 0
		for seen == 0 || seen < len(workloads) && sum > max(best-2*t.odds, 0) {
			sum += t.evidence(workloads[seen])
			seen++
			if sum > best {
				best, to = sum, seen
			}
		}
		for _, w := range workloads[:to] {
			strongest = max(strongest, t.evidence(w))
		}
		lasting := best >= t.odds && best-strongest >= secondStepOdds
		for i, w := range workloads[:seen] {
			if lasting && i < to && t.evidence(w) > 0 || w.excess >= plainExcess && w.excess*w.excess/t.variance(w) >= 2*t.odds {
				slow = append(slow, w)
			}
		}
		workloads = workloads[seen:]
	}
	return slow
}

// accuse returns the repair of a worker with slow workloads in those batches, or nil if they do not make it slow.
func (t *workerTest) accuse(batches fault, slow []*workload) *repair {
	// A run without steps may be one long batch, which is then all the evidence that there can be.
	first, last := slow[0].batch, slow[len(slow)-1].batch
	if first.step == last.step && (first.step != unknown.Int || first == last && len(t.compared) > 1) {
		return nil
	}
	var own, others []*call
	var excess, rawExcess, calls float64
	stride := 1 + len(slow)*(len(slow[0].timed)+slow[0].peerCalls)/maxCompared
	for at, w := range slow {
		n, sampled := float64(len(w.timed)), at%stride == 0
		excess += n * w.excess
		rawExcess += n * w.rawExcess
		calls += n
		for _, peer := range w.peers {
			side := &others
			if peer == w {
				side = &own
			}
			// Both sides come from the same batches, since the fleet's own pace may change within a long fault.
			for i := 0; sampled && i < len(peer.timed); i++ {
				*side = append(*side, &peer.timed[i])
			}
		}
	}
	excess /= calls
	rawExcess /= calls
	// A worker whose tokens came no slower than the others' held nobody up, however light its load.
	if excess < minExcess || rawExcess <= 0 || !(excess-2*modelError(t.model, own, others) >= sureExcess) || earlyExcess(own, others) < sureExcess {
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
	tokens := func(c *call) float64 { return float64(c.Output) }
	load := func(c *call) float64 { return c.load }
	f := t.finding(finding.SlowWorker, batches)
	f.Worker = worker.Name
	f.Stage = t.slowestStage(slow, r)
	f.Ratio = math.Exp(excess)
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
	for _, w := range slow {
		r.ratios[w.batch] = math.Exp(w.excess)
	}
	return r
}

// earlyExcess returns the excess among only those calls that found few others under way. They cannot have queued, so a worker
// that merely has a longer queue shows none.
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
	for _, w := range slow {
		for _, e := range w.batch.entries {
			attempt := t.attempt(e)
			self := others
			tokens := &otherTokens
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
		seen += len(w.batch.entries)
		if seen > maxCompared {
			break
		}
	}
	name, maxLost := "", math.Inf(-1)
	for stage, self := range own {
		if lost := self - others[stage]*ownTokens/max(otherTokens, 1); self > 0 && lost > maxLost {
			name = t.Stages[stage].Name
			maxLost = lost
		}
	}
	return name
}

func (a *analysis) describeWorkers(byWorker [][]*workload) {
	var workers []Worker
	for index, workloads := range byWorker {
		described := Worker{Name: a.Workers[index].Name, Place: a.Workers[index].Place}
		for _, w := range workloads {
			for i := range w.timed {
				described.Calls++
				described.OutputTokens += int64(w.timed[i].Output)
				described.Load += w.timed[i].load
			}
		}
		if described.Calls == 0 {
			continue
		}
		described.Load /= float64(described.Calls)
		described.SecondsPerToken = math.Exp(medianOf(workloads, func(w *workload) (float64, bool) { return w.raw, len(w.timed) > 0 }))
		if excess := medianOf(workloads, func(w *workload) (float64, bool) { return w.excess, w.peerCalls > 0 }); !unknown.Is(excess) {
			described.Ratio = math.Exp(excess)
		}
		workers = append(workers, described)
	}
	slices.SortFunc(workers, func(x, y Worker) int { return cmp.Or(cmp.Compare(y.Ratio, x.Ratio), cmp.Compare(x.Name, y.Name)) })
	kept := min(len(workers), maxWorkers)
	a.report.Workers = workers[:kept]
	a.report.WorkersCut = len(workers) - kept
}
