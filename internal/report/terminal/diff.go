package terminal

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/support/words"
)

// Diff writes what changed between two runs, and then every measure.
func Diff(w io.Writer, d *report.Diff, style Style) error {
	p := &page{style: style}
	p.title("run "+shorten(d.Before.ID, width/2-6)+" → run "+shorten(d.After.ID, width/2-6), "")
	p.raw("")
	const indent = 11
	say := func(t tint, label, text string) {
		p.labelled("  "+p.paint(t, fmt.Sprintf("%-*s", indent-2, label)), indent, plain, text)
	}

	changed := false
	for _, shown := range []struct {
		verdict diff.Verdict
		tint    tint
	}{{diff.Worse, red}, {diff.Better, green}} {
		for _, m := range d.Measures {
			if m.Verdict == shown.verdict {
				say(shown.tint, string(m.Verdict), changeText(&m))
				changed = true
			}
		}
	}
	switch {
	case changed:
	case slices.ContainsFunc(d.Measures, func(m diff.Measure) bool { return m.Compared() }):
		p.remark(green, "Nothing changed beyond noise.")
	default:
		p.remark(plain, "Nothing could be compared.")
	}
	if len(d.Differences) > 0 {
		p.raw("")
	}
	for _, difference := range d.Differences {
		before, after := difference.Before, difference.After
		if difference.Name == "commit" {
			before, after = before[:min(len(before), shortCommit)], after[:min(len(after), shortCommit)]
		}
		say(yellow, "differs", fmt.Sprintf("%s: %s before, and %s after.", difference.Name, before, after))
	}
	for _, hint := range d.Hints {
		p.raw("")
		say(yellow, "hint", hint)
	}
	if d.Budgets != nil {
		p.raw("")
		p.budgets(d.Budgets.Before, d.Budgets.After)
	}
	for rest := d.Measures; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Job == rest[0].Job {
			n++
		}
		p.raw("")
		p.measures(rest[:n])
		rest = rest[n:]
	}
	if d.Gate != nil && d.Gate.Passed {
		p.raw("")
		p.remark(green, fmt.Sprintf("Passed: nothing that matters got more than %s worse beyond noise.", words.Percent(d.Gate.Limit)))
	} else if d.Gate != nil && style.Markdown {
		// On a terminal the reasons are the command's error, which a pull request does not show.
		for _, reason := range d.Gate.Reasons {
			p.paragraph("failed", reason)
		}
	}
	return p.writeTo(w)
}

func changeText(m *diff.Measure) string {
	short := *m
	short.Name = shorten(m.Name, 60)
	text := short.Describe()
	if m.Change != nil {
		text += ", " + signedPercent(*m.Change)
	}
	if m.InPart {
		text += ", in part of the run"
	}
	if b := m.Behind; b != nil {
		phase := shorten(b.Phase, 60)
		if b.Untraced {
			phase = "the time outside the phases"
		}
		text += fmt.Sprintf(". Behind it is %s on %s, which went from %s to %s",
			phase, words.Numbered("rank", b.Ranks), words.Seconds(b.BeforeSeconds), words.Seconds(b.AfterSeconds))
	}
	return text + "."
}

// shortCommit is as much of a hash as people quote.
const shortCommit = 10

// budgets sets two runs' wall time side by side, the parts that changed most first.
func (p *page) budgets(before, after report.Spending) {
	var rows [][]string
	add := func(name string, from, to float64, write func(float64) string) {
		row := []string{name, "-", "-", "-"}
		for i, value := range []float64{from, to} {
			if value > 0 {
				row[1+i] = write(value)
			}
		}
		if from > 0 && to > 0 {
			row[3] = signedPercent(to/from - 1)
		}
		if from > 0 || to > 0 {
			rows = append(rows, row)
		}
	}
	add("wall time", before.Seconds, after.Seconds, words.Seconds)
	changes := &budget.Budget{Parts: map[budget.Part]float64{}}
	for _, run := range []report.Spending{before, after} {
		for part, seconds := range run.Parts {
			if seconds >= minShownShare*run.Seconds {
				changes.Parts[part] = math.Abs(after.Parts[part] - before.Parts[part])
			}
		}
	}
	for _, part := range changes.Longest() {
		add("  "+partTitle(part), before.Parts[part], after.Parts[part], words.Seconds)
	}
	add("steps", float64(before.Steps), float64(after.Steps), func(steps float64) string { return words.Number(int64(steps)) })
	add("goodput", before.Goodput, after.Goodput, words.Percent)
	if from, to := before.GPU, after.GPU; from != nil && to != nil {
		add("GPU computing", from.Compute, to.Compute, words.Percent)
		add("GPU communicating", from.Communication, to.Communication, words.Percent)
		add("GPU idle", from.Idle, to.Idle, words.Percent)
	}
	add("tokens/s", before.TokensPerSecond, after.TokensPerSecond, rate)
	add("samples/s", before.SamplesPerSecond, after.SamplesPerSecond, rate)
	p.table(2, "lrrr", []string{"budget", "before", "after", "change"}, rows)
}

func signedPercent(share float64) string {
	if share >= 9 {
		return "×" + words.Number(int64(min(share+1.5, 1e15)))
	}
	text := words.Percent(share)
	if text == "-0%" || text == "0%" {
		return "0%"
	}
	if share > 0 {
		return "+" + text
	}
	return text
}

var verdictTexts = map[diff.Verdict]string{
	diff.Worse: "worse", diff.Better: "better", diff.Negligible: "negligible",
	diff.OnlyBefore: "only before", diff.OnlyAfter: "only after", diff.TooFew: "too few values",
}

func (p *page) measures(ofJob []diff.Measure) {
	known := func(value *float64, text func(float64) string) string {
		if value == nil {
			return "-"
		}
		return text(*value)
	}
	var rows [][]string
	for _, m := range ofJob {
		name, verdict := shorten(m.Name, 40), verdictTexts[m.Verdict]
		if !m.Headline {
			name = "  " + name
		}
		if m.InPart {
			verdict += " in part"
		}
		if m.Waits {
			name += " (a wait)"
		}
		rows = append(rows, []string{
			name, known(m.BeforeSeconds, words.Seconds), known(m.AfterSeconds, words.Seconds), known(m.Change, signedPercent),
			known(m.Noise, func(share float64) string { return "±" + words.Percent(share) }), verdict,
		})
	}
	p.table(2, "lrrrrl", []string{ofJob[0].Job, "before", "after", "change", "noise", ""}, rows)
}
