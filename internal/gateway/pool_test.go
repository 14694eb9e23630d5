package gateway

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// named is an upstream that answers with its name as the id.
func named(t *testing.T, name string) *url.URL { return upstream(t, replying(`{"id":"`+name+`"}`)) }

// servedBy makes calls one after another, and returns who answered each.
func (f *fixture) servedBy(path, body string, calls int) (names string) {
	for range calls {
		names += parseObject([]byte(f.post(200, path, body))).text("id")
		f.spans()
	}
	return names
}

func TestLeastBusyIsPicked(t *testing.T) {
	p := newPuppet(t, tokenEvent)
	f := start(t, Config{}, p.url, named(t, "b"), named(t, "c"))
	f.stream()
	var names string
	for range 4 {
		names += parseObject([]byte(f.post(200, chatPath, chatBody))).text("id")
	}
	equal(t, "calls to the busy one", len(p.called), 1)
	equal(t, "both others were used", strings.Contains(names, "b") && strings.Contains(names, "c"), true)
}

func TestSessionStaysUntilItsReplicaDies(t *testing.T) {
	first := httptest.NewServer(replying(`{"id":"a"}`))
	defer first.Close()
	f := start(t, Config{}, must(url.Parse(first.URL)), named(t, "b"), named(t, "c"))
	equal(t, "a session", f.servedBy("/rollouts/1"+chatPath, chatBody, 3), "aaa")
	equal(t, "its other routes", f.servedBy("/rollouts/1/tokenize", "", 1), "a")
	equal(t, "another", f.servedBy("/rollouts/2"+chatPath, chatBody, 2), "bb")
	equal(t, "no session", f.servedBy(chatPath, chatBody, 3), "cab")
	first.Close()
	f.gateway.transport.CloseIdleConnections()
	equal(t, "the first again", f.servedBy("/rollouts/1"+chatPath, chatBody, 3), "ccc")
}

func TestStoredResponsesAreFoundAgain(t *testing.T) {
	f := start(t, Config{}, named(t, "a"), named(t, "b"))
	equal(t, "new", f.servedBy("/v1/responses", "{}", 2), "ab")
	equal(t, "continued", f.servedBy("/v1/responses", `{"previous_response_id":"b"}`, 2), "bb")
	equal(t, "cancelled", f.servedBy("/v1/responses/a/cancel", "", 2), "aa")
}

func TestUnreachableReplicaIsPassedOver(t *testing.T) {
	alive := upstream(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, len(must(io.ReadAll(r.Body)))) })
	for _, c := range []struct {
		path string
		size int
	}{{chatPath, 10}, {chatPath, 2 * smallBytes}, {chatPath, 2 * maxHeldBytes}, {"/other", 10}} {
		f := start(t, Config{}, deadUpstream(t))
		// Added now, so that no health check finds the dead one first.
		f.gateway.front.replicas = append(f.gateway.front.replicas, newPool([]*url.URL{alive}, nil).replicas...)
		for _, resent := range []any{int64(1), nil} {
			equal(t, "bytes that arrived", f.post(200, c.path, strings.Repeat(" ", c.size)), fmt.Sprint(c.size))
			if c.path == chatPath {
				f.last(values{"http.request.resend_count": resent, "server.port": int64(portOf(alive))})
			}
		}
	}
}

func TestDeadUpstreams(t *testing.T) {
	f := start(t, Config{}, deadUpstream(t), deadUpstream(t))
	f.refused(502, "upstream_unreachable", "/v1/models", "")
	f.refused(502, "upstream_unreachable", chatPath, streamBody)
	f.last(values{"error.type": "upstream_unreachable", "gen_ai.request.model": "m"})
	equal(t, "busy", f.Busy(), 0)
}

func TestWhatWasSentIsNotSentAgain(t *testing.T) {
	var calls atomic.Int32
	flaky := func(w http.ResponseWriter, r *http.Request) {
		if string(must(io.ReadAll(r.Body))) == "crash" {
			calls.Add(1)
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "{}")
	}
	f := start(t, Config{}, upstream(t, flaky), upstream(t, flaky))
	f.servedBy(chatPath, chatBody, 2) // net/http is readier to resend on a connection that was used before.
	f.refused(502, "upstream_failed", chatPath, "crash", "Idempotency-Key", "1")
	f.refused(502, "upstream_failed", chatPath, "crash")
	equal(t, "calls", calls.Load(), 2)
}

func TestHealth(t *testing.T) {
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer server.Close()
	p := newPool([]*url.URL{must(url.Parse(server.URL)), {Scheme: "http", Host: "127.0.0.1"}}, slog.New(slog.DiscardHandler))
	first := p.replicas[0]
	p.replicas[1].busy = 100 // It is never called, and loses unless the first is in trouble.
	picksFirst := func(pin *pin) bool {
		r := p.acquire(pin, nil, true)
		r.busy--
		return r == first
	}
	check := func(answer int32) { status.Store(answer); p.check(t.Context(), first, server.Client().Transport) }
	for _, answer := range []int32{503, 200, 500, 404, 401} {
		check(answer)
		equal(t, fmt.Sprint("picked after ", answer), picksFirst(&pin{replica: first}), answer < 500)
	}
	for range suspectFailures {
		equal(t, "picked while it may be the clients' fault", picksFirst(&pin{}), true)
		p.release(p.acquire(&pin{replica: first}, nil, true), failed)
	}
	equal(t, "picked after failing again and again", picksFirst(&pin{}), false)
	equal(t, "keeps its sessions", picksFirst(&pin{replica: first}), true)
	check(200)
	equal(t, "picked after a check", picksFirst(&pin{}), true)
}

// llama.cpp hangs up after a stream, a moment after it has sent the end.
func TestNoCallTakesAConnectionThatLlamaCppIsClosing(t *testing.T) {
	for server, want := range map[string]int{"llama.cpp": 3, "uvicorn": 1} {
		var clients sync.Map
		f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
			clients.Store(r.RemoteAddr, true)
			w.Header().Set("Server", server)
			emit(w, tokenEvent+"data: [DONE]\n\n")
		}))
		for range 3 {
			f.post(200, chatPath, chatBody)
			f.spans()
		}
		connections := 0
		for range clients.Range {
			connections++
		}
		equal(t, "connections to "+server, connections, want)
	}
}
