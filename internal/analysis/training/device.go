package training

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// What the GPUs did is known from a profiler's kernels, or estimated from the hook's samples. This file hands both to package
// gpu.

// profileKernels returns nil if no step's kernels were recorded.
func (j *job) profileKernels() *gpu.Profile {
	var ranks []gpu.Rank
	worldSize := 0
	for _, attempt := range j.kept {
		for _, w := range attempt.workers {
			ranks = append(ranks, gpu.Rank{Rank: w.Rank, Host: w.Host, Steps: w.Profiled, Offset: attempt.offset})
			worldSize = max(worldSize, w.WorldSize)
		}
	}
	return gpu.NewProfile(ranks, worldSize)
}

func (j *job) isTrace() bool { return j.table.Workers[0].Service == runs.ProfilerService }

// judgedByKernels reports whether a trace has too few steps for statistics. Its kernels then show directly who waits for whom.
func (j *job) judgedByKernels() bool {
	return j.kernels != nil && j.isTrace() && (j.grid == nil || len(j.grid.numbers) < minSpell)
}

// findInKernels adds what only kernels show, once the spans have been judged.
func (j *job) findInKernels() {
	options := gpu.Options{ComparePeers: j.judgedByKernels(), Price: j.price}
	if g := j.grid; !j.isTrace() && g != nil {
		options.Unprofiled = &gpu.Unprofiled{Steps: len(g.numbers), StepSeconds: g.stepAround(j.firstProfiled()), IdleSeconds: g.maxIdleSeconds()}
	}
	found := j.kernels.Diagnose(options)
	j.Hints = append(j.Hints, found.Hints...)
	j.Findings = slices.DeleteFunc(j.Findings, func(f finding.Finding) bool {
		return j.isTrace() && f.Kind == finding.Straggler && j.kernels.Refutes(f.Ranks, *f.Steps, f.CostSeconds)
	})
	fromSpans := len(j.Findings)
	for _, f := range found.Findings {
		if g := j.grid; options.Unprofiled != nil {
			f.Steps = g.stepsOf(0, len(g.numbers)-1)
			f.Ongoing = true
			f.Began, f.Ended = g.timesOf(g.allRows(), f.Ranks)
		}
		if !mergeKernelFinding(j.Findings[:fromSpans], f) {
			j.report(f)
		}
	}
}

func (j *job) firstProfiled() int64 {
	for _, attempt := range j.kept {
		for _, w := range attempt.workers {
			if len(w.Profiled) > 0 {
				return w.Profiled[0].Number + attempt.offset
			}
		}
	}
	return 0
}

// stepAround is the mean of the steps near a number. A median would miss the waits of a host that runs ahead for several steps.
func (g *grid) stepAround(number int64) float64 {
	at, _ := slices.BinarySearch(g.numbers, number)
	near := rowRange{max(0, at-minSpell/2), min(at+2*minSpell, len(g.numbers)-1)}
	return g.seconds(near) / float64(near.count())
}

// maxIdleSeconds is the longest that samples found any rank's GPU idle, in a mean step. It is infinite if a rank has no such
// samples.
func (g *grid) maxIdleSeconds() (seconds float64) {
	for _, m := range g.members() {
		if m.lives[0].Signals[steps.SignalIdle] == nil {
			return math.Inf(1)
		}
		seconds = max(seconds, g.meanSignal([]*member{m}, steps.SignalIdle, g.allRows()))
	}
	return seconds
}

// mergeKernelFinding merges a finding from kernels into a known finding from spans that is about the same loss. It reports
// whether there was one.
func mergeKernelFinding(known []finding.Finding, f finding.Finding) bool {
	for i := range known {
		same := &known[i]
		switch {
		case same.Kind == f.Kind && (f.Kind == finding.InputBound || f.Kind == finding.SlowCode && same.Phase == f.Phase):
			if f.Function != "" {
				*same = f
			}
		case same.Kind == finding.SlowCode && f.Kind == finding.HostBound &&
			f.Phase == gpu.OwnTime && math.Abs(same.CostSeconds/f.CostSeconds-1) <= 0.5:
			// Samples found the GPU idle at a line that launches or synchronises, and kernels say which.
			if f.Function == "" && same.Function != "" {
				f.SetLine(same.Function, same.Place)
				f.AddFacts(fmt.Sprintf("Samples put it at %s (%s).", f.Function, f.Place))
			}
			*same = f
		case same.Kind == finding.Straggler && f.Kind != finding.Communication &&
			slices.ContainsFunc(f.Ranks, func(rank int) bool { return slices.Contains(same.Ranks, rank) }):
			facts := f.Facts()
			if f.Kind == finding.HostBound {
				same.Cause = f.Cause
				facts = append([]string{"Its GPU waited for its host."}, facts...)
			}
			same.AddFacts(facts...)
			same.Function = cmp.Or(same.Function, f.Function)
			same.Place = cmp.Or(same.Place, f.Place)
			same.Advice = f.Advice
		default:
			continue
		}
		return true
	}
	return false
}

// describeGPUs returns nil if the job is not known to have any.
func (j *job) describeGPUs() *gpu.Report {
	r := &gpu.Report{Count: j.countGPUs(), Memory: j.gpuMemory()}
	if r.Count == 0 {
		return nil
	}
	if j.ledger != nil {
		r.Hours = float64(r.Count) * j.ledger.budget.Seconds / 3600
	}
	if j.kernels != nil {
		j.kernels.Describe(r)
		if j.isTrace() && j.ledger != nil && r.Split != nil {
			j.ledger.applyKernels(r)
		}
	}
	var tally gpu.Tally
	count := 0
	for _, w := range slices.Concat(j.attempts...) {
		count += tallySamples(&tally, w)
	}
	tally.Describe(r, "samples")
	if count > 0 && r.Split != nil {
		// Only the phases that are partly idle add to the error.
		var variance float64
		for _, p := range r.Phases {
			variance += p.Seconds / r.Seconds * p.Idle * (1 - p.Idle) / float64(count)
		}
		r.IdleError = math.Sqrt(max(0, variance))
	}
	return r
}

// applyKernels gives a trace's budget the lines at which the GPU waited, and counts as goodput only the time in which it computed.
func (l *ledger) applyKernels(r *gpu.Report) {
	for _, cause := range r.IdleCauses {
		for _, site := range cause.Sites {
			line := budget.Line{Function: site.Function, Place: site.Place, Part: budget.Code}
			if cause.Cause == gpu.Code && site.Phase == gpu.OwnTime && site.Place != "" {
				l.lines[line] += site.Seconds
			}
		}
	}
	l.listLines()
	g := &l.goodput
	g.Overhead = max(g.Overhead, g.Steps-r.Compute*r.Seconds)
	if g.Share > 0 {
		g.Share = l.usefulShare()
	}
}

// countGPUs returns the most GPUs that any attempt had. A rank that did not export is assumed to have a GPU of its own.
func (j *job) countGPUs() (maxCount int) {
	for _, attempt := range j.attempts {
		ids, missing := map[string]bool{}, 0
		for _, w := range attempt {
			switch {
			case w.Setup != nil && w.Setup.GPUID != "":
				ids[w.Setup.GPUID] = true
			case w.Setup != nil && w.Setup.GPU != "" || len(w.Profiled) > 0:
				missing++
			}
		}
		if count := len(ids) + missing; count > 0 && j.whole {
			maxCount = max(maxCount, count+max(0, attempt[0].WorldSize-len(attempt)))
		} else {
			maxCount = max(maxCount, count)
		}
	}
	return maxCount
}

// minDeviceSamples is the fewest samples from which a rank's split is given.
const minDeviceSamples = 20

// tallySamples adds a worker's split to a tally, and divides each phase's idle time among the lines at which the GPU was found
// idle. It returns the number of samples used.
func tallySamples(tally *gpu.Tally, w *steps.Worker) (count int) {
	for _, window := range w.Samples {
		for _, t := range window.Tallies {
			if len(window.Device) > 0 && t.Phase != samples.PhaseOf("", dialect.RoleStartup) {
				count += int(t.Count)
			}
		}
	}
	if count < minDeviceSamples || len(w.Steps) == 0 {
		return 0
	}
	idled := map[*steps.Column]float64{}
	w.EachIdleShare(func(c *steps.Column, from, to int, share float64) {
		all := quickSum(c.Seconds[from:to])
		compute, communication := all*(1-share), 0.0
		if c.Role.Waits() {
			compute, communication = 0, compute
		}
		tally.Add(w.Rank, cmp.Or(samples.PhaseOf(c.Name, c.Role), gpu.OwnTime), compute, communication, all*share)
		idled[c] += all * share
	})
	// The samples after the last step explain no idling in the steps.
	sampled := profileOf(w, windowsInSteps(w))
	for i := range w.Columns {
		c := &w.Columns[i]
		phase := samples.PhaseOf(c.Name, c.Role)
		whole := gpu.Site{Cause: cmp.Or(gpu.CauseOf(c.Role), gpu.Host), Phase: cmp.Or(phase, gpu.OwnTime)}
		if (origin{worker: w, role: c.Role}).part() == budget.Code {
			whole.Cause = gpu.Code
		} else if c.Role.Waits() {
			whole.Cause = gpu.Peers
		}
		sites := sampled.in(phase)
		if countOf(sites) < minSamples {
			tally.AddIdle(whole, idled[c])
			continue
		}
		seen := secondsOf(sites)
		for _, s := range sites {
			site := whole
			if site.Cause == gpu.Code && s.Activity == string(budget.Data) {
				site.Cause = gpu.Data
			} else if site.Cause == gpu.Code && (s.Activity != "" || c.Role == dialect.RolePasses) {
				site.Cause = gpu.Host
			}
			site.Function = s.Place.Function
			site.Place = s.Place.Place()
			tally.AddIdle(site, idled[c]*s.seconds/seen)
		}
	}
	return count
}

// hintAtIdling mentions a GPU that samples found idle within the phases. Only kernels could say why, so it is not a finding.
func (j *job) hintAtIdling(r *gpu.Report) {
	if r == nil || r.Source != "samples" || r.Profiled != nil {
		return
	}
	at := slices.IndexFunc(r.IdleCauses, func(c gpu.IdleCause) bool { return c.Cause == gpu.Host })
	if at < 0 || r.IdleCauses[at].Seconds < sharedLoss*r.Seconds {
		return
	}
	where := ""
	if main := r.IdleCauses[at].Sites[0]; main.Place != "" {
		where = fmt.Sprintf(", most often at %s (%s)", main.Function, main.Place)
	}
	j.hint("Samples found the GPU without work for about %s of the time in steps, while the host was in a pass or the optimizer%s. "+
		"`steplens run --profile` tells whether the host launches too slowly or synchronises.",
		words.Percent(r.IdleCauses[at].Seconds/r.Seconds), where)
}
