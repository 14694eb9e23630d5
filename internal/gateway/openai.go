package gateway

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

// openAIPaths read all of OpenAI's APIs, whose members do not clash.
var openAIPaths = []jsonscan.Paths[answer]{
	{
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
		"message": func(a *answer, v jsonscan.Value) { a.event.message = v.Text() },
		"code": func(a *answer, v jsonscan.Value) {
			a.event.code = v.Text()
			a.event.codeNumber, _ = v.Int()
		},
	},
	jsonscan.Paths[answer]{
		"content": (*answer).output, "refusal": (*answer).output, "reasoning": (*answer).reasoning, "reasoning_content": (*answer).reasoning,
		"audio.data": (*answer).output, "audio.transcript": (*answer).output,
		"tool_calls.#":               func(a *answer, _ jsonscan.Value) { a.choice.hasOutput = true },
		"tool_calls.#.function.name": (*answer).tool,
		"tool_calls.#.custom.name":   (*answer).tool,
		"function_call.name":         (*answer).tool,
		"function_call.arguments":    (*answer).output,
	}.Under("choices.#.delta", "choices.#.message"),
	errorPaths.Under("", "response"),
	jsonscan.Paths[answer]{
		"id":    (*answer).setID,
		"model": (*answer).setModel,

		"usage":                   func(a *answer, v jsonscan.Value) { a.event.hasUsage = v.Kind == jsonscan.Object },
		"usage.prompt_tokens":     (*answer).inputTokens,
		"usage.input_tokens":      (*answer).inputTokens,
		"usage.completion_tokens": (*answer).outputTokens,
		"usage.output_tokens":     (*answer).outputTokens,

		"usage.prompt_tokens_details.cached_tokens":        (*answer).countCacheReads,
		"usage.input_tokens_details.cached_tokens":         (*answer).countCacheReads,
		"usage.prompt_tokens_details.cache_write_tokens":   (*answer).countCacheWrites,
		"usage.input_tokens_details.cache_write_tokens":    (*answer).countCacheWrites,
		"usage.completion_tokens_details.reasoning_tokens": (*answer).countReasoning,
		"usage.output_tokens_details.reasoning_tokens":     (*answer).countReasoning,

		"status":                    func(a *answer, v jsonscan.Value) { a.event.status = v.Text() },
		"incomplete_details.reason": func(a *answer, v jsonscan.Value) { a.event.whyIncomplete = v.Text() },
	}.Under("", "response"),
	jsonscan.Paths[answer]{
		"":     (*answer).endItem,
		"type": func(a *answer, v jsonscan.Value) { a.item.kind = v.Text() },
		"name": func(a *answer, v jsonscan.Value) { a.item.name = v.Text() },
	}.Under("item", "output.#", "response.output.#"),
}

var (
	openAIAnswerShape = jsonscan.Compile(openAIPaths...)

	// vLLM's /inference/v1/generate answers as a completion does, but with the tokens' ids.
	vllmAnswerShape = jsonscan.Compile(append(slices.Clip(openAIPaths), jsonscan.Paths[answer]{
		"request_id": (*answer).setID,
		"choices.#.token_ids.#": func(a *answer, _ jsonscan.Value) {
			a.choice.hasOutput = true
			a.choice.tokens++
		},
	})...)
)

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

func (a *answer) kind(v jsonscan.Value) {
	a.event.isDelta = a.event.isDelta || bytes.HasSuffix(v.Raw, []byte(".delta"))
	if bytes.HasPrefix(v.Raw, []byte("response.reasoning")) && a.event.isDelta {
		a.showedReasoning = true
	}
	a.event.isError = a.event.isError || v.Is("error")
	if v.Is("response.completed") {
		a.event.status = cmp.Or(a.event.status, "completed") // Not every server repeats it within.
	}
}

func (a *answer) endDocument(jsonscan.Value) {
	e := &a.event
	e.isError = e.isError || e.status == "failed"
	a.noteError()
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
