package record

import (
	"iter"

	logspb "go.opentelemetry.io/proto/otlp/logs/v1"

	"google.golang.org/protobuf/encoding/protowire"
)

// Fields of Span, Status, Event and InstrumentationScope.
const (
	fieldSpanKind        = 6
	fieldSpanEvents      = 11
	fieldSpanLinks       = 13
	fieldSpanStatus      = 15
	fieldStatusMessage   = 2
	fieldStatusCode      = 3
	fieldEventTime       = 1
	fieldEventName       = 2
	fieldEventAttributes = 3
	fieldScope           = 1
	fieldScopeName       = 1
	fieldLogBody         = 5
)

// SpanKind is OTLP's span kind.
type SpanKind uint8

// The kinds of span.
const (
	KindUnspecified SpanKind = iota
	KindInternal
	KindServer
	KindClient
	KindProducer
	KindConsumer
)

// StatusCode is OTLP's status of a span.
type StatusCode uint8

// The statuses of a span.
const (
	StatusUnset StatusCode = iota
	StatusOK
	StatusError
)

// String returns "ok", "error" or "unset".
func (c StatusCode) String() string {
	switch c {
	case StatusOK:
		return "ok"
	case StatusError:
		return "error"
	}
	return "unset"
}

// SpanDetail is the part of a span's Detail that analyses read. It borrows from the block.
type SpanDetail struct {
	Kind    SpanKind
	Status  StatusCode
	Message []byte // of the status
	// HasEvents saves a call of Events.
	HasEvents bool

	raw []byte
}

// ReadSpanDetail reads one row of a span block's Detail column.
func ReadSpanDetail(detail []byte) SpanDetail {
	d := SpanDetail{raw: detail}
	for f := (fieldReader{rest: detail}); f.next(); {
		switch {
		case f.number == fieldSpanKind && f.typ == protowire.VarintType:
			d.Kind = SpanKind(f.scalar)
		case f.delimited(fieldSpanEvents):
			d.HasEvents = true
		case f.delimited(fieldSpanStatus):
			d.Status = StatusCode(scalar(f.bytes, fieldStatusCode))
			d.Message = field(f.bytes, fieldStatusMessage)
		}
	}
	return d
}

// Event is an event of a span. It borrows from the block.
type Event struct {
	Name     []byte
	UnixNano int64

	raw []byte
}

// Events yields the span's events.
func (d SpanDetail) Events() iter.Seq[Event] {
	return func(yield func(Event) bool) {
		for f := (fieldReader{rest: d.raw}); f.next(); {
			if f.delimited(fieldSpanEvents) && !yield(Event{field(f.bytes, fieldEventName), int64(scalar(f.bytes, fieldEventTime)), f.bytes}) {
				return
			}
		}
	}
}

// Attributes yields the event's attributes.
func (e Event) Attributes() iter.Seq2[string, Value] {
	return eachKeyValue(e.raw, fieldEventAttributes)
}

// LogBody reads the body from one row of a log block's Detail column.
func LogBody(detail []byte) Value {
	if body := field(detail, fieldLogBody); body != nil {
		return valueOf(body)
	}
	return Value{}
}

// LogSeverity reads the severity from one row of a log block's Detail column.
// The number is 0 if there is none. The text is the producer's, else the number's name.
func LogSeverity(detail []byte) (number int, text string) {
	const fieldSeverityNumber, fieldSeverityText = 2, 3
	number = int(int32(scalar(detail, fieldSeverityNumber)))
	text = string(field(detail, fieldSeverityText))
	if name, known := logspb.SeverityNumber_name[int32(number)]; text == "" && number != 0 && known {
		text = name[len("SEVERITY_NUMBER_"):]
	}
	return number, text
}

// ScopeName reads the instrumentation scope's name from one row of an Envelope column.
func ScopeName(envelope string) string {
	return string(field(field(field([]byte(envelope), envelopeScopeGroup), fieldScope), fieldScopeName))
}

// scalar returns the last numeric field of that number.
func scalar(message []byte, number protowire.Number) (value uint64) {
	for f := (fieldReader{rest: message}); f.next(); {
		if f.number == number && f.typ != protowire.BytesType {
			value = f.scalar
		}
	}
	return value
}
