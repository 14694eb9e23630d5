package jaeger

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/record"
)

const (
	// A span's weight is about its bytes in memory. maxReplyBytes bounds the weight of a reply: some 30,000 ordinary spans, or
	// 30 MB of JSON, which is about what a browser can draw.
	maxReplyBytes = 48 << 20
	// spanBytes is what a span weighs beyond its stored bytes, once decoded.
	spanBytes = 1 << 10
)

// storedTrace is one trace's spans as they are stored.
type storedTrace struct {
	id    traceID
	spans []storedSpan
	// weight sums the spans'; leftOut counts those that did not fit.
	weight, leftOut int
	// Once spans have been left out, none is taken that is shorter than minLength.
	minLength int64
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
func gather(ctx context.Context, source record.Source, ids []traceID, budget int) ([]*storedTrace, error) {
	var traces []*storedTrace
	byID := map[traceID]*storedTrace{}
	for _, id := range ids {
		if byID[id] == nil && id != (traceID{}) {
			byID[id] = &storedTrace{id: id}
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
		eachOf(b, byID, func(t *storedTrace, i int) {
			length := lengthOf(b.Start[i], b.End[i])
			if length < t.minLength {
				t.leftOut++
				return
			}
			request := b.Request(i, i+1).Proto
			s := storedSpan{b.Process, b.Start[i], length, len(request) + spanBytes, request}
			t.spans = append(t.spans, s)
			t.weight += s.weight
			weight += s.weight
			if weight > budget+budget/2 {
				weight = fit(traces, budget)
			}
		})
		return nil
	})
	fit(traces, budget)
	return slices.DeleteFunc(traces, func(t *storedTrace) bool { return len(t.spans)+t.leftOut == 0 }), err
}

// eachOf visits the rows that belong to one of the traces. Neighbours often share theirs.
func eachOf(b *record.Block, traces map[traceID]*storedTrace, visit func(t *storedTrace, row int)) {
	var t *storedTrace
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
func fit(traces []*storedTrace, budget int) (weight int) {
	lightestFirst := slices.SortedFunc(slices.Values(traces), func(a, b *storedTrace) int { return cmp.Compare(a.weight, b.weight) })
	for i, t := range lightestFirst {
		t.trimTo((budget - weight) / (len(traces) - i))
		weight += t.weight
	}
	return weight
}

// trimTo keeps the longest spans that fit in a weight.
func (t *storedTrace) trimTo(share int) {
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
			t.minLength = max(t.minLength, s.length+1)
		}
		return true
	})
	t.leftOut += before - len(t.spans)
}
