package rl_test

import (
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
)

func TestTheBudgetFollowsTheRolloutsWhetherOrNotTheWaitHasASpan(t *testing.T) {
	for _, unnamed := range []bool{false, true} {
		l := &loop{unnamedWait: unnamed, judge: func(int, int) float64 { return 0.5 }}
		r := l.run(t)
		wantNone(t, r)
		parts := r.Budget.Parts
		wantNear(t, "generation and reward", parts[budget.Generation]+parts[budget.Reward], l.waited, 0.02)
		wantNear(t, "reward", parts[budget.Reward], 0.5*stepCount, 0.02)
		wantNear(t, "weight sync", parts[budget.WeightSync], 0.1*stepCount, 0.02)
		wantNear(t, "the trainer's idle share", r.RL.TrainerIdle/r.RL.Seconds, l.waited/l.seconds, 0.02)
		wantNear(t, "the generators' idle time in a step", *r.RL.GeneratorsIdle/(stepCount-1), 2.6, 0.02)
		if r.RL.Asynchronous || r.RL.Colocated {
			t.Errorf("got %+v", r.RL)
		}
	}
}

func TestOneSlowGPUIsOneFinding(t *testing.T) {
	for _, c := range []loop{{}, {unnamedWait: true}, {noTrainer: true}} {
		healthy, slow := c, c
		slow.slowReplica = 1.8
		wantNone(t, healthy.run(t))
		f := only(t, slow.run(t), finding.SlowWorker, "")
		wantNear(t, "the cost", f.CostSeconds, slow.seconds-healthy.seconds, 0.1)
		if f.Replica != "server-2" || !strings.Contains(f.Summary, "for 144 rollouts, whose requests queued on replica server-2, which took 1.8 times as long") {
			t.Errorf("got %+v", f)
		}
	}
}

func TestASlowReplicaCostsAnAsynchronousLoopWhatItsTrainerWaited(t *testing.T) {
	healthy, slow := &loop{ahead: true, train: 3.5}, &loop{ahead: true, train: 3.5, slowReplica: 1.8}
	r := healthy.run(t)
	if wantNone(t, r); !r.RL.Asynchronous {
		t.Errorf("got %+v", r.RL)
	}
	f := only(t, slow.run(t), finding.SlowWorker, "")
	wantNear(t, "the cost", f.CostSeconds, slow.seconds-healthy.seconds, 0.2)
}

func TestIdleSides(t *testing.T) {
	overlapped := &loop{ahead: true, train: 3}
	wantNone(t, overlapped.run(t))
	// Sides that take turns may share their GPUs, and then nothing idles.
	wantNone(t, (&loop{train: 3}).run(t))
	turns := &loop{ownGPUs: true, train: 3}
	f := only(t, turns.run(t), finding.IdleSide, finding.CauseTrainer)
	wantNear(t, "the cost of taking turns", f.CostSeconds, turns.seconds-overlapped.seconds, 0.1)

	starved := &loop{ahead: true, train: 1}
	f = only(t, starved.run(t), finding.IdleSide, finding.CauseTrainer)
	wantNear(t, "the cost of starving", f.CostSeconds, starved.waited*(stepCount-1)/stepCount, 0.1)

	if f = only(t, (&loop{ahead: true, train: 10}).run(t), finding.IdleSide, finding.CauseGenerators); f.CostSeconds != 0 {
		t.Errorf("spare generators make no step longer, yet cost %v", f.CostSeconds)
	}
}

func TestWeightSync(t *testing.T) {
	wantNone(t, (&loop{sync: 0.4}).run(t))
	f := only(t, (&loop{sync: 2}).run(t), finding.WeightSync, "")
	wantNear(t, "the cost", f.CostSeconds, 2*(stepCount-1), 0.01)
}

func TestAJudgeThatStallsIsNeitherATailNorAPause(t *testing.T) {
	healthy, stalling := &loop{}, &loop{judge: func(step, n int) float64 {
		if step%3 == 1 && n == 7 {
			return 12
		}
		return 0.1
	}}
	healthy.run(t)
	f := only(t, stalling.run(t), finding.SlowCall, finding.CauseStalls)
	if wantNear(t, "the cost", f.CostSeconds, stalling.seconds-healthy.seconds, 0.05); f.Function != "run_tests" {
		t.Errorf("got %+v", f)
	}
}

func TestWithoutATrainerThePausesAreUnknown(t *testing.T) {
	r := (&loop{noTrainer: true}).run(t)
	wantNear(t, "unknown", r.Budget.Parts[budget.Unknown], 2.1*(stepCount-1), 0.01)
	if r.RL != nil || !strings.Contains(strings.Join(r.Hints, "\n"), "Start it with `steplens run`") {
		t.Errorf("got %+v and the hints %q", r.RL, r.Hints)
	}
}

func TestAQueueIsAFaultOnlyIfOtherReplicasHaveRoom(t *testing.T) {
	even, lopsided := &loop{}, &loop{lopsided: true}
	r := even.run(t)
	if wantNone(t, r); !strings.Contains(strings.Join(r.Hints, "\n"), "50% of their time in the servers' queues") {
		t.Errorf("got the hints %q", r.Hints)
	}
	// The replica is as quick as its peers, though its calls take four times as long.
	f := only(t, lopsided.run(t), finding.Queueing, "")
	if lost := lopsided.seconds - even.seconds; f.Replica != "server-0" || f.CostSeconds < lost || f.CostSeconds > lopsided.waited {
		t.Errorf("%v s were lost, got %+v", lost, f)
	}
}
