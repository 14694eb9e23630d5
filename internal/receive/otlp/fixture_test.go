package otlp

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	tracesvc "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

func TestMain(m *testing.M) {
	for name := range compressors {
		encoding.RegisterCompressor(grpcCompressor(name))
	}
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var compressors = map[string]func(io.Writer) io.WriteCloser{
	"gzip":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	"zstd":    func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))) },
	"raw":     func(w io.Writer) io.WriteCloser { return must(flate.NewWriter(w, flate.BestSpeed)) },
}

func compress(name string, body []byte) []byte {
	var b bytes.Buffer
	w := compressors[name](&b)
	must(w.Write(body))
	must(0, w.Close())
	return b.Bytes()
}

type grpcCompressor string

func (c grpcCompressor) Name() string { return string(c) }
func (c grpcCompressor) Compress(w io.Writer) (io.WriteCloser, error) {
	return compressors[string(c)](w), nil
}
func (grpcCompressor) Decompress(r io.Reader) (io.Reader, error) { return r, nil }

func traces(name string) *tracesvc.ExportTraceServiceRequest {
	return &tracesvc.ExportTraceServiceRequest{ResourceSpans: []*tracepb.ResourceSpans{{
		ScopeSpans: []*tracepb.ScopeSpans{{Spans: []*tracepb.Span{{Name: name}}}},
	}}}
}

func wire(name string) []byte { return must(proto.Marshal(traces(name))) }

type answer func(context.Context) (record.Outcome, error)

// harness is a running server, its sink and its log.
type harness struct {
	*Server
	t                  *testing.T
	grpcAddr, httpAddr string
	client             *http.Client
	answer             answer

	mu       sync.Mutex
	requests []record.Request
	log      strings.Builder
}

func start(t *testing.T, cfg Config, lim limits, a answer) *harness {
	h := &harness{t: t, answer: a, client: &http.Client{Transport: new(http.Transport)}}
	cfg.GRPC, cfg.HTTP = must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	cfg.Sink, cfg.Log = h, slog.New(slog.NewTextHandler(h, nil))
	h.grpcAddr = cfg.GRPC.Addr().String()
	h.httpAddr = cfg.HTTP.Addr().String()
	h.Server = serve(cfg, lim)
	t.Cleanup(func() {
		h.client.CloseIdleConnections()
		must(0, h.Shutdown(context.Background()))
		if held := h.receiver.budget.held.Load(); held != 0 {
			t.Errorf("%d bytes are still held", held)
		}
	})
	return h
}

func (h *harness) Ingest(ctx context.Context, r record.Request) (record.Outcome, error) {
	h.mu.Lock()
	h.requests = append(h.requests, record.Request{Signal: r.Signal, Proto: bytes.Clone(r.Proto)})
	h.mu.Unlock()
	if h.answer != nil {
		return h.answer(ctx)
	}
	return record.Outcome{}, record.Check(r)
}

func (h *harness) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.log.Write(p)
}

// take returns the requests since the last call, and the whole log.
func (h *harness) take() (requests []record.Request, log string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests, h.requests = h.requests, nil
	return requests, h.log.String()
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// post sends protobuf, unless the headers, given as names and values, say otherwise.
func (h *harness) post(path string, body []byte, headers ...string) reply {
	r := must(http.NewRequest(http.MethodPost, "http://"+h.httpAddr+path, bytes.NewReader(body)))
	r.Header.Set("Content-Type", protobufType)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return h.do(r)
}

func (h *harness) do(r *http.Request) reply {
	response, err := h.client.Do(r)
	if err != nil {
		return reply{body: []byte(err.Error())}
	}
	defer response.Body.Close()
	return reply{response.StatusCode, response.Header, must(io.ReadAll(response.Body))}
}

func (h *harness) dial(addr string) *grpc.ClientConn {
	conn := must(grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials())))
	h.t.Cleanup(func() { conn.Close() })
	return conn
}

func (h *harness) grpc() tracesvc.TraceServiceClient {
	return tracesvc.NewTraceServiceClient(h.dial(h.grpcAddr))
}
