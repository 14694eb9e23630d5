package serving

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
)

// A Route is a request at a router that sends it to a prefill server and then
// to a decode server. Their spans become its children, and reports count the
// three as one request. It has all the methods of a [Request].
type Route struct {
	*Request
	ctx context.Context
}

// StartRoute is [Start] for a router. Its span is named disaggregated_request.
func StartRoute(ctx context.Context) (context.Context, Route) { return StartRouteAt(ctx, time.Time{}) }

// StartRouteAt is [StartAt] for a router.
func StartRouteAt(ctx context.Context, arrival time.Time) (context.Context, Route) {
	ctx, r := start(ctx, "disaggregated_request", arrival)
	if r != nil {
		r.routed = true
	}
	return ctx, Route{r, ctx}
}

// Prefill records the choice of the prefill server, as the event
// ctx_server.selected, and writes the trace context to the headers that go to
// it. While tracing is off, it passes the caller's context on.
func (r Route) Prefill(server string, header http.Header) {
	r.selected("ctx_server.selected", server, header)
}

// Decode is [Route.Prefill] for the decode server. Its event is
// gen_server.selected.
func (r Route) Decode(server string, header http.Header) {
	r.selected("gen_server.selected", server, header)
}

func (r Route) selected(event, server string, header http.Header) {
	if r.ctx != nil && header != nil {
		steplens.InjectHeader(r.ctx, header)
	}
	if r.Request != nil {
		r.span.AddEvent(event, trace.WithTimestamp(onWallClock(time.Now(), r.arrival)),
			trace.WithAttributes(attribute.String("server", server)))
	}
}
