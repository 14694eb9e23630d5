package requests

import (
	"cmp"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/record"
)

// Two instrumentations in one process may each trace the same call. Their two spans are called twins here. If the outer one
// passes no context on, as with LangChain's callbacks, its span is not the inner one's parent, and only their times and token
// counts match them.

// tracerKey has a client's process in its upper half. The lower has the name of the span, which tells instrumentations apart.
func tracerKey(process record.ProcessID, spanName string) uint64 {
	return uint64(process)<<32 | xxh3.HashString(spanName)>>32 | 1
}

// An inner twin lasts at least minTwinShare of the outer one.
const minTwinShare = 0.8

// joinTwins puts the inner span of each pair under the outer one.
func (j *joiner) joinTwins() {
	isCandidate := func(row *Request) bool { return row.kind == callSpan && row.marks&(clientCall|inner) == clientCall }
	firstTracer := map[uint64]uint64{}
	mixed := false
	for at, row := range j.all() {
		if key := j.link(at).shared; isCandidate(row) && !mixed {
			firstTracer[key>>32] = cmp.Or(firstTracer[key>>32], key)
			mixed = firstTracer[key>>32] != key
		}
	}
	if !mixed {
		return
	}
	var calls []int32
	for at, row := range j.all() {
		if isCandidate(row) {
			calls = append(calls, at)
		}
	}
	slices.SortFunc(calls, func(a, b int32) int {
		x, y := j.row(a), j.row(b)
		return cmp.Or(cmp.Compare(j.link(a).shared>>32, j.link(b).shared>>32), cmp.Compare(x.InputTokens, y.InputTokens),
			cmp.Compare(x.OutputTokens, y.OutputTokens), cmp.Compare(x.Arrival, y.Arrival), cmp.Compare(y.E2E, x.E2E), j.compare(a, b))
	})
	taken := map[int32]bool{}
	for i, at := range calls {
		for _, outerAt := range calls[max(i-maxAlike, 0):i] {
			if !taken[outerAt] && j.areTwins(outerAt, at) {
				j.setParent(at, outerAt)
				taken[outerAt] = true
				break
			}
		}
	}
}

func (j *joiner) areTwins(outerAt, innerAt int32) bool {
	x := j.row(outerAt)
	y := j.row(innerAt)
	first := j.link(outerAt).shared
	second := j.link(innerAt).shared
	overhang := secondsBetween(x.Arrival, y.Arrival) + y.E2E - x.E2E
	return first != second && first>>32 == second>>32 && x.InputTokens == y.InputTokens && x.OutputTokens == y.OutputTokens &&
		y.E2E >= minTwinShare*x.E2E && overhang <= float32(simultaneous.Seconds())
}
