package serving_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var about = cmpopts.EquateApprox(1e-5, 0)

func analyze(t *testing.T, store *recordtest.Store) (*serving.Report, finding.Diagnosis) {
	t.Helper()
	all, err := runs.All(t.Context(), store, dialect.Builtin())
	if err != nil {
		t.Fatal(err)
	}
	table, err := requests.Reduce(t.Context(), store, all[0], dialect.Builtin(), runs.Filter{})
	if err != nil {
		t.Fatal(err)
	}
	report, diagnosis := serving.Analyze(table, serving.Objectives{TTFT: time.Second})
	if _, err := json.Marshal([]any{report, diagnosis}); err != nil {
		t.Fatal(err)
	}
	return report, diagnosis
}

func simulate(t *testing.T, c sim.Config) (*serving.Report, finding.Diagnosis) {
	t.Helper()
	store := &recordtest.Store{}
	if err := sim.Run(t.Context(), c, store); err != nil {
		t.Fatal(err)
	}
	return analyze(t, store)
}

func TestFindings(t *testing.T) {
	fleet := func(second sim.Replica) []sim.Replica { return []sim.Replica{{}, second, {}} }
	midway := func(factor float64) sim.Spell { return sim.Spell{From: 0.4, To: 0.6, Factor: factor} }
	type want struct {
		// findings are kinds, each with its replica.
		findings []string
		// The window, if set, covers the middle fifth of the run.
		window        bool
		hint, verdict string
	}
	type testCase struct {
		config sim.Config
		want
	}
	cases := map[string]testCase{
		"a burst": {
			sim.Config{Replicas: fleet(sim.Replica{}), Burst: midway(12), MaxBatch: 12, Routing: sim.InTurn},
			want{findings: []string{"queueing "}},
		},
		"one replica queues, and is only busier": {
			sim.Config{Replicas: fleet(sim.Replica{Traffic: 3.5}), MaxBatch: 12},
			want{findings: []string{"queueing replica-1"}, hint: "replica-1 is busier", verdict: "busier"},
		},
		"one prefill server queues": {
			sim.Config{Producer: sim.Disaggregated, Replicas: make([]sim.Replica, 12), Prefills: []sim.Replica{{Traffic: 9, PromptLength: 2}, {}}},
			want{findings: []string{"queueing prefill-0"}},
		},
		"long prompts": {
			sim.Config{Replicas: fleet(sim.Replica{PromptLength: 3.5})},
			want{hint: "replica-1 drew longer prompts", verdict: "longer prompts"},
		},
		"another model": {
			sim.Config{Replicas: fleet(sim.Replica{Slowdown: 2, Model: "big"})}, want{hint: "speed of replica-1 was not compared"},
		},
		"slow for a while": {
			sim.Config{Replicas: fleet(sim.Replica{Throttled: sim.Spell{From: 0.7, To: 1, Factor: 2}})},
			want{findings: []string{"slow_replica replica-1"}, verdict: "slow"},
		},
		"slow transfers": {
			sim.Config{Producer: sim.Disaggregated, Replicas: fleet(sim.Replica{}), SlowTransfer: midway(40)},
			want{findings: []string{"kv_transfer "}, window: true},
		},
		"legs that cannot be joined": {
			sim.Config{Producer: sim.Disaggregated, Replicas: fleet(sim.Replica{}), Unjoined: true}, want{hint: "could not be joined"},
		},
		"slow transfers of legs that cannot be joined": {
			sim.Config{Producer: sim.Disaggregated, Replicas: fleet(sim.Replica{}), Unjoined: true, SlowTransfer: midway(40)},
			want{findings: []string{"kv_transfer "}, window: true},
		},
		"one of many replicas fails": {
			sim.Config{Producer: sim.Client, Replicas: append(make([]sim.Replica, 11), sim.Replica{Failing: midway(0.8)})},
			want{findings: []string{"errors replica-11"}, window: true},
		},
		"every replica fails": {
			sim.Config{Producer: sim.Client, Replicas: slices.Repeat([]sim.Replica{{Failing: midway(0.3)}}, 3)},
			want{findings: []string{"errors "}, window: true},
		},
		"a trickle of failures at a router": {
			sim.Config{Producer: sim.Disaggregated, Replicas: []sim.Replica{{Failing: sim.Spell{To: 1, Factor: 0.02}}}}, want{},
		},
		"a trickle of failures at a router that is not joined": {
			sim.Config{Producer: sim.Disaggregated, Unjoined: true, Replicas: []sim.Replica{{Failing: sim.Spell{To: 1, Factor: 0.02}}}}, want{},
		},
		"a trickle of failures in a long run": {
			sim.Config{Producer: sim.Client, Requests: 8000, Replicas: []sim.Replica{{Failing: sim.Spell{To: 1, Factor: 0.04}}}}, want{},
		},
	}
	for _, p := range sim.Producers {
		add := func(name string, second sim.Replica, w want) {
			cases[fmt.Sprint(p, " ", name)] = testCase{sim.Config{Producer: p, Replicas: fleet(second)}, w}
		}
		add("healthy", sim.Replica{}, want{})
		add("slow", sim.Replica{Slowdown: 1.3}, want{findings: []string{"slow_replica " + sim.ReplicaName(p, 1)}, verdict: "slow"})
		if p != sim.TensorRT && p != sim.VLLM {
			add("failing", sim.Replica{Failing: midway(0.7)}, want{findings: []string{"errors " + sim.ReplicaName(p, 1)}, window: true})
		}
	}

	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			c.config.Requests = max(c.config.Requests, 1200)
			report, d := simulate(t, c.config)
			if report.Requests != int64(c.config.Requests) {
				t.Errorf("%d requests, want %d", report.Requests, c.config.Requests)
			}
			var got []string
			for _, f := range d.Findings {
				got = append(got, fmt.Sprint(f.Kind, " ", f.Replica))
				if f.Summary == "" || len(f.Evidence) == 0 || f.Advice == "" || f.Kind != finding.Errors && f.CostSeconds <= 0 {
					t.Errorf("incomplete: %+v", f)
				}
				for i := 0; c.window && i < 2; i++ {
					if at := f.Window[i].Sub(recordtest.Epoch).Seconds() / report.Seconds; math.Abs(at-[]float64{0.4, 0.6}[i]) > 0.08 {
						t.Errorf("end %d of the window is at %.2f of the run", i, at)
					}
				}
			}
			if !slices.Equal(got, c.findings) {
				t.Errorf("found %+v, want %q", d.Findings, c.findings)
			}
			if !strings.Contains(strings.Join(d.Hints, "\n"), c.hint) {
				t.Errorf("no hint has %q: %q", c.hint, d.Hints)
			}
			if c.verdict != "" && !slices.ContainsFunc(report.Replicas, func(r serving.Replica) bool {
				return r.Replica == sim.ReplicaName(c.config.Producer, 1) && r.Verdict == c.verdict
			}) {
				t.Errorf("the second replica is not called %s", c.verdict)
			}
		})
	}
}

// A replica's cost is checked against the same simulation with the replica healthy.
func TestSlowReplicasCost(t *testing.T) {
	total := func(r *serving.Report) float64 { return r.E2E.Mean * float64(r.E2E.Count) }
	c := sim.Config{Requests: 4000, Replicas: make([]sim.Replica, 4), Rate: 0.5, Routing: sim.InTurn}
	healthy, _ := simulate(t, c)
	c.Replicas[0].Slowdown = 1.8
	slow, d := simulate(t, c)
	if want := total(slow) - total(healthy); len(d.Findings) != 1 || math.Abs(d.Findings[0].CostSeconds/want-1) > 0.15 {
		t.Errorf("found %+v, want a cost of %.0f s", d.Findings, want)
	}
}

// tableOf has one request a second, on one replica.
func tableOf(rows ...requests.Request) *requests.Table {
	t := &requests.Table{
		Replicas: []requests.Replica{{}, {Name: "a"}}, IDs: map[*requests.Request]requests.ID{},
		Models: []string{"", "small", "big"}, Finishes: []string{"", "stop"}, Errors: []string{"", "Timeout"},
	}
	for i := range rows {
		rows[i].Arrival = recordtest.Epoch.Add(time.Duration(i) * time.Second).UnixNano()
		rows[i].Replica = 1
		t.Requests = append(t.Requests, &rows[i])
		t.IDs[&rows[i]] = requests.ID{Request: fmt.Sprint("r", i)}
	}
	t.Replicas[1].Served[requests.Whole] = t.Requests
	return t
}

// row prefills for 0.1 s and makes 11 tokens.
func row(queue, tpot float32) requests.Request {
	return requests.Request{
		Queue: queue, Prefill: 0.1, TTFT: queue + 0.1, TPOT: tpot, E2E: queue + 0.1 + 10*tpot, Routing: unknown.Float32, KVTransfer: unknown.Float32,
		InputTokens: 100, OutputTokens: 11, Model: 1, Finish: 1,
	}
}

func untimed(cause requests.Label) requests.Request {
	return requests.Request{
		Queue: unknown.Float32, Prefill: unknown.Float32, TTFT: unknown.Float32, TPOT: unknown.Float32, E2E: unknown.Float32,
		Routing: unknown.Float32, KVTransfer: unknown.Float32,
		InputTokens: unknown.Int, OutputTokens: unknown.Int, Model: 2, Error: cause,
	}
}

func TestFiguresWorkedByHand(t *testing.T) {
	rows := slices.Repeat([]requests.Request{row(0, 0.09)}, 100)
	rows[10], rows[20], rows[30], rows[40] = row(5, 0.09), row(0, 0.2), untimed(1), untimed(0)
	r, _ := serving.Analyze(tableOf(rows...), serving.Objectives{TTFT: 500 * time.Millisecond, TPOT: 90 * time.Millisecond})

	check := func(name string, want, got any) {
		if diff := cmp.Diff(want, got, about); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	check("counts", []int64{100, 1, 9800, 1078}, []int64{r.Requests, r.Errors, r.InputTokens, r.OutputTokens})
	check("e2e", &stats.Dist{Count: 98, Mean: 104.1 / 98, P50: 1, P90: 1, P95: 1, P99: 6, Max: 6}, r.E2E)
	check("rates", []float64{100, 1, 10.78, 1.041}, []float64{r.Seconds, r.RequestsPerSecond, r.OutputTokensPerSecond, r.InFlight})
	check("kv_transfer", (*stats.Dist)(nil), r.KVTransfer)
	check("finish reasons", map[string]int64{"stop": 98}, r.FinishReasons)
	check("causes", []serving.Cause{{Cause: "Timeout", Count: 1, Example: &serving.Example{RequestID: "r30"}}}, r.Causes)
	check("models", []any{"small", int64(98), "big", int64(1)}, []any{r.Models[0].Model, r.Models[0].Requests, r.Models[1].Model, r.Models[1].Errors})
	check("goodput", &serving.Goodput{
		Objectives: map[string]float64{"ttft": 0.5, "tpot": 0.09}, Missed: map[string]int64{"ttft": 1, "tpot": 1},
		Met: 96, Unjudged: 1, Share: new(96.0 / 99), RequestsPerSecond: new(0.96),
	}, r.Goodput)
	check("tail", &serving.Tail{
		Median: serving.Breakdown{
			Requests: 96, Seconds: 1, Parts: map[string]float64{"queue": 0, "prefill": 0.1, "decode": 0.9}, InputTokens: 100, OutputTokens: 11,
		},
		Slowest: serving.Breakdown{
			Requests: 1, Seconds: 6, Parts: map[string]float64{"queue": 5, "prefill": 0.1, "decode": 0.9}, InputTokens: 100, OutputTokens: 11,
		},
		Part: "queue", Examples: []serving.Example{{RequestID: "r10", Replica: "a", Seconds: 6}},
	}, r.SlowestE2E)

	var arrived int64
	var tokens float64
	for _, interval := range r.Timeline.Intervals {
		arrived += interval.Requests
		tokens += interval.OutputTokensPerSecond * r.Timeline.IntervalSeconds
	}
	check("timeline", []float64{10, 100, 1078}, []float64{r.Timeline.IntervalSeconds, float64(arrived), tokens})
}

func TestGoodputIsUnknownWithoutTheFigures(t *testing.T) {
	r, d := serving.Analyze(tableOf(untimed(0), untimed(1)), serving.Objectives{TTFT: time.Second})
	if r.Goodput.Share != nil || !strings.Contains(strings.Join(d.Hints, ""), "Goodput leaves out 1 request") {
		t.Errorf("goodput is %+v, with the hints %q", r.Goodput, d.Hints)
	}
}

func TestPercentilesAgreeWithSorting(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for n, tolerance := range map[int]float64{1: 1e-6, 7: 1e-6, 5000: 1e-6, 1_005_000: 0.01} {
		distinct := make([]requests.Request, min(n, 5000))
		for i := range distinct {
			distinct[i] = untimed(0)
			distinct[i].E2E = float32(math.Exp(3 * rng.NormFloat64()))
		}
		table := tableOf(distinct...)
		table.Replicas[1].Served[requests.Whole] = nil
		table.Requests = make([]*requests.Request, n)
		for i := range n {
			table.Requests[i] = &distinct[i*len(distinct)/n]
		}
		values := make([]float64, len(distinct))
		for i := range values {
			values[i] = float64(distinct[i].E2E)
		}
		slices.Sort(values)
		at := func(percent int) float64 { return values[(len(values)*percent+99)/100-1] }
		r, _ := serving.Analyze(table, serving.Objectives{})
		want := []float64{at(50), at(90), at(95), at(99), at(100)}
		got := []float64{r.E2E.P50, r.E2E.P90, r.E2E.P95, r.E2E.P99, r.E2E.Max}
		if diff := cmp.Diff(want, got, cmpopts.EquateApprox(tolerance, 0)); diff != "" {
			t.Errorf("%d values: %s", n, diff)
		}
	}
}

// SGLang's transfer stage begins before the prefill does.
func TestWaitingForPrefillIsNoSlowTransfer(t *testing.T) {
	for prefill, findings := range map[float32]int{0.09: 0, 0.02: 1} {
		r := row(0, 0.01)
		r.Prefill = prefill
		r.KVTransfer = 0.095
		if _, d := serving.Analyze(tableOf(slices.Repeat([]requests.Request{r}, 50)...), serving.Objectives{}); len(d.Findings) != findings {
			t.Errorf("with %v s of prefill in 0.1 s, found %+v", prefill, d.Findings)
		}
	}
}

func TestHintsGiveTheSetting(t *testing.T) {
	span := recordtest.Span{Trace: 1, ID: 1, Name: "llm_request", End: time.Second, Attributes: recordtest.Attributes{
		"gen_ai.latency.time_to_first_token": 0.1, "gen_ai.latency.time_in_queue": 0.0, "gen_ai.usage.completion_tokens": 5,
	}}
	_, bare := analyze(t, recordtest.Load(recordtest.Spans(nil, span)))
	_, named := analyze(t, recordtest.Load(recordtest.Spans(recordtest.Attributes{
		"host.name": "h", "process.pid": 1, "gen_ai.request.model": "m",
	}, span)))
	for setting, helps := range map[string]bool{"service.instance.id=NAME": true, "gen_ai.request.model=NAME": true, "steplens gateway": false} {
		has := func(d finding.Diagnosis) bool { return strings.Contains(strings.Join(d.Hints, "\n"), setting) }
		if !has(bare) || has(named) == helps {
			t.Errorf("%s: the hints are %q without it, and %q with it", setting, bare.Hints, named.Hints)
		}
	}
}

// Values of any size and type, on enough replicas and requests for every analysis to run, must give valid JSON.
func TestOddValues(t *testing.T) {
	odd := []any{0, -1, 1, 100, 1e-40, 0.05, 3e7, 1e300, -7.5, math.NaN(), math.Inf(1), math.MaxInt32, math.MaxInt64, "x", "", true, []string{"a"}}
	keys := []string{
		"latency.time_to_first_token", "latency.e2e", "latency.time_in_queue", "latency.kv_cache_transfer_time", "latency.time_per_output_token",
		"usage.input_tokens", "usage.output_tokens", "response.finish_reasons",
	}
	for seed := range uint64(18) {
		rng := rand.New(rand.NewPCG(seed, 3))
		var input []recordtest.Span
		for i := range 200 {
			s := recordtest.Span{Trace: 1, ID: uint64(i + 1), Name: "llm_request", Attributes: recordtest.Attributes{}}
			s.Start = time.Duration(rng.Int64N(int64([]time.Duration{1, time.Minute, 150 * 365 * 24 * time.Hour}[seed%3])))
			s.End = s.Start + time.Duration(rng.IntN(2))*time.Second
			for _, key := range keys {
				s.Attributes["gen_ai."+key] = odd[rng.IntN(len(odd)>>(seed%2))]
			}
			input = append(input, s)
		}
		r, _ := analyze(t, recordtest.Load(
			recordtest.Spans(recordtest.Attributes{"service.instance.id": "a"}, input[:100]...),
			recordtest.Spans(recordtest.Attributes{"service.instance.id": "b"}, input[100:]...)))
		if r.Requests != 200 {
			t.Errorf("seed %d: %d requests, want 200", seed, r.Requests)
		}
	}
}

func TestObjectives(t *testing.T) {
	var o serving.Objectives
	if err := o.Set("TTFT=500ms, tpot = 0.05s"); err != nil || o.String() != "ttft=500ms,tpot=50ms" {
		t.Errorf("got %s, %v", &o, err)
	}
	for _, bad := range []string{"", "ttft", "ttft=5", "ttft=0s", "tpot=-1s", "e2e=1s,itl=1s"} {
		if err := o.Set(bad); err == nil || o.E2E != 0 {
			t.Errorf("%q gave %s, %v", bad, &o, err)
		}
	}
}

func BenchmarkAnalyze(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 1))
	rows := make([]requests.Request, 1_000_000)
	for i := range rows {
		rows[i] = row(0.01*float32(rng.ExpFloat64()), 0.02+0.01*rng.Float32())
		rows[i].Model += requests.Label(i % 2)
	}
	table := tableOf(rows...)
	for b.Loop() {
		serving.Analyze(table, serving.Objectives{})
	}
}
