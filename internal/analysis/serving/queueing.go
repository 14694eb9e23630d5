package serving

import (
	"fmt"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// findQueueing looks for stretches in which most of 30 consecutive requests of
// a replica waited longer than they were served. The cost is the time that
// those requests waited. Without queue times it finds nothing.
func findQueueing(stations []station, r *Report) finding.Diagnosis {
	var all []episode
	var queueing []station
	var queue, service stats.Sample
	for _, s := range stations {
		// A prefill leg is over in a moment, so its wait is set against a whole request's service.
		var decode float32
		if s.role == requests.Prefill {
			decode = typicalDecode(r)
		}
		waited := func(row *request) (shows, known bool) {
			served := row.E2E - row.Queue + decode
			return row.Queue > served, row.Queue+served >= 0
		}
		found := episodes(s.served, waited, mostOfThirty)
		if len(found) == 0 {
			continue
		}
		all, queueing = append(all, found...), append(queueing, s)
		eachAffected(found, waited, func(row *request) {
			queue.Add(float64(row.Queue))
			service.Add(float64(max(row.E2E-row.Queue+decode, 0)))
		})
	}
	if len(all) == 0 {
		return finding.Diagnosis{}
	}

	periods, waits := periodsOf(all), queue.Dist()
	f := finding.Finding{Kind: finding.Queueing, Window: windowOf(periods), CostSeconds: tidy(queue.Sum())}
	where := ""
	if len(queueing) > 1 {
		where = " on " + words.Count(len(queueing), "replica")
	} else if f.Replica = queueing[0].name; f.Replica != "" {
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
	f.Advice = queueingAdvice(queueing, stations)
	return finding.Diagnosis{Findings: []finding.Finding{f}}
}

// typicalDecode is the time from the first token to the last on the busiest decode replica.
func typicalDecode(r *Report) float32 {
	var seconds float64
	var most int64
	for _, replica := range r.Replicas {
		if replica.Role == requests.Decode.String() && replica.E2E != nil && replica.TTFT != nil && replica.Requests > most {
			seconds, most = max(replica.E2E.P50-replica.TTFT.P50, 0), replica.Requests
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
			from := sort.Search(len(s.served), func(i int) bool { return s.served[i].Arrival >= p.first })
			to := sort.Search(len(s.served), func(i int) bool { return s.served[i].Arrival > p.last })
			inside += float64(to - from)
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

func queueingAdvice(queueing, stations []station) string {
	role := queueing[0].role
	inRole := func(s station) bool { return s.role == role }
	peers := len(slices.DeleteFunc(slices.Clone(stations), func(s station) bool { return !inRole(s) }))
	switch {
	case slices.ContainsFunc(queueing, func(s station) bool { return !inRole(s) }):
	case len(queueing) < peers:
		return "Other replicas did not queue: route by load rather than in turn, and compare these replicas' batch and KV cache limits with the rest."
	case role != requests.Whole:
		return fmt.Sprintf("Only the %s servers queued: add one, or move one over from the other role.", role)
	}
	return "More came than could be served: add replicas, raise the batch or KV cache limit if memory allows, or turn excess requests away early."
}
