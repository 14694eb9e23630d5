package runs

// A record's rank and a span's status are defined here once, for search, logs, traces and SQL.
// The exception is package clickhousesql, which repeats both rules in SQL and is tested against them.

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Sender is who made a record.
type Sender struct {
	*Process
	// Rank is the process's, or else the one in the record's attributes, or else unknown.Int.
	// Ranks share a Process if their resources are the same.
	Rank int
}

// SenderOf returns the sender of one of the process's records.
func (p *Process) SenderOf(attributes iter.Seq2[string, record.Value], d *dialect.Dialect) Sender {
	if p.Rank != unknown.Int {
		return Sender{p, p.Rank}
	}
	return Sender{p, RankIn(attributes, d)}
}

// Key is a text that tells senders apart, for use in links.
func (s Sender) Key() string {
	if s.Rank == unknown.Int {
		return ProcessKey(s.ID)
	}
	return fmt.Sprint(ProcessKey(s.ID), "-", s.Rank)
}

// RankIn returns the rank that a record's attributes give, or unknown.Int.
func RankIn(attributes iter.Seq2[string, record.Value], d *dialect.Dialect) int {
	rank, keys := unknown.Int, d.Process.Rank
	for key, value := range attributes {
		if i := slices.Index(keys, key); i >= 0 {
			if n, ok := wholeNumber(value); ok {
				// Only a key that the dialect prefers can replace this one.
				rank, keys = n, keys[:i]
			}
		}
	}
	return rank
}

// wholeNumber reads a value that can be a rank, a count or a process id.
func wholeNumber(value record.Value) (int, bool) {
	n, ok := value.Int()
	return int(n), ok && n >= 0 && n <= math.MaxInt32
}

// HaveRanksOnSpans reports whether any span of the runs may give a rank that its process lacks.
// If none does, a span's rank is known without reading its attributes.
func HaveRanksOnSpans(ctx context.Context, source record.Source, runs []*Run, d *dialect.Dialect) (bool, error) {
	var unranked []record.ProcessID
	for _, run := range runs {
		for _, p := range run.Processes {
			if p.Rank == unknown.Int && p.Activity[record.Traces].Count > 0 {
				unranked = append(unranked, p.ID)
			}
		}
	}
	if len(unranked) == 0 {
		return false, nil
	}
	slices.Sort(unranked)
	return source.Mentions(ctx, unranked, nil, d.Process.Rank.Has)
}

// SpanStatus returns the status that a span was sent with, or the error status if its attributes say that it
// failed, as XTuner's do. An attribute that reports a cancellation is no failure.
func SpanStatus(name string, sent record.StatusCode, attributes iter.Seq2[string, record.Value], d *dialect.Dialect) record.StatusCode {
	names, failed := &d.Rollouts, false
	for key, value := range attributes {
		switch {
		case names.ErrorType.Has(key) && names.Statuses.Cancelled.Has(value.Text()):
			return sent
		case names.Raised.Has(key) && value.True(),
			names.IsStatus(name, key) && names.Statuses.Failed.Has(strings.ToLower(value.Text())):
			failed = true
		}
	}
	if failed {
		return record.StatusError
	}
	return sent
}
