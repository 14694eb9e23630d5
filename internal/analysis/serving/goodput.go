package serving

import (
	"github.com/steplens/steplens/internal/summary/requests"
)

// Goodput counts the requests that met every objective. A failed request meets none.
type Goodput struct {
	// Objectives has each limit in seconds, and Missed how many requests exceeded it.
	Objectives map[string]float64 `json:"objectives"`
	Missed     map[string]int64   `json:"missed"`
	Met        int64              `json:"met"`
	// Abandoned requests were given up or aborted, and meet none either.
	Abandoned int64 `json:"abandoned,omitempty"`
	// Estimated means that it comes from histograms, which cannot say that one request missed two limits. It is then the most that
	// can have met them.
	Estimated bool `json:"estimated,omitempty"`
	// Unjudged requests missed nothing, but lack a figure that has a limit. Share leaves them out.
	Unjudged int64 `json:"unjudged,omitempty"`
	// Share and RequestsPerSecond are nil if no request could be judged.
	Share             *float64 `json:"share,omitempty"`
	RequestsPerSecond *float64 `json:"requests_per_second,omitempty"`
}

// limits are the objectives in seconds: TTFT, TPOT and E2E. Zero means no limit.
type limits [3]float32

func limitsOf(o Objectives) limits {
	return limits{float32(o.TTFT.Seconds()), float32(o.TPOT.Seconds()), float32(o.E2E.Seconds())}
}

// missedBy says which of the limits a request exceeded, and whether it has all the figures that they limit.
func (l limits) missedBy(row *request) (missed [3]bool, judged bool) {
	values := [...]float32{row.TTFT, row.TPOT, row.E2E}
	if row.OutputTokens == 1 {
		values[1] = 0 // There was no second token to wait for.
	}
	if row.CutOff > l[2] {
		values[2] = row.CutOff
	}
	judged = true
	for i, value := range values {
		missed[i] = l[i] > 0 && value > l[i]
		judged = judged && (l[i] == 0 || requests.Known(value))
	}
	return missed, judged
}

func (l limits) misses(row *request) (shows, known bool) {
	missed, _ := l.missedBy(row)
	return missed != [3]bool{}, true
}

// meets reports whether a request was good, if that can be known.
func (a *analysis) meets(row *request) (met, known bool) {
	missed, judged := a.limits.missedBy(row)
	if gaveUp, _ := a.gaveUp(row); gaveUp || row.Error != 0 || missed != [3]bool{} {
		return false, true
	}
	return judged, judged
}

func (a *analysis) goodput(objectives Objectives, seconds float64) *Goodput {
	if objectives == (Objectives{}) {
		return nil
	}
	rows, l := a.Requests, a.limits
	g := &Goodput{Objectives: map[string]float64{}, Missed: map[string]int64{}}
	var missed [len(l)]int64
	for _, row := range rows {
		each, _ := l.missedBy(row)
		for i := range missed {
			if each[i] {
				missed[i]++
			}
		}
		if gaveUp, _ := a.gaveUp(row); gaveUp {
			g.Abandoned++
		}
		if met, known := a.meets(row); met {
			g.Met++
		} else if !known {
			g.Unjudged++
		}
	}
	anyMissed := false
	for i, o := range objectives.each() {
		if *o.limit > 0 {
			g.Objectives[o.name] = o.limit.Seconds()
			g.Missed[o.name] = missed[i]
			anyMissed = anyMissed || missed[i] > 0
		}
	}
	// Failures alone would make a share of zero out of a run whose other requests cannot be judged.
	if g.Met > 0 || anyMissed || g.Abandoned > 0 || g.Unjudged == 0 {
		g.Share = new(float64(g.Met) / float64(int64(len(rows))-g.Unjudged))
		if seconds > 0 {
			g.RequestsPerSecond = new(tidy(float64(g.Met) / seconds))
		}
	}
	return g
}
