package terminal

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/query/lookup"
	"github.com/steplens/steplens/internal/support/words"
)

// TreeOptions say how much of a tree to write.
type TreeOptions struct {
	// All writes every span of a large tree, and Attributes each one's attributes and events.
	All, Attributes bool
}

const (
	// maxTreeSpans fills two screens.
	maxTreeSpans = 80
	// deepestIndent leaves room for names. Spans below it say their depth.
	deepestIndent = 12
	barCells      = 20
)

// Tree writes a trace, rollout or request, with its critical path marked.
func Tree(w io.Writer, t *lookup.Tree, options TreeOptions, style Style) error {
	p := &page{style: style}
	p.raw("%s   %s", p.paint(bold, string(t.Kind)+" "+shorten(t.ID, width)), Clean(treeHeadline(t)))
	if t.Rollout != nil {
		var facts []string
		for i, cell := range rolloutCells(*t.Rollout) {
			if column := rolloutColumns[i]; cell != "" && column != "rollout" && column != "path" {
				facts = append(facts, cmp.Or(map[string]string{"in": "tokens in", "out": "tokens out", "why": "why:"}[column], column)+" "+cell)
			}
		}
		p.prose(2, strings.Join(facts, ", "))
	}
	p.raw("")
	lines := treeLines(t, options.All)
	p.treeTable(t, lines, options.Attributes)
	p.treeParts(t)
	p.treePath(t)
	notes := t.Notes
	if slices.ContainsFunc(lines, func(l treeLine) bool { return l.span == nil }) {
		notes = append(slices.Clip(notes), "Short spans are folded; --all shows them.")
	}
	for _, note := range notes {
		p.raw("")
		p.labelled("  "+p.paint(yellow, "note")+"  ", 8, plain, note)
	}
	return p.writeTo(w)
}

func treeHeadline(t *lookup.Tree) string {
	text := fmt.Sprintf("run %s, %s over %s", shorten(t.Run, 60), words.Count(len(t.Spans), "span"), words.Seconds(t.Seconds))
	if !t.Start.IsZero() {
		text += " from " + t.Start.Format(time.DateTime) + " UTC"
	}
	return text
}

// Match describes a match in one line, for choosing among several.
func Match(m *lookup.Match) string {
	parts := []string{string(m.Kind) + " " + m.ID + " of run " + m.Run}
	if r := m.Rollout; r != nil {
		if r.Step != nil {
			parts = append(parts, "step "+plainNumber(*r.Step))
		}
		if r.Task != "" {
			parts = append(parts, "task "+r.Task)
		}
		parts = append(parts, r.Status)
	}
	if m.Process != "" {
		parts = append(parts, "on "+m.Process)
	}
	if !m.Start.IsZero() {
		parts = append(parts, "from "+m.Start.Format(time.DateTime))
	}
	return strings.Join(parts, ", ")
}

// treeLine is a span, or the note that stands for the folded spans below one.
type treeLine struct {
	span  *lookup.Span
	depth int
	text  string
}

// chosenSpans picks the spans to show, no more than there is room for: the failed, matched and open ones first,
// then the longest, each with its ancestors. It also returns the index of each span's parent.
func chosenSpans(spans []lookup.Span, room int) (chosen []bool, parents []int) {
	chosen, parents = make([]bool, len(spans)), make([]int, len(spans))
	order := make([]int, len(spans))
	ancestors := []int{-1}
	for i, s := range spans {
		order[i] = i
		parents[i] = ancestors[s.Depth]
		ancestors = append(ancestors[:s.Depth+1], i)
	}
	weight := func(s *lookup.Span) (urgency int, seconds float64) {
		if s.Failed || s.Matched || s.Open {
			urgency = 1
		}
		if s.Timing == nil {
			return urgency, 0
		}
		if s.Critical {
			return urgency, 4 * s.Seconds
		}
		return urgency, s.Seconds
	}
	slices.SortStableFunc(order, func(i, j int) int {
		urgencyI, secondsI := weight(&spans[i])
		urgencyJ, secondsJ := weight(&spans[j])
		return cmp.Or(cmp.Compare(urgencyJ, urgencyI), cmp.Compare(secondsJ, secondsI))
	})
	var chain []int
	for _, i := range order {
		for chain = chain[:0]; room > 0 && i >= 0 && !chosen[i]; i = parents[i] {
			chain = append(chain, i)
		}
		for _, i := range slices.Backward(chain[max(len(chain)-room, 0):]) {
			chosen[i] = true
			room--
		}
	}
	return chosen, parents
}

func treeLines(t *lookup.Tree, all bool) (lines []treeLine) {
	room := maxTreeSpans
	if all {
		room = len(t.Spans)
	}
	chosen, parents := chosenSpans(t.Spans, room)
	// folded counts, by name, the spans hidden below each chosen one, and below none at -1.
	folded, under := map[int]map[string]int{}, slices.Clone(parents)
	for i, s := range t.Spans {
		if chosen[i] {
			continue
		}
		if parent := parents[i]; parent >= 0 && !chosen[parent] {
			under[i] = under[parent]
		}
		if folded[under[i]] == nil {
			folded[under[i]] = map[string]int{}
		}
		folded[under[i]][s.Name]++
	}
	open := []int{-1}
	closeTo := func(depth int) {
		for ; len(open) > depth; open = open[:len(open)-1] {
			if names := folded[open[len(open)-1]]; names != nil {
				lines = append(lines, treeLine{depth: len(open) - 1, text: foldedText(names)})
			}
		}
	}
	for i := range t.Spans {
		if s := &t.Spans[i]; chosen[i] {
			closeTo(s.Depth + 1)
			lines = append(lines, treeLine{s, s.Depth, shorten(s.Name, 48)})
			open = append(open, i)
		}
	}
	closeTo(0)
	return lines
}

func foldedText(names map[string]int) string {
	total := 0
	for _, n := range names {
		total += n
	}
	if len(names) == 1 {
		return fmt.Sprintf("… %s more %s", words.Number(total), shorten(slices.Collect(maps.Keys(names))[0], 32))
	}
	return fmt.Sprintf("… %s more spans", words.Number(total))
}

// branches returns what is drawn before each line's text.
func branches(lines []treeLine) []string {
	drawn := make([]string, len(lines))
	// continues says, for each depth, whether a later line is a sibling there.
	var continues [deepestIndent + 1]bool
	for i, line := range slices.Backward(lines) {
		depth := min(line.depth, deepestIndent)
		for d := 1; d <= depth; d++ {
			switch {
			case d == depth && continues[d]:
				drawn[i] += "├ "
			case d == depth:
				drawn[i] += "└ "
			case continues[d]:
				drawn[i] += "│ "
			default:
				drawn[i] += "  "
			}
		}
		if line.depth > depth {
			drawn[i] += fmt.Sprintf("[%d] ", line.depth)
		}
		continues[depth] = true
		clear(continues[depth+1:])
	}
	return drawn
}

func (p *page) treeTable(t *lookup.Tree, lines []treeLine, attributes bool) {
	manyProcesses := slices.ContainsFunc(t.Spans, func(s lookup.Span) bool { return s.Process != t.Spans[0].Process })
	var rows [][]string
	for i, branch := range branches(lines) {
		row := []string{"", branch + lines[i].text, "", "", "", "", "", ""}
		if s := lines[i].span; s != nil {
			if s.Timing != nil {
				copy(row[2:], []string{words.Seconds(s.Offset), words.Seconds(s.Seconds), words.Seconds(s.SelfSeconds), spanBar(s.Timing, t.Seconds)})
				if s.Critical {
					row[0] = "*"
				}
			}
			row[7] = spanRemarks(s)
			if manyProcesses {
				row[6] = shorten(s.Process, 24)
			}
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		return
	}
	table := &page{style: p.style}
	table.sparseTable(0, "llrrrlll", []string{"", "span", "start", "took", "self", "", "process", ""}, rows)
	written := slices.Collect(strings.Lines(table.String()))
	p.WriteString(written[0])
	for i, line := range lines {
		p.WriteString(written[i+1])
		if s := line.span; s != nil && (attributes || s.Matched) {
			p.spanAttributes(s, 7+2*min(s.Depth, deepestIndent))
		}
	}
}

// spanBar draws where a span lies in the tree's time, solid if it is on the critical path.
func spanBar(t *lookup.Timing, total float64) string {
	if total <= 0 {
		return ""
	}
	from := min(int(t.Offset/total*barCells), barCells-1)
	to := min(max(int((t.Offset+t.Seconds)/total*barCells+0.5), from+1), barCells)
	fill := "░"
	if t.Critical {
		fill = "█"
	}
	return strings.Repeat("·", from) + strings.Repeat(fill, to-from) + strings.Repeat("·", barCells-to)
}

func spanRemarks(s *lookup.Span) string {
	var remarks []string
	if s.Failed {
		remarks = append(remarks, strings.TrimSuffix("failed: "+shorten(s.Error, 60), ": "))
	}
	if s.Open {
		remarks = append(remarks, "still open")
	}
	if s.Placed != "" {
		remarks = append(remarks, string(s.Placed))
	}
	if s.Timing == nil {
		remarks = append(remarks, "impossible times")
	} else if s.Shift != 0 {
		remarks = append(remarks, "moved "+words.Seconds(s.Shift))
	}
	return strings.Join(remarks, "; ")
}

func (p *page) spanAttributes(s *lookup.Span, indent int) {
	write := func(indent int, attributes map[string]any) {
		for _, key := range slices.Sorted(maps.Keys(attributes)) {
			text, ok := attributes[key].(string)
			if !ok {
				encoded, _ := json.Marshal(attributes[key]) // Attributes hold only what JSON can.
				text = string(encoded)
			}
			p.raw("%*s%s", indent, "", p.paint(faint, shorten(key, 60)+" = "+shorten(text, width)))
		}
	}
	write(indent, s.Attributes)
	for _, e := range s.Events {
		when := ""
		if s.Timing != nil && !e.Time.IsZero() {
			when = " after " + words.Seconds(e.Time.Sub(s.Start).Seconds())
		}
		p.raw("%*s%s", indent, "", p.paint(faint, "event "+shorten(e.Name, 60)+when))
		write(indent+2, e.Attributes)
	}
}

// maxSplit is how many of a tree's requests, the longest first, are drawn part by part.
const maxSplit = 3

func (p *page) treeParts(t *lookup.Tree) {
	split := slices.DeleteFunc(slices.Clone(t.Spans), func(s lookup.Span) bool { return s.Parts == nil })
	several := len(split) > 1
	slices.SortStableFunc(split, func(a, b lookup.Span) int { return cmp.Compare(b.Seconds, a.Seconds) })
	for _, s := range split[:min(len(split), maxSplit)] {
		title, whole, at := "Where its time went", 0.0, 0.0
		if several {
			title = fmt.Sprintf("Where the time of the %s at %s went", shorten(s.Name, 48), words.Seconds(s.Offset))
		}
		p.heading(title)
		for _, part := range s.Parts {
			whole += part.Seconds
		}
		var rows [][]string
		for _, part := range s.Parts {
			bar := spanBar(&lookup.Timing{Offset: at, Seconds: part.Seconds, Critical: true}, whole)
			rows = append(rows, []string{part.Name, words.Seconds(part.Seconds), words.Percent(part.Seconds / whole), bar})
			at += part.Seconds
		}
		p.table(2, "lrrl", []string{"part", "took", "share", ""}, rows)
	}
}

// maxPathParts keeps the critical path's summary to two lines.
const maxPathParts = 4

// treePath sums up the critical path by span name, and names the traces of a rollout or request.
func (p *page) treePath(t *lookup.Tree) {
	seconds, traces := map[string]float64{}, map[string]bool{}
	var ids []string
	for _, s := range t.Spans {
		if s.Timing != nil && s.CriticalSeconds > 0 {
			seconds[s.Name] += s.CriticalSeconds
		}
		if !traces[s.TraceID] {
			traces[s.TraceID] = true
			ids = append(ids, s.TraceID)
		}
	}
	names := largestFirst(seconds, func(total float64) float64 { return total })
	var parts []string
	for _, name := range names[:min(len(names), maxPathParts)] {
		if share := seconds[name] / t.Seconds; share >= 0.005 || len(parts) == 0 {
			parts = append(parts, fmt.Sprintf("%s %s (%s)", shorten(name, 48), words.Seconds(seconds[name]), words.Percent(share)))
		}
	}
	p.raw("")
	if len(parts) > 0 {
		p.labelled("*  ", 3, plain, "critical path: "+strings.Join(parts, ", "))
	}
	if t.Kind != lookup.Trace && len(ids) > 0 {
		p.labelled("   ", 3, faint, words.Count(len(ids), "trace")+": "+words.List(ids))
	}
}
