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

// Wald's test tells a rate that goes on from one that has fallen. These two rates are multiples of a search's minSteadyShare.
// They balance at 0.8 of it, so that a rate which is high enough to open a finding cannot also close it.
const (
	lastingFactor = 1.2
	fallenFactor  = 0.5
)

const (
	// denseShare is twice the share that the rule asks for, and far above any rate that meets the rule only now and then.
	denseShare = 0.2
	// An episode is a steady rate, and not the edge of an outage, if it has minSteadyRequests outside its outages.
	minSteadyRequests = 300
	// In a run of minWithoutPast requests, the share alone proves a steady rate, with no lower rate before it. In fewer, 4%
	// often looks like 5%.
	minWithoutPast = 3000
)

// severe reports whether an episode is too dense to come from a steady rate near the rule's. Such an episode is not followed,
// and keeps its own time of clearing.
func (s search) severe(e episode) bool {
	expected := lastingFactor * s.minSteadyShare * float64(e.judged)
	return aboveRule(e, 1) || e.share() >= denseShare && incident.BeyondChance(float64(e.affected), expected, 1)
}

// aboveRule reports whether an episode proves a rate above the rule's, in so many tries.
func aboveRule(e episode, tries float64) bool {
	return incident.BeyondChance(float64(e.affected), float64(e.judged*tenInAHundred.atLeast)/float64(tenInAHundred.of), tries)
}

// outagesIn returns the densest part of an episode, if that is an outage.
// The episode's own ends will not do, since a steady rate on either side stretches them.
func (s search) outagesIn(e episode, total float64) []episode {
	// trim keeps the part in which at least half of the rule's share fails. Here that is half the episode's own share, and at
	// least 15%.
	dense := s
	dense.by = rule{max(30, int(100*e.share())), 100}
	outage := dense.trim(e.from, e.end())
	// Within a high steady rate, it must stand out from that.
	if rest := e.judged - outage.judged; rest >= minSteadyRequests {
		around := float64(e.affected-outage.affected) / float64(rest)
		dense.by.atLeast = max(dense.by.atLeast, int(100*min(3*around, 1)))
		outage = dense.trim(e.from, e.end())
		if !incident.BeyondChance(float64(outage.affected), around*float64(outage.judged), total) {
			return nil
		}
	}
	if !aboveRule(outage, total) {
		return nil
	}
	outage.cleared = s.afterLag(outage, s.clearedAt(outage))
	return []episode{outage}
}

// steadyEpisodes returns the stretches in which at least minSteadyShare of the requests went on failing, in order.
// The episodes are in order, and places and total are as for burstsOf.
func (s search) steadyEpisodes(all []episode, places []int, total float64) (steady []episode) {
	outages := slices.DeleteFunc(slices.Clone(all), func(e episode) bool { return !s.severe(e) })
	// What is already explained is no part of the rate near a later episode.
	explained := slices.Clone(outages)
	followedTo := 0
	for _, first := range all {
		if first.from < followedTo || s.severe(first) {
			continue
		}
		// An episode that was once proved is kept. Otherwise a lower rate later would remove a finding from the past.
		proved := false
		e, affected, judged := s.follow(first, outages, func(e episode, affected, judged int) {
			proved = proved || s.provedByThen(e, failureCount{float64(affected), float64(judged)}, places, explained, total)
		})
		followedTo = e.end()
		e.steady = judged >= minSteadyRequests
		if !proved && float64(affected) < s.minSteadyShare*float64(judged) {
			continue
		}
		usual := shareNear(e, places, len(s.rows), []episode{e})
		if proved || incident.BeyondChance(float64(affected), usual*float64(judged), total) ||
			shareNear(e, places, len(s.rows), explained) >= s.minSteadyShare {
			from := sort.Search(len(explained), func(i int) bool { return explained[i].from >= e.from })
			to := sort.Search(len(explained), func(i int) bool { return explained[i].from >= e.end() })
			steady = append(steady, e)
			explained = slices.Replace(explained, from, to, e)
		}
	}
	return steady
}

// provedByThen reports whether an episode was a finding beyond doubt by the requests up to its end alone.
// The verdict is never taken back, so it allows for a past that had few failures by luck.
func (s search) provedByThen(e episode, own failureCount, places []int, explained []episode, total float64) bool {
	if own.failed < s.minSteadyShare*own.served {
		return false
	}
	before := float64(min(e.from, nearbyRequests))
	past := failureCount{before * shareNear(e, places, e.end(), []episode{e}), before}
	tries := total * float64(sort.SearchInts(places, e.end())) / float64(len(places))
	return own.exceeds(past, tries) || e.end() >= minWithoutPast && shareNear(e, places, e.end(), explained) >= s.minSteadyShare
}

// follow extends an episode to the last failure before the rate fell, and sets when that was shown.
// Outages on the way say nothing of the steady rate, so it also returns the episode's counts without them.
// It calls grown with the same each time that the episode grows.
func (s search) follow(e episode, outages []episode, grown func(e episode, affected, judged int)) (_ episode, affected, judged int) {
	lastingShare := lastingFactor * s.minSteadyShare
	fallenShare := fallenFactor * s.minSteadyShare
	ifFailed := math.Log(fallenShare / lastingShare)
	ifNot := math.Log((1 - fallenShare) / (1 - lastingShare))
	e.cleared = stoppedAt(s.run, s.rows)
	affected, judged = e.affected, e.judged
	// These are of the requests since the episode's end so far.
	odds, failed, seen, failedInOutages := 0.0, 0, 0, 0
	healthy := 0.0
	lastFailure := e.last
	for at := e.end(); at < len(s.rows); at++ {
		if stopped := s.stoppedBefore(at); stopped != never {
			e.cleared = stopped
			break
		}
		for len(outages) > 0 && outages[0].from < at {
			outages = outages[1:]
		}
		if len(outages) > 0 && outages[0].from == at {
			failedInOutages += outages[0].affected
			at = outages[0].end() - 1
			continue
		}
		row := s.rows[at]
		seen++
		if shows, _ := s.shows(row); shows {
			odds += ifFailed
			failed++
			healthy = 0
			lastFailure = row.Arrival
		} else {
			odds += ifNot
			healthy++
		}
		// A long time without any failure ends it sooner, by the rule that cuts episodes apart.
		paused := row.Arrival-lastFailure >= incident.MinGap && -healthy*math.Log1p(-lastingShare) >= incident.ClearOdds
		if paused || odds >= incident.ClearOdds {
			e.cleared = row.Arrival
			break
		}
		if odds <= 0 {
			e.rows = s.rows[e.from : at+1]
			e.last = row.Arrival
			e.affected += failed + failedInOutages
			e.judged = len(e.rows)
			affected += failed
			judged += seen
			odds, failed, seen, failedInOutages = 0, 0, 0, 0
			grown(e, affected, judged)
		}
	}
	e.cleared = s.afterLag(e, e.cleared)
	return e, affected, judged
}
