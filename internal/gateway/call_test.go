package gateway

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/steplens/steplens/internal/instrument/spantest"
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

const (
	ttft, tpot    = "gen_ai.latency.time_to_first_token", "gen_ai.latency.time_per_output_token"
	input, output = "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
	finish        = "gen_ai.response.finish_reasons"
)

func TestEachAPIIsRelayedAndTraced(t *testing.T) {
	for name, c := range map[string]struct {
		path, request, reply string
		want                 values
		timed                bool
	}{
		"chat": {
			path: chatPath, reply: `{"id":"c1","model":"m-2","choices":[{"index":1,"finish_reason":"length"},{"index":0,"finish_reason":"tool_calls","message":{"tool_calls":[` +
				`{"function":{"name":"search"}},{"function":{"name":"read"}},{"function":{"name":"read"}}]}}],"error":null,` +
				`"usage":{"prompt_tokens":5,"completion_tokens":9,"prompt_tokens_details":{"cached_tokens":4,"cache_write_tokens":1},"completion_tokens_details":{"reasoning_tokens":2}}}`,
			request: `{"messages":[{"model":"not this"}], "model":"m","temperature":0,"top_p":0.9,"top_k":40,"n":2,"max_tokens":null,"max_completion_tokens":64,"seed":7,"presence_penalty":0.5}`,
			want: values{
				"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.response.model": "m-2", "gen_ai.request.id": "c1",
				"gen_ai.response.id": "c1", "gen_ai.provider.name": "openai",
				"gen_ai.request.choice.count": int64(2), "gen_ai.usage.cache_creation.input_tokens": int64(1),
				"gen_ai.request.temperature": 0.0, "gen_ai.request.top_p": 0.9, "gen_ai.request.top_k": int64(40), "gen_ai.request.n": int64(2),
				"gen_ai.request.max_tokens": int64(64), "gen_ai.request.seed": int64(7), "gen_ai.request.presence_penalty": 0.5,
				input: int64(5), output: int64(9), finish: []string{"tool_calls", "length"}, "gen_ai.tool.name": "read+search", tpot: nil,
				"gen_ai.usage.cache_read.input_tokens": int64(4), "gen_ai.usage.reasoning.output_tokens": int64(2), "steplens.rollout.id": nil,
			},
		},
		"chat stream without usage": {
			path: chatPath, request: streamBody,
			reply: roleEvent + tokenEvent + tokenEvent + stopEvent + doneEvent + "event: metrics\ndata: {}\n\n", timed: true,
			want: values{
				input: nil, output: nil, tpot: nil, finish: []string{"stop"}, "gen_ai.request.stream": true, "gen_ai.request.temperature": nil,
			},
		},
		"a role is no token": {path: chatPath, request: streamBody, reply: roleEvent + stopEvent + doneEvent, want: values{finish: []string{"stop"}}},
		"streamed tool call": {
			path: "/chat/completions", request: streamBody, timed: true, want: values{"gen_ai.tool.name": "bash", finish: []string{"tool_calls"}},
			reply: events(`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"name":"bash","arguments":""}}]}}]}`,
				`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"{\"name\":\"x\"}"}}]},"finish_reason":"tool_calls"}]}`),
		},
		"completion stream": {
			path: "/v1/completions", request: `{"prompt":"a","stream":true}`, timed: true,
			reply: events(`{"choices":[{"text":"b"}]}`,
				`{"choices":[{"text":"c","finish_reason":"length"}],"usage":{"prompt_tokens":1,"completion_tokens":2}}`, "[DONE]"),
			want: values{"gen_ai.operation.name": "text_completion", output: int64(2), finish: []string{"length"}},
		},
		"embeddings": {
			path: "/v1/embeddings", request: `{"model":"e","input":["a"]}`, reply: `{"data":[{"embedding":[0.1,0.2]}],"usage":{"prompt_tokens":3}}`,
			want: values{"gen_ai.operation.name": "embeddings", input: int64(3), output: nil, finish: nil},
		},
		"response": {
			path: "/v1/responses", request: `{"input":"a","max_output_tokens":2}`,
			reply: `{"id":"r1","status":"incomplete","error":null,"incomplete_details":{"reason":"max_output_tokens"},"tools":[{"name":"offered"}],"usage":{"input_tokens":1,"output_tokens":2}}`,
			want:  values{"gen_ai.request.max_tokens": int64(2), output: int64(2), finish: []string{"length"}, "gen_ai.tool.name": nil},
		},
		"response stream": {
			path: "/v1/responses", request: `{"input":"a","stream":true}`, timed: true,
			reply: "event: response.created\n" + events(`{"type":"response.created","response":{"id":"r1","status":"in_progress","usage":null}}`,
				`{"type":"response.output_item.added","item":{"id":"i","type":"function_call","name":"bash"}}`,
				`{"type":"response.function_call_arguments.delta","delta":"{}"}`,
				`{"type":"response.completed","response":{"status":"completed","usage":{"input_tokens":1,"output_tokens":4}}}`),
			want: values{"gen_ai.request.id": "r1", output: int64(4), finish: []string{"tool_calls"}, "gen_ai.tool.name": "bash"},
		},
		"tools that have no name": {
			path: "/v1/responses", request: `{"input":"a"}`, want: values{finish: []string{"tool_calls"}, "gen_ai.tool.name": "apply_patch+shell"},
			reply: `{"status":"completed","output":[{"type":"shell_call","action":{"type":"exec"}},{"type":"apply_patch_call"},{"type":"reasoning"}]}`,
		},
		"tools that the server ran": {
			path: "/v1/responses", request: `{"input":"a","stream":true}`, want: values{finish: []string{"stop"}, "gen_ai.tool.name": nil},
			reply: events(`{"type":"response.output_item.added","item":{"name":"search","type":"mcp_call"}}`,
				`{"type":"response.output_item.added","item":{"type":"shell_call"}}`,
				`{"type":"response.completed","response":{"output":[{"type":"mcp_call","name":"search"},{"type":"shell_call"},{"type":"shell_call_output"},{"type":"message"}]}}`),
		},
		"failed response": {
			path: "/v1/responses", request: `{"stream":true}`, want: values{"error.type": "upstream_error"},
			reply: events(`{"type":"response.failed","response":{"status":"failed","error":{"code":"server_error"}}}`),
		},
		"error within a stream": {
			path: chatPath, request: streamBody, reply: tokenEvent + events(`{"error":{"message":"out of memory","code":500}}`, "[DONE]"),
			timed: true,
			want:  values{"error.type": "upstream_error"},
		},
		"stream that just stops": {
			path: chatPath, request: streamBody, reply: tokenEvent + `data: {"cho`, timed: true, want: values{"error.type": "upstream_cut"},
		},
		"no JSON either way": {path: chatPath, request: "\xff[}", reply: "{]\"\x00", want: values{"gen_ai.request.model": nil, finish: nil}},
	} {
		t.Run(name, func(t *testing.T) {
			server := upstream(t, func(w http.ResponseWriter, r *http.Request) {
				equal(t, "request", r.URL.Path+string(must(io.ReadAll(r.Body))), c.path+c.request)
				replying(c.reply)(w, r)
			})
			f := start(t, Config{}, server)
			equal(t, "reply", f.post(200, c.path, c.request), c.reply)
			span := f.last(c.want)
			spantest.Has(t, span.Attributes(), values{"server.address": "127.0.0.1", "server.port": int64(portOf(server))})
			equal(t, "spans", fmt.Sprint(len(f.spans()), span.Name()), "1llm_request")
			equal(t, "has a time to first token", spantest.ValuesOf(span.Attributes())[ttft] != nil, c.timed)
		})
	}
}

func TestOtherRoutesPassUntraced(t *testing.T) {
	server := upstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprint(w, r.Method, " ", r.RequestURI, " ", r.Header.Get("Traceparent"), " ", string(must(io.ReadAll(r.Body))))
	})
	server.Path = "/base"
	f := start(t, Config{}, server)
	for _, c := range [][2]string{{"PUT", "/v1/files/a%2Fb?x=1;y=%zz"}, {"GET", chatPath}, {"POST", "/tokenize"}} {
		for _, prefix := range []string{"", "/rollouts/r/step/1"} {
			reply := f.open(c[0], prefix+c[1], strings.NewReader("<html>"), "Traceparent", "as it is")
			equal(t, "echo", string(must(io.ReadAll(reply.Body))), c[0]+" /base"+c[1]+" as it is <html>")
			equal(t, "status and type", fmt.Sprint(reply.StatusCode, reply.Header["Content-Type"]), "418 []")
			reply.Body.Close()
		}
	}
	equal(t, "spans", len(f.spans()), 0)
}

func TestUpgradedConnectionPasses(t *testing.T) {
	f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, both, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, both)
	}))
	reply := f.open(http.MethodGet, "/v1/realtime", nil, "Connection", "Upgrade", "Upgrade", "websocket")
	defer reply.Body.Close()
	fmt.Fprint(reply.Body.(io.Writer), "ping")
	expect(t, reply.Body, "ping")
	equal(t, "calls cut off", f.Shutdown(ended()), 1)
}

func TestTraceContextIsContinued(t *testing.T) {
	const traceID, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Traceparent"), " ", r.Header.Get("Tracestate"))
	}))
	for _, path := range []string{chatPath, "/rollouts/r" + chatPath} {
		got := f.post(200, path, chatBody, "Traceparent", "00-"+traceID+"-"+parent+"-01", "Tracestate", "a=1,b=2")
		span := f.last(nil)
		equal(t, "passed on", got, "00-"+traceID+"-"+span.SpanContext().SpanID().String()+"-01 a=1,b=2")
		equal(t, "parent", span.Parent().SpanID().String(), parent)
	}
	got := f.post(200, chatPath, chatBody, "Traceparent", "nonsense", "Tracestate", "a=1")
	ids := f.last(nil).SpanContext()
	equal(t, "a new trace", got[:53], fmt.Sprintf("00-%s-%s-", ids.TraceID(), ids.SpanID()))
	equal(t, "stale tracestate passed on", strings.Contains(got, "a=1"), false)
}

func TestUpstreamErrorsArriveAndLeakNothing(t *testing.T) {
	const refusal = `{"error":{"message":"SECRET is wrong","type":"invalid_request_error","code":"invalid_api_key"}}`
	for _, c := range []struct {
		status          int
		record, secrets bool
	}{{400, false, false}, {400, true, true}, {401, true, false}, {503, false, false}} {
		f := start(t, Config{RecordContent: c.record}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
			equal(t, "key", r.Header.Get("Authorization"), "Bearer SECRET")
			http.Error(w, refusal, c.status)
		}))
		equal(t, "body", f.post(c.status, chatPath+"?key=SECRET", chatBody, "Authorization", "Bearer SECRET"), refusal+"\n")
		span := f.last(values{"error.type": fmt.Sprint(c.status)})
		all := fmt.Sprint(spantest.ValuesOf(span.Attributes()), span.Status(), span.Events())
		equal(t, "names the code", strings.Contains(all, "invalid_api_key"), true)
		equal(t, "quotes the message", strings.Contains(all, "SECRET"), c.secrets)
		equal(t, "has the prompt", strings.Contains(all, "hello"), c.record)
	}
}

func TestTokenIsSwappedForTheUpstreamsKey(t *testing.T) {
	for key, want := range map[string]string{"": "", "theirs": "Bearer theirs"} {
		f := start(t, Config{Token: "ours", UpstreamKey: key}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Authorization"))
		}))
		f.post(401, chatPath, chatBody, "Authorization", "Bearer wrong")
		f.post(401, "/rollouts/r", "{}")
		equal(t, "key", f.post(200, chatPath, chatBody, "Authorization", "Bearer ours"), want)
		reply := f.open(http.MethodGet, "/healthz", nil)
		reply.Body.Close()
		equal(t, "health", reply.StatusCode, 200)
	}
}

func TestTheTokenReachesNoUpstream(t *testing.T) {
	f := start(t, Config{Token: "se+same"}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.URL.RawQuery)
		_ = r.Header.Write(w)
	}))
	for _, path := range []string{chatPath, "/rollouts/r" + chatPath, "/v1/files"} {
		seen := f.post(200, path+"?a=%20&key=se%2Bsame&api_key=se+same&se+same&z", chatBody, "Authorization", "Bearer se+same",
			"X-Api-Key", "se+same", "Api-Key", "se+same", "Cookie", "a=b; key=se+same", "X-Escaped", "k=se%2Bsame", "X-Other", "Token se+same",
			"X-Theirs", "base+same")
		if strings.Count(seen, "same") != 1 || !strings.HasPrefix(seen, "a=%20&z\n") || !strings.Contains(seen, "X-Theirs: base+same") {
			t.Errorf("%s: the upstream got:\n%s", path, seen)
		}
	}
}

func TestOtherSitesPagesReachNoUpstream(t *testing.T) {
	for _, c := range []struct {
		token, host, origin, authorization string
		want                               int
	}{
		{"", "localhost:4400", "", "Bearer theirs", 200},
		{"", "localhost:4400", "https://evil.example", "", 403},
		{"", "evil.example:4400", "http://evil.example:4400", "", 403},
		{"", "evil.example:4400", "", "", 403},
		{"ours", "host.docker.internal:4400", "", "Bearer ours", 200},
		// A browser adds the password that it was once asked for.
		{"ours", "localhost:4400", "https://evil.example", "Basic OTpvdXJz", 403},
	} {
		var reached atomic.Bool
		f := start(t, Config{Token: c.token}, upstream(t, func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
		request := must(http.NewRequest(http.MethodPost, f.url+chatPath, strings.NewReader(chatBody)))
		request.Host = c.host
		request.Header = http.Header{"Origin": {c.origin}, "Authorization": {c.authorization}}
		reply, err := f.client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		reply.Body.Close()
		if reply.StatusCode != c.want || reached.Load() != (c.want == 200) {
			t.Errorf("%+v: status %d, and the upstream was reached: %v", c, reply.StatusCode, reached.Load())
		}
	}
}

func TestCompressionIsDeclinedAndYetRelayed(t *testing.T) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	fmt.Fprint(zip, tokenEvent+stopEvent+usageEvent+doneEvent)
	zip.Close()
	f := start(t, Config{IncludeUsage: true}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		equal(t, "accepted", r.Header.Get("Accept-Encoding"), "identity")
		w.Header().Set("Content-Encoding", "gzip")
		emit(w, packed.String())
	}))
	equal(t, "body", f.post(200, chatPath, streamBody, "Accept-Encoding", "gzip"), packed.String())
	f.last(values{output: nil})
}

func TestGatewayAsItsOwnUpstream(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	startOn(t, listener, Config{}, &url.URL{Scheme: "http", Host: listener.Addr().String()}).refused(508, "loop", chatPath, chatBody)
}

func TestMalformedUploadIsTheClientsFault(t *testing.T) {
	f := start(t, Config{}, upstream(t, func(http.ResponseWriter, *http.Request) { t.Error("it was sent on") }))
	conn := must(net.Dial("tcp", strings.TrimPrefix(f.url, "http://")))
	defer conn.Close()
	fmt.Fprint(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nnot a chunk\r\n")
	expect(t, conn, "HTTP/1.1 400")
	f.last(values{"error.type": "invalid_request", "server.address": nil})
}
