package tracefile

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

const (
	traceIDBytes = 16
	spanIDBytes  = 8
	// maxValueDepth keeps a value of maps, at three messages each, within
	// record.MaxDepth wherever it stands.
	maxValueDepth = (record.MaxDepth - 10) / 3
)

// object is a JSON object's members, found in one pass.
type object []member

type member struct {
	key   string
	value gjson.Result
}

func members(v gjson.Result) object {
	if !v.IsObject() {
		return nil
	}
	o := make(object, 0, 12)
	for key, value := range v.ForEach {
		o = append(o, member{text(key), value})
	}
	return o
}

func (o object) get(key string) gjson.Result {
	for i := range o {
		if o[i].key == key {
			return o[i].value
		}
	}
	return gjson.Result{}
}

// elements yields an array's elements, and nothing for any other value.
func elements(v gjson.Result) func(func(gjson.Result) bool) {
	return func(yield func(gjson.Result) bool) {
		if v.IsArray() {
			v.ForEach(func(_, element gjson.Result) bool { return yield(element) })
		}
	}
}

// text returns a value as valid UTF-8; null is empty.
func text(v gjson.Result) string {
	s := v.String()
	if v.Type == gjson.String && strings.Contains(v.Raw, `\ud`) {
		// gjson would lose the character after half a surrogate pair.
		_ = json.Unmarshal([]byte(v.Raw), &s) // failing that, gjson's reading stands
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

// converter turns one document's records into OTLP's. A record's first fault
// is kept, so that its fields can be read without a check for each.
type converter struct {
	reader *reader
	doc    *pending
	fault  error
	offset int // of the fault
}

func (c *converter) fail(at gjson.Result, err error) {
	if c.fault == nil {
		c.fault, c.offset = err, at.Index
	}
}

// emit batches a record, or reports its fault.
func (c *converter) emit(from origin, item proto.Message) error {
	if fault := c.fault; fault != nil {
		c.fault = nil
		return c.reader.damage(c.reader.at(c.doc.lineAt(c.offset), fault))
	}
	return c.reader.add(from, item, c.doc.first)
}

// id reads a hex id, which may have lost its leading zeros. Null, or all zeros, is no id.
func (c *converter) id(v gjson.Result, size int) []byte {
	digits := strings.TrimLeft(strings.TrimPrefix(v.String(), "0x"), "0")
	if digits == "" {
		return nil
	}
	id, err := hex.DecodeString(strings.Repeat("0", max(0, 2*size-len(digits))) + digits)
	if err != nil || len(id) != size {
		c.fail(v, fmt.Errorf("%.40q is not an id of up to %d hex digits", v.String(), 2*size))
	}
	return id
}

// value keeps a JSON value's type. As in Python, 2 is an integer and 2.0 is not.
func (c *converter) value(v gjson.Result, depth int) *commonpb.AnyValue {
	out := new(commonpb.AnyValue)
	switch {
	case depth > maxValueDepth:
		c.fail(v, record.ErrTooDeep)
	case v.Type == gjson.String:
		return stringValue(text(v))
	case v.IsBool():
		out.Value = &commonpb.AnyValue_BoolValue{BoolValue: v.Bool()}
	case v.Type == gjson.Number:
		if n, err := strconv.ParseInt(v.Raw, 10, 64); err == nil {
			out.Value = &commonpb.AnyValue_IntValue{IntValue: n}
		} else {
			out.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: v.Num}
		}
	case v.IsArray():
		array := new(commonpb.ArrayValue)
		for element := range elements(v) {
			array.Values = append(array.Values, c.value(element, depth+1))
		}
		out.Value = &commonpb.AnyValue_ArrayValue{ArrayValue: array}
	case v.IsObject():
		out.Value = &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: c.keyValues(v, depth+1)}}
	}
	return out
}

func (c *converter) keyValues(v gjson.Result, depth int) (list []*commonpb.KeyValue) {
	if v.IsObject() {
		for key, value := range v.ForEach {
			list = append(list, &commonpb.KeyValue{Key: text(key), Value: c.value(value, depth)})
		}
	}
	return list
}

func stringValue(s string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: s}}
}

// resource and scope encode the two halves of an origin, which are alike for all signals.
func (c *converter) resource(attributes []*commonpb.KeyValue, schemaURL string) string {
	return c.encode(&tracepb.ResourceSpans{Resource: &resourcepb.Resource{Attributes: attributes}, SchemaUrl: schemaURL})
}

func (c *converter) scope(scope *commonpb.InstrumentationScope, schemaURL string) string {
	return c.encode(&tracepb.ScopeSpans{Scope: scope, SchemaUrl: schemaURL})
}

func (c *converter) encode(m proto.Message) string {
	wire, err := proto.Marshal(m)
	if err != nil {
		c.fail(gjson.Result{}, err)
	}
	return string(wire)
}

// spanKind and statusCode read names such as "server" and "ERROR".
func spanKind(name string) tracepb.Span_SpanKind {
	return tracepb.Span_SpanKind(tracepb.Span_SpanKind_value["SPAN_KIND_"+strings.ToUpper(name)])
}

func statusCode(name string) tracepb.Status_StatusCode {
	return tracepb.Status_StatusCode(tracepb.Status_StatusCode_value["STATUS_CODE_"+strings.ToUpper(name)])
}
