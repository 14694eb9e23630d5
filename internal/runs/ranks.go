package runs

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Outside Slurm, nemo-lens gives each process an id of this form, drawn at random.
var randomID = regexp.MustCompile(`^[0-9a-f]{12}$`)

// provisionalID marks a resource whose run id was made up by its import.
const provisionalID = "steplens.run.provisional"

// isProfile reports whether a run is one profiler trace, under the id that its import made up.
func isProfile(run *Run) bool {
	return len(run.Processes) == 1 && run.Processes[0].Attribute(provisionalID).True()
}

// hasRandomID reports whether a run is one rank under an id that nemo-lens drew at random.
// An id that several ranks share was chosen, whatever it looks like.
func hasRandomID(run *Run) bool {
	first := run.Processes[0]
	if !randomID.MatchString(run.ID) || first.Rank == unknown.Int {
		return false
	}
	for _, p := range run.Processes {
		if p.Rank != first.Rank || p.Attribute("steplens.run.id").Present() ||
			p.Attribute("nemo.run.id").Text() != run.ID || p.Attribute("slurm.job.id").Text() == run.ID {
			return false
		}
	}
	return true
}

// rankGroup is runs with distinct ranks that were alive together, and so are one job.
type rankGroup struct {
	members []*Run
	ranks   map[int]bool
	life    record.Activity
}

// ranTogether reports whether two runs had processes alive at one time. The
// whole lives would not tell, since another job may run between a profiler's cycles.
func ranTogether(a, b *Run) bool {
	for _, p := range a.Processes {
		for _, q := range b.Processes {
			if x, y := p.Life(), q.Life(); x.First <= y.Last && y.First <= x.Last {
				return true
			}
		}
	}
	return false
}

// joinRanks merges the runs with ids that nobody chose, if they have one service
// and world size, distinct ranks and overlapping lives.
func joinRanks(named []*Run) []*Run {
	type shape struct {
		service   string
		worldSize int
	}
	type rank struct {
		run  *Run
		life record.Activity
	}
	var result, single, profiles []*Run
	for _, run := range named {
		switch {
		case isProfile(run):
			profiles = append(profiles, run)
		case hasRandomID(run):
			single = append(single, run)
		default:
			result = append(result, run)
		}
	}
	profiles, copies := setCopiesAside(profiles)
	if len(copies) > 0 {
		result = append(result, joinRanks(copies)...)
	}
	ranked, others := joinProfiles(profiles)
	result = append(result, others...)
	var ranks []rank
	for _, run := range append(single, ranked...) {
		ranks = append(ranks, rank{run, run.Activity(record.Signals[:]...)})
	}
	slices.SortFunc(ranks, func(a, b rank) int {
		return cmp.Or(cmp.Compare(a.life.First, b.life.First), cmp.Compare(a.run.ID, b.run.ID))
	})

	var jobs []*rankGroup
	alive := map[shape][]*rankGroup{}
	for _, r := range ranks {
		p := r.run.Processes[0]
		s := shape{p.Service, p.WorldSize}
		alive[s] = slices.DeleteFunc(alive[s], func(j *rankGroup) bool { return j.life.Last < r.life.First })
		// If several jobs lack this rank, the last is taken, since it began nearest to it.
		var found *rankGroup
		for _, j := range alive[s] {
			if !j.ranks[p.Rank] && slices.ContainsFunc(j.members, func(member *Run) bool { return ranTogether(member, r.run) }) {
				found = j
			}
		}
		if found == nil {
			found = &rankGroup{ranks: map[int]bool{}}
			jobs = append(jobs, found)
			alive[s] = append(alive[s], found)
		}
		found.members = append(found.members, r.run)
		found.ranks[p.Rank] = true
		found.life.Add(r.life)
	}
	for _, j := range jobs {
		result = append(result, merge(j.members))
	}
	return result
}
