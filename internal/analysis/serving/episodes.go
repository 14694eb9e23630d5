package serving

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// A test says of one request whether it shows a symptom, and whether that can be known.
type test func(*request) (shows, known bool)

// A rule says how many of how many consecutive requests must show a symptom.
type rule struct{ atLeast, of int }

// mostOfThirty is a median over 30 requests: more than half lie beyond a limit just when their median does.
var mostOfThirty = rule{16, 30}

// episode is a stretch of requests in which a symptom was common. It begins and ends with one that showed it.
type episode struct {
	rows []*request
	// affected counts those that showed it, among the judged.
	affected, judged int
}

func (e episode) first() int64 { return e.rows[0].Arrival }
func (e episode) last() int64  { return e.rows[len(e.rows)-1].Arrival }

// episodes finds the stretches covered by windows that meet the rule.
func episodes(rows []*request, shows test, by rule) []episode {
	type seen struct {
		at    int
		shows bool
	}
	var found []episode
	window := make([]seen, by.of)
	oldest, filled, showing, from, to := 0, 0, 0, -1, -1
	for at, row := range rows {
		symptom, known := shows(row)
		if !known {
			continue
		}
		if window[oldest].shows {
			showing--
		}
		if window[oldest] = (seen{at, symptom}); symptom {
			showing++
		}
		if oldest++; oldest == by.of {
			oldest = 0
		}
		if filled++; filled < by.of || showing < by.atLeast {
			continue
		}
		if start := window[oldest].at; start > to {
			if to >= 0 {
				found = append(found, trim(rows[from:to+1], shows, by))
			}
			from = start
		}
		to = at
	}
	if to >= 0 {
		found = append(found, trim(rows[from:to+1], shows, by))
	}
	return found
}

// trim drops the ends in which the symptom is less than half as common as the
// rule asks, so that a stray case nearby does not stretch the episode.
func trim(rows []*request, shows test, by rule) episode {
	var best episode
	var score, bestScore, from, affected, judged int
	for at, row := range rows {
		symptom, known := shows(row)
		if !known {
			continue
		}
		if score <= 0 {
			score, from, affected, judged = 0, at, 0, 0
		}
		if score, judged = score-by.atLeast, judged+1; symptom {
			score, affected = score+2*by.of, affected+1
		}
		if score > bestScore {
			best, bestScore = episode{rows[from : at+1], affected, judged}, score
		}
	}
	return best
}

// eachAffected visits the requests of some episodes that show the symptom.
func eachAffected(all []episode, shows test, visit func(*request)) {
	for _, e := range all {
		for _, row := range e.rows {
			if symptom, known := shows(row); symptom && known {
				visit(row)
			}
		}
	}
}

// period is the time from one arrival to another, in Unix nanoseconds.
type period struct{ first, last int64 }

// periodsOf merges the episodes that overlap, as those of several replicas do.
func periodsOf(all []episode) []period {
	all = slices.SortedFunc(slices.Values(all), func(a, b episode) int { return cmp.Compare(a.first(), b.first()) })
	var periods []period
	for _, e := range all {
		if n := len(periods); n > 0 && e.first() <= periods[n-1].last {
			periods[n-1].last = max(periods[n-1].last, e.last())
		} else {
			periods = append(periods, period{e.first(), e.last()})
		}
	}
	return periods
}

func windowOf(periods []period) *finding.Window {
	return &finding.Window{runs.Instant(periods[0].first), runs.Instant(periods[len(periods)-1].last)}
}

// when says the time of some periods: "for 26 s from 14:00:51 UTC", or "in 3 periods between ...".
func when(periods []period) string {
	w := windowOf(periods)
	layout := time.TimeOnly
	if w[1].Sub(w[0]) >= 24*time.Hour {
		layout = time.DateTime
	}
	if len(periods) == 1 {
		return fmt.Sprintf("for %s from %s UTC", words.Seconds(w[1].Sub(w[0]).Seconds()), w[0].Format(layout))
	}
	return fmt.Sprintf("in %s between %s and %s UTC", words.Count(len(periods), "period"), w[0].Format(layout), w[1].Format(layout))
}

// longestOf describes the longest of several periods, and is empty for one.
func longestOf(periods []period) []string {
	if len(periods) == 1 {
		return nil
	}
	longest := slices.MaxFunc(periods, func(a, b period) int { return cmp.Compare(a.last-a.first, b.last-b.first) })
	return []string{fmt.Sprintf("The longest period went on %s.", when([]period{longest}))}
}

// within reports whether an arrival lies in one of the periods.
func within(periods []period, arrival int64) bool {
	at, _ := slices.BinarySearchFunc(periods, arrival, func(p period, t int64) int { return cmp.Compare(p.last, t) })
	return at < len(periods) && periods[at].first <= arrival
}

// median is zero for an empty sample.
func median(s *stats.Sample) float64 {
	if d := s.Dist(); d != nil {
		return d.P50
	}
	return 0
}
