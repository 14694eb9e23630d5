package training

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
)

// The names of the series that are no phase.
const (
	SeriesStep = "step"
	// SeriesWall is a step with its share of the saves and evaluations.
	SeriesWall       = "wall per step"
	SeriesCheckpoint = "checkpoint"
	SeriesEvaluation = "evaluation"
)

// maxSeriesLength is the most values that a stats.Series has.
const maxSeriesLength = 2048

// SeriesName is the phase's name among the series.
func (p Phase) SeriesName() string {
	if p.Name == betweenSteps {
		return "between steps"
	}
	return "phase " + p.Name
}

// Series returns each step's length, its wall time, then by name each phase's self time in it as a mean over the ranks,
// and last its share of any saves and evaluations.
func (l *Layout) Series() []stats.Series {
	if len(l.Steps) == 0 {
		return nil
	}
	var phases []stats.Series
	for _, p := range l.Phases() {
		phases = append(phases, stats.Series{Name: p.SeriesName(), Seconds: stats.BlockMeans(p.Seconds, maxSeriesLength)})
	}
	slices.SortFunc(phases, func(a, b stats.Series) int { return cmp.Compare(a.Name, b.Name) })
	wall, breaks := l.wallSeries()
	return slices.Concat([]stats.Series{{Name: SeriesStep, Seconds: stats.BlockMeans(l.Seconds, maxSeriesLength)}, wall}, phases, breaks)
}

// minBreakVariation is the least share by which a save or an evaluation is taken to vary from one run to the next, even if its
// few times within a run are alike.
const minBreakVariation = 0.1

// wallSeries returns each step's wall time with its share of saves and evaluations, and those shares by themselves. It follows
// the rank that saves and evaluates most, since that rank's steps hold no wait for another's save. The shares are the same in
// every step, because a comparison would trim a few long steps away as outliers.
func (l *Layout) wallSeries() (wall stats.Series, breaks []stats.Series) {
	var lengths []float64
	byRole := map[dialect.Role][]float64{}
	for _, w := range l.ReferenceLives {
		for _, step := range w.Steps {
			if !step.WarmUp {
				lengths = append(lengths, float64(step.Seconds))
			}
		}
		for _, i := range w.Interruptions {
			if len(w.Steps) > 0 && i.Start >= w.Steps[0].Start {
				byRole[i.Role] = append(byRole[i.Role], steps.Seconds(i.End-i.Start))
			}
		}
	}
	wall = stats.Series{Name: SeriesWall, Seconds: stats.BlockMeans(lengths, maxSeriesLength)}
	for i, role := range []dialect.Role{dialect.RoleCheckpoint, dialect.RoleEvaluate} {
		times := byRole[role]
		if len(times) == 0 || len(lengths) == 0 {
			continue
		}
		each := sum(times) / float64(len(lengths))
		variation := minBreakVariation
		if mean, deviation := stat.MeanStdDev(times, nil); deviation/mean > variation {
			variation = deviation / mean
		}
		own := stats.Series{
			Name: [...]string{SeriesCheckpoint, SeriesEvaluation}[i], Seconds: slices.Repeat([]float64{each}, len(wall.Seconds)),
			Error: each * variation / math.Sqrt(float64(len(times))),
		}
		for at := range wall.Seconds {
			wall.Seconds[at] += each
		}
		wall.Error = math.Hypot(wall.Error, own.Error)
		breaks = append(breaks, own)
	}
	return wall, breaks
}

// Behind is the ranks and the phase whose extra work made the other ranks wait longer.
type Behind struct {
	Ranks []int  `json:"ranks"`
	Phase string `json:"phase"`
	// Untraced says that it is the time outside the phases.
	Untraced bool `json:"untraced,omitempty"`
	// BeforeSeconds and AfterSeconds are those ranks' mean in a step.
	BeforeSeconds float64 `json:"before_seconds"`
	AfterSeconds  float64 `json:"after_seconds"`
}

// Behind looks for the cause of a rise in waiting since an earlier run, in seconds a step. It returns the ranks whose work in one
// phase rose by more than the typical rank's, or nil if no phase explains half of the rise.
func (l *Layout) Behind(earlier *Layout, rise float64) (found *Behind) {
	maxExcess := rise / 2
	for _, p := range l.Phases() {
		if p.Waits {
			continue
		}
		before, after := earlier.meansByRank(p.Name), l.meansByRank(p.Name)
		usual := median(slices.Collect(maps.Values(before)))
		rises := make([]float64, len(l.Ranks))
		for i, r := range l.Ranks {
			if _, known := before[r.Rank]; !known {
				before[r.Rank] = usual
			}
			rises[i] = after[r.Rank] - before[r.Rank]
		}
		// The lower median, so that one of two ranks stands out.
		typical := slices.Sorted(slices.Values(rises))[(len(rises)-1)/2]
		top := slices.Max(rises)
		if !(top-typical > maxExcess) {
			continue
		}
		maxExcess = top - typical
		found = &Behind{Phase: p.Name, Untraced: p.Untraced}
		for i, r := range l.Ranks {
			if rises[i]-typical >= maxExcess/2 {
				found.Ranks = append(found.Ranks, r.Rank)
				found.BeforeSeconds += before[r.Rank]
				found.AfterSeconds += after[r.Rank]
			}
		}
		count := float64(len(found.Ranks))
		found.BeforeSeconds, found.AfterSeconds = found.BeforeSeconds/count, found.AfterSeconds/count
	}
	return found
}

func (l *Layout) meansByRank(name string) map[int]float64 {
	means := map[int]float64{}
	for _, r := range l.Ranks {
		means[r.Rank] = 0
		for _, p := range r.member.stage.phases {
			if p.shownName() == name {
				means[r.Rank] += quickSum(p.seconds[r.member.index]) / float64(len(l.Steps))
			}
		}
	}
	return means
}
