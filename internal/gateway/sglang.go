package gateway

import (
	"bytes"
	"net/http"
	"slices"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

// SGLang's /generate answers with a result, or with a list of them for a batch
// or for n > 1. A stream has a result in each event, with an index if there are
// several. The counts run from the sequence's start. So does the text, unless
// the server was told to send only what is new.

// maxResults is as many sequences as a span has room for.
const maxResults = 1024

// A result is the counts of one sequence.
type result struct {
	prompt, cached, generated, reasoning count
	// seen means that the document is a result, and not an error or the list.
	seen bool
	// status and message are an abort's.
	status  int
	message string
}

var sglangAnswerShape = jsonscan.Compile(
	errorPaths,
	jsonscan.Paths[answer]{
		"": func(a *answer, _ jsonscan.Value) { a.noteError(); a.endResult() },
		"#": func(a *answer, v jsonscan.Value) {
			a.done = a.done || v.Is("DONE")
			a.choice.index = len(a.results)
			a.endResult()
		},
		"index": func(a *answer, v jsonscan.Value) { a.choice.index, _ = v.Int() },
	},
	jsonscan.Paths[answer]{
		"text":                                func(a *answer, v jsonscan.Value) { a.choice.hasOutput = v.HasText() },
		"meta_info":                           func(a *answer, _ jsonscan.Value) { a.result.seen = true },
		"meta_info.id":                        (*answer).setID,
		"meta_info.prompt_tokens":             func(a *answer, v jsonscan.Value) { a.result.prompt.read(v) },
		"meta_info.cached_tokens":             func(a *answer, v jsonscan.Value) { a.result.cached.read(v) },
		"meta_info.completion_tokens":         func(a *answer, v jsonscan.Value) { a.result.generated.read(v) },
		"meta_info.reasoning_tokens":          func(a *answer, v jsonscan.Value) { a.result.reasoning.read(v) },
		"meta_info.finish_reason.type":        func(a *answer, v jsonscan.Value) { a.choice.finish = v.Text() },
		"meta_info.finish_reason.status_code": func(a *answer, v jsonscan.Value) { a.result.status, _ = v.Int() },
		"meta_info.finish_reason.message":     func(a *answer, v jsonscan.Value) { a.result.message = v.Text() },
	}.Under("", "#"),
)

func (a *answer) endResult() {
	r, c := a.result, a.choice
	a.result, a.choice = result{}, choice{}
	if !r.seen || c.index < 0 || c.index >= maxResults {
		return
	}
	if missing := c.index + 1 - len(a.results); missing > 0 {
		a.results = append(a.results, make([]result, missing)...)
	}
	kept := &a.results[c.index]
	if r.generated.known { // The text may be old, or missing if the server has no tokenizer.
		c.tokens = max(r.generated.n-kept.generated.n, 0)
		c.hasOutput = c.tokens > 0
	}
	// An abort may leave the prompt's counts out.
	if !r.prompt.known {
		r.prompt, r.cached = kept.prompt, kept.cached
	}
	// A stream says by an abort that it refuses a prompt, such as one that is too long.
	if f := &a.failure; r.status >= http.StatusBadRequest && r.status < http.StatusInternalServerError {
		f.seen = true
		f.status = r.status
		f.message = r.message
	}
	*kept, a.showedReasoning = r, true // Nothing parses the reasoning out of the text.
	a.advance(c)
}

// sumResults makes the counts of the call. As in OpenAI's APIs, a prompt counts once for its n sequences.
func (a *answer) sumResults(n int) {
	for i, r := range a.results {
		if i%max(n, 1) == 0 {
			a.prompt.add(r.prompt)
			a.cacheReads.add(r.cached)
		}
		a.generated.add(r.generated)
		a.reasoningTokens.add(r.reasoning)
	}
}

var (
	sglangPromptShape = jsonscan.Compile(paths{"text": (*transcript).endPrompt, "text.#": (*transcript).endPrompt})

	sglangCompletionShape = jsonscan.Compile(
		paths{
			"":      (*transcript).endResult,
			"#":     func(t *transcript, v jsonscan.Value) { t.message.index = len(t.messages); t.endResult(v) },
			"index": func(t *transcript, v jsonscan.Value) { t.message.index, _ = v.Int() },
		},
		paths{
			"text":                         addText("text"),
			"meta_info.finish_reason.type": func(t *transcript, v jsonscan.Value) { t.message.FinishReason = v.Text() },
		}.Under("", "#"))
)

// endResult joins a result to what came before with its index. Nothing says whether a stream repeats its text in each event, so
// that is assumed until an event shows otherwise.
func (t *transcript) endResult(v jsonscan.Value) {
	m := &t.message
	if len(m.Parts) == 0 && m.FinishReason == "" {
		*m = message{}
		return
	}
	at := slices.IndexFunc(t.messages, func(other *message) bool { return other.index == m.index })
	if at >= 0 && !t.inPieces && len(m.Parts) > 0 && len(t.messages[at].Parts) > 0 {
		before := &t.messages[at].Parts[0].Content
		now := m.Parts[0].Content
		switch {
		case bytes.HasPrefix(now, *before):
			m.Parts[0].Content = now[len(*before):]
		case m.FinishReason != "" && bytes.HasPrefix(*before, now): // The stop string has been cut off.
			*before, m.Parts = now, nil
		default:
			t.inPieces = true
		}
	}
	t.endChoice(v)
}
