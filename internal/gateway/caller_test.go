package gateway

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/steplens/steplens/internal/gateway/trtllmtest"
)

const callersTrace, callersSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

func TestTraceContextInTheBody(t *testing.T) {
	const carrier = `{"traceparent":"00-` + callersTrace + `-` + callersSpan + `-01","baggage":"steplens.rollout.id=r"}`
	const otherSpan, rest = "00f067aa0ba902b7", `{"seed":9007199254740993}`
	f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, r *http.Request) { must(io.Copy(w, r.Body)) }))
	with := func(carrier string) string {
		return `{"seed":9007199254740993,"` + carrierMember + `":` + carrier + `}`
	}

	for _, path := range []string{chatPath, messagesPath, generatePath} {
		equal(t, "passed on", f.post(200, path, with(carrier)), rest)
		equal(t, "parent", f.last(values{rolloutID: "r"}).Parent().SpanID().String(), callersSpan)
	}
	equal(t, "passed on", f.post(200, chatPath, with(carrier), "Traceparent", "00-"+callersTrace+"-"+otherSpan+"-01"), rest)
	equal(t, "the header's parent wins", f.last(values{rolloutID: nil}).Parent().SpanID().String(), otherSpan)

	nested := `{"b": 1, "a":{"` + carrierMember + `":` + carrier + `}}`
	for body, want := range map[string]string{
		with("[3]"): rest, with(`{"traceparent":"x"}`): rest, nested: nested, with(carrier) + "x": with(carrier) + "x",
	} {
		equal(t, "passed on", f.post(200, chatPath, body), want)
		equal(t, "has a parent", f.last(nil).Parent().IsValid(), false)
	}
}

func TestUpstreamsGetTheCallersChoiceToSample(t *testing.T) {
	for _, c := range []struct {
		pass         bool
		caller, want string
	}{{true, "00", "00"}, {true, "01", "01"}, {true, "", "01"}, {false, "00", "01"}} {
		cluster := startCluster(t, Config{PassSampling: c.pass}, trtllmtest.Worker{})
		otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(cluster.recorder),
			sdktrace.WithSampler(sdktrace.AlwaysSample())))
		cluster.post(200, chatPath, chatBody, "Traceparent", "00-"+callersTrace+"-"+callersSpan+"-"+c.caller)
		own := cluster.last(nil).SpanContext()
		for _, leg := range []trtllmtest.Request{<-cluster.prefilled, <-cluster.decoded} {
			equal(t, fmt.Sprint(c), leg.Header.Get("Traceparent"), fmt.Sprintf("00-%s-%s-%s", own.TraceID(), own.SpanID(), c.want))
		}
	}
}

func TestTokenAsAnAPIKey(t *testing.T) {
	for key, want := range map[string][2]string{"": {"|", "|"}, "theirs": {"Bearer theirs|", "Bearer theirs|theirs"}} {
		f := start(t, Config{Token: "ours", UpstreamKey: key}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Authorization"), "|", strings.Join(r.Header.Values(apiKeyHeader), ","))
		}))
		f.post(401, messagesPath, "{}", apiKeyHeader, "wrong")
		f.post(401, messagesPath, "{}")
		equal(t, "OpenAI's API", f.post(200, chatPath, "{}", apiKeyHeader, "ours"), want[0])
		equal(t, "Anthropic's", f.post(200, "/rollouts/r"+messagesPath, "{}", apiKeyHeader, "ours"), want[1])
		equal(t, "with a bearer token", f.post(200, messagesPath+"/count_tokens", "{}", "Authorization", "Bearer ours"), want[1])
		equal(t, "by its version", f.post(200, "/v1/files", "{}", apiKeyHeader, "ours", "Anthropic-Version", "2023-06-01"), want[1])
	}
}
