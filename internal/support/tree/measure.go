package tree

import (
	"slices"
	"time"
)

// maxRounding is the overhang that is put down to a file format's precision, and not to a clock.
const maxRounding = int64(time.Millisecond)

// Measure sets Order, and each node's Shift, Self and critical path. Link comes first.
func (f *Forest) Measure() {
	f.listChildren()
	for at := 0; at < len(f.Order); at++ {
		parent, children := &f.Nodes[f.Order[at]], f.Children(f.Order[at])
		parent.lastEnd = parent.End
		if len(children) > 0 {
			f.align(parent, children)
			f.Order = append(f.Order, children...)
		}
	}
	for _, i := range slices.Backward(f.Order) {
		if n := &f.Nodes[i]; n.Parent != None {
			f.Nodes[n.Parent].lastEnd = max(f.Nodes[n.Parent].lastEnd, n.lastEnd)
		}
	}
	for _, i := range f.Order {
		parent, children := &f.Nodes[i], f.Children(i)
		if parent.Parent == None {
			parent.PathStart, parent.PathEnd = parent.Start, parent.End
			if parent.Open {
				parent.PathEnd = parent.lastEnd
			}
		}
		parent.Self = parent.End - parent.Start
		parent.Critical = parent.during(parent.PathStart, parent.PathEnd)
		if len(children) > 0 {
			f.followPath(parent, children)
			f.subtract(parent, children)
		}
	}
}

// Children lists a node's children in the order in which they began. Measure comes first.
func (f *Forest) Children(node int32) []int32 {
	return f.children[f.offsets[node]:f.offsets[node+1]]
}

// listChildren fills children and offsets, and begins Order with the tops of the trees.
func (f *Forest) listChildren() {
	n := len(f.Nodes)
	f.Order = f.Order[:0]
	f.children = slices.Grow(f.children[:0], n)[:n]
	f.offsets = slices.Grow(f.offsets[:0], n+2)[:n+2]
	clear(f.offsets)
	for i := range f.Nodes {
		node := &f.Nodes[i]
		node.Shift = 0
		if node.Parent == None {
			f.Order = append(f.Order, int32(i))
		} else {
			f.offsets[node.Parent+2]++
		}
	}
	for i := 2; i < len(f.offsets); i++ {
		f.offsets[i] += f.offsets[i-1]
	}
	for i := range f.Nodes {
		if parent := f.Nodes[i].Parent; parent != None {
			f.children[f.offsets[parent+1]] = int32(i)
			f.offsets[parent+1]++
		}
	}
}

// align moves children that another clock timed into their parent. Those of one
// clock move together if they can, which keeps the gaps between them.
func (f *Forest) align(parent *Node, children []int32) {
	nodes := f.Nodes
	Sort(children, func(a, b int32) bool { return nodes[a].Clock < nodes[b].Clock })
	for len(children) > 0 {
		first := &nodes[children[0]]
		n, start, end := 1, first.Start, first.End
		for ; n < len(children) && nodes[children[n]].Clock == first.Clock; n++ {
			start = min(start, nodes[children[n]].Start)
			end = max(end, nodes[children[n]].End)
		}
		shift, together := parent.Shift, true
		if first.Clock == 0 || first.Clock != parent.Clock {
			shift, together = fit(parent, start, end)
		}
		for _, i := range children[:n] {
			child := &nodes[i]
			if !together {
				shift, _ = fit(parent, child.Start, child.End)
			}
			child.Shift = shift
			child.Start += shift
			child.End += shift
		}
		children = children[n:]
	}
}

// fit returns the shift that puts an interval within the parent, if any does.
// Lacking a better guess, it centres the interval, as if the network took as long each way.
func fit(parent *Node, start, end int64) (shift int64, ok bool) {
	for _, shift := range [...]int64{0, parent.Shift} {
		if start+shift >= parent.Start-maxRounding && (parent.Open || end+shift <= parent.End+maxRounding) {
			return shift, true
		}
	}
	room := (parent.End - parent.Start) - (end - start)
	if room < 0 || parent.Open {
		return parent.Shift, false
	}
	return parent.Start + room/2 - start, true
}

// followPath walks back from the end of the parent's part of the critical
// path, each time to the child that ended last. Work that outlives its parent
// is followed only if the parent's part of the path goes on past its end.
func (f *Forest) followPath(parent *Node, children []int32) {
	nodes := f.Nodes
	end := func(i int32) int64 {
		if parent.Open || parent.PathEnd > parent.End {
			return nodes[i].lastEnd
		}
		return nodes[i].End
	}
	Sort(children, func(a, b int32) bool { return end(a) < end(b) || end(a) == end(b) && a > b })
	cursor := parent.PathEnd
	for _, i := range slices.Backward(children) {
		child := &nodes[i]
		child.PathStart = max(child.Start, parent.PathStart)
		child.PathEnd = min(end(i), cursor)
		if child.PathEnd <= child.PathStart {
			child.PathEnd = child.PathStart
			continue
		}
		parent.Critical -= parent.during(child.PathStart, child.PathEnd)
		cursor = child.PathStart
	}
}

// during returns how much of an interval the span covers.
func (n *Node) during(from, to int64) int64 { return max(min(to, n.End)-max(from, n.Start), 0) }

// subtract takes the union of the children from the parent's self time, and leaves them in order of start.
func (f *Forest) subtract(parent *Node, children []int32) {
	nodes := f.Nodes
	Sort(children, func(a, b int32) bool {
		return nodes[a].Start < nodes[b].Start || nodes[a].Start == nodes[b].Start && a < b
	})
	covered := parent.Start
	for _, i := range children {
		if from, to := max(nodes[i].Start, covered), min(nodes[i].End, parent.End); to > from {
			parent.Self -= to - from
			covered = to
		}
	}
}
