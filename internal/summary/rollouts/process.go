package rollouts

import (
	"cmp"
	"fmt"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// process is what a resource says of its spans.
type process struct {
	// id is set by producers that have a resource for each attempt.
	id     string
	worker int32
	// isWorker says that the resource itself names one.
	isWorker bool
	// clock numbers the host, or is zero.
	clock int32
}

func (r *reduction) describeProcesses() {
	r.indexOf = make(map[record.ProcessID]int32, len(r.run.Processes))
	clocks := map[string]int32{"": 0}
	for i, p := range r.run.Processes {
		if _, ok := clocks[p.Host]; !ok {
			clocks[p.Host] = int32(len(clocks))
		}
		r.indexOf[p.ID] = int32(i)
		r.processes = append(r.processes, process{
			id: p.Attribute(r.names.ID...).Text(), worker: r.worker(workerOf(p, r.names)),
			isWorker: p.Attribute(r.names.Worker...).Present(), clock: clocks[p.Host],
		})
	}
}

func workerOf(p *runs.Process, names *dialect.Rollouts) Worker {
	located := p.Host != "" && p.PID != unknown.Int
	place := p.Host
	if located {
		place = fmt.Sprintf("%s:%d", p.Host, p.PID)
	}
	if name := cmp.Or(p.Attribute(names.Worker...).Text(), p.Instance); name != "" {
		return Worker{name, place}
	}
	if located {
		return Worker{Name: place}
	}
	return Worker{}
}
