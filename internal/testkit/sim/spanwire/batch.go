// Package spanwire writes a simulator's spans straight in OTLP's wire form,
// which is some ten times quicker than building messages.
package spanwire

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// Batch is one resource's spans. Times are seconds from recordtest.Epoch, and field numbers are those of trace.proto.
type Batch struct {
	resource, spans, span, scratch, request []byte
	count                                   int
}

// NewBatch takes the resource's attributes as keys and values in turn.
func NewBatch(attributes ...string) *Batch {
	b := &Batch{}
	for i := 0; i < len(attributes); i += 2 {
		b.resource = appendText(b.resource, 1, attributes[i], attributes[i+1])
	}
	return b
}

var epochUnixNano = recordtest.Epoch.UnixNano()

func appendInstant(to []byte, field protowire.Number, seconds float64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(to, field, protowire.Fixed64Type), uint64(epochUnixNano+int64(seconds*1e9)))
}

// appendHeader begins a field that holds so many bytes.
func appendHeader(to []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(to, field, protowire.BytesType), uint64(size))
}

func fieldSize(size int) int { return 1 + protowire.SizeBytes(size) }

// appendKey begins a KeyValue whose AnyValue has that size.
func appendKey(to []byte, field protowire.Number, key string, size int) []byte {
	to = appendHeader(to, field, fieldSize(len(key))+fieldSize(size))
	to = record.AppendField(to, 1, key)
	return appendHeader(to, 2, size)
}

func appendText(to []byte, field protowire.Number, key, value string) []byte {
	return record.AppendField(appendKey(to, field, key, fieldSize(len(value))), 1, value)
}

// Begin starts a span, which End finishes. A parent of zero means none.
func (b *Batch) Begin(trace, span, parent uint64, name string, kind record.SpanKind, start, end float64) {
	// The first half of the trace's id is a hash of the second, so that ids which count up look random.
	s := appendHeader(b.span[:0], 1, 16)
	s = binary.LittleEndian.AppendUint64(s, trace*0x9e3779b97f4a7c15)
	s = binary.BigEndian.AppendUint64(s, trace)
	s = binary.BigEndian.AppendUint64(appendHeader(s, 2, 8), span)
	if parent != 0 {
		s = binary.BigEndian.AppendUint64(appendHeader(s, 4, 8), parent)
	}
	s = append(protowire.AppendTag(record.AppendField(s, 5, name), 6, protowire.VarintType), byte(kind))
	b.span = appendInstant(appendInstant(s, 7, start), 8, end)
}

const spanAttributes = 9

// Text adds an attribute to the span.
func (b *Batch) Text(key, value string) { b.span = appendText(b.span, spanAttributes, key, value) }

// Integer adds an attribute to the span.
func (b *Batch) Integer(key string, value int) {
	b.span = appendKey(b.span, spanAttributes, key, 1+protowire.SizeVarint(uint64(value)))
	b.span = protowire.AppendVarint(protowire.AppendTag(b.span, 3, protowire.VarintType), uint64(value))
}

// Float adds an attribute to the span.
func (b *Batch) Float(key string, value float64) {
	b.span = appendKey(b.span, spanAttributes, key, 1+8)
	b.span = protowire.AppendFixed64(protowire.AppendTag(b.span, 4, protowire.Fixed64Type), math.Float64bits(value))
}

// Event adds an event, which may have one attribute, given as a key and a value.
func (b *Batch) Event(name string, at float64, attribute ...string) {
	b.scratch = record.AppendField(appendInstant(b.scratch[:0], 1, at), 2, name)
	if len(attribute) == 2 {
		b.scratch = appendText(b.scratch, 3, attribute[0], attribute[1])
	}
	b.span = record.AppendField(b.span, 11, b.scratch)
}

// Fail sets the span's status to an error.
func (b *Batch) Fail(message string) {
	b.scratch = append(protowire.AppendTag(record.AppendField(b.scratch[:0], 2, message), 3, protowire.VarintType), byte(record.StatusError))
	b.span = record.AppendField(b.span, 15, b.scratch)
}

// End adds the span to the batch.
func (b *Batch) End() {
	b.spans = record.AppendField(b.spans, 2, b.span)
	b.count++
}

// Take returns the batch as a request, which is valid until the next call, and empties it.
func (b *Batch) Take() record.Request {
	b.request = appendHeader(b.request[:0], 1, fieldSize(len(b.resource))+fieldSize(len(b.spans)))
	b.request = record.AppendField(record.AppendField(b.request, 1, b.resource), 2, b.spans)
	b.spans, b.count = b.spans[:0], 0
	return record.Request{Signal: record.Traces, Proto: b.request}
}

// Len is the number of spans since the last Take.
func (b *Batch) Len() int { return b.count }
