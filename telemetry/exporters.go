package telemetry

import (
	"context"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploggrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// retry first waits far less than the exporters' default of 5 s, with which no second attempt would fit into a Shutdown.
var retry = otlptracegrpc.RetryConfig{
	Enabled:         true,
	InitialInterval: 250 * time.Millisecond,
	MaxInterval:     5 * time.Second,
	MaxElapsedTime:  30 * time.Second,
}

// exporters builds the exporter of each signal. None of them connects before its first export. They also read the environment
// themselves, so every setting is passed to overrule that. An HTTP exporter gets nil TLS settings, because its client has
// them.
type exporters struct {
	console     *console
	connections []*connection
}

func (e *exporters) spans(ctx context.Context, d destination) (sdktrace.SpanExporter, error) {
	if d.isGRPC() {
		return otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(d.url), otlptracegrpc.WithTLSCredentials(d.credentials()),
			otlptracegrpc.WithHeaders(d.headers), otlptracegrpc.WithCompressor(d.compression.value), otlptracegrpc.WithRetry(retry),
			otlptracegrpc.WithTimeout(d.totalTimeout()), otlptracegrpc.WithDialOption(e.newConnection(d).dialOptions()...))
	}
	return otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(d.httpURL()), otlptracehttp.WithHTTPClient(e.client(d)),
		otlptracehttp.WithTLSClientConfig(nil), otlptracehttp.WithCompression(compression(d, otlptracehttp.GzipCompression)),
		otlptracehttp.WithHeaders(d.headers), otlptracehttp.WithRetry(otlptracehttp.RetryConfig(retry)),
		otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf))
}

func (e *exporters) metrics(ctx context.Context, d destination) (sdkmetric.Exporter, error) {
	if d.isGRPC() {
		return otlpmetricgrpc.New(ctx, otlpmetricgrpc.WithEndpointURL(d.url), otlpmetricgrpc.WithTLSCredentials(d.credentials()),
			otlpmetricgrpc.WithHeaders(d.headers), otlpmetricgrpc.WithCompressor(d.compression.value),
			otlpmetricgrpc.WithRetry(otlpmetricgrpc.RetryConfig(retry)),
			otlpmetricgrpc.WithTimeout(d.totalTimeout()), otlpmetricgrpc.WithDialOption(e.newConnection(d).dialOptions()...))
	}
	return otlpmetrichttp.New(ctx, otlpmetrichttp.WithEndpointURL(d.httpURL()), otlpmetrichttp.WithHTTPClient(e.client(d)),
		otlpmetrichttp.WithTLSClientConfig(nil), otlpmetrichttp.WithCompression(compression(d, otlpmetrichttp.GzipCompression)),
		otlpmetrichttp.WithHeaders(d.headers), otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig(retry)))
}

func (e *exporters) logs(ctx context.Context, d destination) (sdklog.Exporter, error) {
	if d.isGRPC() {
		return otlploggrpc.New(ctx, otlploggrpc.WithEndpointURL(d.url), otlploggrpc.WithTLSCredentials(d.credentials()),
			otlploggrpc.WithHeaders(d.headers), otlploggrpc.WithCompressor(d.compression.value),
			otlploggrpc.WithRetry(otlploggrpc.RetryConfig(retry)),
			otlploggrpc.WithTimeout(d.totalTimeout()), otlploggrpc.WithDialOption(e.newConnection(d).dialOptions()...))
	}
	return otlploghttp.New(ctx, otlploghttp.WithEndpointURL(d.httpURL()), otlploghttp.WithHTTPClient(e.client(d)),
		otlploghttp.WithTLSClientConfig(nil), otlploghttp.WithCompression(compression(d, otlploghttp.GzipCompression)),
		otlploghttp.WithHeaders(d.headers), otlploghttp.WithRetry(otlploghttp.RetryConfig(retry)))
}

// compression returns gzip if the destination wants it, and else none. Each HTTP exporter has its own type for that.
func compression[T ~int](d destination, gzip T) (none T) {
	if d.compression.value == compressionGzip {
		return gzip
	}
	return none
}

func (e *exporters) newConnection(d destination) *connection {
	c := &connection{destination: d}
	e.connections = append(e.connections, c)
	return c
}

// client returns an HTTP client of our own, whose connections close can reach.
// It shares nothing with the program's, which may itself be traced.
func (e *exporters) client(d destination) *http.Client {
	if d.exporter.value == exporterConsole {
		return &http.Client{Transport: jsonTransport{d.signal, e.console}}
	}
	c := e.newConnection(d)
	c.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: d.tls.Clone(), ForceAttemptHTTP2: true}
	if d.protocol.value == protocolJSON {
		return &http.Client{Transport: jsonTransport{d.signal, c}, Timeout: d.timeout}
	}
	return &http.Client{Transport: c, Timeout: d.timeout}
}

// describeFailure returns, in brackets, what is wrong with the collector: the first failure that is known, or else that it is
// slow. It is empty if nothing is sent over the network.
func (e *exporters) describeFailure() string {
	if len(e.connections) == 0 {
		return ""
	}
	failed := slices.IndexFunc(e.connections, func(c *connection) bool { return c.failure.Load() != nil })
	return " (" + e.connections[max(failed, 0)].describeFailure() + ")"
}

func (e *exporters) close() {
	for _, c := range e.connections {
		if c.transport != nil {
			c.transport.CloseIdleConnections()
		}
	}
}

// totalTimeout leaves room for all the retries of one export.
func (d *destination) totalTimeout() time.Duration { return retry.MaxElapsedTime + d.timeout }

func (d *destination) isGRPC() bool {
	return d.exporter.value == exporterOTLP && d.protocol.value == protocolGRPC
}

func (d *destination) httpURL() string {
	if d.exporter.value == exporterConsole {
		return "https://console.invalid/v1/" + d.signal // never dialled
	}
	return d.url
}

func (d *destination) credentials() credentials.TransportCredentials {
	if d.tls == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(d.tls)
}
