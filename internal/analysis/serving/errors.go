package serving

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

var tenInAHundred = rule{10, 100}

const (
	// nearlyAll of a cause's failures on one replica name it: a few strays do not clear it.
	nearlyAll = 0.9
	// steadyShare of failures is a finding however evenly it is spread.
	steadyShare = 0.05
)

// findErrors gives a finding for each time that 10 of 100 consecutive requests
// failed with one cause, in the run or on one replica.
func findErrors(t *requests.Table, stations []station, c *counts) finding.Diagnosis {
	if len(t.Errors) < 2 {
		return finding.Diagnosis{}
	}
	// A replica's failure that a gateway retried elsewhere is in no request.
	onReplicas := make([]int64, len(t.Errors))
	bursts := map[requests.Label][]burst{}
	var fleet fleetFailures
	for _, s := range stations {
		// Failures that name no replica are gathered in one that has no successes to set them against.
		if s.name != "" {
			fleet = append(fleet, stationFailures{s, failuresIn(s.served)})
		}
	}
	burstsIn := func(rows []*request, cause requests.Label, places []int) []episode {
		return burstsOf(search{t.Requests, rows, failedWith(cause), tenInAHundred, t.SlowestFailure[cause], steadyShare}, places, c.errors[cause])
	}
	for cause, places := range failuresIn(t.Requests) {
		for _, e := range burstsIn(t.Requests, cause, places) {
			bursts[cause] = append(bursts[cause], burst{e, false})
		}
	}
	for _, s := range fleet {
		for cause, places := range s.places {
			onReplicas[cause] += int64(len(places))
			for _, e := range burstsIn(s.served, cause, places) {
				if !fleet.sharesTrickle(s.name, cause, e, float64(max(c.errors[cause], int64(len(places))))) {
					bursts[cause] = append(bursts[cause], burst{e, true})
				}
			}
		}
	}
	failures := make([]int64, len(t.Errors))
	for cause := range bursts {
		failures[cause] = max(c.errors[cause], onReplicas[cause])
	}
	var d finding.Diagnosis
	for _, cause := range commonest(failures, t.Errors) {
		for _, both := range faultsOf(bursts[cause]) {
			chosen, others := narrowest(both.sightings, failedWith(cause))
			faults := append(faultsOf(chosen), faultsOf(others)...)
			for _, outage := range faultsOf(hiddenOutages(both.sightings, faults)) {
				faults = append(faults, faultsOf(viewOfOutage(outage.sightings, failedWith(cause)))...)
			}
			for _, f := range faults {
				d.Findings = append(d.Findings, errorsFinding(t, fleet, cause, f, failures[cause]))
			}
		}
	}
	return d
}

// viewOfOutage chooses between the run's and the replicas' views of an outage within a steady rate. Unlike
// narrowest, it does not ask one replica for nearly all the run's failures, since the others go on failing too.
func viewOfOutage(bursts []burst, failed test) []episode {
	ofRun, ofReplicas := viewsOf(bursts)
	if _, alone := mainReplica(ofReplicas, failed); patchy(ofRun, ofReplicas) || alone && !patchy(ofReplicas, ofRun) {
		return ofReplicas
	}
	return ofRun
}

// hiddenOutages returns the bursts' outages that only a fault of a steady rate tells of. Its times say nothing of theirs.
func hiddenOutages(bursts []burst, faults []*fault[episode]) (hidden []burst) {
	var steady, plain []period
	for _, f := range faults {
		if slices.ContainsFunc(f.sightings, func(e episode) bool { return e.steady }) {
			steady = append(steady, f.extent())
		} else {
			plain = append(plain, f.extent())
		}
	}
	for _, b := range bursts {
		for _, outage := range b.outages {
			if slices.ContainsFunc(steady, outage.overlaps) && !slices.ContainsFunc(plain, outage.overlaps) {
				hidden = append(hidden, burst{outage, b.ofReplica})
			}
		}
	}
	return hidden
}

func failedWith(cause requests.Label) test {
	return func(row *request) (shows, known bool) { return row.Error == cause, true }
}

// failuresIn returns the indexes of the rows that failed, by cause.
func failuresIn(rows []*request) map[requests.Label][]int {
	places := map[requests.Label][]int{}
	for at, row := range rows {
		if row.Error != 0 && row.Error != requests.Overflow {
			places[row.Error] = append(places[row.Error], at)
		}
	}
	return places
}

// burstsOf finds the episodes of a cause, less those that its rate nearby would give by chance.
// Chance has as many tries as the whole run has such failures, however many replicas share them.
// It reads only around the places of its failures, so that many causes take no longer than one.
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
			start, end := max(without[next].from, from), min(without[next].end(), to)
			failed, judged = failed-sort.SearchInts(places, end)+sort.SearchInts(places, start), judged-end+start
		}
		// Where next to nothing is left, the share is taken to be low.
		return float64(max(failed, 1)) / float64(max(judged, min(rows, tenInAHundred.of)))
	}
	end := e.end()
	worst := share(max(e.from-nearby, 0), min(end+nearby, rows))
	if e.from >= nearby {
		worst = max(worst, share(e.from-nearby, e.from))
	}
	if end+nearby <= rows {
		worst = max(worst, share(end, end+nearby))
	}
	return worst
}

// narrowest chooses between two views of one fault: the run's bursts, unless they are patchy or one replica's.
// Then it also returns the other replicas' bursts, so that one that always fails hides no other's outage.
func narrowest(bursts []burst, failed test) (chosen, others []episode) {
	ofRun, ofReplicas := viewsOf(bursts)
	if patchy(ofRun, ofReplicas) {
		return ofReplicas, nil
	}
	main, alone := mainReplica(ofRun, failed)
	for _, e := range ofReplicas {
		if e.rows[0].Replica == main {
			chosen = append(chosen, e)
		} else {
			others = append(others, e)
		}
	}
	if alone && len(chosen) > 0 {
		return chosen, others
	}
	// A replica that goes on failing carries the run's fault on. If it mostly fails, the fault is plainly its own.
	chosen, others = ofRun, nil
	for _, e := range outlasting(ofRun, ofReplicas, failed, tenInAHundred) {
		if e.share() >= 0.5 {
			others = append(others, e)
		} else {
			chosen = append(chosen, e)
		}
	}
	return chosen, others
}

// mainReplica returns the replica with the most failures, and whether it had nearly all.
func mainReplica(all []episode, failed test) (main requests.Label, alone bool) {
	byReplica, total := map[requests.Label]int{}, 0
	eachAffected(all, failed, func(row *request) {
		total++
		byReplica[row.Replica]++
		if byReplica[row.Replica] > byReplica[main] {
			main = row.Replica
		}
	})
	return main, total > 0 && float64(byReplica[main]) >= nearlyAll*float64(total)
}

const (
	adviceOnServerErrors = "Read the callers' and the servers' logs from that time. If it is a rate limit or a timeout, lower the load or raise the limit."
	adviceOnClientErrors = "The server refused the requests as they were written, so mend the client that sent them. " +
		"Its error says why: often the prompt and the limit on new tokens are longer than the model's context, or a key or a model's name is wrong."
)

func errorsFinding(t *requests.Table, fleet fleetFailures, cause requests.Label, outage *fault[episode], total int64) finding.Finding {
	f := outage.finding(finding.Errors, t.Requests)
	affected, judged := 0, 0
	for _, e := range outage.sightings {
		affected, judged = affected+e.affected, judged+e.judged
	}
	where := ""
	f.Cause, f.Advice = finding.CauseServer, adviceOnServerErrors
	if int(cause) < len(t.ClientErrors) && t.ClientErrors[cause] {
		f.Cause, f.Advice = finding.CauseClient, adviceOnClientErrors
	} else if replica, alone := mainReplica(outage.sightings, failedWith(cause)); alone && t.Replicas[replica].Name != "" {
		where = " to one replica"
		// Each failure of the run is a place at which a burst could have begun, on whichever replica.
		if name := t.Replicas[replica].Name; fleet.standsOut(name, cause, outage.periods, float64(total)) {
			f.Replica, where = name, " to "+name
			f.Advice = fmt.Sprintf("Read the log of %s from that time. If it is a rate limit or a timeout, send it less; if not, take it out of rotation.", name)
		}
	}
	f.Summary = fmt.Sprintf("%s of %s%s failed with %q, %s.",
		words.Number(affected), words.Count(judged, "request"), where, t.Errors[cause], when(outage.periods))
	others := "none"
	if total > int64(affected) {
		others = words.Number(total - int64(affected))
	}
	f.Evidence = append([]string{fmt.Sprintf("That is %s of the requests then; %s failed so at other times.",
		words.Percent(float64(affected)/float64(judged)), others)}, longestOf(outage.periods)...)
	if row := earliestFailure(t, cause); row != nil {
		which := "one"
		if !within([]period{outage.extent()}, row.Arrival) {
			which = "one from another time"
		}
		if id := cmp.Or(t.IDs[row].Trace, t.IDs[row].Request); id != "" {
			f.Evidence = append(f.Evidence, fmt.Sprintf("To see %s: steplens show %s", which, id))
		}
	}
	return f
}
