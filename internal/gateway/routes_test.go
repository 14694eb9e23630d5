package gateway

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/instrument/spantest"
)

const (
	messagesPath, generatePath, tokensPath = "/v1/messages", "/generate", "/inference/v1/generate"

	cacheReads, cacheWrites = "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_creation.input_tokens"

	messageStart = `{"type":"message_start","message":{"id":"m1","type":"message","role":"assistant","model":"served","content":[],"stop_reason":null,` +
		`"usage":{"input_tokens":3,"cache_read_input_tokens":20,"cache_creation_input_tokens":100,"output_tokens":1}}}`
	textStart   = `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`
	messageStop = `{"type":"message_stop"}`
)

func blockDelta(index int, member, text string) string {
	return fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":{"type":"some_delta",%q:%q}}`, index, member, text)
}

func messageDelta(reason, usage string) string {
	return fmt.Sprintf(`{"type":"message_delta","delta":{"stop_reason":%q,"stop_sequence":null},"usage":%s}`, reason, usage)
}

// generated is a result of SGLang's, with a prompt of 10 tokens of which 4 were cached.
func generated(text string, tokens int, reason, more string) string {
	return fmt.Sprintf(`{"text":%q,"output_ids":[1],"meta_info":{"id":"g1","finish_reason":%s,"prompt_tokens":10,"completion_tokens":%d,"cached_tokens":4}%s}`, text, reason, tokens, more)
}

const stopped, atLength = `{"type":"stop","matched":2}`, `{"type":"length","length":3}`

func TestRoutesBeyondOpenAIs(t *testing.T) {
	for name, c := range map[string]struct {
		path, request, reply string
		want                 values
		timed                bool
		// prompt and completion are what is recorded, unless empty.
		prompt, completion string
	}{
		"a message": {
			path: messagesPath,
			request: `{"model":"m","max_tokens":9,"system":[{"type":"text","text":"be"},{"type":"text","text":"brief"}],"messages":[{"role":"user","content":"hi"},` +
				`{"content":[{"input":{"a":["}"]},"name":"ls","id":"t1","type":"tool_use"}],"role":"assistant"},` +
				`{"role":"user","content":[{"type":"tool_result","tool_use_id":"t1","content":[{"type":"text","text":"a.txt"}]},{"type":"image","source":{"data":"x"}}]}]}`,
			reply: `{"id":"m1","type":"message","model":"served","content":[{"type":"thinking","thinking":"hm","signature":"s"},{"type":"text","text":"ok"},` +
				`{"type":"tool_use","id":"t2","name":"cat","input":{"name":"x"}}],"stop_reason":"tool_use",` +
				`"usage":{"input_tokens":3,"cache_read_input_tokens":20,"cache_creation_input_tokens":null,"output_tokens":7}}`,
			want: values{
				"gen_ai.provider.name": "anthropic", "gen_ai.operation.name": "chat",
				"gen_ai.request.max_tokens": int64(9), "gen_ai.response.id": "m1", "gen_ai.response.model": "served",
				input: int64(23), cacheReads: int64(20), cacheWrites: nil, output: int64(7), finish: []string{"tool_calls"},
				"gen_ai.tool.name": "cat",
			},
			prompt: `[{"role":"user","parts":[{"type":"text","content":"hi"}]},{"role":"assistant","parts":[{"type":"tool_call","id":"t1","name":"ls","arguments":"{\"a\":[\"}\"]}"}]},` +
				`{"role":"user","parts":[{"type":"tool_call_response","id":"t1","response":"a.txt"}]}]`,
			completion: `[{"role":"assistant","parts":[{"type":"reasoning","content":"hm"},{"type":"text","content":"ok"},` +
				`{"type":"tool_call","id":"t2","name":"cat","arguments":"{\"name\":\"x\"}"}],"finish_reason":"tool_calls"}]`,
		},
		"a streamed message": {
			path: messagesPath, request: `{"stream":true}`, timed: true,
			reply: "event: message_start\n" + events(messageStart, `{"type":"ping"}`, blockDelta(0, "thinking", "h"),
				blockDelta(0, "thinking", "m"), blockDelta(0, "signature", "s"),
				blockDelta(1, "text", "ok"),
				`{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"t2","name":"cat","input":{}}}`,
				blockDelta(2, "partial_json", `{"a"`), blockDelta(2, "partial_json", `:1}`), messageDelta("tool_use", `{"output_tokens":7}`),
				messageStop),
			want: values{
				"gen_ai.response.id": "m1", input: int64(123), cacheWrites: int64(100), output: int64(7), finish: []string{"tool_calls"},
				"gen_ai.tool.name": "cat",
			},
			completion: `[{"role":"assistant","parts":[{"type":"reasoning","content":"hm"},{"type":"text","content":"ok"},` +
				`{"type":"tool_call","id":"t2","name":"cat","arguments":"{\"a\":1}"}],"finish_reason":"tool_calls"}]`,
		},
		"the server's own tool, and counts that come last": {
			path: messagesPath, request: "{}", timed: true,
			reply: events(`{"type":"message_start","message":{"usage":{"input_tokens":30,"output_tokens":0}}}`,
				`{"type":"content_block_start","index":0,"content_block":{"type":"server_tool_use","name":"web_search"}}`,
				messageDelta("max_tokens", `{"input_tokens":14,"cache_read_input_tokens":16,"output_tokens":2}`), messageStop),
			want: values{input: int64(30), cacheReads: int64(16), finish: []string{"length"}, "gen_ai.tool.name": nil},
		},
		"a message that fails": {
			path: messagesPath, request: "{}",
			reply: events(messageStart, textStart, `{"type":"error","error":{"type":"overloaded_error","message":"busy"}}`),
			want:  values{"error.type": "upstream_error", input: int64(123), output: nil},
		},
		"a message that is cut": {
			path: messagesPath, request: "{}", timed: true, reply: events(messageStart, textStart, blockDelta(0, "text", "a")),
			want: values{"error.type": "upstream_cut", output: nil},
		},
		"a result": {
			path: generatePath, request: `{"input_ids":[1,2,3],"sampling_params":{"max_new_tokens":3,"temperature":0.5,"sampling_seed":7}}`,
			reply: generated("abc", 3, atLength, ""),
			want: values{
				"gen_ai.provider.name": "sglang",
				"gen_ai.response.id":   "g1", "gen_ai.request.max_tokens": int64(3), "gen_ai.request.temperature": 0.5,
				"gen_ai.request.seed": int64(7),
				input:                 int64(10), cacheReads: int64(4), output: int64(3), finish: []string{"length"},
			},
		},
		"a batch, twice each": {
			path: generatePath, request: `{"text":["p","q"],"sampling_params":[{"n":2},{"n":2}]}`,
			reply: "[" + strings.Join([]string{
				generated("a", 1, stopped, ""), generated("b", 2, stopped, ""), generated("c", 3, atLength, ""), generated("d", 1, stopped, ""),
			}, ",") + "]",
			want:   values{input: int64(20), cacheReads: int64(8), output: int64(7), finish: []string{"stop", "stop", "length", "stop"}},
			prompt: `[{"role":"user","parts":[{"type":"text","content":"p"}]},{"role":"user","parts":[{"type":"text","content":"q"}]}]`,
		},
		"a streamed batch that repeats its text": {
			path: generatePath, request: `{"text":["p","q"],"stream":true}`, timed: true,
			reply: events(generated("x", 1, "null", `,"index":1`), generated("a", 1, "null", `,"index":0`), generated("ab<", 2, "null", `,"index":0`),
				generated("xy", 2, atLength, `,"index":1`), generated("ab", 3, stopped, `,"index":0`), "[DONE]"),
			want: values{input: int64(20), output: int64(5), finish: []string{"stop", "length"}},
			completion: `[{"role":"assistant","parts":[{"type":"text","content":"ab"}],"finish_reason":"stop"},` +
				`{"role":"assistant","parts":[{"type":"text","content":"xy"}],"finish_reason":"length"}]`,
		},
		"a stream of what is new, aborted": {
			path: generatePath, request: "{}", timed: true,
			reply: events(generated("a", 1, "null", ""), generated("b", 2, "null", ""), generated("abc", 3, "null", ""),
				generated("", 3, `{"type":"abort","status_code":null}`, ""), "[DONE]"),
			want:       values{output: int64(3), finish: []string{"abort"}},
			completion: `[{"role":"assistant","parts":[{"type":"text","content":"ababc"}],"finish_reason":"abort"}]`,
		},
		"a prompt that is refused": {
			path: generatePath, request: "{}", reply: events(generated("", 0, `{"type":"abort","message":"too long","status_code":400}`, ""),
				"[DONE]"),
			want: values{"error.type": "400"},
		},
		"an error, for a prompt of ids": {
			path: generatePath, request: `{"input_ids":[[1,2],[3]]}`, reply: events(`{"error":{"message":"no"}}`, "[DONE]"),
			want: values{"error.type": "upstream_error", input: int64(3), output: nil},
		},
		"vLLM's tokens": {
			path: tokensPath, request: `{"token_ids":[1,2],"stream":true,"sampling_params":{"max_tokens":4}}`, timed: true,
			reply: strings.Repeat(events(`{"request_id":"v1","choices":[{"index":0,"token_ids":[5],"text":"a"}]}`), 2) +
				events(`{"request_id":"v1","choices":[{"index":0,"token_ids":[6,7],"finish_reason":"length"}]}`, "[DONE]"),
			want: values{
				"gen_ai.response.id": "v1", "gen_ai.request.max_tokens": int64(4), input: int64(2), output: int64(4), finish: []string{"length"},
			},
		},
	} {
		for _, record := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", content ", record), func(t *testing.T) {
				f := start(t, Config{RecordContent: record, IncludeUsage: true}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
					equal(t, "request", string(must(io.ReadAll(r.Body))), c.request)
					if c.reply[0] == '[' {
						fmt.Fprint(w, c.reply)
					} else {
						replying(c.reply)(w, r)
					}
				}))
				equal(t, "reply", f.post(200, c.path, c.request), c.reply)
				got := spantest.ValuesOf(f.last(c.want).Attributes())
				equal(t, "has a first token", got[ttft] != nil, c.timed)
				equal(t, "has a gap", got[longestGap] != nil, c.timed)
				for key, want := range map[string]string{inputMessages: c.prompt, outputMessages: c.completion} {
					if !record {
						equal(t, key, got[key], nil)
					} else if want != "" {
						equal(t, key, got[key], any(want))
					}
				}
				if record && name == "a message" {
					equal(t, "instructions", got["gen_ai.system_instructions"], any(`[{"type":"text","content":"be\nbrief"}]`))
				}
			})
		}
	}
}

func TestRolloutsStayOnTheOtherRoutesToo(t *testing.T) {
	for _, path := range []string{messagesPath, generatePath, tokensPath} {
		f := start(t, Config{}, named(t, "a"), named(t, "b"))
		equal(t, "a rollout", f.servedBy("/rollouts/1"+path, "{}", 3), "aaa")
		f.last(values{rolloutID: "1"})
		equal(t, "no rollout", f.servedBy(path, "{}", 2), "ba")

		f = start(t, Config{Prefill: []*url.URL{named(t, "p")}, Decode: []*url.URL{named(t, "d")}})
		equal(t, "with prefill and decode servers", f.servedBy(path, "{}", 1), "p")
		equal(t, "span", f.last(nil).Name(), "llm_request")
	}
}

func TestUntracedPostsAreNamedOnce(t *testing.T) {
	var log strings.Builder
	f := start(t, Config{}, named(t, "a"))
	f.gateway.untraced.log = slog.New(slog.NewTextHandler(&log, nil))
	f.servedBy(messagesPath, "{}", 1)
	f.open(http.MethodGet, "/v1/models", nil).Body.Close()
	equal(t, "spans", len(f.spans()), 1)
	equal(t, "said of a traced POST and a GET", log.String(), "")

	for _, prefix := range []string{"", "/rollouts/1", "/rollouts/2"} {
		f.servedBy(prefix+messagesPath+"/count_tokens?key=secret", "{}", 1)
	}
	equal(t, "spans", len(f.spans()), 1)
	equal(t, log.String(), strings.Count(log.String(), "\n") == 1 && strings.Contains(log.String(),
		"/count_tokens") && !strings.Contains(log.String(), "secret"), true)

	for i := range 2 * maxUntraced {
		f.servedBy(fmt.Sprintf("/%d%%0A%s", i, strings.Repeat("x", 1000)), "{}", 1)
	}
	equal(t, "lines", strings.Count(log.String(), "\n"), maxUntraced+1)
	equal(t, "paths are cut and quoted", log.Len() < 300*maxUntraced && strings.Contains(log.String(), `\\nxxx`), true)
}
