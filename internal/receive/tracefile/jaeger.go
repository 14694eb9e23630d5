package tracefile

// Jaeger's JSON has fewer fields than OTLP, and keeps the rest in tags. This
// undoes the mapping that OpenTelemetry specifies for it.

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/steplens/steplens/internal/record"
)

func isJaegerTrace(o object) bool {
	return o.get("spans").IsArray() && (o.get("traceID").Exists() || o.get("processes").IsObject())
}

func isJaegerReply(o object) bool {
	return isJaegerTrace(members(first(o.get("data"))))
}

func (c *converter) jaegerReply(o object) error {
	for problem := range o.get("errors").Elements() {
		c.reader.warn(c.reader.at(c.doc.first, fmt.Errorf("traces may be missing, since Jaeger reported %.200q", members(problem).get("msg").Text())))
	}
	for trace := range o.get("data").Elements() {
		if err := c.jaegerTrace(members(trace)); err != nil {
			return err
		}
	}
	return nil
}

func (c *converter) jaegerTrace(o object) error {
	resources := map[string]string{} // the ids mean something else in each trace
	for _, process := range members(o.get("processes")) {
		resources[string(process.key)] = c.jaegerResource(process.value)
	}
	for v := range o.get("spans").Elements() {
		fields := members(v)
		span, scope := c.jaegerSpan(fields)
		from := origin{signal: record.Traces, resource: resources[fields.get("processID").Text()], scope: c.scope(scope, "")}
		if process := fields.get("process"); from.resource == "" && process.IsObject() {
			from.resource = c.jaegerResource(process)
		} else if from.resource == "" {
			c.fail(v, fmt.Errorf("a span's processID is %.40q, which its trace does not list", fields.get("processID").Text()))
		}
		if err := c.emit(from, span); err != nil {
			return err
		}
	}
	return nil
}

func (c *converter) jaegerResource(v value) string {
	const serviceName = "service.name"
	process := members(v)
	attributes := []*commonpb.KeyValue{{Key: serviceName, Value: stringValue(process.get("serviceName").Text())}}
	for tag := range process.get("tags").Elements() {
		if attribute := c.jaegerTag(tag); attribute.Key != serviceName {
			attributes = append(attributes, attribute)
		}
	}
	return c.resource(attributes, "")
}

func (c *converter) jaegerSpan(o object) (*tracepb.Span, *commonpb.InstrumentationScope) {
	start := c.microseconds(o.get("startTime"))
	span := &tracepb.Span{
		TraceId:           c.id(o.get("traceID"), traceIDBytes),
		SpanId:            c.id(o.get("spanID"), spanIDBytes),
		ParentSpanId:      c.id(o.get("parentSpanID"), spanIDBytes),
		Name:              o.get("operationName").Text(),
		StartTimeUnixNano: start,
		// Jaeger wraps a negative duration around 2^64, and so does this sum.
		EndTimeUnixNano: start + c.microseconds(o.get("duration")),
		Status:          new(tracepb.Status),
	}
	for v := range o.get("references").Elements() {
		c.jaegerReference(span, members(v))
	}
	for v := range o.get("logs").Elements() {
		span.Events = append(span.Events, c.jaegerLog(members(v)))
	}
	scope := new(commonpb.InstrumentationScope)
	for v := range o.get("tags").Elements() {
		tag := c.jaegerTag(v)
		switch s := tag.Value.GetStringValue(); {
		case tag.Key == "span.kind" && spanKind(s) != 0:
			span.Kind = spanKind(s)
		case tag.Key == "otel.scope.name", tag.Key == "otel.library.name":
			scope.Name = s
		case tag.Key == "otel.scope.version", tag.Key == "otel.library.version":
			scope.Version = s
		case tag.Key == "otel.status_code":
			span.Status.Code = max(span.Status.Code, statusCode(s)) // an error outranks the others
		case tag.Key == "error" && (tag.Value.GetBoolValue() || s == "true"):
			span.Status.Code = tracepb.Status_STATUS_CODE_ERROR
		case tag.Key == "otel.status_description":
			span.Status.Message = s
		case tag.Key == "w3c.tracestate":
			span.TraceState = s
		default:
			span.Attributes = append(span.Attributes, tag)
		}
	}
	return span, scope
}

// jaegerReference makes the first CHILD_OF within the trace the parent, and any other a link.
func (c *converter) jaegerReference(span *tracepb.Span, o object) {
	traceID, spanID := c.id(o.get("traceID"), traceIDBytes), c.id(o.get("spanID"), spanIDBytes)
	isChild := o.get("refType").Text() == "CHILD_OF"
	if isChild && bytes.Equal(traceID, span.TraceId) && (span.ParentSpanId == nil || bytes.Equal(spanID, span.ParentSpanId)) {
		span.ParentSpanId = spanID
		return
	}
	refType := "follows_from"
	if isChild {
		refType = "child_of"
	}
	span.Links = append(span.Links, &tracepb.Span_Link{
		TraceId:    traceID,
		SpanId:     spanID,
		Attributes: []*commonpb.KeyValue{{Key: "opentracing.ref_type", Value: stringValue(refType)}},
	})
}

func (c *converter) jaegerLog(o object) *tracepb.Span_Event {
	event := &tracepb.Span_Event{TimeUnixNano: c.microseconds(o.get("timestamp"))}
	for v := range o.get("fields").Elements() {
		if field := c.jaegerTag(v); field.Key == "event" && event.Name == "" && field.Value.GetStringValue() != "" {
			event.Name = field.Value.GetStringValue()
		} else {
			event.Attributes = append(event.Attributes, field)
		}
	}
	return event
}

// jaegerTag gives a value its stated type if it can have it, and otherwise its JSON type.
func (c *converter) jaegerTag(v value) *commonpb.KeyValue {
	o := members(v)
	value, literal := c.value(o.get("value"), 0), o.get("value").Text()
	switch o.get("type").Text() {
	case "int64":
		if n, err := strconv.ParseInt(literal, 10, 64); err == nil {
			value.Value = &commonpb.AnyValue_IntValue{IntValue: n}
		}
	case "float64":
		if x, err := strconv.ParseFloat(literal, 64); err == nil {
			value.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: x}
		}
	case "bool":
		if b, err := strconv.ParseBool(literal); err == nil {
			value.Value = &commonpb.AnyValue_BoolValue{BoolValue: b}
		}
	case "binary":
		if b, err := base64.StdEncoding.DecodeString(literal); err == nil {
			value.Value = &commonpb.AnyValue_BytesValue{BytesValue: b}
		}
	}
	return &commonpb.KeyValue{Key: o.get("key").Text(), Value: value}
}

// microseconds returns a whole number of them as nanoseconds, modulo 2^64.
func (c *converter) microseconds(v value) uint64 {
	if v.IsNull() {
		return 0
	}
	digits := strings.TrimSuffix(v.Text(), ".0") // as after a trip through pandas
	if n, err := strconv.ParseUint(digits, 10, 64); err == nil {
		return n * 1000
	}
	signed, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		c.fail(v, fmt.Errorf("%.40q is not a whole number of microseconds", v.Text()))
	}
	return uint64(signed) * 1000
}
