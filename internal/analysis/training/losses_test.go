package training_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// when gives some pieces to the ranks and steps that pass a test.
func when(test func(rank, step int) bool, pieces ...piece) func(int, int) []piece {
	return func(rank, step int) []piece {
		if test(rank, step) {
			return pieces
		}
		return nil
	}
}

func TestTheJobsOwnCode(t *testing.T) {
	score := piece{function: "score", seconds: 0.5}
	for name, c := range map[string]struct {
		job      hookedJob
		want     []want
		function string
	}{
		"under a tenth": {job: hookedJob{ranks: 2, steps: 60, pieces: always(piece{function: "score", seconds: 0.09})}},
		"in every step": {hookedJob{ranks: 2, steps: 60, pieces: always(score)}, []want{{kind: finding.SlowCode, cost: 29.5}}, "score"},
		"now and then": {
			hookedJob{steps: 60, pieces: when(func(_, step int) bool { return step%20 == 5 }, piece{function: "score", seconds: 4})},
			[]want{{kind: finding.SlowCode, steps: stepRange(5, 45), cost: 12}}, "score",
		},
		"on one rank": {
			hookedJob{ranks: 3, steps: 60, pieces: when(func(rank, _ int) bool { return rank == 0 }, score)},
			[]want{{kind: finding.Straggler, ranks: on(0), cost: 29.5}}, "score",
		},
		"once on one rank": {
			hookedJob{
				ranks: 3, steps: 60, pieces: when(func(rank, step int) bool { return rank == 0 && step == 30 },
					piece{function: "upload", seconds: 20}),
			},
			[]want{{kind: finding.SlowCode, ranks: on(0), cost: 20}}, "upload",
		},
		"many more passes on one rank, now and then": {
			hookedJob{
				ranks: 2, steps: 60, pieces: when(func(rank, step int) bool { return rank == 0 && step%10 == 5 },
					slices.Repeat([]piece{{span: "forward", function: "sample", seconds: 1}}, 15)...),
			},
			[]want{{kind: finding.Pauses, phase: "forward", cost: 90}}, "sample",
		},
		"in the last hour of a long run": {
			hookedJob{steps: 20_000, pieces: when(func(_, step int) bool { return step >= 17_600 }, score)},
			[]want{{kind: finding.SlowCode, steps: stepRange(17_600, 19_999), cost: 1200}}, "score",
		},
		"far apart, and under a tenth": {
			job: hookedJob{steps: 15_000, pieces: when(func(_, step int) bool { return step%5000 == 4000 }, piece{function: "upload", seconds: 300})},
		},
		"far apart, and over a tenth": {
			hookedJob{steps: 12_000, pieces: when(func(_, step int) bool { return step%3000 == 2500 }, piece{function: "upload", seconds: 900})},
			[]want{{kind: finding.SlowCode, steps: stepRange(2500, 11_500), cost: 3600}}, "upload",
		},
		"hidden by the GPU": {job: hookedJob{steps: 60, onDevice: true, pieces: always(piece{function: "score", seconds: 0.5, hidden: true})}},
		"after a wait for the GPU": {
			hookedJob{steps: 60, onDevice: true, pieces: always(piece{function: "item", seconds: 0.01, hidden: true}, score)},
			[]want{{kind: finding.SlowCode, cost: 29.5}}, "score",
		},
		"collecting garbage": {
			hookedJob{steps: 60, pieces: always(piece{span: "gc", function: "tidy", seconds: 0.5})},
			[]want{{kind: finding.SlowCode, phase: "gc", cost: 29.5}}, "tidy",
		},
		"collecting garbage all over": {
			hookedJob{steps: 60, pieces: always(
				piece{span: "gc", function: "parse", seconds: 0.2}, piece{span: "gc", function: "pad", seconds: 0.15},
				piece{span: "gc", function: "log", seconds: 0.15},
			)},
			[]want{{kind: finding.SlowCode, phase: "gc", cost: 29.5}}, "",
		},
		"compiling at first": {
			job: hookedJob{steps: 60, pieces: when(func(_, step int) bool { return step < 3 }, piece{span: "compile", seconds: 20})},
		},
		"compiling on one rank after another": {
			hookedJob{
				ranks: 3, steps: 60, pieces: when(func(rank, step int) bool { return step > 3 && step%15 == 5*rank },
					piece{span: "compile", seconds: 2}),
			},
			[]want{{kind: finding.Recompiling, cost: 22}}, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, diagnosis := c.job.analyze(t)
			expect(t, diagnosis, c.want...)
			expectLine(t, diagnosis, c.function)
		})
	}
}

func TestTwoSlowFunctionsAreChargedApart(t *testing.T) {
	r, diagnosis := hookedJob{steps: 61, pieces: always(piece{function: "score", seconds: 0.6}, piece{function: "log", seconds: 0.3})}.analyze(t)
	expect(t, diagnosis, want{kind: finding.SlowCode, cost: 36}, want{kind: finding.SlowCode, cost: 18})
	expectParts(t, r, parts{budget.Code: 54, budget.Forward: 61, budget.Startup: 0.9})
	if line := r.Budget.Code[1]; line.Function != "score" || line.Place != "train.py:7" ||
		line.Part != budget.Code || math.Abs(line.Seconds-36) > 0.5 {
		t.Errorf("got %+v", r.Budget.Code)
	}
	if math.Abs(r.Goodput.Share-61/115.9) > 0.01 {
		t.Errorf("got %+v", r.Goodput)
	}
}

func TestSmallFunctionsOfOneLineAreChargedTogether(t *testing.T) {
	var pieces []piece
	for _, name := range strings.Fields("a b c d e f g h") {
		pieces = append(pieces, piece{function: name, seconds: 0.1})
	}
	_, diagnosis := hookedJob{steps: 60, pieces: always(pieces...)}.analyze(t)
	expect(t, diagnosis, want{kind: finding.SlowCode, cost: 47})
	expectLine(t, diagnosis, "main")
}

func TestEachSecondIsChargedOnce(t *testing.T) {
	score := piece{function: "score", seconds: 0.5}
	for name, c := range map[string]struct {
		job  hookedJob
		want []want
	}{
		"a straggler's line beside a shared one": {
			hookedJob{pieces: func(rank, _ int) []piece { return []piece{score, {function: "log", seconds: float64(max(0, 1-rank))}} }},
			[]want{{kind: finding.Straggler, ranks: on(0), cost: 59}, {kind: finding.SlowCode, cost: 29.5}},
		},
		"compiling while another rank loads": {
			hookedJob{pieces: func(rank, _ int) []piece {
				return [][]piece{{{span: "compile", seconds: 1.5}}, {{span: "data_load", seconds: 2}}, nil}[rank]
			}},
			[]want{{kind: finding.Straggler, ranks: on(1)}, {kind: finding.Straggler, ranks: on(0)}},
		},
		"evaluating after every later step": {
			hookedJob{after: func(rank, step int) piece {
				return piece{span: "evaluate", seconds: float64(max(0, 1-rank) * (step / 30))}
			}},
			[]want{{kind: finding.Evaluation, ranks: on(0), cost: 29}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.job.ranks, c.job.steps = 3, 60
			_, diagnosis := c.job.analyze(t)
			expect(t, diagnosis, c.want...)
		})
	}
}

func TestCountsThatSomeRanksLackProveNothing(t *testing.T) {
	r, diagnosis := hookedJob{
		ranks: 4, steps: 60, pieces: when(func(rank, _ int) bool { return rank == 0 }, piece{span: "forward", seconds: 0.5}),
		signals: func(rank, _ int) recordtest.Attributes {
			return []recordtest.Attributes{{"dl.tokens": 1000}, nil}[rank/2]
		},
	}.analyze(t)
	expect(t, diagnosis, want{kind: finding.Straggler, ranks: on(0)})
	if r.Tokens != 0 {
		t.Errorf("%d tokens", r.Tokens)
	}
}

func TestMoreTokensDoNotExcuseASlowerOptimizer(t *testing.T) {
	_, diagnosis := hookedJob{
		steps: 60, pieces: func(_, step int) []piece { return []piece{{span: "optimizer", seconds: 0.01 + float64(step/30)}} },
		signals: func(_, step int) recordtest.Attributes {
			return recordtest.Attributes{"dl.tokens": 100 + 50*(step/30), "dl.samples": 1}
		},
	}.analyze(t)
	expect(t, diagnosis, want{kind: finding.Slowdown, phase: "optimizer", cost: 30})
}

func TestSlowEpochStarts(t *testing.T) {
	for seconds, wants := range map[float64][]want{0.5: nil, 5: {{kind: finding.InputBound, phase: "data_load", cost: 15}}} {
		begins := func(_, step int) bool { return step%20 == 0 }
		_, diagnosis := hookedJob{
			ranks: 2, steps: 80, pieces: when(begins, piece{span: "data_load", seconds: seconds}),
			signals: func(rank, step int) recordtest.Attributes {
				if begins(rank, step) {
					return recordtest.Attributes{"steplens.epoch_start_seconds": seconds}
				}
				return nil
			},
		}.analyze(t)
		expect(t, diagnosis, wants...)
		for _, f := range diagnosis.Findings {
			if f.Cause != finding.CauseEpochStart {
				t.Errorf("the cause is %q", f.Cause)
			}
		}
	}
}

func TestEvaluationIsAFaultOnlyIfOthersWait(t *testing.T) {
	for evaluating, wants := range map[int][]want{3: nil, 1: {{kind: finding.Evaluation, ranks: on(0), steps: stepRange(9, 49), cost: 15}}} {
		r, diagnosis := hookedJob{ranks: 3, steps: 60, after: func(rank, step int) piece {
			if rank < evaluating && step%20 == 9 {
				return piece{span: "evaluate", seconds: 5}
			}
			return piece{}
		}}.analyze(t)
		expect(t, diagnosis, wants...)
		expectLine(t, diagnosis, "")
		expectParts(t, r, parts{budget.Forward: 60.5, budget.Evaluation: 15})
	}
}

func TestStepsAreJudgedByTheirWork(t *testing.T) {
	later := when(func(_, step int) bool { return step >= 30 }, piece{span: "forward", function: "look_up", seconds: 1})
	for tokens, wants := range map[int][]want{200: nil, 100: {{kind: finding.Slowdown, phase: "forward", steps: stepRange(30, 59), cost: 30}}} {
		r, diagnosis := hookedJob{steps: 60, pieces: later, signals: func(_, step int) recordtest.Attributes {
			return recordtest.Attributes{"dl.tokens": 100 + (tokens-100)*(step/30)}
		}}.analyze(t)
		expect(t, diagnosis, wants...)
		expectLine(t, diagnosis, "look_up")
		if r.Tokens != int64(3000+30*tokens) || math.Abs(r.TokensPerSecond*r.Budget.Seconds-float64(r.Tokens)) > 1e-6 {
			t.Errorf("%d tokens, %g a second", r.Tokens, r.TokensPerSecond)
		}
		for _, f := range diagnosis.Findings {
			if strings.Contains(f.Summary, "All ranks") {
				t.Errorf("one process is called all ranks: %s", f.Summary)
			}
		}
	}
	// Without counts, more passes of the same length are a ramp too.
	_, diagnosis := hookedJob{steps: 60, pieces: later}.analyze(t)
	expect(t, diagnosis)
}

func TestTokensProveUnevenWorkOrRuleItOut(t *testing.T) {
	size := func(rank, step int) float64 { return rand.New(rand.NewPCG(uint64(rank), uint64(step))).Float64() }
	for counted, wants := range map[bool][]want{true: {{kind: finding.UnevenWork}}, false: nil} {
		_, diagnosis := hookedJob{
			ranks: 4, steps: 100,
			pieces: func(rank, step int) []piece {
				return []piece{{span: "forward", seconds: size(rank, step) / 4}, {span: "backward", seconds: size(rank, step) / 2}}
			},
			signals: func(rank, step int) recordtest.Attributes {
				if counted {
					return recordtest.Attributes{"dl.tokens": int(1000 + 750*size(rank, step))}
				}
				return recordtest.Attributes{"dl.tokens": 1000}
			},
		}.analyze(t)
		expect(t, diagnosis, wants...)
		if !counted {
			expectHint(t, diagnosis, "the same number of tokens")
		}
		expectSays(t, diagnosis, "Uneven batches cost", counted)
	}
}

func TestACauseIsNamedOnlyWithEvidence(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	stalled := map[int]int{}
	for step := 3; step < 100; step += 6 {
		stalled[step] = 1 + random.IntN(4)
	}
	stalls := func(rank, step int) bool { return stalled[step] == rank+1 }
	waitsForACPU := func(rank, step int) recordtest.Attributes {
		if stalls(rank, step) {
			return recordtest.Attributes{"steplens.cpu_wait_seconds": 0.9}
		}
		return nil
	}
	for cause, job := range map[string]hookedJob{
		finding.CauseGC:            {pieces: when(stalls, piece{span: "gc", seconds: 1})},
		finding.CauseCPUContention: {pieces: when(stalls, piece{span: "forward", function: "model", seconds: 1}), signals: waitsForACPU},
		"":                         {pieces: when(stalls, piece{span: "optimizer", seconds: 1})},
	} {
		job.ranks, job.steps = 4, 100
		_, diagnosis := job.analyze(t)
		expect(t, diagnosis, want{kind: finding.Pauses, cost: 17})
		for _, f := range diagnosis.Findings {
			if f.Cause != cause || strings.Contains(f.Advice, "Megatron") || strings.Contains(f.Advice, "garbage") != (cause == finding.CauseGC) {
				t.Errorf("want the cause %q, got %+v", cause, f)
			}
		}
	}
	_, diagnosis := simulate(t, sim.Job{Ranks: 2, Steps: 30, SaveEvery: 5, SaveSeconds: 1})
	if !strings.Contains(diagnosis.Findings[0].Advice, "Megatron: --async-save") {
		t.Errorf("got %+v", diagnosis.Findings)
	}
}

func TestMemoryGrowth(t *testing.T) {
	const mebibyte = 1 << 20
	for name, c := range map[string]struct {
		used func(step int) int
		// left is the steps until 10,000 MiB are used, or zero for no finding.
		left int64
	}{
		"a leak":                       {func(step int) int { return 1000 + 10*step }, 701},
		"a leak under wide peaks":      {func(step int) int { return 1000 + 10*step + 500*(1-step%2) }, 701},
		"a leak that began late":       {func(step int) int { return 1000 + 10*max(0, step-140) }, 841},
		"a cache that fills":           {used: func(step int) int { return 3000 - int(2000*math.Exp(-float64(step)/30)) }},
		"one late allocation":          {used: func(step int) int { return 1000 + step/10 + 900*(step/166) }},
		"freed in each epoch":          {used: func(step int) int { return 1000 + 20*(step%50) }},
		"a cache that has just filled": {used: func(step int) int { return 1000 + 10*min(step, 165) }},
		"a little creep":               {used: func(step int) int { return 1000 + step/10 }},
	} {
		t.Run(name, func(t *testing.T) {
			_, diagnosis := hookedJob{steps: 200, signals: func(_, step int) recordtest.Attributes {
				return recordtest.Attributes{
					"steplens.memory.gpu_bytes": c.used(step) * mebibyte, "steplens.memory.gpu_free_bytes": (10_000 - c.used(step)) * mebibyte,
				}
			}}.analyze(t)
			if c.left == 0 {
				expect(t, diagnosis)
				return
			}
			expect(t, diagnosis, want{kind: finding.MemoryGrowth})
			for _, f := range diagnosis.Findings {
				if f.Cause != finding.CauseGPU || !f.Ongoing || math.Abs(float64(*f.StepsLeft)/float64(c.left)-1) > 0.1 {
					t.Errorf("%d steps left in %+v", *f.StepsLeft, f)
				}
			}
		})
	}
}

func TestDivergence(t *testing.T) {
	for name, c := range map[string]struct {
		bad  func(step int) bool
		want []want
	}{
		"a few bad batches": {bad: func(step int) bool { return step%10 < 2 }},
		"to the end":        {func(step int) bool { return step >= 40 }, []want{{kind: finding.Diverged, steps: stepRange(40, 59), cost: 20}}},
		"for a while":       {func(step int) bool { return step/20 == 1 }, []want{{kind: finding.Diverged, steps: stepRange(20, 39), cost: 20}}},
	} {
		_, diagnosis := hookedJob{ranks: 2, steps: 60, signals: func(_, step int) recordtest.Attributes {
			if c.bad(step) {
				return recordtest.Attributes{"dl.loss": math.NaN()}
			}
			return recordtest.Attributes{"dl.loss": 2.5}
		}}.analyze(t)
		expect(t, diagnosis, c.want...)
		if slices.ContainsFunc(diagnosis.Findings, func(f finding.Finding) bool { return f.Ongoing != c.bad(59) }) {
			t.Errorf("%s: got %+v", name, diagnosis.Findings)
		}
	}
}

func TestTeamsAreJudgedApart(t *testing.T) {
	extra := piece{span: "forward", function: "model", seconds: 0.5}
	for name, critic := range map[string]hookedJob{
		"groups of one world": {firstRank: 2, setup: recordtest.Attributes{"steplens.process_groups": []string{"2"}, "steplens.world": "1"}},
		"two worlds":          {firstPID: 10, setup: recordtest.Attributes{"steplens.world": "2"}},
	} {
		t.Run(name, func(t *testing.T) {
			actor := hookedJob{
				ranks: 2, steps: 40, pieces: always(extra, extra), setup: recordtest.Attributes{
					"steplens.process_groups": []string{"1"}, "steplens.world": "1",
				},
			}
			critic.ranks, critic.steps = 2, 40
			r, diagnosis := analyze(t, recordtest.Load(append(actor.requests(), critic.requests()...)...), runs.Filter{})
			expect(t, diagnosis)
			expectParts(t, r, parts{budget.Forward: 80})
			if r.Ranks != 4 {
				t.Errorf("%d ranks", r.Ranks)
			}
			critic.pieces = when(func(rank, _ int) bool { return rank == 1 }, extra)
			_, diagnosis = analyze(t, recordtest.Load(append(actor.requests(), critic.requests()...)...), runs.Filter{})
			expect(t, diagnosis, want{kind: finding.Straggler, ranks: on(critic.firstRank + 1), cost: 19.5})
		})
	}
}
