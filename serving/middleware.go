package serving

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/felixge/httpsnoop"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/steplens/steplens"
)

// Middleware returns a handler that makes each POST a [Request], which next
// finds with [FromContext]. It continues the trace in the headers, whatever the
// method; health checks and other GETs get no span.
//
// A status of 400 or above fails the request, with the status as its error
// type, unless next called [Request.Fail]. A client that leaves cancels it. The
// response is not touched, and can still be flushed or hijacked.
func Middleware(next http.Handler) http.Handler {
	return steplens.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			next.ServeHTTP(w, r)
			return
		}
		ctx, req := Start(r.Context())
		if req == nil {
			next.ServeHTTP(w, r)
			return
		}
		var err error
		defer req.End(&err)
		req.SetAttributes(semconv.URLPath(r.URL.Path))

		status := httpsnoop.CaptureMetrics(next, w, r.WithContext(ctx)).Code
		req.SetAttributes(semconv.HTTPResponseStatusCode(status))
		if errors.Is(ctx.Err(), context.Canceled) {
			err = context.Canceled // the client has left, so the status that the handler wrote reached nobody
		} else if status >= http.StatusBadRequest {
			req.update(func(s *state) {
				if s.failure == nil {
					s.fail(strconv.Itoa(status), http.StatusText(status))
				}
			})
		}
	}))
}
