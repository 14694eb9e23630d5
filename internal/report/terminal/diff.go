package terminal

import (
	"fmt"
	"io"
	"slices"

	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/support/words"
)

// Diff writes what changed between two runs, and then every measure.
func Diff(w io.Writer, d *report.Diff, style Style) error {
	p := &page{style: style}
	p.raw("%s → %s", p.paint(bold, "run "+shorten(d.Before.ID, width/2-6)), p.paint(bold, "run "+shorten(d.After.ID, width/2-6)))
	p.raw("")
	const indent = 11
	say := func(t tint, label, text string) {
		p.labelled("  "+p.paint(t, fmt.Sprintf("%-*s", indent-2, label)), indent, plain, text)
	}

	changed := false
	for _, verdict := range []struct {
		is diff.Verdict
		t  tint
	}{{diff.Worse, red}, {diff.Better, green}} {
		for _, m := range d.Measures {
			if m.Verdict == verdict.is {
				say(verdict.t, string(m.Verdict), changeText(&m))
				changed = true
			}
		}
	}
	switch {
	case changed:
	case slices.ContainsFunc(d.Measures, func(m diff.Measure) bool { return m.Compared() }):
		p.raw("  %s", p.paint(green, "Nothing changed beyond noise."))
	default:
		p.raw("  Nothing could be compared.")
	}
	for _, hint := range d.Hints {
		p.raw("")
		say(yellow, "hint", hint)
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
		p.raw("\n  %s", p.paint(green, fmt.Sprintf("Passed: nothing that matters got more than %s worse beyond noise.", words.Percent(d.Gate.Limit))))
	}
	return p.writeTo(w)
}

func changeText(m *diff.Measure) string {
	text := fmt.Sprintf("%s %s went from %s to %s", m.Job, shorten(m.Name, 60), words.Seconds(*m.BeforeSeconds), words.Seconds(*m.AfterSeconds))
	if m.Change != nil {
		text += ", " + signedPercent(*m.Change)
	}
	if m.InPart {
		text += ", in part of the run"
	}
	return text + "."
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
		rows = append(rows, []string{
			name, known(m.BeforeSeconds, words.Seconds), known(m.AfterSeconds, words.Seconds), known(m.Change, signedPercent),
			known(m.Noise, func(share float64) string { return "±" + words.Percent(share) }), verdict,
		})
	}
	p.table(2, "lrrrrl", []string{ofJob[0].Job, "before", "after", "change", "noise", ""}, rows)
}
