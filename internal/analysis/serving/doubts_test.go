package serving_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/testkit/sim/enginesim"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

// threeServers runs two servers at 6 requests a second, and gpu-2 in the given phase, whose length they all take.
func threeServers(last phase) (servers []*enginesim.Server) {
	for i, p := range []phase{{Rate: 6}, {Rate: 6}, last} {
		p.Seconds = last.Seconds
		servers = append(servers, enginesim.Run(enginesim.Config{Seed: uint64(i), Name: fmt.Sprint("gpu-", i), Phases: []phase{p}}))
	}
	return servers
}

func TestLoadThatOnlyTheMetricsShowMakesNoReplicaSlow(t *testing.T) {
	for name, c := range map[string]struct {
		last phase
		// oneIn is the sampling of each server's spans.
		oneIn      [3]int
		want, hint string
	}{
		"sampled and busier":         {phase{Seconds: 200, Rate: 18}, [3]int{10, 10, 10}, "", "spans lack many of its requests"},
		"other clients are untraced": {phase{Seconds: 200, Rate: 18}, [3]int{1, 1, 3}, "", "spans lack many of its requests"},
		"sampled and slow":           {phase{Seconds: 200, Rate: 6, Slower: 1.3}, [3]int{3, 3, 3}, "slow_replica", ""},
	} {
		var all []record.Request
		for i, s := range threeServers(c.last) {
			all = append(append(all, s.Spans(c.oneIn[i])), s.Metrics(s.Name)...)
		}
		r := build(t, serving.Objectives{}, all...)
		if accusations(r) != c.want || !strings.Contains(fmt.Sprint(r.Hints), c.hint) {
			t.Errorf("%s: got %+v and %q", name, r.Findings, r.Hints)
		}
	}
}

func TestCallersSpansDoNotRuleOutOtherClients(t *testing.T) {
	for producer, wantWarning := range map[sim.Producer]bool{sim.Client: true, sim.VLLM: false} {
		_, d := simulate(t, sim.Config{Producer: producer, Requests: 1200, Replicas: []sim.Replica{{}, {Slowdown: 1.8}, {}}})
		if len(d.Findings) != 1 || strings.Contains(fmt.Sprint(d.Findings[0].Evidence), "other clients") != wantWarning {
			t.Errorf("from %s: got %+v", producer, d.Findings)
		}
	}
}

func TestASlowReplicaThatOutlivesItsPeersIsSaidToBeUnjudgedSince(t *testing.T) {
	for peersStop, wantWarning := range map[time.Duration]bool{10 * time.Minute: true, time.Hour: false} {
		table := minutes(20, 0, sim.Replica{Slowdown: 2}, sim.Replica{}, sim.Replica{})
		stopped := func(r *requests.Request) bool {
			return r.Replica > 1 && r.Arrival > recordtest.Epoch.Add(peersStop).UnixNano()
		}
		table.Requests = slices.DeleteFunc(table.Requests, stopped)
		for i := range table.Replicas {
			served := &table.Replicas[i].Served[requests.Whole]
			*served = slices.DeleteFunc(*served, stopped)
		}
		got := findingsOf(table)
		if len(got) != 1 || !got[0].Ongoing || strings.Contains(fmt.Sprint(got[0].Evidence), "whether it is still slow") != wantWarning {
			t.Errorf("with peers until %v: got %+v", peersStop, got)
		}
	}
}

func TestMetricsSayWhenTheyCannotJudgeAnEnginesSpeed(t *testing.T) {
	for last, want := range map[phase]string{
		{Seconds: 200, Rate: 6}:            "",
		{Seconds: 200, Rate: 9, Slower: 2}: "also got more traffic",
		{Seconds: 30, Rate: 6, Slower: 2}:  "was not compared",
	} {
		var all []record.Request
		for _, s := range threeServers(last) {
			all = append(all, s.Metrics(s.Name)...)
		}
		r := build(t, serving.Objectives{}, all...)
		if hints := strings.Join(r.Hints, "\n"); len(r.Findings) > 0 || !strings.Contains(hints, want) || want == "" && hints != "" {
			t.Errorf("%+v: got %+v and %q", last, r.Findings, r.Hints)
		}
	}
}

func TestJoinedScrapesAreAHint(t *testing.T) {
	for _, joined := range []bool{false, true} {
		e := &engines.Engine{Target: "a", Joined: joined, Ticks: []engines.Tick{{Start: 1e18, End: 1e18}, {Start: 1e18, End: 1e18 + 60e9}}}
		if _, d := serving.Analyze(nil, serving.Objectives{}, e); strings.Contains(fmt.Sprint(d.Hints), "--since") != joined {
			t.Errorf("joined %v: got %q", joined, d.Hints)
		}
	}
}
