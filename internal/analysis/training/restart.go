package training

import (
	"fmt"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// redoneFrom returns the index of the first step of a life that the next one repeats, or -1.
func redoneFrom(before, after *steps.Worker) int {
	if before.Counted || after.Counted || len(after.Steps) == 0 {
		return -1
	}
	i, _ := before.FindStep(after.Steps[0].Number)
	if i == len(before.Steps) {
		return -1
	}
	return i
}

// findRestarts reports each time that the job resumed and repeated steps. The
// cost runs from the first start of the first repeated step to its second.
// It is the median over the ranks, in case some moved to a host with another clock.
func (j *job) findRestarts() {
	previous := map[int]*steps.Worker{}
	renumbered := false
	for _, attempt := range j.attempts {
		var costs, downtimes []float64
		var redone *runs.Steps
		var stopped, resumed int64
		mayBeNewJob := false
		for _, w := range attempt {
			before := previous[w.Rank]
			if len(w.Steps) > 0 {
				previous[w.Rank] = w
			}
			if before == nil {
				continue
			}
			renumbered = renumbered || isRenumbered(before, w)
			if i := redoneFrom(before, w); i >= 0 {
				last := before.Steps[len(before.Steps)-1]
				costs = append(costs, steps.Seconds(w.Steps[0].Start-before.Steps[i].Start))
				downtimes = append(downtimes, steps.Seconds(w.Steps[0].Start-last.End))
				if redone == nil {
					redone = &runs.Steps{before.Steps[i].Number, last.Number}
					stopped = last.End
					// The hook reports a clean exit, which makes the next job a run of its own.
					mayBeNewJob = i == 0 && !before.Hooked()
					resumed = max(last.End, w.Steps[0].Start)
				}
				redone[0], redone[1] = min(redone[0], before.Steps[i].Number), max(redone[1], last.Number)
			}
		}
		if redone == nil || median(costs) <= 0 {
			continue
		}
		cost := median(costs)
		downtime := max(0, median(downtimes))
		f := finding.Finding{
			Kind: finding.Restart, CostSeconds: cost, Steps: redone, Began: runs.Instant(stopped), Ended: runs.Instant(resumed),
			Summary: fmt.Sprintf("The job restarted and repeated %s, which cost %s.", words.Steps(redone[0], redone[1]), j.priceInRun(cost)),
			Evidence: []string{fmt.Sprintf("%s of work was lost, and %s passed from the last finished step to the first new one.",
				words.Seconds(max(0, cost-downtime)), words.Seconds(downtime))},
			Advice: "Look in the job's log for why it stopped. Saving more often loses less work.",
		}
		if mayBeNewJob {
			f.Summary = fmt.Sprintf("The job began again and repeated %s, which cost %s, unless it was a new job under the same id.",
				words.Steps(redone[0], redone[1]), j.priceInRun(cost))
			f.Advice += " If it was a new job, give each its own steplens.run.id, or use `steplens run`."
		}
		j.report(f)
	}
	if renumbered {
		j.hint("The job restarted and counted its steps anew, so any work that it repeated cannot be seen. " +
			"Steps go on from the `step` in the optimizer's state, which Adam has and SGD lacks.")
	}
}

// stepsPerAttempt is the multiple from which the hook counts a restarted job's steps, if it cannot tell where the job resumed.
const stepsPerAttempt = 1_000_000

// maxUnseenSteps is the most that sampling or a crash is taken to hide before a job that really resumes at such a multiple.
const maxUnseenSteps = 10_000

func isRenumbered(before, after *steps.Worker) bool {
	if len(after.Steps) == 0 {
		return false
	}
	first := after.Steps[0].Number
	return first%stepsPerAttempt == 0 && first > before.Steps[len(before.Steps)-1].Number+maxUnseenSteps
}
