package steplens

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
)

// Int, Float, String and Bool make the same attributes as package attribute
// does, in half the time. Building its attributes is most of what a span costs
// while it is off, and a composite literal here would add a copy to each.

// Int returns an attribute that holds an integer.
func Int(key attribute.Key, value int) (kv attribute.KeyValue) {
	kv.Key = key
	kv.Value = attribute.Int64Value(int64(value))
	return kv
}

// Float returns an attribute that holds a floating-point number.
func Float(key attribute.Key, value float64) (kv attribute.KeyValue) {
	kv.Key = key
	kv.Value = attribute.Float64Value(value)
	return kv
}

// String returns an attribute that holds text.
func String(key attribute.Key, value string) (kv attribute.KeyValue) {
	kv.Key = key
	kv.Value = attribute.StringValue(value)
	return kv
}

// Bool returns an attribute that holds a boolean.
func Bool(key attribute.Key, value bool) (kv attribute.KeyValue) {
	kv.Key = key
	kv.Value = attribute.BoolValue(value)
	return kv
}

// Attributes converts loosely typed values, such as a decoded configuration,
// to redacted attributes sorted by key. It keeps booleans, numbers, strings and
// slices of those, and leaves out the rest, which could hold anything. A
// [time.Duration] becomes seconds, and an integer beyond int64 a string.
func Attributes(values map[string]any) []attribute.KeyValue {
	attrs := make([]attribute.KeyValue, 0, len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if value, ok := valueOf(reflect.ValueOf(values[key])); ok {
			attrs = append(attrs, attribute.KeyValue{Key: attribute.Key(key), Value: value})
		}
	}
	return Redact(attrs...)
}

func valueOf(v reflect.Value) (attribute.Value, bool) {
	if v.Kind() != reflect.Slice && v.Kind() != reflect.Array {
		return scalarOf(v)
	}
	if v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8 {
		return attribute.ByteSliceValue(v.Bytes()), true
	}
	items := make([]attribute.Value, v.Len())
	for i := range items {
		item, ok := scalarOf(v.Index(i))
		if !ok {
			return attribute.Value{}, false
		}
		items[i] = item
	}
	return attribute.SliceValue(items...), true
}

func scalarOf(v reflect.Value) (attribute.Value, bool) {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch {
	case v.Kind() == reflect.Bool:
		return attribute.BoolValue(v.Bool()), true
	case v.Kind() == reflect.String:
		return attribute.StringValue(v.String()), true
	case v.CanFloat():
		return attribute.Float64Value(v.Float()), true
	case v.CanInt() && v.Type() == reflect.TypeFor[time.Duration]():
		return attribute.Float64Value(time.Duration(v.Int()).Seconds()), true
	case v.CanInt():
		return attribute.Int64Value(v.Int()), true
	case v.CanUint() && v.Uint() > math.MaxInt64:
		return attribute.StringValue(strconv.FormatUint(v.Uint(), 10)), true
	case v.CanUint():
		return attribute.Int64Value(int64(v.Uint())), true
	}
	return attribute.Value{}, false
}
