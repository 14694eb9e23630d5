package steplens_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
)

func TestConstructors(t *testing.T) {
	spantest.Equal(t, []attribute.KeyValue{
		steplens.Int(steplens.DLIteration, -7), steplens.Float("loss", 0.5), steplens.String("model", "llama"), steplens.Bool("skipped", true),
	}, spantest.Values{"dl.iteration": int64(-7), "loss": 0.5, "model": "llama", "skipped": true})
}

func TestRedact(t *testing.T) {
	const secret = "hunter2"
	hidden := []attribute.KeyValue{
		attribute.StringSlice("prompt", []string{secret}),
		attribute.ByteSlice("secret", []byte(secret)),
		attribute.Map("login", attribute.String("password", secret)),
		attribute.Slice("turns", attribute.MapValue(attribute.String("text", secret))),
	}
	for _, key := range strings.Fields("prompt input_text output_text text password token secret key " +
		"PROMPT gen_ai.prompt gen_ai.input.messages http.request.header.Authorization wandb.api_key " +
		"HF_TOKEN access_token http.request.header.x-api-key http.request.header.cookie gen_ai.system_instructions " +
		"gen_ai.tool.call.arguments gen_ai.tool.call.result gen_ai.retrieval.documents gen_ai.retrieval.query.text") {
		hidden = append(hidden, attribute.String(key, secret))
	}
	for i, kv := range steplens.Redact(hidden...) {
		if text := kv.Value.String(); strings.Contains(text, secret) || !strings.Contains(text, "[REDACTED]") {
			t.Errorf("%s = %s", kv.Key, text)
		}
		if hidden[i] == kv {
			t.Errorf("%s was changed in the caller's slice", kv.Key)
		}
	}

	kept := []attribute.KeyValue{
		attribute.Int("token", 7), attribute.String("gen_ai.token.type", "input"), attribute.String("monkey", "x"),
	}
	spantest.Equal(t, steplens.Redact(kept...), spantest.ValuesOf(kept))
}

func TestCredentialsInErrorsAndURLsAreMasked(t *testing.T) {
	const given, want = "GET https://me:hunter2@example.com failed", "GET https://[REDACTED]@example.com failed"
	for _, key := range []string{"error.message", "exception.message", "url.full", "checkpoint_uri", "err"} {
		if got := steplens.Redact(attribute.String(key, given))[0].Value.AsString(); got != want {
			t.Errorf("%s = %s", key, got)
		}
	}

	recorder := spantest.Record(t)
	err := errors.New(given)
	returned := steplens.Do(t.Context(), steplens.Always, "save", func(context.Context) error { return err })
	span := recorder.One("save")
	if !errors.Is(returned, err) || span.Status().Description != want {
		t.Errorf("the caller got %v, and the span's status is %q", returned, span.Status().Description)
	}
	spantest.Has(t, span.Events()[0].Attributes, spantest.Values{"exception.message": want})
}

func TestSetRedactedKeys(t *testing.T) {
	defer steplens.SetRedactedKeys(steplens.RedactedKeys()...)
	steplens.SetRedactedKeys("User.Email")
	spantest.Equal(t, steplens.Redact(attribute.String("user.email", "a@b"), attribute.String("prompt", "hi")),
		spantest.Values{"user.email": "[REDACTED]", "prompt": "hi"})
}

func TestAttributes(t *testing.T) {
	type level uint8
	spantest.Equal(t, steplens.Attributes(map[string]any{
		"on": true, "layers": 32, "level": level(3), "rate": float32(0.5), "name": "llama", "token": "abc",
		"session": uint64(math.MaxUint64), "timeout": 1500 * time.Millisecond, "shape": []any{1, "x"}, "raw": []byte("ab"),
		"nil": nil, "struct": struct{ Password string }{"x"}, "map": map[string]int{}, "nested": [][]int{{1}}, "holes": []any{nil},
	}), spantest.Values{
		"on": true, "layers": int64(32), "level": int64(3), "rate": 0.5, "name": "llama", "token": "[REDACTED]",
		"session": "18446744073709551615", "timeout": 1.5, "raw": []byte("ab"),
		"shape": attribute.SliceValue(attribute.IntValue(1), attribute.StringValue("x")).AsInterface(),
	})
}
