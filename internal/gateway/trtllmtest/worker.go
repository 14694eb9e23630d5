// Package trtllmtest stands in for the prefill and decode servers of
// TensorRT-LLM. It is as strict as they are about what a router sends.
package trtllmtest

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// Worker serves both roles. Its answer is "one two three"; the model "terse" stops at "one".
type Worker struct {
	// Key is its internal_request_auth_key, or empty.
	Key string
	// Seen, if not nil, is told of each request that is accepted.
	Seen func(Request)
}

// Request is what a worker reads of a request.
type Request struct {
	Header http.Header `json:"-"`

	Model          string
	Stream         bool
	StreamOptions  map[string]bool `json:"stream_options"`
	Prompt         json.RawMessage
	PromptTokenIDs json.RawMessage            `json:"prompt_token_ids"`
	Params         map[string]json.RawMessage `json:"disaggregated_params"`
}

const (
	promptTokenIDs = "[1,2,3,4]"
	usage          = `{"prompt_tokens":4,"completion_tokens":%d,"total_tokens":%d}`
)

// handoff returns the members that a context-only request is answered with. The id does not fit a float.
func (w Worker) handoff() map[string]string {
	return map[string]string{
		"request_type": `"context_only"`, "first_gen_tokens": "[11]", "ctx_request_id": "9223372036854775783",
		"encoded_opaque_state": `"AB+/="`, "draft_tokens": "null",
		"disagg_request_id": "9223372036854775783", "ctx_dp_rank": "0", "ctx_info_endpoint": `"tcp://127.0.0.1:5555"`,
		"first_gen_log_probs": "[-0.10000000149011612]", "schedule_style": "null", "ctx_usage": "null",
	}
}

func (w Worker) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		return
	}
	request := Request{Header: r.Header}
	body, err := io.ReadAll(r.Body)
	err = cmp.Or(err, json.Unmarshal(body, &request))
	rw.Header().Set("Content-Type", "application/json")
	if err = cmp.Or(err, w.check(&request)); err != nil {
		rw.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(rw).Encode(map[string]any{"object": "error", "message": err.Error(), "type": "BadRequestError", "code": 400})
		return
	}
	if w.Seen != nil {
		w.Seen(request)
	}
	a := answer{rw, r.URL.Path}
	switch {
	case string(request.Params["request_type"]) == `"context_only"`:
		params := map[string]json.RawMessage{}
		for name, value := range w.handoff() {
			params[name] = json.RawMessage(value)
		}
		reason := "length"
		if request.Model == "terse" {
			reason = "stop"
			params["ctx_request_id"] = nil
		}
		encoded, _ := json.Marshal(params)
		a.whole("one", reason, `,"disaggregated_params":`+string(encoded), `,"prompt_token_ids":`+promptTokenIDs)
	case request.Stream:
		a.stream(request.StreamOptions["include_usage"])
	default:
		a.whole("one two three", "stop", "", "")
	}
}

func (w Worker) check(r *Request) error {
	want := w.handoff()
	for _, name := range slices.Sorted(maps.Keys(r.Params)) {
		if want[name] == "" {
			return fmt.Errorf("[{'type': 'extra_forbidden', 'loc': ('body', 'disaggregated_params', '%s')}]", name)
		}
	}
	switch {
	case r.Model == "unknown":
		return fmt.Errorf("no model %s", r.Model)
	case string(r.Params["request_type"]) == `"context_only"`:
		if r.Stream || r.StreamOptions != nil || r.Params["encoded_opaque_state"] != nil {
			return fmt.Errorf("a context-only request cannot be %+v", r)
		}
		return nil
	}
	want["request_type"] = `"generation_only"`
	want["ctx_usage"] = fmt.Sprintf(usage, 1, 5)
	for name, value := range want {
		if !bytes.Equal(canonical(r.Params[name]), canonical([]byte(value))) {
			return fmt.Errorf("%s is %s, not %s", name, r.Params[name], value)
		}
	}
	if string(r.Prompt)+string(r.PromptTokenIDs) != promptTokenIDs {
		return fmt.Errorf("the prompt is %s%s, not the token ids", r.Prompt, r.PromptTokenIDs)
	}
	mac := hmac.New(sha256.New, []byte(w.Key))
	mac.Write(canonical(fmt.Appendf(nil, `{"encoded_opaque_state":%s,"ctx_info_endpoint":%s}`, want["encoded_opaque_state"],
		want["ctx_info_endpoint"])))
	if w.Key != "" && r.Header.Get("x-trtllm-disagg-auth") != fmt.Sprintf("sha256=%x", mac.Sum(nil)) {
		return fmt.Errorf("the signature is wrong")
	}
	return nil
}

// canonical sorts members, and keeps numbers as they were written.
func canonical(text []byte) []byte {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil
	}
	text, _ = json.Marshal(value)
	return text
}

// answer writes in the form of the API at path.
type answer struct {
	w    http.ResponseWriter
	path string
}

func (a answer) choice(member, text, reason string) string {
	if strings.HasSuffix(a.path, "/chat/completions") {
		return fmt.Sprintf(`"index":0,%q:{"role":"assistant","content":%q},"finish_reason":%s`, member, text, reason)
	}
	return fmt.Sprintf(`"index":0,"text":%q,"finish_reason":%s`, text, reason)
}

func (a answer) whole(text, reason, params, tokenIDs string) {
	tokens := len(strings.Fields(text))
	if strings.HasSuffix(a.path, "/responses") {
		fmt.Fprintf(a.w, `{"id":"r","status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":%q}]}],"finish_reason":%q,`+
			`"usage":{"input_tokens":4,"output_tokens":%d,"total_tokens":%d}%s%s}`, text, reason, tokens, 4+tokens, params, tokenIDs)
		return
	}
	fmt.Fprintf(a.w, `{"id":"c","choices":[{%s%s}],"usage":`+usage+`%s}`, a.choice("message", text, `"`+reason+`"`), params, tokens, 4+tokens,
		tokenIDs)
}

func (a answer) stream(withUsage bool) {
	a.w.Header().Set("Content-Type", "text/event-stream")
	for _, token := range [][2]string{{"one", "null"}, {" two", "null"}, {" three", `"stop"`}} {
		fmt.Fprintf(a.w, "data: {\"id\":\"c\",\"choices\":[{%s}]}\n\n", a.choice("delta", token[0], token[1]))
		_ = http.NewResponseController(a.w).Flush()
	}
	if withUsage {
		fmt.Fprintf(a.w, "data: {\"id\":\"c\",\"choices\":[],\"usage\":"+usage+"}\n\n", 3, 7)
	}
	fmt.Fprint(a.w, "data: [DONE]\n\n")
}
