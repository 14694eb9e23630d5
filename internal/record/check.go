package record

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"unicode/utf8"

	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// schema is an OTLP message's descriptor as a table, indexed by field number.
type schema struct {
	name   string
	fields []fieldSchema
}

type fieldSchema struct {
	name     string // empty for a number that OTLP does not use
	typ      protowire.Type
	text     bool
	repeated bool
	// explicit marks a field whose zero differs from its absence.
	explicit bool
	message  *schema
}

// newMessage returns an empty request of a signal. The Data messages have the
// wire form of the export requests, and do not depend on gRPC.
func newMessage(signal Signal) proto.Message {
	return [...]proto.Message{&tracepb.TracesData{}, &metricspb.MetricsData{}, &logspb.LogsData{}}[signal]
}

var requestSchemas = func() (schemas [len(Signals)]*schema) {
	known := map[protoreflect.FullName]*schema{}
	for _, signal := range Signals {
		schemas[signal] = schemaOf(newMessage(signal).ProtoReflect().Descriptor(), known)
	}
	return schemas
}()

func schemaOf(message protoreflect.MessageDescriptor, known map[protoreflect.FullName]*schema) *schema {
	if s := known[message.FullName()]; s != nil {
		return s
	}
	s := &schema{name: string(message.Name())}
	known[message.FullName()] = s
	for i := range message.Fields().Len() {
		described := message.Fields().Get(i)
		f := fieldSchema{name: string(described.Name()), repeated: described.IsList(), explicit: described.ContainingOneof() != nil}
		switch described.Kind() {
		case protoreflect.MessageKind:
			f.typ, f.message = protowire.BytesType, schemaOf(described.Message(), known)
		case protoreflect.StringKind:
			f.typ, f.text = protowire.BytesType, true
		case protoreflect.BytesKind:
			f.typ = protowire.BytesType
		case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
			f.typ = protowire.Fixed64Type
		case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
			f.typ = protowire.Fixed32Type
		default:
			f.typ = protowire.VarintType
		}
		for len(s.fields) <= int(described.Number()) {
			s.fields = append(s.fields, fieldSchema{})
		}
		s.fields[described.Number()] = f
	}
	return s
}

var unknownField fieldSchema

func (s *schema) field(number protowire.Number) *fieldSchema {
	if int(number) < len(s.fields) {
		return &s.fields[number]
	}
	return &unknownField
}

var errInvalidText = errors.New("text is not UTF-8")

// Check reports whether a request has the structure of its signal: every known
// field has its wire type, and nothing nests deeper than MaxDepth. Invalid
// UTF-8 passes, since it is mended and not refused.
func Check(request Request) error {
	_, err := requestSchemas[request.Signal].mend(request.Proto, 0)
	return err
}

// check validates a message that lies depth levels inside a request.
func (s *schema) check(message []byte, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	f := fieldReader{rest: message}
	for f.next() {
		if err := s.checkField(&f, depth); err != nil {
			return err
		}
	}
	return s.ended(&f)
}

func (s *schema) checkField(f *fieldReader, depth int) error {
	switch known := s.field(f.number); {
	case known.name == "":
		return nil
	case f.typ != known.typ:
		if known.repeated && f.typ == protowire.BytesType { // packed numbers
			return nil
		}
		return fmt.Errorf("%w: %s.%s has the wrong wire type", ErrMalformed, s.name, known.name)
	case known.text && !utf8.Valid(f.bytes):
		return errInvalidText
	case known.message != nil:
		return known.message.check(f.bytes, depth+1)
	}
	return nil
}

func (s *schema) ended(f *fieldReader) error {
	if f.malformed {
		return fmt.Errorf("%w: a %s message is cut off or garbled", ErrMalformed, s.name)
	}
	return nil
}

// mend returns the message with invalid UTF-8 replaced, which is the message itself if it has none.
func (s *schema) mend(message []byte, depth int) ([]byte, error) {
	if err := s.check(message, depth); !errors.Is(err, errInvalidText) {
		return message, err
	}
	mended := make([]byte, 0, len(message)+utf8.UTFMax)
	f := fieldReader{rest: message}
	for f.next() {
		err := s.checkField(&f, depth)
		switch known := s.field(f.number); {
		case err == nil:
			mended = append(mended, f.raw...)
		case !errors.Is(err, errInvalidText):
			return nil, err
		case known.text:
			mended = AppendField(mended, f.number, bytes.ToValidUTF8(f.bytes, []byte("\uFFFD")))
		default:
			inner, err := known.message.mend(f.bytes, depth+1)
			if err != nil {
				return nil, err
			}
			mended = AppendField(mended, f.number, inner)
		}
	}
	return mended, s.ended(&f)
}

// appendCanonical appends a checked message with its fields in order, and
// without those that say nothing. Points and log records are told apart by
// their bytes, which must then not depend on who encoded them.
func (s *schema) appendCanonical(b, message []byte) []byte {
	var present uint64 // OTLP's field numbers are below 64.
	var unknown []byte
	for f := (fieldReader{rest: message}); f.next(); {
		if s.field(f.number).name == "" {
			unknown = append(unknown, f.raw...)
		} else {
			present |= 1 << f.number
		}
	}
	for ; present != 0; present &= present - 1 {
		number := protowire.Number(bits.TrailingZeros64(present))
		known := s.field(number)
		for f := (fieldReader{rest: message}); f.next(); {
			if f.number != number {
				continue
			}
			if known.message != nil {
				f.bytes = known.message.appendCanonical(nil, f.bytes)
			}
			switch keepZero := known.repeated || known.explicit; {
			case f.typ == protowire.BytesType && (keepZero || len(f.bytes) > 0):
				b = AppendField(b, number, f.bytes)
			case f.typ != protowire.BytesType && (keepZero || f.scalar != 0):
				b = append(b, f.raw...)
			}
		}
	}
	return append(b, unknown...)
}
