package launch

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"syscall"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/support/unknown"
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
	if err != nil {
		r.warnOfLoss(err)
		return
	}
	r.sendEncoded(signal, data)
}

func (r *reporter) sendEncoded(signal record.Signal, data []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
	defer cancel()
	if _, err := r.sink.Ingest(ctx, record.Request{Signal: signal, Proto: data}); err != nil {
		r.warnOfLoss(err)
	}
}

func (r *reporter) warnOfLoss(err error) {
	r.warned.Do(func() { r.log.Warn("some of the launcher's own telemetry is lost", "error", err) })
}

func (r *reporter) events(p *watched, events ...*logspb.LogRecord) {
	r.eventsOf(p.read(".resource"), events...)
}

// eventsOf sends events under the resource that data holds as an OTLP message.
func (r *reporter) eventsOf(data []byte, events ...*logspb.LogRecord) {
	resource := &resourcepb.Resource{}
	if len(data) == 0 || len(events) == 0 || proto.Unmarshal(data, resource) != nil {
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

// openSpans reports the spans that a process has open, or had when it died. frozen says that it lives but cannot report.
func (r *reporter) openSpans(p *watched, stack string, frozen bool) {
	shared := []*commonpb.KeyValue{keyvalue.Of("steplens.idle_seconds", p.idle.Seconds())}
	if p.state.Iteration != unknown.Int {
		shared = append(shared, keyvalue.Of("dl.iteration", p.state.Iteration))
	}
	if p.state.Collectives != unknown.Int {
		shared = append(shared, keyvalue.Of("steplens.collective.count", p.state.Collectives))
	}
	if p.state.BetweenSteps != 0 {
		shared = append(shared, keyvalue.Of("steplens.loop.between_steps", true))
	}
	if frozen {
		shared = append(shared, keyvalue.Of("steplens.process.frozen", true))
	}
	var events []*logspb.LogRecord
	open := p.state.open()
	for i, s := range open {
		e := event("steplens.span.open", p.state.Progress+int64(p.idle),
			keyvalue.Of("steplens.span.name", s.name()), keyvalue.Of("steplens.span.start_unix_nano", s.Start))
		e.TraceId, e.SpanId = s.Trace[:], s.Span[:]
		e.Attributes = append(e.Attributes, shared...)
		if i == len(open)-1 && stack != "" {
			e.Attributes = append(e.Attributes, keyvalue.Of("code.stacktrace", stack))
		}
		events = append(events, e)
	}
	r.events(p, events...)
}

// exit reports a process's end. code is its exit code, or minus its signal, or nil if neither is known.
func (r *reporter) exit(p *watched, code *int) {
	e := event("steplens.process.exit", p.died.UnixNano())
	switch {
	case code == nil:
		e.Attributes = append(e.Attributes, keyvalue.Of("steplens.process.vanished", true))
	case *code < 0:
		signal := syscall.Signal(-*code)
		e.Attributes = append(e.Attributes, keyvalue.Of("steplens.signal", cmp.Or(unix.SignalName(signal), signal.String())))
	default:
		e.Attributes = append(e.Attributes, keyvalue.Of("process.exit.code", *code))
	}
	if p.state.Iteration != unknown.Int && p.state.Exited == 0 && len(p.state.open()) > 0 {
		e.Attributes = append(e.Attributes, keyvalue.Of("dl.iteration", p.state.Iteration))
	}
	r.events(p, e)
}

func (r *reporter) stop(p *watched, reason string, at time.Time) {
	r.events(p, event("steplens.process.stop", at.UnixNano(), keyvalue.Of("steplens.stop.reason", reason)))
}

// rankOf reads an OTLP Resource message, and returns unknown.Int if it has no rank.
func rankOf(resource []byte) int64 {
	for key, value := range (&record.Process{Resource: resource}).Attributes() {
		if rank, ok := value.Int(); ok && dialect.Builtin().Process.Rank.Has(key) {
			return rank
		}
	}
	return unknown.Int
}
