package gateway

import (
	"bytes"
	"io"
	"time"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

const (
	// longestUsageEvent is far above the few hundred bytes that servers send. A longer event is not held to be hidden.
	longestUsageEvent = 16 << 10
	// noticeableWait is longer than a write takes unless the client has stopped reading.
	noticeableWait = 100 * time.Millisecond
)

// A tap is a reply's body that shows the answer all that is read from it. It
// never waits for more than the upstream has sent, unless it hides usage: then
// the start of an event waits until the event is known to be something else.
type tap struct {
	io.ReadCloser
	answer  *answer
	scanner *jsonscan.Scanner[answer]
	// recorder is nil unless content is recorded.
	recorder *jsonscan.Scanner[transcript]
	lines    lines

	hidesUsage bool
	// held is the start of the current event, and ready what is left to hand on.
	held  []byte
	ready bytes.Buffer
	// passing means that the current event will not be hidden, and hid that the last one was.
	passing, hid bool

	// err is what ended the body.
	err error
	// clientWait sums the noticeable times between reads, in which the proxy waited for its client.
	clientWait time.Duration
}

func (t *tap) Read(p []byte) (int, error) {
	if last := t.answer.now; !last.IsZero() {
		if wait := time.Since(last); wait >= noticeableWait {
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
	t.answer.now = time.Now()
	if !t.answer.streamed {
		t.scan(p[:n])
		return n, t.err
	}
	for rest := p[:n]; len(rest) > 0; {
		piece := t.lines.next(rest)
		if t.scan(piece.data); t.hidesUsage {
			t.sift(rest[:piece.size], piece)
		}
		if rest = rest[piece.size:]; piece.endsEvent {
			t.answer.event, t.answer.choice = event{}, choice{}
			if t.scanner.Reset(); t.recorder != nil {
				t.recorder.Reset()
			}
		}
	}
	return n, t.err
}

func (t *tap) scan(p []byte) {
	if t.scanner.Scan(p); t.recorder != nil {
		t.recorder.Scan(p)
	}
}

// sift holds, hides or passes a piece that has been scanned.
func (t *tap) sift(text []byte, p piece) {
	if p.endsLast && len(t.held) == 0 {
		if !t.hid {
			t.ready.Write(text)
		}
		return
	}
	t.held = append(t.held, text...)
	e := &t.answer.event
	if t.hid = p.endsEvent && !t.passing && e.usageOnly(); t.hid {
		t.held = t.held[:0]
	} else if t.passing || p.endsEvent || e.hasChoice || t.answer.choice.hasOutput || len(t.held) > longestUsageEvent {
		t.pass()
		t.passing = !p.endsEvent
	}
}

func (t *tap) pass() {
	t.ready.Write(t.held)
	t.held = t.held[:0]
}

// lines splits server-sent events that come in any pieces, with any of their three line ends.
type lines struct {
	// column counts the bytes of the current line, as far as those of dataField.
	column int
	// other means that the line is no data, and afterCR that the last byte was a carriage return.
	other, afterCR bool
}

const dataField = "data:"

// A piece is a line, or as much of one as has come.
type piece struct {
	size int
	// data is the part of it that is an event's data.
	data []byte
	// endsEvent is an empty line, and endsLast the line feed after a carriage return.
	endsEvent, endsLast bool
}

// next returns the piece that p, which is not empty, begins with.
func (l *lines) next(p []byte) piece {
	afterCR := l.afterCR
	if l.afterCR = false; afterCR && p[0] == '\n' {
		return piece{size: 1, endsLast: true}
	}
	line := p
	if end := bytes.IndexByte(line, '\n'); end >= 0 {
		line = line[:end]
	}
	if end := bytes.IndexByte(line, '\r'); end >= 0 {
		line = line[:end]
	}
	found := piece{size: min(len(line)+1, len(p))}
	name := line[:min(len(line), len(dataField)-l.column)]
	l.other = l.other || string(name) != dataField[l.column:l.column+len(name)]
	if l.column += len(name); !l.other {
		found.data = line[len(name):]
	}
	if len(line) < len(p) {
		found.endsEvent = l.column == 0
		*l = lines{afterCR: p[len(line)] == '\r'}
	}
	return found
}
