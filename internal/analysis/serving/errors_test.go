package serving_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/summary/requests"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

// failingAt returns a request a second, dealt to some replicas at random. Each hour has its own share of failures.
func failingAt(seed uint64, replicas int, shares ...float64) *requests.Table {
	return failingBy(seed, replicas, 3600*len(shares), func(i int, _ requests.Label) float64 { return shares[i/3600] })
}

// failingBy is like failingAt, with a chance of failure for each request by its index and replica.
func failingBy(seed uint64, replicas, count int, chance func(int, requests.Label) float64) *requests.Table {
	rng := rand.New(rand.NewPCG(seed, 0))
	table := tableOf(slices.Repeat([]requests.Request{untimed(0)}, count)...)
	table.Replicas = make([]requests.Replica, 1+replicas)
	for i, r := range table.Requests {
		r.Replica = requests.Label(1 + rng.IntN(replicas))
		if rng.Float64() < chance(i, r.Replica) {
			r.Error = 1
		}
		replica := &table.Replicas[r.Replica]
		replica.Name = fmt.Sprint("replica-", r.Replica)
		replica.Served[requests.Whole] = append(replica.Served[requests.Whole], r)
	}
	return table
}

// changesOfOngoing reports on a run every five minutes, and returns when an errors finding opened and closed, in turn.
func changesOfOngoing(table *requests.Table) (changes []time.Duration) {
	for at := 5 * time.Minute; at <= time.Duration(len(table.Requests))*time.Second; at += 5 * time.Minute {
		_, d := serving.Analyze(sim.Cut(table, at), serving.Objectives{})
		open := slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.Kind == finding.Errors && f.Ongoing })
		if open != (len(changes)%2 == 1) {
			changes = append(changes, at)
		}
	}
	return changes
}

func TestASteadyFailureRateClosesOnlyWhenItFalls(t *testing.T) {
	for name, c := range map[string]struct {
		shares []float64
		// want has the hours at which the rate rose and fell. The finding follows within 25 minutes.
		want []time.Duration
	}{
		"throughout":          {[]float64{0.065, 0.065, 0.065}, []time.Duration{0}},
		"after healthy hours": {[]float64{0, 0, 0, 0.06, 0.06, 0.06}, []time.Duration{3}},
		"around an outage":    {[]float64{0.065, 0.5, 0.065}, []time.Duration{0}},
		"until it is mended":  {[]float64{0.01, 0.065, 0.065, 0.01}, []time.Duration{1, 3}},
		"a trickle":           {[]float64{0.02, 0.02, 0.02}, nil},
	} {
		for seed := range uint64(4) {
			got := changesOfOngoing(failingAt(seed, 1+int(seed), c.shares...))
			follows := func(at, hour time.Duration) bool { return at > hour*time.Hour && at <= hour*time.Hour+25*time.Minute }
			if !slices.EqualFunc(got, c.want, follows) {
				t.Errorf("%s, seed %d: ongoing changed at %v", name, seed, got)
			}
		}
	}
}

func findingsOf(table *requests.Table) []finding.Finding {
	_, d := serving.Analyze(table, serving.Objectives{})
	return d.Findings
}

func TestABurstAmongFewRequestsIsNoSteadyRate(t *testing.T) {
	for name, c := range map[string]struct {
		// Each burst has 12 failures, so many requests apart. So many healthy requests follow each.
		every   int
		healthy []int
		ongoing []bool
	}{
		"dense":               {3, []int{60}, []bool{false}},
		"dense, twice":        {3, []int{120, 500}, []bool{false, false}},
		"thin, and just over": {8, []int{60}, []bool{true}},
		"thin, and long over": {8, []int{220}, []bool{false}},
		"thin, twice":         {8, []int{200, 500}, []bool{false, false}},
	} {
		chances := make([]float64, 500)
		for _, healthy := range c.healthy {
			chances = slices.Concat(chances, slices.Repeat(append([]float64{1}, make([]float64, c.every-1)...), 12), make([]float64, healthy))
		}
		table := failingBy(0, 1, len(chances), func(i int, _ requests.Label) float64 { return chances[i] })
		for i, r := range table.Requests {
			r.Arrival = table.Requests[0].Arrival + int64(i)*int64(time.Minute)
		}
		if got := findingsOf(table); !slices.EqualFunc(got, c.ongoing, func(f finding.Finding, want bool) bool { return f.Ongoing == want }) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAnOutageWithinASteadyRateIsAFindingOfItsOwn(t *testing.T) {
	const from, to = 10_000, 10_600
	for name, c := range map[string]struct {
		down    func(requests.Label) bool
		replica string
		want    int
	}{
		"all replicas": {func(requests.Label) bool { return true }, "", 2},
		"one replica":  {func(r requests.Label) bool { return r == 2 }, "replica-2", 2},
		"no outage":    {func(requests.Label) bool { return false }, "", 1},
	} {
		for seed := range uint64(10) {
			table := failingBy(seed, 8, 2*from, func(i int, r requests.Label) float64 {
				if i >= from && i < to && c.down(r) {
					return 1
				}
				return 0.065
			})
			near := func(at time.Time, i int) bool {
				return at.Sub(time.Unix(0, table.Requests[i].Arrival)).Abs() < time.Minute
			}
			got := findingsOf(table)
			if len(got) != c.want || !got[0].Ongoing || got[0].Replica != "" ||
				c.want == 2 && (got[1].Ongoing || got[1].Replica != c.replica || !near(got[1].Began, from) || !near(got[1].Ended, to)) {
				t.Errorf("%s, seed %d: got %+v", name, seed, got)
			}
		}
	}
}

func TestALowerRateLaterDoesNotRewriteThePast(t *testing.T) {
	for seed := range uint64(10) {
		table := failingAt(seed, 1, 0, 0.07, 0.045, 0.045, 0.045, 0.045, 0.045, 0.045)
		early, late := findingsOf(sim.Cut(table, 2*time.Hour)), findingsOf(table)
		if len(early) != 1 || len(late) == 0 || !late[0].Began.Equal(early[0].Began) || late[0].Ended.Before(early[0].Ended) {
			t.Errorf("seed %d: %+v became %+v", seed, early, late)
		}
	}
}

func TestAReplicaIsNamedOnlyIfItFailsMoreThanItsPeers(t *testing.T) {
	for seed := range uint64(40) {
		for _, f := range findingsOf(failingAt(seed, 8, 0.04, 0.04, 0.04)) {
			if f.Replica != "" {
				t.Errorf("seed %d, among equals: %s", seed, f.Summary)
			}
		}
		got := findingsOf(failingBy(seed, 8, 3*3600, func(_ int, r requests.Label) float64 {
			if r == 3 {
				return 0.08
			}
			return 0.01
		}))
		if len(got) != 1 || got[0].Replica != "replica-3" {
			t.Errorf("seed %d, with a worse replica: %+v", seed, got)
		}
	}
}

func TestAHighSteadyRateHasNoOutagesByChance(t *testing.T) {
	for seed := range uint64(40) {
		if got := findingsOf(failingBy(seed, 8, 20_000, func(int, requests.Label) float64 { return 0.12 })); len(got) != 1 {
			t.Errorf("seed %d: %+v", seed, got)
		}
	}
}
