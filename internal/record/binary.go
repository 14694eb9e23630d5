package record

import (
	"encoding/binary"
	"errors"
	"slices"
)

// AppendBinary appends the block in the form that the store's log keeps; see docs/architecture.md.
func (b *Block) AppendBinary(out []byte) []byte {
	out = slices.Grow(out, len(b.Resource)+len(b.Values.Data)+len(b.Detail.Data)+56*b.rows)
	out = binary.LittleEndian.AppendUint64(append(out, byte(b.Signal)), uint64(b.Process))
	out = binary.AppendUvarint(appendSized(out, b.Resource), uint64(b.rows))
	for _, column := range b.dictionaryColumns() {
		out = binary.AppendUvarint(out, uint64(len(column.Dict.Values)))
		for _, value := range column.Dict.Values {
			out = appendSized(out, value)
		}
	}
	for i := range b.rows {
		out = append(out, b.TraceID[i][:]...)
		out = binary.LittleEndian.AppendUint64(out, b.SpanID[i])
		out = binary.LittleEndian.AppendUint64(out, b.ParentID[i])
		out = binary.LittleEndian.AppendUint64(out, uint64(b.Start[i]))
		out = binary.LittleEndian.AppendUint64(out, uint64(b.End[i]))
		out = binary.AppendUvarint(out, uint64(b.Name.Index[i]))
		out = binary.AppendUvarint(out, uint64(b.Keys.Index[i]))
		out = binary.AppendUvarint(out, uint64(b.Envelope.Index[i]))
		out = binary.AppendUvarint(out, uint64(b.Values.Offsets[i+1]-b.Values.Offsets[i]))
		out = binary.AppendUvarint(out, uint64(b.Detail.Offsets[i+1]-b.Detail.Offsets[i]))
	}
	out = append(out, b.Values.Data[b.Values.Offsets[0]:b.Values.Offsets[b.rows]]...)
	return append(out, b.Detail.Data[b.Detail.Offsets[0]:b.Detail.Offsets[b.rows]]...)
}

const fixedRowBytes = 16 + 4*8

var errDamagedBlock = errors.New("a block of records is damaged")

// PeekBinary returns the signal and process of a block that AppendBinary wrote, without decoding it.
func PeekBinary(data []byte) (Signal, ProcessID, error) {
	if len(data) < 9 || int(data[0]) >= len(Signals) {
		return 0, 0, errDamagedBlock
	}
	return Signal(data[0]), ProcessID(binary.LittleEndian.Uint64(data[1:])), nil
}

// DecodeBinary reads what AppendBinary wrote. The block borrows from data.
func DecodeBinary(data []byte) (*Block, error) {
	b := &Block{}
	var err error
	b.Signal, b.Process, err = PeekBinary(data)
	if err != nil {
		return nil, err
	}
	d := binaryDecoder{rest: data[9:]}
	b.Resource = d.take(d.below(len(d.rest)))
	b.rows = d.below(len(d.rest)/fixedRowBytes + 1)
	for _, column := range b.dictionaryColumns() {
		column.Index = make([]int32, b.rows)
		column.Dict = &Dictionary{make([]string, d.below(len(d.rest)))}
		for i := range column.Dict.Values {
			column.Dict.Values[i] = string(d.take(d.below(len(d.rest))))
		}
	}
	b.TraceID = make([][16]byte, b.rows)
	b.SpanID, b.ParentID = make([]uint64, b.rows), make([]uint64, b.rows)
	b.Start, b.End = make([]int64, b.rows), make([]int64, b.rows)
	b.Values.Offsets = make([]uint32, b.rows+1)
	b.Detail.Offsets = make([]uint32, b.rows+1)
	valueBytes, detailBytes := 0, 0
	for i := range b.rows {
		fixed := d.take(fixedRowBytes)
		if d.broken {
			return nil, errDamagedBlock
		}
		b.TraceID[i] = [16]byte(fixed)
		b.SpanID[i] = binary.LittleEndian.Uint64(fixed[16:])
		b.ParentID[i] = binary.LittleEndian.Uint64(fixed[24:])
		b.Start[i] = int64(binary.LittleEndian.Uint64(fixed[32:]))
		b.End[i] = int64(binary.LittleEndian.Uint64(fixed[40:]))
		b.Name.Index[i] = int32(d.below(len(b.Name.Dict.Values)))
		b.Keys.Index[i] = int32(d.below(len(b.Keys.Dict.Values)))
		b.Envelope.Index[i] = int32(d.below(len(b.Envelope.Dict.Values)))
		valueBytes += d.below(len(d.rest))
		detailBytes += d.below(len(d.rest))
		b.Values.Offsets[i+1] = uint32(valueBytes)
		b.Detail.Offsets[i+1] = uint32(detailBytes)
	}
	b.Values.Data, b.Detail.Data = d.take(valueBytes), d.take(detailBytes)
	if d.broken || len(d.rest) > 0 {
		return nil, errDamagedBlock
	}
	return b, nil
}

type binaryDecoder struct {
	rest   []byte
	broken bool
}

// below reads a varint that must be under a limit.
func (d *binaryDecoder) below(limit int) int {
	value, n := binary.Uvarint(d.rest)
	if n <= 0 || value >= uint64(limit) {
		d.broken = true
		return 0
	}
	d.rest = d.rest[n:]
	return int(value)
}

func (d *binaryDecoder) take(size int) []byte {
	if size > len(d.rest) {
		d.broken = true
		return nil
	}
	taken := d.rest[:size:size]
	d.rest = d.rest[size:]
	return taken
}
