package serving

import (
	"cmp"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/instrument"
)

const finishCancelled = "cancelled"

// state is what a request has been told. Its methods derive the figures, each
// with whether it is known.
type state struct {
	params                    Params
	scheduled, kvStart, kvEnd time.Time
	sequences                 []sequence
	inputTokens, outputTokens count
	hiddenTokens              int
	failure                   *instrument.Failure
	cancelled                 bool
}

type sequence struct {
	first, last  time.Time // of its outputs
	tokens       int
	uncounted    bool // some output's tokens are not known
	finishReason string
}

type count struct {
	n     int
	known bool
}

func (s *state) fail(errorType, message string) {
	s.failure = &instrument.Failure{Type: errorType, Message: message}
}

// sequence returns the sequence with that index, or nil if it is out of range.
func (s *state) sequence(index int) *sequence {
	if index < 0 || index >= maxSequences {
		return nil
	}
	if missing := index + 1 - len(s.sequences); missing > 0 {
		s.sequences = append(s.sequences, make([]sequence, missing)...)
	}
	return &s.sequences[index]
}

// outputs returns the times of the first and the last output of any sequence,
// which are zero if there was none.
func (s *state) outputs() (first, last time.Time) {
	for _, seq := range s.sequences {
		first = earliest(first, seq.first)
		last = latest(last, seq.last)
	}
	return first, last
}

func (s *state) totalOutputTokens() count {
	if s.outputTokens.known {
		return s.outputTokens
	}
	var total int
	for _, seq := range s.sequences {
		if seq.uncounted {
			return count{}
		}
		total += seq.tokens
	}
	return count{total, total > 0}
}

// timePerOutputToken is that of the sequence that ended last: the time from its
// first token to its last, over its tokens after the first. Dividing by the
// total would make several sequences seem several times as fast.
func (s *state) timePerOutputToken() (_ time.Duration, known bool) {
	if len(s.sequences) == 0 {
		return 0, false
	}
	seq := slices.MaxFunc(s.sequences, func(a, b sequence) int { return a.last.Compare(b.last) })
	tokens := count{seq.tokens, !seq.uncounted}
	if s.outputTokens.known && len(s.sequences) == 1 && s.params.N <= 1 {
		tokens = count{s.outputTokens.n - s.hiddenTokens, true}
	}
	// An answer that came all at once shows no pace.
	if !tokens.known || tokens.n < 2 || !seq.last.After(seq.first) {
		return 0, false
	}
	return seq.last.Sub(seq.first) / time.Duration(tokens.n-1), true
}

// finishReasons has one entry for each sequence, or none if no reason is known.
func (s *state) finishReasons() []string {
	unfinished := "not_finished"
	if s.cancelled {
		unfinished = finishCancelled
		s.sequence(0) // A request that had no output still needs a sequence to carry the reason.
	} else if !slices.ContainsFunc(s.sequences, func(seq sequence) bool { return seq.finishReason != "" }) {
		return nil
	}
	reasons := make([]string, len(s.sequences))
	for i, seq := range s.sequences {
		reasons[i] = cmp.Or(seq.finishReason, unfinished)
	}
	return reasons
}

// earliest and latest take the zero time for unknown.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
