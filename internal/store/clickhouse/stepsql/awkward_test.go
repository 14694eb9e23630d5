package stepsql_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

const device = "steplens.device.duration_seconds"

// awkward makes the spans of one process. Times are whole milliseconds, so that ties are common.
type awkward struct {
	*rand.Rand
	spans []recordtest.Span
	// mess is the chance of each thing that keeps a step from being folded, and timed that of a device time.
	mess, timed float64
	// overlap is the chance that a span's next sibling starts before it ends.
	overlap float64
	names   []string
}

var phaseNames = []string{
	"forward", "backward", "forward_backward", "all_reduce", "p2p", "data_load", "get_batch", "optimizer", "gc", "compile",
	"copy (async)", `it's \ a "*" {x:String} ?`, "train.step",
}

func (a *awkward) chance(p float64) bool { return a.Float64() < p }

func pick[T any](a *awkward, among ...T) T { return among[a.IntN(len(among))] }

func (a *awkward) add(name string, start, end int) *recordtest.Span {
	s := recordtest.Span{
		Trace: 1, ID: uint64(len(a.spans) + 1), Name: name, Attributes: recordtest.Attributes{},
		Start: time.Duration(start) * time.Millisecond, End: time.Duration(end) * time.Millisecond,
	}
	if a.chance(a.timed) {
		s.Attributes[device] = a.Float64() * 0.05
		if a.chance(0.1) {
			s.Attributes[device] = pick[any](a, 0, 1, 0.0, -0.5, math.NaN(), 1e300, true, []string{"1"})
		}
	}
	if a.chance(a.mess / 20) {
		s.Attributes["nemo.span.truncated"] = pick[any](a, true, false, "True")
	}
	if a.chance(a.mess / 200) {
		s.Attributes[device] = pick[any](a, " 0.01", 80000.0, 80000.0)
	}
	a.spans = append(a.spans, s)
	return &a.spans[len(a.spans)-1]
}

// fill puts a tree of spans between two instants.
func (a *awkward) fill(from, to, depth int) {
	for at := from; at <= to && depth > 0 && a.chance(0.7); {
		start := min(to, at+pick(a, 0, 0, 1, 2, 5))
		end := min(to, start+pick(a, 0, 1, 4, 10, 25, 100))
		name := pick(a, a.names...)
		if name == "train.step" && depth < 3 && !a.chance(a.mess) {
			continue
		}
		if a.chance(a.mess / 10) {
			name = pick(a, "checkpoint", "evaluate", "load_checkpoint", "step", "train")
		}
		if at = end; a.chance(a.mess / 5) {
			end += pick(a, 1, 5, 200, -200)
		}
		if a.chance(a.overlap) {
			at = max(start, at-pick(a, 1, 1, 3))
		}
		if a.add(name, start, end); name != "data_load" && name != "get_batch" || a.chance(0.3) {
			a.fill(start, min(end, to), depth-1)
		}
	}
}

func (a *awkward) process(steps int) {
	stride, numbered, name := pick(a, 1, 1, 1, 1, 3), a.chance(0.8), "step"
	at, number := 20, 0
	a.fill(0, at, 2)
	for range steps {
		end := at + pick(a, 30, 60, 61)
		if a.chance(a.mess / 4) {
			end = at
		}
		if a.chance(a.mess / 10) {
			name = pick(a, "step", "train_step")
		}
		step := a.add(name, at, end)
		if numbered {
			step.Attributes["dl.iteration"] = number
		}
		if a.chance(0.1) {
			step.Error = "failed"
		}
		next := end + pick(a, 0, 3, 20)
		a.fill(at, end, 3)
		a.fill(end, next, 2)
		if at, number = next, number+stride; a.chance(a.mess / 2) {
			at, number = at+pick(a, 0, 0, -2, 3000), max(0, number+pick(a, 0, 0, 1, -3, -1000))
			if at > next && a.chance(0.5) {
				a.add("optimizer", next, at)
			}
		}
	}
	if a.chance(0.5) {
		a.add("train", 0, at)
	}
}

// awkwardRun returns a run whose ranks each misbehave in a way of their own.
func awkwardRun(seed uint64) (requests []record.Request) {
	random := rand.New(rand.NewPCG(seed, 1))
	for rank := range 40 {
		a := &awkward{Rand: random, names: slices.Clone(phaseNames)}
		a.mess, a.timed, a.overlap = pick(a, 0, 0.02, 0.1, 0.3), pick(a, 0, 0.5, 1), pick(a, 0, 0.05, 0.3)
		a.Shuffle(len(a.names), func(i, j int) { a.names[i], a.names[j] = a.names[j], a.names[i] })
		a.names = a.names[:2+a.IntN(len(a.names)-1)]
		steps := a.IntN(25)
		if rank == 0 {
			steps, a.mess = 270, 0.01 // More than a sheet has.
		}
		a.process(steps)

		resource := recordtest.Attributes{"run.id": "awkward", "process.pid": rank, "dl.rank": rank}
		if a.chance(0.1) {
			delete(resource, "dl.rank")
		}
		if len(a.spans) > 0 && a.chance(0.3) {
			s := pick(a, a.spans...)
			requests = append(requests, recordtest.Logs(resource, recordtest.Event{Name: "steplens.span.open", At: s.End, Attributes: recordtest.Attributes{
				"steplens.span.name": s.Name, "steplens.span.start_unix_nano": recordtest.Epoch.Add(s.Start).UnixNano(),
			}}))
		}
		a.Shuffle(len(a.spans), func(i, j int) { a.spans[i], a.spans[j] = a.spans[j], a.spans[i] })
		requests = append(requests, recordtest.Spans(resource, a.spans...))
	}
	return requests
}
