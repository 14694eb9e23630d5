package serving

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// findInTicks adds what the metrics show and the spans have not.
func (a *analysis) findInTicks(d *finding.Diagnosis) {
	known := slices.Clone(d.Findings)
	hints, found := a.findLost()
	for _, f := range slices.Concat(found, a.findFailedTicks(), a.findSlowFronts(), a.findSlowEngines()) {
		same := func(other finding.Finding) bool {
			explains := other.Kind == f.Kind && (f.Kind != finding.Errors || other.Cause == f.Cause) && (f.Kind != finding.SlowReplica || other.Replica == f.Replica) ||
				f.Kind == finding.FrontEnd && other.Kind == finding.Queueing && other.Limit == finding.LimitPrefill
			return explains && !f.Began.After(other.Ended) && !other.Began.After(f.Ended)
		}
		if !slices.ContainsFunc(known, same) {
			d.Findings = append(d.Findings, f)
		}
	}
	d.Hints = append(d.Hints, hints...)
}

// answering returns the engines but for prefill servers, whose requests are also another's.
func (a *analysis) answering() []*engine {
	if !slices.ContainsFunc(a.engines, func(e *engine) bool { return e.Role != requests.Prefill }) {
		return a.engines
	}
	return slices.DeleteFunc(slices.Clone(a.engines), func(e *engine) bool { return e.Role == requests.Prefill })
}

// tickSighting is some of an engine's ticks, with the share of something in them.
type tickSighting struct {
	sighting
	engine *engine
	ticks  []tick
	share  ratio
}

func totalOf(all []tickSighting) (total ratio) {
	for _, s := range all {
		total.add(s.share.sum, s.share.per)
	}
	return total
}

// longestRespite without a symptom ends a stretch, however strong it was before.
const longestRespite = int64(120e9)

// commonInTicks returns the stretches in which a part was some share of a whole, and at least twice leastMissing.
func (a *analysis) commonInTicks(share float64, all []*engine, of func(e *engine, tick int) (part, whole float64)) (found []tickSighting) {
	for _, e := range all {
		for from := 1; from < len(e.Ticks) && !e.SinceStart; from++ {
			// The stretch goes on to where it is furthest above three quarters of the share.
			var so, best ratio
			to, score := from, func(r ratio) float64 { return r.sum - 0.75*share*r.per }
			for i := from; i < len(e.Ticks) && (i == from || score(so) > 0 && e.Ticks[i].Start-e.Ticks[to-1].End < longestRespite); i++ {
				if so.add(of(e, i)); score(so) > score(best) {
					best, to = so, i+1
				}
			}
			if best.sum >= max(share*best.per, 2*leastMissing) {
				found = append(found, tickSighting{e.sighting(from, to), e, e.Ticks[from:to], best})
			}
			from = max(from, to-1)
		}
	}
	return found
}

// soleEngine names the replica of some sightings, if they have one.
func (a *analysis) soleEngine(all []tickSighting) string {
	if slices.ContainsFunc(all, func(s tickSighting) bool { return s.engine != all[0].engine }) {
		return ""
	}
	return a.nameOf(all[0].engine)
}

// lostOf returns the requests that were cut off in each tick. vLLM counts them nowhere, but they had a first
// token or an HTTP response, and then neither ended nor are still there. It never counts one that may yet end.
func lostOf(e *engines.Engine) []float64 {
	n := len(e.Ticks)
	least, most := make([]float64, n), make([]float64, n)
	var unended, unanswered, preempted float64
	byResponses := make([]float64, n)
	for i := 1; i < n; i++ {
		t := &e.Ticks[i]
		if e.Has(engines.TTFT) && e.Has(engines.E2E) && e.Has(engines.Running) {
			unended += t.Of(engines.TTFT) - t.Of(engines.E2E)
		}
		// One that was preempted waits again, with its first token behind it.
		preempted = min(preempted+t.Of(engines.Preemptions), t.Of(engines.Waiting))
		least[i], most[i] = max(least[i-1], unended-t.Of(engines.Running)-preempted), unended+e.Ticks[0].Of(engines.Running)
		if e.Has(engines.Responses) && e.Has(engines.Finished) && e.Name == e.Target {
			unanswered += t.Of(engines.Responses) - t.Of(engines.ClientErrors) - t.Of(engines.ServerErrors) - t.Of(engines.Finished)
		}
		byResponses[i] = unanswered
	}
	// A scrape can fall between two counters' updates, so a loss counts only as far as it lasts.
	for i := n - 2; i >= 0; i-- {
		most[i], byResponses[i] = min(most[i], most[i+1]), min(byResponses[i], byResponses[i+1])
	}
	lost, before, aborted := make([]float64, n), 0.0, 0.0
	for i := 1; i < n; i++ {
		aborted += e.Ticks[i].Of(engines.Aborted)
		sofar := max(before, min(least[i], most[i]), byResponses[i], aborted)
		lost[i], before = sofar-before, sofar
	}
	return lost
}

// wasSlow reports whether an engine kept its clients waiting in most of the ticks in which they left.
func (s tickSighting) wasSlow() bool {
	e := s.engine
	var paces []float64
	for i := range e.Ticks {
		if pace := meanOf(&e.Ticks[i], engines.TPOT); pace > 0 {
			paces = append(paces, pace)
		}
	}
	usual, slow := math.Inf(1), 0.0
	if len(paces) > 0 {
		usual = stats.Quantile(paces, 0.2)
	}
	from, to := e.during(s.period)
	for i := from; i < to; i++ {
		t := &e.Ticks[i]
		stalled := t.Of(engines.Running)+t.Of(engines.Waiting) > 0 && t.Of(engines.OutputTokens) == 0 && t.Of(engines.TTFT) == 0
		if e.isQueueing(i) || e.isQueueing(max(i-1, 1)) || stalled || meanOf(t, engines.TPOT) >= manyTimes*usual {
			slow += e.lost[i]
		}
	}
	return 2*slow > s.share.sum
}

// findLost tells an outage from readers who had read enough by whether the engine was slow meanwhile.
func (a *analysis) findLost() (hints []string, found []finding.Finding) {
	unseen := slices.DeleteFunc(slices.Clone(a.answering()), func(e *engine) bool { return e.called })
	var outages, harmless []tickSighting
	for _, s := range a.commonInTicks(aTenth, unseen, func(e *engine, i int) (float64, float64) { return e.lost[i], e.ended(i) }) {
		if s.wasSlow() {
			outages = append(outages, s)
		} else {
			harmless = append(harmless, s)
		}
	}
	if len(harmless) > 0 {
		hints = append(hints, fmt.Sprintf("About %s were cut off while the server answered promptly, as when users stop reading. "+
			"steplens gateway would show what each had waited for.", words.Count(int64(totalOf(harmless).sum), "request")))
	}
	for _, outage := range faultsOf(outages) {
		f, share := outage.findingAt(finding.Abandoned, a.end), totalOf(outage.sightings)
		where := ""
		if f.Replica = a.soleEngine(outage.sightings); f.Replica != "" && len(a.engines) > 1 {
			where = " to " + f.Replica
		}
		f.Summary = fmt.Sprintf("Clients gave up on, or the server aborted, at least %s of %s%s, %s.",
			words.Number(int64(share.sum)), words.Count(int64(share.per), "request"), where, when(outage.periods))
		f.Evidence = append([]string{"By the server's metrics they began and never finished, while it kept its clients waiting. They are in no end-to-end time, which so looks better than it was."}, longestOf(outage.periods)...)
		f.Advice = adviceOnAbandoned
		found = append(found, f)
	}
	return hints, found
}

func (a *analysis) findFailedTicks() (found []finding.Finding) {
	unseen := slices.DeleteFunc(slices.Clone(a.engines), func(e *engine) bool { return e.called })
	for _, cause := range []string{finding.CauseServer, finding.CauseClient} {
		all := a.commonInTicks(aTenth, unseen, func(e *engine, i int) (float64, float64) {
			t := &e.Ticks[i]
			if cause == finding.CauseClient {
				return t.Of(engines.ClientErrors), t.Of(engines.Responses)
			}
			return max(t.Of(engines.ServerErrors), t.Of(engines.Failed)), max(t.Of(engines.Responses), t.Of(engines.Finished))
		})
		for _, outage := range faultsOf(all) {
			f, share := outage.findingAt(finding.Errors, a.end), totalOf(outage.sightings)
			how, where := "were refused with a status from 400 to 499", ""
			if f.Cause, f.Advice = cause, adviceOnClientErrors; cause == finding.CauseServer {
				how, f.Advice = "failed in the server", adviceOnServerErrors
				if name := a.soleEngine(outage.sightings); name != "" && len(a.engines) > 1 {
					f.Replica, where = name, " to "+name
				}
			}
			f.Summary = fmt.Sprintf("%s of %s%s %s, %s.", words.Number(int64(share.sum)), words.Count(int64(share.per), "request"), where, how, when(outage.periods))
			f.Evidence = append([]string{"That is by the server's metrics, which do not give the reason."}, longestOf(outage.periods)...)
			found = append(found, f)
		}
	}
	return found
}

// findSlowFronts takes what the queue and the prefill leave of the time to the first token.
func (a *analysis) findSlowFronts() (found []finding.Finding) {
	timed := slices.DeleteFunc(slices.Clone(a.answering()), func(e *engine) bool {
		return e.traced && a.Server != nil || !e.Has(engines.Queue) || !e.Has(engines.Prefill)
	})
	before := func(t *tick) float64 {
		seconds := meanOf(t, engines.TTFT) - meanOf(t, engines.Queue) - meanOf(t, engines.Prefill)
		// The TTFT is of other requests than the rest, which matters while a queue grows.
		if !(seconds >= max(leastFront, meanOf(t, engines.Queue))) || t.Of(engines.Waiting) > t.Of(engines.Running) {
			return 0
		}
		return seconds
	}
	all := a.commonInTicks(0.5, timed, func(e *engine, i int) (float64, float64) {
		t := &e.Ticks[i]
		if before(t) >= frontShare*meanOf(t, engines.E2E) {
			return t.Of(engines.E2E), t.Of(engines.E2E)
		}
		return 0, t.Of(engines.E2E)
	})
	for _, slow := range faultsOf(slices.DeleteFunc(all, func(s tickSighting) bool { return s.share.per < float64(mostOfThirty.of) })) {
		var spent ratio
		for _, s := range slow.sightings {
			for i := range s.ticks {
				spent.add(before(&s.ticks[i])*s.ticks[i].Of(engines.E2E), float64(s.ticks[i].Histogram(engines.E2E).Sum))
			}
		}
		f := a.frontEndFinding(slow.findingAt(finding.FrontEnd, a.end), "About "+words.Count(int64(totalOf(slow.sightings).per), "request"), spent.sum, spent.per, slow.periods)
		f.Evidence = []string{"By the server's metrics, that is what its queue and its prefill leave of the time to the first token."}
		found = append(found, f)
	}
	return found
}
