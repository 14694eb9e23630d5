package gateway

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/instrument/spantest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type values = spantest.Values

const (
	chatPath   = "/v1/chat/completions"
	chatBody   = `{"model":"m","messages":[{"role":"user","content":"hello"}]}`
	streamBody = `{"model":"m","stream":true,"messages":[{"role":"user","content":"hello"}]}`
	chatReply  = `{"id":"c1","choices":[{"index":0,"message":{"role":"assistant","content":"hi"},"finish_reason":"stop"}],"usage":{"prompt_tokens":5,"completion_tokens":2}}`

	roleEvent  = `data: {"id":"c1","choices":[{"index":0,"delta":{"role":"assistant","content":""}}],"usage":null}` + "\n\n"
	tokenEvent = `data: {"id":"c1","choices":[{"index":0,"delta":{"content":"hi"},"finish_reason":null}],"usage":null}` + "\n\n"
	stopEvent  = `data: {"id":"c1","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}` + "\n\n"
	usageEvent = `data: {"id":"c1","choices":[],"usage":{"prompt_tokens":5,"completion_tokens":3}}` + "\n\n"
	doneEvent  = "data: [DONE]\n\n"
)

// upstream starts a server whose /health is well.
func upstream(t *testing.T, handle http.HandlerFunc) *url.URL {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/health" {
			handle(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return must(url.Parse(server.URL))
}

// deadUpstream returns an address that refuses connections. A connection holds its port, so no other server gets it.
func deadUpstream(t *testing.T) *url.URL {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	conn := must(net.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() { conn.Close(); listener.Close() })
	return &url.URL{Scheme: "http", Host: conn.LocalAddr().String()}
}

// replying answers with a body, which is a stream if it looks like one.
func replying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if strings.HasPrefix(body, "{") {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		} else {
			emit(w, body)
		}
	}
}

func emit(w http.ResponseWriter, events string) {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	_, _ = io.WriteString(w, events)
	w.(http.Flusher).Flush()
}

// fixture is a running gateway, and a client of it.
type fixture struct {
	*Server
	t        *testing.T
	url      string
	client   *http.Client
	recorder spantest.Recorder
}

func start(t *testing.T, config Config, upstreams ...*url.URL) *fixture {
	return startOn(t, must(net.Listen("tcp", "127.0.0.1:0")), config, upstreams...)
}

func startOn(t *testing.T, listener net.Listener, config Config, upstreams ...*url.URL) *fixture {
	config.Upstreams = upstreams
	config.Log = slog.New(slog.DiscardHandler)
	f := &fixture{t: t, url: "http://" + listener.Addr().String(), recorder: spantest.Record(t)}
	f.client = &http.Client{Transport: &http.Transport{DisableCompression: true}}
	f.Server = Serve(listener, config)
	t.Cleanup(func() {
		f.client.CloseIdleConnections()
		f.Shutdown(t.Context())
	})
	return f
}

// open makes a request. The header is names and values in turn.
func (f *fixture) open(method, path string, body io.Reader, header ...string) *http.Response {
	f.t.Helper()
	request := must(http.NewRequest(method, f.url+path, body))
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	reply, err := f.client.Do(request)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { reply.Body.Close() })
	return reply
}

// stream begins a streamed chat.
func (f *fixture) stream() io.ReadCloser {
	return f.open(http.MethodPost, chatPath, strings.NewReader(streamBody)).Body //nolint:bodyclose // open does.
}

// post makes a request that must get the status, and returns the body once the call has ended.
func (f *fixture) post(status int, path, body string, header ...string) string {
	f.t.Helper()
	reply := f.open(http.MethodPost, path, strings.NewReader(body), header...)
	defer reply.Body.Close()
	text := string(must(io.ReadAll(reply.Body)))
	if reply.StatusCode != status {
		f.t.Fatalf("POST %s: got %d %s, want %d", path, reply.StatusCode, text, status)
	}
	return text
}

// refused makes a request that must get an error in OpenAI's shape.
func (f *fixture) refused(status int, code, path, body string, header ...string) {
	f.t.Helper()
	var reply struct {
		Error struct{ Message, Type, Code string }
	}
	text := f.post(status, path, body, header...)
	if json.Unmarshal([]byte(text), &reply) != nil || reply.Error.Code != code || reply.Error.Message == "" || reply.Error.Type == "" {
		f.t.Errorf("got %s, want an error with the code %s", text, code)
	}
}

// spans waits until no call is in progress, and returns those that have ended.
func (f *fixture) spans() []sdktrace.ReadOnlySpan {
	f.handling.Lock()
	defer f.handling.Unlock()
	return f.recorder.Ended()
}

// last checks the attributes of the span that ended last. It has failed if they include error.type.
func (f *fixture) last(want values) sdktrace.ReadOnlySpan {
	f.t.Helper()
	spans := f.spans()
	if len(spans) == 0 {
		f.t.Fatal("no span has ended")
	}
	span := spans[len(spans)-1]
	spantest.Has(f.t, span.Attributes(), want)
	if failed := span.Status().Code == codes.Error; failed != (want["error.type"] != nil) {
		f.t.Errorf("the span's status is %v", span.Status())
	}
	return span
}

// expect reads that text, and would wait for ever if the gateway held some of it back.
func expect(t *testing.T, body io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(body, got); err != nil || string(got) != want {
		t.Fatalf("read %q (%v), want %q", got, err, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// puppet is an upstream that streams what it is sent, until that is closed or its caller leaves.
type puppet struct {
	events chan string
	// called and cancelled are told when a call begins, and when its caller leaves.
	called, cancelled chan struct{}
	url               *url.URL
}

// endGap makes a puppet drop its connection.
const breakOff = "break off"

func newPuppet(t *testing.T, first ...string) *puppet {
	p := &puppet{events: make(chan string, 16), called: make(chan struct{}, 16), cancelled: make(chan struct{}, 16)}
	for _, events := range first {
		p.events <- events
	}
	p.url = upstream(t, p.serve)
	return p
}

func (p *puppet) serve(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	p.called <- struct{}{}
	for {
		select {
		case events, ok := <-p.events:
			if !ok {
				return
			} else if events == breakOff {
				panic(http.ErrAbortHandler)
			}
			emit(w, events)
		case <-r.Context().Done():
			p.cancelled <- struct{}{}
			return
		}
	}
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
