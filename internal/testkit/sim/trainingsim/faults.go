package trainingsim

import (
	"math/rand/v2"
	"slices"
)

// Where picks the work that a fault affects. What is left out is not restricted.
type Where struct {
	Ranks  []int
	Phases []Phase
	// From is the first step, and To, if set, the last. Every, if set, picks one in so many of them.
	From, To, Every int
}

// Passes are the phases that compute.
var Passes = []Phase{Forward, Backward}

// Has reports whether a piece of work is picked.
func (w Where) Has(at Site) bool {
	return at.Step >= w.From && (w.To == 0 || at.Step <= w.To) && (w.Every == 0 || (at.Step-w.From)%w.Every == 0) &&
		(w.Phases == nil || slices.Contains(w.Phases, at.Phase)) && (w.Ranks == nil || slices.Contains(w.Ranks, at.Rank))
}

// Only restricts a fault to some of the work.
func Only(where Where, fault Fault) Fault {
	return func(at Site, took float64) float64 {
		if where.Has(at) {
			return fault(at, took)
		}
		return took
	}
}

// Slow makes work longer by a share of itself.
func Slow(where Where, share float64) Fault {
	return func(at Site, took float64) float64 {
		if where.Has(at) {
			return took * (1 + share)
		}
		return took
	}
}

// Delay makes a phase longer by so many seconds a step.
func Delay(where Where, extra float64) Fault {
	return func(at Site, took float64) float64 {
		if at.Microbatch == 0 && where.Has(at) {
			return took + extra
		}
		return took
	}
}

// Stick makes a piece of work last a day, which is beyond any KillAt.
func Stick(site Site) Fault {
	return func(at Site, took float64) float64 {
		if at == site {
			return 86400
		}
		return took
	}
}

// Pauses stalls one rank's forward pass, another each time, in a share of the steps, for about so many seconds.
func Pauses(job Job, share, length float64) Fault {
	random := rand.New(rand.NewPCG(job.Seed, 2))
	ranks, lengths := make([]int, job.Steps), make([]float64, job.Steps)
	for _, step := range random.Perm(job.Steps - 1)[:int(share*float64(job.Steps))] {
		ranks[step+1] = random.IntN(job.Ranks)
		lengths[step+1] = length * (0.8 + 0.4*random.Float64())
	}
	return func(at Site, took float64) float64 {
		if at.Phase == Forward && at.Microbatch == 0 && at.Rank == ranks[at.Step] {
			return took + lengths[at.Step]
		}
		return took
	}
}

// Uneven gives each pipeline's batch a size within that share of the mean.
func Uneven(job Job, share float64) Fault {
	random := rand.New(rand.NewPCG(job.Seed, 3))
	pipelines := job.Ranks / max(job.Stages, 1)
	sizes := make([]float64, job.Steps*pipelines)
	for i := range sizes {
		sizes[i] = 2*random.Float64() - 1
	}
	return func(at Site, took float64) float64 {
		if at.Phase == Forward || at.Phase == Backward {
			return took * (1 + share*sizes[at.Step*pipelines+at.Rank%pipelines])
		}
		return took
	}
}

// HeavyStage makes one stage's passes longer by a share, and takes as much from the other stages.
func HeavyStage(job Job, stage int, share float64) Fault {
	return func(at Site, took float64) float64 {
		switch {
		case at.Phase != Forward && at.Phase != Backward:
			return took
		case at.Rank/(job.Ranks/job.Stages) == stage:
			return took * (1 + share)
		}
		return took * (1 - share/float64(job.Stages-1))
	}
}

// Creep makes all passes steadily longer from a step on, by that share at the end.
func Creep(job Job, from int, share float64) Fault {
	return func(at Site, took float64) float64 {
		if at.Step > from && (at.Phase == Forward || at.Phase == Backward) {
			return took * (1 + share*float64(at.Step-from)/float64(job.Steps-1-from))
		}
		return took
	}
}
