package search

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/query/lookup"
	"github.com/steplens/steplens/internal/record"
)

// TraceQuery names a trace, rollout or request. It needs an ID or an At.
type TraceQuery struct {
	// ID is what steplens show takes.
	ID string
	// At is when a span began. It chooses among the things that have the ID, or
	// finds the span itself, with the help of its Rank and its Seconds if those are known.
	At      time.Time
	Rank    *int64
	Seconds float64
	// Span is the id of the span to select.
	Span string
	// LogSender, if set, says that Span and At are those of a log record, and is that record's Sender.
	// The span within which the record was made is then selected.
	LogSender string
}

// Trace is a tree of spans without their attributes, or else the things to choose among.
type Trace struct {
	Choices []*lookup.Match `json:"choices,omitempty"`

	Match   *lookup.Match `json:"match,omitempty"`
	Seconds float64       `json:"seconds,omitempty"`
	Notes   []string      `json:"notes,omitempty"`
	// Texts holds the names, processes, senders and trace ids, which spans give as indexes.
	Texts []string `json:"texts,omitempty"`
	// Spans are in the order of a drawing: each is followed by those below it.
	Spans []Row `json:"spans,omitempty"`
	// Selected is the index of the span that was asked for.
	Selected *int `json:"selected,omitempty"`
}

// Row is a span of a Trace. Its keys are short because a trace may have 100,000.
type Row struct {
	ID      string `json:"id"`
	Trace   int    `json:"trace,omitempty"`
	Name    int    `json:"name,omitempty"`
	Process int    `json:"process,omitempty"`
	Sender  int    `json:"sender,omitempty"`
	Depth   int    `json:"depth,omitempty"`
	// These are lookup.Timing's, and zero for a span whose times are impossible.
	At       int64   `json:"at,omitempty,string"`
	Offset   float64 `json:"offset,omitempty"`
	Seconds  float32 `json:"seconds,omitempty"`
	Self     float32 `json:"self,omitempty"`
	Critical float32 `json:"critical,omitempty"`
	OnPath   bool    `json:"on_path,omitempty"`

	Open   bool          `json:"open,omitempty"`
	Failed bool          `json:"failed,omitempty"`
	Parts  []lookup.Part `json:"parts,omitempty"`
}

// maxChoices keeps a list of matches to a few screens.
const maxChoices = 100

// Trace returns the tree that a query names.
func (s Scope) Trace(ctx context.Context, q TraceQuery) (*Trace, error) {
	finder := lookup.Finder{Source: s.Source, Runs: s.Runs, Dialect: s.Dialect}
	var found located
	if q.ID == "" {
		var err error
		found, err = s.spanAt(ctx, q)
		if err != nil {
			return nil, err
		}
		q.Span = cmp.Or(q.Span, fmt.Sprintf("%016x", found.id))
		q.ID = cmp.Or(found.request, hex.EncodeToString(found.trace[:]))
		finder = finder.Within(found.trace)
	}
	matches, err := finder.Find(ctx, q.ID)
	switch {
	case err != nil:
		return nil, err
	case len(matches) == 0:
		return nil, fmt.Errorf("%w: no trace, rollout or request has the id %q", ErrNotFound, q.ID)
	case len(matches) > 1 && q.At.IsZero():
		return &Trace{Choices: matches[:min(len(matches), maxChoices)]}, nil
	}
	match := slices.MinFunc(matches, func(a, b *lookup.Match) int {
		return cmp.Compare(a.Start.Sub(q.At).Abs(), b.Start.Sub(q.At).Abs())
	})
	tree, err := finder.Arrange(ctx, match)
	if err != nil {
		return nil, err
	}
	trace := outline(tree)
	if q.LogSender == "" {
		trace.Selected = selectSpan(tree, q, found.process)
		return trace, nil
	}
	trace.Selected = s.selectOwner(tree, q)
	if trace.Selected == nil {
		trace.Notes = slices.Insert(trace.Notes, 0, "The span in which this log was made has not arrived: it is still open, was not exported, or was lost.")
	}
	return trace, nil
}

// selectSpan returns the index of the span with the query's span id. If several have it,
// one that began at the query's instant comes first, and then one of the process.
func selectSpan(tree *lookup.Tree, q TraceQuery, process record.ProcessID) (selected *int) {
	beganThen := false
	for i := range tree.Spans {
		s := &tree.Spans[i]
		if s.SpanID != q.Span {
			continue
		}
		then := s.Identity.Start == q.At.UnixNano()
		if selected == nil || then && (!beganThen || s.Identity.Sender.ID == process) {
			selected, beganThen = &i, then
		}
	}
	return selected
}

// selectOwner returns the index of the span within which the query's log record was made.
func (s Scope) selectOwner(tree *lookup.Tree, q TraceQuery) *int {
	from, ok := s.senderWithKey(q.LogSender)
	if !ok {
		return nil
	}
	var indexes []int
	var namesakes []lookup.Namesake
	for i := range tree.Spans {
		if tree.Spans[i].SpanID == q.Span {
			indexes = append(indexes, i)
			namesakes = append(namesakes, tree.Spans[i].Identity)
		}
	}
	if owner := lookup.Owner(namesakes, from, q.At.UnixNano()); owner >= 0 {
		return &indexes[owner]
	}
	return nil
}

func traceID(text string) (id [16]byte, ok bool) {
	decoded, err := hex.DecodeString(text)
	if err != nil || len(decoded) != len(id) {
		return id, false
	}
	return [16]byte(decoded), true
}

func outline(tree *lookup.Tree) *Trace {
	t := &Trace{Match: tree.Match, Seconds: tree.Seconds, Notes: tree.Notes, Spans: make([]Row, len(tree.Spans))}
	indexes := map[string]int{}
	intern := func(text string) int {
		if _, ok := indexes[text]; !ok {
			indexes[text] = len(t.Texts)
			t.Texts = append(t.Texts, clip(text))
		}
		return indexes[text]
	}
	for i, s := range tree.Spans {
		row := Row{
			ID: s.SpanID, Trace: intern(s.TraceID), Name: intern(s.Name), Process: intern(s.Process), Sender: intern(s.Identity.Sender.Key()),
			Depth: s.Depth, Open: s.Open, Failed: s.Failed, Parts: s.Parts,
		}
		if s.Timing != nil {
			row.At = s.Start.UnixNano()
			row.Offset = s.Offset
			row.OnPath = s.Critical
			row.Seconds = float32(s.Seconds)
			row.Self = float32(s.SelfSeconds)
			row.Critical = float32(s.CriticalSeconds)
		}
		t.Spans[i] = row
	}
	return t
}

// located is a span that spanAt found.
type located struct {
	trace   [16]byte
	id      uint64
	process record.ProcessID
	// misfit is lower for a span whose length is a better match.
	misfit  float64
	request string
}

// spanAt returns the span that began at the query's instant: the one nearest its length, or else the longest.
func (s Scope) spanAt(ctx context.Context, q TraceQuery) (located, error) {
	processes, _ := s.senders(record.Traces, mayHaveRank(q.Rank))
	at, best := q.At.UnixNano(), located{misfit: math.Inf(1)}
	var mu sync.Mutex
	query := record.Query{Signal: record.Traces, Processes: processes, Columns: record.IDs | record.Times}
	err := ScanInShares(ctx, s.Source, query, func() func(*record.Block) {
		return func(b *record.Block) {
			for i, start := range b.Start[:b.Len()] {
				if start != at {
					continue
				}
				misfit := q.Seconds - float64(b.End[i]-start)/1e9
				if q.Seconds > 0 {
					misfit = math.Abs(misfit)
				}
				mu.Lock()
				if misfit < best.misfit || misfit == best.misfit && b.SpanID[i] < best.id {
					best = located{trace: b.TraceID[i], id: b.SpanID[i], process: b.Process, misfit: misfit}
				}
				mu.Unlock()
			}
		}
	})
	if err != nil {
		return best, err
	}
	if math.IsInf(best.misfit, 1) {
		return best, fmt.Errorf("%w: no finished span began at %s", ErrNotFound, q.At.Format(time.RFC3339Nano))
	}
	// One trace may hold many requests, and then only this one is wanted.
	ids := record.NewPicker(s.Dialect.Serving.RequestID)
	query.Processes = []record.ProcessID{best.process}
	query.Traces = [][16]byte{best.trace}
	query.Columns = record.IDs | record.Attributes
	err = s.Source.Scan(ctx, query, func(b *record.Block) error {
		for i, id := range b.SpanID[:b.Len()] {
			if id == best.id && b.TraceID[i] == best.trace {
				best.request = ids.Pick(b, i)[0].Text()
			}
		}
		return nil
	})
	return best, err
}
