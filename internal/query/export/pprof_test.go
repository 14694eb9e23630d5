package export_test

import (
	"bytes"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/export"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

func TestPprofHasEachRanksLines(t *testing.T) {
	source := &recordtest.Store{}
	paths := []string{"../../../testdata/captures/hook-ranks-one-logs"}
	if _, err := tracefile.NewFollower(paths, source, tracefile.Options{}).Poll(t.Context()); err != nil {
		t.Fatal(err)
	}
	all, _ := runs.All(t.Context(), source, dialect.Builtin())
	profileOf := func(steps *runs.Steps) *profile.Profile {
		var file bytes.Buffer
		if err := export.Pprof(t.Context(), &file, source, all[0], dialect.Builtin(), steps); err != nil {
			t.Fatal(err)
		}
		read, err := profile.Parse(&file)
		if err != nil {
			t.Fatal(err)
		}
		return read
	}
	// The function runs for 40 ms in each of 40 steps, on rank 0 alone.
	secondsIn := func(steps *runs.Steps) (byRank [2]float64) {
		for _, sample := range profileOf(steps).Sample {
			if sample.Location[0].Line[0].Function.Name == "look_up" && sample.Label["phase"][0] == "code" {
				byRank[sample.NumLabel["rank"][0]] += float64(sample.Value[1]) / 1e9
			}
		}
		return byRank
	}
	if whole, part := secondsIn(nil), secondsIn(&runs.Steps{38, 39}); whole[0] < 1.2 || whole[0] > 2 || whole[1] > 0 || part[0] >= whole[0] {
		t.Errorf("got %v, and for the last steps %v", whole, part)
	}

	for _, p := range all[0].Processes {
		p.Rank = unknown.Int
	}
	if labels := profileOf(nil).Sample[0].NumLabel; len(labels) > 0 {
		t.Errorf("a process without a rank has the labels %v", labels)
	}
}
