package otlpjson

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steplens/steplens/internal/record"
)

// FromProto returns the request as OTLP JSON on one line, without a newline.
// Every value that OTLP defines is kept, NaN, -0 and empty values included.
// The Collector's pdata would drop a -0 where zero is the default, as in a summary's sum.
// Invalid UTF-8 is replaced, and unknown fields, which have no name, are left out.
func FromProto(request record.Request) ([]byte, error) {
	p := printer{out: make([]byte, 0, 3*len(request.Proto))}
	if err := p.message(requests()[request.Signal], request.Proto, 0); err != nil {
		return nil, fmt.Errorf("write %s as JSON: %w", request.Signal, err)
	}
	return p.out, nil
}

type printer struct {
	out   []byte
	stack []value // the values of each message being printed
}

// value is one occurrence of a field on the wire.
type value struct {
	field *field
	bits  uint64
	bytes []byte
}

func (p *printer) message(m *message, wire []byte, depth int) error {
	if depth > record.MaxDepth {
		return record.ErrTooDeep
	}
	base := len(p.stack)
	if err := p.push(m, wire); err != nil {
		return err
	}
	// The wire may scatter a field's occurrences; JSON needs them together.
	values := p.stack[base:]
	slices.SortStableFunc(values, func(a, b value) int { return cmp.Compare(a.field.number, b.field.number) })
	p.out = append(p.out, '{')
	for len(values) > 0 {
		f, n := values[0].field, 1
		for n < len(values) && values[n].field == f {
			n++
		}
		p.out = append(append(append(p.out, '"'), f.name...), '"', ':')
		if err := p.member(f, values[:n], depth); err != nil {
			return err
		}
		values = values[n:]
		if len(values) > 0 {
			p.out = append(p.out, ',')
		}
	}
	p.out = append(p.out, '}')
	p.stack = p.stack[:base]
	return nil
}

// push puts the message's known values on the stack, unpacking packed ones.
func (p *printer) push(m *message, wire []byte) error {
	for len(wire) > 0 {
		number, typ, tagSize := protowire.ConsumeTag(wire)
		if tagSize < 0 {
			return record.ErrMalformed
		}
		v, size := consume(number, typ, wire[tagSize:])
		if size < 0 {
			return record.ErrMalformed
		}
		wire = wire[tagSize+size:]
		switch f := m.byNumber[number]; {
		case f == nil:
		case f.wire == typ:
			v.field = f
			p.stack = append(p.stack, v)
		case f.repeated && typ == protowire.BytesType:
			for packed := v.bytes; len(packed) > 0; packed = packed[size:] {
				v, size = consume(number, f.wire, packed)
				if size < 0 {
					return record.ErrMalformed
				}
				v.field = f
				p.stack = append(p.stack, v)
			}
		}
	}
	return nil
}

func consume(number protowire.Number, typ protowire.Type, wire []byte) (v value, size int) {
	switch typ {
	case protowire.VarintType:
		v.bits, size = protowire.ConsumeVarint(wire)
	case protowire.Fixed64Type:
		v.bits, size = protowire.ConsumeFixed64(wire)
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(wire)
		v.bits = uint64(bits)
	case protowire.BytesType:
		v.bytes, size = protowire.ConsumeBytes(wire)
	default:
		size = protowire.ConsumeFieldValue(number, typ, wire)
	}
	return v, size
}

func (p *printer) member(f *field, values []value, depth int) error {
	if !f.repeated {
		// Of a field that occurs again, the last scalar counts and messages merge.
		last := values[len(values)-1]
		if f.message != nil && len(values) > 1 {
			last.bytes = nil
			for _, v := range values {
				last.bytes = append(last.bytes, v.bytes...)
			}
		}
		return p.value(last, depth)
	}
	separator := byte('[')
	for _, v := range values {
		p.out = append(p.out, separator)
		separator = ','
		if err := p.value(v, depth); err != nil {
			return err
		}
	}
	p.out = append(p.out, ']')
	return nil
}

func (p *printer) value(v value, depth int) error {
	switch v.field.kind {
	case protoreflect.MessageKind:
		return p.message(v.field.message, v.bytes, depth+1)
	case protoreflect.StringKind:
		return p.str(v.bytes)
	case protoreflect.BytesKind:
		encode := base64.StdEncoding.AppendEncode
		if v.field.isID {
			encode = hex.AppendEncode
		}
		p.out = append(encode(append(p.out, '"'), v.bytes), '"')
	case protoreflect.BoolKind:
		p.out = strconv.AppendBool(p.out, v.bits != 0)
	case protoreflect.DoubleKind:
		p.double(math.Float64frombits(v.bits))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		p.out = append(strconv.AppendInt(append(p.out, '"'), int64(v.bits), 10), '"')
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		p.out = append(strconv.AppendUint(append(p.out, '"'), v.bits, 10), '"')
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		p.out = strconv.AppendUint(p.out, v.bits&math.MaxUint32, 10)
	case protoreflect.Sint32Kind:
		p.out = strconv.AppendInt(p.out, protowire.DecodeZigZag(v.bits&math.MaxUint32), 10)
	default:
		p.out = strconv.AppendInt(p.out, int64(int32(v.bits)), 10)
	}
	return nil
}

func (p *printer) str(text []byte) error {
	if !slices.ContainsFunc(text, func(c byte) bool { return c < ' ' || c > '~' || endsPlainText[c] }) {
		p.out = append(append(append(p.out, '"'), text...), '"')
		return nil
	}
	quoted, err := json.Marshal(string(text))
	p.out = append(p.out, quoted...)
	return err
}

func (p *printer) double(x float64) {
	switch {
	case math.IsNaN(x):
		p.out = append(p.out, `"NaN"`...)
	case math.IsInf(x, 1):
		p.out = append(p.out, `"Infinity"`...)
	case math.IsInf(x, -1):
		p.out = append(p.out, `"-Infinity"`...)
	case x == 0 && math.Signbit(x):
		p.out = append(p.out, "-0.0"...) // Python reads -0 as an integer, without its sign
	default:
		p.out = strconv.AppendFloat(p.out, x, 'g', -1, 64)
	}
}
