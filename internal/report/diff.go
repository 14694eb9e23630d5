package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/support/words"
)

// Diff is the comparison of two runs.
type Diff struct {
	Before   Summary        `json:"before"`
	After    Summary        `json:"after"`
	Measures []diff.Measure `json:"measures"`
	Budgets  *Budgets       `json:"budgets,omitempty"`
	// Differences are what is known to have been set up differently.
	Differences []Difference `json:"differences,omitempty"`
	// Hints say what could not be compared, and what else differs that may explain a change.
	Hints []string `json:"hints,omitempty"`
	Gate  *Gate    `json:"gate,omitempty"`
}

// Gate is the outcome of --fail-over.
type Gate struct {
	// Limit is a share: 0.05 for 5%.
	Limit  float64 `json:"limit"`
	Passed bool    `json:"passed"`
	// Reasons say why it did not pass.
	Reasons []string `json:"reasons,omitempty"`
}

// Compare sets a run against an earlier one.
func Compare(before, after *Run) *Diff {
	step := func(string) string { return "step" }
	d := &Diff{Before: before.Summary, After: after.Summary, Measures: diff.Compare([]diff.Job{trainingJob(before, after), {
		Name: "rollouts", Headlines: []string{"step", "per token"}, Whole: step,
		Before: before.rolloutsSide(), After: after.rolloutsSide(),
	}, {
		Name: "serving", Headlines: []string{"ttft", "tpot", "e2e"},
		Whole: func(part string) string {
			if part == "decode" {
				return "e2e"
			}
			return "ttft"
		},
		Before: before.servingSide(), After: after.servingSide(),
	}})}
	d.note("commit", before.Commit, after.Commit)
	d.addTraining(before, after)
	if before.Serving != nil && after.Serving != nil {
		d.Hints = append(d.Hints, trafficHints(before.Serving, after.Serving)...)
	}
	for i, run := range []*Run{before, after} {
		if !run.Analyzed() {
			d.Hints = append(d.Hints, fmt.Sprintf("The %s run has nothing to compare. %s", [...]string{"first", "second"}[i], run.whyNotAnalyzed()))
		}
	}
	return d
}

// whyNotAnalyzed returns the run's last hint, or else the summary of its hang or crash.
func (r *Run) whyNotAnalyzed() string {
	switch {
	case len(r.Hints) > 0:
		return r.Hints[len(r.Hints)-1]
	case len(r.Findings) > 0:
		return r.Findings[0].Summary
	}
	return "It has no steps."
}

func (r *Run) rolloutsSide() diff.Side {
	if r.Rollouts == nil {
		return diff.Side{}
	}
	return diff.Side{Series: r.Rollouts.Series, Size: int64(r.Rollouts.Count)}
}

func (r *Run) servingSide() diff.Side {
	if r.Serving == nil {
		return diff.Side{}
	}
	return diff.Side{Series: r.Serving.Series, Size: r.Serving.Requests}
}

// trafficHints warn of what makes latencies differ although the servers do not.
func trafficHints(before, after *serving.Report) []string {
	var hints []string
	// A fifth is beyond what sampling gives in a few hundred requests.
	const unlike = 1.2
	perRequest := func(r *serving.Report, tokens int64) float64 {
		return float64(tokens) / float64(max(r.Requests-r.Errors, 1))
	}
	for _, figure := range []struct {
		name     string
		from, to float64
	}{
		{"requests a second", before.RequestsPerSecond, after.RequestsPerSecond},
		{"input tokens a request", perRequest(before, before.InputTokens), perRequest(after, after.InputTokens)},
		{"output tokens a request", perRequest(before, before.OutputTokens), perRequest(after, after.OutputTokens)},
	} {
		if lower := min(figure.from, figure.to); lower > 0 && max(figure.from, figure.to) > unlike*lower {
			hints = append(hints, fmt.Sprintf("The traffic differs: %s %s before, and %s after.",
				serving.Rate(figure.from), figure.name, serving.Rate(figure.to)))
		}
	}
	from := float64(before.Errors) / float64(max(before.Requests, 1))
	to := float64(after.Errors) / float64(max(after.Requests, 1))
	if math.Abs(to-from) >= 0.01 {
		hints = append(hints, fmt.Sprintf("%s of requests failed before, and %s after. Failed requests are in no latency.",
			words.Percent(from), words.Percent(to)))
	}
	from = float64(before.Cancelled) / float64(max(before.Requests, 1))
	to = float64(after.Cancelled) / float64(max(after.Requests, 1))
	if math.Abs(to-from) >= 0.01 {
		hints = append(hints, fmt.Sprintf("%s of requests were cut off before, and %s after. Those are in no end-to-end time.",
			words.Percent(from), words.Percent(to)))
	}
	return hints
}

// ApplyGate fails the comparison if a measure that matters got worse by more
// than a share. So that it never passes for lack of data, it also fails if
// nothing could be compared, or if a headline of the first run is not in the second.
func (d *Diff) ApplyGate(limit float64) {
	g := &Gate{Limit: limit}
	var blurred, lost, unjudged []string
	for _, m := range d.Measures {
		name := m.Job + " " + m.Name
		switch {
		case m.Exceeds(limit):
			g.Reasons = append(g.Reasons, m.Describe())
		case !m.Headline || !m.Matters:
		case m.Verdict == diff.OnlyBefore:
			lost = append(lost, name)
		case m.Verdict == diff.TooFew:
			unjudged = append(unjudged, name)
		case m.Verdict == diff.Same && m.Noise != nil && *m.Noise > limit:
			blurred = append(blurred, fmt.Sprintf("%s (±%s)", name, words.Percent(*m.Noise)))
		}
	}
	if !slices.ContainsFunc(d.Measures, func(m diff.Measure) bool { return m.Matters && m.Compared() }) {
		g.Reasons = append(g.Reasons, "nothing could be compared: both runs need at least 3 steps, rollouts or requests of one kind")
	} else if len(lost) > 0 {
		g.Reasons = append(g.Reasons, "the second run has no "+words.List(lost))
	}
	if len(unjudged) > 0 {
		d.Hints = append(d.Hints, fmt.Sprintf("There are too few values to judge %s.", words.List(unjudged)))
	}
	if len(blurred) > 0 {
		d.Hints = append(d.Hints, fmt.Sprintf("Noise could hide a change of %s in %s. Longer runs would show it.",
			words.Percent(limit), words.List(blurred)))
	}
	g.Passed, d.Gate = len(g.Reasons) == 0, g
}
