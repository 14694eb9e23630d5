package serving

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
)

func TestMiddlewareStatus(t *testing.T) {
	for name, c := range map[string]struct {
		handler   http.HandlerFunc
		status    int
		errorType any
		panics    any
	}{
		"ok":         {handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hi") }, status: 200},
		"overloaded": {handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }, status: 429, errorType: "429"},
		"own type": {handler: func(w http.ResponseWriter, r *http.Request) {
			FromContext(r.Context()).Fail("no_memory", "")
			w.WriteHeader(http.StatusInternalServerError)
		}, status: 500, errorType: "no_memory"},
		"panic":   {handler: func(http.ResponseWriter, *http.Request) { panic("bug") }, status: 200, errorType: "panic", panics: "bug"},
		"aborted": {handler: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, status: 200, errorType: "aborted", panics: http.ErrAbortHandler},
	} {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			w := httptest.NewRecorder()
			r := httptest.NewRequest(http.MethodPost, "/v1/completions?key=secret", nil)
			r.Header["TRACEPARENT"] = []string{traceparent}
			if got := spantest.Panic(func() { Middleware(c.handler).ServeHTTP(w, r) }); got != c.panics || w.Code != c.status {
				t.Errorf("panic %v, status %d", got, w.Code)
			}
			span := spans.One("llm_request")
			spantest.Has(t, span.Attributes(), spantest.Values{"error.type": c.errorType, "url.path": "/v1/completions"})
			if !span.Parent().IsRemote() {
				t.Error("the span does not continue the caller's trace")
			}
		})
	}
}

func TestMiddlewareSkipsHealthChecks(t *testing.T) {
	spans := spantest.Record(t)
	w := httptest.NewRecorder()
	Middleware(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/health", nil))
	if w.Code != http.StatusNotFound || len(spans.Started()) != 0 {
		t.Errorf("status %d, %d spans", w.Code, len(spans.Started()))
	}
}

func TestStreamIsFlushedAndAClientThatLeavesCancels(t *testing.T) {
	for name, leave := range map[string]func(){"return": func() {}, "abort": func() { panic(http.ErrAbortHandler) }} {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			server := httptest.NewServer(Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if _, ok := w.(http.Hijacker); !ok {
					t.Error("the response cannot be hijacked")
				}
				fmt.Fprintln(w, "first")
				FromContext(r.Context()).Output(time.Now(), 0, 1)
				w.(http.Flusher).Flush()
				<-r.Context().Done()
				leave()
			})))
			response, err := server.Client().Post(server.URL, "", nil)
			if err != nil {
				t.Fatal(err)
			}
			if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "first\n" {
				t.Errorf("read %q, %v", line, err)
			}
			response.Body.Close()
			server.Close() // waits for the handler

			span := spans.One("llm_request")
			spantest.Has(t, span.Attributes(), spantest.Values{"gen_ai.response.finish_reasons": []string{"cancelled"}})
			if span.Status().Code == codes.Error {
				t.Errorf("status %v", span.Status())
			}
		})
	}
}

func TestRouteJoinsItsLegs(t *testing.T) {
	spans := spantest.Record(t)
	worker := Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }))
	recovered := spantest.Panic(func() {
		_, route := StartRoute(fromCaller())
		defer route.End(nil)
		for i, choose := range []func(string, http.Header){route.Prefill, route.Decode} {
			r := httptest.NewRequest(http.MethodPost, "/", nil)
			choose(fmt.Sprint("server-", i), r.Header)
			worker.ServeHTTP(httptest.NewRecorder(), r)
		}
		panic("bug")
	})

	router, legs := spans.One("disaggregated_request"), spans.Named("llm_request")
	if recovered != "bug" || router.Status().Code != codes.Error || len(legs) != 2 {
		t.Fatalf("recovered %v, status %v, %d legs", recovered, router.Status(), len(legs))
	}
	for i, name := range []string{"ctx_server.selected", "gen_server.selected"} {
		event, parent := router.Events()[i], legs[i].Parent()
		spantest.Equal(t, event.Attributes, spantest.Values{"server": fmt.Sprint("server-", i)})
		if event.Name != name || parent.SpanID() != router.SpanContext().SpanID() || parent.TraceState().Get("a") != "1" {
			t.Errorf("leg %d: event %s, parent %v", i, event.Name, parent)
		}
	}
}

func TestRouteWithoutOutputClaimsNoLatency(t *testing.T) {
	spans := spantest.Record(t)
	_, route := StartRoute(t.Context())
	route.Prefill("a", nil)
	route.End(nil)
	spantest.Equal(t, spans.One("disaggregated_request").Attributes(), spantest.Values{})
}

func TestRoutePassesContextOnWhileOff(t *testing.T) {
	_, route := StartRoute(fromCaller())
	defer route.End(nil)
	header := http.Header{}
	route.Decode("a", header)
	if got := steplens.InjectMap(steplens.ExtractHeader(context.Background(), header)); got["traceparent"] != traceparent {
		t.Errorf("passed on %v", got)
	}
}
