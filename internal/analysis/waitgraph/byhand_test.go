package waitgraph_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/waitgraph"
	"github.com/steplens/steplens/internal/receive/flightdump"
)

// written makes the ranks of one group from their calls, a second apart. A call is such as "all_reduce", "send 0->2" or
// "broadcast/Int". It ends in "?" if it is unfinished, and "+" joins those of a batch. "wait" lets a timeout pass.
func written(t *testing.T, backend string, programs ...string) (ranks []waitgraph.Rank) {
	members := make([]int, len(programs))
	for i := range members {
		members[i] = i
	}
	for rank, program := range programs {
		var entries []map[string]any
		collectives, exchanges, seconds := 0, 0, 0
		for call := range strings.SplitSeq(program, ", ") {
			seconds++
			if call == "wait" {
				seconds += 60
				continue
			}
			call, pending := strings.CutSuffix(call, "?")
			parts := strings.Split(call, "+")
			if strings.Contains(call, " ") {
				exchanges++
				parts = append(parts, "coalesced")
			} else {
				collectives++
			}
			for i, part := range parts {
				name, dtype, _ := strings.Cut(part, "/")
				done := !pending && i == len(parts)-1
				entries = append(entries, map[string]any{
					"process_group": []string{"0", "default_pg"}, "collective_seq_id": collectives,
					"p2p_seq_id": exchanges, "profiling_name": backend + ":" + name,
					"input_sizes": [][]int{{4}}, "output_sizes": [][]int{{4 + len(dtype)}},
					"input_dtypes": []string{"Float" + dtype}, "retired": done, "timeout_ms": 60_000,
					"state":           map[bool]string{true: "completed", false: "scheduled"}[done && backend == "nccl"],
					"time_created_ns": int64(1.8e18) + int64(seconds)*1e9,
				})
			}
		}
		text, _ := json.Marshal(map[string]any{"pg_config": map[string]any{"0": map[string]any{"ranks": members}}, "entries": entries})
		dump, err := flightdump.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		ranks = append(ranks, waitgraph.Rank{Number: rank, Record: dump.Record()})
	}
	return ranks
}

func TestByHand(t *testing.T) {
	var everyPair []string
	for rank := range 11 {
		var calls []string
		for peer := range 12 {
			if peer != rank {
				calls = append(calls, fmt.Sprintf("send %d->%d+recv %[1]d<-%[2]d", rank, peer))
			}
		}
		everyPair = append(everyPair, "barrier, "+strings.Join(calls, "+")+"?")
	}
	const fanIn, twice = "recv 0<-1+recv 0<-2+recv 0<-3", "all_reduce, all_reduce"
	for name, c := range map[string]struct {
		backend  string
		programs []string
		reason   waitgraph.Reason
		culprits []int
	}{
		"a large batch lacks its last peer": {"nccl", append(everyPair, "barrier"), waitgraph.Absent, []int{11}},
		"two have done their part of a batch": {
			"nccl", []string{fanIn + ", " + fanIn + "?", "send 1->0, send 1->0", "send 2->0, send 2->0", "send 3->0"}, waitgraph.Absent, []int{3},
		},
		"each receives from the other": {"nccl", []string{"recv 0<-1?", "recv 1<-0?"}, waitgraph.Mismatch, nil},
		"a difference that did no harm": {
			"nccl", []string{"broadcast/Int, all_reduce, barrier?", "broadcast, all_reduce, barrier?", "broadcast, all_reduce"},
			waitgraph.Absent, []int{2},
		},
		"a difference just before the stop": {
			"nccl", []string{"all_reduce/Int, barrier?", "all_reduce", "all_reduce"}, waitgraph.Mismatch, []int{0},
		},
		"an all-to-all that does not add up": {"nccl", []string{"all_to_all/Int?", "all_to_all/Int?"}, waitgraph.Mismatch, nil},
		"one that does":                      {"nccl", []string{"all_to_all?", "all_to_all?"}, waitgraph.Inside, nil},
		"gloo, after a timeout":              {"gloo", []string{twice, "all_reduce", twice}, waitgraph.Absent, []int{1}},
		"and after a last barrier": {
			"gloo", []string{twice + ", wait, barrier", "all_reduce", twice + ", wait, barrier"}, waitgraph.Absent, []int{1},
		},
		"gloo, while it moves": {"gloo", []string{twice + ", " + twice, "all_reduce", twice + ", " + twice}, waitgraph.Moving, nil},
	} {
		if v := waitgraph.Judge(written(t, c.backend, c.programs...), 0); v.Reason != c.reason || !slices.Equal(v.Culprits, c.culprits) {
			t.Errorf("%s: got reason %d and culprits %v: %s", name, v.Reason, v.Culprits, v.Evidence)
		}
	}
}
