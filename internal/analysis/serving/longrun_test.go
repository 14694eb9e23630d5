package serving_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/summary/requests"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

// days returns a run of four replicas, each of which gets a request a minute.
func days(n int, run sim.LongRun) *requests.Table {
	run.Length, run.TimeScale, run.DailySwing = time.Duration(n)*sim.Day, 60, 0.5
	return sim.Table(sim.Config{Replicas: make([]sim.Replica, 4), Rate: 1, LongRun: run})
}

// told writes each finding with the hours of the run at which it began and ended.
func told(table *requests.Table) (all []string) {
	_, d := serving.Analyze(table, serving.Objectives{})
	hour := func(t time.Time) float64 { return t.Sub(recordtest.Epoch).Hours() }
	for _, f := range d.Findings {
		all = append(all, fmt.Sprintf("%s %s %.0f-%.0f ongoing=%v", f.Kind, f.Replica, hour(f.Began), hour(f.Ended), f.Ongoing))
	}
	return all
}

func TestLongRuns(t *testing.T) {
	fault := func(kind sim.FaultKind, factor float64, fromHour, toHour time.Duration) sim.Fault {
		return sim.Fault{Kind: kind, Replica: 1, From: fromHour * time.Hour, To: toHour * time.Hour, Factor: factor}
	}
	for name, c := range map[string]struct {
		days int
		run  sim.LongRun
		want []string
	}{
		"daily restarts and an upgrade": {12, sim.LongRun{Restarts: true, UpgradeAt: 6 * sim.Day, Upgrade: 0.5}, nil},
		"slow for the last day": {
			21, sim.LongRun{Faults: []sim.Fault{fault(sim.Slow, 3, 480, 600)}}, []string{"slow_replica replica-1 480-504 ongoing=true"},
		},
		"slow until it restarts": {
			3, sim.LongRun{Restarts: true, Faults: []sim.Fault{fault(sim.Slow, 2, 10, 24)}}, []string{"slow_replica replica-1 10-24 ongoing=false"},
		},
		"failing until it restarts": {
			3, sim.LongRun{Restarts: true, Faults: []sim.Fault{fault(sim.Failing, 1, 10, 24)}}, []string{"errors replica-1 10-24 ongoing=false"},
		},
		"two outages, days apart": {
			4, sim.LongRun{Faults: []sim.Fault{fault(sim.Failing, 0.9, 5, 7), fault(sim.Failing, 0.9, 94, 99)}},
			[]string{"errors replica-1 5-7 ongoing=false", "errors replica-1 94-96 ongoing=true"},
		},
		"an outage beside a replica that always fails": {
			4, sim.LongRun{Faults: []sim.Fault{{Kind: sim.Failing, To: 5 * sim.Day, Factor: 1}, fault(sim.Failing, 1, 5, 7)}},
			[]string{"errors replica-0 0-96 ongoing=true", "errors replica-1 5-7 ongoing=false"},
		},
		"two outages with few requests between": {
			1, sim.LongRun{Faults: []sim.Fault{fault(sim.Failing, 1, 5, 7), fault(sim.Failing, 1, 9, 11)}},
			[]string{"errors replica-1 5-7 ongoing=false", "errors replica-1 9-11 ongoing=false"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := told(days(c.days, c.run)); !slices.Equal(got, c.want) {
				t.Errorf("found %q, want %q", got, c.want)
			}
		})
	}
}

func TestAFaultThatComesAndGoesIsOneFinding(t *testing.T) {
	for kind, want := range map[sim.FaultKind]string{sim.Failing: "errors", sim.Slow: "slow_replica"} {
		run := sim.LongRun{Length: 4 * time.Hour, TimeScale: 2}
		for from := time.Hour; from < 2*time.Hour; from += 15 * time.Minute {
			run.Faults = append(run.Faults, sim.Fault{Kind: kind, From: from, To: from + 5*time.Minute, Factor: 2})
		}
		table := sim.Table(sim.Config{Replicas: make([]sim.Replica, 2), Rate: 1, LongRun: run})
		for at, ongoing := range map[time.Duration]bool{104 * time.Minute: true, 4 * time.Hour: false} {
			if got, want := told(sim.Cut(table, at)), fmt.Sprintf("%s replica-0 1-2 ongoing=%v", want, ongoing); !slices.Equal(got, []string{want}) {
				t.Errorf("after %v, found %q, want %q", at, got, want)
			}
		}
	}
}

func TestManyOutagesAreCutAndSaySo(t *testing.T) {
	var run sim.LongRun
	for day := range time.Duration(12) {
		run.Faults = append(run.Faults, sim.Fault{Kind: sim.Failing, From: day*sim.Day + 23*time.Hour, To: (day + 1) * sim.Day, Factor: 1})
	}
	_, d := serving.Analyze(days(12, run), serving.Objectives{})
	if len(d.Findings) != 10 || !d.Findings[9].Ongoing || !strings.Contains(strings.Join(d.Hints, ""), "Only 10 of 12 errors findings") {
		t.Errorf("%+v", d)
	}
}

func TestOldCausesHideNoNewOne(t *testing.T) {
	rows := slices.Repeat([]requests.Request{row(0, 0.01)}, 30_000)
	for i := 0; i < len(rows); i += 50 {
		rows[i] = untimed(requests.Label(2 + i/50%10))
	}
	table := tableOf(rows...)
	for i := range 10 {
		table.Errors = append(table.Errors, fmt.Sprint("old ", i))
	}
	if got := told(table); got != nil {
		t.Errorf("trickles gave %q", got)
	}
	for _, r := range table.Requests[len(rows)-20:] {
		r.Error = 1
	}
	if _, d := serving.Analyze(table, serving.Objectives{}); len(d.Findings) != 1 || d.Findings[0].Kind != finding.Errors || !d.Findings[0].Ongoing {
		t.Errorf("found %+v", d.Findings)
	}
}

// A queue that drains fills batches as no peer's ever are, and so does a replica that is slow.
func TestFullBatchesAreSlowOnlyOnASlowReplica(t *testing.T) {
	for fault, want := range map[sim.Fault]bool{{Kind: sim.SmallBatch, Factor: 1}: false, {Kind: sim.Slow, Factor: 5}: true} {
		fault.From, fault.To = 20*time.Minute, 50*time.Minute
		c := sim.Config{Replicas: make([]sim.Replica, 3), Rate: 4, LongRun: sim.LongRun{Length: 2 * time.Hour, Faults: []sim.Fault{fault}}}
		got := told(sim.Table(c))
		if slices.ContainsFunc(got, func(f string) bool { return strings.HasPrefix(f, "slow_replica") }) != want {
			t.Errorf("%+v gave %q", fault, got)
		}
	}
}

// With speculative decoding, one request's time for a token differs much from the next one's.
func TestNoisyTokensHideNoSlowReplica(t *testing.T) {
	for slowdown, want := range map[float64]int{1: 0, 1.4: 1} {
		table := sim.Table(sim.Config{Replicas: []sim.Replica{{Slowdown: slowdown}, {}, {}}, Rate: 6, Requests: 6000})
		rng := rand.New(rand.NewPCG(1, 1))
		for _, r := range table.Requests {
			r.TPOT, r.Queue = r.TPOT*float32(math.Exp(0.4*rng.NormFloat64())), unknown
		}
		if got := told(table); len(got) != want {
			t.Errorf("a replica %v times as slow gave %q", slowdown, got)
		}
	}
}

// In both runs the last failure arrived ten minutes before the end. Only timeouts can still be on their way.
func TestTimeoutsThatHaveNotEndedKeepAFaultOngoing(t *testing.T) {
	for failsAfter, ongoing := range map[time.Duration]bool{10 * time.Minute: true, time.Second: false} {
		var calls []recordtest.Span
		for at := time.Duration(0); at < time.Hour; at += 2 * time.Second {
			call := recordtest.Span{
				Trace: uint64(len(calls) + 1), ID: 1, Name: "chat", Start: at, End: at + time.Second,
				Attributes: recordtest.Attributes{"gen_ai.operation.name": "chat", "server.address": "a"},
			}
			if len(calls)%3 == 0 && at > 20*time.Minute && at < 50*time.Minute {
				call.End, call.Error = at+failsAfter, "no answer"
			}
			calls = append(calls, call)
		}
		if _, d := analyze(t, recordtest.Load(recordtest.Spans(nil, calls...))); len(d.Findings) != 1 || d.Findings[0].Ongoing != ongoing {
			t.Errorf("failures after %v gave %+v", failsAfter, d.Findings)
		}
	}
}
