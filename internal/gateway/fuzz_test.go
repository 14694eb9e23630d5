package gateway

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// A rollout's name comes back from its path as it was, and what follows it stays the same path.
func FuzzRolloutPaths(f *testing.F) {
	f.Add("a/b c", "step/007/group/g/v1/chat%2Fcompletions?x=1")
	f.Add("step", "step/-1")
	f.Add("%", "/v1")
	f.Fuzz(func(t *testing.T, name, rest string) {
		u, err := url.ParseRequestURI(rolloutPrefix + url.PathEscape(name) + "/" + rest)
		// Go writes a path anew if it has characters that need escaping.
		if err != nil || u.RawPath != "" && u.EscapedPath() != u.RawPath {
			return
		}
		id, target, problem := readIdentity(&http.Request{URL: u}, "")
		if problem == nil && (id.rollout != name || !strings.HasSuffix(u.Path, target.Path) || target.RawQuery != u.RawQuery) {
			t.Errorf("%v gives %+v and %v", u, id, target)
		}
	})
}

// A prefill worker's reply is refused, or leads to a request for generation only.
func FuzzHandoff(f *testing.F) {
	f.Add(`{"choices":[{"finish_reason":"length","disaggregated_params":{"ctx_request_id":9007199254740993,"ctx_usage":null}}],"usage":{"prompt_tokens":3},"prompt_token_ids":[1]}`)
	f.Add(`{"finish_reason":"length","disaggregated_params":null,"choices":[null]}`)
	f.Fuzz(func(t *testing.T, reply string) {
		for _, api := range []*api{completionsAPI, responsesAPI} {
			if h, err := readHandoff([]byte(reply), api); err == nil && h.pending() {
				request := object{}
				id := string(h.params["ctx_request_id"])
				h.apply(request)
				if params := parseObject(parseObject(encode(request))[paramsMember]); params.text("request_type") != "generation_only" ||
					id[0] <= '9' && id[0] != '"' && string(params["ctx_request_id"]) != id {
					t.Errorf("the request is %s", encode(request))
				}
			}
		}
	})
}

// Whatever a server sends, in whichever format it is read, the span's content is JSON.
func FuzzFormats(f *testing.F) {
	f.Add(events(messageStart, textStart, blockDelta(0, "partial_json", "{"), `{"content":[{"type":"tool_use","input":{"a":"\xff"}}]}`))
	f.Add(events(generated("a", 1, "null", `,"index":3`), "["+generated("a", 1, stopped, "")+",[]]", generated("", 0, stopped, `,"index":-1`)))
	f.Fuzz(func(t *testing.T, stream string) {
		for _, format := range []*format{openAI, vllm, anthropic, sglang} {
			tap, _ := tapped(strings.NewReader(stream), false)
			var content transcript
			tap.scanner = format.answer.Scanner(tap.answer, maxNameBytes)
			tap.recorder = format.completion.Scanner(&content, maxTextBytes)
			equal(t, "relayed", string(must(io.ReadAll(tap))), stream)
			tap.answer.reportTokens(&requestInfo{})
			for _, kv := range content.attribute("", "") {
				equal(t, kv.Value.AsString(), json.Valid([]byte(kv.Value.AsString())), true)
			}
		}
	})
}

// A request's body is scanned in any format to content that is JSON, and is still JSON once it asks for usage.
func FuzzRequestBodies(f *testing.F) {
	f.Add(streamBody)
	f.Add(`{"stream":true,"stream_options":{"include_usage":false},"` + carrierMember + `":{"traceparent":3},"prompt":[[1],"a"]}`)
	f.Add(`{"system":[{"text":"a"}],"messages":[{"content":[{"type":"tool_use","input":{"a":"\ud83d"}}]}],"sampling_params":[{"n":1e99}]}`)
	f.Add("\xff[}")
	f.Fuzz(func(t *testing.T, body string) {
		for path, api := range apis {
			c := &call{gateway: &gateway{Config: Config{IncludeUsage: true, RecordContent: true}}, api: api}
			if err := c.readRequest(httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))); err != nil {
				t.Fatal(err)
			}
			if c.upload.whole() && json.Valid([]byte(body)) && !json.Valid(c.upload.head) {
				t.Errorf("%s would be sent %s", path, c.upload.head)
			}
			for _, kv := range c.prompt.attribute("", "") {
				equal(t, kv.Value.AsString(), json.Valid([]byte(kv.Value.AsString())), true)
			}
			if request, problem := c.parseForWorkers(); problem == nil && !json.Valid(encode(request)) {
				t.Errorf("a prefill server would be sent %s", encode(request))
			}
		}
	})
}

// An outcome is refused as the client's fault, or has a known status and times that are in order.
func FuzzOutcomes(f *testing.F) {
	f.Add(`{"status":"aborted","reward":0.5,"start":"2026-01-01T00:00:00Z","end":"2026-01-01T01:01:00+01:00"}`)
	f.Add(`{"error":"x"}{}`)
	f.Fuzz(func(t *testing.T, body string) {
		o, problem := readOutcome(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		if problem != nil {
			equal(t, "the class of the status", problem.status/100, 4)
		} else if o.Status != "" && !slices.Contains(statuses, o.Status) || !o.End.IsZero() && o.End.Before(o.Start) {
			t.Errorf("accepted %+v", o)
		}
	})
}
