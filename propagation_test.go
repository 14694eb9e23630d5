package steplens_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

const (
	traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	staleParent = "00-11111111111111111111111111111111-2222222222222222-01"
)

var carried = map[string]string{"traceparent": traceparent, "tracestate": "a=1,b=2", "baggage": "owner=Zo%C3%AB%2C%20x"}

func remoteContext() context.Context { return steplens.ExtractMap(context.Background(), carried) }

func checkCarried(ctx context.Context, t *testing.T) {
	t.Helper()
	if diff := cmp.Diff(carried, steplens.InjectMap(ctx)); diff != "" {
		t.Errorf("context (-want +got):\n%s", diff)
	}
}

func TestEachCarrierKeepsTheContext(t *testing.T) {
	ctx, empty := remoteContext(), context.Background()
	if got := steplens.Baggage(ctx, "owner"); got != "Zoë, x" {
		t.Errorf("baggage = %q", got)
	}
	header := http.Header{}
	steplens.InjectHeader(ctx, header)
	checkCarried(steplens.ExtractHeader(empty, header), t)
	checkCarried(steplens.ExtractEnv(empty, steplens.InjectEnv(ctx, nil)), t)
	checkCarried(steplens.UnmarshalContext(empty, steplens.MarshalContext(ctx)), t)
	checkCarried(steplens.UnmarshalContext(empty, append(steplens.MarshalContext(ctx), make([]byte, 1<<20)...)), t)
}

func TestExtractTakesAnyLetterCase(t *testing.T) {
	checkCarried(steplens.ExtractHeader(t.Context(), http.Header{
		"TRACEPARENT": {" " + traceparent}, "traceState": {"a=1", "b=2"}, "baggage": {carried["baggage"]},
	}), t)
	checkCarried(steplens.ExtractMap(t.Context(), map[string]string{
		"TraceParent": traceparent, "TRACESTATE": "a=1,b=2", "Baggage": carried["baggage"],
	}), t)
}

func TestInjectReplacesOnlyWhatItHas(t *testing.T) {
	ctx := steplens.ExtractMap(t.Context(), map[string]string{"traceparent": traceparent})
	header := http.Header{"TRACEPARENT": {staleParent}, "tracestate": {"old=1"}, "Baggage": {"k=v"}, "Accept": {"*/*"}}
	steplens.InjectHeader(ctx, header)
	if diff := cmp.Diff(http.Header{"Traceparent": {traceparent}, "Baggage": {"k=v"}, "Accept": {"*/*"}}, header); diff != "" {
		t.Errorf("header (-want +got):\n%s", diff)
	}

	instrument.SetRun(instrument.Run{ID: "sft"})
	defer instrument.SetRun(instrument.Run{})
	env := []string{"TRACEPARENT=" + staleParent, "TRACESTATE=old=1", "STEPLENS_RUN_ID=old", "HOME=/"}
	want := []string{"HOME=/", "NEMO_LENS_RUN_ID=sft", "STEPLENS_RUN_ID=sft", "TRACEPARENT=" + traceparent}
	if got := steplens.InjectEnv(ctx, env); !slices.Equal(got, want) || env[0] != "TRACEPARENT="+staleParent {
		t.Errorf("environment %q, want %q; the caller's is now %q", got, want, env)
	}
}

func TestUnreadableContextLeavesTheCurrentOne(t *testing.T) {
	oversized := `{"traceparent":"` + staleParent + `","pad":"` + strings.Repeat("x", 64<<10) + `"}`
	for _, data := range []string{"", "\xff\xfe", "[]", "null", `{"traceparent":7}`, `{"traceparent":"00-zz"}`, `{"traceparent`, oversized} {
		checkCarried(steplens.UnmarshalContext(remoteContext(), []byte(data)), t)
	}
	checkCarried(steplens.ExtractHeader(remoteContext(), nil), t)
}

func FuzzUnmarshalContext(f *testing.F) {
	f.Add(steplens.MarshalContext(remoteContext()))
	f.Fuzz(func(t *testing.T, data []byte) {
		ctx := steplens.UnmarshalContext(t.Context(), data)
		again := steplens.UnmarshalContext(t.Context(), steplens.MarshalContext(ctx))
		if got, want := trace.SpanContextFromContext(again), trace.SpanContextFromContext(ctx); got.SpanID() != want.SpanID() {
			t.Errorf("a second trip gave %v, want %v", got, want)
		}
	})
}

func TestWithBaggage(t *testing.T) {
	const value = "a b,c;d=é"
	ctx, err := steplens.WithBaggage(t.Context(), "job.owner", value)
	if got := steplens.Baggage(steplens.ExtractMap(t.Context(), steplens.InjectMap(ctx)), "job.owner"); err != nil || got != value {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range [][2]string{{"", "v"}, {"two words", "v"}, {"k", "\xff"}} {
		if got, err := steplens.WithBaggage(ctx, bad[0], bad[1]); err == nil || got != ctx {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestBroadcastContext(t *testing.T) {
	var wire bytes.Buffer
	send := func(buf []byte) error { _, err := wire.Write(buf); return err }
	receive := func(buf []byte) error { _, err := io.ReadFull(&wire, buf); return err }

	source := remoteContext()
	if ctx, err := steplens.BroadcastContext(source, true, send); err != nil || ctx != source {
		t.Fatalf("the source got %v, %v", ctx, err)
	}
	if length := binary.LittleEndian.Uint64(wire.Bytes()); int(length) != wire.Len()-8 {
		t.Errorf("sent the length %d before %d bytes", length, wire.Len()-8)
	}
	ctx, err := steplens.BroadcastContext(t.Context(), false, receive)
	if err != nil {
		t.Fatal(err)
	}
	checkCarried(ctx, t)

	if _, err := steplens.BroadcastContext(t.Context(), false, receive); !errors.Is(err, io.EOF) {
		t.Errorf("a failed collective gave %v", err)
	}
	wire.WriteString("not a length")
	if _, err := steplens.BroadcastContext(t.Context(), false, receive); err == nil || !strings.Contains(err.Error(), "length") {
		t.Errorf("a garbled length gave %v", err)
	}
}

func TestTransportAndHandler(t *testing.T) {
	served := make(chan context.Context, 1)
	server := httptest.NewServer(steplens.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		served <- r.Context()
	})))
	defer server.Close()
	client := http.Client{Transport: steplens.Transport(server.Client().Transport)}
	defer client.CloseIdleConnections()

	request, _ := http.NewRequestWithContext(remoteContext(), http.MethodGet, server.URL, nil)
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	checkCarried(<-served, t)
	if len(request.Header) != 0 {
		t.Errorf("the caller's request was changed: %v", request.Header)
	}
}

// The cases are those of the W3C test suite and of the text on trace-flags.
func TestTraceparentAsTheStandardReadsIt(t *testing.T) {
	const ids = "-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-"
	for name, c := range map[string]struct {
		values []string
		want   string
	}{
		"two that differ":  {[]string{traceparent, staleParent}, ""},
		"one, twice":       {[]string{traceparent, traceparent}, traceparent},
		"the random flag":  {[]string{"00" + ids + "03"}, "00" + ids + "03"},
		"reserved flags":   {[]string{"00" + ids + "f9"}, "00" + ids + "01"},
		"flags in capital": {[]string{"00" + ids + "F9"}, ""},
		"a later version":  {[]string{"cc" + ids + "01-what-the-future-holds"}, traceparent},
		"version ff":       {[]string{"ff" + ids + "01"}, ""},
		"more after 00":    {[]string{traceparent + "-x"}, ""},
	} {
		got := steplens.InjectMap(steplens.ExtractHeader(t.Context(), http.Header{"Traceparent": c.values, "Tracestate": {"a=1"}}))
		if got["traceparent"] != c.want || (got["tracestate"] == "") != (c.want == "") {
			t.Errorf("%s: passed on %v, want %q", name, got, c.want)
		}
	}
}

func TestOnlyVariablesInCapitalsCarryContext(t *testing.T) {
	env := []string{"baggage=suitcase=1", "traceparent=" + staleParent}
	if got := steplens.InjectMap(steplens.ExtractEnv(t.Context(), env)); len(got) > 0 {
		t.Errorf("read %v", got)
	}
	injected := steplens.InjectEnv(remoteContext(), env)
	if !slices.Equal(injected[:2], env) {
		t.Errorf("the program's own variables became %q", injected)
	}
	checkCarried(steplens.ExtractEnv(t.Context(), injected), t)
}

func TestTooMuchBaggageDoesNotCostTheRest(t *testing.T) {
	if _, err := steplens.WithBaggage(t.Context(), "k", strings.Repeat(" ", 3000)); err == nil || !strings.Contains(err.Error(), "8192") {
		t.Errorf("a value that cannot be sent gave %v", err)
	}
	// OpenTelemetry's own calls check no limit.
	for _, extra := range []struct{ members, bytes int }{{1, 9000}, {30, 300}, {200, 1}} {
		ctx, _ := steplens.WithBaggage(t.Context(), "steplens.rollout.id", "r7")
		bag := baggage.FromContext(ctx)
		for i := range extra.members {
			member, _ := baggage.NewMemberRaw(fmt.Sprint("k", i), strings.Repeat("v", extra.bytes))
			bag, _ = bag.SetMember(member)
		}
		sent := steplens.InjectMap(baggage.ContextWithBaggage(ctx, bag))
		received := baggage.FromContext(steplens.ExtractMap(t.Context(), sent))
		if received.Member("steplens.rollout.id").Value() != "r7" || len(received.String()) != len(sent["baggage"]) {
			t.Errorf("with %+v more: %d bytes were sent, and %d members arrived", extra, len(sent["baggage"]), received.Len())
		}
	}
}
