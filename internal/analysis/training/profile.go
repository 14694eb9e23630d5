package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
)

// profile sums up some windows of samples, without the time that a GPU hid.
type profile struct {
	// sites are in the order in which they were first seen, so that sums do not depend on the order of a map.
	sites   []sampledSite
	indexes map[*samples.Site]int
	// steps counts the steps that began in the windows, over all workers. Marked counts those of them that the caller cares
	// about.
	steps, marked int
	// device has where the GPU was.
	device []samples.DeviceTally
}

type sampledSite struct {
	*samples.Site
	seconds float64
	count   int
}

func profileOf(w *steps.Worker, windows []samples.Window) *profile {
	p := &profile{}
	p.add(w, windows)
	return p
}

func (p *profile) add(w *steps.Worker, windows []samples.Window) {
	if p.indexes == nil {
		p.indexes = map[*samples.Site]int{}
	}
	for _, window := range windows {
		p.steps += w.StepsBefore(window.End) - w.StepsBefore(window.Start)
		p.device = samples.AddDevice(p.device, window.Device)
		for _, t := range window.Tallies {
			if t.Activity == samples.HiddenByGPU || !(t.Seconds > 0) {
				continue
			}
			at, known := p.indexes[t.Site]
			if !known {
				at = len(p.sites)
				p.indexes[t.Site] = len(p.sites)
				p.sites = append(p.sites, sampledSite{Site: t.Site})
			}
			p.sites[at].seconds += float64(t.Seconds)
			p.sites[at].count += int(t.Count)
		}
	}
}

// in returns the sites of some phases.
func (p *profile) in(phases ...string) (sites []sampledSite) {
	for _, s := range p.sites {
		if slices.Contains(phases, s.Phase) {
			sites = append(sites, s)
		}
	}
	return sites
}

// phaseSeconds returns the total of which a phase's sites are shares. On a GPU that includes the samples at which the GPU was
// working in that phase.
func (p *profile) phaseSeconds(phase string) float64 {
	seen := secondsOf(p.in(phase))
	if idle, known := samples.IdleShare(p.device, phase); known && idle > 0 {
		return seen / idle
	}
	return seen
}

func secondsOf(sites []sampledSite) (seconds float64) {
	for _, s := range sites {
		seconds += s.seconds
	}
	return seconds
}

// routine returns the code that a user would mend as one: the frame's function, or its line if the function is the training loop,
// whose lines do different things.
func routine(f samples.Frame) samples.Frame {
	if !f.InLoop {
		f.Line = 0
	}
	return f
}

// minSamples is the fewest samples from which a line is named.
const minSamples = 5

// lineBehind looks for the job's own routine that explains half of some extra seconds in a phase, and returns its main line. The
// extra time is measured against a usual profile, scaled to the same number of steps. Usual may be nil.
func (p *profile) lineBehind(seconds float64, usual *profile, phase string) (_ samples.Frame, ok bool) {
	excess := map[samples.Frame]float64{}
	counts := map[samples.Frame]int{}
	sites := slices.DeleteFunc(p.in(phase), func(s sampledSite) bool { return !s.Place.Own })
	for _, s := range sites {
		excess[s.Place] += s.seconds
		counts[routine(s.Place)] += s.count
	}
	if usual != nil && usual.steps > 0 {
		for _, s := range usual.in(phase) {
			excess[s.Place] -= s.seconds * float64(p.steps) / float64(usual.steps)
		}
	}
	byRoutine := map[samples.Frame]float64{}
	counted := map[samples.Frame]bool{}
	for _, s := range sites {
		if !counted[s.Place] {
			byRoutine[routine(s.Place)] += excess[s.Place]
			counted[s.Place] = true
		}
	}
	if len(sites) == 0 {
		return samples.Frame{}, false
	}
	best := slices.MaxFunc(sites, func(a, b sampledSite) int {
		return cmp.Or(cmp.Compare(byRoutine[routine(a.Place)], byRoutine[routine(b.Place)]), cmp.Compare(excess[a.Place], excess[b.Place]))
	}).Place
	return best, byRoutine[routine(best)] >= seconds/2 && counts[routine(best)] >= minSamples
}

// mainLine returns the line of the job's own code that takes half of a phase. The line of the loop that calls for
// a save or waits for a batch says nothing new, and is not returned.
func (p *profile) mainLine(phase string) (_ samples.Frame, ok bool) {
	line, ok := p.lineBehind(secondsOf(p.in(phase)), nil, phase)
	return line, ok && !line.InLoop
}

// maxProfiled is how many ranks are enough to show where a stage's time goes.
const maxProfiled = 8

// someOf picks at most maxProfiled members, evenly spaced.
func someOf(members []*member) (some []*member) {
	for _, i := range sampleIndexes(len(members), maxProfiled) {
		some = append(some, members[i])
	}
	return some
}

// eachLife visits each of a member's lives that has steps in some rows, with the half-open range of those steps' indexes.
func (g *grid) eachLife(m *member, rows rowRange, visit func(l life, from, to int)) {
	for _, l := range m.lives {
		first := max(rows.first, l.extent.first-g.offset)
		last := min(rows.last, l.extent.last-g.offset)
		if first <= last {
			from, _ := l.FindStep(g.numbers[first] - l.offset)
			to, _ := l.FindStep(g.numbers[last] - l.offset + 1)
			if from < to {
				visit(l, from, to)
			}
		}
	}
}

// windows returns the windows of samples in which a half-open range of steps began. That leaves out any window after the last
// step.
func (l life) windows(from, to int) []samples.Window {
	return samples.Between(l.Samples, l.Steps[from].Start, l.Steps[to-1].Start+1)
}

// windowsInSteps returns a worker's windows of samples, without those after its last step. It must have a step.
func windowsInSteps(w *steps.Worker) []samples.Window {
	return samples.Between(w.Samples, 0, w.Steps[len(w.Steps)-1].Start+1)
}

// profileIn sums the windows that overlap some rows.
func (g *grid) profileIn(members []*member, rows rowRange) *profile {
	p := &profile{}
	for _, m := range members {
		g.eachLife(m, rows, func(l life, from, to int) {
			p.add(l.Worker, l.windows(from, to))
		})
	}
	return p
}

// sampledAs is the name that a phase has among samples.
func (p *phase) sampledAs() string { return samples.PhaseOf(p.Name, p.Role) }
