package serving

import (
	"time"

	"github.com/steplens/steplens/internal/summary/requests"
)

// Goodput counts the requests that met every objective. A failed request meets none.
type Goodput struct {
	// Objectives has each limit in seconds, and Missed how many requests exceeded it.
	Objectives map[string]float64 `json:"objectives"`
	Missed     map[string]int64   `json:"missed"`
	Met        int64              `json:"met"`
	// Unjudged requests missed nothing, but lack a figure that has a limit. Share leaves them out.
	Unjudged int64 `json:"unjudged,omitempty"`
	// Share and RequestsPerSecond are nil if no request could be judged.
	Share             *float64 `json:"share,omitempty"`
	RequestsPerSecond *float64 `json:"requests_per_second,omitempty"`
}

func goodput(rows []*request, objectives Objectives, seconds float64) *Goodput {
	if objectives == (Objectives{}) {
		return nil
	}
	limit := func(d time.Duration) float32 { return float32(d.Seconds()) }
	limits := [...]float32{limit(objectives.TTFT), limit(objectives.TPOT), limit(objectives.E2E)}
	g := &Goodput{Objectives: map[string]float64{}, Missed: map[string]int64{}}
	var missed [len(limits)]int64
	for _, row := range rows {
		if row.Error != 0 {
			continue
		}
		values := [...]float32{row.TTFT, row.TPOT, row.E2E}
		if row.OutputTokens == 1 {
			values[1] = 0 // There was no second token to wait for.
		}
		met, judged := true, true
		for i, value := range values {
			if limits[i] > 0 && value > limits[i] {
				met = false
				missed[i]++
			}
			judged = judged && (limits[i] == 0 || requests.Known(value))
		}
		if met && judged {
			g.Met++
		} else if met {
			g.Unjudged++
		}
	}
	anyMissed := false
	for i, o := range objectives.each() {
		if *o.limit > 0 {
			g.Objectives[o.name], g.Missed[o.name] = o.limit.Seconds(), missed[i]
			anyMissed = anyMissed || missed[i] > 0
		}
	}
	// Failures alone would make a share of zero out of a run whose other requests cannot be judged.
	if g.Met > 0 || anyMissed || g.Unjudged == 0 {
		g.Share = new(float64(g.Met) / float64(int64(len(rows))-g.Unjudged))
		if seconds > 0 {
			g.RequestsPerSecond = new(tidy(float64(g.Met) / seconds))
		}
	}
	return g
}
