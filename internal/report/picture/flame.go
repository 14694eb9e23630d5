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
	// maxFlameRanks bounds the ranks that are read, which are spread evenly over those asked for. More would not change the shape.
	maxFlameRanks = 32
	// minNodePixels is the width of the narrowest node that is sent. It is under a pixel, so that zooming in shows more.
	minNodePixels = 0.25
	// maxFlameNodes bounds the tree of a job that generates code without end.
	maxFlameNodes = 200_000
)

// The two sides of a flame graph: the ranks that it is of, and those that it sets them against.
const (
	chosenSide = iota
	peerSide
)

type flameTree struct {
	children map[samples.Frame]*flameTree
	// seconds has the sum of each side.
	seconds [2]float64
}

// add adds a stack to one side. It makes at most room new nodes, and returns how many it made.
func (t *flameTree) add(frames []samples.Frame, side int, seconds float64, room int) (made int) {
	t.seconds[side] += seconds
	for _, frame := range frames {
		if t.children[frame] == nil {
			if made == room {
				break
			}
			if t.children == nil {
				t.children = map[samples.Frame]*flameTree{}
			}
			t.children[frame] = &flameTree{}
			made++
		}
		t = t.children[frame]
		t.seconds[side] += seconds
	}
	return made
}

func (a *Album) flame(ctx context.Context, stored Stored, m marks, o Options) (*Flame, error) {
	ranks, peers := a.flameRanks(m, o)
	wanted := func(rank int) bool { return slices.Contains(ranks, rank) || slices.Contains(peers, rank) }
	steps := cmp.Or(o.Steps, m.steps())
	if reported := a.Report.Training.Layout.Steps; steps == nil && a.Report.Narrowed != nil {
		if len(reported) == 0 {
			return nil, absent("the report covers too few steps for a flame graph")
		}
		steps = &Range{reported[0], reported[len(reported)-1]}
	}

	f := &Flame{Nodes: []FlameNode{}}
	root := &flameTree{}
	room := maxFlameNodes
	sampled := [2]map[int]bool{{}, {}}
	err := samples.Scan(ctx, stored.Source, stored.Run, stored.Dialect, wanted, (*runs.Steps)(steps), func(p *runs.Process, e *samples.Event) {
		side := peerSide
		if slices.Contains(ranks, p.Rank) {
			side = chosenSide
			if len(sampled[side]) == 0 {
				f.Steps = Range(e.Steps)
			}
			f.Steps = Range{min(f.Steps[0], e.Steps[0]), max(f.Steps[1], e.Steps[1])}
		}
		sampled[side][p.Rank] = true
		for _, stack := range e.Stacks {
			room -= root.add(shownFrames(e, stack, o.Measure == allFrames), side, stack.Seconds, room)
		}
	})
	if err != nil {
		return nil, err
	}
	if !(root.seconds[chosenSide] > 0) {
		return nil, absent("no stacks were sampled here. They come from a PyTorch job under steplens run")
	}
	f.Ranks = slices.Sorted(maps.Keys(sampled[chosenSide]))
	f.Peers = slices.Sorted(maps.Keys(sampled[peerSide]))
	f.Seconds = root.seconds[chosenSide] / float64(len(f.Ranks))
	f.list(root, 0, 0, minNodePixels*f.Seconds/float64(o.Width), a.findingsOf(m))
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
	first := slices.IndexFunc(l.Ranks, func(r training.Rank) bool { return slices.Contains(ranks, r.Rank) })
	if first >= 0 && (o.Relative == nil || *o.Relative) {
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

// shownFrames returns a stack's phase and then its frames. Unless all are wanted, it keeps only
// the first of consecutive frames in libraries, and those that a report may name.
func shownFrames(e *samples.Event, stack samples.Stack, all bool) []samples.Frame {
	frames := []samples.Frame{{Function: stack.Title()}}
	inLibrary := false
	for _, call := range e.Path(stack) {
		frame := e.Calls[call].Frame
		frame.InLoop = false // It must not split a node in two.
		if all || frame.Own || !inLibrary || call == stack.Place || call == stack.Entry {
			frames = append(frames, frame)
		}
		inLibrary = !frame.Own
	}
	return frames
}

// list adds a tree's children, the longest first.
func (f *Flame) list(t *flameTree, depth int, from, minSeconds float64, findings []finding.Finding) {
	longestFirst := func(a, b samples.Frame) int {
		return cmp.Or(cmp.Compare(t.children[b].seconds[chosenSide], t.children[a].seconds[chosenSide]),
			cmp.Compare(a.String(), b.String()), cmp.Compare(a.File, b.File))
	}
	for _, frame := range slices.SortedFunc(maps.Keys(t.children), longestFirst) {
		child := t.children[frame]
		node := FlameNode{
			Name: frame.Function, File: frame.File, Own: frame.Own,
			Depth: depth, From: from, Seconds: child.seconds[chosenSide] / float64(len(f.Ranks)),
		}
		if node.Seconds < minSeconds {
			return
		}
		if depth > 0 {
			node.Place = frame.Place()
			node.Marked = slices.ContainsFunc(findings, func(found finding.Finding) bool {
				return found.Place == node.Place && found.Function == node.Name
			})
		}
		if len(f.Peers) > 0 {
			node.PeersSeconds = new(child.seconds[peerSide] / float64(len(f.Peers)))
		}
		f.Nodes = append(f.Nodes, node)
		f.list(child, depth+1, from, minSeconds, findings)
		from += node.Seconds
	}
}
