package training

import (
	"slices"

	"github.com/steplens/steplens/internal/analysis/gpu"
)

// Utilization is what a model's FLOPs utilisation was estimated from.
type Utilization struct {
	// Estimate is always true, so that the JSON says so.
	Estimate      bool    `json:"estimate"`
	FLOPsPerToken float64 `json:"flops_per_token"`
	// PeakFLOPs is what one GPU is assumed to do in a second.
	PeakFLOPs float64 `json:"peak_flops"`
}

// estimateUtilization sets the report's MFU, over the time in steps. It gives none for a pipeline, whose ranks each see only a
// part of the model.
func (j *job) estimateUtilization(r *Report) {
	g := j.grid
	if g == nil || r.Tokens == 0 || r.GPU == nil || r.Stages > 1 || !j.whole {
		return
	}
	members := g.members()
	setup := members[0].lives[0].Setup
	unlike := func(m *member) bool {
		own := m.lives[0].Setup
		return own == nil || own.GPU != setup.GPU || own.FLOPsPerToken != setup.FLOPsPerToken
	}
	if setup == nil || slices.ContainsFunc(members, unlike) {
		return
	}
	feeding := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return !feedsTheModel(m.lives[0].Worker) })
	tokens := g.meanCount(someOf(feeding), signalTokens, g.allRows()) * float64(len(feeding)*len(g.numbers))
	peak := gpu.PeakFLOPs(setup.GPU)
	// Over 1, an assumption is wrong: ranks may see the same tokens, or the products be of 8 bits.
	if share := tokens * setup.FLOPsPerToken / (g.total * float64(r.GPU.Count) * peak); share >= 0.001 && share <= 1 {
		r.MFU = share
		r.MFUBasis = &Utilization{true, setup.FLOPsPerToken, peak}
	}
}
