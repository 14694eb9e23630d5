package jaeger

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

func v3Error(status int, message string) any {
	return map[string]any{"error": map[string]any{"httpCode": status, "message": message}}
}

func v3Services(_ *http.Request, source record.Source) (any, error) {
	return map[string]any{"services": append([]string{}, services(source)...)}, nil
}

func v3Operations(r *http.Request, source record.Source) (any, error) {
	p := paramsOf(r)
	found, err := operations(r.Context(), source, p.text("service"), p.text("spanKind", "span_kind"))
	return map[string]any{"operations": found}, err
}

func v3Trace(r *http.Request, source record.Source) (any, error) {
	p := paramsOf(r)
	id := p.traceID(r.PathValue("id"))
	asked := window{p.instant(always.first, "startTime", "start_time"), p.instant(always.last, "endTime", "end_time")}
	how := replyOptions{p.flag("rawTraces", "raw_traces"), asked}
	if p.err != nil {
		return nil, p.err
	}
	return v3Traces(r, source, []traceID{id}, how)
}

func v3Search(r *http.Request, source record.Source) (any, error) {
	p := paramsOf(r)
	first := []string{"query.startTimeMin", "query.start_time_min"}
	last := []string{"query.startTimeMax", "query.start_time_max"}
	if p.text(first...) == "" || p.text(last...) == "" {
		p.fail("parameters '%s' and '%s' are required", first[0], last[0])
	}
	s := search{
		service:     p.text("query.serviceName", "query.service_name"),
		operation:   p.text("query.operationName", "query.operation_name"),
		began:       window{p.instant(0, first...), p.instant(0, last...)},
		minDuration: p.duration("query.durationMin", "query.duration_min"),
		maxDuration: p.duration("query.durationMax", "query.duration_max"),
		tags:        p.tags("query.attributes"),
		limit:       p.limit("query.searchDepth", "query.search_depth", "query.numTraces", "query.num_traces"),
	}
	how := replyOptions{p.flag("query.rawTraces", "query.raw_traces"), s.began}
	s.check(p)
	if p.err != nil {
		return nil, p.err
	}
	ids, err := s.run(r.Context(), source)
	if err != nil {
		return nil, err
	}
	return v3Traces(r, source, ids, how)
}

func v3Traces(r *http.Request, source record.Source, ids []traceID, how replyOptions) (any, error) {
	traces, err := gather(r.Context(), source, ids, maxReplyBytes)
	if err == nil && len(traces) == 0 {
		err = &refusal{http.StatusNotFound, "No traces found"}
	}
	return stream{`{"result":{"resourceSpans":`, "}}", func(yield func(any) bool) {
		for _, t := range traces {
			for _, resource := range t.decode(how).otlp() {
				if !yield(resourceJSON{resource}) {
					return
				}
			}
		}
	}}, err
}

// warningsKey is the attribute in which Jaeger's v3 form carries a span's warnings.
const warningsKey = "@jaeger@warnings"

// otlp groups the spans by resource and scope. The trace's warnings go on its first span.
func (t *trace) otlp() (resources []*tracepb.ResourceSpans) {
	type key struct {
		process record.ProcessID
		scope   string
	}
	scopes := map[key]*tracepb.ScopeSpans{}
	for i, s := range t.spans {
		if i == 0 {
			s.warnings = slices.Concat(t.warnings, s.warnings)
		}
		if len(s.warnings) > 0 {
			list := &commonpb.ArrayValue{}
			for _, warning := range s.warnings {
				list.Values = append(list.Values, stringValue(warning))
			}
			value := &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: list}}
			s.Attributes = append(s.Attributes, &commonpb.KeyValue{Key: warningsKey, Value: value})
		}
		// Jaeger writes these even when they are empty.
		s.Status = cmp.Or(s.Status, &tracepb.Status{})
		s.scope.Scope = cmp.Or(s.scope.Scope, &commonpb.InstrumentationScope{})
		if len(s.resource.ScopeSpans) == 0 {
			resources = append(resources, s.resource)
		}
		encoded, _ := proto.Marshal(s.scope) // It has just been decoded.
		k := key{s.process, string(encoded)}
		if scopes[k] == nil {
			scopes[k] = s.scope
			s.resource.ScopeSpans = append(s.resource.ScopeSpans, s.scope)
		}
		scopes[k].Spans = append(scopes[k].Spans, s.Span)
	}
	return resources
}

// resourceJSON writes OTLP's JSON, which differs from protobuf's.
type resourceJSON struct{ spans *tracepb.ResourceSpans }

func (r resourceJSON) MarshalJSON() ([]byte, error) {
	encoded, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{r.spans}})
	if err == nil {
		encoded, err = otlpjson.FromProto(record.Request{Signal: record.Traces, Proto: encoded})
	}
	var request struct{ ResourceSpans [1]json.RawMessage }
	if err == nil {
		err = json.Unmarshal(encoded, &request)
	}
	return request.ResourceSpans[0], err
}
