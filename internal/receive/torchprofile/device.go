package torchprofile

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

// The host runs ahead of the GPU, so its times say little of where a step's time went. A span is moved to
// when the GPU reached its start and its end: once the GPU had finished all the compute that was launched before.

// device is the GPU's side of a trace.
type device struct {
	*Trace
	// launches are in order of their correlation ids.
	launches []launch
	// computing is the time in which any kernel other than a collective ran, and communicating the time in which a
	// collective did.
	computing, communicating []interval
	// collective says of each name whether it is a collective's kernel.
	collective []bool

	// clock has an interval for each kernel on the stream that computes most, from its launch until it and all earlier ones
	// had finished. Other streams prefetch and copy, and delay the step only where they stall this one.
	clock []interval
	// readyAt is when the GPU had finished the work from before the trace.
	readyAt int64
}

// launch is a call with its thread.
type launch struct {
	*call
	thread *thread
}

// device returns nil if no kernel is known to have been launched. It sorts the kernels.
func (t *Trace) device() *device {
	if len(t.kernels) == 0 {
		return nil
	}
	d := &device{Trace: t, collective: make([]bool, len(t.names.values))}
	for i, name := range t.names.values {
		d.collective[i] = gpustep.IsCollective(name)
	}
	count := 0
	for _, on := range t.threads {
		count += len(on.calls)
	}
	d.launches = make([]launch, 0, count)
	for _, on := range t.threadsInOrder() {
		slices.SortStableFunc(on.calls, outermostFirst)
		for i := range on.calls {
			d.launches = append(d.launches, launch{&on.calls[i], on})
		}
	}
	slices.SortStableFunc(d.launches, func(a, b launch) int { return cmp.Compare(a.correlation, b.correlation) })
	slices.SortFunc(t.kernels, func(a, b kernel) int {
		return cmp.Or(outermostFirst(a, b), cmp.Compare(a.correlation, b.correlation))
	})

	busy := make([]int64, len(t.streams.values))
	for _, k := range t.kernels {
		if d.collective[k.name] {
			d.communicating = extend(d.communicating, k.interval)
		} else {
			d.computing, busy[k.stream] = extend(d.computing, k.interval), busy[k.stream]+k.length()
		}
	}
	d.setClock(int32(slices.Index(busy, slices.Max(busy))))
	if len(d.clock) == 0 {
		return nil
	}
	return d
}

// maxLaunchDelay bounds the nanoseconds from a kernel's launch to its start when nothing is queued before it. It usually takes 10
// µs.
const maxLaunchDelay = 50_000

// setClock fills in clock and readyAt from the kernels of one stream.
func (d *device) setClock(stream int32) {
	for i := range d.kernels {
		k := &d.kernels[i]
		if k.stream != stream || d.collective[k.name] {
			continue
		}
		l := d.launchOf(k)
		switch {
		case len(d.clock) > 0:
		case l == nil:
			d.readyAt = k.end
		case k.start-l.start > 4*maxLaunchDelay:
			// The first kernel was queued behind work that the trace does not show.
			d.readyAt = k.start
		default:
			for _, c := range l.thread.calls {
				if c.end <= l.start && strings.Contains(d.names.values[c.name], "Synchronize") && c.length() > 4*maxLaunchDelay {
					d.readyAt = max(d.readyAt, c.end)
				}
			}
		}
		if l != nil {
			d.clock = append(d.clock, interval{l.start, k.end})
		}
	}
	slices.SortFunc(d.clock, outermostFirst)
	for i := 1; i < len(d.clock); i++ {
		d.clock[i].end = max(d.clock[i].end, d.clock[i-1].end)
	}
}

// findLaunch returns the index of the first launch with a correlation id, or where it would be.
func (d *device) findLaunch(correlation int64) int {
	return sort.Search(len(d.launches), func(i int) bool { return d.launches[i].correlation >= correlation })
}

// launchOf returns nil for a kernel that was launched before the trace began.
func (d *device) launchOf(k *kernel) *launch {
	at := d.findLaunch(k.correlation)
	if at == len(d.launches) || d.launches[at].correlation != k.correlation {
		return nil
	}
	return &d.launches[at]
}

// silenceBefore returns how long the host had made no call to the runtime before a launch. It is zero if l is nil.
func (d *device) silenceBefore(l *launch) int64 {
	if l == nil {
		return 0
	}
	return l.start - d.launches[max(d.findLaunch(l.correlation)-1, 0)].end
}

func (d *device) launchesBefore(host int64) int {
	return sort.Search(len(d.clock), func(i int) bool { return d.clock[i].start >= host })
}

// launchedIn reports whether the host launched compute within an interval. d may be nil.
func (d *device) launchedIn(host interval) bool {
	return d != nil && d.launchesBefore(host.end) > d.launchesBefore(host.start)
}

// toDeviceTime converts a time on the host to the time at which the GPU had finished all that was launched before it.
func (d *device) toDeviceTime(host int64) int64 {
	if before := d.launchesBefore(host); before > 0 {
		return max(host, d.readyAt, d.clock[before-1].end)
	}
	return max(host, d.readyAt)
}

// timeline moves the host's phases to the GPU's clock, and accounts for each step. It has no steps if none has its kernels.
func (d *device) timeline(phases, async []span, backward []interval) *timeline {
	if !slices.ContainsFunc(phases, isStep) {
		phases = d.asOneStep(phases, backward)
	}
	phases, incomplete := d.withoutIncompleteSteps(d.withinSteps(phases))
	forward := withoutThoseAfterBackward(forwardOperators(d.mainThread(), backward), backward, phases)
	phases = append(phases, inferredPasses(forwardName, phases, forward)...)
	slices.SortStableFunc(phases, outermostFirst)
	for i := range phases {
		s := &phases[i]
		s.host, s.interval = s.interval, interval{d.toDeviceTime(s.start), d.toDeviceTime(s.end)}
	}
	a := newSummarizer(d, phases, async)
	if a == nil {
		return &timeline{incomplete: incomplete}
	}
	line := a.summarize()
	line.incomplete = incomplete
	line.began = phases[0].host.start
	line.spans = slices.Concat(phases, line.spans, async)
	return line
}

// asOneStep adds one step around all the launches of a trace that has no steps.
func (d *device) asOneStep(phases []span, backward []interval) []span {
	whole := span{interval: interval{d.clock[0].start, d.clock[len(d.clock)-1].start + 1}, name: stepName}
	for _, l := range d.launches {
		if name := d.names.values[l.name]; strings.Contains(name, "Launch") {
			whole.interval = interval{min(whole.start, l.start), max(whole.end, l.end)}
		}
	}
	if len(phases) == 0 {
		return append([]span{whole}, inferredPasses(backwardName, []span{whole}, backward)...)
	}
	for i := range phases {
		phases[i].start = max(phases[i].start, min(whole.start, phases[i].end))
	}
	return append([]span{whole}, phases...)
}

// withinSteps cuts sorted phases off where the step ends that they began in, and drops the rest, such as one around all steps.
func (d *device) withinSteps(phases []span) (kept []span) {
	var steps []int
	for _, s := range phases {
		current := interval{}
		if len(steps) > 0 {
			current = kept[steps[len(steps)-1]].interval
		}
		switch {
		case isStep(s) && s.start >= current.end && s.length() > 0:
			steps = append(steps, len(kept))
			kept = append(kept, s)
		case !isStep(s) && s.start < current.end && s.end > current.start:
			s.interval = s.overlap(current)
			kept = append(kept, s)
		}
	}
	// PyTorch 1 stops the profiler within the last step, which would look like idling. So that step's idle end is cut to the
	// longest of the other steps.
	var longest int64
	for n, at := range steps {
		step := &kept[at]
		active := step.start
		for _, s := range kept[at+1:] {
			if isStep(s) {
				break
			}
			active = max(active, s.end)
		}
		if before := d.launchesBefore(step.end); before > 0 {
			active = max(active, d.clock[before-1].start+1)
		}
		if n > 0 && n == len(steps)-1 {
			step.end = min(step.end, active+longest)
		}
		longest = max(longest, step.end-active)
	}
	return kept
}
