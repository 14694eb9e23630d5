package rollouts_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

// synchronous has four steps of eight rollouts, 2 s apart. In the last, those that are held get through so many of their stages.
func synchronous(stages []string, through int, held ...int) record.Request {
	var spans []recordtest.Span
	for id := range 32 {
		trace, start, own := uint64(id+1), float64(id/8*2), rolloutAttrs("id", id, "step", id/8)
		isHeld := slices.Contains(held, id)
		for i, stage := range stages {
			if !isHeld || i < through {
				spans = append(spans, span(trace, uint64(i+2), 1, stage, start+0.2*float64(i), start+0.2*float64(i+1), own))
			}
		}
		if !isHeld {
			spans = append(spans, span(trace, 1, 0, "rollout", start, start+1, own, rolloutAttrs("status", "completed")))
		}
	}
	return job(spans...)
}

// pooled has two steps of eight rollouts, which so many workers take in turn. Rollout 10 never gets its reward.
func pooled(workers int) record.Request {
	var spans []recordtest.Span
	free := make([]float64, workers)
	for id := range 16 {
		if id == 8 {
			free = slices.Repeat([]float64{slices.Max(free)}, workers)
		}
		worker := slices.Index(free, slices.Min(free))
		trace, start, own := uint64(id+1), free[worker], rolloutAttrs("id", id, "step", id/8)
		if math.IsInf(start, 1) {
			break
		}
		spans = append(spans, span(trace, 2, 1, "generate", start, start+0.25, own))
		free[worker] = math.Inf(1)
		if id != 10 {
			spans = append(spans, span(trace, 3, 1, "reward", start+0.25, start+0.5, own),
				span(trace, 1, 0, "rollout", start, start+0.5, own, rolloutAttrs("status", "completed")))
			free[worker] = start + 0.5
		}
	}
	return job(spans...)
}

func TestARunThatWaitsForARollout(t *testing.T) {
	single := []string{"generate", "reward"}
	multiple := []string{"generate", "tool", "generate", "reward"}
	metrics := func(at time.Duration) record.Request { return recordtest.Gauge(attrs{"run.id": "job"}, "queue", at, 1) }
	open := func(at time.Duration, name string, id uint64, start time.Duration) record.Request {
		with := rolloutAttrs("id", 27, "step", 3)
		with["steplens.span.name"] = name
		with["steplens.span.start_unix_nano"] = recordtest.Epoch.Add(start).UnixNano()
		return recordtest.Logs(attrs{"run.id": "job"}, recordtest.Event{Name: "steplens.span.open", At: at, Trace: 28, Span: id, Attributes: with})
	}
	for name, c := range map[string]struct {
		requests []record.Request
		// now is zero for files.
		now     time.Duration
		want    string
		hinted  bool
		expires bool
	}{
		"a reward never returns":    {requests: []record.Request{synchronous(single, 1, 27)}, now: 77 * time.Second, want: "[27] reward", expires: true},
		"one at a time":             {requests: []record.Request{pooled(1)}, now: 77 * time.Second, want: "[10] reward", expires: true},
		"two at a time":             {requests: []record.Request{pooled(2)}, now: 77 * time.Second, want: "[10] reward", expires: true},
		"not yet":                   {requests: []record.Request{synchronous(single, 1, 27)}, now: 20 * time.Second, expires: true},
		"in a file":                 {requests: []record.Request{synchronous(single, 1, 27)}, hinted: true},
		"last week":                 {requests: []record.Request{synchronous(single, 1, 27)}, now: 200 * time.Hour, hinted: true},
		"the job has finished":      {requests: []record.Request{synchronous(single, 0)}, now: 77 * time.Second},
		"it was killed in mid-step": {requests: []record.Request{synchronous(multiple, 1, 24, 25, 26, 27, 28)}, now: 77 * time.Second, hinted: true, expires: true},
		"all wait for one judge":    {requests: []record.Request{synchronous(single, 1, 29, 30, 31)}, now: 77 * time.Second, want: "[29 30 31] reward", expires: true},
		"in one of several turns":   {requests: []record.Request{synchronous(multiple, 2, 27)}, now: 77 * time.Second, want: "[27]", expires: true},
		"its metrics go on":         {requests: []record.Request{synchronous(single, 1, 27), metrics(time.Minute)}, want: "[27] reward"},
		"its metrics stopped too":   {requests: []record.Request{synchronous(single, 1, 27), metrics(6 * time.Second)}, now: 77 * time.Second},
		"it reports the open span":  {requests: []record.Request{synchronous(multiple, 1, 27), open(time.Minute, "tool", 3, 6200*time.Millisecond)}, want: "[27] tool"},
	} {
		t.Run(name, func(t *testing.T) {
			store, options := recordtest.Load(c.requests...), report.Options{Dialect: dialect.Builtin()}
			if c.now != 0 {
				options.Now = recordtest.Epoch.Add(c.now)
			}
			all, _ := runs.All(t.Context(), store, options.Dialect)
			r, err := report.Build(t.Context(), store, all[0], options)
			if err != nil {
				t.Fatal(err)
			}
			got := ""
			for _, f := range r.Findings {
				got = strings.TrimSpace(fmt.Sprint(f.Rollouts, " ", f.Stage))
				if f.Kind != "stuck" || !f.Ongoing {
					t.Errorf("got %+v", f)
				}
			}
			hinted := strings.Contains(strings.Join(r.Hints, "\n"), "is stuck")
			if got != c.want || hinted != c.hinted || r.Expires.After(options.Now) != c.expires {
				t.Errorf("got %q, expiring at %v, with %q", got, r.Expires, r.Hints)
			}
		})
	}
}
