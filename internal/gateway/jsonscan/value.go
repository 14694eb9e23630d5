package jsonscan

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"
)

// Kind is a kind of JSON value.
type Kind uint8

// The kinds. A Literal is a number, true, false or null.
const (
	Literal Kind = iota + 1
	String
	Object
	Array
)

// A Value is valid until the function that was given it returns.
type Value struct {
	Kind Kind
	// Raw is a literal, a string without its quotes and with its escapes, or
	// the text of a container whose path ends in *. It may have been cut.
	Raw []byte
}

// Is reports whether the value is a string or a literal that is written so.
func (v Value) Is(raw string) bool { return string(v.Raw) == raw }

// HasText reports whether the value is a string that is not empty.
func (v Value) HasText() bool { return v.Kind == String && len(v.Raw) > 0 }

// Text returns a string as valid UTF-8, and "" for other values.
func (v Value) Text() (text string) {
	if v.Kind != String {
		return ""
	}
	if bytes.IndexByte(v.Raw, '\\') < 0 {
		return strings.ToValidUTF8(string(v.Raw), "\uFFFD")
	}
	// The cut may have fallen within an escape.
	for end := len(v.Raw); end >= 0 && end > len(v.Raw)-len(`\u0000`); end-- {
		if json.Unmarshal([]byte(`"`+string(v.Raw[:end])+`"`), &text) == nil {
			break
		}
	}
	return text
}

// Float returns a finite number.
func (v Value) Float() (_ float64, ok bool) {
	if v.Kind != Literal || v.Is("null") {
		return 0, false
	}
	f, err := strconv.ParseFloat(string(v.Raw), 64)
	return f, err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
}

// Int returns a whole number, which may be written as 3.0.
func (v Value) Int() (_ int, ok bool) {
	if v.Kind != Literal || v.Is("null") {
		return 0, false
	}
	if n, err := strconv.Atoi(string(v.Raw)); err == nil {
		return n, true
	}
	if f, ok := v.Float(); ok && f == math.Trunc(f) && math.Abs(f) <= math.MaxInt32 {
		return int(f), true
	}
	return 0, false
}
