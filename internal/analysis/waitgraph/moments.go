package waitgraph

// Dumps do not say when they were written. Dumps of a job that was still moving, or that an earlier start left behind, would show
// ranks that only seem to be behind. They are recognized by facts that cannot both be true at one time.

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/runs/flight"
)

const (
	// minOutdatedAge is how much older than the newest a dump must be, in nanoseconds, to be from an earlier start. A smaller
	// difference means that the job was moving.
	minOutdatedAge = 10e9
	// maxRootLead is more broadcasts than a root can finish before the others have begun them.
	maxRootLead = 8
	// maxBuckets is the most collectives that one backward pass has in flight, and that can time out together.
	maxBuckets = 64
)

// needsAll reports whether no rank can finish the call before all have begun it.
func (c *call) needsAll() bool {
	return slices.Contains([]string{"all_reduce", "all_gather", "reduce_scatter", "all_to_all", flight.Barrier}, c.Operation)
}

// findOutdated returns the ranks whose dumps are from before the others'. Moving says that some of them are only a moment older.
func (g *graph) findOutdated() (outdated []int, moving bool) {
	failures := g.mayHideFailures()
	for _, p := range g.groups {
		members := slices.DeleteFunc(slices.Sorted(maps.Keys(p.progress)), func(number int) bool { return p.progress[number].guessed })
		if p.Miscounted || len(members) < 2 {
			continue
		}
		newest := slices.MaxFunc(members, func(a, b int) int { return cmp.Compare(g.ranks[a].Record.LastAt(), g.ranks[b].Record.LastAt()) })
		for _, number := range members {
			own, theirs := p.progress[number], p.progress[newest]
			if g.ranks[number].State == Unknown && (outran(theirs, own, failures) || outran(own, theirs, failures)) {
				outdated = append(outdated, number)
				moving = moving || g.ranks[newest].Record.LastAt()-g.ranks[number].Record.LastAt() < minOutdatedAge
			}
		}
	}
	return ascending(outdated), moving
}

// mayHideFailures reports whether the dumps may have been written after gloo's calls had timed out, since none is unfinished.
func (g *graph) mayHideFailures() bool {
	return !slices.ContainsFunc(g.sorted, func(r *rank) bool {
		return slices.ContainsFunc(r.calls, func(c *call) bool { return c.Pending })
	})
}

// outran reports whether one rank has finished a collective that it could not have without the other, which has not begun it.
func outran(ahead, behind *progress, failures bool) bool {
	if ahead.Finished <= behind.Begun || failures && timedOutFor(ahead, behind) {
		return false
	}
	onlyActive := ahead.find(func(c *call) bool { return !c.Pending }) == nil && !ahead.Exchanges && !behind.Exchanges
	return onlyActive && ahead.Finished > behind.Begun+maxRootLead ||
		ahead.find(func(c *call) bool { return !c.Pending && c.needsAll() && c.Number > behind.Begun }) != nil
}

// timedOutFor reports whether all of one rank's gloo calls beyond another rank's last may have timed out, which gloo records like
// success. That is so if a whole timeout passed between them, or if they are few and do not repeat the other rank's last call, as
// those of a rank that went on training would.
func timedOutFor(ahead, behind *progress) bool {
	last := behind.numbered(behind.Begun)
	first := ahead.numbered(behind.Begun + 1)
	next := ahead.numbered(ahead.Begun)
	if first != nil && next != nil && ahead.Backend == flight.Gloo {
		if timeout := first.rank.Record.TimeoutSeconds; timeout > 0 && float64(next.At-first.At)/1e9 >= timeout {
			return true
		}
	}
	return ahead.Backend == flight.Gloo && ahead.Begun-behind.Begun <= maxBuckets && ahead.find(func(c *call) bool {
		return last != nil && c.Number > behind.Begun && c.Number < ahead.Begun && c.Operation == last.Operation && c.Shape == last.Shape
	}) == nil
}

// markFailures marks as unfinished those of gloo's calls that must have failed, although the dump shows them as retired.
func (g *graph) markFailures() {
	failures := g.mayHideFailures()
	mayHaveFailed := func(r *rank) bool { return r.State == GaveUp || r.State == Unknown && failures }
	for _, p := range g.groups {
		if p.Backend != flight.Gloo {
			continue
		}
		agreed := slices.MinFunc(slices.Collect(maps.Values(p.progress)), func(a, b *progress) int { return cmp.Compare(a.Begun, b.Begun) }).Begun
		if len(p.sidesAt(agreed)) > 1 {
			agreed--
		}
		for number, own := range p.progress {
			for _, c := range own.calls {
				if !c.IsExchange() && c.Number > agreed && mayHaveFailed(g.ranks[number]) {
					c.Pending = true
					own.Finished = min(own.Finished, agreed)
				}
			}
		}
	}
	for _, r := range g.sorted {
		n := len(r.calls)
		if r.State == GaveUp && n > 0 && r.calls[n-1].group.Backend == flight.Gloo &&
			!slices.ContainsFunc(r.calls, func(c *call) bool { return c.Pending }) {
			last := r.calls[n-1]
			last.Pending, last.group.progress[r.Number].Finished = true, last.Number-1
		}
	}
}
