package waitgraph_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/waitgraph"
	"github.com/steplens/steplens/internal/receive/flightdump"
	"github.com/steplens/steplens/internal/runs/flight"
	sim "github.com/steplens/steplens/internal/testkit/sim/flightsim"
)

// ranksOf takes a job's dumps the whole way: through a file's bytes, and through the stored JSON.
func ranksOf(t *testing.T, job sim.Job) (ranks []waitgraph.Rank) {
	t.Helper()
	for rank, plain := range job.Dumps() {
		content := sim.Pickle(plain)
		if rank%3 == 1 {
			content, _ = json.Marshal(plain)
		}
		dump, err := flightdump.Parse(content)
		if err != nil {
			t.Fatal(err)
		}
		stored, _ := json.Marshal(dump.Record())
		ranks = append(ranks, waitgraph.Rank{Number: rank, Record: flight.Decode(stored)})
	}
	return ranks
}

func randomJob(r *rand.Rand) sim.Job {
	for {
		job := sim.Job{
			Tensor: 1 + r.IntN(3), Data: 1 + r.IntN(3), Stages: 1 + r.IntN(3), Steps: 2 + r.IntN(2), Ring: []int{60, 2000}[r.IntN(2)],
			Version: []string{"2.0", "2.1", "2.4", "2.9", "2.10"}[r.IntN(5)],
			Batched: r.IntN(2) == 0, Stacks: r.IntN(2) == 0, Timing: r.IntN(2) == 0,
		}
		// Long rings are slow to make, so only small jobs get them.
		if job.Ranks() <= 6 && r.IntN(4) == 0 {
			job.Steps = 45
		}
		// Only later releases can leave out what has finished.
		job.OnlyActive = r.IntN(3) == 0 && (job.Version == "2.9" || job.Version == "2.10")
		if job.Ranks() > 1 {
			return job
		}
	}
}

// Each fault is planted in random jobs. The verdict never names another rank, and names the right one whenever the dumps can tell.
func TestPlantedFaults(t *testing.T) {
	inMajority := func(_ sim.Job, c sim.Call) bool { return c.Peer < 0 && len(c.Members()) > 2 }
	always := func(sim.Job, sim.Call) bool { return true }
	for name, c := range map[string]struct {
		kind   sim.Kind
		reason waitgraph.Reason
		known  func(sim.Job, sim.Call) bool
	}{
		"a stuck host": {sim.Stuck, waitgraph.Absent, always},
		"a stuck GPU":  {sim.StuckGPU, waitgraph.Stalled, func(job sim.Job, _ sim.Call) bool { return job.Timing }},
		"a CUDA error": {sim.CUDAError, waitgraph.Stalled, func(sim.Job, sim.Call) bool { return false }},
		"an extra call": {sim.ExtraCall, waitgraph.Mismatch, func(job sim.Job, c sim.Call) bool {
			return inMajority(job, c) || c.Peer < 0 && !job.OnlyActive
		}},
		"a wrong size": {sim.WrongSize, waitgraph.Mismatch, inMajority},
		"a wrong type": {sim.WrongType, waitgraph.Mismatch, func(job sim.Job, c sim.Call) bool { return inMajority(job, c) && job.Version != "2.0" }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rand.New(rand.NewPCG(1, uint64(c.kind)))
			for range 70 {
				job := randomJob(r)
				rank := r.IntN(job.Ranks())
				at := r.IntN(len(job.Step(rank)))
				job.Faults = []sim.Fault{{Kind: c.kind, Rank: rank, At: at}}
				v := waitgraph.Judge(ranksOf(t, job), 0)
				named := slices.Equal(v.Culprits, []int{rank})
				switch {
				case c.known(job, job.Step(rank)[at]) && (!named || v.Reason != c.reason),
					!named && (len(v.Culprits) > 0 || !slices.Contains(v.Suspects, rank)):
					t.Errorf("%+v: got reason %d, culprits %v and suspects %v: %s", job, v.Reason, v.Culprits, v.Suspects, v.Evidence)
				}
			}
		})
	}
}

func TestHealthyJobsAndBrokenNetworksHaveNoCulprit(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 0))
	for range 50 {
		job := randomJob(r)
		if v := waitgraph.Judge(ranksOf(t, job), 0); v.Reason != waitgraph.None {
			t.Errorf("%+v is healthy, and got %+v", job, v)
		}
		rank := r.IntN(job.Ranks())
		job.Faults = []sim.Fault{{Kind: sim.Network, Rank: rank, At: r.IntN(len(job.Step(rank)))}}
		if v := waitgraph.Judge(ranksOf(t, job), 0); v.Reason != waitgraph.Inside || v.Culprits != nil || !slices.Contains(v.Suspects, rank) {
			t.Errorf("%+v: got reason %d, culprits %v and suspects %v", job, v.Reason, v.Culprits, v.Suspects)
		}
	}
}

func grid(faults ...sim.Fault) sim.Job {
	return sim.Job{Tensor: 2, Data: 2, Stages: 2, Steps: 3, Ring: 2000, Version: "2.10", Stacks: true, Faults: faults}
}

func TestWaitsAreFollowedAcrossGroups(t *testing.T) {
	v := waitgraph.Judge(ranksOf(t, grid(sim.Fault{Kind: sim.Stuck, Rank: 5, At: 1})), 0)
	want := []string{
		"Rank 1 waits for rank 5 in send on group PIPELINE, at model.py:51.",
		"Rank 4 waits for rank 5 in all_gather on group TENSOR, at model.py:31.",
		"Rank 7 waits for rank 5 in all_reduce on group DATA, at model.py:60.",
		"Ranks 3 and 6 wait for ranks 1 and 4 in all_reduce on group DATA, at model.py:60.",
		"That holds up 2 more ranks.",
	}
	got := waitgraph.Sentences(v.Waits(v.Culprits))
	slices.Sort(got[:3])
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestSeveralCulprits(t *testing.T) {
	for name, c := range map[string]struct {
		faults []sim.Fault
		want   string
	}{
		"two stuck hosts":            {[]sim.Fault{{Kind: sim.Stuck, Rank: 1, At: 0}, {Kind: sim.Stuck, Rank: 6, At: 1}}, "[1 6]"},
		"two CUDA errors":            {[]sim.Fault{{Kind: sim.CUDAError, Rank: 0, At: 4}, {Kind: sim.CUDAError, Rank: 3, At: 4}}, "[0 3]"},
		"a victim's dump is missing": {[]sim.Fault{{Kind: sim.Stuck, Rank: 1, At: 0}, {Kind: sim.Dead, Rank: 4, At: 5}}, "[1]"},
		"two of eight wrote none":    {[]sim.Fault{{Kind: sim.Dead, Rank: 0, At: 0}, {Kind: sim.Dead, Rank: 3, At: 0}}, "[0 3]"},
		"half of the dumps are not here": {
			[]sim.Fault{{Kind: sim.Dead, Rank: 4}, {Kind: sim.Dead, Rank: 5}, {Kind: sim.Dead, Rank: 6}, {Kind: sim.Dead, Rank: 7}}, "[]",
		},
	} {
		if v := waitgraph.Judge(ranksOf(t, grid(c.faults...)), 0); fmt.Sprint(v.Culprits) != c.want || v.Reason == waitgraph.None {
			t.Errorf("%s: got reason %d and culprits %v", name, v.Reason, v.Culprits)
		}
	}
}

func TestDumpsFromDifferentMoments(t *testing.T) {
	withOlder := func(job sim.Job, rank int, age int64) []waitgraph.Rank {
		ranks, older := ranksOf(t, job), grid()
		older.Steps = 1
		ranks[rank] = ranksOf(t, older)[rank]
		for i := range ranks[rank].Record.Calls {
			ranks[rank].Record.Calls[i].At -= age
		}
		return ranks
	}
	hung := grid(sim.Fault{Kind: sim.Stuck, Rank: 5, At: 1})
	if v := waitgraph.Judge(withOlder(hung, 2, 3600e9), 0); fmt.Sprint(v.Culprits, v.Outdated) != "[5] [2]" {
		t.Errorf("an earlier start left a dump behind: got %v and %v", v.Culprits, v.Outdated)
	}
	if v := waitgraph.Judge(withOlder(hung, 2, 0), 0); v.Reason != waitgraph.Moving {
		t.Errorf("the job was moving: got reason %d and culprits %v", v.Reason, v.Culprits)
	}
}

func TestARankWithoutADumpIsNamedIfTwoOthersHaveOne(t *testing.T) {
	r := rand.New(rand.NewPCG(1, uint64(sim.Dead)))
	for range 70 {
		job := randomJob(r)
		rank := r.IntN(job.Ranks())
		job.Faults = []sim.Fault{{Kind: sim.Dead, Rank: rank, At: r.IntN(len(job.Step(rank)))}}
		v := waitgraph.Judge(ranksOf(t, job), 0)
		if v.Reason != waitgraph.Unrecorded || !slices.Equal(v.Suspects, []int{rank}) || (v.Culprits != nil) != (job.Ranks() > 2) {
			t.Errorf("%+v: got reason %d, culprits %v and suspects %v", job, v.Reason, v.Culprits, v.Suspects)
		}
	}
	pair := sim.Job{Tensor: 1, Data: 2, Stages: 1, Steps: 3, Ring: 100, Version: "2.10", Faults: []sim.Fault{{Kind: sim.ExtraCall, Rank: 0}}}
	if v := waitgraph.Judge(ranksOf(t, pair)[:1], 0); v.Reason != waitgraph.Unrecorded || v.Culprits != nil {
		t.Errorf("with only the culprit's dump: got reason %d and culprits %v", v.Reason, v.Culprits)
	}
}
