package picture

import (
	"cmp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// Stacks says where the ranks were when they were last heard of.
type Stacks struct {
	// Places has the culprits' first, and then the rarest: in a hang, the odd one out is the lead to follow.
	Places []Place `json:"places"`
	// Cut counts the places that are left out.
	Cut int `json:"cut,omitempty"`
}

// Place is where some ranks stopped.
type Place struct {
	// Who names them, as "Ranks 0-4 and 6".
	Who    string `json:"who"`
	Count  int    `json:"count"`
	Marked bool   `json:"marked,omitempty"`
	// Open lists the spans that were open, outermost first. If none was reported, After is the last that ended.
	Open  []string `json:"open,omitempty"`
	After string   `json:"after,omitempty"`
	// Done then counts the spans that ended after the last step.
	Done  int    `json:"done,omitempty"`
	Stack string `json:"stack,omitempty"`

	ranks []int
}

// maxPlaces is more stacks than anyone reads.
const maxPlaces = 20

func (a *Album) stacks(m marks) *Stacks {
	attempts := a.Report.Training.Layout.Attempts
	s := &Stacks{Places: []Place{}}
	if len(attempts) == 0 {
		return s
	}
	type key struct {
		open, after, stack string
		done               int
		marked             bool
	}
	known := map[key]int{}
	for _, w := range attempts[a.stoppedAttempt(m)] {
		p := Place{Marked: m.ranks[w.Rank]}
		for _, open := range w.Tail.Open {
			p.Stack = cmp.Or(open.Stack, p.Stack)
			if open.Role != dialect.RoleJob {
				p.Open = append(p.Open, open.Name)
			}
		}
		if finished := slices.Concat(w.Tail.Before, w.Tail.Since); len(p.Open) == 0 && len(finished) > 0 {
			p.After = finished[len(finished)-1].Name
			p.Done = len(w.Tail.Since)
		}
		k := key{strings.Join(p.Open, "\n"), p.After, p.Stack, p.Done, p.Marked}
		if _, ok := known[k]; !ok {
			known[k] = len(s.Places)
			s.Places = append(s.Places, p)
		}
		place := &s.Places[known[k]]
		place.Count++
		if w.Rank != unknown.Int {
			place.ranks = append(place.ranks, w.Rank)
		}
	}
	order := func(p Place) int {
		if p.Marked {
			return 0
		}
		return p.Count
	}
	slices.SortStableFunc(s.Places, func(a, b Place) int { return cmp.Compare(order(a), order(b)) })
	s.Cut = max(len(s.Places)-maxPlaces, 0)
	s.Places = s.Places[:len(s.Places)-s.Cut]
	for i, p := range s.Places {
		s.Places[i].Who = "The process"
		if len(p.ranks) > 0 {
			s.Places[i].Who = words.Numbered("Rank", p.ranks)
		}
	}
	return s
}
