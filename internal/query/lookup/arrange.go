package lookup

import (
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/tree"
	"github.com/steplens/steplens/internal/support/words"
)

// Tree is a match with its spans. Lengths of time are seconds.
type Tree struct {
	*Match
	// Seconds runs from the first span's start to the last one's end.
	Seconds float64 `json:"seconds"`
	// Spans are in the order of a drawing: each is followed by those below it.
	Spans []Span `json:"spans"`
	// Notes say what is odd about the tree.
	Notes []string `json:"notes,omitempty"`
}

// Span is a span in a tree.
type Span struct {
	TraceID      string `json:"trace_id"`
	SpanID       string `json:"span_id"`
	ParentSpanID string `json:"parent_span_id,omitempty"`
	// Depth is zero at the top. A span is below the last one before it that is less deep.
	Depth   int    `json:"depth"`
	Name    string `json:"name"`
	Service string `json:"service,omitempty"`
	Process string `json:"process,omitempty"`
	// Timing is nil if the span's times are impossible.
	*Timing

	// Open means that the span had not ended: its times are how far it had got.
	Open   bool   `json:"open,omitempty"`
	Failed bool   `json:"failed,omitempty"`
	Error  string `json:"error,omitempty"`
	// Matched marks the spans that have the id of a request.
	Matched bool `json:"matched,omitempty"`
	// Placed is set if the span does not stand below its parent.
	Placed Placement `json:"placed,omitempty"`

	// Parts split the outermost span of a request.
	Parts []Part `json:"parts,omitempty"`

	Attributes map[string]any `json:"attributes,omitempty"`
	Events     []Event        `json:"events,omitempty"`

	// Identity tells the span from others that have its ids.
	Identity Namesake `json:"-"`
}

// Timing is when a span ran.
type Timing struct {
	// Start is as sent, and Offset counts from the tree's start with Shift added.
	Start  time.Time `json:"start"`
	Offset float64   `json:"offset_seconds"`
	Shift  float64   `json:"clock_shift_seconds,omitempty"`

	Seconds     float64 `json:"seconds"`
	SelfSeconds float64 `json:"self_seconds"`
	// Critical marks a span on the critical path, and CriticalSeconds is its self time there.
	Critical        bool    `json:"critical"`
	CriticalSeconds float64 `json:"critical_seconds"`
}

// Placement says why a span stands where it does.
type Placement string

// The placements.
const (
	ParentMissing Placement = "parent missing"
	CycleCut      Placement = "cycle cut"
	JoinedByID    Placement = "joined by rollout id"
)

// Event is an event of a span.
type Event struct {
	Name       string         `json:"name"`
	Time       time.Time      `json:"time,omitzero"`
	Attributes map[string]any `json:"attributes,omitempty"`
}

// Arrange reads a match's spans, and builds their tree.
func (f Finder) Arrange(ctx context.Context, m *Match) (*Tree, error) {
	l, err := f.load(ctx, m)
	if err != nil {
		return nil, err
	}
	a := &arrangement{Finder: f, spans: l.spans}
	a.link(m)
	if m.Kind != Trace {
		a.spans = a.relevant(m)
		a.link(m)
	}
	t := &Tree{Match: m, Spans: []Span{}}
	a.draw(t)
	a.addNotes(t, l.dropped)
	return t, f.addParts(ctx, t)
}

// arrangement is spans in a forest. Its nodes are the spans', and then one that holds all the tops.
type arrangement struct {
	Finder
	tree.Forest
	spans  []*loaded
	placed []Placement
}

func (a *arrangement) top() int32 { return int32(len(a.spans)) }

func (a *arrangement) link(m *Match) {
	all := tree.Node{Start: math.MaxInt64, Open: true}
	clocks := map[string]int32{"": 0}
	senders := map[runs.Sender]int32{}
	indexOf := map[reduce.Ref]int32{}
	a.Nodes, a.placed = a.Nodes[:0], make([]Placement, len(a.spans))
	for i, s := range a.spans {
		n := tree.Node{
			Trace: s.ref().Trace, ID: s.id, ParentID: s.parent,
			Clock: numberOf(clocks, s.Sender.Host), Process: numberOf(senders, s.Sender), Open: s.Open || !s.timed(),
		}
		if s.timed() {
			n.Start, n.End = s.Start, s.End
			all.Start, all.End = min(all.Start, s.Start), max(all.End, s.End)
		}
		a.Nodes = append(a.Nodes, n)
		indexOf[s.ref()] = int32(i)
	}
	all.Start = min(all.Start, all.End)
	a.Link()
	for _, member := range m.members {
		if i, ok := indexOf[member.Ref]; ok && member.Under != nil && a.Nodes[i].Parent == tree.None {
			if under, ok := indexOf[*member.Under]; ok && !a.descends(under, i) {
				a.Nodes[i].Parent, a.placed[i] = under, JoinedByID
			}
		}
	}
	for i, s := range a.spans {
		n := &a.Nodes[i]
		switch {
		case n.Cut:
			a.placed[i] = CycleCut
		case n.Parent == tree.None && s.parent != 0 && !s.parentLeftOut:
			a.placed[i] = ParentMissing
		}
		if !s.timed() {
			// It takes no time, at a place where it moves nothing.
			n.Start = all.Start
			if n.Parent != tree.None && a.spans[n.Parent].timed() {
				n.Start = a.spans[n.Parent].Start
			}
			n.End = n.Start
		}
		if n.Parent == tree.None {
			n.Parent = a.top()
		}
	}
	all.Parent = tree.None
	a.Nodes = append(a.Nodes, all)
	a.Measure()
}

// numberOf gives each new key the next number.
func numberOf[K comparable](numbers map[K]int32, key K) int32 {
	if _, ok := numbers[key]; !ok {
		numbers[key] = int32(len(numbers))
	}
	return numbers[key]
}

func (a *arrangement) descends(node, from int32) bool {
	for node != tree.None && node != from {
		node = a.Nodes[node].Parent
	}
	return node == from
}

// relevant returns a rollout's spans or a request's, with all below them. A
// request also takes what is above it, up to a span that holds another
// request of the same process: so it keeps its router and its other legs.
func (a *arrangement) relevant(m *Match) (kept []*loaded) {
	keep, shared := make([]bool, len(a.Nodes)), make([]bool, len(a.Nodes))
	servers := map[*runs.Process]bool{}
	for i, s := range a.spans {
		keep[i] = s.wanted || m.Kind == Rollout && s.own
		if s.wanted {
			servers[s.Sender.Process] = true
		}
	}
	shared[a.top()] = true
	for _, i := range slices.Backward(a.Order[1:]) {
		s, parent := a.spans[i], a.Nodes[i].Parent
		if servers[s.Sender.Process] && !s.wanted && !keep[i] {
			for key := range record.EachKey(s.keys) {
				shared[i] = shared[i] || a.Dialect.Serving.RequestID.Has(key)
			}
		}
		shared[parent] = shared[parent] || shared[i]
		keep[parent] = keep[parent] || m.Kind == Request && keep[i]
	}
	for _, i := range a.Order[1:] {
		s, parent := a.spans[i], a.Nodes[i].Parent
		within := parent != a.top() && keep[parent]
		keep[i] = within || keep[i] && (s.wanted || !shared[i])
		if keep[i] {
			s.parentLeftOut = s.parentLeftOut || parent != a.top() && !within
			kept = append(kept, s)
		}
	}
	return kept
}

// draw lists the spans depth first.
func (a *arrangement) draw(t *Tree) {
	origin, end := a.Nodes[a.top()].Start, int64(0)
	// A span that was moved may have been the first or the last.
	if len(a.spans) > 0 {
		origin = math.MaxInt64
	}
	for i := range a.spans {
		origin, end = min(origin, a.Nodes[i].Start), max(end, a.Nodes[i].End)
	}
	t.Seconds = float64(max(end-origin, 0)) / 1e9
	type visit struct {
		node  int32
		depth int
	}
	for stack := []visit{{a.top(), -1}}; len(stack) > 0; {
		v := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if v.node != a.top() {
			t.Spans = append(t.Spans, a.describe(v.node, v.depth, origin))
		}
		for _, child := range slices.Backward(a.Children(v.node)) {
			stack = append(stack, visit{child, v.depth + 1})
		}
	}
}

// minOnPath is the share of a span that must be on the critical path for it
// to be marked. Of spans that run side by side, each begins a moment before the next.
const minOnPath = 0.01

func (a *arrangement) describe(i int32, depth int, origin int64) Span {
	s := a.spans[i]
	n := &a.Nodes[i]
	detail := record.ReadSpanDetail(a.spans[i].detail)
	attributes := record.Unpack(s.keys, s.values)
	span := Span{
		TraceID: hex.EncodeToString(s.trace[:]), SpanID: fmt.Sprintf("%016x", s.id), Depth: depth, Name: s.name,
		Service: s.Sender.Service, Process: describe(s.Sender), Identity: s.Namesake, Open: s.Open, Matched: s.wanted, Placed: a.placed[i],
		Failed: runs.SpanStatus(s.name, detail.Status, attributes, a.Dialect) == record.StatusError,
		Error:  string(detail.Message), Attributes: record.PlainMap(attributes),
	}
	if s.parent != 0 {
		span.ParentSpanID = fmt.Sprintf("%016x", s.parent)
	}
	if s.timed() {
		onPath := n.PathEnd - n.PathStart
		span.Timing = &Timing{
			Start: runs.Instant(s.Start), Offset: float64(n.Start-origin) / 1e9, Shift: float64(n.Shift) / 1e9,
			Seconds: float64(n.End-n.Start) / 1e9, SelfSeconds: float64(n.Self) / 1e9,
			Critical: onPath > 0 && float64(onPath) >= minOnPath*float64(n.End-n.Start), CriticalSeconds: float64(n.Critical) / 1e9,
		}
	}
	names, message := &a.Dialect.Rollouts, ""
	for key, value := range attributes {
		switch {
		case names.Truncated.Has(key):
			span.Open = span.Open || value.True()
		case names.ErrorMessage.Has(key) || names.ErrorType.Has(key) && message == "":
			message = value.Text()
		}
	}
	if span.Failed && span.Error == "" {
		span.Error = message
	}
	for e := range detail.Events() {
		span.Events = append(span.Events, Event{string(e.Name), runs.Instant(e.UnixNano), record.PlainMap(e.Attributes())})
	}
	return span
}

func (a *arrangement) addNotes(t *Tree, dropped int) {
	placed, ids := map[Placement]int{}, map[[2]string]bool{}
	var shifted, untimed, repeated int
	for _, s := range t.Spans {
		placed[s.Placed]++
		if s.Timing == nil {
			untimed++
		} else if s.Shift != 0 {
			shifted++
		}
		if ids[[2]string{s.TraceID, s.SpanID}] {
			repeated++
		}
		ids[[2]string{s.TraceID, s.SpanID}] = true
	}
	note := func(count int, format string) {
		if count > 0 {
			t.Notes = append(t.Notes, fmt.Sprintf(format, words.Count(count, "span")))
		}
	}
	note(dropped, "The trace is too large to hold, so the shortest %s are left out.")
	note(placed[ParentMissing], "No parent arrived for %s: it is still open, was not exported, or was lost.")
	note(placed[JoinedByID], "No trace context reached %s, so the rollout's id and the times give the place.")
	note(placed[CycleCut], "Parents form a cycle, which is cut above %s.")
	note(repeated, "An id is used again by %s. A child stands below the one of its own process, or else the nearest in time.")
	note(shifted, "Clocks disagree, so %s had to be moved to fit a parent. Lengths are as sent.")
	note(untimed, "Impossible times keep %s out of the figures.")
}
