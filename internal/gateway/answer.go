package gateway

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
	"github.com/steplens/steplens/serving"
)

// maxTools bounds the distinct tool names of one answer.
const maxTools = 16

// An answer reads a reply's body, or each event of a stream, and tells the
// request what it learns. The APIs' members do not clash, so one shape reads all.
type answer struct {
	request  *serving.Request
	streamed bool
	// now is when the piece that is being read arrived.
	now time.Time
	// named, if not nil, is told the id as soon as it is known.
	named func(id string)

	id, model string
	tools     []string
	// These are the token counts that the request has no place for.
	cacheReads, cacheWrites, reasoningTokens attribute.KeyValue
	// spoke means that a token came, finished that a sequence ended, and done that the stream said it was over.
	spoke, finished, done bool
	failure               struct {
		seen                bool
		code, kind, message string
	}

	choice choice
	item   item
	event  event
	// token is the last piece of text in a stream, as it was written.
	token []byte
}

// choice is what the choice that is being read has said so far.
type choice struct {
	index     int
	hasOutput bool
	finish    string
}

// item is the same for an item of the Responses API's output.
type item struct{ kind, name string }

// event is the same for a whole document.
type event struct {
	// index is the last choice's, and outputs counts the pieces of text.
	choices, index, outputs    int
	hasUsage, isDelta, isError bool
	// status and whyIncomplete are those of the Responses API.
	status, whyIncomplete string
	// code and message are an error's, if this turns out to be one.
	code, message string
}

var answerShape = jsonscan.Compile(
	jsonscan.Paths[answer]{
		"":  (*answer).endDocument,
		"#": func(a *answer, v jsonscan.Value) { a.done = a.done || v.Is("DONE") }, // [DONE] scans as an array.

		"choices.#":       (*answer).endChoice,
		"choices.#.index": func(a *answer, v jsonscan.Value) { a.choice.index, _ = v.Int() },
		"choices.#.text":  (*answer).output,
		"choices.#.finish_reason": func(a *answer, v jsonscan.Value) {
			a.choice.finish = v.Text()
		},

		// The events of the Responses API; and errors that have no wrapper, as in TensorRT-LLM.
		"type":    (*answer).kind,
		"object":  (*answer).kind,
		"code":    func(a *answer, v jsonscan.Value) { a.event.code = v.Text() },
		"message": func(a *answer, v jsonscan.Value) { a.event.message = v.Text() },
	},
	jsonscan.Paths[answer]{
		"content": (*answer).output, "refusal": (*answer).output, "reasoning": (*answer).output, "reasoning_content": (*answer).output,
		"audio.data": (*answer).output, "audio.transcript": (*answer).output,
		"tool_calls.#":               func(a *answer, _ jsonscan.Value) { a.choice.hasOutput = true },
		"tool_calls.#.function.name": (*answer).tool,
		"tool_calls.#.custom.name":   (*answer).tool,
		"function_call.name":         (*answer).tool,
		"function_call.arguments":    (*answer).output,
	}.Under("choices.#.delta", "choices.#.message"),
	jsonscan.Paths[answer]{
		"id": (*answer).name,
		"model": func(a *answer, v jsonscan.Value) {
			if a.model == "" {
				a.model = v.Text()
			}
		},

		"usage":                   func(a *answer, v jsonscan.Value) { a.event.hasUsage = v.Kind == jsonscan.Object },
		"usage.prompt_tokens":     (*answer).inputTokens,
		"usage.input_tokens":      (*answer).inputTokens,
		"usage.completion_tokens": (*answer).outputTokens,
		"usage.output_tokens":     (*answer).outputTokens,

		"usage.prompt_tokens_details.cached_tokens":        (*answer).cached,
		"usage.input_tokens_details.cached_tokens":         (*answer).cached,
		"usage.prompt_tokens_details.cache_write_tokens":   (*answer).cacheWritten,
		"usage.input_tokens_details.cache_write_tokens":    (*answer).cacheWritten,
		"usage.completion_tokens_details.reasoning_tokens": (*answer).reasoned,
		"usage.output_tokens_details.reasoning_tokens":     (*answer).reasoned,

		"error": func(a *answer, v jsonscan.Value) {
			if v.Kind == jsonscan.Object || v.HasText() {
				a.event.isError, a.event.message = true, cmp.Or(v.Text(), a.event.message)
			}
		},
		"error.code":    func(a *answer, v jsonscan.Value) { a.failure.code = v.Text() },
		"error.type":    func(a *answer, v jsonscan.Value) { a.failure.kind = v.Text() },
		"error.message": func(a *answer, v jsonscan.Value) { a.failure.message = v.Text() },

		"status":                    func(a *answer, v jsonscan.Value) { a.event.status = v.Text() },
		"incomplete_details.reason": func(a *answer, v jsonscan.Value) { a.event.whyIncomplete = v.Text() },
	}.Under("", "response"),
	jsonscan.Paths[answer]{
		"":     (*answer).endItem,
		"type": func(a *answer, v jsonscan.Value) { a.item.kind = v.Text() },
		"name": func(a *answer, v jsonscan.Value) { a.item.name = v.Text() },
	}.Under("item", "output.#", "response.output.#"),
)

// unreadShape is for a body that came compressed, though it was asked not to.
var unreadShape = jsonscan.Compile[answer]()

func (a *answer) name(v jsonscan.Value) {
	if a.id == "" && v.HasText() {
		if a.id = v.Text(); a.named != nil {
			a.named(a.id)
		}
	}
}

func (a *answer) output(v jsonscan.Value) {
	if v.HasText() && a.streamed {
		a.choice.hasOutput = true
		a.event.outputs++
		a.token = append(append(append(a.token[:0], '"'), v.Raw...), '"')
	}
}

func (a *answer) tool(v jsonscan.Value) { a.addTool(v.Text()) }

// endItem notes a call that the client is to make. What the server runs itself is part of the answer's time.
func (a *answer) endItem(jsonscan.Value) {
	switch kind := a.item.kind; kind {
	case "mcp_call":
	case "shell_call", "local_shell_call", "apply_patch_call", "computer_call": // These have no name.
		a.addTool(strings.TrimSuffix(kind, "_call"))
	case "shell_call_output": // The shell was the server's.
		a.tools = slices.DeleteFunc(a.tools, func(name string) bool { return name == "shell" })
	default:
		a.addTool(a.item.name)
	}
	a.item = item{}
}

func (a *answer) addTool(name string) {
	if name != "" && len(a.tools) < maxTools && !slices.Contains(a.tools, name) {
		a.tools = append(a.tools, name)
	}
}

func (a *answer) kind(v jsonscan.Value) {
	a.event.isDelta = a.event.isDelta || bytes.HasSuffix(v.Raw, []byte(".delta"))
	a.event.isError = a.event.isError || v.Is("error")
	if v.Is("response.completed") {
		a.event.status = cmp.Or(a.event.status, "completed") // Not every server repeats it within.
	}
}

func (a *answer) inputTokens(v jsonscan.Value) {
	if tokens, ok := v.Int(); ok {
		a.request.SetInputTokens(tokens)
	}
}

func (a *answer) outputTokens(v jsonscan.Value) {
	if tokens, ok := v.Int(); ok {
		a.request.SetOutputTokens(tokens)
	}
}

func (a *answer) cached(v jsonscan.Value) {
	if tokens, ok := v.Int(); ok {
		a.cacheReads = attribute.Int("gen_ai.usage.cache_read.input_tokens", tokens)
	}
}

func (a *answer) cacheWritten(v jsonscan.Value) {
	if tokens, ok := v.Int(); ok {
		a.cacheWrites = attribute.Int("gen_ai.usage.cache_creation.input_tokens", tokens)
	}
}

func (a *answer) reasoned(v jsonscan.Value) {
	if tokens, ok := v.Int(); ok {
		a.reasoningTokens = attribute.Int("gen_ai.usage.reasoning.output_tokens", tokens)
	}
}

func (a *answer) endChoice(jsonscan.Value) {
	a.event.choices, a.event.index = a.event.choices+1, a.choice.index
	a.advance(a.choice)
	a.choice = choice{}
}

// advance notes a step of one sequence. A chunk is not a token, so none is
// counted. The end of a sequence is its last output, since the token that ends it has no text.
func (a *answer) advance(c choice) {
	if a.streamed && (c.hasOutput || c.finish != "" && a.spoke) {
		a.spoke = true
		a.request.Output(a.now, c.index, 0)
	}
	if c.finish != "" {
		a.finished = true
		a.request.Finish(c.index, c.finish)
	}
}

func (a *answer) endDocument(jsonscan.Value) {
	e := &a.event
	if e.isError || e.status == "failed" {
		f := &a.failure
		f.seen, f.code, f.message = true, cmp.Or(f.code, e.code), cmp.Or(f.message, e.message)
	}
	var finish string
	switch {
	case e.status == "completed" && len(a.tools) > 0:
		finish = "tool_calls"
	case e.status == "completed":
		finish = "stop"
	case e.status == "incomplete" && e.whyIncomplete != "max_output_tokens":
		finish = cmp.Or(e.whyIncomplete, e.status)
	case e.status == "incomplete":
		finish = "length"
	case e.status == "cancelled":
		finish = e.status
	}
	a.done = a.done || finish != ""
	a.advance(choice{hasOutput: e.isDelta, finish: finish})
}

// usageOnly reports whether the event is the one that include_usage adds.
func (e *event) usageOnly() bool { return e.hasUsage && e.choices == 0 && !e.isError }
