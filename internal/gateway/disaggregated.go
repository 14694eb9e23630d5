package gateway

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

// TensorRT-LLM serves a request in two legs. A context-only request makes the
// KV cache and the first token, and returns the parameters of a handoff. A
// generation-only request with those parameters fetches the cache and goes on.
// The workers refuse members that they do not know, and each release knows more.

const paramsMember = "disaggregated_params"

// sendInTwoLegs returns the reply that the client is to see.
func (c *call) sendInTwoLegs(r *http.Request) (*http.Response, error) {
	request, bad := c.parseForWorkers()
	if bad != nil {
		return nil, bad
	}
	for _, name := range []string{signatureHeader, "X-Trtllm-Msgpack"} {
		r.Header.Del(name)
	}
	r.Header.Set("Content-Type", "application/json")

	reply, body, err := c.prefill(r, request)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	h, err := readHandoff(body, c.api)
	if err != nil {
		return nil, problemf(http.StatusBadGateway, "bad_handoff", "the prefill server %s %v", c.replica.name, err)
	}
	if !h.pending() {
		return h.finish(reply, &c.info, c.hidesUsage), nil
	}
	c.release(served)
	// The prompt's length is known even if the generation server never says it.
	promptUsageShape.Scanner(&c.answer, maxNameBytes).Scan(h.reply["usage"])

	h.apply(request)
	if c.WorkerKey != "" {
		r.Header.Set(signatureHeader, sign(c.WorkerKey, h.params))
	}
	pin := &pin{}
	if c.session != nil {
		pin = &c.session.decode
	}
	return c.send(r, c.decode, pin, uploadOf(encode(request)), c.route.Decode)
}

var promptUsageShape = jsonscan.Compile(jsonscan.Paths[answer]{"prompt_tokens": (*answer).inputTokens, "input_tokens": (*answer).inputTokens})

// parseForWorkers refuses what TensorRT-LLM's own router does.
func (c *call) parseForWorkers() (object, *problem) {
	defer c.upload.dropHead()
	if !c.upload.whole() {
		return nil, problemf(http.StatusRequestEntityTooLarge, "too_large",
			"with prefill and decode servers, a request may have %d MiB at most", maxEditedBytes>>20)
	}
	request := parseObject(c.upload.head)
	if request == nil {
		return nil, badRequestf("the body must be a JSON object")
	}
	switch c.api {
	case completionsAPI:
		var items []json.RawMessage
		if json.Unmarshal(request["prompt"], &items) != nil || len(items) > 0 && items[0][0] != '"' && items[0][0] != '[' {
			break // It is text, or token ids.
		}
		if len(items) != 1 {
			return nil, badRequestf("with prefill and decode servers, a request must have one prompt, not %d", len(items))
		}
		request["prompt"] = items[0]
	case responsesAPI:
		if request.has("previous_response_id") {
			return nil, badRequestf("with prefill and decode servers, no response is stored: send the earlier turns in input, " +
				"not previous_response_id")
		}
		request["store"] = encode(false)
		delete(request, "prompt_token_ids")
	}
	delete(request, "prompt_token_ids_b64")
	return request, nil
}

// minRequestID is where the ids of routers begin; those below are the workers' own.
const minRequestID = 1 << 40

// prefill makes the first leg, and returns its reply with the body read.
func (c *call) prefill(r *http.Request, request object) (*http.Response, []byte, error) {
	leg := maps.Clone(request)
	leg["stream"] = encode(false)
	delete(leg, "stream_options")
	leg[paramsMember] = encode(map[string]any{
		"request_type": "context_only", "disagg_request_id": minRequestID + rand.Int64N(math.MaxInt64-minRequestID),
	})
	reply, err := c.send(r, c.front, c.frontPin(), uploadOf(encode(leg)), c.route.Prefill)
	if err != nil {
		return nil, nil, err
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, reply.Body, maxEditedBytes))
	reply.Body.Close()
	if err != nil {
		return nil, nil, problemf(http.StatusBadGateway, "upstream_cut", "the reply of the prefill server %s cannot be read: %v", c.replica.name, err)
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, body, nil
}
