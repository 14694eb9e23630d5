package retention

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

const spansPerHour = 3600

// threeRuns stores "a" in hour 0, "b" in hour 1, and "c" in hours 2 and 3, and returns their size when compact.
// The misdated runs have one more span, ten years from now.
func threeRuns(t *testing.T, misdated ...string) (*Enforcer, int64) {
	dir, rng := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	writer, err := local.Open(dir, store.Options{Scratch: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { writer.Close(t.Context()) })
	for hour, id := range []string{"a", "b", "c", "c"} {
		spans := make([]recordtest.Span, spansPerHour)
		for i := range spans {
			start := time.Duration(hour*spansPerHour+i) * time.Second
			spans[i] = recordtest.Span{Trace: rng.Uint64(), ID: rng.Uint64(), Start: start, End: start + 1}
		}
		if future := time.Since(recordtest.Epoch) + 10*365*24*time.Hour; slices.Contains(misdated, id) && hour != 2 {
			spans = append(spans, recordtest.Span{Start: future, End: future})
		}
		if _, err := ingest.FromFiles(writer).Ingest(t.Context(), recordtest.Spans(recordtest.Attributes{"run.id": id}, spans...)); err != nil {
			t.Fatal(err)
		}
	}
	if err := writer.Remove(t.Context(), store.Removal{}); err != nil {
		t.Fatal(err)
	}
	e := &Enforcer{Store: local.At(dir), Writer: writer, Dialect: dialect.Builtin(), Log: slog.New(slog.DiscardHandler)}
	_, size := stored(t, e)
	return e, size
}

func stored(t *testing.T, e *Enforcer) (spans map[string]int64, size int64) {
	snapshot, err := e.Store.Snapshot(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer snapshot.Close()
	all, _ := runs.All(t.Context(), snapshot, e.Dialect)
	spans = map[string]int64{}
	for _, run := range all {
		spans[run.ID] = run.Activity(record.Traces).Count
	}
	size, _ = e.Store.Size(t.Context())
	return spans, size
}

var now = recordtest.Epoch.Add(4 * time.Hour)

func TestAgeRemovesWhatIsOlderAndNothingElse(t *testing.T) {
	for age, want := range map[time.Duration]map[string]int64{
		5 * time.Hour:     {"a": spansPerHour, "b": spansPerHour, "c": 2 * spansPerHour},
		150 * time.Minute: {"b": spansPerHour / 2, "c": 2 * spansPerHour},
	} {
		e, _ := threeRuns(t)
		e.Policy.Age = age
		if err := e.byAge(t.Context(), now); err != nil {
			t.Fatal(err)
		}
		if got, _ := stored(t, e); !cmp.Equal(got, want) {
			t.Errorf("after %v: got %v, want %v", age, got, want)
		}
	}
}

func TestSizeRemovesWholeRunsAndThenTheOldestOfTheLast(t *testing.T) {
	e, whole := threeRuns(t)
	limitTo := func(share float64) map[string]int64 {
		e.Policy.Bytes = int64(share * float64(whole))
		for range 2 {
			if err := e.bySize(t.Context(), now); err != nil {
				t.Fatal(err)
			}
		}
		spans, size := stored(t, e)
		if size > e.Policy.Bytes {
			t.Errorf("%d bytes are left of a limit of %d", size, e.Policy.Bytes)
		}
		return spans
	}
	if got := limitTo(1); len(got) != 3 {
		t.Errorf("what fits was cut to %v", got)
	}
	if got := limitTo(0.9); !cmp.Equal(got, map[string]int64{"b": spansPerHour, "c": 2 * spansPerHour}) {
		t.Errorf("got %v", got)
	}
	if got := limitTo(0.25); len(got) != 1 || got["c"] < 0.8*spansPerHour {
		t.Errorf("want nearly an hour of c, got %v", got)
	}
}

func TestPolicy(t *testing.T) {
	for text, want := range map[string]Policy{
		"30d": {Age: 720 * time.Hour}, "10m": {Age: 10 * time.Minute}, "1w, 1.5GiB": {Age: 168 * time.Hour, Bytes: 3 << 29}, "500mb": {Bytes: 500e6},
		"50G": {}, "50B": {}, "-1h": {}, "0": {}, "": {},
	} {
		var got Policy
		if err := got.Set(text); got.Age != want.Age || got.Bytes != want.Bytes || (err != nil) != (want == Policy{}) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

func TestASpanDatedInTheFutureProtectsNoRunAndCostsNoOther(t *testing.T) {
	e, whole := threeRuns(t, "a")
	e.Policy.Bytes = int64(0.9 * float64(whole))
	if err := e.bySize(t.Context(), now); err != nil {
		t.Fatal(err)
	}
	if got, _ := stored(t, e); !cmp.Equal(got, map[string]int64{"b": spansPerHour, "c": 2 * spansPerHour}) {
		t.Errorf("by size, got %v", got)
	}

	e, _ = threeRuns(t, "a")
	e.Policy.Age = 150 * time.Minute
	if err := e.byAge(t.Context(), now); err != nil {
		t.Fatal(err)
	}
	if got, _ := stored(t, e); !cmp.Equal(got, map[string]int64{"b": spansPerHour / 2, "c": 2 * spansPerHour}) {
		t.Errorf("by age, got %v", got)
	}

	// The last run is trimmed, and must not be emptied.
	e, whole = threeRuns(t, "c")
	e.Policy.Bytes = whole / 4
	for range 3 {
		if err := e.bySize(t.Context(), now); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := stored(t, e); len(got) != 1 || got["c"] < spansPerHour/2 {
		t.Errorf("trimmed to %v", got)
	}
}
