package steplens

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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

const redacted = "[REDACTED]"

var defaultRedactedKeys = keySet([]string{
	"prompt", "input_text", "output_text", "text", "password", "token", "secret", "key",
	"api_key", "x-api-key", "access_token", "hf_token", "authorization", "cookie",
	"completion", "messages", "system_instructions",
})

// customRedactedKeys is nil until SetRedactedKeys is called.
var customRedactedKeys atomic.Pointer[map[string]bool]

// RedactedKeys returns the keys whose text [Redact] hides, sorted. At first
// they are access_token, api_key, authorization, completion, cookie, hf_token,
// input_text, key, messages, output_text, password, prompt, secret,
// system_instructions, text, token and x-api-key.
func RedactedKeys() []string { return slices.Sorted(maps.Keys(redactedKeys())) }

// SetRedactedKeys replaces the keys whose text [Redact] hides, for the whole
// process. To add some, pass them along with [RedactedKeys].
func SetRedactedKeys(keys ...string) {
	set := keySet(keys)
	customRedactedKeys.Store(&set)
}

func redactedKeys() map[string]bool {
	if set := customRedactedKeys.Load(); set != nil {
		return *set
	}
	return defaultRedactedKeys
}

func keySet(keys []string) map[string]bool {
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[strings.ToLower(key)] = true
	}
	return set
}

// Redact returns a copy of attrs in which prompts and secrets read
// "[REDACTED]". It hides every value but numbers and booleans whose key, or the
// part of it after the last dot, is one of [RedactedKeys] in any letter case.
// It looks into nested maps too. The library does this to all attributes that
// it is given.
func Redact(attrs ...attribute.KeyValue) []attribute.KeyValue {
	// The copy also keeps the caller's slice on its stack.
	out := make([]attribute.KeyValue, len(attrs))
	copy(out, attrs)
	for i := range out {
		switch kv := &out[i]; kv.Value.Type() {
		case attribute.STRING, attribute.STRINGSLICE, attribute.BYTESLICE, attribute.SLICE, attribute.MAP:
			if isRedacted(string(kv.Key)) {
				kv.Value = attribute.StringValue(redacted)
			} else {
				redactWithin(&kv.Value)
			}
		}
	}
	return out
}

func redactWithin(v *attribute.Value) {
	switch v.Type() {
	case attribute.MAP:
		*v = attribute.MapValue(Redact(v.AsMap()...)...)
	case attribute.SLICE:
		items := v.AsSlice()
		for i := range items {
			redactWithin(&items[i])
		}
		*v = attribute.SliceValue(items...)
	}
}

func isRedacted(key string) bool {
	keys := redactedKeys()
	key = strings.ToLower(key)
	dot := strings.LastIndexByte(key, '.')
	return keys[key] || dot >= 0 && keys[key[dot+1:]]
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
		var ok bool
		if items[i], ok = scalarOf(v.Index(i)); !ok {
			return attribute.Value{}, false
		}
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
