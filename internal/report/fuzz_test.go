package report_test

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"math"
	"slices"
	"testing"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/runs"
)

// spansOf gathers the spans of a capture.
type spansOf struct{ tracepb.TracesData }

func (s *spansOf) Ingest(_ context.Context, r record.Request) (record.Outcome, error) {
	if r.Signal != record.Traces {
		return record.Outcome{}, nil
	}
	return record.Outcome{}, proto.UnmarshalOptions{Merge: true}.Unmarshal(r.Proto, &s.TracesData)
}

func attributesByKey(data *tracepb.TracesData) map[string][]*commonpb.KeyValue {
	byKey := map[string][]*commonpb.KeyValue{}
	add := func(attributes []*commonpb.KeyValue) {
		for _, a := range attributes {
			byKey[a.Key] = append(byKey[a.Key], a)
		}
	}
	for _, resource := range data.ResourceSpans {
		add(resource.Resource.GetAttributes())
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				add(span.Attributes)
			}
		}
	}
	return byKey
}

// Producers put anything in an attribute. A real job in which some values of one key are absurd still gets its report.
func FuzzAttributeValues(f *testing.F) {
	var jobs []*spansOf
	for i, name := range []string{"train-late-wait", "rl-long-tail", "serve-trtllm-overload", "serve-vllm-slow-replica"} {
		job := &spansOf{}
		if _, err := tracefile.Read(f.Context(), []string{"../../testdata/captures/" + name}, job, tracefile.Options{}); err != nil {
			f.Fatal(err)
		}
		jobs = append(jobs, job)
		f.Add(uint8(i), "", uint8(0), uint8(6), int64(math.MaxInt64), math.Inf(1))
	}
	f.Fuzz(func(t *testing.T, job uint8, key string, keyNumber, skipped uint8, whole int64, fraction float64) {
		data := proto.CloneOf(&jobs[int(job)%len(jobs)].TracesData)
		byKey := attributesByKey(data)
		if byKey[key] == nil {
			key = slices.Sorted(maps.Keys(byKey))[int(keyNumber)%len(byKey)]
		}
		for i := 0; i < len(byKey[key]); i += int(skipped) + 1 {
			if value := byKey[key][i].Value; skipped%2 == 0 {
				value.Value = &commonpb.AnyValue_IntValue{IntValue: whole}
			} else {
				value.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: fraction}
			}
		}
		encoded, _ := proto.Marshal(data)
		source := recordtest.Load(record.Request{Proto: encoded})
		all, err := runs.All(t.Context(), source, dialect.Builtin())
		for i := 0; i < len(all) && err == nil; i++ {
			var built *report.Run
			built, err = report.Build(t.Context(), source, all[i], report.Options{Dialect: dialect.Builtin()})
			if err == nil {
				err = json.NewEncoder(io.Discard).Encode(built)
			}
			if err == nil {
				err = terminal.Report(io.Discard, []*report.Run{built}, terminal.Style{})
			}
		}
		if err != nil {
			t.Errorf("with %s as %d or %g: %v", key, whole, fraction, err)
		}
	})
}
