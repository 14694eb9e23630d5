package requests

import (
	"cmp"
	"math/bits"
	"runtime"
	"slices"
	"sync"
)

// sortByArrival is a parallel radix sort: it partitions the rows into ranges of time, and then each range in turn. On millions
// of rows that is several times quicker than comparing them.
func sortByArrival(rows []*Request) {
	spare := make([]*Request, len(rows))
	bounds := partition(rows, spare)
	workers := runtime.GOMAXPROCS(0)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			// Each worker takes the ranges that begin in its share of the rows.
			for i := 1; i < len(bounds); i++ {
				if from, to := bounds[i-1], bounds[i]; from < to && int(from)*workers/len(rows) == w {
					sortRange(rows[from:to], spare[from:to])
				}
			}
		})
	}
	wg.Wait()
}

func sortRange(rows, spare []*Request) {
	bounds := partition(rows, spare)
	for i := 1; i < len(bounds); i++ {
		if from, to := bounds[i-1], bounds[i]; to-from > 1 {
			sortRange(rows[from:to], spare[from:to])
		}
	}
}

// Up to maxComparedRows, a comparison sort is quicker. With over 2^maxRangeBits ranges, their bounds would not fit in the
// processor's cache.
const (
	maxComparedRows = 24
	maxRangeBits    = 11
)

// partition groups the rows by range of time, and returns the indexes at which the ranges begin and end. If the rows are few, or
// all arrived at once, it sorts them fully and returns nil.
func partition(rows, spare []*Request) []int32 {
	var first, last int64
	if len(rows) > maxComparedRows {
		first, last = rows[0].Arrival, rows[0].Arrival
		for _, row := range rows {
			first = min(first, row.Arrival)
			last = max(last, row.Arrival)
		}
	}
	if first == last {
		slices.SortFunc(rows, func(a, b *Request) int {
			if a.Arrival != b.Arrival {
				return cmp.Compare(a.Arrival, b.Arrival)
			}
			return cmp.Or(cmp.Compare(a.E2E, b.E2E), cmp.Compare(a.TTFT, b.TTFT),
				cmp.Compare(a.InputTokens, b.InputTokens), cmp.Compare(a.OutputTokens, b.OutputTokens), cmp.Compare(a.Trace, b.Trace))
		})
		return nil
	}
	shift := max(bits.Len64(uint64(last-first))-min(bits.Len(uint(len(rows))), maxRangeBits), 0)
	bounds := make([]int32, (last-first)>>shift+3)
	for _, row := range rows {
		bounds[(row.Arrival-first)>>shift+2]++
	}
	for i := 2; i < len(bounds); i++ {
		bounds[i] += bounds[i-1]
	}
	for _, row := range rows {
		next := &bounds[(row.Arrival-first)>>shift+1]
		spare[*next] = row
		*next++
	}
	copy(rows, spare)
	return bounds[:len(bounds)-1]
}
