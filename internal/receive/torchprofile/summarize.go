package torchprofile

import (
	"cmp"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/steplens/steplens/internal/support/unknown"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

// maxKernels is how many kernel names a step keeps, the longest first. The rest are summed under one name.
const maxKernels = 200

// summarizer sums up a device's kernels and idle time for each step.
type summarizer struct {
	*device
	steps []*stepSummary
	// window is from the first kernel that the steps launched to the last.
	window interval
	// onDevice and onHost have the innermost phase at each time, on each clock.
	onDevice, onHost []labelled[*phaseNode]
	host             *hostSide
	// spans are added to the phases: collectives, waits for them, and time in the host's own code.
	spans []span
	// blocked is the time in which compute waited for a collective.
	blocked []interval
}

// phaseNode is a node in the tree of nested phases. There is one for each path of names.
type phaseNode struct {
	name     string
	path     []string
	children map[string]*phaseNode
}

// maxDepth is deeper than jobs nest their annotations.
const maxDepth = 8

func (p *phaseNode) child(name string) *phaseNode {
	if len(p.path) == maxDepth {
		return p
	}
	if p.children[name] == nil {
		p.children[name] = &phaseNode{name, append(slices.Clip(p.path), name), map[string]*phaseNode{}}
	}
	return p.children[name]
}

type stepSummary struct {
	*span
	gpustep.Step
	// launched has indexes of the trace's kernels, in order of their starts.
	launched []int32
	gaps     map[gapKey]*gpustep.Gap
}

// newSummarizer takes sorted phases on the GPU's clock, and extends the last step to its last kernel. It returns nil if the
// steps launched no kernel.
func newSummarizer(d *device, phases, hostCollectives []span) *summarizer {
	a := &summarizer{device: d, window: interval{forever, 0}}
	for i := range phases {
		if isStep(phases[i]) {
			a.steps = append(a.steps, &stepSummary{span: &phases[i], gaps: map[gapKey]*gpustep.Gap{}})
		}
	}
	for i := range d.kernels {
		k := &d.kernels[i]
		l := d.launchOf(k)
		if l == nil {
			continue
		}
		at := sort.Search(len(a.steps), func(i int) bool { return a.steps[i].host.end > l.start })
		if at < len(a.steps) && a.steps[at].host.start <= l.start {
			a.steps[at].launched = append(a.steps[at].launched, int32(i))
			a.window = interval{min(a.window.start, k.start), max(a.window.end, k.end)}
		}
	}
	if a.window.length() <= 0 {
		return nil
	}
	last := a.steps[len(a.steps)-1]
	last.end = max(last.end, a.window.end)
	if d.Steady {
		a.window = interval{a.steps[0].start, last.end}
	}

	root := &phaseNode{name: stepName, children: map[string]*phaseNode{}}
	nodeOf := func(s span, outer *phaseNode) *phaseNode {
		if isStep(s) || outer == nil {
			return root
		}
		return outer.child(s.name)
	}
	onHost := slices.Clone(phases)
	for i := range onHost {
		onHost[i].interval = onHost[i].host
	}
	a.onDevice, a.onHost = flatten(phases, nodeOf), flatten(onHost, nodeOf)
	a.host = newHostSide(d, a.steps[0].host, hostCollectives)
	return a
}

func (a *summarizer) summarize() *timeline {
	a.describeByAnnotations()
	model, tensorCores := a.model()
	for _, s := range a.steps {
		a.explainGaps(s)
	}
	a.blocked = union(a.blocked)
	line := &timeline{}
	for _, s := range a.steps {
		if s.length() <= 0 {
			continue
		}
		s.Number = s.step
		s.Start = s.start
		s.Length = s.length()
		s.Blocked = covered(a.blocked, s.interval)
		s.Model = model
		s.TensorCores = tensorCores
		s.HasLines = a.hasLines
		s.Shares = a.shares(s)
		s.Gaps = largestGaps(s.gaps)
		s.Kernels = a.sumKernels(s)
		s.Collectives = a.collectives(s)
		s.Devices = a.countDevices(s)
		a.addWaits(s)
		line.steps = append(line.steps, s.Step)
		line.lanes = append(line.lanes, a.lanes(s))
	}
	line.spans = a.spans
	return line
}

var withoutTensorCores = regexp.MustCompile(`GTX|\bMX\d|\bT\d{3,4}\b`)

// model describes the GPU of the first kernel that the steps launched.
func (a *summarizer) model() (name string, tensorCores bool) {
	first := a.steps[slices.IndexFunc(a.steps, func(s *stepSummary) bool { return len(s.launched) > 0 })].launched[0]
	for _, p := range a.devices {
		if p.id == a.streams.values[a.kernels[first].stream].device {
			// NVIDIA GPUs have tensor cores from compute capability 7 on, except for the smallest models. Among AMD GPUs,
			// the Instinct series has them.
			if strings.Contains(p.name, "AMD") {
				return p.name, strings.Contains(p.name, "Instinct")
			}
			return p.name, p.computeMajor >= 7 && !withoutTensorCores.MatchString(p.name)
		}
	}
	return "", false
}

func (a *summarizer) countDevices(s *stepSummary) int {
	devices := map[int64]bool{}
	for _, i := range s.launched {
		// A copy on another GPU may only be fetching data, so it does not count.
		if k := &a.kernels[i]; !strings.HasPrefix(a.names.values[k.name], "Mem") {
			devices[a.streams.values[k.stream].device] = true
		}
	}
	return len(devices)
}

// shares splits each phase's time in a step into compute, communication and idle.
func (a *summarizer) shares(s *stepSummary) (shares []gpustep.Share) {
	indexes := map[*phaseNode]int{}
	for part, in := range pieces(a.onDevice, s.overlap(a.window)) {
		if in == nil {
			continue
		}
		if _, known := indexes[in.label]; !known {
			indexes[in.label] = len(shares)
			shares = append(shares, gpustep.Share{Phase: gpustep.Phase{Path: in.label.path}})
		}
		share := &shares[indexes[in.label]]
		for piece, computed := range pieces(a.computing, part) {
			if computed != nil {
				share.Compute += piece.length()
				continue
			}
			exposed := covered(a.communicating, piece)
			share.Communication += exposed
			share.Idle = share.Idle + piece.length() - exposed
		}
	}
	return shares
}

func (a *summarizer) sumKernels(s *stepSummary) (sums []gpustep.Kernel) {
	indexes := map[int32]int{}
	for _, i := range s.launched {
		k := &a.kernels[i]
		if a.collective[k.name] {
			continue
		}
		if _, known := indexes[k.name]; !known {
			indexes[k.name] = len(sums)
			sums = append(sums, gpustep.Kernel{Name: a.names.values[k.name]})
		}
		sum := &sums[indexes[k.name]]
		sum.Count++
		sum.Time += k.length()
	}
	slices.SortStableFunc(sums, func(a, b gpustep.Kernel) int { return cmp.Compare(b.Time, a.Time) })
	if len(sums) <= maxKernels {
		return sums
	}
	rest := gpustep.Kernel{Name: otherName}
	for _, sum := range sums[maxKernels:] {
		rest.Count, rest.Time = rest.Count+sum.Count, rest.Time+sum.Time
	}
	return append(slices.Clone(sums[:maxKernels]), rest)
}

// collectives lists a step's collective calls by operation and group, and adds a span for each call.
func (a *summarizer) collectives(s *stepSummary) (all []gpustep.Collective) {
	type launchedCall struct {
		gpustep.Call
		description
		launched int64
	}
	var calls []launchedCall
	var reached int64
	for _, i := range s.launched {
		k := &a.kernels[i]
		if !a.collective[k.name] {
			continue
		}
		l := a.launchOf(k)
		c := launchedCall{description: a.descriptionOf(k, l), launched: l.start}
		c.Bytes, c.Time = c.bytes, k.length()
		// Of two that run side by side, the time counts for the one that began first.
		if own := (interval{max(k.start, reached), k.end}); own.length() > 0 {
			c.Exposed = own.length() - covered(a.computing, own)
			c.Blocked = covered(a.blocked, own)
			reached = k.end
		}
		calls = append(calls, c)
		a.spans = append(a.spans, span{k.interval, "nccl:" + c.operation + asyncSuffix, unknown.Int, l.interval})
	}
	slices.SortStableFunc(calls, func(a, b launchedCall) int { return cmp.Compare(a.launched, b.launched) })
	indexes := map[description]int{}
	for _, c := range calls {
		key := description{operation: c.operation, group: c.group}
		if _, known := indexes[key]; !known {
			indexes[key] = len(all)
			all = append(all, gpustep.Collective{Operation: c.operation, Group: c.group})
		}
		all[indexes[key]].Calls = append(all[indexes[key]].Calls, c.Call)
	}
	return all
}

// addWaits adds a span for each collective that blocked a phase. If it did so in several gaps, the span has their total
// length and ends with the last.
func (a *summarizer) addWaits(s *stepSummary) {
	for part := range pieces(a.onDevice, s.interval) {
		for during, ran := range pieces(a.communicating, inset(part)) {
			if waits := touching(a.blocked, during); ran != nil && len(waits) > 0 {
				end := min(waits[len(waits)-1].end, during.end)
				a.spans = append(a.spans, newSpan(interval{end - covered(waits, during), end}, waitName))
			}
		}
	}
}

// inset shrinks an interval by a nanosecond at each end, so that a span of it nests within the span that it fills.
func inset(i interval) interval { return interval{i.start + 1, i.end - 1} }
