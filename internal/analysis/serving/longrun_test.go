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
	"github.com/steplens/steplens/internal/support/unknown"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

// days returns a run of four replicas, each of which gets a request a minute.
func days(n int, run sim.LongRun) *requests.Table {
	run.Length = time.Duration(n) * sim.Day
	run.TimeScale = 60
	run.DailySwing = 0.5
	return sim.Table(sim.Config{Replicas: make([]sim.Replica, 4), Rate: 1, LongRun: run})
}

// describeFindings writes each finding with the hours of the run at which it began and ended.
func describeFindings(table *requests.Table) (all []string) {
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
			if got := describeFindings(days(c.days, c.run)); !slices.Equal(got, c.want) {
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
			if got, want := describeFindings(sim.Cut(table, at)), fmt.Sprintf("%s replica-0 1-2 ongoing=%v", want, ongoing); !slices.Equal(got,
				[]string{want}) {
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
	if got := describeFindings(table); got != nil {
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
		fault.From = 20 * time.Minute
		fault.To = 50 * time.Minute
		c := sim.Config{Replicas: make([]sim.Replica, 3), Rate: 4, LongRun: sim.LongRun{Length: 2 * time.Hour, Faults: []sim.Fault{fault}}}
		got := describeFindings(sim.Table(c))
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
			r.TPOT = r.TPOT * float32(math.Exp(0.4*rng.NormFloat64()))
			r.Queue = unknown.Float32
		}
		if got := describeFindings(table); len(got) != want {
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
				call.End = at + failsAfter
				call.Error = "no answer"
			}
			calls = append(calls, call)
		}
		if _, d := analyze(t, recordtest.Load(recordtest.Spans(nil, calls...))); len(d.Findings) != 1 || d.Findings[0].Ongoing != ongoing {
			t.Errorf("failures after %v gave %+v", failsAfter, d.Findings)
		}
	}
}

// minutes returns a run of a fleet in which the first replicas were each sent one request an hour before.
func minutes(n time.Duration, warmedUp int, fleet ...sim.Replica) *requests.Table {
	table := sim.Table(sim.Config{Replicas: fleet, LongRun: sim.LongRun{Length: n * time.Minute}})
	for i := range warmedUp {
		served := &table.Replicas[i+1].Served[requests.Whole]
		early := *(*served)[0]
		early.Arrival = recordtest.Epoch.Add(-time.Hour).UnixNano()
		*served = slices.Insert(*served, 0, &early)
		table.Requests = slices.Insert(table.Requests, 0, &early)
	}
	return table
}

func verdicts(table *requests.Table) (all []string) {
	r, _ := serving.Analyze(table, serving.Objectives{})
	for _, replica := range r.Replicas {
		all = append(all, replica.Verdict)
	}
	return all
}

func TestWarmUpRequestsChangeNoVerdict(t *testing.T) {
	for _, c := range []struct {
		warmedUp int
		fleet    []sim.Replica
		want     []string
	}{
		{1, []sim.Replica{{}, {}, {}}, []string{"", "", ""}},
		{1, []sim.Replica{{}, {Slowdown: 1.25}, {}}, []string{"", "slow", ""}},
		{1, []sim.Replica{{}, {PromptLength: 4}, {}}, []string{"", "longer prompts", ""}},
		{2, []sim.Replica{{Slowdown: 2}, {Slowdown: 2}, {}, {}, {}}, []string{"slow", "slow", "", "", ""}},
	} {
		if got := verdicts(minutes(3, c.warmedUp, c.fleet...)); !slices.Equal(got, c.want) {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestAWarmUpRequestDoesNotDateASlowReplica(t *testing.T) {
	for slowdown, want := range map[float64]int{1: 0, 2: 1} {
		table := minutes(5, 1, sim.Replica{Slowdown: slowdown}, sim.Replica{}, sim.Replica{})
		table.Requests[0].TPOT *= 10
		_, d := serving.Analyze(table, serving.Objectives{})
		if len(d.Findings) != want || want > 0 && d.Findings[0].Began.Sub(recordtest.Epoch).Abs() > time.Minute {
			t.Errorf("a replica %v times as slow gave %+v", slowdown, d.Findings)
		}
	}
}

func TestAFindingLeavesItsDateToItsTimes(t *testing.T) {
	outage := sim.Fault{Kind: sim.Failing, From: 5 * time.Hour, To: 7 * time.Hour, Factor: 1}
	_, d := serving.Analyze(days(2, sim.LongRun{Faults: []sim.Fault{outage}}), serving.Objectives{})
	if len(d.Findings) != 1 {
		t.Fatalf("found %+v", d.Findings)
	}
	if f := d.Findings[0]; strings.Contains(f.Summary, f.Began.Format(time.DateOnly)) || !strings.Contains(f.Summary, f.Began.Format(time.TimeOnly)) {
		t.Errorf("a fault from %v is told as %q", f.Began, f.Summary)
	}
}

func TestAReplicaThatJoinsLateIsJudgedLikeTheOthers(t *testing.T) {
	for slowdown, want := range map[float64]string{1: "", 1.25: "slow"} {
		table := minutes(10, 0, sim.Replica{Slowdown: slowdown}, sim.Replica{}, sim.Replica{})
		early := func(r *requests.Request) bool {
			return r.Replica == 1 && r.Arrival < recordtest.Epoch.Add(2*time.Minute).UnixNano()
		}
		served := &table.Replicas[1].Served[requests.Whole]
		*served = slices.DeleteFunc(*served, early)
		table.Requests = slices.DeleteFunc(table.Requests, early)
		if got := verdicts(table); !slices.Equal(got, []string{want, "", ""}) {
			t.Errorf("a replica %v times as slow gave %q", slowdown, got)
		}
	}
}

// The whole fleet has a fault for ten minutes. One replica in forty is too few to show among the run's requests.
func TestAFaultThatStaysOnOneReplicaIsOngoing(t *testing.T) {
	for _, c := range []struct {
		kind        sim.FaultKind
		all, lasted float64
		want        []string
	}{
		{sim.Failing, 1, 0, []string{"errors  0-0 ongoing=false"}},
		{sim.Failing, 1, 1, []string{"errors  0-0 ongoing=false", "errors replica-1 0-1 ongoing=true"}},
		{sim.Failing, 1, 0.25, []string{"errors  0-1 ongoing=true"}},
		{sim.SlowTransfer, 50, 1, []string{"kv_transfer  0-0 ongoing=false"}},
		{sim.SlowTransfer, 50, 50, []string{"kv_transfer  0-1 ongoing=true"}},
	} {
		config := sim.Config{Replicas: make([]sim.Replica, 40), Rate: 0.2, LongRun: sim.LongRun{Length: 40 * time.Minute}}
		if c.kind == sim.SlowTransfer {
			config.Producer = sim.Disaggregated
		}
		for i := range config.Replicas {
			config.Faults = append(config.Faults, sim.Fault{Kind: c.kind, Replica: i, From: 5 * time.Minute, To: 15 * time.Minute, Factor: c.all})
		}
		config.Faults = append(config.Faults, sim.Fault{Kind: c.kind, Replica: 1, From: 15 * time.Minute, To: time.Hour, Factor: c.lasted})
		if got := describeFindings(sim.Table(config)); !slices.Equal(got, c.want) {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestARequestFromTheFarFutureFitsTheTimeline(t *testing.T) {
	for _, years := range []int{1, 150} {
		table := tableOf(slices.Repeat([]requests.Request{row(0, 0.01)}, 25)...)
		table.Requests[24].Arrival = recordtest.Epoch.AddDate(years, 0, 0).UnixNano()
		if r, _ := serving.Analyze(table, serving.Objectives{}); r.Timeline == nil || r.Timeline.Intervals[0].Start.IsZero() {
			t.Errorf("after %d years, the timeline is %+v", years, r.Timeline)
		}
	}
}
