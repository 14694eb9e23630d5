package rollouts

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/steplens/steplens/internal/analysis/loadmodel"
	"github.com/steplens/steplens/internal/support/stats"
)

// rise is some consecutive steps in which a stage took longer than in its usual ones.
type rise struct {
	steps, usual []stageStep
	// unfinished means that its last step is the last that there is.
	unfinished bool
}

const (
	// minRiseSteps is the length from which a rise can be a fault. As many steps that are back to usual end it.
	minRiseSteps = 3
	// stepsForNoise is the number of steps that it takes to know how much their medians vary.
	stepsForNoise = 20
	// recentTime is how far back the past counts as recent. It holds both a day and a night, so that a stage which follows the
	// clock is set against its mean.
	recentTime = int64(24 * time.Hour)
)

// risesOf returns the rises among a stage's steps. A rise begins with a step that takes stageFactor times as long as usual,
// and ends when the steps are over halfway back. Only earlier steps decide what is usual, so a rise that has ended stays as it
// is while the run grows.
func risesOf(steps []stageStep) (rises []rise) {
	// calm has the steps so far that are in no fault, and usual those of them that the next step is set against.
	var calm, usual []stageStep
	var median float64
	for at, stale := 0, 0; at < len(steps); {
		if len(calm) > 0 && stale <= 0 {
			usual, median = usualOf(calm)
			// The median moves slowly, and finding it after every step would take quadratic time.
			stale = 1 + len(recentOf(calm))/16
		}
		if len(calm) == 0 || steps[at].median == 0 || steps[at].median < stageFactor*median {
			calm = append(calm, steps[at])
			at++
			stale--
			continue
		}
		n := riseLength(steps[at:], median)
		// A small rise that leads into a far larger one is no part of it.
		halfway := math.Sqrt(median * medianOfSteps(steps[at:at+n]))
		if lead := slices.IndexFunc(steps[at:at+n], func(s stageStep) bool { return s.median >= halfway }); lead > 0 {
			n = lead
		}
		rises = append(rises, rise{steps[at : at+n], usual, at+n == len(steps)})
		// A rise too short or too low to be a fault is part of what is usual. Without each day's peak, the usual would sink.
		if n < minRiseSteps || medianOfSteps(steps[at:at+n]) < stageFactor*median {
			calm = append(calm, steps[at:at+n]...)
			stale -= n
		}
		at += n
	}
	return rises
}

// riseLength counts the steps up to the last slow one, of a rise that begins with the first.
func riseLength(steps []stageStep, usual float64) (n int) {
	sum, count := 0.0, 0.0
	for i := 0; i < len(steps) && i < n+minRiseSteps; i++ {
		ratio := steps[i].median / usual
		if i == 0 || ratio >= min(stageFactor, math.Exp(sum/count/2)) {
			n = i + 1
			sum += math.Log(ratio)
			count++
		}
	}
	return n
}

// usualOf returns the recent steps or all of them, whichever were quicker, and their median. Against all steps alone, a slow
// past would hide a fault. Against the recent ones alone, a slow drift would never show.
func usualOf(calm []stageStep) ([]stageStep, float64) {
	recent := recentOf(calm)
	ofRecent, ofAll := medianOfSteps(recent), medianOfSteps(calm)
	if ofAll <= ofRecent {
		return calm, ofAll
	}
	return recent, ofRecent
}

func recentOf(calm []stageStep) []stageStep {
	since := calm[len(calm)-1].batch.start - recentTime
	from := sort.Search(len(calm), func(i int) bool { return calm[i].batch.start >= since })
	return calm[min(from, max(len(calm)-stepsForNoise, 0)):]
}

func medianOfSteps(steps []stageStep) float64 {
	medians := make([]float64, 0, min(len(steps), maxLevelSteps))
	for i := 0; i < len(steps); i += 1 + len(steps)/maxLevelSteps {
		medians = append(medians, steps[i].median)
	}
	return stats.Median(medians)
}

// maxOpening is the share of a run that a slow beginning may take. A longer one is taken to be the stage's normal pace, before
// someone made it faster.
const maxOpening = 0.1

// openingRise returns the first steps of a run if they were slow. Nothing came before, so they are set against those that follow.
func openingRise(steps []stageStep) (rise, bool) {
	limit := int(maxOpening * float64(len(steps)))
	if limit < minRiseSteps {
		return rise{}, false
	}
	usual := medianOfSteps(steps[limit : 2*limit])
	if !(medianOfSteps(steps[:minRiseSteps]) >= stageFactor*usual) || steps[0].median <= usual {
		return rise{}, false
	}
	n := riseLength(steps, usual)
	return rise{steps: steps[:n], usual: steps[limit : 2*limit]}, n <= limit
}

// stepNoise estimates the deviation of the logarithm of a step's median, from the changes between steps.
func stepNoise(steps []stageStep) float64 {
	if len(steps) < stepsForNoise {
		return 0
	}
	changes := make([]float64, 0, len(steps))
	for i := 1; i < len(steps); i++ {
		changes = append(changes, math.Abs(math.Log(steps[i].median/steps[i-1].median)))
	}
	// A median of zero gives no ratio.
	changes = slices.DeleteFunc(changes, func(change float64) bool { return math.IsNaN(change) || math.IsInf(change, 0) })
	return loadmodel.DeviationOfChanges(changes)
}
