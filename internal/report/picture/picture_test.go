package picture

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type subject struct {
	*Album
	stored Stored
}

func albumOf(t *testing.T, source record.Source) subject {
	t.Helper()
	d := dialect.Builtin()
	all, err := runs.All(t.Context(), source, d)
	if err != nil {
		t.Fatal(err)
	}
	built, err := report.Build(t.Context(), source, all[0], report.Options{Dialect: d})
	if err != nil {
		t.Fatal(err)
	}
	return subject{New(built), Stored{source, all[0], d}}
}

func draw[P any](t *testing.T, s subject, name string, o Options) *P {
	t.Helper()
	drawn, err := s.Draw(t.Context(), s.stored, name, o)
	if err != nil {
		t.Fatal(err)
	}
	return drawn.(*P)
}

func TestBandsCoverEveryItemOnceAndSetTheMarkedApart(t *testing.T) {
	for _, n := range []int{0, 1, 7, 100, 1023} {
		for _, every := range []int{1, 5, 5000} {
			all := bands(n, 40, func(i int) bool { return i%every == 3%every })
			next := 0
			for _, b := range all {
				if b.from != next || b.to <= b.from {
					t.Fatalf("%d items: bands %v have a gap", n, all)
				}
				next = b.to
			}
			if next != n || len(all) > 40/cellPixels+2*maxMarkedBands || n > 3 && !slices.Contains(all, band{3, 4}) {
				t.Errorf("%d items, one in %d marked: bands are %v", n, every, all)
			}
		}
	}
}

func TestMissingStepsGetColumnsOfTheirOwn(t *testing.T) {
	for name, c := range map[string]struct {
		numbers []int64
		pixels  int
		want    []Range
	}{
		"none is missing":         {[]int64{1, 2, 3, 4}, 100, nil},
		"every tenth is recorded": {[]int64{0, 10, 20, 30}, 100, nil},
		"steps have rounds":       {[]int64{1, 1, 1, 2, 2, 2, 3}, 100, nil},
		"some are missing":        {[]int64{1, 2, 4, 5, 6, 20}, 100, []Range{{3, 3}, {7, 19}}},
		"a tenth is missing":      {[]int64{0, 10, 20, 40}, 100, []Range{{21, 39}}},
		"only the longest fits":   {[]int64{1, 2, 4, 5, 6, 20, 21}, 8, []Range{{7, 19}}},
	} {
		columns := band{0, len(c.numbers)}.stepColumns(func(i int) int64 { return c.numbers[i] }, c.pixels)
		var covered []int64
		for _, column := range columns {
			covered = append(covered, c.numbers[column.from:column.to]...)
		}
		if !slices.Equal(gapsOf(columns), c.want) || !slices.Equal(covered, c.numbers) {
			t.Errorf("%s: the columns are %v", name, columns)
		}
	}
}

func TestOneSlowStepOfOneRankSurvivesReduction(t *testing.T) {
	stall := sim.Delay(sim.Where{Ranks: []int{77}, Phases: []sim.Phase{sim.Forward}, From: 43, To: 43}, 0.1)
	s := albumOf(t, sim.New(sim.Job{Ranks: 128, Steps: 80, Faults: []sim.Fault{stall}}).Source())
	if len(s.Report.Findings) > 0 {
		t.Fatalf("a finding would mark the rank: %v", s.Report.Findings)
	}
	small := Options{Width: 32, Height: 16}
	h := draw[Heatmap](t, s, heatmapName, small)
	if len(h.Rows) != 4 || len(h.Columns) != 8 {
		t.Fatalf("%d rows and %d columns, want 4 and 8", len(h.Rows), len(h.Columns))
	}
	for r, row := range h.Rows {
		for c, seconds := range row.Seconds {
			isStall := row.CellRanks[c] == 77 && row.CellSteps[c] == 43
			if isStall != (r == 2 && c == 4) || isStall != (math.Abs(seconds-0.1) < 0.02) {
				t.Errorf("row %d, column %d shows %v s of rank %d in step %d", r, c, seconds, row.CellRanks[c], row.CellSteps[c])
			}
		}
	}
	if times := draw[StepTimes](t, s, stepsName, small); len(times.Steps) > 16 || !slices.Contains(times.Steps, 43) {
		t.Errorf("the steps drawn are %v", times.Steps)
	}
	small.Step = new(int64(43))
	if rows := draw[Timeline](t, s, timelineName, small).Rows; len(rows) != 4 || rows[2].Rank != 77 || len(rows[2].Segments) == 0 {
		t.Errorf("the timeline's rows are %+v", rows)
	}
	zoomed := draw[Heatmap](t, s, heatmapName, Options{Width: 32, Height: 16, Ranks: &Range{77, 78}, Steps: &Range{43, 44}})
	if row := zoomed.Rows[0]; len(zoomed.Rows) != 2 || row.Rank != 77 || row.CellRanks != nil || row.Seconds[0] != h.Rows[2].Seconds[4] {
		t.Errorf("zoomed in, the rows are %+v", zoomed.Rows)
	}
}

func TestAStragglerHasARowOfItsOwn(t *testing.T) {
	slow := sim.Slow(sim.Where{Ranks: []int{21}, Phases: sim.Passes}, 0.4)
	s := albumOf(t, sim.New(sim.Job{Ranks: 64, Steps: 30, Faults: []sim.Fault{slow}}).Source())
	rows := draw[Heatmap](t, s, heatmapName, Options{Width: 1000, Height: 16, Finding: "straggler"}).Rows
	rows = slices.DeleteFunc(rows, func(row HeatmapRow) bool { return !row.Marked })
	if len(rows) != 1 || rows[0].Ranks != (Range{21, 21}) {
		t.Fatalf("the marked rows are %+v", rows)
	}
	leads := s.Report.Training.Layout.Measure("", true)[21]
	for c, seconds := range rows[0].Seconds {
		if want := float64(leads[c]); math.Abs(seconds-want) > 1e-6 {
			t.Errorf("column %d has %v s, want %v", c, seconds, want)
		}
	}
	if example := s.Overview().Findings[0].Example; example == nil || *example.Rank != 21 {
		t.Errorf("the example is %+v", example)
	}
}

func TestATimelineShowsTheInnermostSpanOnEachRanksOwnClock(t *testing.T) {
	var requests []record.Request
	for rank, skew := range []time.Duration{0, time.Hour} {
		var spans []recordtest.Span
		for step := range 4 {
			at := skew + time.Duration(step)*time.Second
			spans = append(spans,
				recordtest.Span{ID: 1, Name: "step", Start: at, End: at + time.Second, Attributes: recordtest.Attributes{"dl.iteration": step}},
				recordtest.Span{ID: 2, Name: "backward", Start: at + 200*time.Millisecond, End: at + time.Second},
				recordtest.Span{ID: 3, Name: "all_reduce", Start: at + 500*time.Millisecond, End: at + 900*time.Millisecond})
		}
		requests = append(requests, recordtest.Spans(recordtest.Attributes{"run.id": "r", "dl.rank": rank}, spans...))
	}
	type piece struct {
		name     string
		from, to int
	}
	want := []piece{{"step", 0, 2}, {"backward", 2, 5}, {"all_reduce", 5, 9}, {"backward", 9, 10}}
	rows := draw[Timeline](t, albumOf(t, recordtest.Load(requests...)), timelineName, Options{Width: 20, Height: 100, Step: new(int64(2))}).Rows
	for rank := range 2 {
		var got []piece
		for _, s := range rows[rank].Segments {
			got = append(got, piece{s.Name, s.From, s.To})
		}
		if !slices.Equal(got, want) {
			t.Errorf("rank %d has %v, want %v", rank, got, want)
		}
	}
}

func TestRolloutsThatAFindingNamesSurviveReduction(t *testing.T) {
	store := recordtest.Load()
	if err := rolloutsim.Run(t.Context(), rolloutsim.Config{Steps: 3, FaultFrom: 2, Runaways: 1}, store); err != nil {
		t.Fatal(err)
	}
	s := albumOf(t, store)
	drawn := draw[RolloutBars](t, s, rolloutBarsName, Options{Width: 100, Height: 32, Finding: "long_tail"})
	shared, last := 0, drawn.Bars[len(drawn.Bars)-1]
	for _, bar := range drawn.Bars {
		shared += bar.Shared
	}
	if len(drawn.Bars) != 9 || shared != 128 || !last.Marked || !slices.Contains(s.Report.Findings[0].Rollouts, last.ID) || last.To != drawn.Seconds {
		t.Errorf("%d bars stand for %d rollouts, and the last is %+v", len(drawn.Bars), shared, last)
	}

	page, err := s.Rollouts(RolloutQuery{Step: new(int64(2)), MinReward: new(1.0), Descending: true, Offset: 1, Limit: 5})
	if err != nil || page.Total >= 128 || len(page.Rollouts) != 5 {
		t.Fatalf("the page is %+v, %v", page, err)
	}
	for i, r := range page.Rollouts {
		if *r.Step != 2 || *r.Reward != 1 || *r.Seconds > *page.Rollouts[max(i-1, 0)].Seconds {
			t.Errorf("rollout %d of the page is %+v", i, r)
		}
	}
}

func TestAScatterKeepsTheOneSlowAndTheOneFailedRequest(t *testing.T) {
	spans := make([]recordtest.Span, 5000)
	for i := range spans {
		at := time.Duration(i) * 10 * time.Millisecond
		spans[i] = recordtest.Span{Trace: uint64(i + 1), ID: 1, Name: "llm_request", Start: at, End: at + time.Duration(100+i%50)*time.Millisecond}
	}
	spans[1234].End, spans[4321].Error = spans[1234].Start+30*time.Second, "boom"
	s := albumOf(t, recordtest.Load(recordtest.Spans(recordtest.Attributes{"run.id": "r"}, spans...)))
	drawn := draw[Scatter](t, s, scatterName, Options{Width: 60, Height: 60})
	slow := slices.ContainsFunc(drawn.Points, func(p Point) bool { return p.E2E == 30 && p.At.Equal(recordtest.Epoch.Add(spans[1234].Start)) })
	failed := slices.ContainsFunc(drawn.Points, func(p Point) bool { return p.Error == "boom" && p.Seconds == nil })
	if len(drawn.Points) > 110 || drawn.Requests != len(spans) || !slow || !failed {
		t.Errorf("%d points stand for %d requests; the slow one is drawn: %t, the failed one: %t", len(drawn.Points), drawn.Requests, slow, failed)
	}
}

func TestRunsWithNextToNothingDrawOrSayWhyNot(t *testing.T) {
	for _, name := range []string{"step", "train", "llm_request", "rollout", "unknown"} {
		span := recordtest.Span{Trace: 1, ID: 1, Name: name}
		if name == "rollout" {
			span.Attributes = recordtest.Attributes{"steplens.rollout.id": "a"}
		}
		s := albumOf(t, recordtest.Load(recordtest.Spans(recordtest.Attributes{"run.id": "r", "dl.rank": 0}, span)))
		replies := []any{s.Overview(), Compare(s.Album, s.Album)}
		for _, picture := range Names {
			drawn, err := s.Draw(t.Context(), s.stored, picture, Options{Width: 16, Height: 16})
			replies = append(replies, drawn)
			if err != nil && !errors.Is(err, ErrAbsent) {
				t.Errorf("%s of one %s span: %v", picture, name, err)
			}
		}
		if _, err := json.Marshal(replies); err != nil {
			t.Errorf("one %s span: %v", name, err)
		}
	}
}
