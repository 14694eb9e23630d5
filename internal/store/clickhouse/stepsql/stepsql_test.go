package stepsql_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/ingest"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/reduce/steps"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/sim/trainingsim"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse"
	"github.com/steplens/steplens/internal/store/clickhouse/stepsql"
	"github.com/steplens/steplens/internal/testenv/engine"
	"github.com/steplens/steplens/internal/tracefile"
)

var (
	seeds    = flag.Int("fold.seeds", 1, "how many runs of random spans to compare")
	captures = flag.String("fold.captures", "../../../../testdata/captures/train-*", "the folders of telemetry to compare")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(engine.Stopping(m)) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load returns a snapshot of what fill sends to a new database.
func load(t testing.TB, url string, fill func(record.Sink)) *clickhouse.Snapshot {
	t.Helper()
	s, err := clickhouse.At(url, func(string) string { return "" })
	check(t, err)
	t.Cleanup(s.Close)
	w, err := s.OpenWriter(t.Context(), store.Options{})
	check(t, err)
	fill(ingest.FromFiles(w))
	check(t, w.Close(t.Context()))
	snapshot, err := s.Snapshot(t.Context())
	check(t, err)
	return snapshot.(*clickhouse.Snapshot)
}

func loadRequests(t testing.TB, url string, requests []record.Request) *clickhouse.Snapshot {
	t.Helper()
	return load(t, url, func(sink record.Sink) {
		for _, r := range requests {
			_, err := sink.Ingest(t.Context(), r)
			check(t, err)
		}
	})
}

// unfolded hides that a source can fold.
type unfolded struct{ record.Source }

// metered counts the spans that reach Go one by one, other than in outlines, and those that were folded.
type metered struct {
	*clickhouse.Snapshot
	folded, loose, scanned atomic.Int64
}

func (m *metered) Fold(ctx context.Context, plan *steps.Plan, visit func(*steps.Pile)) error {
	return stepsql.Fold(ctx, m.Records, plan, func(p *steps.Pile) {
		switch {
		case p.Name == steps.Between:
		case p.Part < steps.Loose:
			m.folded.Add(int64(p.Calls))
		default:
			m.loose.Add(int64(p.Calls))
		}
		visit(p)
	})
}

func (m *metered) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	return m.Snapshot.Scan(ctx, query, func(b *record.Block) error {
		if query.Signal == record.Traces && query.Need == nil {
			m.scanned.Add(int64(b.Len()))
		}
		return visit(b)
	})
}

// compare demands equal tables, to the bit, from folding a snapshot and from sweeping a reference.
// It returns the share of the spans that were folded, and not scanned after all.
func compare(t *testing.T, snapshot *clickhouse.Snapshot, reference record.Source, filter model.Filter) float64 {
	t.Helper()
	all, err := runs.All(t.Context(), reference, dialect.Builtin())
	check(t, err)
	m, spans := &metered{Snapshot: snapshot}, int64(0)
	for _, run := range all {
		want, err := steps.Reduce(t.Context(), unfolded{reference}, run, dialect.Builtin(), filter)
		check(t, err)
		got, err := steps.Reduce(t.Context(), m, run, dialect.Builtin(), filter)
		check(t, err)
		if !reflect.DeepEqual(want, got) {
			t.Fatalf("with %+v (-swept +folded):\n%.6000s", filter, cmp.Diff(want, got))
		}
		spans += run.Activity(record.Traces).Count
	}
	t.Logf("of %d spans, %d were folded, %d loose and %d scanned", spans, m.folded.Load(), m.loose.Load(), m.scanned.Load())
	return float64(min(m.folded.Load(), spans-m.scanned.Load())) / float64(spans)
}

func TestCaptures(t *testing.T) {
	paths, err := filepath.Glob(*captures)
	if check(t, err); len(paths) == 0 {
		t.Fatalf("nothing matches %s", *captures)
	}
	// These have fewer than three steps a process, and the last two are always loose.
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			if _, err := os.Stat(path); err != nil {
				t.Fatal(err)
			}
			snapshot := load(t, engine.URL(t), func(sink record.Sink) {
				_, err := tracefile.Read(t.Context(), []string{path}, sink, tracefile.Options{})
				check(t, err)
			})
			t.Logf("%.2f", compare(t, snapshot, snapshot, model.Filter{}))
		})
	}
}

func TestSimulatedJobsAreMostlyFolded(t *testing.T) {
	type tracing = trainingsim.Tracing
	stuck := []trainingsim.Fault{trainingsim.Stick(trainingsim.Site{Rank: 1, Step: 90, Phase: trainingsim.Forward})}
	for name, job := range map[string]trainingsim.Job{
		"a pipeline that saves and restarts": {
			Stages: 2, TensorSize: 2, SaveEvery: 40, SaveSeconds: 2, Restarts: []trainingsim.Restart{{In: 90, From: 80}},
			Tracing: tracing{SaveWorkers: true, SkewedClocks: true},
		},
		"unnumbered steps of one span": {Logging: 0.1, Tracing: tracing{Unnumbered: true, Detail: trainingsim.AllPasses, WaitIn: trainingsim.Backward}},
		"sampled steps":                {Steps: 900, Tracing: tracing{EveryStep: 3}},
		"a hang":                       {Faults: stuck, KillAt: 100, Tracing: tracing{OpenSpans: true}},
	} {
		t.Run(name, func(t *testing.T) {
			job.Seed, job.Ranks, job.Steps = 1, 4, max(job.Steps, 100)
			requests := trainingsim.New(job).Requests()
			if share := compare(t, loadRequests(t, engine.URL(t), requests), recordtest.Load(requests...), model.Filter{}); share < 0.9 {
				t.Errorf("only %.2f of the spans were folded", share)
			}
		})
	}
}

func TestAwkwardSpansOnTwoShards(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			requests := awkwardRun(seed)
			snapshot, reference := loadRequests(t, engine.ShardedURL(t), requests), recordtest.Load(requests...)
			if share := compare(t, snapshot, reference, model.Filter{}); share < 0.3 {
				t.Errorf("only %.2f of the spans were folded, so little was compared", share)
			}
			for _, filter := range []model.Filter{
				{Steps: &model.Steps{3, 11}},
				{Since: recordtest.Epoch.Add(300 * time.Millisecond), Until: recordtest.Epoch.Add(time.Second), LatestStep: true},
			} {
				compare(t, snapshot, reference, filter)
			}
		})
	}
}
