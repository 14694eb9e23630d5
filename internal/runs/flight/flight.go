// Package flight is what is kept of one rank's flight-recorder dump: how far each of its process groups
// had got, its unfinished calls, and the last that finished. An import and the launcher each make a log
// event of it, and reports read those. The JSON is stored, so a key may be added, and none changed.
package flight

import (
	"encoding/json"
	"slices"

	"github.com/steplens/steplens/internal/support/unknown"
)

// The event, and its attribute that holds a Record.
const (
	EventName = "steplens.collectives"
	RecordKey = "steplens.collectives.record"
)

// These bound a Record. No job has a quarter of a million ranks, nor a rank that uses 64 groups within one ring.
const (
	MaxRanks  = 1 << 18
	MaxGroups = 64
	MaxCalls  = 1200
)

// Gloo is the backend for CPUs. It records no sends and receives, and retires a call that fails like one that succeeds.
const Gloo = "gloo"

// The operations that are told apart. The rest keep PyTorch's names.
const (
	Send    = "send"
	Recv    = "recv"
	Barrier = "barrier"
)

// Record is what is kept of one rank's dump.
type Record struct {
	// WorldSize is at least the highest rank that the dump names, plus one.
	WorldSize int `json:"world_size,omitempty"`
	// Groups are those that have calls in the ring.
	Groups []Group `json:"groups,omitempty"`
	// Statuses has every group that the rank has used, identified only by an id that is local to the rank. It is in order of
	// those ids.
	Statuses []Status `json:"statuses,omitempty"`
	// Calls are in the order in which they began.
	Calls []Call `json:"calls,omitempty"`
	// Stacks are Python tracebacks.
	Stacks []string `json:"stacks,omitempty"`
	// TimeoutSeconds is the longest that its calls may wait, or zero.
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty"`
	// Partial says that the rank makes calls which are not recorded.
	Partial bool `json:"partial,omitempty"`
}

// Group is a process group with one backend.
type Group struct {
	// Name is the same on all its ranks, and ID is that of its Status.
	Name        string `json:"name"`
	ID          int64  `json:"id"`
	Description string `json:"description,omitempty"`
	Backend     string `json:"backend,omitempty"`
	// Ranks is empty if the dump does not list them.
	Ranks Ranks `json:"ranks,omitempty"`
	// Begun and Finished count its collectives.
	Begun    int64 `json:"begun"`
	Finished int64 `json:"finished"`
	// Exchanges says that it has sends or receives, which its Status counts too.
	Exchanges bool `json:"exchanges,omitempty"`
	// Miscounted says that Begun also counts batches of sends and receives, as in PyTorch 2.4, and so may differ from rank to
	// rank in a healthy job.
	Miscounted bool `json:"miscounted,omitempty"`
}

// Status has the numbers of the last calls that a group began and finished.
type Status struct {
	ID       int64 `json:"id"`
	Begun    int64 `json:"begun"`
	Finished int64 `json:"finished"`
}

// Call is a collective, a send or a receive.
type Call struct {
	// Group is an index of Record.Groups.
	Group     int    `json:"group"`
	Operation string `json:"operation"`
	// Number counts the group's collectives. For sends and receives it only tells one batch from another.
	Number int64 `json:"number"`
	// Peer is the other end's rank in the job, or unknown.Int.
	Peer int `json:"peer"`
	// Shape and Type are those of the input. Elements is unknown.Int unless all ranks must agree on it.
	Shape    string `json:"shape,omitempty"`
	Type     string `json:"type,omitempty"`
	Elements int64  `json:"elements"`
	// Surplus is how many more elements an all-to-all sends than it receives. Over all ranks that must be zero.
	Surplus int64 `json:"surplus,omitempty"`
	// At is when the host made the call, in Unix nanoseconds.
	At      int64 `json:"at"`
	Pending bool  `json:"pending,omitempty"`
	// Started says that the GPU has reached it. Only TORCH_NCCL_ENABLE_TIMING records that.
	Started bool `json:"started,omitempty"`
	// Stack is one more than an index of Record.Stacks, or zero.
	Stack int `json:"stack,omitempty"`
	// New says that no earlier call in the ring came from the same line or, without stacks, was like this one. It is set for the
	// same calls as Stack.
	New bool `json:"new,omitempty"`
}

// IsExchange reports whether the call is a send or a receive.
func (c *Call) IsExchange() bool { return c.Operation == Send || c.Operation == Recv }

// StackOf returns the stack of one of the record's calls, or "".
func (r *Record) StackOf(c *Call) string {
	if c.Stack == 0 {
		return ""
	}
	return r.Stacks[c.Stack-1]
}

// LastAt is when the last call was made, or zero if there is none.
func (r *Record) LastAt() int64 {
	if len(r.Calls) == 0 {
		return 0
	}
	return r.Calls[len(r.Calls)-1].At
}

// Ranks is a set of ranks as series, each a first rank, a step and a count. Most groups are one series.
type Ranks [][3]int

// RanksOf makes a set of a list in any order.
func RanksOf(list []int) (ranks Ranks) {
	for _, rank := range slices.Compact(slices.Sorted(slices.Values(list))) {
		switch n := len(ranks) - 1; {
		case n >= 0 && ranks[n][2] == 1:
			ranks[n][1], ranks[n][2] = rank-ranks[n][0], 2
		case n >= 0 && rank == ranks[n][0]+ranks[n][1]*ranks[n][2]:
			ranks[n][2]++
		default:
			ranks = append(ranks, [3]int{rank, 1, 1})
		}
	}
	return ranks
}

// List returns the ranks in ascending order.
func (r Ranks) List() (list []int) {
	for _, series := range r {
		for i := range series[2] {
			list = append(list, series[0]+i*series[1])
		}
	}
	return list
}

func (r Ranks) areBelow(size int) bool {
	last := -1
	for _, series := range r {
		first, step, count := series[0], series[1], series[2]
		if first <= last || min(step, count) < 1 || max(first, step, count) > MaxRanks {
			return false
		}
		last = first + step*(count-1)
	}
	return last < size
}

// Decode reads a record, and returns nil if it is not valid. It checks every index, since anyone may send the event.
func Decode(text []byte) *Record {
	r := &Record{}
	if json.Unmarshal(text, r) != nil || r.WorldSize < 0 || r.WorldSize > MaxRanks || len(r.Groups) > MaxGroups || len(r.Calls) > MaxCalls {
		return nil
	}
	invalid := slices.ContainsFunc(r.Groups, func(g Group) bool { return !g.Ranks.areBelow(r.WorldSize) }) ||
		slices.ContainsFunc(r.Calls, func(c Call) bool {
			return c.Group < 0 || c.Group >= len(r.Groups) || c.Stack < 0 || c.Stack > len(r.Stacks) || c.Peer < unknown.Int || c.Peer >= r.WorldSize
		})
	if invalid {
		return nil
	}
	return r
}
