package waitgraph

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// side is the calls of some ranks that agree with each other.
type side []*call

// agrees reports whether two calls can pair with each other. What is unknown of either is not compared.
func (c *call) agrees(other *call) bool {
	if c.Operation == "" || other.Operation == "" {
		return true
	}
	sized := c.Elements != unknown.Int && other.Elements != unknown.Int
	typed := (sized || c.Operation == "all_to_all") && c.Type != "" && other.Type != ""
	return (c.Operation == other.Operation || c.IsExchange() && other.IsExchange()) &&
		(!sized || c.Elements == other.Elements) && (!typed || c.Type == other.Type)
}

// maxSides bounds the work where every rank has a size of its own. The rest join the last.
const maxSides = 64

// sidesAt groups the members' collectives of one number into sides.
func (p *group) sidesAt(number int64) (sides []side) {
	for _, member := range p.members {
		c := p.progress[member].numbered(number)
		if c == nil || c.Operation == "" {
			continue
		}
		at := slices.IndexFunc(sides, func(s side) bool { return s[0].agrees(c) })
		if at < 0 && len(sides) < maxSides {
			sides = append(sides, side{c})
		} else {
			at = (at + len(sides)) % len(sides)
			sides[at] = append(sides[at], c)
		}
	}
	return sides
}

// firstMismatch returns the sides of the first collective on which ranks disagree, in a group that has stopped. It ignores a
// collective that is only queued behind a call which cannot finish, since that has not stopped anyone yet.
func (g *graph) firstMismatch() (first []side) {
	for _, p := range g.groups {
		stoppedAt := int64(0)
		numbers := map[int64]bool{}
		for _, own := range p.progress {
			if c := own.firstPending(); c != nil && c.isFirstPending() {
				stoppedAt = max(stoppedAt, c.Number)
			}
			for _, c := range own.calls {
				numbers[c.Number] = numbers[c.Number] || !c.IsExchange()
			}
		}
		var own []side
		for _, number := range slices.Sorted(maps.Keys(numbers)) {
			if !numbers[number] || number > stoppedAt || p.Miscounted {
				continue
			}
			switch sides := p.sidesAt(number); {
			case len(sides) > 1 && own == nil:
				own = sides
			case len(sides) == 1 && len(sides[0]) >= len(slices.Concat(own...)) &&
				!slices.ContainsFunc(sides[0], func(c *call) bool { return c.Pending }):
				own = nil // They have agreed since, so that did no harm.
			}
		}
		if own != nil && (first == nil || own[0][0].At < first[0][0].At) {
			first = own
		}
	}
	return first
}

// oddOnes returns the calls of all sides but the right one, or nil if it cannot tell which is right.
//
// It tries these tests in order, and takes the first that exactly one side passes: the side has over half of the ranks; none of
// its ranks acts alone; it makes a call that it has made before; it is in a barrier, while no other side makes a usual call.
func oddOnes(sides []side) (odd []*call) {
	total := len(slices.Concat(sides...))
	isUsual := func(s side) bool { return slices.ContainsFunc(s, func(c *call) bool { return !c.New }) }
	hasLines := !slices.ContainsFunc(sides, func(s side) bool { return s[0].Stack == 0 })
	isBarrier := func(s side) bool { return s[0].Operation == flight.Barrier }
	for _, isRight := range []func(side) bool{
		func(s side) bool { return 2*len(s) > total },
		func(s side) bool { return !slices.ContainsFunc(s, func(c *call) bool { return c.rank.ActsAlone }) },
		// Without lines, a first barrier looks the same on a rank that has left its loop early and on one that waits rightly.
		func(s side) bool { return isUsual(s) && (hasLines || !slices.ContainsFunc(sides, isBarrier)) },
		func(s side) bool {
			return isBarrier(s) && !slices.ContainsFunc(sides, func(other side) bool { return !isBarrier(other) && isUsual(other) })
		},
	} {
		if wrong := slices.DeleteFunc(slices.Clone(sides), isRight); len(wrong) == len(sides)-1 {
			return slices.Concat(wrong...)
		}
	}
	return nil
}

// judgeSides gives the verdict on ranks that are in different calls. Lead is the first words of the evidence.
func (g *graph) judgeSides(sides []side, lead string) Verdict {
	slices.SortStableFunc(sides, func(a, b side) int { return cmp.Compare(len(a), len(b)) })
	odd := oddOnes(sides)
	v := Verdict{Reason: Mismatch, Culprits: ranksOf(odd), Suspects: ranksOf(slices.Concat(sides...))}
	if odd != nil {
		isOdd := func(s side) bool { return s[0] == odd[0] }
		at := slices.IndexFunc(sides, isOdd)
		sides = slices.Insert(slices.Delete(slices.Clone(sides), at, at+1), 0, sides[at])
	}
	v.Call = sides[0][0].describe()
	var parts []string
	for _, s := range sides[:min(len(sides), maxListed)] {
		c := s[0].describe()
		text := words.Numbered("rank", ranksOf(s)) + " began " + c.withInput()
		if s[0].group != sides[0][0].group || s[0].group != sides[1][0].group {
			text += " on " + c.groupText()
		}
		parts = append(parts, text+c.atLine())
	}
	if len(sides) > maxListed {
		parts = append(parts, "and so on")
	}
	v.Evidence = []string{fmt.Sprintf("%s: %s.", lead, strings.Join(parts, "; "))}
	return v
}
