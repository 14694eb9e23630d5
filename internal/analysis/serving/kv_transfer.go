package serving

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// largeShare of the time to first token is more than a working link takes, which is about a tenth.
const largeShare = 0.3

// findSlowTransfer looks for stretches in which the KV transfer took a large
// share of the time to first token in most of 30 consecutive requests, of the
// run or of one decode replica. The cost is the time of those transfers beyond
// the share that they usually take.
//
// A decode leg that could not be joined lacks its prefill, which would make
// any transfer look large. It is given the prefill servers' median time, and is
// not judged if they did not export.
func findSlowTransfer(t *requests.Table, stations []station, r *Report) finding.Diagnosis {
	if r.KVTransfer == nil {
		return finding.Diagnosis{}
	}
	var j transferJudge
	j.prefill, j.prefillKnown = typicalPrefill(r)
	var all []burst
	for _, e := range (search{run: t.Requests, rows: t.Requests, shows: j.large, by: majorityOfThirty}).episodes() {
		all = append(all, burst{e, false})
	}
	byReplica := make([][]*request, len(t.Replicas))
	for _, row := range t.Requests {
		if requests.Known(row.KVTransfer) {
			byReplica[row.Replica] = append(byReplica[row.Replica], row)
		}
	}
	for _, rows := range byReplica {
		for _, e := range (search{run: t.Requests, rows: rows, shows: j.large, by: majorityOfThirty}).episodes() {
			all = append(all, burst{e, true})
		}
	}

	var d finding.Diagnosis
	for _, both := range faultsOf(all) {
		chosen, ofReplicas := splitBursts(both.sightings)
		oneLink := len(ofReplicas) > 0 &&
			!slices.ContainsFunc(ofReplicas, func(e episode) bool { return e.rows[0].Replica != ofReplicas[0].rows[0].Replica })
		if oneLink || patchy(chosen, ofReplicas) {
			chosen = ofReplicas
		} else {
			chosen = append(chosen, outlasting(chosen, ofReplicas, j.large, majorityOfThirty)...)
		}
		for _, slow := range faultsOf(chosen) {
			f := j.finding(t, slow)
			name := t.Replicas[chosen[0].rows[0].Replica].Name
			if oneLink && name != "" && countServing(stations, requests.Decode, slow.extent()) > 1 {
				f.Replica = name
				f.Evidence = append(f.Evidence, fmt.Sprintf("Only transfers to %s were slow.", name))
			}
			d.Findings = append(d.Findings, f)
		}
	}
	return d
}

// transferJudge knows the prefill time that a lone decode leg is given.
type transferJudge struct {
	prefill      float32
	prefillKnown bool
}

func (j transferJudge) split(row *request) (transfer, firstToken float32, known bool) {
	transfer = row.Transfer()
	firstToken = row.TTFT
	if row.Role == requests.Decode {
		firstToken += j.prefill
	}
	return transfer, firstToken, requests.Known(row.KVTransfer) && firstToken > 0 && (row.Role != requests.Decode || j.prefillKnown)
}

func (j transferJudge) large(row *request) (shows, known bool) {
	transfer, firstToken, known := j.split(row)
	return transfer >= largeShare*firstToken, known
}

func (j transferJudge) finding(t *requests.Table, slow *fault[episode]) finding.Finding {
	var transfers, shares, firstTokens, usual, usualShares stats.Sample
	eachAffected(slow.sightings, j.large, func(row *request) {
		transfer, firstToken, _ := j.split(row)
		transfers.Add(float64(transfer))
		firstTokens.Add(float64(firstToken - transfer))
		shares.Add(float64(transfer / firstToken))
	})
	from := len(during(t.Requests, period{0, slow.extent().first}))
	to := len(during(t.Requests, period{0, slow.extent().last}))
	for _, row := range t.Requests[max(from-nearbyRequests, 0):min(to+nearbyRequests, len(t.Requests))] {
		if transfer, firstToken, known := j.split(row); known && !within(slow.periods, row.Arrival) {
			usual.Add(float64(transfer))
			usualShares.Add(float64(transfer / firstToken))
		}
	}
	f := slow.finding(finding.KVTransfer, t.Requests)
	f.CostSeconds = transfers.Sum()
	evidence := fmt.Sprintf("Those transfers took a median of %s", words.Seconds(median(&transfers)))
	if share := median(&usualShares); usual.Count() >= int64(majorityOfThirty.of) && share < largeShare {
		f.CostSeconds -= firstTokens.Sum() * share / (1 - share)
		evidence += fmt.Sprintf("; at other times they took %s, %s of the time to first token", words.Seconds(median(&usual)), words.Percent(share))
	}
	f.CostSeconds = tidy(f.CostSeconds)
	f.Summary = fmt.Sprintf("Moving the KV cache took %s of the time to first token of %s, %s: %s of waiting in all.",
		words.Percent(median(&shares)), words.Count(transfers.Count(), "request"), when(slow.periods), words.Seconds(f.CostSeconds))
	f.Evidence = append([]string{evidence + "."}, longestOf(slow.periods)...)
	f.Advice = "Check the link between the prefill and decode servers: whether it fell back from RDMA or NVLink to TCP, " +
		"what else used it then, and whether the transfer buffers hold the longest prompts."
	if t.Gaps.QueueAsTransfer {
		f.Evidence = append(f.Evidence, "These decode servers count the transfer in their queue time. "+
			"All of that is taken for transfer, unless they were running as many requests as they ever did.")
		f.Advice += " First see that their KV caches were not full, which would look the same."
	}
	return f
}

// typicalPrefill is the median length of a leg on the busiest prefill replica.
func typicalPrefill(r *Report) (seconds float32, known bool) {
	var maxRequests int64
	for _, replica := range r.Replicas {
		if replica.Role == requests.Prefill.String() && replica.E2E != nil && replica.Requests > maxRequests {
			seconds = float32(replica.E2E.P50)
			maxRequests = replica.Requests
		}
	}
	return seconds, maxRequests > 0
}
