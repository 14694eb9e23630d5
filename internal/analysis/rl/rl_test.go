package rl_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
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
	healthy := &loop{ahead: true, train: 3.5}
	slow := &loop{ahead: true, train: 3.5, slowReplica: 1.8}
	r := healthy.run(t)
	wantNone(t, r)
	if !r.RL.Asynchronous {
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

	f = only(t, (&loop{ahead: true, train: 10}).run(t), finding.IdleSide, finding.CauseGenerators)
	if f.CostSeconds != 0 {
		t.Errorf("spare generators make no step longer, yet cost %v", f.CostSeconds)
	}
}

func TestWeightSync(t *testing.T) {
	wantNone(t, (&loop{sync: 0.4}).run(t))
	f := only(t, (&loop{sync: 2}).run(t), finding.WeightSync, "")
	wantNear(t, "the cost", f.CostSeconds, 2*(stepCount-1), 0.01)
}

// stallsFor returns a judge that takes so many seconds for one rollout in every third step.
func stallsFor(seconds float64) func(step, n int) float64 {
	return func(step, n int) float64 {
		if step%3 == 1 && n == 7 {
			return seconds
		}
		return 0.1
	}
}

func TestAJudgeThatStallsIsNeitherATailNorAPause(t *testing.T) {
	healthy, stalling := &loop{}, &loop{judge: stallsFor(12)}
	healthy.run(t)
	f := only(t, stalling.run(t), finding.SlowCall, finding.CauseStalls)
	wantNear(t, "the cost", f.CostSeconds, stalling.seconds-healthy.seconds, 0.05)
	if f.Function != "run_tests" {
		t.Errorf("got %+v", f)
	}
}

func TestWithoutATrainerThePausesAreUnknown(t *testing.T) {
	r := (&loop{noTrainer: true}).run(t)
	wantNear(t, "unknown", r.Budget.Parts[budget.Unknown], 2.1*(stepCount-1), 0.01)
	if r.RL != nil || !hasHint(r, "Start it with `steplens run`") {
		t.Errorf("got %+v and the hints %q", r.RL, r.Hints)
	}
}

func TestAQueueIsAFaultOnlyIfOtherReplicasHaveRoom(t *testing.T) {
	even, lopsided := &loop{}, &loop{lopsided: true}
	r := even.run(t)
	wantNone(t, r)
	if !hasHint(r, "50% of their time in the servers' queues") {
		t.Errorf("got the hints %q", r.Hints)
	}
	// The replica is as quick as its peers, though its calls take four times as long.
	f := only(t, lopsided.run(t), finding.Queueing, "")
	if lost := lopsided.seconds - even.seconds; f.Replica != "server-0" || f.CostSeconds < lost || f.CostSeconds > lopsided.waited {
		t.Errorf("%v s were lost, got %+v", lost, f)
	}
}

func TestASpareRolloutMakesNoLoopAsynchronous(t *testing.T) {
	if r := (&loop{spare: true}).run(t); r.RL.Asynchronous || slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Kind == finding.IdleSide }) {
		t.Errorf("got %+v and %+v", r.RL, r.Findings)
	}
}

func TestALoopThatWorksOneBatchAheadStillWaitsForItsTail(t *testing.T) {
	healthy, tailed := &loop{ahead: true, train: 3.5}, &loop{ahead: true, train: 3.5, tail: 3000}
	wantNone(t, healthy.run(t))
	f := only(t, tailed.run(t), finding.LongTail, "")
	wantNear(t, "the cost", f.CostSeconds, tailed.seconds-healthy.seconds, 0.1)
}

func TestAnAsynchronousBudgetHasWhatTheTrainerWaitedFor(t *testing.T) {
	l := &loop{ahead: true, train: 6, judge: stallsFor(20)}
	parts := l.run(t).Budget.Parts
	// Only the first batch's generation is waited for.
	wantNear(t, "generation", parts[budget.Generation], 3.1, 0.1)
	wantNear(t, "reward", parts[budget.Reward], l.waited-3.1, 0.02)
}

// scoring returns a trainer's steps, in each of which it calls its reward so many times in a row, for 16 s in all.
func scoring(calls int) *loop {
	l := &loop{spans: map[string][]recordtest.Span{}}
	for step := range stepCount {
		at, trace, each := float64(26*step), l.ids+1, 16/float64(calls)
		root := l.span("rank-0", trace, 0, "step", at, at+26, attrs{"dl.iteration": step})
		l.span("rank-0", trace, root, "generation", at, at+8, nil)
		for n := range calls {
			l.span("rank-0", trace, root, "reward", at+8+each*float64(n), at+8+each*float64(n+1), nil)
		}
		l.span("rank-0", trace, root, "backward", at+24, at+26, nil)
	}
	return l
}

func TestATrainerThatScoresOneAnswerAfterAnother(t *testing.T) {
	wantNone(t, build(t, scoring(1).requests()))
	f := only(t, build(t, scoring(32).requests()), finding.SlowCall, finding.CauseSerial)
	wantNear(t, "the cost", f.CostSeconds, 15.5*(stepCount-1), 0.01)
}

func TestAgentsThatATrainerWaitsForAreItsRollouts(t *testing.T) {
	l := &loop{spans: map[string][]recordtest.Span{}}
	for step := range stepCount {
		at, trace := float64(42*step), l.ids+1
		root := l.span("rank-0", trace, 0, "step", at, at+42, attrs{"dl.iteration": step})
		l.span("rank-0", trace, root, "backward", at+40, at+42, nil)
		for n := range batchSize {
			seconds, trace := 4.0, l.ids+1
			if n == 3 {
				seconds = 40
			}
			root := l.span("agents", trace, 0, "helper", at, at+seconds, attrs{"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"})
			l.span("agents", trace, root, "ask", at, at+seconds, attrs{"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": int(50 * seconds)})
		}
	}
	wantNear(t, "the cost", only(t, build(t, l.requests()), finding.LongTail, "").CostSeconds, 36*stepCount, 0.01)
}

// trainerWith returns 16 steps that each begin with spans of some names and lengths, and then train for 2 s.
func trainerWith(names []string, seconds func(name string, step int) float64) *loop {
	l := &loop{spans: map[string][]recordtest.Span{}}
	now := 0.0
	for step := range 16 {
		end := now + 2
		for _, name := range names {
			end += seconds(name, step)
		}
		trace := l.ids + 1
		root := l.span("rank-0", trace, 0, "step", now, end, attrs{"dl.iteration": step})
		for _, name := range names {
			l.span("rank-0", trace, root, name, now, now+seconds(name, step), nil)
			now += seconds(name, step)
		}
		l.span("rank-0", trace, root, "backward", now, end, nil)
		now = end
	}
	return l
}

func hasHint(r *report.Run, part string) bool {
	return strings.Contains(strings.Join(r.Hints, "\n"), part)
}

func TestAPhaseNamedGenerateDoesNotMakeAJobRL(t *testing.T) {
	steady := func(string, int) float64 { return 3 }
	plain := build(t, trainerWith([]string{"generate"}, steady).requests())
	wantNone(t, plain)
	if plain.RL != nil || hasHint(plain, "rollout") {
		t.Errorf("got %+v and the hints %q", plain.RL, plain.Hints)
	}
	wantNear(t, "generation", plain.Budget.Parts[budget.Generation], 3*16, 0.01)

	if r := build(t, trainerWith([]string{"generate", "reward"}, steady).requests()); r.RL == nil {
		t.Error("a loop that generates and scores has no RL section")
	}
}

func TestATrainersRewardThatIsSlowInHalfItsCallsGetsAHint(t *testing.T) {
	for slow, want := range map[float64]bool{0.06: false, 3: true} {
		l := trainerWith([]string{"generate", "reward"}, func(name string, step int) float64 {
			switch {
			case name == "generate":
				return 3
			case step%2 == 1:
				return slow
			}
			return 0.05
		})
		r := build(t, l.requests())
		wantNone(t, r)
		if hasHint(r, "Some take 50 ms, but two in five take") != want {
			t.Errorf("with calls of %v s, got the hints %q", slow, r.Hints)
		}
	}
}

func TestAnIdleSideSaysWhenItReliesOnClocks(t *testing.T) {
	for _, declared := range []bool{false, true} {
		f := only(t, (&loop{ahead: true, train: 1, ownGPUs: declared}).run(t), finding.IdleSide, finding.CauseTrainer)
		if strings.Contains(strings.Join(f.Evidence, "\n"), "clocks") == declared {
			t.Errorf("with the GPUs declared: %v, got %q", declared, f.Evidence)
		}
	}
}
