package dialect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func load(t *testing.T, text string) (*Dialect, error) {
	path := filepath.Join(t.TempDir(), "mine.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestAUsersNamesComeFirstHoweverTheFileIsSaved(t *testing.T) {
	for _, text := range []string{
		"process:\n  rank: my.rank\n",
		"\uFEFFprocess:\r\n  rank:\r\n    - my.rank\r\n",
		`{"process": {"rank": ["my.rank"]}}`,
		"\xff\xfe" + strings.Join(strings.Split("process: {rank: my.rank}", ""), "\x00") + "\x00",
	} {
		d, err := load(t, text)
		if err != nil || !slices.Equal(d.Process.Rank, append(Keys{"my.rank"}, Builtin().Process.Rank...)) {
			t.Errorf("%q gave %v, %v", text, d, err)
		}
	}
}

func TestMistakesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"process:\n  rnak: x\n":                  `mine.yaml: line 2: unknown key "rnak"; use run, service,`,
		"process:\n  rank: {a: b}\n":             "line 2: want a name or a list of names",
		"serving:\n  units: {ttft_ms: millis}\n": "line 2: want the unit s, ms, us, ns or percent",
		"- step\n":                               "line 1: want a table with the keys process, training,",
		"process: [\n":                           "a dialect is YAML or JSON",
		strings.Repeat("#", 1<<20+1):             "over 1 MiB",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBestPrefersAUsersPatternAndThenAPlainName(t *testing.T) {
	var lists []Patterns
	if err := yaml.Unmarshal([]byte(`["*all_reduce*", [start_all_reduce, "a*b*a"], "my.*"]`), &lists); err != nil {
		t.Fatal(err)
	}
	lists[2][0].fromUser = true
	for name, want := range map[string]int{"x.all_reduce": 0, "start_all_reduce": 1, "my.all_reduce": 2, "aba": 1, "ab": -1, "a": -1, "": -1} {
		if got := Best(name, lists...); got != want {
			t.Errorf("Best(%q) = %d, want %d", name, got, want)
		}
	}
}
