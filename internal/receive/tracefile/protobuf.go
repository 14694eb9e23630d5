package tracefile

import (
	"bytes"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
)

// The three signals' requests have one shape: a request lists resources in
// field 1; each has its description in field 1, scopes in field 2 and a schema
// in field 3; and each scope likewise has a description, records and a schema.
const (
	firstField  = 1<<3 | byte(protowire.BytesType)
	secondField = 2<<3 | byte(protowire.BytesType)
)

// listFields leads from a request down to its records.
var listFields = []protowire.Number{1, 2, 2}

// startsRequest reports whether b could be the start of a protobuf request. It
// looks deep enough to tell one from text and from other protobuf files, such
// as tokenizers and graphs.
func startsRequest(b []byte) bool {
	resource, _, ok := enter(b, firstField)
	if !ok {
		return false
	}
	description, rest, described := enter(resource, firstField)
	if attribute, _, ok := enter(description, firstField); ok {
		_, afterKey, _ := enter(attribute, firstField)
		_, _, ok = enter(afterKey, secondField)
		return ok
	}
	if !described {
		rest = resource
	}
	scope, _, ok := enter(rest, secondField)
	if _, afterDescription, described := enter(scope, firstField); described {
		scope = afterDescription
	}
	_, _, hasRecord := enter(scope, secondField)
	return ok && hasRecord && len(description) == 0
}

// enter returns as much as b has of its first field, and the rest of b, if
// that field has the given tag.
func enter(b []byte, tag byte) (value, rest []byte, ok bool) {
	if len(b) == 0 || b[0] != tag {
		return nil, nil, false
	}
	size, n := protowire.ConsumeVarint(b[1:])
	if n < 0 {
		return nil, nil, false
	}
	b = b[1+n:]
	size = min(size, uint64(len(b)))
	return b[:size], b[size:], true
}

// signalOf tells which signal a protobuf request is, which it does not say
// itself, and checks it. Its first record gives the answer: spans and log
// records have times in fields where the others have none.
func signalOf(request []byte) (record.Signal, error) {
	// A record without times is tried as a metric first. Failing that it is a span if it has field 1, the trace id, and
	// otherwise a log record.
	signal, other := record.Metrics, record.Logs
	for f := range record.WireFields(firstRecord(request, listFields)) {
		isTime, isNumber := f.Type == protowire.Fixed64Type, f.Type == protowire.VarintType
		switch {
		case isTime && (f.Number == 7 || f.Number == 8), isNumber && f.Number == 6:
			return record.Traces, record.Check(record.Request{Signal: record.Traces, Proto: request})
		case isTime && (f.Number == 1 || f.Number == 11), isNumber && f.Number == 2:
			return record.Logs, record.Check(record.Request{Signal: record.Logs, Proto: request})
		case f.Number == 1:
			other = record.Traces
		}
	}
	err := record.Check(record.Request{Signal: signal, Proto: request})
	if err != nil && record.Check(record.Request{Signal: other, Proto: request}) == nil {
		return other, nil
	}
	return signal, err
}

func firstRecord(b []byte, path []protowire.Number) []byte {
	if len(path) == 0 {
		return b
	}
	for f := range record.WireFields(b) {
		if f.Number == path[0] {
			if found := firstRecord(f.Value, path[1:]); len(found) > 0 {
				return found
			}
		}
	}
	return nil
}

// split yields a request whole if it is within limit, and otherwise as several
// much smaller ones with the same records. Only a single record can exceed limit.
func split(request []byte, limit int) iter.Seq[[]byte] {
	if len(request) <= limit {
		return func(yield func([]byte) bool) { yield(request) }
	}
	return divide(request, listFields, limit/8)
}

// divide yields copies of a message, each with about size bytes of its list.
func divide(b []byte, path []protowire.Number, size int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if len(b) <= size || len(path) == 0 {
			yield(b)
			return
		}
		var shared []byte
		for f := range record.WireFields(b) {
			if f.Number != path[0] {
				shared = append(shared, f.Whole...)
			}
		}
		part := bytes.Clone(shared)
		for f := range record.WireFields(b) {
			if f.Number != path[0] {
				continue
			}
			for element := range divide(f.Value, path[1:], size) {
				if len(part) > len(shared) && len(part)-len(shared)+len(element) > size {
					if !yield(part) {
						return
					}
					part = bytes.Clone(shared)
				}
				part = record.AppendField(part, f.Number, element)
			}
		}
		yield(part)
	}
}
