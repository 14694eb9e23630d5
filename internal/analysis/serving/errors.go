package serving

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

var tenInAHundred = rule{10, 100}

const (
	// mostCauses bounds the search, which reads every request for each cause.
	mostCauses = 8
	// nearlyAll of a cause's failures on one replica name it: a few strays do not clear it.
	nearlyAll = 0.9
	// steadyShare of failures is a finding however evenly it is spread.
	steadyShare = 0.05
	// byChance is how often a steady trickle of failures may be taken for a burst, in a run of any length.
	byChance = 0.01
)

// findErrors gives a finding for each cause with which 10 of 100 consecutive
// requests failed, in the run or on one replica.
func findErrors(t *requests.Table, stations []station, c *counts) finding.Diagnosis {
	// A replica's failure that a gateway retried elsewhere is in no request.
	failures := slices.Clone(c.errors)
	onStation := make([]map[requests.Label]int, len(stations))
	for i := 0; i < len(stations) && len(t.Errors) > 1; i++ {
		onStation[i] = map[requests.Label]int{}
		for _, row := range stations[i].served {
			if row.Error != 0 {
				onStation[i][row.Error]++
			}
		}
		for cause, n := range onStation[i] {
			failures[cause] = max(failures[cause], int64(n))
		}
	}
	var d finding.Diagnosis
	for rank, cause := range commonest(failures, t.Errors) {
		if rank == mostCauses || failures[cause] < int64(tenInAHundred.atLeast) {
			break
		}
		if cause == requests.Overflow {
			continue
		}
		failed := func(row *request) (shows, known bool) { return row.Error == cause, true }
		var ofReplicas []episode
		for i, s := range stations {
			// Failures that name no replica are gathered in one that has no successes to set them against.
			if s.name != "" {
				ofReplicas = append(ofReplicas, bursts(s.served, failed, int64(onStation[i][cause]))...)
			}
		}
		all := bursts(t.Requests, failed, c.errors[cause])
		if main, alone := mainReplica(all, failed); len(all) == 0 {
			all = ofReplicas
		} else if own := slices.DeleteFunc(ofReplicas, func(e episode) bool { return e.rows[0].Replica != main }); alone && len(own) > 0 {
			all = own
		}
		if len(all) > 0 {
			d.Findings = append(d.Findings, errorsFinding(t, cause, all, failed, failures[cause]))
		}
	}
	return d
}

// bursts finds the episodes of a cause, less those that its rate at other times would give by chance.
func bursts(rows []*request, failed test, failures int64) []episode {
	if failures < int64(tenInAHundred.atLeast) {
		return nil
	}
	by := rule{tenInAHundred.atLeast, min(tenInAHundred.of, len(rows))}
	found := episodes(rows, failed, by)
	if float64(failures) >= steadyShare*float64(len(rows)) {
		return found
	}
	rest, others := float64(failures), float64(len(rows))
	for _, e := range found {
		rest, others = rest-float64(e.affected), others-float64(e.judged)
	}
	rate := max(rest, 1) / max(others, 1)
	return slices.DeleteFunc(found, func(e episode) bool {
		// Chernoff's bound on so many failures, times the places where they could have begun.
		n, expected := float64(e.affected), rate*float64(e.judged)
		return n <= expected || math.Log(float64(failures))+n-expected-n*math.Log(n/expected) > math.Log(byChance/float64(by.atLeast))
	})
}

// mainReplica returns the replica with the most failures, and whether it had nearly all.
func mainReplica(all []episode, failed test) (main requests.Label, alone bool) {
	byReplica, total := map[requests.Label]int{}, 0
	eachAffected(all, failed, func(row *request) {
		total++
		if byReplica[row.Replica]++; byReplica[row.Replica] > byReplica[main] {
			main = row.Replica
		}
	})
	return main, total > 0 && float64(byReplica[main]) >= nearlyAll*float64(total)
}

func errorsFinding(t *requests.Table, cause requests.Label, all []episode, failed test, total int64) finding.Finding {
	periods := periodsOf(all)
	f := finding.Finding{Kind: finding.Errors, Window: windowOf(periods)}
	affected, judged := 0, 0
	for _, e := range all {
		affected, judged = affected+e.affected, judged+e.judged
	}
	where := ""
	f.Advice = "Read the callers' and the servers' logs from that time. If it is a rate limit or a timeout, lower the load or raise the limit."
	if replica, alone := mainReplica(all, failed); alone && t.Replicas[replica].Name != "" {
		f.Replica = t.Replicas[replica].Name
		where = " to " + f.Replica
		f.Advice = fmt.Sprintf("Read the log of %s from that time. If it is a rate limit or a timeout, send it less; if not, take it out of rotation.", f.Replica)
	}
	f.Summary = fmt.Sprintf("%s of %s%s failed with %q, %s.", words.Number(affected), words.Count(judged, "request"), where, t.Errors[cause], when(periods))
	others := "none"
	if total > int64(affected) {
		others = words.Number(total - int64(affected))
	}
	f.Evidence = append([]string{fmt.Sprintf("That is %s of the requests then; %s failed so at other times.",
		words.Percent(float64(affected)/float64(judged)), others)}, longestOf(periods)...)
	if example := exampleOfCause(t, cause); example != nil && cmp.Or(example.TraceID, example.RequestID) != "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("To see one: steplens show %s", cmp.Or(example.TraceID, example.RequestID)))
	}
	return f
}
