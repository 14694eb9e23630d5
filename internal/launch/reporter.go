package launch

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

// Why a process was told to end, as the attribute steplens.stop.reason says it.
const (
	stopSignal   = "signal"   // the launcher was signalled
	stopHang     = "hang"     // --kill-on-hang
	stopPeer     = "peer"     // its parent saw another rank fail, or was signalled itself
	stopLeftover = "leftover" // the command ended without it
)

var scope = &commonpb.InstrumentationScope{Name: "steplens.launcher"}

// reporter writes the launcher's own telemetry. An event about a process goes under that process's resource.
type reporter struct {
	sink   record.Sink
	log    *slog.Logger
	warned sync.Once
}

func (r *reporter) send(signal record.Signal, message proto.Message) {
	data, err := proto.Marshal(message)
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), evidenceTime)
		defer cancel()
		_, err = r.sink.Ingest(ctx, record.Request{Signal: signal, Proto: data})
	}
	if err != nil {
		r.warned.Do(func() { r.log.Warn("some of the launcher's own telemetry is lost", "error", err) })
	}
}

func (r *reporter) events(p *watched, events ...*logspb.LogRecord) {
	resource := &resourcepb.Resource{}
	if data := p.read(".resource"); len(data) == 0 || len(events) == 0 || proto.Unmarshal(data, resource) != nil {
		return
	}
	r.send(record.Logs, &logspb.LogsData{ResourceLogs: []*logspb.ResourceLogs{{
		Resource: resource, ScopeLogs: []*logspb.ScopeLogs{{Scope: scope, LogRecords: events}},
	}}})
}

func event(name string, unixNano int64, attributes ...*commonpb.KeyValue) *logspb.LogRecord {
	return &logspb.LogRecord{
		EventName: name, TimeUnixNano: uint64(unixNano), ObservedTimeUnixNano: uint64(unixNano),
		SeverityNumber: logspb.SeverityNumber_SEVERITY_NUMBER_INFO, Attributes: attributes,
	}
}

// openSpans reports what the process has open, or had when it died.
func (r *reporter) openSpans(p *watched, stack string, frozen bool) {
	shared := []*commonpb.KeyValue{attribute("steplens.idle_seconds", p.idle.Seconds())}
	if p.state.Iteration >= 0 {
		shared = append(shared, attribute("dl.iteration", p.state.Iteration))
	}
	if p.state.Collectives >= 0 {
		shared = append(shared, attribute("steplens.collective.count", p.state.Collectives))
	}
	if frozen {
		shared = append(shared, attribute("steplens.process.frozen", true))
	}
	var events []*logspb.LogRecord
	open := p.state.open()
	for i, s := range open {
		e := event("steplens.span.open", p.state.Progress+int64(p.idle),
			attribute("steplens.span.name", s.name()), attribute("steplens.span.start_unix_nano", s.Start))
		e.TraceId, e.SpanId, e.Attributes = s.Trace[:], s.Span[:], append(e.Attributes, shared...)
		if i == len(open)-1 && stack != "" {
			e.Attributes = append(e.Attributes, attribute("code.stacktrace", stack))
		}
		events = append(events, e)
	}
	r.events(p, events...)
}

// exit reports an exit code, or minus a signal, or with nil only that the process has gone.
func (r *reporter) exit(p *watched, code *int) {
	e := event("steplens.process.exit", p.died.UnixNano())
	switch {
	case code == nil:
		e.Attributes = append(e.Attributes, attribute("steplens.process.vanished", true))
	case *code < 0:
		signal := syscall.Signal(-*code)
		e.Attributes = append(e.Attributes, attribute("steplens.signal", cmp.Or(unix.SignalName(signal), signal.String())))
	default:
		e.Attributes = append(e.Attributes, attribute("process.exit.code", int64(*code)))
	}
	if p.state.Iteration >= 0 && p.state.Exited == 0 && len(p.state.open()) > 0 {
		e.Attributes = append(e.Attributes, attribute("dl.iteration", p.state.Iteration))
	}
	r.events(p, e)
}

func (r *reporter) stop(p *watched, reason string, at time.Time) {
	r.events(p, event("steplens.process.stop", at.UnixNano(), attribute("steplens.stop.reason", reason)))
}

func attribute[T string | int64 | float64 | bool](key string, value T) *commonpb.KeyValue {
	v := &commonpb.AnyValue{}
	switch value := any(value).(type) {
	case string:
		v.Value = &commonpb.AnyValue_StringValue{StringValue: strings.ToValidUTF8(value, "\uFFFD")}
	case int64:
		v.Value = &commonpb.AnyValue_IntValue{IntValue: value}
	case float64:
		v.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: value}
	case bool:
		v.Value = &commonpb.AnyValue_BoolValue{BoolValue: value}
	}
	return &commonpb.KeyValue{Key: key, Value: v}
}

// rankOf reads an OTLP Resource message, and returns -1 if it has no rank.
func rankOf(resource []byte) int64 {
	for key, value := range (&record.Process{Resource: resource}).Attributes() {
		if rank, ok := value.Int(); ok && key == "dl.rank" {
			return rank
		}
	}
	return -1
}
