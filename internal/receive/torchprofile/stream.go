package torchprofile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/steplens/steplens/internal/support/pushback"
)

// MaxValueBytes bounds one event, and the members that come before a trace's
// events. The largest that occur list a job's process groups.
const MaxValueBytes = 64 << 20

// traceForm is how a trace is saved.
type traceForm uint8

const (
	notATrace traceForm = iota
	asObject
	// asArray is the events alone, without the members that give the rank and the date.
	asArray
)

// Stream reads traces that stand end to end or in an array. Once Next has
// returned false, it is a reader of whatever follows them.
type Stream struct {
	in        *pushback.Reader
	offset    int64
	lines     int
	next      traceForm
	mending   bool
	undecided bool
}

// NewStream returns a Stream of UTF-8 text.
func NewStream(r io.Reader) *Stream { return &Stream{in: pushback.NewReader(r)} }

func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.in.Read(p)
	s.offset += int64(n)
	s.lines += bytes.Count(p[:n], []byte("\n"))
	return n, err
}

func (s *Stream) unread(b []byte) {
	s.in.Unread(b)
	s.offset -= int64(len(b))
	s.lines -= bytes.Count(b, []byte("\n"))
}

// Offset is how many bytes have been read, and so the place of an error.
func (s *Stream) Offset() int64 { return s.offset }

// Lines is how many whole lines have been read.
func (s *Stream) Lines() int { return s.lines }

// Undecided reports whether Next returned false only because the text ended too soon to tell.
func (s *Stream) Undecided() bool { return s.undecided }

// Next reports whether a trace comes next.
func (s *Stream) Next() bool {
	var seen []byte
	finder := startFinder{arrayAt: -1}
	s.undecided = false
	for decided := false; !decided && len(seen) < MaxValueBytes; {
		const pieceBytes = 4 << 10
		from := len(seen)
		seen = slices.Grow(seen, pieceBytes)
		n, err := s.Read(seen[from : from+pieceBytes])
		seen = seen[:from+n]
		decided = finder.scan(seen, from)
		if err != nil {
			s.undecided = true
			break
		}
	}
	s.next = finder.form
	switch {
	case finder.atEvents:
		seen = append(finder.head, seen[finder.memberAt:]...)
	case s.next == asObject:
		seen = seen[finder.objectAt:]
	case s.next == asArray:
		seen = seen[finder.arrayAt:]
	}
	s.unread(seen)
	return s.next != notATrace
}

// Trace reads the trace that Next found. If it is cut off, the error is
// io.ErrUnexpectedEOF and the Trace has what came before.
func (s *Stream) Trace() (*Trace, error) {
	if !s.mending {
		s.in, s.mending = pushback.NewReader(mendNames(s.in)), true
	}
	bounded := &boundedReader{Reader: s}
	decoder := jsontext.NewDecoder(bounded, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	bounded.decoder = decoder

	t := newTrace(s.next == asArray)
	err := t.read(decoder)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return t, io.ErrUnexpectedEOF
	}
	if _, invalid := errors.AsType[*jsontext.SyntacticError](err); invalid {
		err = fmt.Errorf("it is not valid JSON from here on (%w); export or copy it again", err)
	}
	s.unread(bytes.Clone(decoder.UnreadBuffer()))
	return t, err
}

// startFinder looks through the keys of the first object of a text for those that
// only a trace has, as far as its events. It follows just strings and brackets,
// since any member may come first, at any size, and need not be valid: the profiler
// writes a job's metadata with stray quotes, and with Python's NaN and Infinity.
type startFinder struct {
	form traceForm
	// objectAt is where the object starts, and arrayAt where an array of which it is the first element does, or -1.
	objectAt, arrayAt int
	// head is the object up to memberAt, without the members that are not read.
	head     []byte
	memberAt int
	// isRead and atEvents are about the member that starts at memberAt.
	isRead, atEvents bool

	depth      int
	stringAt   int // of the first byte within the open string, or 0
	escaped    bool
	lastString []byte
}

// scan goes on from an offset in text, which has grown since the last call.
func (f *startFinder) scan(text []byte, from int) (decided bool) {
	for i := from; i < len(text); i++ {
		switch c := text[i]; {
		case f.escaped:
			f.escaped = false
		case f.stringAt > 0 && c == '"':
			f.lastString, f.stringAt = text[f.stringAt:i], 0
		case f.stringAt > 0:
			f.escaped = c == '\\'
		case f.depth == 0:
			if !f.before(c, i) {
				return true
			}
		case c == '"':
			f.stringAt = i + 1
		case c == '{', c == '[':
			f.depth++
		case c == '}', c == ']':
			f.depth--
			if f.depth == 0 {
				return true
			}
		case c == ',' && f.depth == 1:
			if f.isRead {
				f.head = append(f.head, text[f.memberAt:i+1]...)
			}
			f.memberAt = i + 1
			f.isRead = false
		case c == ':' && f.depth == 1:
			f.takeKey(string(f.lastString))
			if f.atEvents || f.form == asArray {
				return true
			}
		}
	}
	return false
}

// before takes a byte that precedes the object, and reports whether a trace can still follow.
func (f *startFinder) before(c byte, at int) bool {
	switch c {
	case '{':
		f.objectAt, f.depth = at, 1
		f.head = []byte{c}
		f.memberAt = at + 1
	case '[':
		f.arrayAt = at
	case ']', ',':
		f.arrayAt = -1
	case ' ', '\t', '\r', '\n', 0xef, 0xbb, 0xbf: // The last three are the byte-order mark of a joined file.
	default:
		return false
	}
	return true
}

// takeKey must mark as read each key that Trace.readMember has a case for.
func (f *startFinder) takeKey(key string) {
	switch key {
	case "traceEvents":
		f.form, f.atEvents = asObject, true
	case "distributedInfo", "baseTimeNanoseconds", "deviceProperties":
		f.form, f.isRead = asObject, true
	case "host_name", "traceName":
		f.isRead = true
	case "ph":
		if f.arrayAt >= 0 && f.form == notATrace {
			f.form = asArray
		}
	}
}

// boundedReader stops a decoder that would buffer one endless value.
type boundedReader struct {
	io.Reader
	decoder *jsontext.Decoder
	read    int64
}

func (r *boundedReader) Read(p []byte) (int, error) {
	if r.read-r.decoder.InputOffset() > MaxValueBytes {
		return 0, fmt.Errorf("one event or member is over %d MiB", MaxValueBytes>>20)
	}
	n, err := r.Reader.Read(p)
	r.read += int64(n)
	return n, err
}
