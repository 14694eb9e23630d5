package steplens

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"

	"github.com/steplens/steplens/internal/support/secret"
)

var defaultRedactedKeys = keySet([]string{
	"prompt", "input_text", "output_text", "text", "password", "token", "secret", "key",
	"api_key", "x-api-key", "access_token", "hf_token", "authorization", "cookie",
	"completion", "messages", "system_instructions",
	"gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "gen_ai.retrieval.documents",
})

// customRedactedKeys is nil until SetRedactedKeys is called.
var customRedactedKeys atomic.Pointer[map[string]bool]

// RedactedKeys returns the keys whose text [Redact] hides, sorted. At first
// they are access_token, api_key, authorization, completion, cookie, hf_token,
// input_text, key, messages, output_text, password, prompt, secret,
// system_instructions, text, token and x-api-key; and of the GenAI conventions
// gen_ai.retrieval.documents, gen_ai.tool.call.arguments and gen_ai.tool.call.result.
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
// it is given, but not to baggage.
//
// Text that tends to quote a credential is kept with only that hidden, such as
// a URL's password or signature, or a bearer token. That holds for keys that
// start with "exception." or "url.", or whose last word is error, err, message,
// reason, url, uri or endpoint; and for the messages of errors, panics and logs.
func Redact(attrs ...attribute.KeyValue) []attribute.KeyValue {
	// The copy also keeps the caller's slice on its stack.
	out := make([]attribute.KeyValue, len(attrs))
	copy(out, attrs)
	for i := range out {
		switch kv := &out[i]; kv.Value.Type() {
		case attribute.STRING, attribute.STRINGSLICE, attribute.BYTESLICE, attribute.SLICE, attribute.MAP:
			if isRedacted(string(kv.Key)) {
				kv.Value = attribute.StringValue(secret.Redacted)
			} else if kv.Value.Type() == attribute.STRING && secret.MayBeIn(string(kv.Key)) {
				kv.Value = attribute.StringValue(secret.Mask(kv.Value.AsString()))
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
