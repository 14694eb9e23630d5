package serving

import (
	"math"

	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/support/stats"
)

// A test says of one request whether it shows a symptom, and whether that can be known.
type test func(*request) (shows, known bool)

// A rule says how many of how many consecutive requests must show a symptom.
type rule struct{ atLeast, of int }

// mostOfThirty is a median over 30 requests: more than half lie beyond a limit just when their median does.
var mostOfThirty = rule{16, 30}

// episode is a stretch of requests in which a symptom was common. It begins and ends with one that showed it.
type episode struct {
	sighting
	// rows are those of the search from index from on.
	rows []*request
	from int
	// affected counts those that showed it, among the judged.
	affected, judged int
	// These are for failures alone: whether it is a steady rate that lasted, and the outages in it.
	steady  bool
	outages []episode
}

// end is the index after its last row.
func (e episode) end() int { return e.from + len(e.rows) }

func (e episode) share() float64 { return float64(e.affected) / float64(e.judged) }

// nearby requests on each side of an episode say what is usual then. So many tell a share of 4% from one of 5%.
const nearby = 10_000

// burst is an episode among the run's requests, or among one replica's. A fault often shows as both.
type burst struct {
	episode
	ofReplica bool
}

func viewsOf(bursts []burst) (ofRun, ofReplicas []episode) {
	for _, b := range bursts {
		if b.ofReplica {
			ofReplicas = append(ofReplicas, b.episode)
		} else {
			ofRun = append(ofRun, b.episode)
		}
	}
	return ofRun, ofReplicas
}

// patchy reports whether the run's episodes hold under half of what the replicas' do. The symptom is then
// on few replicas at a time, and shows among all the requests only by the luck of routing.
func patchy(ofRun, ofReplicas []episode) bool {
	affected := func(all []episode) (n int) {
		for _, e := range all {
			n += e.affected
		}
		return n
	}
	return 2*affected(ofRun) < affected(ofReplicas)
}

// outlasting returns what is left of the replicas' episodes after the last of the run's, where that is enough for
// the rule. One replica of many may keep a symptom that the others have lost, and is too few of the run's requests to show.
func outlasting(ofRun, ofReplicas []episode, shows test, by rule) (left []episode) {
	last := int64(0)
	for _, e := range ofRun {
		last = max(last, e.last)
	}
	for _, e := range ofReplicas {
		rest := during(e.rows, period{last + 1, never})
		e.from, e.rows, e.affected, e.judged = e.end()-len(rest), nil, 0, 0
		for i, row := range rest {
			symptom, known := shows(row)
			if symptom && known && e.rows == nil {
				e.from, e.rows, e.first = e.from+i, rest[i:], row.Arrival
			}
			if known && e.rows != nil {
				e.judged++
			}
			if symptom && known {
				e.affected++
			}
		}
		if e.affected >= by.atLeast {
			left = append(left, e)
		}
	}
	return left
}

// search looks for a symptom in some rows, which are the run's or one replica's.
type search struct {
	run, rows []*request
	shows     test
	by        rule
	// slowestFailure is how many seconds a request may take to show the symptom, if it does so by failing.
	slowestFailure float32
	// minSteadyShare is the share from which the symptom is a finding however evenly it is spread. Only burstsOf reads it.
	minSteadyShare float64
}

// episodes finds the stretches covered by windows that meet the rule.
func (s search) episodes() []episode {
	type seen struct {
		at    int
		shows bool
	}
	var found []episode
	window := make([]seen, s.by.of)
	oldest, filled, showing, from, to := 0, 0, 0, -1, -1
	for at, row := range s.rows {
		symptom, known := s.shows(row)
		if !known {
			continue
		}
		if window[oldest].shows {
			showing--
		}
		if symptom {
			showing++
		}
		window[oldest] = seen{at, symptom}
		oldest, filled = oldest+1, filled+1
		if oldest == s.by.of {
			oldest = 0
		}
		if filled < s.by.of || showing < s.by.atLeast {
			continue
		}
		if start := window[oldest].at; start > to {
			if to >= 0 {
				found = append(found, s.episodesIn(from, to+1)...)
			}
			from = start
		}
		to = at
	}
	if to >= 0 {
		found = append(found, s.episodesIn(from, to+1)...)
	}
	return found
}

// episodesIn makes an episode of rows that windows cover. Where requests are few,
// one window can hold two faults that are hours apart, which are then cut apart.
func (s search) episodesIn(from, to int) []episode {
	whole := s.trim(from, to)
	var found []episode
	add := func(e episode) {
		if e.affected >= s.by.atLeast || e.affected == whole.affected {
			e.cleared = s.afterLag(e, s.clearedAt(e))
			found = append(found, e)
		}
	}
	oddsOfEach := -math.Log1p(-whole.share())
	start, healthy, lastShown := whole.from, 0.0, whole.first
	for i, row := range whole.rows {
		switch symptom, known := s.shows(row); {
		case !known:
		case !symptom:
			healthy++
		default:
			if row.Arrival-lastShown >= incident.MinGap && healthy*oddsOfEach >= incident.ClearOdds {
				add(s.trim(start, whole.from+i))
				start = whole.from + i
			}
			healthy, lastShown = 0, row.Arrival
		}
	}
	add(s.trim(start, whole.end()))
	return found
}

// trim drops the ends in which the symptom is less than half as common as the
// rule asks, so that a stray case nearby does not stretch the episode.
func (s search) trim(from, to int) episode {
	var best episode
	var score, bestScore, start, affected, judged int
	for at := from; at < to; at++ {
		symptom, known := s.shows(s.rows[at])
		if !known {
			continue
		}
		if score <= 0 {
			score, start, affected, judged = 0, at, 0, 0
		}
		score, judged = score-s.by.atLeast, judged+1
		if symptom {
			score, affected = score+2*s.by.of, affected+1
		}
		if score > bestScore {
			best, bestScore = episode{rows: s.rows[start : at+1], from: start, affected: affected, judged: judged}, score
		}
	}
	best.period = period{best.rows[0].Arrival, best.rows[len(best.rows)-1].Arrival}
	return best
}

// afterLag adds to the time at which an episode cleared how long a request with the symptom takes to end. Until then that is not in
// the data, though quicker ones that came after it are, and they alone would clear a fault that lasts. One odd request cannot make it long.
func (s search) afterLag(e episode, cleared int64) int64 {
	if cleared == never {
		return never
	}
	seconds := s.slowestFailure
	for _, row := range e.rows[max(len(e.rows)-s.by.of, 0):] {
		seconds = max(seconds, row.Seconds())
	}
	return cleared + int64(min(float64(seconds)*1e9, float64(incident.MinGap/2)))
}

// maxUndecided requests after an episode end it even if the symptom lingers among them.
// If it still met the rule, there would be another episode.
const maxUndecided = 2000

// clearedAt returns when the requests after an episode had shown that the symptom was
// at most a quarter as common, by Wald's sequential test, or when their replica had stopped.
func (s search) clearedAt(e episode) int64 {
	// An episode of a few requests overstates its share, and none is taken to be certain.
	share := min(e.share(), 0.5)
	ifShown, ifNot := math.Log(0.25), math.Log((1-share/4)/(1-share))
	odds, after := 0.0, e.end()
	for at := after; at < len(s.rows); at++ {
		row := s.rows[at]
		if gone := s.goneBefore(at); gone != never {
			return gone
		}
		switch symptom, known := s.shows(row); {
		case known && symptom:
			odds += ifShown
		case known:
			odds += ifNot
		}
		if odds >= incident.ClearOdds || at-after >= maxUndecided {
			return row.Arrival
		}
	}
	return goneAt(s.run, s.rows)
}

// goneBefore returns when the rows' replica counted as stopped, if that was just before the row at an index, or else never.
func (s search) goneBefore(at int) int64 {
	if arrival := s.rows[at].Arrival; arrival-s.rows[at-1].Arrival > maxSettle {
		if gone := goneAt(s.run, s.rows[:at]); gone < arrival {
			return gone
		}
	}
	return never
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

// median is zero for an empty sample.
func median(s *stats.Sample) float64 {
	if d := s.Dist(); d != nil {
		return d.P50
	}
	return 0
}
