package requests

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// A request spends time in a server before the engine queues it. Some of that is in the HTTP layer, which may have a span of its
// own. The rest lies within the engine's span, and is what the queue and the prefill leave of the TTFT.

// front is the span of a server's HTTP layer.
type front struct {
	self, parent uint64
	start, end   int64
	replica      Label
}

func (r *builder) front(b *record.Block, i int) {
	if r.detailOf(b, i).Kind != record.KindClient {
		self, parent := spanKeys(b, i)
		r.fronts = append(r.fronts, front{self, parent, b.Start[i], b.End[i], r.origin.replica})
	}
}

// joinFronts extends each engine's span back to the start of its parent, if that is the same server's HTTP span.
func (j *joiner) joinFronts() {
	if len(j.fronts) == 0 {
		return
	}
	bySelf := newIndex(len(j.fronts))
	for i, f := range j.fronts {
		bySelf.add(f.self, int32(i))
	}
	for at, row := range j.all() {
		link := j.link(at)
		for i := range bySelf.candidates(link.parent) {
			f := &j.fronts[i]
			encloses := f.self == link.parent && f.replica == row.Replica && f.start <= row.Arrival && row.Arrival <= f.end
			if !encloses || row.kind != serverSpan && row.kind != rootSpan {
				continue
			}
			before := secondsBetween(f.start, row.Arrival)
			row.Arrival = f.start
			row.FrontEnd += before
			row.TTFT += before
			row.E2E += before
			link.parent = f.parent
			break
		}
	}
	j.fronts = nil
}

// stepSlack is how long after the end of a prefill the engine may take to queue what has arrived.
const stepSlack = int64(20 * time.Millisecond)

// prefill is the interval in which one prompt was read, in Unix nanoseconds.
type prefill struct {
	start, end int64
	tokens     int32
	// latestEnd is the latest end of this prefill and all that began before it. It never falls, so it can be searched.
	latestEnd int64
}

// splitOffBehind sets each request's Behind, taking that time out of its FrontEnd and its Prefill. An engine queues requests
// only between its steps, and a step that reads a long prompt takes long. A short prompt that shares such a step also gets its
// first token only when the step ends.
func (j *joiner) splitOffBehind() {
	prefillOf := func(row *Request) prefill {
		end := row.Arrival + int64(row.TTFT*1e9)
		return prefill{end - int64(row.Prefill*1e9), end, row.Computed(), end}
	}
	byReplica := map[Label][]prefill{}
	for _, row := range j.all() {
		if row.marks&timedPrefill != 0 {
			byReplica[row.Replica] = append(byReplica[row.Replica], prefillOf(row))
		}
	}
	if len(byReplica) == 0 {
		return
	}
	for _, all := range byReplica {
		slices.SortFunc(all, func(a, b prefill) int { return cmp.Compare(a.start, b.start) })
		for i := 1; i < len(all); i++ {
			all[i].latestEnd = max(all[i].end, all[i-1].latestEnd)
		}
	}
	for _, row := range j.all() {
		if row.marks&timedPrefill == 0 {
			continue
		}
		all := byReplica[row.Replica]
		queued := row.Arrival + int64(row.FrontEnd*1e9)
		if i := sort.Search(len(all), func(i int) bool { return all[i].latestEnd >= queued-stepSlack }); i < len(all) {
			blocked := secondsBetween(max(all[i].start, row.Arrival), min(queued, all[i].latestEnd))
			row.Behind = min(max(blocked, 0), row.FrontEnd)
			row.FrontEnd -= row.Behind
		}
		shared := min(prefillOf(row).sharedWithLonger(all), row.Prefill)
		row.Behind += shared
		row.Prefill -= shared
	}
}

// sharedWithLonger returns the seconds of a prefill that were spent on a far longer prompt in the same step. The prefill's own
// tokens are assumed to be read at the same pace as that prompt's.
func (own prefill) sharedWithLonger(all []prefill) (seconds float32) {
	const (
		timesLonger = 8
		tokensMore  = 1000
		// A shorter prefill may be no more than what any step takes.
		minNanos = int64(100 * time.Millisecond)
		// maxAtOnce bounds the time that one request's search takes.
		maxAtOnce = 256
	)
	if own.end-own.start < minNanos || own.tokens <= 0 {
		return 0
	}
	all = all[sort.Search(len(all), func(i int) bool { return all[i].latestEnd > own.start }):]
	for _, other := range all[:min(len(all), maxAtOnce)] {
		if other.start >= own.end {
			break
		}
		if other.tokens/timesLonger >= own.tokens && other.tokens-own.tokens >= tokensMore {
			needed := float64(other.end-other.start) * float64(own.tokens) / float64(other.tokens)
			seconds = max(seconds, float32((float64(min(own.end, other.end)-max(own.start, other.start))-needed)/1e9))
		}
	}
	return seconds
}
