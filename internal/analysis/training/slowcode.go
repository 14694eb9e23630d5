package training

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// Spans give each step's time outside the phases exactly. The samples of a window share that time among routines, which
// gives each routine a series over the steps. One that takes a tenth of the time is a finding.

const (
	// minPooled samples in a phase give shares that mean something. Windows are joined until they have that many.
	minPooled = 8
	// minCodeSeconds is the least a step that is held against a routine. Below it, the hook's own cost would count.
	minCodeSeconds = 0.001
)

// suspect is code that may be slow: a routine, or else the spans of one name.
type suspect struct {
	routine samples.Frame
	// loads says that it feeds the loop.
	loads bool
	span  string
	role  dialect.Role
}

// stake is a site's share of a member's time in a phase, over some rows.
type stake struct {
	sampledSite
	member *member
	phase  *phase
	// whole is the member's time in the phase, before any suspect's is taken out.
	whole []float32
	rows  rowRange
	share float64
	// took is the seconds that the share comes to.
	took float64
	// among counts all the samples that the share is of.
	among int
}

// slowCode is what is measured of a suspect.
type slowCode struct {
	suspect
	// line took most of its time, and calls says that the time is in several functions which that line calls.
	line  samples.Frame
	calls bool
}

func (p *phase) holdsCode() bool {
	return p.Role == dialect.RoleStep || p.Role == dialect.RoleWork || p.Role == dialect.RoleCode || p.hooked && p.Role == dialect.RolePasses
}

// findSlowCode finds the code that holds up all ranks. The cost is its time. In a pipeline only the busiest stage's counts.
func (g *grid) findSlowCode() (sightings []sighting[slowCode]) {
	if len(g.numbers) < minRows {
		return nil
	}
	s := g.busiestStage()
	members := someOf(s.members)
	var stakes []stake
	for _, p := range s.phases {
		before := len(stakes)
		for i := 0; p.holdsCode() && i < len(members); i++ {
			stakes = append(stakes, g.stakesOf(members[i], p)...)
		}
		if p.Role == dialect.RoleGC || p.Role == dialect.RoleCode && len(stakes) == before {
			whole := make([]stake, len(members))
			for i, m := range members {
				whole[i] = stake{sampledSite{&samples.Site{}, 0, minSamples}, m, p, p.seconds[m.index], g.allRows(), 1, quickSum(p.seconds[m.index]), minSamples}
			}
			sightings = append(sightings, g.try(s, slowCode{suspect: suspect{span: p.Name, role: p.Role}}, whole)...)
		}
	}
	stakes = slices.DeleteFunc(stakes, func(st stake) bool { return st.Activity != "" && st.Activity != string(budget.Data) })

	// What is too little in each function may be enough for the one line that calls them all.
	for _, calls := range []bool{false, true} {
		frameOf := func(st stake) samples.Frame { return st.Place }
		if calls {
			frameOf = func(st stake) samples.Frame { return st.Entry }
		}
		groups := groupInOrder(stakes, func(st stake) suspect { return suspect{routine: routine(frameOf(st)), loads: st.Activity != ""} })
		stakes = nil
		for _, own := range groups {
			line := heaviest(own, frameOf, func(st stake) float64 { return st.took })
			found := g.try(s, slowCode{suspect: suspect{routine: routine(line), loads: own[0].Activity != ""}, line: line, calls: calls}, own)
			if sightings = append(sightings, found...); len(found) == 0 {
				stakes = append(stakes, own...)
			}
		}
	}
	return sightings
}

func (g *grid) busiestStage() *stage {
	return slices.MaxFunc(g.stages, func(a, b *stage) int { return cmp.Compare(sum(a.slowest), sum(b.slowest)) })
}

// groupInOrder groups items by a key, in the order in which the keys first come.
func groupInOrder[T any, K comparable](items []T, keyOf func(T) K) (groups [][]T) {
	indexes := map[K]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, known := indexes[key]; !known {
			indexes[key], groups = len(groups), append(groups, nil)
		}
		groups[indexes[key]] = append(groups[indexes[key]], item)
	}
	return groups
}

// heaviest returns the key whose items weigh most. There must be an item.
func heaviest[T any, K comparable](items []T, keyOf func(T) K, weigh func(T) float64) K {
	weights := map[K]float64{}
	for _, item := range items {
		weights[keyOf(item)] += weigh(item)
	}
	return keyOf(slices.MaxFunc(items, func(a, b T) int { return cmp.Compare(weights[keyOf(a)], weights[keyOf(b)]) }))
}

// stakesOf shares a member's time in a phase among the sites that were sampled there.
func (g *grid) stakesOf(m *member, p *phase) (stakes []stake) {
	g.eachLife(m, g.allRows(), func(l life, from, to int) {
		windows := samples.Between(l.Samples, l.Steps[from].Start, l.Steps[to-1].End)
		var before []sampledSite
		for pool := (&profile{}); len(windows) > 0 && from < to; windows = windows[1:] {
			pool.add(l.Worker, windows[:1])
			sites, end := pool.in(p.sampledAs()), min(to, stepsBefore(l.Worker, windows[0].End))
			switch {
			case len(windows) == 1:
				// The steps whose window is still to come are taken to be like the last.
				end = to
			case countOf(sites) < minPooled:
				continue
			}
			if len(sites) == 0 && !l.DeviceTimed {
				sites = before
			}
			if rows, ok := g.rowsBetween(l, from, end); ok {
				took, seen := quickSum(within(p.seconds[m.index], rows)), secondsOf(sites)
				if l.DeviceTimed {
					// The rest is the GPU's own work between the phases.
					seen = max(seen, columnSeconds(l.Worker, p.sampledAs(), from, end))
				}
				for _, s := range sites {
					stakes = append(stakes, stake{s, m, p, p.seconds[m.index], rows, s.seconds / seen, took * s.seconds / seen, countOf(sites)})
				}
			}
			from, before, pool = max(from, end), sites, &profile{}
		}
	})
	return stakes
}

func countOf(sites []sampledSite) (count int) {
	for _, s := range sites {
		count += s.count
	}
	return count
}

// columnSeconds sums the columns that samples know by one name, over some of a worker's steps.
func columnSeconds(w *steps.Worker, phase string, from, to int) (seconds float64) {
	for _, c := range w.Columns {
		if samples.PhaseOf(c.Name, c.Role) == phase {
			seconds += quickSum(c.Seconds[from:to])
		}
	}
	return seconds
}

// rowsBetween returns the rows of a life's steps from one up to another.
func (g *grid) rowsBetween(l life, from, to int) (_ rowRange, ok bool) {
	if from >= to {
		return rowRange{}, false
	}
	first, _ := slices.BinarySearch(g.numbers, l.Steps[from].Number+l.offset)
	end, _ := slices.BinarySearch(g.numbers, l.Steps[to-1].Number+l.offset+1)
	return rowRange{first, end - 1}, first < end
}

// try reports where some stakes take a tenth of the time, and takes them out of the stage there.
func (g *grid) try(s *stage, code slowCode, stakes []stake) (sightings []sighting[slowCode]) {
	took, count := map[*member]float64{}, 0
	for _, st := range stakes {
		took[st.member], count = took[st.member]+st.took, count+st.count
	}
	most := slices.Max(slices.Collect(maps.Values(took)))
	if count < minSamples || most < min(g.floor, sharedLoss*g.total)/2 {
		return nil
	}
	// Ranks that wait nowhere are not compared, so this may be only some of them.
	maps.DeleteFunc(took, func(_ *member, seconds float64) bool { return seconds < most/2 })
	losses := map[*phase][]float64{}
	loss := make([]float64, len(g.numbers))
	for _, st := range stakes {
		if losses[st.phase] == nil {
			losses[st.phase] = make([]float64, len(g.numbers))
		}
		for row := st.rows.first; took[st.member] > 0 && row <= st.rows.last; row++ {
			seconds := st.share * float64(st.whole[row]) / float64(len(took))
			losses[st.phase][row] += seconds
			loss[row] += seconds
		}
	}
	heldUp := g.overShare(loss)
	for _, r := range g.sharedRanges(loss, 1) {
		if r.loss < minCodeSeconds*float64(r.count()) || r.loss*(1-doubt(stakes, r.rowRange)) < sharedLoss*g.seconds(r.rowRange) {
			continue
		}
		seen := newSighting(g, r, g.charge(loss, r.rowRange), code)
		if seen.spells = g.spellsIn(r.rowRange, heldUp); len(took) < len(s.members) && len(s.members) <= maxProfiled || len(g.stages) > 1 {
			seen.ranks, seen.host = ranksOf(slices.Collect(maps.Keys(took)))
		}
		for _, p := range s.phases {
			if losses[p] != nil {
				s.lighten(p, losses[p], r.rowRange)
			}
		}
		g.stalls = slices.DeleteFunc(g.stalls, func(st stall) bool { return r.has(st.row) && losses[st.phase] != nil && heldUp[st.row] })
		sightings = append(sightings, seen)
	}
	return sightings
}

// doubt is by what part of itself a suspect's time in some rows may be overstated: two standard errors of its share
// of the samples. It is nothing for one that has them all, since the phase's time is exact.
func doubt(stakes []stake, rows rowRange) float64 {
	type pool struct {
		member *member
		phase  *phase
		first  int
	}
	var own, all float64
	counted := map[pool]bool{}
	for _, st := range stakes {
		if st.rows.first > rows.last || st.rows.last < rows.first {
			continue
		}
		own += float64(st.count)
		if key := (pool{st.member, st.phase, st.rows.first}); !counted[key] {
			counted[key], all = true, all+float64(st.among)
		}
	}
	return 2 * math.Sqrt(max(0, 1-own/all)/own)
}

// lighten takes some seconds out of a phase on all members, as far as they have them.
func (s *stage) lighten(p *phase, seconds []float64, rows rowRange) {
	for i := range p.seconds {
		values := p.seconds.own(i)
		for row := rows.first; row <= rows.last; row++ {
			less := min(values[row], float32(seconds[row]))
			values[row] -= less
			s.work[i][row] -= less
		}
	}
}

func (j *job) reportSlowCode(g *grid, sightings []sighting[slowCode]) {
	for _, own := range groupInOrder(sightings, func(s sighting[slowCode]) suspect { return s.measured.suspect }) {
		for _, e := range joinSightings(g, own) {
			j.reportLoss(g, e.covered, describeSlowCode(j, g, e))
		}
	}
}

func describeSlowCode(j *job, g *grid, e episode[slowCode]) finding.Finding {
	f, price := newFinding(j, g, finding.SlowCode, e)
	code, subject := e.measured, e.measured.span
	if f.Phase = code.span; code.span == "" {
		f.SetLine(code.line.Function, code.line.Place())
		subject = code.line.String()
	}
	heldUp := words.Count(e.rows(), "step")
	if e.rows() == len(g.numbers) {
		heldUp = "every step"
	} else if 10*e.rows() >= 9*len(g.numbers) {
		heldUp = "nearly every step"
	}
	if len(f.Ranks) > 0 {
		subject += " on " + words.Numbered("rank", f.Ranks)
	}
	f.Summary = fmt.Sprintf("%s held up %s and cost %s.", subject, heldUp, price)
	f.Evidence = []string{fmt.Sprintf("It took about %s each time, in %s.", words.Seconds(e.cost/float64(e.rows())), g.someSteps(e.rows(), e.extent()))}
	if code.calls {
		f.Evidence = append(f.Evidence, "That time is spread over the functions that it calls.")
	}
	switch {
	case code.role == dialect.RoleGC:
		f.Cause, f.Summary = finding.CauseGC, fmt.Sprintf("Python's garbage collector held up %s and cost %s.", heldUp, price)
		f.Advice = "Call gc.freeze() once the model and the data are loaded, or collect less often with gc.set_threshold()."
	case code.loads:
		f.Kind, f.Summary = finding.InputBound, fmt.Sprintf("Waiting for data from %s cost %s.", subject, price)
		if 2*e.rows() >= e.extent().count() {
			f.Cause = finding.CauseSteady
		}
		f.Advice = "It runs on the training thread. Prefetch on another, or make it the dataset of a DataLoader with workers."
	case code.span != "":
		f.Advice = "Run it less often, or on another thread. `steplens run` would name the line."
	default:
		f.Advice = adviceOnCode
	}
	return f
}

const adviceOnCode = "Run it less often, make it quicker, or move it to another thread or process."
