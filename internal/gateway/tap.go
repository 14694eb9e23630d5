package gateway

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

const (
	// maxUsageEventBytes is far above the few hundred bytes that servers send. A longer event is not held to be hidden.
	maxUsageEventBytes = 16 << 10
	// noticeableWait is longer than a write takes unless the client has stopped reading.
	noticeableWait = 100 * time.Millisecond
)

// A tap wraps a reply's body, and scans all that is read from it into the answer. It passes on each piece as soon as the
// upstream has sent it, unless it hides usage. Then the start of an event is held until the event is known not to be the usage.
type tap struct {
	io.ReadCloser
	answer  *answer
	scanner *jsonscan.Scanner[answer]
	// recorder is nil unless content is recorded.
	recorder *jsonscan.Scanner[transcript]
	lines    lines
	inEvent  bool
	pattern  pattern

	hidesUsage bool
	// held is the start of the current event, and ready what is left to hand on.
	held  []byte
	ready bytes.Buffer
	// passing means that the current event will not be hidden, and hid that the last one was.
	passing, hid bool

	// err is what ended the body, and abandoned says that the call had been given up by then.
	err         error
	abandoned   bool
	callContext context.Context
	// clientWait sums the noticeable times between reads, in which the proxy waited for its client.
	clientWait time.Duration
}

func (t *tap) Read(p []byte) (int, error) {
	if last := t.answer.now; !last.IsZero() {
		wait := time.Since(last)
		t.answer.pace.skip(wait)
		if wait >= noticeableWait {
			t.clientWait += wait
		}
	}
	if !t.hidesUsage {
		return t.read(p)
	}
	for t.ready.Len() == 0 && t.err == nil {
		if _, err := t.read(p); err != nil {
			t.pass()
		}
	}
	if t.ready.Len() == 0 {
		return 0, t.err
	}
	t.answer.now = time.Now()
	return t.ready.Read(p)
}

func (t *tap) read(p []byte) (n int, _ error) {
	n, t.err = t.ReadCloser.Read(p)
	t.abandoned = t.err != nil && t.callContext.Err() != nil
	t.answer.now = time.Now()
	if !t.answer.streamed {
		if n > 0 {
			t.answer.pace.restart(t.answer.now)
		}
		t.scan(p[:n])
		return n, t.err
	}
	for rest := p[:n]; len(rest) > 0; {
		size := t.skipTokens(rest)
		if size == 0 {
			size = t.readEvent(rest)
		}
		rest = rest[size:]
	}
	return n, t.err
}

// skipTokens returns the size of the events at the start of p that only have one more token each.
func (t *tap) skipTokens(p []byte) (size int) {
	if t.inEvent {
		return 0
	}
	events := 0
	for n := t.pattern.match(p); n > 0; n = t.pattern.match(p[size:]) {
		size += n
		events++
	}
	if size > 0 {
		t.lines = lines{}
		t.answer.chunks += events - 1 // They came at one time, so they make one step.
		t.answer.advance(choice{index: t.pattern.index, hasOutput: true})
		if t.hidesUsage {
			t.ready.Write(p[:size])
		}
	}
	return size
}

// readEvent scans p up to the end of an event, and returns how far that is.
func (t *tap) readEvent(p []byte) (size int) {
	whole := !t.inEvent && !t.lines.afterCR
	for t.inEvent = true; t.inEvent && size < len(p); {
		piece := t.lines.next(p[size:])
		t.scan(piece.data)
		if t.hidesUsage {
			t.filterUsage(p[size:size+piece.size], piece)
		}
		size += piece.size
		t.inEvent = !piece.endsEvent
	}
	if t.inEvent {
		return size
	}
	a := t.answer
	if e := &a.event; whole && e.choices == 1 && e.outputs == 1 && !e.counted && t.scanner.Done() && t.recorder == nil {
		t.pattern.learn(p[:size], a.token, e.index)
	}
	a.event = event{}
	a.choice = choice{}
	a.item = item{}
	a.result = result{}
	t.scanner.Reset()
	if t.recorder != nil {
		t.recorder.Reset()
	}
	return size
}

func (t *tap) scan(p []byte) {
	t.scanner.Scan(p)
	if t.recorder != nil {
		t.recorder.Scan(p)
	}
}

// filterUsage holds, drops or passes on a piece that has been scanned.
func (t *tap) filterUsage(text []byte, p piece) {
	if p.completesCRLF && len(t.held) == 0 {
		if !t.hid {
			t.ready.Write(text)
		}
		return
	}
	t.held = append(t.held, text...)
	e := &t.answer.event
	t.hid = p.endsEvent && !t.passing && e.usageOnly()
	if t.hid {
		t.held = t.held[:0]
	} else if t.passing || p.endsEvent || e.choices > 0 || t.answer.choice.hasOutput || len(t.held) > maxUsageEventBytes {
		t.pass()
		t.passing = !p.endsEvent
	}
}

func (t *tap) pass() {
	t.ready.Write(t.held)
	t.held = t.held[:0]
}
