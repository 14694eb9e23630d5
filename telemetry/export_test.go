package telemetry_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/grpc"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/telemetry"
)

var protocols = []string{"grpc", "http/protobuf", "http/json"}

// collector speaks OTLP over gRPC and HTTP on one port.
type collector struct {
	*httptest.Server
	requests  list[string] // each as "PROTOCOL SIGNAL CREDENTIAL"
	encodings list[string] // of the same
	rejected  int64        // of each request's spans, over gRPC
	listener  net.Listener // nil for a new one
}

type traceService struct {
	ptraceotlp.UnimplementedGRPCServer
	c *collector
}

func (s *traceService) Export(context.Context, ptraceotlp.ExportRequest) (ptraceotlp.ExportResponse, error) {
	response := ptraceotlp.NewExportResponse()
	if s.c.rejected > 0 {
		response.PartialSuccess().SetRejectedSpans(s.c.rejected)
	}
	return response, nil
}

type metricService struct {
	pmetricotlp.UnimplementedGRPCServer
}

func (*metricService) Export(context.Context, pmetricotlp.ExportRequest) (pmetricotlp.ExportResponse, error) {
	return pmetricotlp.NewExportResponse(), nil
}

type logService struct {
	plogotlp.UnimplementedGRPCServer
}

func (*logService) Export(context.Context, plogotlp.ExportRequest) (plogotlp.ExportResponse, error) {
	return plogotlp.NewExportResponse(), nil
}

// start serves, with TLS if cfg is not nil.
func (c *collector) start(t *testing.T, cfg *tls.Config) *collector {
	services := grpc.NewServer()
	ptraceotlp.RegisterGRPCServer(services, &traceService{c: c})
	pmetricotlp.RegisterGRPCServer(services, &metricService{})
	plogotlp.RegisterGRPCServer(services, &logService{})
	c.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		credential := r.Header.Get("Authorization")
		c.encodings.add(r.Header.Get("Content-Encoding") + r.Header.Get("Grpc-Encoding"))
		if signal, isGRPC := strings.CutPrefix(r.URL.Path, "/opentelemetry.proto.collector."); isGRPC {
			c.requests.add("grpc " + signal[:3] + " " + credential)
			services.ServeHTTP(w, r)
		} else if r.Header.Get("Content-Type") == "application/json" && json.NewDecoder(r.Body).Decode(new(any)) == nil {
			c.requests.add("http/json " + path.Base(r.URL.Path)[:3] + " " + credential)
		} else {
			c.requests.add("http/protobuf " + path.Base(r.URL.Path)[:3] + " " + credential)
		}
	}))
	if c.listener != nil {
		c.Listener.Close()
		c.Listener = c.listener
	}
	c.Config.ErrorLog = log.New(io.Discard, "", 0)
	c.TLS, c.EnableHTTP2 = cfg, true
	if cfg != nil {
		c.StartTLS()
	} else {
		c.Config.Protocols = new(http.Protocols)
		c.Config.Protocols.SetHTTP1(true)
		c.Config.Protocols.SetUnencryptedHTTP2(true)
		c.Start()
	}
	t.Cleanup(c.Close)
	return c
}

// certificate makes one that serves as the authority, the server's and the
// client's, and writes it and its key to one file.
func certificate(t *testing.T) (cfg *tls.Config, file string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	data := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	file = t.TempDir() + "/identity.pem"
	must(t, os.WriteFile(file, data, 0o600))

	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(data)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		RootCAs:      pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}, file
}

// emitAll sends something of each signal. Text that is not UTF-8 is no valid
// protobuf, and must not cost its batch.
func emitAll(tel *telemetry.Telemetry) {
	ctx, span := steplens.Start(context.Background(), steplens.Job, "job", attribute.String("path", "\xff"))
	slog.New(tel.LogHandler(nil)).InfoContext(ctx, "hello \xff", "\xff", []string{"\xff"}, slog.Group("file", "path", "\xff"))
	steplens.TrainingMetrics.Loss.Record(ctx, 1, attribute.String("path", "\xff"))
	span.AddEvent("\xff")
	span.End(new(errors.New("\xff")))
	_, span = steplens.Start(ctx, steplens.Job, "\xff")
	span.End(nil)
}

func TestEachSignalArrives(t *testing.T) {
	cfg, file := certificate(t)
	for _, protocol := range protocols {
		for name, connect := range map[string]func(*testing.T) (*collector, []telemetry.Option){
			"plain": func(t *testing.T) (*collector, []telemetry.Option) {
				c := new(collector).start(t, nil)
				setenv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.URL)
				return c, nil
			},
			"mutual TLS by variables": func(t *testing.T) (*collector, []telemetry.Option) {
				c := new(collector).start(t, cfg)
				setenv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.URL)
				for _, name := range []string{"CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"} {
					t.Setenv("OTEL_EXPORTER_OTLP_"+name, file)
				}
				return c, nil
			},
			"mutual TLS by options": func(t *testing.T) (*collector, []telemetry.Option) {
				c := new(collector).start(t, cfg)
				setenv(t, "OTEL_EXPORTER_OTLP_PROTOCOL=x OTEL_EXPORTER_OTLP_HEADERS=authorization=old OTEL_EXPORTER_OTLP_INSECURE=true")
				return c, []telemetry.Option{
					telemetry.WithEndpoint(c.URL), telemetry.WithProtocol(protocol), telemetry.WithTLS(cfg),
					telemetry.WithHeaders(map[string]string{"Authorization": "Bearer abc"}),
				}
			},
		} {
			t.Run(protocol+", "+name, func(t *testing.T) {
				setenv(t, "STEPLENS_ENABLED=1 STEPLENS_LOGS_ENABLED=1 OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20abc OTEL_EXPORTER_OTLP_PROTOCOL="+protocol)
				c, opts := connect(t)
				// Each signal's resource has this too.
				tel := setup(t, append(opts, telemetry.WithUserID("\xff"))...)
				emitAll(tel)
				must(t, tel.Shutdown(t.Context()))
				got := slices.Compact(slices.Sorted(slices.Values(c.requests.take())))
				want := []string{protocol + " log Bearer abc", protocol + " met Bearer abc", protocol + " tra Bearer abc"}
				if !slices.Equal(got, want) || tel.Dropped() != (telemetry.Drops{}) {
					t.Errorf("got %q, want %q; dropped %+v", got, want, tel.Dropped())
				}
			})
		}
	}
}

func TestUnreachableCollectorCostsOnlyTheSpans(t *testing.T) {
	cfg, _ := certificate(t)
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		for name, endpoint := range map[string]func(*testing.T) string{
			"untrusted": func(t *testing.T) string { return new(collector).start(t, cfg).URL },
			"dead": func(t *testing.T) string {
				c := new(collector).start(t, nil)
				c.Close()
				return c.URL
			},
			"silent": func(t *testing.T) string {
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				must(t, err)
				t.Cleanup(func() { listener.Close() })
				return "http://" + listener.Addr().String()
			},
		} {
			t.Run(protocol+", "+name, func(t *testing.T) {
				url := endpoint(t)
				tel := setup(t, telemetry.WithEnabled(true), telemetry.WithProtocol(protocol), telemetry.WithEndpoint(url))
				emit(600)
				ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
				defer cancel()
				if err := tel.Shutdown(ctx); err == nil || tel.Dropped().Spans != 600 {
					t.Errorf("error %v, drops %+v", err, tel.Dropped())
				}
				if got := errors.Join(warnings.take()...); got == nil || !strings.Contains(got.Error(), "dropped 600 spans and 0 log records ("+url) {
					t.Errorf("warnings: %v", got)
				}
			})
		}
	}
}

func TestOnlyRejectedSpansCountAsDropped(t *testing.T) {
	c := (&collector{rejected: 2}).start(t, nil)
	setenv(t, "OTEL_BSP_SCHEDULE_DELAY=3600000")
	tel := setup(t, telemetry.WithEnabled(true), telemetry.WithEndpoint(c.URL))
	emit(10)
	if err := tel.Flush(t.Context()); err == nil || tel.Dropped().Spans != 2 {
		t.Errorf("error %v, drops %+v", err, tel.Dropped())
	}
}

func TestConsoleWritesOTLPJSONLines(t *testing.T) {
	setenv(t, "OTEL_EXPORTER_OTLP_COMPRESSION=gzip OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_EXPORTER_OTLP_INSECURE=true")
	var out bytes.Buffer
	tel := setup(t, telemetry.WithEnabled(true), telemetry.WithLogs(true), telemetry.WithConsole(&out))
	emitAll(tel)
	steplens.TrainingMetrics.GradNorm.Record(t.Context(), math.NaN())
	must(t, tel.Shutdown(t.Context()))

	lines := map[string]json.RawMessage{}
	for line := range bytes.Lines(out.Bytes()) {
		must(t, json.Unmarshal(line, &lines))
	}
	if got := slices.Sorted(maps.Keys(lines)); !slices.Equal(got, []string{"resourceLogs", "resourceMetrics", "resourceSpans"}) {
		t.Fatalf("the console has %v", got)
	}
	traces, err := new(ptrace.JSONUnmarshaler).UnmarshalTraces([]byte(`{"resourceSpans":` + string(lines["resourceSpans"]) + "}"))
	if err != nil || traces.SpanCount() == 0 {
		t.Errorf("read the spans back: %v", err)
	}
}

// Each of these is valid by the specification of the variables.
func TestValuesThatTheStandardAllows(t *testing.T) {
	_, file := certificate(t)
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			c := new(collector).start(t, nil)
			setenv(t, "STEPLENS_ENABLED=1 STEPLENS_LOGS_ENABLED=1 OTEL_EXPORTER_OTLP_PROTOCOL="+protocol+
				" OTEL_EXPORTER_OTLP_ENDPOINT="+c.URL+" OTEL_EXPORTER_OTLP_CERTIFICATE="+file+
				" OTEL_EXPORTER_OTLP_COMPRESSION=GZIP OTEL_EXPORTER_OTLP_INSECURE=False OTEL_EXPORTER_OTLP_TIMEOUT=0"+
				" OTEL_BSP_EXPORT_TIMEOUT=0 OTEL_BSP_SCHEDULE_DELAY=0 OTEL_BLRP_EXPORT_TIMEOUT=0 OTEL_METRIC_EXPORT_TIMEOUT=0")
			tel := setup(t)
			emitAll(tel)
			must(t, tel.Shutdown(t.Context()))
			if got := c.encodings.take(); len(got) < 3 || !slices.Equal(slices.Compact(got), []string{"gzip"}) {
				t.Errorf("the requests had the encodings %q", got)
			}
			if got := warnings.take(); len(got) > 0 {
				t.Errorf("warned: %v", got)
			}
		})
	}
}
