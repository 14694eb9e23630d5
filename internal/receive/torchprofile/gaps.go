package torchprofile

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

// A gap in the GPU's compute is the host's fault if the kernel that ends it was launched after the gap began. The GPU has
// then caught up with the host, so their clocks agree, and the gap is charged to what the host was doing.
//
// A host that waits for the GPU loses its lead over it. With that lead, later slow launches would have caused no gap. So the
// gaps after a wait, up to the wait's length, are charged to the synchronisation and not to the launches. So is the gap in which
// a wait ends, however short the wait was: a host that reads each result cannot launch faster until it stops doing so.

const (
	// minAbsence is the nanoseconds from which a gap is too long for slow launches: an operator takes tens of microseconds.
	minAbsence = 1_000_000
	// minStall is the same within a pass, where a compiled graph may take two milliseconds under the profiler.
	minStall = 5_000_000
	// maxGaps is how many of a step's gaps keep their operator and line. The rest keep only their phase and reason.
	maxGaps = 100
)

// hostSide is what the training threads were doing: the main thread, and autograd's threads during the backward pass.
type hostSide struct {
	// operators has their outermost operators, and the runtime's long calls if they allocate or are outside any.
	operators []labelled[string]
	lines     []labelled[line]
	// waits are the calls in which they waited for the GPU.
	waits []labelled[string]
	// hindrances are the times in which something other than the job's code kept the host from launching.
	hindrances []labelled[gpustep.Reason]

	// lead is how far ahead of the GPU the host would be had it never waited. waitsCounted is how many waits it includes so far.
	lead         int64
	waitsCounted int
}

func newHostSide(d *device, firstStep interval, collectives []span) *hostSide {
	main := d.mainThread()
	h := &hostSide{lines: d.lines(main, firstStep)}
	// A copy from or to pageable memory waits for the work before it, whatever its call is named.
	pageable := map[int64]bool{}
	for _, k := range d.kernels {
		if gpustep.IsPageableCopy(d.names.values[k.name]) {
			pageable[k.correlation] = true
		}
	}
	var operators []operator
	for _, on := range d.threadsInOrder() {
		if on != main && len(on.backward) == 0 {
			continue
		}
		operators = append(operators, on.operators...)
		for _, c := range on.calls {
			name := d.names.values[c.name]
			waits := pageable[c.correlation] || strings.Contains(name, "Synchronize") ||
				!strings.Contains(name, "Async") && (strings.Contains(name, "Memcpy") || strings.Contains(name, "Free"))
			if waits {
				h.waits = append(h.waits, labelled[string]{c.interval, name})
			}
			if waits || c.length() >= minAbsence/10 {
				operators = append(operators, operator{interval: c.interval, name: c.name})
			}
		}
	}
	slices.SortStableFunc(operators, outermostFirst)
	h.operators = flatten(operators, func(op operator, outer string) string {
		if name := d.names.values[op.name]; outer == "" || gpustep.IsAllocation(name) {
			return name
		}
		return outer
	})
	h.waits = flattened(h.waits)
	h.hindrances = d.unseenWork(h.waits)
	for _, c := range collectives {
		h.hindrances = append(h.hindrances, labelled[gpustep.Reason]{c.interval, gpustep.HostCollective})
	}
	for _, at := range d.overhead {
		h.hindrances = append(h.hindrances, labelled[gpustep.Reason]{at, gpustep.Profiler})
	}
	h.hindrances = flattened(h.hindrances)
	return h
}

// unseenWork returns the times in which the host waited while no kernel ran. It waited for work that the trace lacks, such as another process's.
func (d *device) unseenWork(waits []labelled[string]) (found []labelled[gpustep.Reason]) {
	for _, wait := range waits {
		if !strings.Contains(wait.label, "Synchronize") {
			continue
		}
		for gap, computed := range pieces(d.computing, wait.interval) {
			if computed != nil {
				continue
			}
			for unseen, ran := range pieces(d.communicating, gap) {
				if ran == nil && unseen.length() >= minAbsence {
					found = append(found, labelled[gpustep.Reason]{unseen, gpustep.Queued})
				}
			}
		}
	}
	return found
}

// flattened sorts nested items, and gives each moment the label of the innermost.
func flattened[L any](items []labelled[L]) []labelled[L] {
	slices.SortStableFunc(items, outermostFirst)
	return flatten(items, func(item labelled[L], _ L) L { return item.label })
}

func labelOf[L any](item *labelled[L]) (label L) {
	if item != nil {
		label = item.label
	}
	return label
}

func labelAt[L any](list []labelled[L], at int64) (label L) {
	if found := touching(list, interval{at, at + 1}); len(found) > 0 {
		label = found[0].label
	}
	return label
}

type gapKey struct {
	phase    *phaseNode
	reason   gpustep.Reason
	operator string
	line     string
}

// explainGaps charges all of a step's time without compute, and notes where a collective blocked it.
func (a *summarizer) explainGaps(s *stepSummary) {
	for gap, computed := range pieces(a.computing, s.interval) {
		if computed != nil {
			continue
		}
		// A gap may reach over the step's edges.
		whole := a.wholeGap(gap)
		next, launched := a.kernelAt(whole.end, false)
		away := whole.length() - covered(a.host.waits, whole)
		for part, ran := range pieces(a.communicating, gap) {
			switch {
			case ran == nil:
				a.explainIdle(s, part, whole)
			case launched == nil || launched.end <= part.start || next.start-launched.end > maxLaunchDelay:
				a.blocked = append(a.blocked, part)
			default:
				// The collective only ran meanwhile, unless the host itself waited for it.
				for piece, waited := range pieces(a.host.waits, part) {
					if waited != nil {
						a.blocked = append(a.blocked, piece)
					} else {
						a.chargeHost(s, piece, away, launched, false)
					}
				}
			}
		}
	}
}

// wholeGap extends a part of a gap in the compute to all of that gap, within the steps.
func (a *summarizer) wholeGap(part interval) interval {
	whole := interval{a.steps[0].start, a.steps[len(a.steps)-1].end}
	next := sort.Search(len(a.computing), func(i int) bool { return a.computing[i].start >= part.end })
	if next < len(a.computing) {
		whole.end = a.computing[next].start
	}
	if next > 0 {
		whole.start = max(whole.start, a.computing[next-1].end)
	}
	return whole
}

// kernelAt returns the first kernel from a time on, and its launch. Either may be nil.
func (a *summarizer) kernelAt(at int64, orCollective bool) (*kernel, *launch) {
	for i := sort.Search(len(a.kernels), func(i int) bool { return a.kernels[i].start >= at }); i < len(a.kernels); i++ {
		if k := &a.kernels[i]; orCollective || !a.collective[k.name] {
			return k, a.launchOf(k)
		}
	}
	return nil, nil
}

// explainIdle charges time in which no kernel ran, which is within a gap in the compute.
func (a *summarizer) explainIdle(s *stepSummary, idle, gap interval) {
	next, launched := a.kernelAt(idle.end, true)
	late := idle
	switch {
	case next == nil:
	case launched == nil || launched.end <= idle.start:
		late.end = late.start
	case next.start-launched.end > maxLaunchDelay:
		late.end = min(late.end, launched.end)
	}
	if late.length() > 0 {
		if n := len(a.blocked); n > 0 {
			gap.start = max(gap.start, a.blocked[n-1].end)
		}
		if launched != nil {
			gap.end = min(gap.end, launched.end)
		}
		a.chargeHost(s, late, max(gap.length(), late.length()), launched, true)
	}
	if queued := (interval{late.end, idle.end}); queued.length() > 0 {
		a.charge(s, gapKey{phase: labelAt(a.onDevice, queued.start), reason: gpustep.Queued}, queued, true)
	}
}

// chargeHost charges an interval to what the host was doing. It is part of a gap in which the host launched nothing for away
// nanoseconds. launched, if not nil, ended that gap. idle says that no collective ran either.
func (a *summarizer) chargeHost(s *stepSummary, late interval, away int64, launched *launch, idle bool) {
	h := a.host
	for ; h.waitsCounted < len(h.waits) && h.waits[h.waitsCounted].start < late.end; h.waitsCounted++ {
		// The launch queue lets no host get further ahead than about a step.
		h.lead = min(h.lead+h.waits[h.waitsCounted].length(), s.length())
	}
	hidden := interval{late.start, min(late.end, late.start+h.lead)}
	h.lead -= hidden.length()
	if h.waitsCounted > 0 && h.waits[h.waitsCounted-1].end >= late.start {
		hidden = late
	}

	for inPhase, phase := range pieces(a.onHost, late) {
		for part, hindrance := range pieces(h.hindrances, inPhase) {
			key := gapKey{phase: labelOf(phase), reason: labelOf(hindrance)}
			switch {
			case hindrance != nil:
				a.charge(s, key, part, idle)
			case away >= minStall, away >= minAbsence && a.silenceBefore(launched) >= minStall:
				a.chargeAbsence(s, key.phase, gpustep.Stalled, part, idle)
			case away >= minAbsence:
				a.chargeAbsence(s, key.phase, gpustep.Absent, part, idle)
			default:
				if lost := part.overlap(hidden); lost.length() > 0 {
					at := h.waits[h.waitsCounted-1].start
					a.charge(s, gapKey{key.phase, gpustep.Syncs, labelAt(h.operators, at), labelAt(h.lines, at).place}, lost, idle)
					part.start = lost.end
				}
				key.reason = gpustep.Launches
				if launched != nil {
					key.operator = labelAt(h.operators, launched.start)
					key.line = labelAt(h.lines, launched.start).place
				}
				a.charge(s, key, part, idle)
			}
		}
	}
}

func (a *summarizer) chargeAbsence(s *stepSummary, in *phaseNode, reason gpustep.Reason, late interval, idle bool) {
	for atLine, line := range pieces(a.host.lines, late) {
		callee, _ := splitFrame(labelOf(line).callee)
		for part, op := range pieces(a.host.operators, atLine) {
			a.charge(s, gapKey{in, reason, cmp.Or(labelOf(op), callee), labelOf(line).place}, part, idle)
		}
	}
	if own := inset(late); in != nil && len(in.path) == 0 && own.length() >= minAbsence/10 {
		a.spans = append(a.spans, newSpan(own, absenceName))
	}
}

func (a *summarizer) charge(s *stepSummary, key gapKey, at interval, idle bool) {
	if at.length() <= 0 {
		return
	}
	gap := s.gaps[key]
	if gap == nil {
		gap = &gpustep.Gap{Reason: key.reason, Operator: key.operator}
		if key.phase != nil {
			gap.Path = key.phase.path
		}
		gap.Function, gap.Place = splitFrame(key.line)
		s.gaps[key] = gap
	}
	gap.Count++
	gap.Lost += at.length()
	if idle {
		gap.Idle += max(0, at.overlap(a.window).length())
	}
}

// largestGaps returns the maxGaps costliest gaps, and then the rest summed by phase and reason.
func largestGaps(byKey map[gapKey]*gpustep.Gap) (gaps []gpustep.Gap) {
	keys := slices.SortedFunc(maps.Keys(byKey), func(a, b gapKey) int {
		x, y := byKey[a], byKey[b]
		if x.Lost != y.Lost {
			return cmp.Compare(y.Lost, x.Lost)
		}
		return cmp.Or(slices.Compare(x.Path, y.Path), cmp.Compare(a.reason, b.reason),
			cmp.Compare(a.operator, b.operator), cmp.Compare(a.line, b.line))
	})
	rests := map[gapKey]int{}
	for i, key := range keys {
		gap := byKey[key]
		if i < maxGaps {
			gaps = append(gaps, *gap)
			continue
		}
		key = gapKey{phase: key.phase, reason: key.reason}
		if _, known := rests[key]; !known {
			rests[key] = len(gaps)
			gaps = append(gaps, gpustep.Gap{Phase: gap.Phase, Reason: gap.Reason})
		}
		rest := &gaps[rests[key]]
		rest.Count += gap.Count
		rest.Lost += gap.Lost
		rest.Idle += gap.Idle
	}
	return gaps
}
