package serving

import (
	"sort"
	"time"

	"github.com/steplens/steplens/internal/summary/requests"
)

// Timeline cuts a run into equal intervals with no gaps.
type Timeline struct {
	IntervalSeconds float64    `json:"interval_seconds"`
	Intervals       []Interval `json:"intervals"`
}

// Interval describes the requests that arrived in it. Only the token rates and
// InFlight are of the work done in it: in a burst, more arrives than can be done.
type Interval struct {
	Start time.Time `json:"start"`
	Figures
	// Running and Waiting are mean numbers of requests, KVUsage the share of the fullest cache,
	// and CacheHits the share of the prompts' tokens that were cached.
	Running   *float64 `json:"running,omitempty"`
	Waiting   *float64 `json:"waiting,omitempty"`
	KVUsage   *float64 `json:"kv_usage,omitempty"`
	CacheHits *float64 `json:"cache_hits,omitempty"`
}

// A timeline has a character for each interval in a terminal, and enough requests in each for percentiles.
const (
	maxIntervals   = 60
	minPerInterval = 10
)

var roundIntervals = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

// newTimeline returns up to limit empty intervals of a round length, or nil if there would be only one.
func newTimeline(p period, limit int64) *Timeline {
	limit = min(limit, maxIntervals)
	if limit < 2 {
		return nil
	}
	var width int64
	for i := 0; width == 0 || p.last/width-p.first/width >= limit; i++ {
		width *= 2
		if i < len(roundIntervals) {
			width = int64(roundIntervals[i])
		}
	}
	if p.last/width == p.first/width {
		return nil
	}
	timeline := &Timeline{IntervalSeconds: time.Duration(width).Seconds()}
	for start := p.first / width * width; start <= p.last; start += width {
		timeline.Intervals = append(timeline.Intervals, Interval{Start: time.Unix(0, start).UTC()})
	}
	return timeline
}

func splitByTime(rows []*request) (timeline *Timeline, byInterval [][]*request) {
	timeline = newTimeline(period{rows[0].Arrival, rows[len(rows)-1].Arrival}, int64(len(rows)/minPerInterval))
	for i := 0; timeline != nil && i < len(timeline.Intervals); i++ {
		end := timeline.period(i).last
		n := sort.Search(len(rows), func(i int) bool { return rows[i].Arrival >= end })
		byInterval = append(byInterval, rows[:n])
		rows = rows[n:]
	}
	return timeline, byInterval
}

// addWork spreads each request's tokens and time over the intervals in which it was served.
func (t *Timeline) addWork(rows []*request) {
	if t == nil {
		return
	}
	type work struct {
		input, output, inFlight, waiting float64
		hits                             ratio
	}
	queued := false
	done := make([]work, len(t.Intervals))
	origin := t.Intervals[0].Start.UnixNano()
	perSecond := 1 / t.IntervalSeconds
	for _, row := range rows {
		if row.Error != 0 {
			continue
		}
		// These times are in intervals since the origin.
		arrival := float64(row.Arrival-origin) * 1e-9 * perSecond
		firstToken := arrival + float64(requests.OrZero(row.TTFT))*perSecond
		end := arrival + float64(row.Seconds())*perSecond
		if at := int(arrival); at < len(done) {
			done[at].hits.add(float64(row.CachedTokens), float64(row.InputTokens))
		}
		queued = queued || requests.Known(row.Queue)
		wait := extent{arrival, arrival + float64(requests.OrZero(row.Queue)+row.Behind)*perSecond}
		// One that was cut off has no span from the engine, and is taken to have waited until its first token.
		if row.Ending != requests.Answered && !requests.Known(row.Queue) {
			wait.to = end
			if requests.Known(row.TTFT) {
				wait.to = firstToken
			}
		}
		for at := int(arrival); at < len(done) && float64(at) < wait.to; at++ {
			done[at].waiting += wait.overlap(extent{float64(at), float64(at + 1)})
		}
		if at := int(firstToken); at < len(done) {
			done[at].input += float64(max(row.InputTokens, 0))
		}
		tokens := float64(max(row.OutputTokens, 0))
		if at := int(arrival); at < len(done) && (end < float64(at+1) || end <= firstToken) {
			done[at].output += tokens
			done[at].inFlight = done[at].inFlight + end - arrival
			continue
		}
		for at := int(arrival); at < len(done) && float64(at) < end; at++ {
			whole := extent{float64(at), float64(at + 1)}
			done[at].inFlight += whole.overlap(extent{arrival, end})
			done[at].output += tokens * whole.overlap(extent{firstToken, end}) / (end - firstToken)
		}
	}
	for i, w := range done {
		f := &t.Intervals[i]
		if queued {
			f.Running = new(tidy(max(w.inFlight-w.waiting, 0)))
			f.Waiting = new(tidy(w.waiting))
		}
		if w.hits.per > 0 {
			f.CacheHits = new(tidy(min(w.hits.value(), 1)))
		}
		f.InputTokensPerSecond = tidy(w.input * perSecond)
		f.OutputTokensPerSecond = tidy(w.output * perSecond)
		f.InFlight = tidy(w.inFlight)
	}
}
