package waitgraph

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/support/traceback"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// maxListed keeps the evidence short where ranks stopped all over a job.
	maxListed = 4
	// maxLinks is more than the stages of any pipeline.
	maxLinks = 32
)

// Call is a collective, a send or a receive, as a report names it.
type Call struct {
	// Operation is empty if only the number is known.
	Operation string
	// Group is the process group's description, or else its name.
	Group  string
	Number int64
	// Input is such as "Float [4, 3]".
	Input string
	Stack traceback.Brief
	// At is when it was made, in Unix nanoseconds, or zero.
	At int64
}

func (c *call) describe() Call {
	described := Call{
		Operation: c.Operation, Group: c.group.title(), Number: c.Number, Stack: traceback.Read(c.rank.Record.StackOf(&c.Call)), At: c.At,
	}
	described.Input = c.Shape
	if c.Type != "" && c.Shape != "" {
		described.Input = c.Type + " " + c.Shape
	}
	return described
}

func (p *group) title() string {
	if p.Description == "" || p.Description == "undefined" {
		return p.Name
	}
	return p.Description
}

func groupText(title string) string {
	if title == defaultGroup {
		return "the default group"
	}
	return "group " + title
}

func (c Call) groupText() string { return groupText(c.Group) }

func (c Call) name() string { return cmp.Or(c.Operation, "a collective") }

func (c Call) withInput() string {
	if c.Input == "" {
		return c.name()
	}
	return c.name() + " of " + c.Input
}

func (c Call) withGroup() string { return c.name() + " on " + c.groupText() }

func (c Call) atLine() string {
	if c.Stack.Place == "" {
		return ""
	}
	return ", at " + c.Stack.Place
}

// String is such as "all_reduce on the default group, at train.py:12".
func (c Call) String() string { return c.withGroup() + c.atLine() }

func verb(subject string, ranks []int, singular, plural string) string {
	if len(ranks) == 1 {
		return subject + " " + singular
	}
	return subject + " " + plural
}

// describeIdle says what the ranks that wait for nobody did last. It skips ranks whose state is known, since the report shows
// their stacks.
func (g *graph) describeIdle(idle []int) (evidence []string) {
	byLast, order := map[string][]int{}, []string{}
	for _, number := range idle {
		r, last := g.ranks[number], ""
		if r.State != Unknown {
			continue
		}
		if n := len(r.calls); n > 0 {
			last = fmt.Sprintf(" The last was %s.", r.calls[n-1].describe())
		}
		byLast[last] = append(byLast[last], number)
		if len(byLast[last]) == 1 {
			order = append(order, last)
		}
	}
	for _, last := range order[:min(len(order), maxListed)] {
		evidence = append(evidence, verb(words.Numbered("Rank", byLast[last]), byLast[last], "has", "have")+" no unfinished call."+last)
	}
	return evidence
}

// chain lists who waits for some ranks, then who waits for those, and so on. Ranks at the same depth that wait in like calls form
// one link.
func (g *graph) chain(from []int) (links []finding.Wait) {
	reached := map[int]bool{}
	waitsFor := map[int][]*wait{}
	for _, number := range from {
		reached[number] = true
	}
	for _, w := range g.waits {
		awaited := w.awaited()
		// A rank that has begun another call in this one's place is waited for too.
		for _, c := range w.in {
			if reached[c.rank.Number] {
				awaited = append(awaited, c.rank.Number)
			}
		}
		for _, number := range awaited {
			waitsFor[number] = append(waitsFor[number], w)
		}
	}
	for depth, front := 1, from; len(front) > 0 && len(links) < maxLinks; depth++ {
		awaited := map[*wait][]int{}
		for _, number := range front {
			for _, w := range waitsFor[number] {
				awaited[w] = append(awaited[w], number)
			}
		}
		first := len(links)
		front = nil
		for _, w := range g.waits {
			for _, c := range w.in {
				// A rank is shown in its first unfinished call, unless that call waits for nobody.
				if awaited[w] == nil || reached[c.rank.Number] || !c.isFirstPending() && len(c.rank.waits[0].awaited()) > 0 {
					continue
				}
				reached[c.rank.Number] = true
				front = append(front, c.rank.Number)
				links = join(links, first, c, awaited[w], depth)
			}
		}
		for i := range links[first:] {
			link := &links[first+i]
			link.Ranks, link.For = ascending(link.Ranks), ascending(link.For)
		}
		slices.SortStableFunc(links[first:], func(a, b finding.Wait) int { return cmp.Compare(len(b.Ranks), len(a.Ranks)) })
	}
	return links[:min(len(links), maxLinks)]
}

// join adds a call to the matching link from index first on, or starts a new link.
func join(links []finding.Wait, first int, c *call, awaited []int, depth int) []finding.Wait {
	described := c.describe()
	at := first + slices.IndexFunc(links[first:], func(link finding.Wait) bool {
		return link.Collective == described.Operation && link.Place == described.Stack.Place && link.Group == described.Group
	})
	if at < first {
		at = len(links)
		if at-first == maxLinks {
			return links
		}
		links = append(links, finding.Wait{Collective: described.Operation, Group: described.Group, Place: described.Stack.Place, Depth: depth})
	}
	link := &links[at]
	link.Ranks = append(link.Ranks, c.rank.Number)
	if !slices.Contains(link.For, awaited[0]) {
		link.For = append(link.For, awaited...)
	}
	return links
}

// Sentences says who waits for whom, nearest to the culprits first.
func Sentences(links []finding.Wait) (evidence []string) {
	for _, link := range links[:min(len(links), maxListed)] {
		evidence = append(evidence, fmt.Sprintf("%s for %s in %s.",
			verb(words.Numbered("Rank", link.Ranks), link.Ranks, "waits", "wait"), words.Numbered("rank", link.For), Where(link)))
	}
	rest := 0
	for _, link := range links[len(evidence):] {
		rest += len(link.Ranks)
	}
	if rest > 0 {
		evidence = append(evidence, fmt.Sprintf("That holds up %s.", words.Count(rest, "more rank")))
	}
	return evidence
}

// Where describes the call that a link's ranks wait in.
func Where(link finding.Wait) string {
	c := Call{Operation: link.Collective, Group: link.Group, Stack: traceback.Brief{Place: link.Place}}
	if link.Group == "" {
		return c.name() + c.atLine()
	}
	return c.String()
}
