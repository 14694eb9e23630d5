// Package trainingsim simulates synchronous training jobs with planted faults,
// and emits their telemetry under Megatron's span names. The same Job always
// gives the same spans.
package trainingsim

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
)

// Job describes a job. Ranks and Steps are required; otherwise the zero value
// is a healthy data-parallel job, with steps of about a quarter of a second.
type Job struct {
	Seed         uint64
	Ranks, Steps int
	// Stages run one forward, one backward; the ranks of a tensor group wait for each other within each pass.
	Stages, TensorSize int
	// RanksPerHost defaults to 4.
	RanksPerHost int

	Noise Noise
	// SpeedRange and StageRange are the widths within which the speeds of ranks, and the work of stages, are drawn.
	SpeedRange, StageRange float64
	// Logging is the share of a step for which rank 0 logs after each.
	Logging float64
	// Drift is the share by which all work grows over the run.
	Drift float64
	// Swing is the share by which all work rises and falls in each SwingSteps, as with day and night.
	Swing      float64
	SwingSteps int
	// TimeScale, if set, multiplies every time in the telemetry. The job's own fields and its faults stay unscaled.
	TimeScale float64
	// Wake is the mean time, in seconds, that a rank takes to leave a collective, as on a crowded host.
	Wake float64
	// SaveEvery, if set, saves for SaveSeconds after that many steps.
	SaveEvery   int
	SaveSeconds float64

	Faults   []Fault
	Restarts []Restart
	// KillAt, if set, is the second at which the job is killed.
	KillAt float64

	Tracing Tracing
}

// Noise is the distribution of the 2% by which each phase of each rank varies.
type Noise int

// The kinds of noise.
const (
	LogNormal      Noise = iota
	HeavyTailed          // Student's t with 3 degrees of freedom
	Autocorrelated       // at 0.9 from step to step
	Noiseless
)

// Restart stops the job within one step and resumes it, in new processes, from another.
type Restart struct{ In, From int }

// Tracing is what a job's telemetry shows of it.
type Tracing struct {
	WaitIn Phase // Collective, Backward or Optimizer; the zero value means Collective
	Detail Detail
	// Unnumbered leaves the numbers off steps.
	Unnumbered bool
	// EveryStep and EveryRank, if set, trace one in so many.
	EveryStep, EveryRank int
	// SkewedClocks puts each host's clock up to an hour off.
	SkewedClocks bool
	// SaveWorkers gives each rank a second process that writes its checkpoints beside the steps.
	SaveWorkers bool
	// NoMetrics turns the SDK's metrics off, and OpenSpans turns reports of open spans on.
	NoMetrics, OpenSpans bool
}

// Detail is how deep spans go.
type Detail int

// The levels of detail.
const (
	EachPass  Detail = iota
	AllPasses        // one span for all passes, as in Megatron's per_step
	StepsOnly
)

// Phase is a part of a step.
type Phase int

// The phases.
const (
	Collective Phase = iota
	Data
	Forward
	Backward
	Optimizer
	Log
	Save
)

// Name is the name of a phase's span.
func (p Phase) Name() string { return names[p] }

// seconds is how long each phase takes in a healthy step, as in the bundled captures.
var seconds = [...]float64{Collective: 0.020, Data: 0.008, Forward: 0.068, Backward: 0.132, Optimizer: 0.022}

// StepSeconds is how long a healthy step takes without a pipeline.
const StepSeconds = 0.25

// Site is one piece of work. Rank is AllRanks for a collective's own time.
type Site struct {
	Rank, Step int
	Phase      Phase
	Microbatch int
}

// AllRanks is the Rank of work that belongs to no single rank.
const AllRanks = -1

// Fault returns how long a piece of work takes that would have taken so many seconds.
type Fault func(at Site, seconds float64) float64

// Simulation is a job with its noise drawn, so that it can run with other faults and be otherwise the same.
type Simulation struct {
	Job
	microbatches int
	// factors multiply the work of each step, rank and phase. Collectives and wakes are in seconds.
	factors     [][][Optimizer + 1]float32
	collectives []float64
	wakes       [][]float32
}

// New draws a job's noise.
func New(job Job) *Simulation {
	job.Stages = max(job.Stages, 1)
	job.TensorSize = max(job.TensorSize, 1)
	job.RanksPerHost = cmp.Or(job.RanksPerHost, 4)
	job.TimeScale = cmp.Or(job.TimeScale, 1)
	s := &Simulation{Job: job, microbatches: min(2*job.Stages, 4)}
	random := rand.New(rand.NewPCG(job.Seed, 1))
	within := func(width float64) float64 { return 1 + width*(random.Float64()-0.5) }
	speeds, stage := make([]float64, job.Ranks), 0.0
	for rank := range speeds {
		if rank%s.perStage() == 0 {
			stage = within(job.StageRange)
		}
		speeds[rank] = stage * within(job.SpeedRange)
	}
	states := make([][Optimizer + 1]float64, job.Ranks)
	for step := range job.Steps {
		factors, wakes := make([][Optimizer + 1]float32, job.Ranks), make([]float32, job.Ranks)
		drift := 1 + job.Drift*float64(step)/float64(job.Steps)
		if job.Swing > 0 {
			drift *= 1 + job.Swing*math.Sin(2*math.Pi*float64(step)/float64(job.SwingSteps))
		}
		for rank := range factors {
			for phase := Data; phase <= Optimizer; phase++ {
				state := &states[rank][phase]
				*state = job.Noise.draw(random, *state, step == 0)
				factors[rank][phase] = float32(speeds[rank] * drift * max(0.1, 1+0.02**state))
			}
			if job.Wake > 0 {
				wakes[rank] = float32(job.Wake * random.ExpFloat64())
			}
		}
		collective := seconds[Collective]
		if job.Noise != Noiseless {
			collective = max(0.001, collective+0.02*StepSeconds*random.NormFloat64())
		}
		s.factors = append(s.factors, factors)
		s.wakes = append(s.wakes, wakes)
		s.collectives = append(s.collectives, collective)
	}
	return s
}

func (n Noise) draw(random *rand.Rand, previous float64, first bool) float64 {
	z := random.NormFloat64()
	switch {
	case n == Noiseless:
		return 0
	case n == HeavyTailed:
		a, b, c := random.NormFloat64(), random.NormFloat64(), random.NormFloat64()
		return z / math.Sqrt(a*a+b*b+c*c) // This has a variance of 1.
	case n == Autocorrelated && !first:
		return 0.9*previous + math.Sqrt(1-0.9*0.9)*z
	}
	return math.Expm1(0.02*z) / 0.02
}

func (s *Simulation) perStage() int { return s.Ranks / s.Stages }

// Stage returns a rank's pipeline stage.
func (s *Simulation) Stage(rank int) int { return rank / s.perStage() }

// Host returns the name of a rank's host.
func (s *Simulation) Host(rank int) string { return fmt.Sprintf("node-%d", rank/s.RanksPerHost) }

// work returns how long a piece of work takes.
func (s *Simulation) work(at Site) float64 {
	var took float64
	switch at.Phase {
	case Collective:
		took = s.collectives[at.Step]
	case Log:
		took = 1e-4
		if at.Rank == 0 {
			took += s.Logging * StepSeconds
		}
	case Save:
		took = s.SaveSeconds
	case Forward, Backward:
		took = seconds[at.Phase] * float64(s.factors[at.Step][at.Rank][at.Phase]) / float64(s.microbatches)
	default:
		took = seconds[at.Phase] * float64(s.factors[at.Step][at.Rank][at.Phase])
	}
	for _, fault := range s.Faults {
		took = fault(at, took)
	}
	return took
}
