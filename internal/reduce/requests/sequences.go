package requests

import (
	"cmp"
	"math"
	"time"
)

// repeatedIDs returns the places of the spans whose request id may be another's too.
func (j *joiner) repeatedIDs() []int32 {
	if j.kinds[serverSpan] == 0 {
		return nil
	}
	seen := newSieve(j.places())
	var again []uint64
	for _, links := range j.links {
		for i := range links {
			if key := links[i].shared; key != 0 && seen.add(key) {
				again = append(again, key)
			}
		}
	}
	repeated := newSieve(2 * len(again))
	for _, key := range again {
		repeated.add(key)
	}
	return j.sift(repeated, func(l *link) uint64 { return l.shared })
}

// joinSequences merges those of some spans that one replica wrote for one request id.
func (j *joiner) joinSequences(places []int32) {
	byID := newIndex(len(places))
spans:
	for _, at := range places {
		row, link := j.row(at), j.link(at)
		if row.kind != serverSpan {
			continue
		}
		for other := range byID.candidates(link.shared) {
			if first := j.link(other); first.shared == link.shared && first.self != link.parent && first.parent != link.self &&
				j.oneRequest(j.row(other), row) {
				first.parent = cmp.Or(first.parent, link.parent)
				j.mergeSequence(j.row(other), row)
				continue spans
			}
		}
		byID.add(link.shared, at)
	}
}

// together is how far apart the sequences of one request may arrive.
const together = time.Millisecond

// oneRequest tells sequences from requests that only repeat an id: a server
// counts from the start again when it restarts, and servers with no name,
// which cannot be told apart, count side by side.
func (j *joiner) oneRequest(a, b *Request) bool {
	if a.kind != serverSpan || a.Role != b.Role {
		return false
	}
	if a.Arrival > b.Arrival {
		a, b = b, a
	}
	apart := time.Duration(b.Arrival - a.Arrival)
	if a.marks&localID != 0 && !j.named(a.Replica) {
		return apart <= together && a.InputTokens == b.InputTokens
	}
	return apart <= together || apart.Seconds() <= float64(a.E2E)
}

// mergeSequence keeps the least TTFT and queue, and the rest from the sequence that ended last.
func (j *joiner) mergeSequence(into, from *Request) {
	if from.E2E > into.E2E || !Known(into.E2E) {
		into.E2E, into.TPOT, into.Finish = from.E2E, from.TPOT, from.Finish
	}
	into.Arrival = min(into.Arrival, from.Arrival)
	into.TTFT, into.Queue = least(into.TTFT, from.TTFT), least(into.Queue, from.Queue)
	into.KVTransfer = least(into.KVTransfer, from.KVTransfer)
	into.Prefill = restOfFirstToken(into)
	into.InputTokens = max(into.InputTokens, from.InputTokens)
	if from.OutputTokens >= 0 {
		into.OutputTokens = int32(min(int64(max(into.OutputTokens, 0))+int64(from.OutputTokens), math.MaxInt32))
	}
	into.Error = cmp.Or(into.Error, from.Error)
	j.passID(into, from)
	from.kind = noSpan
}

func least(a, b float32) float32 {
	if b < a || !Known(a) {
		return b
	}
	return a
}

// either returns the first of two lengths of time that is known.
func either(a, b float32) float32 {
	if Known(a) {
		return a
	}
	return b
}
