package requests

import (
	"cmp"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/record"
)

// Two instrumentations in one process each trace a call. If the outer one passes no context on, as LangChain's
// callbacks do not, its span is no parent of the inner one's, and only their times and tokens show that they are twins.

// tracerKey has a client's process in its upper half. The lower has the name of the span, which tells instrumentations apart.
func tracerKey(process record.ProcessID, spanName string) uint64 {
	return uint64(process)<<32 | xxh3.HashString(spanName)>>32 | 1
}

// twinShare of the outer span is the least that the inner one lasts.
const twinShare = 0.8

// joinTwins puts the inner span of each pair under the outer one.
func (j *joiner) joinTwins() {
	isCandidate := func(row *Request) bool { return row.kind == callSpan && row.marks&(clientCall|inner) == clientCall }
	firstTracer, mixed := map[uint64]uint64{}, false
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
		for _, outer := range calls[max(i-maxAlike, 0):i] {
			if !taken[outer] && j.areTwins(outer, at) {
				j.setParent(at, outer)
				taken[outer] = true
				break
			}
		}
	}
}

func (j *joiner) areTwins(outer, inner int32) bool {
	x, y, first, second := j.row(outer), j.row(inner), j.link(outer).shared, j.link(inner).shared
	overhang := float32(float64(y.Arrival-x.Arrival)/1e9) + y.E2E - x.E2E
	return first != second && first>>32 == second>>32 && x.InputTokens == y.InputTokens && x.OutputTokens == y.OutputTokens &&
		y.E2E >= twinShare*x.E2E && overhang <= float32(together.Seconds())
}
