package training_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// These tests are of what the data cannot tell, which the report must say in place of a claim or of silence.

// expectSays checks whether the hints or the findings' sentences hold some text.
func expectSays(t *testing.T, diagnosis finding.Diagnosis, part string, want bool) {
	t.Helper()
	if text := fmt.Sprint(diagnosis.Findings, diagnosis.Hints); strings.Contains(text, part) != want {
		t.Errorf("want %q to be said: %t, in %s", part, want, text)
	}
}

func TestSlowCodeOnOneStageCostsOnlyUpToItsTime(t *testing.T) {
	logging := func(ranks ...int) sim.Job {
		delay := sim.Delay(sim.Where{Ranks: ranks, Phases: in(sim.Log)}, 0.2)
		return sim.Job{Ranks: 4, Stages: 2, Steps: 50, Faults: []sim.Fault{delay}}
	}
	job := logging(2, 3)
	_, diagnosis := simulate(t, job)
	expect(t, diagnosis, want{kind: finding.SlowCode, ranks: on(2, 3), cost: 49 * 0.2})
	expectSays(t, diagnosis, "cost up to", true)
	gained := (sim.New(job).Seconds() - sim.New(sim.Job{Ranks: 4, Stages: 2, Steps: 50}).Seconds()) / 50
	if f := diagnosis.Findings[0]; f.StepSecondsWithout != 0 || gained > 0.95*0.2 {
		t.Errorf("mending it gains %g s a step, and the finding is %+v", gained, f)
	}

	_, diagnosis = simulate(t, logging())
	expect(t, diagnosis, want{kind: finding.SlowCode, cost: 49 * 0.2})
	expectSays(t, diagnosis, "Without it a step would take", true)
	expectSays(t, diagnosis, "bubble", false)
}

func TestSlowCodeOnALighterStageGetsAHint(t *testing.T) {
	for _, seconds := range []float64{0, 0.06} {
		job := sim.Job{Ranks: 4, Stages: 2, Steps: 50}
		job.Faults = []sim.Fault{sim.HeavyStage(job, 1, 0.3), sim.Delay(sim.Where{Ranks: on(0, 1), Phases: in(sim.Log)}, seconds)}
		_, diagnosis := simulate(t, job)
		expect(t, diagnosis, want{kind: finding.StageImbalance, ranks: on(2, 3)})
		expectSays(t, diagnosis, "Pipeline stage 0 spends", seconds > 0)
	}
}

func TestPhasesThatNoSampleFellInAreMentioned(t *testing.T) {
	for _, unsampled := range []bool{false, true} {
		job := hookedJob{steps: 12, pieces: always(
			piece{span: "tokenize", function: "score", seconds: 0.5},
			piece{span: "rank", function: "score", seconds: 0.2, unsampled: unsampled},
		)}
		_, diagnosis := job.analyze(t)
		expect(t, diagnosis, want{kind: finding.SlowCode})
		expectSays(t, diagnosis, "another 200 ms of a step, so it may cost more", unsampled)
	}
}

func TestCodeWithinAPassGetsAHint(t *testing.T) {
	code := func(seconds float64) piece {
		return piece{span: "forward", function: "match", seconds: seconds, code: true}
	}
	onRank0 := func(shared float64) func(int, int) []piece {
		return func(rank, _ int) []piece { return []piece{code(shared + 0.5*float64(1-min(rank, 1)))} }
	}
	straggler := []want{{kind: finding.Straggler, ranks: on(0), phase: "forward", cost: 29.5}}
	for name, c := range map[string]struct {
		pieces func(rank, step int) []piece
		want   []want
		hinted bool
	}{
		"the model's own arithmetic":     {pieces: always(piece{span: "forward", function: "match", seconds: 0.5})},
		"under a tenth":                  {pieces: always(code(0.09))},
		"in every step":                  {pieces: always(code(0.5)), hinted: true},
		"in a forward that has no span":  {pieces: always(piece{function: "match", seconds: 0.5, code: true}), hinted: true},
		"a straggler explains it":        {onRank0(0.01), straggler, false},
		"a straggler explains only some": {onRank0(1), straggler, true},
	} {
		t.Run(name, func(t *testing.T) {
			_, diagnosis := hookedJob{ranks: 3, steps: 60, pieces: c.pieces}.analyze(t)
			expect(t, diagnosis, c.want...)
			expectSays(t, diagnosis, "or more, most often at match (train.py:7)", c.hinted)
			expectSays(t, diagnosis, "Python outside the passes", false)
		})
	}
	r, diagnosis := hookedJob{steps: 60, pieces: always(code(0.5))}.analyze(t)
	expectParts(t, r, parts{budget.Code: 30, budget.Forward: 60})
	expectHint(t, diagnosis, "about 33% of the time")
}

func TestAJobInWhichMostRanksAreSlowGetsAHint(t *testing.T) {
	for _, share := range []float64{0, 0.4} {
		slow := sim.Slow(sim.Where{Ranks: on(0, 1, 2, 3, 4, 6, 7), Phases: sim.Passes}, share)
		_, diagnosis := simulate(t, sim.Job{Ranks: 8, RanksPerHost: 1, Steps: 50, SpeedRange: 0.02, Faults: []sim.Fault{slow}})
		expect(t, diagnosis)
		expectSays(t, diagnosis, "a step longer than", share > 0)
		expectSays(t, diagnosis, "longer than rank 5.", share > 0)
	}
}

func TestUnevenBatchesAreOnlyAGuessWithoutCounts(t *testing.T) {
	job := sim.Job{Ranks: 8, Steps: 50}
	job.Faults = []sim.Fault{sim.Uneven(job, 0.4)}
	_, diagnosis := simulate(t, job)
	expect(t, diagnosis, want{kind: finding.UnevenWork})
	expectSays(t, diagnosis, "Uneven batches cost", false)
	expectSays(t, diagnosis, "cannot be told from noise", true)
}

func TestSpansThatEndWithinAStepWithoutMetricsGetAHint(t *testing.T) {
	const hint = "a hang cannot be told from a kill"
	for _, noMetrics := range []bool{false, true} {
		job := stuck(sim.Job{Ranks: 2, Tracing: sim.Tracing{NoMetrics: noMetrics}}, sim.Site{Step: 10, Phase: sim.Forward})
		_, diagnosis := simulate(t, job)
		expectSays(t, diagnosis, hint, noMetrics)
	}
	_, diagnosis := simulate(t, sim.Job{Ranks: 2, Steps: 20})
	expectSays(t, diagnosis, hint, false)
}

func TestDumpsAloneDoNotProveThatAJobHadStopped(t *testing.T) {
	var rank story
	hung := tell(5, rank.stalls(20, 20, "step backward all_reduce"), rank.stalls(20, 10, "step forward"))
	for _, alone := range []bool{false, true} {
		requests := dumps(0.5, "all_reduce", "")
		if !alone {
			requests = slices.Concat(hung, requests)
		}
		_, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{})
		expect(t, diagnosis, want{kind: finding.Hang, ranks: on(1)})
		expectSays(t, diagnosis, "Dumps of a running job can look the same", alone)
	}
}
