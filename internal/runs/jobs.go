package runs

// One id can cover several jobs: those of a Slurm allocation, of a script that trains twice, or all
// that give a service's name and no id. Taken for one run, the second would look like a restart that threw the first away.
// Here a run's processes are grouped into starts by when they ran, and the starts into runs by
// whether one resumes another. progress.go reads the steps and exits by which that is decided.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxStarts bounds the work of comparing them. A run with more is one whose processes come and go, and stays whole.
const maxStarts = 1024

// jobStart is one start of a job: processes that ran together.
type jobStart struct {
	processes []*Process
	// lead is the first process that has a rank, or else the first of all.
	lead *Process
	// life covers them all, and ranksLife those with a rank. A server may outlive many jobs.
	life, ranksLife record.Activity
	ranks           map[int]bool
	hosts           map[string]bool
	launchers       map[string]bool
	requeues        int64
}

func newStart(p *Process) *jobStart {
	s := &jobStart{
		processes: []*Process{p}, lead: p, life: p.Life(),
		ranks: map[int]bool{}, hosts: map[string]bool{p.Host: true}, launchers: map[string]bool{},
	}
	if p.Rank != unknown.Int {
		s.ranksLife, s.ranks[p.Rank] = s.life, true
	}
	if id := p.Attribute(LaunchID).Text(); id != "" {
		s.launchers[id] = true
		s.requeues, _ = p.Attribute(LaunchRequeues).Int() // It is left out when zero.
	}
	return s
}

func (s *jobStart) add(other *jobStart) {
	if len(s.ranks) == 0 && len(other.ranks) > 0 {
		s.lead = other.lead
	}
	s.processes = append(s.processes, other.processes...)
	s.requeues = max(s.requeues, other.requeues)
	s.life.Add(other.life)
	s.ranksLife.Add(other.ranksLife)
	maps.Copy(s.ranks, other.ranks)
	maps.Copy(s.hosts, other.hosts)
	maps.Copy(s.launchers, other.launchers)
}

// overlaps reports whether it ran at the same time as another, which must have begun no earlier.
func (s *jobStart) overlaps(later *jobStart) bool {
	if len(s.ranks) > 0 && len(later.ranks) > 0 {
		return later.ranksLife.First <= s.ranksLife.Last && s.ranksLife.First <= later.ranksLife.Last
	}
	return later.life.First <= s.life.Last
}

// isCompletedBy reports whether other looks like more ranks of this job, on a host whose clock is wrong.
func (s *jobStart) isCompletedBy(other *jobStart) bool {
	return len(other.ranks) > 0 && s.lead.WorldSize > 1 && s.lead.WorldSize == other.lead.WorldSize &&
		s.lead.Service == other.lead.Service && s.requeues == other.requeues &&
		!shareKey(other.hosts, s.hosts) && !shareKey(other.ranks, s.ranks) &&
		s.lead.Attribute(LaunchStep).Text() == other.lead.Attribute(LaunchStep).Text()
}

// shareKey reports whether two sets have a key in common.
func shareKey[K comparable](few, many map[K]bool) bool {
	for key := range few {
		if many[key] {
			return true
		}
	}
	return false
}

// splitter splits runs into their jobs. It keeps the first error, after which its results must be discarded.
type splitter struct {
	ctx    context.Context
	source record.Source
	names  *dialect.Training
	err    error
}

// idSource says where a run's id came from, and so how sure it is that the id means one job.
type idSource uint8

const (
	fromUser idSource = iota
	// fromScheduler is a scheduler's job id, or the address at which nodes meet.
	fromScheduler
	// fromService is the service's name, for processes that gave no id.
	fromService
)

// sourceOfID takes a run whose processes gave an id.
func sourceOfID(run *Run) idSource {
	for _, p := range run.Processes {
		if p.Attribute(LaunchInherited).Present() || p.Attribute("slurm.job.id").Text() == run.ID {
			return fromScheduler
		}
	}
	return fromUser
}

// mayBeSeveral is false for a run that is certainly one job, which spares reading its records.
func (x *splitter) mayBeSeveral(run *Run, source idSource) bool {
	switch {
	case len(run.Processes) == 1 || run.isOnlyDumps() || x.err != nil:
		return false
	case source == fromUser:
		// Only the log event of a clean exit can set a job apart.
		return run.Activity(record.Logs).Count > 0
	case source == fromService:
		// Only steps can tell another job from a server that has started again.
		var trains bool
		trains, x.err = x.source.Mentions(x.ctx, run.ProcessIDs(), x.isStep, nil)
		return trains
	}
	return true
}

// split returns the runs that one id covers. The earliest keeps the id, and the others add the time at which they began.
func (x *splitter) split(run *Run, source idSource) []*Run {
	run.DatedID = datedID(run.ID, run.Activity(record.Signals[:]...))
	if !x.mayBeSeveral(run, source) {
		return []*Run{run}
	}
	starts := x.startsOf(run)
	if len(starts) <= 1 || len(starts) > maxStarts {
		return []*Run{run}
	}
	var chains [][]*jobStart
	for _, s := range starts {
		if at := x.continued(chains, s, source); at >= 0 {
			chains[at] = append(chains[at], s)
		} else {
			chains = append(chains, []*jobStart{s})
		}
	}
	runs, taken := make([]*Run, len(chains)), map[string]int{}
	for i, chain := range chains {
		runs[i] = &Run{ID: run.ID, Aliases: run.Aliases, DatedID: run.DatedID}
		if i == 0 {
			runs[i].Processes = slices.DeleteFunc(slices.Clone(run.Processes), hasTimes)
		} else {
			id := datedID(run.ID, chain[0].life)
			taken[id]++
			if taken[id] > 1 {
				id = fmt.Sprint(id, "-", taken[id])
			}
			runs[i] = &Run{ID: id}
		}
		runs[i].Borrowed = run.Borrowed
		for _, s := range chain {
			runs[i].Processes = append(runs[i].Processes, s.processes...)
		}
		sortByID(runs[i].Processes)
	}
	return runs
}

// datedIDPattern matches what datedID returns, with or without the number that split adds. Its group is the id that was given.
var datedIDPattern = regexp.MustCompile(`(?s)^(.+)-\d{4}-\d{6}(?:-\d+)?$`)

func datedID(id string, life record.Activity) string {
	return id + Instant(life.First).Format("-0102-150405")
}

// hasTimes reports whether any of a process's records has a possible time. A process with none stays in the first run.
func hasTimes(p *Process) bool { return p.Life().First != 0 }

// startsOf first gathers the processes of each launcher, and then of each
// Slurm step, since the ranks of jobs that run side by side begin in any order.
func (x *splitter) startsOf(run *Run) []*jobStart {
	var parts []*jobStart
	for _, p := range run.Processes {
		if hasTimes(p) {
			parts = append(parts, newStart(p))
		}
	}
	for _, key := range []string{LaunchID, LaunchStep} {
		alike := map[string][]*jobStart{}
		for _, part := range parts {
			value := part.lead.Attribute(key).Text()
			alike[value] = append(alike[value], part)
		}
		parts = alike[""]
		delete(alike, "")
		for _, group := range alike {
			parts = append(parts, x.gather(group)...)
		}
	}
	return x.gather(parts)
}

// gather merges the parts that ran together, and returns them in order of time. It gives up past maxStarts.
func (x *splitter) gather(parts []*jobStart) (starts []*jobStart) {
	slices.SortFunc(parts, func(a, b *jobStart) int {
		return cmp.Or(cmp.Compare(a.life.First, b.life.First), cmp.Compare(a.lead.ID, b.lead.ID))
	})
	for i, part := range parts {
		if len(starts) > maxStarts {
			return append(starts, parts[i:]...)
		}
		if s := x.startOf(starts, part); s != nil {
			s.add(part)
		} else {
			starts = append(starts, part)
		}
	}
	return starts
}

// startOf returns the start that a later part belongs to, or nil.
func (x *splitter) startOf(starts []*jobStart, part *jobStart) *jobStart {
	// Of those that it overlaps, the latest began nearest to it.
	for _, s := range slices.Backward(starts) {
		if s.overlaps(part) && !x.areSeparateJobs(s, part) {
			return s
		}
	}
	// Of those that it could complete, the earliest is taken, since jobs on the two hosts ran in the same order.
	for _, s := range starts {
		if s.isCompletedBy(part) {
			return s
		}
	}
	return nil
}

// areSeparateJobs reports whether different launchers each train with a rank of one number.
func (x *splitter) areSeparateJobs(s, part *jobStart) bool {
	return len(s.launchers) > 0 && len(part.launchers) > 0 && !shareKey(part.launchers, s.launchers) &&
		shareKey(part.ranks, s.ranks) && x.progressOf(part).trains && x.progressOf(s).trains
}

// continued returns the index of the run that a start belongs to, or -1. Each run is a chain of starts.
func (x *splitter) continued(chains [][]*jobStart, s *jobStart, source idSource) int {
	for at, chain := range slices.Backward(chains) {
		// Starts that have one chosen id or one launcher stay together, unless the later is plainly another job.
		if source == fromUser || shareKey(s.launchers, chain[len(chain)-1].launchers) {
			if x.progressOf(s).trains && x.startsOver(x.lastTrainer(chain), s) {
				return -1
			}
			return at
		}
	}
	// Without a launcher or numbered steps, nothing tells another job from a server that has started again.
	if len(chains) > 0 && len(s.launchers) == 0 && x.progressOf(s).firstStep == unknown.Int {
		return len(chains) - 1
	}
	// A service that is run again has the same ranks. Other ranks are more likely on a host whose clock is wrong.
	if last := len(chains) - 1; source == fromService && last >= 0 && len(s.ranks) > 0 &&
		!slices.ContainsFunc(chains[last], func(earlier *jobStart) bool { return shareKey(s.ranks, earlier.ranks) }) {
		return last
	}
	var candidates []int
	for at, chain := range slices.Backward(chains) {
		last := chain[len(chain)-1]
		if s.requeues > last.requeues && s.lead.Service == last.lead.Service || x.resumes(chain, s) {
			candidates = append(candidates, at)
		}
	}
	// If it could resume several of a sweep's trials, it resumes the one that stopped nearest to its first step.
	if len(candidates) > 0 {
		return slices.MinFunc(candidates, func(a, b int) int { return cmp.Compare(x.stepsApart(chains[a], s), x.stepsApart(chains[b], s)) })
	}
	// A server may have come first, and ended.
	if len(chains) == 1 && len(s.launchers) == 0 && x.lastTrainer(chains[0]) == nil {
		return 0
	}
	return -1
}

// lastTrainer is nil if no start of the chain has steps.
func (x *splitter) lastTrainer(chain []*jobStart) *jobStart {
	for _, s := range slices.Backward(chain) {
		if x.progressOf(s).trains {
			return s
		}
	}
	return nil
}

// stepsApart is how far a start's first step is from the one that would follow a run.
func (x *splitter) stepsApart(chain []*jobStart, s *jobStart) int64 {
	next := int64(0)
	if before := x.lastTrainer(chain); before != nil {
		next = x.lastStepOf(before) + 1
	}
	first := x.progressOf(s).firstStep
	return max(first-next, next-first)
}

// startsOver reports whether a job finished cleanly, and the next began at the same first step or an earlier one.
func (x *splitter) startsOver(before, s *jobStart) bool {
	if before == nil || !x.endingOf(before).finished() {
		return false
	}
	first := x.progressOf(s).firstStep
	return first != unknown.Int && first <= x.progressOf(before).firstStep
}

// resumes reports whether a start continued the steps of a run. One that begins at step 0 or 1 did not.
func (x *splitter) resumes(chain []*jobStart, s *jobStart) bool {
	first := x.progressOf(s).firstStep
	if first <= 1 {
		return false
	}
	before := x.lastTrainer(chain)
	if before == nil || before.overlaps(s) || before.lead.Service != s.lead.Service || x.startsOver(before, s) {
		return false
	}
	// Two jobs may tune one model, so a start at the run's own first step resumes it only after a failure.
	return x.endingOf(before).failed || slices.ContainsFunc(chain, func(earlier *jobStart) bool {
		began := x.progressOf(earlier).firstStep
		return began != unknown.Int && began < first
	})
}
