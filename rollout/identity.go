package rollout

import (
	"context"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

// A rollout's identity lives in the context's baggage, under the names of its
// attributes. So whatever carries W3C context carries it too, even through a
// service that knows nothing of this package.
const (
	runKey       = "steplens.rollout.run" // only in baggage: a span has its run on the resource
	idKey        = "steplens.rollout.id"
	groupKey     = "steplens.rollout.group"
	taskKey      = "steplens.rollout.task"
	batchKey     = "steplens.rollout.batch"
	stepKey      = "steplens.rollout.step"
	modelStepKey = "steplens.rollout.model_step"
	attemptKey   = "steplens.rollout.attempt"
)

var (
	textKeys   = []string{idKey, groupKey, taskKey, batchKey}
	numberKeys = []string{stepKey, modelStepKey, attemptKey}
)

// An Option describes a rollout or one of its spans. What it says of the
// rollout is repeated on every span below, in this process and in others. It
// travels as baggage, so keep it short: a value of many kilobytes stays behind.
type Option struct {
	key, value string // a part of the identity
	attrs      []attribute.KeyValue
	start      time.Time
}

// WithRun names the run from which the trace id is derived. By default it is
// the run that package telemetry set up. Processes that share no context must
// agree on it for their spans to meet.
func WithRun(run string) Option { return Option{key: runKey, value: run} }

// WithGroup names the group of rollouts that answer the same prompt.
func WithGroup(group string) Option { return Option{key: groupKey, value: group} }

// WithTask names the task or the data set that the prompt is from.
func WithTask(task string) Option { return Option{key: taskKey, value: task} }

// WithBatch names the batch that the rollout was sampled in.
func WithBatch(batch string) Option { return Option{key: batchKey, value: batch} }

// WithStep gives the training step that waits for the rollout. Reports need it
// to tell which rollouts held a step up.
func WithStep(step int) Option { return Option{key: stepKey, value: strconv.Itoa(step)} }

// WithModelStep gives the step whose weights generate. In asynchronous training
// it lags the step, and can differ between the stages of one rollout.
func WithModelStep(step int) Option { return Option{key: modelStepKey, value: strconv.Itoa(step)} }

// WithAttempt numbers a retry, or the resumption of a partial rollout.
func WithAttempt(attempt int) Option { return Option{key: attemptKey, value: strconv.Itoa(attempt)} }

// WithAttributes puts more attributes on this span alone, after redaction.
func WithAttributes(attrs ...attribute.KeyValue) Option { return Option{attrs: attrs} }

// WithStartTime gives the start of a span that is written after the fact. See
// also [Span.EndAt].
func WithStartTime(start time.Time) Option { return Option{start: start} }

// Join returns ctx as a part of the rollout with that id, without starting a
// span. It is for a process that was told the id but sent no context, such as a
// judger that reads a queue: its stages then join the rollout's trace.
//
// If ctx belongs to another rollout, nothing of that one's identity is kept.
// [WithAttributes] and [WithStartTime], which describe a span, have no effect.
func Join(ctx context.Context, id string, opts ...Option) context.Context {
	bag := baggage.FromContext(ctx)
	if bag.Member(idKey).Value() != instrument.ValidText(id) {
		for _, key := range slices.Concat(textKeys, numberKeys) {
			bag = bag.DeleteMember(key)
		}
		// The run stays, unless this process knows its own.
		if run := instrument.CurrentRun().ID; run != "" {
			bag = set(bag, runKey, run)
		}
		ctx = baggage.ContextWithBaggage(ctx, set(bag, idKey, id))
	}
	return describe(ctx, opts)
}

// describe returns ctx with the parts of the identity that opts give.
func describe(ctx context.Context, opts []Option) context.Context {
	if !slices.ContainsFunc(opts, func(opt Option) bool { return opt.key != "" }) {
		return ctx
	}
	bag := baggage.FromContext(ctx)
	for _, opt := range opts {
		if opt.key != "" {
			bag = set(bag, opt.key, opt.value)
		}
	}
	return baggage.ContextWithBaggage(ctx, bag)
}

func set(bag baggage.Baggage, key, value string) baggage.Baggage {
	// With our keys and valid text, neither call can fail.
	member, _ := baggage.NewMemberRaw(key, instrument.ValidText(value))
	bag, _ = bag.SetMember(member)
	return bag
}

// ID returns the id of the rollout that ctx belongs to, or "".
func ID(ctx context.Context) string { return steplens.Baggage(ctx, idKey) }

// Attributes returns the identity of the rollout that ctx belongs to, for spans
// that this package does not start. It is empty outside a rollout.
func Attributes(ctx context.Context) []attribute.KeyValue {
	bag := baggage.FromContext(ctx)
	if bag.Member(idKey).Value() == "" {
		return nil
	}
	var attrs []attribute.KeyValue
	for _, key := range textKeys {
		if value := bag.Member(key).Value(); value != "" {
			attrs = append(attrs, attribute.String(key, value))
		}
	}
	for _, key := range numberKeys {
		if n, err := strconv.Atoi(bag.Member(key).Value()); err == nil {
			attrs = append(attrs, attribute.Int(key, n))
		}
	}
	return attrs
}

// TraceID returns the id of the trace that holds all attempts at a rollout: the
// first 16 bytes of the SHA-256 of "rollout", run and id, each followed by a
// zero byte.
func TraceID(run, id string) trace.TraceID {
	return instrument.StableID("rollout", instrument.ValidText(run), instrument.ValidText(id))
}

// traceOf returns the trace of the rollout that ctx belongs to, if any.
func traceOf(ctx context.Context) (_ trace.TraceID, ok bool) {
	id, run := ID(ctx), steplens.Baggage(ctx, runKey)
	if id == "" {
		return trace.TraceID{}, false
	}
	if run == "" {
		run = instrument.CurrentRun().ID
	}
	return TraceID(run, id), true
}
