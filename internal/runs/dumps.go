package runs

// A flight-recorder dump is a process of its own, and names no job. Its import gives the dumps of one folder
// an id. Here those of several folders are joined, and dumps that came with a run's telemetry are put in that run.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
)

const (
	// DumpService is the service of a process that was made from a dump.
	DumpService = "pytorch-flight-recorder"
	// DumpBeside is the ProcessKey of a process of the one run that the dump was given with.
	DumpBeside = "steplens.dump.beside"

	// dumpSlack is how far apart the times of one job's dumps may be:
	// a dump with no entries is dated by its file, which was written after a long timeout.
	dumpSlack = time.Hour
)

// ProcessKey returns the id of a process as text.
func ProcessKey(id record.ProcessID) string { return fmt.Sprintf("%016x", uint64(id)) }

// DumpID is the id of a job's dumps, from the time of their last call.
func DumpID(unixNano int64) string {
	return fmt.Sprintf("dumps%s-%04x", Instant(unixNano).Format("-0102-150405"), unixNano/1000&0xffff)
}

// IsDump reports whether the process was made from a dump.
func (p *Process) IsDump() bool { return p.Service == DumpService }

func (r *Run) isOnlyDumps() bool {
	return !slices.ContainsFunc(r.Processes, func(p *Process) bool { return !p.IsDump() })
}

// placeDumps moves each dump to the run that it was given with, which may be among the others, and joins the rest by job.
// It returns the named runs.
func placeDumps(named, others []*Run) []*Run {
	var dumps, rest []*Run
	for _, run := range named {
		if run.isOnlyDumps() {
			dumps = append(dumps, run)
		} else {
			rest = append(rest, run)
		}
	}
	if len(dumps) == 0 {
		return named
	}
	runOf := map[string]*Run{}
	for _, run := range slices.Concat(rest, others) {
		for _, p := range run.Processes {
			runOf[ProcessKey(p.ID)] = run
		}
	}
	for _, run := range dumps {
		moved := map[*Run][]*Process{}
		run.Processes = slices.DeleteFunc(run.Processes, func(p *Process) bool {
			target := runOf[p.Attribute(DumpBeside).Text()]
			if target != nil {
				moved[target] = append(moved[target], p)
			}
			return target != nil
		})
		for target, processes := range moved {
			target.add(processes...)
		}
	}
	return append(rest, joinDumps(slices.DeleteFunc(dumps, func(run *Run) bool { return len(run.Processes) == 0 }))...)
}

// joinDumps merges the runs that have different ranks and ended at about the same time, as those of a job's nodes do.
func joinDumps(dumps []*Run) (joined []*Run) {
	ended := map[*Run]int64{}
	for _, run := range dumps {
		ended[run] = run.Activity(record.Logs).Last
	}
	slices.SortFunc(dumps, func(a, b *Run) int { return cmp.Or(cmp.Compare(ended[a], ended[b]), cmp.Compare(a.ID, b.ID)) })
	var jobs []*rankGroup
	for _, run := range dumps {
		ranks := map[int]bool{}
		for _, p := range run.Processes {
			ranks[p.Rank] = true
		}
		// If several jobs lack these ranks, the last is taken, since it ended nearest to them.
		var found *rankGroup
		for _, j := range jobs {
			if ended[run]-j.life.Last <= int64(dumpSlack) && !shareKey(ranks, j.ranks) {
				found = j
			}
		}
		if found == nil {
			found = &rankGroup{ranks: map[int]bool{}}
			jobs = append(jobs, found)
		}
		found.members = append(found.members, run)
		found.life.Last = ended[run]
		maps.Copy(found.ranks, ranks)
	}
	for _, j := range jobs {
		joined = append(joined, merge(j.members))
	}
	return joined
}
