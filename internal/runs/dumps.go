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

	// dumpSlack is how far apart the times of one job's dumps may be: one with no entries has its file's, after a long timeout.
	dumpSlack = time.Hour
)

// ProcessKey writes the id of a process.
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

// placeDumps returns the named runs with their dumps placed. It may add to the others too.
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
	homes := map[string]*Run{}
	for _, run := range slices.Concat(rest, others) {
		for _, p := range run.Processes {
			homes[ProcessKey(p.ID)] = run
		}
	}
	for _, run := range dumps {
		grown := map[*Run]bool{}
		run.Processes = slices.DeleteFunc(run.Processes, func(p *Process) bool {
			home := homes[p.Attribute(DumpBeside).Text()]
			if home != nil {
				home.Processes, grown[home] = append(home.Processes, p), true
			}
			return home != nil
		})
		for home := range grown {
			slices.SortFunc(home.Processes, func(a, b *Process) int { return cmp.Compare(a.ID, b.ID) })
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
	var jobs []*job
	for _, run := range dumps {
		ranks := map[int]bool{}
		for _, p := range run.Processes {
			ranks[p.Rank] = true
		}
		// Of two jobs that lack these ranks, they belong to the one that ended nearer to them: the later.
		var found *job
		for _, j := range jobs {
			if ended[run]-j.life.Last <= int64(dumpSlack) && !shareKey(ranks, j.ranks) {
				found = j
			}
		}
		if found == nil {
			found = &job{ranks: map[int]bool{}}
			jobs = append(jobs, found)
		}
		found.members, found.life.Last = append(found.members, run), ended[run]
		maps.Copy(found.ranks, ranks)
	}
	for _, j := range jobs {
		joined = append(joined, merge(j.members))
	}
	return joined
}
