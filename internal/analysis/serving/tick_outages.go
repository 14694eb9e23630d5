package serving

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// This file finds in ticks the requests that were cut off, and the engines that stood still.

// countLost gives each engine the requests that were cut off in each tick. vLLM has no counter for them. They are the requests
// that had a first token or an HTTP response, and then neither ended nor are still in the server. A request that may yet end is
// never counted.
func (a *analysis) countLost() {
	type server struct {
		name  string
		ticks int
		began int64
	}
	byServer := map[server][]*engine{}
	for _, e := range a.engines {
		key := server{e.Target, len(e.Ticks), e.Ticks[0].End}
		byServer[key] = append(byServer[key], e)
	}
	for _, own := range byServer {
		for i, unanswered := range unansweredOf(own) {
			own[i].lost = lostOf(own[i].Engine, unanswered)
		}
	}
}

// lasting lowers each running total to the minimum of those after it. A scrape can fall between the updates of two counters, so
// a loss counts only if later scrapes confirm it.
func lasting(counts []float64) []float64 {
	for i := len(counts) - 2; i >= 0; i-- {
		counts[i] = min(counts[i], counts[i+1])
	}
	return counts
}

// unansweredOf counts a server's HTTP responses for which no request finished, as a running total at each tick. It divides them
// among the server's engines by how many requests each had.
func unansweredOf(own []*engine) (each [][]float64) {
	total := make([]float64, len(own[0].Ticks))
	counted := slices.ContainsFunc(own, func(e *engine) bool { return e.Has(engines.Responses) && e.Has(engines.Finished) })
	for i := 1; i < len(total) && counted; i++ {
		total[i] = total[i-1]
		for _, e := range own {
			t := &e.Ticks[i]
			total[i] += t.Of(engines.Responses) - t.Of(engines.ClientErrors) - t.Of(engines.ServerErrors) - t.Of(engines.Finished)
		}
	}
	total = lasting(total)
	for range own {
		each = append(each, make([]float64, len(total)))
	}
	for i := 1; i < len(total); i++ {
		weight := func(e *engine) float64 { return 0.1 + present(&e.Ticks[i-1]) + present(&e.Ticks[i]) }
		whole := 0.0
		for _, e := range own {
			whole += weight(e)
		}
		for n, e := range own {
			each[n][i] = each[n][i-1] + (max(total[i], 0)-max(total[i-1], 0))*weight(e)/whole
		}
	}
	return each
}

// lostOf returns the requests that an engine lost in each tick. It takes the highest of three running totals: first tokens whose
// requests are gone, unanswered responses, and the server's own count of aborts.
func lostOf(e *engines.Engine, unanswered []float64) []float64 {
	n := len(e.Ticks)
	lower, upper := make([]float64, n), make([]float64, n)
	var unended, preempted float64
	for i := 1; i < n; i++ {
		t := &e.Ticks[i]
		if e.Has(engines.TTFT) && e.Has(engines.E2E) && e.Has(engines.Running) {
			unended += t.Of(engines.TTFT) - t.Of(engines.E2E)
		}
		// A preempted request counts as waiting, though it has had its first token.
		preempted = min(preempted+t.Of(engines.Preemptions), t.Of(engines.Waiting))
		lower[i] = max(lower[i-1], unended-t.Of(engines.Running)-preempted)
		upper[i] = unended + e.Ticks[0].Of(engines.Running)
	}
	upper = lasting(upper)
	lost := make([]float64, n)
	before := 0.0
	aborted := 0.0
	for i := 1; i < n; i++ {
		aborted += e.Ticks[i].Of(engines.Aborted)
		total := max(before, min(lower[i], upper[i]), unanswered[i], aborted)
		lost[i] = total - before
		before = total
	}
	return lost
}

// standsStill reports whether an engine had requests, and did nothing for them.
func standsStill(t *tick) bool {
	return present(t) > 0 && !t.IsGap && t.Of(engines.OutputTokens)+t.Of(engines.TTFT)+t.Of(engines.Steps)+t.Of(engines.E2E) == 0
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
	usual := math.Inf(1)
	slow := 0.0
	if len(paces) > 0 {
		usual = stats.Quantile(paces, 0.2)
	}
	// A late first token may be only that of a long prompt.
	queues := func(i int) bool {
		t := &e.Ticks[i]
		return e.isQueueing(i) && (!e.Has(engines.Waiting) || t.Of(engines.Waiting) > 1 || meanOf(t, engines.Queue) >= meanOf(t, engines.TTFT)/2)
	}
	for i, to := e.during(s.period); i < to; i++ {
		if t := &e.Ticks[i]; queues(i) || queues(max(i-1, 1)) || standsStill(t) || meanOf(t, engines.TPOT) >= slowFactor*usual {
			slow += e.lost[i]
		}
	}
	return 2*slow > s.share.sum
}

// findLosses returns the periods in which many requests were cut off. They are outages if the engine was slow meanwhile.
// Otherwise they are harmless, as when readers have read enough.
func (a *analysis) findLosses(all []*engine) (outages, harmless []tickSighting) {
	for _, s := range a.commonInTicks(minAffectedShare, all, func(e *engine, i int) (float64, float64) { return e.lost[i], e.ended(i) }) {
		if s.wasSlow() {
			outages = append(outages, s)
		} else {
			harmless = append(harmless, s)
		}
	}
	return outages, harmless
}

// findLost gives a finding for each outage in the metrics, and a hint on harmless losses.
func (a *analysis) findLost() (d finding.Diagnosis) {
	outages, harmless := a.findLosses(unseenByGateway(a.answering()))
	if len(harmless) > 0 {
		d.Hints = append(d.Hints, fmt.Sprintf("About %s were cut off while the server answered promptly, as when users stop reading. "+
			"steplens gateway would show what each had waited for.", words.Count(roundCount(totalOf(harmless).sum), "request")))
	}
	for _, outage := range faultsOf(outages) {
		f := outage.findingAt(finding.Abandoned, a.end)
		share := totalOf(outage.sightings)
		where := ""
		f.Replica = a.soleEngine(outage.sightings)
		if f.Replica != "" && len(a.engines) > 1 {
			where = " to " + f.Replica
		}
		f.Summary = fmt.Sprintf("Clients gave up on, or the server aborted, at least %s of %s%s, %s.",
			words.Number(roundCount(share.sum)), words.Count(roundCount(share.per), "request"), where, when(outage.periods))
		f.Evidence = append([]string{"By the server's metrics they began and never finished, while it kept its clients waiting. " +
			"They are in no end-to-end time, which so looks better than it was."}, longestOf(outage.periods)...)
		f.Advice = adviceOnAbandoned
		d.Findings = append(d.Findings, f)
	}
	return d
}

// maxStillSeconds is how long a healthy engine may seem to do nothing. Some servers count a request's tokens only at its end.
func (e *engine) maxStillSeconds() (seconds float64) {
	const (
		floor   = 60
		ceiling = 600
	)
	longest := engines.E2E
	if e.Has(engines.Steps) {
		longest = engines.Prefill
	}
	for i := range e.Ticks {
		if mean := meanOf(&e.Ticks[i], longest); mean > 0 {
			seconds = max(seconds, 3*mean, floor)
		}
	}
	if seconds == 0 {
		return ceiling
	}
	return min(seconds, ceiling)
}

// findStillEngines finds the engines that had requests and made no token for a long time. It gives only a hint where the gauges
// may just be left over from an idle engine's last step.
func (a *analysis) findStillEngines() (d finding.Diagnosis) {
	var hint string
	for _, e := range a.engines {
		var still []tickSighting
		limit := e.maxStillSeconds()
		var to int
		for from := 1; from < len(e.Ticks) && e.Has(engines.OutputTokens) && !e.SinceStart; from = to + 1 {
			for to = from; to < len(e.Ticks) && standsStill(&e.Ticks[to]); {
				to++
			}
			if to == from || e.sighting(from, to).seconds() < limit {
				continue
			}
			s := tickSighting{sighting: e.sighting(from, to), engine: e}
			first := present(&e.Ticks[from])
			last := present(&e.Ticks[to-1])
			for i := from; i < to; i++ {
				s.share.add(present(&e.Ticks[i])*e.Ticks[i].Seconds(), e.Ticks[i].Seconds())
			}
			if last > first || e.Has(engines.Steps) && last > 1 {
				still = append(still, s)
			} else {
				hint = fmt.Sprintf("%s made no token %s, though its metrics say that it had %s. "+
					"It may have hung, or be idle and not update them. Send it a request to see.",
					a.nameOf(e), when([]period{s.period}), words.Count(roundCount(last), "request"))
			}
		}
		for _, hang := range faultsOf(still) {
			f := hang.findingAt(finding.SlowReplica, a.end)
			held := totalOf(hang.sightings)
			f.Replica = a.nameOf(e)
			f.CostSeconds = tidy(held.sum)
			e.slow = true
			f.Summary = fmt.Sprintf("Replica %s made no token at all, %s: %s of its requests' time in all.",
				f.Replica, when(hang.periods), words.Seconds(held.sum))
			f.Evidence = []string{
				fmt.Sprintf("By its metrics it had %s requests meanwhile, on average. Those that never ended are in no latency.", Rate(held.value())),
			}
			f.Advice = "Unless it was paused on purpose, it has hung. Take it out of rotation, read its log and py-spy dump its engine, " +
				"and then restart it."
			d.Findings = append(d.Findings, f)
		}
	}
	if hint != "" {
		d.Hints = append(d.Hints, hint)
	}
	return d
}
