package lookup_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/lookup"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
)

type attrs = recordtest.Attributes

func span(trace, id, parent uint64, name string, start, end time.Duration, attributes attrs) recordtest.Span {
	return recordtest.Span{Trace: trace, ID: id, Parent: parent, Name: name, Start: start * time.Second, End: end * time.Second, Attributes: attributes}
}

func from(run, host string, spans ...recordtest.Span) record.Request {
	return recordtest.Spans(attrs{"run.id": run, "host.name": host}, spans...)
}

// strict is a source that passes over all that a query's Traces allow it to.
type strict struct{ record.Source }

func (s strict) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	return s.Source.Scan(ctx, query, func(b *record.Block) error {
		var rows []int
		for i, id := range b.TraceID {
			if len(query.Traces) == 0 || slices.Contains(query.Traces, id) {
				rows = append(rows, i)
			}
		}
		copied, err := record.DecodeBinary(b.AppendBinary(nil))
		if err != nil {
			return err
		}
		copied.Keep(rows)
		return visit(copied)
	})
}

// sketch returns each match's tree in one line: names after their depths, with a star on the critical path.
func sketch(t *testing.T, id string, requests ...record.Request) (lines []string) {
	t.Helper()
	store := strict{recordtest.Load(requests...)}
	all, err := runs.All(t.Context(), store, dialect.Builtin())
	if err != nil {
		t.Fatal(err)
	}
	finder := lookup.Finder{Source: store, Runs: all, Dialect: dialect.Builtin()}
	matches, err := finder.Find(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range matches {
		tree, err := finder.Arrange(t.Context(), m)
		if err != nil {
			t.Fatal(err)
		}
		parts := []string{string(m.Kind)}
		for _, s := range tree.Spans {
			part := fmt.Sprint(s.Depth, s.Name)
			switch {
			case s.Timing == nil:
				part += "?"
			case s.Critical:
				part += "*"
			}
			if s.Timing != nil && s.Shift != 0 {
				part += fmt.Sprintf("%+g", s.Shift)
			}
			if s.Placed != "" {
				part += "(" + string(s.Placed) + ")"
			}
			if s.Open {
				part += "(open)"
			}
			parts = append(parts, part)
		}
		lines = append(lines, strings.Join(parts, " "))
	}
	return lines
}

func TestFindAndArrange(t *testing.T) {
	const trace = "00000000000000000000000000000abc"
	rollout := func(status string, prompt int) attrs {
		return attrs{"xtuner.rollout_id": 7, "xtuner.stage": "agent.run", "xtuner.status": status, "prompt.tokens": prompt}
	}
	request := func(id any) attrs { return attrs{"gen_ai.request.id": id} }
	for name, c := range map[string]struct {
		id       string
		requests []record.Request
		want     []string
	}{
		"a trace across runs and clocks": {trace, []record.Request{
			from("gateway", "a", span(0xabc, 1, 0, "root", 0, 10, nil), span(0xabc, 3, 1, "side", 2, 3, nil)),
			from("server", "b", span(0xabc, 2, 1, "work", 21, 29, nil)),
		}, []string{"trace 0root* 1work*-20 1side"}},
		"seeded jobs that repeat an id": {"0x0000000000000ABC", []record.Request{
			from("monday", "a", span(0xabc, 1, 0, "x", 0, 1, nil)), from("tuesday", "a", span(0xabc, 1, 0, "y", 9000, 9001, nil)),
		}, []string{"trace 0x*", "trace 0y*"}},
		"a prefix": {"0000", []record.Request{
			from("job", "a", span(1, 1, 0, "x", 0, 1, nil), span(2, 1, 0, "y", 1, 2, nil)),
		}, []string{"trace 0x*", "trace 0y*"}},
		"an id beats a prefix": {"0000", []record.Request{
			from("job", "a", span(1, 1, 0, "x", 0, 1, nil), span(2, 1, 0, "y", 1, 2, request("0000"))),
		}, []string{"request 0y*"}},
		"damage": {trace, []record.Request{from("job", "a",
			span(0xabc, 1, 2, "a", 0, 9, nil), span(0xabc, 2, 1, "b", 1, 8, nil),
			span(0xabc, 3, 99, "orphan", 3, 4, nil), span(0xabc, 4, 1, "backwards", 5, 2, nil),
		)}, []string{"trace 0a*(cycle cut) 1backwards? 1b* 0orphan(parent missing)"}},
		"a resumed rollout, and evaluation's": {"7", []record.Request{from("job", "a",
			span(1, 1, 0, "first", 0, 5, rollout("aborted", 50)), span(2, 1, 0, "evaluation", 100, 101, rollout("completed", 9)),
			span(3, 1, 0, "second", 200, 205, rollout("completed", 50)),
			span(4, 1, 0, "call", 201, 203, attrs{"xtuner.rollout_id": 7, "xtuner.stage": "llm_generate"}),
		), from("engine", "a", span(4, 2, 1, "decode", 201, 202, nil))},
			[]string{"rollout 0first* 0second* 1call*(joined by rollout id) 2decode*", "rollout 0evaluation*"}},
		"a rollout in a step's trace": {"7", []record.Request{from("job", "a",
			span(1, 1, 0, "step", 0, 9, nil), span(1, 2, 1, "mine", 0, 5, rollout("completed", 1)), span(1, 3, 2, "inner", 1, 2, nil),
			span(1, 4, 1, "other", 0, 5, attrs{"xtuner.rollout_id": 8}),
		)}, []string{"rollout 0mine* 1inner*"}},
		"a rollout that is only known to be open": {"7", []record.Request{recordtest.Logs(attrs{"run.id": "job"}, recordtest.Event{
			Name: "steplens.span.open", Trace: 1, Span: 1, At: time.Minute,
			Attributes: attrs{"steplens.rollout.id": "7", "steplens.span.name": "rollout", "steplens.span.start_unix_nano": recordtest.Epoch.UnixNano()},
		})}, []string{"rollout 0rollout*(open)"}},
		"a request with its router and other leg, but not its neighbour": {"5", []record.Request{
			from("job", "router", span(1, 1, 0, "client", 0, 99, nil), span(1, 2, 1, "route", 0, 3, nil), span(1, 5, 1, "next", 50, 60, nil)),
			from("job", "prefill", span(1, 3, 2, "prefill", 0, 2, request(5)), span(1, 6, 5, "neighbour", 50, 60, request(6))),
			from("job", "decode", span(1, 4, 2, "decode", 2, 20, request(41))),
		}, []string{"request 0route* 1prefill* 1decode*"}},
		"nothing": {"8", []record.Request{from("job", "a", span(1, 1, 0, "x", 0, 5, rollout("completed", 1)))}, nil},
	} {
		if got := sketch(t, c.id, c.requests...); !slices.Equal(got, c.want) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, c.want)
		}
	}
}

func TestAnIDThatLooksLikeATracesMayBeSomethingElses(t *testing.T) {
	id := fmt.Sprintf("%032x", 1)
	rollout := attrs{"steplens.rollout.id": id}
	got := sketch(t, id, from("rl", "a", span(1, 1, 0, "rollout", 0, 9, rollout)), from("rl", "b", span(2, 2, 1, "judge", 2, 4, rollout)))
	if !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, "rollout") && strings.Contains(line, "judge") }) {
		t.Errorf("a rollout that goes by its first trace's id: got %q, and want it with its other trace", got)
	}
	got = sketch(t, id, from("serving", "a", span(2, 1, 0, "llm_request", 0, 1, attrs{"gen_ai.request.id": id})))
	if want := []string{"request 0llm_request*"}; !slices.Equal(got, want) {
		t.Errorf("a request whose id no trace has: got %q, want %q", got, want)
	}
}
