package training_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

var seeds = flag.Uint64("seeds", 2, "how many seeds to try each simulated case with")

const passesSpan = "megatron.train.iteration.forward_backward"

// faultCase is a job of 8 ranks and 50 steps unless it says otherwise. Without
// its faults it must have no finding. A wanted cost is what the faults add to
// the run's length, or a share of that, unless it is given in seconds.
type faultCase struct {
	name   string
	job    sim.Job
	faults func(sim.Job) []sim.Fault
	wants  []want
	hint   string
}

// added stands for what the faults add to the run's length.
const added = math.MaxFloat64

func fixed(faults ...sim.Fault) func(sim.Job) []sim.Fault {
	return func(sim.Job) []sim.Fault { return faults }
}

func (c faultCase) run(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(c.name, "/", seed), func(t *testing.T) {
			job := c.job
			job.Seed = seed
			job.Ranks = cmp.Or(job.Ranks, 8)
			job.Steps = cmp.Or(job.Steps, 50)
			job.SpeedRange, job.Tracing.SkewedClocks = 0.01, true
			if job.Noise != sim.Noiseless {
				job.Wake = 0.002
			}
			_, control := simulate(t, job)
			expect(t, control)

			healthy := sim.New(job).Seconds()
			job.Faults = c.faults(job)
			_, diagnosis := simulate(t, job)
			wants := append([]want(nil), c.wants...)
			for i := range wants {
				if wants[i].cost == added {
					wants[i].cost = sim.New(job).Seconds() - healthy
				}
			}
			expect(t, diagnosis, wants...)
			if c.hint != "" {
				expectHint(t, diagnosis, c.hint)
			}
		})
	}
}

func straggler(ranks []int, phase string, first, last int64, cost float64) []want {
	return []want{{kind: finding.Straggler, ranks: ranks, phase: phase, steps: stepRange(first, last), cost: cost}}
}

func TestStragglerInEachPhaseWhereverTheWaitLands(t *testing.T) {
	for _, ranks := range []int{2, 8} {
		for _, wait := range in(sim.Collective, sim.Backward, sim.Optimizer) {
			for phase, share := range map[sim.Phase]float64{sim.Data: 8, sim.Forward: 1, sim.Backward: 0.5, sim.Optimizer: 3, sim.Log: 600} {
				if phase == sim.Optimizer && wait == sim.Optimizer {
					continue // See TestWhatCannotBeTold.
				}
				faultCase{
					name:   fmt.Sprintf("%d ranks, %s, wait in %s", ranks, phase.Name(), wait.Name()),
					job:    sim.Job{Ranks: ranks, Tracing: sim.Tracing{WaitIn: wait}},
					faults: fixed(sim.Slow(sim.Where{Ranks: on(1), Phases: in(phase), From: 15}, share)),
					wants:  straggler(on(1), phase.Name(), 15, 49, added),
				}.run(t)
			}
		}
	}
}

func TestStragglers(t *testing.T) {
	forward, data := sim.Forward.Name(), sim.Data.Name()
	slowForward := func(where sim.Where) func(sim.Job) []sim.Fault {
		where.Phases = in(sim.Forward)
		return fixed(sim.Slow(where, 1))
	}
	for _, c := range []faultCase{
		{name: "from the start", faults: slowForward(sim.Where{Ranks: on(5)}), wants: straggler(on(5), forward, 0, 49, added)},
		{name: "in a window", faults: slowForward(sim.Where{Ranks: on(5), From: 20, To: 31}), wants: straggler(on(5), forward, 20, 31, added)},
		{
			name: "in a short window", faults: fixed(sim.Delay(sim.Where{Ranks: on(5), Phases: in(sim.Data), From: 20, To: 23}, 0.3)),
			wants: straggler(on(5), data, 20, 23, added),
		},
		{
			name: "in two windows", faults: fixed(
				sim.Slow(sim.Where{Ranks: on(5), Phases: in(sim.Forward), From: 5, To: 12}, 1),
				sim.Slow(sim.Where{Ranks: on(5), Phases: in(sim.Forward), From: 33, To: 44}, 1)),
			wants: straggler(on(5), forward, 5, 44, added),
		},
		{
			name: "every second step", faults: slowForward(sim.Where{Ranks: on(2), From: 10, Every: 2}),
			wants: straggler(on(2), forward, 10, 48, added),
		},
		{
			name: "every fifth step", faults: fixed(sim.Delay(sim.Where{Ranks: on(2), Phases: in(sim.Data), From: 4, Every: 5}, 0.15)),
			wants: straggler(on(2), data, 4, 49, added),
		},
		{
			name: "every fourth step of two ranks",
			job:  sim.Job{Ranks: 2}, faults: fixed(sim.Delay(sim.Where{Ranks: on(0), Phases: in(sim.Data), From: 4, Every: 4}, 0.15)),
			wants: straggler(on(0), data, 4, 48, added),
		},
		{name: "two of one host", faults: slowForward(sim.Where{Ranks: on(5, 7), From: 10}), wants: straggler(on(5, 7), forward, 10, 49, added)},
		{
			name: "two at different times", faults: fixed(
				sim.Delay(sim.Where{Ranks: on(1), Phases: in(sim.Data), From: 5, To: 19}, 0.1),
				sim.Delay(sim.Where{Ranks: on(6), Phases: in(sim.Forward), From: 30}, 0.08)),
			wants: append(straggler(on(1), data, 5, 19, 15*0.1), straggler(on(6), forward, 30, 49, 20*0.08)...),
		},
		{
			name: "two at once share the cost", faults: fixed(sim.Delay(sim.Where{Ranks: on(1, 6), Phases: in(sim.Forward), From: 10}, 0.1)),
			wants: append(straggler(on(1), forward, 10, 49, 40*0.05), straggler(on(6), forward, 10, 49, 40*0.05)...),
		},
		{
			name: "a host that is half the job", faults: slowForward(sim.Where{Ranks: on(4, 5, 6, 7), From: 10}),
			wants: []want{{finding.Straggler, on(4, 5, 6, 7), "node-1", forward, stepRange(10, 49), added}},
		},
		{
			name: "a host that is most of the job", job: sim.Job{Ranks: 6}, faults: slowForward(sim.Where{Ranks: on(0, 1, 2, 3), From: 10}),
			wants: []want{{finding.Straggler, on(0, 1, 2, 3), "node-0", forward, stepRange(10, 49), added}},
		},
		{
			name: "a host of 16 ranks, wait in backward", job: sim.Job{Ranks: 16, RanksPerHost: 8, Tracing: sim.Tracing{WaitIn: sim.Backward}},
			faults: slowForward(sim.Where{Ranks: on(0, 1, 2, 3, 4, 5, 6, 7)}), wants: straggler(on(0, 1, 2, 3, 4, 5, 6, 7), forward, 0, 49, added),
		},
		{
			name: "one rank of many hosts each", job: sim.Job{Ranks: 32}, faults: slowForward(sim.Where{Ranks: on(0, 4, 8, 12, 16, 20), From: 10}),
			wants: straggler(on(0, 4, 8, 12, 16, 20), forward, 10, 49, added),
		},
		{
			name: "a tensor group", job: sim.Job{TensorSize: 2, RanksPerHost: 1}, faults: slowForward(sim.Where{Ranks: on(5), From: 10}),
			wants: straggler(on(4, 5), forward, 10, 49, added),
		},
		{
			name: "first stage", job: sim.Job{Stages: 2}, faults: slowForward(sim.Where{Ranks: on(1), From: 10}),
			wants: straggler(on(1), forward, 10, 49, 40*0.068),
		},
		{
			name: "last stage", job: sim.Job{Stages: 2}, faults: slowForward(sim.Where{Ranks: on(6), From: 10}),
			wants: straggler(on(6), forward, 10, 49, 40*0.068),
		},
		{
			name: "last stage, one span for all passes", job: sim.Job{Stages: 2, Tracing: sim.Tracing{Detail: sim.AllPasses}},
			faults: fixed(sim.Slow(sim.Where{Ranks: on(6), Phases: sim.Passes, From: 10}, 0.5)),
			wants:  straggler(on(6), passesSpan, 10, 49, 0), hint: "microbatch",
		},
		{
			name: "first stage, one span for all passes", job: sim.Job{Stages: 2, Tracing: sim.Tracing{Detail: sim.AllPasses}},
			faults: fixed(sim.Slow(sim.Where{Ranks: on(2), Phases: sim.Passes, From: 10}, 0.5)), wants: straggler(on(2), passesSpan, 10, 49, 0),
		},
		{
			name: "every third step, one span for all passes", job: sim.Job{Stages: 2, Tracing: sim.Tracing{Detail: sim.AllPasses}},
			faults: fixed(sim.Slow(sim.Where{Ranks: on(6), Phases: sim.Passes, From: 10, Every: 3}, 0.7)),
			wants:  straggler(on(6), passesSpan, 10, 49, 0),
		},
		{
			name: "the last stage's loader, one span for all passes", job: sim.Job{Stages: 2, Tracing: sim.Tracing{Detail: sim.AllPasses}},
			faults: fixed(sim.Delay(sim.Where{Ranks: on(6), Phases: in(sim.Data), From: 10}, 0.2)), wants: straggler(on(6), data, 10, 49, 0),
		},
		{
			name: "a host that is a whole stage", job: sim.Job{Stages: 2}, faults: slowForward(sim.Where{Ranks: on(4, 5, 6, 7), From: 20}),
			wants: []want{{finding.Straggler, on(4, 5, 6, 7), "node-1", forward, stepRange(20, 49), added}},
		},
		{
			name: "a rank that is a whole stage", job: sim.Job{Ranks: 4, Stages: 4}, faults: slowForward(sim.Where{Ranks: on(2), From: 20}),
			wants: straggler(on(2), forward, 20, 49, 0), hint: "own past",
		},
		{
			name: "one span for all passes", job: sim.Job{Tracing: sim.Tracing{Detail: sim.AllPasses}},
			faults: slowForward(sim.Where{Ranks: on(3), From: 10}), wants: straggler(on(3), passesSpan, 10, 49, added),
		},
		{
			name: "no noise, wait in the optimizer", job: sim.Job{Noise: sim.Noiseless, Tracing: sim.Tracing{WaitIn: sim.Optimizer}},
			faults: slowForward(sim.Where{Ranks: on(3)}), wants: straggler(on(3), forward, 0, 49, added),
		},
		{
			name: "no noise, two ranks, wait in backward", job: sim.Job{Ranks: 2, Noise: sim.Noiseless, Tracing: sim.Tracing{WaitIn: sim.Backward}},
			faults: slowForward(sim.Where{Ranks: on(0)}), wants: straggler(on(0), forward, 0, 49, added),
		},
		{
			name: "steps without numbers", job: sim.Job{Tracing: sim.Tracing{Unnumbered: true}},
			faults: slowForward(sim.Where{Ranks: on(3), From: 10}), wants: straggler(on(3), forward, 10, 49, added), hint: "counted from 0",
		},
		{
			name: "sampled steps", job: sim.Job{Steps: 100, Tracing: sim.Tracing{EveryStep: 4, WaitIn: sim.Optimizer}},
			faults: slowForward(sim.Where{Ranks: on(3), From: 40}), wants: straggler(on(3), forward, 40, 96, 15*0.066), hint: "Only some steps",
		},
		{
			name: "sampled ranks", job: sim.Job{Ranks: 16, Tracing: sim.Tracing{EveryRank: 4}},
			faults: slowForward(sim.Where{Ranks: on(8), From: 10}), wants: straggler(on(8), forward, 10, 49, added), hint: "4 of 16 ranks",
		},
		{
			name: "beside saves and their workers", job: sim.Job{SaveEvery: 12, SaveSeconds: 0.2, Tracing: sim.Tracing{SaveWorkers: true}},
			faults: slowForward(sim.Where{Ranks: on(3), From: 10}), wants: straggler(on(3), forward, 10, 49, added),
		},
	} {
		c.run(t)
	}
}

func TestOtherSlowness(t *testing.T) {
	forward, data := sim.Forward.Name(), sim.Data.Name()
	pauses := func(job sim.Job) []sim.Fault { return []sim.Fault{sim.Pauses(job, 0.3, 0.15)} }
	uneven := func(job sim.Job) []sim.Fault { return []sim.Fault{sim.Uneven(job, 0.4)} }
	wantPauses := []want{{kind: finding.Pauses, phase: forward, cost: added}}
	wantUneven := []want{{kind: finding.UnevenWork, steps: stepRange(0, 49), cost: added}}
	for _, c := range []faultCase{
		{name: "pauses", faults: pauses, wants: wantPauses},
		{name: "pauses, wait in backward", job: sim.Job{Ranks: 4, Tracing: sim.Tracing{WaitIn: sim.Backward}}, faults: pauses, wants: wantPauses},
		{name: "pauses in a pipeline", job: sim.Job{Stages: 2}, faults: pauses, wants: wantPauses},
		{name: "uneven", faults: uneven, wants: wantUneven},
		{name: "uneven, wait in backward", job: sim.Job{Tracing: sim.Tracing{WaitIn: sim.Backward}}, faults: uneven, wants: wantUneven},
		{name: "uneven, one span for all passes", job: sim.Job{Tracing: sim.Tracing{Detail: sim.AllPasses}}, faults: uneven, wants: wantUneven},
		{name: "uneven in a pipeline", job: sim.Job{Ranks: 16, Stages: 2}, faults: uneven, wants: wantUneven},
		{
			name: "heavy stage", job: sim.Job{Stages: 2}, faults: func(job sim.Job) []sim.Fault { return []sim.Fault{sim.HeavyStage(job, 1, 0.25)} },
			wants: []want{{kind: finding.StageImbalance, ranks: on(4, 5, 6, 7), cost: 50 * 0.05}},
		},
		{
			name: "input bound", faults: fixed(sim.Delay(sim.Where{Phases: in(sim.Data)}, 0.08)),
			wants: []want{{kind: finding.InputBound, phase: data, steps: stepRange(0, 49), cost: 50 * 0.088}},
		},
		{
			name: "input bound from some step on", faults: fixed(sim.Delay(sim.Where{Phases: in(sim.Data), From: 25}, 0.1)),
			wants: []want{{kind: finding.InputBound, phase: data, steps: stepRange(25, 49), cost: 25 * 0.108}},
		},
		{
			name: "input bound alone", job: sim.Job{Ranks: 1}, faults: fixed(sim.Delay(sim.Where{Phases: in(sim.Data)}, 0.08)),
			wants: []want{{kind: finding.InputBound, phase: data, cost: 50 * 0.088}},
		},
		{
			name: "slowdown", faults: fixed(sim.Slow(sim.Where{Phases: in(sim.Forward), From: 25}, 0.8)),
			wants: []want{{kind: finding.Slowdown, phase: forward, steps: stepRange(25, 49), cost: added}},
		},
		{
			name: "slowdown that ends", faults: fixed(sim.Slow(sim.Where{Phases: sim.Passes, From: 15, To: 32}, 0.4)),
			wants: []want{{kind: finding.Slowdown, phase: sim.Backward.Name(), steps: stepRange(15, 32), cost: added}},
		},
		{
			name: "slowdown in a pipeline", job: sim.Job{Stages: 2}, faults: fixed(sim.Slow(sim.Where{Phases: sim.Passes, From: 25}, 0.3)),
			wants: []want{{kind: finding.Slowdown, steps: stepRange(25, 49), cost: added}},
		},
		{
			name: "slow network", faults: fixed(sim.Delay(sim.Where{Phases: in(sim.Collective), From: 25}, 0.06)),
			wants: []want{{kind: finding.Slowdown, phase: sim.Collective.Name(), steps: stepRange(25, 49), cost: added}},
		},
		{
			name: "more work that the typical step absorbs", faults: fixed(
				sim.Delay(sim.Where{Phases: in(sim.Forward), From: 25}, 0.015), sim.Slow(sim.Where{Phases: in(sim.Collective), From: 25}, -0.9),
				sim.Delay(sim.Where{Phases: in(sim.Collective), From: 30, Every: 10}, 0.5)),
		},
		{
			name: "gradual slowdown", job: sim.Job{Steps: 200}, faults: func(job sim.Job) []sim.Fault { return []sim.Fault{sim.Creep(job, 0, 0.3)} },
			wants: []want{{kind: finding.Slowdown, cost: added}},
		},
		{
			name: "slow saves", job: sim.Job{SaveEvery: 10, SaveSeconds: 0.1},
			faults: fixed(sim.Delay(sim.Where{Phases: in(sim.Save), Ranks: on(0)}, 0.7)),
			wants:  []want{{kind: finding.Checkpoint, steps: stepRange(10, 50), cost: 5 * 0.8}},
		},
	} {
		c.run(t)
	}
}

func TestTwoFaultsAreChargedOnce(t *testing.T) {
	slowRank := sim.Delay(sim.Where{Ranks: on(3), Phases: in(sim.Backward), From: 10}, 0.08)
	wantRank := straggler(on(3), sim.Backward.Name(), 10, 49, 40*0.078)
	for _, c := range []faultCase{
		{
			name: "straggler and slowdown", faults: fixed(slowRank, sim.Delay(sim.Where{Phases: in(sim.Forward), From: 30}, 0.06)),
			wants: append(wantRank, want{kind: finding.Slowdown, phase: sim.Forward.Name(), steps: stepRange(30, 49), cost: 20 * 0.06}),
		},
		{
			name: "straggler and input", faults: fixed(slowRank, sim.Delay(sim.Where{Phases: in(sim.Data)}, 0.08)),
			wants: append(wantRank, want{kind: finding.InputBound, cost: 50 * 0.088}),
		},
		{
			name: "straggler and pauses", faults: func(job sim.Job) []sim.Fault { return []sim.Fault{slowRank, sim.Pauses(job, 0.3, 0.3)} },
			wants: append(straggler(on(3), sim.Backward.Name(), 10, 49, 0), want{kind: finding.Pauses, phase: sim.Forward.Name()}),
		},
		{
			name: "straggler and a heavy stage", job: sim.Job{Stages: 2}, faults: func(job sim.Job) []sim.Fault {
				return []sim.Fault{sim.HeavyStage(job, 0, 0.25), slowRank}
			},
			wants: append(wantRank, want{kind: finding.StageImbalance, ranks: on(0, 1, 2, 3), cost: 50 * 0.05}),
		},
		{
			name: "straggler and saves", job: sim.Job{SaveEvery: 10, SaveSeconds: 0.1},
			faults: fixed(slowRank, sim.Delay(sim.Where{Phases: in(sim.Save)}, 0.7)),
			wants:  append(wantRank, want{kind: finding.Checkpoint, cost: 5 * 0.8}),
		},
	} {
		c.run(t)
	}
}

// Where the data cannot name the rank, no rank is named, and a hint says what to turn on.
func TestWhatCannotBeTold(t *testing.T) {
	slow := func(phase sim.Phase, rank, from int) func(sim.Job) []sim.Fault {
		return fixed(sim.Delay(sim.Where{Ranks: on(rank), Phases: in(phase), From: from}, 0.08))
	}
	slowdown := []want{{kind: finding.Slowdown, steps: stepRange(20, 49), cost: added}}
	for _, c := range []faultCase{
		{
			name: "no spans below the step", job: sim.Job{Tracing: sim.Tracing{Detail: sim.StepsOnly}},
			faults: slow(sim.Forward, 3, 0), hint: "no spans within",
		},
		{
			name: "the same from some step on",
			job:  sim.Job{Tracing: sim.Tracing{Detail: sim.StepsOnly}}, faults: slow(sim.Forward, 3, 20), wants: slowdown,
		},
		{
			name: "work and wait in one span", job: sim.Job{Tracing: sim.Tracing{Detail: sim.AllPasses, WaitIn: sim.Backward}},
			faults: slow(sim.Forward, 3, 20), wants: slowdown, hint: "steplens run",
		},
		{
			name: "the slow rank does not export",
			job:  sim.Job{Tracing: sim.Tracing{EveryRank: 2}}, faults: slow(sim.Forward, 3, 20), wants: slowdown, hint: "all_ranks",
		},
	} {
		c.run(t)
	}
}
