package terminal

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// With more ranks than maxRanks, the slowest few get a line each and the rest share bands.
	maxRanks, slowestRanks, rankBands = 16, 8, 4
	// heatColumns and the widest label fit the page.
	heatColumns, widestHost = 64, 14
)

// shade is how a lead is drawn if it is at least that share of a step.
type shade struct {
	from  float32
	glyph string
	tint  tint
}

var shades = []shade{{0, "·", faint}, {0.05, "░", plain}, {0.10, "▒", yellow}, {0.20, "▓", red}, {0.40, "█", red}}

// heatLine is a line of the picture: one rank, or the largest values of several.
type heatLine struct {
	rank        int
	label, host string
	accused     bool
	cells       []float32
	excess      float32
}

// stepsPerCell is how many steps share each mark.
func stepsPerCell(steps int) int { return (steps + heatColumns - 1) / heatColumns }

// rankLines returns a line for each rank that can be compared with its peers.
func rankLines(l *training.Layout, findings []finding.Finding) (lines []heatLine) {
	for i, leads := range l.Measure("", true) {
		if rank := l.Ranks[i]; rank.Compared {
			line := rankLine(rank, leads, float32(l.MedianSeconds))
			line.accused = slices.ContainsFunc(findings, func(f finding.Finding) bool {
				_, named := slices.BinarySearch(f.Ranks, rank.Rank)
				return named && f.Kind == finding.Straggler
			})
			lines = append(lines, line)
		}
	}
	return lines
}

func (p *page) heatmap(steps []int64, lines []heatLine) {
	if len(lines) > maxRanks {
		lines = condense(lines)
	}
	insertGaps(steps, lines)

	p.heading("Work beyond peers, by rank and step")
	labelWidth, hostWidth := 0, 0
	for _, line := range lines {
		labelWidth, hostWidth = max(labelWidth, len(line.label)), max(hostWidth, cells(line.host))
	}
	margin := func(label, host string) string {
		return fmt.Sprintf("  %-*s %s%s ", labelWidth, label, host, strings.Repeat(" ", hostWidth-cells(host)))
	}
	first, last := strconv.FormatInt(steps[0], 10), strconv.FormatInt(steps[len(steps)-1], 10)
	gap := strings.Repeat(" ", max(1, len(lines[0].cells)-len(first)-len(last)))
	p.raw("%s", p.paint(faint, margin("step", "")+first+gap+last))
	for _, line := range lines {
		pointer := ""
		if line.accused {
			pointer = p.paint(red, " <")
		}
		p.raw("%s%s%s", margin(line.label, line.host), p.shaded(line.cells), pointer)
	}

	legend := shades[0].glyph + " under " + words.Percent(float64(shades[1].from))
	for _, s := range shades[1:] {
		legend += "  " + s.glyph + " " + words.Percent(float64(s.from))
	}
	legend += " of a step"
	if slices.ContainsFunc(lines, func(line heatLine) bool { return slices.ContainsFunc(line.cells, unknown.Is) }) {
		legend += "; blank: no data"
	}
	if perCell := stepsPerCell(len(steps)); perCell > 1 {
		legend += fmt.Sprintf("; each mark is the mean of %s", words.Count(perCell, "step"))
	}
	p.raw("  %s", p.paint(faint, legend))
}

// maxGaps is as many blank cells as the page has room for.
const maxGaps = 6

// insertGaps adds a blank cell to every line where no rank's steps arrived. Of many gaps, it marks the first.
func insertGaps(steps []int64, lines []heatLine) {
	places := stats.Gaps(steps)
	for i := range places {
		places[i] /= stepsPerCell(len(steps))
	}
	places = slices.Compact(places)
	for _, at := range slices.Backward(places[:min(len(places), maxGaps)]) {
		for i := range lines {
			lines[i].cells = slices.Insert(lines[i].cells, at, unknown.Float32)
		}
	}
}

// rankLine has the means of a rank's leads, as shares of a step. A cell in which the rank has no step is unknown.
func rankLine(rank training.Rank, leads []float32, stepSeconds float32) heatLine {
	line := heatLine{rank: rank.Rank, label: fmt.Sprintf("rank %d", rank.Rank), host: Clean(rank.Host)}
	for limit := widestHost; cells(line.host) > widestHost; limit-- {
		line.host = shorten(line.host, limit)
	}
	for cell := range slices.Chunk(leads, stepsPerCell(len(leads))) {
		var total, count float32
		for _, lead := range cell {
			if !unknown.Is(lead) {
				total += lead
				count++
			}
		}
		if count == 0 {
			line.cells = append(line.cells, unknown.Float32)
			continue
		}
		mean := total / count / stepSeconds
		line.cells = append(line.cells, mean)
		line.excess += max(mean, 0)
	}
	return line
}

// condense keeps a line for the accused and the slowest. A band shows the
// largest value of its ranks, so that none is hidden by an average.
func condense(lines []heatLine) (condensed []heatLine) {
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
	for count < slowestRanks && (lines[order[count]].accused || slices.ContainsFunc(lines[order[count]].cells, isShaded)) {
		count++
	}
	slowest, rest := slices.Sorted(slices.Values(order[:count])), slices.Sorted(slices.Values(order[count:]))
	for _, i := range slowest {
		condensed = append(condensed, lines[i])
	}
	for band := range slices.Chunk(rest, (len(rest)+rankBands-1)/rankBands) {
		line := heatLine{label: fmt.Sprintf("%d-%d", lines[band[0]].rank, lines[band[len(band)-1]].rank), host: "worst"}
		line.cells = slices.Repeat([]float32{unknown.Float32}, len(lines[0].cells))
		if count > 0 {
			line.host = "worst other"
		}
		for _, i := range band {
			line.accused = line.accused || lines[i].accused
			for at, value := range lines[i].cells {
				if unknown.Is(line.cells[at]) || value > line.cells[at] {
					line.cells[at] = value
				}
			}
		}
		condensed = append(condensed, line)
	}
	return condensed
}

func isShaded(value float32) bool { return value >= shades[1].from }

func shadeOf(value float32) shade {
	if unknown.Is(value) {
		return shade{glyph: " "}
	}
	i := 0
	for i+1 < len(shades) && value >= shades[i+1].from {
		i++
	}
	return shades[i]
}

// shaded draws values, with one colour code for each run of a shade.
func (p *page) shaded(values []float32) string {
	var text strings.Builder
	for from := 0; from < len(values); {
		to, s := from+1, shadeOf(values[from])
		for to < len(values) && shadeOf(values[to]) == s {
			to++
		}
		text.WriteString(p.paint(s.tint, strings.Repeat(s.glyph, to-from)))
		from = to
	}
	return text.String()
}
