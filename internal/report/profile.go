package report

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
)

func isProfile(run *model.Run) bool { return run.Processes[0].Service == model.ProfilerService }

// profileHints say what was assumed to put a run together from profiler traces, and why others are not in it.
func profileHints(source record.Source, run *model.Run) (hints []string) {
	first := run.Processes[0]
	name := first.Attribute(model.ProfileName)
	beside, before := otherTraces(source, run)
	switch {
	case name.Present() && first.Rank != model.Unknown:
		hints = append(hints, fmt.Sprintf("These traces state no rank, so each has the number in its file's name: %s is rank %d.", name.Text(), first.Rank))
	case first.Rank == model.Unknown && (name.Present() || beside):
		hints = append(hints, "This trace states no rank, so it is compared with no other. If it is one of a job's ranks, "+
			"name the files rank0.json, rank1.json and so on, or start the profiler after init_process_group.")
	}
	if before {
		hints = append(hints, "An earlier trace has the same process id, but this one does not go on from its steps, so they are two runs. "+
			"To have one, give a single profiler a schedule that repeats. To compare them, use 'steplens diff'.")
	}
	if first.Attribute(model.ProfileUndated).True() {
		hints = append(hints, "This trace has no baseTimeNanoseconds, so its date is unknown and is shown as early in 2000. Lengths of time are right.")
	}
	return hints
}

// otherTraces reports whether, outside the run, a trace without a rank was taken at the same time, and one of the same process before.
func otherTraces(source record.Source, run *model.Run) (beside, before bool) {
	first, life, own := run.Processes[0], run.Activity(record.Traces), run.ProcessIDs()
	for _, stored := range source.Processes() {
		other := &model.Process{Process: stored}
		if _, isOwn := slices.BinarySearch(own, stored.ID); isOwn || other.Attribute("service.name").Text() != model.ProfilerService {
			continue
		}
		otherLife := stored.Activity[record.Traces]
		pid, hasPID := other.Attribute("process.pid").Int()
		samePID := hasPID && int(pid) == first.PID && other.Attribute("host.name").Text() == first.Host
		switch {
		case otherLife.Last < life.First:
			before = before || samePID
		case otherLife.First <= life.Last:
			beside = beside || !other.Attribute("dl.rank").Present()
		}
	}
	return beside, before
}
