package torchprofile

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// The names of the spans that no annotation gives.
const (
	stepName     = "step"
	backwardName = "backward"
	waitName     = "collective wait"
	// wholeName is the one span of a trace that has no other.
	wholeName = "profile"
	// asyncSuffix marks a collective's whole time, which overlaps other work.
	asyncSuffix = " (async)"
)

const none = -1

// span is at its time on the host.
type span struct {
	interval
	name string
	// device is nanoseconds on the GPU, and step a step's number. Either may be none.
	device, step int64
}

// stepOf returns the number of a step's annotation, or none.
func stepOf(a annotation) int64 {
	digits, ok := strings.CutPrefix(a.name, "ProfilerStep#")
	if n, err := strconv.ParseInt(digits, 10, 64); ok && err == nil && n >= 0 {
		return n
	}
	return none
}

const optimizerPrefix = "Optimizer.step#"

func marksStep(a annotation) bool {
	return stepOf(a) != none || strings.HasPrefix(a.name, optimizerPrefix)
}

// HasSteps reports whether the profiler or an optimizer marked any step.
func (t *Trace) HasSteps() bool { return slices.ContainsFunc(t.annotations, marksStep) }

// mainThread is the one with the steps, or else the first annotation.
func (t *Trace) mainThread() thread {
	if len(t.annotations) == 0 {
		return thread{}
	}
	return t.annotations[max(0, slices.IndexFunc(t.annotations, marksStep))].thread
}

// optimizerSteps stands in for the steps that a profiler with no schedule does
// not mark. Each ends when the optimizer does that runs last.
func optimizerSteps(phases []span) (steps []span) {
	if len(phases) == 0 || slices.ContainsFunc(phases, func(s span) bool { return s.step != none }) {
		return nil
	}
	slices.SortStableFunc(phases, func(a, b span) int { return cmp.Compare(a.end, b.end) })
	last, start := "", phases[0].start
	for _, s := range phases {
		if start = min(start, s.start); strings.HasPrefix(s.name, optimizerPrefix) {
			last = s.name
		}
	}
	for _, s := range phases {
		if s.name == last {
			steps, start = append(steps, span{interval{start, s.end}, stepName, none, int64(len(steps))}), s.end
		}
	}
	return steps
}

// whole returns a span over all that the profiler recorded, so that a trace
// without annotations is still a run, whose report can say how to get steps.
func (t *Trace) whole() []span {
	all := slices.Concat(t.recorded, t.operators)
	if len(all) == 0 {
		return nil
	}
	all = union(all)
	return []span{{interval{all[0].start, all[len(all)-1].end}, wholeName, none, none}}
}

// spans returns the rank's spans, each before those within it.
func (t *Trace) spans() []span {
	if len(t.annotations) == 0 {
		return t.whole()
	}
	main := t.mainThread()
	var phases, async []span
	var collectives []interval
	for _, a := range t.annotations {
		switch step := stepOf(a); {
		case strings.HasPrefix(a.name, "gloo:"):
			async, collectives = append(async, span{a.interval, a.name + asyncSuffix, none, none}), append(collectives, a.interval)
		case a.thread != main || strings.HasPrefix(a.name, "nccl:"): // The latter only launch a kernel.
		case step != none:
			phases = append(phases, span{a.interval, stepName, none, step})
		default:
			phases = append(phases, span{a.interval, a.name, none, none})
		}
	}
	phases = append(optimizerSteps(phases), phases...)
	phases = append(phases, backwardPasses(phases, union(t.backward))...)

	compute := t.compute()
	clock, work := t.deviceClock(compute), t.operators
	onGPU := len(clock.launched) > 0
	if onGPU {
		work, collectives = nil, nil
		for _, k := range compute {
			work = append(work, k.interval)
		}
		for _, k := range t.kernels {
			if k.collective == "" {
				continue
			}
			launch := cmp.Or(t.launches[k.correlation], k.start)
			async = append(async, span{interval{launch, launch}, k.collective + asyncSuffix, k.end - k.start, none})
			collectives = append(collectives, k.interval)
		}
		for i := range phases {
			on := clock.during(phases[i].interval)
			phases[i].device = on.end - on.start
		}
	}
	all := slices.Concat(phases, waitSpans(boundaries(phases), waits(work, collectives), clock), async)
	slices.SortStableFunc(all, func(a, b span) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) })
	return all
}

// boundaries lists the moments at which the host enters or leaves a span.
func boundaries(spans []span) (moments []int64) {
	for _, s := range spans {
		moments = append(moments, s.start, s.end)
	}
	slices.Sort(moments)
	return slices.Compact(moments)
}

// backwardPasses makes spans of autograd's operators, since PyTorch does not annotate a backward pass.
func backwardPasses(phases []span, operators []interval) (passes []span) {
	if slices.ContainsFunc(phases, func(s span) bool {
		return strings.Contains(s.name, backwardName) && !strings.Contains(s.name, "forward")
	}) {
		return nil
	}
	// An annotation within an operator, such as a hook's, does not end the pass.
	moments := slices.DeleteFunc(boundaries(phases), func(at int64) bool { return within(operators, interval{at, at + 1}) != nil })
	for i := 1; i < len(moments); i++ {
		if ran := within(operators, interval{moments[i-1], moments[i]}); ran != nil {
			passes = append(passes, span{interval{ran[0].start, ran[len(ran)-1].end}, backwardName, none, none})
		}
	}
	return passes
}

// waitSpans puts each wait within the innermost span that it held up.
func waitSpans(moments []int64, idle []interval, clock deviceClock) (spans []span) {
	for i := 1; i < len(moments); i++ {
		// The margins make the wait a child of the span around it, and not its equal.
		host := interval{moments[i-1] + 1, moments[i] - 1}
		parts := within(idle, clock.during(host))
		if parts == nil || host.start >= host.end {
			continue
		}
		if clock.launched == nil {
			for _, part := range parts {
				spans = append(spans, span{part, waitName, none, none})
			}
			continue
		}
		waited := int64(0)
		for _, part := range parts {
			waited += part.end - part.start
		}
		spans = append(spans, span{host, waitName, waited, none})
	}
	return spans
}
