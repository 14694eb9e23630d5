package monitor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

func TestMain(m *testing.M) {
	if err := readAPart(); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}

// readAPart has the store make its shared decoder, whose channel would otherwise belong to the first bubble that used it.
func readAPart() error {
	dir, err := os.MkdirTemp("", "monitor")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	writer, err := local.Open(dir, store.Options{})
	if err != nil {
		return err
	}
	ctx := context.Background()
	blocks, _, _ := new(record.Splitter).Split(oneStep(nil, 1, 0, time.Second))
	if err := errors.Join(writer.Append(ctx, blocks, false), writer.Close(ctx)); err != nil {
		return err
	}
	snapshot, err := local.OpenSnapshot(dir)
	if err == nil {
		snapshot.Close()
	}
	return err
}

// logged has the warnings of the current test's Watcher.
var logged strings.Builder

// inServer runs a test an hour after recordtest.Epoch. Its add stores one step of a run, made some time ago.
func inServer(t *testing.T, test func(t *testing.T, w *monitor.Watcher, add func(run string, ago time.Duration) record.ProcessID)) {
	inServerWith(t, func(t *testing.T, w *monitor.Watcher, keep func(record.Request) record.ProcessID) {
		step := 0
		test(t, w, func(run string, ago time.Duration) record.ProcessID {
			step++
			return keep(oneStep(recordtest.Attributes{"steplens.run.id": run}, step, ago, time.Second))
		})
	})
}

func oneStep(resource recordtest.Attributes, step int, ago, length time.Duration) record.Request {
	end := time.Since(recordtest.Epoch) - ago
	return recordtest.Spans(resource, recordtest.Span{
		Trace: uint64(step), ID: 1, Name: "step", Start: end - length, End: end, Attributes: recordtest.Attributes{"dl.iteration": step},
	})
}

func inServerWith(t *testing.T, test func(t *testing.T, w *monitor.Watcher, keep func(record.Request) record.ProcessID)) {
	dir := t.TempDir()
	logged.Reset()
	// The store pools channels, which must not pass from one bubble to the next. Two collections empty a pool.
	runtime.GC()
	runtime.GC()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(recordtest.Epoch.Add(time.Hour)))
		writer, err := local.Open(dir, store.Options{Scratch: true})
		if err != nil {
			t.Fatal(err)
		}
		data := live.Open(local.At(dir), dialect.Builtin())
		w := monitor.New(data, slog.New(slog.NewTextHandler(&logged, nil)))
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { w.Run(ctx) })
		test(t, w, func(request record.Request) record.ProcessID {
			blocks, _, _ := new(record.Splitter).Split(request)
			if err := writer.Append(ctx, blocks, true); err != nil {
				t.Fatal(err)
			}
			return blocks[0].Process
		})
		cancel()
		running.Wait()
		data.Close()
		if err := writer.Close(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestRunsAreLiveByTheirArrivalOrTheirOwnTimes(t *testing.T) {
	inServer(t, func(t *testing.T, w *monitor.Watcher, add func(string, time.Duration) record.ProcessID) {
		want := func(runs string) {
			t.Helper()
			var got []string
			for _, run := range w.State(t.Context()).Runs {
				got = append(got, fmt.Sprint(run.ID, ":", run.Training.Steps))
			}
			if strings.Join(got, " ") != runs {
				t.Errorf("the live runs are %q, want %q", got, runs)
			}
		}
		add("imported", time.Hour)
		add("from the future", -24*time.Hour)
		add("followed", 10*time.Minute)
		w.Hear(add("wrong clock", 24*time.Hour))
		want("wrong clock:1 followed:1")
		add("followed", 9*time.Minute)
		want("wrong clock:1 followed:2")
		time.Sleep(monitor.LiveFor - time.Minute)
		want("wrong clock:1")
		time.Sleep(2 * time.Minute)
		want("")
		if logged.Len() > 0 {
			t.Errorf("the log is %q", logged.String())
		}
	})
}

func TestTheRunsHeardLastAreWatched(t *testing.T) {
	inServer(t, func(t *testing.T, w *monitor.Watcher, add func(string, time.Duration) record.ProcessID) {
		for i := range monitor.MaxRuns + 2 {
			add(fmt.Sprint(i), time.Duration(i)*time.Second)
		}
		state := w.State(t.Context())
		if len(state.Runs) != monitor.MaxRuns || state.Unwatched != 2 || slices.ContainsFunc(state.Runs, func(r *monitor.Run) bool { return r.ID == "100" }) {
			t.Errorf("%d runs are watched, and %d not", len(state.Runs), state.Unwatched)
		}
		if !strings.Contains(logged.String(), "unwatched=2") {
			t.Errorf("the log is %q", logged.String())
		}
	})
}

func TestARunCanBeJudgedOnceItHasStepsEnough(t *testing.T) {
	inServer(t, func(t *testing.T, w *monitor.Watcher, add func(string, time.Duration) record.ProcessID) {
		add("short", 0)
		for step := range time.Duration(50) {
			add("long", (50-step)*time.Second)
		}
		judgeable := map[string]bool{}
		for _, run := range w.State(t.Context()).Runs {
			judgeable[run.ID] = run.Judged
		}
		if len(judgeable) != 2 || judgeable["short"] || !judgeable["long"] {
			t.Errorf("got %v", judgeable)
		}
	})
}

func TestStateDoesNotOutwaitItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if state := monitor.New(nil, nil).State(ctx); !state.At.IsZero() {
		t.Errorf("got %+v before any round", state)
	}
}

// fromHook puts a request's spans in the hook's scope.
func fromHook(request record.Request) record.Request {
	var traces tracepb.TracesData
	_ = proto.Unmarshal(request.Proto, &traces)
	traces.ResourceSpans[0].ScopeSpans[0].Scope = &commonpb.InstrumentationScope{Name: runs.HookScope}
	request.Proto, _ = proto.Marshal(&traces)
	return request
}

func TestOnlyAJobThatWouldReportItsExitVanishes(t *testing.T) {
	inServerWith(t, func(t *testing.T, w *monitor.Watcher, keep func(record.Request) record.ProcessID) {
		launched := func(id string) recordtest.Attributes {
			return recordtest.Attributes{"steplens.run.id": id, runs.LaunchID: "a"}
		}
		keep(fromHook(oneStep(launched("vanished"), 0, 0, time.Second)))
		keep(fromHook(oneStep(launched("exited"), 0, 0, time.Second)))
		keep(recordtest.Logs(launched("exited"), recordtest.Event{Name: "steplens.process.exit", At: time.Since(recordtest.Epoch)}))
		keep(fromHook(oneStep(recordtest.Attributes{"steplens.run.id": "without the launcher"}, 0, 0, time.Second)))
		keep(oneStep(launched("without the hook"), 0, 0, time.Second))
		want := func(crashed string) {
			t.Helper()
			got := ""
			for _, run := range w.State(t.Context()).Runs {
				if len(run.Findings) > 0 && run.Findings[0].Kind == finding.Crash && run.Findings[0].Ongoing {
					got += run.ID
				}
			}
			if got != crashed {
				t.Errorf("%q has crashed, want %q", got, crashed)
			}
		}
		want("")
		time.Sleep(time.Minute)
		want("")
		time.Sleep(time.Minute)
		want("vanished")
		keep(fromHook(oneStep(launched("vanished"), 1, 0, time.Second)))
		want("")
	})
}

func TestAJobWhoseFilesGrowHasNotVanishedWhateverItsClockSays(t *testing.T) {
	inServerWith(t, func(t *testing.T, w *monitor.Watcher, keep func(record.Request) record.ProcessID) {
		resource := recordtest.Attributes{"steplens.run.id": "spooled", runs.LaunchID: "a"}
		for step := range 3 {
			keep(fromHook(oneStep(resource, step, 5*time.Minute, time.Second)))
			if found := w.State(t.Context()).Runs[0].Findings; len(found) > 0 {
				t.Errorf("at step %d: %+v", step, found)
			}
			time.Sleep(time.Minute)
		}
		time.Sleep(time.Minute)
		if found := w.State(t.Context()).Runs[0].Findings; len(found) != 1 || !strings.Contains(found[0].Summary, "for 2 min,") {
			t.Errorf("after its files stopped growing: %+v", found)
		}
	})
}

func TestRecentFiguresLeaveOutTheRunsPast(t *testing.T) {
	inServerWith(t, func(t *testing.T, w *monitor.Watcher, keep func(record.Request) record.ProcessID) {
		for step := range 50 {
			length := time.Second
			if step >= 40 {
				length = 3 * time.Second
			}
			keep(oneStep(nil, step, time.Duration(49-step)*time.Minute, length))
		}
		w.StateWithRecent(t.Context())
		synctest.Wait()
		run := w.StateWithRecent(t.Context()).Runs[0]
		if whole, recent := run.Training.StepSeconds, run.Recent.Training.StepSeconds; whole.P50 != 1 || recent.P50 != 3 || recent.Count != 10 {
			t.Errorf("got %+v, and recently %+v", whole, recent)
		}
	})
}

func TestAHangIsToldAgainWhenItsBlameMoves(t *testing.T) {
	tracker := monitor.NewTracker(monitor.Delays{Resolve: time.Minute})
	for i, look := range []struct {
		ranks []int
		want  []monitor.Change
	}{{nil, []monitor.Change{monitor.Opened}}, {[]int{1}, []monitor.Change{monitor.Reblamed}}, {[]int{1}, nil}} {
		run := &monitor.Run{ProcessIDs: []record.ProcessID{1}}
		run.Findings = []finding.Finding{{Kind: finding.Hang, Ranks: look.ranks, Ongoing: true}}
		var got []monitor.Change
		for _, event := range tracker.Observe(monitor.State{At: recordtest.Epoch.Add(time.Duration(i) * time.Second), Runs: []*monitor.Run{run}}) {
			got = append(got, event.Change)
		}
		if !slices.Equal(got, look.want) {
			t.Errorf("look %d gives %v, want %v", i, got, look.want)
		}
	}
}

// Such a job sends nothing more, so only the passing of time can open the finding.
func TestARunThatWaitsForARolloutIsFoundWithNoNewRecord(t *testing.T) {
	inServerWith(t, func(t *testing.T, w *monitor.Watcher, keep func(record.Request) record.ProcessID) {
		now := time.Since(recordtest.Epoch)
		var spans []recordtest.Span
		for id := range 8 {
			with := recordtest.Attributes{"steplens.rollout.id": id, "steplens.rollout.step": 0}
			trace := uint64(id + 1)
			spans = append(spans, recordtest.Span{Trace: trace, ID: 2, Parent: 1, Name: "generate",
				Start: now - 2*time.Second, End: now - time.Second, Attributes: with})
			if id > 0 {
				spans = append(spans, recordtest.Span{Trace: trace, ID: 1, Name: "rollout", Start: now - 2*time.Second, End: now, Attributes: with})
			}
		}
		keep(recordtest.Spans(recordtest.Attributes{"steplens.run.id": "rl"}, spans...))
		early := w.State(t.Context()).Runs[0].Findings
		time.Sleep(70 * time.Second)
		if late := w.State(t.Context()).Runs[0].Findings; len(early) != 0 || len(late) != 1 || late[0].Kind != finding.Stuck {
			t.Errorf("got %+v, and then %+v", early, late)
		}
	})
}
