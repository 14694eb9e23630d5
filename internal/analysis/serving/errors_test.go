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
	rng := rand.New(rand.NewPCG(seed, 0))
	table := tableOf(slices.Repeat([]requests.Request{untimed(0)}, 3600*len(shares))...)
	table.Replicas = make([]requests.Replica, 1+replicas)
	for i, r := range table.Requests {
		if r.Replica = requests.Label(1 + rng.IntN(replicas)); rng.Float64() < shares[i/3600] {
			r.Error = 1
		}
		replica := &table.Replicas[r.Replica]
		replica.Name, replica.Served[requests.Whole] = fmt.Sprint("replica-", r.Replica), append(replica.Served[requests.Whole], r)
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
