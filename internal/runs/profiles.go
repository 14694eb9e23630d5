package runs

// A PyTorch profiler trace is one cycle of one process, and names no job. Here
// a process's cycles are joined, and processes that lack a rank get one where
// their files' names leave no doubt. Whatever is in doubt stays a run of its
// own, since a rank that is wrongly accused is worse than none.

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// cycleSlack is what may pass between two cycles beside their steps: writing the trace, a checkpoint, an evaluation.
	cycleSlack = 30 * time.Minute
	// maxSlowdown is how much longer the steps between two cycles may take than those within.
	maxSlowdown = 3
	// maxContainerPID bounds the process ids that a container gives out alike on each start.
	maxContainerPID = 4096
	// minOverlap is the share of their time for which the traces of one job's ranks overlap.
	minOverlap = 0.8
)

var digits = regexp.MustCompile(`\d+`)

// joinProfiles joins runs of one trace each, which must be in order of time. The caller
// must still join those that are returned as ranked with the other ranks of their job.
func joinProfiles(traces []*Run) (ranked, others []*Run) {
	var named []profiled
	for _, p := range joinCycles(traces) {
		switch {
		case p.first.Rank != unknown.Int:
			ranked = append(ranked, p.run)
		case p.first.Attribute(ProfileName).Present():
			named = append(named, p)
		default:
			others = append(others, p.run)
		}
	}
	return ranked, append(others, joinByName(named)...)
}

func lifeOf(run *Run) record.Activity { return run.Activity(record.Traces) }

// beganAt returns when a trace began by the host's clock. A copy that was cut off before its kernels has no other clock.
func beganAt(trace *Run) int64 {
	if began, ok := trace.Processes[0].Attribute(ProfileBegan).Int(); ok {
		return began
	}
	return lifeOf(trace).First
}

// identity is all that a trace says of which process wrote it.
type identity struct {
	host                 string
	pid, rank, worldSize int
}

func identityOf(p *Process) identity { return identity{p.Host, p.PID, p.Rank, p.WorldSize} }

// setCopiesAside puts traces in order of time, and keeps the fullest of those that one
// process began in the same nanosecond. The rest are that trace under another name, or a part of it.
func setCopiesAside(traces []*Run) (kept, copies []*Run) {
	attributes := func(run *Run) (count int) {
		for range run.Processes[0].Attributes() {
			count++
		}
		return count
	}
	slices.SortFunc(traces, func(a, b *Run) int {
		if order := cmp.Or(cmp.Compare(beganAt(a), beganAt(b)), cmp.Compare(lifeOf(b).Count, lifeOf(a).Count)); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(attributes(b), attributes(a)), cmp.Compare(a.ID, b.ID))
	})
	began := map[identity]int64{}
	for _, trace := range traces {
		id, start := identityOf(trace.Processes[0]), beganAt(trace)
		if earlier, seen := began[id]; seen && earlier == start {
			copies = append(copies, trace)
		} else {
			kept = append(kept, trace)
			began[id] = start
		}
	}
	return kept, copies
}

// profiled is one profiled process: its cycles as a run, and the first of them.
type profiled struct {
	run   *Run
	first *Process
}

// joinCycles takes traces in order of time, and returns processes in that order.
func joinCycles(traces []*Run) (processes []profiled) {
	var cycles [][]*Run
	latest := map[identity]int{} // an index into cycles
	for _, trace := range traces {
		p := trace.Processes[0]
		id := identityOf(p)
		if i, seen := latest[id]; seen && continues(cycles[i][len(cycles[i])-1].Processes[0], p) {
			cycles[i] = append(cycles[i], trace)
			continue
		}
		latest[id] = len(cycles)
		cycles = append(cycles, []*Run{trace})
	}
	for _, list := range cycles {
		first := list[0].Processes[0]
		processes = append(processes, profiled{merge(list), first})
	}
	return processes
}

// continues reports whether a trace is a later cycle of the schedule that wrote one before, with the same process id.
func continues(before, after *Process) bool {
	number := func(p *Process, key string) int64 {
		n, _ := p.Attribute(key).Int() // Without a schedule there is none, and no step is later than another.
		return n
	}
	if after.PID == unknown.Int || !before.Attribute(ProfileLastStep).Present() {
		return false
	}
	// A job that is run again in a container has the same process ids, but counts its events from the start.
	if after.PID <= maxContainerPID && number(after, ProfileFirstEvent) <= number(before, ProfileFirstEvent) {
		return false
	}
	earlier, later := before.Activity[record.Traces], after.Activity[record.Traces]
	last := number(before, ProfileLastStep)
	stepsOn := number(after, ProfileFirstStep) - last
	stepTime := float64(earlier.Last-earlier.First) / float64(last-number(before, ProfileFirstStep)+1)
	gap := float64(later.First - earlier.Last)
	return stepsOn > 0 && gap >= 0 && gap <= float64(cycleSlack)+maxSlowdown*stepTime*float64(stepsOn)
}

// joinByName merges the processes whose names are alike but for their numbers,
// if those can be ranks. It takes processes in order of time.
func joinByName(processes []profiled) (runs []*Run) {
	type group struct {
		members []profiled
		life    record.Activity
	}
	var groups []*group
	latest := map[string]*group{}
	for _, p := range processes {
		pattern := digits.ReplaceAllString(p.first.Attribute(ProfileName).Text(), "0")
		g, life := latest[pattern], lifeOf(p.run)
		if g == nil || g.life.Last < life.First {
			g = &group{}
			groups = append(groups, g)
			latest[pattern] = g
		}
		g.members = append(g.members, p)
		g.life.Add(life)
	}
	for _, g := range groups {
		var members []*Run
		for _, p := range g.members {
			members = append(members, p.run)
		}
		ranks := ranksInNames(g.members)
		if ranks == nil || !ranInStep(g.members, g.life) {
			runs = append(runs, members...)
			continue
		}
		for i, run := range members {
			for _, cycle := range run.Processes {
				cycle.Rank = ranks[i]
			}
		}
		runs = append(runs, merge(members))
	}
	return runs
}

// ranInStep reports whether processes were traced over nearly the same time, as ranks that wait for each other are.
func ranInStep(processes []profiled, whole record.Activity) bool {
	from, to := whole.First, whole.Last
	for _, p := range processes {
		life := lifeOf(p.run)
		from, to = max(from, life.First), min(to, life.Last)
	}
	return float64(to-from) >= minOverlap*float64(whole.Last-whole.First)
}

// ranksInNames returns each process's rank, or nil. The names must differ in
// one number only, which none repeats and which one has as 0: process ids,
// steps, and ranks that count from 1 do not pass.
func ranksInNames(processes []profiled) (ranks []int) {
	columns := map[int][]int{}
	for _, p := range processes {
		for i, text := range digits.FindAllString(p.first.Attribute(ProfileName).Text(), -1) {
			n, _ := strconv.ParseInt(text, 10, 32) // One that is too large becomes the largest.
			columns[i] = append(columns[i], int(n))
		}
	}
	for _, column := range columns {
		distinct := slices.Compact(slices.Sorted(slices.Values(column)))
		switch {
		case len(distinct) == 1:
		case ranks != nil, len(distinct) < len(processes), distinct[0] != 0:
			return nil
		default:
			ranks = column
		}
	}
	return ranks
}
