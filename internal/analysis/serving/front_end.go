package serving

import (
	"fmt"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// A front end is slow if it takes frontShare of a request, and minFrontSeconds seconds: tokenizing and a hop take some milliseconds.
const (
	frontShare      = 1.0 / 3
	minFrontSeconds = 0.05
)

// beforeEngine returns a request's time in the server before its engine had it. That includes the time between a gateway and the
// engine, since a gateway stands close to its servers.
func beforeEngine(row *request) float32 {
	if row.ByGateway() && requests.Known(row.Queue) && requests.Known(row.TTFT) {
		return row.FrontEnd + requests.OrZero(row.Routing)
	}
	return row.FrontEnd
}

func slowFront(row *request) (shows, known bool) {
	seconds := beforeEngine(row)
	return seconds >= max(frontShare*row.E2E, minFrontSeconds), requests.Known(row.E2E)
}

// findFrontEnd looks for periods in which most of 30 consecutive requests had a slow front end. The cost is their time in it.
func (a *analysis) findFrontEnd() (d finding.Diagnosis) {
	for _, slow := range faultsOf(search{run: a.Requests, rows: a.Requests, shows: slowFront, by: majorityOfThirty}.episodes()) {
		var before, whole stats.Sample
		routed := 0.0
		eachAffected(slow.sightings, slowFront, func(row *request) {
			before.Add(float64(beforeEngine(row)))
			whole.Add(float64(row.E2E))
			routed += float64(beforeEngine(row) - row.FrontEnd)
		})
		f := a.frontEndFinding(slow.finding(finding.FrontEnd, a.Requests), words.Count(before.Count(), "request"), before.Sum(), whole.Sum(),
			slow.periods)
		f.Evidence = append([]string{
			fmt.Sprintf("That took a median of %s, of %s in all.", words.Seconds(median(&before)), words.Seconds(median(&whole))),
		}, longestOf(slow.periods)...)
		if routed > before.Sum()/2 {
			f.Evidence = append(f.Evidence,
				"Most of it lies between the gateway's span and the engine's, so the network between them may have a part in it.")
		}
		d.Findings = append(d.Findings, f)
	}
	return d
}

func (a *analysis) frontEndFinding(f finding.Finding, who string, before, whole float64, periods []period) finding.Finding {
	f.CostSeconds = tidy(before)
	f.Summary = fmt.Sprintf("%s spent %s of their time in the server before its engine had them, %s: %s of waiting in all.",
		who, words.Percent(min(before/whole, 1)), when(periods), words.Seconds(before))
	f.Advice = fmt.Sprintf("That is parsing, templates, tokenizing, and fetching and decoding any images, all on the CPU. "+
		"Give the server more cores and %s. More GPUs would not help.", a.server.FrontEnd)
	return f
}
