package serving

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// findQueueing looks for stretches in which most of 30 consecutive requests of
// a replica waited longer than they were served. The cost is the time that
// those requests waited. Without queue times it finds nothing.
func findQueueing(t *requests.Table, stations []station, r *Report) finding.Diagnosis {
	var all []queueEpisode
	decode := typicalDecode(r)
	for i, s := range stations {
		for _, e := range (search{run: t.Requests, rows: s.served, shows: waitedOn(s, decode), by: mostOfThirty}).episodes() {
			all = append(all, queueEpisode{e, i})
		}
	}
	var d finding.Diagnosis
	for _, f := range faultsOf(all) {
		d.Findings = append(d.Findings, queueingFinding(t, stations, f, decode))
	}
	return d
}

// queueEpisode is an episode on the station with that index.
type queueEpisode struct {
	episode
	station int
}

// serviceOf is the time that a request was served. A prefill leg is over in a
// moment, so a typical decode is added, and its wait is set against a whole request's service.
func serviceOf(row *request, role requests.Role, decode float32) float32 {
	if role == requests.Prefill {
		return row.E2E - row.Queue + decode
	}
	return row.E2E - row.Queue
}

func waitedOn(s station, decode float32) test {
	return func(row *request) (shows, known bool) {
		served := serviceOf(row, s.role, decode)
		return row.Queue > served, row.Queue+served >= 0
	}
}

func queueingFinding(t *requests.Table, stations []station, overload *fault[queueEpisode], decode float32) finding.Finding {
	var queue, service stats.Sample
	var indexes []int
	for _, e := range overload.sightings {
		s := stations[e.station]
		indexes = append(indexes, e.station)
		eachAffected([]episode{e.episode}, waitedOn(s, decode), func(row *request) {
			queue.Add(float64(row.Queue))
			service.Add(float64(max(serviceOf(row, s.role, decode), 0)))
		})
	}
	slices.Sort(indexes)
	var queueing []station
	for _, i := range slices.Compact(indexes) {
		queueing = append(queueing, stations[i])
	}

	periods, waits := overload.periods, queue.Dist()
	f := overload.finding(finding.Queueing, t.Requests)
	f.CostSeconds = tidy(queue.Sum())
	where := ""
	if len(queueing) > 1 {
		where = " on " + words.Count(len(queueing), "replica")
	} else if queueing[0].name != "" {
		f.Replica = queueing[0].name
		where = " on " + f.Replica
	}
	f.Summary = fmt.Sprintf("%s%s waited longer than they were served, %s: %s of waiting in all.",
		words.Count(queue.Count(), "request"), where, when(periods), words.Seconds(f.CostSeconds))
	f.Evidence = append([]string{fmt.Sprintf("They queued for a median of %s, and at most %s, and were then served in %s.",
		words.Seconds(waits.P50), words.Seconds(waits.Max), words.Seconds(median(&service)))}, longestOf(periods)...)
	f.Evidence = append(f.Evidence, arrivalRates(queueing, periods)...)

	var names []string
	for _, s := range queueing {
		if s.name != "" {
			names = append(names, s.name)
		}
	}
	if len(names) > 1 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The replicas were %s.", words.List(names)))
	}
	f.Advice = queueingAdvice(queueing, countServing(stations, queueing[0].role, overload.extent()))
	return f
}

// typicalDecode is the time from the first token to the last on the busiest decode replica.
func typicalDecode(r *Report) float32 {
	var seconds float64
	var maxRequests int64
	for _, replica := range r.Replicas {
		if replica.Role == requests.Decode.String() && replica.E2E != nil && replica.TTFT != nil && replica.Requests > maxRequests {
			seconds, maxRequests = max(replica.E2E.P50-replica.TTFT.P50, 0), replica.Requests
		}
	}
	return float32(seconds)
}

// arrivalRates says whether more requests came than at other times, which tells a burst from a slowdown.
func arrivalRates(queueing []station, periods []period) []string {
	var inside, outside, insideSeconds float64
	life := period{queueing[0].served[0].Arrival, 0}
	for _, s := range queueing {
		outside += float64(len(s.served))
		life = period{min(life.first, s.served[0].Arrival), max(life.last, s.served[len(s.served)-1].Arrival)}
		for _, p := range periods {
			inside += float64(len(during(s.served, p)))
		}
	}
	for _, p := range periods {
		insideSeconds += float64(p.last-p.first) / 1e9
	}
	outside -= inside
	outsideSeconds := float64(life.last-life.first)/1e9 - insideSeconds
	if insideSeconds <= 0 || outsideSeconds <= 0 || outside < float64(mostOfThirty.of) {
		return nil
	}
	return []string{fmt.Sprintf("Requests arrived there at %s a second then, and %s at other times.",
		Rate(inside/insideSeconds), Rate(outside/outsideSeconds))}
}

// Rate writes a number of requests or tokens a second: "0.25", "7.3", "1,200".
func Rate(perSecond float64) string {
	if perSecond < 9.95 {
		return fmt.Sprintf("%.2g", perSecond)
	}
	return words.Number(int64(perSecond + 0.5))
}

// queueingAdvice is told how many replicas served meanwhile, in the role of the first that queued.
func queueingAdvice(queueing []station, peers int) string {
	role := queueing[0].role
	inRole := func(s station) bool { return s.role == role }
	switch {
	case slices.ContainsFunc(queueing, func(s station) bool { return !inRole(s) }):
	case len(queueing) < peers:
		return "Other replicas did not queue: route by load rather than in turn, and compare these replicas' batch and KV cache limits with the rest."
	case role != requests.Whole:
		return fmt.Sprintf("Only the %s servers queued: add one, or move one over from the other role.", role)
	}
	return "More came than could be served: add replicas, raise the batch or KV cache limit if memory allows, or turn excess requests away early."
}
