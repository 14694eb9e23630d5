package training

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// faultCost is what each fault costs, against the same run without it.
const faultCost = 0.05

// setting is a cell of the grid.
type setting struct {
	ranks, steps int
	noise        sim.Noise
	fault        *fault
}

// fault is a column of the grid.
type fault struct {
	name string
	// kind is empty for a healthy run.
	kind finding.Kind
	// minRanks is how many it takes for the fault to be one.
	minRanks int
	// plant returns the fault at any size, and the ranks that its finding must name.
	plant func(*sim.Job, *rand.Rand) (sized func(size float64) sim.Fault, ranks []int)
}

var faults = []*fault{
	{"healthy", "", 2, nil},
	{"one rank", finding.Straggler, 2, func(job *sim.Job, random *rand.Rand) (func(float64) sim.Fault, []int) {
		return slow(job, random, []int{random.IntN(job.Ranks)})
	}},
	{"two ranks", finding.Straggler, 4, func(job *sim.Job, random *rand.Rand) (func(float64) sim.Fault, []int) {
		perStage := job.Ranks / job.Stages
		for {
			// Two that are a whole stage have no peers.
			if pair := random.Perm(job.Ranks)[:2]; perStage > 2 || pair[0]/perStage != pair[1]/perStage {
				return slow(job, random, slices.Sorted(slices.Values(pair)))
			}
		}
	}},
	{"host", finding.Straggler, 4, func(job *sim.Job, random *rand.Rand) (func(float64) sim.Fault, []int) {
		return slow(job, random, ranksFrom(random.IntN(job.Ranks/job.RanksPerHost)*job.RanksPerHost, job.RanksPerHost))
	}},
	{"stage", finding.StageImbalance, 4, func(job *sim.Job, random *rand.Rand) (func(float64) sim.Fault, []int) {
		job.Stages = max(job.Stages, 2)
		stage := random.IntN(job.Stages)
		return func(size float64) sim.Fault { return sim.HeavyStage(*job, stage, size) }, ranksFrom(stage*job.Ranks/job.Stages, job.Ranks/job.Stages)
	}},
	{"uneven", finding.UnevenWork, 2, func(job *sim.Job, _ *rand.Rand) (func(float64) sim.Fault, []int) {
		return func(size float64) sim.Fault { return sim.Uneven(*job, size) }, nil
	}},
	{"pauses", finding.Pauses, 2, func(job *sim.Job, random *rand.Rand) (func(float64) sim.Fault, []int) {
		share := 0.1 + 0.2*random.Float64()
		return func(size float64) sim.Fault { return sim.Pauses(*job, share, size) }, nil
	}},
	{"slowdown", finding.Slowdown, 2, func(job *sim.Job, random *rand.Rand) (func(float64) sim.Fault, []int) {
		where := sim.Where{Phases: sim.Passes, From: job.Steps/4 + random.IntN(job.Steps/2)}
		return func(size float64) sim.Fault { return sim.Slow(where, size) }, nil
	}},
	{"drift", finding.Slowdown, 2, func(job *sim.Job, random *rand.Rand) (func(float64) sim.Fault, []int) {
		from := random.IntN(job.Steps / 2)
		return func(size float64) sim.Fault { return sim.Creep(*job, from, size) }, nil
	}},
}

func ranksFrom(first, count int) (ranks []int) {
	for rank := range count {
		ranks = append(ranks, first+rank)
	}
	return ranks
}

// slow slows ranks in one phase or in both passes, from the start or from a step in the first half.
func slow(job *sim.Job, random *rand.Rand, ranks []int) (func(float64) sim.Fault, []int) {
	where := sim.Where{Ranks: ranks, From: random.IntN(2) * random.IntN(job.Steps/2)}
	where.Phases = suite.Pick(random, []sim.Phase{sim.Data}, []sim.Phase{sim.Forward}, []sim.Phase{sim.Backward}, sim.Passes)
	return func(size float64) sim.Fault { return sim.Slow(where, size) }, ranks
}

// outcome is how the analysis did on one run.
type outcome struct {
	// right means no finding in a healthy run. Otherwise it means the fault's
	// kind, with exactly its ranks, and no other rank called a straggler.
	right bool
	// alone means that there was no finding of another kind either.
	alone    bool
	findings []finding.Finding
}

// trial simulates one run, and puts its spans through the reduction and the analysis.
func trial(s setting, seed uint64) (outcome, error) {
	random := rand.New(rand.NewPCG(seed, uint64(s.ranks*s.steps)))
	job := sim.Job{
		Seed: random.Uint64(), Ranks: s.ranks, Steps: s.steps, Noise: s.noise,
		Stages: min(suite.Pick(random, 1, 2, 4), s.ranks/2), StageRange: 0.05, SpeedRange: suite.Pick(random, 0.01, 0.02),
		Logging: suite.Pick(random, 0, 0.01), Drift: suite.Pick(random, 0, 0.03),
		Tracing: sim.Tracing{WaitIn: suite.Pick(random, sim.Collective, sim.Backward, sim.Optimizer), SkewedClocks: true},
	}
	// A host is at most half a stage: a whole one, slow from the start, is the same as a heavy stage.
	job.RanksPerHost = min(8, s.ranks/job.Stages/2)
	var sized func(float64) sim.Fault
	var ranks []int
	if s.fault.plant != nil {
		sized, ranks = s.fault.plant(&job, random)
	}
	simulation := sim.New(job)
	if sized != nil {
		plantAtCost(simulation, sized)
	}

	ctx := context.Background()
	source := simulation.Source()
	all, err := runs.All(ctx, source, dialect.Builtin())
	if err != nil {
		return outcome{}, err
	}
	table, err := steps.Reduce(ctx, source, all[0], dialect.Builtin(), runs.Filter{})
	if table == nil {
		return outcome{}, errors.Join(errors.New("the simulated job was not taken for training"), err)
	}
	_, diagnosis := training.Analyze(table)
	return judge(s.fault.kind, ranks, diagnosis.Findings), nil
}

// plantAtCost sizes a fault by the secant method, to within a hundredth of its cost.
func plantAtCost(s *sim.Simulation, sized func(float64) sim.Fault) {
	healthy := s.Seconds()
	low, high := 0.0, math.Inf(1)
	previous, previousCost := 0.0, 0.0
	for size := 0.15; high-low > 1e-9; {
		s.Faults = []sim.Fault{sized(size)}
		cost := 1 - healthy/s.Seconds()
		if math.Abs(cost-faultCost) <= faultCost/100 {
			return
		}
		if cost < faultCost {
			low = size
		} else {
			high = size
		}
		next := size + (faultCost-cost)*(size-previous)/(cost-previousCost)
		if !(low < next && next < min(high, 8*size)) {
			next = min((low+high)/2, 8*size)
		}
		previous, previousCost, size = size, cost, next
	}
}

func judge(kind finding.Kind, ranks []int, findings []finding.Finding) outcome {
	o := outcome{alone: true, findings: findings}
	var named []int
	for _, f := range findings {
		o.right, o.alone = o.right || f.Kind == kind, o.alone && f.Kind == kind
		if f.Kind == kind || f.Kind == finding.Straggler {
			named = append(named, f.Ranks...)
		}
	}
	slices.Sort(named)
	o.right = kind == "" && len(findings) == 0 || o.right && slices.Equal(named, ranks)
	o.alone = o.alone && o.right
	return o
}
