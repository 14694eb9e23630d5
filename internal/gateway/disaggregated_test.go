package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/steplens/steplens/internal/gateway/trtllmtest"
)

// cluster is a gateway before a prefill and a decode server, which pass on the requests that they accept.
type cluster struct {
	*fixture
	prefilled, decoded chan trtllmtest.Request
}

func startCluster(t *testing.T, config Config, worker trtllmtest.Worker) cluster {
	serve := func(worker trtllmtest.Worker, pool *[]*url.URL) chan trtllmtest.Request {
		seen := make(chan trtllmtest.Request, 16)
		worker.Seen = func(r trtllmtest.Request) { seen <- r }
		*pool = append(*pool, upstream(t, worker.ServeHTTP))
		return seen
	}
	c := cluster{prefilled: serve(worker, &config.Prefill), decoded: serve(worker, &config.Decode)}
	c.fixture = start(t, config)
	return c
}

func selections(span sdktrace.ReadOnlySpan) (all []string) {
	for _, event := range span.Events() {
		if strings.HasSuffix(event.Name, ".selected") {
			all = append(all, event.Name+" "+event.Attributes[0].Value.AsString())
		}
	}
	return all
}

func TestTwoLegs(t *testing.T) {
	for _, worker := range []trtllmtest.Worker{{Key: "key"}, {}} {
		c := startCluster(t, Config{WorkerKey: worker.Key, IncludeUsage: true}, worker)
		for _, call := range [][2]string{
			{chatPath, chatBody},
			{
				chatPath, `{"stream":true,"prompt_token_ids":[9],"disaggregated_params":{"request_type":"generation_only","encoded_opaque_state":"forged"}}`,
			},
			{"/v1/completions", `{"prompt":["a"],"stream":true}`},
			{"/v1/completions", `{"prompt":[5,6]}`},
			{"/v1/responses", `{"input":"a"}`},
		} {
			reply := c.post(200, call[0], call[1])
			if !strings.Contains(reply, "three") || strings.Contains(reply, `"choices":[]`) {
				t.Errorf("%s: the client got %s", call, reply)
			}
			span := c.last(values{input: int64(4), output: int64(3), finish: []string{"stop"}})
			equal(t, "name", span.Name(), "disaggregated_request")
			want := []string{"ctx_server.selected " + c.gateway.Prefill[0].Host, "gen_server.selected " + c.gateway.Decode[0].Host}
			equal(t, "events", fmt.Sprint(selections(span)), fmt.Sprint(want))

			first, second := <-c.prefilled, <-c.decoded
			for _, leg := range []trtllmtest.Request{first, second} {
				equal(t, "parent", leg.Header.Get("Traceparent"),
					fmt.Sprintf("00-%s-%s-01", span.SpanContext().TraceID(), span.SpanContext().SpanID()))
			}
			id, _ := strconv.ParseInt(string(first.Params["disagg_request_id"]), 10, 64)
			equal(t, "has a router's id", id >= 1<<40, true)
		}
		equal(t, "busy", c.Busy(), 0)
	}
}

func TestAnswerEndsInPrefill(t *testing.T) {
	const usage = `"usage":{"prompt_tokens":4,"completion_tokens":1,"total_tokens":5}`
	const chunk = `{"choices":[{"delta":{"role":"assistant","content":"one"},"finish_reason":"stop","index":0}],"id":"c","object":"chat.completion.chunk"}`
	c := startCluster(t, Config{IncludeUsage: true}, trtllmtest.Worker{})
	for _, call := range [][3]string{
		{"/v1/completions", `{"model":"terse"}`, `{"choices":[{"finish_reason":"stop","index":0,"text":"one"}],"id":"c",` + usage + `}`},
		{chatPath, `{"model":"terse","stream":true}`, events(chunk, "[DONE]")},
		{
			chatPath, `{"model":"terse","stream":true,"stream_options":{"include_usage":true}}`, events(chunk,
				`{"choices":[],"id":"c","object":"chat.completion.chunk",`+usage+`}`, "[DONE]"),
		},
		{"/v1/responses", `{"model":"terse","stream":true}`, `"sequence_number":2,"type":"response.completed"}` + "\n\n"},
	} {
		if got := c.post(200, call[0], call[1]); !strings.HasSuffix(got, call[2]) || strings.Contains(got, paramsMember) {
			t.Errorf("got %s, want %s", got, call[2])
		}
		equal(t, "events", len(selections(c.last(values{output: int64(1), finish: []string{"stop"}}))), 1)
	}
	equal(t, "generation requests", len(c.decoded), 0)
}

func TestLegsThatFail(t *testing.T) {
	c := startCluster(t, Config{WorkerKey: "wrong"}, trtllmtest.Worker{Key: "key"})
	for body, want := range map[string]string{`{"model":"unknown"}`: "no model", chatBody: "the signature is wrong"} {
		equal(t, want, strings.Contains(c.post(400, chatPath, body), want), true)
		c.last(values{"error.type": "400"})
	}
	for _, call := range [][2]string{
		{chatPath, "[]"}, {chatPath, strings.Repeat("[", 1<<20)}, {"/v1/completions", `{"prompt":["a","b"]}`}, {"/v1/completions", `{"prompt":[]}`},
		{"/v1/responses", `{"previous_response_id":"r"}`},
	} {
		c.refused(400, "invalid_request", call[0], call[1])
	}
	equal(t, "busy", c.Busy(), 0)

	worker := upstream(t, trtllmtest.Worker{}.ServeHTTP)
	f := start(t, Config{Prefill: []*url.URL{worker}, Decode: []*url.URL{deadUpstream(t)}})
	f.refused(502, "upstream_unreachable", chatPath, chatBody)
	f.last(values{"error.type": "upstream_unreachable", input: int64(4)})

	for _, reply := range []string{"{}", `{"choices":[null]}`, `{"choices":[{}]}`, `{"choices":[{"finish_reason":"length"}]}`} {
		f = start(t, Config{Prefill: []*url.URL{upstream(t, replying(reply))}, Decode: []*url.URL{worker}})
		f.refused(502, "bad_handoff", chatPath, chatBody)
		equal(t, "embeddings have one leg", f.post(200, "/v1/embeddings", "{}"), reply)
	}
}

func TestGenerationIsNeverSentTwice(t *testing.T) {
	a, b := newPuppet(t, breakOff), newPuppet(t, breakOff)
	f := start(t, Config{Prefill: []*url.URL{upstream(t, trtllmtest.Worker{}.ServeHTTP)}, Decode: []*url.URL{a.url, b.url}})
	f.refused(502, "upstream_failed", chatPath, streamBody)
	equal(t, "generation requests", len(a.called)+len(b.called), 1)
}

func TestOversizedRequestCannotBeSplit(t *testing.T) {
	c := startCluster(t, Config{}, trtllmtest.Worker{})
	from, to := io.Pipe()
	defer to.Close()
	go func() { _, _ = to.Write(make([]byte, 2*maxHeldBytes)) }()
	request := must(http.NewRequest(http.MethodPost, c.url+chatPath, from))
	request.ContentLength = maxEditedBytes + 1
	reply, err := c.client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	equal(t, "status", reply.StatusCode, 413)
}

// The answers are Python's: hmac of json.dumps(members, sort_keys=True, separators=(",", ":")).
func TestSignature(t *testing.T) {
	for params, want := range map[string]string{
		`{"encoded_opaque_state":"AB+\/=","ctx_info_endpoint":"tcp://10.0.0.1:5555","ctx_request_id":1}`: "b417f65bc11692a2bbe850e74d8fc6200a9fcfb53cc0435a6ddac856071275f1",
		`{"encoded_opaque_state":"AB+/=","ctx_info_endpoint":["tcp://10.0.0.1:5555","other"]}`:           "b417f65bc11692a2bbe850e74d8fc6200a9fcfb53cc0435a6ddac856071275f1",
		`{"encoded_opaque_state":"AB+/=","multimodal_cache_salt":null}`:                                  "2259fa0d9e27a9ddade0a08ceddc634c89e5b63639d2fe871f03bff3e0c76589",
		`{"ctx_info_endpoint":"<é😀\u007f\n\b/>","multimodal_cache_salt":"s"}`:                            "6f8d13f765f1b44e2e21938d2aa0000a99f09233fae195a0408b1d5c9d255d12",
	} {
		equal(t, params, sign("key", parseObject([]byte(params))), "sha256="+want)
	}
}
