package serving

import (
	"math"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/analysis/incident"
)

// A steady failure rate of 6% meets the rule of 10 in 100 only now and then. Each such episode
// overstates the rate, and the ordinary requests after it would pass for a recovery. So this file
// follows the failures from one of them until the rate has really fallen, and makes that one episode.

// Wald's test tells a rate that goes on from one that has fallen. They balance at 4%, which is
// below steadyShare, so that a rate which is high enough to open a finding cannot also close it.
const (
	lastingShare = 0.06
	fallenShare  = 0.025
)

// severe reports whether an episode proves a rate above the rule's. It then says by itself when it cleared.
func severe(e episode) bool {
	return incident.BeyondChance(float64(e.affected), float64(e.judged*tenInAHundred.atLeast)/float64(tenInAHundred.of), 1)
}

// steadyEpisodes returns the stretches in which at least steadyShare of the requests went on failing, in order.
// The episodes are in order, and places and total are as for burstsOf.
func (s search) steadyEpisodes(all []episode, places []int, total float64) (steady []episode) {
	outages := slices.DeleteFunc(slices.Clone(all), func(e episode) bool { return !severe(e) })
	// What is already explained is no part of the rate near a later episode.
	explained, followedTo := slices.Clone(outages), 0
	for _, first := range all {
		if first.from < followedTo || severe(first) {
			continue
		}
		e, affected, judged := s.follow(first, outages)
		followedTo = e.end()
		if float64(affected) < steadyShare*float64(judged) {
			continue
		}
		usual := shareNear(e, places, len(s.rows), []episode{e})
		if incident.BeyondChance(float64(affected), usual*float64(judged), total) || shareNear(e, places, len(s.rows), explained) >= steadyShare {
			from := sort.Search(len(explained), func(i int) bool { return explained[i].from >= e.from })
			to := sort.Search(len(explained), func(i int) bool { return explained[i].from >= e.end() })
			steady, explained = append(steady, e), slices.Replace(explained, from, to, e)
		}
	}
	return steady
}

// follow extends an episode to the last failure before the rate fell, and sets when that was shown.
// Outages on the way say nothing of the steady rate, so it also returns the episode's counts without them.
func (s search) follow(e episode, outages []episode) (_ episode, affected, judged int) {
	ifFailed, ifNot := math.Log(fallenShare/lastingShare), math.Log((1-fallenShare)/(1-lastingShare))
	e.cleared = goneAt(s.run, s.rows)
	affected, judged = e.affected, e.judged
	// These are of the requests since the episode's end so far.
	odds, failed, seen, failedInOutages := 0.0, 0, 0, 0
	for at := e.end(); at < len(s.rows); at++ {
		if gone := s.goneBefore(at); gone != never {
			e.cleared = gone
			break
		}
		for len(outages) > 0 && outages[0].from < at {
			outages = outages[1:]
		}
		if len(outages) > 0 && outages[0].from == at {
			failedInOutages, at = failedInOutages+outages[0].affected, outages[0].end()-1
			continue
		}
		row := s.rows[at]
		seen++
		if shows, _ := s.shows(row); shows {
			odds, failed = odds+ifFailed, failed+1
		} else {
			odds += ifNot
		}
		if odds >= incident.ClearOdds {
			e.cleared = row.Arrival
			break
		}
		if odds <= 0 {
			e.rows, e.last = s.rows[e.from:at+1], row.Arrival
			e.affected, e.judged = e.affected+failed+failedInOutages, len(e.rows)
			affected, judged = affected+failed, judged+seen
			odds, failed, seen, failedInOutages = 0, 0, 0, 0
		}
	}
	if e.cleared != never {
		e.cleared += s.lag(e)
	}
	return e, affected, judged
}
