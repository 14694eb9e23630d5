package terminal

import (
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/query/lookup"
)

func treeText(t *testing.T, options TreeOptions, spans []lookup.Span) string {
	t.Helper()
	var text strings.Builder
	if err := Tree(&text, &lookup.Tree{Match: &lookup.Match{Kind: lookup.Trace, ID: "abcd"}, Seconds: 10, Spans: spans}, options, Style{}); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestWideTreeIsFoldedAroundWhatMatters(t *testing.T) {
	spans := []lookup.Span{{Name: "root", Timing: &lookup.Timing{Seconds: 10, Critical: true}}}
	for range 1000 {
		spans = append(spans, lookup.Span{Name: "child", Depth: 1, Timing: &lookup.Timing{Seconds: 1}})
	}
	spans = append(spans, lookup.Span{Name: "broken\x1b[2J", Depth: 2, Failed: true, Error: "a\nb", Timing: &lookup.Timing{}})
	text := treeText(t, TreeOptions{}, spans)
	for _, want := range []string{`│ └ broken\x1b[2J`, `failed: a\nb`, "└ … 922 more child", "--all"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
	if got := strings.Count(treeText(t, TreeOptions{All: true}, spans), "child"); got != 1000 {
		t.Errorf("--all shows %d children", got)
	}
}

func TestDeepTreeStaysNarrowAndShort(t *testing.T) {
	var spans []lookup.Span
	for depth := range 5000 {
		spans = append(spans, lookup.Span{Name: "call", Depth: depth, Timing: &lookup.Timing{Seconds: 10}})
	}
	lines := strings.Split(treeText(t, TreeOptions{}, spans), "\n")
	for _, line := range lines {
		if cells(line) > width || len(lines) > 100 {
			t.Fatalf("%d lines, with %q", len(lines), line)
		}
	}
}
