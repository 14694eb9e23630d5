// Package flightsim makes the flight-recorder dumps of a job on NCCL, with tensor, pipeline and data groups and a planted fault.
//
// Each host begins all of a step's calls at once, and then waits for its GPU. A GPU takes its calls in order,
// and one finishes when every rank that has a part in it has reached it.
package flightsim

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/support/unknown"
)

// Job describes a job. Its ranks are numbered tensor first, then data, then stage.
type Job struct {
	Tensor, Data, Stages int
	// Steps finish, and the fault strikes in the next.
	Steps  int
	Faults []Fault
	// Ring is how many entries a dump keeps, and Version its format: "2.0", "2.1", "2.4" or later.
	Ring    int
	Version string
	// Batched makes each send and receive a batch, and Timing records which calls have started.
	Batched, OnlyActive, Stacks, Timing bool
}

// Fault strikes a rank at one of its step's calls, counted from 0.
type Fault struct {
	Kind     Kind
	Rank, At int
}

// Kind is what goes wrong.
type Kind int

// The kinds.
const (
	// Stuck hosts never make the call.
	Stuck Kind = iota
	// Dead ones do not either, and write no dump.
	Dead
	// StuckGPU never reaches it.
	StuckGPU
	// CUDAError ends the GPU's work before the call, and the host has seen none of the step's calls finish.
	CUDAError
	// ExtraCall is a broadcast before it, and WrongSize and WrongType change it.
	ExtraCall
	WrongSize
	WrongType
	// Network never finishes it.
	Network
)

// Ranks is the size of the world.
func (j Job) Ranks() int { return j.Tensor * j.Data * j.Stages }

type group struct {
	id                int
	name, description string
	ranks             []int
}

// Call is one of a rank's collectives, sends or receives.
type Call struct {
	group *group
	// Operation is as NCCL names it, and Peer is unknown.Int for a collective.
	Operation  string
	Peer       int
	size, line int
	dtype      string
}

// Members are the ranks of the call's group.
func (c Call) Members() []int { return c.group.ranks }

// groupsOf returns a rank's default, tensor, data and pipeline groups.
func (j Job) groupsOf(rank int) (groups []*group) {
	for id, axis := range []struct {
		description string
		step, count int
	}{{"default_pg", 1, j.Ranks()}, {"TENSOR", 1, j.Tensor}, {"DATA", j.Tensor, j.Data}, {"PIPELINE", j.Tensor * j.Data, j.Stages}} {
		first := rank - rank/axis.step%axis.count*axis.step
		g := &group{id: id, name: fmt.Sprint(id*j.Ranks() + first), description: axis.description}
		for i := range axis.count {
			g.ranks = append(g.ranks, first+i*axis.step)
		}
		groups = append(groups, g)
	}
	return groups
}

// Step returns the calls of a rank's healthy step: two micro-batches forward and back, the gradients, and the loss.
func (j Job) Step(rank int) (calls []Call) {
	groups := j.groupsOf(rank)
	stride := j.Tensor * j.Data
	collective := func(id int, operation string, size, line int) {
		if len(groups[id].ranks) > 1 {
			calls = append(calls, Call{groups[id], operation, unknown.Int, size, line, "BFloat16"})
		}
	}
	exchange := func(operation string, peer, line int) {
		if peer >= 0 && peer < j.Ranks() {
			calls = append(calls, Call{groups[3], operation, peer, 512, line, "BFloat16"})
		}
	}
	for _, direction := range []int{1, 1, -1, -1} {
		exchange("recv", rank-direction*stride, 20+direction)
		collective(1, "_all_gather_base", 256, 30+direction)
		collective(1, "all_reduce", 512, 40+direction)
		exchange("send", rank+direction*stride, 50+direction)
	}
	collective(2, "all_reduce", 4096, 60)
	collective(0, "all_reduce", 1, 70)
	return calls
}

// host is a rank in its last step.
type host struct {
	// calls are those that the host has begun. Done counts those that the GPU has finished, limit the most that it may finish,
	// and seen those that the host has seen finish.
	calls             []Call
	done, limit, seen int
	dead, broken      bool
}

// run plays the last step as far as it goes.
func (j Job) run() []*host {
	hosts := make([]*host, j.Ranks())
	for rank := range hosts {
		calls := j.Step(rank)
		hosts[rank] = &host{calls: calls, limit: len(calls) + 1, seen: len(calls) + 1}
	}
	for _, f := range j.Faults {
		hosts[f.Rank].strike(f)
	}
	for moved := true; moved; {
		moved = false
		for rank, h := range hosts {
			for h.done < len(h.calls) && finishNext(hosts, rank) {
				moved = true
			}
		}
	}
	return hosts
}

func (h *host) strike(f Fault) {
	switch c := &h.calls[f.At]; f.Kind {
	case Stuck, Dead:
		h.calls = h.calls[:f.At]
		h.dead = f.Kind == Dead
	case StuckGPU:
		h.limit = f.At
	case CUDAError:
		h.limit, h.seen = f.At, 0
	case ExtraCall:
		h.calls = slices.Insert(h.calls, f.At, Call{c.group, "broadcast", unknown.Int, 8, 99, "Long"})
	case WrongSize:
		c.size++
	case WrongType:
		c.dtype = "Float"
	case Network:
		h.limit, h.broken = f.At, true
	}
}

// finishNext finishes a rank's next call, if all that have a part in it are there.
func finishNext(hosts []*host, rank int) bool {
	own := hosts[rank].calls[hosts[rank].done]
	members := own.group.ranks
	if own.Peer >= 0 {
		members = []int{rank, own.Peer}
	}
	for _, member := range members {
		h := hosts[member]
		if h.done >= min(len(h.calls), h.limit) {
			return false
		}
		c := h.calls[h.done]
		paired := c.Operation == own.Operation
		if own.Peer >= 0 && member != rank {
			paired = !paired && c.Peer == rank
		}
		if !paired || c.group.name != own.group.name || c.size != own.size || c.dtype != own.dtype {
			return false
		}
	}
	for _, member := range members {
		hosts[member].done++
	}
	return true
}
