package requests

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// repeatedIDs returns the places of the spans whose request id may be another's too.
func (j *joiner) repeatedIDs() []int32 {
	if j.kinds[serverSpan] == 0 {
		return nil
	}
	seen := newBloom(j.places())
	var again []uint64
	for c, links := range j.links {
		for i := range links {
			if key := links[i].shared; key != 0 && j.rows[c][i].kind != callSpan && seen.add(key) {
				again = append(again, key)
			}
		}
	}
	repeated := newBloom(2 * len(again))
	for _, key := range again {
		repeated.add(key)
	}
	return j.placesIn(repeated, func(l *link) uint64 { return l.shared })
}

// joinSequences looks among some places for spans that one replica wrote for one request, and merges them.
func (j *joiner) joinSequences(places []int32) {
	type sequence struct {
		id      uint64
		arrival int64
		at      int32
	}
	sequences := make([]sequence, 0, len(places))
	for _, at := range places {
		if row := j.row(at); row.kind == serverSpan {
			sequences = append(sequences, sequence{j.link(at).shared, row.Arrival, at})
		}
	}
	slices.SortFunc(sequences, func(a, b sequence) int {
		switch {
		case a.id != b.id:
			return cmp.Compare(a.id, b.id)
		case a.arrival != b.arrival:
			return cmp.Compare(a.arrival, b.arrival)
		}
		return j.compare(a.at, b.at)
	})
	var firsts []int32 // of each request with the id at hand
	for i, s := range sequences {
		if i > 0 && sequences[i-1].id != s.id {
			firsts = firsts[:0]
		}
		row := j.row(s.at)
		link := j.link(s.at)
		latest := firsts[max(len(firsts)-maxAlike, 0):]
		n := slices.IndexFunc(latest, func(other int32) bool {
			first := j.link(other)
			return first.self != link.parent && first.parent != link.self && j.oneRequest(j.row(other), row)
		})
		if n < 0 {
			firsts = append(firsts, s.at)
			continue
		}
		first := j.link(latest[n])
		first.parent = cmp.Or(first.parent, link.parent)
		j.mergeSequence(j.row(latest[n]), row)
	}
}

// simultaneous is how far apart the sequences of one request may arrive.
const simultaneous = time.Millisecond

// oneRequest reports whether two spans with one id are sequences of one request. b arrived no earlier than a.
//
// Separate requests can share an id. A server's counter begins again when it restarts, and servers with no name, which cannot be
// told apart, count side by side.
func (j *joiner) oneRequest(a, b *Request) bool {
	if a.Role != b.Role {
		return false
	}
	apart := time.Duration(b.Arrival - a.Arrival)
	if a.marks&localID != 0 && !j.named(a.Replica) {
		return apart <= simultaneous && a.InputTokens == b.InputTokens
	}
	return apart <= simultaneous || apart.Seconds() <= float64(a.E2E)
}

// mergeSequence keeps the shortest TTFT and queue, sums the output tokens, and takes the rest from the sequence that ended last.
func (j *joiner) mergeSequence(into, from *Request) {
	if from.E2E > into.E2E || !Known(into.E2E) {
		into.E2E = from.E2E
		into.TPOT = from.TPOT
		into.Finish = from.Finish
	}
	into.TTFT = minKnown(into.TTFT, from.TTFT)
	into.Queue = minKnown(into.Queue, from.Queue)
	into.KVTransfer = minKnown(into.KVTransfer, from.KVTransfer)
	into.FrontEnd = min(into.FrontEnd, from.FrontEnd)
	into.CachedTokens = min(into.CachedTokens, from.CachedTokens)
	into.Ending = max(into.Ending, from.Ending)
	into.CutOff = max(into.CutOff, from.CutOff)
	into.Prefill = restOfFirstToken(into)
	into.InputTokens = max(into.InputTokens, from.InputTokens)
	if from.OutputTokens >= 0 {
		into.OutputTokens = int32(min(int64(max(into.OutputTokens, 0))+int64(from.OutputTokens), math.MaxInt32))
	}
	into.Error = cmp.Or(into.Error, from.Error)
	j.passID(into, from)
	from.kind = noSpan
}

// minKnown returns the shorter of two lengths of time, or the only one that is known.
func minKnown(a, b float32) float32 {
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
