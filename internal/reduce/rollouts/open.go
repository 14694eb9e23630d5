package rollouts

import (
	"context"
	"strconv"

	"github.com/steplens/steplens/internal/record"
)

// openEvent is the log event by which our own producers report a span that has not ended.
const openEvent = "steplens.span.open"

// scanOpenSpans adds a row for each span of a rollout that was reported as open. Assembly drops those that did end.
func (r *reduction) scanOpenSpans(ctx context.Context) error {
	if r.run.Activity(record.Logs).Count == 0 {
		return nil
	}
	if err := r.scan(ctx, record.Logs, r.run.ProcessIDs(), (*scanner).openSpans); err != nil {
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

func (s *scanner) openSpans(b *record.Block) {
	var r row
	for i := range b.Len() {
		if b.Name.At(i) != openEvent || !s.idPicker.Any(b, i) {
			continue
		}
		ref := RefOf(b.TraceID[i], b.SpanID[i])
		if known, ok := s.open[ref]; ok {
			if record.Timed(known.start, b.Time(i)) {
				known.end = max(known.end, b.Time(i))
			}
			s.open[ref] = known
			continue
		}
		var name spanName
		var start int64
		var parent uint64
		for key, value := range b.Attributes(i) {
			switch key {
			case "steplens.span.name":
				name = s.readName(value.Text())
			case "steplens.span.start_unix_nano":
				start, _ = value.Int()
			case "steplens.span.parent_id":
				parent, _ = strconv.ParseUint(value.Text(), 16, 64) // Without one, the span is a top.
			}
		}
		if record.Timed(start, b.Time(i)) {
			s.read(&r, b, i, s.indexOf[b.Process], &name, true)
			r.start, r.end, r.parent = start, b.Time(i), foldSpan(parent)
			s.open[ref] = r
		}
	}
}
