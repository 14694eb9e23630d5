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

// splitByTime returns nil if there would be only one interval.
func splitByTime(rows []*request) (*Timeline, [][]*request) {
	first, last := rows[0].Arrival, rows[len(rows)-1].Arrival
	most := int64(min(len(rows)/minPerInterval, maxIntervals))
	if most < 2 {
		return nil, nil
	}
	var width int64
	for i := 0; width == 0 || last/width-first/width >= most; i++ {
		if width *= 2; i < len(roundIntervals) {
			width = int64(roundIntervals[i])
		}
	}
	if last/width == first/width {
		return nil, nil
	}
	timeline := &Timeline{IntervalSeconds: time.Duration(width).Seconds()}
	var byInterval [][]*request
	for start := first / width * width; len(rows) > 0; start += width {
		n := sort.Search(len(rows), func(i int) bool { return rows[i].Arrival >= start+width })
		timeline.Intervals = append(timeline.Intervals, Interval{Start: time.Unix(0, start).UTC()})
		byInterval, rows = append(byInterval, rows[:n]), rows[n:]
	}
	return timeline, byInterval
}

// addWork spreads each request's tokens and time over the intervals in which it was served.
func (t *Timeline) addWork(rows []*request) {
	if t == nil {
		return
	}
	type work struct{ input, output, inFlight float64 }
	done := make([]work, len(t.Intervals))
	origin, perSecond := t.Intervals[0].Start.UnixNano(), 1/t.IntervalSeconds
	for _, row := range rows {
		if row.Error != 0 {
			continue
		}
		// These count intervals from the origin.
		arrival := float64(row.Arrival-origin) * 1e-9 * perSecond
		firstToken := arrival + float64(requests.OrZero(row.TTFT))*perSecond
		end := arrival + float64(requests.OrZero(row.E2E))*perSecond
		if at := int(firstToken); at < len(done) {
			done[at].input += float64(max(row.InputTokens, 0))
		}
		tokens := float64(max(row.OutputTokens, 0))
		if at := int(arrival); at < len(done) && (end < float64(at+1) || end <= firstToken) {
			done[at].output, done[at].inFlight = done[at].output+tokens, done[at].inFlight+end-arrival
			continue
		}
		for at := int(arrival); at < len(done) && float64(at) < end; at++ {
			whole := extent{float64(at), float64(at + 1)}
			done[at].inFlight += whole.overlap(extent{arrival, end})
			done[at].output += tokens * whole.overlap(extent{firstToken, end}) / (end - firstToken)
		}
	}
	for i, w := range done {
		f := &t.Intervals[i].Figures
		f.InputTokensPerSecond, f.OutputTokensPerSecond, f.InFlight = tidy(w.input*perSecond), tidy(w.output*perSecond), tidy(w.inFlight)
	}
}
