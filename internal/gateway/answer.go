package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
	"github.com/steplens/steplens/serving"
)

// maxTools bounds the distinct tool names of one answer.
const maxTools = 16

// An answer holds what has been read of a reply's body, or of a stream's events, and reports outputs to the request's span. Each
// family of APIs has a jsonscan.Shape that fills it.
type answer struct {
	request  *serving.Request
	streamed bool
	// now is when the piece that is being read arrived.
	now time.Time
	// onID, if not nil, is called with the id as soon as that is known.
	onID func(id string)

	id, model string
	tools     []string
	// prompt includes the cache's tokens, and generated those of reasoning.
	prompt, cacheReads, cacheWrites, generated, reasoningTokens count
	// uncached is the rest of the prompt, which Anthropic's API gives in place of the whole.
	uncached count
	// results are SGLang's counts for each sequence, and result the one that is being read.
	results []result
	result  result

	pace pace
	// chunks counts the outputs of a stream.
	chunks                   int
	showedReasoning, aborted bool
	// hadOutput means that a token came, finished that a sequence ended, and done that the stream said it was over.
	hadOutput, finished, done bool
	failure                   struct {
		seen                bool
		code, kind, message string
		// status is the error's code, if that is a number.
		status int
	}

	choice choice
	item   item
	event  event
	// token is the last piece of text in a stream, as it was written.
	token []byte
}

// A count is a number of tokens, if the server gave it.
type count struct {
	n     int
	known bool
}

func (c *count) read(v jsonscan.Value) {
	if n, ok := v.Int(); ok && n >= 0 {
		*c = count{n, true}
	}
}

func (c *count) add(other count) {
	c.n += other.n
	c.known = c.known || other.known
}

// choice is what the choice that is being read has said so far.
type choice struct {
	index     int
	hasOutput bool
	// tokens are those of the output, or 0 if the API does not tell.
	tokens int
	finish string
}

// item is what has been read of an item of the Responses API's output, or of a block of Anthropic's content.
type item struct{ kind, name string }

// event is what has been read of the current JSON document: a whole body, or one event of a stream.
type event struct {
	// index is the last choice's, and outputs counts the pieces of text.
	choices, index, outputs    int
	hasUsage, isDelta, isError bool
	// counted means that its tokens could be counted.
	counted bool
	// status and whyIncomplete are those of the Responses API.
	status, whyIncomplete string
	// These describe the error, if the document turns out to be one.
	code, message string
	codeNumber    int
}

// errorPaths find an error in any of the APIs.
var errorPaths = jsonscan.Paths[answer]{
	"error": func(a *answer, v jsonscan.Value) {
		if v.Kind == jsonscan.Object || v.HasText() {
			a.event.isError = true
			a.event.message = cmp.Or(v.Text(), a.event.message)
		}
	},
	"error.code": func(a *answer, v jsonscan.Value) {
		a.failure.code = v.Text()
		a.failure.status, _ = v.Int()
	},
	"error.type":    func(a *answer, v jsonscan.Value) { a.failure.kind = v.Text() },
	"error.message": func(a *answer, v jsonscan.Value) { a.failure.message = v.Text() },
}

// unreadShape reads nothing. It is for a body that came compressed, though the gateway asked for none.
var unreadShape = jsonscan.Compile[answer]()

func (a *answer) setID(v jsonscan.Value) {
	if a.id == "" && v.HasText() {
		a.id = v.Text()
		if a.onID != nil {
			a.onID(a.id)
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

func (a *answer) reasoning(v jsonscan.Value) {
	a.showedReasoning = a.showedReasoning || v.HasText()
	a.output(v)
}

func (a *answer) setModel(v jsonscan.Value) {
	if a.model == "" {
		a.model = v.Text()
	}
}

func (a *answer) tool(v jsonscan.Value) { a.addTool(v.Text()) }

func (a *answer) addTool(name string) {
	if name != "" && len(a.tools) < maxTools && !slices.Contains(a.tools, name) {
		a.tools = append(a.tools, name)
	}
}

func (a *answer) inputTokens(v jsonscan.Value)      { a.prompt.read(v) }
func (a *answer) outputTokens(v jsonscan.Value)     { a.generated.read(v) }
func (a *answer) countCacheReads(v jsonscan.Value)  { a.cacheReads.read(v) }
func (a *answer) countCacheWrites(v jsonscan.Value) { a.cacheWrites.read(v) }
func (a *answer) countReasoning(v jsonscan.Value)   { a.reasoningTokens.read(v) }

// hiddenTokens returns the reasoning tokens of a stream that showed none of them.
func (a *answer) hiddenTokens() int {
	// More chunks than there are other tokens mean that the reasoning came as plain text.
	if a.showedReasoning || a.chunks > a.generated.n-a.reasoningTokens.n+1 {
		return 0
	}
	return a.reasoningTokens.n
}

func (a *answer) endChoice(jsonscan.Value) {
	a.event.choices++
	a.event.index = a.choice.index
	a.event.counted = a.event.counted || a.choice.tokens > 0
	a.advance(a.choice)
	a.choice = choice{}
}

// advance notes a step of one sequence. The end of a sequence is its last
// output, since the token that ends it has no text.
func (a *answer) advance(c choice) {
	if a.streamed && (c.hasOutput || c.finish != "" && a.hadOutput) {
		a.hadOutput = true
		a.pace.output(a.now)
		a.request.Output(a.now, c.index, c.tokens)
	}
	if c.hasOutput {
		a.chunks++
	}
	if c.finish != "" {
		a.finished = true
		a.aborted = a.aborted || c.finish == "abort"
		a.request.Finish(c.index, c.finish)
	}
}

// noteError records a failure, if the document that has just ended was an error.
func (a *answer) noteError() {
	if e, f := &a.event, &a.failure; e.isError {
		f.seen = true
		f.code = cmp.Or(f.code, e.code)
		f.message = cmp.Or(f.message, e.message)
		f.status = cmp.Or(f.status, e.codeNumber)
	}
}

// refusal returns the status of an error within a reply that blames the request, or 0.
func (a *answer) refusal() int {
	switch f := &a.failure; {
	case f.status >= http.StatusBadRequest && f.status < http.StatusInternalServerError:
		return f.status
	case f.status == 0 && f.kind == "invalid_request_error":
		return http.StatusBadRequest
	}
	return 0
}

// reportTokens sets the span's token counts. It is called once the reply has ended.
func (a *answer) reportTokens(q *requestInfo) {
	a.sumResults(q.params.N)
	// A call that got no answer may still have shown its prompt's length.
	if a.prompt.known || q.promptIDs > 0 {
		a.request.SetInputTokens(cmp.Or(a.prompt.n, q.promptIDs))
	}
	if a.generated.known {
		a.request.SetOutputTokens(a.generated.n)
		a.request.SetHiddenTokens(a.hiddenTokens())
	}
}

// usageOnly reports whether the event is the one that include_usage adds.
func (e *event) usageOnly() bool { return e.hasUsage && e.choices == 0 && !e.isError }
