package record_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

func emptyRequest(signal record.Signal) proto.Message {
	return []proto.Message{&tracepb.TracesData{}, &metricspb.MetricsData{}, &logspb.LogsData{}}[signal]
}

// fillRandomly sets every field that OTLP's descriptors have, so that one added later is tested too.
func fillRandomly(rng *rand.Rand, m protoreflect.Message, depth int) {
	fields := m.Descriptor().Fields()
	for _, i := range rng.Perm(fields.Len()) {
		f := fields.Get(i)
		// String tables belong to profiles alone, and other signals must ignore their indexes.
		if strings.HasSuffix(string(f.Name()), "_strindex") || depth > 8 && f.Message() != nil && m.Descriptor().Name() == "AnyValue" {
			continue
		}
		if !f.IsList() {
			m.Set(f, randomValue(rng, f, m.NewField(f), depth))
			continue
		}
		// One resource and one scope come back in the shape in which they were sent.
		for n := 1 + rng.IntN(2)*min(max(depth-1, 0), 1); n > 0; n-- {
			list := m.Mutable(f).List()
			list.Append(randomValue(rng, f, list.NewElement(), depth))
		}
	}
}

func randomValue(rng *rand.Rand, f protoreflect.FieldDescriptor, empty protoreflect.Value, depth int) protoreflect.Value {
	n := rng.Uint64() >> rng.IntN(64)
	switch empty.Interface().(type) {
	case protoreflect.Message:
		fillRandomly(rng, empty.Message(), depth+1)
		return empty
	case string:
		return protoreflect.ValueOf(fmt.Sprintf("é%x", rng.Uint64()))
	case []byte:
		size := map[bool]int{true: 16, false: 8}[f.Name() == "trace_id"]
		return protoreflect.ValueOf(fmt.Appendf(nil, "%016x", rng.Uint64())[:size])
	case float64:
		return protoreflect.ValueOf([]float64{0, math.NaN(), math.Inf(-1), math.Copysign(0, -1), rng.Float64()}[rng.IntN(5)])
	case bool:
		return protoreflect.ValueOf(n%2 == 0)
	case protoreflect.EnumNumber:
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(1 + n%2))
	case int32:
		return protoreflect.ValueOf(int32(n))
	case uint32:
		return protoreflect.ValueOf(uint32(n))
	case int64:
		return protoreflect.ValueOf(int64(n))
	}
	return protoreflect.ValueOf(n)
}

func randomRequest(t testing.TB, signal record.Signal, seed uint64) (proto.Message, record.Request) {
	message := emptyRequest(signal)
	fillRandomly(rand.New(rand.NewPCG(seed, 1)), message.ProtoReflect(), 0)
	return message, encode(t, signal, message)
}

func encode(t testing.TB, signal record.Signal, message proto.Message) record.Request {
	encoded, err := proto.Marshal(message)
	if err != nil {
		t.Fatal(err)
	}
	return record.Request{Signal: signal, Proto: encoded}
}

func splitOne(t *testing.T, request record.Request) *record.Block {
	t.Helper()
	blocks, outcome, err := new(record.Splitter).Split(request)
	if err != nil || len(blocks) != 1 || outcome.Rejected > 0 {
		t.Fatalf("%d blocks, %+v, %v", len(blocks), outcome, err)
	}
	return blocks[0]
}

func TestEveryFieldSurvivesSplittingStoringAndJoining(t *testing.T) {
	for _, signal := range record.Signals {
		for seed := range uint64(25) {
			want, request := randomRequest(t, signal, seed)
			block, err := record.DecodeBinary(splitOne(t, request).AppendBinary(nil))
			if err != nil {
				t.Fatal(err)
			}
			got := emptyRequest(signal)
			if err := proto.Unmarshal(block.Request(0, block.Len()).Proto, got); err != nil {
				t.Fatal(err)
			}
			// Each metric comes back in a scope of its own.
			if metrics, ok := got.(*metricspb.MetricsData); ok {
				scopes := metrics.ResourceMetrics[0].ScopeMetrics
				for _, scope := range scopes[1:] {
					scopes[0].Metrics = append(scopes[0].Metrics, scope.Metrics...)
				}
				metrics.ResourceMetrics[0].ScopeMetrics = scopes[:1]
			}
			if !proto.Equal(want, got) {
				t.Fatalf("%s, seed %d: %s", signal, seed, cmp.Diff(want, got, protocmp.Transform(), cmpopts.EquateNaNs()))
			}
		}
	}
}

func field(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), bytes.Join(parts, nil))
}

// requestOf wraps hand-made records in a resource and a scope.
func requestOf(signal record.Signal, records ...[]byte) record.Request {
	var scope []byte
	for _, r := range records {
		scope = append(scope, field(2, r)...)
	}
	return record.Request{Signal: signal, Proto: field(1, field(2, scope))}
}

func TestInvalidTextIsReplacedWhereverItIs(t *testing.T) {
	request := recordtest.Spans(recordtest.Attributes{"host": "h§"}, recordtest.Span{
		Name: "n§", Error: "e§", Attributes: recordtest.Attributes{"k§": "v§", "list": []string{"i§"}},
	})
	request.Proto = bytes.ReplaceAll(request.Proto, []byte("§"), []byte("\xe2\x82"))
	b := splitOne(t, request)
	got := []any{b.Name.At(0), string(record.ReadSpanDetail(b.Detail.At(0)).Message), record.PlainMap(b.Attributes(0)),
		record.PlainMap((&record.Process{Resource: b.Resource}).Attributes())}
	want := []any{"n�", "e�", map[string]any{"k�": "v�", "list": []any{"i�"}}, map[string]any{"host": "h�"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestInvalidTextIsReplacedWhenItIsOnlyInANameOrAKey(t *testing.T) {
	for _, request := range []record.Request{
		recordtest.Spans(nil, recordtest.Span{Name: "a"}, recordtest.Span{Name: "§"}),
		recordtest.Spans(nil, recordtest.Span{}, recordtest.Span{Attributes: recordtest.Attributes{"a": 1, "§": 2}}),
		recordtest.Gauge(nil, "§", 0, 1),
	} {
		request.Proto = bytes.ReplaceAll(request.Proto, []byte("§"), []byte("\xe2\x82"))
		b := splitOne(t, request)
		if texts := b.Name.At(b.Len()-1) + b.Keys.At(b.Len()-1); !strings.Contains(texts, "�") {
			t.Errorf("%s: the name and keys are %q", request.Signal, texts)
		}
	}
}

func TestABadIDRejectsItsSpanAlone(t *testing.T) {
	attribute := func(value string) []byte { return field(9, field(1, []byte("k")), field(2, field(1, []byte(value)))) }
	blocks, outcome, err := new(record.Splitter).Split(requestOf(record.Traces,
		slices.Concat(field(5, []byte("short")), field(1, []byte("12345")), attribute("lost")),
		slices.Concat(field(5, []byte("no ids")), attribute("kept")),
		field(13, field(2, []byte("123"))),
	))
	if err != nil || outcome.Rejected != 2 || !strings.Contains(outcome.Reason, `"short" has a trace id of 5 bytes`) {
		t.Fatalf("%+v, %v", outcome, err)
	}
	if b := blocks[0]; b.Len() != 1 || record.PlainMap(b.Attributes(0))["k"] != "kept" {
		t.Errorf("%d spans, the first with %v", b.Len(), record.PlainMap(b.Attributes(0)))
	}
}

func TestRefusals(t *testing.T) {
	nested := func(levels int) record.Request {
		value := &commonpb.AnyValue{}
		for range levels {
			value = &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: &commonpb.ArrayValue{Values: []*commonpb.AnyValue{value}}}}
		}
		return requestOf(record.Traces, encode(t, record.Traces, &tracepb.Span{Attributes: []*commonpb.KeyValue{{Value: value}}}).Proto)
	}
	_, whole := randomRequest(t, record.Traces, 1)
	_, logs := randomRequest(t, record.Logs, 1)
	for name, c := range map[string]struct {
		request record.Request
		want    error
	}{
		"empty":          {record.Request{}, nil},
		"deep":           {nested(40), nil},
		"too deep":       {nested(60), record.ErrTooDeep},
		"cut off":        {record.Request{Proto: whole.Proto[:len(whole.Proto)-1]}, record.ErrMalformed},
		"another signal": {record.Request{Signal: record.Traces, Proto: logs.Proto}, record.ErrMalformed},
		"too long":       {record.Request{Proto: make([]byte, record.MaxRequestBytes+1)}, record.ErrTooLarge},
		"too many":       {record.Request{Proto: field(1, field(2, bytes.Repeat(field(2), 1<<20+1)))}, record.ErrTooLarge},
		"many scopes":    {record.Request{Proto: field(1, bytes.Repeat(field(2), 1<<20+1))}, record.ErrTooLarge},
		"huge scope":     {record.Request{Proto: field(1, field(2, field(3, make([]byte, 65<<10))))}, record.ErrTooLarge},
	} {
		if _, _, err := new(record.Splitter).Split(c.request); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestIdentityDoesNotDependOnTheEncoder(t *testing.T) {
	pair := func(key, value string) []byte {
		return field(1, field(1, []byte(key)), field(2, field(1, []byte(value))))
	}
	severity, body := field(3, []byte("INFO")), field(5, field(1, []byte("hello")))
	logOf := func(resource []byte, log ...[]byte) *record.Block {
		return splitOne(t, record.Request{Signal: record.Logs, Proto: field(1, field(1, resource), field(2, field(2, log...)))})
	}
	a := logOf(slices.Concat(pair("a", "1"), pair("b", "2")), severity, body)
	b := logOf(slices.Concat(pair("b", "2"), pair("a", "1")), body, []byte{0x10, 0}, severity)
	other := logOf(slices.Concat(pair("a", "2"), pair("b", "1")), body)
	if a.Process != b.Process || a.Fingerprint(0) != b.Fingerprint(0) {
		t.Error("the order of fields, or an explicit zero, made another process or record")
	}
	if a.Process == other.Process || a.Fingerprint(0) == other.Fingerprint(0) {
		t.Error("different processes or records are taken for one")
	}
	if twice := splitOne(t, requestOf(record.Logs, body, body)); twice.Fingerprint(0) == twice.Fingerprint(1) {
		t.Error("a line that was logged twice is taken for a retry")
	}
}

func TestPickerPrefersEarlierKeysAndReadsNumbersOfAnyType(t *testing.T) {
	b := splitOne(t, recordtest.Spans(nil,
		recordtest.Span{Attributes: recordtest.Attributes{"a": "text", "old": 1, "step": -7}},
		recordtest.Span{Attributes: recordtest.Attributes{"list": []string{"x"}, "old": "12"}},
		recordtest.Span{Attributes: recordtest.Attributes{"step": 3.0}},
		recordtest.Span{Attributes: recordtest.Attributes{"step": math.NaN()}},
		recordtest.Span{},
	))
	picker := record.NewPicker([]string{"step", "old"})
	var got []string
	for i := range b.Len() {
		got = append(got, fmt.Sprint(picker.Pick(b, i)[0].Int()))
	}
	if want := []string{"-7 true", "12 true", "3 true", "0 false", "0 false"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestActivityLeavesOutImpossibleTimes(t *testing.T) {
	epoch := recordtest.Epoch.UnixNano()
	since1970 := recordtest.Epoch.Sub(recordtest.Epoch.AddDate(-56, 0, 0))
	got := splitOne(t, recordtest.Spans(nil,
		recordtest.Span{Start: 5, End: 9}, recordtest.Span{Start: 20, End: 1}, recordtest.Span{Start: -since1970, End: 30},
	)).Activity()
	if want := (record.Activity{Count: 3, Untimed: 2, First: epoch + 5, Last: epoch + 9}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// Whatever is accepted must come out again as a request that holds the same records.
func FuzzSplit(f *testing.F) {
	for _, signal := range record.Signals {
		_, request := randomRequest(f, signal, 0)
		f.Add(uint8(signal), request.Proto)
	}
	f.Fuzz(func(t *testing.T, signal uint8, encoded []byte) {
		_, _ = record.DecodeBinary(encoded)
		blocks, _, err := new(record.Splitter).Split(record.Request{Signal: record.Signal(signal % 3), Proto: encoded})
		if err != nil {
			return
		}
		for _, b := range blocks {
			if again := splitOne(t, b.Request(0, b.Len())); again.Len() != b.Len() || again.Process != b.Process {
				t.Fatalf("%d records of %x became %d of %x", b.Len(), b.Process, again.Len(), again.Process)
			}
		}
	})
}
