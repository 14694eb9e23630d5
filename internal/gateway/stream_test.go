package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steplens/steplens/internal/instrument/spantest"
	"github.com/steplens/steplens/serving"
)

// tapped returns the tap that a streamed reply would get.
func tapped(body io.Reader, hidesUsage bool) (*tap, *serving.Request) {
	_, request := serving.Start(context.Background())
	a := &answer{request: request, streamed: true}
	return &tap{
		ReadCloser: io.NopCloser(body), callContext: context.Background(), answer: a, scanner: openAIAnswerShape.Scanner(a, maxNameBytes),
		hidesUsage: hidesUsage,
	}, request
}

func TestEventsSplitAnywhere(t *testing.T) {
	const multiline = ": note\nid: 1\ndata:{\"choices\":[{\"delta\":\ndata: {\"content\":\"é\\\"\"}}]}\ndatum: x\n\n"
	const filterEvent = `data: {"choices":[],"prompt_filter_results":[]}` + "\n\n"
	recorder := spantest.Record(t)
	for _, newline := range []string{"\n", "\r\n", "\r"} {
		lines := strings.NewReplacer("\n", newline)
		before := lines.Replace(filterEvent + roleEvent + multiline + stopEvent)
		after := lines.Replace(doneEvent + "data: cut")
		stream := before + lines.Replace(usageEvent) + after
		for hide, want := range map[bool]string{false: stream, true: before + after} {
			readers := []io.Reader{iotest.OneByteReader(strings.NewReader(stream)), iotest.DataErrReader(strings.NewReader(stream))}
			for at := range len(stream) {
				readers = append(readers, io.MultiReader(strings.NewReader(stream[:at]), strings.NewReader(stream[at:])))
			}
			for i, reader := range readers {
				recorder.Reset()
				tap, request := tapped(reader, hide)
				equal(t, "relayed", string(must(io.ReadAll(tap))), want)
				tap.answer.reportTokens(&requestInfo{})
				request.End(nil)
				spantest.Has(t, recorder.One("llm_request").Attributes(), values{input: int64(5), output: int64(3), finish: []string{"stop"}})
				if !tap.answer.hadOutput || !tap.answer.done || t.Failed() {
					t.Fatalf("reader %d, newline %q, hiding %v: %+v", i, newline, hide, tap.answer)
				}
			}
		}
	}
}

func FuzzTapRelaysAllButUsage(f *testing.F) {
	f.Add(tokenEvent+tokenEvent+usageEvent+doneEvent, uint(7))
	f.Add("data\r\n\r\n\rdata:{\"usage\":{}}\r\r\n:\n", uint(26))
	f.Fuzz(func(t *testing.T, stream string, at uint) {
		at %= uint(len(stream) + 1)
		relay := func(hide bool, pieces ...io.Reader) string {
			tap, _ := tapped(io.MultiReader(pieces...), hide)
			if len(pieces) == 2 { // This also keeps it from matching patterns.
				tap.recorder = completionShape.Scanner(&transcript{}, maxTextBytes)
			}
			return string(must(io.ReadAll(tap)))
		}
		equal(t, "not hiding", relay(false, strings.NewReader(stream)), stream)
		hidden := relay(true, strings.NewReader(stream))
		equal(t, "split", relay(true, strings.NewReader(stream[:at]), strings.NewReader(stream[at:])), hidden)
		if !strings.Contains(stream, "usage") && !strings.Contains(stream, `\u`) {
			equal(t, "nothing to hide", hidden, stream)
		}
	})
}

// Events that repeat are matched and not scanned. What differs by more than its token must still be read.
func TestRepeatedEvents(t *testing.T) {
	recorder := spantest.Record(t)
	for next, want := range map[string]float64{
		`a \"quote\\`: 3, "": 2, `","x":"`: 2, // The last two have no text.
		`x"},"finish_reason":"stop","more":{"":"`: 3,
	} {
		recorder.Reset()
		synctest.Test(t, func(t *testing.T) {
			last := strings.Replace(tokenEvent, "hi", next, 1)
			tap, request := tapped(paced(tokenEvent, tokenEvent+tokenEvent, last), true)
			equal(t, "relayed", string(must(io.ReadAll(tap))), strings.Repeat(tokenEvent, 3)+last)
			equal(t, "has a pattern", len(tap.pattern.before) > 0, true)
			tap.answer.reportTokens(&requestInfo{})
			request.End(nil)
		})
		spantest.Has(t, recorder.One("llm_request").Attributes(), values{ttft: 1.0, "gen_ai.latency.e2e": want})
	}
}

// paced returns a reader that gives a piece each second.
func paced(pieces ...string) io.Reader {
	from, to := io.Pipe()
	go func() {
		defer to.Close()
		for _, piece := range pieces {
			time.Sleep(time.Second)
			fmt.Fprint(to, piece)
		}
	}()
	return from
}

func TestLatencies(t *testing.T) {
	recorder := spantest.Record(t)
	synctest.Test(t, func(t *testing.T) {
		tap, request := tapped(paced(roleEvent, tokenEvent, tokenEvent, stopEvent, usageEvent, doneEvent), false)
		expect(t, tap, roleEvent+tokenEvent+tokenEvent+stopEvent)
		equal(t, "waited for a prompt client", tap.clientWait, 0)
		time.Sleep(5 * time.Second)
		must(io.ReadAll(tap))
		tap.answer.reportTokens(&requestInfo{})
		request.End(nil)
		equal(t, "waited for a slow client", tap.clientWait, 5*time.Second)
	})
	spantest.Has(t, recorder.One("llm_request").Attributes(), values{ttft: 2.0, tpot: 1.0, "gen_ai.latency.e2e": 4.0})
}

func TestNoTokenIsHeldBack(t *testing.T) {
	for _, config := range []Config{{}, {IncludeUsage: true, RecordContent: true}} {
		p := newPuppet(t, roleEvent)
		f := start(t, config, p.url)
		body := f.stream()
		expect(t, body, roleEvent)
		half := strings.Index(tokenEvent, `"hi"`) + 4
		for _, piece := range []string{tokenEvent, ": ping\n\n", tokenEvent[:half], tokenEvent[half:], stopEvent, doneEvent} {
			p.events <- piece
			expect(t, body, piece)
		}
		body.Close() // As clients do at [DONE]: this is no cancellation.
		f.last(values{finish: []string{"stop"}, "steplens.gateway.client_left": nil})
	}
}

func TestIncludeUsage(t *testing.T) {
	for request, want := range map[string]string{
		` {"stream":true, "seed":1}`:                                       ` {"stream_options":{"include_usage":true},"stream":true, "seed":1}`,
		`{"stream":true,"stream_options":null,"x":9007199254740993}`:       `{"stream":true,"stream_options":{"include_usage":true},"x":9007199254740993}`,
		`{"stream":true,"stream_options":{"include_usage":false,"a":"<"}}`: `{"stream":true,"stream_options":{"a":"<","include_usage":true}}`,
		// These are left alone.
		`{"stream":true,"stream_options":{"include_usage":true}}`: "", `{"stream":false}`: "", `{"stream":true,"stream_options":3}`: "",
		`{"stream":true,`: "",
	} {
		f := start(t, Config{IncludeUsage: true}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
			if got := string(must(io.ReadAll(r.Body))); got != want && (want != "" || got != request) {
				t.Errorf("%s became %s", request, got)
			}
			w.Header().Set("Content-Type", "text/event-stream") // and, unflushed, a length
			fmt.Fprint(w, tokenEvent+stopEvent+usageEvent+doneEvent)
		}))
		reply := tokenEvent + stopEvent + doneEvent
		if want == "" {
			reply = tokenEvent + stopEvent + usageEvent + doneEvent
		}
		equal(t, request, f.post(200, chatPath, request), reply)
		f.last(values{output: int64(3)})
	}
}

func TestUpstreamBreaksOff(t *testing.T) {
	for _, config := range []Config{{}, {IncludeUsage: true}} {
		p := newPuppet(t, tokenEvent+`data: {"id"`, breakOff)
		f := start(t, config, p.url)
		got, err := io.ReadAll(f.stream())
		if string(got) != tokenEvent+`data: {"id"` || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("the client got %q and %v", got, err)
		}
		f.last(values{"error.type": "upstream_cut"})
	}
}

func TestWhetherTheClientLeftFirstIsDecidedWhenTheStreamEnds(t *testing.T) {
	for _, leftFirst := range []bool{false, true} {
		ctx, leave := context.WithCancel(t.Context())
		body, _ := tapped(strings.NewReader(tokenEvent), false)
		body.callContext = ctx
		if leftFirst {
			leave()
		}
		must(io.ReadAll(body))
		leave()
		failure, left := (&call{tap: body, answer: *body.answer, relayed: true}).verdict(ctx)
		if left != leftFirst || (failure == nil) != leftFirst {
			t.Errorf("left first: %v, but the verdict is %v, %v", leftFirst, failure, left)
		}
	}
}

func TestWholeAnswerBreaksOff(t *testing.T) {
	f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		replying(`{"status":"completed"}`)(w, r)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}))
	reply := f.open(http.MethodPost, "/v1/responses", strings.NewReader("{}"))
	defer reply.Body.Close()
	_, err := io.ReadAll(reply.Body)
	equal(t, "the body's end", err, io.ErrUnexpectedEOF)
	f.last(values{"error.type": "upstream_cut"})
}

func TestClientLeaves(t *testing.T) {
	left := values{finish: []string{"cancelled"}, "steplens.gateway.client_left": true}
	p := newPuppet(t, tokenEvent)
	f := start(t, Config{}, p.url)
	body := f.stream()
	expect(t, body, tokenEvent)
	body.Close()
	<-p.called
	<-p.cancelled
	f.last(left)

	conn := must(net.Dial("tcp", strings.TrimPrefix(f.url, "http://")))
	fmt.Fprint(conn, "POST /v1/responses HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}")
	<-p.called
	conn.Close() // before any reply
	<-p.cancelled
	f.last(left)
	equal(t, "spans and busy calls", [2]int{len(f.spans()), f.Busy()}, [2]int{2, 0})
}

func TestShutdownLetsAStreamFinish(t *testing.T) {
	p := newPuppet(t, tokenEvent)
	f := start(t, Config{}, p.url)
	body := f.stream()
	cutOff := make(chan int)
	go func() { cutOff <- f.Shutdown(t.Context()) }()
	equal(t, "the listener's end", <-f.Failed(), http.ErrServerClosed)
	p.events <- stopEvent + doneEvent
	close(p.events)
	equal(t, "stream", string(must(io.ReadAll(body))), tokenEvent+stopEvent+doneEvent)
	equal(t, "cut off", <-cutOff, 0)
	f.last(values{finish: []string{"stop"}})
}

func TestShutdownCutsOffWhatIsLeft(t *testing.T) {
	p := newPuppet(t, tokenEvent)
	f := start(t, Config{}, p.url)
	body := f.stream()
	expect(t, body, tokenEvent)
	<-p.called
	go func() {
		<-p.called
		f.Shutdown(ended())
	}()
	f.refused(503, "shutdown", "/v1/embeddings", "{}")
	_, err := io.ReadAll(body)
	equal(t, "the stream's end", err, io.ErrUnexpectedEOF)
	equal(t, "spans", len(f.spans()), 2)
	for _, span := range f.spans() {
		spantest.Has(t, span.Attributes(), values{"error.type": "shutdown", "steplens.gateway.client_left": nil})
	}
}

// A client that stops reading must stop its upstream, and neither fill the gateway nor hold up others or a shutdown.
func TestSlowReader(t *testing.T) {
	const maxBytes = 256 << 20 // far more than sockets hold
	stalled := make(chan bool, 1)
	f := start(t, Config{IncludeUsage: true}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != chatPath {
			replying(chatReply)(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		emit(w, roleEvent)
		event := []byte(strings.Replace(tokenEvent, "hi", strings.Repeat("x", 64<<10), 1))
		for sent := 0; sent < maxBytes; sent += len(event) {
			timer := time.AfterFunc(300*time.Millisecond, func() { stalled <- true })
			if _, err := w.Write(event); !timer.Stop() || err != nil {
				<-r.Context().Done()
				return
			}
		}
		stalled <- false
	}))
	f.stream()
	equal(t, "the upstream was held back", <-stalled, true)
	equal(t, "another call", f.post(200, "/v1/completions", "{}"), chatReply)
	f.Shutdown(ended())
	f.last(values{"error.type": "shutdown"})
}

func TestVeryLargeBodies(t *testing.T) {
	const size = maxEditedBytes + 1<<20
	padding := bytes.Repeat([]byte("x"), 32<<10)
	around := func(before, after string) io.Reader {
		pieces := []io.Reader{strings.NewReader(before)}
		for range size / len(padding) {
			pieces = append(pieces, bytes.NewReader(padding))
		}
		return io.MultiReader(append(pieces, strings.NewReader(after))...)
	}
	sum := func(r io.Reader) uint32 {
		hash := crc32.NewIEEE()
		must(io.Copy(hash, r))
		return hash.Sum32()
	}
	request := func() io.Reader { return around(`{"prompt":"`, `","model":"last"}`) }
	for kind, reply := range map[string]func() io.Reader{
		"application/json": func() io.Reader { return around(`{"choices":[{"text":"`, `"}],"usage":{"prompt_tokens":7}}`) },
		"text/event-stream": func() io.Reader {
			return around(`data: {"choices":[{"text":"`, `"}],"usage":{"prompt_tokens":7}}`+"\n\n"+doneEvent)
		},
	} {
		f := start(t, Config{RecordContent: true}, deadUpstream(t), upstream(t, func(w http.ResponseWriter, r *http.Request) {
			equal(t, "request's checksum", sum(r.Body), sum(request()))
			w.Header().Set("Content-Type", kind)
			must(io.Copy(w, struct{ io.Reader }{reply()}))
		}))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := f.open(http.MethodPost, "/v1/completions", request())
		equal(t, "reply's checksum", sum(got.Body), sum(reply()))
		got.Body.Close()
		f.last(values{"gen_ai.request.model": "last", input: int64(7), "steplens.gateway.content_cut": true})
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc > size/2 {
			t.Errorf("%s: allocated %d MiB", kind, (after.TotalAlloc-before.TotalAlloc)>>20)
		}
	}
}

func TestReplyBeginsBeforeTheUploadEnds(t *testing.T) {
	f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		emit(w, "early ")
		emit(w, string(must(io.ReadAll(r.Body))))
	}))
	from, to := io.Pipe()
	go fmt.Fprint(to, "first ")
	reply := f.open(http.MethodPost, "/echo", from)
	defer reply.Body.Close()
	expect(t, reply.Body, "early ")
	fmt.Fprint(to, "second")
	to.Close()
	expect(t, reply.Body, "first second")
}

func BenchmarkTapEvent(b *testing.B) {
	const event = `data: {"id":"chatcmpl-6f1d2c3b4a5e6f708192a3b4c5d6e7f8","object":"chat.completion.chunk","created":1766000000,` +
		`"model":"llama-3.1-8b","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}]}` + "\n\n"
	spantest.Record(b)
	body := strings.NewReader("")
	buffer := make([]byte, bufferBytes)
	tap, _ := tapped(body, false)
	b.ReportAllocs()
	for b.Loop() {
		body.Reset(event)
		must(tap.Read(buffer))
	}
}
