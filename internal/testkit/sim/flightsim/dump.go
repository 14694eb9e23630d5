package flightsim

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record/recordtest"
)

// Dump is one rank's dump, as plain values.
type Dump = map[string]any

// Dumps yields the dump of each rank that writes one.
func (j Job) Dumps() iter.Seq2[int, Dump] {
	return func(yield func(int, Dump) bool) {
		for rank, h := range j.run() {
			if !h.dead && !yield(rank, j.dump(rank, h)) {
				return
			}
		}
	}
}

// counts has the counters of one process group.
type counts struct{ collectives, exchanges, operations, enqueued, completed int }

func (j Job) dump(rank int, h *host) Dump {
	calls := slices.Concat(slices.Repeat(j.Step(rank), j.Steps), h.calls)
	before := len(calls) - len(h.calls)
	var entries []any
	byGroup := map[int]*counts{}
	for i, c := range calls {
		if byGroup[c.group.id] == nil {
			byGroup[c.group.id] = &counts{}
		}
		state := "scheduled"
		if at := i - before; at < min(h.done, h.seen) {
			state = "completed"
		} else if at == h.done && at < h.seen && j.Timing && (at < h.limit || h.broken) {
			state = "started"
		}
		entries = append(entries, j.entriesOf(rank, c, byGroup[c.group.id], state, len(entries))...)
	}
	entries = slices.DeleteFunc(entries[max(0, len(entries)-j.Ring):], func(e any) bool { return j.OnlyActive && e.(Dump)["state"] == "completed" })

	configs, statuses := Dump{}, Dump{}
	for _, g := range j.groupsOf(rank) {
		configs[g.name] = Dump{"name": g.name, "desc": g.description, "ranks": strings.ReplaceAll(fmt.Sprint(g.ranks), " ", ", ")}
		if n := byGroup[g.id]; n != nil {
			statuses[fmt.Sprint(g.id)] = Dump{
				"last_enqueued_collective": n.enqueued, "last_started_collective": -1, "last_completed_collective": n.completed,
			}
		}
	}
	d := Dump{"version": j.Version, "pg_config": configs, "entries": entries}
	if j.Version != "2.0" && j.Version != "2.1" {
		d["pg_status"] = statuses
	}
	return d
}

// entriesOf counts a call, and returns its entry and that of any batch around it.
func (j Job) entriesOf(rank int, c Call, n *counts, state string, id int) []any {
	name, batched := "nccl:"+c.Operation, j.Batched && c.Peer >= 0
	// These releases count a batch as a collective.
	if c.Peer < 0 || batched && slices.Contains([]string{"2.0", "2.1", "2.4"}, j.Version) {
		n.collectives++
		n.enqueued = n.collectives
	} else {
		n.exchanges++
		n.enqueued = n.exchanges
	}
	n.operations++
	if state == "completed" {
		n.completed = n.enqueued
	}
	if c.Peer >= 0 {
		arrow := map[string]string{"send": "->", "recv": "<-"}[c.Operation]
		name += fmt.Sprintf(" %d%s%d", slices.Index(c.group.ranks, rank), arrow, slices.Index(c.group.ranks, c.Peer))
	}
	entry := func(id int, name, state string, isExchange bool, sizes, types []any) any {
		e := Dump{
			"record_id": id, "pg_id": c.group.id, "process_group": Tuple{c.group.name, c.group.description},
			"collective_seq_id": n.collectives, "p2p_seq_id": n.exchanges, "op_id": n.operations, "profiling_name": name,
			"time_created_ns": int(recordtest.Epoch.UnixNano()) + id*1e6, "input_sizes": sizes, "output_sizes": outputOf(c, sizes),
			"state": state, "retired": state == "completed", "is_p2p": isExchange, "timeout_ms": 600_000,
			"time_discovered_started_ns": nil, "time_discovered_completed_ns": nil, "thread_name": "python", "thread_id": "1",
		}
		if j.Version != "2.0" {
			e["input_dtypes"], e["output_dtypes"] = types, types
		}
		if j.Stacks {
			e["frames"] = framesOf(c)
		}
		return e
	}
	sizes, types := []any{[]any{c.size, 8}}, []any{c.dtype}
	if !batched {
		return []any{entry(id, name, state, c.Peer >= 0, sizes, types)}
	}
	return []any{entry(id, name, "scheduled", true, sizes, types), entry(id+1, "nccl:coalesced", state, false, []any{}, []any{})}
}

func outputOf(c Call, sizes []any) []any {
	if c.Operation == "_all_gather_base" {
		return []any{[]any{c.size * len(c.group.ranks), 8}}
	}
	return sizes
}

// Frame is a line of a function.
type Frame struct {
	Name     string `json:"name"`
	Filename string `json:"filename"`
	Line     int    `json:"line"`
}

// framesOf is innermost first, and as deep as a small model's.
func framesOf(c Call) []any {
	const library = "/env/lib/python3.12/site-packages/torch/"
	frames := []any{Frame{c.Operation, library + "distributed/distributed_c10d.py", 3000}, Frame{"forward", "/job/model.py", c.line}}
	for layer := range 18 {
		frames = append(frames, Frame{"_call_impl", library + "nn/modules/module.py", 1700 + layer})
	}
	return append(frames, Frame{"main", "/job/train.py", 10})
}
