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
	// Absent means that some ranks have not made a call that others wait in, and wait for nobody themselves.
	Absent
	// Stalled means that some ranks have made the call, but their GPUs have not reached it or have stopped answering.
	Stalled
	// Unrecorded means that a call lacks only ranks without a record.
	Unrecorded
	// Inside means that every member is in the call.
	Inside
)

// Verdict is what the ranks' records show. Its ranks are in ascending order.
type Verdict struct {
	Reason Reason
	// Culprits is empty if none can be named. They are then among the Suspects.
	Culprits, Suspects []int
	// Call is the call at fault in a Mismatch, and otherwise the first that waits for the culprits.
	Call     Call
	Evidence []string
	// Outdated lists the ranks whose records are from an earlier time, and were set aside. Missing lists those too, and the ranks
	// without a record.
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

// Judge says what holds up a job. Each rank must be given at most once, and no record is changed. WorldSize is zero if it is not
// known.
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
	for _, judge := range []func() Verdict{g.judgeMismatch, g.judgeEnds, g.judgeUnrecorded, g.judgeDeadlocks} {
		v = judge()
		if v.Reason != None {
			break
		}
	}
	v.Outdated = outdated
	v.Missing = g.missing()
	v.graph = g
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
	stalled, evidence := g.findStalledGPUs()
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
	v := Verdict{Reason: Absent, Culprits: ascending(slices.Concat(idle, stalled)), Evidence: evidence}
	switch {
	case len(idle) == 0 && len(stalled) > 0:
		v.Reason = Stalled
	case len(idle) == 0 && len(unexplained) == 0:
		return Verdict{}
	case len(idle) == 0:
		v.Suspects = ascending(unexplained)
		v.Evidence = append(v.Evidence, fmt.Sprintf("What %s in is not recorded.",
			verb(words.Numbered("rank", v.Suspects), v.Suspects, "waits", "wait")))
	case len(idle) > 1 && slices.ContainsFunc(idle, func(number int) bool { return g.ranks[number].Record.Partial }):
		v.Culprits, v.Suspects = nil, idle
		v.Evidence = append(v.Evidence, fmt.Sprintf("%s have no unfinished collective. "+
			"But gloo records no sends and receives, in which some of them may wait.",
			words.Numbered("Rank", idle)))
	default:
		v.Evidence = append(v.Evidence, g.describeIdle(idle)...)
	}
	w := g.firstWaitFor(ascending(slices.Concat(v.Culprits, v.Suspects)))
	if w == nil {
		w = g.ranks[stalled[0]].waits[0]
	}
	if len(stalled) == 0 && g.isUnexpected(w) {
		return Verdict{Reason: Mismatch, Culprits: ranksOf(w.in), Call: w.describe(), Evidence: []string{fmt.Sprintf(
			"%s began %s%s, as never before. %s did not join it.",
			words.Numbered("Rank", ranksOf(w.in)), w.describe().withGroup(), w.describe().atLine(), words.Numbered("Rank", w.absent))}}
	}
	v.Call = w.describe()
	return v
}

// isUnexpected reports whether a few ranks have begun a collective from a line that made none before, and most of the group has
// not joined it.
func (g *graph) isUnexpected(w *wait) bool {
	return !w.IsExchange() && w.Operation != flight.Barrier && w.Number > 1 && len(w.absent) > len(w.in)+len(w.queued)+len(w.unrecorded) &&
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
		case !slices.ContainsFunc(w.in, func(c *call) bool { return c.isFirstPending() && !has(numbers, c.rank.Number) }):
			return 2
		case w.IsExchange():
			return 1
		}
		return 0
	}
	return slices.MinFunc(waits, func(a, b *wait) int { return cmp.Or(cmp.Compare(order(a), order(b)), earlier(a, b)) })
}

// findStalledGPUs returns the ranks that did not see collectives finish, although their peers did. A second collective can only
// finish once every GPU has left the first. So these ranks have lost touch with their GPUs, as after a CUDA error.
func (g *graph) findStalledGPUs() (stalled []int, evidence []string) {
	for _, p := range g.groups {
		if p.Backend == flight.Gloo || p.Miscounted {
			continue
		}
		var finished int64
		for _, own := range p.progress {
			finished = max(finished, own.Finished)
		}
		var behind []int
		for _, number := range p.members {
			own := p.progress[number]
			if first := own.firstPending(); first != nil && finished <= own.Begun &&
				own.find(func(c *call) bool {
					return c.Pending && c.needsAll() && c.Number > first.Number && c.Number <= finished
				}) != nil {
				behind = append(behind, number)
			}
		}
		if fresh := slices.DeleteFunc(behind, func(number int) bool { return has(stalled, number) }); len(fresh) > 0 {
			stalled = ascending(slices.Concat(stalled, fresh))
			if first := p.progress[fresh[0]].firstPending(); len(evidence) < maxListed {
				evidence = append(evidence, fmt.Sprintf("%s never saw collectives %s to %s of %s finish, though others did.",
					words.Numbered("Rank", fresh), words.Number(first.Number), words.Number(finished), first.describe().groupText()))
			}
		}
	}
	return stalled, evidence
}

// judgeUnrecorded finds calls that lack only ranks without a record.
func (g *graph) judgeUnrecorded() Verdict {
	var lacks []*wait
	for _, w := range g.waits {
		if len(w.unrecorded) > 0 && len(w.absent)+len(w.queued) == 0 && len(w.blocked()) > 0 {
			lacks = append(lacks, w)
		}
	}
	if len(lacks) == 0 {
		return Verdict{}
	}
	// If one call lacks only rank 3 and another lacks ranks 3 and 4, rank 3 explains both, and rank 4 is no suspect.
	slices.SortStableFunc(lacks, func(a, b *wait) int { return cmp.Compare(len(a.unrecorded), len(b.unrecorded)) })
	var suspects []int
	for _, w := range lacks {
		if !slices.ContainsFunc(w.unrecorded, func(number int) bool { return has(suspects, number) }) {
			suspects = ascending(slices.Concat(suspects, w.unrecorded))
		}
	}
	return g.unrecordedVerdict(suspects, g.firstWaitFor(suspects))
}

// maxUnrecordedShare of the ranks may be named for having no dump. More are likelier to have been left out by whoever copied them.
const maxUnrecordedShare = 0.25

// unrecordedVerdict names ranks without a record if they are few, since a rank that fails often writes none.
// That takes two ranks with a record: a lone one may itself have made the wrong call.
func (g *graph) unrecordedVerdict(suspects []int, w *wait) Verdict {
	v := Verdict{Reason: Unrecorded, Suspects: suspects, Call: w.describe()}
	missing := len(g.missing())
	few := missing == 1 || float64(missing) <= maxUnrecordedShare*float64(g.worldSize)
	if few && len(g.ranks) >= 2 {
		v.Culprits = suspects
	}
	return v
}
