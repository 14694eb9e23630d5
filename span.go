package steplens

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens/internal/instrument"
)

// A Span is an operation in progress. The zero Span, which [Start] returns
// while the group is off, does nothing.
//
// The context that comes with it holds an ordinary OpenTelemetry span, which
// [trace.SpanFromContext] returns. Attributes set on that are not redacted.
type Span struct {
	span trace.Span
}

// Do calls fn in a span, or plainly if g is off. An error or a panic of fn is
// recorded on the span, and passed on unchanged.
func Do(ctx context.Context, g *Group, name string, fn func(context.Context) error, attrs ...attribute.KeyValue) error {
	if !g.on.Load() {
		return fn(ctx)
	}
	return do(ctx, name, fn, attrs)
}

// do is apart from Do so that a span that is off does not pay for the defer.
func do(ctx context.Context, name string, fn func(context.Context) error, attrs []attribute.KeyValue) (err error) {
	ctx, span := start(ctx, name, attrs)
	defer span.End(&err)
	return fn(ctx)
}

// Wrap returns a function that calls fn as [Do] does. The group is checked at
// each call.
func Wrap[In, Out any](g *Group, name string, fn func(context.Context, In) (Out, error), attrs ...attribute.KeyValue) func(context.Context, In) (Out, error) {
	attrs = Redact(attrs...)
	return func(ctx context.Context, in In) (out Out, err error) {
		ctx, span := Start(ctx, g, name, attrs...)
		defer span.End(&err)
		return fn(ctx, in)
	}
}

// Start begins a span as a child of the one in ctx. If g is off it returns ctx
// and the zero Span. The caller must end the span:
//
//	ctx, span := steplens.Start(ctx, steplens.Checkpoint, "checkpoint")
//	defer span.End(&err)
func Start(ctx context.Context, g *Group, name string, attrs ...attribute.KeyValue) (context.Context, Span) {
	if !g.on.Load() {
		return ctx, Span{}
	}
	return start(ctx, name, attrs)
}

func start(ctx context.Context, name string, attrs []attribute.KeyValue) (context.Context, Span) {
	ctx, span := instrument.Tracer().Start(ctx, name)
	s := Span{span}
	s.SetAttributes(attrs...)
	return ctx, s
}

// End ends the span. If err points to an error, the span records it; err may be
// nil. Called by defer, End also records a panic, which then goes on. Calls
// after the first have no effect.
func (s Span) End(err *error) {
	if s.span == nil {
		return
	}
	if recovered := recover(); recovered != nil {
		instrument.PanicFailure(recovered).Record(s.span)
		s.span.End()
		panic(recovered)
	}
	if err != nil && *err != nil {
		instrument.ErrorFailure(*err).Record(s.span)
	}
	s.span.End()
}

// IsRecording reports whether what is set on the span will be kept.
func (s Span) IsRecording() bool { return s.span != nil && s.span.IsRecording() }

// SetAttributes sets attributes on the span, after [Redact].
func (s Span) SetAttributes(attrs ...attribute.KeyValue) {
	if s.span != nil && len(attrs) > 0 {
		s.span.SetAttributes(Redact(attrs...)...)
	}
}

// AddEvent marks an instant in the span. Its attributes go through [Redact].
func (s Span) AddEvent(name string, attrs ...attribute.KeyValue) {
	if s.IsRecording() {
		s.span.AddEvent(name, trace.WithAttributes(Redact(attrs...)...))
	}
}

// Link records that the span follows from the one in peer without being its
// child, as a pipeline stage follows the one before. peer usually comes from
// [UnmarshalContext]; if it holds no span, there is no link.
func (s Span) Link(peer context.Context) {
	if s.span == nil {
		return
	}
	if sc := trace.SpanContextFromContext(peer); sc.IsValid() {
		s.span.AddLink(trace.Link{SpanContext: sc})
	}
}

// SpanFromContext returns the innermost span that is being recorded in ctx, or
// the zero Span. Within a span whose group is off, that is an outer span.
func SpanFromContext(ctx context.Context) Span {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		return Span{span}
	}
	return Span{}
}
