package requests

import (
	"math"
	"slices"
	"sort"
	"time"
)

// vLLM writes the same span for a leg as for a whole request, so nothing marks prefill and decode. This file infers them: some
// servers make only one token of each answer, and right after that a prompt of the same length arrives at another server.

const (
	// A server is a prefill server if minOneTokenShare of its requests make one token, and minPairedShare of those have a decode
	// leg.
	minOneTokenShare = 0.9
	minPairedShare   = 0.7
	// A decode leg arrives within maxHandoff of its prefill leg's end, by clocks that may differ by clockSlack.
	maxHandoff = int64(2 * time.Second)
	clockSlack = int64(100 * time.Millisecond)
)

// inferLegs gives such spans their roles, and numbers the pairs.
func (j *joiner) inferLegs() {
	isPlain := func(row *Request) bool { return row.kind == serverSpan && row.Role == Whole && row.Error == 0 }
	served, oneToken := make([]int, len(j.replicas)), make([]int, len(j.replicas))
	for _, row := range j.all() {
		if row.kind == routerSpan || row.Role != Whole {
			return // The producer says which is which.
		}
		if isPlain(row) {
			served[row.Replica]++
			if row.OutputTokens == 1 {
				oneToken[row.Replica]++
			}
		}
	}
	prefills := func(replica Label) bool {
		return oneToken[replica] > 0 && float64(oneToken[replica]) >= minOneTokenShare*float64(served[replica])
	}
	anyPrefills := false
	for replica := range served {
		anyPrefills = anyPrefills || prefills(Label(replica))
	}
	if !anyPrefills {
		return
	}
	var first []int32
	second := map[int32][]int32{}
	others := 0
	for at, row := range j.all() {
		switch {
		case !isPlain(row):
		case !prefills(row.Replica):
			second[row.InputTokens] = append(second[row.InputTokens], at)
			others++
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
	if len(pairs) == 0 || float64(len(pairs)) < minPairedShare*float64(legs) {
		return
	}
	j.pairs = map[int32]uint64{}
	j.anyLegs = true
	j.gaps.QueueAsTransfer = true
	var decodes []int32
	for n, pair := range pairs {
		j.row(pair[1]).Role = Decode
		decodes = append(decodes, pair[1])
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
			leg := j.row(other)
			if leg.Arrival > latest {
				break
			}
			if !taken[other] && leg.InputTokens == row.InputTokens && leg.Model == row.Model {
				taken[other] = true
				pairs = append(pairs, [2]int32{at, other})
				return true
			}
		}
		return false
	}
	first = slices.DeleteFunc(slices.Clone(first), func(at int32) bool { return pair(at, byTrace[j.row(at).Trace], math.MaxInt64) })
	for _, at := range first {
		row := j.row(at)
		end := row.Arrival + int64(row.Seconds()*1e9)
		places := second[row.InputTokens]
		from := sort.Search(len(places), func(i int) bool { return j.row(places[i]).Arrival >= end-clockSlack })
		pair(at, places[from:min(from+maxAlike*maxAlike, len(places))], end+maxHandoff)
	}
	return pairs
}

// A server counts as full from fullShare of the most requests that it ever ran at once, if that peak is at least minFullBatch.
const (
	fullShare    = 0.95
	minFullBatch = 4
)

// splitOffTransfers counts a decode leg's queue time as KV transfer, since vLLM includes the one in the other. If the server was
// full when the leg arrived, the time stays a queue.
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
			starts[i] = row.Arrival + int64((row.FrontEnd+row.Behind+row.Queue)*1e9)
			ends[i] = row.Arrival + int64(row.Seconds()*1e9)
		}
		slices.Sort(starts)
		slices.Sort(ends)
		running := func(at int64) int {
			begun, _ := slices.BinarySearch(starts, at+1)
			ended, _ := slices.BinarySearch(ends, at+1)
			return begun - ended
		}
		peak := 0
		for _, at := range starts {
			peak = max(peak, running(at))
		}
		for _, row := range rows {
			if peak < minFullBatch || running(row.Arrival) < min(int(fullShare*float64(peak)), peak-1) {
				row.KVTransfer = row.Queue
				row.Queue = 0
			}
		}
	}
}
