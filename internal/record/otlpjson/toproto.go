package otlpjson

import (
	"bytes"
	"encoding/binary"
	"regexp"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steplens/steplens/internal/record"
)

// ToProto translates the OTLP requests in doc, and returns at most one Request
// for each signal that doc names. doc is one or more JSON objects or arrays; a
// request may lie at any depth in them, as in Jaeger's {"result": ...}. JSON
// without a request gives no Requests and no error. Errors are of type *Error.
//
// Beyond the specification it accepts snake_case and retired keys, Tempo's
// "batches", base64 ids, enum names, bare NaN and infinities, and nulls. Invalid
// UTF-8 and ids of the wrong length pass through, for ingest to settle. The
// results do not refer to doc, and may exceed record.MaxRequestBytes.
func ToProto(doc []byte) ([]record.Request, error) {
	t := transcoder{scanner: scanner{text: doc}}
	if bom := "\uFEFF"; bytes.HasPrefix(doc, []byte(bom)) {
		t.pos = len(bom)
	}
	for !t.atEnd() {
		if c := t.peek(); c != '{' && c != '[' {
			t.unexpected("a JSON object")
		}
		t.search()
	}
	if t.err != nil {
		return nil, t.err
	}
	return t.found, nil
}

// RequestToProto translates doc if it is exactly one request of the signal, and
// otherwise returns nothing. As the specification demands, it ignores unknown
// members whatever they hold; hasOthers says that one was another signal's.
func RequestToProto(signal record.Signal, doc []byte) (proto []byte, hasOthers bool) {
	t := transcoder{scanner: scanner{text: doc}, out: make([]byte, 0, len(doc)/2)}
	for ok := t.enter('{', '}'); ok; ok = t.next('}') {
		if of, f := requestField(t.key()); f != nil && of == signal {
			t.field(f)
		} else {
			hasOthers = hasOthers || f != nil
			t.skip()
		}
	}
	if t.err != nil || !t.atEnd() {
		return nil, false
	}
	return t.out, hasOthers
}

// requestField finds the signal whose request has a key. The field is nil if none does.
func requestField(key []byte) (record.Signal, *field) {
	for signal, m := range requests() {
		if f := m.lookup(key); f != nil {
			return record.Signal(signal), f
		}
	}
	return 0, nil
}

type transcoder struct {
	scanner
	found []record.Request
	out   []byte // the request being written
	depth int    // of messages
}

// search passes one value, translating the requests within it.
func (t *transcoder) search() {
	switch t.peek() {
	case '{':
		for ok := t.enter('{', '}'); ok; ok = t.next('}') {
			t.searchMember(t.key())
		}
	case '[':
		for ok := t.enter('[', ']'); ok; ok = t.next(']') {
			t.search()
		}
	default:
		t.skip()
	}
}

// TempoBatches is a pattern for the value of "batches", which is Tempo's name
// for resourceSpans. It tells that from the batches that a training job logs.
const TempoBatches = `\s*\[\s*\{\s*"(resource"\s*:\s*\{|(scope|instrumentationLibrary)Spans"\s*:)`

var tempoBatches = regexp.MustCompile("^" + TempoBatches)

func (t *transcoder) searchMember(key []byte) {
	if string(key) == "batches" && tempoBatches.Match(t.text[t.pos:]) {
		key = []byte("resourceSpans")
	}
	signal, f := requestField(key)
	if f == nil {
		t.search()
		return
	}
	request := t.request(signal)
	t.out = request.Proto
	t.field(f)
	request.Proto = t.out
}

func (t *transcoder) request(signal record.Signal) *record.Request {
	for i := range t.found {
		if t.found[i].Signal == signal {
			return &t.found[i]
		}
	}
	// Protobuf takes some 40% of the space of compact JSON.
	t.found = append(t.found, record.Request{Signal: signal, Proto: make([]byte, 0, (len(t.text)-t.pos)/2)})
	return &t.found[len(t.found)-1]
}

// field translates the value of one member.
func (t *transcoder) field(f *field) {
	switch {
	case t.null():
	case !f.repeated:
		t.element(f)
	case t.peek() != '[':
		t.unexpected("the array " + f.name)
	case f.wire == protowire.BytesType:
		for ok := t.enter('[', ']'); ok; ok = t.next(']') {
			// Among an array's values, a null holds a place.
			if !t.null() {
				t.element(f)
			} else if f.message != nil && f.message.isValue {
				t.end(t.begin(f))
			}
		}
	default:
		mark := len(t.out)
		start := t.begin(f)
		for ok := t.enter('[', ']'); ok; ok = t.next(']') {
			t.appendNumber(f, t.number(f))
		}
		t.endUnlessEmpty(mark, start)
	}
}

func (t *transcoder) element(f *field) {
	if f.wire != protowire.BytesType {
		if bits := t.number(f); bits != 0 || f.presence {
			t.out = protowire.AppendTag(t.out, f.number, f.wire)
			t.appendNumber(f, bits)
		}
		return
	}
	mark := len(t.out)
	start := t.begin(f)
	switch {
	case f.message != nil:
		t.message(f)
	case t.peek() != '"':
		t.unexpected("the string " + f.name)
	case f.kind == protoreflect.StringKind:
		t.out = append(t.out, t.str()...)
	default:
		t.appendBytes(f)
	}
	if f.presence || f.repeated {
		t.end(start)
	} else {
		t.endUnlessEmpty(mark, start)
	}
}

func (t *transcoder) message(f *field) {
	if t.peek() != '{' {
		t.unexpected("an object for " + f.name)
		return
	}
	t.depth++
	if t.depth > record.MaxDepth {
		t.fail(t.pos, record.ErrTooDeep)
	}
	for ok := t.enter('{', '}'); ok; ok = t.next('}') {
		if member := f.message.lookup(t.key()); member != nil {
			t.field(member)
		} else {
			t.skip()
		}
	}
	t.depth--
}

// begin writes a tag and one byte for the length, which most values need no
// more than. It returns where the value starts.
func (t *transcoder) begin(f *field) int {
	t.out = append(protowire.AppendTag(t.out, f.number, protowire.BytesType), 0)
	return len(t.out)
}

// end fills in the length, moving the value if that takes more than a byte.
func (t *transcoder) end(start int) {
	size := len(t.out) - start
	if extra := protowire.SizeVarint(uint64(size)) - 1; extra > 0 {
		t.out = append(t.out, make([]byte, extra)...)
		copy(t.out[start+extra:], t.out[start:])
	}
	binary.PutUvarint(t.out[start-1:], uint64(size))
}

func (t *transcoder) endUnlessEmpty(mark, start int) {
	if len(t.out) == start {
		t.out = t.out[:mark]
	} else {
		t.end(start)
	}
}

func (t *transcoder) appendNumber(f *field, bits uint64) {
	switch f.wire {
	case protowire.Fixed64Type:
		t.out = protowire.AppendFixed64(t.out, bits)
	case protowire.Fixed32Type:
		t.out = protowire.AppendFixed32(t.out, uint32(bits))
	default:
		t.out = protowire.AppendVarint(t.out, bits)
	}
}
