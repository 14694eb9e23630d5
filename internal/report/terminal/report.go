package terminal

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// Report writes each run's verdict, then its evidence, then its figures.
func Report(w io.Writer, runs []*report.Run, style Style) error {
	p := &page{style: style}
	for i, run := range runs {
		if i > 0 && !style.Markdown {
			p.raw("\n%s\n", p.paint(faint, strings.Repeat("─", width)))
		}
		p.run(run)
	}
	return p.writeTo(w)
}

func (p *page) run(r *report.Run) {
	var headlines []string
	if r.Training != nil {
		headlines = append(headlines, trainingHeadline(r.Training))
	}
	if r.Rollouts != nil {
		headlines = append(headlines, rolloutsHeadline(r.Rollouts))
	}
	if r.Serving != nil {
		headlines = append(headlines, servingHeadline(r.Serving))
	}
	if !r.Analyzed() && r.Dumps < r.Processes {
		headlines = append(headlines, words.Count(r.Spans, "span"))
	}
	if r.Dumps > 0 {
		headlines = append(headlines, words.Count(r.Dumps, "flight-recorder dump"))
	}
	p.title("run "+shorten(r.ID, width), strings.Join(headlines, "; "))

	p.verdict(r)
	if r.Budget != nil {
		p.budget(r.Budget, r.Training, r.RL)
	}
	if r.Training != nil {
		p.training(r.Training, r.Findings)
	}
	if r.Rollouts != nil {
		p.rollouts(r.Rollouts)
	}
	if r.Serving != nil {
		p.serving(r.Serving)
	}
}

// minDatedRun is the length from which a run's findings are dated. In a shorter one, steps and seconds say enough.
const minDatedRun = 30 * time.Minute

func (p *page) verdict(r *report.Run) {
	column := len("straggler")
	for _, f := range r.Findings {
		column = max(column, len(f.Kind))
	}
	indent := 2 + column + 3
	label := func(t tint, text string) string {
		return "  " + p.paint(t, text) + strings.Repeat(" ", indent-2-len(text))
	}

	for _, f := range r.Findings {
		p.raw("")
		p.labelled(label(red, string(f.Kind)), indent, bold, f.Summary)
		if when := f.When(); when != "" && r.End.Sub(r.Start) >= minDatedRun {
			p.prose(indent, when)
		}
		for _, evidence := range f.Evidence {
			p.evidence(indent, evidence)
		}
		if f.Advice != "" {
			p.prose(indent, f.Advice)
		}
	}
	if len(r.Findings) == 0 {
		p.raw("")
		switch {
		case !r.Judged:
			p.remark(yellow, "Not judged.")
		case r.Narrowed != nil:
			p.remark(plain, "No findings in "+r.Narrowed.Text+".")
		case len(r.Hints) > 0:
			p.remark(plain, "No findings in what was recorded.")
		default:
			p.remark(green, "No findings.")
		}
	}
	for _, hint := range r.Hints {
		p.raw("")
		p.labelled(label(yellow, "hint"), indent, plain, hint)
	}
}

// evidence wraps a fact's first line, and keeps any others, such as a stack, as they are.
func (p *page) evidence(indent int, text string) {
	first, rest, _ := strings.Cut(text, "\n")
	if p.style.Markdown {
		p.block("- " + escape(first))
		indent = 0
	} else {
		p.prose(indent, first)
	}
	for line := range strings.Lines(rest) {
		p.raw("%s  %s", strings.Repeat(" ", indent), p.paint(faint, shorten(strings.TrimRight(line, "\r\n"), 2*width)))
	}
}

// distHeader and distRow make a table of distributions of seconds, aligned by distAlign.
func distHeader(first string) []string { return []string{first, "count", "mean", "p50", "p95", "max"} }

const distAlign = "lrrrrr"

func distRow(name string, d *stats.Dist) []string {
	return []string{
		shorten(name, 48), words.Number(d.Count),
		words.Seconds(d.Mean), words.Seconds(d.P50), words.Seconds(d.P95), words.Seconds(d.Max),
	}
}

func totalSeconds(d *stats.Dist) float64 { return d.Mean * float64(d.Count) }

// largestFirst returns a map's keys in the order of their values' sizes. Equal ones are in alphabetical order.
func largestFirst[V any](values map[string]V, size func(V) float64) []string {
	return slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(cmp.Compare(size(values[b]), size(values[a])), cmp.Compare(a, b))
	})
}
