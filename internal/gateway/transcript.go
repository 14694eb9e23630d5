package gateway

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/otel/attribute"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

const (
	// maxTextBytes bounds each of a span's prompt and answer, at some 16,000 tokens,
	// since spans wait in memory. A prompt loses its oldest messages, an answer its end.
	maxTextBytes = 64 << 10
	// partBytes is the size that a part or a message counts for beyond its text, so that the number of empty ones is bounded
	// too.
	partBytes = 48
)

// A transcript gathers messages in the form of the GenAI conventions. Images and sound are left out.
type transcript struct {
	messages []*message
	size     int
	cut      bool
	// instructions are those that the Responses API and Anthropic's take apart from the messages.
	instructions text
	// deltas is the text of a Responses stream, which stands in if the whole response never comes.
	deltas text

	// inPieces means that a stream of SGLang's has turned out not to repeat its text.
	inPieces bool

	// These are being read.
	message message
	call    part
	block   block
}

type message struct {
	Role         string `json:"role"`
	Parts        []part `json:"parts"`
	FinishReason string `json:"finish_reason,omitempty"`

	index, size int
	// toolCallID names the tool call whose result this message is.
	toolCallID string
}

type part struct {
	Type      string `json:"type"`
	ID        string `json:"id,omitempty"`
	Name      string `json:"name,omitempty"`
	Content   text   `json:"content,omitempty"`
	Arguments text   `json:"arguments,omitempty"`
	Response  text   `json:"response,omitempty"`

	index int // of a streamed tool call or block, from 1
}

// text grows without being copied for each token.
type text []byte

func (t text) MarshalText() ([]byte, error) { return t, nil }

func (p *part) size() int {
	return len(p.ID) + len(p.Name) + len(p.Content) + len(p.Arguments) + len(p.Response)
}

type paths = jsonscan.Paths[transcript]

var (
	callPaths = paths{
		"name":      func(t *transcript, v jsonscan.Value) { t.call.Name = v.Text() },
		"arguments": func(t *transcript, v jsonscan.Value) { t.call.Arguments = t.textOf(v) },
	}
	messagePaths = paths{
		"role":              func(t *transcript, v jsonscan.Value) { t.message.Role = v.Text() },
		"content":           addText("text"),
		"content.#.text":    addText("text"),
		"refusal":           addText("text"),
		"reasoning":         addText("reasoning"),
		"reasoning_content": addText("reasoning"),
		"tool_call_id":      func(t *transcript, v jsonscan.Value) { t.message.toolCallID = v.Text() },
		"tool_calls.#":      func(t *transcript, _ jsonscan.Value) { t.endCall() },
		"tool_calls.#.id":   (*transcript).callID,
		"tool_calls.#.index": func(t *transcript, v jsonscan.Value) {
			index, _ := v.Int()
			t.call.index = index + 1
		},
		// In the Responses API, a tool's call and its result are items of their own.
		"call_id":        (*transcript).callID,
		"output":         func(t *transcript, v jsonscan.Value) { t.message.Role = "tool"; addText("text")(t, v) },
		"summary.#.text": addText("reasoning"),
		"type": func(t *transcript, v jsonscan.Value) {
			if v.Is("function_call") {
				t.message.Role = "assistant"
			}
		},
	}

	promptShape = jsonscan.Compile(
		messagePaths.Under("messages.#", "input.#"), callPaths.Under("messages.#.tool_calls.#.function", "input.#"),
		paths{
			"messages.#": (*transcript).endPrompt, "input": (*transcript).endPrompt, "input.#": (*transcript).endPrompt,
			"prompt": (*transcript).endPrompt, "prompt.#": (*transcript).endPrompt,
			"instructions": func(t *transcript, v jsonscan.Value) { t.instructions = t.textOf(v) },
		})

	completionShape = jsonscan.Compile(
		messagePaths.Under("choices.#.delta", "choices.#.message", "output.#", "response.output.#"),
		callPaths.Under("choices.#.delta.tool_calls.#.function", "choices.#.message.tool_calls.#.function", "output.#", "response.output.#"),
		paths{
			"choices.#": (*transcript).endChoice, "output.#": (*transcript).endChoice, "response.output.#": (*transcript).endChoice,
			"choices.#.text":          addText("text"),
			"choices.#.index":         func(t *transcript, v jsonscan.Value) { t.message.index, _ = v.Int() },
			"choices.#.finish_reason": func(t *transcript, v jsonscan.Value) { t.message.FinishReason = v.Text() },
			"delta": func(t *transcript, v jsonscan.Value) {
				if len(t.deltas) < maxTextBytes {
					t.deltas = append(t.deltas, v.Text()...)
				}
			},
		})
)

func (t *transcript) textOf(v jsonscan.Value) text {
	t.cut = t.cut || len(v.Raw) == maxTextBytes
	return text(v.Text())
}

func addText(kind string) func(*transcript, jsonscan.Value) {
	return func(t *transcript, v jsonscan.Value) {
		if v.HasText() {
			t.add(part{Type: kind, Content: t.textOf(v)})
		}
	}
}

func (t *transcript) add(p part) {
	if m := &t.message; m.size < maxTextBytes {
		m.Parts = append(m.Parts, p)
		m.size = m.size + partBytes + p.size()
	} else {
		t.cut = true
	}
}

func (t *transcript) callID(v jsonscan.Value) { t.call.ID = v.Text() }

func (t *transcript) endCall() {
	if t.call.size() > 0 {
		t.call.Type = "tool_call"
		t.add(t.call)
	}
	t.call = part{}
}

// take returns the message that has been read.
func (t *transcript) take() message {
	if t.call.Arguments == nil { // A bare name is the speaker's.
		t.message.toolCallID = cmp.Or(t.message.toolCallID, t.call.ID)
		t.call = part{}
	}
	t.endCall()
	m := t.message
	t.message = message{}
	return m
}

func (t *transcript) endPrompt(v jsonscan.Value) {
	addText("text")(t, v)
	m := t.take()
	if len(m.Parts) == 0 {
		return
	}
	if m.Role == "tool" {
		for i, p := range m.Parts {
			m.Parts[i] = part{Type: "tool_call_response", ID: m.toolCallID, Response: p.Content}
		}
	}
	m.size += len(m.Role) + len(m.toolCallID)*len(m.Parts)
	t.messages = append(t.messages, &m)
	t.size += m.size
	for t.size > maxTextBytes && len(t.messages) > 1 {
		t.size -= t.messages[0].size
		t.cut = true
		t.messages[0] = nil
		t.messages = t.messages[1:]
	}
}

// endChoice joins a choice, or a chunk of one, to what came before with its index.
func (t *transcript) endChoice(jsonscan.Value) {
	chunk := t.take()
	at := slices.IndexFunc(t.messages, func(m *message) bool { return m.index == chunk.index })
	if at < 0 {
		if !t.reserve(partBytes) {
			return
		}
		at = len(t.messages)
		t.messages = append(t.messages, &message{index: chunk.index, Parts: []part{}})
	}
	m := t.messages[at]
	m.FinishReason = cmp.Or(chunk.FinishReason[:min(len(chunk.FinishReason), maxNameBytes)], m.FinishReason)
	for _, p := range chunk.Parts {
		if !t.reserve(p.size()) {
			return
		}
		at := slices.IndexFunc(m.Parts, func(q part) bool {
			return q.Type == p.Type && q.index == p.index && (p.index > 0 || p.Type != "tool_call")
		})
		if at < 0 {
			t.size += partBytes
			m.Parts = append(m.Parts, p)
			continue
		}
		q := &m.Parts[at]
		q.ID = cmp.Or(q.ID, p.ID)
		q.Name = cmp.Or(q.Name, p.Name)
		q.Content = append(q.Content, p.Content...)
		q.Arguments = append(q.Arguments, p.Arguments...)
	}
}

// reserve adds to the transcript's size, and reports whether there was room left before.
func (t *transcript) reserve(bytes int) bool {
	room := t.size < maxTextBytes
	t.size += bytes
	t.cut = t.cut || !room
	return room
}

// attribute returns the messages as JSON, if there are any. role is that of those which name none.
func (t *transcript) attribute(key attribute.Key, role string) []attribute.KeyValue {
	if len(t.messages) == 0 && len(t.deltas) > 0 {
		t.messages = []*message{{Parts: []part{{Type: "text", Content: t.deltas}}}}
	}
	if len(t.messages) == 0 {
		return nil
	}
	slices.SortStableFunc(t.messages, func(a, b *message) int { return cmp.Compare(a.index, b.index) })
	for _, m := range t.messages {
		m.Role = cmp.Or(m.Role, role)
	}
	return []attribute.KeyValue{key.String(string(encode(t.messages)))}
}
