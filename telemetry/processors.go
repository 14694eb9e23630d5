package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/steplens/steplens"
)

// spanProcessor follows spans while they are open, and queues them as they end.
type spanProcessor struct {
	open     openSpans
	queue    *queue[sdktrace.ReadOnlySpan]
	exporter sdktrace.SpanExporter
}

func (p *spanProcessor) OnStart(_ context.Context, span sdktrace.ReadWriteSpan) { p.open.add(span) }

func (p *spanProcessor) OnEnd(span sdktrace.ReadOnlySpan) {
	sc := span.SpanContext()
	p.open.remove(sc.SpanID())
	if sc.IsSampled() {
		p.queue.add(span)
	}
}

func (p *spanProcessor) ForceFlush(ctx context.Context) error { return p.queue.flush(ctx) }

func (p *spanProcessor) Shutdown(ctx context.Context) error {
	return errors.Join(p.queue.close(ctx), p.exporter.Shutdown(ctx))
}

// logProcessor redacts log records and queues them.
type logProcessor struct {
	queue    *queue[sdklog.Record]
	exporter sdklog.Exporter
}

func (p *logProcessor) Enabled(context.Context, sdklog.EnabledParameters) bool { return true }

func (p *logProcessor) OnEmit(_ context.Context, record *sdklog.Record) error {
	attrs := make([]attribute.KeyValue, 0, record.AttributesLen())
	record.WalkAttributes(func(kv attribute.KeyValue) bool {
		attrs = append(attrs, kv)
		return true
	})
	clone := record.Clone()
	clone.SetAttributes(steplens.Redact(attrs...)...)
	p.queue.add(clone)
	return nil
}

func (p *logProcessor) ForceFlush(ctx context.Context) error {
	if err := p.queue.flush(ctx); err != nil {
		return err
	}
	return p.exporter.ForceFlush(ctx)
}

func (p *logProcessor) Shutdown(ctx context.Context) error {
	return errors.Join(p.queue.close(ctx), p.exporter.Shutdown(ctx))
}
