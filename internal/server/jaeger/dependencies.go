package jaeger

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/record"
)

type dependency struct {
	Parent string `json:"parent"`
	Child  string `json:"child"`
	Calls  int64  `json:"callCount"`
}

// maxLinkedSpans bounds the spans that are held at a time, at 16 bytes each.
const maxLinkedSpans = 4 << 20

// linkedSpan is a span as a possible parent, or as a child that names one.
type linkedSpan struct {
	// parent is a hash of the trace id and the parent's span id.
	parent  uint64
	service int32
	isChild bool
}

// dependencies counts the spans begun in the window whose parent is in another
// service. It takes a share of the traces at a time, so that it holds about budget spans.
func dependencies(ctx context.Context, source record.Source, began window, budget int64) ([]dependency, error) {
	var names []string
	var spans int64
	numbers, serviceNumber := map[string]int32{}, map[record.ProcessID]int32{}
	query := spanQuery(source, record.IDs|record.Times, func(p *record.Process) bool {
		name := serviceOf(p)
		if !began.mayHold(p) {
			return false
		}
		if _, ok := numbers[name]; !ok {
			numbers[name] = int32(len(names))
			names = append(names, name)
		}
		serviceNumber[p.ID] = numbers[name]
		spans += p.Activity[record.Traces].Count
		return true
	})
	links := []dependency{}
	if len(names) < 2 {
		return links, nil
	}

	calls := map[[2]int32]int64{}
	// A span is held twice: as a parent and as a child.
	shares := uint64(2*spans/budget + 1)
	held := make([]linkedSpan, 0, uint64(2*spans+spans/8)/shares)
	for share := range shares {
		held = held[:0]
		err := source.Scan(ctx, query, func(b *record.Block) error {
			service := serviceNumber[b.Process]
			hold := func(i int, id uint64, isChild bool) {
				if hash := xxh3.HashSeed(b.TraceID[i][:], id); id != 0 && hash%shares == share {
					held = append(held, linkedSpan{hash, service, isChild})
				}
			}
			isLocal := parentIsNearby(b)
			for i := range b.Len() {
				if b.Start[i] > began.last {
					continue
				}
				hold(i, b.SpanID[i], false)
				if b.Start[i] >= began.first && !isLocal(i) {
					hold(i, b.ParentID[i], true)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		countCalls(held, calls)
	}
	for pair, n := range calls {
		links = append(links, dependency{names[pair[0]], names[pair[1]], n})
	}
	slices.SortFunc(links, func(a, b dependency) int {
		return cmp.Or(cmp.Compare(a.Parent, b.Parent), cmp.Compare(a.Child, b.Child))
	})
	return links, nil
}

// parentIsNearby returns a test of whether a row's parent lies just after it in the block, and so in its own service, as most do.
func parentIsNearby(b *record.Block) func(row int) bool {
	const maxRowsAhead = 32
	return func(row int) bool {
		ahead := b.SpanID[row:min(row+maxRowsAhead, b.Len())]
		at := slices.Index(ahead, b.ParentID[row])
		return at >= 0 && b.TraceID[row+at] == b.TraceID[row]
	}
}

// countCalls joins children to their parents. Seeded jobs repeat ids, so a child
// whose own service has the id, or whose parent could be in several, is no call.
func countCalls(held []linkedSpan, calls map[[2]int32]int64) {
	const none, several = -1, -2
	parents := map[uint64]int32{}
	for _, s := range held {
		if s.isChild {
			parents[s.parent] = none
		}
	}
	for _, s := range held {
		known, wanted := parents[s.parent]
		switch {
		case s.isChild || !wanted:
		case known == none:
			parents[s.parent] = s.service
		case known != s.service:
			parents[s.parent] = several
		}
	}
	for _, s := range held {
		if !s.isChild {
			continue
		}
		if parent := parents[s.parent]; parent >= 0 && parent != s.service {
			calls[[2]int32{parent, s.service}]++
		}
	}
}
