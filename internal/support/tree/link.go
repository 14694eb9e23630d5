// Package tree arranges spans by parentage, and works out each one's self time
// and its share of the critical path.
//
// It takes traces as they really arrive. A parent may be missing, ids may
// repeat or form a cycle, and the clocks of two hosts may disagree. Nothing
// recurses, so depth is no limit.
package tree

import (
	"cmp"
	"slices"
)

// None is the Parent of a node that has none.
const None = -1

// Node is a span. The caller sets the fields down to Open.
type Node struct {
	// Trace is any number that tells traces apart. A ParentID of zero means none.
	Trace, ID, ParentID uint64
	// Start and End are nanoseconds. Measure adds Shift to them.
	Start, End int64
	// Clock is the same for the nodes of one host, and zero if the host is unknown.
	Clock int32
	// Process is the same for the nodes of one process. It only helps to choose among parents that share an id, and may be left zero.
	Process int32
	// Open means that the span went on after End.
	Open bool

	// Cut marks the node at which Link broke a cycle.
	Cut bool
	// Parent is an index of the forest's nodes. Between Link and Measure, the
	// caller may hang the top of one tree under a node of another.
	Parent int32

	// Shift is how far the span was moved to fit within its parent.
	Shift int64
	// Self is the time that no child covers.
	Self int64
	// PathStart and PathEnd bound the part of the span that its tree's end waited
	// for, and Critical is how much of that it did not spend waiting for a child.
	PathStart, PathEnd, Critical int64

	// lastEnd is the last end of the span and all below it.
	lastEnd int64
}

// Forest holds trees of spans. To reuse its memory, refill Nodes.
type Forest struct {
	Nodes []Node
	// Order lists the nodes with every parent before its children. Measure sets it.
	Order []int32

	// children holds each node's children, from its entry in offsets to the next.
	children, offsets, scratch []int32
}

// maxNamesakes bounds the search for a parent among spans that share its id,
// which all spans of a job with a broken id generator do.
const maxNamesakes = 8

// smallForest is the size up to which trying every node beats sorting them.
const smallForest = 12

// Link sets each node's Parent. Of several spans with the parent's id, it takes
// one that the same process was running at the time, and else the nearest in time.
func (f *Forest) Link() {
	nodes := f.Nodes
	byID := f.scratch[:0]
	for i := range nodes {
		byID = append(byID, int32(i))
	}
	f.scratch = byID
	// compare orders a node against one that has the given id and is otherwise like other.
	compare := func(n *Node, id uint64, other *Node) int {
		return cmp.Or(cmp.Compare(n.ID, id), cmp.Compare(n.Trace, other.Trace),
			cmp.Compare(n.Process, other.Process), cmp.Compare(n.Start, other.Start))
	}
	if len(nodes) > smallForest {
		slices.SortFunc(byID, func(a, b int32) int { return compare(&nodes[a], nodes[b].ID, &nodes[b]) })
	}
	for i := range nodes {
		n := &nodes[i]
		n.Parent, n.Cut = None, false
		if n.ParentID == 0 {
			continue
		}
		candidates := byID
		if len(nodes) > smallForest {
			at, _ := slices.BinarySearchFunc(byID, n, func(j int32, n *Node) int { return compare(&nodes[j], n.ParentID, n) })
			candidates = byID[max(at-maxNamesakes, 0):min(at+maxNamesakes, len(byID))]
		}
		for _, j := range candidates {
			p := &nodes[j]
			if p.ID == n.ParentID && p.Trace == n.Trace && p != n && (n.Parent == None || isBetterParent(n, p, &nodes[n.Parent])) {
				n.Parent = j
			}
		}
		n.Cut = n.Parent == None && n.ParentID == n.ID
	}
	f.breakCycles()
}

func isBetterParent(child, a, b *Node) bool {
	isOwn := func(p *Node) bool {
		return p.Process == child.Process && p.Start <= child.Start && child.Start <= p.End
	}
	if isOwn(a) != isOwn(b) {
		return isOwn(a)
	}
	return overhang(child, a) < overhang(child, b)
}

// overhang is how much of a child lies outside a parent.
func overhang(child, parent *Node) int64 {
	return max(parent.Start-child.Start, 0) + max(child.End-parent.End, 0)
}

// breakCycles makes the longest span of each cycle the top of a tree.
func (f *Forest) breakCycles() {
	nodes, walk := f.Nodes, f.scratch
	clear(walk)
	for i := range nodes {
		at := int32(i)
		for ; at != None && walk[at] == 0; at = nodes[at].Parent {
			walk[at] = int32(i + 1)
		}
		if at == None || walk[at] != int32(i+1) {
			continue
		}
		longest := &nodes[at]
		for j := longest.Parent; j != at; j = nodes[j].Parent {
			if n := &nodes[j]; n.End-n.Start > longest.End-longest.Start {
				longest = n
			}
		}
		longest.Parent, longest.Cut = None, true
	}
}
