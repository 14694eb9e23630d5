// Package rollout traces the rollouts of reinforcement learning, each as one
// trace across all the processes that work on it.
//
//	ctx, r := rollout.Start(ctx, id, rollout.WithStep(step), rollout.WithGroup(group))
//	defer r.End(&err)
//	err = rollout.Do(ctx, rollout.Generation, generate)
//
// The trace's id is derived from the run and the rollout's id, so retries, and
// processes that know only the id, join the same trace. The rollout's identity
// travels with the context, by any of the Inject functions of package steplens,
// and does so even while the spans are off. Reports compare workers by process;
// where one process records for several, call [Span.SetWorker].
//
// The spans are in the group [steplens.Rollout], which the preset "default"
// has. Everything here is safe for concurrent use.
package rollout

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

// A Stage is a kind of work within a rollout. Stages may nest, and a program
// may name more of its own.
type Stage string

// The usual stages.
const (
	Sampling   Stage = "sampling"   // choosing the prompt
	AgentLoop  Stage = "agent_loop" // the turns of an agent
	Sandbox    Stage = "sandbox"    // getting or running an environment
	Generation Stage = "generation" // a call to the model
	Tool       Stage = "tool"       // a call to a tool; see StartTool
	Judging    Stage = "judging"    // computing the reward
)

// Start begins the span that covers one attempt at the rollout with that id,
// which must be unique in the run. It is a root of the rollout's own trace, and
// is linked to the span in ctx. The caller must end it.
func Start(ctx context.Context, id string, opts ...Option) (context.Context, *Span) {
	ctx = Join(ctx, id, opts...)
	if !steplens.Rollout.Enabled() {
		return ctx, nil
	}
	return start(ctx, root, "rollout", opts, attribute.Bool("steplens.rollout.root", true))
}

// StartStage begins a stage of the rollout that ctx belongs to. The caller must
// end it.
func StartStage(ctx context.Context, stage Stage, opts ...Option) (context.Context, *Span) {
	ctx = describe(ctx, opts)
	if !steplens.Rollout.Enabled() {
		return ctx, nil
	}
	return start(ctx, part, string(stage), opts, attribute.String("steplens.rollout.stage", string(stage)))
}

// StartTool begins the stage [Tool], for the tool of that name.
func StartTool(ctx context.Context, name string, opts ...Option) (context.Context, *Span) {
	ctx, span := StartStage(ctx, Tool, opts...)
	span.SetAttributes(steplens.GenAIToolName.String(name))
	return ctx, span
}

// Do calls fn in a stage. An error or a panic of fn is recorded on the stage,
// and passed on unchanged.
func Do(ctx context.Context, stage Stage, fn func(context.Context, *Span) error, opts ...Option) (err error) {
	ctx, span := StartStage(ctx, stage, opts...)
	defer span.End(&err)
	return fn(ctx, span)
}

// Amend records what became of the rollout that ctx belongs to after its span
// ended, as when a whole group is filtered or judged at once. The status and
// the reward that set gives replace the earlier ones. set is not called while
// the spans are off.
func Amend(ctx context.Context, set func(*Span)) {
	if !steplens.Rollout.Enabled() {
		return
	}
	now := time.Now()
	_, span := start(ctx, part, "rollout.outcome", []Option{WithStartTime(now)})
	defer span.EndAt(now, nil)
	set(span)
}

// role is what a span stands for.
type role int

const (
	part role = iota // something within an attempt
	root             // an attempt at the rollout
)

func start(ctx context.Context, r role, name string, opts []Option, own ...attribute.KeyValue) (context.Context, *Span) {
	var startOpts []trace.SpanStartOption
	var extra []attribute.KeyValue
	for _, opt := range opts {
		extra = append(extra, opt.attrs...)
		if !opt.start.IsZero() {
			startOpts = append(startOpts, trace.WithTimestamp(opt.start))
		}
	}
	startOpts = append(startOpts, trace.WithAttributes(steplens.Redact(extra...)...),
		trace.WithAttributes(Attributes(ctx)...), trace.WithAttributes(own...))

	parent := trace.SpanContextFromContext(ctx)
	if id, ok := traceOf(ctx); ok && (r == root || parent.TraceID() != id) {
		// Given a trace id without a span id, the SDK starts a true root in that trace.
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{}.WithTraceID(id))
		if parent.IsValid() {
			startOpts = append(startOpts, trace.WithLinks(trace.Link{SpanContext: parent}))
		}
	}
	ctx, span := instrument.Tracer().Start(ctx, name, startOpts...)
	return ctx, &Span{span: span, role: r}
}
