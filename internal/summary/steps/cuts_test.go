package steps_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/summary/summarytest"
)

// oddJob makes a process's spans and events. Each job has a few of the oddities that a segment must allow for.
type oddJob struct {
	*rand.Rand
	odds   map[string]float64
	spans  []recordtest.Span
	events []recordtest.Event
	now    int
}

// sometimes is never true in most jobs, and in the others rarely, often or always.
func (j *oddJob) sometimes(oddity string) bool {
	if _, drawn := j.odds[oddity]; !drawn {
		j.odds[oddity] = []float64{0, 0, 0, 0, 0, 0, 0.01, 0.03, 0.3, 1}[j.IntN(10)]
	}
	return j.Float64() < j.odds[oddity]
}

// span adds one around what within adds.
func (j *oddJob) span(name string, within func(), pairs ...any) {
	start := j.now
	j.now += j.IntN(3)
	if within != nil {
		within()
	}
	j.now += j.IntN(20)
	if j.sometimes("device time") {
		pairs = append(pairs, "steplens.device.duration_seconds", j.Float64()/50)
	}
	if j.sometimes("a rank on the span") {
		pairs = append(pairs, "dl.rank", 0)
	}
	end := j.now
	if j.sometimes("rounding") {
		end++
	}
	j.spans = append(j.spans, at(name, start, end, pairs...))
}

func (j *oddJob) passes() {
	j.span("forward", nil)
	for range j.IntN(3) {
		j.span("backward", func() { j.span("all_reduce", nil) })
	}
	for _, name := range []string{"data_load", "checkpoint", "gc", fmt.Sprint("request-", j.IntN(80))} {
		if j.sometimes("within a step " + name[:2]) {
			j.span(name, nil)
		}
	}
	for _, name := range []string{"upload", "x (async)", "forward", "train", "evaluate", "training_step"} {
		if j.sometimes("beside steps "+name) && j.sometimes("beside steps") {
			j.spans = append(j.spans, at(name, j.now, j.now+int(j.ExpFloat64()*300)))
		}
	}
	if j.sometimes("a stall") {
		open := attributes{"steplens.span.name": "wait", "steplens.span.start_unix_nano": recordtest.Epoch.UnixNano() + int64(j.now)*1e6}
		j.events = append(j.events, recordtest.Event{Name: "steplens.span.open", At: time.Duration(j.now+1) * time.Millisecond, Attributes: open})
		j.span("wait", func() { j.now += 2000 })
	}
}

func (j *oddJob) run() []record.Request {
	for number, n := 0, 0; n < 120; number, n = number+1, n+1 {
		if j.sometimes("fetched ahead") {
			j.span("data_load", func() { j.span("gc", nil) })
		}
		switch {
		case j.sometimes("a skip"):
			number += 9
		case j.sometimes("a restart"):
			number = j.IntN(number + 1)
			j.span("load_checkpoint", nil)
		case j.sometimes("an epoch"):
			number = 0
		}
		pairs := []any{"dl.iteration", number, "dl.loss", j.Float64()}
		if j.sometimes("no number") {
			pairs = nil
		}
		if j.sometimes("nested steps") {
			j.span("step", func() { j.span("train_step", j.passes, pairs...) })
		} else {
			j.span("step", j.passes, pairs...)
		}
		last := &j.spans[len(j.spans)-1]
		switch {
		case j.sometimes("an error"):
			last.Error = "out of memory"
		case j.sometimes("truncated") && j.IntN(10) == 0:
			last.Attributes["nemo.span.truncated"] = true
		case j.sometimes("another rank") && j.IntN(10) == 0:
			last.Attributes["dl.rank"] = 1
		}
		for _, name := range []string{"gc", "evaluate"} {
			if j.sometimes("between steps " + name) {
				j.span(name, func() { j.span("forward", nil) })
			}
		}
	}
	resource := attributes{"run.id": "r"}
	return []record.Request{recordtest.Spans(resource, j.spans...), recordtest.Logs(resource, j.events...)}
}

func TestAnyCutsGiveTheTableOfAPlainSweep(t *testing.T) {
	summed := 0
	for seed := range uint64(*oddJobs) {
		job := &oddJob{Rand: rand.New(rand.NewPCG(seed, 1)), odds: map[string]float64{}}
		source := &recordtest.Load(job.run()...).Memory
		instant := func() time.Time { return recordtest.Epoch.Add(time.Duration(job.IntN(job.now)) * time.Millisecond) }
		first := job.Int64N(100)
		filters := []runs.Filter{{Since: instant()}, {Until: instant()}, {Steps: &runs.Steps{first, first + job.Int64N(40)}}, {LatestStep: true}}
		for _, filter := range []runs.Filter{{}, filters[job.IntN(len(filters))]} {
			// No stretch of one instant has a segment.
			want, err := reduceWith(t.Context(), summarytest.Shuffled(source, math.MaxInt, job.Rand), filter)
			for _, cuts := range []int{0, 1, 4} {
				got, gotErr := reduceWith(t.Context(), summarytest.Shuffled(source, cuts, job.Rand), filter)
				// Comparing the quick way first spares most of the test's time, but fails on NaN.
				if err != nil || gotErr != nil || !reflect.DeepEqual(want, got) && !cmp.Equal(want, got, cmpopts.EquateNaNs()) {
					t.Fatalf("seed %d, %d cuts, %+v, %v: %v, %v\n%s",
						seed, cuts, filter, job.odds, err, gotErr, cmp.Diff(want, got, cmpopts.EquateNaNs()))
				}
			}
		}
		summed += min(steps.CountSegments(source), 1)
	}
	if summed < *oddJobs/3 {
		t.Errorf("only %d of %d jobs had a segment, so little was tested", summed, *oddJobs)
	}
}

func TestAStretchWithNoNameOfTrainingCountsIfItsProcessTrains(t *testing.T) {
	spans := []recordtest.Span{at("step", 0, 10, "dl.iteration", 0), at("step", 9000, 9010, "dl.iteration", 1)}
	for n := range 4000 {
		spans = append(spans, at("tool", 20+2*n, 21+2*n))
	}
	source := &recordtest.Load(recordtest.Spans(attributes{"run.id": "r"}, spans...)).Memory
	random := rand.New(rand.NewPCG(1, 1))
	for range 10 {
		table, err := reduceWith(t.Context(), summarytest.Shuffled(source, 3, random), runs.Filter{})
		if err != nil || table.Phases["tool"].Count != 4000 {
			t.Fatalf("%+v, %v", table, err)
		}
	}
}

var oddJobs = flag.Int("jobs", 150, "how many jobs are cut at random")
