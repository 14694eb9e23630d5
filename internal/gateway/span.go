package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/steplens/steplens"
)

// verdict says how the call ended: with a problem, with the client leaving, or with neither, which is a success.
func (c *call) verdict(ctx context.Context) (_ *problem, left bool) {
	a := &c.answer
	var readErr error
	if c.tap != nil {
		readErr = c.tap.err
	}
	ended := errors.Is(readErr, io.EOF) && c.relayed || c.api == nil && c.relayed && c.problem == nil
	switch {
	case c.status >= http.StatusBadRequest:
		return c.upstreamProblem(c.status, strconv.Itoa(c.status), "the upstream answered "+strconv.Itoa(c.status)), false
	case a.failure.seen && a.refusal() != 0: // A stream's status was sent before the request was checked.
		return c.upstreamProblem(a.refusal(), strconv.Itoa(a.refusal()), "the upstream refused the request in its answer"), false
	case a.failure.seen:
		return c.upstreamProblem(http.StatusBadGateway, "upstream_error", "the upstream reported an error in its answer"), false
	case a.done && a.streamed: // Clients hang up as soon as they have seen the end.
		return nil, false
	// When a client leaves, the upstream is told, and may end its stream before the connection is gone.
	case ended && a.streamed && !a.finished && !c.tap.abandoned:
		return problemf(http.StatusBadGateway, "upstream_cut", "the stream ended before the answer did"), false
	case ended && (!a.streamed || a.finished):
		return nil, false
	case errors.Is(context.Cause(ctx), shuttingDown):
		return shuttingDown, false
	case ctx.Err() != nil:
		return nil, true //nolint:nilerr // Leaving is no problem.
	case c.problem != nil:
		return c.problem, false
	case readErr != nil && !errors.Is(readErr, io.EOF):
		return problemf(http.StatusBadGateway, "upstream_cut", "the answer broke off: %v", readErr), false
	}
	return nil, true // A write failed.
}

// identifier matches the codes of errors, and no sentence.
var identifier = regexp.MustCompile(`^[A-Za-z_.]{1,64}$`)

// upstreamProblem describes an upstream's error, with its code. Its message may quote a prompt or a refused key, so that is
// added only if content is recorded and the error is not about a key.
func (c *call) upstreamProblem(status int, code, message string) *problem {
	f := &c.answer.failure
	if theirs := cmp.Or(f.code, f.kind); identifier.MatchString(theirs) {
		message += " (" + theirs + ")"
	}
	if c.RecordContent && f.message != "" && status != http.StatusUnauthorized && status != http.StatusForbidden {
		message += ": " + f.message
	}
	return &problem{status, code, message}
}

func (c *call) end(ctx context.Context) {
	failure, left := c.verdict(ctx)
	c.release(c.result(failure, left))
	if c.api == nil {
		return
	}
	if c.upload != nil {
		c.upload.stopObserving()
	}
	params := c.info.params
	// The conventions' provider is the API that is spoken, whoever serves it.
	params.ID = c.answer.id
	params.Operation = c.api.operation
	params.Provider = c.api.format.provider
	c.route.Describe(params)
	c.answer.reportTokens(&c.info)
	if left || failure != nil {
		c.answer.pace.endGap(c.answer.now)
	}
	if c.span.IsRecording() {
		c.span.SetAttributes(c.attributes(left)...)
	}
	var err error
	if left {
		err = context.Canceled
	} else if failure != nil {
		c.route.Fail(failure.code, failure.message)
	}
	c.route.End(&err)
}

// attributes are those that the library does not write.
func (c *call) attributes(left bool) []attribute.KeyValue {
	a := &c.answer
	attrs := append(make([]attribute.KeyValue, 0, 16), c.info.settings...)
	add := func(known bool, kv attribute.KeyValue) {
		if known {
			attrs = append(attrs, kv)
		}
	}
	add(true, semconv.URLPath(c.target.Path))
	add(c.info.stream, attribute.Bool("gen_ai.request.stream", true))
	add(c.status != 0, semconv.HTTPResponseStatusCode(c.status))
	add(c.retries > 0, semconv.HTTPRequestResendCount(c.retries))
	add(a.id != "", steplens.GenAIResponseID.String(a.id))
	add(a.model != "", steplens.GenAIResponseModel.String(a.model))
	add(a.cacheReads.known, attribute.Int("gen_ai.usage.cache_read.input_tokens", a.cacheReads.n))
	add(a.cacheWrites.known, attribute.Int("gen_ai.usage.cache_creation.input_tokens", a.cacheWrites.n))
	add(a.reasoningTokens.known, attribute.Int("gen_ai.usage.reasoning.output_tokens", a.reasoningTokens.n))
	add(a.hadOutput, attribute.Float64("steplens.gateway.longest_gap_seconds", a.pace.longestGap.Seconds()))
	add(left, attribute.Bool("steplens.gateway.client_left", true))
	// The library takes a router's end-to-end time from its tokens, so a call that streamed none needs it set here.
	add(c.disaggregated() && !a.hadOutput, steplens.GenAILatencyE2E.Float64(time.Since(c.arrival).Seconds()))
	// The time until the rollout's next call is charged to all these tools together.
	slices.Sort(a.tools)
	add(len(a.tools) > 0, steplens.GenAIToolName.String(strings.Join(a.tools, "+")))
	if r := c.replica; r != nil {
		attrs = append(attrs, semconv.ServerAddress(r.url.Hostname()), semconv.ServerPort(r.port))
		add(c.session != nil, attribute.String("steplens.rollout.worker", r.name))
	}
	if c.tap != nil {
		add(c.tap.clientWait > 0, attribute.Float64("steplens.gateway.client_wait_seconds", c.tap.clientWait.Seconds()))
	}
	if c.RecordContent {
		add(len(c.prompt.instructions) > 0,
			attribute.String("gen_ai.system_instructions", string(encode([]part{{Type: "text", Content: c.prompt.instructions}}))))
		attrs = append(attrs, c.prompt.attribute("gen_ai.input.messages", "user")...)
		attrs = append(attrs, c.completion.attribute("gen_ai.output.messages", "assistant")...)
		add(c.prompt.cut || c.completion.cut, attribute.Bool("steplens.gateway.content_cut", true))
	}
	return attrs
}
