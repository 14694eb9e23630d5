package report_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/summarytest"
	"github.com/steplens/steplens/internal/testkit"
)

func captures(t *testing.T) (dirs []string) {
	truths, _ := filepath.Glob(testkit.Path("testdata", "captures", "*", "truth.json"))
	if len(truths) < 10 {
		t.Fatalf("there are only %d captures", len(truths))
	}
	for _, truth := range truths {
		dirs = append(dirs, filepath.Dir(truth))
	}
	return dirs
}

func loadCapture(t *testing.T, dir string) (*recordtest.Store, []*runs.Run) {
	capture := &recordtest.Store{}
	// A follower reads on past damage.
	if _, err := tracefile.NewFollower([]string{dir}, capture, tracefile.Options{}).Poll(t.Context()); err != nil {
		t.Fatal(err)
	}
	all, err := runs.All(t.Context(), capture, dialect.Builtin())
	if err != nil || len(all) == 0 {
		t.Fatalf("%d runs, %v", len(all), err)
	}
	return capture, all
}

func TestAnyCutsAndAnyOrderOfArrivalGiveTheSameReport(t *testing.T) {
	for seed, dir := range captures(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			capture, all := loadCapture(t, dir)
			// Each run is reported whole, and from its middle on.
			reports := func(source record.Source) (texts []string) {
				for _, run := range all {
					life := report.Summarize(run)
					for _, filter := range []runs.Filter{{}, {Since: life.Start.Add(life.End.Sub(life.Start) / 2)}} {
						built, err := report.Build(t.Context(), source, run, report.Options{Dialect: dialect.Builtin(), Filter: filter})
						text, jsonErr := json.MarshalIndent(built, "", " ")
						texts = append(texts, string(text))
						if err != nil || jsonErr != nil {
							t.Fatal(err, jsonErr)
						}
					}
				}
				return texts
			}
			want := reports(capture)
			random := rand.New(rand.NewPCG(uint64(seed), 2))
			for _, cuts := range []int{1, 5, math.MaxInt} {
				if diff := cmp.Diff(want, reports(summarytest.Shuffled(&capture.Memory, cuts, random))); diff != "" {
					t.Fatalf("with %d cuts:\n%s", cuts, diff)
				}
			}
		})
	}
}
