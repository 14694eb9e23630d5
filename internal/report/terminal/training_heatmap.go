package terminal

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// With more ranks than mostRanks, the slowest few get a line each and the rest share bands.
	mostRanks, slowestRanks, rankBands = 16, 8, 4
	// heatColumns and the widest label fit the page.
	heatColumns, widestHost = 64, 14
)

// shades go from no lead to a large one. Each is drawn from its share of a step on.
var shades = []struct {
	from  float32
	glyph string
	tint  tint
}{{0, "·", faint}, {0.05, "░", plain}, {0.10, "▒", yellow}, {0.20, "▓", red}, {0.40, "█", red}}

// heatLine is a line of the picture: one rank, or the largest values of several.
type heatLine struct {
	label, host string
	accused     bool
	cells       []float32
	excess      float32
}

func (p *page) heatmap(h *training.Heatmap) {
	perCell := (len(h.Steps) + heatColumns - 1) / heatColumns
	lines := make([]heatLine, len(h.Rows))
	for i, row := range h.Rows {
		lines[i] = rankLine(row, perCell)
	}
	if len(lines) > mostRanks {
		lines = condense(lines, h.Rows)
	}

	p.heading("Work beyond peers, by rank and step")
	labelWidth, hostWidth := 0, 0
	for _, line := range lines {
		labelWidth, hostWidth = max(labelWidth, len(line.label)), max(hostWidth, cells(line.host))
	}
	margin := func(label, host string) string {
		return fmt.Sprintf("  %-*s %s%s ", labelWidth, label, host, strings.Repeat(" ", hostWidth-cells(host)))
	}
	first, last := strconv.FormatInt(h.Steps[0], 10), strconv.FormatInt(h.Steps[len(h.Steps)-1], 10)
	gap := strings.Repeat(" ", max(1, len(lines[0].cells)-len(first)-len(last)))
	p.raw("%s", p.paint(faint, margin("step", "")+first+gap+last))
	for _, line := range lines {
		pointer := ""
		if line.accused {
			pointer = p.paint(red, " <")
		}
		p.raw("%s%s%s", margin(line.label, line.host), p.shade(line.cells), pointer)
	}

	legend := shades[0].glyph + " under " + words.Percent(float64(shades[1].from))
	for _, s := range shades[1:] {
		legend += "  " + s.glyph + " " + words.Percent(float64(s.from))
	}
	if legend += " of a step"; perCell > 1 {
		legend += fmt.Sprintf("; each mark is the mean of %s", words.Count(perCell, "step"))
	}
	p.raw("  %s", p.paint(faint, legend))
}

func rankLine(row training.HeatmapRow, perCell int) heatLine {
	line := heatLine{label: fmt.Sprintf("rank %d", row.Rank), host: Clean(row.Host), accused: row.Accused}
	for most := widestHost; cells(line.host) > widestHost; most-- {
		line.host = shorten(line.host, most)
	}
	for leads := range slices.Chunk(row.Leads, perCell) {
		var mean float32
		for _, lead := range leads {
			mean += lead / float32(len(leads))
		}
		line.cells, line.excess = append(line.cells, mean), line.excess+max(mean, 0)
	}
	return line
}

// condense keeps a line for the accused and the slowest. A band shows the
// largest value of its ranks, so that none is hidden by an average.
func condense(lines []heatLine, rows []training.HeatmapRow) (condensed []heatLine) {
	order := make([]int, len(lines))
	for i := range order {
		order[i] = i
	}
	weight := func(i int) float32 {
		if lines[i].accused {
			return lines[i].excess + 1e6
		}
		return lines[i].excess
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(weight(b), weight(a)) })
	count := 0
	for count < slowestRanks && (lines[order[count]].accused || slices.Max(lines[order[count]].cells) >= shades[1].from) {
		count++
	}
	slowest, rest := slices.Sorted(slices.Values(order[:count])), slices.Sorted(slices.Values(order[count:]))
	for _, i := range slowest {
		condensed = append(condensed, lines[i])
	}
	for band := range slices.Chunk(rest, (len(rest)+rankBands-1)/rankBands) {
		line := heatLine{label: fmt.Sprintf("%d-%d", rows[band[0]].Rank, rows[band[len(band)-1]].Rank), host: "worst", cells: make([]float32, len(lines[0].cells))}
		if count > 0 {
			line.host = "worst other"
		}
		for _, i := range band {
			line.accused = line.accused || lines[i].accused
			for at, value := range lines[i].cells {
				line.cells[at] = max(line.cells[at], value)
			}
		}
		condensed = append(condensed, line)
	}
	return condensed
}

// shade draws values, with one colour code for each run of a shade.
func (p *page) shade(values []float32) string {
	shadeOf := func(value float32) int {
		i := 0
		for i+1 < len(shades) && value >= shades[i+1].from {
			i++
		}
		return i
	}
	var text strings.Builder
	for from := 0; from < len(values); {
		to, s := from+1, shadeOf(values[from])
		for to < len(values) && shadeOf(values[to]) == s {
			to++
		}
		text.WriteString(p.paint(shades[s].tint, strings.Repeat(shades[s].glyph, to-from)))
		from = to
	}
	return text.String()
}
