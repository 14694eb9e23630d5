package telemetry

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/steplens/steplens/internal/support/unknown"
)

// config is all that Setup is told. It is filled in layers, each over the last:
// the built-in defaults, WithDefaults, the environment, the other options.
type config struct {
	prefix   string
	defaults []Option

	enabled, traces, metrics, logs bool
	groups                         setting

	service     bool
	placement   *placement // nil if neither an option nor a launcher gave a rank
	localRank   int        // unknown.Int if no launcher gave it
	strategy    setting
	strategies  map[string]Strategy
	exportRank  int
	sampleRate  float64
	rankSampler bool

	runID               setting
	userID, serviceName string
	attributes          []attribute.KeyValue

	spanDest, metricDest, logDest destination
	console                       io.Writer
	spanExporter                  sdktrace.SpanExporter
	metricReader                  sdkmetric.Reader
	logExporter                   sdklog.Exporter

	spanQueue, logQueue           queueConfig
	metricInterval, metricTimeout time.Duration

	propagator propagation.TextMapPropagator
}

func defaultConfig() *config {
	return &config{
		traces:         true,
		metrics:        true,
		groups:         setting{value: "default"},
		localRank:      unknown.Int,
		strategy:       setting{value: "single_rank"},
		strategies:     builtinStrategies(),
		exportRank:     -1,
		sampleRate:     1,
		serviceName:    filepath.Base(os.Args[0]),
		spanDest:       newDestination("traces"),
		metricDest:     newDestination("metrics"),
		logDest:        newDestination("logs"),
		console:        os.Stdout,
		spanQueue:      defaultQueue,
		logQueue:       defaultQueue,
		metricTimeout:  defaultQueue.timeout,
		metricInterval: 10 * time.Second, // as nemo-lens: metrics that outlast the spans are the sign of a hang
	}
}

func (c *config) destinations() []*destination {
	return []*destination{&c.spanDest, &c.metricDest, &c.logDest}
}

func (c *config) apply(opts []Option) *config {
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(c)
		}
	}
	return c
}

// loadConfig reads and checks the configuration. While telemetry is off it
// ignores faults in variables that are not the library's own, since they may be
// meant for something else.
func loadConfig(opts []Option) (*config, error) {
	// A first pass finds the options that decide how the environment is read.
	given := defaultConfig().apply(opts)
	c := defaultConfig().apply(given.defaults)
	if given.prefix != "" {
		c.prefix = given.prefix
	}

	// own gathers the errors in the library's variables, and foreign those in the variables that others read too.
	var own, foreign parser
	c.readStandardEnv(&foreign)
	c.readOwnEnv(&own)
	if given.placement == nil && !given.service && !c.service {
		c.readLauncherRank(&foreign)
	}
	foreign.integer(&c.localRank, lookup(localRankVariables...))
	c.apply(opts)
	// The standard switch is the operator's way to silence every SDK at once. It leaves propagators alone.
	if c.enabled && normalize(lookup("OTEL_SDK_DISABLED").value) == "true" {
		c.enabled = false
		c.propagator, _ = environmentPropagator() // nil if it cannot be read
	}

	_, err := c.strategy.oneOf(slices.Sorted(maps.Keys(c.strategies))...)
	own.check(err)
	if !isRate(c.sampleRate) {
		own.check(fmt.Errorf("WithSampleRate is %v: want a number from 0 to 1", c.sampleRate))
	}
	if !c.enabled {
		return c, errors.Join(own.errs...)
	}
	own.check(c.checkPlacement())
	c.propagator, err = environmentPropagator()
	foreign.check(err)
	if c.wantsTraces() {
		checkTracingEnv(&foreign)
	}
	c.routeEvents()
	// A destination that is not used may be meant for another SDK.
	if c.wantsTraces() && c.spanExporter == nil {
		foreign.check(c.spanDest.resolve())
	}
	if c.wantsMetrics() && c.metricReader == nil {
		foreign.check(c.metricDest.resolve())
		foreign.timeout(&c.metricTimeout, lookup("OTEL_METRIC_EXPORT_TIMEOUT"))
	}
	if c.wantsLogRecords() && c.logExporter == nil {
		foreign.check(c.logDest.resolve())
	}
	return c, errors.Join(append(own.errs, foreign.errs...)...)
}

func (c *config) wantsTraces() bool {
	return c.traces && (c.spanExporter != nil || c.spanDest.isUsed())
}

func (c *config) wantsMetrics() bool {
	return c.metrics && (c.metricReader != nil || c.metricDest.isUsed())
}

// wantsLogRecords is true with logs off too, for the reports of open spans.
func (c *config) wantsLogRecords() bool {
	return (c.logs || c.wantsTraces()) && (c.logExporter != nil || c.logDest.isUsed())
}

// own returns the library's variable of that name, under the prefix that wins.
func (c *config) own(name string) setting {
	names := []string{"STEPLENS_" + name, "NEMO_LENS_" + name}
	if c.prefix != "" {
		names = slices.Insert(names, 0, strings.TrimSuffix(c.prefix, "_")+"_"+name)
	}
	return lookup(names...)
}

func (c *config) readOwnEnv(p *parser) {
	p.boolean(&c.enabled, c.own("ENABLED"))
	p.boolean(&c.traces, c.own("TRACES_ENABLED"))
	p.boolean(&c.metrics, c.own("METRICS_ENABLED"))
	p.boolean(&c.logs, c.own("LOGS_ENABLED"))
	p.setting(&c.groups, c.own("SPAN_GROUPS"))
	p.setting(&c.strategy, c.own("EXPORT_STRATEGY"))
	p.integer(&c.exportRank, c.own("EXPORT_RANK"))
	p.rate(&c.sampleRate, c.own("EXPORT_SAMPLE_RATE"))
	p.boolean(&c.rankSampler, c.own("SAMPLER_ENABLED"))
	p.setting(&c.runID, c.own("RUN_ID"))
	p.text(&c.userID, c.own("USER_ID"))
	if exporter := c.own("EXPORTER"); exporter.value != "" {
		_, err := exporter.oneOf(exporterOTLP, exporterConsole)
		p.check(err)
		for _, d := range c.destinations() {
			if err == nil {
				d.choose(exporter)
			}
		}
	}
}

// readStandardEnv reads the OTEL_* variables that this package acts on. The SDK
// and its exporters read the rest: samplers and limits.
func (c *config) readStandardEnv(p *parser) {
	attrs, err := environmentAttributes()
	p.check(err)
	for _, kv := range attrs {
		switch {
		case kv.Key == serviceNameKey:
			c.serviceName = kv.Value.AsString()
		case !slices.Contains(runIDKeys, kv.Key):
			c.attributes = append(c.attributes, kv)
		}
	}
	p.setting(&c.runID, setting{value: runIDAmong(attrs)})
	for _, d := range c.destinations() {
		d.readEnv(p)
	}
	c.spanQueue.readEnv(p, "OTEL_BSP_")
	c.logQueue.readEnv(p, "OTEL_BLRP_")
	p.interval(&c.metricInterval, lookup("OTEL_METRIC_EXPORT_INTERVAL"))
}

// routeEvents sends the reports of open spans where the spans go, unless logs
// have a destination of their own: they are of use only beside the spans.
func (c *config) routeEvents() {
	spans, logs := &c.spanDest, &c.logDest
	// An exporter that one setting chose for both signals is not the logs' own.
	chosen := logs.exporter.source != "" && (logs.exporter != spans.exporter || c.spanExporter != nil)
	if c.logs || chosen || logs.exactEndpoint {
		return
	}
	base, usual := strings.CutSuffix(spans.endpoint.value, "/v1/traces")
	overHTTP := normalize(spans.exporter.value) == exporterOTLP && normalize(spans.protocol.value) != protocolGRPC
	switch {
	case c.spanExporter != nil:
		logs.exporter.value = exporterNone
	case spans.exactEndpoint && overHTTP && !usual:
		// That URL takes spans only, and does not tell where logs would go.
		if logs.endpoint.value == "" {
			logs.exporter.value = exporterNone
		}
	default:
		*logs = *spans
		logs.signal = "logs"
		if spans.exactEndpoint && usual {
			logs.endpoint.value = base + "/v1/logs"
		}
	}
}
