package telemetry_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/stdr"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/otel"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/telemetry"
)

// restarting breaks its first connections, as a collector that restarts does.
type restarting struct {
	net.Listener
	breaks atomic.Int64
}

func (l *restarting) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || l.breaks.Add(-1) < 0 {
			return conn, err
		}
		_, _ = conn.Read(make([]byte, 1))
		conn.Close()
	}
}

func TestExportsOutlastARestart(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			flaky := &restarting{Listener: listener}
			flaky.breaks.Store(2)
			c := (&collector{listener: flaky}).start(t, nil)
			// The timeout is for one attempt, and is over before the third begins.
			setenv(t, "OTEL_EXPORTER_OTLP_TIMEOUT=350")
			tel := setup(t, telemetry.WithEnabled(true), telemetry.WithMetrics(false), telemetry.WithProtocol(protocol), telemetry.WithEndpoint(c.URL))
			tel.RecordExit(1, os.ErrPermission)
			must(t, tel.Shutdown(t.Context()))
			if got := c.requests.take(); !slices.Contains(got, protocol+" log ") || tel.Dropped() != (telemetry.Drops{}) {
				t.Errorf("the collector got %q; dropped %+v", got, tel.Dropped())
			}
		})
	}
}

func TestLossesNameTheirCause(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			c := new(collector).start(t, nil)
			c.Close()
			tel := setup(t, telemetry.WithEnabled(true), telemetry.WithProtocol(protocol), telemetry.WithEndpoint(c.URL))
			emit(1)
			// Flush gives up while the exporter still retries, so the cause is not the exporter's to tell.
			var err error
			for tries := 0; tries < 100 && !strings.Contains(fmt.Sprint(err), "refused"); tries++ {
				err = tel.Flush(withTimeout(t, 100*time.Millisecond))
			}
			_ = tel.Shutdown(withTimeout(t, 100*time.Millisecond)) // it warns of the same
			if got := fmt.Sprint(errors.Join(warnings.take()...)); !strings.Contains(got, "dropped 1 spans") || !strings.Contains(got, "refused") {
				t.Errorf("Flush: %v\nwarnings: %s", err, got)
			}
		})
	}
}

func withTimeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestLargeSpanDoesNotCostItsBatch(t *testing.T) {
	var arrived atomic.Int64
	overHTTP := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if len(body) > 4<<20 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		} else if traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body); err == nil {
			arrived.Add(int64(traces.SpanCount()))
		}
	}))
	defer overHTTP.Close()
	for protocol, url := range map[string]string{"grpc": new(collector).start(t, nil).URL, "http/protobuf": overHTTP.URL} {
		tel := setup(t, telemetry.WithEnabled(true), telemetry.WithMetrics(false), telemetry.WithProtocol(protocol), telemetry.WithEndpoint(url))
		emit(2)
		_, span := steplens.Start(t.Context(), steplens.Job, "large", steplens.String("dump", strings.Repeat("x", 4<<20)))
		span.End(nil)
		emit(1)
		_ = tel.Shutdown(t.Context()) // the error may have gone to an earlier export
		if dropped := tel.Dropped().Spans; dropped != 1 {
			t.Errorf("%s: dropped %d spans, want only the large one", protocol, dropped)
		}
	}
	if n := arrived.Load(); n != 3 {
		t.Errorf("%d spans arrived over HTTP, want 3", n)
	}
}

func TestJSONIsCompressedAndItsReplyRead(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		plain, err := gzip.NewReader(r.Body)
		if err != nil {
			t.Error(err)
			return
		}
		body, _ := io.ReadAll(plain)
		if logs, err := new(plog.JSONUnmarshaler).UnmarshalLogs(body); err != nil || logs.LogRecordCount() != 3 {
			t.Errorf("%v: %s", err, body)
		}
		w.Header().Set("Content-Type", "application/json; charset=utf-8")
		fmt.Fprint(w, `{"partialSuccess": {"rejectedLogRecords": "2", "errorMessage": "too old"}}`)
	}))
	defer server.Close()
	setenv(t, "OTEL_EXPORTER_OTLP_COMPRESSION=gzip OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_BLRP_SCHEDULE_DELAY=3600000")
	tel := setup(t, telemetry.WithEnabled(true), telemetry.WithMetrics(false), telemetry.WithLogs(true), telemetry.WithEndpoint(server.URL))
	for range 3 {
		slog.New(tel.LogHandler(nil)).Info("hello")
	}
	if err := tel.Shutdown(t.Context()); err == nil || tel.Dropped().Logs != 2 {
		t.Errorf("error %v, drops %+v", err, tel.Dropped())
	}
}

func TestBareEndpointCausesNoComplaint(t *testing.T) {
	var logged strings.Builder
	otel.SetLogger(stdr.New(log.New(&logged, "", 0)))
	defer otel.SetLogger(stdr.New(log.Default()))
	c := new(collector).start(t, nil)
	bare := c.Listener.Addr().String()
	for _, protocol := range protocols {
		setenv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+bare+" OTEL_EXPORTER_OTLP_PROTOCOL="+protocol)
		tel := setup(t, telemetry.WithEnabled(true))
		emit(1)
		must(t, tel.Shutdown(t.Context()))
		if complaints := warnings.take(); logged.Len() > 0 || len(complaints) > 0 || !slices.Contains(c.requests.take(), protocol+" tra ") {
			t.Errorf("%s: the spans are missing, or there are complaints: %s %v", protocol, &logged, complaints)
		}
		if got := os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"); got != bare {
			t.Errorf("the variable was left as %q", got)
		}
	}
}

func TestNoneHoldsForItsSignal(t *testing.T) {
	c := new(collector).start(t, nil)
	setenv(t, "OTEL_LOGS_EXPORTER=none OTEL_METRICS_EXPORTER=none")
	tel := setup(t, telemetry.WithEnabled(true), telemetry.WithEndpoint(c.URL))
	emit(1)
	tel.RecordExit(0, nil)
	must(t, tel.Shutdown(t.Context()))
	if got := c.requests.take(); !slices.Equal(got, []string{"grpc tra "}) {
		t.Errorf("the collector got %q, want only spans", got)
	}
}

// Metrics are written on a goroutine of the SDK, where a panic would end the job.
func TestConsoleThatPanicsIsAnError(t *testing.T) {
	tel := setup(t, telemetry.WithEnabled(true), telemetry.WithConsole(nil))
	if err := tel.Flush(t.Context()); err == nil || !strings.Contains(err.Error(), "write to the console") {
		t.Errorf("got %v", err)
	}
}
