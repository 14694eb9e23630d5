package serving

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

// Each detector finds the periods in which its symptom showed, and when later
// requests proved each of them over. This file joins those into faults, one for
// each finding. Only requests can end a fault: time without any proves nothing.

// period is the time from one arrival to another, in Unix nanoseconds.
type period struct{ first, last int64 }

func (p period) length() int64 { return p.last - p.first }

func (p period) seconds() float64 { return float64(p.length()) / 1e9 }

func (p period) has(at int64) bool { return p.first <= at && at <= p.last }

func (p period) overlaps(other period) bool { return p.first <= other.last && other.first <= p.last }

// during returns the rows that arrived in a period.
func during(rows []*request, p period) []*request {
	rows = rows[sort.Search(len(rows), func(i int) bool { return rows[i].Arrival >= p.first }):]
	return rows[:sort.Search(len(rows), func(i int) bool { return rows[i].Arrival > p.last })]
}

// within reports whether an arrival lies in one of the periods.
func within(periods []period, arrival int64) bool {
	at, _ := slices.BinarySearchFunc(periods, arrival, func(p period, t int64) int { return cmp.Compare(p.last, t) })
	return at < len(periods) && periods[at].first <= arrival
}

func endOf(row *request) int64 { return row.Arrival + int64(row.Seconds()*1e9) }

// never is the time of something that has not happened, such as the clearing of a symptom that lasts.
const never = math.MaxInt64

// sighting is a period in which a symptom showed.
type sighting struct {
	period
	// cleared is when later requests had shown it to be over, or never.
	cleared int64
}

func (s sighting) sighted() sighting { return s }

// fault is the sightings that make one finding.
type fault[S any] struct {
	sightings []S
	// periods are theirs, in order, with those that overlap merged.
	periods []period
	cleared int64
}

// faultsOf starts a new fault where a symptom is back long after it had cleared.
func faultsOf[S interface{ sighted() sighting }](all []S) []*fault[S] {
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b S) int { return cmp.Compare(a.sighted().first, b.sighted().first) })
	var faults []*fault[S]
	var f *fault[S]
	for _, each := range all {
		s := each.sighted()
		if f == nil || s.first > f.cleared && s.first-f.extent().last >= incident.MinGap {
			f = &fault[S]{}
			faults = append(faults, f)
		}
		f.sightings = append(f.sightings, each)
		f.cleared = max(f.cleared, s.cleared)
		if n := len(f.periods); n > 0 && s.first <= f.periods[n-1].last+1 {
			f.periods[n-1].last = max(f.periods[n-1].last, s.last)
		} else {
			f.periods = append(f.periods, s.period)
		}
	}
	return faults
}

func (f *fault[S]) extent() period {
	return period{f.periods[0].first, f.periods[len(f.periods)-1].last}
}

// maxSettle is the longest that a cleared fault stays ongoing, unless it comes and goes.
// It covers most clients' timeouts, and a request that will time out is not in the data yet.
const maxSettle = int64(5 * time.Minute)

// ongoing reports whether the fault holds at the end of the data. One that has cleared must
// also stay away for a quarter of its own length, and for twice its longest pause.
func (f *fault[S]) ongoing(end int64) bool {
	settle := min(f.extent().length()/4, maxSettle)
	for i := 1; i < len(f.periods); i++ {
		settle = max(settle, 2*min(f.periods[i].first-f.periods[i-1].last, incident.MinGap/2))
	}
	return end-f.cleared < settle
}

// finding returns a finding with the fault's times, given all of the run's requests.
func (f *fault[S]) finding(kind finding.Kind, run []*request) finding.Finding {
	return f.findingAt(kind, run[len(run)-1].Arrival)
}

// findingAt is like finding, given the time at which the data ends.
func (f *fault[S]) findingAt(kind finding.Kind, end int64) finding.Finding {
	began, ended := runs.Instant(f.extent().first), runs.Instant(f.extent().last)
	return finding.Finding{Kind: kind, Window: &finding.Window{began, ended}, Began: began, Ended: ended, Ongoing: f.ongoing(end)}
}

// A replica counts as stopped only once it would have been sent minMissed requests. Fewer may pass it by chance.
const minMissed = 30

// stoppedAt returns when a replica that fell silent after some rows counts as stopped, or never:
// once the run has gone on for maxSettle, and for long enough to have sent it minMissed more.
func stoppedAt(run, rows []*request) int64 {
	rows = rows[max(len(rows)-minMissed, 0):]
	silent := int64(0)
	for _, row := range rows {
		silent = max(silent, endOf(row))
	}
	meanwhile := len(during(run, period{rows[0].Arrival, rows[len(rows)-1].Arrival}))
	enough := minMissed * max(meanwhile, len(rows)) / len(rows)
	later := during(run, period{silent + 1, never})
	if len(later) < enough || later[len(later)-1].Arrival-silent < maxSettle {
		return never
	}
	return max(later[enough-1].Arrival, silent+maxSettle)
}

// when says the time of some periods: "for 26 s from 14:00:51 UTC", or "in 3 periods over 2 h from ...".
// It gives no date, since the finding's own times are shown beside it.
func when(periods []period) string {
	whole := period{periods[0].first, periods[len(periods)-1].last}
	if len(periods) == 1 {
		return "for " + whole.text(time.TimeOnly)
	}
	return fmt.Sprintf("in %s over %s", words.Count(len(periods), "period"), whole.text(time.TimeOnly))
}

// text gives a period's length and its beginning: "26 s from 14:00:51 UTC".
func (p period) text(layout string) string {
	return fmt.Sprintf("%s from %s UTC", words.Seconds(time.Duration(p.length()).Seconds()), runs.Instant(p.first).Format(layout))
}

// longestOf describes the longest of several periods, and is empty for one. It gives the date if that is not the first period's.
func longestOf(periods []period) []string {
	if len(periods) == 1 {
		return nil
	}
	longest := slices.MaxFunc(periods, func(a, b period) int { return cmp.Compare(a.length(), b.length()) })
	layout := time.TimeOnly
	if day := int64(24 * time.Hour); longest.first/day != periods[0].first/day {
		layout = time.DateTime
	}
	return []string{fmt.Sprintf("The longest period went on for %s.", longest.text(layout))}
}
