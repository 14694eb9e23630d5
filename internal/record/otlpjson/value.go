package otlpjson

import (
	"bytes"
	"iter"
	"strconv"
	"strings"
)

// Value is a JSON value that is read on demand, with ToProto's leniency, for
// the formats that are not OTLP. Its text must have passed ValueLen. The zero
// Value is one that is absent, and like null reads as zero or empty.
type Value struct {
	Raw    []byte
	Offset int // of Raw in the document
}

// Exists reports whether v is present, if only as null.
func (v Value) Exists() bool { return len(v.Raw) > 0 }

// IsNull reports whether v is null or absent.
func (v Value) IsNull() bool { return !v.Exists() || v.Raw[0] == 'n' }

// IsObject reports whether v is an object.
func (v Value) IsObject() bool { return v.Exists() && v.Raw[0] == '{' }

// IsArray reports whether v is an array.
func (v Value) IsArray() bool { return v.Exists() && v.Raw[0] == '[' }

// IsString reports whether v is a string.
func (v Value) IsString() bool { return v.Exists() && v.Raw[0] == '"' }

// Text returns a string's content as valid UTF-8, or any other value as written.
func (v Value) Text() string {
	switch {
	case v.IsNull():
		return ""
	case v.IsString():
		s := scanner{text: v.Raw}
		return strings.ToValidUTF8(string(s.str()), "\uFFFD")
	}
	return string(v.Raw)
}

// Bytes returns a string's content, which is borrowed unless it has escapes, and nil for any other value.
func (v Value) Bytes() []byte {
	if !v.IsString() {
		return nil
	}
	if bytes.IndexByte(v.Raw, '\\') < 0 {
		return v.Raw[1 : len(v.Raw)-1]
	}
	s := scanner{text: v.Raw}
	return s.str()
}

// Float returns v if it is a bare number, NaN or an infinity.
func (v Value) Float() (x float64, ok bool) {
	if v.IsNull() || strings.IndexByte(`"{[tf`, v.Raw[0]) >= 0 {
		return 0, false
	}
	x, _ = strconv.ParseFloat(string(v.Raw), 64) // out of range gives an infinity
	return x, true
}

// Members yields an object's keys and values, and nothing for any other value.
func (v Value) Members() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		s := scanner{text: v.Raw}
		for ok := v.IsObject() && s.enter('{', '}'); ok; ok = s.next('}') {
			key := s.key()
			if s.scratch != nil {
				key = bytes.Clone(key)
			}
			if !yield(key, s.value(v.Offset)) {
				return
			}
		}
	}
}

// Elements yields an array's values, and nothing for any other value.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		s := scanner{text: v.Raw}
		for ok := v.IsArray() && s.enter('[', ']'); ok; ok = s.next(']') {
			if !yield(s.value(v.Offset)) {
				return
			}
		}
	}
}

// value passes one value of text that is known to be valid, so that an object
// or array needs only its brackets counted.
func (s *scanner) value(base int) Value {
	first := s.peek()
	start := s.pos
	if first != '{' && first != '[' {
		s.skip()
		return Value{s.text[start:s.pos], base + start}
	}
	text, i := s.text, start
	for depth := 0; i < len(text) && (depth > 0 || i == start); i++ {
		switch text[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		}
	}
	s.pos = min(i, len(text))
	return Value{text[start:s.pos], base + start}
}
