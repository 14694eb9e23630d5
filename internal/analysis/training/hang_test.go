package training_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// stuck is a job that sticks in about its third second, and is killed half a minute later.
func stuck(job sim.Job, at sim.Site) sim.Job {
	job.Steps, job.KillAt, job.Wake, job.Tracing.SkewedClocks = 14, 35, 0.002, true
	job.Faults = []sim.Fault{sim.Stick(at)}
	return job
}

func hang(ranks []int, phase string, step int64) want {
	return want{kind: finding.Hang, ranks: ranks, phase: phase, steps: stepRange(step, step)}
}

func TestHangAtEachPlace(t *testing.T) {
	sites := []sim.Site{
		{Phase: sim.Data}, {Phase: sim.Forward}, {Phase: sim.Forward, Microbatch: 1}, {Phase: sim.Backward}, {Phase: sim.Backward, Microbatch: 1},
	}
	for n, tracing := range []sim.Tracing{{}, {WaitIn: sim.Optimizer}, {OpenSpans: true, NoMetrics: true}} {
		for _, job := range []sim.Job{{Ranks: 2}, {Ranks: 4, Stages: 2}, {Ranks: 3, Stages: 3}} {
			for rank := range job.Ranks {
				for _, at := range sites {
					at.Rank, at.Step, job.Tracing = rank, 10, tracing
					t.Run(fmt.Sprintf("%+v of %d ranks in %d stages, tracing %d", at, job.Ranks, job.Stages, n), func(t *testing.T) {
						_, diagnosis := simulate(t, stuck(job, at))
						expect(t, diagnosis, hang(on(rank), at.Phase.Name(), 10))
					})
				}
			}
		}
	}
}

func TestHangs(t *testing.T) {
	events := sim.Tracing{OpenSpans: true}
	for name, c := range map[string]struct {
		job  sim.Job
		at   sim.Site
		want want
	}{
		"in the optimizer, a step behind": {sim.Job{Ranks: 4}, sim.Site{Rank: 2, Phase: sim.Optimizer}, hang(on(2), sim.Optimizer.Name(), 10)},
		"between steps":                   {sim.Job{Ranks: 4}, sim.Site{Rank: 0, Phase: sim.Log}, hang(on(0), sim.Log.Name(), 11)},
		"in the network": {
			sim.Job{Ranks: 4}, sim.Site{Rank: sim.AllRanks, Phase: sim.Collective}, hang(nil, sim.Collective.Name(), 10),
		},
		"in the network, reported": {
			sim.Job{Ranks: 4, Tracing: events}, sim.Site{Rank: sim.AllRanks, Phase: sim.Collective}, hang(nil, sim.Collective.Name(), 10),
		},
		"alone, reported": {sim.Job{Ranks: 1, Tracing: events}, sim.Site{Phase: sim.Backward}, hang(on(0), sim.Backward.Name(), 10)},
		"a rank that does not export": {
			sim.Job{Ranks: 4, Tracing: sim.Tracing{EveryRank: 2}}, sim.Site{Rank: 1, Phase: sim.Forward}, hang(nil, "", 10),
		},
		"one span for all passes": {
			sim.Job{Ranks: 4, Tracing: sim.Tracing{Detail: sim.AllPasses}}, sim.Site{Rank: 1, Phase: sim.Forward}, hang(on(1), "", 10),
		},
		"wait in backward": {
			sim.Job{Ranks: 4, Tracing: sim.Tracing{WaitIn: sim.Backward}},
			sim.Site{Rank: 1, Phase: sim.Forward, Microbatch: 1}, hang(on(1), sim.Forward.Name(), 10),
		},
		"a tensor group": {
			sim.Job{Ranks: 8, TensorSize: 2}, sim.Site{Rank: 5, Phase: sim.Forward}, hang(on(4, 5), sim.Forward.Name(), 10),
		},
		"in a second save": {
			sim.Job{Ranks: 4, SaveEvery: 1, SaveSeconds: 0.01}, sim.Site{Rank: 3, Phase: sim.Save}, want{kind: finding.Hang, ranks: on(3)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.at.Step = 10
			_, diagnosis := simulate(t, stuck(c.job, c.at))
			expect(t, diagnosis, c.want)
		})
	}
}

func TestHangShowsEachPlaceWithItsStack(t *testing.T) {
	_, diagnosis := simulate(t, stuck(sim.Job{Ranks: 8, Tracing: sim.Tracing{OpenSpans: true}}, sim.Site{Rank: 6, Step: 10, Phase: sim.Forward}))
	want := "Rank 6: in megatron.microbatch.forward of step 10, at\nFile \"train.py\", line 12, in train|" +
		"Ranks 0-5 and 7: in megatron.grad_sync.finish of step 10, at\nFile \"train.py\", line 10, in train"
	if len(diagnosis.Findings) != 1 || strings.Join(diagnosis.Findings[0].Evidence, "|") != want || diagnosis.Findings[0].Host != "node-1" {
		t.Errorf("got %+v", diagnosis.Findings)
	}
}

func TestAHangLastsFromItsLastSpanToItsLastSignOfLife(t *testing.T) {
	job := stuck(sim.Job{Ranks: 2}, sim.Site{Rank: 1, Step: 10, Phase: sim.Forward})
	job.Tracing.SkewedClocks = false
	_, diagnosis := simulate(t, job)
	expect(t, diagnosis, hang(on(1), sim.Forward.Name(), 10))
	// Start-up, warm-up and ten steps take 3.2 s, and the last metrics are sent at 30 s.
	f := diagnosis.Findings[0]
	if began, ended := f.Began.Sub(recordtest.Epoch).Seconds(), f.Ended.Sub(recordtest.Epoch).Seconds(); began < 3 || began > 3.5 || ended != 30 {
		t.Errorf("from %g s to %g s", began, ended)
	}
}

func TestNoHang(t *testing.T) {
	events := sim.Tracing{OpenSpans: true}
	long := func(phase sim.Phase, step int) []sim.Fault {
		return []sim.Fault{sim.Delay(sim.Where{Ranks: on(1), Phases: in(phase), From: step, To: step}, 25)}
	}
	for name, c := range map[string]struct {
		job  sim.Job
		hint string
	}{
		"killed while healthy":         {job: sim.Job{Steps: 60, KillAt: 11}},
		"killed in a pipeline":         {job: sim.Job{Steps: 60, Stages: 2, KillAt: 11, Tracing: events}},
		"stuck, but with no sign":      {job: stuck(sim.Job{Tracing: sim.Tracing{NoMetrics: true}}, sim.Site{Step: 10, Phase: sim.Forward})},
		"lingering after the last one": {job: sim.Job{Steps: 10, KillAt: 45, Tracing: events}},
		"a long span that ended":       {job: sim.Job{Steps: 10, KillAt: 55, Faults: long(sim.Forward, 5), Tracing: events}},
		"a long first step":            {stuck(sim.Job{Tracing: events}, sim.Site{Phase: sim.Forward}), "starting"},
		"a long first save":            {stuck(sim.Job{SaveEvery: 10, Tracing: events}, sim.Site{Step: 9, Phase: sim.Save}), "first checkpoint"},
		"a save as long as the last":   {job: sim.Job{Steps: 30, SaveEvery: 10, SaveSeconds: 25, KillAt: 52, Tracing: events}},
	} {
		t.Run(name, func(t *testing.T) {
			c.job.Ranks = 4
			_, diagnosis := simulate(t, c.job)
			for _, f := range diagnosis.Findings {
				if f.Kind == finding.Hang {
					t.Errorf("got %+v", f)
				}
			}
			if c.hint != "" {
				expectHint(t, diagnosis, c.hint)
			}
		})
	}
}

// byHand is a job of three ranks that finish five one-second steps. Sixth gives each rank's spans of the next.
func byHand(sixth func(rank int) (spans []recordtest.Span, open float64)) *recordtest.Store {
	var requests []record.Request
	for rank := range 3 {
		resource := recordtest.Attributes{"run.id": "r", "dl.rank": rank}
		spans, open := sixth(rank)
		for step := range 5 {
			at := float64(step)
			spans = append(spans, span("forward", at, at+0.5), span("all_reduce", at+0.6, at+0.9), numbered(span("step", at, at+1), step))
		}
		requests = append(requests, recordtest.Spans(resource, spans...), recordtest.Gauge(resource, "otel.sdk.span.live", 30*time.Second, open))
	}
	return recordtest.Load(requests...)
}

func TestHangsByHand(t *testing.T) {
	forward := span("forward", 5, 5.5)
	truncated := span("forward", 5, 29)
	truncated.Attributes = recordtest.Attributes{"nemo.span.truncated": true}
	parts := []recordtest.Span{span("checkpoint.save.state", 5, 5.1), span("checkpoint.save.write", 5.1, 5.5)}
	for name, c := range map[string]struct {
		culprit, others         []recordtest.Span
		culpritOpen, othersOpen float64
		phase                   string
	}{
		"just before the collective": {[]recordtest.Span{forward}, []recordtest.Span{forward}, 1, 2, ""},
		"truncated at shutdown":      {[]recordtest.Span{truncated}, []recordtest.Span{forward}, 0, 2, "forward"},
		"the others time out": {
			nil, []recordtest.Span{forward, span("all_reduce", 5.6, 29), numbered(span("step", 5, 29), 5)}, 2, 0, "forward",
		},
		"in its part of a first save": {parts[:1], parts, 2, 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, diagnosis := analyze(t, byHand(func(rank int) ([]recordtest.Span, float64) {
				if rank == 1 {
					return slices.Clone(c.culprit), c.culpritOpen
				}
				return slices.Clone(c.others), c.othersOpen
			}), runs.Filter{})
			expect(t, diagnosis, hang(on(1), c.phase, 5))
			if len(diagnosis.Findings) == 1 && diagnosis.Findings[0].Phase != c.phase {
				t.Errorf("the phase is %q", diagnosis.Findings[0].Phase)
			}
		})
	}
}

func TestJobThatCountsOnIsNotHung(t *testing.T) {
	for later, wants := range map[float64][]want{100: {hang(nil, "", 5)}, 140: nil} {
		store := byHand(func(int) ([]recordtest.Span, float64) { return []recordtest.Span{span("forward", 5, 5.5)}, 2 })
		for at, count := range map[time.Duration]float64{10 * time.Second: 100, 20 * time.Second: later} {
			if _, err := store.Ingest(t.Context(),
				recordtest.Gauge(recordtest.Attributes{"run.id": "r", "dl.rank": 0}, "otel.sdk.span.started", at, count)); err != nil {
				t.Fatal(err)
			}
		}
		_, diagnosis := analyze(t, store, runs.Filter{})
		expect(t, diagnosis, wants...)
	}
}

func TestFirstStepHangsInTheEnd(t *testing.T) {
	job := stuck(sim.Job{Ranks: 2, Tracing: sim.Tracing{OpenSpans: true}}, sim.Site{Rank: 1, Phase: sim.Forward})
	job.KillAt = 700
	_, diagnosis := simulate(t, job)
	expect(t, diagnosis, want{kind: finding.Hang, ranks: on(1), phase: sim.Forward.Name()})
}

func TestFilterThatEndsEarlierHidesTheHang(t *testing.T) {
	source := recordtest.Load(sim.New(stuck(sim.Job{Ranks: 2}, sim.Site{Rank: 1, Step: 10, Phase: sim.Forward})).Requests()...)
	_, diagnosis := analyze(t, source, runs.Filter{Steps: stepRange(2, 6)})
	expect(t, diagnosis)
	_, diagnosis = analyze(t, source, runs.Filter{Steps: stepRange(2, 20)})
	expect(t, diagnosis, hang(on(1), "", 10))
}
