package serving

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// findInTicks adds what the metrics show and the spans have not.
func (a *analysis) findInTicks(d *finding.Diagnosis) {
	known := slices.Clone(d.Findings)
	lost := a.findLost()
	still := a.findStillEngines()
	slow := a.findSlowEngines()
	for _, f := range slices.Concat(lost.Findings, still.Findings, a.findFailedTicks(), a.findSlowFronts(), slow.Findings) {
		same := func(other finding.Finding) bool {
			repeats := other.Kind == f.Kind && (f.Kind != finding.Errors || other.Cause == f.Cause) &&
				(f.Kind != finding.SlowReplica || other.Replica == f.Replica)
			explains := repeats || f.Kind == finding.FrontEnd && other.Kind == finding.Queueing
			return explains && !f.Began.After(other.Ended) && !other.Began.After(f.Ended)
		}
		if !slices.ContainsFunc(known, same) {
			d.Findings = append(d.Findings, f)
		}
	}
	d.Hints = slices.Concat(d.Hints, lost.Hints, still.Hints, slow.Hints)
}

// answering returns the engines without the prefill servers, whose requests a decode server counts too. If there are only
// prefill servers, it returns those.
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

// maxPauseNanos without the symptom end a sighting, however strong it was before.
const maxPauseNanos = int64(120e9)

// commonInTicks returns the periods in which some share of an engine's requests showed a symptom, and at least twice minAffected
// did. of returns the affected requests of a tick, and all of them.
func (a *analysis) commonInTicks(share float64, all []*engine, of func(e *engine, tick int) (part, whole float64)) (found []tickSighting) {
	for _, e := range all {
		for from := 1; from < len(e.Ticks) && !e.SinceStart; from++ {
			// The period ends where the affected requests are furthest above three quarters of the share.
			var soFar, best ratio
			to := from
			score := func(r ratio) float64 { return r.sum - 0.75*share*r.per }
			for i := from; i < len(e.Ticks) && (i == from || score(soFar) > 0 && e.Ticks[i].Start-e.Ticks[to-1].End < maxPauseNanos); i++ {
				if e.Ticks[i].IsGap {
					break
				}
				soFar.add(of(e, i))
				if score(soFar) > score(best) {
					best, to = soFar, i+1
				}
			}
			if best.sum >= max(share*best.per, 2*minAffected) {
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

func (a *analysis) findFailedTicks() (found []finding.Finding) {
	unseen := unseenByGateway(a.engines)
	for _, cause := range []string{finding.CauseServer, finding.CauseClient} {
		all := a.commonInTicks(minAffectedShare, unseen, func(e *engine, i int) (float64, float64) {
			t := &e.Ticks[i]
			if cause == finding.CauseClient {
				return t.Of(engines.ClientErrors), t.Of(engines.Responses)
			}
			return max(t.Of(engines.ServerErrors), t.Of(engines.Failed)), max(t.Of(engines.Responses), t.Of(engines.Finished))
		})
		for _, outage := range faultsOf(all) {
			f := outage.findingAt(finding.Errors, a.end)
			share := totalOf(outage.sightings)
			how, where := "were refused with a status from 400 to 499", ""
			f.Cause, f.Advice = cause, adviceOnClientErrors
			if cause == finding.CauseServer {
				how = "failed in the server"
				f.Advice = adviceOnServerErrors
				if name := a.soleEngine(outage.sightings); name != "" && len(a.engines) > 1 {
					f.Replica = name
					where = " to " + name
				}
			}
			f.Summary = fmt.Sprintf("%s of %s%s %s, %s.", words.Number(int64(share.sum)), words.Count(int64(share.per), "request"), where,
				how, when(outage.periods))
			f.Evidence = append([]string{"That is by the server's metrics, which do not give the reason."}, longestOf(outage.periods)...)
			found = append(found, f)
		}
	}
	return found
}

// beforeEngine returns the mean time in the front end of the requests that had their first token in a tick, or zero if that is
// slight or unknown. Their queue and prefill are counted only when they end, so it takes the longest of those in any tick in
// which they may have ended.
func (e *engine) beforeEngine(i int) float64 {
	t := &e.Ticks[i]
	if t.Of(engines.Waiting) > t.Of(engines.Running) || t.Of(engines.TTFT)*t.Of(engines.E2E) == 0 {
		return 0
	}
	inEngine := 0.0
	decode := meanOf(t, engines.E2E) - min(meanOf(t, engines.TTFT), meanOf(t, engines.Queue)+meanOf(t, engines.Prefill))
	for later, to := e.during(period{t.Start, t.End + int64(1.5e9*decode)}); later < to; later++ {
		if seconds := meanOf(&e.Ticks[later], engines.Queue) + meanOf(&e.Ticks[later], engines.Prefill); seconds > inEngine {
			inEngine = seconds
		}
	}
	if seconds := meanOf(t, engines.TTFT) - inEngine; seconds >= max(minFrontSeconds, inEngine) {
		return seconds
	}
	return 0
}

// findSlowFronts finds slow front ends in the metrics. Their time is what the queue and the prefill leave of the TTFT.
func (a *analysis) findSlowFronts() (found []finding.Finding) {
	timed := slices.DeleteFunc(slices.Clone(a.answering()), func(e *engine) bool {
		return e.traced && a.Server != nil || !e.Has(engines.Queue) || !e.Has(engines.Prefill)
	})
	all := a.commonInTicks(0.5, timed, func(e *engine, i int) (float64, float64) {
		t := &e.Ticks[i]
		if e.beforeEngine(i) >= frontShare*meanOf(t, engines.E2E) {
			return t.Of(engines.E2E), t.Of(engines.E2E)
		}
		return 0, t.Of(engines.E2E)
	})
	for _, slow := range faultsOf(slices.DeleteFunc(all, func(s tickSighting) bool { return s.share.per < float64(majorityOfThirty.of) })) {
		var spent ratio
		for _, s := range slow.sightings {
			for i, to := s.engine.during(s.period); i < to; i++ {
				t := &s.engine.Ticks[i]
				spent.add(s.engine.beforeEngine(i)*t.Of(engines.E2E), float64(t.Histogram(engines.E2E).Sum))
			}
		}
		f := a.frontEndFinding(slow.findingAt(finding.FrontEnd, a.end), "About "+words.Count(int64(totalOf(slow.sightings).per), "request"),
			spent.sum, spent.per, slow.periods)
		f.Evidence = []string{"By the server's metrics, that is what its queue and its prefill leave of the time to the first token."}
		found = append(found, f)
	}
	return found
}
