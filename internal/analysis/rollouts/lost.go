package rollouts

import (
	"slices"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/words"
)

// A node whose spans are lost leaves a mark in every step: calls that were dispatched and have no worker's span,
// or rollouts that have no root though the run went on.

const loopbackAdvice = "XTuner's actors send to a loopback address, " +
	"so spans from other nodes are lost unless each node runs a collector that forwards them."

const (
	// lostShare is the share of the spans that one node in fifty sends. A full exporter's queue drops fewer, and only now and
	// then.
	lostShare = 0.02
	// Where lostRootsShare of the rollouts in every step, over lostSteps steps or more, have no root, the roots were probably
	// lost. Steps would not go on without so many rollouts.
	lostRootsShare, lostSteps = 0.1, 3
)

// hintAtLostNodes counts the rollouts whose workers' spans did not arrive, where others' did.
func (a *analysis) hintAtLostNodes() {
	has := func(attempt *table.Attempt, role table.Role) bool {
		return slices.ContainsFunc(attempt.Visits, func(v table.Visit) bool { return a.Stages[v.Stage].Role == role })
	}
	dispatched, lost := 0, 0
	for _, attempt := range a.Attempts {
		if attempt.State == table.Completed && attempt.End < a.End-exportLag && has(attempt, table.Dispatch) {
			dispatched++
			if !has(attempt, table.Generation) {
				lost++
			}
		}
	}
	if lost >= minFailures && lost < dispatched && float64(lost) >= lostShare*float64(dispatched) {
		a.hint("%s of %s (%s) have no span from the worker that generated them, so a slow one among those workers cannot be named. %s",
			words.Number(lost), words.Count(dispatched, "finished rollout"), words.Percent(float64(lost)/float64(dispatched)), loopbackAdvice)
	}
}

// lacksRoots reports whether the rollouts that seem stuck may only have lost their root spans. If so, it adds a hint.
func (a *analysis) lacksRoots(stuck affected) bool {
	settled, lacking, count := 0, 0, 0
	for _, b := range a.batches {
		if a.End-b.last > stuckFactor*a.longest {
			settled++
			count += len(stuck[b])
			open := slices.ContainsFunc(stuck[b], func(attempt *table.Attempt) bool { return attempt.OpenStage != "" })
			if !open && float64(len(stuck[b])) >= lostRootsShare*float64(len(b.entries)) {
				lacking++
			}
		}
	}
	if lacking < lostSteps || lacking < settled {
		return false
	}
	a.hint("%s have no root span, a like share of every step, so their ends and rewards are unknown and the steps may have been longer than shown. "+
		"Either they all hang, or their process's spans do not arrive. %s", words.Count(count, "rollout"), loopbackAdvice)
	return true
}
