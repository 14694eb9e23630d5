package trainingsim

import (
	"math"
	"slices"
)

// Spans beyond the phases' own.
const (
	loopSpan Phase = Save + 1 + iota
	startupSpan
	stepSpan
	passesSpan
	receiveForward
	receiveBackward
	writeSpan
)

var names = [...]string{
	Collective: "megatron.grad_sync.finish", Data: "data.next_batch",
	Forward: "megatron.microbatch.forward", Backward: "megatron.microbatch.backward",
	Optimizer: "megatron.train.iteration.optimizer", Log: "megatron.train.log", Save: "megatron.checkpoint.exposed_save",
	loopSpan: "megatron.train", startupSpan: "megatron.startup",
	stepSpan: "megatron.train.iteration", passesSpan: "megatron.train.iteration.forward_backward",
	receiveForward: "megatron.p2p.recv_forward", receiveBackward: "megatron.p2p.recv_backward",
	writeSpan: "megatron.checkpoint.save.io_write",
}

// span's times are seconds since the job first started.
type span struct {
	phase      Phase
	step       int
	start, end float64
}

// attempt is one start of the job, run on a single clock.
type attempt struct {
	*Simulation
	// spans has each rank's, and is nil if only the time matters.
	spans         [][]span
	began, killed float64

	now, stepStart, passesStart, lastBackward []float64
	// finished has the end of each rank's forward and backward pass of each microbatch.
	finished [][2][4]float64
}

const (
	startupSeconds  = 0.3
	warmUpSeconds   = 0.35
	downtimeSeconds = 1.5
)

// Seconds is how long the job takes.
func (s *Simulation) Seconds() float64 {
	attempts := s.run(false)
	return slices.Max(attempts[len(attempts)-1].now)
}

func (s *Simulation) newAttempt(began float64) *attempt {
	a := &attempt{Simulation: s, began: began, killed: math.Inf(1), finished: make([][2][4]float64, s.Ranks)}
	a.now = slices.Repeat([]float64{began + startupSeconds}, s.Ranks)
	a.stepStart, a.passesStart, a.lastBackward = slices.Clone(a.now), slices.Clone(a.now), slices.Clone(a.now)
	return a
}

func (s *Simulation) run(traced bool) (attempts []*attempt) {
	began, from := 0.0, 0
	for _, restart := range append(slices.Clone(s.Restarts), Restart{In: s.Steps - 1}) {
		a := s.newAttempt(began)
		if traced {
			for range s.Ranks {
				a.spans = append(a.spans, make([]span, 0, (restart.In-from+1)*(7+3*s.microbatches)))
			}
		}
		for step := from; step <= restart.In; step++ {
			a.step(step, step == from)
		}
		for rank := range a.spans {
			a.emit(rank, startupSpan, 0, began, began+startupSeconds)
			a.emit(rank, loopSpan, 0, began+startupSeconds, a.now[rank])
		}
		attempts = append(attempts, a)
		if len(attempts) <= len(s.Restarts) {
			a.killed = slices.Max(a.stepStart) + StepSeconds/5
		} else if s.KillAt > 0 {
			a.killed = s.KillAt
		}
		began, from = a.killed+downtimeSeconds, restart.From
	}
	return attempts
}

func (a *attempt) emit(rank int, phase Phase, step int, start, end float64) {
	t := &a.Tracing
	switch inStep := phase != loopSpan && phase != startupSpan && phase != Save; {
	case a.spans == nil:
	case inStep && t.EveryStep > 0 && step%t.EveryStep != 0:
	case inStep && t.Detail == StepsOnly && phase != stepSpan:
	case t.Detail == AllPasses && (phase == Forward || phase == Backward):
	default:
		a.spans[rank] = append(a.spans[rank], span{phase, step, start, end})
	}
}

// do has a rank do a phase's work from now on.
func (a *attempt) do(rank int, phase Phase, step int) {
	start := a.now[rank]
	a.now[rank] += a.work(Site{Rank: rank, Step: step, Phase: phase})
	a.emit(rank, phase, step, start, a.now[rank])
}

func (a *attempt) step(step int, first bool) {
	for rank := range a.now {
		a.stepStart[rank] = a.now[rank]
		if first {
			a.now[rank] += warmUpSeconds
		}
		a.do(rank, Data, step)
		a.passesStart[rank] = a.now[rank]
	}
	for pipeline := 0; pipeline < a.perStage(); pipeline += a.TensorSize {
		a.passes(pipeline, step)
	}

	// Each stage reduces its gradients, and then all stages agree on their norm.
	reduced := make([]float64, a.Stages)
	for stage := range reduced {
		reduced[stage] = slices.Max(a.now[stage*a.perStage():][:a.perStage()]) + a.work(Site{Rank: AllRanks, Step: step, Phase: Collective})
	}
	agreed := slices.Max(reduced)
	for rank, arrived := range a.now {
		wake := float64(a.wakes[step][rank])
		left := reduced[a.Stage(rank)] + wake
		backwardEnd := arrived
		switch a.Tracing.WaitIn {
		case Backward:
			backwardEnd = left
		case Optimizer:
			left = arrived
		}
		a.emit(rank, Backward, step, a.lastBackward[rank], backwardEnd)
		if a.Tracing.WaitIn != Backward {
			a.emit(rank, Collective, step, arrived, left)
		}
		a.emit(rank, passesSpan, step, a.passesStart[rank], left)
		a.now[rank] = agreed + wake + a.work(Site{Rank: rank, Step: step, Phase: Optimizer})
		a.emit(rank, Optimizer, step, left, a.now[rank])
		a.emit(rank, stepSpan, step, a.stepStart[rank], a.now[rank])
		a.do(rank, Log, step)
	}
	if a.SaveEvery > 0 && (step+1)%a.SaveEvery == 0 {
		a.save(step)
	}
}

// save ends on all ranks together.
func (a *attempt) save(step int) {
	var end float64
	for rank, start := range a.now {
		written := start + a.work(Site{Rank: rank, Step: step, Phase: Save})
		a.emit(rank, writeSpan, step, start+1e-6, written)
		end = max(end, written+1e-6)
	}
	for rank, start := range a.now {
		a.emit(rank, Save, step+1, start, end)
		a.now[rank] = end
	}
}

// passes runs one pipeline's schedule: each stage runs ahead by a forward pass
// for each stage after it, then alternates, then finishes its backward passes.
func (a *attempt) passes(pipeline, step int) {
	m := a.microbatches
	var forwards, backwards [64]int
	for backwards[0] < m {
		for stage := range a.Stages {
			rank := stage*a.perStage() + pipeline
			ahead := min(a.Stages-1-stage, m)
			f, b := &forwards[stage], &backwards[stage]
			switch {
			case *f < m && *f-*b <= ahead:
				if stage > 0 && forwards[stage-1] <= *f {
					continue
				}
				a.pass(rank, Site{Step: step, Phase: Forward, Microbatch: *f}, stage-1, *f <= ahead)
				*f++
			case *b < m && (stage == a.Stages-1 || backwards[stage+1] > *b):
				a.pass(rank, Site{Step: step, Phase: Backward, Microbatch: *b}, stage+1, *b >= m-ahead)
				*b++
			}
		}
	}
}

// pass runs one pass on a tensor group, once its input has come from a stage.
// As in Megatron, a running pipeline's exchanges have no span.
func (a *attempt) pass(first int, at Site, source int, spanned bool) {
	direction, exchange := at.Phase-Forward, receiveForward+at.Phase-Forward
	var ready, end float64
	if source >= 0 && source < a.Stages {
		ready = a.finished[source*a.perStage()+first%a.perStage()][direction][at.Microbatch] + 1e-3
	}
	for at.Rank = first; at.Rank < first+a.TensorSize; at.Rank++ {
		start := max(a.now[at.Rank], ready)
		if spanned && a.Stages > 1 {
			a.emit(at.Rank, exchange, at.Step, a.now[at.Rank], start)
		}
		end = max(end, start+a.work(at))
		a.now[at.Rank] = start
	}
	for rank := first; rank < first+a.TensorSize; rank++ {
		if at.Phase == Backward && at.Microbatch == a.microbatches-1 {
			a.lastBackward[rank] = a.now[rank] // Its end depends on where the wait lands.
		} else {
			a.emit(rank, at.Phase, at.Step, a.now[rank], end)
		}
		a.now[rank], a.finished[rank][direction][at.Microbatch] = end, end
	}
}
