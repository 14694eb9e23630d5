package training

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
)

// Spans give each step's time outside the phases exactly. Stack samples divide that time among routines, window by window, which
// gives each routine a series over the steps. A routine that takes a tenth of the time is a finding.

const (
	// minPooled is the fewest samples in a phase from which shares are taken. Windows are joined until they have that many.
	minPooled = 8
	// minCodeSeconds is the least time in a step for which a routine is reported. Below it, the hook's own cost would count.
	minCodeSeconds = 0.001
)

// suspect is code that may be slow: a routine, or else the spans of one name.
type suspect struct {
	routine samples.Frame
	// loads says that its stacks show it fetching data for the loop.
	loads bool
	span  string
	role  dialect.Role
}

// siteShare is one site's share of a member's time in a phase, over some rows.
type siteShare struct {
	sampledSite
	member *member
	phase  *phase
	// whole is the member's time in the phase, before any suspect's is taken out.
	whole []float32
	rows  rowRange
	share float64
	// took is the seconds that the share comes to.
	took float64
	// poolSize counts all the samples that the share was taken from.
	poolSize int
}

// slowCode is what is measured of a suspect.
type slowCode struct {
	suspect
	// line took most of its time.
	line  samples.Frame
	scope scope
	// someStages says that only some stages of a pipeline run it, so that the bubble may hide a part of its cost.
	someStages bool
	// unsampled is the seconds of a step in phases that could hold it, but in which no sample fell.
	unsampled float64
}

// scope is how much code is treated as one suspect.
type scope int

const (
	oneRoutine scope = iota
	// oneCall is all that a line of the loop calls, and wholeLoop all the lines of a function of the loop.
	oneCall
	wholeLoop
)

func (b scope) frameOf(st siteShare) samples.Frame {
	if b == oneRoutine {
		return st.Place
	}
	return st.Entry
}

func (b scope) suspectOf(st siteShare) suspect {
	s := suspect{routine: routine(b.frameOf(st)), loads: st.Activity != ""}
	if b == wholeLoop {
		s.routine.Line = 0
	}
	return s
}

// holdsCode reports whether a phase's self time may be the job's own Python.
func (p *phase) holdsCode() bool {
	return p.Role == dialect.RoleStep || p.Role == dialect.RoleWork || p.Role == dialect.RoleCode || p.hooked && p.Role == dialect.RolePasses
}

// findSlowCode finds the code that holds up all ranks. The cost is its time. In a pipeline it looks only at the busiest stage,
// since the bubble may hide the others' code.
func (g *grid) findSlowCode() (sightings []sighting[slowCode]) {
	if len(g.numbers) < minRows {
		return nil
	}
	s := g.busiestStage()
	members := someOf(s.unrepaired())
	var shares []siteShare
	var unsampled float64
	for _, p := range s.phases {
		before := len(shares)
		for i := 0; p.holdsCode() && i < len(members); i++ {
			shares = append(shares, g.sharesOf(members[i], p)...)
		}
		hasSamples := len(shares) > before
		switch {
		case p.Role == dialect.RoleGC, p.Role == dialect.RoleCode && !hasSamples:
			code := slowCode{suspect: suspect{span: p.Name, role: p.Role}}
			sightings = append(sightings, g.testSuspect(s, code, g.wholePhase(members, p))...)
		case p.holdsCode() && !hasSamples && !members[0].lives[0].DeviceTimed:
			unsampled += meanOf(p.seconds.of(members))
		}
	}
	shares = slices.DeleteFunc(shares, func(st siteShare) bool { return st.Activity != "" && st.Activity != string(budget.Data) })

	// Functions that are each too small may be large enough together: under the line that calls them all, or as the whole loop.
	for _, scope := range []scope{oneRoutine, oneCall, wholeLoop} {
		groups := groupInOrder(shares, scope.suspectOf)
		shares = nil
		for _, own := range groups {
			line := heaviest(own, scope.frameOf, func(st siteShare) float64 { return st.took })
			var found []sighting[slowCode]
			if scope != wholeLoop || line.Own && line.InLoop {
				found = g.testSuspect(s, slowCode{suspect: scope.suspectOf(own[0]), line: line, scope: scope, unsampled: unsampled}, own)
			}
			sightings = append(sightings, found...)
			if len(found) == 0 {
				shares = append(shares, own...)
			}
		}
	}
	return sightings
}

// wholePhase gives each member's whole time in a phase to one site, for a phase that is judged by its name and not by samples.
func (g *grid) wholePhase(members []*member, p *phase) (shares []siteShare) {
	for _, m := range members {
		seconds := p.seconds[m.index]
		shares = append(shares, siteShare{
			sampledSite: sampledSite{Site: &samples.Site{}, count: minSamples},
			member:      m, phase: p, whole: seconds, rows: g.allRows(), share: 1, took: quickSum(seconds), poolSize: minSamples,
		})
	}
	return shares
}

// unrepaired returns the members whose times are still their own, or all if there are none.
func (s *stage) unrepaired() []*member {
	if own := slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return m.repaired }); len(own) > 0 {
		return own
	}
	return s.members
}

func (g *grid) busiestStage() *stage {
	return slices.MaxFunc(g.stages, func(a, b *stage) int { return cmp.Compare(sum(a.slowest), sum(b.slowest)) })
}

// sharesOf divides a member's time in a phase among the sites that were sampled there.
func (g *grid) sharesOf(m *member, p *phase) (shares []siteShare) {
	g.eachLife(m, g.allRows(), func(l life, from, to int) {
		windows := l.windows(from, to)
		var before []sampledSite
		for pool := (&profile{}); len(windows) > 0 && from < to; windows = windows[1:] {
			pool.add(l.Worker, windows[:1])
			sites := pool.in(p.sampledAs())
			end := min(to, l.StepsBefore(windows[0].End))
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
				took := quickSum(within(p.seconds[m.index], rows))
				seen := secondsOf(sites)
				if l.DeviceTimed {
					// The rest is the GPU's own work between the phases.
					seen = pool.phaseSeconds(p.sampledAs())
				}
				for _, s := range sites {
					shares = append(shares, siteShare{
						sampledSite: s, member: m, phase: p, whole: p.seconds[m.index], rows: rows,
						share: s.seconds / seen, took: took * s.seconds / seen, poolSize: countOf(sites),
					})
				}
			}
			from = max(from, end)
			before = sites
			pool = &profile{}
		}
	})
	return shares
}

func countOf(sites []sampledSite) (count int) {
	for _, s := range sites {
		count += s.count
	}
	return count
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

// testSuspect returns the sightings in which some shares take a tenth of the time, and subtracts those from the stage.
func (g *grid) testSuspect(s *stage, code slowCode, shares []siteShare) (sightings []sighting[slowCode]) {
	took, count := map[*member]float64{}, 0
	for _, st := range shares {
		took[st.member] += st.took
		count += st.count
	}
	maxTook := slices.Max(slices.Collect(maps.Values(took)))
	if count < minSamples || maxTook < min(g.floor, sharedLoss*g.total)/2 {
		return nil
	}
	// Ranks without a wait are not searched for stragglers, so the code may run on only some of them.
	maps.DeleteFunc(took, func(_ *member, seconds float64) bool { return seconds < maxTook/2 })
	losses := map[*phase][]float64{}
	loss := make([]float64, len(g.numbers))
	for _, st := range shares {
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
		// Every loop has some small lines, so together they must take twice as much. A range that is only part of the rows needs
		// more standard errors, because one of many ranges is always ahead by chance.
		minLoss := sharedLoss * g.seconds(r.rowRange)
		if code.scope == wholeLoop {
			minLoss *= 2
		}
		standardErrors := 2.0
		if r.count() < len(g.numbers) {
			standardErrors = 4
		}
		if r.loss < minCodeSeconds*float64(r.count()) || r.loss*(1-standardErrors*relativeError(shares, r.rowRange)) < minLoss {
			continue
		}
		code.someStages = !g.inEveryStage(code, r)
		seen := newSighting(g, r, g.charge(loss, r.rowRange), code)
		seen.spells = g.spellsIn(r.rowRange, heldUp)
		if code.someStages || len(took) < len(s.unrepaired()) && len(s.members) <= maxProfiled {
			seen.ranks, seen.host = ranksOf(slices.Collect(maps.Keys(took)))
		}
		for _, p := range s.phases {
			if losses[p] != nil {
				s.subtract(p, losses[p], r.rowRange)
			}
		}
		g.stalls = slices.DeleteFunc(g.stalls, func(st stall) bool { return r.has(st.row) && losses[st.phase] != nil && heldUp[st.row] })
		sightings = append(sightings, seen)
	}
	return sightings
}

// inEveryStage reports whether every stage of a pipeline runs the code in a range of rows.
func (g *grid) inEveryStage(code slowCode, r costlyRange) bool {
	return len(g.stages) == 1 || !slices.ContainsFunc(g.stages, func(s *stage) bool {
		if code.span == "" {
			return countOf(code.among(g.profileIn(someOf(s.members), r.rowRange).sites)) < minSamples
		}
		p := named(s.phases, code.span)
		return p == nil || sum(p.seconds.within(r.rowRange).largest()) < r.loss/2
	})
}

// among returns those of some sites that belong to the suspect.
func (c slowCode) among(sites []sampledSite) []sampledSite {
	return slices.DeleteFunc(slices.Clone(sites), func(s sampledSite) bool {
		return c.scope.suspectOf(siteShare{sampledSite: s}).routine != c.routine
	})
}

// relativeError is the standard error of a suspect's share of the samples in some rows, relative to that share. It is zero for a
// suspect that has all the samples, since the phase's time is exact.
func relativeError(shares []siteShare, rows rowRange) float64 {
	type pool struct {
		member *member
		phase  *phase
		first  int
	}
	var own, all float64
	counted := map[pool]bool{}
	for _, st := range shares {
		if st.rows.first > rows.last || st.rows.last < rows.first {
			continue
		}
		own += float64(st.count)
		if key := (pool{st.member, st.phase, st.rows.first}); !counted[key] {
			counted[key] = true
			all += float64(st.poolSize)
		}
	}
	return math.Sqrt(max(0, 1-own/all) / own)
}

// subtract takes some seconds in each row out of a phase, on all members, without going below zero.
func (s *stage) subtract(p *phase, seconds []float64, rows rowRange) {
	for i := range p.seconds {
		values := p.seconds.own(i)
		for row := rows.first; row <= rows.last; row++ {
			less := min(values[row], float32(seconds[row]))
			values[row] -= less
			s.work[i][row] -= less
		}
	}
}
