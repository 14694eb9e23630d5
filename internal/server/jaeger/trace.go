package jaeger

import (
	"cmp"
	"fmt"
	"slices"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/words"
)

// trace is what both forms of reply are made from.
type trace struct {
	id traceID
	// spans are in order of start.
	spans    []*span
	warnings []string
}

type span struct {
	*tracepb.Span
	process record.ProcessID
	// resource is shared by a process's spans. The lists of spans in it and in scope are empty.
	resource *tracepb.ResourceSpans
	scope    *tracepb.ScopeSpans
	warnings []string
}

func (s *span) start() int64 { return int64(s.StartTimeUnixNano) }
func (s *span) end() int64   { return s.start() + lengthOf(s.start(), int64(s.EndTimeUnixNano)) }

func spanAt(b *record.Block, row int) *span {
	return decodeSpan(b.Process, b.Request(row, row+1).Proto)
}

// decodeSpan reads a request of one span. Ingest has checked it, so only a fault of our own would leave it empty.
func decodeSpan(process record.ProcessID, request []byte) *span {
	s := &span{Span: &tracepb.Span{}, process: process, resource: &tracepb.ResourceSpans{}, scope: &tracepb.ScopeSpans{}}
	var data tracepb.TracesData
	if err := proto.Unmarshal(request, &data); err != nil {
		s.warnings = []string{"This span cannot be read: " + err.Error()}
		return s
	}
	s.resource = data.ResourceSpans[0]
	s.scope = s.resource.ScopeSpans[0]
	s.Span = s.scope.Spans[0]
	s.resource.ScopeSpans, s.scope.Spans = nil, nil
	return s
}

// replyOptions says how stored spans become a reply.
type replyOptions struct {
	// raw leaves them as they arrived.
	raw bool
	// asked is the request's time range, which chooses among traces that share an id.
	asked window
}

func (g *storedTrace) decode(how replyOptions) *trace {
	t := &trace{id: g.id}
	slices.SortStableFunc(g.spans, func(a, b storedSpan) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.length, a.length))
	})
	resources := map[record.ProcessID]*tracepb.ResourceSpans{}
	for _, stored := range g.spans {
		s := decodeSpan(stored.process, stored.request)
		if resources[s.process] == nil {
			resources[s.process] = withService(s.resource)
		}
		s.resource = resources[s.process]
		t.spans = append(t.spans, s)
	}
	g.spans = nil
	if g.leftOut > 0 {
		t.warn("The reply is full, so it leaves out %s of this trace, the shortest first. Ask for fewer traces, or use steplens export.",
			words.Count(g.leftOut, "span"))
	}
	if !how.raw {
		t.separateRepeats(how.asked)
		t.adjust(g.leftOut == 0)
	}
	return t
}

// withService gives a resource the name under which its service is listed.
func withService(spans *tracepb.ResourceSpans) *tracepb.ResourceSpans {
	resource := cmp.Or(spans.Resource, &resourcepb.Resource{})
	spans.Resource = resource
	if find(resource.Attributes, serviceKey).GetStringValue() == "" {
		encoded, _ := proto.Marshal(resource) // It has just been decoded.
		named := &commonpb.KeyValue{Key: serviceKey, Value: stringValue(serviceOf(&record.Process{Resource: encoded}))}
		resource.Attributes = append(slices.DeleteFunc(resource.Attributes, func(a *commonpb.KeyValue) bool { return a.Key == serviceKey }), named)
	}
	return spans
}

func (t *trace) warn(format string, args ...any) {
	t.warnings = append(t.warnings, fmt.Sprintf(format, args...))
}
