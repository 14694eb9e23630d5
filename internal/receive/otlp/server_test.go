package otlp

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	tracesvc "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/access"
)

const jsonBody = `{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":"a"}]}]}]}`

func (h *harness) wantOnly(what string, signal record.Signal, proto []byte) {
	h.t.Helper()
	if got, _ := h.take(); len(got) != 1 || got[0].Signal != signal || !bytes.Equal(got[0].Proto, proto) {
		h.t.Errorf("%s: the sink got %d requests, or another than was sent", what, len(got))
	}
}

func TestEncodings(t *testing.T) {
	h := start(t, Config{}, defaultLimits, nil)
	client := h.grpc()
	large := strings.Repeat("x", 5<<20) // past gRPC's usual limit
	for _, name := range []string{"", "gzip", "deflate", "zstd"} {
		pack := func(b []byte) []byte {
			if name == "" {
				return b
			}
			return compress(name, b)
		}
		r := h.post("/v1/traces", pack(wire(large)), "Content-Encoding", name)
		if r.status != http.StatusOK || len(r.body) > 0 || r.header.Get("Content-Type") != protobufType {
			t.Errorf("protobuf in %q: %+v", name, r)
		}
		h.wantOnly("protobuf in "+name, record.Traces, wire(large))

		r = h.post("//v1/traces/", pack([]byte(jsonBody)), "Content-Encoding", name, "Content-Type", "Application/JSON; charset=utf-8")
		if r.status != http.StatusOK || string(r.body) != "{}" || r.header.Get("Content-Type") != jsonType {
			t.Errorf("JSON in %q: %+v", name, r)
		}
		h.wantOnly("JSON in "+name, record.Traces, wire("a"))

		if response, err := client.Export(t.Context(), traces(large), grpc.UseCompressor(name)); err != nil || response.PartialSuccess != nil {
			t.Errorf("gRPC in %q: %v, %v", name, response, err)
		}
		h.wantOnly("gRPC in "+name, record.Traces, wire(large))
	}
}

func TestEverySignalOnEitherPort(t *testing.T) {
	h := start(t, Config{}, defaultLimits, func(context.Context) (record.Outcome, error) { return record.Outcome{}, nil })
	for _, addr := range []string{h.httpAddr, h.grpcAddr} {
		conn := h.dial(addr)
		h.httpAddr = addr
		for signal, service := range []string{"trace.v1.TraceService", "metrics.v1.MetricsService", "logs.v1.LogsService"} {
			must(0, conn.Invoke(t.Context(), "/opentelemetry.proto.collector."+service+"/Export",
				traces("a"), new(tracesvc.ExportTraceServiceResponse)))
			h.wantOnly(service, record.Signal(signal), wire("a"))
			h.post("/v1/"+record.Signal(signal).String(), wire("a"))
			h.wantOnly(service+" over HTTP", record.Signal(signal), wire("a"))
		}
		if err := conn.Invoke(t.Context(), "/other/Call", traces("a"), traces("")); status.Code(err) != codes.Unimplemented {
			t.Errorf("an unknown method: %v", err)
		}
	}
}

func TestEmptyRequestsSucceed(t *testing.T) {
	h := start(t, Config{}, defaultLimits, nil)
	must(h.grpc().Export(t.Context(), new(tracesvc.ExportTraceServiceRequest)))
	for _, r := range []reply{
		h.post("/v1/logs", nil),
		h.post("/v1/logs", nil, "Content-Encoding", "gzip"),
		h.post("/v1/logs", []byte("{}"), "Content-Type", jsonType),
	} {
		if r.status != http.StatusOK {
			t.Errorf("%+v", r)
		}
	}
}

func TestPartialSuccess(t *testing.T) {
	h := start(t, Config{}, defaultLimits, func(context.Context) (record.Outcome, error) {
		return record.Outcome{Added: 1, Rejected: 2, Reason: "short id\xff"}, nil
	})
	var binary, text tracesvc.ExportTraceServiceResponse
	must(0, proto.Unmarshal(h.post("/v1/traces", wire("a")).body, &binary))
	must(0, protojson.Unmarshal(h.post("/v1/traces", []byte(jsonBody), "Content-Type", jsonType).body, &text))
	for _, r := range []*tracesvc.ExportTraceServiceResponse{&binary, &text, must(h.grpc().Export(t.Context(), traces("a")))} {
		if p := r.PartialSuccess; p.GetRejectedSpans() != 2 || p.GetErrorMessage() != "short id\uFFFD" {
			t.Errorf("got %v", r)
		}
	}
}

func TestSinkErrors(t *testing.T) {
	for _, c := range []struct {
		err  error
		http int
		grpc codes.Code
	}{
		{record.ErrMalformed, 400, codes.InvalidArgument},
		{record.ErrTooDeep, 400, codes.InvalidArgument},
		{record.ErrTooLarge, 413, codes.ResourceExhausted},
		{record.ErrUnavailable, 503, codes.Unavailable},
		{errors.New("a bug"), 500, codes.Internal},
	} {
		err := fmt.Errorf("é 100%%\n: %w", c.err)
		h := start(t, Config{}, defaultLimits, func(context.Context) (record.Outcome, error) { return record.Outcome{}, err })
		retry, bad := c.http == http.StatusServiceUnavailable, c.http == http.StatusBadRequest

		var binary, text statuspb.Status
		r := h.post("/v1/traces", wire("a"))
		must(0, proto.Unmarshal(r.body, &binary))
		must(0, protojson.Unmarshal(h.post("/v1/traces", []byte(jsonBody), "Content-Type", jsonType).body, &text))
		if r.status != c.http || (r.header.Get("Retry-After") == "1") != retry {
			t.Errorf("%v: %+v", c.err, r)
		}
		_, grpcErr := h.grpc().Export(t.Context(), traces("a"))
		for _, s := range []*status.Status{status.FromProto(&binary), status.FromProto(&text), status.Convert(grpcErr)} {
			details := s.Details()
			if s.Code() != c.grpc || s.Message() != err.Error() || (len(details) == 1) != (retry || bad) ||
				bad && details[0].(*errdetails.BadRequest).FieldViolations[0].Description != err.Error() ||
				retry && details[0].(*errdetails.RetryInfo).RetryDelay.AsDuration() != time.Second {
				t.Errorf("%v: status %v", c.err, s.Proto())
			}
		}
		if _, log := h.take(); strings.Count(log, "refused an OTLP request") != 1 {
			t.Errorf("three refusals were logged as %q", log)
		}
	}
}

func TestRefusals(t *testing.T) {
	h := start(t, Config{}, defaultLimits, nil)
	megabyte := make([]byte, 1<<20)
	for want, c := range map[string]struct {
		status int
		got    reply
	}{
		"POST to /v1/traces":     {404, h.post("/", wire("a"))},
		"needs POST":             {405, h.do(must(http.NewRequest(http.MethodGet, "http://"+h.httpAddr+"/v1/logs", nil)))},
		"gRPC over HTTP/2":       {415, h.post("/v1/traces", wire("a"), "Content-Type", "text/plain")},
		"use gzip":               {415, h.post("/v1/traces", wire("a"), "Content-Encoding", "br")},
		"not valid gzip":         {400, h.post("/v1/traces", compress("gzip", wire("a"))[:20], "Content-Encoding", "gzip")},
		"not valid zstd":         {400, h.post("/v1/traces", wire("a"), "Content-Encoding", "zstd")},
		"which is a zlib stream": {400, h.post("/v1/traces", compress("raw", wire("a")), "Content-Encoding", "deflate")},
		"not valid deflate":      {400, h.post("/v1/traces", []byte{0xff}, "Content-Encoding", "deflate")},
		"JSON at byte 30":        {400, h.post("/v1/traces", []byte(jsonBody[:30]), "Content-Type", jsonType)},
		"nest more than":         {400, h.post("/v1/traces", bytes.Repeat([]byte("["), 9999), "Content-Type", jsonType)},
		"belong at /v1/traces":   {400, h.post("/v1/logs", []byte(jsonBody), "Content-Type", jsonType)},
		"over 64 MiB":            {413, h.post("/v1/traces", bytes.Repeat(compress("gzip", megabyte), 9999), "Content-Encoding", "gzip")},
		"export smaller batches": {413, h.post("/v1/traces", bytes.Repeat(compress("zstd", megabyte), 9999), "Content-Encoding", "zstd")},
	} {
		if c.got.status != c.status || !bytes.Contains(c.got.body, []byte(want)) {
			t.Errorf("got %d %q, want %d %q", c.got.status, c.got.body, c.status, want)
		}
	}
	if got, _ := h.take(); len(got) > 0 {
		t.Errorf("%d refused requests reached the sink", len(got))
	}
}

// announce starts a request whose body never comes.
func (h *harness) announce(size int) net.Conn {
	conn := must(net.Dial("tcp", h.httpAddr))
	h.t.Cleanup(func() { conn.Close() })
	must(fmt.Fprintf(conn, "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n", protobufType, size))
	return conn
}

func statusFrom(conn net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	conn.Close()
	response.Body.Close()
	return response.StatusCode
}

func TestAnnouncedSizes(t *testing.T) {
	h := start(t, Config{}, defaultLimits, nil)
	if got := statusFrom(h.announce(record.MaxRequestBytes + 1)); got != http.StatusRequestEntityTooLarge {
		t.Errorf("status %d", got)
	}
	for range 8 { // twice the budget, were they taken at their word
		h.announce(record.MaxRequestBytes)
	}
	if r := h.post("/v1/traces", wire("a")); r.status != http.StatusOK {
		t.Errorf("beside silent senders: %+v", r)
	}

	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	h.client.CloseIdleConnections()
	h.client.Transport = transport
	for body, want := range map[string]codes.Code{
		"\x00\x04\x00\x00\x01":    codes.ResourceExhausted,
		"":                        codes.InvalidArgument,
		"\x00\x00\x00\x00\x09abc": codes.InvalidArgument,
		"\x00\x00\x00\x00\x01abc": codes.InvalidArgument,
		"\x01\x00\x00\x00\x01a":   codes.Internal,
		"\x02\x00\x00\x00\x01a":   codes.Internal,
	} {
		r := h.post("/opentelemetry.proto.collector.trace.v1.TraceService/Export", []byte(body), "Content-Type", grpcType)
		if got := r.header.Get("Grpc-Status"); got != fmt.Sprint(int(want)) {
			t.Errorf("%q: status %q, want %d", body, got, want)
		}
	}
}

// blocking returns a sink's answer that waits for release, or its request's end.
func blocking() (a answer, entered, release chan struct{}) {
	entered, release = make(chan struct{}, 8), make(chan struct{})
	return func(ctx context.Context) (record.Outcome, error) {
		entered <- struct{}{}
		select {
		case <-release:
			return record.Outcome{}, nil
		case <-ctx.Done():
			return record.Outcome{}, ctx.Err()
		}
	}, entered, release
}

func (h *harness) exportInBackground(name string) <-chan error {
	client, done := h.grpc(), make(chan error, 1)
	go func() {
		_, err := client.Export(context.Background(), traces(name))
		done <- err
	}()
	return done
}

func TestBudget(t *testing.T) {
	lim := defaultLimits
	lim.heldBytes = 200 << 10
	a, entered, release := blocking()
	h := start(t, Config{}, lim, a)
	name := strings.Repeat("x", 100<<10)
	first := h.exportInBackground(name)
	<-entered
	if err := <-h.exportInBackground(name); status.Code(err) != codes.Unavailable {
		t.Errorf("gRPC past the budget: %v", err)
	}
	if r := h.post("/v1/traces", compress("gzip", wire(name)), "Content-Encoding", "gzip"); r.status != http.StatusServiceUnavailable {
		t.Errorf("inflating past the budget: %+v", r)
	}
	close(release)
	if err := errors.Join(<-first, <-h.exportInBackground(name)); err != nil {
		t.Errorf("within the budget: %v", err)
	}
}

func TestSlowClientsAreCutOff(t *testing.T) {
	lim := defaultLimits
	lim.header, lim.body = 50*time.Millisecond, 50*time.Millisecond
	h := start(t, Config{}, lim, nil)
	silent := must(net.Dial("tcp", h.grpcAddr))
	defer silent.Close()
	must(io.ReadAll(silent)) // returns once the server hangs up
	if got := statusFrom(h.announce(100)); got != http.StatusServiceUnavailable && got != 0 {
		t.Errorf("a body that stalls got %d, which is not retried", got)
	}
}

func TestShutdownDrains(t *testing.T) {
	a, entered, release := blocking()
	h := start(t, Config{}, defaultLimits, a)
	inFlight, stopped := h.exportInBackground("a"), make(chan error)
	<-entered
	h.receiver.gate.close() // as Shutdown does first
	if r := h.post("/v1/traces", wire("b")); r.status != http.StatusServiceUnavailable {
		t.Errorf("a late request: %+v", r)
	}
	go func() { stopped <- h.Shutdown(t.Context()) }()
	close(release)
	if err := errors.Join(<-inFlight, <-stopped); err != nil {
		t.Error(err)
	}
}

func TestShutdownCutsOff(t *testing.T) {
	a, entered, _ := blocking()
	h := start(t, Config{}, defaultLimits, a)
	inFlight := h.exportInBackground("a")
	<-entered
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := h.Shutdown(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Shutdown: %v", err)
	}
	if err := <-inFlight; status.Code(err) != codes.Unavailable {
		t.Errorf("the request in flight: %v", err)
	}
}

func TestListenerFailure(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := Serve(Config{HTTP: listener})
	listener.Close()
	if err := <-s.Failed(); !errors.Is(err, net.ErrClosed) || s.Shutdown(t.Context()) != nil {
		t.Errorf("error %v", err)
	}
}

func TestToken(t *testing.T) {
	h := start(t, Config{Tokens: []string{"other", "secret"}}, defaultLimits, nil)
	viewer := access.RequireToken("secret", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	client := h.grpc()
	for header, want := range map[string]int{
		"Bearer secret": 200, "bearer  secret": 200, "Basic YW55OnNlY3JldA==": 200,
		"": 401, "Bearer": 401, "Bearer secre": 401, "Bearer secrets": 401, "secret": 401, "Basic c2VjcmV0Og==": 401,
	} {
		page, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Authorization", header)
		viewer.ServeHTTP(page, r)
		got := h.post("/v1/traces", wire("a"), "Authorization", header)
		_, err := client.Export(metadata.AppendToOutgoingContext(t.Context(), "authorization", header), traces("a"))
		if page.Code != want || got.status != want || status.Code(err) != map[int]codes.Code{401: codes.Unauthenticated}[want] {
			t.Errorf("%q: viewer %d, HTTP %d, gRPC %v; want %d", header, page.Code, got.status, err, want)
		}
	}
	if requests, log := h.take(); len(requests) != 6 || strings.Contains(log, "secre") {
		t.Errorf("%d requests were taken; log %q", len(requests), log)
	}
}

func TestOtherSitesPagesCannotWrite(t *testing.T) {
	open := start(t, Config{Proxy: &url.URL{Host: "hub.example.com"}}, defaultLimits, nil)
	guarded := start(t, Config{Tokens: []string{"secret"}}, defaultLimits, nil)
	const bearer, password = "Bearer secret", "Basic YW55OnNlY3JldA=="
	for _, c := range []struct {
		server                      *harness
		host, origin, authorization string
		want                        int
	}{
		{open, "127.0.0.1:4318", "", "", 200},
		{open, "0.0.0.0:4318", "", "", 200},
		{open, "localhost:9000", "http://localhost:9000", "", 200},
		{open, "hub.example.com", "", "", 200},
		{open, "evil.example:4318", "", "", 403},
		{open, "evil.example:4318", "http://evil.example:4318", "", 403},
		{open, "127.0.0.1:4318", "https://evil.example", "", 403},
		{open, "127.0.0.1:4318", "null", "", 403},
		{guarded, "host.docker.internal:4318", "", bearer, 200},
		{guarded, "host.docker.internal:4318", "", password, 200},
		{guarded, "127.0.0.1:4318", "https://evil.example", password, 403},
	} {
		r := must(http.NewRequest(http.MethodPost, "http://"+c.server.httpAddr+"/v1/traces", bytes.NewReader(wire("a"))))
		r.Host = c.host
		r.Header = http.Header{"Content-Type": {protobufType}, "Origin": {c.origin}, "Authorization": {c.authorization}}
		got := c.server.do(r).status
		if stored, _ := c.server.take(); got != c.want || (len(stored) == 1) != (c.want == 200) {
			t.Errorf("Host %q, Origin %q, %q: status %d and %d stored, want %d", c.host, c.origin, c.authorization, got, len(stored), c.want)
		}
	}
}

func TestStockExporters(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // for its certificate
	trusting := issuer.Client().Transport.(*http.Transport).TLSClientConfig
	issuer.Close()
	plain := start(t, Config{}, defaultLimits, nil)
	secure := start(t, Config{TLS: &tls.Config{Certificates: issuer.TLS.Certificates}}, defaultLimits, nil)
	for name, c := range map[string]struct {
		server *harness
		client otlptrace.Client
	}{
		"gRPC": {plain, otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL("http://" + plain.grpcAddr))},
		"HTTP": {
			plain, otlptracehttp.NewClient(otlptracehttp.WithEndpointURL("http://"+plain.httpAddr+"/v1/traces"),
				otlptracehttp.WithCompression(otlptracehttp.GzipCompression)),
		},
		"gRPC TLS": {
			secure, otlptracegrpc.NewClient(otlptracegrpc.WithEndpoint(secure.grpcAddr),
				otlptracegrpc.WithTLSCredentials(credentials.NewTLS(trusting))),
		},
		"HTTP TLS": {
			secure, otlptracehttp.NewClient(otlptracehttp.WithEndpoint(secure.httpAddr), otlptracehttp.WithTLSClientConfig(trusting.Clone())),
		},
	} {
		ctx := t.Context()
		if err := errors.Join(c.client.Start(ctx), c.client.UploadTraces(ctx, traces("a").ResourceSpans), c.client.Stop(ctx)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		c.server.wantOnly(name, record.Traces, wire("a"))
	}

	if r := secure.post("/v1/traces", wire("a")); r.status == http.StatusOK {
		t.Error("the TLS listener took plain HTTP")
	}
	if conn, err := tls.Dial("tcp", plain.grpcAddr, trusting); err == nil {
		conn.Close()
	}
	if _, log := plain.take(); !strings.Contains(log, "start its endpoint with http://") {
		t.Errorf("TLS at a plain listener was logged as %q", log)
	}
}
