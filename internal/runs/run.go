package runs

import (
	"cmp"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// Process is a stored process with its resource read through a dialect.
type Process struct {
	*record.Process

	// What the resource does not give is empty, or unknown.Int.
	Service, Instance, Host         string
	Rank, LocalRank, WorldSize, PID int
	// MisdatedAfter, unless zero, is the instant after which its records are wrongly dated. Activity counts them as untimed.
	MisdatedAfter int64
}

// Run is the processes of one job.
type Run struct {
	ID string
	// Aliases are the ids of the runs that were merged into this one.
	Aliases []string
	// DatedID is the id with the run's start added, which is its name while an earlier job has the plain id.
	// The run can still be found by it after that job is removed. It may be empty.
	DatedID string
	// Processes are in ascending order of ID.
	Processes []*Process
	// Borrowed are processes of another run. They have the metrics of model servers that this run used for a time.
	Borrowed []*Process
}

// ProcessIDs lists the ids of the run's processes, in ascending order.
func (r *Run) ProcessIDs() []record.ProcessID {
	ids := make([]record.ProcessID, len(r.Processes))
	for i, p := range r.Processes {
		ids[i] = p.ID
	}
	return ids
}

// add gives the run more processes.
func (r *Run) add(processes ...*Process) {
	r.Processes = slices.Concat(r.Processes, processes)
	sortByID(r.Processes)
}

func sortByID(processes []*Process) {
	slices.SortFunc(processes, func(a, b *Process) int { return cmp.Compare(a.ID, b.ID) })
}

// Activity sums up the run's records of the given signals.
func (r *Run) Activity(signals ...record.Signal) (sum record.Activity) {
	for _, p := range r.Processes {
		for _, signal := range signals {
			sum.Add(p.Activity[signal])
		}
	}
	return sum
}

// Instant turns Unix nanoseconds into a time in UTC. Zero, which means unknown, gives the zero time.
func Instant(unixNano int64) time.Time {
	if unixNano == 0 {
		return time.Time{}
	}
	return time.Unix(0, unixNano).UTC()
}
