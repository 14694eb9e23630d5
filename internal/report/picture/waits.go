package picture

import (
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/waitgraph"
	"github.com/steplens/steplens/internal/support/words"
)

// waitsName is a picture that the viewer draws from a finding's Chain.
const waitsName = "waits"

// Link is a set of ranks of a hung job that are in the same kind of call.
type Link struct {
	// Who names them, as "Ranks 0-4 and 6", and Whom those that they wait for.
	Who  string `json:"who"`
	Whom string `json:"whom,omitempty"`
	// Where says what they are in.
	Where string `json:"where,omitempty"`
	// To has the indexes of the links that hold the ranks which they wait for.
	To     []int `json:"to,omitempty"`
	Marked bool  `json:"marked,omitempty"`
}

func chainOf(f finding.Finding) []Link {
	if len(f.Waits) == 0 {
		return nil
	}
	// If no rank is blamed, the first link has the ranks that are waited for directly.
	first := f.Ranks
	for i := 0; len(f.Ranks) == 0 && i < len(f.Waits) && f.Waits[i].Depth == 1; i++ {
		first = slices.Compact(slices.Sorted(slices.Values(slices.Concat(first, f.Waits[i].For))))
	}
	links := []Link{{Who: words.Numbered("Rank", first), Where: whereFirst(f), Marked: len(f.Ranks) > 0}}
	linkOf := map[int]int{}
	for _, rank := range first {
		linkOf[rank] = 0
	}
	for _, w := range f.Waits {
		link := Link{Who: words.Numbered("Rank", w.Ranks), Whom: words.Numbered("rank", w.For), Where: waitgraph.Where(w)}
		for _, rank := range w.For {
			if to, ok := linkOf[rank]; ok && !slices.Contains(link.To, to) {
				link.To = append(link.To, to)
			}
		}
		for _, rank := range w.Ranks {
			linkOf[rank] = len(links)
		}
		links = append(links, link)
	}
	return links
}

func whereFirst(f finding.Finding) string {
	switch {
	case len(f.Ranks) == 0:
		return "where the waiting ends"
	case f.Cause == finding.CauseOutOfData:
		return "out of data"
	case f.Cause == finding.CauseMismatch:
		return "in another call: " + waitgraph.Where(finding.Wait{Collective: f.Collective, Group: f.Group, Place: f.Place})
	case f.Place != "" && f.Phase != "":
		return "stopped at " + f.Place
	}
	return "waiting for nobody"
}
