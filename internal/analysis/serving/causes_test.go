package serving_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit/sim/enginesim"
)

type phase = enginesim.Phase

func build(t *testing.T, limits serving.Objectives, all ...record.Request) *report.Run {
	t.Helper()
	source := recordtest.Load(all...)
	found, err := runs.All(t.Context(), source, dialect.Builtin())
	if err != nil || len(found) != 1 {
		t.Fatalf("%d runs, %v", len(found), err)
	}
	r, err := report.Build(t.Context(), source, found[0], report.Options{Dialect: dialect.Builtin(), Objectives: limits})
	if err == nil {
		_, err = json.Marshal(r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// sources has what a server can send.
var sources = map[string]func(*enginesim.Server) []record.Request{
	"spans":   func(s *enginesim.Server) []record.Request { return []record.Request{s.Spans(1)} },
	"metrics": func(s *enginesim.Server) []record.Request { return s.Metrics("host:8000") },
	"both":    func(s *enginesim.Server) []record.Request { return append(s.Metrics("host:8000"), s.Spans(1)) },
	"sampled": func(s *enginesim.Server) []record.Request { return append(s.Metrics("host:8000"), s.Spans(10)) },
}

// accusations writes each finding's kind, cause and limit.
func accusations(r *report.Run) string {
	var all []string
	for _, f := range r.Findings {
		all = append(all, strings.Join(strings.Fields(fmt.Sprint(f.Kind, " ", f.Cause, " ", f.Limit)), " "))
	}
	slices.Sort(all)
	return strings.Join(all, ", ")
}

func wantNear(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if !(math.Abs(got-want) <= share*want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// between puts a fault between two calms.
func between(rate float64, fault phase) []phase {
	fault.Seconds = 40
	if fault.Rate == 0 {
		fault.Rate = rate
	}
	return []phase{{Seconds: 90, Rate: rate}, fault, {Seconds: 90, Rate: rate}}
}

func TestEachCauseIsNamedFromEachSource(t *testing.T) {
	for name, c := range map[string]struct {
		config enginesim.Config
		// fromSpans is what spans alone can tell, if that is less.
		want, fromSpans string
	}{
		"healthy":                {config: enginesim.Config{Sequences: 24, Phases: between(9, phase{})}},
		"busier, with room":      {config: enginesim.Config{Phases: between(4, phase{Rate: 18})}},
		"a batch clears at once": {config: enginesim.Config{Budget: 2048, Phases: between(4, phase{Batch: 25})}},
		"readers stop":           {config: enginesim.Config{Phases: between(6, phase{Quits: 0.5})}},
		"sequences":              {config: enginesim.Config{Sequences: 12, Phases: between(4, phase{Rate: 15})}, want: "queueing arrivals sequences"},
		"the KV cache":           {config: enginesim.Config{KVTokens: 6000, Phases: between(4, phase{Rate: 15})}, want: "queueing arrivals kv_cache"},
		"the token budget":       {config: enginesim.Config{Budget: 64, Phases: between(2, phase{Rate: 14})}, want: "queueing arrivals prefill"},
		"long prompts":           {config: enginesim.Config{Phases: between(6, phase{Long: 0.07})}, want: "queueing long_prompts prefill"},
		"the prefix cache": {
			config: enginesim.Config{Prefix: 4000, Phases: between(5, phase{Misses: 1})}, want: "queueing prefix_cache prefill",
			fromSpans: "queueing prefill",
		},
		"a slower GPU": {config: enginesim.Config{Sequences: 12, Phases: between(6, phase{Slower: 3})}, want: "queueing slower sequences"},
		"clients give up": {
			config: enginesim.Config{Sequences: 12, Phases: between(4, phase{Rate: 25, Patience: 4})},
			want:   "abandoned, queueing arrivals sequences", fromSpans: "queueing",
		},
		"long answers": {
			config: enginesim.Config{
				Sequences: 48, Answer: 1200, Phases: []phase{{Seconds: 200, Rate: 1}, {Seconds: 80, Rate: 5}, {Seconds: 400, Rate: 1}},
			}, want: "queueing arrivals sequences",
		},
		"the front end": {config: enginesim.Config{Phases: between(6, phase{Front: 2})}, want: "front_end"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(seeds) {
				c.config.Seed = seed
				server := enginesim.Run(c.config)
				for source, of := range sources {
					r := build(t, serving.Objectives{}, of(server)...)
					want := c.want
					if source == "spans" && c.fromSpans != "" {
						want = c.fromSpans
					}
					if want == "queueing" && len(r.Findings) == 1 && r.Findings[0].Cause == finding.CauseArrivals {
						want += " arrivals" // The spans that are left may be enough to show it.
					}
					if got := accusations(r); got != want {
						t.Errorf("seed %d, from %s: got %q, want %q", seed, source, got, want)
					} else if source != "spans" {
						wantNear(t, source+"' requests", float64(r.Serving.Requests), float64(server.Answered+server.Left), 0.01)
					}
					if strings.HasPrefix(c.want, "queueing arrivals") && len(r.Findings) == 1 {
						wantNear(t, source+"' cost", r.Findings[0].CostSeconds, server.Waited, 0.1)
					}
				}
			}
		})
	}
}

const seeds = 3

func TestEstimatesAreNearTheSpansFigures(t *testing.T) {
	server := enginesim.Run(enginesim.Config{Sequences: 12, Phases: between(4, phase{Rate: 15})})
	exact := build(t, serving.Objectives{TTFT: time.Second}, server.Spans(1)).Serving
	estimated := build(t, serving.Objectives{TTFT: time.Second}, server.Metrics("a")...).Serving
	if exact.Estimated || !estimated.Estimated {
		t.Error("only figures from metrics are estimates")
	}
	wantNear(t, "the mean TTFT", estimated.TTFT.Mean, exact.TTFT.Mean, 0.001)
	wantNear(t, "the 95th percentile of e2e", estimated.E2E.P95, exact.E2E.P95, 0.1)
	wantNear(t, "the median TPOT", estimated.TPOT.P50, exact.TPOT.P50, 0.1)
	wantNear(t, "goodput", *estimated.Goodput.Share, *exact.Goodput.Share, 0.05)
}

func TestASlowEngineIsToldFromABusyOne(t *testing.T) {
	for last, slow := range map[phase]bool{{Rate: 6}: false, {Rate: 20}: false, {Rate: 6, Slower: 1.8}: true} {
		last.Seconds = 200
		var metrics, spans []record.Request
		for i, s := range threeServers(last) {
			metrics = append(metrics, s.Metrics(fmt.Sprint("host:800", i))...)
			spans = append(spans, s.Spans(1))
		}
		for replica, r := range map[string]*report.Run{
			"host:8002": build(t, serving.Objectives{}, metrics...), "gpu-2": build(t, serving.Objectives{}, append(spans, metrics...)...),
		} {
			if slow != (len(r.Findings) == 1) || len(r.Serving.Replicas) != 3 ||
				slow && (r.Findings[0].Kind != finding.SlowReplica || r.Findings[0].Replica != replica) {
				t.Errorf("%+v gave %d replicas and %+v", last, len(r.Serving.Replicas), r.Findings)
			}
		}
	}
}

func TestMissedLimitsAreAFindingUnlessAnotherExplainsThem(t *testing.T) {
	calm := enginesim.Run(enginesim.Config{Phases: between(4, phase{})})
	queued := enginesim.Run(enginesim.Config{Sequences: 12, Phases: between(4, phase{Rate: 15})})
	for source, of := range sources {
		for _, c := range []struct {
			server *enginesim.Server
			limits serving.Objectives
			want   string
		}{
			{calm, serving.Objectives{TTFT: time.Second, E2E: 5 * time.Second}, ""},
			{calm, serving.Objectives{TPOT: 10 * time.Millisecond}, "slo"},
			{queued, serving.Objectives{TTFT: time.Second}, "queueing arrivals sequences"},
		} {
			if got := accusations(build(t, c.limits, of(c.server)...)); got != c.want {
				t.Errorf("from %s, with %v: got %q, want %q", source, c.limits, got, c.want)
			}
		}
	}
}

func TestCapacityIsWhatASweepShowed(t *testing.T) {
	config := enginesim.Config{Sequences: 12, Phases: []phase{{Seconds: 200, Rate: 40}}}
	flooded := enginesim.Run(config)
	limit := float64(flooded.Answered) / build(t, serving.Objectives{}, flooded.Spans(1)).Serving.Seconds
	sweep := func(shares ...float64) *enginesim.Server {
		config.Phases = nil
		for _, share := range shares {
			config.Phases = append(config.Phases, phase{Seconds: 60, Rate: share * limit})
		}
		return enginesim.Run(config)
	}
	for source, of := range sources {
		c := build(t, serving.Objectives{TTFT: time.Second}, of(sweep(0.25, 0.5, 0.75, 1.3, 1.8))...).Serving.Capacity
		wantNear(t, source+"' saturated rate", c.Saturated, limit, 0.05)
		wantNear(t, source+"' highest good rate", c.HighestMet, 0.75*limit, 0.15)
		wantNear(t, source+"' peak", c.Peak, 1.8*limit, 0.1)
		if c.ReplicasNeeded != 3 {
			t.Errorf("from %s: %+v", source, c)
		}
		// Nothing is said of loads that were not seen.
		c = build(t, serving.Objectives{}, of(sweep(0.25, 0.5))...).Serving.Capacity
		if c.Saturated != 0 || c.ReplicasNeeded != 0 || c.HighestMet > 0.6*limit {
			t.Errorf("from %s: %+v", source, c)
		}
	}
}

func TestOnlyTheRequestsThatWaitedAreMarked(t *testing.T) {
	r := build(t, serving.Objectives{}, enginesim.Run(enginesim.Config{Phases: between(6, phase{Long: 0.07})}).Spans(1))
	concerns := r.Serving.Concerns(r.Findings...)
	marked := 0
	for _, row := range r.Serving.Table.Requests {
		if concerns(row) {
			marked++
		}
	}
	if want := fmt.Sprintf("%d requests on gpu-0 queued", marked); len(r.Findings) != 1 || !strings.HasPrefix(r.Findings[0].Summary, want) {
		t.Errorf("%d are marked for %+v", marked, r.Findings)
	}
}

func TestSlowFirstTokensWithoutAWaitAreAHint(t *testing.T) {
	for misses, hinted := range map[float64]bool{0: false, 1: true} {
		server := enginesim.Run(enginesim.Config{Prefix: 5000, Even: true, Phases: between(1, phase{Misses: misses})})
		r := build(t, serving.Objectives{}, server.Metrics("a")...)
		if len(r.Findings) > 0 || strings.Contains(fmt.Sprint(r.Hints), "few requests were seen to wait") != hinted {
			t.Errorf("with %v misses: %+v and %q", misses, r.Findings, r.Hints)
		}
	}
}
