package torchprofile

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/support/unknown"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

// The names of the spans that are inferred or renamed here.
const (
	stepName     = "step"
	forwardName  = "forward"
	backwardName = "backward"
	waitName     = "collective wait"
	// absenceName is time in no phase in which the GPU waited for the host.
	absenceName  = "host code"
	compiledName = "compiled graph"
	loaderName   = "enumerate(DataLoader)"
	// wholeName is the one span of a trace that has no other.
	wholeName = "profile"
	// asyncSuffix marks a collective's whole time, which overlaps other work.
	asyncSuffix = " (async)"
)

// span is on the host's clock, until a device moves it to its own.
type span struct {
	interval
	name string
	// step is a step's number, or unknown.Int.
	step int64
	// host is its interval on the host's clock. It is zero unless the span was moved.
	host interval
}

func newSpan(at interval, name string) span { return span{interval: at, name: name, step: unknown.Int} }

// timeline is all that is made of a trace.
type timeline struct {
	// spans are each before those within it.
	spans []span
	// began is the host's start of the first.
	began int64
	// steps is empty unless kernels ran. Lanes has a picture of each.
	steps []gpustep.Step
	lanes []gpustep.Lanes
	// incomplete counts the steps that lack kernels.
	incomplete int
}

// stepOf returns the number of a step's annotation, or unknown.Int.
func stepOf(a annotation) int64 {
	digits, ok := strings.CutPrefix(a.name, "ProfilerStep#")
	if n, err := strconv.ParseInt(digits, 10, 50); ok && err == nil && n >= 0 {
		return n
	}
	return unknown.Int
}

const optimizerPrefix = "Optimizer.step#"

func marksStep(a annotation) bool {
	return stepOf(a) != unknown.Int || strings.HasPrefix(a.name, optimizerPrefix)
}

// HasSteps reports whether the profiler or an optimizer marked any step.
func (t *Trace) HasSteps() bool { return slices.ContainsFunc(t.annotations, marksStep) }

// mainThread is the one with the steps, or else the first annotation, or else most events.
func (t *Trace) mainThread() *thread {
	if len(t.annotations) > 0 {
		return t.threads[t.annotations[max(0, slices.IndexFunc(t.annotations, marksStep))].thread]
	}
	return slices.MaxFunc(append(t.threadsInOrder(), &thread{}), func(a, b *thread) int {
		return cmp.Compare(len(a.operators)+len(a.calls), len(b.operators)+len(b.calls))
	})
}

func (t *Trace) threadsInOrder() []*thread {
	return slices.SortedFunc(maps.Values(t.threads), func(a, b *thread) int {
		return cmp.Or(cmp.Compare(a.id.pid, b.id.pid), cmp.Compare(a.id.tid, b.id.tid))
	})
}

// result works the timeline out when it is first asked for.
func (t *Trace) result() *timeline {
	if t.timeline == nil {
		t.timeline = t.makeTimeline()
		slices.SortStableFunc(t.timeline.spans, outermostFirst)
	}
	return t.timeline
}

func (t *Trace) makeTimeline() *timeline {
	var operators, backward []interval
	main := t.mainThread()
	for _, on := range t.threads {
		slices.SortStableFunc(on.operators, outermostFirst)
		outermost := on.operators[:0]
		for _, op := range on.operators {
			outermost = addOperator(outermost, op)
		}
		for _, op := range outermost {
			// All that autograd's own threads do is the backward pass, such as DDP's copies after the last gradient.
			operators = append(operators, op.interval)
			if on != main && len(on.backward) > 0 {
				backward = append(backward, op.interval)
			}
		}
		on.operators = outermost
		backward = append(backward, on.backward...)
	}
	operators, backward = union(operators), union(backward)

	phases, async := t.annotated()
	phases = append(optimizerSteps(phases), phases...)
	phases = append(phases, inferredPasses(backwardName, phases, backward)...)
	slices.SortStableFunc(phases, outermostFirst)
	d := t.device()
	// The profiler opens one more step after the last, and closes it when it stops.
	if n := len(phases); n > 1 {
		if last := phases[n-1]; isStep(last) && covered(operators, last.interval) == 0 && !d.launchedIn(last.interval) {
			phases = phases[:n-1]
		}
	}
	line := &timeline{}
	if d == nil {
		_, line.incomplete = t.withoutIncompleteSteps(phases)
	} else {
		line = d.timeline(phases, async, backward)
	}
	if len(line.steps) > 0 {
		return line
	}
	if len(t.annotations) == 0 {
		// A trace without annotations is still a run, whose report can say how to get steps.
		if all := union(slices.Concat(t.recorded, operators)); len(all) > 0 {
			phases = []span{newSpan(interval{all[0].start, all[len(all)-1].end}, wholeName)}
		}
	}
	line.spans = slices.Concat(phases, hostWaits(boundaries(phases), operators, async), async)
	if len(line.spans) > 0 {
		line.began = slices.MinFunc(line.spans, outermostFirst).start
	}
	return line
}

// annotated returns the spans of the main thread's annotations, and of the collectives that run on CPUs.
func (t *Trace) annotated() (phases, async []span) {
	main := t.mainThread().id
	for _, a := range t.annotations {
		switch step := stepOf(a); {
		case strings.HasPrefix(a.name, "gloo:"):
			async = append(async, newSpan(a.interval, a.name+asyncSuffix))
		case a.thread != main || strings.HasPrefix(a.name, "nccl:"): // The latter only launch a kernel.
		case step != unknown.Int:
			phases = append(phases, span{interval: a.interval, name: stepName, step: step})
		default:
			phases = append(phases, newSpan(a.interval, a.name))
		}
	}
	return phases, async
}

func isStep(s span) bool { return s.step != unknown.Int }

// optimizerSteps infers the steps for a profiler without a schedule, which marks none. Each step ends with a call of the
// optimizer that runs last.
func optimizerSteps(phases []span) (steps []span) {
	if len(phases) == 0 || slices.ContainsFunc(phases, isStep) {
		return nil
	}
	slices.SortStableFunc(phases, func(a, b span) int { return cmp.Compare(a.end, b.end) })
	last, start := "", phases[0].start
	for _, s := range phases {
		start = min(start, s.start)
		if strings.HasPrefix(s.name, optimizerPrefix) {
			last = s.name
		}
	}
	for _, s := range phases {
		if s.name == last && last != "" {
			steps = append(steps, span{interval: interval{start, s.end}, name: stepName, step: int64(len(steps))})
			start = s.end
		}
	}
	return steps
}

// boundaries lists the moments at which the host enters or leaves a span. A pass may call many compiled graphs.
func boundaries(spans []span) (moments []int64) {
	for _, s := range spans {
		if s.name != compiledName {
			moments = append(moments, s.start, s.end)
		}
	}
	slices.Sort(moments)
	return slices.Compact(moments)
}

// inferredPasses makes spans of a pass's operators, unless the job annotates that pass itself.
func inferredPasses(name string, phases []span, operators []interval) (passes []span) {
	if slices.ContainsFunc(phases, func(s span) bool {
		holdsBoth := strings.Contains(s.name, forwardName) && strings.Contains(s.name, backwardName)
		return strings.Contains(s.name, name) && !holdsBoth
	}) {
		return nil
	}
	// An annotation within an operator, such as a hook's, does not end the pass.
	moments := slices.DeleteFunc(boundaries(phases), func(at int64) bool { return covered(operators, interval{at - 1, at + 1}) == 2 })
	for i := 1; i < len(moments); i++ {
		between := interval{moments[i-1], moments[i]}
		if ran := touching(operators, between); len(ran) > 0 {
			passes = append(passes, newSpan(between.overlap(interval{ran[0].start, ran[len(ran)-1].end}), name))
		}
	}
	return passes
}

// forwardOperators returns those that added to autograd's graph, after which its next number is higher.
// Without any, as in inference, it returns the calls of modules.
func forwardOperators(on *thread, backward []interval) (found []interval) {
	var before *operator
	for i := range on.operators {
		if op := &on.operators[i]; op.sequence != unknown.Int && covered(backward, op.interval) == 0 {
			if before != nil && op.sequence > before.sequence {
				found = append(found, before.interval)
			}
			before = op
		}
	}
	if len(backward) == 0 {
		found = append(found, on.modules...)
	}
	return union(found)
}

// withoutThoseAfterBackward drops the operators that follow their step's last backward pass. Autograd also records those that
// only measure the weights, such as their norms. A step with no forward pass before it keeps them: Lightning's profiler ends
// its steps between the two passes.
func withoutThoseAfterBackward(operators, backward []interval, phases []span) []interval {
	var after []interval
	for _, s := range phases {
		ran := touching(backward, s.interval)
		if !isStep(s) || len(ran) == 0 {
			continue
		}
		// Scaling the loss also comes before the pass, but takes far less time than either pass.
		end := min(ran[len(ran)-1].end, s.end)
		early, late := interval{s.start, end}, interval{end, s.end}
		if late.length() > 0 && 20*covered(operators, early) > min(covered(operators, late), covered(backward, early)) {
			after = append(after, late)
		}
	}
	after = union(after)
	return slices.DeleteFunc(operators, func(op interval) bool { return covered(after, op) > 0 })
}

// hostWaits returns the times in which a rank on CPUs stood idle for a collective. These are the gaps in its work that last
// until about the collective's end; a busy host records that end late. If work goes on well after a gap, the collective
// overlapped it and cost nothing.
func hostWaits(moments []int64, work []interval, collectives []span) (spans []span) {
	var idle []interval
	for _, c := range collectives {
		for gap, worked := range pieces(work, c.interval) {
			if worked == nil && gap.length() > 2*(c.end-gap.end) {
				idle = append(idle, gap)
			}
		}
	}
	idle = union(idle)
	for i := 1; i < len(moments); i++ {
		for part, waited := range pieces(idle, inset(interval{moments[i-1], moments[i]})) {
			if waited != nil {
				spans = append(spans, newSpan(part, waitName))
			}
		}
	}
	return spans
}
