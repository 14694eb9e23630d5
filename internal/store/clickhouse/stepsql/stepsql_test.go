package stepsql_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse"
	"github.com/steplens/steplens/internal/store/clickhouse/stepsql"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/testkit/engine"
	"github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

var (
	seeds    = flag.Int("fold.seeds", 1, "how many runs of random spans to compare; above 1, more simulated jobs too")
	captures = flag.String("fold.captures", "../../../../testdata/captures/train-hang", "the folders of telemetry to compare")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(engine.Stopping(m)) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load returns a snapshot of what fill sends to a new database.
func load(t testing.TB, url string, fill func(store.Writer)) *clickhouse.Snapshot {
	t.Helper()
	s, err := clickhouse.At(url, func(string) string { return "" })
	check(t, err)
	t.Cleanup(s.Close)
	w, err := s.OpenWriter(t.Context(), store.Options{})
	check(t, err)
	fill(w)
	check(t, w.Close(t.Context()))
	snapshot, err := s.Snapshot(t.Context())
	check(t, err)
	return snapshot.(*clickhouse.Snapshot)
}

func loadRequests(t testing.TB, url string, requests []record.Request) *clickhouse.Snapshot {
	t.Helper()
	return load(t, url, func(w store.Writer) {
		sink := ingest.FromFiles(w)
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
	folds, folded, loose, scanned atomic.Int64
	// batch, if it is set, replaces the store's.
	batch int64
}

func (m *metered) FoldSpans() int64 {
	if m.batch > 0 {
		return m.batch
	}
	return m.Snapshot.FoldSpans()
}

func (m *metered) Fold(ctx context.Context, plan *steps.Plan, visit func(*steps.Pile)) error {
	m.folds.Add(1)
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
func compare(t *testing.T, m *metered, reference record.Source, filter runs.Filter) float64 {
	t.Helper()
	all, err := runs.All(t.Context(), reference, dialect.Builtin())
	check(t, err)
	var spans int64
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

func TestCapturesAreMostlyFolded(t *testing.T) {
	paths, err := filepath.Glob(*captures)
	if check(t, err); len(paths) == 0 {
		t.Fatalf("nothing matches %s", *captures)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			snapshot := load(t, engine.URL(t), func(w store.Writer) {
				_, err := tracefile.Read(t.Context(), []string{path}, ingest.FromFiles(w), tracefile.Options{})
				check(t, err)
			})
			if share := compare(t, &metered{Snapshot: snapshot}, snapshot, runs.Filter{}); share < 0.8 {
				t.Errorf("only %.2f of the spans were folded", share)
			}
		})
	}
}

// simulated returns a pipeline that saves and restarts, and on request jobs of other kinds.
func simulated(every bool) (all [][]record.Request) {
	type tracing = trainingsim.Tracing
	stuck := []trainingsim.Fault{trainingsim.Stick(trainingsim.Site{Rank: 1, Step: 90, Phase: trainingsim.Forward})}
	for _, job := range []trainingsim.Job{
		{
			Stages: 2, TensorSize: 2, SaveEvery: 40, SaveSeconds: 2, Restarts: []trainingsim.Restart{{In: 90, From: 80}},
			Tracing: tracing{SaveWorkers: true, SkewedClocks: true},
		},
		{Logging: 0.1, Tracing: tracing{Unnumbered: true, Detail: trainingsim.AllPasses, WaitIn: trainingsim.Backward}},
		{Steps: 900, Tracing: tracing{EveryStep: 3}},
		{Faults: stuck, KillAt: 100, Tracing: tracing{OpenSpans: true}},
	} {
		job.Seed, job.Ranks, job.Steps = 1, 4, max(job.Steps, 100)
		if all = append(all, trainingsim.New(job).Requests()); !every {
			break
		}
	}
	return all
}

func TestSimulatedJobsAreMostlyFolded(t *testing.T) {
	for _, requests := range simulated(*seeds > 1) {
		if share := compare(t, &metered{Snapshot: loadRequests(t, engine.URL(t), requests)}, recordtest.Load(requests...), runs.Filter{}); share < 0.9 {
			t.Errorf("only %.2f of the spans were folded", share)
		}
	}
}

func TestALongProcessIsFoldedInParts(t *testing.T) {
	for seed := range uint64(*seeds) {
		a := &awkward{Rand: rand.New(rand.NewPCG(seed, 2)), names: phaseNames[:8], overlap: 0.05}
		a.process(600)
		// Some spans reach from a step of one part into the next part.
		var starts []int
		for _, s := range a.spans {
			if s.Name == "step" {
				starts = append(starts, int(s.Start.Milliseconds()))
			}
		}
		a.add("epoch", starts[10]+1, starts[550])
		a.add("copy (async)", starts[20], starts[590])
		a.add("optimizer", starts[511]+1, starts[512])
		requests := []record.Request{recordtest.Spans(recordtest.Attributes{"run.id": "long", "dl.rank": 0}, a.spans...)}
		m := &metered{Snapshot: loadRequests(t, engine.URL(t), requests), batch: int64(len(a.spans))*2/3 + 1}
		if share := compare(t, m, recordtest.Load(requests...), runs.Filter{}); share < 0.5 || m.folds.Load() != 2 {
			t.Errorf("%.2f of the spans were folded, in %d parts", share, m.folds.Load())
		}
	}
}

// binning folds each plan with histograms too, and holds them to the durations.
type binning struct {
	*clickhouse.Snapshot
	t       *testing.T
	checked int
}

func (b *binning) Fold(ctx context.Context, plan *steps.Plan, visit func(*steps.Pile)) error {
	want, got := map[[3]int]map[uint32]uint32{}, map[[3]int]map[uint32]uint32{}
	count := func(into map[[3]int]map[uint32]uint32, p *steps.Pile, bucket, n uint32) {
		key := [3]int{p.Sheet, p.Name, int(p.Part)}
		if into[key] == nil {
			into[key] = map[uint32]uint32{}
		}
		into[key][bucket] += n
	}
	err := stepsql.Fold(ctx, b.Records, plan, func(p *steps.Pile) {
		for _, duration := range p.Durations {
			count(want, p, uint32(math.Float64bits(steps.Seconds(duration))>>stats.BucketShift), 1)
		}
		visit(p)
	})
	for i := steps.TheStep + 1; i < len(plan.Names); i++ {
		plan.Names[i].Binned = true
	}
	err = errors.Join(err, stepsql.Fold(ctx, b.Records, plan, func(p *steps.Pile) {
		for i, bucket := range p.Histogram.Buckets {
			count(got, p, bucket, p.Histogram.Counts[i])
		}
		if len(p.Durations) > 0 {
			b.t.Errorf("%s has durations too", plan.Names[p.Name].Text)
		}
	}))
	if b.checked += len(want); !reflect.DeepEqual(want, got) {
		b.t.Errorf("(-durations +histograms):\n%.2000s", cmp.Diff(want, got))
	}
	return err
}

func TestHistogramsCountTheDurations(t *testing.T) {
	source := &binning{Snapshot: loadRequests(t, engine.URL(t), simulated(false)[0]), t: t}
	all, err := runs.All(t.Context(), source, dialect.Builtin())
	check(t, err)
	_, err = steps.Reduce(t.Context(), source, all[0], dialect.Builtin(), runs.Filter{})
	if check(t, err); source.checked == 0 {
		t.Error("nothing was folded")
	}
}

func TestAwkwardSpansOnTwoShards(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			requests := awkwardRun(seed)
			snapshot, reference := loadRequests(t, engine.ShardedURL(t), requests), recordtest.Load(requests...)
			if share := compare(t, &metered{Snapshot: snapshot}, reference, runs.Filter{}); share < 0.3 {
				t.Errorf("only %.2f of the spans were folded, so little was compared", share)
			}
			compare(t, &metered{Snapshot: snapshot}, reference, runs.Filter{Steps: &runs.Steps{3, 11}, Since: recordtest.Epoch.Add(300 * time.Millisecond), LatestStep: seed%2 == 1})
		})
	}
}
