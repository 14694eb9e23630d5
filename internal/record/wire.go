package record

import (
	"encoding/binary"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// fieldReader walks a protobuf message. It is the hot loop of ingest, and so takes
// one-byte tags and lengths without a call.
type fieldReader struct {
	rest      []byte
	malformed bool

	number protowire.Number
	typ    protowire.Type
	scalar uint64 // a varint or fixed field's value
	bytes  []byte // a length-delimited field's value
	raw    []byte // the whole field, tag included
}

// next moves to the next field. After it returns false, broken tells damage from the end.
func (f *fieldReader) next() bool {
	b := f.rest
	if len(b) >= 2 && b[0] < 0x80 && b[0] >= 8 && b[1] < 0x80 && b[0]&7 == byte(protowire.BytesType) {
		end := 2 + int(b[1])
		if end > len(b) {
			f.malformed = true
			return false
		}
		f.number, f.typ = protowire.Number(b[0]>>3), protowire.BytesType
		f.bytes, f.raw, f.rest = b[2:end], b[:end], b[end:]
		return true
	}
	return len(b) > 0 && f.nextOfAnyKind()
}

func (f *fieldReader) nextOfAnyKind() bool {
	b := f.rest
	number := protowire.Number(b[0] >> 3)
	typ := protowire.Type(b[0] & 7)
	tagSize := 1
	if b[0] >= 0x80 || number == 0 {
		number, typ, tagSize = protowire.ConsumeTag(b)
	}
	size := -1
	if tagSize > 0 {
		switch value := b[tagSize:]; typ {
		case protowire.VarintType:
			f.scalar, size = protowire.ConsumeVarint(value)
		case protowire.Fixed64Type:
			if len(value) >= 8 {
				f.scalar, size = binary.LittleEndian.Uint64(value), 8
			}
		case protowire.Fixed32Type:
			if len(value) >= 4 {
				f.scalar, size = uint64(binary.LittleEndian.Uint32(value)), 4
			}
		case protowire.BytesType:
			f.bytes, size = protowire.ConsumeBytes(value)
		}
	}
	if size < 0 {
		f.malformed = true
		return false
	}
	f.number = number
	f.typ = typ
	f.raw = b[:tagSize+size]
	f.rest = b[tagSize+size:]
	return true
}

// delimited reports whether the field is the length-delimited one of that number.
func (f *fieldReader) delimited(number protowire.Number) bool {
	return f.number == number && f.typ == protowire.BytesType
}

// field returns the last length-delimited field of that number.
func field(message []byte, number protowire.Number) (value []byte) {
	for f := (fieldReader{rest: message}); f.next(); {
		if f.delimited(number) {
			value = f.bytes
		}
	}
	return value
}

// WireField is one field of a protobuf message. Its slices are the message's own.
type WireField struct {
	Number protowire.Number
	Type   protowire.Type
	// Whole includes the tag. Value is nil unless the field is length-delimited.
	Whole, Value []byte
}

// WireFields yields a message's fields. A malformed rest comes as field 0.
func WireFields(message []byte) iter.Seq[WireField] {
	return func(yield func(WireField) bool) {
		f := fieldReader{rest: message}
		for f.next() {
			each := WireField{Number: f.number, Type: f.typ, Whole: f.raw}
			if f.typ == protowire.BytesType {
				each.Value = f.bytes
			}
			if !yield(each) {
				return
			}
		}
		if f.malformed {
			yield(WireField{Whole: f.rest})
		}
	}
}

// AppendField appends a length-delimited protobuf field.
func AppendField[T string | []byte](b []byte, number protowire.Number, value T) []byte {
	return appendSized(protowire.AppendTag(b, number, protowire.BytesType), value)
}

func appendSized[T string | []byte](b []byte, value T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(value))), value...)
}

func appendVarintField(b []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), value)
}

func appendFixed64Field(b []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(b, number, protowire.Fixed64Type), value)
}

// cutSized splits off what appendSized wrote. Damaged input gives nil.
func cutSized(b []byte) (value, rest []byte) {
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return nil, nil
	}
	return b[n : n+int(size)], b[n+int(size):]
}
