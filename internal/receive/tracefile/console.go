package tracefile

// The Python SDK's console exporters print each span, log record or round of
// metrics as an object of their own design, with attributes as plain maps.

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/steplens/steplens/internal/record"
)

var (
	// A trace state is printed as ['{key=a, value=b}', ...].
	traceStateEntry = regexp.MustCompile(`\{key=([^,]*), value=(.*?)\}['"]`)
	// Some versions print a severity as <SeverityNumber.WARN: 13>.
	severityName = regexp.MustCompile(`(\d+)>$`)
)

func isConsoleSpan(o object) bool {
	return o.get("context").IsObject() && o.get("start_time").Exists() && strings.HasPrefix(o.get("kind").Text(), "SpanKind.")
}

func isConsoleLog(o object) bool {
	return o.get("severity_number").Exists() && o.get("dropped_attributes").Exists() && o.get("resource").IsObject()
}

func (c *converter) consoleSpan(o object) error {
	context, status := members(o.get("context")), members(o.get("status"))
	span := &tracepb.Span{
		TraceId:           c.id(context.get("trace_id"), traceIDBytes),
		SpanId:            c.id(context.get("span_id"), spanIDBytes),
		TraceState:        traceState(context.get("trace_state")),
		ParentSpanId:      c.id(o.get("parent_id"), spanIDBytes),
		Name:              o.get("name").Text(),
		Kind:              spanKind(strings.TrimPrefix(o.get("kind").Text(), "SpanKind.")),
		StartTimeUnixNano: c.instant(o.get("start_time")),
		EndTimeUnixNano:   c.instant(o.get("end_time")),
		Attributes:        c.keyValues(o.get("attributes"), 0),
		Status:            &tracepb.Status{Code: statusCode(status.get("status_code").Text()), Message: status.get("description").Text()},
	}
	for v := range o.get("events").Elements() {
		event := members(v)
		span.Events = append(span.Events, &tracepb.Span_Event{
			Name:         event.get("name").Text(),
			TimeUnixNano: c.instant(event.get("timestamp")),
			Attributes:   c.keyValues(event.get("attributes"), 0),
		})
	}
	for v := range o.get("links").Elements() {
		link := members(v)
		context := members(link.get("context"))
		span.Links = append(span.Links, &tracepb.Span_Link{
			TraceId:    c.id(context.get("trace_id"), traceIDBytes),
			SpanId:     c.id(context.get("span_id"), spanIDBytes),
			TraceState: traceState(context.get("trace_state")),
			Attributes: c.keyValues(link.get("attributes"), 0),
		})
	}
	return c.emit(c.consoleOrigin(record.Traces, o.get("resource"), o.get("instrumentation_scope")), span)
}

func (c *converter) consoleLog(o object) error {
	severity, _ := integer(o.get("severity_number"))
	if name := severityName.FindStringSubmatch(o.get("severity_number").Text()); name != nil {
		severity, _ = strconv.ParseInt(name[1], 10, 32) // the largest will do for one out of range
	}
	log := &logspb.LogRecord{
		TimeUnixNano:           c.instant(o.get("timestamp")),
		ObservedTimeUnixNano:   c.instant(o.get("observed_timestamp")),
		SeverityNumber:         logspb.SeverityNumber(severity),
		SeverityText:           o.get("severity_text").Text(),
		Attributes:             c.keyValues(o.get("attributes"), 0),
		DroppedAttributesCount: uint32(c.wholeNumber(o.get("dropped_attributes"))),
		Flags:                  uint32(c.wholeNumber(o.get("trace_flags"))),
		TraceId:                c.id(o.get("trace_id"), traceIDBytes),
		SpanId:                 c.id(o.get("span_id"), spanIDBytes),
		EventName:              o.get("event_name").Text(),
	}
	if body := o.get("body"); !body.IsNull() {
		log.Body = c.value(body, 0)
	}
	return c.emit(c.consoleOrigin(record.Logs, o.get("resource"), o.get("instrumentation_scope")), log)
}

func (c *converter) consoleOrigin(signal record.Signal, resource, scope value) origin {
	b := &c.reader.batch
	from := origin{signal: signal, resource: b.resources[string(resource.Raw)]}
	if from.resource == "" {
		o := members(resource)
		from.resource = c.resource(c.keyValues(o.get("attributes"), 0), o.get("schema_url").Text())
		if b.resources == nil {
			b.resources = map[string]string{}
		}
		if c.fault == nil {
			b.resources[string(resource.Raw)] = from.resource
			b.bytes += len(resource.Raw)
		}
	}
	if o := members(scope); o != nil {
		from.scope = c.scope(&commonpb.InstrumentationScope{
			Name:       o.get("name").Text(),
			Version:    o.get("version").Text(),
			Attributes: c.keyValues(o.get("attributes"), 0),
		}, o.get("schema_url").Text())
	}
	return from
}

// instant reads an ISO 8601 time; null is 0.
func (c *converter) instant(v value) uint64 {
	if v.IsNull() {
		return 0
	}
	t, err := time.Parse(time.RFC3339Nano, v.Text())
	if err != nil {
		c.fail(v, fmt.Errorf("%.40q is not a time such as 2026-01-02T15:04:05.000000Z", v.Text()))
	}
	return uint64(t.UnixNano())
}

func traceState(v value) string {
	if v.Text() == "[]" {
		return ""
	}
	var entries []string
	for _, entry := range traceStateEntry.FindAllStringSubmatch(v.Text(), -1) {
		entries = append(entries, entry[1]+"="+entry[2])
	}
	return strings.Join(entries, ",")
}
