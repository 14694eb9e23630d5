package training

// A few values are sorted fastest by a sorting network: a fixed series of pairs, each of which is put in order. Every row of a
// matrix uses the same pairs, so many rows are sorted at once. That reads each member's values in order, and has no branch to
// mispredict.

// maxSorted is the number of members up to which sorting every row is quicker than selecting a median from each.
const maxSorted = 16

// eachSorted visits a copy of the rows, some at a time, in which each row's values ascend from
// the first member to the last. A missing value makes all of its row missing.
func (m matrix) eachSorted(visit func(from int, sorted matrix)) {
	const batchRows = 64
	m.eachBlock(func(first, end int) {
		sorted := newMatrix(len(m), min(batchRows, end-first))
		for from := first; from < end; from += batchRows {
			for i := range sorted {
				sorted[i] = sorted[i][:copy(sorted[i], m[i][from:end])]
			}
			sorted.sortRows()
			visit(from, sorted)
		}
	})
}

// sortRows is Batcher's odd-even merge sort, which merges sorted runs of 1, 2, 4 and more members.
func (m matrix) sortRows() {
	for run := 1; run < len(m); run *= 2 {
		for gap := run; gap > 0; gap /= 2 {
			for start := gap % run; start+gap < len(m); start += 2 * gap {
				for i := start; i < min(start+gap, len(m)-gap); i++ {
					if i/(2*run) == (i+gap)/(2*run) {
						orderPairs(m[i], m[i+gap])
					}
				}
			}
		}
	}
}

// orderPairs leaves the smaller of each two values in low, and the larger in high.
func orderPairs(low, high []float32) {
	high = high[:len(low)]
	for i, v := range low {
		low[i] = min(v, high[i])
		high[i] = max(v, high[i])
	}
}
