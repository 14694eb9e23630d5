package serving

import (
	"math"

	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/support/stats"
)

// A test says of one request whether it shows a symptom, and whether that can be known.
type test func(*request) (shows, known bool)

// holds reports whether a request is known to show the symptom.
func (t test) holds(row *request) bool {
	shows, known := t(row)
	return shows && known
}

// A rule says how many of how many consecutive requests must show a symptom.
type rule struct{ atLeast, of int }

// majorityOfThirty is a median over 30 requests: more than half lie beyond a limit just when their median does.
var majorityOfThirty = rule{16, 30}

// episode is a stretch of requests in which a symptom was common. It begins and ends with one that showed it.
type episode struct {
	sighting
	// rows is a slice of the search's rows, which begins at the index from.
	rows []*request
	from int
	// judged counts the rows of which the symptom is known, and affected those that showed it.
	affected, judged int
	// These are set only by burstsOf. steady marks a lasting rate, and outages has the much denser parts of the episode.
	steady  bool
	outages []episode
}

// end is the index after its last row.
func (e episode) end() int { return e.from + len(e.rows) }

func (e episode) share() float64 { return float64(e.affected) / float64(e.judged) }

// nearbyRequests on each side of an episode give the usual rate at that time. So many can tell a share of 4% from one of 5%.
const nearbyRequests = 10_000

// burst is an episode among the run's requests, or among one replica's. A fault often shows as both.
type burst struct {
	episode
	ofReplica bool
}

// splitBursts separates the episodes that were found among all the requests from those that were found among one replica's.
func splitBursts(bursts []burst) (ofRun, ofReplicas []episode) {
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

// outlasting returns the parts of the replicas' episodes that follow the run's last episode and still meet the rule. One replica
// of many may keep a symptom that the others have lost, while its requests are too few to show among the run's.
func outlasting(ofRun, ofReplicas []episode, shows test, by rule) (left []episode) {
	last := int64(0)
	for _, e := range ofRun {
		last = max(last, e.last)
	}
	for _, e := range ofReplicas {
		rest := during(e.rows, period{last + 1, never})
		e.from = e.end() - len(rest)
		e.rows = nil
		e.affected = 0
		e.judged = 0
		for i, row := range rest {
			symptom, known := shows(row)
			if symptom && known && e.rows == nil {
				e.from += i
				e.rows = rest[i:]
				e.first = row.Arrival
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
	oldest := 0
	filled := 0
	showing := 0
	from := -1
	to := -1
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
		oldest++
		filled++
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

// episodesIn makes episodes of a range of rows that is covered by windows which meet the rule. That is usually one episode. But
// where requests are few, one window can hold two faults that are hours apart, and those are separated.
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
	start := whole.from
	healthy := 0.0
	lastShown := whole.first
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
			healthy = 0
			lastShown = row.Arrival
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
			score = 0
			start = at
			affected = 0
			judged = 0
		}
		score -= s.by.atLeast
		judged++
		if symptom {
			score += 2 * s.by.of
			affected++
		}
		if score > bestScore {
			best = episode{rows: s.rows[start : at+1], from: start, affected: affected, judged: judged}
			bestScore = score
		}
	}
	best.period = period{best.rows[0].Arrival, best.rows[len(best.rows)-1].Arrival}
	return best
}

// afterLag delays the time at which an episode cleared by how long a request with the symptom takes to end. Such a request is
// not in the data until it ends, while quicker ones that came after it are, and those alone would clear a fault that lasts. The
// delay is capped, so that one odd request cannot make it long.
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
		if stopped := s.stoppedBefore(at); stopped != never {
			return stopped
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
	return stoppedAt(s.run, s.rows)
}

// stoppedBefore returns when the rows' replica counted as stopped, if it did so between the row at an index and the one before.
// Otherwise it returns never.
func (s search) stoppedBefore(at int) int64 {
	if arrival := s.rows[at].Arrival; arrival-s.rows[at-1].Arrival > maxSettle {
		if stopped := stoppedAt(s.run, s.rows[:at]); stopped < arrival {
			return stopped
		}
	}
	return never
}

// eachAffected visits the requests of some episodes that show the symptom.
func eachAffected(all []episode, shows test, visit func(*request)) {
	for _, e := range all {
		for _, row := range e.rows {
			if shows.holds(row) {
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
