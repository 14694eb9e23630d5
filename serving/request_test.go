package serving

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func fromCaller() context.Context {
	return steplens.ExtractMap(context.Background(), map[string]string{"traceparent": traceparent, "tracestate": "a=1"})
}

// arrival is when the requests of these tests arrive, and ms gives later times.
var arrival = time.Now().Add(-time.Minute)

func ms(n int) time.Time { return arrival.Add(time.Duration(n) * time.Millisecond) }

func TestOneSpanForSeveralSequences(t *testing.T) {
	spans := spantest.Record(t)
	_, r := StartAt(fromCaller(), arrival)
	temperature := 0.0
	r.Describe(Params{ID: "r1", Model: "llama", Operation: "chat", Provider: "acme", N: 2, MaxTokens: 64, TopK: 40, Temperature: &temperature, TopP: new(0.9)})
	temperature = 1
	r.SetInputTokens(100)
	r.KVTransfer(ms(10), ms(35))
	r.Scheduled(ms(50))
	r.Scheduled(ms(400)) // after a preemption
	r.Output(ms(250), 1, 1)
	r.Output(ms(125), 0, 1)
	r.Output(ms(500), 0, 20)
	r.Finish(0, "stop")
	r.Output(ms(750), 1, 4)
	r.Finish(1, "length")
	r.EndAt(ms(800), nil)
	r.End(nil)

	span := spans.One("llm_request")
	spantest.Equal(t, span.Attributes(), spantest.Values{
		"gen_ai.operation.name": "chat", "gen_ai.provider.name": "acme", "gen_ai.request.model": "llama",
		"gen_ai.request.id": "r1", "gen_ai.request.choice.count": int64(2), "gen_ai.request.n": int64(2), "gen_ai.request.max_tokens": int64(64),
		"gen_ai.request.top_k": int64(40), "gen_ai.request.temperature": 0.0, "gen_ai.request.top_p": 0.9,
		"gen_ai.usage.input_tokens": int64(100), "gen_ai.usage.prompt_tokens": int64(100),
		"gen_ai.usage.output_tokens": int64(26), "gen_ai.usage.completion_tokens": int64(26),
		"gen_ai.response.finish_reasons":        []string{"stop", "length"},
		"gen_ai.latency.time_in_queue":          0.05,
		"gen_ai.latency.kv_cache_transfer_time": 0.025,
		"gen_ai.latency.time_to_first_token":    0.125,
		"gen_ai.latency.e2e":                    0.75,
		"gen_ai.latency.time_per_output_token":  0.125, // the second sequence: 500 ms for 4 more tokens
	})
	if span.SpanKind() != trace.SpanKindServer || span.Parent().SpanID().String() != "b7ad6b7169203331" {
		t.Errorf("kind %v, parent %v", span.SpanKind(), span.Parent().SpanID())
	}
	// What is exported is the wall clock's reading.
	sinceStart := func(at time.Time) time.Duration { return time.Duration(at.UnixNano() - span.StartTime().UnixNano()) }
	events := span.Events()
	if len(events) != 2 || events[0].Name != "kv_cache_transfer_start" || sinceStart(events[0].Time) != 10*time.Millisecond ||
		events[1].Name != "kv_cache_transfer_end" || sinceStart(events[1].Time) != 35*time.Millisecond ||
		sinceStart(span.EndTime()) != 800*time.Millisecond {
		t.Errorf("from %v to %v, with events %v", span.StartTime(), span.EndTime(), events)
	}
}

func TestUnknownsAreLeftOut(t *testing.T) {
	const (
		tpot    = "gen_ai.latency.time_per_output_token"
		ttft    = "gen_ai.latency.time_to_first_token"
		tokens  = "gen_ai.usage.output_tokens"
		reasons = "gen_ai.response.finish_reasons"
	)
	chunks := func(r *Request, index int) {
		r.Output(ms(250), index, 0)
		r.Output(ms(750), index, 0)
	}
	for name, c := range map[string]struct {
		tell func(*Request)
		want spantest.Values
	}{
		"nothing": {func(*Request) {}, spantest.Values{"gen_ai.latency.e2e": 1.0, ttft: nil, tokens: nil, reasons: nil,
			"gen_ai.latency.time_in_queue": nil, "gen_ai.usage.input_tokens": nil, "gen_ai.request.temperature": nil}},
		"one token":        {func(r *Request) { r.Output(ms(250), 0, 1) }, spantest.Values{ttft: 0.25, tokens: int64(1), tpot: nil}},
		"all at once":      {func(r *Request) { r.Output(ms(250), 0, 9) }, spantest.Values{tokens: int64(9), tpot: nil}},
		"no tokens":        {func(r *Request) { r.SetOutputTokens(0) }, spantest.Values{tokens: int64(0), tpot: nil}},
		"uncounted chunks": {func(r *Request) { chunks(r, 0) }, spantest.Values{ttft: 0.25, tokens: nil, tpot: nil}},
		"chunks and usage": {func(r *Request) { chunks(r, 0); r.SetOutputTokens(5) }, spantest.Values{tokens: int64(5), tpot: 0.125}},
		"usage of two": {func(r *Request) { chunks(r, 0); chunks(r, 1); r.SetOutputTokens(10); r.Finish(1, "stop") },
			spantest.Values{tokens: int64(10), tpot: nil, reasons: []string{"not_finished", "stop"}}},
		"times out of order": {func(r *Request) { r.Scheduled(ms(-5)); r.KVTransfer(ms(9), ms(3)); r.Output(time.Time{}, 0, 1) },
			spantest.Values{"gen_ai.latency.time_in_queue": nil, "gen_ai.latency.kv_cache_transfer_time": nil, ttft: nil}},
		"wild indexes": {func(r *Request) { r.Output(ms(1), -1, 1); r.Finish(1<<30, "stop") }, spantest.Values{ttft: nil, reasons: nil}},
	} {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			_, r := StartAt(t.Context(), arrival)
			c.tell(r)
			r.EndAt(ms(1000), nil)
			spantest.Has(t, spans.One("llm_request").Attributes(), c.want)
		})
	}
}

func TestHowARequestEnds(t *testing.T) {
	for name, c := range map[string]struct {
		run  func(*Request) error
		want spantest.Values
	}{
		"error":     {func(*Request) error { return errors.New("no memory") }, spantest.Values{"error.type": "*errors.errorString"}},
		"fail":      {func(r *Request) error { r.Fail("overloaded", "busy"); return errors.New("x") }, spantest.Values{"error.type": "overloaded"}},
		"panic":     {func(*Request) error { panic("bug") }, spantest.Values{"error.type": "panic"}},
		"cancelled": {func(*Request) error { return context.Canceled }, spantest.Values{"error.type": nil, "gen_ai.response.finish_reasons": []string{"cancelled"}}},
	} {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			recovered := spantest.Panic(func() {
				var err error
				_, r := Start(t.Context())
				defer r.End(&err)
				err = c.run(r)
			})
			span := spans.One("llm_request")
			spantest.Has(t, span.Attributes(), c.want)
			if (recovered == "bug") != (name == "panic") || (span.Status().Code == codes.Error) != (c.want["error.type"] != nil) {
				t.Errorf("recovered %v, status %v", recovered, span.Status())
			}
		})
	}
}

func TestSequencesOnManyGoroutines(t *testing.T) {
	spans := spantest.Record(t)
	_, r := Start(t.Context())
	var sequences, late sync.WaitGroup
	for index := range 8 {
		sequences.Go(func() {
			for range 100 {
				r.Output(time.Now(), index, 1)
			}
		})
	}
	sequences.Wait()
	late.Go(func() { r.Finish(0, "stop") })
	late.Go(func() { r.End(nil) })
	r.End(nil)
	late.Wait()
	spantest.Has(t, spans.One("llm_request").Attributes(), spantest.Values{"gen_ai.usage.output_tokens": int64(800)})
}

func TestEngineClockIsPlacedOnTheWallClock(t *testing.T) {
	spans := spantest.Record(t)
	synctest.Test(t, func(t *testing.T) {
		const uptime = 72 * time.Hour
		began := time.Now()
		clock := NewClock(uptime)
		time.Sleep(5 * time.Second)

		_, r := StartAt(t.Context(), clock.Time(uptime+time.Second))
		r.Scheduled(clock.Time(0))
		r.Output(clock.Time(uptime+1500*time.Millisecond), 0, 1)
		r.EndAt(clock.Time(uptime+2*time.Second), nil)

		span := spans.One("llm_request")
		if span.StartTime().Sub(began) != time.Second || span.EndTime().Sub(began) != 2*time.Second {
			t.Errorf("from %v to %v; the clock was read at %v", span.StartTime(), span.EndTime(), began)
		}
		spantest.Has(t, span.Attributes(), spantest.Values{"gen_ai.latency.time_to_first_token": 0.5, "gen_ai.latency.time_in_queue": nil})
	})
}

func TestMetricsNeedNoSpans(t *testing.T) {
	collect := spantest.RecordMetrics(t)
	_, r := StartAt(t.Context(), arrival)
	r.Describe(Params{Model: "llama", ID: "r1"})
	r.SetInputTokens(100)
	r.Output(ms(250), 0, 1)
	r.Output(ms(750), 0, 4)
	r.EndAt(ms(1000), nil)
	_, r = StartAt(t.Context(), arrival)
	r.Fail("timeout", "")
	r.EndAt(ms(9000), nil)

	got := map[string]float64{}
	for name, m := range collect() {
		for _, point := range m.Data.(metricdata.Histogram[float64]).DataPoints {
			for _, kv := range point.Attributes.ToSlice() {
				got[name+" "+kv.Value.AsString()] += point.Sum
			}
		}
	}
	want := map[string]float64{
		"gen_ai.server.request.duration llama": 1, "gen_ai.server.request.duration timeout": 9,
		"gen_ai.server.time_to_first_token llama": 0.25, "gen_ai.server.time_per_output_token llama": 0.125,
		"gen_ai.client.token.usage input": 100, "gen_ai.client.token.usage output": 5, "gen_ai.client.token.usage llama": 105,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestOffAllocatesNothing(t *testing.T) {
	ctx := t.Context()
	allocs := testing.AllocsPerRun(10, func() {
		ctx, r := Start(ctx)
		defer r.End(nil)
		FromContext(ctx).Describe(Params{Model: "llama"})
		r.Output(arrival, 0, 1)
		r.SetAttributes(steplens.GenAIResponseID.String("x"))
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want 0", allocs)
	}
}

func TestOneWarningWhileTracingIsOff(t *testing.T) {
	for name, c := range map[string]struct {
		setUp func(*testing.T)
		ctx   context.Context
		want  int
	}{
		"group off":  {func(*testing.T) {}, fromCaller(), 1},
		"no SDK":     {func(t *testing.T) { spantest.SetGroups(t, "request") }, fromCaller(), 1},
		"no context": {func(*testing.T) {}, context.Background(), 0},
		"tracing on": {func(t *testing.T) { spantest.Record(t) }, fromCaller(), 0},
		"not sampled": {func(t *testing.T) { spantest.Record(t) },
			steplens.ExtractMap(context.Background(), map[string]string{"traceparent": strings.TrimSuffix(traceparent, "1") + "0"}), 0},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			defer slog.SetDefault(slog.Default())
			slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
			untracedWarning = sync.Once{}
			c.setUp(t)
			for range 3 {
				_, r := Start(c.ctx)
				r.End(nil)
			}
			if got := strings.Count(log.String(), "STEPLENS_ENABLED"); got != c.want {
				t.Errorf("%d warnings, want %d:\n%s", got, c.want, &log)
			}
		})
	}
}

func TestHiddenTokensTakeNoPartInThePace(t *testing.T) {
	for hidden, want := range map[int]any{0: 0.05, 8: 0.25, 10: nil, 99: nil} {
		spans := spantest.Record(t)
		_, r := StartAt(context.Background(), arrival)
		r.Output(ms(250), 0, 0)
		r.Output(ms(750), 0, 0)
		r.SetOutputTokens(11)
		r.SetHiddenTokens(hidden)
		r.End(nil)
		spantest.Has(t, spans.One("llm_request").Attributes(), spantest.Values{"gen_ai.latency.time_per_output_token": want, "gen_ai.usage.output_tokens": int64(11)})
	}
}
