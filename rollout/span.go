package rollout

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

// A Status is what became of a rollout. The values are XTuner's.
type Status string

// The statuses.
const (
	Init      Status = "init"      // sampled, and not yet run
	Completed Status = "completed" // ran to its end, even if cut off at the token limit
	Aborted   Status = "aborted"   // stopped early, and perhaps resumed later
	Expired   Status = "expired"   // too stale to train on
	Failed    Status = "failed"    // ended by an error
	Filtered  Status = "filtered"  // left out of training by a filter
	Archived  Status = "archived"  // used, and put away
)

// A Span is an attempt at a rollout, or a stage of one. The nil Span, which is
// returned while the spans are off, does nothing.
type Span struct {
	span   trace.Span
	role   role
	status atomic.Value // the Status that was set
}

// End ends the span. If err points to an error, the span records it; err may be
// nil. Called by defer, End also records a panic, which then goes on.
//
// A rollout whose status was not set is [Completed], or [Failed] on an error.
// [context.Canceled] is no failure: it makes the rollout [Aborted]. A stage
// that fails does not fail its rollout.
func (s *Span) End(err *error) {
	if s != nil {
		s.end(time.Time{}, err, recover())
	}
}

// EndAt is [Span.End] for a span that is written after the fact.
func (s *Span) EndAt(end time.Time, err *error) {
	if s != nil {
		s.end(end, err, recover())
	}
}

func (s *Span) end(at time.Time, err *error, recovered any) {
	outcome := Failed
	switch {
	case recovered != nil:
		defer panic(recovered)
		instrument.PanicFailure(recovered).Record(s.span)
	case err == nil || *err == nil:
		outcome = Completed
	case instrument.Is(*err, context.Canceled):
		outcome = Aborted
	default:
		instrument.ErrorFailure(*err).Record(s.span)
	}
	// A stage that fails need not fail the rollout: an agent reads a tool's error and goes on.
	if status := s.status.Load(); s.role == root && (status == nil || status == Completed) {
		s.SetStatus(outcome)
	}
	s.span.End(trace.WithTimestamp(at))
}

// SetStatus says what became of the rollout. Set it on the span from [Start], or
// in [Amend].
func (s *Span) SetStatus(status Status) {
	if s != nil {
		s.status.Store(status)
		s.SetAttributes(attribute.String("steplens.rollout.status", string(status)))
	}
}

// SetReward gives the rollout's reward.
func (s *Span) SetReward(reward float64) {
	s.SetAttributes(attribute.Float64("steplens.rollout.reward", reward))
}

// SetTokens gives the tokens that were read and written in this span. Set them
// on each [Generation] stage, so that workers can be compared token for token.
func (s *Span) SetTokens(input, output int) {
	s.SetAttributes(steplens.GenAIUsageInputTokens.Int(input), steplens.GenAIUsageOutputTokens.Int(output))
}

// SetFinishReason says why generation stopped, such as "stop" or "length".
func (s *Span) SetFinishReason(reason string) {
	s.SetAttributes(attribute.String("steplens.rollout.finish_reason", reason))
}

// SetWorker names the worker that does this stage, where that is not the
// process which records it.
func (s *Span) SetWorker(worker string) {
	s.SetAttributes(attribute.String("steplens.rollout.worker", worker))
}

// SetFilter records a filter's decision, "keep" or "drop", and its reason, which
// may be empty. A rollout that is not kept becomes [Filtered].
func (s *Span) SetFilter(keep bool, reason string) {
	decision := "keep"
	if !keep {
		decision = "drop"
		s.SetStatus(Filtered)
	}
	s.SetAttributes(attribute.String("steplens.rollout.filter.decision", decision))
	if reason != "" {
		s.SetAttributes(attribute.String("steplens.rollout.filter.reason", reason))
	}
}

// SetDropReason says why the rollout was not trained on though no filter
// refused it, as when another of its group failed.
func (s *Span) SetDropReason(reason string) {
	s.SetAttributes(attribute.String("steplens.rollout.drop.reason", reason))
}

// SetAttributes sets attributes on the span, after [steplens.Redact].
func (s *Span) SetAttributes(attrs ...attribute.KeyValue) {
	if s != nil {
		s.span.SetAttributes(steplens.Redact(attrs...)...)
	}
}
