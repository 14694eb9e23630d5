package gateway

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steplens/steplens/internal/instrument/spantest"
)

const longestGap = "steplens.gateway.longest_gap_seconds"

// A script is a reply that gives a piece each second, or keeps silent for it if the piece is empty.
// The pieces slowClient and leave are what the client does.
type script struct {
	pieces []string
	cancel context.CancelFunc
}

const (
	// slowClient takes a minute to read the piece before it.
	slowClient = "slow client"
	leave      = "leave"
)

func (s *script) next(piece string) bool {
	found := len(s.pieces) > 0 && s.pieces[0] == piece
	if found {
		s.pieces = s.pieces[1:]
	}
	return found
}

func (s *script) Read(p []byte) (int, error) {
	for s.next("") {
		time.Sleep(time.Second)
	}
	if s.next(leave) {
		s.cancel()
		return 0, context.Canceled
	} else if len(s.pieces) == 0 {
		return 0, io.EOF
	}
	time.Sleep(time.Second)
	piece := s.pieces[0]
	s.pieces = s.pieces[1:]
	return copy(p, piece), nil
}

// play makes a streamed call on a clock of its own, and returns its span's attributes and its replica.
func play(t *testing.T, path string, pieces ...string) (values, *replica) {
	recorder := spantest.Record(t)
	p := newPool([]*url.URL{{Scheme: "http", Host: "127.0.0.1"}}, nil) // It is never called.
	synctest.Test(t, func(*testing.T) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		c := &call{
			gateway: &gateway{front: p, longSilence: defaultLongSilence}, api: apis[apiPath(path)], target: &url.URL{}, upload: uploadOf(nil),
			arrival: time.Now(),
		}
		ctx = c.start(ctx, nil, identity{})
		c.pool = p
		c.replica = p.acquire(&pin{}, nil, true)
		c.answer.pace.restart(time.Now())
		s := &script{pieces, cancel}
		reply := &http.Response{
			StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(s),
			Request: new(http.Request).WithContext(ctx),
		}
		c.receive(reply)
		for buffer := make([]byte, bufferBytes); c.tap.err == nil; {
			if _, _ = reply.Body.Read(buffer); s.next(slowClient) {
				time.Sleep(time.Minute)
			}
		}
		c.relayed = true
		c.end(ctx)
	})
	return spantest.ValuesOf(recorder.One("llm_request").Attributes()), p.replicas[0]
}

func TestGapsAndSilences(t *testing.T) {
	const ping, end = ": ping\n\n", stopEvent + doneEvent
	for name, c := range map[string]struct {
		pieces   []string
		gap, e2e any
		stalls   int
	}{
		"steady":                          {[]string{roleEvent, "", "", "", tokenEvent, tokenEvent, end}, 1.0, 7.0, 0},
		"frozen for a while":              {[]string{tokenEvent, tokenEvent, "", ping, "", tokenEvent, end}, 4.0, 7.0, 0},
		"a slow client":                   {[]string{tokenEvent, slowClient, tokenEvent, end}, 1.0, 63.0, 0},
		"open after its end":              {[]string{tokenEvent, end, "", "", "", "", leave}, 1.0, 2.0, 0},
		"frozen until the client left":    {[]string{tokenEvent, tokenEvent, "", ping, "", "", leave}, 4.0, 2.0, 1},
		"frozen, then cut":                {[]string{tokenEvent, "", ""}, 2.0, 3.0, 0},
		"no output until the client left": {[]string{roleEvent, "", "", leave}, nil, 3.0, 1},
		"left at once":                    {[]string{roleEvent, leave}, nil, 1.0, 0},
		"left while it went on":           {[]string{tokenEvent, tokenEvent, tokenEvent, tokenEvent, leave}, 1.0, 4.0, 0},
		"stopped reading, then left":      {[]string{tokenEvent, tokenEvent, slowClient, leave}, 1.0, 2.0, 0},
		"aborted":                         {[]string{tokenEvent, strings.Replace(end, "stop", "abort", 1)}, 1.0, 2.0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			got, replica := play(t, chatPath, c.pieces...)
			equal(t, "longest gap", got[longestGap], c.gap)
			equal(t, "e2e", got["gen_ai.latency.e2e"], c.e2e)
			equal(t, "stalls", replica.stalls, c.stalls)
		})
	}
}

func TestHiddenReasoningIsNotInThePace(t *testing.T) {
	// Of 21 tokens, 18 are reasoning. The outputs take 2 s.
	usage := events(`{"choices":[],"usage":{"completion_tokens":21,"completion_tokens_details":{"reasoning_tokens":18}}}`, "[DONE]")
	thought := strings.Replace(tokenEvent, `"content"`, `"reasoning_content"`, 1)
	delta := func(kind string) string { return events(`{"type":"response.` + kind + `.delta","delta":"a"}`) }
	completed := events(`{"type":"response.completed","response":{"usage":{"output_tokens":21,"output_tokens_details":{"reasoning_tokens":18}}}}`)
	text := events(blockDelta(1, "text", "a"))
	stop := events(messageDelta("end_turn", `{"output_tokens":21,"output_tokens_details":{"thinking_tokens":18}}`), messageStop)
	for name, c := range map[string]struct {
		path   string
		pieces []string
		want   float64
	}{
		"hidden":                 {chatPath, []string{"", "", tokenEvent, tokenEvent, stopEvent, usage}, 1},
		"streamed":               {chatPath, []string{thought, tokenEvent, stopEvent, usage}, 0.1},
		"streamed as plain text": {chatPath, []string{tokenEvent, strings.Repeat(tokenEvent, 19), stopEvent, usage}, 0.1},
		"hidden in a response":   {"/v1/responses", []string{delta("output_text"), delta("output_text"), completed}, 1},
		"streamed in a response": {"/v1/responses", []string{delta("reasoning_text"), delta("output_text"), completed}, 0.1},
		"hidden in a message":    {messagesPath, []string{text, text, stop}, 1},
		"streamed in a message":  {messagesPath, []string{events(blockDelta(0, "thinking", "a")), text, stop}, 0.1},
	} {
		t.Run(name, func(t *testing.T) {
			got, _ := play(t, c.path, c.pieces...)
			equal(t, "time per token", got[tpot], any(c.want))
			equal(t, "tokens", got[output], any(int64(21)))
		})
	}
}

func TestPaceOfSGLangsBatch(t *testing.T) {
	got, _ := play(t, generatePath, events(generated("a", 1, stopped, `,"index":0`)), events(generated("a", 1, "null", `,"index":1`)),
		events(generated("a", 1, "null", `,"index":1`)), events(generated("abcde", 5, stopped, `,"index":1`), "[DONE]"))
	equal(t, "time per token", got[tpot], any(0.5))
	equal(t, "a repeat is no output", got[longestGap], any(2.0))
}
