package secret

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func examples(t testing.TB) (lines []string) {
	text, err := os.ReadFile("../../../testdata/credentials.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(string(text), "\n") {
		if line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

var unmark = strings.NewReplacer("«", "", "»", "")

func TestMask(t *testing.T) {
	for _, line := range examples(t) {
		want := regexp.MustCompile(`«.*?»`).ReplaceAllString(line, Redacted)
		// Text is masked by its producer, and again on its way out.
		for _, given := range []string{unmark.Replace(line), want} {
			if got := Mask(given); got != want {
				t.Errorf("%s\n got %s\nwant %s", given, got, want)
			}
		}
	}
}

func FuzzMask(f *testing.F) {
	for _, line := range examples(f) {
		f.Add(unmark.Replace(line))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := Mask(text); got != text && !strings.Contains(got, Redacted) {
			t.Errorf("%q became %q", text, got)
		}
	})
}

func BenchmarkMask(b *testing.B) {
	for b.Loop() {
		Mask("Connection refused: http://10.0.0.1:8000/v1/chat/completions, after 3 tries for rollout 8f14e45f")
	}
}
