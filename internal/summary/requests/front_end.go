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

// splitOffBehind finds the time before the queue that was spent behind another request's prefill.
// An engine takes in requests only between its steps, and one that reads a long prompt lasts.
func (j *joiner) splitOffBehind() {
	type prefill struct{ start, end int64 }
	byReplica := map[Label][]prefill{}
	for _, row := range j.all() {
		if row.marks&timedPrefill != 0 {
			end := row.Arrival + int64(row.TTFT*1e9)
			byReplica[row.Replica] = append(byReplica[row.Replica], prefill{end - int64(row.Prefill*1e9), end})
		}
	}
	if len(byReplica) == 0 {
		return
	}
	for _, all := range byReplica {
		slices.SortFunc(all, func(a, b prefill) int { return cmp.Compare(a.start, b.start) })
		// Each end becomes the latest so far, so that a search finds the earliest that was still under way.
		for i := 1; i < len(all); i++ {
			all[i].end = max(all[i].end, all[i-1].end)
		}
	}
	for _, row := range j.all() {
		if row.marks&timedPrefill == 0 {
			continue
		}
		all, queued := byReplica[row.Replica], row.Arrival+int64(row.FrontEnd*1e9)
		if i := sort.Search(len(all), func(i int) bool { return all[i].end >= queued-stepSlack }); i < len(all) {
			row.Behind = min(float32(float64(max(min(queued, all[i].end)-max(all[i].start, row.Arrival), 0))/1e9), row.FrontEnd)
			row.FrontEnd -= row.Behind
		}
	}
}
