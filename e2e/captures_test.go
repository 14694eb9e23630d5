package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/testkit"
)

type object = map[string]any

// truth is a capture's truth.json; testdata/captures/README.md explains it.
type truth struct {
	Spans                       *float64
	Training, Rollouts, Serving object
	Findings                    *[]object
	Allowed, Flags              []string
	Never                       string
	Hints, Error                bool
}

func TestCapturesGiveTheirTruths(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob(testkit.Path("testdata", "captures", "*", "truth.json"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no captures: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			var want truth
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			decode(t, text, &want)
			files, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "*"))
			files = slices.DeleteFunc(files, func(file string) bool { return file == path })
			args := slices.Concat([]string{"report", "--json"}, want.Flags, files)

			if want.Error {
				command := exec.Command(testkit.Binary(t), args...)
				output, _ := command.CombinedOutput()
				if command.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), files[0]) {
					t.Errorf("want a refusal that names the file, got %v: %s", command.ProcessState, output)
				}
				return
			}
			var got struct{ Runs []object }
			decode(t, testkit.Run(t, args...), &got)
			checkTruth(t, want, got.Runs)
		})
	}
}

func decode(t *testing.T, text []byte, into any) {
	t.Helper()
	if err := json.Unmarshal(text, into); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
}

func checkTruth(t *testing.T, want truth, runs []object) {
	spans := 0.0
	for _, run := range runs {
		spans += run["spans"].(float64)
	}
	if want.Spans != nil {
		checkFigures(t, "spans", *want.Spans, spans)
	}
	if want.Findings == nil {
		return
	}
	if len(runs) != 1 {
		t.Fatalf("%d runs, want 1", len(runs))
	}
	for name, section := range map[string]object{"training": want.Training, "rollouts": want.Rollouts, "serving": want.Serving} {
		checkFigures(t, name, section, runs[0][name])
	}
	if want.Hints && runs[0]["hints"] == nil {
		t.Error("no hint")
	}
	found := runs[0]["findings"].([]any)
	if want.Never != "" && strings.Contains(fmt.Sprint(found), want.Never) {
		t.Errorf("%q is in %v", want.Never, found)
	}
	for _, finding := range *want.Findings {
		i := slices.IndexFunc(found, func(got any) bool { return findingAgrees(finding, got.(object)) })
		if i < 0 {
			t.Errorf("missed %v", finding)
			continue
		}
		found = slices.Delete(found, i, i+1)
	}
	for _, finding := range found {
		if !slices.Contains(want.Allowed, finding.(object)["kind"].(string)) {
			t.Errorf("false finding %v", finding)
		}
	}
}

func checkFigures(t *testing.T, path string, want, got any) {
	if rule, ok := want.(object); ok && rule["near"] != nil {
		near, plus := rule["near"].(float64), cmp.Or(rule["plus"], any(0.0)).(float64)
		if figure, known := got.(float64); !known || math.Abs(figure-near) > rule["within"].(float64)*near+plus {
			t.Errorf("%s is %v, want %v", path, got, want)
		}
		return
	}
	if section, ok := want.(object); ok {
		for key := range section {
			figures, _ := got.(object)
			checkFigures(t, path+"."+key, section[key], figures[key])
		}
		return
	}
	wanted := want.(float64)
	figure, _ := got.(float64)
	// Counts are exact. Times are within 1%, and some truths were rounded to a millisecond.
	slack := 0.0
	if wanted != math.Trunc(wanted) {
		slack = 0.01*wanted + 0.0005
	}
	if math.Abs(figure-wanted) > slack {
		t.Errorf("%s is %v, want %v", path, got, want)
	}
}

func findingAgrees(want, got object) bool {
	for key := range want {
		// A list that is wanted empty must be left out.
		if list, ok := want[key].([]any); ok && len(list) == 0 && got[key] == nil {
			continue
		}
		if got[key] == nil || !fieldAgrees(key, want[key], got[key]) {
			return false
		}
	}
	return true
}

func fieldAgrees(key string, want, got any) bool {
	switch key {
	case "cost_seconds":
		return math.Abs(got.(float64)-want.(float64)) <= 0.15*want.(float64)
	case "steps":
		w, g := numbers(want), numbers(got)
		slack := min(2, math.Floor((w[1]-w[0])/5))
		return math.Abs(g[0]-w[0]) <= slack && math.Abs(g[1]-w[1]) <= slack
	case "window":
		w, g := numbers(want), numbers(got)
		return min(w[1], g[1])-max(w[0], g[0]) >= (max(w[1], g[1])-min(w[0], g[0]))/2
	case "ranks", "rollouts":
		return slices.Equal(sortedText(want), sortedText(got))
	}
	return want == got
}

// numbers reads a list of numbers, or of instants as seconds.
func numbers(list any) (values []float64) {
	for _, item := range list.([]any) {
		if text, ok := item.(string); ok {
			instant, _ := time.Parse(time.RFC3339, text)
			item = float64(instant.UnixMilli()) / 1e3
		}
		values = append(values, item.(float64))
	}
	return values
}

func sortedText(list any) (texts []string) {
	for _, item := range list.([]any) {
		texts = append(texts, fmt.Sprint(item))
	}
	slices.Sort(texts)
	return texts
}
