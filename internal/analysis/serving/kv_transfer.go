package serving

import (
	"fmt"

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
	prefill, prefillKnown := typicalPrefill(r)
	split := func(row *request) (transfer, firstToken float32, known bool) {
		transfer, firstToken = transferOf(row), row.TTFT
		if row.Role == requests.Decode {
			firstToken += prefill
		}
		return transfer, firstToken, requests.Known(row.KVTransfer) && firstToken > 0 && (row.Role != requests.Decode || prefillKnown)
	}
	large := func(row *request) (shows, known bool) {
		transfer, firstToken, known := split(row)
		return transfer >= largeShare*firstToken, known
	}
	all := episodes(t.Requests, large, mostOfThirty)
	byReplica, slowLinks := make([][]*request, len(t.Replicas)), 0
	for _, row := range t.Requests {
		if requests.Known(row.KVTransfer) {
			byReplica[row.Replica] = append(byReplica[row.Replica], row)
		}
	}
	var only string
	var ofReplicas []episode
	for replica, rows := range byReplica {
		if found := episodes(rows, large, mostOfThirty); len(found) > 0 {
			ofReplicas, only, slowLinks = append(ofReplicas, found...), t.Replicas[replica].Name, slowLinks+1
		}
	}
	if slowLinks == 1 || len(all) == 0 {
		all = ofReplicas
	}
	if len(all) == 0 {
		return finding.Diagnosis{}
	}

	periods := periodsOf(all)
	var transfers, shares, firstTokens, usual, usualShares stats.Sample
	eachAffected(all, large, func(row *request) {
		transfer, firstToken, _ := split(row)
		transfers.Add(float64(transfer))
		firstTokens.Add(float64(firstToken - transfer))
		shares.Add(float64(transfer / firstToken))
	})
	for _, row := range t.Requests {
		if transfer, firstToken, known := split(row); known && !within(periods, row.Arrival) {
			usual.Add(float64(transfer))
			usualShares.Add(float64(transfer / firstToken))
		}
	}
	f := finding.Finding{Kind: finding.KVTransfer, Window: windowOf(periods), CostSeconds: transfers.Sum()}
	evidence := fmt.Sprintf("Those transfers took a median of %s", words.Seconds(median(&transfers)))
	if share := median(&usualShares); usual.Count() >= int64(mostOfThirty.of) && share < largeShare {
		f.CostSeconds -= firstTokens.Sum() * share / (1 - share)
		evidence += fmt.Sprintf("; at other times they took %s, %s of the time to first token", words.Seconds(median(&usual)), words.Percent(share))
	}
	f.CostSeconds = tidy(f.CostSeconds)
	f.Summary = fmt.Sprintf("Moving the KV cache took %s of the time to first token of %s, %s: %s of waiting in all.",
		words.Percent(median(&shares)), words.Count(transfers.Count(), "request"), when(periods), words.Seconds(f.CostSeconds))
	f.Evidence = append([]string{evidence + "."}, longestOf(periods)...)
	f.Advice = "Check the link between the prefill and decode servers: whether it fell back from RDMA or NVLink to TCP, " +
		"what else used it then, and whether the transfer buffers hold the longest prompts."
	if slowLinks == 1 && only != "" && countRole(stations, requests.Decode) > 1 {
		f.Replica = only
		f.Evidence = append(f.Evidence, fmt.Sprintf("Only transfers to %s were slow.", only))
	}
	return finding.Diagnosis{Findings: []finding.Finding{f}}
}

// typicalPrefill is the median length of a leg on the busiest prefill replica.
func typicalPrefill(r *Report) (seconds float32, known bool) {
	var most int64
	for _, replica := range r.Replicas {
		if replica.Role == requests.Prefill.String() && replica.E2E != nil && replica.Requests > most {
			seconds, most = float32(replica.E2E.P50), replica.Requests
		}
	}
	return seconds, most > 0
}

func countRole(stations []station, role requests.Role) (n int) {
	for _, s := range stations {
		if s.role == role {
			n++
		}
	}
	return n
}
