package monitor_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// inServer runs a test an hour after recordtest.Epoch. Its add stores one step of a run, made some time ago.
func inServer(t *testing.T, test func(t *testing.T, w *monitor.Watcher, add func(run string, ago time.Duration) record.ProcessID)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(recordtest.Epoch.Add(time.Hour)))
		writer, err := local.Open(dir, store.Options{Scratch: true})
		if err != nil {
			t.Fatal(err)
		}
		data := live.Open(local.At(dir), dialect.Builtin())
		w := monitor.New(data, slog.New(slog.DiscardHandler))
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { w.Run(ctx) })
		step := 0
		test(t, w, func(run string, ago time.Duration) record.ProcessID {
			step++
			end := time.Since(recordtest.Epoch) - ago
			blocks, _, _ := new(record.Splitter).Split(recordtest.Spans(recordtest.Attributes{"steplens.run.id": run}, recordtest.Span{
				Trace: uint64(step), ID: 1, Name: "step", Start: end - time.Second, End: end, Attributes: recordtest.Attributes{"dl.iteration": step},
			}))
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
		time.Sleep(monitor.Life - time.Minute)
		want("wrong clock:1")
		time.Sleep(2 * time.Minute)
		want("")
	})
}

func TestTheRunsHeardLastAreWatched(t *testing.T) {
	inServer(t, func(t *testing.T, w *monitor.Watcher, add func(string, time.Duration) record.ProcessID) {
		for i := range monitor.MostRuns + 2 {
			add(fmt.Sprint(i), time.Duration(i)*time.Second)
		}
		state := w.State(t.Context())
		if len(state.Runs) != monitor.MostRuns || state.Unwatched != 2 || slices.ContainsFunc(state.Runs, func(r *monitor.Run) bool { return r.ID == "100" }) {
			t.Errorf("%d runs are watched, and %d not", len(state.Runs), state.Unwatched)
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
