package rollouts

import (
	"fmt"
	"slices"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

func (a *analysis) hint(format string, args ...any) {
	a.Hints = append(a.Hints, fmt.Sprintf(format, args...))
}

// emptyHints explains a run that has a trainer's steps and no rollouts.
func emptyHints(t *table.Table) []string {
	if t == nil || t.StepSpans == 0 || t.Longest > 0 {
		return nil
	}
	return []string{"NeMo-RL traced whole batches, so single rollouts cannot be told apart. " +
		"With its single controller, set telemetry.span_groups to per_step,per_prompt; " +
		"with NeMo Gym, set NEMO_GYM_OTEL_ENABLED=1 and NEMO_GYM_OTEL_SPAN_GROUPS=all."}
}

// addHints says what could not be compared, and what was left out.
func (a *analysis) addHints() {
	r := a.report
	has := func(role table.Role) bool {
		return slices.ContainsFunc(a.Stages, func(s table.Stage) bool { return s.Role == role && s.Seconds != nil })
	}
	switch {
	case a.independent && !has(table.Generation):
		a.hint("No call to a model is among the agents' spans. Instrument the model's client too.")
	case a.independent:
	case !has(table.Generation) && has(table.Dispatch):
		a.hint("No worker's span arrived, so workers cannot be compared. %s", loopbackAdvice)
	case !has(table.Generation):
		a.hint("No stage is known as generation, so tokens and workers cannot be compared. " +
			"List it under rollouts.stages.generation in a --dialect FILE.")
	case !slices.ContainsFunc(a.Attempts, func(attempt *table.Attempt) bool { return len(attempt.Calls) > 0 }):
		a.hint("No generation ended without an error, so tokens and workers cannot be compared.")
	case r.SecondsPerToken == nil:
		a.hint("Generation spans have no count of output tokens, so a slow worker or engine cannot be told from a long answer. " +
			"Set gen_ai.usage.output_tokens on them, or start steplens gateway with --include-usage.")
	case len(r.Workers) == 0:
		a.hint("Nothing names the workers, so they cannot be compared. " +
			"Start the job and its Ray with steplens run, use opentelemetry-sdk 1.43 or later, or set steplens.rollout.worker on generation spans.")
	case len(r.Workers) == 1 && !a.Attempts[0].Batched:
		a.hint("The only worker is %s, so none are compared. "+
			"If it stands for several, name each in steplens.rollout.worker, or give each to steplens gateway as an --upstream.", r.Workers[0].Name)
	}
	if a.rootless {
		a.hint("No span covers a whole rollout, so all count as running, and steps are timed by their last spans. " +
			"Send a root span with steplens.rollout.status for each.")
	}
	a.hintAtLostNodes()
	if r.Steps == 0 && !a.independent {
		a.hint("No rollout has a step, so each pause in which none ran is taken to end one. Set steplens.rollout.step.")
	}

	var open stepRange
	strays := 0
	for _, b := range a.batches {
		if b.step == unknown.Int && r.Steps > 0 {
			strays += len(b.entries)
		}
		if b.open {
			open.add(b.step)
		}
	}
	if strays > 0 {
		a.hint("Comparisons leave out %s with no step.", words.Count(strays, "rollout"))
	}
	if open.steps != nil {
		a.hint("Rollouts%s were still running, or their spans still on the way, so comparisons leave them out.", open.in())
	}
	if a.Mistyped > 0 {
		a.hint("The figures leave out %s that could not be read: an empty rollout id, or a step, count of tokens or reward that is no number.",
			words.Count(a.Mistyped, "attribute"))
	}
	if a.Cycles > 0 {
		a.hint("The spans' parents form %s. Each was cut above its longest span.", words.Count(a.Cycles, "cycle"))
	}
	if a.Shifted > 0 {
		a.hint("In %s, spans lay outside their parents, as when hosts' clocks disagree. They were moved inside, and their lengths kept.",
			words.Count(a.Shifted, "rollout"))
	}
	if slices.ContainsFunc(a.Stages, func(s table.Stage) bool { return s.Name == table.OtherStages }) {
		a.hint("Span names seem to hold ids, so most are pooled as %s. "+
			"Set steplens.rollout.stage, or list them under rollouts.spans.rename in a --dialect FILE.", table.OtherStages)
	}
}
