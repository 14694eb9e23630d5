package training_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// hooked is a job with our own names, whose all-reduce is the last child of
// backward. Rank 2 takes half a second longer in forward from step 4 on. With
// device times, the host runs ahead and every rank's host spans are alike.
func hooked(resource func(rank int) recordtest.Attributes, onDevice bool) (requests []record.Request) {
	for rank := range 4 {
		var spans []recordtest.Span
		now := 0.0
		for step := range 12 {
			own, wait := 0.25, 0.05
			if step >= 4 && rank == 2 {
				own += 0.5
			} else if step >= 4 {
				wait += 0.5
			}
			end := now + own + 0.5 + wait + 0.2
			phases := []recordtest.Span{span("forward", now, now+own), span("backward", now+own, end-0.2), span("all_reduce", end-0.2-wait, end-0.2)}
			for i, host := range [][2]float64{{0, 0.01}, {0.01, 0.03}, {0.029, 0.03}} {
				if seconds := (phases[i].End - phases[i].Start).Seconds(); onDevice {
					phases[i] = span(phases[i].Name, now+host[0], now+host[1])
					phases[i].Attributes = recordtest.Attributes{"steplens.device.duration_seconds": seconds}
				}
			}
			spans = append(append(spans, phases...), numbered(span("step", now, end), step))
			now = end
		}
		requests = append(requests, recordtest.Spans(resource(rank), spans...))
	}
	return requests
}

func ranked(rank int) recordtest.Attributes {
	return recordtest.Attributes{"run.id": "r", "dl.rank": rank, "dl.world_size": 4, "host.name": fmt.Sprint("node-", rank/2)}
}

func TestReportByHand(t *testing.T) {
	for _, onDevice := range []bool{false, true} {
		r, diagnosis := analyze(t, recordtest.Load(hooked(ranked, onDevice)...), runs.Filter{})
		expect(t, diagnosis, want{finding.Straggler, on(2), "node-1", "forward", stepRange(4, 11), 4})
		f := diagnosis.Findings[0]
		got := append([]string{f.Summary}, f.Evidence...)
		if wanted := []string{
			"Rank 2 (node-1) kept the others waiting and cost 4 s, 25% of the run.",
			"In steps 4-11, forward took it 750 ms a step, and its 3 peers 250 ms.",
			"The others waited 500 ms longer in all_reduce.",
			"Without it a step would take 1 s on average, not 1.5 s.",
		}; !slices.Equal(got, wanted) || len(diagnosis.Hints) != 1 {
			t.Errorf("got %q, and hints %q", got, diagnosis.Hints)
		}
		expectHint(t, diagnosis, "do not say what 15% of the time in steps is")
		expectParts(t, r, parts{budget.Forward: 7, budget.Backward: 6, budget.Communication: 0.6, budget.Unknown: 2.4})
		near := func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }
		if r.Ranks != 4 || r.Hosts != 2 || r.Steps != 12 || r.StepSeconds.Count != 48 || !near(r.StepSeconds.P50, 1.5) ||
			!near(r.Phases["backward"].Max, 1.05) || !near(r.Goodput.Total, 16) || !slices.Equal(r.Waits, []string{"all_reduce"}) {
			t.Errorf("got %+v", r)
		}
		// The straggler has been repaired by now, which the layout must not show.
		if leads := r.Layout.Measure("", true); !r.Layout.Ranks[2].Compared || !near(float64(leads[2][10])/r.Layout.MedianSeconds, 1.0/3) {
			t.Errorf("got the leads %v", leads)
		}
		series := r.Layout.Series()
		i := slices.IndexFunc(series, func(s stats.Series) bool { return s.Name == "phase forward" })
		if series[0].Name != "step" || !near(series[0].Seconds[0], 1) || !near(series[i].Seconds[10], 0.375) {
			t.Errorf("got the series %+v", series)
		}
	}
}

func TestTwoRecordsOfEachRankAreNoRestart(t *testing.T) {
	again := hooked(func(rank int) recordtest.Attributes {
		resource := ranked(rank)
		resource["service.name"] = "second"
		return resource
	}, false)
	r, diagnosis := analyze(t, recordtest.Load(append(hooked(ranked, false), again...)...), runs.Filter{})
	expect(t, diagnosis, straggler(on(2), "forward", 4, 11, 4)...)
	if r.StepSeconds.Count != 48 {
		t.Errorf("%d steps in the distribution", r.StepSeconds.Count)
	}
}

func TestProcessesWithoutRanksAreNotCompared(t *testing.T) {
	r, diagnosis := analyze(t, recordtest.Load(hooked(func(rank int) recordtest.Attributes {
		return recordtest.Attributes{"run.id": "r", "process.pid": rank}
	}, false)...), runs.Filter{Steps: stepRange(5, 11)})
	expect(t, diagnosis)
	expectHint(t, diagnosis, "dl.rank")
	if r.Ranks != 4 {
		t.Errorf("%d ranks", r.Ranks)
	}
}

func TestDefaultsOfNemoLens(t *testing.T) {
	resource := recordtest.Attributes{"nemo.run.id": "r", "dl.rank": 3, "dl.world_size": 4}
	r, diagnosis := analyze(t, recordtest.Load(recordtest.Spans(resource, span("train", 0, 100), span("checkpoint", 50, 75))), runs.Filter{})
	expect(t, diagnosis, want{kind: finding.Checkpoint, cost: 25})
	expectHint(t, diagnosis, "NEMO_LENS_EXPORT_STRATEGY=all_ranks")
	expectHint(t, diagnosis, "NEMO_LENS_SPAN_GROUPS=per_step")
	text, _ := json.Marshal(r)
	if want := `{"ranks":1,"world_size":4,"phases":{"checkpoint":{"count":1,"mean":25,"p50":25,"p90":25,"p95":25,"p99":25,"max":25}},` +
		`"goodput":{"total_seconds":100,"checkpoint_seconds":25,"other_seconds":75}}`; string(text) != want {
		t.Errorf("got %s", text)
	}
}

func TestRanksThatLostSomeSteps(t *testing.T) {
	var requests []record.Request
	for rank := range 4 {
		var spans []recordtest.Span
		for step := range 40 {
			at, own := float64(step), 0.5
			if rank == 1 && step >= 10 {
				own = 0.8
			}
			if step/4 != 2*rank+1 {
				spans = append(spans, numbered(span("step", at, at+1), step), span("forward", at, at+own), span("all_reduce", at+own, at+1))
			}
		}
		requests = append(requests, recordtest.Spans(ranked(rank), spans...))
	}
	_, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{})
	expect(t, diagnosis, straggler(on(1), "forward", 10, 39, 26*0.3)...)
}

// In a profiler's trace the wait is sometimes in no span of its own.
func TestWaitThatMovesBetweenSpans(t *testing.T) {
	for slower, wants := range map[float64][]want{0: nil, 0.4: straggler(on(1), "forward", 0, 11, 11*0.4)} {
		var requests []record.Request
		for rank := range 2 {
			var spans []recordtest.Span
			for step := range 12 {
				at := float64(step)
				own := 0.3 + slower*float64(rank)
				spans = append(spans, numbered(span("step", at, at+1), step), span("forward", at, at+own))
				if rank == 1 || step%4 != 3 {
					spans = append(spans, span("all_reduce", at+own, at+1))
				}
			}
			requests = append(requests, recordtest.Spans(ranked(rank), spans...))
		}
		_, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{})
		expect(t, diagnosis, wants...)
	}
}

func TestTwoStepsAreTooFewForAFinding(t *testing.T) {
	job := sim.Job{Ranks: 4, Stages: 2, Steps: 3}
	job.Faults = []sim.Fault{sim.HeavyStage(job, 1, 0.5), sim.Delay(sim.Where{Phases: in(sim.Data)}, 0.5)}
	_, diagnosis := simulate(t, job)
	expect(t, diagnosis)
	expectHint(t, diagnosis, "too few steps")
}

func TestOneSlowRankAmongThousands(t *testing.T) {
	_, diagnosis := simulate(t, sim.Job{
		Ranks: 2048, Steps: 12, RanksPerHost: 8, Tracing: sim.Tracing{WaitIn: sim.Optimizer},
		Faults: []sim.Fault{sim.Slow(sim.Where{Ranks: on(1777), Phases: in(sim.Forward)}, 0.5)},
	})
	expect(t, diagnosis, want{kind: finding.Straggler, ranks: on(1777), host: "node-222", phase: sim.Forward.Name()})
}

// garbage is telemetry with the right names and nothing else right.
func garbage(random *rand.Rand) (requests []record.Request) {
	names := []string{
		"step", "step", "step", "train.step", "train", "startup", "checkpoint", "evaluate",
		"data_load", "forward", "backward", "forward_backward", "all_reduce", "p2p", "gc", "",
	}
	values := []any{0, 1, 2, 4, -1, math.MaxInt32, math.MaxInt64, "3", "x", true, 1e300, math.Inf(1), 0.5, []string{"1"}}
	some := func(keys ...string) recordtest.Attributes {
		attributes := recordtest.Attributes{}
		for _, key := range keys {
			if random.IntN(3) == 0 {
				attributes[key] = values[random.IntN(len(values))]
			}
		}
		return attributes
	}
	unit := []time.Duration{0, 1, time.Millisecond, time.Second, 24 * time.Hour}[random.IntN(5)]
	wild := random.IntN(3)
	for rank := range 1 + random.IntN(6) {
		resource := some("dl.world_size", "process.pid", "dl.pipeline_parallel.size", "dl.pipeline_parallel.rank", "dl.tensor_parallel.size")
		resource["host.name"] = []string{"", "a", "b"}[random.IntN(3)]
		resource["run.id"], resource["dl.rank"] = "r", rank
		if wild == 2 {
			resource["dl.rank"] = values[random.IntN(len(values))]
		}
		var spans []recordtest.Span
		for step := range random.IntN(30) {
			at := time.Duration(10*step) * unit
			spans = append(spans, numbered(recordtest.Span{Trace: 1, ID: 1, Name: "step", Start: at, End: at + 9*unit}, step))
			for range random.IntN(8) {
				s := recordtest.Span{
					Trace: 1, ID: 1, Parent: 1, Name: names[4-2*wild+random.IntN(len(names)-4+2*wild)],
					Start: at + time.Duration(random.IntN(10))*unit,
				}
				s.End = s.Start + time.Duration(random.IntN(4+8*wild)-1)*unit
				if wild > 0 {
					s.Attributes = some("dl.iteration", "steplens.device.duration_seconds", "nemo.span.truncated", "dl.rank")
				}
				spans = append(spans, s)
			}
		}
		open := some("dl.iteration", "code.stacktrace")
		open["steplens.span.name"] = names[random.IntN(len(names))]
		open["steplens.span.start_unix_nano"] = recordtest.Epoch.Add(time.Duration(random.IntN(400)) * unit).UnixNano()
		requests = append(requests, recordtest.Spans(resource, append(spans, span("train", 0, 0))...))
		if random.IntN(2) == 0 {
			requests = append(requests, recordtest.Gauge(resource, "otel.sdk.span.live", 900*unit, float64(random.IntN(3))),
				recordtest.Logs(resource, recordtest.Event{Name: "steplens.span.open", At: 800 * unit, Attributes: open}))
		}
	}
	return requests
}

func TestGarbageGivesSaneFigures(t *testing.T) {
	for seed := range 150 * *seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		filter := []runs.Filter{{}, {}, {Steps: stepRange(3, 20)}, {LatestStep: true}}[random.IntN(4)]
		_, diagnosis := analyze(t, recordtest.Load(garbage(random)...), filter)
		for _, f := range diagnosis.Findings {
			if f.CostSeconds < 0 || f.Steps != nil && f.Steps[0] > f.Steps[1] || slices.Contains(f.Ranks, unknown.Int) {
				t.Errorf("seed %d: %+v", seed, f)
			}
		}
	}
}

func BenchmarkReduceAndAnalyze(b *testing.B) {
	for _, size := range [][2]int{{128, 1000}, {1024, 100}, {1024, 1000}, {16384, 60}, {2, 50_000}} {
		b.Run(fmt.Sprintf("%d ranks, %d steps", size[0], size[1]), func(b *testing.B) {
			source := sim.New(sim.Job{Ranks: size[0], Steps: size[1], RanksPerHost: 8}).Source()
			b.ReportAllocs()
			for b.Loop() {
				reportOn(b, source, runs.Filter{})
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size[0]*size[1]*10), "ns/span")
		})
	}
}
