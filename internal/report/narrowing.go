package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

// Narrowing is the part of a run that a report was limited to. A bound that was not given is left out.
type Narrowing struct {
	// Text names that part, as in "steps 0-19".
	Text       string    `json:"text"`
	FirstStep  *int64    `json:"first_step,omitempty"`
	LastStep   *int64    `json:"last_step,omitempty"`
	LatestStep bool      `json:"latest_step,omitempty"`
	Since      time.Time `json:"since,omitzero"`
	Until      time.Time `json:"until,omitzero"`
}

// narrowingOf returns nil for a filter that keeps everything.
func narrowingOf(filter runs.Filter) *Narrowing {
	if !filter.Narrows() {
		return nil
	}
	n := &Narrowing{LatestStep: filter.LatestStep, Since: filter.Since.UTC(), Until: filter.Until.UTC()}
	if filter.Steps != nil && filter.Steps[0] != math.MinInt64 {
		n.FirstStep = new(filter.Steps[0])
	}
	if filter.Steps != nil && filter.Steps[1] != math.MaxInt64 {
		n.LastStep = new(filter.Steps[1])
	}

	var parts []string
	switch {
	case n.LatestStep:
		parts = append(parts, "the latest step")
	case n.FirstStep != nil && n.LastStep != nil:
		parts = append(parts, words.Steps(*n.FirstStep, *n.LastStep))
	case n.FirstStep != nil:
		parts = append(parts, fmt.Sprintf("steps from %d on", *n.FirstStep))
	case n.LastStep != nil:
		parts = append(parts, fmt.Sprintf("steps up to %d", *n.LastStep))
	}
	since, until := n.Since.Format(time.DateTime), n.Until.Format(time.DateTime)
	switch {
	case !n.Since.IsZero() && !n.Until.IsZero():
		parts = append(parts, fmt.Sprintf("what began from %s to %s UTC", since, until))
	case !n.Since.IsZero():
		parts = append(parts, fmt.Sprintf("what began from %s UTC on", since))
	case !n.Until.IsZero():
		parts = append(parts, fmt.Sprintf("what began up to %s UTC", until))
	}
	n.Text = strings.Join(parts, ", and ")
	return n
}

// noteNarrowing says what part of the run the report covers, before any other hint.
func (r *Run) noteNarrowing(filter runs.Filter) {
	if r.Training == nil && r.Rollouts == nil && r.Serving != nil {
		// Requests have no steps, so those leave nothing out.
		filter = runs.Filter{Since: filter.Since, Until: filter.Until}
	}
	r.Narrowed = narrowingOf(filter)
	if r.Narrowed != nil {
		hint := fmt.Sprintf("This report covers only %s. The rest of the run may have other findings.", r.Narrowed.Text)
		r.Hints = append([]string{hint}, r.Hints...)
	}
}
