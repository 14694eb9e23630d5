// Package recordtest builds telemetry for tests, simulators and benchmarks.
package recordtest

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

// Epoch is the instant from which this package's times count.
var Epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// Attributes have values of type string, int, int64, float64, bool or []string.
type Attributes map[string]any

// Span describes a span. Its times count from Epoch.
type Span struct {
	Trace, ID, Parent uint64
	Name              string
	Start, End        time.Duration
	Attributes        Attributes
	Kind              record.SpanKind
	// Error, if set, is the message of an error status.
	Error  string
	Events []Event
}

// Event describes a span's event or a log event. Its time counts from Epoch.
type Event struct {
	Name       string
	At         time.Duration
	Attributes Attributes
	// Trace and Span are a log event's ids.
	Trace, Span uint64
}

// Spans returns a request with the spans of one resource.
func Spans(resource Attributes, spans ...Span) record.Request {
	scope := &tracepb.ScopeSpans{}
	for _, s := range spans {
		span := &tracepb.Span{
			TraceId: traceID(s.Trace), SpanId: spanID(s.ID), ParentSpanId: spanID(s.Parent),
			Name: s.Name, Kind: tracepb.Span_SpanKind(s.Kind), Attributes: s.Attributes.proto(),
			StartTimeUnixNano: unixNano(s.Start), EndTimeUnixNano: unixNano(s.End),
		}
		if s.Error != "" {
			span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: s.Error}
		}
		for _, e := range s.Events {
			span.Events = append(span.Events, &tracepb.Span_Event{Name: e.Name, TimeUnixNano: unixNano(e.At), Attributes: e.Attributes.proto()})
		}
		scope.Spans = append(scope.Spans, span)
	}
	return request(record.Traces, &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{
		Resource: &resourcepb.Resource{Attributes: resource.proto()}, ScopeSpans: []*tracepb.ScopeSpans{scope},
	}}})
}

// Logs returns a request with the log events of one resource.
func Logs(resource Attributes, events ...Event) record.Request {
	scope := &logspb.ScopeLogs{}
	for _, e := range events {
		scope.LogRecords = append(scope.LogRecords, &logspb.LogRecord{
			EventName: e.Name, TimeUnixNano: unixNano(e.At), Attributes: e.Attributes.proto(),
			TraceId: traceID(e.Trace), SpanId: spanID(e.Span),
		})
	}
	return request(record.Logs, &logspb.LogsData{ResourceLogs: []*logspb.ResourceLogs{{
		Resource: &resourcepb.Resource{Attributes: resource.proto()}, ScopeLogs: []*logspb.ScopeLogs{scope},
	}}})
}

// Gauge returns a request with one point of a gauge.
func Gauge(resource Attributes, name string, at time.Duration, value float64) record.Request {
	point := &metricspb.NumberDataPoint{TimeUnixNano: unixNano(at), Value: &metricspb.NumberDataPoint_AsDouble{AsDouble: value}}
	metric := &metricspb.Metric{Name: name, Data: &metricspb.Metric_Gauge{Gauge: &metricspb.Gauge{DataPoints: []*metricspb.NumberDataPoint{point}}}}
	return request(record.Metrics, &metricspb.MetricsData{ResourceMetrics: []*metricspb.ResourceMetrics{{
		Resource:     &resourcepb.Resource{Attributes: resource.proto()},
		ScopeMetrics: []*metricspb.ScopeMetrics{{Metrics: []*metricspb.Metric{metric}}},
	}}})
}

// Store is a Sink and a Source in memory. Unlike a real store it keeps repeats.
type Store struct {
	record.Memory
	mu       sync.Mutex
	splitter record.Splitter
}

// Load returns a Store that holds the requests, which must be valid.
func Load(requests ...record.Request) *Store {
	s := &Store{}
	for _, r := range requests {
		if _, err := s.Ingest(context.Background(), r); err != nil {
			panic(err)
		}
	}
	return s
}

// Ingest implements record.Sink.
func (s *Store) Ingest(_ context.Context, r record.Request) (record.Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	blocks, outcome, err := s.splitter.Split(r)
	for _, b := range blocks {
		kept, err := record.DecodeBinary(b.AppendBinary(nil))
		if err != nil {
			return outcome, err
		}
		s.Add(kept)
		outcome.Added += b.Len()
	}
	return outcome, err
}

func request(signal record.Signal, message proto.Message) record.Request {
	encoded, err := proto.Marshal(message)
	if err != nil {
		panic(err)
	}
	return record.Request{Signal: signal, Proto: encoded}
}

func unixNano(sinceEpoch time.Duration) uint64 { return uint64(Epoch.UnixNano() + int64(sinceEpoch)) }

func spanID(n uint64) []byte {
	if n == 0 {
		return nil
	}
	return binary.BigEndian.AppendUint64(nil, n)
}

func traceID(n uint64) []byte {
	if n == 0 {
		return nil
	}
	return binary.BigEndian.AppendUint64(make([]byte, 8, 16), n)
}

func (a Attributes) proto() []*commonpb.KeyValue {
	var list []*commonpb.KeyValue
	for _, key := range slices.Sorted(maps.Keys(a)) {
		list = append(list, &commonpb.KeyValue{Key: key, Value: anyValue(a[key])})
	}
	return list
}

func anyValue(value any) *commonpb.AnyValue {
	switch v := value.(type) {
	case string:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: v}}
	case int:
		return anyValue(int64(v))
	case int64:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: v}}
	case float64:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_DoubleValue{DoubleValue: v}}
	case bool:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_BoolValue{BoolValue: v}}
	case []string:
		return arrayValue(v)
	case []int:
		return arrayValue(v)
	case Attributes:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: v.proto()}}}
	}
	panic(fmt.Sprintf("recordtest: an attribute of type %T", value))
}

func arrayValue[T any](items []T) *commonpb.AnyValue {
	array := &commonpb.ArrayValue{}
	for _, item := range items {
		array.Values = append(array.Values, anyValue(item))
	}
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: array}}
}
