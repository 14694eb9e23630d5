package serving

import (
	"context"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

func (r *Request) end(at time.Time, err *error, recovered any) {
	if recovered != nil {
		defer panic(recovered)
	}
	r.mu.Lock()
	alreadyEnded := r.ended
	r.ended = true // no other call changes the state from here on, so it needs no lock
	r.mu.Unlock()
	if alreadyEnded {
		return
	}
	r.settle(err, recovered)
	if at.IsZero() {
		at = time.Now()
	}
	at = onWallClock(latest(at, r.arrival), r.arrival)
	if r.span.IsRecording() {
		r.writeSpan(at)
	}
	r.span.End(trace.WithTimestamp(at))
	r.recordMetrics(at)
}

// settle decides whether the request failed, or its client left.
func (r *Request) settle(err *error, recovered any) {
	s := &r.state
	aborted := recovered == http.ErrAbortHandler //nolint:errorlint // as net/http compares it
	switch {
	case aborted && instrument.Is(r.ctx.Err(), context.Canceled):
		s.cancelled = true // a reverse proxy aborts like this when its client leaves
	case s.failure != nil: // the failure that Fail gave is kept
	case aborted:
		s.fail("aborted", "the handler broke the response off")
	case recovered != nil:
		s.failure = new(instrument.PanicFailure(recovered))
	case err == nil || *err == nil:
	case instrument.Is(*err, context.Canceled):
		s.cancelled = true
	default:
		s.failure = new(instrument.ErrorFailure(*err))
	}
}

func (r *Request) writeSpan(end time.Time) {
	s := &r.state
	attrs := append(make(attributes, 0, 24), s.params.identity()...)
	attrs.text(steplens.GenAIRequestID, s.params.ID)
	attrs.count(steplens.GenAIRequestN, count{s.params.N, s.params.N > 0})
	attrs.count(steplens.GenAIRequestChoiceCount, count{s.params.N, s.params.N > 1}) // the conventions' name for it
	attrs.count(steplens.GenAIRequestMaxTokens, count{s.params.MaxTokens, s.params.MaxTokens > 0})
	attrs.count(steplens.GenAIRequestTopK, count{s.params.TopK, s.params.TopK > 0})
	attrs.number(steplens.GenAIRequestTemperature, s.params.Temperature)
	attrs.number(steplens.GenAIRequestTopP, s.params.TopP)

	// TensorRT-LLM has the older names of the token counts.
	attrs.count(steplens.GenAIUsageInputTokens, s.inputTokens)
	attrs.count(steplens.GenAIUsagePromptTokens, s.inputTokens)
	attrs.count(steplens.GenAIUsageOutputTokens, s.totalOutputTokens())
	attrs.count(steplens.GenAIUsageCompletionTokens, s.totalOutputTokens())
	if reasons := s.finishReasons(); reasons != nil {
		attrs = append(attrs, steplens.GenAIResponseFinishReasons.StringSlice(reasons))
	}

	// As in TensorRT-LLM, e2e runs to the last token. A router that saw none may
	// have handed the request on before generation began.
	first, last := s.outputs()
	if last.IsZero() && !r.routed || s.failure != nil {
		last = end
	}
	attrs.latency(steplens.GenAILatencyE2E, r.arrival, last)
	attrs.latency(steplens.GenAILatencyTimeToFirstToken, r.arrival, first)
	attrs.latency(steplens.GenAILatencyTimeInQueue, r.arrival, s.scheduled)
	if tpot, known := s.timePerOutputToken(); known {
		attrs = append(attrs, steplens.GenAILatencyTimePerOutputToken.Float64(tpot.Seconds()))
	}
	if attrs.latency(steplens.GenAILatencyKVCacheTransferTime, s.kvStart, s.kvEnd) {
		r.span.AddEvent("kv_cache_transfer_start", trace.WithTimestamp(onWallClock(s.kvStart, r.arrival)))
		r.span.AddEvent("kv_cache_transfer_end", trace.WithTimestamp(onWallClock(s.kvEnd, r.arrival)))
	}
	r.span.SetAttributes(attrs...)
	if s.failure != nil {
		s.failure.Record(r.span)
	}
}

func (r *Request) recordMetrics(end time.Time) {
	s, m := &r.state, &steplens.InferenceMetrics
	if !m.RequestDuration.Enabled(r.ctx) {
		return
	}
	attrs := slices.Clip(s.params.identity())
	if s.failure != nil {
		m.RequestDuration.Record(r.ctx, end.Sub(r.arrival), append(attrs, semconv.ErrorTypeKey.String(s.failure.Type))...)
		return
	}
	m.RequestDuration.Record(r.ctx, end.Sub(r.arrival), attrs...)
	first, _ := s.outputs()
	if ttft, known := between(r.arrival, first); known {
		m.TimeToFirstToken.Record(r.ctx, ttft, attrs...)
	}
	if tpot, known := s.timePerOutputToken(); known {
		m.TimePerOutputToken.Record(r.ctx, tpot, attrs...)
	}
	if input := s.inputTokens; input.known {
		m.TokenUsage.Record(r.ctx, input.n, append(attrs, steplens.GenAITokenType.String("input"))...)
	}
	if output := s.totalOutputTokens(); output.known {
		m.TokenUsage.Record(r.ctx, output.n, append(attrs, steplens.GenAITokenType.String("output"))...)
	}
}

// identity returns the attributes that spans and metrics share.
func (p *Params) identity() (attrs attributes) {
	attrs.text(steplens.GenAIOperationName, p.Operation)
	attrs.text(steplens.GenAIProviderName, p.Provider)
	attrs.text(steplens.GenAIRequestModel, p.Model)
	return attrs
}

// between returns the time from one instant to another. It is unknown if either
// is, or if they are out of order.
func between(from, to time.Time) (_ time.Duration, known bool) {
	return to.Sub(from), !from.IsZero() && !to.IsZero() && !to.Before(from)
}

// attributes collects the values that are known.
type attributes []attribute.KeyValue

func (a *attributes) text(key attribute.Key, value string) {
	if value != "" {
		*a = append(*a, key.String(value))
	}
}

func (a *attributes) count(key attribute.Key, c count) {
	if c.known {
		*a = append(*a, key.Int(c.n))
	}
}

func (a *attributes) number(key attribute.Key, value *float64) {
	if value != nil {
		*a = append(*a, key.Float64(*value))
	}
}

func (a *attributes) latency(key attribute.Key, from, to time.Time) (known bool) {
	d, known := between(from, to)
	if known {
		*a = append(*a, key.Float64(d.Seconds()))
	}
	return known
}
