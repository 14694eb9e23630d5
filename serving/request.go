// Package serving traces inference requests: one server span named llm_request
// for each, however many sequences it has, with the attributes and events of
// TensorRT-LLM and of the GenAI conventions.
//
//	ctx, req := serving.Start(ctx)
//	defer req.End(&err)
//	req.Describe(serving.Params{Model: "llama", MaxTokens: 256})
//	req.Scheduled(time.Now())
//	req.Output(time.Now(), 0, 1) // for each token
//	req.Finish(0, "stop")
//
// Latencies are differences of monotonic readings, so pass times as [time.Now]
// or a [Clock] gives them. What a request is never told is left out of its span,
// and is not recorded as zero. The attributes gen_ai.latency.* hold, in seconds:
//
//   - time_in_queue: from arrival to the first [Request.Scheduled].
//   - time_to_first_token: from arrival to the first [Request.Output].
//   - e2e: from arrival to the last output; to the end if there was none, or on a failure.
//   - time_per_output_token: for each token after the first, of the sequence that ended last.
//   - kv_cache_transfer_time: between the two times of [Request.KVTransfer].
//
// An HTTP server can leave starting and ending to [Middleware]. A router of
// prefill and decode servers calls [StartRoute]. Set either up with the option
// [github.com/steplens/steplens/telemetry.AsService].
//
// The spans are in the group [steplens.Request], which the preset "default"
// has. Each request is also recorded in [steplens.InferenceMetrics].
package serving

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

// maxSequences bounds what a request holds when its indexes come from outside.
// OpenAI's API allows 128.
const maxSequences = 1024

// A Request is one inference request in progress. Its methods are safe for
// concurrent use, and do nothing once it has ended. The nil Request, which is
// returned while telemetry is off, does nothing.
type Request struct {
	ctx     context.Context
	span    trace.Span
	arrival time.Time
	routed  bool // it is a Route

	mu    sync.Mutex
	ended bool
	state state
}

// Params are a request's settings. A zero or nil field is unknown.
type Params struct {
	ID        string // unique in this server
	Model     string
	Operation string // "chat", "text_completion" or "embeddings"
	Provider  string

	N, MaxTokens, TopK int // N is the number of sequences to return
	Temperature, TopP  *float64
}

type requestKey struct{}

// Start begins a request that arrives now, as a child of the span in ctx. The
// caller must end it. Under [Middleware], use [FromContext] instead.
//
// The first time that a caller's trace context arrives while tracing is off,
// Start logs a warning with package slog.
func Start(ctx context.Context) (context.Context, *Request) { return StartAt(ctx, time.Time{}) }

// StartAt is [Start] for a request that arrived earlier, or that is written
// after the fact. The zero time is now.
func StartAt(ctx context.Context, arrival time.Time) (context.Context, *Request) {
	return start(ctx, "llm_request", arrival)
}

func start(ctx context.Context, name string, arrival time.Time) (context.Context, *Request) {
	caller := trace.SpanContextFromContext(ctx)
	traced := steplens.Request.Enabled()
	if !traced {
		warnUntraced(ctx, caller)
		if !steplens.InferenceMetrics.RequestDuration.Enabled(ctx) {
			return ctx, nil
		}
	}
	r := &Request{span: noop.Span{}, arrival: time.Now()}
	if !arrival.IsZero() {
		// The wall clock may have been set since arrival was read.
		r.arrival = onWallClock(arrival, r.arrival)
	}
	if traced {
		ctx, r.span = instrument.Tracer().Start(ctx, name, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(r.arrival))
		// Without an SDK, the API hands the caller's own span back.
		if r.span.SpanContext().SpanID() == caller.SpanID() {
			warnUntraced(ctx, caller)
		}
	}
	r.ctx = context.WithValue(ctx, requestKey{}, r)
	return r.ctx, r
}

var untracedWarning sync.Once

func warnUntraced(ctx context.Context, caller trace.SpanContext) {
	if caller.IsValid() && caller.IsRemote() {
		untracedWarning.Do(func() {
			slog.WarnContext(ctx, "steplens: a request came with trace context, but tracing is off in this process; "+
				"set STEPLENS_ENABLED=1, with span groups that include request")
		})
	}
}

// FromContext returns the request that ctx belongs to, or the nil Request.
func FromContext(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// Describe gives the request's settings, in place of any given before.
func (r *Request) Describe(params Params) {
	r.update(func(s *state) {
		// The caller may reuse what the pointers point to.
		if params.Temperature != nil {
			params.Temperature = new(*params.Temperature)
		}
		if params.TopP != nil {
			params.TopP = new(*params.TopP)
		}
		s.params = params
	})
}

// Scheduled says when the request left the queue. Only the earliest time
// counts, so it may be called for each sequence, and after a preemption.
func (r *Request) Scheduled(at time.Time) {
	r.update(func(s *state) { s.scheduled = earliest(s.scheduled, at) })
}

// KVTransfer says when the KV cache came from the prefill server. As in
// TensorRT-LLM, call it on the decode server, and [Request.Scheduled] once the
// cache is there: reports take the transfer out of the time in the queue.
func (r *Request) KVTransfer(start, end time.Time) {
	r.update(func(s *state) { s.kvStart, s.kvEnd = start, end })
}

// Output says that the sequence with that index, from 0 to 1023, gave tokens at
// that time. A proxy that sees chunks and cannot count their tokens passes 0.
func (r *Request) Output(at time.Time, index, tokens int) {
	r.update(func(s *state) {
		if seq := s.sequence(index); seq != nil && !at.IsZero() {
			seq.first = earliest(seq.first, at)
			seq.last = latest(seq.last, at)
			seq.tokens += max(tokens, 0)
			seq.uncounted = seq.uncounted || tokens <= 0
		}
	})
}

// Finish says why the sequence with that index ended: "stop", "length",
// "tool_calls", "timeout" or "cancelled", among others.
func (r *Request) Finish(index int, reason string) {
	r.update(func(s *state) {
		if seq := s.sequence(index); seq != nil {
			seq.finishReason = reason
		}
	})
}

// SetInputTokens gives the length of the prompt.
func (r *Request) SetInputTokens(tokens int) {
	r.update(func(s *state) { s.inputTokens = count{tokens, tokens >= 0} })
}

// SetOutputTokens gives the tokens of all sequences together, in place of the
// sum of what [Request.Output] was told.
func (r *Request) SetOutputTokens(tokens int) {
	r.update(func(s *state) { s.outputTokens = count{tokens, tokens >= 0} })
}

// SetHiddenTokens says how many of the tokens given to [Request.SetOutputTokens]
// came before the first output and were never sent, as hidden reasoning is.
// They are left out of the time per output token, since their time is too.
func (r *Request) SetHiddenTokens(tokens int) {
	r.update(func(s *state) { s.hiddenTokens = max(tokens, 0) })
}

// Fail marks the request as failed, where there is no error to give
// [Request.End]. Reports group failures by errorType, so it should have few
// values, such as "timeout" or "503".
func (r *Request) Fail(errorType, message string) {
	r.update(func(s *state) { s.fail(errorType, message) })
}

// SetAttributes sets attributes on the span, after [steplens.Redact].
func (r *Request) SetAttributes(attrs ...attribute.KeyValue) {
	if r != nil {
		r.span.SetAttributes(steplens.Redact(attrs...)...)
	}
}

// End ends the request. If err points to an error, the span records it; err may
// be nil. Called by defer, End also records a panic, which then goes on.
//
// [context.Canceled] means that the client left. That is no failure: the
// sequences that had not finished get the reason "cancelled".
func (r *Request) End(err *error) {
	if r != nil {
		r.end(time.Now(), err, recover())
	}
}

// EndAt is [Request.End] for a request that is written after the fact.
func (r *Request) EndAt(end time.Time, err *error) {
	if r != nil {
		r.end(end, err, recover())
	}
}

func (r *Request) update(change func(*state)) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended {
		change(&r.state)
	}
}
