package rollouts

import (
	"github.com/steplens/steplens/internal/support/tree"
	"github.com/steplens/steplens/internal/support/unknown"
)

// forest links rows into trees, and reuses its memory.
type forest struct {
	tree.Forest
	// tops has the index of the top of each row's tree.
	tops []int32
	// trail is scratch space for link.
	trail []int32
	// aboveID marks the tops of the trees in which some row has an id.
	aboveID []bool
}

func (f *forest) link(rows []*row) {
	f.Nodes = zeroed(f.Nodes, len(rows))
	for i, r := range rows {
		n := &f.Nodes[i]
		n.Trace = r.trace
		n.ID = uint64(r.span)
		n.ParentID = uint64(r.parent)
		n.Start = r.start
		n.End = r.end
	}
	f.Link()
	f.tops = zeroed(f.tops, len(rows))
	for i := range f.tops {
		f.tops[i] = tree.None
	}
	for i := range int32(len(rows)) {
		at := i
		for f.trail = f.trail[:0]; f.tops[at] == tree.None && f.Nodes[at].Parent != tree.None; at = f.Nodes[at].Parent {
			f.trail = append(f.trail, at)
		}
		if f.tops[at] == tree.None {
			f.tops[at] = at
		}
		for _, below := range f.trail {
			f.tops[below] = f.tops[at]
		}
	}
}

// arrange links the rows of one trace, and orders them with parents first.
func (f *forest) arrange(rows []*row) {
	f.link(rows)
	f.Measure()
}

// passDownIDs gives each row that arrange was given, and that has no id, its parent's. A row with an id under a span of no
// rollout, such as a step's, is made a top, since no span of its rollout is missing above it. If it has no step it takes that
// span's, and noteStep is called.
func (f *forest) passDownIDs(rows []*row, noteStep func(*row)) {
	only, many := NoKey, false
	f.aboveID = zeroed(f.aboveID, len(rows))
	for i, r := range rows {
		if r.id != NoKey {
			many = many || only != NoKey && only != r.id
			only = r.id
			f.aboveID[f.tops[i]] = true
		}
	}
	for _, i := range f.Order {
		switch r, parent := rows[i], f.Nodes[i].Parent; {
		case parent == tree.None:
			// Its parent is still open, or was lost. If the trace is one rollout's, so is this span.
			if r.id == NoKey && r.parent != 0 && !many && !f.aboveID[i] {
				r.id = only
			}
		case r.id == NoKey:
			r.id = rows[parent].id
			if r.id == NoKey {
				fill(&r.step, rows[parent].step, unknown.Int)
			}
		case r.id != rows[parent].id:
			r.parent = 0
			if r.step == unknown.Int && rows[parent].id == NoKey {
				r.step = rows[parent].step
				noteStep(r)
			}
		}
	}
}
