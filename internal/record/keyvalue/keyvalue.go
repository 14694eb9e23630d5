// Package keyvalue builds the attributes of OTLP messages.
package keyvalue

import (
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
)

// Of returns an attribute. What is not UTF-8 in a string is replaced, since protobuf refuses it.
func Of[T string | int | int64 | float64 | bool](key string, value T) *commonpb.KeyValue {
	v := &commonpb.AnyValue{}
	switch value := any(value).(type) {
	case string:
		v.Value = &commonpb.AnyValue_StringValue{StringValue: strings.ToValidUTF8(value, "\uFFFD")}
	case int:
		v.Value = &commonpb.AnyValue_IntValue{IntValue: int64(value)}
	case int64:
		v.Value = &commonpb.AnyValue_IntValue{IntValue: value}
	case float64:
		v.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: value}
	case bool:
		v.Value = &commonpb.AnyValue_BoolValue{BoolValue: value}
	}
	return &commonpb.KeyValue{Key: key, Value: v}
}
