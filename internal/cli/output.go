package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/steplens/steplens/internal/report/terminal"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// styleOf allows colour on a terminal, unless NO_COLOR is set.
func styleOf(w io.Writer) terminal.Style {
	return terminal.Style{Colour: isTerminal(w) && os.Getenv("NO_COLOR") == ""}
}

func (a *app) printJSON(value any) error {
	encoder := newJSONEncoder(a.Out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// newJSONEncoder writes JSON that is safe on a terminal.
func newJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(cleanJSON{w})
	encoder.SetEscapeHTML(false)
	return encoder
}

// cleanJSON relies on an encoder writing each value whole.
type cleanJSON struct{ io.Writer }

func (c cleanJSON) Write(value []byte) (int, error) {
	_, err := c.Writer.Write(terminal.CleanJSON(value))
	return len(value), err
}

// logger writes the warnings of the store and the receiver as plain lines, like the command's own.
func (a *app) logger() *slog.Logger { return slog.New(lineHandler{app: a}) }

type lineHandler struct {
	app        *app
	attributes []slog.Attr
}

func (lineHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h lineHandler) Handle(_ context.Context, entry slog.Record) error {
	var line strings.Builder
	if entry.Level >= slog.LevelWarn {
		line.WriteString("warning: ")
	}
	line.WriteString(entry.Message)
	entry.AddAttrs(h.attributes...)
	for attribute := range entry.Attrs {
		if attribute.Key == "error" {
			fmt.Fprintf(&line, ": %s", attribute.Value)
		} else {
			fmt.Fprintf(&line, " %s", attribute)
		}
	}
	h.app.notef("%s", &line)
	return nil
}

func (h lineHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	return lineHandler{h.app, append(attributes[:len(attributes):len(attributes)], h.attributes...)}
}

func (h lineHandler) WithGroup(string) slog.Handler { return h }
