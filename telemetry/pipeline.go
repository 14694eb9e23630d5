package telemetry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/steplens/steplens/internal/instrument"
)

// maxWait bounds Flush and Shutdown, as in nemo-lens. It is well within the 30 s
// that Slurm and Kubernetes leave between SIGTERM and SIGKILL.
const maxWait = 5 * time.Second

// pipeline is the SDK of a process that exports. The parts of a signal that is
// off are nil.
type pipeline struct {
	tracers *sdktrace.TracerProvider
	meters  *sdkmetric.MeterProvider
	loggers *sdklog.LoggerProvider
	spans   *spanProcessor
	logs    *logProcessor

	providers []provider
	exporters exporters

	stopWatching func() // nil if open spans are not reported
}

type provider interface {
	ForceFlush(context.Context) error
	Shutdown(context.Context) error
}

func newPipeline(ctx context.Context, c *config, res *resource.Resource) (*pipeline, error) {
	p := &pipeline{exporters: exporters{console: &console{w: c.console}}}
	restore := c.spellOutEndpoints()
	defer restore()
	// Metrics come last, for they observe the other two.
	for _, build := range []func(context.Context, *config, *resource.Resource) error{p.buildTraces, p.buildLogs, p.buildMetrics} {
		if err := build(ctx, c, res); err != nil {
			return nil, errors.Join(err, p.shutdown(ctx))
		}
	}
	if p.spans != nil && p.logs != nil {
		p.watchOpenSpans()
	}
	return p, nil
}

func (p *pipeline) buildTraces(ctx context.Context, c *config, res *resource.Resource) (err error) {
	if !c.wantsTraces() {
		return nil
	}
	exporter := c.spanExporter
	if exporter == nil {
		exporter, err = p.exporters.spans(ctx, c.spanDest)
		if err != nil {
			return fmt.Errorf("create the span exporter: %w", err)
		}
	}
	p.spans = &spanProcessor{queue: newQueue(c.spanQueue, "spans", exporter.ExportSpans), exporter: exporter}
	opts := []sdktrace.TracerProviderOption{sdktrace.WithResource(res), sdktrace.WithSpanProcessor(p.spans)}
	if c.rankSampler && !c.service {
		opts = append(opts, sdktrace.WithSampler(RankSampler(c.process().Rank, c.sampleRate)))
	}
	p.tracers = sdktrace.NewTracerProvider(opts...)
	p.providers = append(p.providers, p.tracers)
	return nil
}

func (p *pipeline) buildLogs(ctx context.Context, c *config, res *resource.Resource) (err error) {
	if !c.wantsLogRecords() {
		return nil
	}
	exporter := c.logExporter
	if exporter == nil {
		exporter, err = p.exporters.logs(ctx, c.logDest)
		if err != nil {
			return fmt.Errorf("create the log exporter: %w", err)
		}
	}
	p.logs = &logProcessor{queue: newQueue(c.logQueue, "log records", exporter.Export), exporter: exporter}
	p.loggers = sdklog.NewLoggerProvider(sdklog.WithResource(res), sdklog.WithProcessor(p.logs))
	p.providers = append(p.providers, p.loggers)
	return nil
}

func (p *pipeline) buildMetrics(ctx context.Context, c *config, res *resource.Resource) error {
	if !c.wantsMetrics() {
		return nil
	}
	reader := c.metricReader
	if reader == nil {
		exporter, err := p.exporters.metrics(ctx, c.metricDest)
		if err != nil {
			return fmt.Errorf("create the metric exporter: %w", err)
		}
		reader = sdkmetric.NewPeriodicReader(exporter, sdkmetric.WithInterval(c.metricInterval), sdkmetric.WithTimeout(c.metricTimeout))
	}
	p.meters = sdkmetric.NewMeterProvider(sdkmetric.WithResource(res), sdkmetric.WithReader(reader))
	p.providers = append(p.providers, p.meters)
	return p.observeSelf(p.meters.Meter(instrument.Scope))
}

// observeSelf adds the metrics about telemetry itself. They also make sure that
// something is sent at each interval, which tells a hung process from a dead one.
func (p *pipeline) observeSelf(meter metric.Meter) error {
	_, dropsErr := meter.Int64ObservableCounter("steplens.telemetry.dropped",
		metric.WithDescription("Spans and log records that never reached the collector."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			drops := p.dropped()
			o.Observe(int64(drops.Spans), metric.WithAttributes(attribute.String("signal", "traces")))
			o.Observe(int64(drops.Logs), metric.WithAttributes(attribute.String("signal", "logs")))
			return nil
		}))
	if p.spans == nil {
		return dropsErr
	}
	_, liveErr := meter.Int64ObservableUpDownCounter("otel.sdk.span.live",
		metric.WithUnit("{span}"), metric.WithDescription("Spans that have begun and not ended."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(int64(p.spans.open.count()))
			return nil
		}))
	return errors.Join(dropsErr, liveErr)
}

func (p *pipeline) watchOpenSpans() {
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		// The process may be killed at any moment, so the reports go out at once,
		// and with them the spans that ended before, however long the queues' delays.
		p.spans.open.watch(ctx, p.loggers.Logger(instrument.Scope), func() {
			p.spans.queue.wake()
			p.logs.queue.wake()
		})
	})
	p.stopWatching = func() {
		cancel()
		watcher.Wait()
	}
}

func (p *pipeline) dropped() (drops Drops) {
	if p.spans != nil {
		drops.Spans = p.spans.queue.dropped.Load()
	}
	if p.logs != nil {
		drops.Logs = p.logs.queue.dropped.Load()
	}
	return drops
}

func (p *pipeline) flush(ctx context.Context) error { return p.each(ctx, provider.ForceFlush) }

func (p *pipeline) shutdown(ctx context.Context) error {
	if p.stopWatching != nil {
		p.stopWatching()
	}
	if p.spans != nil {
		p.spans.open.truncate()
	}
	err := p.each(ctx, provider.Shutdown)
	// A provider whose time runs out early leaves its processor running.
	if p.spans != nil {
		p.spans.queue.abandon()
	}
	if p.logs != nil {
		p.logs.queue.abandon()
	}
	p.exporters.close()
	if drops := p.dropped(); drops != (Drops{}) {
		otel.Handle(fmt.Errorf("steplens: dropped %d spans and %d log records%s", drops.Spans, drops.Logs, p.exporters.describeFailure()))
	}
	return err
}

// each calls action on all providers at once, so that a stalled one takes no
// time from the others. It returns within maxWait, even if an exporter ignores
// its context.
func (p *pipeline) each(ctx context.Context, action func(provider, context.Context) error) error {
	// A program that is stopping often has only a cancelled context to give.
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	results := make(chan error, len(p.providers))
	for _, pr := range p.providers {
		go func() { results <- catchPanic(func() error { return action(pr, ctx) }) }()
	}
	var err error
	for range p.providers {
		select {
		case result := <-results:
			err = errors.Join(err, result)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the collector did not take everything in time%s: %w", p.exporters.describeFailure(), ctx.Err())
	}
	return err
}
