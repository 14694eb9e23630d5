package cli

import (
	"io"
	"os"
	"strings"
	"testing"
)

func TestInputWithoutAPathIsNeitherWaitedForNorRead(t *testing.T) {
	for name, c := range map[string]struct {
		sent         string
		closed, note bool
	}{
		"piped":            {sent: "next\n", closed: true, note: true},
		"still being sent": {sent: "next\n", note: true},
		"open and silent":  {note: true},
		"closed and empty": {closed: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			if _, err := w.WriteString(c.sent); err != nil {
				t.Fatal(err)
			}
			if c.closed {
				w.Close()
			}
			var stderr strings.Builder
			Main(t.Context(), []string{"report", "--data", t.TempDir()}, Streams{r, io.Discard, &stderr})
			w.Close()
			left, err := io.ReadAll(r)
			if err != nil || string(left) != c.sent || strings.Contains(stderr.String(), "Standard input is not read") != c.note {
				t.Errorf("left %q (%v), and said %q", left, err, &stderr)
			}
		})
	}
}
