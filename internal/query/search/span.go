package search

import (
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// Span is all that is stored of one span. One that is still open has only its logs.
type Span struct {
	*Origin
	Kind       string      `json:"kind,omitempty"`
	Scope      string      `json:"scope,omitempty"`
	Error      string      `json:"error,omitempty"`
	Attributes []Attribute `json:"attributes,omitempty"`
	Resource   []Attribute `json:"resource,omitempty"`
	Events     []Event     `json:"events,omitempty"`
	Links      []Link      `json:"links,omitempty"`
	Logs       *Logs       `json:"logs"`
}

// Event is an event of a span.
type Event struct {
	Name       string      `json:"name"`
	Time       time.Time   `json:"time,omitzero"`
	Attributes []Attribute `json:"attributes"`
}

// Link is a link from a span to another.
type Link struct {
	TraceID    string      `json:"trace_id"`
	SpanID     string      `json:"span_id"`
	Attributes []Attribute `json:"attributes"`
}

// maxEvents, which also bounds links and logs, is the SDKs' default limit.
const maxEvents = 128

// Span returns the span with those ids, in hex. Of several, it takes the one that began at that instant.
func (s Scope) Span(ctx context.Context, traceHex, spanHex string, at time.Time) (*Span, error) {
	trace, ok := traceID(traceHex)
	id, err := strconv.ParseUint(spanHex, 16, 64)
	if !ok || err != nil {
		return nil, fmt.Errorf("%w: a trace id has 32 hex digits, and a span id 16", ErrNotFound)
	}
	span := &Span{}
	processes, senders := s.senders(record.Traces, nil)
	query := record.Query{Signal: record.Traces, Processes: processes, Columns: record.AllColumns, Traces: [][16]byte{trace}}
	err = s.Source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			if b.SpanID[i] == id && b.TraceID[i] == trace && (span.Origin == nil || b.Start[i] == at.UnixNano()) {
				if err := span.read(b, i, senders[b.Process]); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if span.Logs, err = s.Logs(ctx, LogQuery{trace: trace, span: id, ofSpan: true, Limit: maxEvents}); err != nil {
		return nil, err
	}
	if span.Origin == nil && span.Logs.Total == 0 {
		return nil, fmt.Errorf("%w: trace %s has no span %s", ErrNotFound, traceHex, spanHex)
	}
	return span, nil
}

func (s *Span) read(b *record.Block, i int, from sender) error {
	request := &tracepb.TracesData{}
	if err := proto.Unmarshal(b.Request(i, i+1).Proto, request); err != nil {
		return err
	}
	scope := request.GetResourceSpans()[0].GetScopeSpans()[0]
	sent := scope.GetSpans()[0]
	*s = Span{
		Origin: new(from.origin()), Scope: clip(strings.TrimSpace(scope.GetScope().GetName() + " " + scope.GetScope().GetVersion())),
		Error: clip(sent.GetStatus().GetMessage()), Attributes: attributesOf(b.Attributes(i)), Resource: attributesOf(from.Attributes()),
	}
	if sent.GetKind() > tracepb.Span_SPAN_KIND_INTERNAL {
		s.Kind = strings.ToLower(strings.TrimPrefix(sent.GetKind().String(), "SPAN_KIND_"))
	}
	for e := range record.ReadSpanDetail(b.Detail.At(i)).Events() {
		if len(s.Events) < maxEvents {
			s.Events = append(s.Events, Event{clip(string(e.Name)), runs.Instant(e.UnixNano), attributesOf(e.Attributes())})
		}
	}
	for _, link := range sent.GetLinks()[:min(len(sent.GetLinks()), maxEvents)] {
		// A resource is a list of attributes, and record knows how to read those.
		list, err := proto.Marshal(&resourcepb.Resource{Attributes: link.GetAttributes()})
		if err != nil {
			return err
		}
		s.Links = append(s.Links, Link{
			hex.EncodeToString(link.GetTraceId()), hex.EncodeToString(link.GetSpanId()), attributesOf((&record.Process{Resource: list}).Attributes()),
		})
	}
	return nil
}
