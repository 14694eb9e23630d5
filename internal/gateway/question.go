package gateway

import (
	"bytes"
	"encoding/json"
	"slices"

	"go.opentelemetry.io/otel/attribute"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
	"github.com/steplens/steplens/serving"
)

// longestName cuts the names of models, tools and the like. Reports show no more.
const longestName = 256

// A question is what a request's body says, apart from its prompt.
type question struct {
	params serving.Params
	// settings are the sampling settings that params has no place for.
	settings           []attribute.KeyValue
	stream, wantsUsage bool
	hasStreamOptions   bool
	previousResponse   string
	hasCarrier         bool
	// promptIDs counts the tokens of a prompt that is given as their ids.
	promptIDs int
}

var questionShape = jsonscan.Compile(
	jsonscan.Paths[question]{
		"model":                        func(q *question, v jsonscan.Value) { q.params.Model = v.Text() },
		"stream":                       func(q *question, v jsonscan.Value) { q.stream = v.Is("true") },
		"stream_options":               func(q *question, _ jsonscan.Value) { q.hasStreamOptions = true },
		"stream_options.include_usage": func(q *question, v jsonscan.Value) { q.wantsUsage = v.Is("true") },
		"previous_response_id":         func(q *question, v jsonscan.Value) { q.previousResponse = v.Text() },
		carrierMember:                  func(q *question, _ jsonscan.Value) { q.hasCarrier = true },
		"input_ids.#":                  (*question).promptID,
		"input_ids.#.#":                (*question).promptID,
		"token_ids.#":                  (*question).promptID,
	},
	// A batch for SGLang may have settings for each prompt. The last stand for all.
	jsonscan.Paths[question]{
		"n":                     func(q *question, v jsonscan.Value) { q.params.N, _ = v.Int() },
		"top_k":                 func(q *question, v jsonscan.Value) { q.params.TopK, _ = v.Int() },
		"temperature":           func(q *question, v jsonscan.Value) { q.params.Temperature = optionalFloat(v) },
		"top_p":                 func(q *question, v jsonscan.Value) { q.params.TopP = optionalFloat(v) },
		"max_tokens":            (*question).limit,
		"max_completion_tokens": (*question).limit,
		"max_output_tokens":     (*question).limit,
		"max_new_tokens":        (*question).limit,
		"frequency_penalty":     floatSetting("gen_ai.request.frequency_penalty"),
		"presence_penalty":      floatSetting("gen_ai.request.presence_penalty"),
		"repetition_penalty":    floatSetting("gen_ai.request.repetition_penalty"),
		"min_p":                 floatSetting("gen_ai.request.min_p"),
		"seed":                  (*question).seed,
		"sampling_seed":         (*question).seed,
	}.Under("", "sampling_params", "sampling_params.#"),
)

func (q *question) promptID(v jsonscan.Value) {
	if v.Kind == jsonscan.Literal {
		q.promptIDs++
	}
}

func (q *question) seed(v jsonscan.Value) {
	if seed, ok := v.Int(); ok {
		q.set(attribute.Int("gen_ai.request.seed", seed))
	}
}

func optionalFloat(v jsonscan.Value) *float64 {
	if f, ok := v.Float(); ok {
		return &f
	}
	return nil
}

func floatSetting(key attribute.Key) func(*question, jsonscan.Value) {
	return func(q *question, v jsonscan.Value) {
		if f, ok := v.Float(); ok {
			q.set(key.Float64(f))
		}
	}
}

func (q *question) set(setting attribute.KeyValue) {
	q.settings = append(slices.DeleteFunc(q.settings, func(kv attribute.KeyValue) bool { return kv.Key == setting.Key }), setting)
}

func (q *question) limit(v jsonscan.Value) {
	if tokens, ok := v.Int(); ok {
		q.params.MaxTokens = tokens
	}
}

// askForUsage returns a stream's request with stream_options.include_usage set, if it can be.
func (q *question) askForUsage(body []byte) (_ []byte, ok bool) {
	if !q.hasStreamOptions {
		start := bytes.IndexByte(body, '{') + 1
		return slices.Concat(body[:start], []byte(`"stream_options":{"include_usage":true},`), body[start:]), true
	}
	request := parseObject(body)
	if request == nil {
		return nil, false
	}
	options := object{}
	if request.has("stream_options") {
		if options = parseObject(request["stream_options"]); options == nil {
			return nil, false
		}
	}
	options["include_usage"] = encode(true)
	request["stream_options"] = encode(options)
	return encode(request), true
}

// An object is a JSON object whose values stay as they were written, so that no integer passes through a float.
type object map[string]json.RawMessage

// parseObject returns nil for anything but an object.
func parseObject(text []byte) (o object) {
	if json.Unmarshal(text, &o) != nil {
		return nil
	}
	return o
}

// has reports whether a member is there and not null.
func (o object) has(name string) bool { return o[name] != nil && string(o[name]) != "null" }

// text returns a member that is a string, or "".
func (o object) text(name string) (text string) {
	_ = json.Unmarshal(o[name], &text)
	return text
}

// encode is for values that came from JSON, which cannot fail.
func encode(value any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes())
}
