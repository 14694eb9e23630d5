// Package jaeger answers Jaeger's HTTP query routes, classic and v3, from the store.
//
// There is no index. A search scans the few columns that it tests and keeps
// the latest traces that match; a second scan gathers their spans, within a
// budget. docs/reference/routes.md lists where the replies differ from Jaeger's.
package jaeger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steplens/steplens/internal/record"
)

const (
	// maxQueryTime covers waiting and scanning. Grafana gives up as soon.
	maxQueryTime = 30 * time.Second
	// maxSendTime keeps a client that stops reading from holding a slot among maxQueries.
	maxSendTime = 20 * time.Second
	// maxQueries at once bounds memory, and leaves ingest its share of the cores.
	maxQueries = 2
)

// route answers one request with a value to be written as JSON, or with a stream.
type route func(r *http.Request, source record.Source) (any, error)

// errorForm makes the body of an error, which differs between the classic routes and v3.
type errorForm func(status int, message string) any

// refusal is an error with its HTTP status.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func badRequest(format string, args ...any) error {
	return &refusal{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

// Records returns what is stored, which stays valid until release is called.
type Records func(context.Context) (source record.Source, release func(), err error)

// Handler serves the routes under /api/.
func Handler(records Records) http.Handler {
	s := &server{records, make(chan struct{}, maxQueries)}
	quick := &server{records, make(chan struct{}, maxQueries)}
	mux := http.NewServeMux()
	// Listing services needs no scan, and is Grafana's health check, so it does not wait behind other queries.
	mux.Handle("GET /api/services", quick.handle(classicError, classicServices))
	mux.Handle("GET /api/v3/services", quick.handle(v3Error, v3Services))
	for pattern, answer := range map[string]route{
		"/api/services/{service}/operations": classicOperationNames,
		"/api/operations":                    classicOperations,
		"/api/traces":                        classicSearch,
		"/api/traces/{id}":                   classicTrace,
		"/api/dependencies":                  classicDependencies,
	} {
		mux.Handle("GET "+pattern, s.handle(classicError, answer))
	}
	for pattern, answer := range map[string]route{
		"/api/v3/operations":  v3Operations,
		"/api/v3/traces":      v3Search,
		"/api/v3/traces/{id}": v3Trace,
	} {
		mux.Handle("GET "+pattern, s.handle(v3Error, answer))
	}
	mux.HandleFunc("GET /api/metrics/{kind}", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, classicError, &refusal{http.StatusNotImplemented, "steplens derives no metrics for Jaeger's monitor page; scrape /metrics"})
	})
	return mux
}

type server struct {
	records Records
	slots   chan struct{}
}

func (s *server) handle(form errorForm, answer route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), maxQueryTime)
		defer cancel()
		select {
		case s.slots <- struct{}{}:
			defer func() { <-s.slots }()
		case <-ctx.Done():
			refuse(w, form, ctx.Err())
			return
		}
		reply, err := s.ask(r.WithContext(ctx), answer)
		if err != nil {
			refuse(w, form, err)
			return
		}
		deadlines := http.NewResponseController(w)
		if deadlines.SetWriteDeadline(time.Now().Add(maxSendTime)) == nil {
			defer func() { _ = deadlines.SetWriteDeadline(time.Time{}) }() // The connection may serve more.
		}
		send(w, http.StatusOK, reply)
	})
}

func (s *server) ask(r *http.Request, answer route) (any, error) {
	source, release, err := s.records(r.Context())
	if err != nil {
		return nil, err
	}
	defer release()
	return answer(r, source)
}

func refuse(w http.ResponseWriter, form errorForm, err error) {
	refused, ok := errors.AsType[*refusal](err)
	switch {
	case ok:
	case errors.Is(err, context.DeadlineExceeded):
		message := fmt.Sprintf("the query took over %v; narrow its time range, or try again when fewer are running", maxQueryTime)
		refused = &refusal{http.StatusServiceUnavailable, message}
	default:
		refused = &refusal{http.StatusInternalServerError, err.Error()}
	}
	send(w, refused.status, form(refused.status, refused.message))
}

func send(w http.ResponseWriter, status int, reply any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	// Replies hold only what JSON can, so an error means that the client has gone.
	if parts, ok := reply.(stream); ok {
		_ = parts.writeTo(w)
	} else {
		_ = json.NewEncoder(w).Encode(reply)
	}
}
