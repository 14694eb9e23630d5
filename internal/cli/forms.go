package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/report/terminal"
)

// formFlags say in what form a report or a diff is printed.
type formFlags struct {
	json, markdown bool
	// every is for the Python package, which comes with this binary and wants all forms of one analysis.
	every bool
}

func addFormFlags(command *cobra.Command) *formFlags {
	f, flags := &formFlags{}, command.Flags()
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.BoolVar(&f.markdown, "markdown", false, "print Markdown, for a pull request or a ticket")
	flags.BoolVar(&f.every, "every-form", false, "")
	flags.Lookup("every-form").Hidden = true
	return f
}

func (f *formFlags) check() error {
	if f.json && f.markdown {
		return misusef("give only one of --json and --markdown")
	}
	return nil
}

// everyForm is what --every-form prints.
type everyForm struct {
	JSON     any    `json:"json"`
	Text     string `json:"text"`
	Markdown string `json:"markdown"`
	HTML     string `json:"html,omitempty"`
}

// printIn prints a result in the chosen form: value as JSON, or the text that write makes. page is its HTML, if it has any.
func (a *app) printIn(f *formFlags, value any, page string, write func(io.Writer, terminal.Style) error) error {
	switch {
	case f.json:
		return a.printJSON(value)
	case f.markdown:
		return write(a.Out, terminal.Style{Markdown: true})
	case !f.every:
		return write(a.Out, styleOf(a.Out))
	}
	// Writing to memory cannot fail.
	var text, markdown strings.Builder
	_ = write(&text, terminal.Style{})
	_ = write(&markdown, terminal.Style{Markdown: true})
	return a.printJSON(everyForm{value, text.String(), markdown.String(), page})
}
