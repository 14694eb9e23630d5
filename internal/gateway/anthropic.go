package gateway

import (
	"cmp"
	"strings"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

// Anthropic's Messages API answers with one message, made of blocks. A stream
// sends the message without them, then each block's start and its deltas, and
// then the stop reason with the final counts.

var anthropicAnswerShape = jsonscan.Compile(
	errorPaths,
	jsonscan.Paths[answer]{
		"": func(a *answer, _ jsonscan.Value) { a.noteError(); a.endChoice(jsonscan.Value{}) },
		"type": func(a *answer, v jsonscan.Value) {
			a.done = a.done || v.Is("message_stop")
			a.event.isError = a.event.isError || v.Is("error")
		},
		"stop_reason":        (*answer).stopReason,
		"delta.stop_reason":  (*answer).stopReason,
		"delta.text":         (*answer).output,
		"delta.partial_json": (*answer).output,
		"delta.thinking":     (*answer).reasoning,

		// The count in a stream's first event is not the answer's, so it is not read.
		"usage.output_tokens":                         (*answer).outputTokens,
		"usage.output_tokens_details.thinking_tokens": (*answer).countReasoning,
	},
	jsonscan.Paths[answer]{
		"id":                                (*answer).setID,
		"model":                             (*answer).setModel,
		"usage":                             (*answer).sumPrompt,
		"usage.input_tokens":                func(a *answer, v jsonscan.Value) { a.uncached.read(v) },
		"usage.cache_read_input_tokens":     (*answer).countCacheReads,
		"usage.cache_creation_input_tokens": (*answer).countCacheWrites,
	}.Under("", "message"),
	jsonscan.Paths[answer]{
		"":         (*answer).endBlock,
		"type":     func(a *answer, v jsonscan.Value) { a.item.kind = v.Text() },
		"name":     func(a *answer, v jsonscan.Value) { a.item.name = v.Text() },
		"text":     (*answer).output,
		"thinking": (*answer).reasoning,
	}.Under("content.#", "content_block"),
)

// finishReasons are the stop reasons under the names that the other APIs, and so the reports, have.
var finishReasons = map[string]string{
	"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "refusal": "content_filter",
	"max_tokens": "length", "model_context_window_exceeded": "length",
}

func finishReasonOf(stopReason jsonscan.Value) string {
	reason := stopReason.Text()
	return cmp.Or(finishReasons[reason], reason)
}

func (a *answer) stopReason(v jsonscan.Value) { a.choice.finish = finishReasonOf(v) }

// sumPrompt adds up the prompt's three parts. Servers write 0 while they do not know them.
func (a *answer) sumPrompt(jsonscan.Value) {
	if sum := a.uncached.n + a.cacheReads.n + a.cacheWrites.n; sum > 0 {
		a.prompt = count{sum, true}
	}
}

// endBlock notes a tool call that the client is to make. Those that the server makes itself have a prefix in their type, as in
// server_tool_use.
func (a *answer) endBlock(jsonscan.Value) {
	if a.item.kind == "tool_use" {
		a.addTool(a.item.name)
	}
	a.choice.hasOutput = a.choice.hasOutput || strings.HasSuffix(a.item.kind, "tool_use")
	a.item = item{}
}

// A block is what a transcript has read of one block of content, or of a delta. Its JSON members may come in any order.
type block struct {
	kind, id, name string
	input, result  text
	index          int
}

var (
	blockPaths = paths{
		"":         (*transcript).endBlock,
		"text":     addText("text"),
		"thinking": addText("reasoning"),
		"type":     func(t *transcript, v jsonscan.Value) { t.block.kind = v.Text() },
		"name":     func(t *transcript, v jsonscan.Value) { t.block.name = v.Text() },
		"id":       func(t *transcript, v jsonscan.Value) { t.block.id = v.Text() },
	}
	// wholeBlockPaths are left out for a streamed block, whose start has an empty input.
	wholeBlockPaths = paths{
		"input.*": func(t *transcript, v jsonscan.Value) {
			t.cut = t.cut || len(v.Raw) == maxTextBytes
			t.block.input = text(string(v.Raw))
		},
		"tool_use_id":    func(t *transcript, v jsonscan.Value) { t.block.id = v.Text() },
		"content":        func(t *transcript, v jsonscan.Value) { t.extend(&t.block.result, v) },
		"content.#.text": func(t *transcript, v jsonscan.Value) { t.extend(&t.block.result, v) },
	}

	anthropicPromptShape = jsonscan.Compile(
		blockPaths.Under("messages.#.content.#"), wholeBlockPaths.Under("messages.#.content.#"),
		paths{
			"messages.#":         (*transcript).endPrompt,
			"messages.#.role":    func(t *transcript, v jsonscan.Value) { t.message.Role = v.Text() },
			"messages.#.content": addText("text"),
			"system":             func(t *transcript, v jsonscan.Value) { t.extend(&t.instructions, v) },
			"system.#.text":      func(t *transcript, v jsonscan.Value) { t.extend(&t.instructions, v) },
		})

	anthropicCompletionShape = jsonscan.Compile(
		blockPaths.Under("content.#", "content_block"), wholeBlockPaths.Under("content.#"),
		paths{"stop_reason": func(t *transcript, v jsonscan.Value) { t.message.FinishReason = finishReasonOf(v) }}.Under("", "delta"),
		paths{
			"":                   (*transcript).endEvent,
			"index":              func(t *transcript, v jsonscan.Value) { t.block.index, _ = v.Int() },
			"delta.text":         addText("text"),
			"delta.thinking":     addText("reasoning"),
			"delta.partial_json": func(t *transcript, v jsonscan.Value) { t.add(part{Type: "tool_call", Arguments: t.textOf(v)}) },
		})
)

// extend adds a block's text to that of the blocks before it, on a new line.
func (t *transcript) extend(to *text, v jsonscan.Value) {
	switch {
	case !v.HasText():
	case len(*to) >= maxTextBytes:
		t.cut = true
	case len(*to) > 0:
		*to = append(append(*to, '\n'), t.textOf(v)...)
	default:
		*to = t.textOf(v)
	}
}

func (t *transcript) endBlock(jsonscan.Value) {
	switch b := &t.block; {
	case strings.HasSuffix(b.kind, "tool_use"):
		t.add(part{Type: "tool_call", ID: b.id, Name: b.name, Arguments: b.input})
	case b.kind == "tool_result":
		t.add(part{Type: "tool_call_response", ID: b.id, Response: b.result})
	}
	t.block = block{index: t.block.index}
}

// endEvent joins what an event has to its block, or takes a whole message.
func (t *transcript) endEvent(v jsonscan.Value) {
	for i := range t.message.Parts {
		t.message.Parts[i].index = t.block.index + i + 1
	}
	t.block = (block{})
	if len(t.message.Parts) > 0 || t.message.FinishReason != "" {
		t.endChoice(v)
	}
}
