// Package lookup finds one trace, rollout or request by its id, and arranges its spans as a tree.
package lookup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
)

// Kind is what an id names.
type Kind string

// The kinds of match.
const (
	Trace   Kind = "trace"
	Rollout Kind = "rollout"
	Request Kind = "request"
)

// Match is one thing that has the id. Ids repeat: across runs, between an RL
// run's tasks and its evaluation, and between servers that count their requests.
type Match struct {
	Kind Kind `json:"kind"`
	// ID is whole, even if a prefix was asked for.
	ID    string    `json:"id"`
	Run   string    `json:"run"`
	Start time.Time `json:"start,omitzero"`
	// Process is the one that served a request.
	Process string            `json:"process,omitempty"`
	Rollout *rollouts.Rollout `json:"rollout,omitempty"`

	runs  []*runs.Run
	trace [16]byte
	// end is when the last span of a trace or request ended.
	end     time.Time
	members []reduce.Member
}

// Finder searches some runs.
type Finder struct {
	Source  record.Source
	Runs    []*runs.Run
	Dialect *dialect.Dialect

	// within, unless it is nil, is the one trace that has what is sought.
	within [][16]byte
}

const (
	// minPrefix of a trace id keeps a mistyped rollout number from matching traces.
	minPrefix = 4
	// maxMatches in one run is more than anyone would choose among.
	maxMatches = 1000
)

// Find returns what has that id, the earliest first. If nothing does, it returns the traces whose ids begin with it.
func (f Finder) Find(ctx context.Context, id string) ([]*Match, error) {
	if trace, whole := wholeTraceID(id); whole && f.within == nil {
		// A request's or a rollout's id may only look like a trace's.
		if matches, err := f.Within(trace).find(ctx, id); err != nil || len(matches) > 0 {
			return matches, err
		}
	}
	return f.find(ctx, id)
}

func (f Finder) find(ctx context.Context, id string) ([]*Match, error) {
	var exact, byPrefix []*Match
	for _, run := range f.Runs {
		found, err := f.findRollouts(ctx, run, id)
		if err != nil {
			return nil, err
		}
		exact = append(exact, found...)
		found, err = f.findSpans(ctx, run, id)
		if err != nil {
			return nil, err
		}
		for _, m := range found {
			if m.Kind == Request || strings.TrimLeft(m.ID, "0") == strings.TrimLeft(traceDigits(id), "0") {
				exact = append(exact, m)
			} else {
				byPrefix = append(byPrefix, m)
			}
		}
	}
	if len(exact) == 0 {
		exact = byPrefix
	}
	slices.SortFunc(exact, func(a, b *Match) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Run, b.Run), cmp.Compare(a.Kind, b.Kind), slices.Compare(a.trace[:], b.trace[:]))
	})
	return joinRuns(exact), nil
}

func (f Finder) findRollouts(ctx context.Context, run *runs.Run, id string) (matches []*Match, err error) {
	if f.within != nil {
		if found, err := f.rolloutIsWithin(ctx, run, id); !found || err != nil {
			return nil, err
		}
	}
	// A rollout that is in the trace may be in others too.
	table, found, err := reduce.Find(ctx, f.Source, run, f.Dialect, id)
	var members []reduce.Member
	first := 0
	for i, spans := range found {
		members = append(members, spans...)
		if !table.Attempts[i].Resumed {
			r := rollouts.Describe(table, table.Attempts[first:i+1])
			matches = append(matches, &Match{Kind: Rollout, ID: r.ID, Run: run.ID, Start: r.Start, Rollout: &r, runs: []*runs.Run{run}, members: members})
			members, first = nil, i+1
		}
	}
	return matches, err
}

// traceDigits returns an id's hex digits as a trace id's are written, or "" if it cannot be the start of one.
func traceDigits(id string) string {
	digits := strings.TrimPrefix(strings.ToLower(id), "0x")
	if len(digits) < minPrefix || len(digits) > 32 || strings.Trim(digits, "0123456789abcdef") != "" {
		return ""
	}
	return digits
}

// findSpans returns a match for each trace that the id names, begins, or is a request of.
func (f Finder) findSpans(ctx context.Context, run *runs.Run, id string) (matches []*Match, err error) {
	digits := traceDigits(id)
	trace, whole := wholeTraceID(id)
	requests := f.Dialect.Serving.RequestID
	serves, err := f.narrowed().Mentions(ctx, run.ProcessIDs(), nil, requests.Has)
	if err != nil || !serves && digits == "" {
		return nil, err
	}
	query := record.Query{Signal: record.Traces, Processes: run.ProcessIDs(), Columns: record.IDs | record.Times, Traces: f.within}
	if serves {
		query.Columns |= record.Attributes
	} else if len(digits) == 2*len(trace) {
		query.Traces = [][16]byte{trace}
	}

	type key struct {
		kind  Kind
		trace [16]byte
	}
	known := map[key]*Match{}
	note := func(kind Kind, id string, b *record.Block, i int) {
		m := known[key{kind, b.TraceID[i]}]
		if m == nil {
			if len(matches) == maxMatches {
				return
			}
			m = &Match{Kind: kind, ID: id, Run: run.ID, runs: []*runs.Run{run}, trace: b.TraceID[i]}
			if kind == Request {
				m.Process = describe(processOf(run, b.Process).SenderOf(b.Attributes(i), f.Dialect))
			}
			known[key{kind, m.trace}] = m
			matches = append(matches, m)
		}
		if record.Timed(b.Start[i], b.End[i]) {
			m.cover(runs.Instant(b.Start[i]), runs.Instant(b.End[i]))
		}
	}
	isRequest := newRequestTest(requests, id)
	var text [32]byte
	err = f.Source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			if f.within != nil && b.TraceID[i] != f.within[0] {
				continue
			}
			hex.Encode(text[:], b.TraceID[i][:])
			if digits != "" && string(text[:len(digits)]) == digits || whole && b.TraceID[i] == trace {
				note(Trace, string(text[:]), b, i)
			}
			if serves && isRequest(b, i) {
				note(Request, id, b, i)
			}
		}
		return nil
	})
	return matches, err
}

// newRequestTest returns a test of whether any of the keys gives a span that id.
func newRequestTest(keys dialect.Keys, id string) func(*record.Block, int) bool {
	var fields [][]string
	for _, key := range keys {
		fields = append(fields, []string{key})
	}
	picker := record.NewPicker(fields...)
	return func(b *record.Block, i int) bool {
		return slices.ContainsFunc(picker.Pick(b, i), func(v record.Value) bool {
			if v.Kind() == record.String {
				return isRequestID(v.Bytes(), id)
			}
			return v.Present() && v.Text() == id
		})
	}
}

// isRequestID also takes the ids that vLLM makes of the one that its client gets, by adding each prompt's number.
func isRequestID(given []byte, id string) bool {
	if len(given) < len(id) || string(given[:len(id)]) != id {
		return false
	}
	number, added := bytes.CutPrefix(given[len(id):], []byte("-"))
	return len(given) == len(id) || added && len(id) >= minPrefix && len(number) > 0 && len(bytes.Trim(number, "0123456789")) == 0
}

func (m *Match) cover(start, end time.Time) {
	if m.Start.IsZero() || start.Before(m.Start) {
		m.Start = start
	}
	if end.After(m.end) {
		m.end = end
	}
}

// maxTraceGap is how far apart in time the parts of one trace may be, in two runs or processes. Jobs with one seed repeat ids, but hours apart.
const maxTraceGap = time.Minute

// joinRuns makes one match of a trace or request that crosses runs, as one through a gateway does. The matches are in order of start.
func joinRuns(matches []*Match) (joined []*Match) {
	for _, m := range matches {
		at := slices.IndexFunc(joined, func(other *Match) bool {
			return m.Kind != Rollout && other.Kind == m.Kind && other.trace == m.trace && m.Start.Sub(other.end) < maxTraceGap
		})
		if at < 0 {
			joined = append(joined, m)
			continue
		}
		joined[at].cover(m.Start, m.end)
		joined[at].runs = append(joined[at].runs, m.runs...)
	}
	return joined
}

func processOf(run *runs.Run, id record.ProcessID) *runs.Process {
	at, _ := slices.BinarySearchFunc(run.Processes, id, func(p *runs.Process, id record.ProcessID) int { return cmp.Compare(p.ID, id) })
	return run.Processes[at]
}
