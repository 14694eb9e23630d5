package rollouts_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/record/recordtest"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
	sim "github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

// longRun has 600 steps of about a minute.
func longRun(faults ...sim.Fault) *table.Table {
	return sim.Table(sim.Config{Steps: 600, Rollouts: 32, Workers: make([]sim.Worker, 4), LongRun: sim.LongRun{Faults: faults}})
}

func TestFaultsFarApartAreSeparateFindings(t *testing.T) {
	_, healthy := rollouts.Analyze(longRun())
	if healthy.Findings != nil {
		t.Errorf("a healthy run gave %+v", healthy.Findings)
	}
	for kind, fault := range map[finding.Kind]sim.Fault{
		finding.SlowWorker: {Kind: sim.SlowWorker, Amount: 2},
		finding.SlowStage:  {Kind: sim.SlowJudge, Amount: 20},
		finding.LongTail:   {Kind: sim.Runaways, Amount: 1},
		finding.Failures:   {Kind: sim.Raising, Amount: 1},
		finding.Stuck:      {Kind: sim.Stuck, Amount: 1},
	} {
		// The second and third are minutes apart, and so one fault that comes and goes.
		var faults []sim.Fault
		for _, steps := range [][2]int{{1, 8}, {300, 305}, {312, 317}, {585, 600}} {
			fault.From, fault.To = steps[0], steps[1]
			faults = append(faults, fault)
		}
		_, d := rollouts.Analyze(longRun(faults...))
		slices.SortFunc(d.Findings, func(x, y finding.Finding) int { return x.Began.Compare(y.Began) })
		var got []string
		for i, f := range d.Findings {
			got = append(got, fmt.Sprint(f.Kind, " ", f.Steps[0], " ", f.Ongoing))
			if !f.Began.Before(f.Ended) || i > 0 && !d.Findings[i-1].Ended.Before(f.Began) {
				t.Errorf("%s is from %v to %v", f.Summary, f.Began, f.Ended)
			}
		}
		if want := []string{fmt.Sprint(kind, " 1 false"), fmt.Sprint(kind, " 300 false"), fmt.Sprint(kind, " 585 true")}; !slices.Equal(got, want) {
			t.Errorf("found %q, want %q", got, want)
		}
	}
}

func TestEachFaultHasItsOwnCost(t *testing.T) {
	seconds := func(faults ...sim.Fault) float64 {
		r, _ := rollouts.Analyze(longRun(faults...))
		return r.Tail.Seconds
	}
	faults := []sim.Fault{{Kind: sim.SlowJudge, From: 100, To: 109, Amount: 10}, {Kind: sim.SlowJudge, From: 400, To: 439, Amount: 30}}
	_, d := rollouts.Analyze(longRun(faults...))
	if len(d.Findings) != len(faults) {
		t.Fatalf("found %+v", d.Findings)
	}
	for i, f := range d.Findings {
		wantNear(t, f.Summary, f.CostSeconds, seconds(faults[i])-seconds(), 0.05)
	}
}

func TestACheapLastingRiseHidesNoFault(t *testing.T) {
	cheap := sim.Fault{Kind: sim.SlowJudge, From: 50, To: 600, Amount: 0.5}
	if _, d := rollouts.Analyze(longRun(cheap)); d.Findings != nil {
		t.Errorf("found %+v", d.Findings)
	}
	_, d := rollouts.Analyze(longRun(cheap, sim.Fault{Kind: sim.SlowJudge, From: 400, To: 405, Amount: 20}))
	wantJSON(t, d.Findings, `'stage':'judger.run','steps':[400,405]`)
}

func TestRolloutsThatNeverPauseAreJudgedByTheHour(t *testing.T) {
	for _, slowdown := range []float64{1, 2} {
		// The next step begins before the last has ended, and none has a number.
		run := sim.Table(sim.Config{Steps: 1500, Rollouts: 16, Workers: make([]sim.Worker, 4), LongRun: sim.LongRun{
			TrainSeconds: -10, Faults: []sim.Fault{{Kind: sim.SlowWorker, From: 1250, To: 1500, Amount: slowdown}},
		}})
		for _, attempt := range run.Attempts {
			attempt.Step = unknown.Int
		}
		_, d := rollouts.Analyze(run)
		if len(d.Findings) != int(slowdown)-1 || slowdown > 1 && (d.Findings[0].Worker != sim.WorkerName(0) || !d.Findings[0].Ongoing) {
			t.Errorf("a worker %v times as slow gave %+v", slowdown, d.Findings)
		}
	}
}

func TestStepsThatNeverEndDoNotSplitASlowStage(t *testing.T) {
	_, d := rollouts.Analyze(longRun(sim.Fault{Kind: sim.SlowJudge, From: 100, To: 300, Amount: 20}, sim.Fault{Kind: sim.Stuck, From: 150, To: 250, Amount: 32}))
	result{Diagnosis: d}.wantKinds(t, finding.SlowStage, finding.Stuck)
	wantJSON(t, d.Findings, `'stage':'judger.run','steps':[100,300]`)
}

func TestAStuckRolloutIsOngoingWhenItIsFirstReported(t *testing.T) {
	// One step takes half an hour, so a rollout is stuck only after an hour, by when many steps have finished.
	run := longRun(sim.Fault{Kind: sim.SlowJudge, From: 5, To: 5, Amount: 1800}, sim.Fault{Kind: sim.Stuck, From: 50, To: 50, Amount: 1})
	var states []string
	for at := time.Hour; at < 5*time.Hour; at += 10 * time.Minute {
		_, d := rollouts.Analyze(sim.Cut(run, at))
		state := "none"
		if i := slices.IndexFunc(d.Findings, func(f finding.Finding) bool { return f.Kind == finding.Stuck }); i >= 0 {
			state = fmt.Sprint("ongoing ", d.Findings[i].Ongoing)
		}
		states = append(states, state)
	}
	if got, want := slices.Compact(states), []string{"none", "ongoing true", "ongoing false"}; !slices.Equal(got, want) {
		t.Errorf("the finding went through %q, want %q", got, want)
	}
}

// Each rollout fails with a chance of 6.5%, so a third of the steps have no failure.
func TestASteadyFailureRateClosesOnlyWhenItFalls(t *testing.T) {
	const perStep, lastFaulty, steps = 16, 30, 50
	failed := &table.Labels{State: table.Failed, Status: "failed", Error: "no answer"}
	for seed := range uint64(12) {
		run := sim.Table(sim.Config{Seed: seed, Steps: steps, Rollouts: perStep, Workers: make([]sim.Worker, 1)})
		rng := rand.New(rand.NewPCG(seed, 0))
		for _, attempt := range run.Attempts[:lastFaulty*perStep] {
			if rng.Float64() < 0.065 {
				attempt.Labels = failed
			}
		}
		var changes []int
		for step := 1; step < steps; step++ {
			_, d := rollouts.Analyze(sim.Cut(run, time.Unix(0, run.Attempts[step*perStep].Start).Sub(recordtest.Epoch)))
			open := slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.Kind == finding.Failures && f.Ongoing })
			if open != (len(changes)%2 == 1) {
				changes = append(changes, step)
			}
		}
		if len(changes) != 2 || changes[1] <= lastFaulty {
			t.Errorf("seed %d: ongoing changed after the steps %v", seed, changes)
		}
	}
}

func TestShortBurstsOfFailuresCloseSoonAndStayApart(t *testing.T) {
	const perStep = 16
	failed := &table.Labels{State: table.Failed, Status: "failed", Error: "no answer"}
	run := sim.Table(sim.Config{Steps: 200, Rollouts: perStep, Workers: make([]sim.Worker, 1)})
	for _, step := range []int{30, 190} {
		for i := range 12 {
			run.Attempts[step*perStep+3*i].Labels = failed
		}
	}
	_, d := rollouts.Analyze(run)
	if len(d.Findings) != 2 || d.Findings[0].Ongoing || d.Findings[1].Ongoing {
		t.Errorf("got %+v", d.Findings)
	}
}
