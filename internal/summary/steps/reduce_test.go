package steps_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type attributes = recordtest.Attributes

// at makes a span from milliseconds, and pairs of a key and a value.
func at(name string, start, end int, pairs ...any) recordtest.Span {
	s := recordtest.Span{
		Trace: 1, ID: 1, Name: name, Start: time.Duration(start) * time.Millisecond,
		End: time.Duration(end) * time.Millisecond, Attributes: attributes{},
	}
	for pair := range slices.Chunk(pairs, 2) {
		s.Attributes[pair[0].(string)] = pair[1]
	}
	return s
}

func step(number, start, end int) recordtest.Span {
	return at("step", start, end, "dl.iteration", number)
}

func ofRank(rank int, spans ...recordtest.Span) record.Request {
	return recordtest.Spans(attributes{"run.id": "r", "dl.rank": rank}, spans...)
}

func reduceWith(ctx context.Context, source record.Source, filter runs.Filter) (*steps.Table, error) {
	all, err := runs.All(context.Background(), source, dialect.Builtin())
	if err != nil {
		return nil, err
	}
	return steps.ReduceWithSignals(ctx, source, all[0], dialect.Builtin(), filter)
}

func reduce(t *testing.T, filter runs.Filter, requests ...record.Request) *steps.Table {
	t.Helper()
	table, err := reduceWith(t.Context(), recordtest.Load(requests...), filter)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func milliseconds(seconds float32) int { return int(math.Round(1000 * float64(seconds))) }

// columns gives the milliseconds of a worker's columns that have any, with a mark on earlier occurrences.
func columns(w *steps.Worker) map[string][]int {
	all := map[string][]int{}
	for _, c := range w.Columns {
		if name := c.Name; slices.Max(c.Seconds) > 0 {
			if c.Earlier {
				name += "'"
			}
			for _, seconds := range c.Seconds {
				all[name] = append(all[name], milliseconds(seconds))
			}
		}
	}
	return all
}

func numbers(w *steps.Worker) (all []int64) {
	for _, s := range w.Steps {
		all = append(all, s.Number)
	}
	return all
}

func TestAStepThatIsAllInSpansTakesTheDevicesLength(t *testing.T) {
	timed := func(name string, start, end int, seconds float64, pairs ...any) recordtest.Span {
		return at(name, start, end, append(pairs, "steplens.device.duration_seconds", seconds)...)
	}
	w := reduce(t, runs.Filter{}, ofRank(0,
		timed("step", 0, 30, 0.06, "dl.iteration", 0),
		timed("step", 30, 40, 0.05, "dl.iteration", 1), timed("between steps", 40, 120, 0.01),
		// The host may have waited for the device between these two, which would then count twice.
		timed("step", 120, 130, 0.06, "dl.iteration", 2), step(3, 180, 240),
	)).Workers[0]
	for _, s := range w.Steps {
		if milliseconds(s.Seconds) != 60 {
			t.Errorf("step %d took %v s", s.Number, s.Seconds)
		}
	}
}

func TestSelfTimeInAnyOrderOfArrival(t *testing.T) {
	const device = "steplens.device.duration_seconds"
	type times = map[string][]int
	for name, c := range map[string]struct {
		spans []recordtest.Span
		want  times
	}{
		"nesting, repeats and the time between steps": {
			[]recordtest.Span{
				at("train", 0, 300), step(0, 0, 100), at("forward", 0, 10), at("forward", 20, 45), at("forward", 50, 57),
				at("backward", 60, 100), at("all_reduce", 85, 100), at("log", 101, 104), step(1, 110, 150), at("forward", 110, 150),
			},
			times{"step": {18, 0}, "forward'": {35, 0}, "forward": {7, 40}, "backward": {25, 0}, "all_reduce": {15, 0}, "log": {3, 0}, "": {7, 0}},
		},
		"children that overlap are taken out once": {
			[]recordtest.Span{step(0, 0, 100), at("backward", 10, 60), at("all_reduce", 40, 90)},
			times{"step": {20}, "backward": {50}, "all_reduce": {50}},
		},
		"device time is preferred": {
			[]recordtest.Span{
				step(0, 0, 100), at("forward", 0, 2, device, 0.03), at("backward", 2, 5, device, "0.06"), at("all_reduce", 4, 5, device, 0.02),
			},
			times{"step": {10}, "forward": {30}, "backward": {40}, "all_reduce": {20}},
		},
		"impossible device times are not": {
			[]recordtest.Span{step(0, 0, 30), at("a", 0, 10, device, -1.0), at("b", 10, 20, device, math.NaN()), at("c", 20, 30, device, 1e300)},
			times{"a": {10}, "b": {10}, "c": {10}},
		},
		"a batch fetched between steps is for the next": {
			[]recordtest.Span{at("data_load", 0, 5), step(0, 5, 50), at("data_load", 50, 80), step(1, 80, 100)},
			times{"data_load": {5, 30}, "step": {45, 20}},
		},
		"a batch fetched ahead is earlier than one fetched in the step": {
			[]recordtest.Span{at("data_load", 0, 5), step(0, 5, 50), at("data_load", 10, 12), at("data_load", 50, 80), step(1, 80, 100)},
			times{"data_load'": {5, 0}, "data_load": {2, 30}, "step": {43, 20}},
		},
		"start-up within the first batch": {
			[]recordtest.Span{at("data_load", 0, 50), at("load_checkpoint", 10, 40), step(0, 50, 60)},
			times{"data_load": {20}, "step": {10}},
		},
		"spans that begin and end together nest by name": {
			[]recordtest.Span{step(0, 0, 100), at("a", 10, 60), at("b", 10, 60)},
			times{"step": {50}, "b": {50}},
		},
		"saves and what they hold are in no column": {
			[]recordtest.Span{
				step(0, 0, 100), at("checkpoint", 20, 70), at("barrier", 60, 70),
				at("evaluate", 105, 195), at("forward", 110, 150), step(1, 200, 250),
			},
			times{"step": {50, 50}, "": {10, 0}},
		},
		"what runs beside steps is in no column": {
			[]recordtest.Span{
				step(0, 0, 100), at("data_load", 5, 60), at("forward", 10, 70), at("nccl:all_reduce (async)", 72, 90),
				at("upload", 80, 150), step(1, 100, 200),
			},
			times{"step": {40, 100}, "forward": {60, 0}},
		},
		"sampled steps do not run on to the next": {
			[]recordtest.Span{step(0, 0, 100), at("forward", 300, 400), step(10, 1000, 1100)},
			times{"step": {100, 100}},
		},
		"truncated and untimed spans are left out": {
			[]recordtest.Span{
				step(0, 0, 100), at("forward", 60, 20), at("step", 100, 130, "dl.iteration", 1, "nemo.span.truncated", true), at("forward", 100, 110),
			},
			times{"step": {100}},
		},
		"a step of another name within a step is a phase": {
			[]recordtest.Span{at("step", 0, 100), at("train.step", 10, 90, "iteration", 7)},
			times{"step": {20}, "train.step": {80}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 1))
			for range 8 {
				random.Shuffle(len(c.spans), func(i, j int) { c.spans[i], c.spans[j] = c.spans[j], c.spans[i] })
				table := reduce(t, runs.Filter{}, ofRank(0, c.spans[:1]...), ofRank(0, c.spans[1:]...))
				if got := columns(table.Workers[0]); !reflect.DeepEqual(got, c.want) {
					t.Fatalf("got %v, want %v", got, c.want)
				}
			}
		})
	}
}

func TestSelfTimeBeforeAChildIsOrderedBeforeIt(t *testing.T) {
	w := reduce(t, runs.Filter{}, ofRank(0, step(0, 0, 100), at("backward", 10, 91), at("all_reduce", 70, 90))).Workers[0]
	ends := map[string]int{}
	for _, c := range w.Columns {
		ends[c.Name] = milliseconds(float32(c.Ends))
	}
	if ends["backward"] != 70 || ends["all_reduce"] != 90 {
		t.Errorf("got %v", ends)
	}
}

func TestANameTakesTheRoleThatItsParentsShare(t *testing.T) {
	w := reduce(t, runs.Filter{}, ofRank(0, step(0, 0, 100),
		at("data_load", 0, 10), at("decode", 1, 9), at("resize", 2, 3), at("copy", 4, 5),
		at("forward", 10, 40), at("layer", 11, 20), at("copy", 21, 22), at("backward", 40, 90), at("layer", 41, 50))).Workers[0]
	roles := map[string]dialect.Role{}
	for _, c := range w.Columns {
		roles[c.Name] = c.Role
		if c.HoldsPasses != (c.Name == "step") {
			t.Errorf("%q: HoldsPasses is %v", c.Name, c.HoldsPasses)
		}
	}
	if roles["resize"] != dialect.RoleData || roles["layer"] != dialect.RoleForward || roles["copy"] != dialect.RoleWork {
		t.Errorf("got %v", roles)
	}
}

func TestPhasesIncludeNestedTime(t *testing.T) {
	spans := []recordtest.Span{at("train", 0, 100), step(0, 0, 100), at("backward", 10, 90), at("all_reduce", 70, 90), at("x (async)", 0, 50)}
	// The hook's own spans are no phases.
	spans = append(spans, at("steplens.work", 1, 2), at("steplens.idle", 100, 900))
	got := map[string]string{}
	for name, d := range reduce(t, runs.Filter{}, ofRank(0, spans...), ofRank(1, spans...)).Phases {
		got[name] = fmt.Sprint(d.Count, d.P50)
	}
	if want := map[string]string{"backward": "2 0.08", "all_reduce": "2 0.02", "x (async)": "2 0.05"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestLives(t *testing.T) {
	failed := step(1, 100, 900)
	failed.Error = "context canceled"
	for name, c := range map[string]struct {
		spans []recordtest.Span
		want  string
	}{
		"numbers as text": {[]recordtest.Span{at("step", 0, 9, "dl.iteration", "4"), at("step", 10, 19, "dl.iteration", 5.0)}, "[4 5]"},
		"no numbers":      {[]recordtest.Span{at("step", 0, 9), at("step", 10, 19)}, "counted [0 1]"},
		"absurd numbers": {
			[]recordtest.Span{step(math.MaxInt64, 0, 9), step(-4, 10, 19), at("step", 20, 29, "dl.iteration", true)}, "counted [0 1 2]",
		},
		"numbered by epoch": {
			[]recordtest.Span{step(0, 0, 9), step(1, 10, 19), at("evaluate", 20, 5000), step(0, 5000, 5009)}, "counted [0 1 2]",
		},
		"rolled back":            {[]recordtest.Span{step(0, 0, 9), step(1, 10, 19), step(2, 20, 29), step(1, 30, 39)}, "[0 1 2][1]"},
		"began again after idle": {[]recordtest.Span{step(0, 0, 9), step(1, 10, 19), step(0, 5000, 5009)}, "[0 1][0]"},
		"began again by loading": {[]recordtest.Span{step(0, 0, 9), step(1, 10, 19), at("load_checkpoint", 20, 29), step(0, 30, 39)}, "[0 1][0]"},
		"the last step failed":   {[]recordtest.Span{step(0, 0, 100), failed}, "[0]"},
		"an earlier step failed": {[]recordtest.Span{failed, step(2, 900, 1000)}, "[1 2]"},
	} {
		got := ""
		for _, w := range reduce(t, runs.Filter{}, ofRank(0, c.spans...)).Workers {
			if w.Counted {
				got += "counted "
			}
			got += fmt.Sprint(numbers(w))
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestRanksOnSpans(t *testing.T) {
	resource := attributes{"run.id": "r"}
	table := reduce(t, runs.Filter{}, recordtest.Spans(resource,
		at("step", 0, 100, "dl.rank", 1), at("step", 0, 100, "dl.rank", 0), at("forward", 0, 30, "dl.rank", 0), at("forward", 0, 70, "dl.rank", 1)))
	if len(table.Workers) != 2 || table.Workers[1].Rank != 1 || columns(table.Workers[1])["forward"][0] != 70 {
		t.Errorf("got %+v", table.Workers)
	}
	table = reduce(t, runs.Filter{}, recordtest.Spans(resource, step(0, 0, 100), step(0, 1, 101), step(0, 2, 99)))
	if table.LeftOut.Overlapping != 2 || len(table.Workers[0].Steps) != 1 {
		t.Errorf("without ranks: got %+v", table)
	}
}

func TestPlace(t *testing.T) {
	const u = unknown.Int
	for _, c := range []struct {
		resource attributes
		want     steps.Place
	}{
		{attributes{}, steps.Place{Stage: u, Stages: u, Pipeline: u, TensorGroup: u}},
		{attributes{"dl.pipeline_parallel.size": 2, "dl.tensor_parallel.size": "2"}, steps.Place{Stage: 1, Stages: 2, Pipeline: 2, TensorGroup: 12}},
		{
			attributes{"dl.pipeline_parallel.size": 2, "dl.pipeline_parallel.rank": 0, "dl.data_parallel.rank": 3, "dl.tensor_parallel.rank": 1},
			steps.Place{Stage: 0, Stages: 2, Pipeline: 3, TensorGroup: 12},
		},
		{attributes{"dl.pipeline_parallel.size": 32, "dl.tensor_parallel.size": -1}, steps.Place{Stage: u, Stages: 32, Pipeline: u, TensorGroup: u}},
		{attributes{"dl.pipeline_parallel.size": 0}, steps.Place{Stage: u, Stages: 0, Pipeline: u, TensorGroup: u}},
	} {
		c.resource["dl.rank"], c.resource["dl.world_size"] = 13, 16
		if got := reduce(t, runs.Filter{}, recordtest.Spans(c.resource, step(0, 0, 1))).Workers[0].Place; got != c.want {
			t.Errorf("%v: got %+v", c.resource, got)
		}
	}
}

func TestFilter(t *testing.T) {
	var spans []recordtest.Span
	for n := range 6 {
		spans = append(spans, step(n, 100*n, 100*n+90), at("forward", 100*n, 100*n+n+1))
	}
	requests := []record.Request{ofRank(0, spans...), ofRank(1, spans[:10]...)}
	after := func(ms int) time.Time { return recordtest.Epoch.Add(time.Duration(ms) * time.Millisecond) }
	for _, c := range []struct {
		filter   runs.Filter
		want     []int
		forwards int64
	}{
		{runs.Filter{Steps: &runs.Steps{2, 3}}, []int{3, 4}, 4},
		{runs.Filter{Since: after(350)}, []int{5, 6}, 3},
		{runs.Filter{Until: after(100)}, []int{1, 2}, 4},
		{runs.Filter{LatestStep: true}, []int{6}, 1},
		{runs.Filter{LatestStep: true, Until: after(250)}, []int{3}, 2},
	} {
		table := reduce(t, c.filter, requests...)
		w := table.Workers[slices.IndexFunc(table.Workers, func(w *steps.Worker) bool { return w.Rank == 0 })]
		if got := columns(w)["forward"]; !slices.Equal(got, c.want) ||
			table.Phases["forward"].Count != c.forwards || w.Steps[0].WarmUp != (c.want[0] == 1) {
			t.Errorf("%+v: got %v and %+v", c.filter, got, table.Phases["forward"])
		}
	}
	if table := reduce(t, runs.Filter{Steps: &runs.Steps{50, 60}}, requests...); table != nil {
		t.Errorf("a filter that leaves nothing gave %+v", table)
	}
}

// unscannable is a source that only answers Mentions.
type unscannable struct{ record.Source }

var errScanned = errors.New("scanned")

func (unscannable) Scan(context.Context, record.Query, func(*record.Block) error) error {
	return errScanned
}

func TestOnlyTrainingIsScanned(t *testing.T) {
	for _, c := range []struct {
		resource attributes
		name     string
		want     error
	}{
		{attributes{"run.id": "r"}, "llm_request", nil},
		{attributes{"run.id": "r"}, "evaluate", nil},
		{attributes{"run.id": "r"}, "step", errScanned},
		{attributes{"run.id": "r", "dl.rank": 0}, "checkpoint", errScanned},
		{attributes{"nemo.run.id": "r", "dl.rank": 3, "dl.world_size": 4}, "our.job", errScanned},
	} {
		table, err := reduceWith(t.Context(), unscannable{recordtest.Load(recordtest.Spans(c.resource, at(c.name, 0, 1)))}, runs.Filter{})
		if table != nil || !errors.Is(err, c.want) {
			t.Errorf("%v with %s: got %v, %v", c.resource, c.name, table, err)
		}
	}
}

func TestFloodOfNames(t *testing.T) {
	const count, perStep = 20_000, 100
	var spans []recordtest.Span
	for i := range count {
		spans = append(spans, at(fmt.Sprint("request-", i), i, i+1))
	}
	for n := range count / perStep {
		spans = append(spans, step(n, n*perStep, (n+1)*perStep))
	}
	table := reduce(t, runs.Filter{}, ofRank(0, spans...))
	w, total := table.Workers[0], 0
	for _, c := range columns(w) {
		for _, ms := range c {
			total += ms
		}
	}
	if len(w.Steps) != count/perStep || len(w.Columns) > 70 || len(table.Phases) != 200 || table.LeftOut.Unnamed < count-4096 || total != count {
		t.Errorf("%d steps, %d columns with %d ms, %d phases, %+v", len(w.Steps), len(w.Columns), total, len(table.Phases), table.LeftOut)
	}
}

func TestSignals(t *testing.T) {
	w := reduce(t, runs.Filter{}, ofRank(0,
		at("step", 0, 9, "dl.loss", 2.5, "dl.tokens", 100), at("step", 10, 19, "dl.loss", math.NaN()), at("step", 20, 29, "dl.loss", "text"),
		at("step", 30, 39), at("train_step", 31, 38, "dl.loss", "0.5"), at("forward", 32, 33, "dl.tokens", 7))).Workers[0]
	if got := fmt.Sprint(w.Signals); got != "map[loss:[2.5 +Inf NaN 0.5] tokens:[100 NaN NaN NaN]]" {
		t.Errorf("got %s", got)
	}
}
