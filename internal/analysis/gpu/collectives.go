package gpu

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

// A collective's kernel runs from when its rank is ready until all ranks have finished. So the last rank to arrive has the
// shortest kernel, and that length is the time on the wire. What the other ranks spend beyond it is their wait for that rank. No
// clocks are compared.

// Collective is one operation in one process group. Its figures are for all the profiled steps, as means over its ranks.
type Collective struct {
	Operation string `json:"operation"`
	// Group, Description and Size are left out if the trace does not have them.
	Group       string `json:"group,omitempty"`
	Description string `json:"description,omitempty"`
	Size        int64  `json:"size,omitempty"`
	// Ranks are those of the group whose traces were given.
	Ranks []int   `json:"ranks"`
	Calls float64 `json:"calls"`
	Bytes int64   `json:"bytes,omitempty"`
	// Seconds is the kernels' time, and ExposedSeconds as much of it as no compute ran beside.
	Seconds        float64 `json:"seconds"`
	ExposedSeconds float64 `json:"exposed_seconds"`
	// WireSeconds and WaitingSeconds sum to Seconds.
	WireSeconds    float64 `json:"wire_seconds"`
	WaitingSeconds float64 `json:"waiting_seconds"`
	// MayIncludeWaiting says that some ranks are missing or that their calls do not match, so that the wire's time is only an upper bound.
	MayIncludeWaiting bool `json:"may_include_waiting,omitempty"`
	// BusBytesPerSecond is as nccl-tests gives it, over WireSeconds.
	BusBytesPerSecond float64 `json:"bus_bytes_per_second,omitempty"`
}

type flowKey struct {
	operation string
	group     gpustep.Group
}

// flow sums up the calls of one operation in one group, over all ranks and steps.
type flow struct {
	flowKey
	ranks                               []int
	calls, bytes, time, exposed, onWire float64
	// wireByRow has the mean rank's seconds on the wire in each step, by the step's number.
	wireByRow map[int64]float64
	// unsure says that onWire may include waiting, because ranks are missing or their calls do not match.
	unsure bool
}

type participant struct {
	*cell
	calls []gpustep.Call
}

func (p *Profile) matchCollectives() {
	flows := map[flowKey]*flow{}
	for _, r := range p.rows {
		var order []*flow
		participants := map[*flow][]participant{}
		for _, c := range r.cells {
			for _, collective := range c.Collectives {
				key := flowKey{collective.Operation, collective.Group}
				if flows[key] == nil {
					flows[key] = &flow{flowKey: key, wireByRow: map[int64]float64{}}
					p.flows = append(p.flows, flows[key])
				}
				if participants[flows[key]] == nil {
					order = append(order, flows[key])
				}
				participants[flows[key]] = append(participants[flows[key]], participant{c, collective.Calls})
			}
		}
		for _, f := range order {
			p.match(f, r, participants[f])
		}
	}
	for _, f := range p.flows {
		slices.Sort(f.ranks)
		f.ranks = slices.Compact(f.ranks)
	}
}

// match divides the time of one step's calls between the wire and waiting for a late rank.
func (p *Profile) match(f *flow, r row, all []participant) {
	matched := f.operation != gpustep.PointToPoint && !slices.ContainsFunc(all, func(other participant) bool {
		return len(other.calls) != len(all[0].calls)
	})
	complete := p.worldSize > 0 && len(r.cells) >= p.worldSize || f.group.Size > 0 && int64(len(all)) >= f.group.Size
	f.unsure = f.unsure || !matched || !complete || len(all) == 1 && f.group.Size != 1
	var shortest []int64
	for i := 0; matched && i < len(all[0].calls); i++ {
		last := slices.MinFunc(all, func(a, b participant) int { return cmp.Compare(a.calls[i].Time, b.calls[i].Time) })
		shortest = append(shortest, last.calls[i].Time)
	}
	for _, own := range all {
		f.ranks = append(f.ranks, own.rank)
		for i, call := range own.calls {
			wire := call.Time
			if matched {
				wire = shortest[i]
			}
			f.calls++
			f.bytes += float64(call.Bytes)
			f.time += seconds(call.Time)
			f.exposed += seconds(call.Exposed)
			f.onWire += seconds(wire)
			f.wireByRow[r.number] += seconds(wire) / float64(len(all))
			// If the calls do not match although every rank's trace is here, their time may as well be a pipeline's bubble.
			if !matched && complete {
				own.undecided += seconds(call.Blocked)
				continue
			}
			// Had no rank been late, the call would have ended that much sooner, and compute waited that much less.
			moving := seconds(max(0, call.Blocked-(call.Time-wire)))
			own.wire.add(f, moving)
			own.own += moving
			own.late = own.late + seconds(call.Blocked) - moving
		}
	}
}

// busBandwidth is in bytes a second, or zero if it is unknown. It is what each link must have carried.
func (f *flow) busBandwidth() float64 {
	n := float64(f.group.Size)
	if n < 2 || !(f.onWire > 0) {
		return 0
	}
	switch f.operation {
	case "all_reduce":
		return 2 * (n - 1) / n * f.bytes / f.onWire
	case "all_gather", "reduce_scatter", "all_to_all", "gather", "scatter":
		return (n - 1) / n * f.bytes / f.onWire
	case "broadcast", "reduce":
		return f.bytes / f.onWire
	}
	return 0
}

func (p *Profile) describeCollectives() (all []Collective) {
	for _, f := range p.flows {
		n := float64(len(f.ranks))
		all = append(all, Collective{
			Operation: f.operation, Group: f.group.Name, Description: f.group.Description, Size: f.group.Size, Ranks: f.ranks,
			Calls: f.calls / n, Bytes: int64(min(f.bytes/n, 1<<62)), Seconds: f.time / n, ExposedSeconds: f.exposed / n,
			WireSeconds: f.onWire / n, WaitingSeconds: max(0, f.time-f.onWire) / n, MayIncludeWaiting: f.unsure, BusBytesPerSecond: f.busBandwidth(),
		})
	}
	slices.SortStableFunc(all, func(a, b Collective) int { return cmp.Compare(b.ExposedSeconds, a.ExposedSeconds) })
	return all[:min(len(all), maxCollectives)]
}
