package telemetry_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
	"github.com/steplens/steplens/rollout"
	"github.com/steplens/steplens/telemetry"
)

// pass lets that much of the fake clock's time go by, and its work be done.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestOpenSpansAreReportedEveryTenSeconds(t *testing.T) {
	// The reports must not wait for the queues' delays.
	setenv(t, "OTEL_BSP_SCHEDULE_DELAY=3600000 OTEL_BLRP_SCHEDULE_DELAY=3600000")
	synctest.Test(t, func(t *testing.T) {
		var m memory
		setup(t, m.options(telemetry.WithSpanGroups("per_step"))...)
		step, stepSpan := steplens.Start(t.Context(), steplens.Step, "step", steplens.DLIteration.Int(7))
		emit(1)
		pass(3 * time.Second)
		began := time.Now()
		load, loadSpan := steplens.Start(step, steplens.Step, "data_load")

		expect := func(after time.Duration, want ...context.Context) {
			t.Helper()
			pass(after)
			records := m.logs.take()
			if len(records) != len(want) {
				t.Fatalf("%d reports, want %d", len(records), len(want))
			}
			for i, record := range records {
				sc := trace.SpanContextFromContext(want[i])
				if record.EventName() != "steplens.span.open" || record.TraceID() != sc.TraceID() || record.SpanID() != sc.SpanID() {
					t.Errorf("event %q of span %s, want %s", record.EventName(), record.SpanID(), sc.SpanID())
				}
				if want[i] == load {
					spantest.Equal(t, attributesOf(record), spantest.Values{
						"steplens.span.name": "data_load", "steplens.span.start_unix_nano": began.UnixNano(), "dl.iteration": int64(7),
						"steplens.span.parent_id": trace.SpanContextFromContext(step).SpanID().String(),
					})
				}
			}
		}
		expect(6900 * time.Millisecond)
		expect(200*time.Millisecond, step)
		if n := len(m.spans.take()); n != 1 {
			t.Errorf("%d ended spans went out with the report, want 1", n)
		}
		expect(3*time.Second, load)
		expect(10*time.Second, step, load)
		loadSpan.End(nil)
		expect(10*time.Second, step)
		stepSpan.End(nil)
		expect(time.Minute)
	})
}

func TestEveryStuckRolloutGetsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m memory
		setup(t, m.options()...)
		const stuck = 1500 // more than one scan reports
		for range stuck {
			rollout.StartStage(rollout.Join(t.Context(), "17"), rollout.Sandbox)
		}
		pass(12 * time.Second)
		seen := map[trace.SpanID]bool{}
		records := m.logs.take()
		for _, record := range records {
			seen[record.SpanID()] = true
		}
		if len(seen) != stuck || len(records) != stuck {
			t.Fatalf("%d reports of %d spans, want %d", len(records), len(seen), stuck)
		}
		spantest.Has(t, attributesOf(records[0]), spantest.Values{"steplens.rollout.id": "17", "steplens.rollout.stage": "sandbox"})
	})
}
