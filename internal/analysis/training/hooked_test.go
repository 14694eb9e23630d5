package training_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
)

// piece is some seconds of a step, spent in a function. Its span is empty for the job's own code.
type piece struct {
	span, function string
	seconds        float64
	// hidden says that the GPU still has work meanwhile.
	hidden bool
	// idle says that the GPU has no work meanwhile, although that is within a pass.
	idle bool
	// code says that the hook found it to be the job's own code, although it is within a pass.
	code bool
	// unsampled says that no sample falls in it.
	unsampled bool
}

// hookedJob makes the telemetry that the Python hook would. Each step has its pieces, then forward for a second with
// 1% of noise, the wait for the slowest rank, and then any interruption.
type hookedJob struct {
	ranks, steps int
	pieces       func(rank, step int) []piece
	after        func(rank, step int) piece
	signals      func(rank, step int) recordtest.Attributes
	// onDevice gives the spans device times, in which hidden pieces take none.
	onDevice bool
	// firstRank and firstPID are added to each rank's. Setup has more attributes for its event.
	firstRank, firstPID int
	setup               recordtest.Attributes
	// profiled, if set, is the steps during which the hook's profiler was on.
	profiled *runs.Steps
}

func always(pieces ...piece) func(int, int) []piece { return func(int, int) []piece { return pieces } }

const windowSteps, sampleSeconds = 10, 0.1

func (j hookedJob) requests() (requests []record.Request) {
	random := rand.New(rand.NewPCG(1, uint64(j.steps)))
	ranks := max(j.ranks, 1)
	spans := make([][]recordtest.Span, ranks)
	events := make([][]recordtest.Event, ranks)
	sampled := make([][]piece, ranks)
	now, windowStart := make([]float64, ranks), make([]float64, ranks)
	for step := range j.steps {
		starts := slices.Clone(now)
		onDevice := make([]float64, ranks)
		add := func(rank int, p piece) {
			if s := span(p.span, now[rank], now[rank]+p.seconds); p.span != "" {
				if j.onDevice {
					s.Attributes = recordtest.Attributes{"steplens.device.duration_seconds": p.seconds}
				}
				spans[rank] = append(spans[rank], s)
			}
			now[rank] += p.seconds
			sampled[rank] = append(sampled[rank], p)
			if !p.hidden {
				onDevice[rank] += p.seconds
			}
		}
		for rank := range ranks {
			var pieces []piece
			if j.pieces != nil {
				pieces = j.pieces(rank, step)
			}
			for _, p := range append(slices.Clone(pieces), piece{span: "forward", function: "model", seconds: 1 + 0.01*random.NormFloat64()}) {
				add(rank, p)
			}
		}
		end := slices.Max(now) + 0.001
		for rank := range ranks {
			if ranks > 1 {
				add(rank, piece{span: "all_reduce", function: "main", seconds: end - now[rank]})
			}
			whole := numbered(span("step", starts[rank], now[rank]), step)
			if j.signals != nil {
				maps.Copy(whole.Attributes, j.signals(rank, step))
			}
			if j.onDevice {
				whole.Attributes["steplens.device.duration_seconds"] = onDevice[rank]
			}
			spans[rank] = append(spans[rank], whole)
			if j.after != nil && j.after(rank, step).seconds > 0 {
				add(rank, j.after(rank, step))
			}
			if step%windowSteps == windowSteps-1 || step == j.steps-1 {
				events[rank] = append(events[rank], sampleEvent(sampled[rank], windowStart[rank], now[rank], step, j.onDevice))
				sampled[rank], windowStart[rank] = nil, now[rank]
			}
		}
	}
	for rank := range ranks {
		resource := recordtest.Attributes{
			"run.id": "r", "dl.rank": j.firstRank + rank, "host.name": "node", "process.pid": 1 + j.firstPID + j.firstRank + rank,
		}
		setup := recordtest.Event{Name: "steplens.process.setup", At: time.Second, Attributes: j.setup}
		if j.profiled != nil {
			events[rank] = append(events[rank], recordtest.Event{Name: "steplens.profile", At: time.Second, Attributes: recordtest.Attributes{
				"steplens.profile.first_step": j.profiled[0], "steplens.profile.last_step": j.profiled[1],
			}})
		}
		requests = append(requests, recordtest.Spans(resource, spans[rank]...), recordtest.Logs(resource, append(events[rank], setup)...))
	}
	return requests
}

// sampleEvent has a stack for each function: line 7 of it, called from line 1 of the loop.
func sampleEvent(pieces []piece, start, end float64, last int, onDevice bool) recordtest.Event {
	seconds, order := map[piece]float64{}, []piece{}
	for _, p := range pieces {
		if p.unsampled {
			continue
		}
		key := piece{span: p.span, function: p.function, hidden: p.hidden, idle: p.idle, code: p.code}
		if _, known := seconds[key]; !known {
			order = append(order, key)
		}
		seconds[key] += p.seconds
	}
	texts := []string{"", "/job/train.py", "main", "gpu", "code"}
	frames := []int{0, 2, 1, 1, 3}
	stacks := []int{}
	var device []int
	for i, p := range order {
		activity := 0
		if p.hidden {
			activity = 3
		} else if p.code {
			activity = 4
		}
		texts = append(texts, cmp.Or(p.function, "unnamed"), p.span)
		frames = append(frames, 1, len(texts)-2, 1, 7, 1)
		stacks = append(stacks, i+2, i+2, 1, len(texts)-1, activity, int(seconds[p]/sampleSeconds+0.5), int(seconds[p]*1e6))
		// The GPU works in the passes. While it hides a piece, it is elsewhere.
		if idle := map[bool]int{true: 1}[p.idle || p.span == "" || p.span == "data_load"]; onDevice && !p.hidden {
			device = append(device, len(texts)-1, int(seconds[p]*1e6), idle*int(seconds[p]*1e6))
		}
	}
	return recordtest.Event{Name: "steplens.samples", At: time.Duration(end * 1e9), Attributes: recordtest.Attributes{
		"steplens.samples.start_unix_nano": recordtest.Epoch.Add(time.Duration(start * 1e9)).UnixNano(),
		"steplens.samples.steps":           []int{last - last%windowSteps, last},
		"steplens.samples.texts":           texts, "steplens.samples.frames": frames,
		"steplens.samples.stacks": stacks, "steplens.samples.device": device,
	}}
}

func (j hookedJob) analyze(t *testing.T) (*training.Report, finding.Diagnosis) {
	t.Helper()
	return analyze(t, recordtest.Load(j.requests()...), runs.Filter{})
}

// expectLine checks the function of the first finding, and that it predicts a step of a second.
func expectLine(t *testing.T, diagnosis finding.Diagnosis, function string) {
	t.Helper()
	if len(diagnosis.Findings) == 0 {
		return // That has been reported.
	}
	if f := diagnosis.Findings[0]; f.Function != function || f.StepSecondsWithout < 0.95 || f.StepSecondsWithout > 1.1 {
		t.Errorf("want %q and a step of 1 s, got %+v", function, f)
	}
}
