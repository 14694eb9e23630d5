package export

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/record"
)

type laneSpan struct {
	id, parent uint64
	start, end int64
	index      int
}

// assignLanes gives each timed span of a query, in the order of a scan, a lane
// of its process. Perfetto drops spans of one thread that overlap without nesting.
func assignLanes(ctx context.Context, source record.Source, query record.Query) ([]int32, error) {
	var lanes []int32
	var spans []laneSpan
	var process record.ProcessID
	err := source.Scan(ctx, query, func(b *record.Block) error {
		if b.Process != process {
			place(spans, lanes)
			spans, process = spans[:0], b.Process
		}
		for i := range b.Len() {
			if b.Timed(i) {
				spans = append(spans, laneSpan{b.SpanID[i], b.ParentID[i], b.Start[i], b.End[i], len(lanes)})
				lanes = append(lanes, 0)
			}
		}
		return nil
	})
	place(spans, lanes)
	return lanes, err
}

// place puts each span under its parent if it fits there, and otherwise in the first lane that is free.
func place(spans []laneSpan, lanes []int32) {
	slices.SortFunc(spans, func(a, b laneSpan) int {
		// Of two with the same times, the parent ended later, and so arrived later.
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end), cmp.Compare(b.index, a.index))
	})
	var stacks [][]laneSpan
	laneOf := map[uint64]int{}
	// top drops the spans of a lane that have ended by an instant, and returns the innermost that has not.
	top := func(lane int, at int64) *laneSpan {
		for stack := stacks[lane]; len(stack) > 0; stack = stacks[lane] {
			if last := &stack[len(stack)-1]; last.end > at {
				return last
			}
			delete(laneOf, stack[len(stack)-1].id)
			stacks[lane] = stack[:len(stack)-1]
		}
		return nil
	}
	for _, s := range spans {
		lane, fits := laneOf[s.parent]
		if fits {
			parent := top(lane, s.start)
			fits = s.parent != 0 && parent != nil && parent.id == s.parent && parent.end >= s.end
		}
		if !fits {
			for lane = 0; lane < len(stacks) && top(lane, s.start) != nil; {
				lane++
			}
			if lane == len(stacks) {
				stacks = append(stacks, nil)
			}
		}
		stacks[lane] = append(stacks[lane], s)
		laneOf[s.id] = lane
		lanes[s.index] = int32(lane)
	}
}
