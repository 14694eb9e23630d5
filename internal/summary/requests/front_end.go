package requests

import (
	"cmp"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/record"
)

// A request spends time in a server before the engine queues it: in the HTTP layer, which may
// have a span, and after the engine's span has begun, where only the other parts show it.

// front is the span of a server's HTTP layer.
type front struct {
	self, parent uint64
	start, end   int64
	replica      Label
}

func (r *builder) front(b *record.Block, i int) {
	if r.detailOf(b, i).Kind != record.KindClient {
		r.fronts = append(r.fronts, front{record.SpanKey(&b.TraceID[i], b.SpanID[i]), record.SpanKey(&b.TraceID[i], b.ParentID[i]), b.Start[i], b.End[i], r.origin.replica})
	}
}

// joinFronts makes each engine's span begin with the one around it in its own process.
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
			if f.self != link.parent || f.replica != row.Replica || row.kind != serverSpan && row.kind != rootSpan || row.Arrival < f.start || row.Arrival > f.end {
				continue
			}
			before := float32(float64(row.Arrival-f.start) / 1e9)
			row.Arrival, row.FrontEnd, row.TTFT, row.E2E = f.start, row.FrontEnd+before, row.TTFT+before, row.E2E+before
			link.parent = f.parent
			break
		}
	}
	j.fronts = nil
}

// stepSlack is how long after a prefill's last token the engine may take in what has arrived.
const stepSlack = 20_000_000

// prefill is the time in which a prompt of so many tokens was read.
type prefill struct {
	start, end int64
	tokens     int32
	// reach is the latest end so far, by which a search finds the earliest that was still under way.
	reach int64
}

// splitOffBehind finds the time that was spent behind another request's prefill. An engine takes in requests only between its steps,
// and one that reads a long prompt lasts. A short prompt that shares such a step also has its first token only at that step's end.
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
			all[i].reach = max(all[i].end, all[i-1].reach)
		}
	}
	for _, row := range j.all() {
		if row.marks&timedPrefill == 0 {
			continue
		}
		all, queued := byReplica[row.Replica], row.Arrival+int64(row.FrontEnd*1e9)
		if i := sort.Search(len(all), func(i int) bool { return all[i].reach >= queued-stepSlack }); i < len(all) {
			row.Behind = min(float32(float64(max(min(queued, all[i].reach)-max(all[i].start, row.Arrival), 0))/1e9), row.FrontEnd)
			row.FrontEnd -= row.Behind
		}
		shared := min(prefillOf(row).sharedWithLonger(all), row.Prefill)
		row.Behind, row.Prefill = row.Behind+shared, row.Prefill-shared
	}
}

// sharedWithLonger returns the seconds of a prefill that went on a far longer prompt. Its own tokens are taken to be read at that one's pace.
func (own prefill) sharedWithLonger(all []prefill) (seconds float32) {
	// A shorter time may be what any step takes.
	const timesLonger, tokensMore, least, mostAtOnce = 8, 1000, 100_000_000, 256
	if own.end-own.start < least || own.tokens <= 0 {
		return 0
	}
	all = all[sort.Search(len(all), func(i int) bool { return all[i].reach > own.start }):]
	for _, other := range all[:min(len(all), mostAtOnce)] {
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
