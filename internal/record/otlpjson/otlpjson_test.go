package otlpjson_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func withSpan(span string) string {
	return `{"resourceSpans":[{"scopeSpans":[{"spans":[{` + span + `}]}]}]}`
}

func withValue(value string) string {
	return withSpan(`"attributes":[{"key":"k","value":{` + value + `}}]`)
}

func nested(levels int) string {
	return withValue(strings.Repeat(`"arrayValue":{"values":[{`, levels) + strings.Repeat(`}]}`, levels))
}

var oddInputs = map[string]struct{ in, want string }{
	"ids in either case": {withSpan(`"spanId":"0A0b0C0d0E0f1011","parentSpanId":""`), withSpan(`"spanId":"0a0b0c0d0e0f1011"`)},
	"base64 ids": {
		withSpan(`"traceId":"AQIDBAUGBwgJCgsMDQ4P/w==","spanId":"AQIDBAUGB_8"`),
		withSpan(`"traceId":"0102030405060708090a0b0c0d0e0fff","spanId":"01020304050607ff"`),
	},
	"a short id": {withSpan(`"spanId":"0102"`), withSpan(`"spanId":"0102"`)},
	"snake case": {
		`{"resource_spans":[{"scope_spans":[{"spans":[{"end_time_unix_nano":18446744073709551615}]}]}]}`,
		withSpan(`"endTimeUnixNano":"18446744073709551615"`),
	},
	"enum names":      {withSpan(`"kind":"SPAN_KIND_CLIENT","status":{"code":"Error"}`), withSpan(`"kind":3,"status":{"code":2}`)},
	"an unknown enum": {withSpan(`"kind":"SPAN_KIND_NEW"`), withSpan(``)},
	"retired names": {
		`{"resourceLogs":[{"instrumentationLibraryLogs":[{"instrumentationLibrary":{"name":"n"},"logs":[{}]}]}]}`,
		`{"resourceLogs":[{"scopeLogs":[{"scope":{"name":"n"},"logRecords":[{}]}]}]}`,
	},
	"a wrapper":      {"\uFEFF" + `{"id":[1,{}],"result":` + withSpan(`"name":"a"`) + "}\r\n", withSpan(`"name":"a"`)},
	"several":        {`[{"resourceSpans":[{}]},{}] {"resourceSpans":[{}]}`, `{"resourceSpans":[{},{}]}`},
	"two signals":    {`{"resourceLogs":[{}],"resourceMetrics":[{}]}`, `{"resourceLogs":[{}]}{"resourceMetrics":[{}]}`},
	"no request":     {`{"other":1}`, ``},
	"unknown fields": {withSpan(`"new":{"a":[NaN,"\"",null]},"name":"a"`), withSpan(`"name":"a"`)},
	"nulls":          {withSpan(`"name":null,"status":null,"events":[null],"links":null`), withSpan(``)},
	"a null element": {withValue(`"arrayValue":{"values":[null,{}]}`), withValue(`"arrayValue":{"values":[{},{}]}`)},
	"bare NaN":       {withValue(`"doubleValue":NaN`), withValue(`"doubleValue":"NaN"`)},
	"bare infinity":  {withValue(`"doubleValue":-Infinity`), withValue(`"doubleValue":"-Infinity"`)},
	"negative zero":  {withValue(`"doubleValue":-0`), withValue(`"doubleValue":-0.0`)},
	"least integer":  {withValue(`"intValue":-9223372036854775808`), withValue(`"intValue":"-9223372036854775808"`)},
	"an exponent":    {withValue(`"intValue":1.700000000000000001e18`), withValue(`"intValue":"1700000000000000001"`)},
	"empty bytes":    {withValue(`"bytesValue":""`), withValue(`"bytesValue":""`)},
	"broken text": {
		withSpan(`"n\u0061me":"\ud83d\u4f60\ud83d\ude00\ude00` + "\x00" + `\n"`), withSpan(`"name":"` + "\uFFFD你😀\uFFFD" + `\u0000\n"`),
	},
	"invalid UTF-8": {withSpan(`"name":"a` + "\xe5" + `"`), withSpan(`"name":"a\ufffd"`)},
	"deep enough":   {nested(45), nested(45)},
}

func TestOddInputs(t *testing.T) {
	for name, c := range oddInputs {
		requests, err := otlpjson.ToProto([]byte(c.in))
		var got []byte
		for _, r := range requests {
			got = append(got, must(otlpjson.FromProto(r))...)
		}
		if err != nil || string(got) != c.want {
			t.Errorf("%s: got %s, error %v; want %s", name, got, err, c.want)
		}
	}
}

func TestErrors(t *testing.T) {
	// Each fault is at the caret, which is not part of the input.
	for in, want := range map[string]string{
		`^"text"`:                                      "a JSON object",
		`{} ^x`:                                        "a JSON object",
		`{"resourceSpans":^{}}`:                        "the array resourceSpans",
		`{"resourceSpans":[^1]}`:                       "an object for resourceSpans",
		`{"a":1,^}`:                                    "a string",
		`{"a":^nope}`:                                  "not a JSON value",
		`{"a":"^\x"}`:                                  "invalid escape",
		"{\"a\":\"^\n\"}":                              "inside a string",
		withSpan(`"name":^1`):                          "the string name",
		withSpan(`"spanId":^"not an id"`):              "not an id",
		withSpan(`"spanId":^"010203040506070g"`):       "not an id",
		withSpan(`"endTimeUnixNano":^-1`):              "endTimeUnixNano",
		withSpan(`"flags":^4294967296`):                "flags",
		withValue(`"intValue":^"9223372036854775808"`): "intValue",
		withValue(`"intValue":^1.5`):                   "intValue",
		withValue(`"intValue":^1e999999999`):           "intValue",
		withValue(`"boolValue":^1`):                    "boolValue",
		withValue(`"bytesValue":^"!"`):                 "not base64",
	} {
		_, err := otlpjson.ToProto([]byte(strings.Replace(in, "^", "", 1)))
		e, ok := errors.AsType[*otlpjson.Error](err)
		if !ok || e.Offset != strings.Index(in, "^") || !strings.Contains(e.Error(), want) || !errors.Is(err, record.ErrMalformed) {
			t.Errorf("%s: error %v, want %q", in, err, want)
		}
	}
	for _, in := range []string{nested(50), strings.Repeat("[", 1<<20)} {
		if _, err := otlpjson.ToProto([]byte(in)); !errors.Is(err, record.ErrTooDeep) {
			t.Errorf("%.40s: error %v", in, err)
		}
	}
}

func TestEveryPrefixIsCutOff(t *testing.T) {
	doc := withSpan(`"name":"\u00e9\n","kind":2,"status":null,"new":[true,-1.5e3],"attributes":[{"value":{"doubleValue":-Infinity}}]`)
	for size := 1; size < len(doc); size++ {
		if _, err := otlpjson.ValueLen([]byte(doc[:size])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: error %v", doc[:size], err)
		}
	}
}

// fill sets most fields of m, to values that are often awkward.
func fill(rng *rand.Rand, m protoreflect.Message, depth int) {
	for i := range m.Descriptor().Fields().Len() {
		fd := m.Descriptor().Fields().Get(i)
		switch {
		case depth > 0 && rng.IntN(4) == 0, depth > 7 && fd.Message() != nil,
			fd.ContainingOneof() != nil && rng.IntN(3) > 0,
			strings.HasSuffix(string(fd.Name()), "strindex"): // for profiles only
		case fd.IsList():
			list := m.Mutable(fd).List()
			for range 1 + rng.IntN(2) {
				list.Append(randomValue(rng, fd, list.NewElement(), depth))
			}
		default:
			m.Set(fd, randomValue(rng, fd, m.NewField(fd), depth))
		}
	}
}

func randomValue(rng *rand.Rand, fd protoreflect.FieldDescriptor, zero protoreflect.Value, depth int) protoreflect.Value {
	n := []uint64{0, 1, math.MaxUint64, 1 << 63, rng.Uint64()}[rng.IntN(5)]
	switch zero.Interface().(type) {
	case protoreflect.Message:
		fill(rng, zero.Message(), depth+1)
		return zero
	case string:
		return protoreflect.ValueOf([]string{"", "a", "\"\\\n\x00<é😀", strings.Repeat("long", 50)}[rng.IntN(4)])
	case []byte:
		size := map[string]int{"trace_id": 16, "span_id": 8, "parent_span_id": 8, "bytes_value": 1 + rng.IntN(4)}[string(fd.Name())]
		return protoreflect.ValueOf(bytes.Repeat([]byte{byte(n) | 1}, size))
	case float64:
		return protoreflect.ValueOf([]float64{0, 1e300, 5e-324, math.NaN(), math.Inf(1), math.Inf(-1), rng.NormFloat64()}[rng.IntN(7)])
	case bool:
		return protoreflect.ValueOf(n%2 == 1)
	case protoreflect.EnumNumber:
		return protoreflect.ValueOf(protoreflect.EnumNumber(n % 3))
	case int32:
		return protoreflect.ValueOf(int32(n))
	case uint32:
		return protoreflect.ValueOf(uint32(n))
	case int64:
		return protoreflect.ValueOf(int64(n))
	}
	return protoreflect.ValueOf(n)
}

// collector has pdata read a request, in JSON or protobuf, and write it as JSON.
func collector(signal record.Signal, in []byte, isJSON bool) []byte {
	switch signal {
	case record.Traces:
		read := map[bool]ptrace.Unmarshaler{true: new(ptrace.JSONUnmarshaler), false: new(ptrace.ProtoUnmarshaler)}[isJSON]
		return must(new(ptrace.JSONMarshaler).MarshalTraces(must(read.UnmarshalTraces(in))))
	case record.Metrics:
		read := map[bool]pmetric.Unmarshaler{true: new(pmetric.JSONUnmarshaler), false: new(pmetric.ProtoUnmarshaler)}[isJSON]
		return must(new(pmetric.JSONMarshaler).MarshalMetrics(must(read.UnmarshalMetrics(in))))
	}
	read := map[bool]plog.Unmarshaler{true: new(plog.JSONUnmarshaler), false: new(plog.ProtoUnmarshaler)}[isJSON]
	return must(new(plog.JSONMarshaler).MarshalLogs(must(read.UnmarshalLogs(in))))
}

func TestRandomRequests(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 300 {
		signal := record.Signals[i%3]
		want := []proto.Message{new(tracepb.TracesData), new(metricspb.MetricsData), new(logspb.LogsData)}[signal]
		fill(rng, want.ProtoReflect(), 0)
		wire := must(proto.Marshal(want))
		ours := must(otlpjson.FromProto(record.Request{Signal: signal, Proto: wire}))

		for printer, doc := range map[string][]byte{
			"FromProto":            ours,
			"protojson":            must(protojson.MarshalOptions{Indent: "\t"}.Marshal(want)),
			"protojson snake_case": must(protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(want)),
		} {
			got := want.ProtoReflect().New().Interface()
			if r := must(otlpjson.ToProto(doc))[0]; r.Signal != signal || proto.Unmarshal(r.Proto, got) != nil || !proto.Equal(got, want) {
				t.Fatalf("request %d changed through %s:\n%s", i, printer, doc)
			}
		}
		theirs := collector(signal, wire, false)
		if !bytes.Equal(collector(signal, ours, true), theirs) {
			t.Fatalf("pdata reads request %d differently from\n%s", i, ours)
		}
		if !bytes.Equal(collector(signal, must(otlpjson.ToProto(theirs))[0].Proto, false), theirs) {
			t.Fatalf("request %d is misread from pdata's\n%s", i, theirs)
		}
	}
}

func FuzzToProto(f *testing.F) {
	for _, c := range oddInputs {
		f.Add([]byte(c.in))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		doc = bytes.TrimSpace(doc)
		if size, err := otlpjson.ValueLen(doc); json.Valid(doc) && size != len(doc) || json.Valid(doc) && errors.Is(err, record.ErrMalformed) {
			t.Errorf("valid JSON has length %d, error %v", size, err)
		}
		requests, _ := otlpjson.ToProto(doc)
		for _, r := range requests {
			if line, err := otlpjson.FromProto(r); err != nil || !json.Valid(line) || record.Check(r) != nil {
				t.Errorf("got %s, errors %v, %v", line, err, record.Check(r))
			}
		}
	})
}

func FuzzFromProto(f *testing.F) {
	for _, c := range oddInputs {
		for _, r := range must(otlpjson.ToProto([]byte(c.in))) {
			f.Add(uint8(r.Signal), r.Proto)
		}
	}
	f.Fuzz(func(t *testing.T, signal uint8, wire []byte) {
		line, err := otlpjson.FromProto(record.Request{Signal: record.Signal(signal % 3), Proto: wire})
		if err == nil && (!json.Valid(line) || bytes.Contains(line, []byte("\n"))) {
			t.Errorf("not a line of JSON: %s", line)
		}
	})
}

func BenchmarkTranslate(b *testing.B) {
	line, _, _ := bytes.Cut(must(os.ReadFile("../../../testdata/captures/file-seeded-ids/traces.jsonl")), []byte("\n"))
	request := must(otlpjson.ToProto(line))[0]
	for name, translate := range map[string]func(){
		"ToProto":   func() { must(otlpjson.ToProto(line)) },
		"FromProto": func() { must(otlpjson.FromProto(request)) },
		"pdata": func() {
			must(new(ptrace.ProtoMarshaler).MarshalTraces(must(new(ptrace.JSONUnmarshaler).UnmarshalTraces(line))))
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(line)))
			for b.Loop() {
				translate()
			}
		})
	}
}
