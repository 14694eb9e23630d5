package serving

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// giveUpLimits has the seconds of waiting after which a client that leaves counts as having given up. One that leaves sooner is
// taken to have read enough.
type giveUpLimits struct {
	// These limit the wait for the first token, a stream's silence, and the whole request.
	firstToken, silence, whole float32
	// longPrompts has a longer limit on the first token for each class of long prompts. Class 0, whose length is unknown, gets
	// the longest.
	longPrompts [promptClasses]float32
}

// minGiveUpSeconds is the shortest wait that counts as giving up.
const minGiveUpSeconds = 1

// giveUpLimitsOf derives the limits from the quicker requests, since an outage may be most of the run.
func giveUpLimitsOf(rows []*request) giveUpLimits {
	var ttft, tpot, e2e []float32
	var byClass [promptClasses][]float32
	sampleOf(rows, func(row *request) {
		if row.Computed() >= 2*longPromptTokens && row.Ending == requests.Answered && requests.Known(row.TTFT) {
			byClass[classOf(row)] = append(byClass[classOf(row)], row.TTFT)
		}
		if requests.Known(row.TTFT) {
			ttft = append(ttft, row.TTFT)
		}
		if requests.Known(row.TPOT) {
			tpot = append(tpot, row.TPOT)
		}
		if requests.Known(row.E2E) {
			e2e = append(e2e, row.E2E)
		}
	})
	quantileOrZero := func(all []float32, q float64) float32 {
		if len(all) == 0 {
			return 0
		}
		return stats.Quantile(all, q)
	}
	p := giveUpLimits{
		firstToken: max(slowFactor*quantileOrZero(ttft, 0.05), minGiveUpSeconds),
		silence:    max(20*quantileOrZero(tpot, 0.25), minGiveUpSeconds),
		whole:      max(2*quantileOrZero(e2e, 0.95), minGiveUpSeconds),
	}
	for class, own := range byClass {
		p.longPrompts[class] = 3 * quantileOrZero(own, 0.05)
		p.longPrompts[0] = max(p.longPrompts[0], p.longPrompts[class])
	}
	switch {
	case len(ttft) == 0:
		p.firstToken = max(quantileOrZero(e2e, 0.5), minGiveUpSeconds) // Nothing is streamed.
	case len(e2e) == 0:
		p.whole = math.MaxFloat32
	}
	return p
}

// gaveUp tests whether a request was cut off because the server failed it, and not by a reader who had read enough. An RL loop
// aborts its spare rollouts on purpose, so an aborted rollout counts only if it had waited too long.
func (a *analysis) gaveUp(row *request) (shows, known bool) {
	p := &a.giveUp
	switch late := max(p.firstToken, p.longPrompts[classOf(row)]); {
	case row.Ending == requests.Answered:
		return false, true
	case row.Ending == requests.Aborted && row.Rollout == rollouts.NoKey:
		return true, true
	case !requests.Known(row.TTFT):
		return row.CutOff >= late, true
	default:
		return row.TTFT >= late || row.Gap >= p.silence || row.CutOff >= p.whole, true
	}
}

// A symptom is a finding if minAffectedShare of the requests of some period show it, and at least minAffected of them.
const (
	minAffectedShare = 0.1
	minAffected      = 5
)

// commonIn returns the episodes in which minAffectedShare of the rows showed a symptom.
func (a *analysis) commonIn(rows []*request, shows test) (found []episode) {
	var places []int
	for at, row := range rows {
		if shows.holds(row) {
			places = append(places, at)
		}
	}
	if len(places) < minAffected {
		return nil
	}
	s := search{run: a.Requests, rows: rows, shows: shows, by: tenInAHundred, minSteadyShare: minAffectedShare}
	if len(rows) < s.by.of {
		s.by = rule{max(minAffected, len(rows)/10), len(rows)}
	}
	for _, e := range burstsOf(s, places, int64(len(places))) {
		if e.share() >= minAffectedShare {
			found = append(found, e)
		} else {
			found = append(found, e.outages...)
		}
	}
	return withoutChance(found, places, len(rows))
}

// withoutChance drops the episodes that a steady rate just under minAffectedShare gives by luck. Such a rate meets the rule
// so often that burstsOf, which leaves every such window out of the usual rate, takes that rate to be far lower than it is.
func withoutChance(found []episode, places []int, rows int) []episode {
	slices.SortFunc(found, func(a, b episode) int { return cmp.Compare(a.from, b.from) })
	return slices.DeleteFunc(slices.Clone(found), func(e episode) bool {
		expected := shareNear(e, places, rows, found) * float64(e.judged)
		return shareNear(e, places, rows, nil) < minAffectedShare && !incident.BeyondChance(float64(e.affected), expected, float64(len(places)))
	})
}

// findAbandoned looks among all requests and among each replica's. The cost is the time for which their clients waited in vain.
func (a *analysis) findAbandoned() (d finding.Diagnosis) {
	var all []burst
	for _, e := range a.commonIn(a.Requests, a.gaveUp) {
		all = append(all, burst{e, false})
	}
	for _, s := range a.stations {
		if s.name == "" || len(a.stations) == 1 {
			continue
		}
		for _, e := range a.commonIn(s.served, a.gaveUp) {
			all = append(all, burst{e, true})
		}
	}
	for _, both := range faultsOf(all) {
		chosen, ofReplicas := splitBursts(both.sightings)
		if len(chosen) == 0 {
			chosen = ofReplicas
		}
		for _, outage := range faultsOf(chosen) {
			d.Findings = append(d.Findings, a.abandonedFinding(outage))
		}
	}
	return d
}

const adviceOnAbandoned = "Mend what slowed the server, which another finding or its log may say. " +
	"Until then, have it refuse what it cannot serve in time, since work for a client that has left is wasted."

func (a *analysis) abandonedFinding(outage *fault[episode]) finding.Finding {
	f := outage.finding(finding.Abandoned, a.Requests)
	var lengths, firstTokens, silences stats.Sample
	var aborted, judged int64
	eachAffected(outage.sightings, a.gaveUp, func(row *request) {
		lengths.Add(float64(row.CutOff))
		if row.Ending == requests.Aborted {
			aborted++
		}
		if requests.Known(row.TTFT) {
			firstTokens.Add(float64(row.TTFT))
			silences.Add(float64(row.Gap))
		}
	})
	for _, e := range outage.sightings {
		judged += int64(e.judged)
	}
	f.CostSeconds = tidy(lengths.Sum())
	where := ""
	advice := adviceOnAbandoned
	if replica, alone := mainReplica(outage.sightings, a.gaveUp); alone && a.Replicas[replica].Name != "" {
		f.Replica = a.Replicas[replica].Name
		if len(a.stations) > 1 {
			where = " to " + f.Replica
			advice = fmt.Sprintf("Other replicas answered. Take %s out of rotation, and read its log from that time.", f.Replica)
		}
	}
	count := lengths.Count()
	some := fmt.Sprintf("%s of %s%s", words.Number(count), words.Count(judged, "request"), where)
	f.Summary = "Clients gave up on " + some
	if 2*aborted > count {
		f.Summary = "The server aborted " + some
		advice = "Read the server's log from that time, which says whether a client left, a time limit passed or memory ran out. " + advice
	}
	f.Summary += fmt.Sprintf(", %s: %s of waiting in vain.", when(outage.periods), words.Seconds(f.CostSeconds))
	length := lengths.Dist()
	text := fmt.Sprintf("They were cut off after a median of %s", words.Seconds(length.P50))
	if length.P95 <= 1.02*length.P50 {
		text += ", which looks like a time limit"
	}
	f.Evidence = append([]string{text + "."}, longestOf(outage.periods)...)
	if unanswered := count - firstTokens.Count(); unanswered > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s of them had had no token by then.", words.Number(unanswered)))
	}
	if firstTokens.Count() > 0 {
		text = fmt.Sprintf("%s had a first token, after a median of %s", words.Number(firstTokens.Count()), words.Seconds(median(&firstTokens)))
		if silence := median(&silences); silence >= float64(a.giveUp.silence) {
			text += fmt.Sprintf(", and then their streams froze for %s", words.Seconds(silence))
		}
		f.Evidence = append(f.Evidence, text+".")
	}
	f.Advice = advice
	return f
}
