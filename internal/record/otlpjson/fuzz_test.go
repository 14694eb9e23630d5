package otlpjson_test

import (
	"encoding/json"
	"fmt"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

// Ids are left out, since there OTLP departs from the standard mapping.
func FuzzScalarsAgreeWithProtojson(f *testing.F) {
	members := []string{
		`"name":%s`, `"kind":%s`, `"startTimeUnixNano":%s`, `"flags":%s`, `"droppedLinksCount":%s`, `"attributes":[{"value":{"intValue":%s}}]`,
		`"attributes":[{"value":{"doubleValue":%s}}]`, `"attributes":[{"value":{"boolValue":%s}}]`, `"attributes":[{"value":{"bytesValue":%s}}]`,
	}
	for i := range members {
		for _, value := range []string{
			`"\ud83d\ude00\n"`, `"SPAN_KIND_SERVER"`, `2`, `"-9223372036854775808"`, `1.5e3`, `-0`, `"-Infinity"`, `true`, `"_-8="`, `null`,
		} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, member uint8, value string) {
		doc := fmt.Appendf(nil, `{"resourceSpans":[{"scopeSpans":[{"spans":[{`+members[int(member)%len(members)]+`}]}]}]}`, value)
		var want, got tracepb.TracesData
		if !json.Valid([]byte(value)) || protojson.Unmarshal(doc, &want) != nil {
			return
		}
		wire, _ := otlpjson.RequestToProto(record.Traces, doc)
		if err := proto.Unmarshal(wire, &got); err != nil || !proto.Equal(&got, &want) {
			t.Fatalf("%s is read as %v, want %v (%v)", doc, &got, &want, err)
		}
		line := must(otlpjson.FromProto(record.Request{Proto: wire}))
		if err := protojson.Unmarshal(line, &got); err != nil || !proto.Equal(&got, &want) {
			t.Errorf("%s is written as %s (%v)", doc, line, err)
		}
	})
}
