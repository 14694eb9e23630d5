package telemetry

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/log"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
)

// A span is exported when it ends, so the span in which a process hangs never
// is. openSpans keeps the spans that have not ended. Those that stay open are
// reported as log events, which outlive even kill -9, and those that are left
// at Shutdown are ended as truncated.

const (
	openSpanEvent = "steplens.span.open"
	truncatedKey  = "nemo.span.truncated"

	// reportEvery is how long a span is open before it is first reported, and the time between its reports.
	reportEvery = 10 * time.Second
	// scanEvery bounds how late a report is.
	scanEvery = 250 * time.Millisecond
	// maxReportsPerScan keeps a flood of open spans within the log queue. The
	// others take their turn in the next scans.
	maxReportsPerScan = 512

	// Shards keep goroutines from queueing for one lock.
	openShards = 16
	// maxOpenPerShard bounds what a program that never ends its spans can leak,
	// to some 100 MB in all. Spans beyond it are still exported if they end.
	maxOpenPerShard = 8192
)

type openSpans struct {
	shards [openShards]openShard
}

type openShard struct {
	mu    sync.Mutex
	spans map[trace.SpanID]openSpan
	_     [48]byte // fills the cache line
}

type openSpan struct {
	span sdktrace.ReadWriteSpan
	// due is when to report it next. It is zero until the first scan that sees
	// the span, which most spans do not live to see.
	due time.Time
}

func (o *openSpans) shard(id trace.SpanID) *openShard { return &o.shards[id[7]%openShards] }

func (o *openSpans) add(span sdktrace.ReadWriteSpan) {
	id := span.SpanContext().SpanID()
	s := o.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spans == nil {
		s.spans = map[trace.SpanID]openSpan{}
	}
	if len(s.spans) < maxOpenPerShard {
		s.spans[id] = openSpan{span: span}
	}
}

func (o *openSpans) remove(id trace.SpanID) {
	s := o.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.spans, id)
}

func (o *openSpans) get(id trace.SpanID) sdktrace.ReadWriteSpan {
	s := o.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spans[id].span
}

// each calls visit for each shard, under its lock.
func (o *openSpans) each(visit func(map[trace.SpanID]openSpan)) {
	for i := range o.shards {
		s := &o.shards[i]
		s.mu.Lock()
		visit(s.spans)
		s.mu.Unlock()
	}
}

func (o *openSpans) count() (n int) {
	o.each(func(spans map[trace.SpanID]openSpan) { n += len(spans) })
	return n
}

// due returns the spans to report now, and sets their next turn.
func (o *openSpans) due(now time.Time) (due []sdktrace.ReadWriteSpan) {
	o.each(func(spans map[trace.SpanID]openSpan) {
		for id, open := range spans {
			if open.due.IsZero() {
				open.due = open.span.StartTime().Add(reportEvery)
				spans[id] = open
			}
			if !now.Before(open.due) && len(due) < maxReportsPerScan {
				due = append(due, open.span)
				// Keep the reports at whole intervals from the span's start, and skip those that were missed.
				open.due = open.due.Add(now.Sub(open.due).Truncate(reportEvery) + reportEvery)
				spans[id] = open
			}
		}
	})
	return due
}

// watch reports the spans that stay open, until ctx ends. It calls sent after
// each round of reports.
func (o *openSpans) watch(ctx context.Context, logger log.Logger, sent func()) {
	ticker := time.NewTicker(scanEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		due := o.due(now)
		for _, span := range due {
			logger.Emit(trace.ContextWithSpanContext(context.Background(), span.SpanContext()), o.report(span, now))
		}
		if len(due) > 0 {
			sent()
		}
	}
}

func (o *openSpans) report(span sdktrace.ReadWriteSpan, now time.Time) log.Record {
	record := newEvent(openSpanEvent, log.SeverityInfo, now)
	record.AddAttributes(
		attribute.String("steplens.span.name", span.Name()),
		attribute.Int64("steplens.span.start_unix_nano", span.StartTime().UnixNano()))
	if parent := span.Parent().SpanID(); parent.IsValid() {
		record.AddAttributes(attribute.String("steplens.span.parent_id", parent.String()))
	}
	if iteration, ok := o.iteration(span); ok {
		record.AddAttributes(iteration)
	}
	// A stuck rollout has no finished span, so only these attributes identify it.
	for _, kv := range span.Attributes() {
		if strings.HasPrefix(string(kv.Key), "steplens.rollout.") {
			record.AddAttributes(kv)
		}
	}
	return record
}

// iteration finds the step that span is in: a phase leaves the number to the
// step's span above it.
func (o *openSpans) iteration(span sdktrace.ReadWriteSpan) (attribute.KeyValue, bool) {
	for ; span != nil; span = o.get(span.Parent().SpanID()) {
		for _, kv := range span.Attributes() {
			if kv.Key == steplens.DLIteration {
				return kv, true
			}
		}
	}
	return attribute.KeyValue{}, false
}

// truncate ends the open spans, innermost first. They get no error status: a
// span around the whole job is open in the healthiest run.
func (o *openSpans) truncate() {
	var left []sdktrace.ReadWriteSpan
	o.each(func(spans map[trace.SpanID]openSpan) {
		for _, open := range spans {
			left = append(left, open.span)
		}
	})
	slices.SortFunc(left, func(a, b sdktrace.ReadWriteSpan) int {
		return cmp.Compare(b.StartTime().UnixNano(), a.StartTime().UnixNano())
	})
	for _, span := range left {
		span.SetAttributes(attribute.Bool(truncatedKey, true))
		span.AddEvent(truncatedKey, trace.WithAttributes(attribute.String(truncatedKey+".reason", "open at Shutdown")))
		span.End()
	}
}

func newEvent(name string, severity log.Severity, at time.Time) (record log.Record) {
	record.SetEventName(name)
	record.SetSeverity(severity)
	record.SetTimestamp(at)
	return record
}
