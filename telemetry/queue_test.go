package telemetry_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/steplens/steplens/internal/instrument/spantest"
	"github.com/steplens/steplens/telemetry"
)

// These tests run on a fake clock, which moves only while all goroutines wait.

func TestSpansGoOutWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m memory
		setup(t, m.options()...)
		emit(512)
		pass(0)
		full := len(m.spans.take())
		emit(3)
		pass(time.Second)
		if rest := len(m.spans.take()); full != 512 || rest != 3 {
			t.Errorf("%d spans at once and %d a second later, want 512 and 3", full, rest)
		}
	})
}

func TestStalledExporterNeverBlocks(t *testing.T) {
	setenv(t, "OTEL_BSP_MAX_QUEUE_SIZE=100")
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		m := memory{before: func(context.Context) error { <-release; return errors.New("too late") }} // deaf to its context
		reader := sdkmetric.NewManualReader()
		tel := setup(t, m.options(telemetry.WithMetricReader(reader))...)

		took := func(fn func()) time.Duration { began := time.Now(); fn(); return time.Since(began) }
		if d := took(func() { emit(100); pass(0); emit(900) }); d != 0 || tel.Dropped().Spans != 900 {
			t.Errorf("the spans took %v, and %d were dropped; want 0s and 900", d, tel.Dropped().Spans)
		}
		var metric int64
		for _, point := range spantest.Collect(t, reader)["steplens.telemetry.dropped"].Data.(metricdata.Sum[int64]).DataPoints {
			metric += point.Value
		}
		if metric != 900 {
			t.Errorf("the metric has %d drops", metric)
		}

		soon, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for i, c := range []struct {
			call func(context.Context) error
			ctx  context.Context
			want time.Duration
		}{
			{tel.Flush, soon, time.Second},
			{tel.Flush, t.Context(), 5 * time.Second},
			{tel.Shutdown, t.Context(), 5 * time.Second},
			{tel.Shutdown, t.Context(), 0},
		} {
			var err error
			if d := took(func() { err = c.call(c.ctx) }); d != c.want || !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("call %d took %v, want %v; error %v", i, d, c.want, err)
			}
		}
		release <- struct{}{}
		pass(0)
		if drops := tel.Dropped(); drops != (telemetry.Drops{Spans: 1000}) {
			t.Errorf("dropped %+v, want all 1000 spans, once", drops)
		}
	})
}

func TestOneWarningForEachOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		m := memory{before: func(context.Context) error {
			if down.Load() {
				panic("a bug in the exporter")
			}
			return nil
		}}
		tel := setup(t, m.options()...)
		for _, state := range []bool{true, true, true, false, true} {
			down.Store(state)
			emit(2)
			pass(time.Second)
		}
		got := warnings.take()
		if len(got) != 2 || !strings.Contains(got[0].Error(), "a bug in the exporter") || tel.Dropped().Spans != 8 || len(m.spans.take()) != 2 {
			t.Errorf("warnings %v, drops %+v", got, tel.Dropped())
		}
	})
}
