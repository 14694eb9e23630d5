package search

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Found is the outcome of a search.
type Found struct {
	Total int `json:"total"`
	// Spans are the longest of the matches, the longest first.
	Spans []Hit `json:"spans"`
	// Notes say why nothing matches.
	Notes []string `json:"notes,omitempty"`
}

// Hit is a span that a search found.
type Hit struct {
	Origin
	Name string `json:"name"`
	// Start and Seconds are zero if the span's times are impossible.
	Start   time.Time `json:"start,omitzero"`
	Seconds float64   `json:"seconds,omitempty"`
	TraceID string    `json:"trace_id"`
	SpanID  string    `json:"span_id"`
}

// maxHits is a few screens.
const maxHits = 100

func (f *Found) trim() {
	slices.SortFunc(f.Spans, func(a, b Hit) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), a.Start.Compare(b.Start), cmp.Compare(a.SpanID, b.SpanID))
	})
	f.Spans = f.Spans[:min(len(f.Spans), maxHits)]
}

// Search returns the spans of which every term holds. An attribute that a span lacks is sought in its resource.
// A span's own fields are what the SQL view spans has, and no term holds of one that is NULL there.
func (s Scope) Search(ctx context.Context, terms []Term) (*Found, error) {
	ranksOnSpans, err := runs.HaveRanksOnSpans(ctx, s.Source, s.Runs, s.Dialect)
	if err != nil {
		return nil, err
	}
	processes, senders := s.senders(record.Traces, func(p *runs.Process) bool {
		rulesOut := func(t Term) bool { return t.field == fieldRank && !t.holdsOfNumber(float64(p.Rank)) }
		return p.Rank == unknown.Int || !slices.ContainsFunc(terms, rulesOut)
	})
	query := record.Query{Signal: record.Traces, Processes: processes, Columns: columnsFor(terms, ranksOnSpans)}
	var shares []*searcher
	err = ScanInShares(ctx, s.Source, query, func() func(*record.Block) {
		share := &searcher{tester: newTester(terms, s.Dialect, ranksOnSpans), senders: senders, minSeconds: -1}
		shares = append(shares, share)
		return share.visit
	})
	if err != nil {
		return nil, err
	}
	found := &Found{Spans: []Hit{}}
	for _, share := range shares {
		found.Total += share.Total
		found.Spans = append(found.Spans, share.Spans...)
	}
	found.trim()
	if found.Total == 0 {
		found.Notes, err = s.explainNoMatch(ctx, terms, ranksOnSpans)
	}
	return found, err
}

func columnsFor(terms []Term, ranksOnSpans bool) record.Columns {
	columns := record.IDs | record.Times | record.Names
	for _, t := range terms {
		if t.field == fieldStatus {
			columns |= record.Details
		}
		if t.field == fieldStatus || t.field == fieldAttribute || ranksOnSpans {
			columns |= record.Attributes
		}
	}
	return columns
}

// searcher is one core's share of a search.
type searcher struct {
	Found
	*tester
	senders map[record.ProcessID]sender
	// minSeconds is the length that a hit must exceed to be listed, once there are enough.
	minSeconds float64
}

func (s *searcher) visit(b *record.Block) {
	s.enter(b, s.senders[b.Process])
	for i := range b.Len() {
		if !s.allHold(i) {
			continue
		}
		s.Total++
		seconds, timed := s.number(fieldDuration, i)
		if seconds <= s.minSeconds {
			continue
		}
		hit := Hit{
			Origin: s.from.origin(s.rank(i)), Name: clip(b.Name.At(i)), Seconds: seconds,
			TraceID: hex.EncodeToString(b.TraceID[i][:]), SpanID: fmt.Sprintf("%016x", b.SpanID[i]),
		}
		if timed {
			hit.Start = runs.Instant(b.Start[i])
		}
		s.Spans = append(s.Spans, hit)
		if len(s.Spans) == 2*maxHits {
			s.trim()
			s.minSeconds = s.Spans[maxHits-1].Seconds
		}
	}
}

// tester tests terms against the spans of one block at a time. It is not safe for concurrent use.
type tester struct {
	terms        []Term
	dialect      *dialect.Dialect
	ranksOnSpans bool
	// attributes has a field for each term, and failures one for all that can say that a span failed.
	attributes, failures *record.Picker
	// byName remembers, for each term about the name, which names it holds of.
	byName []*record.Memo[bool]

	block *record.Block
	from  sender
	// inherited is the value of each term's attribute in the block's resource.
	inherited []record.Value
}

func newTester(terms []Term, d *dialect.Dialect, ranksOnSpans bool) *tester {
	t := &tester{
		terms: terms, dialect: d, ranksOnSpans: ranksOnSpans, failures: record.NewPicker(d.Rollouts.FailureKeys()),
		inherited: make([]record.Value, len(terms)),
	}
	var keys [][]string
	for _, term := range terms {
		keys = append(keys, term.attributeKeys())
		t.byName = append(t.byName, record.NewMemo(term.holdsOfText))
	}
	t.attributes = record.NewPicker(keys...)
	return t
}

// enter makes the other methods read a block.
func (t *tester) enter(b *record.Block, from sender) {
	t.block, t.from = b, from
	for n := range t.terms {
		t.inherited[n] = from.Attribute(t.terms[n].attributeKeys()...)
	}
}

func (t *tester) allHold(i int) bool {
	for n := range t.terms {
		if !t.holds(n, i) {
			return false
		}
	}
	return true
}

// holds reports whether term n holds of span i.
func (t *tester) holds(n, i int) bool {
	term := &t.terms[n]
	switch term.field {
	case fieldAttribute:
		return term.holdsOfValue(t.attribute(n, i))
	case fieldName:
		return t.byName[n].At(&t.block.Name, i)
	case fieldDuration, fieldRank:
		number, known := t.number(term.field, i)
		return known && term.holdsOfNumber(number)
	}
	text := t.text(term.field, i)
	return text != "" && term.holdsOfText(text)
}

func (t *tester) attribute(n, i int) record.Value {
	if value := t.attributes.Pick(t.block, i)[n]; value.Present() {
		return value
	}
	return t.inherited[n]
}

func (t *tester) rank(i int) int {
	if !t.ranksOnSpans {
		return t.from.Rank
	}
	return t.from.SenderOf(t.block.Attributes(i), t.dialect).Rank
}

// number returns the rank or the duration in seconds.
func (t *tester) number(f field, i int) (n float64, known bool) {
	if f == fieldRank {
		rank := t.rank(i)
		return float64(rank), rank != unknown.Int
	}
	if b := t.block; record.Timed(b.Start[i], b.End[i]) {
		return float64(b.End[i]-b.Start[i]) / 1e9, true
	}
	return 0, false
}

// text returns any field that is text, or "" if the span lacks it.
func (t *tester) text(f field, i int) string {
	b := t.block
	switch {
	case f == fieldName:
		return b.Name.At(i)
	case f == fieldStatus:
		status := record.ReadSpanDetail(b.Detail.At(i)).Status
		if t.failures.Any(b, i) {
			status = runs.SpanStatus(b.Name.At(i), status, b.Attributes(i), t.dialect)
		}
		return status.String()
	case f == fieldHost:
		return t.from.Host
	case f == fieldService:
		return t.from.Service
	case f == fieldRun:
		return t.from.run.ID
	case f == fieldTraceID && b.TraceID[i] != [16]byte{}:
		return hex.EncodeToString(b.TraceID[i][:])
	case f == fieldSpanID && b.SpanID[i] != 0:
		return fmt.Sprintf("%016x", b.SpanID[i])
	case f == fieldParentID && b.ParentID[i] != 0:
		return fmt.Sprintf("%016x", b.ParentID[i])
	}
	return ""
}
