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

// judgeKnots looks where the waiting ends in no rank: in a call that all its members are in, or in a circle.
func (g *graph) judgeKnots() Verdict {
	// A rank leads to the waits that hold it, and a wait to the ranks that it is for.
	links, byID := simple.NewDirectedGraph(), map[int64]*wait{}
	for i, w := range g.waits {
		node := simple.Node(-1 - i)
		for _, c := range w.held() {
			byID[node.ID()] = w
			links.SetEdge(simple.Edge{F: simple.Node(c.rank.Number), T: node})
		}
		for _, number := range slices.Concat(w.absent, w.queued) {
			if byID[node.ID()] != nil {
				links.SetEdge(simple.Edge{F: node, T: simple.Node(number)})
			}
		}
	}
	var knots [][]*wait
	for _, nodes := range topo.TarjanSCC(links) {
		within, leadsOn := map[int64]bool{}, false
		for _, node := range nodes {
			within[node.ID()] = true
		}
		var knot []*wait
		for id := range within {
			for next := links.From(id); next.Next(); {
				leadsOn = leadsOn || !within[next.Node().ID()]
			}
			if byID[id] != nil {
				knot = append(knot, byID[id])
			}
		}
		if !leadsOn && len(knot) > 0 {
			slices.SortFunc(knot, earlier)
			knots = append(knots, knot)
		}
	}
	if len(knots) == 0 {
		return Verdict{}
	}
	knot := slices.MinFunc(knots, func(a, b []*wait) int { return cmp.Or(cmp.Compare(len(b), len(a)), earlier(a[0], b[0])) })
	if len(knot) > 1 {
		return g.judgeCircle(knot)
	}
	return g.judgeInside(knot[0])
}

func earlier(a, b *wait) int {
	return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.rank.Number, b.rank.Number), cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Operation, b.Operation))
}

// judgeCircle takes waits that are for each other. A rank may be in one only because it began a call and went on, and then stuck.
func (g *graph) judgeCircle(circle []*wait) Verdict {
	var sides []side
	var busy, odd, inMajority []int
	for _, w := range circle {
		sides = append(sides, w.held())
		if !w.IsExchange() && 2*len(w.held()) > len(w.group.members) {
			odd, inMajority = append(odd, slices.Concat(w.absent, w.queued)...), append(inMajority, ranksOf(w.held())...)
		}
	}
	// The odd ones keep most of a group waiting, and are in no call with most of another. If they are in several, some only wait for the rest.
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
		v.Culprits, v.Call = odd, g.ranks[odd[0]].waits[0].describe()
	case len(circle) > 2, circle[0].IsExchange(), circle[1].IsExchange():
		v.Culprits = nil // Any link of a longer circle may be the wrong one, and so may either end of a send.
	}
	return v
}

// judgeInside takes a wait that lacks none of its members.
func (g *graph) judgeInside(w *wait) Verdict {
	calls := w.held()
	var surplus int64
	for _, c := range calls {
		surplus += c.Surplus
	}
	if surplus != 0 && w.group.listed && len(calls) == len(w.group.members) {
		return Verdict{Reason: Mismatch, Suspects: ranksOf(calls), Call: w.describe(), Evidence: []string{fmt.Sprintf(
			"In %s, what the ranks send and what they expect differ by %s.", w.describe().withGroup(), words.Count(max(surplus, -surplus), "element"))}}
	}
	if other := w.counterpart(w.group.places[w.Peer]); w.IsExchange() && other != nil {
		if calls = append(calls, other); !w.agrees(other) {
			return g.judgeSides([]side{{w.call}, {other}}, "A send and its receive disagree")
		}
	}
	v := Verdict{Reason: Inside, Suspects: ranksOf(calls), Call: w.describe()}
	unstarted := slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return c.Started })
	switch missing := g.missing(); {
	case len(unstarted) > 0 && len(unstarted) < len(calls):
		v.Reason, v.Culprits = Stalled, ranksOf(unstarted)
		v.Evidence = []string{fmt.Sprintf("The GPUs of the others have started that call, and that of %s has not reached it.", words.Numbered("rank", v.Culprits))}
	case len(w.passed) > len(calls) && w.needsAll():
		v.Reason, v.Culprits = Stalled, v.Suspects
		v.Evidence = []string{fmt.Sprintf("%s finished that call, and %s did not.", words.Numbered("Rank", w.passed), words.Numbered("rank", v.Culprits))}
	case !w.group.listed && len(missing) > 0:
		return Verdict{Reason: Unheard, Suspects: missing, Call: w.describe()}
	case !w.group.listed && (w.Number == 1 || len(w.group.members) == 1):
		return g.judgeUnjoined(w)
	case w.IsExchange() && len(calls) > 1:
		v.Evidence = []string{fmt.Sprintf("Rank %d is in a %s and rank %d in a %s, with each other. They would pair unless their tags differ.",
			w.rank.Number, w.Operation, w.Peer, calls[1].Operation)}
	case len(w.passed) > 0:
		v.Evidence = []string{fmt.Sprintf("%s finished that call, and %s did not.", words.Numbered("Rank", w.passed), words.Numbered("rank", v.Suspects))}
	default:
		v.Evidence = []string{fmt.Sprintf("%s %s, and it lacks nobody.", verb(words.Numbered("Rank", v.Suspects), v.Suspects, "is in", "are all in"), w.describe().withGroup())}
	}
	return v
}

// judgeUnjoined takes a wait in a group whose ranks are not listed, and which the rest of them have never used.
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
		if v.Reason, v.Suspects = Mismatch, slices.Sorted(maps.Keys(g.ranks)); 2*len(in) < len(g.ranks) {
			v.Culprits = in
		}
	}
	return v
}
