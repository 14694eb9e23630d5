package serving

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

var tenInAHundred = rule{10, 100}

const (
	// A replica is named if it has minReplicaShare of a cause's failures, so that a few failures elsewhere do not clear it.
	minReplicaShare = 0.9
	// A share of failures from minSteadyFailures up is a finding, however evenly they are spread.
	minSteadyFailures = 0.05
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
		// Failures that name no replica all fall to the unnamed station, which has no successes to set them against.
		if s.name != "" {
			fleet = append(fleet, stationFailures{s, failuresIn(s.served)})
		}
	}
	burstsIn := func(rows []*request, cause requests.Label, places []int) []episode {
		s := search{
			run: t.Requests, rows: rows, shows: failedWith(cause), by: tenInAHundred,
			slowestFailure: t.SlowestFailure[cause], minSteadyShare: minSteadyFailures,
		}
		return burstsOf(s, places, c.errors[cause])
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
			chosen, others := chooseEpisodes(both.sightings, failedWith(cause))
			faults := append(faultsOf(chosen), faultsOf(others)...)
			for _, outage := range faultsOf(hiddenOutages(both.sightings, faults)) {
				faults = append(faults, faultsOf(chooseForOutage(outage.sightings, failedWith(cause)))...)
			}
			for _, f := range faults {
				d.Findings = append(d.Findings, errorsFinding(t, fleet, cause, f, failures[cause]))
			}
		}
	}
	return d
}

// chooseForOutage chooses between the run's and the replicas' episodes of an outage within a steady rate. Unlike chooseEpisodes,
// it does not ask that one replica have nearly all the run's failures, since the others go on failing too.
func chooseForOutage(bursts []burst, failed test) []episode {
	ofRun, ofReplicas := splitBursts(bursts)
	if _, alone := mainReplica(ofReplicas, failed); patchy(ofRun, ofReplicas) || alone && !patchy(ofReplicas, ofRun) {
		return ofReplicas
	}
	return ofRun
}

// hiddenOutages returns the outages that lie within a fault of a steady rate, and within no other fault. They need findings of
// their own, since the steady fault's times do not show them.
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

// chooseEpisodes chooses the episodes that describe one fault. They are the run's, unless those are patchy or nearly all one
// replica's. In that last case the other replicas' episodes are returned too, so that a replica which always fails does not hide
// another's outage.
func chooseEpisodes(bursts []burst, failed test) (chosen, others []episode) {
	ofRun, ofReplicas := splitBursts(bursts)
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
	// A replica that goes on failing extends the run's fault. If most of its requests fail, it gets a fault of its own.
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
	byReplica := map[requests.Label]int{}
	total := 0
	eachAffected(all, failed, func(row *request) {
		total++
		byReplica[row.Replica]++
		if byReplica[row.Replica] > byReplica[main] {
			main = row.Replica
		}
	})
	return main, total > 0 && float64(byReplica[main]) >= minReplicaShare*float64(total)
}

const (
	adviceOnServerErrors = "Read the callers' and the servers' logs from that time. " +
		"If it is a rate limit or a timeout, lower the load or raise the limit."
	adviceOnClientErrors = "The server refused the requests as they were written, so mend the client that sent them. " +
		"Its error says why: often the prompt and the limit on new tokens are longer than the model's context, or a key or a model's name is wrong."
)

func errorsFinding(t *requests.Table, fleet fleetFailures, cause requests.Label, outage *fault[episode], total int64) finding.Finding {
	f := outage.finding(finding.Errors, t.Requests)
	affected, judged := 0, 0
	for _, e := range outage.sightings {
		affected += e.affected
		judged += e.judged
	}
	where := ""
	f.Cause = finding.CauseServer
	f.Advice = adviceOnServerErrors
	if int(cause) < len(t.ClientErrors) && t.ClientErrors[cause] {
		f.Cause = finding.CauseClient
		f.Advice = adviceOnClientErrors
	} else if replica, alone := mainReplica(outage.sightings, failedWith(cause)); alone && t.Replicas[replica].Name != "" {
		where = " to one replica"
		// Each failure of the run is a place at which a burst could have begun, on whichever replica.
		if name := t.Replicas[replica].Name; fleet.standsOut(name, cause, outage.periods, float64(total)) {
			f.Replica = name
			where = " to " + name
			f.Advice = fmt.Sprintf("Read the log of %s from that time. If it is a rate limit or a timeout, send it less; if not, "+
				"take it out of rotation.", name)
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
