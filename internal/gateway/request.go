package gateway

import (
	"bytes"
	"slices"

	"go.opentelemetry.io/otel/attribute"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
	"github.com/steplens/steplens/serving"
)

// maxNameBytes cuts the names of models, tools and the like. Reports show no more.
const maxNameBytes = 256

// requestInfo is what a request's body says, apart from its prompt.
type requestInfo struct {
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

var requestInfoShape = jsonscan.Compile(
	jsonscan.Paths[requestInfo]{
		"model":                        func(q *requestInfo, v jsonscan.Value) { q.params.Model = v.Text() },
		"stream":                       func(q *requestInfo, v jsonscan.Value) { q.stream = v.Is("true") },
		"stream_options":               func(q *requestInfo, _ jsonscan.Value) { q.hasStreamOptions = true },
		"stream_options.include_usage": func(q *requestInfo, v jsonscan.Value) { q.wantsUsage = v.Is("true") },
		"previous_response_id":         func(q *requestInfo, v jsonscan.Value) { q.previousResponse = v.Text() },
		carrierMember:                  func(q *requestInfo, _ jsonscan.Value) { q.hasCarrier = true },
		"input_ids.#":                  (*requestInfo).promptID,
		"input_ids.#.#":                (*requestInfo).promptID,
		"token_ids.#":                  (*requestInfo).promptID,
	},
	// A batch for SGLang may have settings for each prompt. The last stand for all.
	jsonscan.Paths[requestInfo]{
		"n":                     func(q *requestInfo, v jsonscan.Value) { q.params.N, _ = v.Int() },
		"top_k":                 func(q *requestInfo, v jsonscan.Value) { q.params.TopK, _ = v.Int() },
		"temperature":           func(q *requestInfo, v jsonscan.Value) { q.params.Temperature = optionalFloat(v) },
		"top_p":                 func(q *requestInfo, v jsonscan.Value) { q.params.TopP = optionalFloat(v) },
		"max_tokens":            (*requestInfo).limit,
		"max_completion_tokens": (*requestInfo).limit,
		"max_output_tokens":     (*requestInfo).limit,
		"max_new_tokens":        (*requestInfo).limit,
		"frequency_penalty":     floatSetting("gen_ai.request.frequency_penalty"),
		"presence_penalty":      floatSetting("gen_ai.request.presence_penalty"),
		"repetition_penalty":    floatSetting("gen_ai.request.repetition_penalty"),
		"min_p":                 floatSetting("gen_ai.request.min_p"),
		"seed":                  (*requestInfo).seed,
		"sampling_seed":         (*requestInfo).seed,
	}.Under("", "sampling_params", "sampling_params.#"),
)

func (q *requestInfo) promptID(v jsonscan.Value) {
	if v.Kind == jsonscan.Literal {
		q.promptIDs++
	}
}

func (q *requestInfo) seed(v jsonscan.Value) {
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

func floatSetting(key attribute.Key) func(*requestInfo, jsonscan.Value) {
	return func(q *requestInfo, v jsonscan.Value) {
		if f, ok := v.Float(); ok {
			q.set(key.Float64(f))
		}
	}
}

func (q *requestInfo) set(setting attribute.KeyValue) {
	q.settings = append(slices.DeleteFunc(q.settings, func(kv attribute.KeyValue) bool { return kv.Key == setting.Key }), setting)
}

func (q *requestInfo) limit(v jsonscan.Value) {
	if tokens, ok := v.Int(); ok {
		q.params.MaxTokens = tokens
	}
}

// askForUsage returns a stream's request with stream_options.include_usage set, if it can be.
func (q *requestInfo) askForUsage(body []byte) (_ []byte, ok bool) {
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
		options = parseObject(request["stream_options"])
		if options == nil {
			return nil, false
		}
	}
	options["include_usage"] = encode(true)
	request["stream_options"] = encode(options)
	return encode(request), true
}
