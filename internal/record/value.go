package record

import (
	"encoding/base64"
	"encoding/json"
	"iter"
	"math"
	"strconv"
	"strings"
)

// Kind is the type of an attribute's value. The values are stored on disk.
type Kind uint8

// The kinds of value.
const (
	Absent Kind = iota
	String
	Int
	Double
	Bool
	// Composite is an array, a map, bytes or an empty value.
	Composite
)

// Value is an attribute's value. It borrows from its block; the zero value is Absent.
type Value struct {
	kind  Kind
	bits  uint64
	bytes []byte
}

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// Present reports whether there is a value.
func (v Value) Present() bool { return v.kind != Absent }

// Int returns the value if it is a whole number, however it was typed:
// environment variables and some exporters make strings of numbers.
func (v Value) Int() (int64, bool) {
	switch v.kind {
	case Int:
		return int64(v.bits), true
	case String:
		if n, err := strconv.ParseInt(string(v.bytes), 10, 64); err == nil {
			return n, true
		}
	}
	f, ok := v.Float()
	if !ok || f != math.Trunc(f) || math.Abs(f) > 1<<53 {
		return 0, false
	}
	return int64(f), true
}

// Float returns the value if it is a finite number, however it was typed.
func (v Value) Float() (float64, bool) {
	var f float64
	switch v.kind {
	case Int:
		return float64(int64(v.bits)), true
	case Double:
		f = math.Float64frombits(v.bits)
	case String:
		var err error
		f, err = strconv.ParseFloat(strings.TrimSpace(string(v.bytes)), 64)
		if err != nil {
			return 0, false
		}
	default:
		return 0, false
	}
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, false
	}
	return f, true
}

// True reports whether the value is true, a number other than zero, or the word "true".
func (v Value) True() bool {
	switch v.kind {
	case Bool, Int:
		return v.bits != 0
	case String:
		return strings.EqualFold(string(v.bytes), "true")
	}
	return false
}

// Bytes returns a String's text without copying it, and nil for other kinds.
func (v Value) Bytes() []byte {
	if v.kind != String {
		return nil
	}
	return v.bytes
}

// Text returns any value as text, a Composite as JSON, and "" if there is none.
func (v Value) Text() string {
	switch v.kind {
	case String:
		return string(v.bytes)
	case Int:
		return strconv.FormatInt(int64(v.bits), 10)
	}
	switch plain := v.Plain().(type) {
	case nil:
		return ""
	case string:
		return plain
	default:
		text, _ := json.Marshal(plain) // Plain returns only what JSON can hold.
		return string(text)
	}
}

// AnyValue's composite fields, each of which but bytes has its items in field 1.
const (
	anyArray  = 5
	anyMap    = 6
	anyBytes  = 7
	fieldItem = 1
)

// Items yields the elements of an array, and nothing for another value.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if v.kind != Composite {
			return
		}
		for f := (fieldReader{rest: field(v.bytes, anyArray)}); f.next(); {
			if f.delimited(fieldItem) && !yield(valueOf(f.bytes)) {
				return
			}
		}
	}
}

// Plain returns the value in types that JSON can hold: NaN and the infinities
// become their names, and bytes become base64.
func (v Value) Plain() any {
	switch v.kind {
	case String:
		return string(v.bytes)
	case Int:
		return int64(v.bits)
	case Bool:
		return v.bits != 0
	case Double:
		return PlainFloat(math.Float64frombits(v.bits))
	}
	for f := (fieldReader{rest: v.bytes}); v.kind == Composite && f.next(); {
		switch {
		case f.delimited(anyArray):
			items := []any{}
			for item := range v.Items() {
				items = append(items, item.Plain())
			}
			return items
		case f.delimited(anyMap):
			return PlainMap(eachKeyValue(f.bytes, fieldItem))
		case f.delimited(anyBytes):
			return base64.StdEncoding.EncodeToString(f.bytes)
		}
	}
	return nil
}

// PlainFloat returns f, or its name if JSON has no number for it.
func PlainFloat(f float64) any {
	switch {
	case math.IsNaN(f):
		return "NaN"
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	}
	return f
}

// PlainMap collects attributes in types that JSON can hold.
func PlainMap(attributes iter.Seq2[string, Value]) map[string]any {
	plain := map[string]any{}
	for key, value := range attributes {
		plain[key] = value.Plain()
	}
	return plain
}

// Widen converts a float32 by way of its shortest text, so that 0.1 does not become 0.10000000149.
func Widen(narrow float32) float64 {
	wide, _ := strconv.ParseFloat(strconv.FormatFloat(float64(narrow), 'g', -1, 32), 64) // It was just written.
	return wide
}
