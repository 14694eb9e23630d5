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
	Namesake
	trace      [16]byte
	id, parent uint64
	name       string
	// keys, values and detail are its row of those columns.
	keys           string
	values, detail []byte

	// own marks a span of the match's own runs, and wanted one that has the request's id.
	own, wanted bool
	// parentLeftOut means that its parent did arrive, but is no part of the match.
	parentLeftOut bool
}

func (s *loaded) ref() reduce.Ref { return reduce.RefOf(s.trace, s.id) }

func (s *loaded) timed() bool { return record.Timed(s.Start, s.End) }

// loader collects the spans of a match's traces.
type loader struct {
	spans []*loaded
	// dropped counts the spans beyond maxSpans.
	dropped int
	// open has the latest report of each open span, by its ids.
	open map[reduce.Ref][]*loaded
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
	l := &loader{open: map[reduce.Ref][]*loaded{}}
	isRequest := newRequestTest(f.Dialect.Serving.RequestID, m.ID)
	events := openspan.NewReader()
	for _, run := range f.Runs {
		own, life := slices.Contains(m.runs, run), run.Activity(record.Traces)
		if !own && (m.Kind == Trace || runs.Instant(life.Last).Add(maxTraceGap).Before(m.Start)) {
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
					sender := processOf(run, b.Process).SenderOf(b.Attributes(i), f.Dialect)
					s := &loaded{
						Namesake: Namesake{Sender: sender, Start: b.Start[i], End: b.End[i]},
						trace:    b.TraceID[i], id: b.SpanID[i], parent: b.ParentID[i], name: b.Name.At(i),
						keys: b.Keys.At(i), values: slices.Clone(b.Values.At(i)),
						own: own, wanted: own && m.Kind == Request && isRequest(b, i),
						parentLeftOut: members[ref] != nil && members[ref].Whole,
					}
					if signal == record.Traces {
						s.detail = slices.Clone(b.Detail.At(i))
						l.add(s)
					} else if report, ok := events.Read(b, i); ok {
						s.name, s.parent = report.Name, report.ParentID
						s.Namesake = Namesake{Sender: sender, Start: report.Start, End: report.Seen, Open: true}
						l.addOpen(s)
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
		if reports := l.open[s.ref()]; reports != nil {
			l.open[s.ref()] = slices.DeleteFunc(reports, func(report *loaded) bool { return s.Finishes(report.Namesake) })
		}
	}
	for _, reports := range l.open {
		for _, s := range reports {
			l.add(s)
		}
	}
	l.prune()
	slices.SortFunc(l.spans, func(a, b *loaded) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End), cmp.Compare(a.id, b.id),
			cmp.Compare(a.Sender.Rank, b.Sender.Rank), cmp.Compare(a.Sender.ID, b.Sender.ID))
	})
	return l, nil
}

func (l *loader) add(s *loaded) {
	l.spans = append(l.spans, s)
	if len(l.spans) == 2*maxSpans {
		l.prune()
	}
}

func (l *loader) addOpen(s *loaded) {
	reports := l.open[s.ref()]
	at := slices.IndexFunc(reports, func(other *loaded) bool { return other.Sender == s.Sender })
	if at < 0 {
		l.open[s.ref()] = append(reports, s)
	} else if reports[at].End < s.End {
		reports[at] = s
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
		return s.End - s.Start
	}
	slices.SortFunc(l.spans, func(a, b *loaded) int {
		return cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(a.Start, b.Start))
	})
	l.dropped += len(l.spans) - maxSpans
	l.spans = slices.Delete(l.spans, maxSpans, len(l.spans))
}

// describe names a sender in few words.
func describe(p runs.Sender) string {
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
