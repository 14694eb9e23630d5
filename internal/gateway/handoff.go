package gateway

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"unicode/utf16"
)

// A handoff is the reply to a context-only request.
type handoff struct {
	api   *api
	reply object
	// choices hold a finish reason and parameters each. In the Responses API the only one is the reply itself.
	choices []object
	// params are the first choice's.
	params object
}

func readHandoff(body []byte, api *api) (*handoff, error) {
	h := &handoff{api: api, reply: parseObject(body)}
	if api == responsesAPI {
		h.choices = []object{h.reply}
	} else if json.Unmarshal(h.reply["choices"], &h.choices) != nil {
		h.choices = nil
	}
	if len(h.choices) == 0 || h.choices[0] == nil {
		return nil, errors.New("did not answer with a completion")
	}
	h.params = parseObject(h.choices[0][paramsMember])
	if (h.pending() || !h.choices[0].has("finish_reason")) && !h.params.has("ctx_request_id") {
		return nil, errors.New("returned no disaggregated_params.ctx_request_id; it must be trtllm-serve, with a cache_transceiver_config")
	}
	return h, nil
}

// pending reports whether the answer is yet to be generated.
func (h *handoff) pending() bool {
	reason := h.choices[0].text("finish_reason")
	return reason == "length" || reason == "not_finished" || h.params.has("remote_tail_start")
}

// apply turns the client's request into the generation-only request.
func (h *handoff) apply(request object) {
	h.params["request_type"] = encode("generation_only")
	// A worker returns every member that it knows, so null shows that this one may be set.
	if _, known := h.params["ctx_usage"]; known && h.reply.has("usage") {
		h.params["ctx_usage"] = h.usage()
	}
	request[paramsMember] = encode(h.params)
	switch {
	case h.reply.has("prompt_token_ids_b64") && h.api != completionsAPI:
		request["prompt_token_ids_b64"] = h.reply["prompt_token_ids_b64"]
	case !h.reply.has("prompt_token_ids"):
	case h.api == completionsAPI:
		request["prompt"] = h.reply["prompt_token_ids"]
	default:
		request["prompt_token_ids"] = h.reply["prompt_token_ids"]
	}
}

// usage returns the reply's, under the names of chat completions.
func (h *handoff) usage() json.RawMessage {
	if h.api != responsesAPI {
		return h.reply["usage"]
	}
	theirs := parseObject(h.reply["usage"])
	usage := object{"prompt_tokens": theirs["input_tokens"], "completion_tokens": theirs["output_tokens"], "total_tokens": theirs["total_tokens"]}
	if details := parseObject(theirs["input_tokens_details"]); details.has("cached_tokens") {
		usage["prompt_tokens_details"] = encode(object{"cached_tokens": details["cached_tokens"]})
	}
	return encode(usage)
}

// finish turns the prefill server's reply into the client's, for an answer that ended with its first token.
func (h *handoff) finish(reply *http.Response, q *requestInfo, askedForUsage bool) *http.Response {
	for _, choice := range h.choices {
		delete(choice, paramsMember)
	}
	delete(h.reply, "prompt_token_ids")
	delete(h.reply, "prompt_token_ids_b64")
	if h.api == responsesAPI {
		delete(h.reply, "finish_reason")
	} else {
		h.reply["choices"] = encode(h.choices)
	}
	body := []byte(encode(h.reply))
	if q.stream {
		body = h.events(q.wantsUsage || askedForUsage)
		reply.Header.Set("Content-Type", "text/event-stream")
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	reply.ContentLength = int64(len(body))
	reply.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return reply
}

// events returns the finished reply as a stream.
func (h *handoff) events(withUsage bool) (stream []byte) {
	if h.api == responsesAPI {
		last := "response.completed"
		if status := h.reply.text("status"); status == "incomplete" || status == "failed" {
			last = "response." + status
		}
		for i, kind := range []string{"response.created", "response.in_progress", last} {
			response := maps.Clone(h.reply)
			if kind != last {
				response["status"] = encode("in_progress")
				response["output"] = json.RawMessage("[]")
				response["usage"] = nil
			}
			stream = fmt.Appendf(stream, "event: %s\ndata: %s\n\n", kind,
				encode(map[string]any{"type": kind, "sequence_number": i, "response": response}))
		}
		return stream
	}
	chunk := maps.Clone(h.reply)
	delete(chunk, "usage")
	if h.api == chatAPI {
		for _, choice := range h.choices {
			if choice.has("message") {
				choice["delta"] = choice["message"]
				delete(choice, "message")
			}
		}
		chunk["object"], chunk["choices"] = encode("chat.completion.chunk"), encode(h.choices)
	}
	stream = fmt.Appendf(stream, "data: %s\n\n", encode(chunk))
	if withUsage && h.reply.has("usage") {
		chunk["choices"], chunk["usage"] = json.RawMessage("[]"), h.reply["usage"]
		stream = fmt.Appendf(stream, "data: %s\n\n", encode(chunk))
	}
	return append(stream, "data: [DONE]\n\n"...)
}

const signatureHeader = "X-Trtllm-Disagg-Auth"

// sign returns the proof that a handoff comes from a holder of the workers' key.
// A worker checks it against its own JSON of the members that tell it where to
// connect: sorted, compact, and with the salt only if there is one.
func sign(key string, params object) string {
	endpoint := params["ctx_info_endpoint"]
	var endpoints []json.RawMessage
	if json.Unmarshal(endpoint, &endpoints) == nil {
		endpoint = append(endpoints, nil)[0]
	}
	mac := hmac.New(sha256.New, []byte(key))
	fmt.Fprintf(mac, `{"ctx_info_endpoint":%s,"encoded_opaque_state":%s`, asPythonWrites(endpoint), asPythonWrites(params["encoded_opaque_state"]))
	if params.has("multimodal_cache_salt") {
		fmt.Fprintf(mac, `,"multimodal_cache_salt":%s`, asPythonWrites(params["multimodal_cache_salt"]))
	}
	fmt.Fprint(mac, "}")
	return fmt.Sprintf("sha256=%x", mac.Sum(nil))
}

// asPythonWrites returns a value as json.dumps does, which escapes all but printable ASCII.
func asPythonWrites(value json.RawMessage) (written []byte) {
	var text *string
	if json.Unmarshal(value, &text) != nil {
		return encode(value)
	}
	for _, unit := range utf16.Encode([]rune(string(encode(text)))) {
		if unit > '~' {
			written = fmt.Appendf(written, `\u%04x`, unit)
		} else {
			written = append(written, byte(unit))
		}
	}
	return written
}
