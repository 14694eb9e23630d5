package training

import (
	"fmt"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// checkpointShare is the part of a run above which saving is a finding.
const checkpointShare = 0.1

// findCheckpoints reports the time for which saves blocked training. Each save
// lasts as long as it did on its slowest rank, for which the others wait.
func (j *job) findCheckpoints() {
	var cost, longest float64
	var numbers *runs.Steps
	saves := 0
	for _, attempt := range j.attempts {
		blocked := map[int64]float64{}
		for _, w := range attempt {
			own := map[int64]float64{}
			for i, save := range w.Interruptions {
				if save.Role != dialect.RoleCheckpoint {
					continue
				}
				key := save.Number
				if key == runs.Unknown {
					key = int64(-1 - i)
				} else if numbers == nil {
					numbers = &runs.Steps{key, key}
				} else {
					numbers[0], numbers[1] = min(numbers[0], key), max(numbers[1], key)
				}
				own[key] += steps.Seconds(save.End - save.Start)
				blocked[key] = max(blocked[key], own[key])
			}
		}
		for _, seconds := range blocked {
			saves, cost, longest = saves+1, cost+seconds, max(longest, seconds)
		}
	}
	// Without steps or a span around them, the run's spans need not show how long it was.
	if j.goodput == nil || cost <= checkpointShare*j.goodput.Total || j.goodput.Steps == 0 && j.goodput.Other == 0 {
		return
	}
	j.report(finding.Finding{
		Kind: finding.Checkpoint, CostSeconds: cost, Steps: numbers,
		Summary: fmt.Sprintf("Saving checkpoints blocked training for %s.", j.priceInRun(cost)),
		Evidence: []string{fmt.Sprintf("%s took %s on average, and %s at most.",
			words.Count(saves, "save"), words.Seconds(cost/float64(saves)), words.Seconds(longest))},
		Advice: "Save asynchronously (Megatron: --async-save), less often, or to faster storage.",
	})
}
