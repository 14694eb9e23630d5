package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
	"github.com/steplens/steplens/internal/support/secret"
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
		attrs = append(attrs, maskedAttribute(validAttribute(kv)))
		return true
	})
	clone := record.Clone()
	clone.SetAttributes(steplens.Redact(attrs...)...)
	clone.SetBody(masked(validValue(record.Body())))
	p.queue.add(clone)
	return nil
}

// masked hides the credentials in every text of a value. Programs log errors under any key.
func masked(v attribute.Value) attribute.Value {
	switch v.Type() {
	case attribute.STRING:
		return attribute.StringValue(secret.Mask(v.AsString()))
	case attribute.SLICE:
		return attribute.SliceValue(replaceEach(v.AsSlice(), masked)...)
	case attribute.MAP:
		return attribute.MapValue(replaceEach(v.AsMap(), maskedAttribute)...)
	}
	return v
}

func maskedAttribute(kv attribute.KeyValue) attribute.KeyValue {
	return attribute.KeyValue{Key: kv.Key, Value: masked(kv.Value)}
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

// validValue replaces text that is not UTF-8. The exporters of spans and metrics
// do so themselves; that of logs would fail the whole batch.
func validValue(v attribute.Value) attribute.Value {
	switch v.Type() {
	case attribute.STRING:
		return attribute.StringValue(instrument.ValidText(v.AsString()))
	case attribute.STRINGSLICE:
		return attribute.StringSliceValue(replaceEach(v.AsStringSlice(), instrument.ValidText))
	case attribute.SLICE:
		return attribute.SliceValue(replaceEach(v.AsSlice(), validValue)...)
	case attribute.MAP:
		return attribute.MapValue(replaceEach(v.AsMap(), validAttribute)...)
	}
	return v
}

func validAttribute(kv attribute.KeyValue) attribute.KeyValue {
	return attribute.KeyValue{Key: attribute.Key(instrument.ValidText(string(kv.Key))), Value: validValue(kv.Value)}
}

func replaceEach[T any](items []T, replace func(T) T) []T {
	for i, item := range items {
		items[i] = replace(item)
	}
	return items
}
