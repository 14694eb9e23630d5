package torchprofile

import (
	"cmp"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

// A step keeps so many names of kernels, the longest first. The rest are summed up as one.
const maxKernels = 200

// accountant sums up a device's kernels by step.
type accountant struct {
	*device
	steps []*stepAccount
	// window is from the first kernel that the steps launched to the last.
	window interval
	// onDevice and onHost have the innermost phase at each time, on each clock.
	onDevice, onHost []labelled[*place]
	host             *hostSide
	// spans are those that the kernels add to the phases.
	spans []span
	// blocked is the time in which compute waited for a collective.
	blocked []interval
}

// place is a phase, with those around it. There is one for each path.
type place struct {
	name   string
	path   []string
	within map[string]*place
}

// maxDepth is deeper than jobs nest their annotations.
const maxDepth = 8

func (p *place) child(name string) *place {
	if len(p.path) == maxDepth {
		return p
	}
	if p.within[name] == nil {
		p.within[name] = &place{name, append(slices.Clip(p.path), name), map[string]*place{}}
	}
	return p.within[name]
}

type stepAccount struct {
	*span
	gpustep.Step
	// launched has indexes of the trace's kernels, in order of their starts.
	launched []int32
	gaps     map[gapKey]*gpustep.Gap
}

// newAccountant takes sorted phases that have been moved, and lengthens the last step to its last kernel. It returns nil if they launched none.
func newAccountant(d *device, phases, hostCollectives []span) *accountant {
	a := &accountant{device: d, window: interval{forever, 0}}
	for i := range phases {
		if isStep(phases[i]) {
			a.steps = append(a.steps, &stepAccount{span: &phases[i], gaps: map[gapKey]*gpustep.Gap{}})
		}
	}
	for i := range d.kernels {
		k := &d.kernels[i]
		if l := d.launchOf(k); l != nil {
			if at := sort.Search(len(a.steps), func(i int) bool { return a.steps[i].host.end > l.start }); at < len(a.steps) && a.steps[at].host.start <= l.start {
				a.steps[at].launched = append(a.steps[at].launched, int32(i))
				a.window = interval{min(a.window.start, k.start), max(a.window.end, k.end)}
			}
		}
	}
	if a.window.length() <= 0 {
		return nil
	}
	last := a.steps[len(a.steps)-1]
	if last.end = max(last.end, a.window.end); d.Steady {
		a.window = interval{a.steps[0].start, last.end}
	}

	root := &place{name: stepName, within: map[string]*place{}}
	placeOf := func(s span, outer *place) *place {
		if isStep(s) || outer == nil {
			return root
		}
		return outer.child(s.name)
	}
	onHost := slices.Clone(phases)
	for i := range onHost {
		onHost[i].interval = onHost[i].host
	}
	a.onDevice, a.onHost = flatten(phases, placeOf), flatten(onHost, placeOf)
	a.host = newHostSide(d, a.steps[0].host, hostCollectives)
	return a
}

func (a *accountant) account() *timeline {
	a.addAnnouncements()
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
		s.Number, s.Start, s.Length, s.Blocked = s.step, s.start, s.length(), covered(a.blocked, s.interval)
		s.Model, s.TensorCores, s.HasLines = model, tensorCores, a.hasLines
		s.Shares, s.Gaps, s.Kernels, s.Collectives = a.shares(s), largestGaps(s.gaps), a.sumKernels(s), a.collectives(s)
		s.Devices = a.countDevices(s)
		a.addWaits(s)
		line.steps, line.lanes = append(line.steps, s.Step), append(line.lanes, a.lanes(s))
	}
	line.spans = a.spans
	return line
}

var withoutTensorCores = regexp.MustCompile(`GTX|\bMX\d|\bT\d{3,4}\b`)

// model describes the GPU of the first kernel that the steps launched.
func (a *accountant) model() (name string, tensorCores bool) {
	first := a.steps[slices.IndexFunc(a.steps, func(s *stepAccount) bool { return len(s.launched) > 0 })].launched[0]
	for _, p := range a.devices {
		if p.id == a.streams.values[a.kernels[first].stream].device {
			// NVIDIA's have them from compute capability 7 on, but for its smallest of that age. Of AMD's the Instinct do.
			if strings.Contains(p.name, "AMD") {
				return p.name, strings.Contains(p.name, "Instinct")
			}
			return p.name, p.computeMajor >= 7 && !withoutTensorCores.MatchString(p.name)
		}
	}
	return "", false
}

func (a *accountant) countDevices(s *stepAccount) int {
	devices := map[int64]bool{}
	for _, i := range s.launched {
		// A copy may only fetch from another.
		if k := &a.kernels[i]; !strings.HasPrefix(a.names.values[k.name], "Mem") {
			devices[a.streams.values[k.stream].device] = true
		}
	}
	return len(devices)
}

func (a *accountant) shares(s *stepAccount) (shares []gpustep.Share) {
	indexes := map[*place]int{}
	for part, in := range pieces(a.onDevice, s.overlap(a.window)) {
		if in == nil {
			continue
		}
		if _, known := indexes[in.label]; !known {
			indexes[in.label], shares = len(shares), append(shares, gpustep.Share{Phase: gpustep.Phase{Path: in.label.path}})
		}
		share := &shares[indexes[in.label]]
		for piece, computed := range pieces(a.computing, part) {
			if computed != nil {
				share.Compute += piece.length()
				continue
			}
			exposed := covered(a.communicating, piece)
			share.Communication, share.Idle = share.Communication+exposed, share.Idle+piece.length()-exposed
		}
	}
	return shares
}

func (a *accountant) sumKernels(s *stepAccount) (sums []gpustep.Kernel) {
	indexes := map[int32]int{}
	for _, i := range s.launched {
		k := &a.kernels[i]
		if a.collective[k.name] {
			continue
		}
		if _, known := indexes[k.name]; !known {
			indexes[k.name], sums = len(sums), append(sums, gpustep.Kernel{Name: a.names.values[k.name]})
		}
		sum := &sums[indexes[k.name]]
		sum.Count, sum.Time = sum.Count+1, sum.Time+k.length()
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

// collectives also adds a span for each.
func (a *accountant) collectives(s *stepAccount) (all []gpustep.Collective) {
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
			c.Exposed, c.Blocked, reached = own.length()-covered(a.computing, own), covered(a.blocked, own), k.end
		}
		calls = append(calls, c)
		a.spans = append(a.spans, span{k.interval, "nccl:" + c.operation + asyncSuffix, none, l.interval})
	}
	slices.SortStableFunc(calls, func(a, b launchedCall) int { return cmp.Compare(a.launched, b.launched) })
	indexes := map[description]int{}
	for _, c := range calls {
		key := description{operation: c.operation, group: c.group}
		if _, known := indexes[key]; !known {
			indexes[key], all = len(all), append(all, gpustep.Collective{Operation: c.operation, Group: c.group})
		}
		all[indexes[key]].Calls = append(all[indexes[key]].Calls, c.Call)
	}
	return all
}

// addWaits adds a span for each collective that held a phase up. One that did so in several gaps gets their sum, where the last ended.
func (a *accountant) addWaits(s *stepAccount) {
	for part := range pieces(a.onDevice, s.interval) {
		for during, ran := range pieces(a.communicating, inset(part)) {
			if waits := touching(a.blocked, during); ran != nil && len(waits) > 0 {
				end := min(waits[len(waits)-1].end, during.end)
				a.spans = append(a.spans, newSpan(interval{end - covered(waits, during), end}, waitName))
			}
		}
	}
}

// inset makes an interval a child of the span that it fills, and not its equal.
func inset(i interval) interval { return interval{i.start + 1, i.end - 1} }
