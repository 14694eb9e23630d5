package waitgraph

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"

	"github.com/steplens/steplens/internal/support/words"
)

// judgeDeadlocks covers waiting that leads to no free rank: a call that all its members are in, or a circle of calls.
func (g *graph) judgeDeadlocks() Verdict {
	// Edges go from a rank to the waits that block it, and from a wait to the ranks that it waits for. A deadlock is a strongly
	// connected component that no edge leaves.
	links := simple.NewDirectedGraph()
	byID := map[int64]*wait{}
	for i, w := range g.waits {
		node := simple.Node(-1 - i)
		for _, c := range w.blocked() {
			byID[node.ID()] = w
			links.SetEdge(simple.Edge{F: simple.Node(c.rank.Number), T: node})
		}
		for _, number := range slices.Concat(w.absent, w.queued) {
			if byID[node.ID()] != nil {
				links.SetEdge(simple.Edge{F: node, T: simple.Node(number)})
			}
		}
	}
	var deadlocks [][]*wait
	for _, nodes := range topo.TarjanSCC(links) {
		within, leadsOn := map[int64]bool{}, false
		for _, node := range nodes {
			within[node.ID()] = true
		}
		var deadlock []*wait
		for id := range within {
			for next := links.From(id); next.Next(); {
				leadsOn = leadsOn || !within[next.Node().ID()]
			}
			if byID[id] != nil {
				deadlock = append(deadlock, byID[id])
			}
		}
		if !leadsOn && len(deadlock) > 0 {
			slices.SortFunc(deadlock, earlier)
			deadlocks = append(deadlocks, deadlock)
		}
	}
	if len(deadlocks) == 0 {
		return Verdict{}
	}
	deadlock := slices.MinFunc(deadlocks, func(a, b []*wait) int { return cmp.Or(cmp.Compare(len(b), len(a)), earlier(a[0], b[0])) })
	if len(deadlock) > 1 {
		return g.judgeCircle(deadlock)
	}
	return g.judgeInside(deadlock[0])
}

func earlier(a, b *wait) int {
	return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.rank.Number, b.rank.Number),
		cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Operation, b.Operation))
}

// judgeCircle judges calls that wait for each other. A rank may be in the circle only because it began a call, went on without
// waiting, and then got stuck elsewhere.
func (g *graph) judgeCircle(circle []*wait) Verdict {
	var sides []side
	var busy, odd, inMajority []int
	for _, w := range circle {
		sides = append(sides, w.blocked())
		if !w.IsExchange() && 2*len(w.blocked()) > len(w.group.members) {
			odd = append(odd, slices.Concat(w.absent, w.queued)...)
			inMajority = append(inMajority, ranksOf(w.blocked())...)
		}
	}
	// The odd ranks keep most of a group waiting, and are not themselves in a call with most of another group. If they are in
	// different calls, some of them only wait for the others, so none is named.
	inMajority = ascending(inMajority)
	odd = slices.DeleteFunc(ascending(odd), func(number int) bool { return has(inMajority, number) })
	if slices.ContainsFunc(odd, func(number int) bool { return g.ranks[number].waits[0] != g.ranks[odd[0]].waits[0] }) {
		odd = nil
	}
	all := ranksOf(slices.Concat(sides...))
	for _, number := range all {
		if g.ranks[number].State == Busy {
			busy = append(busy, number)
		}
	}
	onlyExchanges := len(odd) > 0 && !slices.ContainsFunc(odd, func(number int) bool {
		return g.ranks[number].State != Unknown || slices.ContainsFunc(g.ranks[number].waits, func(w *wait) bool { return !w.IsExchange() })
	})
	switch {
	case len(busy) > 0 && len(busy) < len(all):
		return Verdict{Reason: Absent, Culprits: busy, Call: g.firstWaitFor(busy).describe()}
	case onlyExchanges:
		return Verdict{Reason: Absent, Culprits: odd, Call: g.firstWaitFor(odd).describe(), Evidence: []string{fmt.Sprintf(
			"%s began only sends or receives, which may have been begun ahead of time.", words.Numbered("Rank", odd))}}
	}
	v := g.judgeSides(sides, "The ranks wait for each other in different calls")
	switch {
	case len(odd) > 0 && 2*len(odd) < len(all):
		v.Culprits = odd
		v.Call = g.ranks[odd[0]].waits[0].describe()
	case len(circle) > 2, circle[0].IsExchange(), circle[1].IsExchange():
		v.Culprits = nil // Any link of a longer circle may be the wrong one, and so may either end of a send.
	}
	return v
}

// judgeInside judges a call that lacks none of its members.
func (g *graph) judgeInside(w *wait) Verdict {
	calls := w.blocked()
	var surplus int64
	for _, c := range calls {
		surplus += c.Surplus
	}
	if surplus != 0 && w.group.listed && len(calls) == len(w.group.members) {
		return Verdict{Reason: Mismatch, Suspects: ranksOf(calls), Call: w.describe(), Evidence: []string{fmt.Sprintf(
			"In %s, what the ranks send and what they expect differ by %s.",
			w.describe().withGroup(), words.Count(max(surplus, -surplus), "element"))}}
	}
	if other := w.counterpart(w.group.progress[w.Peer]); w.IsExchange() && other != nil {
		calls = append(calls, other)
		if !w.agrees(other) {
			return g.judgeSides([]side{{w.call}, {other}}, "A send and its receive disagree")
		}
	}
	v := Verdict{Reason: Inside, Suspects: ranksOf(calls), Call: w.describe()}
	unstarted := slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return c.Started })
	someFinished := fmt.Sprintf("%s finished that call, and %s did not.", words.Numbered("Rank", w.passed), words.Numbered("rank", v.Suspects))
	switch missing := g.missing(); {
	case len(unstarted) > 0 && len(unstarted) < len(calls):
		v.Reason = Stalled
		v.Culprits = ranksOf(unstarted)
		v.Evidence = []string{
			fmt.Sprintf("The GPUs of the others have started that call, and that of %s has not reached it.", words.Numbered("rank", v.Culprits)),
		}
	case len(w.passed) > len(calls) && w.needsAll():
		v.Reason, v.Culprits = Stalled, v.Suspects
		v.Evidence = []string{someFinished}
	case !w.group.listed && len(missing) > 0:
		return g.unrecordedVerdict(missing, w)
	case !w.group.listed && (w.Number == 1 || len(w.group.members) == 1):
		return g.judgeUnjoined(w)
	case w.IsExchange() && len(calls) > 1:
		v.Evidence = []string{fmt.Sprintf("Rank %d is in a %s and rank %d in a %s, with each other. They would pair unless their tags differ.",
			w.rank.Number, w.Operation, w.Peer, calls[1].Operation)}
	case len(w.passed) > 0:
		v.Evidence = []string{someFinished}
	default:
		v.Evidence = []string{
			fmt.Sprintf("%s %s, and it lacks nobody.",
				verb(words.Numbered("Rank", v.Suspects), v.Suspects, "is in", "are all in"), w.describe().withGroup()),
		}
	}
	return v
}

// judgeUnjoined judges a call in a group whose ranks are not listed, and whose other members have never used it.
func (g *graph) judgeUnjoined(w *wait) Verdict {
	var idle []int
	for _, r := range g.sorted {
		if len(r.waits) == 0 {
			idle = append(idle, r.Number)
		}
	}
	in := ranksOf(w.in)
	v := Verdict{Reason: Absent, Suspects: idle, Call: w.describe(), Evidence: []string{fmt.Sprintf(
		"Only %s began %s. The dumps do not say who else is in that group.", words.Numbered("rank", in), w.describe())}}
	switch {
	case len(idle) == 1:
		v.Culprits = idle
	case len(idle) == 0:
		v.Reason = Mismatch
		v.Suspects = slices.Sorted(maps.Keys(g.ranks))
		if 2*len(in) < len(g.ranks) {
			v.Culprits = in
		}
	}
	return v
}
