package report

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

func isProfile(run *runs.Run) bool {
	return firstTraced(run).Service == runs.ProfilerService
}

// firstTraced returns the first process that is no dump, if there is one.
func firstTraced(run *runs.Run) *runs.Process {
	return run.Processes[max(0, slices.IndexFunc(run.Processes, func(p *runs.Process) bool { return !p.IsDump() }))]
}

// profileHints say what was assumed to put a run together from profiler traces, and why others are not in it.
func profileHints(source record.Source, run *runs.Run) (hints []string) {
	first := firstTraced(run)
	name := first.Attribute(runs.ProfileName)
	others := otherTraces(source, run)
	switch {
	case name.Present() && first.Rank != unknown.Int:
		hints = append(hints, fmt.Sprintf("These traces state no rank, so each has the number in its file's name: %s is rank %d.",
			name.Text(), first.Rank))
	case first.Rank == unknown.Int && (name.Present() || others.rankless):
		hints = append(hints, "This trace states no rank, so it is compared with no other. If it is one of a job's ranks, "+
			"name the files rank0.json, rank1.json and so on and give them as paths, or start the profiler after init_process_group.")
	case others.otherRank && isLoneRank(run):
		hints = append(hints, "No trace of another rank overlaps this one in time, so it is compared with no other. "+
			"Profile the same steps on every rank, and check that the hosts' clocks agree.")
	}
	if others.earlier {
		hints = append(hints, "An earlier trace has the same process id, but this one does not go on from its steps, so they are two runs. "+
			"To have one, give a single profiler a schedule that repeats. To compare them, use 'steplens diff'.")
	}
	if first.Attribute(runs.ProfileUnmarked).True() {
		hints = append(hints, "All of the trace, from its first launch to its last, was taken for one step. "+training.NoProfilerSteps)
	}
	if slices.ContainsFunc(run.Processes, func(p *runs.Process) bool { _, some := p.Attribute(runs.ProfileIncomplete).Int(); return some }) {
		hints = append(hints, "Some steps have launches without their kernels, "+
			"as when the profiler's buffers fill, so nothing is said of the GPU in those. "+
			"Profile fewer steps, and look for Kineto's warnings in the job's output.")
	}
	if first.Attribute(runs.ProfileUndated).True() {
		hints = append(hints, "This trace has no baseTimeNanoseconds, "+
			"so its date is unknown and is shown as early in 2000. Lengths of time are right.")
	}
	return hints
}

// isLoneRank reports whether a run is one rank of a job of unknown size. With a size, the analysis tells which ranks are missing.
func isLoneRank(run *runs.Run) bool {
	first := firstTraced(run)
	return first.Rank != unknown.Int && first.WorldSize == unknown.Int &&
		!slices.ContainsFunc(run.Processes, func(p *runs.Process) bool { return p.Rank != first.Rank })
}

// nearby says which other profiler traces are in the source, but not in the run.
type nearby struct {
	rankless  bool // one without a rank, taken at the same time
	otherRank bool // one of another rank, and of no stated world size
	earlier   bool // one of the same process, taken before
}

func otherTraces(source record.Source, run *runs.Run) (found nearby) {
	first := firstTraced(run)
	life := run.Activity(record.Traces)
	own := run.ProcessIDs()
	for _, stored := range source.Processes() {
		other := &runs.Process{Process: stored}
		if _, isOwn := slices.BinarySearch(own, stored.ID); isOwn || other.Attribute("service.name").Text() != runs.ProfilerService {
			continue
		}
		otherLife := stored.Activity[record.Traces]
		pid, hasPID := other.Attribute("process.pid").Int()
		samePID := hasPID && int(pid) == first.PID && other.Attribute("host.name").Text() == first.Host
		rank, hasRank := other.Attribute("dl.rank").Int()
		if hasRank && int(rank) != first.Rank && !other.Attribute("dl.world_size").Present() {
			found.otherRank = true
		}
		switch {
		case otherLife.Last < life.First:
			found.earlier = found.earlier || samePID
		case otherLife.First <= life.Last:
			found.rankless = found.rankless || !hasRank
		}
	}
	return found
}
