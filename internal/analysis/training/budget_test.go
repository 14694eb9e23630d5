package training_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

func TestTheBudgetIsTheWallTimeOfAnyJob(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 16))
		job := sim.Job{
			Seed: seed, Ranks: 4 << random.IntN(2), Steps: 30, Stages: 1 + random.IntN(2), SaveEvery: 10 * random.IntN(2), SaveSeconds: 0.5,
			Tracing: sim.Tracing{
				WaitIn: []sim.Phase{sim.Collective, sim.Backward, sim.Optimizer}[random.IntN(3)], Detail: sim.Detail(random.IntN(3)),
				SkewedClocks: random.IntN(2) == 0,
			},
		}
		if random.IntN(2) == 0 {
			job.Faults = []sim.Fault{sim.Slow(sim.Where{Ranks: on(1), Phases: sim.Passes, From: 10}, 0.5)}
		}
		if random.IntN(3) == 0 {
			job.Restarts = []sim.Restart{{In: 14, From: 10}}
		}
		// That the parts add up is checked for every report.
		if r, _ := simulate(t, job); math.Abs(r.Budget.Seconds/sim.New(job).Seconds()-1) > 0.02 {
			t.Errorf("seed %d: the job took %g s, and the budget is %+v", seed, sim.New(job).Seconds(), r.Budget)
		}
	}
}

func TestTheBudgetFollowsTheRankThatTheRestWaitFor(t *testing.T) {
	slow := sim.Delay(sim.Where{Ranks: on(5), Phases: in(sim.Data)}, 0.1)
	r, _ := simulate(t, sim.Job{Ranks: 8, Steps: 100, Noise: sim.Noiseless, Faults: []sim.Fault{slow}})
	if p := r.Budget.Parts; math.Abs(p[budget.Data]-10.8) > 0.2 || math.Abs(p[budget.Communication]-2) > 0.4 {
		t.Errorf("got %v", p)
	}
}

func TestNeitherASaveNorABubbleMovesTimeToAnotherPart(t *testing.T) {
	slow := sim.Delay(sim.Where{Ranks: on(5), Phases: in(sim.Data)}, 0.1)
	r, _ := simulate(t, sim.Job{Ranks: 8, Steps: 100, SaveEvery: 1, SaveSeconds: 0.01, Faults: []sim.Fault{slow}})
	if p := r.Budget.Parts; math.Abs(p[budget.Data]-10.8) > 0.5 {
		t.Errorf("got %v", p)
	}
	r, _ = simulate(t, sim.Job{Ranks: 8, Steps: 100, Stages: 4})
	if p := r.Budget.Parts; math.Abs(p[budget.Optimizer]-2.2) > 0.3 {
		t.Errorf("got %v", p)
	}
}

func TestStepsThatAFilterLeavesOutAreNoStall(t *testing.T) {
	source := sim.New(sim.Job{Ranks: 2, Steps: 100, Restarts: []sim.Restart{{In: 90, From: 50}}}).Source()
	if r, _ := analyze(t, source, runs.Filter{Steps: stepRange(60, 70)}); r.Budget.Parts[budget.Stalled] > 0.1 || r.Budget.GapSeconds < 5 {
		t.Errorf("got %+v", r.Budget)
	}
}

// loop is one rank's ten steps of a second, which begin at 20 s. Keep chooses those that arrive.
func loop(rank int, began, pause float64, keep func(step int) bool) record.Request {
	spans := []recordtest.Span{span("model_init", began, began+1)}
	for step := range 10 {
		if at := 20 + float64(step)*(1+pause); keep(step) {
			spans = append(spans, span("forward", at, at+1), numbered(span("step", at, at+1), step))
		}
	}
	return recordtest.Spans(ranked(rank), spans...)
}

func every(int) bool { return true }

func TestStartUpIsTheSameWhicheverRankBeganFirst(t *testing.T) {
	for early := range 2 {
		r, _ := analyze(t, recordtest.Load(loop(early, 0, 0, every), loop(1-early, 17, 0, every)), runs.Filter{})
		expectParts(t, r, parts{budget.Startup: 20, budget.Forward: 10})
	}
}

func TestTimeInNoSpanIsNoStep(t *testing.T) {
	r, diagnosis := analyze(t, recordtest.Load(loop(0, 19, 2, every)), runs.Filter{})
	expectParts(t, r, parts{budget.Startup: 1, budget.Forward: 10, budget.Unknown: 18})
	expectHint(t, diagnosis, "do not say what 64%")
	if g := r.Goodput; math.Abs(g.Steps-10) > 1e-3 || math.Abs(g.Share-10.0/29) > 1e-3 {
		t.Errorf("got %+v", g)
	}
}

func TestStepsThatNeverArrivedAreAGap(t *testing.T) {
	arrives := func(step int) bool { return step != 4 && step != 5 }
	r, diagnosis := analyze(t, recordtest.Load(loop(0, 19, 0, arrives)), runs.Filter{})
	expectParts(t, r, parts{budget.Startup: 1, budget.Forward: 8, budget.Unknown: 2})
	expectHint(t, diagnosis, "never arrived")
	if math.Abs(r.Budget.GapSeconds-2) > 1e-3 || math.Abs(r.Goodput.Share-8.0/9) > 1e-3 {
		t.Errorf("got %+v and %+v", r.Budget, r.Goodput)
	}
	// They are no gap if another rank has them.
	r, _ = analyze(t, recordtest.Load(loop(0, 19, 0, arrives), loop(1, 19, 0, every)), runs.Filter{})
	expectParts(t, r, parts{budget.Startup: 1, budget.Forward: 10})
}

func TestAHangIsInTheBudget(t *testing.T) {
	job := sim.Job{Ranks: 4, Steps: 50, KillAt: 60, Faults: []sim.Fault{sim.Stick(sim.Site{Rank: 1, Step: 40, Phase: sim.Forward})}}
	r, _ := simulate(t, job)
	if stalled := r.Budget.Parts[budget.Stalled]; stalled < 39 || r.Goodput.Stalled != stalled || r.Goodput.Share > 0.21 {
		t.Errorf("got %+v and %+v", r.Budget, r.Goodput)
	}
}
