package training_test

import (
	"math"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// restartCost is the simulator's: the steps, the cut one's start, downtime and start-up.
func restartCost(steps float64) float64 { return steps*0.255 + 0.05 + 1.5 + 0.3 }

func TestRestarts(t *testing.T) {
	once := []want{{kind: finding.Restart, steps: stepRange(20, 36), cost: restartCost(17)}}
	for name, c := range map[string]struct {
		job   sim.Job
		wants []want
	}{
		"once": {sim.Job{Restarts: []sim.Restart{{In: 37, From: 20}}}, once},
		"in a pipeline, clocks off": {
			sim.Job{Stages: 2, Restarts: []sim.Restart{{In: 37, From: 20}}, Tracing: sim.Tracing{SkewedClocks: true}},
			[]want{{kind: finding.Restart, steps: stepRange(20, 36)}},
		},
		"with workers that save":     {sim.Job{Restarts: []sim.Restart{{In: 37, From: 20}}, Tracing: sim.Tracing{SaveWorkers: true}}, once},
		"workers alone are none":     {sim.Job{Tracing: sim.Tracing{SaveWorkers: true}}, nil},
		"resumed without repeating":  {sim.Job{Restarts: []sim.Restart{{In: 20, From: 20}}}, nil},
		"unnumbered cannot be shown": {sim.Job{Restarts: []sim.Restart{{In: 37, From: 20}}, Tracing: sim.Tracing{Unnumbered: true}}, nil},
		"twice": {sim.Job{Restarts: []sim.Restart{{In: 16, From: 10}, {In: 38, From: 30}}}, []want{
			{kind: finding.Restart, steps: stepRange(10, 15), cost: restartCost(6)},
			{kind: finding.Restart, steps: stepRange(30, 37), cost: restartCost(8)},
		}},
		"twice from one save": {sim.Job{Restarts: []sim.Restart{{In: 16, From: 10}, {In: 19, From: 10}}}, []want{
			{kind: finding.Restart, steps: stepRange(10, 15), cost: restartCost(6)},
			{kind: finding.Restart, steps: stepRange(10, 18), cost: restartCost(9) + 0.35},
		}},
		"and a straggler": {
			sim.Job{
				Restarts: []sim.Restart{{In: 37, From: 20}}, Faults: []sim.Fault{
					sim.Delay(sim.Where{Ranks: on(2), Phases: in(sim.Forward), From: 38}, 0.1),
				},
			},
			append(straggler(on(2), "", 38, 49, 1.2), once...),
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.job.Ranks, c.job.Steps, c.job.SaveEvery, c.job.SaveSeconds = 4, 50, 10, 0.05
			report, diagnosis := simulate(t, c.job)
			expect(t, diagnosis, c.wants...)
			if report.Ranks != 4 || report.Steps != 50 && !c.job.Tracing.Unnumbered {
				t.Errorf("%d ranks and %d steps", report.Ranks, report.Steps)
			}
		})
	}
}

func TestGoodput(t *testing.T) {
	job := sim.Job{Ranks: 2, Steps: 30, Noise: sim.Noiseless, SaveEvery: 10, SaveSeconds: 0.5, Restarts: []sim.Restart{{In: 14, From: 10}}}
	report, _ := simulate(t, job)
	g, step := report.Goodput, 0.2501
	for name, pair := range map[string][2]float64{
		"total":      {g.Total, sim.New(job).Seconds()},
		"steps":      {g.Steps, 30*step + 2*0.35},
		"start-up":   {g.Startup, 0.3},
		"checkpoint": {g.Checkpoint, 3 * 0.5},
		"restart":    {g.Restart, 4*step + 0.05 + 1.5 + 0.3},
		"parts":      {g.Steps + g.Startup + g.Checkpoint + g.Restart + g.Other, g.Total},
		"share":      {g.Share, (g.Steps - 30*0.0081) / g.Total},
	} {
		if math.Abs(pair[0]-pair[1]) > 1e-3 {
			t.Errorf("%s is %g, not %g", name, pair[0], pair[1])
		}
	}
}

func TestAJobThatBeginsAtItsFirstStepAgainMayBeANewOne(t *testing.T) {
	for from, want := range map[int]bool{0: true, 20: false} {
		_, diagnosis := simulate(t, sim.Job{Ranks: 2, Steps: 60, Restarts: []sim.Restart{{In: 37, From: from}}})
		if got := strings.Contains(diagnosis.Findings[0].Summary, "a new job"); got != want {
			t.Errorf("from step %d: %s", from, diagnosis.Findings[0].Summary)
		}
	}
}
