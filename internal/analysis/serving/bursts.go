package serving

import (
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/analysis/incident"
)

// burstsOf finds the episodes of a symptom, less those that its rate nearby would give by chance. places has the indexes of the
// rows that show it. inRun counts them in the whole run, on any replica, and is the number of tries that chance had.
//
// It reads only the rows around the places, so that many causes of failure take no longer than one.
func burstsOf(s search, places []int, inRun int64) []episode {
	var found []episode
	from, to := 0, 0
	for i := s.by.atLeast - 1; i < len(places); i++ {
		first, last := places[i+1-s.by.atLeast], places[i]
		if last-first >= s.by.of {
			continue
		}
		if start := max(last+1-s.by.of, 0); start >= to {
			if to > 0 {
				found = append(found, s.episodesIn(from, to)...)
			}
			from = start
		}
		to = min(first+s.by.of, len(s.rows))
	}
	if to > 0 {
		found = append(found, s.episodesIn(from, to)...)
	}

	total := float64(max(int64(len(places)), inRun))
	var sudden, doubtful []episode
	for _, e := range found {
		usual := shareNear(e, places, len(s.rows), found)
		if incident.BeyondChance(float64(e.affected), usual*float64(e.judged), total) {
			sudden = append(sudden, e)
		} else {
			doubtful = append(doubtful, e)
		}
	}
	common := slices.DeleteFunc(doubtful, func(e episode) bool { return shareNear(e, places, len(s.rows), sudden) < s.minSteadyShare })
	steady := s.steadyEpisodes(found, places, total)
	var apart []episode
	for _, e := range append(sudden, common...) {
		e.outages = s.outagesIn(e, total)
		i := sort.Search(len(steady), func(i int) bool { return steady[i].end() > e.from })
		if i < len(steady) && steady[i].from <= e.from {
			steady[i].outages = append(steady[i].outages, e.outages...)
		} else {
			apart = append(apart, e)
		}
	}
	return append(apart, steady...)
}

// shareNear returns the share of failures around an episode, leaving some episodes out.
// If the rate changed there, it is that of the worse side.
func shareNear(e episode, places []int, rows int, without []episode) float64 {
	share := func(from, to int) float64 {
		failed, judged := sort.SearchInts(places, to)-sort.SearchInts(places, from), to-from
		next := sort.Search(len(without), func(i int) bool { return without[i].end() > from })
		for ; next < len(without) && without[next].from < to; next++ {
			start := max(without[next].from, from)
			end := min(without[next].end(), to)
			failed = failed - sort.SearchInts(places, end) + sort.SearchInts(places, start)
			judged = judged - end + start
		}
		// Where next to nothing is left, the share is taken to be low.
		return float64(max(failed, 1)) / float64(max(judged, min(rows, tenInAHundred.of)))
	}
	end := e.end()
	worst := share(max(e.from-nearbyRequests, 0), min(end+nearbyRequests, rows))
	if e.from >= nearbyRequests {
		worst = max(worst, share(e.from-nearbyRequests, e.from))
	}
	if end+nearbyRequests <= rows {
		worst = max(worst, share(end, end+nearbyRequests))
	}
	return worst
}
