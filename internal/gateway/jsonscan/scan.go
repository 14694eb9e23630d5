// Package jsonscan picks values out of JSON that is pushed to it in pieces.
//
// A proxy sees a body once, in whatever pieces the network made, and the body
// may be larger than memory. Decoders pull their input and hold whole values, so
// they do not fit. A Scanner holds one short value at most, and skips the rest.
// It does not validate: of malformed text it reports what looks right.
package jsonscan

import (
	"bytes"
	"strings"
)

// Paths say what to do with the values at some paths. A path has the names of
// members, and # for each item of an array, joined by dots; "" is the document.
// An object or an array is reported when it closes, after what it holds.
// If its path ends in *, it is reported with its text, and no path leads into it.
type Paths[T any] map[string]func(*T, Value)

// A Shape is Paths, ready to scan with. It is safe for concurrent use.
type Shape[T any] struct {
	name    string
	visit   func(*T, Value)
	members []*Shape[T]
	items   *Shape[T]
	// whole means that an object or an array is wanted as text.
	whole bool
}

// Compile joins paths into one Shape.
func Compile[T any](paths ...Paths[T]) *Shape[T] {
	root := &Shape[T]{}
	for _, some := range paths {
		for path, visit := range some {
			at := root
			for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
				at = at.grow(name)
			}
			at.visit = visit
		}
	}
	return root
}

// Under returns the paths as they are when each of the prefixes holds them.
func (p Paths[T]) Under(prefixes ...string) Paths[T] {
	moved := Paths[T]{}
	for _, prefix := range prefixes {
		for path, visit := range p {
			moved[prefix+"."+path] = visit
		}
	}
	return moved
}

func (s *Shape[T]) grow(name string) *Shape[T] {
	if name == "*" {
		s.whole = true
		return s
	}
	if name == "#" {
		if s.items == nil {
			s.items = &Shape[T]{}
		}
		return s.items
	}
	if s.member([]byte(name)) == nil {
		s.members = append(s.members, &Shape[T]{name: name})
	}
	return s.member([]byte(name))
}

func (s *Shape[T]) member(name []byte) *Shape[T] {
	for _, member := range s.members {
		if member.name == string(name) {
			return member
		}
	}
	return nil
}

// A Scanner reads one document at a time.
type Scanner[T any] struct {
	shape  *Shape[T]
	target *T
	limit  int

	// open are the containers that the shape leads into, and skipped counts those within them that it does not.
	open    []container[T]
	skipped int
	// next is the shape of the coming value, or nil if it is not wanted.
	next            *Shape[T]
	wantsName, done bool

	// token is the kind of the string or literal that the last piece ended in, if any, and partial is the part of it that has
	// come.
	token   Kind
	escaped bool
	partial []byte

	// gathering is the skipped container whose text is wanted, if any, and text what has come of it.
	gathering container[T]
	text      []byte
}

type container[T any] struct {
	shape *Shape[T]
	kind  Kind
}

// Scanner returns a scanner that reports to target, and cuts values at limit bytes.
func (s *Shape[T]) Scanner(target *T, limit int) *Scanner[T] {
	return &Scanner[T]{shape: s, target: target, limit: limit, next: s}
}

// Reset makes the scanner ready for another document.
func (s *Scanner[T]) Reset() {
	s.open = s.open[:0]
	s.skipped = 0
	s.next = s.shape
	s.wantsName = false
	s.done = false
	s.token = 0
	s.escaped = false
	s.partial = s.partial[:0]
	s.gathering = container[T]{}
}

// Done reports whether the document has ended. What follows it is ignored.
func (s *Scanner[T]) Done() bool { return s.done }

// Scan reads the next piece of the document.
func (s *Scanner[T]) Scan(p []byte) {
	for len(p) > 0 && !s.done {
		switch {
		case s.gathering.shape != nil:
			p = s.gather(p)
		case s.token == String:
			p = s.string(p)
		case s.token == Literal:
			p = s.literal(p)
		case s.skipped > 0:
			p = s.skip(p)
		default:
			p = s.structure(p)
		}
	}
}

// structure reads what stands between values, up to the start of one.
func (s *Scanner[T]) structure(p []byte) []byte {
	for i, c := range p {
		switch c {
		case '"':
			s.token = String
			return s.string(p[i+1:])
		case '{':
			s.enter(Object)
			return p[i+1:]
		case '[':
			s.enter(Array)
			return p[i+1:]
		case '}', ']':
			s.leave()
			return p[i+1:]
		case ',', ':':
		default:
			// Beyond ASCII there can only be a byte order mark.
			if c > ' ' && c < 0x80 {
				s.token = Literal
				return s.literal(p[i:])
			}
		}
	}
	return nil
}

func (s *Scanner[T]) enter(kind Kind) {
	if s.next == nil {
		s.skipped = 1
		return
	}
	if s.next.whole {
		s.skipped = 1
		s.gathering = container[T]{s.next, kind}
		s.text = append(s.text[:0], '{')
		if kind == Array {
			s.text[0] = '['
		}
		return
	}
	s.open = append(s.open, container[T]{s.next, kind})
	s.advance()
}

func (s *Scanner[T]) leave() {
	if last := len(s.open) - 1; last >= 0 {
		closed := s.open[last]
		s.open = s.open[:last]
		if closed.shape.visit != nil {
			closed.shape.visit(s.target, Value{Kind: closed.kind})
		}
	}
	s.advance()
}

// advance expects the next entry of the innermost container.
func (s *Scanner[T]) advance() {
	s.next, s.wantsName = nil, false
	if len(s.open) == 0 {
		s.done = true
	} else if in := s.open[len(s.open)-1]; in.kind == Object {
		s.wantsName = true
	} else {
		s.next = in.shape.items
	}
}

func byteSet(members string) (set [256]bool) {
	for i := range len(members) {
		set[members[i]] = true
	}
	return set
}

var (
	nesting     = byteSet(`"{}[]`)
	endsLiteral = byteSet(",}] \t\r\n")
)

func (s *Scanner[T]) skip(p []byte) []byte {
	for i, c := range p {
		switch {
		case !nesting[c]:
		case c == '"':
			s.token = String
			return p[i+1:]
		case c == '{' || c == '[':
			s.skipped++
		default:
			s.skipped--
			if s.skipped == 0 {
				s.advance()
				return p[i+1:]
			}
		}
	}
	return nil
}

// gather skips a part of a container, and keeps its text up to the limit.
func (s *Scanner[T]) gather(p []byte) (rest []byte) {
	if s.token == String {
		rest = s.string(p)
	} else {
		rest = s.skip(p)
	}
	s.text = append(s.text, p[:min(len(p)-len(rest), max(s.limit-len(s.text), 0))]...)
	if closed := s.gathering; s.skipped == 0 {
		s.gathering = container[T]{}
		closed.shape.visit(s.target, Value{closed.kind, s.text})
	}
	return rest
}

func (s *Scanner[T]) string(p []byte) []byte {
	from := 0
	if s.escaped && len(p) > 0 {
		s.escaped, from = false, 1
	}
	for {
		end := len(p)
		if quote := bytes.IndexByte(p[from:], '"'); quote >= 0 {
			end = from + quote
		}
		escaped := false
		for i := end - 1; i >= from && p[i] == '\\'; i-- {
			escaped = !escaped
		}
		switch {
		case end == len(p):
			s.escaped = escaped
			s.keep(p)
			return nil
		case !escaped:
			s.report(p[:end])
			return p[end+1:]
		}
		from = end + 1
	}
}

func (s *Scanner[T]) literal(p []byte) []byte {
	for i, c := range p {
		if endsLiteral[c] {
			s.report(p[:i])
			return p[i:]
		}
	}
	s.keep(p)
	return nil
}

// keep holds a piece of a token that is wanted, up to the limit.
func (s *Scanner[T]) keep(p []byte) {
	if s.skipped == 0 && (s.wantsName || s.next != nil) {
		s.partial = append(s.partial, p[:min(len(p), s.limit-len(s.partial))]...)
	}
}

// report ends a token with its last piece.
func (s *Scanner[T]) report(p []byte) {
	if len(s.partial) > 0 {
		s.keep(p)
		p = s.partial
		s.partial = s.partial[:0]
	}
	value := Value{s.token, p[:min(len(p), s.limit)]}
	s.token = 0
	switch {
	case s.skipped > 0:
	case s.wantsName:
		in := s.open[len(s.open)-1].shape
		s.next = in.member(value.Raw)
		s.wantsName = false
		if s.next == nil && bytes.IndexByte(value.Raw, '\\') >= 0 {
			s.next = in.member([]byte(value.Text()))
		}
	default:
		if s.next != nil && s.next.visit != nil {
			s.next.visit(s.target, value)
		}
		s.advance()
	}
}
