package record

import (
	"encoding/binary"
	"iter"
	"unicode/utf8"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A record's attributes are packed in two parts. Keys lists each one's name
// and Kind; it is the same for most spans of a name, so a dictionary stores it
// once. Values has the bare values in that order.

// AnyValue's fields.
const (
	anyString = 1
	anyBool   = 2
	anyInt    = 3
	anyDouble = 4
)

var anyValueSchema = schemaOf((&commonpb.AnyValue{}).ProtoReflect().Descriptor(), map[protoreflect.FullName]*schema{})

// attribute packs one KeyValue message into the open row. Its key's text is checked later, once for each set of keys.
func (s *Splitter) attribute(keyValue *schema, message []byte, depth int) error {
	key, value, ok := cutShortKeyValue(message)
	if !ok {
		f := fieldReader{rest: message}
		for f.next() {
			switch {
			case f.delimited(fieldKey):
				key = f.bytes
			case f.delimited(fieldValue):
				value = f.bytes
			default:
				if err := keyValue.checkField(&f, depth); err != nil {
					return err
				}
			}
		}
		if err := keyValue.ended(&f); err != nil {
			return err
		}
	}
	if isCommandLine(key) {
		return nil
	}
	v := valueOf(value)
	if v.kind == String && !utf8.Valid(v.bytes) {
		return errInvalidText
	}
	if v.kind == Composite {
		if err := anyValueSchema.check(value, depth+1); err != nil {
			return err
		}
		if s.signal != Traces {
			v.bytes = anyValueSchema.appendCanonical(nil, value)
		}
	}
	s.keys = AppendKey(s.keys, key, v.kind)
	s.block.Values.Data = v.pack(s.block.Values.Data)
	return nil
}

// cutShortKeyValue is the fast path for the usual KeyValue message: a key and then a value, each under 128 bytes.
func cutShortKeyValue(message []byte) (key, value []byte, ok bool) {
	const keyTag, valueTag = fieldKey<<3 | byte(protowire.BytesType), fieldValue<<3 | byte(protowire.BytesType)
	if len(message) < 4 || message[0] != keyTag {
		return nil, nil, false
	}
	at := 2 + int(message[1])
	if at+2 > len(message) || message[at] != valueTag || message[1]|message[at+1] >= 0x80 || at+2+int(message[at+1]) != len(message) {
		return nil, nil, false
	}
	return message[2:at], message[at+2:], true
}

func validKeys(keys []byte) bool {
	for len(keys) > 0 {
		key, rest := cutSized(keys)
		if !utf8.Valid(key) {
			return false
		}
		keys = rest[1:]
	}
	return true
}

// valueOf reads an AnyValue message.
func valueOf(message []byte) Value {
	// Integers are the commonest.
	if len(message) > 1 && message[0] == anyInt<<3|byte(protowire.VarintType) {
		if bits, size := binary.Uvarint(message[1:]); size == len(message)-1 {
			return Value{kind: Int, bits: bits}
		}
	}
	if f := (fieldReader{rest: message}); f.next() && len(f.rest) == 0 {
		switch {
		case f.delimited(anyString):
			return Value{kind: String, bytes: f.bytes}
		case f.number == anyInt && f.typ == protowire.VarintType:
			return Value{kind: Int, bits: f.scalar}
		case f.number == anyDouble && f.typ == protowire.Fixed64Type:
			return Value{kind: Double, bits: f.scalar}
		case f.number == anyBool && f.typ == protowire.VarintType:
			return Value{kind: Bool, bits: min(f.scalar, 1)}
		}
	}
	return Value{kind: Composite, bytes: message}
}

// appendProto appends the value as an AnyValue message.
func (v Value) appendProto(b []byte) []byte {
	switch v.kind {
	case String:
		return AppendField(b, anyString, v.bytes)
	case Int:
		return appendVarintField(b, anyInt, v.bits)
	case Double:
		return appendFixed64Field(b, anyDouble, v.bits)
	case Bool:
		return appendVarintField(b, anyBool, v.bits)
	}
	return append(b, v.bytes...)
}

func (v Value) pack(b []byte) []byte {
	switch v.kind {
	case Int, Bool:
		return binary.AppendUvarint(b, protowire.EncodeZigZag(int64(v.bits)))
	case Double:
		return binary.LittleEndian.AppendUint64(b, v.bits)
	}
	return appendSized(b, v.bytes)
}

// unpack reads one value into v and returns what follows. Damage makes v Absent.
func (v *Value) unpack(kind Kind, b []byte) []byte {
	v.kind = kind
	if kind == Double {
		if len(b) >= 8 {
			v.bits = binary.LittleEndian.Uint64(b)
			return b[8:]
		}
	} else if x, n := binary.Uvarint(b); n > 0 {
		if kind == Int || kind == Bool {
			v.bits = uint64(protowire.DecodeZigZag(x))
			return b[n:]
		}
		if x <= uint64(len(b)-n) {
			v.bytes = b[n : n+int(x)]
			return b[n+int(x):]
		}
	}
	v.kind = Absent
	return nil
}

// EachKey yields the names and kinds in one row of a Keys column.
func EachKey(keys string) iter.Seq2[string, Kind] {
	return func(yield func(string, Kind) bool) {
		for rest := []byte(keys); len(rest) > 0; rest = rest[1:] {
			var key []byte
			key, rest = cutSized(rest)
			if len(rest) == 0 || !yield(string(key), Kind(rest[0])) {
				return
			}
		}
	}
}

// Unpack yields the attributes in one row of the Keys and Values columns.
func Unpack(keys string, values []byte) iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		rest := values
		for key, kind := range EachKey(keys) {
			var v Value
			rest = v.unpack(kind, rest)
			if !yield(key, v) {
				return
			}
		}
	}
}

// Attributes yields every attribute of record i. To read a few from many records, use a Picker.
func (b *Block) Attributes(i int) iter.Seq2[string, Value] {
	return Unpack(b.Keys.At(i), b.Values.At(i))
}

// eachKeyValue yields the attributes that a message has under a field number.
func eachKeyValue(message []byte, number protowire.Number) iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for f := (fieldReader{rest: message}); f.next(); {
			if f.delimited(number) && !yield(string(field(f.bytes, fieldKey)), valueOf(field(f.bytes, fieldValue))) {
				return
			}
		}
	}
}
