// Package otlpjson translates between OTLP's JSON and protobuf encodings.
//
// Both directions go from bytes to bytes, guided by tables made from OTLP's
// descriptors; no message is built in between. Reading is lenient, since
// producers stray from the specification in known ways. Writing follows it.
package otlpjson

import (
	"strings"
	"sync"

	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steplens/steplens/internal/record"
)

// message is what translation needs of a message's descriptor.
type message struct {
	fields   []*field
	aliases  map[string]*field // every accepted key
	byNumber map[protowire.Number]*field
	isValue  bool // an AnyValue
}

type field struct {
	name     string // in lowerCamelCase
	number   protowire.Number
	kind     protoreflect.Kind
	wire     protowire.Type // of one element
	repeated bool
	presence bool // whether a zero differs from no value
	isID     bool // bytes that JSON spells in hex
	message  *message
	enum     protoreflect.EnumValueDescriptors
}

// retiredNames gives the keys that fields had before OTLP 0.15.
var retiredNames = map[string][]string{
	"scope":        {"instrumentationLibrary", "instrumentation_library"},
	"scopeSpans":   {"instrumentationLibrarySpans", "instrumentation_library_spans"},
	"scopeMetrics": {"instrumentationLibraryMetrics", "instrumentation_library_metrics"},
	"scopeLogs":    {"instrumentationLibraryLogs", "instrumentation_library_logs"},
	"logRecords":   {"logs"},
}

// requests holds each signal's request. The *Data messages are defined to
// match the Export*ServiceRequest ones, and do not bring gRPC with them.
var requests = sync.OnceValue(func() [len(record.Signals)]*message {
	seen := map[protoreflect.FullName]*message{}
	return [...]*message{
		record.Traces:  describe(new(tracepb.TracesData).ProtoReflect().Descriptor(), seen),
		record.Metrics: describe(new(metricspb.MetricsData).ProtoReflect().Descriptor(), seen),
		record.Logs:    describe(new(logspb.LogsData).ProtoReflect().Descriptor(), seen),
	}
})

func describe(desc protoreflect.MessageDescriptor, seen map[protoreflect.FullName]*message) *message {
	if m := seen[desc.FullName()]; m != nil {
		return m
	}
	m := &message{aliases: map[string]*field{}, byNumber: map[protowire.Number]*field{}}
	m.isValue = desc.Name() == "AnyValue"
	seen[desc.FullName()] = m
	for i := range desc.Fields().Len() {
		fd := desc.Fields().Get(i)
		name := string(fd.Name())
		f := &field{
			name:     fd.JSONName(),
			number:   fd.Number(),
			kind:     fd.Kind(),
			wire:     wireType(fd.Kind()),
			repeated: fd.IsList(),
			presence: fd.HasPresence(),
			isID:     name == "trace_id" || strings.HasSuffix(name, "span_id"),
		}
		if fd.Message() != nil {
			f.message = describe(fd.Message(), seen)
		}
		if fd.Enum() != nil {
			f.enum = fd.Enum().Values()
		}
		m.fields = append(m.fields, f)
		m.byNumber[f.number] = f
		for _, key := range append([]string{f.name, name}, retiredNames[f.name]...) {
			m.aliases[key] = f
		}
	}
	return m
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.MessageKind, protoreflect.StringKind, protoreflect.BytesKind:
		return protowire.BytesType
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	case protoreflect.Fixed32Kind:
		return protowire.Fixed32Type
	default:
		return protowire.VarintType
	}
}

// lookup finds the field for a key, or nil. Messages are small, so comparing
// the usual names beats hashing.
func (m *message) lookup(key []byte) *field {
	for _, f := range m.fields {
		if f.name == string(key) {
			return f
		}
	}
	return m.aliases[string(key)]
}
