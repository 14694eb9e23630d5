package requests

import (
	"slices"
	"sort"
	"time"
)

// vLLM writes the same span for a leg as for a whole request. Only their pattern shows prefill and decode apart:
// some servers make one token of each answer, and then the same prompt comes to another.

const (
	// nearlyAll of a prefill server's requests make one token, and mostPaired of those have a decode leg.
	nearlyAll, mostPaired = 0.9, 0.7
	// A decode leg arrives within handOver of its prefill leg's end, by clocks that may differ by clockSlack.
	handOver, clockSlack = int64(2 * time.Second), int64(100 * time.Millisecond)
)

// findPlainLegs gives such spans their roles, and numbers the pairs.
func (j *joiner) findPlainLegs() {
	isPlain := func(row *Request) bool { return row.kind == serverSpan && row.Role == Whole && row.Error == 0 }
	served, oneToken := make([]int, len(j.replicas)), make([]int, len(j.replicas))
	for _, row := range j.all() {
		if row.kind == routerSpan || row.Role != Whole {
			return // The producer says which is which.
		}
		if isPlain(row) {
			if served[row.Replica]++; row.OutputTokens == 1 {
				oneToken[row.Replica]++
			}
		}
	}
	prefills := func(replica Label) bool {
		return oneToken[replica] > 0 && float64(oneToken[replica]) >= nearlyAll*float64(served[replica])
	}
	anyPrefills := false
	for replica := range served {
		anyPrefills = anyPrefills || prefills(Label(replica))
	}
	if !anyPrefills {
		return
	}
	var first []int32
	second, others := map[int32][]int32{}, 0
	for at, row := range j.all() {
		switch {
		case !isPlain(row):
		case !prefills(row.Replica):
			second[row.InputTokens], others = append(second[row.InputTokens], at), others+1
		case row.OutputTokens == 1:
			first = append(first, at)
		}
	}
	pairs := j.pairUp(first, second)
	// Decode legs that are still running have no span yet, so it is enough that most of the others have a prefill leg.
	const manyPairs = 10
	legs := len(first)
	if len(pairs) >= manyPairs {
		legs = min(legs, others)
	}
	if len(pairs) == 0 || float64(len(pairs)) < mostPaired*float64(legs) {
		return
	}
	j.pairs, j.anyLegs, j.gaps.QueueAsTransfer = map[int32]uint64{}, true, true
	var decodes []int32
	for n, pair := range pairs {
		j.row(pair[1]).Role, decodes = Decode, append(decodes, pair[1])
		j.pairs[pair[0]], j.pairs[pair[1]] = uint64(n+1), uint64(n+1)
	}
	for _, at := range first {
		j.row(at).Role = Prefill
	}
	j.splitOffTransfers(decodes)
}

// pairUp gives each first leg a second with its prompt's length: one of its trace, or else the earliest that came in time.
func (j *joiner) pairUp(first []int32, second map[int32][]int32) (pairs [][2]int32) {
	byTrace, taken := map[uint64][]int32{}, map[int32]bool{}
	for _, places := range second {
		slices.SortFunc(places, j.compare)
		for _, at := range places {
			if own := byTrace[j.row(at).Trace]; len(own) < maxAlike {
				byTrace[j.row(at).Trace] = append(own, at)
			}
		}
	}
	slices.SortFunc(first, j.compare)
	pair := func(at int32, candidates []int32, latest int64) bool {
		row := j.row(at)
		for _, other := range candidates {
			if leg := j.row(other); leg.Arrival > latest {
				break
			} else if !taken[other] && leg.InputTokens == row.InputTokens && leg.Model == row.Model {
				taken[other], pairs = true, append(pairs, [2]int32{at, other})
				return true
			}
		}
		return false
	}
	first = slices.DeleteFunc(slices.Clone(first), func(at int32) bool { return pair(at, byTrace[j.row(at).Trace], 1<<62) })
	for _, at := range first {
		row := j.row(at)
		end, places := row.Arrival+int64(row.Seconds()*1e9), second[row.InputTokens]
		from := sort.Search(len(places), func(i int) bool { return j.row(places[i]).Arrival >= end-clockSlack })
		pair(at, places[from:min(from+maxAlike*maxAlike, len(places))], end+handOver)
	}
	return pairs
}

// fullShare of the most that a server ever ran is taken for its limit, if that is leastLimit or more.
const fullShare, leastLimit = 0.95, 4

// splitOffTransfers takes a decode leg's queue time for its KV transfer, which it holds, unless the server was full when the leg arrived.
func (j *joiner) splitOffTransfers(decodes []int32) {
	byReplica := map[Label][]*Request{}
	for _, at := range decodes {
		if row := j.row(at); Known(row.Queue) {
			byReplica[row.Replica] = append(byReplica[row.Replica], row)
		}
	}
	for _, rows := range byReplica {
		starts, ends := make([]int64, len(rows)), make([]int64, len(rows))
		for i, row := range rows {
			starts[i], ends[i] = row.Arrival+int64((row.FrontEnd+row.Behind+row.Queue)*1e9), row.Arrival+int64(row.Seconds()*1e9)
		}
		slices.Sort(starts)
		slices.Sort(ends)
		running := func(at int64) int {
			begun, _ := slices.BinarySearch(starts, at+1)
			ended, _ := slices.BinarySearch(ends, at+1)
			return begun - ended
		}
		most := 0
		for _, at := range starts {
			most = max(most, running(at))
		}
		for _, row := range rows {
			if most < leastLimit || running(row.Arrival) < min(int(fullShare*float64(most)), most-1) {
				row.KVTransfer, row.Queue = row.Queue, 0
			}
		}
	}
}
