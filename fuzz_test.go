package steplens_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
)

// traceparentGrammar is that of W3C Trace Context, in which later versions may add to the field.
var traceparentGrammar = regexp.MustCompile(`(?s)^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?$`)

func FuzzTraceContext(f *testing.F) {
	const ids = "-0102030405060708090a0b0c0d0e0f10-0102030405060708-"
	f.Add("00"+ids+"ff", "a=1,b@c=2", "k=v%20w;p=1")
	f.Add("01"+ids+"01-more", "", "")
	f.Add("ff"+ids+"01", "=", ",")
	f.Fuzz(func(t *testing.T, parent, state, carried string) {
		ctx := steplens.ExtractHeader(t.Context(), http.Header{"Traceparent": {parent}, "tracestate": {state}, "BAGGAGE": {carried}})
		got := trace.SpanContextFromContext(ctx)
		if parts := traceparentGrammar.FindStringSubmatch(parent); parts != nil {
			valid := parts[1] != "ff" && (parts[1] != "00" || parts[4] == "") && strings.Trim(parts[2], "0") != "" && strings.Trim(parts[3], "0") != ""
			if valid && fmt.Sprint(got.TraceID(), got.SpanID()) != parts[2]+" "+parts[3] || !valid && parts[4] == "" && got.IsValid() {
				t.Errorf("%q gives %v %v", parent, got.TraceID(), got.SpanID())
			}
		}
		again := steplens.ExtractEnv(t.Context(), steplens.InjectEnv(ctx, nil))
		if !trace.SpanContextFromContext(again).Equal(got) || baggage.FromContext(again).Len() != baggage.FromContext(ctx).Len() {
			t.Errorf("%v does not pass through an environment", steplens.InjectMap(ctx))
		}
	})
}
