package terminal

import (
	"regexp"
	"strings"
)

// block writes some Markdown, apart from what came before.
func (p *page) block(text string) {
	p.endCodeBlock()
	if text == "" {
		return
	}
	if p.Len() > 0 {
		p.WriteString("\n")
	}
	p.WriteString(text + "\n")
}

// endCodeBlock writes the raw lines so far, within a fence that none of them can close.
func (p *page) endCodeBlock() {
	text, fence := strings.Trim(strings.Join(p.codeBlock, "\n"), "\n"), "```"
	p.codeBlock = nil
	if text == "" {
		return
	}
	for strings.Contains(text, fence) {
		fence += fence
	}
	p.block(fence + "\n" + text + "\n" + fence)
}

func (p *page) paragraph(label, text string) {
	label = strings.TrimSpace(label)
	if label != "" {
		p.block("**" + escape(label) + "** " + escape(text))
		return
	}
	p.block(escape(text))
}

// pipeTable gives a table without a header an empty one, which Markdown needs.
func (p *page) pipeTable(align string, header []string, rows [][]string) {
	line := func(cells []string) string {
		text := "|"
		for i := range align {
			cell := ""
			if i < len(cells) {
				cell = cells[i]
			}
			indent := len(cell) - len(strings.TrimLeft(cell, " "))
			text += " " + strings.Repeat("&emsp;", indent/2) + escape(cell) + " |"
		}
		return text
	}
	lines := []string{line(header), "|" + strings.NewReplacer("l", "---|", "r", "--:|").Replace(align)}
	for _, row := range rows {
		lines = append(lines, line(row))
	}
	p.block(strings.Join(lines, "\n"))
}

// Every flavour of Markdown knows these entities and backslashes. The rest keeps GitHub from making a link, a mention or a formula of a name.
var (
	escaper = strings.NewReplacer(`\`, `\\`, "`", "\\`", "*", `\*`, "[", `\[`, "]", `\]`, "&", "&amp;", "<", "&lt;", ">", "&gt;", "|", "&#124;", "~", "&#126;",
		"$", "&#36;", "://", "&#58;//", "www.", "www&#46;", "@", "@&#8203;", "#", `\#&#8203;`)
	// An underscore within a word stresses nothing.
	outerUnderscores = regexp.MustCompile(`\b_+|_+\b`)
	emoji            = regexp.MustCompile(`:([a-z+][\w+-]*:)`)
	startsAList      = regexp.MustCompile(`^(\d*)([-+.)])( |$|-)`)
)

// escape makes untrusted text stay text in Markdown.
func escape(text string) string {
	text = escaper.Replace(strings.TrimSpace(Clean(text)))
	text = emoji.ReplaceAllString(text, ":&#8203;$1")
	text = outerUnderscores.ReplaceAllStringFunc(text, func(run string) string { return strings.Repeat(`\_`, len(run)) })
	if len(text) == 1 {
		return text
	}
	return startsAList.ReplaceAllString(text, `$1\$2$3`)
}
