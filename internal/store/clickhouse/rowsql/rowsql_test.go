package rowsql_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
	attempts "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/testkit/engine"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
	"github.com/steplens/steplens/internal/testkit/sim/servingsim"
	"github.com/steplens/steplens/internal/testkit/twostores"
)

// The contract suite already compares the captures' whole reports.
var full = flag.Bool("full", false, "also compare the captures and the simulators, and more seeds")

func TestMain(m *testing.M) { goleak.VerifyTestMain(engine.Stopping(m)) }

type (
	attrs = recordtest.Attributes
	span  = recordtest.Span
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describe returns all that both reductions give of a run, and how many requests and attempts that is.
func describe(t *testing.T, source record.Source, run *runs.Run, filter runs.Filter) (text string, rows int) {
	t.Helper()
	var parts []any
	served, err := requests.Reduce(t.Context(), source, run, &dialect.Builtin().Serving, filter)
	if check(t, err); served != nil {
		report, diagnosis := serving.Analyze(served, serving.Objectives{TTFT: time.Second})
		var lines []string
		for _, r := range served.Requests {
			lines = append(lines, fmt.Sprint(r.Arrival, r.TTFT, r.TPOT, r.E2E, r.Routing, r.Queue, r.Prefill, r.KVTransfer, r.InputTokens, r.OutputTokens, r.Role,
				[]string{served.Replicas[r.Replica].Name, served.Models[r.Model], served.Finishes[r.Finish], served.Errors[r.Error]}, served.IDs[r]))
		}
		slices.Sort(lines)
		parts, rows = append(parts, report, diagnosis, served.Gaps, lines), len(lines)
	}
	tried, err := attempts.Reduce(t.Context(), source, run, dialect.Builtin(), filter)
	if check(t, err); tried != nil {
		report, diagnosis := rollouts.Analyze(tried)
		parts, rows = append(parts, report, diagnosis, slices.Collect(rollouts.List(tried))), rows+len(tried.Attempts)
	}
	encoded, err := json.MarshalIndent(parts, "", " ")
	check(t, err)
	return string(encoded), rows
}

func simulations(seed uint64) (fills []twostores.Fill) {
	for i, producer := range append(servingsim.Producers, servingsim.Disaggregated) {
		c := servingsim.Config{
			Seed: seed<<8 + uint64(i), Run: fmt.Sprint(producer, i, "-", seed), Producer: producer, Requests: 120, Unjoined: i == len(servingsim.Producers),
			Replicas: []servingsim.Replica{{Slowdown: 2}, {Failing: servingsim.Spell{To: 1, Factor: 0.1}}, {}},
		}
		fills = append(fills, func(ctx context.Context, sink record.Sink) error { return servingsim.Run(ctx, c, sink) })
	}
	for i, c := range []rolloutsim.Config{{Raising: 3, Stuck: 2, Evaluation: 8, Skew: 3}, {Turns: 3, Runaways: 1}, {Turns: 3, NoContext: true, Unnamed: true}} {
		c.Seed, c.Run, c.Steps, c.Rollouts, c.FaultFrom = seed, fmt.Sprint("rollouts", i, "-", seed), 3, 32, 2
		fills = append(fills, func(ctx context.Context, sink record.Sink) error { return rolloutsim.Run(ctx, c, sink) })
	}
	return append(fills, twostores.Requests(randomRequests(seed)...), twostores.Requests(randomRollouts(seed)...))
}

func TestBothStoresGiveTheSameTablesInAnyOrder(t *testing.T) {
	fills := []twostores.Fill{twostores.Requests(randomRequests(0)...), twostores.Requests(randomRollouts(0)...)}
	if *full {
		fills = append(slices.Concat(simulations(0), simulations(1), simulations(2), simulations(3)), twostores.Captures("*-*"))
	}
	pair := twostores.Load(t, engine.ShardedURL(t), fills...)
	compared := 0
	for n, run := range pair.Runs {
		life := run.Activity(record.Traces)
		third := (life.Last - life.First) / 3
		narrow := []runs.Filter{
			{Since: time.Unix(0, life.First+third), Until: time.Unix(0, life.Last-third)}, {Steps: &runs.Steps{1, 2}}, {LatestStep: true},
		}
		for i, filter := range []runs.Filter{{}, narrow[n%len(narrow)]} {
			want, rows := describe(t, pair.Embedded, run, filter)
			others := map[string]record.Source{"ClickHouse": pair.ClickHouse}
			if i == 0 {
				others["shuffled"] = shuffled{pair.Embedded, uint64(n)}
			}
			for name, other := range others {
				if got, _ := describe(t, other, run, filter); got != want {
					t.Errorf("%s with %+v (-embedded +%s):\n%.3000s", run.ID, filter, name, cmp.Diff(want, got))
				}
			}
			if rows == 0 && i == 0 {
				break
			}
			compared += rows
		}
	}
	if t.Logf("%d runs, %d requests and attempts", len(pair.Runs), compared); compared < 500 {
		t.Error("that is too few to prove anything")
	}
}

// shuffled gives the records one at a time, in an order and in shares of its own.
type shuffled struct {
	record.Source
	seed uint64
}

func (s shuffled) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	var singles []*record.Block
	err := s.Source.Scan(ctx, record.Query{Signal: query.Signal, Processes: query.Processes, Columns: record.AllColumns}, func(b *record.Block) error {
		kept, err := record.DecodeBinary(b.AppendBinary(nil))
		for i := 0; err == nil && i < b.Len(); i++ {
			one := *kept
			one.TraceID, one.SpanID, one.ParentID, one.Start, one.End = one.TraceID[i:], one.SpanID[i:], one.ParentID[i:], one.Start[i:], one.End[i:]
			one.Name.Index, one.Keys.Index = one.Name.Index[i:], one.Keys.Index[i:]
			one.Values.Offsets, one.Detail.Offsets = one.Values.Offsets[i:], one.Detail.Offsets[i:]
			one.SetLen(1)
			singles = append(singles, &one)
		}
		return err
	})
	for n, i := range rand.New(rand.NewPCG(s.seed, 0)).Perm(len(singles)) {
		if err == nil && query.Takes(uint64(n)) {
			err = visit(singles[i])
		}
	}
	return err
}

// watched counts the records that a source gives, and those that hold a secret.
type watched struct {
	record.Source
	records, secrets atomic.Int64
}

const secret = "a private prompt"

func (w *watched) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	return w.Source.Scan(ctx, query, func(b *record.Block) error {
		w.records.Add(int64(b.Len()))
		if bytes.Contains(b.Values.Data, []byte(secret)) || bytes.Contains(b.Detail.Data, []byte(secret)) {
			w.secrets.Add(1)
		}
		return visit(b)
	})
}

func TestClickHouseSendsOnlyWhatIsRead(t *testing.T) {
	events := []recordtest.Event{{Name: "gen_ai.content.prompt", Attributes: attrs{"gen_ai.prompt": secret}}}
	spans := []span{
		{Trace: 1, ID: 1, Name: "llm_request", End: time.Second, Attributes: attrs{"gen_ai.input.messages": secret}, Events: events},
		{Trace: 2, ID: 2, Name: "rollout", End: time.Second, Attributes: attrs{"steplens.rollout.id": 1, "prompt": secret}, Events: events},
		{Trace: 2, ID: 3, Parent: 2, Name: "an heir", End: time.Second, Attributes: attrs{"prompt": secret}},
	}
	for id := uint64(10); id < 100; id++ {
		spans = append(spans, span{Trace: id, ID: id, Name: "unrelated", Attributes: attrs{"gen_ai.operation.name": "create_agent"}})
	}
	pair := twostores.Load(t, engine.URL(t), twostores.Requests(recordtest.Spans(attrs{"run.id": "job"}, spans...)))
	embedded, remote := &watched{Source: pair.Embedded}, &watched{Source: pair.ClickHouse}
	want, _ := describe(t, embedded, pair.Runs[0], runs.Filter{})
	if got, rows := describe(t, remote, pair.Runs[0], runs.Filter{}); got != want || rows != 2 {
		t.Errorf("%d rows:\n%s", rows, cmp.Diff(want, got))
	}
	if embedded.secrets.Load() == 0 || remote.secrets.Load() != 0 || remote.records.Load() != 3 {
		t.Errorf("ClickHouse sent %d spans, and %d blocks with a prompt where the embedded store has %d",
			remote.records.Load(), remote.secrets.Load(), embedded.secrets.Load())
	}
}

func TestNamesAndKeysAreOnlyText(t *testing.T) {
	const key = `it's a \ {key:String} ?`
	var spans []span
	for i, name := range []string{`50%_\' x`, "50%_\\' \ny", `500_\' x`, `50%%\' x`, `it's`, `it`, "marked"} {
		spans = append(spans, span{Trace: 1, ID: uint64(i + 1), Name: name, Attributes: attrs{key: name, "other": 1}})
	}
	pair := twostores.Load(t, engine.URL(t), twostores.Requests(recordtest.Spans(attrs{"run.id": "job"}, spans...)))
	need := &record.Need{
		Only: record.Choice{Names: []string{`50%_\' *`, `it's`}, Marks: []record.Mark{{Keys: []string{key}, Texts: []string{"marked"}}}},
		Keys: []string{key},
	}
	var got []string
	query := record.Query{Processes: pair.Runs[0].ProcessIDs(), Columns: record.Attributes, Need: need}
	check(t, pair.ClickHouse.Scan(t.Context(), query, func(b *record.Block) error {
		for i := range b.Len() {
			for _, value := range b.Attributes(i) {
				got = append(got, value.Text())
			}
		}
		return nil
	}))
	slices.Sort(got)
	if diff := cmp.Diff([]string{"50%_\\' \ny", `50%_\' x`, `it's`, "marked"}, got); diff != "" {
		t.Error(diff)
	}
}
