package tree_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/support/tree"
)

const second = int64(time.Second)

func node(id, parent uint64, start, end int64) tree.Node {
	return tree.Node{ID: id, ParentID: parent, Start: start * second, End: end * second, Clock: 1}
}

func on(clock int32, n tree.Node) tree.Node {
	n.Clock = clock
	return n
}

func measured(nodes ...tree.Node) *tree.Forest {
	f := &tree.Forest{Nodes: nodes}
	f.Link()
	f.Measure()
	return f
}

func TestTimes(t *testing.T) {
	open := node(1, 0, 0, 1)
	open.Open = true
	for name, c := range map[string]struct {
		nodes                 []tree.Node
		self, critical, shift []int64
	}{
		"children side by side count once": {
			[]tree.Node{node(1, 0, 0, 10), node(2, 1, 1, 8), node(3, 1, 2, 5), node(4, 2, 3, 7)},
			[]int64{3, 3, 3, 4}, []int64{3, 3, 0, 4}, []int64{0, 0, 0, 0},
		},
		"another host's spans move together, with their children": {
			[]tree.Node{node(1, 0, 0, 10), on(2, node(2, 1, 101, 103)), on(2, node(3, 1, 106, 109)), on(2, node(4, 3, 107, 109))},
			[]int64{5, 2, 1, 2}, []int64{5, 2, 1, 2}, []int64{0, -100, -100, -100},
		},
		"a span that outlives its parent on one host stays": {
			[]tree.Node{node(1, 0, 0, 10), node(2, 1, 8, 12)},
			[]int64{8, 4}, []int64{8, 2}, []int64{0, 0},
		},
		"an open top waits for a stream that outlives its router": {
			[]tree.Node{open, node(2, 1, 0, 3), on(2, node(3, 2, 2, 20))},
			[]int64{0, 2, 18}, []int64{0, 2, 18}, []int64{0, 0, 0},
		},
	} {
		var self, critical, shift []int64
		for _, n := range measured(c.nodes...).Nodes {
			self = append(self, n.Self/second)
			critical = append(critical, n.Critical/second)
			shift = append(shift, n.Shift/second)
		}
		if !slices.Equal(self, c.self) || !slices.Equal(critical, c.critical) || !slices.Equal(shift, c.shift) {
			t.Errorf("%s: self %v, critical %v, shift %v; want %v, %v, %v", name, self, critical, shift, c.self, c.critical, c.shift)
		}
	}
}

func TestCycleIsCutAboveItsLongestSpan(t *testing.T) {
	f := measured(node(2, 1, 1, 5), node(1, 3, 0, 9), node(3, 2, 2, 4))
	if !slices.Equal(f.Order, []int32{1, 0, 2}) || !f.Nodes[1].Cut {
		t.Errorf("order %v, nodes %+v", f.Order, f.Nodes)
	}
}

func TestRepeatedIDsGoByTime(t *testing.T) {
	for _, pairs := range []int64{2, 100} {
		var nodes []tree.Node
		for i := range pairs {
			nodes = append(nodes, node(1, 0, 10*i, 10*i+5), node(2, 1, 10*i+1, 10*i+4))
		}
		for i, n := range measured(nodes...).Nodes {
			if i%2 == 1 && n.Parent != int32(i-1) {
				t.Fatalf("of %d pairs, node %d is under %d", pairs, i, n.Parent)
			}
		}
	}
}

func TestAnyParentsGiveAForestWhosePathsAddUp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		nodes := make([]tree.Node, 1+r.IntN(30))
		for i := range nodes {
			start := r.Int64N(50)
			nodes[i] = on(r.Int32N(3), node(1+r.Uint64N(20), r.Uint64N(22), start, start+r.Int64N(50)))
		}
		f := measured(nodes...)
		if len(f.Order) != len(nodes) {
			t.Fatalf("%d of %d nodes were reached: %+v", len(f.Order), len(nodes), nodes)
		}
		critical := make([]int64, len(nodes))
		for _, i := range slices.Backward(f.Order) {
			n := f.Nodes[i]
			critical[i] += n.Critical
			if n.Critical < 0 || n.Critical > n.Self || n.Self > n.End-n.Start {
				t.Fatalf("node %+v", n)
			}
			if n.Parent != tree.None {
				critical[n.Parent] += critical[i]
			} else if critical[i] != n.End-n.Start {
				t.Fatalf("the path takes %d of a tree that takes %d", critical[i], n.End-n.Start)
			}
		}
	}
}
