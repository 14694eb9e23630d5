package torchprofile

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"regexp"
)

// Many releases of the profiler write an event's name without escaping it, and
// with_stack=True makes names of source text and of Windows paths. One such name
// would cost the whole trace. The text around a name is fixed, so its end can be found.

var (
	beforeName = []byte(`", "name": "`)
	afterName  = []byte(`", "pid": `)

	// wellEscaped matches the rest of a JSON string that ends a member of an object.
	wellEscaped = regexp.MustCompile(`^(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[[:xdigit:]]{4})*"\s*(?:\}|,\s*"(?:[^"\\]|\\.)*"\s*:)`)
)

const (
	// maxMendedNameBytes has room for a module's docstring, which is the longest text that becomes a name.
	maxMendedNameBytes = 32 << 10
	// mendBufferBytes is the buffer's size. It is much larger than a name, so that little is carried over from one read to the
	// next.
	mendBufferBytes = 8 * maxMendedNameBytes
)

// mendNames returns r with stand-ins for the bytes of names that JSON forbids. Valid JSON stays as it is, and so do offsets.
func mendNames(r io.Reader) io.Reader {
	pieces := bufio.NewScanner(r)
	pieces.Buffer(make([]byte, mendBufferBytes), mendBufferBytes)
	pieces.Split(mendPiece)
	return &mender{pieces: pieces}
}

type mender struct {
	pieces *bufio.Scanner
	rest   []byte
}

func (m *mender) Read(p []byte) (int, error) {
	if len(m.rest) == 0 {
		if !m.pieces.Scan() {
			return 0, cmp.Or(m.pieces.Err(), io.EOF)
		}
		m.rest = m.pieces.Bytes()
	}
	n := copy(p, m.rest)
	m.rest = m.rest[n:]
	return n, nil
}

// mendPiece is a bufio.SplitFunc. It leaves the end of data for the next call, since a name may go on beyond it.
func mendPiece(data []byte, atEOF bool) (size int, piece []byte, _ error) {
	size = len(data)
	if !atEOF {
		size -= maxMendedNameBytes + len(beforeName)
	}
	if size <= 0 {
		return 0, nil, nil
	}
	for at := 0; ; {
		next := bytes.Index(data[at:], beforeName)
		if next < 0 || at+next >= size {
			return size, data[:size], nil
		}
		at += next + len(beforeName)
		mend(data[at:min(at+maxMendedNameBytes, len(data))])
	}
}

// mend repairs the name that text begins with, if it needs that.
func mend(text []byte) {
	plain := 0
	for plain < len(text) && standIn(text[plain]) == text[plain] {
		plain++
	}
	if bytes.HasPrefix(text[plain:], afterName) || wellEscaped.Match(text) {
		return
	}
	for i := range bytes.Index(text, afterName) {
		text[i] = standIn(text[i])
	}
}

func standIn(b byte) byte {
	switch b {
	case '"':
		return '\''
	case '\\':
		return '/'
	}
	return max(b, ' ')
}
