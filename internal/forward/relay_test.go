package forward

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	logspb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// backEnd is a stock gRPC server and an OTLP/HTTP handler on one port.
type backEnd struct {
	*httptest.Server
	// traces answers the gRPC trace service, and http every HTTP request, unless they are nil.
	traces func() (*tracepb.ExportTraceServiceResponse, error)
	http   http.HandlerFunc

	got            recordtest.Store
	authorizations sync.Map
}

type (
	traceService struct {
		tracepb.UnimplementedTraceServiceServer
		*backEnd
	}
	metricsService struct {
		metricspb.UnimplementedMetricsServiceServer
		*backEnd
	}
	logsService struct {
		logspb.UnimplementedLogsServiceServer
		*backEnd
	}
)

func (b *backEnd) keep(signal record.Signal, request proto.Message) error {
	encoded, _ := proto.Marshal(request)
	_, err := b.got.Ingest(context.Background(), record.Request{Signal: signal, Proto: encoded})
	return err
}

func (s traceService) Export(_ context.Context, r *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	if s.traces != nil {
		return s.traces()
	}
	return &tracepb.ExportTraceServiceResponse{}, s.keep(record.Traces, r)
}

func (s metricsService) Export(_ context.Context, r *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	return &metricspb.ExportMetricsServiceResponse{}, s.keep(record.Metrics, r)
}

func (s logsService) Export(_ context.Context, r *logspb.ExportLogsServiceRequest) (*logspb.ExportLogsServiceResponse, error) {
	return &logspb.ExportLogsServiceResponse{}, s.keep(record.Logs, r)
}

func (b *backEnd) start(t *testing.T, scheme string) Remote {
	services := grpc.NewServer()
	tracepb.RegisterTraceServiceServer(services, traceService{backEnd: b})
	metricspb.RegisterMetricsServiceServer(services, metricsService{backEnd: b})
	logspb.RegisterLogsServiceServer(services, logsService{backEnd: b})
	b.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.authorizations.Store(r.Header.Get("Authorization"), true)
		if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			services.ServeHTTP(w, r)
		} else if b.http != nil {
			b.http(w, r)
		} else if body, err := io.ReadAll(r.Body); err == nil {
			signal := map[string]record.Signal{"/v1/metrics": record.Metrics, "/v1/logs": record.Logs}[r.URL.Path]
			_, _ = b.got.Ingest(r.Context(), record.Request{Signal: signal, Proto: body})
		}
	}))
	b.Config.ErrorLog, b.Config.Protocols = log.New(io.Discard, "", 0), new(http.Protocols)
	b.Config.Protocols.SetHTTP1(true)
	b.Config.Protocols.SetHTTP2(true)
	b.Config.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(b.Close)
	remote := Remote{URL: scheme + "://" + b.Listener.Addr().String()}
	if !strings.HasSuffix(scheme, "s") {
		b.Start()
		return remote
	}
	b.EnableHTTP2, b.TLS = true, &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	b.StartTLS()
	remote.TLS = &tls.Config{RootCAs: x509.NewCertPool(), Certificates: b.TLS.Certificates}
	remote.TLS.RootCAs.AddCert(b.Certificate())
	return remote
}

func relayTo(t *testing.T, remote Remote, requests ...record.Request) *Relay {
	t.Helper()
	relay, err := NewRelay(remote, func(error) {})
	if err != nil {
		t.Fatal(err)
	}
	for _, request := range requests {
		blocks, _, _ := new(record.Splitter).Split(request)
		relay.Add(blocks[0])
	}
	return relay
}

func everySignal() []record.Request {
	job := recordtest.Attributes{"service.name": "job"}
	return []record.Request{spansOf(500, 10), recordtest.Gauge(job, "loss", 0, 1), recordtest.Logs(job, recordtest.Event{Name: "e"})}
}

func TestEverySignalArrivesByEachProtocol(t *testing.T) {
	for _, scheme := range []string{"http", "https", "grpc", "grpcs"} {
		b := &backEnd{}
		remote := b.start(t, scheme)
		remote.Headers = []string{"authorization=old", "Authorization = Bearer a=b"}
		if scheme == "http" {
			remote.URL += "/v1/traces"
		}
		relay := relayTo(t, remote, everySignal()...)
		relay.Close(t.Context())
		for signal, want := range []int64{500, 1, 1} {
			if got := b.got.Processes()[0].Activity[signal].Count; got != want || relay.Counts(record.Signal(signal)) != (Counts{Delivered: want}) {
				t.Errorf("%s: %d of signal %d arrived, and %+v", scheme, got, signal, relay.Counts(record.Signal(signal)))
			}
		}
		for header := range b.authorizations.Range {
			if header != "Bearer a=b" {
				t.Errorf("%s: the authorization was %q", scheme, header)
			}
		}
	}
}

// verdict sends one request, and says what the queue would make of the answer.
func verdict(t *testing.T, remote Remote) (string, error) {
	relay := relayTo(t, remote)
	defer relay.Close(t.Context())
	err := relay.server.Send(t.Context(), spansOf(3, 1))
	if partial, ok := errors.AsType[*partialError](err); ok && partial.rejected == 2 {
		return "partial", err
	}
	if busy, ok := errors.AsType[*busyError](err); ok && busy.wait > 0 {
		return "wait " + busy.wait.Round(time.Minute).String(), err
	}
	if errors.Is(err, ErrRefused) {
		return "refused", err
	}
	return map[bool]string{true: "sent", false: "retry"}[err == nil], err
}

var partial = &tracepb.ExportTraceServiceResponse{PartialSuccess: &tracepb.ExportTracePartialSuccess{RejectedSpans: 2}}

func TestGRPCAnswersAreReadAsTheSpecificationSays(t *testing.T) {
	withDelay := func(code codes.Code) error {
		s, _ := status.New(code, "").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(2 * time.Minute)})
		return s.Err()
	}
	for answer, want := range map[error]string{
		nil: "partial", status.Error(codes.Unavailable, ""): "retry", status.Error(codes.Aborted, ""): "retry",
		withDelay(codes.Unavailable): "wait 2m0s", withDelay(codes.ResourceExhausted): "wait 2m0s", withDelay(codes.Internal): "refused",
		status.Error(codes.ResourceExhausted, ""): "refused", status.Error(codes.InvalidArgument, ""): "refused",
		status.Error(codes.Unimplemented, ""): "refused", status.Error(codes.Unauthenticated, ""): "refused",
	} {
		b := &backEnd{traces: func() (*tracepb.ExportTraceServiceResponse, error) { return partial, answer }}
		if got, _ := verdict(t, b.start(t, "grpc")); got != want {
			t.Errorf("%v: %s, want %s", answer, got, want)
		}
	}
}

func TestHTTPAnswersAreReadAsTheSpecificationSays(t *testing.T) {
	rejection, _ := proto.Marshal(partial)
	for _, c := range []struct {
		status                 int
		retryAfter, body, want string
	}{
		{200, "", string(rejection), "partial"}, {200, "", "{}", "sent"}, {503, "120", "", "wait 2m0s"}, {503, "soon", "", "retry"},
		{429, time.Now().Add(3 * time.Minute).UTC().Format(http.TimeFormat), "", "wait 3m0s"}, {500, "120", "", "refused"},
	} {
		b := &backEnd{http: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}}
		if got, _ := verdict(t, b.start(t, "http")); got != c.want {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestOneSignalsOutageDoesNotHoldUpTheOthers(t *testing.T) {
	b := &backEnd{traces: func() (*tracepb.ExportTraceServiceResponse, error) { return nil, status.Error(codes.Unavailable, "") }}
	relay := relayTo(t, b.start(t, "grpc"), everySignal()...)
	ctx, cancel := context.WithCancel(t.Context())
	if err := errors.Join(relay.queues[record.Metrics].Flush(ctx), relay.queues[record.Logs].Flush(ctx)); err != nil {
		t.Error(err)
	}
	cancel()
	relay.Close(ctx)
	if relay.Counts(record.Traces).Waiting != 500 || relay.Counts(record.Logs).Delivered != 1 {
		t.Errorf("traces %+v, logs %+v", relay.Counts(record.Traces), relay.Counts(record.Logs))
	}
}

func TestAnUntrustedServerGetsNothingAndErrorsHoldNoCredentials(t *testing.T) {
	for _, scheme := range []string{"https", "grpcs"} {
		b := &backEnd{}
		remote := b.start(t, scheme)
		remote.URL, remote.TLS.RootCAs = strings.Replace(remote.URL, "//", "//secret:secret@", 1)+"?key=secret", nil
		if got, err := verdict(t, remote); got != "retry" || strings.Contains(err.Error(), "secret") ||
			!strings.Contains(err.Error(), "certificate") {
			t.Errorf("%s: %s, %v", scheme, got, err)
		}
	}
	for _, remote := range []Remote{
		{URL: "127.0.0.1:4317"}, {URL: "ftp://secret@127.0.0.1"}, {URL: "grpc://127.0.0.1/secret"}, {URL: "http://secret:%zz@127.0.0.1"},
		{URL: "http://127.0.0.1", Headers: []string{"Authorization: Bearer secret="}},
		{URL: "http://127.0.0.1", Headers: []string{"a=secret\r\nb: c"}},
		{URL: "grpc://127.0.0.1", TLS: &tls.Config{}},
	} {
		if _, err := NewRelay(remote, nil); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: %v", remote, err)
		}
	}
}

// A back end's reply to a success may be anything, and must never cause a retry or a negative count.
func FuzzSuccessReply(f *testing.F) {
	rejection, _ := proto.Marshal(partial)
	f.Add(rejection)
	f.Add([]byte("{}"))
	f.Fuzz(func(t *testing.T, body []byte) {
		err := readSuccess(&url.URL{}, record.Traces, body)
		if partly, ok := errors.AsType[*partialError](err); err != nil && (!ok || partly.rejected < 0) {
			t.Errorf("got %#v", err)
		}
	})
}
