package telemetry

import (
	"crypto/tls"
	"io"
	"maps"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// An Option configures [Setup]. It wins over the environment, unless it is
// wrapped in [WithDefaults]. Each names the variable that does the same, without
// its prefix. An empty string, as from a flag that was not given, leaves the
// setting as it is.
type Option struct {
	apply func(*config)
}

// WithDefaults applies opts only where the environment says nothing, so that
// whoever runs the program can still change them.
func WithDefaults(opts ...Option) Option {
	return Option{func(c *config) { c.defaults = append(c.defaults, opts...) }}
}

// WithEnvPrefix makes variables such as PREFIX_ENABLED win over those that begin
// with STEPLENS_, which win over those that begin with NEMO_LENS_.
func WithEnvPrefix(prefix string) Option {
	return Option{func(c *config) { c.prefix = prefix }}
}

// WithEnabled switches telemetry on or off (ENABLED). It is off by default.
func WithEnabled(on bool) Option { return Option{func(c *config) { c.enabled = on }} }

// WithTraces switches spans on or off (TRACES_ENABLED). They are on by default.
func WithTraces(on bool) Option { return Option{func(c *config) { c.traces = on }} }

// WithMetrics switches metrics on or off (METRICS_ENABLED). They are on by
// default.
func WithMetrics(on bool) Option { return Option{func(c *config) { c.metrics = on }} }

// WithLogs switches [Telemetry.LogHandler] on or off (LOGS_ENABLED). It is off
// by default. Open spans are reported either way.
func WithLogs(on bool) Option { return Option{func(c *config) { c.logs = on }} }

// WithSpanGroups chooses the spans to record (SPAN_GROUPS), in the form that
// [github.com/steplens/steplens.SetGroups] takes. The default is "default", and
// "none" records nothing.
func WithSpanGroups(spec string) Option {
	return ifGiven(spec, Option{func(c *config) { c.groups = setting{spec, "WithSpanGroups"} }})
}

// WithRank gives this process's rank, counted from 0, and the number of ranks.
// By default they come from torchrun, MPI or Slurm, and else are 0 and 1.
func WithRank(rank, worldSize int) Option {
	return Option{func(c *config) { c.placement = &placement{rank: rank, worldSize: worldSize, source: "WithRank"} }}
}

// AsService says that the process is a server and not a rank of a job. It then
// exports whatever the strategy, has no rank, and invents no run id: unless one
// is given, replicas are reported together under their service's name.
func AsService() Option { return Option{func(c *config) { c.service = true }} }

// WithStrategy names the rule that chooses the ranks that export
// (EXPORT_STRATEGY): "single_rank", which is the default, "all_ranks",
// "sampled", "first_rank_per_node", or one from [DefineStrategy].
func WithStrategy(name string) Option {
	return ifGiven(name, Option{func(c *config) { c.strategy = setting{name, "WithStrategy"} }})
}

// DefineStrategy adds a strategy that [WithStrategy] or the environment can
// name, or replaces a built-in one.
func DefineStrategy(name string, strategy Strategy) Option {
	return Option{func(c *config) { c.strategies[normalize(name)] = strategy }}
}

// WithExportRank chooses the rank that exports under "single_rank"
// (EXPORT_RANK). A negative one, as by default, is the last.
func WithExportRank(rank int) Option { return Option{func(c *config) { c.exportRank = rank }} }

// WithSampleRate sets the share of the ranks, from 0 to 1, that "sampled" and
// the rank sampler choose (EXPORT_SAMPLE_RATE). The default is 1.
func WithSampleRate(rate float64) Option { return Option{func(c *config) { c.sampleRate = rate }} }

// WithRankSampler installs [RankSampler] (SAMPLER_ENABLED), so that the ranks
// which it leaves out send metrics but no spans.
func WithRankSampler(on bool) Option { return Option{func(c *config) { c.rankSampler = on }} }

// WithRunID names the run (RUN_ID). Give all ranks of a job the same id.
func WithRunID(id string) Option {
	return ifGiven(id, Option{func(c *config) { c.runID = setting{id, "WithRunID"} }})
}

// WithUserID names the run's owner (USER_ID).
func WithUserID(id string) Option { return ifGiven(id, Option{func(c *config) { c.userID = id }}) }

// WithServiceName names the service (OTEL_SERVICE_NAME). The default is the
// executable's name.
func WithServiceName(name string) Option {
	return ifGiven(name, Option{func(c *config) { c.serviceName = name }})
}

// WithResourceAttributes describes the process further, as
// OTEL_RESOURCE_ATTRIBUTES does. The attributes win over detected ones.
func WithResourceAttributes(attrs ...attribute.KeyValue) Option {
	return Option{func(c *config) { c.attributes = append(c.attributes, attrs...) }}
}

// WithEndpoint sends OTLP to the collector at that URL
// (OTEL_EXPORTER_OTLP_ENDPOINT), with TLS if it begins with "https://". The
// default is port 4317 of this host for gRPC, and 4318 for HTTP.
func WithEndpoint(url string) Option {
	return ifGiven(url, everySignal(func(d *destination) {
		d.choose(setting{exporterOTLP, "WithEndpoint"})
		d.endpoint = setting{strings.TrimSpace(url), "WithEndpoint"}
		d.exactEndpoint = false
	}))
}

// WithProtocol chooses "grpc", which is the default, "http/protobuf" or
// "http/json" (OTEL_EXPORTER_OTLP_PROTOCOL).
func WithProtocol(protocol string) Option {
	return ifGiven(protocol, everySignal(func(d *destination) { d.protocol = setting{protocol, "WithProtocol"} }))
}

// WithHeaders gives the headers of each export, such as a credential, in place
// of those in OTEL_EXPORTER_OTLP_HEADERS.
func WithHeaders(headers map[string]string) Option {
	return everySignal(func(d *destination) {
		d.headers = maps.Clone(headers)
		d.headersSource = "WithHeaders"
	})
}

// WithTLS sets the authorities to trust and the certificate to present, as
// OTEL_EXPORTER_OTLP_CERTIFICATE, _CLIENT_CERTIFICATE and _CLIENT_KEY do.
func WithTLS(cfg *tls.Config) Option {
	return everySignal(func(d *destination) { d.tls, d.tlsFiles = cfg, tlsFiles{} })
}

// WithConsole writes telemetry to w as OTLP JSON lines, which "steplens report"
// reads, instead of sending it. EXPORTER=console does so to standard output.
func WithConsole(w io.Writer) Option {
	return Option{func(c *config) {
		c.console = w
		for _, d := range c.destinations() {
			d.choose(setting{exporterConsole, "WithConsole"})
		}
	}}
}

// WithSpanExporter sends spans to exporter instead of OTLP. Shutdown shuts it
// down. Open spans are then reported only if logs are on or have an exporter.
func WithSpanExporter(exporter sdktrace.SpanExporter) Option {
	return Option{func(c *config) { c.spanExporter = exporter }}
}

// WithMetricReader gives metrics to reader instead of OTLP. Shutdown shuts it
// down.
func WithMetricReader(reader sdkmetric.Reader) Option {
	return Option{func(c *config) { c.metricReader = reader }}
}

// WithLogExporter sends logs, and the reports of open spans, to exporter
// instead of OTLP. Shutdown shuts it down.
func WithLogExporter(exporter sdklog.Exporter) Option {
	return Option{func(c *config) { c.logExporter = exporter }}
}

func ifGiven(value string, opt Option) Option {
	if strings.TrimSpace(value) == "" {
		return Option{}
	}
	return opt
}

func everySignal(apply func(*destination)) Option {
	return Option{func(c *config) {
		for _, d := range c.destinations() {
			apply(d)
		}
	}}
}
