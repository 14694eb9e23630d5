package search

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Term is one condition of a search, such as dl.iteration=41.
type Term struct {
	key, operator, text string
	number              float64
	isNumber            bool
}

// The keys that stand for a span's own fields.
const (
	keyName     = "name"
	keyDuration = "duration"
	keyStatus   = "status"
	keyRank     = "rank"
)

var termPattern = regexp.MustCompile(`^\s*([^\s=<>~!]+)\s*(=|!=|<=|>=|<|>|~)\s*("[^"]*"|[^\s"]+)`)

// maxTerms bounds the work for each span.
const maxTerms = 16

// ParseSearch reads terms such as: name=forward rank=5 duration>100ms error.type~"timed out".
func ParseSearch(text string) (terms []Term, err error) {
	for rest := strings.TrimSpace(text); rest != ""; {
		parts := termPattern.FindStringSubmatch(rest)
		if parts == nil || len(terms) == maxTerms {
			return nil, fmt.Errorf("cannot read %q; write up to %d terms such as key=value, key~part or key>3, with quotes around a value that has spaces", strings.TrimSpace(rest), maxTerms)
		}
		t := Term{key: parts[1], operator: parts[2], text: strings.Trim(parts[3], `"`)}
		t.number, err = strconv.ParseFloat(t.text, 64)
		if length, unitErr := time.ParseDuration(t.text); t.key == keyDuration && unitErr == nil {
			t.number, err = length.Seconds(), nil
		}
		if t.isNumber = err == nil; !t.isNumber && (t.key == keyDuration || strings.ContainsAny(t.operator, "<>")) {
			return nil, fmt.Errorf("%s%s needs a number, or for duration a length such as 250ms", t.key, t.operator)
		}
		terms, rest = append(terms, t), rest[len(parts[0]):]
	}
	if len(terms) == 0 {
		return nil, errors.New("the search is empty")
	}
	return terms, nil
}

func (t *Term) holdsOfText(text []byte) bool {
	if t.operator == "~" {
		return bytes.Contains(bytes.ToLower(text), []byte(strings.ToLower(t.text)))
	}
	return t.operator == "=" && string(text) == t.text || t.operator == "!=" && string(text) != t.text
}

func (t *Term) holdsOfNumber(n float64) bool {
	return n < t.number && (t.operator[0] == '<' || t.operator == "!=") || n > t.number && (t.operator[0] == '>' || t.operator == "!=") ||
		n == t.number && t.operator != "!=" && strings.HasSuffix(t.operator, "=")
}

func (t *Term) holds(v record.Value) bool {
	// Past this, a float64 cannot tell neighbouring ids apart.
	const exact = 1 << 53
	if t.isNumber && t.operator != "~" && (t.number < exact || strings.ContainsAny(t.operator, "<>")) {
		if n, ok := v.Float(); ok {
			return t.holdsOfNumber(n)
		}
	}
	if v.Kind() == record.String {
		return t.holdsOfText(v.Bytes())
	}
	return v.Present() && t.holdsOfText([]byte(v.Text()))
}

// Found is the outcome of a search.
type Found struct {
	Total int `json:"total"`
	// Spans are the longest of the matches, the longest first.
	Spans []Hit `json:"spans"`
}

// Hit is a span that a search found.
type Hit struct {
	Origin
	Name    string    `json:"name"`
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
func (s Scope) Search(ctx context.Context, terms []Term) (*Found, error) {
	processes, senders := s.senders(record.Traces, func(p *runs.Process) bool {
		return p.Rank == unknown.Int || !slices.ContainsFunc(terms, func(t Term) bool { return t.key == keyRank && !t.holdsOfNumber(float64(p.Rank)) })
	})
	query := record.Query{Signal: record.Traces, Processes: processes, Columns: record.IDs | record.Times | record.Names}
	keys := make([][]string, len(terms))
	for i, t := range terms {
		switch t.key {
		case keyName, keyDuration:
		case keyStatus:
			query.Columns |= record.Details
		case keyRank:
			keys[i], query.Columns = s.Dialect.Process.Rank, query.Columns|record.Attributes
		default:
			keys[i], query.Columns = []string{t.key}, query.Columns|record.Attributes
		}
	}
	var shares []*searcher
	err := ScanInShares(ctx, s.Source, query, func() func(*record.Block) {
		shares = append(shares, newSearcher(terms, keys, senders))
		return shares[len(shares)-1].visit
	})
	found := &Found{Spans: []Hit{}}
	for _, share := range shares {
		found.Total, found.Spans = found.Total+share.Total, append(found.Spans, share.Spans...)
	}
	found.trim()
	return found, err
}

// searcher is one core's share of a search.
type searcher struct {
	Found
	terms   []Term
	keys    [][]string
	senders map[record.ProcessID]sender
	picker  *record.Picker
	named   *record.Memo[bool]
	// inherited says of each term whether it holds of the block's resource.
	inherited []bool
	// floor is the length that a hit must reach, once there are enough.
	floor float64
}

func newSearcher(terms []Term, keys [][]string, senders map[record.ProcessID]sender) *searcher {
	return &searcher{
		terms: terms, keys: keys, senders: senders, picker: record.NewPicker(keys...), inherited: make([]bool, len(terms)), floor: -1,
		named: record.NewMemo(func(name string) bool {
			return !slices.ContainsFunc(terms, func(t Term) bool { return t.key == keyName && !t.holdsOfText([]byte(name)) })
		}),
	}
}

func (s *searcher) visit(b *record.Block) {
	from := s.senders[b.Process]
	for n := range s.terms {
		s.inherited[n] = s.terms[n].holds(from.Attribute(s.keys[n]...))
	}
	for i := range b.Len() {
		seconds := 0.0
		if record.Timed(b.Start[i], b.End[i]) {
			seconds = float64(b.End[i]-b.Start[i]) / 1e9
		}
		if !s.named.At(&b.Name, i) || !s.matches(b, i, seconds) {
			continue
		}
		if s.Total++; seconds <= s.floor {
			continue
		}
		s.Spans = append(s.Spans, Hit{
			from.origin(), clip(b.Name.At(i)), runs.Instant(b.Start[i]), seconds, hex.EncodeToString(b.TraceID[i][:]), fmt.Sprintf("%016x", b.SpanID[i]),
		})
		if len(s.Spans) == 2*maxHits {
			s.trim()
			s.floor = s.Spans[maxHits-1].Seconds
		}
	}
}

func (s *searcher) matches(b *record.Block, i int, seconds float64) bool {
	var values []record.Value
	for n := range s.terms {
		t, holds := &s.terms[n], true
		switch {
		case s.keys[n] != nil:
			if values == nil {
				values = s.picker.Pick(b, i)
			}
			holds = values[n].Present() && t.holds(values[n]) || !values[n].Present() && s.inherited[n]
		case t.key == keyDuration:
			holds = t.holdsOfNumber(seconds)
		case t.key == keyStatus:
			holds = t.holdsOfText([]byte(record.ReadSpanDetail(b.Detail.At(i)).Status.String()))
		}
		if !holds {
			return false
		}
	}
	return true
}
