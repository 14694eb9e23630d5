package samples_test

import (
	"maps"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/samples"
)

func TestOnlySoundWindowsAreReadAndEachOnce(t *testing.T) {
	window := func(second int, changes recordtest.Attributes) recordtest.Event {
		attributes := recordtest.Attributes{
			"steplens.samples.start_unix_nano": recordtest.Epoch.Add(time.Duration(second) * time.Second).UnixNano(),
			"steplens.samples.steps":           []int{0, 4},
			"steplens.samples.texts":           []string{"", "main", "/job/train.py", "score", "train.step"},
			"steplens.samples.frames":          []int{0, 1, 2, 30, 3, 1, 3, 2, 17, 1},
			"steplens.samples.stacks":          []int{2, 2, 1, 4, 0, 3, 150_000, 2, 2, 1, 0, 0, 1, 50_000},
		}
		maps.Copy(attributes, changes)
		return recordtest.Event{Name: samples.EventName, At: time.Duration(second+1) * time.Second, Attributes: attributes}
	}
	events := []recordtest.Event{window(0, nil), window(0, recordtest.Attributes{"sent": "again"})}
	for key, values := range map[string][]any{
		"steps":           {[]int{1}, "text"},
		"start_unix_nano": {0, "text"},
		"texts":           {[]string{""}},
		"frames":          {[]int{1, 1, 2, 30, 3}, []int{0, 1, 2, 30}, []int{0, 9, 2, 30, 3, 1, 3, 2, 17, 1}, []int{0, -1, 2, 30, 3}},
		"stacks":          {[]int{3, 2, 1, 0, 0, 1, 1}, []int{2, 0, 1, 0, 0, 1, 1}, []int{2, 2, 1, 9, 0, 1, 1}, []int{2}},
	} {
		for _, value := range values {
			events = append(events, window(len(events), recordtest.Attributes{"steplens.samples." + key: value}))
		}
	}
	source := recordtest.Load(recordtest.Logs(recordtest.Attributes{"run.id": "r"}, events...))
	all, _ := runs.All(t.Context(), source, dialect.Builtin())
	byProcess, err := samples.Windows(t.Context(), source, all[0], dialect.Builtin(), summary.Everything)
	windows := byProcess[all[0].Processes[0].ID]
	if err != nil || len(windows) != 1 || len(windows[0].Tallies) != 1 {
		t.Fatalf("got %+v, %v", windows, err)
	}
	if got := windows[0].Tallies[0]; got.Place.String() != "score (train.py:17)" ||
		!got.Entry.InLoop || got.Phase != "" || got.Count != 4 || got.Seconds != 0.2 {
		t.Errorf("got %+v with %+v", got, got.Site)
	}
}
