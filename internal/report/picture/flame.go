package picture

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/samples"
)

// Flame is where some ranks' training threads were, as a tree of calls under each phase.
type Flame struct {
	// Ranks are those that were read, and Peers those that they are set against, if any.
	Ranks []int `json:"ranks"`
	Peers []int `json:"peers,omitempty"`
	// Steps are those of the windows that were read, which may be more than were asked for.
	Steps Range `json:"steps"`
	// Seconds, here and in the nodes, are means over the ranks.
	Seconds float64 `json:"seconds"`
	// Nodes come each before those that it calls.
	Nodes []FlameNode `json:"nodes"`
}

// FlameNode is a phase, at depth 0, or a line.
type FlameNode struct {
	Name  string `json:"name"`
	Place string `json:"place,omitempty"`
	File  string `json:"file,omitempty"`
	// Own says that it is the job's code, and Marked that a finding names it.
	Own    bool `json:"own,omitempty"`
	Marked bool `json:"marked,omitempty"`
	Depth  int  `json:"depth"`
	// From is the seconds to its left.
	From         float64  `json:"from"`
	Seconds      float64  `json:"seconds"`
	PeersSeconds *float64 `json:"peers_seconds,omitempty"`
}

const (
	// allFrames is the measure that folds no library's frames.
	allFrames = "all"
	// maxFlameRanks are read of a selection, from all over it. More would change no shape.
	maxFlameRanks = 32
	// A node narrower than this share of a pixel is left out. The rest leaves room to zoom in.
	leastPixel = 0.25
	// maxFlameNodes bounds the tree of a job that generates code without end.
	maxFlameNodes = 200_000
)

type flameTree struct {
	children map[samples.Frame]*flameTree
	// seconds are the ranks' and the peers'.
	seconds [2]float64
}

func (a *Album) flame(ctx context.Context, stored Stored, m marks, o Options) (*Flame, error) {
	f := &Flame{Nodes: []FlameNode{}}
	f.Ranks, f.Peers = a.flameRanks(m, o)
	steps := (*runs.Steps)(cmp.Or(o.Steps, m.steps()))
	root, nodes, heard := &flameTree{}, 0, [2]map[int]bool{{}, {}}
	wanted := func(rank int) bool { return slices.Contains(f.Ranks, rank) || slices.Contains(f.Peers, rank) }
	err := samples.Scan(ctx, stored.Source, stored.Run, stored.Dialect, wanted, steps, func(p *runs.Process, e *samples.Event) {
		side := 1
		if slices.Contains(f.Ranks, p.Rank) {
			if side = 0; len(heard[0]) == 0 {
				f.Steps = Range(e.Steps)
			}
			f.Steps = Range{min(f.Steps[0], e.Steps[0]), max(f.Steps[1], e.Steps[1])}
		}
		heard[side][p.Rank] = true
		for _, stack := range e.Stacks {
			at := root
			at.seconds[side] += stack.Seconds
			for _, frame := range shownFrames(e, stack, o.Measure == allFrames) {
				if at.children[frame] == nil {
					if nodes++; nodes > maxFlameNodes {
						break
					}
					if at.children == nil {
						at.children = map[samples.Frame]*flameTree{}
					}
					at.children[frame] = &flameTree{}
				}
				at = at.children[frame]
				at.seconds[side] += stack.Seconds
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if !(root.seconds[0] > 0) {
		return nil, absent("no stacks were sampled here. They come from a PyTorch job under steplens run")
	}
	f.Ranks, f.Peers = slices.Sorted(maps.Keys(heard[0])), slices.Sorted(maps.Keys(heard[1]))
	f.Seconds = root.seconds[0] / float64(len(f.Ranks))
	findings := a.Report.Findings
	if m.Kind != "" {
		findings = []finding.Finding{m.Finding}
	}
	f.list(root, 0, 0, leastPixel*f.Seconds/float64(o.Width), findings)
	return f, nil
}

// flameRanks chooses the ranks that were asked for, or else the finding's, or else all. Peers are of the first one's stage.
func (a *Album) flameRanks(m marks, o Options) (ranks, peers []int) {
	l := a.Report.Training.Layout
	for _, attempt := range l.Attempts {
		for _, w := range attempt {
			if o.Ranks.has(int64(w.Rank)) && (o.Ranks != nil || len(m.Ranks) == 0 || m.ranks[w.Rank]) {
				ranks = append(ranks, w.Rank)
			}
		}
	}
	slices.Sort(ranks)
	ranks = slices.Compact(ranks)
	if first := slices.IndexFunc(l.Ranks, func(r training.Rank) bool { return slices.Contains(ranks, r.Rank) }); first >= 0 && *cmp.Or(o.Relative, new(true)) {
		for _, r := range l.Ranks {
			if _, chosen := slices.BinarySearch(ranks, r.Rank); !chosen && r.IsPeerOf(l.Ranks[first]) {
				peers = append(peers, r.Rank)
			}
		}
	}
	thin := func(all []int) (some []int) {
		for i := range min(len(all), maxFlameRanks) {
			some = append(some, all[i*len(all)/min(len(all), maxFlameRanks)])
		}
		return some
	}
	return thin(ranks), thin(peers)
}

// shownFrames begins with the phase. Of each run of a library's frames it keeps the first, and those that a report may name.
func shownFrames(e *samples.Event, stack samples.Stack, all bool) []samples.Frame {
	frames, inLibrary := []samples.Frame{{Function: stack.Title()}}, false
	for _, call := range e.Path(stack) {
		frame := e.Calls[call].Frame
		if frame.InLoop = false; all || frame.Own || !inLibrary || call == stack.Place || call == stack.Entry {
			frames = append(frames, frame)
		}
		inLibrary = !frame.Own
	}
	return frames
}

// list adds a tree's children, the longest first.
func (f *Flame) list(t *flameTree, depth int, from, least float64, findings []finding.Finding) {
	for _, frame := range slices.SortedFunc(maps.Keys(t.children), func(a, b samples.Frame) int {
		return cmp.Or(cmp.Compare(t.children[b].seconds[0], t.children[a].seconds[0]), cmp.Compare(a.String(), b.String()), cmp.Compare(a.File, b.File))
	}) {
		child := t.children[frame]
		node := FlameNode{Name: frame.Function, File: frame.File, Own: frame.Own, Depth: depth, From: from, Seconds: child.seconds[0] / float64(len(f.Ranks))}
		if node.Seconds < least {
			return
		}
		if depth > 0 {
			node.Place = frame.Place()
			node.Marked = slices.ContainsFunc(findings, func(found finding.Finding) bool { return found.Place == node.Place && found.Function == node.Name })
		}
		if len(f.Peers) > 0 {
			node.PeersSeconds = new(child.seconds[1] / float64(len(f.Peers)))
		}
		f.Nodes = append(f.Nodes, node)
		f.list(child, depth+1, from, least, findings)
		from += node.Seconds
	}
}
