package otlpjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/steplens/steplens/internal/record"
)

// maxNesting bounds objects and arrays together. A message in a list takes two
// levels, so this admits whatever record.MaxDepth does, inside a wrapper.
const maxNesting = 2*record.MaxDepth + 16

// Error is a fault at one place in a JSON text. It matches record.ErrTooDeep
// or record.ErrMalformed, and also io.ErrUnexpectedEOF if the text just stops.
type Error struct {
	Offset int // in bytes from the start of the text
	Err    error
}

func (e *Error) Error() string { return fmt.Sprintf("JSON at byte %d: %v", e.Offset, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Is makes every fault but excessive nesting match record.ErrMalformed.
func (e *Error) Is(target error) bool {
	return target == record.ErrMalformed && !errors.Is(e.Err, record.ErrTooDeep)
}

// ValueLen returns the length of the JSON value with which text starts,
// checking its syntax as ToProto would.
func ValueLen(text []byte) (int, error) {
	s := scanner{text: text}
	s.skip()
	return s.pos, s.err
}

// scanner reads JSON as producers write it, which Go's tokenizers refuse:
// with bare NaN and Infinity, invalid UTF-8 and control characters in strings.
// The first fault sticks in err and ends all loops.
type scanner struct {
	text    []byte
	pos     int
	nesting int
	err     error
	scratch []byte // backs the last string that had escapes
}

func (s *scanner) fail(offset int, err error) {
	if s.err == nil {
		s.err = &Error{Offset: offset, Err: err}
	}
	s.pos = len(s.text)
}

func (s *scanner) unexpected(want string) {
	if s.pos >= len(s.text) {
		s.fail(len(s.text), io.ErrUnexpectedEOF)
		return
	}
	s.fail(s.pos, fmt.Errorf("found %q where %s should be", s.text[s.pos:s.pos+1], want))
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.text); s.pos++ {
		if c := s.text[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

// atEnd skips white space, and reports whether the text ends there.
func (s *scanner) atEnd() bool {
	s.peek()
	return s.pos >= len(s.text)
}

// enter opens an object or array, and reports whether it has a first member.
// Use it as in: for ok := s.enter('[', ']'); ok; ok = s.next(']').
func (s *scanner) enter(opener, closer byte) bool {
	if s.peek() != opener {
		s.unexpected(strconv.Quote(string(opener)))
		return false
	}
	if s.nesting >= maxNesting {
		s.fail(s.pos, record.ErrTooDeep)
		return false
	}
	s.pos++
	if s.peek() == closer {
		s.pos++
		return false
	}
	s.nesting++
	return true
}

// next reports whether another member follows, and otherwise passes the closer.
func (s *scanner) next(closer byte) bool {
	switch s.peek() {
	case ',':
		s.pos++
		return true
	case closer:
		s.pos++
		s.nesting--
	default:
		s.unexpected(fmt.Sprintf(`"," or "%c"`, closer))
	}
	return false
}

// key reads a member's name and colon. The result lasts until the next string.
func (s *scanner) key() []byte {
	key := s.str()
	if s.peek() != ':' {
		s.unexpected(`":"`)
		return nil
	}
	s.pos++
	return key
}

// str reads a string. The result lasts until the next one.
func (s *scanner) str() []byte {
	if s.peek() != '"' {
		s.unexpected("a string")
		return nil
	}
	start := s.pos + 1
	for i, c := range s.text[start:] {
		if !endsPlainText[c] {
			continue
		}
		if c != '"' {
			return s.unescape(start)
		}
		s.pos = start + i + 1
		return s.text[start : start+i]
	}
	s.fail(len(s.text), io.ErrUnexpectedEOF)
	return nil
}

var (
	endsPlainText = [256]bool{'"': true, '\\': true, '\n': true}
	escapes       = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
)

func (s *scanner) unescape(i int) []byte {
	s.scratch = s.scratch[:0]
	for ; i < len(s.text); i++ {
		c := s.text[i]
		switch {
		case !endsPlainText[c]:
			s.scratch = append(s.scratch, c)
		case c == '"':
			s.pos = i + 1
			return s.scratch
		case c == '\n':
			s.fail(i, errors.New("the line ends inside a string"))
			return nil
		case i+1 < len(s.text) && escapes[s.text[i+1]] != 0:
			i++
			s.scratch = append(s.scratch, escapes[s.text[i]])
		case i+6 > len(s.text) && !bytes.Contains(s.text[i:], []byte{'"'}):
			i = len(s.text)
		default:
			r, ok := codeUnit(s.text[i:])
			if !ok {
				s.fail(i, errors.New("invalid escape in a string"))
				return nil
			}
			i += 5
			if low, ok := codeUnit(s.text[i+1:]); ok && utf16.DecodeRune(r, low) != utf8.RuneError {
				r = utf16.DecodeRune(r, low)
				i += 6
			}
			s.scratch = utf8.AppendRune(s.scratch, r) // half a pair becomes U+FFFD
		}
	}
	s.fail(len(s.text), io.ErrUnexpectedEOF)
	return nil
}

// codeUnit reads the \uXXXX with which b starts.
func codeUnit(b []byte) (rune, bool) {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(n), err == nil
}

// word reads a number, true, false, null, NaN or an infinity.
func (s *scanner) word() []byte {
	s.peek()
	start, digits := s.pos, true
	for ; s.pos < len(s.text); s.pos++ {
		c := s.text[s.pos]
		if '0' <= c && c <= '9' {
			continue
		}
		if letter := 'a' <= c|0x20 && c|0x20 <= 'z'; !letter && c != '-' && c != '+' && c != '.' {
			break
		}
		digits = false
	}
	word := s.text[start:s.pos]
	switch {
	case len(word) == 0:
		s.unexpected("a value")
	case digits, isWord(word):
		return word
	case s.pos == len(s.text):
		s.unexpected("the rest of a value")
	default:
		s.fail(start, fmt.Errorf("%.40q is not a JSON value", word))
	}
	return nil
}

func isWord(word []byte) bool {
	switch string(word) {
	case "true", "false", "null", "NaN", "Infinity", "-Infinity":
		return true
	}
	_, err := strconv.ParseFloat(string(word), 64)
	return err == nil || errors.Is(err, strconv.ErrRange)
}

// null passes a null, and reports whether there was one.
func (s *scanner) null() bool {
	if s.peek() != 'n' || !bytes.HasPrefix(s.text[s.pos:], []byte("null")) {
		return false
	}
	s.pos += len("null")
	return true
}

// skip passes one value.
func (s *scanner) skip() {
	switch s.peek() {
	case '{':
		for ok := s.enter('{', '}'); ok; ok = s.next('}') {
			s.key()
			s.skip()
		}
	case '[':
		for ok := s.enter('[', ']'); ok; ok = s.next(']') {
			s.skip()
		}
	case '"':
		s.str()
	default:
		s.word()
	}
}
