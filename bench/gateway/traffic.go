package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A load is a kind of call. Its number of tokens goes in the query, so that the model server need not parse the body.
type load struct {
	name   string
	tokens int // or -1 for no end
	stream bool
	body   []byte
	// roundCalls take about half a second.
	roundCalls int64
}

func newLoad(name string, tokens int, stream bool, roundCalls int64) load {
	prompt := strings.Repeat("Some words of a prompt. ", 85) // 2 KB
	body := fmt.Appendf(nil, `{"model":"llama-3.1-8b","messages":[{"role":"user","content":%q}],"temperature":0.7,"max_tokens":256,"stream":%v}`, prompt, stream)
	return load{name, tokens, stream, body, roundCalls}
}

var (
	short      = newLoad("", 1, true, 0)
	streamed   = newLoad("Streams of 64 tokens", 64, true, 1000)
	unstreamed = newLoad("Whole answers of 64 tokens", 64, false, 4000)
	endless    = newLoad("", -1, true, 0)
)

// tokenPeriod paces the streams that have no end.
const tokenPeriod = 200 * time.Millisecond

// allOpen holds those streams at their first token, so that they do not slow the opening of the rest.
var allOpen sync.WaitGroup

// The replies have the members that vLLM's do.
const (
	head  = `{"id":"chatcmpl-6f1d2c3b4a5e6f708192a3b4c5d6e7f8","object":"chat.completion.chunk","created":1766000000,"model":"llama-3.1-8b","choices":[`
	token = "data: " + head + `{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}]}` + "\n\n"
	stop  = "data: " + head + `{"index":0,"delta":{},"logprobs":null,"finish_reason":"stop"}]}` + "\n\n"
	usage = `"usage":{"prompt_tokens":500,"completion_tokens":64,"total_tokens":564}}`
	done  = "data: [DONE]\n\n"
)

func serveModel(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	tokens, _ := strconv.Atoi(r.URL.RawQuery)
	if !bytes.Contains(body, []byte(`"stream":true`)) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, head, `{"index":0,"message":{"role":"assistant","content":"`, strings.Repeat(" word", tokens),
			`"},"finish_reason":"stop"}],`, usage)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for sent := 0; sent != tokens && r.Context().Err() == nil; sent++ {
		fmt.Fprint(w, token)
		w.(http.Flusher).Flush()
		if tokens < 0 {
			if sent == 0 {
				allOpen.Wait()
				time.Sleep(rand.N(tokenPeriod)) // They are not to run in step.
			}
			time.Sleep(tokenPeriod)
		}
	}
	fmt.Fprint(w, stop)
	if bytes.Contains(body, []byte(`"include_usage":true`)) {
		fmt.Fprint(w, "data: ", head, "],", usage, "\n\n")
	}
	fmt.Fprint(w, done)
}

var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// call checks a reply, and returns the time to its first line. more, if not nil, is asked after each line whether to go on.
func (w *way) call(l load, more func() bool) (first time.Duration, err error) {
	w.calls.Add(1)
	start := time.Now()
	reply, err := w.client.Post(w.url+"/v1/chat/completions?"+strconv.Itoa(l.tokens), "application/json", bytes.NewReader(l.body))
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	lines := readers.Get().(*bufio.Reader)
	defer readers.Put(lines)
	lines.Reset(reply.Body)
	size := 0
	for err == nil {
		var line []byte
		line, err = lines.ReadSlice('\n')
		if size == 0 {
			first = time.Since(start)
		}
		size += len(line)
		if more != nil && err == nil && reply.StatusCode == http.StatusOK && !more() {
			return first, nil
		}
	}
	if !errors.Is(err, io.EOF) || reply.StatusCode != http.StatusOK ||
		l.stream && size != l.tokens*len(token)+len(stop+done) { //nolint:errorlint // A reader returns it as it is.
		return 0, fmt.Errorf("%s: status %d and %d bytes, then %w", w.kind, reply.StatusCode, size, err)
	}
	return first, nil
}
