package requests

import (
	"cmp"
	"math/bits"
	"runtime"
	"slices"
	"sync"
)

// sortByArrival deals the rows into ranges of time, again and again. On
// millions of rows that is several times quicker than comparing them.
func sortByArrival(rows []*Request) {
	spare := make([]*Request, len(rows))
	bounds := deal(rows, spare)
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
	bounds := deal(rows, spare)
	for i := 1; i < len(bounds); i++ {
		if from, to := bounds[i-1], bounds[i]; to-from > 1 {
			sortRange(rows[from:to], spare[from:to])
		}
	}
}

// Below fewRows comparing is quicker. Above 2^maxRangeBits ranges, their ends would leave the cache.
const (
	fewRows      = 24
	maxRangeBits = 11
)

// deal orders rows by range and returns the ranges' bounds, or sorts them and returns nil.
func deal(rows, spare []*Request) []int32 {
	var first, last int64
	if len(rows) > fewRows {
		first, last = rows[0].Arrival, rows[0].Arrival
		for _, row := range rows {
			first, last = min(first, row.Arrival), max(last, row.Arrival)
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
