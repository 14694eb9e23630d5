// Package terminal writes reports as text for a terminal or a chat, or as Markdown.
package terminal

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/rivo/uniseg"
)

// Style says what the output can show.
type Style struct {
	// Colour allows ANSI colours.
	Colour bool
	// Markdown asks for that in place of plain text.
	Markdown bool
}

// width is the widest that prose and pictures get: it fits a chat's code block.
const width = 100

// tint is an ANSI colour or weight.
type tint string

const (
	plain  tint = ""
	bold   tint = "1"
	faint  tint = "2"
	red    tint = "1;31"
	green  tint = "32"
	yellow tint = "33"
)

// page collects output. Text that comes from telemetry must pass through
// Clean, as it does in every method but raw.
type page struct {
	strings.Builder
	style Style
	// codeBlock has the raw lines that Markdown has yet to fence.
	codeBlock []string
}

func (p *page) writeTo(w io.Writer) error {
	p.endCodeBlock()
	_, err := io.WriteString(w, p.String())
	return err
}

// paint cleans text and, where colour is allowed, tints it.
func (p *page) paint(t tint, text string) string {
	text = Clean(text)
	if !p.style.Colour || t == plain {
		return text
	}
	return "\x1b[" + string(t) + "m" + text + "\x1b[0m"
}

// raw writes one line of text that is already clean. In Markdown it is part of a code block.
func (p *page) raw(format string, args ...any) {
	line := strings.TrimRight(fmt.Sprintf(format, args...), " ")
	if p.style.Markdown {
		p.codeBlock = append(p.codeBlock, line)
		return
	}
	p.WriteString(line + "\n")
}

// title begins a report, with a few figures beside it.
func (p *page) title(text, figures string) {
	if p.style.Markdown {
		p.block("## " + escape(text))
		p.block(escape(figures))
		return
	}
	p.raw("%s   %s", p.paint(bold, text), Clean(figures))
}

// heading starts a section.
func (p *page) heading(text string) {
	if p.style.Markdown {
		p.block("### " + escape(text))
		return
	}
	p.raw("\n%s", p.paint(bold, text))
}

// remark writes one line by itself.
func (p *page) remark(t tint, text string) {
	if p.style.Markdown {
		p.block(escape(text))
		return
	}
	p.raw("  %s", p.paint(t, text))
}

// prose writes text wrapped to the page, after an indent.
func (p *page) prose(indent int, text string) {
	p.labelled(strings.Repeat(" ", indent), indent, plain, text)
}

// unbreakable is a word, or a length of time with its units.
var unbreakable = regexp.MustCompile(`\S*\d (?:µs|ms|s|min|h)\b(?: \d+ (?:s|min)\b)?\S*|\S+`)

// labelled writes wrapped text in a column that starts at indent, with a clean label of that width before its first line.
func (p *page) labelled(label string, indent int, t tint, text string) {
	if p.style.Markdown {
		p.paragraph(label, text)
		return
	}
	line := ""
	for _, word := range unbreakable.FindAllString(Clean(text), -1) {
		if line != "" && indent+cells(line)+1+cells(word) > width {
			p.raw("%s%s", label, p.paint(t, line))
			label, line = strings.Repeat(" ", indent), ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	p.raw("%s%s", label, p.paint(t, line))
}

// table writes rows under a header, which may be nil. Each letter of align is a column: l for left, r for right.
func (p *page) table(indent int, align string, header []string, rows [][]string) {
	if p.style.Markdown {
		p.pipeTable(align, header, rows)
		return
	}
	widths := make([]int, len(align))
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], cells(Clean(cell)))
		}
	}
	for n, row := range rows {
		padded := make([]string, len(row))
		for i, cell := range row {
			gap := strings.Repeat(" ", widths[i]-cells(Clean(cell)))
			if align[i] == 'r' {
				padded[i] = gap + cell
			} else {
				padded[i] = cell + gap
			}
		}
		t := plain
		if n == 0 && header != nil {
			t = faint
		}
		p.raw("%s%s", strings.Repeat(" ", indent), p.paint(t, strings.TrimRight(strings.Join(padded, "  "), " ")))
	}
}

// sparseTable is table without the columns that are empty in every row.
func (p *page) sparseTable(indent int, align string, header []string, rows [][]string) {
	align, header = dropEmptyColumns(align, header, rows)
	p.table(indent, align, header, rows)
}

// dropEmptyColumns changes the rows in place.
func dropEmptyColumns(align string, header []string, rows [][]string) (string, []string) {
	for column := len(header) - 1; column >= 0; column-- {
		if slices.ContainsFunc(rows, func(row []string) bool { return row[column] != "" }) {
			continue
		}
		align = align[:column] + align[column+1:]
		header = slices.Delete(header, column, column+1)
		for i := range rows {
			rows[i] = slices.Delete(rows[i], column, column+1)
		}
	}
	return align, header
}

// cells is the width of text on a terminal.
func cells(text string) int { return uniseg.StringWidth(text) }

// shorten cuts text to at most that many characters, dropping its middle.
func shorten(text string, limit int) string {
	runes := []rune(text)
	if len(runes) <= limit {
		return text
	}
	head := limit / 2
	tail := limit - head - 1
	return string(runes[:head]) + "…" + string(runes[len(runes)-tail:])
}
