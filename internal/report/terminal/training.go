package terminal

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/words"
)

func trainingHeadline(r *training.Report) string {
	text := words.Count(r.Ranks, "rank")
	if r.WorldSize > r.Ranks {
		text = fmt.Sprintf("%s of %s ranks", words.Number(r.Ranks), words.Number(r.WorldSize))
	}
	if r.Hosts > 0 {
		text += " on " + words.Count(r.Hosts, "host")
	}
	if r.StepSeconds != nil {
		text += fmt.Sprintf(", %s, median step %s", words.Count(r.Steps, "step"), words.Seconds(r.StepSeconds.P50))
	}
	if r.TokensPerSecond > 0 {
		text += ", " + rate(r.TokensPerSecond) + " tokens/s"
	} else if r.SamplesPerSecond > 0 {
		text += ", " + rate(r.SamplesPerSecond) + " samples/s"
	}
	return text
}

func rate(perSecond float64) string {
	if perSecond < 100 {
		return strconv.FormatFloat(perSecond, 'g', 3, 64)
	}
	return words.Number(int64(math.Round(perSecond)))
}

func (p *page) training(r *training.Report, findings []finding.Finding) {
	if r.GPU != nil {
		p.gpu(r)
	}
	if r.Layout.Compared() {
		p.heatmap(r.Layout.Steps, rankLines(r.Layout, findings))
	}
	p.phases(r)
}

// maxPhases keeps the table short; the JSON report has the rest.
const maxPhases = 10

func (p *page) phases(r *training.Report) {
	names := largestFirst(r.Phases, totalSeconds)
	var rows [][]string
	if r.StepSeconds != nil {
		rows = append(rows, append(distRow("step", r.StepSeconds), ""))
	}
	for _, name := range names[:min(len(names), maxPhases)] {
		note := ""
		if slices.Contains(r.Waits, name) {
			note = "waits"
		}
		rows = append(rows, append(distRow(name, r.Phases[name]), note))
	}
	if len(rows) == 0 {
		return
	}
	p.heading("Phases, with the time nested in them")
	p.table(2, distAlign+"l", append(distHeader("span"), ""), rows)
	if len(names) > maxPhases {
		p.remark(faint, fmt.Sprintf("and %d with less time; --json has them", len(names)-maxPhases))
	}
}
