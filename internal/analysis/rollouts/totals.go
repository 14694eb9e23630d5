package rollouts

import (
	"cmp"
	"slices"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
)

// mean averages the rewards that are known.
type mean struct{ sum, count float64 }

func (m *mean) add(reward float32) {
	if !unknown.Is(reward) {
		m.sum += float64(reward)
		m.count++
	}
}

func (m *mean) value() *float64 {
	if m.count == 0 {
		return nil
	}
	return new(m.sum / m.count)
}

// maxLabels bounds a table of counts, in case a producer puts ids into its labels.
const maxLabels = 50

// bounded returns the label under which to count in a table of at most maxLabels.
func bounded[T any](counts map[string]T, label string) string {
	if _, known := counts[label]; !known && len(counts) >= maxLabels {
		return "(other)"
	}
	return label
}

// describeTotals fills in the parts of the report that need no steps.
func (a *analysis) describeTotals() {
	r := a.report
	var input, output, perToken, staleness stats.Sample
	for _, sample := range []*stats.Sample{&input, &output, &perToken} {
		sample.Grow(len(a.Attempts))
	}
	var reward mean
	var agents agentSamples
	agentic := slices.ContainsFunc(a.Attempts, isAgentic)
	self := make([]float64, len(a.Stages))
	position := make([]float64, len(a.Stages))
	visits := make([]float64, len(a.Stages))
	r.Status = map[string]int{}
	r.FinishReasons = map[string]int{}
	// These collect the figures of a rollout's attempts, which are adjacent, until its last.
	tokens, oldest := int64(unknown.Int), int32(unknown.Int)
	for _, attempt := range a.Attempts {
		for i, v := range attempt.Visits {
			self[v.Stage] += float64(v.Self)
			position[v.Stage] += float64(i)
			visits[v.Stage]++
		}
		for _, c := range attempt.Calls {
			if c.Output > 0 {
				perToken.Add(float64(c.Seconds) / float64(c.Output))
			}
		}
		if agentic && (attempt.State != table.Running || !a.Rooted) {
			agents.add(attempt)
		}
		tokens = addTokens(tokens, attempt.OutputTokens)
		oldest = older(oldest, attempt.ModelStep)
		if attempt.Resumed {
			continue
		}
		r.Count++
		if attempt.Resumes {
			r.Resumed++
		}
		r.Status[bounded(r.Status, attempt.Status)]++
		if attempt.FinishReason != "" {
			r.FinishReasons[bounded(r.FinishReasons, attempt.FinishReason)]++
		}
		reward.add(attempt.Reward)
		if attempt.InputTokens != unknown.Int {
			input.Add(float64(attempt.InputTokens))
		}
		if tokens != unknown.Int {
			output.Add(float64(tokens))
		}
		if lag := stalenessOf(attempt.Step, oldest); lag != nil {
			staleness.Add(float64(*lag))
		}
		tokens = unknown.Int
		oldest = unknown.Int
	}
	r.InputTokens = input.Dist()
	r.OutputTokens = output.Dist()
	r.SecondsPerToken = perToken.Dist()
	r.Staleness = staleness.Dist()
	r.MeanReward = reward.value()
	if agentic {
		r.Agents = agents.describe(a.Table)
	}

	r.Stages = map[string]*stats.Dist{}
	r.SelfSeconds = map[string]float64{}
	positions := map[string]float64{}
	for i, stage := range a.Stages {
		if stage.Seconds != nil {
			r.Stages[stage.Name] = stage.Seconds
			r.SelfSeconds[stage.Name] = self[i]
			positions[stage.Name] = position[i] / visits[i]
			r.StageOrder = append(r.StageOrder, stage.Name)
		}
	}
	slices.SortFunc(r.StageOrder, func(x, y string) int { return cmp.Or(cmp.Compare(positions[x], positions[y]), cmp.Compare(x, y)) })
}

// addTokens adds a count to a sum, either of which may be unknown.
func addTokens(sum int64, n int32) int64 {
	if n == unknown.Int {
		return sum
	}
	return max(sum, 0) + int64(n)
}

// older returns the earlier of two steps, either of which may be unknown.
func older(a, b int32) int32 {
	if a == unknown.Int || b == unknown.Int {
		return max(a, b)
	}
	return min(a, b)
}

// stalenessOf is how many steps the oldest weights that made a rollout were behind its step.
func stalenessOf(step, modelStep int32) *int64 {
	if step == unknown.Int || modelStep == unknown.Int {
		return nil
	}
	return new(max(int64(step)-int64(modelStep), 0))
}

// agentSamples collects the figures of Agents.
type agentSamples struct {
	turns, model, tool, gap, sandbox stats.Sample
}

// isAgentic reports whether an attempt has more to it than one call to the model.
func isAgentic(attempt *table.Attempt) bool {
	return attempt.Turns > 1 || attempt.ToolSeconds+attempt.GapSeconds+attempt.SandboxSeconds > 0
}

func (s *agentSamples) add(attempt *table.Attempt) {
	addKnown := func(into *stats.Sample, value float32) {
		if value > 0 {
			into.Add(float64(value))
		}
	}
	addKnown(&s.turns, float32(attempt.Turns))
	addKnown(&s.model, attempt.ModelSeconds)
	addKnown(&s.tool, attempt.ToolSeconds)
	addKnown(&s.gap, attempt.GapSeconds)
	addKnown(&s.sandbox, attempt.SandboxSeconds)
}

func (s *agentSamples) describe(t *table.Table) *Agents {
	total := func(sample *stats.Sample) *Total {
		if sample.Count() == 0 {
			return nil
		}
		return &Total{sample.Dist(), sample.Sum()}
	}
	return &Agents{
		Turns: total(&s.turns), ModelSeconds: total(&s.model), ToolSeconds: total(&s.tool),
		InferredToolSeconds: total(&s.gap), SandboxSeconds: total(&s.sandbox), Tools: t.Tools, InferredTools: t.InferredTools,
	}
}
