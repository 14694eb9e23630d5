package webhook

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/watch"
)

// identity is what tells a finding from others, while its cost and extent change. It is kept on disk.
type identity struct {
	// Processes are some of its run's. Unlike the run's name, they stay the same when runs merge.
	Processes []record.ProcessID `json:"processes"`
	Kind      model.Kind         `json:"kind"`
	// Step is where an incident happened.
	Step *int64 `json:"step,omitempty"`
	// Ranks has those that the finding has ever named, in order, and Name its worker, replica or stage.
	Ranks []int  `json:"ranks,omitempty"`
	Name  string `json:"name,omitempty"`
}

const (
	// keptProcesses are enough for one to remain when retention trims a run.
	keptProcesses = 8
	// keptRanks bounds an entry where half a cluster is named.
	keptRanks = 256
)

func isUrgent(kind model.Kind) bool { return kind == model.Hang || kind == model.Crash }

func identify(run *watch.Run, f model.Finding) identity {
	id := identity{Processes: slices.Clone(run.ProcessIDs[:min(len(run.ProcessIDs), keptProcesses)]), Kind: f.Kind}
	switch f.Kind {
	case model.Hang, model.Crash, model.Restart:
		// The blame for an incident moves as the ranks' last words arrive, but its step does not.
		if f.Steps != nil {
			id.Step = new(f.Steps[0])
		}
	case model.SlowStage, model.Failures:
		id.Name = f.Stage
	default:
		id.Ranks, id.Name = slices.Clone(f.Ranks[:min(len(f.Ranks), keptRanks)]), cmp.Or(f.Worker, f.Replica)
	}
	return id
}

// covers reports whether a finding of the run is this one again. What either leaves unknown does not tell them apart.
func (id *identity) covers(run *watch.Run, now identity) bool {
	// Ranks stop up to a step apart.
	const stepSlack = 1
	return id.Kind == now.Kind && id.isOf(run) &&
		(id.Step == nil || now.Step == nil || max(*id.Step-*now.Step, *now.Step-*id.Step) <= stepSlack) &&
		(id.Name == "" || now.Name == "" || id.Name == now.Name) &&
		(len(id.Ranks) == 0 || len(now.Ranks) == 0 || shareAny(id.Ranks, now.Ranks))
}

func (id *identity) isOf(run *watch.Run) bool { return shareAny(run.ProcessIDs, id.Processes) }

func shareAny[T cmp.Ordered](sorted, others []T) bool {
	return slices.ContainsFunc(others, func(other T) bool {
		_, found := slices.BinarySearch(sorted, other)
		return found
	})
}

// widened adds what has become known.
func (id *identity) widened(now identity) identity {
	now.Step, now.Name = cmp.Or(id.Step, now.Step), cmp.Or(id.Name, now.Name)
	now.Ranks = slices.Compact(slices.Sorted(slices.Values(slices.Concat(id.Ranks, now.Ranks))))
	now.Ranks = now.Ranks[:min(len(now.Ranks), keptRanks)]
	return now
}
