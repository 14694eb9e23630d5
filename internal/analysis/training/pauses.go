package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/words"
)

// stallTally is what is measured of pauses.
type stallTally struct {
	stalls []stall
	// stretch is the stretch whose rows the stalls refer to.
	stretch *grid
}

// findPauses finds stalls that move from rank to rank. The cost is each stall's lead over the next slowest peer.
func (g *grid) findPauses() (sightings []sighting[stallTally]) {
	if len(g.stalls) == 0 {
		return nil
	}
	stalled := make([]bool, len(g.numbers))
	for _, st := range g.stalls {
		st.member.mark(st.row)
		stalled[st.row] = true
	}
	saved := g.repair()
	for _, r := range g.costlyRanges(saved, 1) {
		stalls := slices.DeleteFunc(slices.Clone(g.stalls), func(st stall) bool { return !r.has(st.row) })
		s := newSighting(g, r, g.charge(saved, r.rowRange), stallTally{stalls, g})
		s.spells = g.spellsIn(r.rowRange, stalled)
		if len(s.spells) > 0 {
			sightings = append(sightings, s)
		}
	}
	return sightings
}

// adoptPauses turns pauses into a straggler's sightings if they lie just before or after it and are nearly all on its rank. The
// stretch at either end of a fault has too few stalls to name a rank, and without this the finding would change its kind there.
func adoptPauses(
	g *grid, stragglers []sighting[slowRanks], pauses []sighting[stallTally],
) (adopted []sighting[slowRanks], rest []sighting[stallTally]) {
	candidates := slices.Clone(stragglers)
	for i, p := range pauses {
		if rank, _, ok := ownerOf(p); ok {
			s, _ := asStraggler(p, rank)
			s.measured.pauses = &pauses[i]
			candidates = append(candidates, s)
		}
	}
	taken := map[*sighting[stallTally]]bool{}
	for _, e := range joinSightings(g, candidates) {
		if !slices.ContainsFunc(e.parts, func(s sighting[slowRanks]) bool { return s.measured.pauses == nil }) {
			continue
		}
		for _, part := range e.parts {
			if p := part.measured.pauses; p != nil {
				adopted = append(adopted, part)
				taken[p] = true
			}
		}
	}
	for i := range pauses {
		if !taken[&pauses[i]] {
			rest = append(rest, pauses[i])
		}
	}
	return adopted, rest
}

// splitPauses takes out the episodes whose stalls are nearly all one rank's, and returns them as a straggler's sightings. Each
// stretch by itself has too few of them for markIntermittent to rule out chance.
func splitPauses(episodes []episode[stallTally]) (pauses []episode[stallTally], stragglers []sighting[slowRanks]) {
	for _, e := range episodes {
		rank, chance, ok := ownerOf(e.parts...)
		if !ok || len(e.parts) == 1 || chance >= stretchOdds {
			pauses = append(pauses, e)
			continue
		}
		for _, part := range e.parts {
			if s, ok := asStraggler(part, rank); ok {
				s.enough = true
				stragglers = append(stragglers, s)
			}
		}
	}
	return pauses, stragglers
}

// asStraggler charges some pauses to a rank, if it has any of their stalls.
func asStraggler(pauses sighting[stallTally], rank int) (_ sighting[slowRanks], ok bool) {
	own := slices.DeleteFunc(slices.Clone(pauses.measured.stalls), func(st stall) bool { return st.member.rank != rank })
	if len(own) == 0 {
		return sighting[slowRanks]{}, false
	}
	longest := slices.MaxFunc(own, func(a, b stall) int { return cmp.Compare(a.seconds, b.seconds) })
	g, m := pauses.measured.stretch, longest.member
	measured := slowRanks{
		phase: longest.phase, peerCount: len(m.stage.members) - 1,
		advice: g.advise(&culprit{members: []*member{m}, phase: longest.phase}, m.host),
	}
	for _, st := range own {
		measured.own += st.took / float64(len(own))
		measured.peers += max(0, st.took-st.seconds) / float64(len(own))
	}
	return sighting[slowRanks]{
		spells: pauses.spells, covered: pauses.covered, ranks: []int{rank}, host: m.host,
		loss: pauses.loss, cost: pauses.cost, enough: pauses.enough, measured: measured,
	}, true
}

// ownerOf returns the rank that has nearly all of the stalled time, and how often chance would give some rank as many of the stalls.
func ownerOf(parts ...sighting[stallTally]) (rank int, chance float64, ok bool) {
	counts := map[int]int{}
	seconds := map[int]float64{}
	count, total, peers := 0, 0.0, 0
	for _, part := range parts {
		for _, st := range part.measured.stalls {
			counts[st.member.rank]++
			seconds[st.member.rank] += st.seconds
			count++
			total += st.seconds
			peers = max(peers, len(st.member.stage.members))
		}
	}
	for rank, own := range seconds {
		if own >= ownShare*total {
			return rank, float64(peers) * binomialTail(counts[rank], count, 1/float64(peers)), true
		}
	}
	return 0, 0, false
}

func (j *job) reportPauses(g *grid, episodes []episode[stallTally]) {
	for _, e := range episodes {
		byPhase := map[string]float64{}
		ranks := map[int]bool{}
		var stalls []stall
		var lengths []float64
		var offsets []int
		for _, part := range e.parts {
			stalls = append(stalls, part.measured.stalls...)
			offsets = append(offsets, slices.Repeat([]int{part.measured.stretch.offset}, len(part.measured.stalls))...)
		}
		for _, st := range stalls {
			byPhase[st.phase.Name] += st.seconds
			ranks[st.member.rank] = true
			lengths = append(lengths, st.seconds)
		}
		main := slices.MaxFunc(stalls, func(a, b stall) int { return cmp.Compare(byPhase[a.phase.Name], byPhase[b.phase.Name]) }).phase
		f, price := newFinding(j, g, finding.Pauses, e)
		f.Phase = main.Name
		f.Summary = fmt.Sprintf("%s, on %s, cost %s.",
			words.Count(len(stalls), "stall"), words.Numbered("rank", slices.Sorted(maps.Keys(ranks))), price)
		f.Evidence = []string{fmt.Sprintf("In %s a rank fell behind its peers, typically by %s; %s of that time was in %s.",
			g.someSteps(e.rows(), e.extent()), words.Seconds(median(lengths)), words.Percent(byPhase[main.Name]/sum(lengths)), main.title())}
		line, hasLine, waited := g.explainStalls(stalls, offsets, main)
		switch {
		case blameContention(&f, waited, sum(lengths)/float64(len(lengths))):
		case hasLine && main.holdsCode() && byPhase[main.Name] >= ownShare*sum(lengths):
			f.Kind, f.Phase, f.Advice = finding.SlowCode, "", adviceOnOneRanksCode
			f.SetLine(line.Function, line.Place())
			where := ""
			if len(ranks) < len(g.members()) {
				f.Ranks = slices.Sorted(maps.Keys(ranks))
				where = " on " + words.Numbered("rank", f.Ranks)
			}
			f.Summary = fmt.Sprintf("%s%s held up %s and cost %s.", line, where, words.Count(e.rows(), "step"), price)
			f.Evidence = []string{
				fmt.Sprintf("In %s it kept the others waiting, typically for %s.", g.someSteps(e.rows(), e.extent()), words.Seconds(median(lengths))),
			}
		case hasLine && main.Role != dialect.RoleGC:
			nameLine(&f, line, "it")
			f.Advice = "Look for what that line does, or waits for, only now and then."
		case 2*byPhase[main.Name] < sum(lengths):
			f.Advice = "The stalls fall in several phases, so look for what pauses a whole process, such as other work on its host."
		default:
			j.adviseOnPauses(&f, main)
		}
		j.reportLoss(g, e.covered, f)
	}
}

func (j *job) adviseOnPauses(f *finding.Finding, main *phase) {
	switch {
	case main.Role == dialect.RoleData:
		f.Advice = "Loaders run dry now and then: prefetch further ahead, and check the storage's slowest reads."
	case main.Role == dialect.RoleCompile:
		f.Advice = "Ranks recompile at different steps: run with TORCH_LOGS=recompiles to see which shapes cause it."
	case main.Role == dialect.RoleGC:
		f.Cause = finding.CauseGC
		f.Advice = "That is Python's garbage collector: turn it off, and collect on all ranks in the same step" + j.forMegatron("--manual-gc") + "."
	case main.hooked:
		f.Advice = "No one line explains it. The viewer's flame graph sets one rank against its peers in those steps."
	default:
		f.Advice = "The spans do not show why. `steplens run` would: it samples each rank's stack, and times what can pause it."
	}
}
