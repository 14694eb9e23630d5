package terminal

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/rl"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/words"
)

// partCells is the width of the longest part's bar.
const partCells = 24

// minShownShare is the share of a run from which a part gets a line.
const minShownShare = 0.001

func partTitle(part budget.Part) string {
	switch part {
	case budget.Code:
		return "your code"
	case budget.Startup:
		return "start-up"
	case budget.WeightSync:
		return "weight sync"
	}
	return string(part)
}

func (p *page) budget(b *budget.Budget, r *training.Report, loop *rl.Report) {
	r = cmp.Or(r, &training.Report{})
	title := fmt.Sprintf("Where %s went", words.Seconds(b.Seconds))
	if r.Goodput != nil && r.Goodput.Share > 0 {
		title += ", goodput "
		if r.Goodput.AtMost {
			title += "at most "
		}
		title += words.Percent(r.Goodput.Share)
	}
	if r.GPU != nil && r.GPU.Source == "samples" {
		title += fmt.Sprintf(", with the GPU computing in about %s of the steps' time", words.Percent(r.GPU.Compute))
	}
	p.heading(title)
	parts := slices.DeleteFunc(b.Longest(), func(part budget.Part) bool { return b.Parts[part] < minShownShare*b.Seconds })
	var rows [][]string
	add := func(name string, seconds float64, note string) {
		longest := b.Parts[parts[0]]
		rows = append(rows, []string{name, words.Seconds(seconds), words.Percent(seconds / b.Seconds), bar(seconds / longest), note})
	}
	for _, part := range parts {
		add(partTitle(part), b.Parts[part], largestWithin(b, part))
		for _, phase := range b.Phases {
			if phase.Part != part || phase.Seconds < minShownShare*b.Seconds {
				continue
			}
			note := ""
			if phase.OnDevice {
				note = "GPU time"
			}
			add("  "+shorten(phase.Name, 24), phase.Seconds, note)
		}
	}
	p.table(2, "lrrll", nil, rows)
	if loop != nil {
		p.prose(2, idleSidesText(loop))
	}
	if b.IdleSeconds > 0 {
		p.remark(faint, fmt.Sprintf("It was also idle for %s, between cells.", words.Seconds(b.IdleSeconds)))
	}
}

// idleSidesText says how long each side of an RL loop was idle.
func idleSidesText(r *rl.Report) string {
	trainer := words.Percent(r.TrainerIdle / r.Seconds)
	if r.Colocated {
		return fmt.Sprintf("The trainer generates for itself. Generation, tools and rewards took %s of its steps.", trainer)
	}
	text := fmt.Sprintf("The trainer waited for rollouts in %s of its steps' time", trainer)
	if r.Asynchronous {
		text = "The loop is asynchronous. " + text
	}
	if r.GeneratorsIdle != nil {
		text += ", and the generators had nothing to do in " + words.Percent(*r.GeneratorsIdle/r.Seconds)
	}
	return text + "."
}

func bar(share float64) string {
	eighths := max(1, int(math.Round(share*partCells*8)))
	return strings.Repeat("█", eighths/8) + [...]string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}

// largestWithin names the largest thing in a part: a line of code, or for unknown time a span or the missing steps.
// It returns "" if that is under a fifth of the part, or under 2% of the run.
func largestWithin(b *budget.Budget, part budget.Part) string {
	whole := b.Parts[part]
	name, seconds := "", 0.0
	if at := slices.IndexFunc(b.Code, func(l budget.Line) bool { return l.Part == part && (!l.Library || part == budget.Code) }); at >= 0 {
		name, seconds = b.Code[at].Function+" "+b.Code[at].Place, b.Code[at].Seconds
	}
	if part == budget.Unknown && len(b.UnknownSpans) > 0 {
		name, seconds = "in "+b.UnknownSpans[0].Name, b.UnknownSpans[0].Seconds
	}
	if part == budget.Unknown && b.GapSeconds > seconds {
		name, seconds = "steps that did not arrive", b.GapSeconds
	}
	name = shorten(name, 36)
	switch {
	case seconds < max(whole/5, b.Seconds/50):
		return ""
	case seconds < 0.9*whole:
		return fmt.Sprintf("%s (%s)", name, words.Seconds(seconds))
	}
	return name
}
