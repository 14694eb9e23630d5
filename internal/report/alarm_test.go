package report_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

// stopsOf describes the hang and the crashes that still hold.
func stopsOf(t *testing.T, source record.Source, run *runs.Run, filter runs.Filter) (stops []string) {
	t.Helper()
	r, err := report.Build(t.Context(), source, run, report.Options{Dialect: dialect.Builtin(), Filter: filter})
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range r.Findings {
		if f.Ongoing && f.Kind.Urgent() {
			stops = append(stops, fmt.Sprint(f.Kind, f.Ranks))
		}
	}
	return stops
}

// expectTheSameStops compares the whole report with the alarm, and with reports that begin ever nearer to the run's last span.
func expectTheSameStops(t *testing.T, source record.Source, run *runs.Run) []string {
	t.Helper()
	want := stopsOf(t, source, run, runs.Filter{})
	life := report.Summarize(run)
	for left := life.End.Sub(life.Start); left > time.Millisecond; left /= 3 {
		if got := stopsOf(t, source, run, runs.Filter{Since: life.End.Add(-left)}); !slices.Equal(got, want) {
			t.Errorf("the last %v show %q, and the whole run %q", left, got, want)
		}
	}
	if alarm, err := report.CheckAlarm(t.Context(), source, run, dialect.Builtin()); err != nil || (alarm != "") != (want != nil) {
		t.Errorf("the alarm is %q, and the whole run shows %q: %v", alarm, want, err)
	}
	return want
}

func TestTheEndOfACaptureShowsItsHangOrCrash(t *testing.T) {
	var all []string
	for _, dir := range captures(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			source, found := loadCapture(t, dir)
			for _, run := range found {
				all = append(all, expectTheSameStops(t, source, run)...)
			}
		})
	}
	if len(all) == 0 {
		t.Error("no capture has a hang or a crash")
	}
}

// stoppingJob has four ranks, each at the same time on its own clock.
type stoppingJob struct {
	requests []record.Request
	now      time.Duration
	pid      int
	// lastStep is its length, if that differs from the others'.
	lastStep time.Duration
}

func (j *stoppingJob) resource(rank int) recordtest.Attributes {
	return recordtest.Attributes{"run.id": "r", "dl.rank": rank, "process.pid": 100 + 10*j.pid + rank}
}

// train runs 300 steps. Before the hundredth, rank 3 saves while the others wait.
func (j *stoppingJob) train(name string, length, save time.Duration) {
	start := j.now
	for rank := range 4 {
		var spans []recordtest.Span
		j.now = start
		for n := range 300 {
			wait, length := time.Duration(0), length
			if n == 299 {
				length = cmp.Or(j.lastStep, length)
			}
			if n == 100 && save > 0 && rank == 3 {
				spans = append(spans, recordtest.Span{Name: "checkpoint", Start: j.now, End: j.now + save})
				j.now += save
			} else if n == 100 {
				wait = save
			}
			end := j.now + length + wait
			spans = append(spans,
				recordtest.Span{Name: "forward", Start: j.now, End: j.now + length/2},
				recordtest.Span{Name: "all_reduce", Start: j.now + length/2, End: end},
				recordtest.Span{Name: name, Start: j.now, End: end, Attributes: recordtest.Attributes{"dl.iteration": n}})
			j.now = end
		}
		j.requests = append(j.requests, recordtest.Spans(j.resource(rank), spans...))
	}
}

// stall has the ranks finish a forward pass, and then say that one of them is in backward and the rest wait.
func (j *stoppingJob) stall(culprit int, silence time.Duration) {
	for rank := range 4 {
		open := func(name string, start time.Duration) recordtest.Event {
			return recordtest.Event{Name: "steplens.span.open", At: j.now + silence, Attributes: recordtest.Attributes{
				"steplens.span.name": name, "steplens.span.start_unix_nano": recordtest.Epoch.Add(start).UnixNano(),
			}}
		}
		phase := map[bool]string{true: "backward", false: "all_reduce"}[rank == culprit]
		j.requests = append(j.requests,
			recordtest.Spans(j.resource(rank), recordtest.Span{Name: "forward", Start: j.now, End: j.now + time.Second/2}),
			recordtest.Logs(j.resource(rank), open("step", j.now), open(phase, j.now+time.Second/2)))
	}
}

func TestTheEndOfARunIsJudgedByItsWholePast(t *testing.T) {
	for name, c := range map[string]struct {
		run  func(j *stoppingJob)
		want []string
	}{
		"a hang":                         {func(j *stoppingJob) { j.train("step", time.Second, 0); j.stall(2, 20*time.Second) }, []string{"hang[2]"}},
		"no longer than one rank's save": {func(j *stoppingJob) { j.train("step", time.Second, 30*time.Second); j.stall(3, 20*time.Second) }, nil},
		"one long step":                  {func(j *stoppingJob) { j.train("step", 70*time.Second, 0); j.stall(2, time.Minute) }, nil},
		"a hang among long steps": {
			func(j *stoppingJob) { j.train("step", 70*time.Second, 0); j.stall(2, 10*time.Minute) }, []string{"hang[2]"},
		},
		"a hang after one slow step": {func(j *stoppingJob) {
			j.lastStep = 2 * time.Minute
			j.train("step", time.Second, 0)
			j.stall(2, 5*time.Minute)
		}, []string{"hang[2]"}},
		"a long step after one quick one": {func(j *stoppingJob) {
			j.lastStep = 2 * time.Second
			j.train("step", 70*time.Second, 0)
			j.stall(2, 30*time.Second)
		}, nil},
		"a hang in a restart's first step": {func(j *stoppingJob) {
			j.train("step", time.Second, 0)
			j.pid = 1
			j.now += 2 * time.Minute
			j.stall(2, 11*time.Minute)
		}, []string{"hang[2]"}},
		"a crash without steps": {func(j *stoppingJob) {
			j.train("tick", time.Second, 0)
			j.requests = append(j.requests, recordtest.Logs(j.resource(1), recordtest.Event{
				Name: "steplens.process.exit", At: j.now, Attributes: recordtest.Attributes{"process.exit.code": 1, "exception.type": "ValueError"},
			}))
		}, []string{"crash[1]"}},
	} {
		t.Run(name, func(t *testing.T) {
			job := &stoppingJob{}
			c.run(job)
			source := recordtest.Load(job.requests...)
			all, err := runs.All(t.Context(), source, dialect.Builtin())
			if err != nil || len(all) != 1 {
				t.Fatal(len(all), err)
			}
			if got := expectTheSameStops(t, source, all[0]); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAnEarlierCrashIsShownOnlyWhileRanksWaitForIt(t *testing.T) {
	for _, waiting := range []bool{true, false} {
		j := &stoppingJob{}
		j.train("step", time.Second, 0)
		var want []string
		if waiting {
			j.stall(1, 5*time.Minute)
			// Rank 1 reports no open spans.
			j.requests = slices.Delete(j.requests, 7, 8)
			want = []string{"crash[1]"}
		}
		source := recordtest.Load(append(j.requests, recordtest.Logs(j.resource(1), recordtest.Event{
			Name: "steplens.process.exit", At: j.now + time.Second, Attributes: recordtest.Attributes{
				"process.exit.code": 1, "exception.type": "ValueError",
			},
		}))...)
		all, _ := runs.All(t.Context(), source, dialect.Builtin())
		if got := stopsOf(t, source, all[0], runs.Filter{Since: recordtest.Epoch.Add(j.now + time.Minute)}); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
