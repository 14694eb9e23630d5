package search

// An empty result may mean that nothing is wrong with the job, or that something is wrong with the search.
// So the spans are read again to learn which term matches nothing, and what they have in its place.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// maxCollected bounds the keys, and the values of one key, from which suggestions are chosen.
	maxCollected = 1000
	// maxSuggested is as many as fit in a sentence.
	maxSuggested = 5
	// maxSuggestedBytes keeps a prompt or a stack out of a suggestion.
	maxSuggestedBytes = 80
)

// survey is what the spans have for one term's key.
type survey struct {
	// holds says that the term holds of some span.
	holds  bool
	values textSet
	// min and max are the range of the values that are numbers. Without any, min is above max.
	min, max float64
}

// textSet holds up to maxCollected texts.
type textSet map[string]bool

func (s textSet) add(text string) {
	if len(s) < maxCollected {
		s[words.Cut(text, maxSuggestedBytes)] = true
	}
}

// explainNoMatch returns a sentence for each term that holds of no span.
func (s Scope) explainNoMatch(ctx context.Context, terms []Term, ranksOnSpans bool) ([]string, error) {
	processes, senders := s.senders(record.Traces, nil)
	if len(processes) == 0 {
		return []string{"No spans have arrived."}, nil
	}
	surveys, keys := make([]survey, len(terms)), textSet{}
	for n := range surveys {
		surveys[n] = survey{values: textSet{}, min: math.Inf(1), max: math.Inf(-1)}
	}
	addKeys := record.NewMemo(func(packed string) bool {
		for key := range record.EachKey(packed) {
			keys.add(key)
		}
		return true
	})
	t := newTester(terms, s.Dialect, ranksOnSpans)
	query := record.Query{Signal: record.Traces, Processes: processes, Columns: columnsFor(terms, ranksOnSpans)}
	eachHolds, err := record.ScanUntil(ctx, s.Source, query, func(b *record.Block) bool {
		t.enter(b, senders[b.Process])
		for i := range b.Len() {
			if query.Columns&record.Attributes != 0 {
				addKeys.At(&b.Keys, i)
			}
			for n := range surveys {
				surveys[n].add(t, n, i)
			}
		}
		return !slices.ContainsFunc(surveys, func(s survey) bool { return !s.holds })
	})
	if err != nil {
		return nil, err
	}
	if eachHolds {
		return []string{"Each term matches some spans, but none matches them all."}, nil
	}
	for _, id := range processes {
		for key := range senders[id].Attributes() {
			keys.add(key)
		}
	}
	for key := range fields {
		keys[key] = true
	}
	var notes []string
	for n, survey := range surveys {
		if !survey.holds {
			notes = append(notes, survey.explain(&terms[n], keys))
		}
	}
	return notes, nil
}

// add notes what span i has for term n.
func (s *survey) add(t *tester, n, i int) {
	s.holds = s.holds || t.holds(n, i)
	if s.holds {
		return
	}
	var number float64
	var isNumber bool
	switch f := t.terms[n].field; f {
	case fieldDuration, fieldRank:
		number, isNumber = t.number(f, i)
	case fieldAttribute:
		value := t.attribute(n, i)
		number, isNumber = value.Float()
		if !isNumber && value.Present() && len(s.values) < maxCollected {
			s.values.add(value.Text())
		}
	default:
		if text := t.text(f, i); text != "" {
			s.values.add(text)
		}
	}
	if isNumber {
		s.min, s.max = min(s.min, number), max(s.max, number)
	}
}

func (s *survey) explain(t *Term, keys textSet) string {
	hasNumbers := s.min <= s.max
	if !hasNumbers && len(s.values) == 0 {
		if t.field != fieldAttribute {
			return fmt.Sprintf("No span has a known %s.", strings.ToLower(t.key))
		}
		return fmt.Sprintf("No span or resource has the key %q. The nearest keys are %s.", t.key, nearest(t.key, keys))
	}
	note := fmt.Sprintf("Nothing matches %s.", t.typed)
	if t.isWord {
		note = fmt.Sprintf("No span's name has %q in it.", t.text)
	}
	if hasNumbers {
		write := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
		if t.field == fieldDuration {
			write = words.Seconds
		}
		note += fmt.Sprintf(" Its values run from %s to %s.", write(s.min), write(s.max))
	}
	if len(s.values) > 0 {
		note += fmt.Sprintf(" The nearest values of %s are %s.", t.key, nearest(t.text, s.values))
	}
	switch {
	case strings.Contains(t.text, "*"):
		note += fmt.Sprintf(" There are no wildcards or patterns: %s~part finds a part of the text.", t.key)
	case t.isWord:
		note += " To search by anything but the name, write key=value."
	case t.operator == "=" && !t.negated && len(s.values) > 0 && t.field != fieldStatus:
		note += " The operator = takes the whole value in its own letter case, and ~ any part in any case."
	}
	return note
}

// nearest lists the few texts that are most like a wanted one, in quotes.
func nearest(wanted string, among textSet) string {
	likeness := map[string]float64{}
	for text := range among {
		likeness[text] = similarity(strings.ToLower(wanted), strings.ToLower(text))
	}
	texts := slices.SortedFunc(maps.Keys(among), func(a, b string) int {
		return cmp.Or(cmp.Compare(likeness[b], likeness[a]), cmp.Compare(a, b))
	})
	texts = texts[:min(len(texts), maxSuggested)]
	for i, text := range texts {
		texts[i] = strconv.Quote(text)
	}
	return words.List(texts)
}

// similarity is the share of their pairs of neighbouring bytes that two texts have in common, plus one if either contains the other.
func similarity(a, b string) float64 {
	a = words.Cut(a, maxSuggestedBytes)
	share, padded := 0.0, " "+a+" "
	for i := range len(a) + 1 {
		if strings.Contains(" "+b+" ", padded[i:i+2]) {
			share += 2 / float64(len(a)+len(b)+2)
		}
	}
	if strings.Contains(a, b) || strings.Contains(b, a) {
		share++
	}
	return share
}
