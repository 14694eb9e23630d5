package rollouts

import (
	"context"
	"strconv"

	"github.com/steplens/steplens/internal/record"
)

// openEvent is the log event by which our own producers report a span that has not ended.
const openEvent = "steplens.span.open"

// Its attributes.
const (
	openName   = "steplens.span.name"
	openStart  = "steplens.span.start_unix_nano"
	openParent = "steplens.span.parent_id"
)

// scanOpenSpans adds a row for each span of a rollout that was reported as open. Assembly drops those that did end.
func (r *reduction) scanOpenSpans(ctx context.Context) error {
	if r.run.Activity(record.Logs).Count == 0 {
		return nil
	}
	if err := r.scan(ctx, r.openSpansQuery(), (*scanner).openSpans); err != nil {
		return err
	}
	for _, s := range r.scanners {
		for _, open := range s.open {
			s.deal(&open, false)
		}
		s.open = nil
	}
	return nil
}

// OpenSpan is what a log event says of a span that had not ended. The event has the span's ids.
type OpenSpan struct {
	Name     string
	ParentID uint64
	// Start is the span's, and Seen the event's time, in Unix nanoseconds.
	Start, Seen int64
}

// ReadOpenSpan reads log record i, if it reports an open span.
func ReadOpenSpan(b *record.Block, i int) (span OpenSpan, ok bool) {
	if b.Name.At(i) != openEvent {
		return span, false
	}
	for key, value := range b.Attributes(i) {
		switch key {
		case openName:
			span.Name = value.Text()
		case openStart:
			span.Start, _ = value.Int()
		case openParent:
			span.ParentID, _ = strconv.ParseUint(value.Text(), 16, 64) // Without one, the span is a top.
		}
	}
	span.Seen = b.Time(i)
	return span, record.Timed(span.Start, span.Seen)
}

func (s *scanner) openSpans(b *record.Block) {
	for i := range b.Len() {
		if !s.idPicker.Any(b, i) {
			continue
		}
		span, ok := ReadOpenSpan(b, i)
		if !ok {
			continue
		}
		ref := RefOf(b.TraceID[i], b.SpanID[i])
		if r, known := s.open[ref]; !known || span.Seen > r.end {
			mistyped := s.mistyped
			s.sift(b, i)
			s.read(&r, s.processOf(b), new(s.reduction.readName(span.Name)), true)
			r.start, r.end, r.parent = span.Start, span.Seen, foldSpan(span.ParentID)
			// How many of a span's events are read depends on their order, so none counts.
			s.open[ref], s.mistyped = r, mistyped
		}
	}
}
