package jaeger

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/steplens/steplens/internal/record"
)

// classicForm is a trace as the classic routes give it. Times are microseconds.
type classicForm struct {
	TraceID   string                    `json:"traceID"`
	Spans     []classicSpan             `json:"spans"`
	Processes map[string]classicProcess `json:"processes"`
	Warnings  []string                  `json:"warnings"`
}

type classicSpan struct {
	TraceID    string      `json:"traceID"`
	SpanID     string      `json:"spanID"`
	Operation  string      `json:"operationName"`
	References []reference `json:"references"`
	Start      uint64      `json:"startTime"`
	Duration   int64       `json:"duration"`
	Tags       []tag       `json:"tags"`
	Logs       []spanLog   `json:"logs"`
	ProcessID  string      `json:"processID"`
	Warnings   []string    `json:"warnings"`
}

type classicProcess struct {
	Service string `json:"serviceName"`
	Tags    []tag  `json:"tags"`
}

type reference struct {
	Type    string `json:"refType"`
	TraceID string `json:"traceID"`
	SpanID  string `json:"spanID"`
}

type spanLog struct {
	Timestamp uint64 `json:"timestamp"`
	Fields    []tag  `json:"fields"`
}

type tag struct {
	Key   string `json:"key"`
	Type  string `json:"type"`
	Value any    `json:"value"`
}

const (
	childOf     = "CHILD_OF"
	followsFrom = "FOLLOWS_FROM"
)

func (t *trace) classic(raw bool) classicForm {
	c := classicForm{TraceID: traceText(t.id), Spans: []classicSpan{}, Processes: map[string]classicProcess{}, Warnings: t.warnings}
	keys := map[record.ProcessID]string{}
	for _, s := range t.spans {
		if keys[s.process] == "" {
			keys[s.process] = "p" + strconv.Itoa(len(keys)+1)
			c.Processes[keys[s.process]] = processOf(s.resource.GetResource().GetAttributes())
		}
		tags := s.tags()
		if !raw {
			slices.SortStableFunc(tags, func(a, b tag) int { return cmp.Compare(a.Key, b.Key) })
		}
		c.Spans = append(c.Spans, classicSpan{
			TraceID: c.TraceID, SpanID: spanText(s.SpanId), Operation: s.Name, References: s.references(c.TraceID, raw),
			Start: s.StartTimeUnixNano / 1000, Duration: (s.end() - s.start()) / 1000,
			Tags: tags, Logs: s.logs(), ProcessID: keys[s.process], Warnings: s.warnings,
		})
	}
	return c
}

// traceText leaves out a first half that is zero, as Jaeger does.
func traceText(id traceID) string {
	if [8]byte(id[:8]) == [8]byte{} {
		return hex.EncodeToString(id[8:])
	}
	return hex.EncodeToString(id[:])
}

func spanText(id []byte) string { return cmp.Or(hex.EncodeToString(id), "0000000000000000") }

func processOf(attributes []*commonpb.KeyValue) classicProcess {
	return classicProcess{
		Service: find(attributes, serviceKey).GetStringValue(),
		Tags:    slices.DeleteFunc(appendTags([]tag{}, attributes), func(t tag) bool { return t.Key == serviceKey }),
	}
}

func (s *span) tags() []tag {
	status := record.StatusCode(s.Status.GetCode())
	tags := appendTags(scopeTags(s.scope.GetScope()), s.Attributes)
	tags = appendText(tags, tagKind, kindName(record.SpanKind(s.Kind)))
	tags = appendText(tags, tagStatus, statusName(status))
	if status == record.StatusError {
		tags = append(tags, tag{tagError, "bool", true})
	}
	return appendText(appendText(tags, tagStatusMessage, s.Status.GetMessage()), tagTraceState, s.TraceState)
}

func scopeTags(scope *commonpb.InstrumentationScope) []tag {
	return appendText(appendText([]tag{}, tagScopeName, scope.GetName()), tagScopeVersion, scope.GetVersion())
}

func (s *span) logs() []spanLog {
	logs := []spanLog{}
	for _, event := range s.Events {
		fields := []tag{}
		if find(event.Attributes, fieldEvent) == nil {
			fields = appendText(fields, fieldEvent, event.Name)
		}
		logs = append(logs, spanLog{event.TimeUnixNano / 1000, appendTags(fields, event.Attributes)})
	}
	return logs
}

// references puts the parent first, where viewers look for it.
func (s *span) references(trace string, raw bool) []reference {
	list := []reference{}
	if len(s.ParentSpanId) > 0 {
		list = append(list, reference{childOf, trace, spanText(s.ParentSpanId)})
	}
	for _, link := range s.Links {
		r := reference{referenceType(link), traceText(idOf(link.TraceId)), spanText(link.SpanId)}
		if len(s.ParentSpanId) > 0 && r.TraceID == trace && bytes.Equal(link.SpanId, s.ParentSpanId) {
			list[0] = r
		} else {
			list = append(list, r)
		}
	}
	for _, wanted := range []string{childOf, followsFrom} {
		if at := slices.IndexFunc(list, func(r reference) bool { return r.TraceID == trace && r.Type == wanted }); at >= 0 && !raw {
			list[0], list[at] = list[at], list[0]
			break
		}
	}
	return list
}

func referenceType(link *tracepb.Span_Link) string {
	if find(link.Attributes, "opentracing.ref_type").GetStringValue() == "child_of" {
		return childOf
	}
	return followsFrom
}

// appendText adds a tag unless it would be empty.
func appendText(tags []tag, key, text string) []tag {
	if text == "" {
		return tags
	}
	return append(tags, tag{key, "string", text})
}

// maxExactInteger is the last integer that JavaScript does not round.
const maxExactInteger = 1<<53 - 1

func appendTags(tags []tag, attributes []*commonpb.KeyValue) []tag {
	for _, a := range attributes {
		t := tag{Key: a.Key, Value: plain(a.Value)}
		switch v := t.Value.(type) {
		case bool:
			t.Type = "bool"
		case float64:
			t.Type = "float64"
		case []byte:
			t.Type = "binary"
		case int64:
			t.Type = "int64"
			if v > maxExactInteger || v < -maxExactInteger {
				t.Value = strconv.FormatInt(v, 10)
			}
		default:
			// NaN and the infinities come here too: JSON has no number for them, and clients trust the type.
			t.Type, t.Value = "string", textOf(a.Value)
		}
		tags = append(tags, t)
	}
	return tags
}

// textOf agrees with record.Value.Text, so that a tag is found by what it shows.
func textOf(value *commonpb.AnyValue) string {
	switch v := plain(value).(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	default:
		text, _ := json.Marshal(v) // plain returns only what JSON can hold.
		return string(text)
	}
}

func plain(value *commonpb.AnyValue) any {
	switch v := value.GetValue().(type) {
	case *commonpb.AnyValue_StringValue:
		return v.StringValue
	case *commonpb.AnyValue_BoolValue:
		return v.BoolValue
	case *commonpb.AnyValue_IntValue:
		return v.IntValue
	case *commonpb.AnyValue_DoubleValue:
		return record.PlainFloat(v.DoubleValue)
	case *commonpb.AnyValue_BytesValue:
		return v.BytesValue
	case *commonpb.AnyValue_ArrayValue:
		items := []any{}
		for _, item := range v.ArrayValue.GetValues() {
			items = append(items, plain(item))
		}
		return items
	case *commonpb.AnyValue_KvlistValue:
		members := map[string]any{}
		for _, member := range v.KvlistValue.GetValues() {
			members[member.Key] = plain(member.Value)
		}
		return members
	}
	return nil
}
