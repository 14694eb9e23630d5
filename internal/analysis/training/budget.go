package training

import (
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// The budget follows each attempt's critical path. The clock gives the total time of the steps. That total is divided among span
// names by the columns of the rank that each step waited for. Stack samples then divide each name's time among lines of code.

// Goodput sums up the budget, in seconds. The parts from Steps to Other add up to Total.
type Goodput struct {
	Total float64 `json:"total_seconds"`
	// Share is Steps less Overhead, over the time that was seen. It is unknown if only some steps are traced.
	Share float64 `json:"share,omitempty"`
	// AtMost says that so much of the steps is unknown that Share is only an upper bound.
	AtMost bool `json:"at_most,omitempty"`
	// Steps is the steps whose work was kept, and Overhead their data, code, compiling and garbage collection.
	Steps      float64 `json:"step_seconds,omitempty"`
	Overhead   float64 `json:"overhead_seconds,omitempty"`
	Startup    float64 `json:"startup_seconds,omitempty"`
	Checkpoint float64 `json:"checkpoint_seconds,omitempty"`
	Evaluate   float64 `json:"evaluate_seconds,omitempty"`
	// Restart is the work that restarts lost, with their downtime and start-up.
	Restart float64 `json:"restart_seconds,omitempty"`
	// Stalled is a hang.
	Stalled float64 `json:"stalled_seconds,omitempty"`
	// Other is the rest: time between steps that is in no span, and steps that were not traced.
	Other float64 `json:"other_seconds,omitempty"`
}

// MoveStartupToSteps counts some seconds of start-up as the first step's work. Unseen is the budget's GapSeconds.
func (g *Goodput) MoveStartupToSteps(seconds, unseen float64) {
	g.Startup -= seconds
	g.Steps += seconds
	if g.Share > 0 {
		g.Share = (g.Steps - g.Overhead) / (g.Total - unseen)
	}
}

// origin is where some time was spent: in a worker's spans of one name, or in its interruptions of one role.
type origin struct {
	worker *steps.Worker
	name   string
	role   dialect.Role
	// warmUp marks a worker's first step.
	warmUp bool
	// own marks a phase that the job named, beside those of the hook.
	own bool
}

// ledger adds a budget up.
type ledger struct {
	budget  budget.Budget
	goodput Goodput
	// origins lists the keys of charged in the order of their first charge, so that sums do not depend on the order of a map.
	origins []origin
	charged map[origin]float64
	// unknownInSteps is the part of Unknown that lies in or between the steps that arrived. It leaves out spans that hold both
	// passes, since those are known to be training.
	unknownInSteps float64
	// codeOnDevice is the part of Code in which the GPU worked, and afterSteps that from the last step to the exit.
	codeOnDevice, afterSteps float64
	// codeInPasses is the part of Code that only samples found, within the passes. Its sites have the seconds that the budget gave them.
	codeInPasses []sampledSite
	lines        map[budget.Line]float64
	phases       map[budget.Phase]float64
	unknownSpans map[string]float64
	// updates has the entries of unknownSpans in which an RL driver waited for other processes to train.
	updates map[string]float64
}

// makeBudget returns nil if the job's spans take no time. Silence is the length in seconds of a hang at the job's end.
func (j *job) makeBudget(silence float64) *ledger {
	l := &ledger{
		budget: budget.Budget{Parts: map[budget.Part]float64{}}, charged: map[origin]float64{},
		lines: map[budget.Line]float64{}, phases: map[budget.Phase]float64{}, unknownSpans: map[string]float64{}, updates: map[string]float64{},
	}
	var waits map[columnKey]bool
	if j.grid != nil {
		waits = j.grid.waits
	}
	var paths []*criticalPath
	for _, attempt := range j.kept {
		if p := newPath(attempt, waits); p != nil {
			paths = append(paths, p)
		}
	}
	for i, p := range paths {
		kept := p.keptBefore(paths[i+1:])
		end := l.chargeAttempt(j, p, kept, i > 0, i == len(paths)-1, waits)
		switch {
		case i == len(paths)-1:
			l.chargeEnd(j, p, end, silence)
		case j.inCycles():
			l.chargeGap(p, end, paths[i+1].first)
		default:
			l.chargeRestart(j, p, kept, end, paths[i+1])
		}
	}
	l.finish(j)
	if !(l.budget.Seconds > 0) {
		return nil
	}
	return l
}

// keptBefore counts the path's steps that were not run again by the next attempt that has any steps.
func (p *criticalPath) keptBefore(later []*criticalPath) int {
	for _, next := range later {
		if slices.ContainsFunc(p.workers, hasCountedSteps) || slices.ContainsFunc(next.workers, hasCountedSteps) {
			break
		}
		if len(next.steps) > 0 {
			return p.indexOf(next.steps[0].number)
		}
	}
	return len(p.steps)
}

// chargeAttempt charges an attempt's start-up and its first kept steps, and returns the instant at which those end.
func (l *ledger) chargeAttempt(j *job, p *criticalPath, kept int, resumed, final bool, waits map[columnKey]bool) int64 {
	if len(p.steps) == 0 {
		return p.first
	}
	at, startupBefore := p.steps[0].start, l.goodput.Startup
	if j.sampled {
		l.chargeGap(p, p.first, at)
	} else {
		l.add(budget.Startup, &l.goodput.Startup, l.chargeInterruptions(p, p.first, at))
	}
	if resumed {
		l.goodput.Restart, l.goodput.Startup = l.goodput.Restart+l.goodput.Startup-startupBefore, startupBefore
	}

	var inSteps float64
	for from, to := 0, 0; from < kept; from = to {
		for to = from + 1; to < kept && p.steps[to].number == p.steps[to-1].number+1; {
			to++
		}
		start, end := max(at, p.steps[from].start), max(at, p.steps[to-1].end)
		if to == len(p.steps) && j.table.Filtered {
			end = max(end, p.last) // The last step's columns reach to the start of the next.
		}
		l.chargeGap(p, at, start)
		inSteps += l.chargeInterruptions(p, start, end)
		at = end
	}
	if final && p.workers[0].DeviceTimed {
		// The GPU may run the last steps after the host has left them.
		behind := -inSteps
		for _, s := range p.steps {
			behind += float64(p.workers[s.cells[working].worker].Steps[s.cells[working].row].Seconds)
		}
		_, exit := p.exit(j)
		if end := min(at+int64(behind*1e9), exit); end > at {
			inSteps += l.chargeInterruptions(p, at, end)
			at = end
		}
	}
	l.chargeSteps(p, kept, inSteps, waits)
	return at
}

// chargeSteps divides some seconds among the columns of the path's first count steps.
func (l *ledger) chargeSteps(p *criticalPath, count int, seconds float64, waits map[columnKey]bool) {
	// For each worker and column, the sums of its first step and of the rest.
	sums, classesOf := make([][][2]float64, len(p.workers)), make([][]class, len(p.workers))
	for i, w := range p.workers {
		sums[i], classesOf[i] = make([][2]float64, len(w.Columns)), make([]class, len(w.Columns))
		for c := range w.Columns {
			classesOf[i][c] = classOf(w, &w.Columns[c], waits)
		}
	}
	var total float64
	take := func(at cell, wanted class) {
		w, later := p.workers[at.worker], 1
		if w.Steps[at.row].WarmUp {
			later = 0
		}
		for c := range w.Columns {
			if classesOf[at.worker][c] == wanted {
				value := float64(w.Columns[c].Seconds[at.row])
				sums[at.worker][c][later] += value
				total += value
			}
		}
	}
	for _, s := range p.steps[:count] {
		for c := range classes {
			take(s.cells[c], c)
		}
	}

	// If ranks are not quite in step, each can be the busiest in turn, and the columns then add up to more than the clock.
	scale := min(1, seconds/total)
	for i, w := range p.workers {
		for c, sum := range sums[i] {
			for later, value := range sum {
				column := &w.Columns[c]
				l.charge(origin{worker: w, name: column.Name, role: column.Role, warmUp: later == 0, own: w.IsOwnPhase(column)}, scale*value)
			}
		}
	}
	if rest := seconds - total; len(p.workers) > 1 && len(waits) > 0 {
		l.add(budget.Communication, &l.goodput.Steps, rest)
	} else if rest > 0 {
		l.add(budget.Unknown, &l.goodput.Steps, rest)
		l.unknownInSteps += rest
	}
}

// chargeInterruptions charges the interruptions between two instants, and returns the seconds that are left.
func (l *ledger) chargeInterruptions(p *criticalPath, from, to int64) float64 {
	left := max(0, to-from)
	for _, b := range p.interruptionsIn(from, to) {
		length := min(left, min(b.End, to)-max(b.Start, from))
		l.charge(origin{worker: p.workers[b.worker], role: b.Role}, steps.Seconds(length))
		left -= length
	}
	return steps.Seconds(left)
}

// chargeGap charges time in which the job ran steps whose spans did not arrive.
func (l *ledger) chargeGap(p *criticalPath, from, to int64) {
	l.addGap(l.chargeInterruptions(p, from, to))
}

func (l *ledger) addGap(seconds float64) {
	l.add(budget.Unknown, &l.goodput.Other, seconds)
	l.budget.GapSeconds += seconds
}

// chargeRestart charges the time from the last step that was kept to the first span of the next attempt.
func (l *ledger) chargeRestart(j *job, p *criticalPath, kept int, from int64, next *criticalPath) {
	lost := p.last
	if kept < len(p.steps) {
		lost = max(from, p.steps[kept].start)
	}
	l.add(budget.Stalled, &l.goodput.Restart, l.chargeInterruptions(p, from, lost))
	l.add(budget.Repeated, &l.goodput.Restart, steps.Seconds(p.last-lost))
	// A filter may have left out steps that ran in between.
	if j.table.Filtered || !slices.ContainsFunc(next.workers, func(w *steps.Worker) bool { return len(w.Steps) == 0 || w.Steps[0].WarmUp }) {
		l.chargeGap(p, p.last, next.first)
	} else {
		l.add(budget.Stalled, &l.goodput.Restart, steps.Seconds(next.first-p.last))
	}
}

// exit returns the worker that ended last, and when. The hook's last samples reach to its process's exit.
func (p *criticalPath) exit(j *job) (latest *steps.Worker, end int64) {
	latest, end = p.workers[0], p.last
	for i, w := range p.workers {
		if n := len(w.Samples); n > 0 && !j.table.Filtered && w.Samples[n-1].End+p.skews[i] > end {
			latest, end = w, w.Samples[n-1].End+p.skews[i]
		}
	}
	return latest, end
}

// chargeEnd charges the time after the last step.
func (l *ledger) chargeEnd(j *job, p *criticalPath, from int64, silence float64) {
	latest, end := p.exit(j)
	seconds := l.chargeInterruptions(p, from, end)
	midway := slices.ContainsFunc(latest.Tail.Since, func(f steps.Finished) bool { return f.Role.IsPass() || f.Role == dialect.RoleGeneration })
	switch {
	case silence > 0:
		l.add(budget.Stalled, &l.goodput.Stalled, max(seconds, silence))
	case end > p.last && !midway:
		l.charge(origin{worker: latest, name: steps.Untraced}, seconds)
		l.afterSteps = seconds
	case j.sampled:
		l.addGap(seconds)
	default:
		l.add(budget.Unknown, &l.goodput.Other, seconds)
	}
}

// add puts seconds in a part of the budget, and in a field of its goodput.
func (l *ledger) add(part budget.Part, inGoodput *float64, seconds float64) {
	if seconds > 0 {
		l.budget.Parts[part] += seconds
		*inGoodput += seconds
	}
}

// charge notes seconds for finish to divide among parts and lines, so that each worker's samples are read only once. It adds
// interruptions to goodput at once.
func (l *ledger) charge(from origin, seconds float64) {
	if !(seconds > 0) {
		return
	}
	switch from.role {
	case dialect.RoleIdle:
		l.budget.IdleSeconds += seconds
		return
	case dialect.RoleStartup:
		l.goodput.Startup += seconds
	case dialect.RoleCheckpoint:
		l.goodput.Checkpoint += seconds
	case dialect.RoleEvaluate:
		l.goodput.Evaluate += seconds
	}
	if _, known := l.charged[from]; !known {
		l.origins = append(l.origins, from)
	}
	l.charged[from] += seconds
}
