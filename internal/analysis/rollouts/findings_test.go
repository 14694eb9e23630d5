package rollouts_test

import (
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

// evenStep returns a step in which rollout i of n takes i+1 seconds.
func evenStep(step, n int, start float64) (spans []recordtest.Span) {
	for i := range n {
		id := step*1000 + i
		reward := attrs{"reward.score": min(i%8, i/8%2)}
		spans = append(spans, xtuner(uint64(id), start, start+float64(i+1), id, step, "completed", 50, 50*(i+1), reward)...)
	}
	return spans
}

func TestTailAndGroupsByHand(t *testing.T) {
	r := analyze(t, job(evenStep(1, 96, 0)...))
	r.wantKinds(t)
	wantJSON(t, r.ByStep, `'seconds':96,'without_slowest_1_percent':96,'without_slowest_5_percent':92,'without_slowest_10_percent':87,'tail_seconds':4`,
		`'finishing_curve':[5,10,15,20,24,`, `'last':[{'id':'1095'`)
	wantJSON(t, r.Groups, `{'count':12,'rollouts':96,'rollout_seconds':4656`,
		`'mixed_rewards':6,'equal_rewards':{'count':6,'rollouts':48,'rollout_seconds':2136,'output_tokens':106800}`)

	r = analyze(t, job(append(evenStep(1, 99, 0), xtuner(7, 0, 300, 7, 1, "completed", 50, 15000)...)...))
	r.wantKinds(t, finding.LongTail)
	wantJSON(t, r.Findings, `'cost_seconds':205,'stage':'rollout.worker.generate','rollouts':['7'],'steps':[1,1]`, "The answers are long")
}

func TestEvaluationIsNoTail(t *testing.T) {
	r := simulate(t, rolloutsim.Config{Steps: 3, Evaluation: 4, Sigma: 0.3}, runs.Filter{})
	r.wantKinds(t)
	if r.Count != 3*132 || r.Steps != 3 || len(r.ByStep) != 6 || r.ByStep[1].Round != 2 || r.ByStep[1].Count != 4 {
		t.Errorf("%d rollouts in %d steps: %+v", r.Count, r.Steps, r.ByStep)
	}
}

func workers(n, subject int, w rolloutsim.Worker) []rolloutsim.Worker {
	all := make([]rolloutsim.Worker, n)
	all[subject] = w
	return all
}

// TestCostsAreWhatTheFaultsAdd compares each cost with the same seed's run without the fault.
func TestCostsAreWhatTheFaultsAdd(t *testing.T) {
	healthy := simulate(t, rolloutsim.Config{}, runs.Filter{})
	healthy.wantKinds(t)
	if healthy.Hints != nil {
		t.Errorf("hints %q", healthy.Hints)
	}
	slow := workers(8, 5, rolloutsim.Worker{Slowdown: 3, From: 3})
	for name, c := range map[string]struct {
		config rolloutsim.Config
		kinds  []finding.Kind
		json   string
	}{
		"worker": {rolloutsim.Config{Workers: slow}, []finding.Kind{finding.SlowWorker},
			`'worker':'node-1:1005','stage':'rollout.worker.generate','steps':[3,6]`},
		"worker, skewed": {rolloutsim.Config{Workers: slow, Skew: 60}, []finding.Kind{finding.SlowWorker}, `'steps':[3,6]`},
		"judger":         {rolloutsim.Config{FaultFrom: 4, JudgeSeconds: 9}, []finding.Kind{finding.SlowStage}, `'stage':'judger.run','steps':[4,6]`},
		"engines": {rolloutsim.Config{FaultFrom: 2, Slowdown: 2, Unnamed: true, Skew: 3}, []finding.Kind{finding.SlowStage},
			`'stage':'rollout.worker.generate','steps':[2,6]`},
		"both": {rolloutsim.Config{Workers: slow, FaultFrom: 5, Slowdown: 2}, []finding.Kind{finding.SlowWorker, finding.SlowStage}, `'steps':[5,6]`},
	} {
		t.Run(name, func(t *testing.T) {
			r := simulate(t, c.config, runs.Filter{})
			r.wantKinds(t, c.kinds...)
			wantJSON(t, r.Findings, c.json)
			cost := 0.0
			for _, f := range r.Findings {
				cost += f.CostSeconds
			}
			wantNear(t, "the cost", cost, r.Tail.Seconds-healthy.Tail.Seconds, 0.06)
		})
	}
}

func TestTailBesideASlowWorkerKeepsItsOwnCost(t *testing.T) {
	r := simulate(t, rolloutsim.Config{Workers: workers(8, 5, rolloutsim.Worker{Slowdown: 1.6}), FaultFrom: 5, Runaways: 2}, runs.Filter{})
	r.wantKinds(t, finding.SlowWorker, finding.LongTail)
	wantJSON(t, r.Findings[1], `'rollouts':['512','513','640','641'],'steps':[5,6]`)
	wantNear(t, "the tail", r.Findings[1].CostSeconds, r.ByStep[4].Cost+r.ByStep[5].Cost, 1e-9)
}

func TestWhatIsNotSlow(t *testing.T) {
	for name, c := range map[string]rolloutsim.Config{
		"a worker, in one step":        {Workers: workers(8, 2, rolloutsim.Worker{Slowdown: 1.6, From: 6})},
		"a worker with long answers":   {Workers: workers(8, 2, rolloutsim.Worker{Answers: 2}), BatchCost: 1},
		"a judger that costs under 5%": {FaultFrom: 4, JudgeSeconds: 1},
	} {
		t.Run(name, func(t *testing.T) { simulate(t, c, runs.Filter{}).wantKinds(t) })
	}
	r := simulate(t, rolloutsim.Config{Workers: workers(4, 2, rolloutsim.Worker{Share: 2}), Routing: rolloutsim.Random, BatchCost: 1}, runs.Filter{})
	r.wantKinds(t)
	r.wantHint(t, "Tokens took longer on node-0:1002")
}

func TestSlowSessionServerIsNamedByItsInnermostStage(t *testing.T) {
	r := simulate(t, rolloutsim.Config{Steps: 3, Rollouts: 64, Turns: 4, Workers: workers(4, 1, rolloutsim.Worker{Slowdown: 1.5})}, runs.Filter{})
	r.wantKinds(t, finding.SlowWorker)
	wantJSON(t, r.Findings, `'worker':'node-0:1001','stage':'session_server.read_response'`)
}

func TestFailuresNeedThreeWithOneCause(t *testing.T) {
	c := rolloutsim.Config{Steps: 2, Rollouts: 32, FaultFrom: 2, Raising: 2}
	r := simulate(t, c, runs.Filter{})
	r.wantKinds(t)
	wantJSON(t, r.Report, `'failed':2}`, `'stage':'judger.run','cause':'no answer for sample # after # s'`, `'a rollout of the group failed':{'count':1,'rollouts':8`)
	c.Raising = 3
	r = simulate(t, c, runs.Filter{})
	r.wantKinds(t, finding.Failures)
	wantJSON(t, r.Findings, `'stage':'judger.run','rollouts':['32','33','34']`)
}

func TestStuckNeedsTheRunToGoOn(t *testing.T) {
	c := rolloutsim.Config{Steps: 4, Rollouts: 32, FaultFrom: 4, Stuck: 2}
	r := simulate(t, c, runs.Filter{})
	r.wantKinds(t)
	r.wantHint(t, "step 4 were still running")
	c.FaultFrom = 1
	r = simulate(t, c, runs.Filter{Steps: &runs.Steps{1, 1}})
	r.wantKinds(t, finding.Stuck)
	wantJSON(t, r.Findings, `'rollouts':['0','1']`)
}

func TestRootWithImpossibleTimesIsNotStuck(t *testing.T) {
	spans := slices.Concat(evenStep(1, 24, 0), evenStep(2, 24, 100))
	analyze(t, job(spans[1:]...)).wantKinds(t, finding.Stuck)
	spans[0].Start, spans[0].End = spans[0].End, spans[0].Start
	analyze(t, job(spans...)).wantKinds(t)
}

func TestSpansOnTheirWayMakeNoSlowStage(t *testing.T) {
	last := slices.DeleteFunc(evenStep(3, 24, 200), func(s recordtest.Span) bool { return s.Name == "rollout.worker.generate" })
	r := analyze(t, job(slices.Concat(evenStep(1, 24, 0), evenStep(2, 24, 100), last)...))
	r.wantKinds(t)
	r.wantHint(t, "step 3")
}

func TestGapInAGroupIsHintedAt(t *testing.T) {
	first := slices.DeleteFunc(evenStep(1, 24, 0), func(s recordtest.Span) bool { return s.Trace == 1003 })
	analyze(t, job(append(first, evenStep(2, 24, 100)...)...)).wantHint(t, "1 rollout in step 1 that sent no span")
}

func TestHugeRunsAreCutAndSaySo(t *testing.T) {
	r := simulate(t, rolloutsim.Config{Steps: 210, Rollouts: 8}, runs.Filter{})
	if len(r.ByStep) != 200 || r.ByStepCut != 10 || len(r.Series[0].Seconds) != 210 {
		t.Errorf("%d steps, %d cut, series %s of %d", len(r.ByStep), r.ByStepCut, r.Series[0].Name, len(r.Series[0].Seconds))
	}
	r = simulate(t, rolloutsim.Config{Steps: 1, Rollouts: 300}, runs.Filter{})
	if len(r.Latest) != 256 || r.LatestCut != 44 || len(r.list) != 300 {
		t.Errorf("%d latest, %d cut, %d listed", len(r.Latest), r.LatestCut, len(r.list))
	}
}
