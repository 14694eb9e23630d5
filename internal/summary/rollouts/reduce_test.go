package rollouts_test

// What the table holds for each producer is tested through the report, in internal/analysis/rollouts.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func reduce(ctx context.Context, spans ...recordtest.Span) (*rollouts.Table, error) {
	store := recordtest.Load(recordtest.Spans(recordtest.Attributes{"run.id": "job"}, spans...))
	run, err := runs.Find(ctx, store, dialect.Builtin(), "job")
	if err != nil {
		return nil, err
	}
	return rollouts.Reduce(ctx, store, run, dialect.Builtin(), runs.Filter{})
}

func TestCause(t *testing.T) {
	for message, want := range map[string]string{
		"answered 503 for sample 7":                    "answered # for sample #",
		"request 3fa85f64-5717-4562-b3fc-2c963f66afa6": "request #-#-#-#-#",
		"dead actor at 0x7f3a2b on gpu12":              "dead actor at # on gpu#",
		"échec: 超时 after 1.5s":                         "échec: 超时 after #.#s",
	} {
		if got := rollouts.Cause(message); got != want {
			t.Errorf("Cause(%q) = %q, want %q", message, got, want)
		}
	}
}

func TestIDsMatchAcrossTypes(t *testing.T) {
	var spans []recordtest.Span
	for i, id := range []any{7, "7", 7.0, "07", "261167324974947087558756405882282382411"} {
		spans = append(spans, recordtest.Span{Trace: 1, ID: uint64(i + 1), Name: "generation", Attributes: recordtest.Attributes{"steplens.rollout.id": id}})
	}
	table, err := reduce(t.Context(), spans...)
	if err != nil {
		t.Fatal(err)
	}
	turns := map[string]int32{}
	for _, attempt := range table.Attempts {
		turns[table.Text(attempt.ID)] += attempt.Turns
	}
	if got := fmt.Sprint(turns); got != "map[07:1 261167324974947087558756405882282382411:1 7:3]" || len(table.Attempts) != 3 {
		t.Errorf("%d attempts, with turns %s", len(table.Attempts), got)
	}
}

func TestNamesThatHoldIDsArePooledUnlessTheyAreRenamed(t *testing.T) {
	for format, wantPooled := range map[string]bool{"%d.session": false, "tool.%d": true} {
		var spans []recordtest.Span
		for i := range uint64(1500) {
			spans = append(spans, recordtest.Span{
				Trace: i + 1, ID: 1, Name: fmt.Sprintf(format, i), Attributes: recordtest.Attributes{"steplens.rollout.id": int(i)},
			})
		}
		table, err := reduce(t.Context(), spans...)
		if err != nil {
			t.Fatal(err)
		}
		pooled := slices.ContainsFunc(table.Stages, func(s rollouts.Stage) bool { return s.Name == rollouts.OtherStages })
		if pooled != wantPooled {
			t.Errorf("names like %q give %d stages, and pooled is %v", format, len(table.Stages), pooled)
		}
	}
}

func TestANegativeStepOrCountIsUnknown(t *testing.T) {
	for given, want := range map[int]int32{0: 0, 3: 3, -1: unknown.Int, -7: unknown.Int} {
		table, err := reduce(t.Context(), recordtest.Span{Trace: 1, ID: 1, Name: "generation", Attributes: recordtest.Attributes{
			"steplens.rollout.id": 1, "steplens.rollout.step": given, "steplens.rollout.model_step": given, "gen_ai.usage.output_tokens": given,
		}})
		if err != nil {
			t.Fatal(err)
		}
		if a := table.Attempts[0]; a.Step != want || a.ModelStep != want || a.OutputTokens != want || table.Mistyped != 0 {
			t.Errorf("%d gave %+v", given, a)
		}
	}
}

func TestDeepChainOfUnnamedSpansWithEndlessNames(t *testing.T) {
	const depth = 20_000
	spans := []recordtest.Span{{Trace: 1, ID: 1, Name: "rollout", End: time.Second, Attributes: recordtest.Attributes{"steplens.rollout.id": 1}}}
	for id := uint64(2); id <= depth; id++ {
		spans = append(spans, recordtest.Span{Trace: 1, ID: id, Parent: id - 1, Name: fmt.Sprint("call ", id), End: time.Second})
	}
	table, err := reduce(t.Context(), spans...)
	if err != nil {
		t.Fatal(err)
	}
	count, self := int32(0), float32(0)
	for _, v := range table.Attempts[0].Visits {
		count, self = count+v.Spans, self+v.Self
	}
	if count != depth || self != 1 || len(table.Stages) != 1001 {
		t.Errorf("%d spans of %d stages, with %v s of self time", count, len(table.Stages), self)
	}
}

func TestCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := reduce(ctx, recordtest.Span{Attributes: recordtest.Attributes{"steplens.rollout.id": 1}}); !errors.Is(err, context.Canceled) {
		t.Errorf("error %v", err)
	}
}
