package jaeger

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
)

type traceID = [16]byte

const (
	// defaultTraces is Jaeger's default limit.
	defaultTraces = 100
	// maxTraces is about as many as fit in a reply at a few spans each. Jaeger's own page asks for 1,500 at most.
	maxTraces = 10_000
)

// window is a first and a last instant, in Unix nanoseconds.
type window struct{ first, last int64 }

var always = window{math.MinInt64, math.MaxInt64}

func (w window) overlaps(start, end int64) bool { return start <= w.last && end >= w.first }

// mayHold reports whether a process may have a span in the window.
func (w window) mayHold(p *record.Process) bool {
	spans := p.Activity[record.Traces]
	return spans.Untimed > 0 || w.overlaps(spans.First, spans.Last)
}

// search finds the traces in which one span meets every condition. Zero values set none.
type search struct {
	service, operation string
	// began is the window in which the span must start.
	began                    window
	minDuration, maxDuration time.Duration
	tags                     map[string]string
	limit                    int
}

// maxTags keeps the test of a span quick.
const maxTags = 64

func (s search) check(p *params) {
	if s.maxDuration != 0 && s.maxDuration < s.minDuration {
		p.fail("the longest duration, %v, is less than the shortest, %v", s.maxDuration, s.minDuration)
	}
	if len(s.tags) > maxTags {
		p.fail("the search has %d tags; give %d at most", len(s.tags), maxTags)
	}
}

// run returns the traces whose matching spans began last, the latest first.
func (s search) run(ctx context.Context, source record.Source) ([]traceID, error) {
	tags, found := newTagTest(s.tags), newLatest(s.limit)
	columns := record.IDs | record.Times | tags.columns()
	if s.operation != "" {
		columns |= record.Names
	}
	query := spanQuery(source, columns, func(p *record.Process) bool {
		return s.began.mayHold(p) && (s.service == "" || serviceOf(p) == s.service)
	})
	err := source.Scan(ctx, query, func(b *record.Block) error {
		// Later spans come later, so going backwards rules most of them out by their start alone.
		for i := b.Len() - 1; i >= 0; i-- {
			start, length := b.Start[i], time.Duration(lengthOf(b.Start[i], b.End[i]))
			if start >= found.minTime && s.began.overlaps(start, start) && b.TraceID[i] != (traceID{}) &&
				length >= s.minDuration && (s.maxDuration == 0 || length <= s.maxDuration) &&
				(s.operation == "" || b.Name.At(i) == s.operation) && tags.passes(b, i) {
				found.add(b.TraceID[i], start)
			}
		}
		return nil
	})
	return found.trim(), err
}

// lengthOf is zero for a span that has no end, or ends before it starts.
func lengthOf(start, end int64) int64 {
	if start < 0 || end < start {
		return 0
	}
	return end - start
}

// latest keeps the traces that were added with the latest times.
type latest struct {
	limit int
	times map[traceID]int64
	// minTime is the earliest time that can still be among the latest.
	minTime int64
}

func newLatest(limit int) *latest {
	return &latest{limit: limit, times: map[traceID]int64{}, minTime: math.MinInt64}
}

func (l *latest) add(id traceID, at int64) {
	if known, ok := l.times[id]; !ok || at > known {
		l.times[id] = at
		if len(l.times) > 2*l.limit {
			l.trim()
		}
	}
}

// trim forgets all beyond the limit, and returns the rest in order.
func (l *latest) trim() []traceID {
	type entry struct {
		id traceID
		at int64
	}
	entries := make([]entry, 0, len(l.times))
	for id, at := range l.times {
		entries = append(entries, entry{id, at})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if a.at != b.at {
			return cmp.Compare(b.at, a.at)
		}
		return bytes.Compare(a.id[:], b.id[:])
	})
	kept := min(len(entries), l.limit)
	ids := make([]traceID, kept)
	for i, e := range entries[:kept] {
		ids[i] = e.id
	}
	for _, e := range entries[kept:] {
		delete(l.times, e.id)
	}
	if kept == l.limit {
		l.minTime = entries[kept-1].at
	}
	return ids
}
