package jaeger

import (
	"encoding/binary"
	"slices"
	"sort"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/words"
)

// separateRepeats gives each span an id of its own, since viewers draw one
// span for each id. Ids repeat for two reasons. In Zipkin's model, the two
// sides of a call share one. And a job that seeds Python's random draws the
// same ids on each rank and in each rerun, so that its traces lie on top of each other.
func (t *trace) separateRepeats(asked window) {
	byID := t.byID()
	seeded := false
	for _, spans := range byID {
		seeded = seeded || len(spans) > 1 && sharedCall(spans) == nil
	}
	if seeded {
		t.keepJobsIn(asked)
		t.warn("Different spans have the same ids, as when a job seeds Python's random. The repeats were given new span ids.")
		byID = t.byID()
	}

	type place struct {
		process record.ProcessID
		id      string
	}
	byPlace := map[place][]*span{}
	for _, s := range t.spans {
		at := place{s.process, string(s.SpanId)}
		byPlace[at] = append(byPlace[at], s)
	}
	parents := map[*span]*span{}
	for _, s := range t.spans {
		candidates := byID[string(s.ParentSpanId)]
		if namesakes := byID[string(s.SpanId)]; sharedCall(namesakes) == s {
			parents[s] = namesakes[slices.IndexFunc(namesakes, func(other *span) bool { return other != s })]
		} else if server := sharedCall(candidates); server != nil {
			parents[s] = server
		} else if len(candidates) > 1 {
			if near := byPlace[place{s.process, string(s.ParentSpanId)}]; near != nil {
				candidates = near
			}
			after := sort.Search(len(candidates), func(i int) bool { return candidates[i].start() > s.start() })
			parents[s] = candidates[max(after-1, 0)]
		}
	}

	newID := t.unusedIDs()
	for _, s := range t.spans {
		namesakes := byID[string(s.SpanId)]
		if server := sharedCall(namesakes); server == s || server == nil && (len(namesakes) == 0 || namesakes[0] != s) {
			s.SpanId = newID()
		}
	}
	for s, parent := range parents {
		s.ParentSpanId = parent.SpanId
	}
}

// byID leaves out the spans that have none.
func (t *trace) byID() map[string][]*span {
	byID := make(map[string][]*span, len(t.spans))
	for _, s := range t.spans {
		if len(s.SpanId) > 0 {
			byID[string(s.SpanId)] = append(byID[string(s.SpanId)], s)
		}
	}
	return byID
}

// sharedCall returns the server's span, if the spans are the two sides of one call.
func sharedCall(spans []*span) *span {
	for i := 0; len(spans) == 2 && i < 2; i++ {
		if spans[i].Kind == tracepb.Span_SPAN_KIND_SERVER && spans[1-i].Kind == tracepb.Span_SPAN_KIND_CLIENT {
			return spans[i]
		}
	}
	return nil
}

// unusedIDs returns a source of ids that no span has, or names as its parent.
func (t *trace) unusedIDs() func() []byte {
	used := map[string]bool{}
	for _, s := range t.spans {
		used[string(s.SpanId)], used[string(s.ParentSpanId)] = true, true
	}
	var last uint64
	return func() []byte {
		for {
			last++
			if id := binary.BigEndian.AppendUint64(nil, last); !used[string(id)] {
				return id
			}
		}
	}
}

// rerunGap is the shortest silence between a job and its rerun, since starting again takes longer.
const rerunGap = int64(time.Minute)

// keepJobsIn splits the spans into jobs at each long silence. It keeps the jobs that overlap the window, or all if none does.
func (t *trace) keepJobsIn(asked window) {
	var kept []*span
	for from := 0; from < len(t.spans); {
		to, end := from+1, t.spans[from].end()
		for ; to < len(t.spans) && t.spans[to].start()-rerunGap <= end; to++ {
			end = max(end, t.spans[to].end())
		}
		if asked.overlaps(t.spans[from].start(), end) {
			kept = append(kept, t.spans[from:to]...)
		}
		from = to
	}
	if len(kept) > 0 && len(kept) < len(t.spans) {
		t.warn("Left out: %s with this trace id, from outside the time range.", words.Count(len(t.spans)-len(kept), "span"))
		t.spans = kept
	}
}
