package tracefile

import (
	"fmt"
	"slices"
	"testing"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

func TestSplitKeepsEachSpanWithItsResourceAndScope(t *testing.T) {
	var whole tracepb.TracesData
	for i, spans := range []int{1, 300, 0, 2, 90} {
		rs := &tracepb.ResourceSpans{SchemaUrl: fmt.Sprint("resource", i)}
		for j := range 2 {
			ss := &tracepb.ScopeSpans{Scope: &commonpb.InstrumentationScope{Name: fmt.Sprint("scope", j)}}
			for k := range spans {
				ss.Spans = append(ss.Spans, &tracepb.Span{Name: fmt.Sprint("span", k)})
			}
			rs.ScopeSpans = append(rs.ScopeSpans, ss)
		}
		whole.ResourceSpans = append(whole.ResourceSpans, rs)
	}
	flatten := func(wire []byte) (list []string) {
		var data tracepb.TracesData
		if err := proto.Unmarshal(wire, &data); err != nil {
			t.Fatal(err)
		}
		for _, rs := range data.ResourceSpans {
			for _, ss := range rs.ScopeSpans {
				for _, span := range ss.Spans {
					list = append(list, rs.SchemaUrl+ss.Scope.GetName()+span.Name)
				}
			}
		}
		return list
	}
	wire, _ := proto.Marshal(&whole)
	const limit = 1000
	var got []string
	for part := range split(wire, limit) {
		got = append(got, flatten(part)...)
		if len(part) > limit {
			t.Errorf("a part has %d bytes", len(part))
		}
	}
	if want := flatten(wire); len(wire) < 5*limit || !slices.Equal(got, want) {
		t.Errorf("%d spans of %d, or not the same", len(got), len(want))
	}
}
