package waitgraph

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/words"
)

// Reason is what holds a job up.
type Reason int

// The reasons.
const (
	// None means that no call is unfinished.
	None Reason = iota
	// Moving means that the records are from different moments, and cannot be compared.
	Moving
	// Mismatch is a call that the others are not in.
	Mismatch
	// Absent ranks have not made a call that others wait in, and wait for nobody.
	Absent
	// Stalled ranks have made it, but their GPUs have not got there, or no longer answer.
	Stalled
	// Unheard ranks have no record, and are all that a call lacks.
	Unheard
	// Inside means that every member is in the call.
	Inside
)

// Verdict is what the ranks' records show. Its ranks are in ascending order.
type Verdict struct {
	Reason Reason
	// Culprits is empty if none can be named. They are then among the Suspects.
	Culprits, Suspects []int
	// Call is the one at fault in a Mismatch, and else the first that waits for the culprits.
	Call     Call
	Evidence []string
	// Outdated ranks have records from an earlier time, which were set aside. Missing ones have none, or only such.
	Outdated, Missing []int

	graph *graph
}

// Waits returns who waits for whom, beginning with those that wait for the given ranks.
func (v Verdict) Waits(culprits []int) []finding.Wait {
	if v.graph == nil {
		return nil
	}
	return v.graph.chain(culprits)
}

// Judge takes each rank once, and changes no record. The size of the world may be zero.
func Judge(ranks []Rank, worldSize int) Verdict {
	g := newGraph(ranks, worldSize)
	outdated, moving := g.findOutdated()
	if moving || 2*len(outdated) > len(g.recorded()) {
		return Verdict{Reason: Moving}
	}
	if len(outdated) > 0 {
		ranks = slices.DeleteFunc(slices.Clone(ranks), func(r Rank) bool { return has(outdated, r.Number) })
		g = newGraph(ranks, g.worldSize)
	}
	g.markFailures()
	g.connect()
	var v Verdict
	for _, judge := range []func() Verdict{g.judgeMismatch, g.judgeEnds, g.judgeUnheard, g.judgeKnots} {
		if v = judge(); v.Reason != None {
			break
		}
	}
	v.Outdated, v.Missing, v.graph = outdated, g.missing(), g
	return v
}

func has(ascending []int, number int) bool {
	_, found := slices.BinarySearch(ascending, number)
	return found
}

func (g *graph) missing() (numbers []int) {
	for number := range g.worldSize {
		if !g.hasRecord(number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func (g *graph) judgeMismatch() Verdict {
	sides := g.firstMismatch()
	if sides == nil {
		return Verdict{}
	}
	c := sides[0][0].describe()
	return g.judgeSides(sides, fmt.Sprintf("The ranks first disagree on collective %s of %s", words.Number(c.Number), c.groupText()))
}

// judgeEnds names the ranks that others wait for, and that wait for nobody or have failed.
func (g *graph) judgeEnds() Verdict {
	stale, evidence := g.findStale()
	var idle, unexplained []int
	for _, w := range g.waits {
		for _, number := range w.absent {
			switch r := g.ranks[number]; {
			case len(r.waits) > 0:
			case r.State == Waiting || r.State == GaveUp || slices.ContainsFunc(r.calls, func(c *call) bool { return c.Pending }):
				unexplained = append(unexplained, number)
			default:
				idle = append(idle, number)
			}
		}
	}
	idle = ascending(idle)
	v := Verdict{Reason: Absent, Culprits: ascending(slices.Concat(idle, stale)), Evidence: evidence}
	switch {
	case len(idle) == 0 && len(stale) > 0:
		v.Reason = Stalled
	case len(idle) == 0 && len(unexplained) == 0:
		return Verdict{}
	case len(idle) == 0:
		v.Suspects = ascending(unexplained)
		v.Evidence = append(v.Evidence, fmt.Sprintf("What %s in is not recorded.", verb(words.Numbered("rank", v.Suspects), v.Suspects, "waits", "wait")))
	case len(idle) > 1 && slices.ContainsFunc(idle, func(number int) bool { return g.ranks[number].Record.Partial }):
		v.Culprits, v.Suspects = nil, idle
		v.Evidence = append(v.Evidence, fmt.Sprintf("%s have no unfinished collective. But gloo records no sends and receives, in which some of them may wait.",
			words.Numbered("Rank", idle)))
	default:
		v.Evidence = append(v.Evidence, g.describeIdle(idle)...)
	}
	w := g.firstWaitFor(ascending(slices.Concat(v.Culprits, v.Suspects)))
	if w == nil {
		w = g.ranks[stale[0]].waits[0]
	}
	if len(stale) == 0 && g.isUncalledFor(w) {
		return Verdict{Reason: Mismatch, Culprits: ranksOf(w.in), Call: w.describe(), Evidence: []string{fmt.Sprintf(
			"%s began %s%s, as never before. %s did not join it.",
			words.Numbered("Rank", ranksOf(w.in)), w.describe().withGroup(), w.describe().atLine(), words.Numbered("Rank", w.absent))}}
	}
	v.Call = w.describe()
	return v
}

// isUncalledFor reports whether a few ranks have begun a collective for the first time, and most have nothing to do with it.
func (g *graph) isUncalledFor(w *wait) bool {
	return !w.IsExchange() && w.Operation != flight.Barrier && w.Number > 1 && len(w.absent) > len(w.in)+len(w.queued)+len(w.unheard) &&
		!slices.ContainsFunc(w.in, func(c *call) bool { return !c.New || c.Stack == 0 }) &&
		!slices.ContainsFunc(w.absent, func(number int) bool { return g.ranks[number].State != Unknown })
}

// firstWaitFor returns the call that some ranks should have made next: of those that wait for them, the earliest.
// Collectives come before sends and receives, which the other end may have begun long before.
func (g *graph) firstWaitFor(numbers []int) *wait {
	waits := slices.DeleteFunc(slices.Clone(g.waits), func(w *wait) bool {
		return !slices.ContainsFunc(w.awaited(), func(number int) bool { return has(numbers, number) })
	})
	if len(waits) == 0 {
		return nil
	}
	order := func(w *wait) int {
		switch {
		case !slices.ContainsFunc(w.in, func(c *call) bool { return c.isHead() && !has(numbers, c.rank.Number) }):
			return 2
		case w.IsExchange():
			return 1
		}
		return 0
	}
	return slices.MinFunc(waits, func(a, b *wait) int { return cmp.Or(cmp.Compare(order(a), order(b)), earlier(a, b)) })
}

// findStale returns the ranks that did not see collectives finish which their peers finished with them. To finish a second
// one takes every GPU to have left the first. So these can no longer ask their GPUs, as after a CUDA error.
func (g *graph) findStale() (stale []int, evidence []string) {
	for _, p := range g.groups {
		if p.Backend == flight.Gloo || p.Miscounted {
			continue
		}
		var finished int64
		for _, own := range p.places {
			finished = max(finished, own.Finished)
		}
		var behind []int
		for _, number := range p.members {
			own := p.places[number]
			if first := own.firstPending(); first != nil && finished <= own.Begun &&
				own.find(func(c *call) bool {
					return c.Pending && c.needsAll() && c.Number > first.Number && c.Number <= finished
				}) != nil {
				behind = append(behind, number)
			}
		}
		if fresh := slices.DeleteFunc(behind, func(number int) bool { return has(stale, number) }); len(fresh) > 0 {
			stale = ascending(slices.Concat(stale, fresh))
			if first := p.places[fresh[0]].firstPending(); len(evidence) < maxListed {
				evidence = append(evidence, fmt.Sprintf("%s never saw collectives %s to %s of %s finish, though others did.",
					words.Numbered("Rank", fresh), words.Number(first.Number), words.Number(finished), first.describe().groupText()))
			}
		}
	}
	return stale, evidence
}

// judgeUnheard finds calls that lack only ranks without a record. Those are suspects and never culprits,
// since such a rank may be in the call too, or wait for another rank.
func (g *graph) judgeUnheard() Verdict {
	var lacks []*wait
	for _, w := range g.waits {
		if len(w.unheard) > 0 && len(w.absent)+len(w.queued) == 0 && len(w.held()) > 0 {
			lacks = append(lacks, w)
		}
	}
	if len(lacks) == 0 {
		return Verdict{}
	}
	// A call that lacks a rank which another lacks alone says nothing of the rest.
	slices.SortStableFunc(lacks, func(a, b *wait) int { return cmp.Compare(len(a.unheard), len(b.unheard)) })
	var suspects []int
	for _, w := range lacks {
		if !slices.ContainsFunc(w.unheard, func(number int) bool { return has(suspects, number) }) {
			suspects = ascending(slices.Concat(suspects, w.unheard))
		}
	}
	return Verdict{Reason: Unheard, Suspects: suspects, Call: g.firstWaitFor(suspects).describe()}
}
