package search

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/query/lookup"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/openspan"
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

// SpanQuery names a span.
type SpanQuery struct {
	// Trace and Span are its ids, in hex.
	Trace, Span string
	// Sender and At, which is its start, choose among the spans that have those ids. Either may be left out.
	Sender string
	At     time.Time
}

// chosenSpan is one span, and the others that have its ids.
type chosenSpan struct {
	trace     [16]byte
	id        uint64
	namesakes []lookup.Namesake
	// index is its place in namesakes, or -1 if it has not arrived.
	index int
}

func (c *chosenSpan) hasIDs(b *record.Block, i int) bool {
	return b.SpanID[i] == c.id && b.TraceID[i] == c.trace
}

// owns reports whether a log record with the span's ids was made within it.
func (c *chosenSpan) owns(from runs.Sender, unixNano int64) bool {
	// The first test spares most records the comparison with every namesake.
	return (c.index < 0 || c.namesakes[c.index].MayOwn(from, unixNano)) && lookup.Owner(c.namesakes, from, unixNano) == c.index
}

// offer adds a span that has the ids, and reports whether it is now the chosen one.
func (c *chosenSpan) offer(n lookup.Namesake, q SpanQuery) bool {
	c.namesakes = append(c.namesakes, n)
	chosen := (q.Sender == "" || q.Sender == n.Sender.Key()) && (c.index < 0 || n.Start == q.At.UnixNano())
	if chosen {
		c.index = len(c.namesakes) - 1
	}
	return chosen
}

// Span returns the span that a query names, with its own logs.
func (s Scope) Span(ctx context.Context, q SpanQuery) (*Span, error) {
	trace, ok := traceID(q.Trace)
	id, err := strconv.ParseUint(q.Span, 16, 64)
	if !ok || err != nil {
		return nil, fmt.Errorf("%w: a trace id has 32 hex digits, and a span id 16", ErrNotFound)
	}
	span, chosen := &Span{}, &chosenSpan{trace: trace, id: id, index: -1}
	err = s.scanIDs(ctx, record.Traces, chosen, func(b *record.Block, i int, from sender) error {
		n := lookup.Namesake{Sender: from.SenderOf(b.Attributes(i), s.Dialect), Start: b.Start[i], End: b.End[i]}
		if chosen.offer(n, q) {
			return span.read(b, i, from, n.Sender.Rank)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	reports := openspan.NewReader()
	err = s.scanIDs(ctx, record.Logs, chosen, func(b *record.Block, i int, from sender) error {
		report, ok := reports.Read(b, i)
		if !ok {
			return nil
		}
		open := lookup.Namesake{Sender: from.SenderOf(b.Attributes(i), s.Dialect), Start: report.Start, End: report.Seen, Open: true}
		isKnown := func(n lookup.Namesake) bool {
			return n.Finishes(open) || n.Sender == open.Sender && n.Start == open.Start
		}
		if !slices.ContainsFunc(chosen.namesakes, isKnown) && chosen.offer(open, q) {
			*span = Span{}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	span.Logs, err = s.Logs(ctx, LogQuery{span: chosen, Limit: maxEvents})
	if err != nil {
		return nil, err
	}
	if span.Origin == nil && span.Logs.Total == 0 {
		return nil, fmt.Errorf("%w: trace %s has no span %s", ErrNotFound, q.Trace, q.Span)
	}
	return span, nil
}

// scanIDs visits the records of a signal that have a span's ids.
func (s Scope) scanIDs(ctx context.Context, signal record.Signal, of *chosenSpan, visit func(*record.Block, int, sender) error) error {
	processes, senders := s.senders(signal, nil)
	query := record.Query{Signal: signal, Processes: processes, Columns: record.AllColumns, Traces: [][16]byte{of.trace}}
	return s.Source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			if !of.hasIDs(b, i) {
				continue
			}
			if err := visit(b, i, senders[b.Process]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Span) read(b *record.Block, i int, from sender, rank int) error {
	request := &tracepb.TracesData{}
	if err := proto.Unmarshal(b.Request(i, i+1).Proto, request); err != nil {
		return err
	}
	scope := request.GetResourceSpans()[0].GetScopeSpans()[0]
	sent := scope.GetSpans()[0]
	*s = Span{
		Origin: new(from.origin(rank)), Scope: clip(strings.TrimSpace(scope.GetScope().GetName() + " " + scope.GetScope().GetVersion())),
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
