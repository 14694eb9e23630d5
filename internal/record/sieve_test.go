package record_test

import (
	"math"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

func TestSieveDecodesFieldsAndSignsLabels(t *testing.T) {
	var spans []recordtest.Span
	for _, attributes := range []recordtest.Attributes{
		{"a": -300, "b": "text", "noise": 1.5, "x": "one"},
		{"a": 2.5, "noise": "other", "x": "one"},
		{"x": "two"},
		{"y": "one"},
	} {
		spans = append(spans, recordtest.Span{Attributes: attributes})
	}
	store := recordtest.Load(recordtest.Spans(nil, spans...))
	b := store.Blocks(record.Traces, store.Processes()[0].ID)[0]
	s := record.NewSieve(3, []string{"a"}, []string{"b"}, []string{"c", "a"}, []string{"x"}, []string{"y"})

	kinds, first := s.Sift(b, 0, nil)
	if !slices.Equal(kinds, []record.Kind{record.Int, record.String, record.Int}) || int64(s.Bits[0]) != -300 ||
		string(s.Bytes[1]) != "text" || s.Bits[2] != s.Bits[0] {
		t.Errorf("kinds %v, bits %v, bytes %q", kinds, s.Bits, s.Bytes)
	}
	kinds, second := s.Sift(b, 1, nil)
	if kinds[1] != record.Absent || math.Float64frombits(s.Bits[0]) != 2.5 || !slices.Equal(first, second) {
		t.Errorf("kinds %v, bits %v, signatures %q and %q", kinds, s.Bits, first, second)
	}
	for i := 2; i < 4; i++ {
		if _, other := s.Sift(b, i, nil); slices.Equal(first, other) {
			t.Errorf("record %d has other labels and the same signature", i)
		}
	}
}
