package lookup

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/openspan"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxSpans bounds the memory of a trace that holds a whole job. The longest are kept, which keeps the top of the tree.
const maxSpans = 100_000

// loaded is a span as it was stored.
type loaded struct {
	trace      [16]byte
	id, parent uint64
	start, end int64
	name       string
	process    *runs.Process
	// keys, values and detail are its row of those columns.
	keys           string
	values, detail []byte

	// own marks a span of the match's own runs, and wanted one that has the request's id.
	own, wanted, open bool
	// below means that its parent did arrive, but is no part of the match.
	below bool
}

func (s *loaded) ref() reduce.Ref { return reduce.RefOf(s.trace, s.id) }

func (s *loaded) timed() bool { return record.Timed(s.start, s.end) }

// loader collects the spans of a match's traces.
type loader struct {
	spans []*loaded
	// dropped counts the spans beyond maxSpans.
	dropped int
}

// load reads the match's traces from its own runs, and from the others what happened meanwhile.
func (f Finder) load(ctx context.Context, m *Match) (*loader, error) {
	traces, members := map[uint64]bool{}, map[reduce.Ref]*reduce.Member{}
	for i, member := range m.members {
		traces[member.Trace], members[member.Ref] = true, &m.members[i]
	}
	if m.Kind != Rollout {
		traces[reduce.RefOf(m.trace, 0).Trace] = true
	}
	l, open := &loader{}, map[reduce.Ref]*loaded{}
	isRequest, events := newRequestTest(f.Dialect.Serving.RequestID, m.ID), openspan.NewReader()
	for _, run := range f.Runs {
		own, life := slices.Contains(m.runs, run), run.Activity(record.Traces)
		if !own && (m.Kind == Trace || runs.Instant(life.Last).Add(sameOccasion).Before(m.Start)) {
			continue
		}
		for _, signal := range []record.Signal{record.Traces, record.Logs} {
			query := record.Query{Signal: signal, Processes: run.ProcessIDs(), Columns: record.AllColumns &^ record.Envelopes}
			if m.Kind != Rollout {
				query.Traces = [][16]byte{m.trace}
			}
			err := f.Source.Scan(ctx, query, func(b *record.Block) error {
				for i := range b.Len() {
					ref := reduce.RefOf(b.TraceID[i], b.SpanID[i])
					if !traces[ref.Trace] || own && m.Kind == Rollout && members[ref] == nil {
						continue
					}
					s := &loaded{
						trace: b.TraceID[i], id: b.SpanID[i], parent: b.ParentID[i], start: b.Start[i], end: b.End[i], name: b.Name.At(i),
						process: processOf(run, b.Process), keys: b.Keys.At(i), values: slices.Clone(b.Values.At(i)),
						own: own, wanted: own && m.Kind == Request && isRequest(b, i), below: members[ref] != nil && members[ref].Whole,
					}
					if signal == record.Traces {
						s.detail = slices.Clone(b.Detail.At(i))
						l.add(s)
					} else if span, ok := events.Read(b, i); ok && (open[ref] == nil || open[ref].end < span.Seen) {
						s.name, s.parent, s.start, s.end, s.open = span.Name, span.ParentID, span.Start, span.Seen, true
						open[ref] = s
					}
				}
				return nil
			})
			if err != nil {
				return nil, fmt.Errorf("read run %q: %w", run.ID, err)
			}
		}
	}
	for _, s := range l.spans {
		delete(open, s.ref())
	}
	for _, s := range open {
		l.add(s)
	}
	l.prune()
	slices.SortFunc(l.spans, func(a, b *loaded) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end), cmp.Compare(a.id, b.id))
	})
	return l, nil
}

func (l *loader) add(s *loaded) {
	if l.spans = append(l.spans, s); len(l.spans) == 2*maxSpans {
		l.prune()
	}
}

func (l *loader) prune() {
	if len(l.spans) <= maxSpans {
		return
	}
	weight := func(s *loaded) int64 {
		if s.wanted {
			return 1 << 62
		}
		return s.end - s.start
	}
	slices.SortFunc(l.spans, func(a, b *loaded) int {
		return cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(a.start, b.start))
	})
	l.dropped += len(l.spans) - maxSpans
	l.spans = slices.Delete(l.spans, maxSpans, len(l.spans))
}

func processName(run *runs.Run, id record.ProcessID) string { return describe(processOf(run, id)) }

// describe names a process in few words.
func describe(p *runs.Process) string {
	switch {
	case p.Rank != unknown.Int && p.Host != "":
		return fmt.Sprintf("rank %d on %s", p.Rank, p.Host)
	case p.Rank != unknown.Int:
		return fmt.Sprintf("rank %d", p.Rank)
	case p.Host != "" && p.PID != unknown.Int:
		return fmt.Sprintf("%s:%d", p.Host, p.PID)
	}
	return cmp.Or(p.Instance, p.Service, p.Host)
}
