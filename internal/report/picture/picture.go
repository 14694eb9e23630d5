// Package picture reduces a run's report, and the tables behind it, to what a screen can show.
//
// The size of a picture follows the pixels that it is asked for, and not the
// run. Where several ranks, steps, rollouts or requests share a pixel, the most
// extreme stands for them, and those that a finding names come first: an
// average would hide the one that matters.
package picture

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

// ErrAbsent means that the run has nothing to draw the picture from.
var ErrAbsent = errors.New("nothing to draw")

func absent(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrAbsent, fmt.Sprintf(format, args...))
}

// Range is a first and a last number, inclusive.
type Range [2]int64

// has reports whether n is in the range. A nil range has every number.
func (r *Range) has(n int64) bool { return r == nil || r[0] <= n && n <= r[1] }

// Options say what to draw. What is left out is chosen to show the finding best.
type Options struct {
	// Width and Height are the pixels that the picture has.
	Width, Height int
	// Finding is the key of the one to mark. Without it, all are marked.
	Finding string
	// Measure is a phase or "(busy)" for a heatmap, a latency for a scatter, and "all" for a flame graph with every frame.
	Measure string
	// Relative says whether a heatmap or a flame graph sets each rank against its peers.
	Relative *bool
	// Step and Round choose one step. End chooses the moment at which the job stopped.
	Step  *int64
	Round int
	End   bool
	// Steps, Ranks and Window, which is in Unix milliseconds, zoom in.
	Steps, Ranks, Window *Range
}

// The size of a picture whose screen is not known.
const (
	DefaultWidth  = 1000
	DefaultHeight = 512
)

// Album draws the pictures of one report. It is safe for concurrent use.
type Album struct {
	Report *report.Run

	batches  func() []rollouts.Batch
	overview func() *Overview
}

// New returns the album of a report.
func New(r *report.Run) *Album {
	a := &Album{Report: r}
	a.batches = sync.OnceValue(func() []rollouts.Batch { return rollouts.Batches(r.Rollouts.Table) })
	a.overview = sync.OnceValue(a.makeOverview)
	return a
}

// The names of the pictures that Draw knows.
const (
	heatmapName      = "heatmap"
	stepsName        = "steps"
	progressName     = "progress"
	timelineName     = "timeline"
	stacksName       = "stacks"
	flameName        = "flame"
	signalsName      = "signals"
	lanesName        = "lanes"
	rolloutStepsName = "rollout-steps"
	rolloutBarsName  = "rollout-bars"
	rlStepName       = "rl-step"
	scatterName      = "scatter"
)

// Names lists the pictures that Draw knows.
var Names = []string{
	heatmapName, stepsName, progressName, timelineName, stacksName, flameName, signalsName, lanesName,
	rolloutStepsName, rolloutBarsName, rlStepName, scatterName,
}

// Stored gives the records that a report was made from. The run may have grown since.
type Stored struct {
	Source  record.Source
	Run     *runs.Run
	Dialect *dialect.Dialect
}

// Draw returns a picture, ready for JSON.
func (a *Album) Draw(ctx context.Context, stored Stored, name string, o Options) (any, error) {
	m, err := a.marksOf(o.Finding)
	if err != nil {
		return nil, err
	}
	r := a.Report
	switch {
	case name == scatterName && (r.Serving == nil || len(r.Serving.Table.Requests) == 0):
		return nil, absent("this run has no spans of requests")
	case name == scatterName:
		return a.scatter(m, o)
	case (name == rolloutStepsName || name == rolloutBarsName) && r.Rollouts == nil:
		return nil, absent("this run has no rollouts")
	case name == rolloutStepsName:
		return a.rolloutSteps(o), nil
	case name == rolloutBarsName:
		return a.rolloutBars(m, o)
	case name == rlStepName && r.RL == nil && r.Servers == nil:
		return nil, absent("this run has no trainer or server to join to its rollouts")
	case name == rlStepName:
		return a.rlStep(ctx, stored, m, o)
	case r.Training == nil:
		return nil, absent("this run has no training steps")
	case name == heatmapName:
		return a.heatmap(m, o)
	case name == stepsName:
		return a.stepTimes(o)
	case name == progressName:
		return a.progress(o)
	case name == timelineName:
		return a.timeline(ctx, stored, m, o)
	case name == flameName:
		return a.flame(ctx, stored, m, o)
	case name == signalsName:
		return a.signals(m, o)
	case name == lanesName:
		return a.lanes(ctx, stored, m, o)
	case name == stacksName:
		return a.stacks(m), nil
	}
	return nil, absent("no picture is named %q", name)
}
