package otlpjson

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// number reads a number, boolean or enum, quoted or bare, as its bits on the wire.
func (t *transcoder) number(f *field) uint64 {
	var text []byte
	quoted := t.peek() == '"'
	start := t.pos
	if quoted {
		text = t.str()
	} else {
		text = t.word()
	}
	bits, ok := parseNumber(f.kind, text)
	switch {
	case ok:
	case f.enum != nil && quoted:
		return enumNumber(f.enum, string(text))
	case !quoted && t.pos == len(t.text):
		t.unexpected("the rest of " + f.name)
	default:
		t.fail(start, fmt.Errorf("%s is %.40q, which is not a valid %s", f.name, text, f.kind))
	}
	return bits
}

func parseNumber(kind protoreflect.Kind, text []byte) (bits uint64, ok bool) {
	switch kind {
	case protoreflect.BoolKind:
		return protowire.EncodeBool(string(text) == "true"), string(text) == "true" || string(text) == "false"
	case protoreflect.DoubleKind:
		x, err := strconv.ParseFloat(string(text), 64)
		return math.Float64bits(x), err == nil || errors.Is(err, strconv.ErrRange)
	}
	text, negative := bytes.CutPrefix(text, []byte("-"))
	magnitude, ok := parseMagnitude(text)
	limit, signed := uint64(math.MaxUint64), true
	switch kind {
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		limit = math.MaxInt64
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.EnumKind:
		limit = math.MaxInt32
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		limit, signed = math.MaxUint32, false
	default:
		signed = false
	}
	bits = magnitude
	if negative && magnitude > 0 {
		bits, ok = -magnitude, ok && signed
		magnitude--
	}
	if kind == protoreflect.Sint32Kind {
		bits = protowire.EncodeZigZag(int64(bits))
	}
	return bits, ok && magnitude <= limit
}

// parseMagnitude reads a whole number, also one spelt 2.0 or 1.7e18, exactly.
func parseMagnitude(text []byte) (n uint64, ok bool) {
	const safeDigits = 19 // that always fit in 64 bits
	plain := 0 < len(text) && len(text) <= safeDigits
	for i := 0; plain && i < len(text); i++ {
		digit := text[i] - '0'
		n, plain = n*10+uint64(digit), digit <= 9
	}
	if plain {
		return n, true
	}
	// Exact arithmetic is slow on long texts and wild exponents, so those go first.
	rough, err := strconv.ParseFloat(string(text), 64)
	if err != nil || len(text) > 64 || !(rough >= 1 && rough <= 1<<64) {
		return 0, err == nil && rough == 0
	}
	exact, ok := new(big.Rat).SetString(string(text))
	if !ok || !exact.IsInt() || !exact.Num().IsUint64() {
		return 0, false
	}
	return exact.Num().Uint64(), true
}

// enumNumber finds a name, whole or without its type's prefix. An unknown name
// is ignored, as an unknown field is.
func enumNumber(values protoreflect.EnumValueDescriptors, name string) uint64 {
	if v := values.ByName(protoreflect.Name(name)); v != nil {
		return uint64(v.Number())
	}
	suffix := "_" + strings.ToUpper(name)
	for i := range values.Len() {
		if v := values.Get(i); strings.HasSuffix("_"+string(v.Name()), suffix) {
			return uint64(v.Number())
		}
	}
	return 0
}

// appendBytes decodes a string of base64, or for an id, of hex if it is that.
func (t *transcoder) appendBytes(f *field) {
	start := t.pos
	text := t.str()
	if f.isID {
		if out, err := hex.AppendDecode(t.out, bytes.TrimPrefix(text, []byte("0x"))); err == nil {
			t.out = out
			return
		}
	}
	alphabet := base64.RawStdEncoding
	if bytes.ContainsAny(text, "-_") {
		alphabet = base64.RawURLEncoding
	}
	out, err := alphabet.AppendDecode(t.out, bytes.TrimRight(text, "="))
	size := len(out) - len(t.out)
	switch {
	// Damaged hex is often valid base64, but never of an id's length.
	case f.isID && (err != nil || size != 8 && size != 16):
		t.fail(start, fmt.Errorf("%s is %.40q, which is not an id in hex or base64", f.name, text))
	case err != nil:
		t.fail(start, fmt.Errorf("%s is not base64", f.name))
	default:
		t.out = out
	}
}
