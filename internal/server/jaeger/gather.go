package jaeger

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/record"
)

const (
	// replyBytes bounds the weight of a reply: some 30,000 ordinary spans, or
	// 30 MB of JSON, which is about what a browser can draw.
	replyBytes = 48 << 20
	// spanBytes is what a span weighs beyond its stored bytes, once decoded.
	spanBytes = 1 << 10
)

// gathered is one trace's spans as they are stored.
type gathered struct {
	id    traceID
	spans []storedSpan
	// weight sums the spans'; leftOut counts those that did not fit.
	weight, leftOut int
	// Once spans have been left out, none is taken that is shorter than floor.
	floor int64
}

type storedSpan struct {
	process       record.ProcessID
	start, length int64
	weight        int
	// request is the span alone in an OTLP request.
	request []byte
}

// gather reads the traces' spans. Where they weigh over the budget, each trace
// gets an equal share of it and keeps its longest spans, which are the top of its tree.
func gather(ctx context.Context, source record.Source, ids []traceID, budget int) ([]*gathered, error) {
	var traces []*gathered
	byID := map[traceID]*gathered{}
	for _, id := range ids {
		if byID[id] == nil && id != (traceID{}) {
			byID[id] = &gathered{id: id}
			traces = append(traces, byID[id])
		}
	}
	if len(traces) == 0 {
		return nil, nil
	}
	weight := 0
	query := spanQuery(source, record.AllColumns, func(*record.Process) bool { return true })
	for _, t := range traces {
		query.Traces = append(query.Traces, t.id)
	}
	err := source.Scan(ctx, query, func(b *record.Block) error {
		eachOf(b, byID, func(t *gathered, i int) {
			length := lengthOf(b.Start[i], b.End[i])
			if length < t.floor {
				t.leftOut++
				return
			}
			request := b.Request(i, i+1).Proto
			s := storedSpan{b.Process, b.Start[i], length, len(request) + spanBytes, request}
			t.spans, t.weight = append(t.spans, s), t.weight+s.weight
			if weight += s.weight; weight > budget+budget/2 {
				weight = fit(traces, budget)
			}
		})
		return nil
	})
	fit(traces, budget)
	return slices.DeleteFunc(traces, func(t *gathered) bool { return len(t.spans)+t.leftOut == 0 }), err
}

// eachOf visits the rows that belong to one of the traces. Neighbours often share theirs.
func eachOf(b *record.Block, traces map[traceID]*gathered, visit func(t *gathered, row int)) {
	var t *gathered
	for i, id := range b.TraceID {
		if i == 0 || id != b.TraceID[i-1] {
			t = traces[id]
		}
		if t != nil {
			visit(t, i)
		}
	}
}

// fit cuts the traces down to the budget, and returns their weight. What a light trace does not use goes to the rest.
func fit(traces []*gathered, budget int) (weight int) {
	lightestFirst := slices.SortedFunc(slices.Values(traces), func(a, b *gathered) int { return cmp.Compare(a.weight, b.weight) })
	for i, t := range lightestFirst {
		t.cut((budget - weight) / (len(traces) - i))
		weight += t.weight
	}
	return weight
}

func (t *gathered) cut(share int) {
	if t.weight <= share {
		return
	}
	slices.SortStableFunc(t.spans, func(a, b storedSpan) int { return cmp.Compare(b.length, a.length) })
	before := len(t.spans)
	t.weight = 0
	t.spans = slices.DeleteFunc(t.spans, func(s storedSpan) bool {
		if t.weight+s.weight <= share {
			t.weight += s.weight
			return false
		}
		// One huge span says nothing of how many others fit.
		if s.weight <= share/2 {
			t.floor = max(t.floor, s.length+1)
		}
		return true
	})
	t.leftOut += before - len(t.spans)
}
