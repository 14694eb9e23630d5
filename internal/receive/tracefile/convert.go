package tracefile

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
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
	key   []byte
	value value
}

type value = otlpjson.Value

func members(v value) object {
	var found [16]member // on the stack, until their number is known
	o := found[:0]
	for key, value := range v.Members() {
		o = append(o, member{key, value})
	}
	return append(object(nil), o...)
}

func (o object) get(key string) value {
	for i := range o {
		if string(o[i].key) == key {
			return o[i].value
		}
	}
	return value{}
}

// first returns an array's first element, if it has one.
func first(array value) value {
	for element := range array.Elements() {
		return element
	}
	return value{}
}

// integer returns v if it is a bare whole number that fits.
func integer(v value) (int64, bool) {
	if !v.Exists() || bytes.IndexByte(v.Raw, '.') >= 0 {
		return 0, false
	}
	n, err := strconv.ParseInt(string(v.Raw), 10, 64)
	return n, err == nil
}

// converter turns one document's records into OTLP's. A record's first fault
// is kept, so that its fields can be read without a check for each.
type converter struct {
	reader *reader
	doc    *openDocument
	fault  error
	offset int // of the fault
}

func (c *converter) fail(at value, err error) {
	if c.fault == nil {
		c.fault, c.offset = err, at.Offset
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
func (c *converter) id(v value, size int) []byte {
	digits := strings.TrimLeft(strings.TrimPrefix(v.Text(), "0x"), "0")
	if digits == "" {
		return nil
	}
	id, err := hex.DecodeString(strings.Repeat("0", max(0, 2*size-len(digits))) + digits)
	if err != nil || len(id) != size {
		c.fail(v, fmt.Errorf("%.40q is not an id of up to %d hex digits", v.Text(), 2*size))
	}
	return id
}

// wholeNumber reads a whole number; null is 0.
func (c *converter) wholeNumber(v value) int64 {
	n, ok := integer(v)
	if !ok && !v.IsNull() {
		c.fail(v, fmt.Errorf("%.40s is not a whole number", v.Raw))
	}
	return n
}

// value keeps a JSON value's type. As in Python, 2 is an integer and 2.0 is not.
func (c *converter) value(v value, depth int) *commonpb.AnyValue {
	out := new(commonpb.AnyValue)
	switch {
	case depth > maxValueDepth:
		c.fail(v, record.ErrTooDeep)
	case v.IsNull():
	case v.IsString():
		return stringValue(v.Text())
	case v.IsArray():
		array := new(commonpb.ArrayValue)
		for element := range v.Elements() {
			array.Values = append(array.Values, c.value(element, depth+1))
		}
		out.Value = &commonpb.AnyValue_ArrayValue{ArrayValue: array}
	case v.IsObject():
		out.Value = &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: c.keyValues(v, depth+1)}}
	default:
		if n, ok := integer(v); ok {
			out.Value = &commonpb.AnyValue_IntValue{IntValue: n}
		} else if x, ok := v.Float(); ok {
			out.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: x}
		} else {
			out.Value = &commonpb.AnyValue_BoolValue{BoolValue: v.Text() == "true"}
		}
	}
	return out
}

func (c *converter) keyValues(v value, depth int) (list []*commonpb.KeyValue) {
	for key, value := range v.Members() {
		list = append(list, &commonpb.KeyValue{Key: strings.ToValidUTF8(string(key), "\uFFFD"), Value: c.value(value, depth)})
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
		c.fail(value{}, err)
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
