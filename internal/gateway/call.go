package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens/rollout"
	"github.com/steplens/steplens/serving"
)

// A call is one request on its way through the gateway.
type call struct {
	*gateway
	// target is the path and the query to ask an upstream for.
	target  *url.URL
	upload  *upload
	session *session // or nil

	// replica is the last one chosen. pool is its pool until the call releases it, and then nil.
	replica *replica
	pool    *pool
	retries int

	// status is the upstream's HTTP status, and problem says why there was no reply. relayed means that the proxy returned
	// without aborting.
	status  int
	problem *problem
	relayed bool

	// The rest is for calls that are traced, which have an api.
	api     *api
	arrival time.Time
	route   serving.Route
	span    trace.Span
	info    requestInfo
	// carrier is the trace context that the body had, and unsampled means that the caller did not sample its trace.
	carrier    map[string]string
	unsampled  bool
	hidesUsage bool
	answer     answer
	tap        *tap
	// prompt and completion are nil unless content is recorded.
	prompt, completion *transcript
}

type callKey struct{}

func callOf(r *http.Request) *call { return r.Context().Value(callKey{}).(*call) }

func (g *gateway) serveCall(w http.ResponseWriter, r *http.Request, id identity, target *url.URL) {
	c := &call{gateway: g, target: target, arrival: time.Now()}
	if r.Method == http.MethodPost {
		c.api = apis[apiPath(target.Path)]
		if c.api == nil {
			g.untraced.note(target.Path)
		}
	}
	ctx := context.WithValue(r.Context(), callKey{}, c)
	// The body comes first, since it may hold the span's parent.
	err := c.readRequest(r)
	if c.api != nil {
		ctx = c.start(ctx, r.Header, id)
	} else if id.rollout != "" {
		c.session = g.sessions.find(id.rollout)
	}
	defer c.end(ctx) // The proxy breaks a reply off by a panic.

	if err != nil {
		c.refuse(ctx, w, err)
		return
	}
	w.Header()["Content-Type"] = nil // net/http would guess one that the upstream left out.
	g.proxy.ServeHTTP(w, r.WithContext(ctx))
	c.relayed = true
}

func (c *call) disaggregated() bool { return c.decode != nil && c.api.twoLegs }

// start begins the span, in the caller's trace or else in the rollout's.
func (c *call) start(ctx context.Context, header http.Header, id identity) context.Context {
	ctx = c.callersContext(ctx, header)
	id.rollout = cmp.Or(id.rollout, rollout.ID(ctx))
	if id.rollout != "" && len(id.rollout) <= maxNameBytes {
		c.session, id = c.sessions.join(id, c.arrival)
		ctx = id.enter(ctx)
	}
	if c.disaggregated() {
		ctx, c.route = serving.StartRouteAt(ctx, c.arrival)
	} else {
		ctx, c.route.Request = serving.StartAt(ctx, c.arrival)
	}
	c.span = trace.SpanFromContext(ctx)
	c.answer.request = c.route.Request
	if c.session != nil {
		// These are set at the start, so that the reports of a span that stays open have them.
		c.span.SetAttributes(append(rollout.Attributes(ctx), attribute.String("steplens.rollout.stage", string(rollout.Generation)))...)
	}
	return ctx
}

func (c *call) readRequest(r *http.Request) (err error) {
	if c.api == nil {
		c.upload, err = readUpload(r, 0, nil)
		return err
	}
	scanner := requestInfoShape.Scanner(&c.info, maxNameBytes)
	observe := scanner.Scan
	if c.RecordContent {
		c.prompt = &transcript{}
		c.completion = &transcript{}
		recorder := c.api.format.prompt.Scanner(c.prompt, maxTextBytes)
		observe = func(p []byte) { scanner.Scan(p); recorder.Scan(p) }
	}
	mayAsk := c.IncludeUsage && (c.api == chatAPI || c.api == completionsAPI)
	limit := int64(maxHeldBytes)
	if (mayAsk || c.disaggregated()) && r.ContentLength <= maxEditedBytes {
		limit = maxEditedBytes
	}
	c.upload, err = readUpload(r, limit, observe)
	if err != nil {
		return err
	}
	if c.info.hasCarrier && c.upload.whole() {
		c.takeCarrier()
	}
	if q := &c.info; mayAsk && c.upload.whole() && scanner.Done() && q.stream && !q.wantsUsage {
		if body, ok := q.askForUsage(c.upload.head); ok {
			c.upload = uploadOf(body)
			c.hidesUsage = true
		}
	}
	return nil
}

// frontPin returns the pin that keeps a call on one replica: the one that stores the response which the call names, or else its
// session's.
func (c *call) frontPin() *pin {
	var stored string
	if c.upload.whole() { // Else the body is still being read.
		stored = c.info.previousResponse
	}
	if rest, ok := strings.CutPrefix(apiPath(c.target.Path), "/responses/"); ok {
		stored, _, _ = strings.Cut(rest, "/")
	}
	if stored != "" {
		if holder, ok := c.responses.Get(stored); ok {
			return &pin{replica: holder, required: true}
		}
	}
	if c.session != nil {
		return &c.session.front
	}
	return &pin{}
}

// receive wraps a reply's body in a tap, before the proxy relays it.
func (c *call) receive(reply *http.Response) {
	c.status = reply.StatusCode
	if c.status == http.StatusSwitchingProtocols {
		return
	}
	if c.upload.pending() {
		// To keep the connection, net/http would swallow the rest of the request.
		reply.Header.Set("Connection", "close")
	}
	if c.api == nil {
		return
	}
	scanner := c.api.format.answer.Scanner(&c.answer, maxNameBytes)
	c.tap = &tap{ReadCloser: reply.Body, callContext: reply.Request.Context(), answer: &c.answer, scanner: scanner}
	reply.Body = c.tap
	if encoding := reply.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		c.tap.scanner = unreadShape.Scanner(&c.answer, 0)
		return
	}
	if c.completion != nil {
		c.tap.recorder = c.api.format.completion.Scanner(c.completion, maxTextBytes)
	}
	if c.api == responsesAPI && len(c.front.replicas) > 1 && c.decode == nil {
		// The client may use the id before the reply has ended.
		c.answer.onID = func(id string) { c.responses.Add(id, c.replica) }
	}
	c.answer.streamed = strings.HasPrefix(strings.ToLower(reply.Header.Get("Content-Type")), "text/event-stream")
	c.tap.hidesUsage = c.hidesUsage && c.answer.streamed
	if c.tap.hidesUsage {
		reply.Header.Del("Content-Length")
	}
}

// statusClientLeft is the status that nginx made usual for a reply that nobody waits for.
const statusClientLeft = 499

// refuse answers a call that has no reply to relay.
func (c *call) refuse(ctx context.Context, w http.ResponseWriter, err error) {
	switch {
	case errors.As(context.Cause(ctx), &c.problem), errors.As(err, &c.problem):
	case ctx.Err() != nil:
		c.problem = problemf(statusClientLeft, "cancelled", "the client closed its connection")
	default:
		c.problem = problemf(http.StatusBadGateway, "upstream_failed", "%v", err)
	}
	c.problem.write(w)
}
