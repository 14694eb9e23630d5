package serving

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// queueEpisode is a queue in a station's requests, or else in an engine's ticks.
type queueEpisode struct {
	episode
	// An episode from spans has waits and the index of its station. One from metrics has an engine, and noStation.
	waits   *waits
	station int
	engine  *engine
	// waited is the seconds that it cost.
	waited float64
}

// queue is a queueing finding, with the episodes that it was made from.
type queue struct {
	finding.Finding
	episodes []queueEpisode
	// usual means that the requests and the server were as at other times.
	usual bool
}

// findQueues looks for stretches in which requests waited for others. The cost is the time that they waited.
func (a *analysis) findQueues(decode float32) {
	byStation := make([][]queueEpisode, len(a.stations))
	a.waits = make([]*waits, len(a.stations))
	parallel.Each(len(a.stations), func() func(int) {
		return func(i int) {
			w := newWaits(a.stations[i], decode)
			a.waits[i] = w
			for _, e := range w.episodes(a.Requests) {
				own := queueEpisode{episode: e, waits: w, station: i}
				eachAffected([]episode{e}, w.queued, func(row *request) {
					wait, _ := w.of(row)
					own.waited += float64(wait)
				})
				byStation[i] = append(byStation[i], own)
			}
		}
	})
	all := slices.Concat(byStation...)
	timesQueues := slices.ContainsFunc(a.Requests, func(row *request) bool { return requests.Known(row.Queue) })
	for _, e := range a.engines {
		for _, q := range e.queues() {
			// Those whose clients left may have no span, and are the ones that waited longest.
			if !e.traced || !timesQueues || e.lostDuring(q.period) >= minAffectedShare {
				all = append(all, q)
			}
		}
	}
	for _, f := range faultsOf(all) {
		a.queues = append(a.queues, a.describeQueue(fromFullerSource(f), all))
	}
}

// fromFullerSource keeps a fault's episodes from only one source, spans or metrics, since both may have seen the same waiting.
func fromFullerSource(both *fault[queueEpisode]) *fault[queueEpisode] {
	var inRequests, inTicks float64
	for _, e := range both.sightings {
		if e.engine == nil {
			inRequests += e.waited
		} else {
			inTicks += e.waited
		}
	}
	// Spans give more detail, so they are preferred unless they miss much of the waiting.
	fromTicks := inTicks > 1.5*inRequests
	kept := &fault[queueEpisode]{cleared: both.cleared}
	for _, f := range faultsOf(slices.DeleteFunc(slices.Clone(both.sightings), func(e queueEpisode) bool { return (e.engine != nil) != fromTicks })) {
		kept.sightings = append(kept.sightings, f.sightings...)
		kept.periods = append(kept.periods, f.periods...)
	}
	return kept
}

// describeQueue makes the finding of a fault. all has every episode of the run, so that none is mistaken for calm.
func (a *analysis) describeQueue(overload *fault[queueEpisode], all []queueEpisode) *queue {
	own := overload.sightings
	q := &queue{episodes: own}
	end := a.end
	if own[0].engine == nil {
		end = a.Requests[len(a.Requests)-1].Arrival
	}
	q.Finding = overload.findingAt(finding.Queueing, end)
	f := &q.Finding
	names := []string{}
	roles := map[requests.Role]bool{}
	count := 0
	for _, e := range own {
		f.CostSeconds += e.waited
		count += e.affected
		if e.engine != nil {
			names = append(names, a.nameOf(e.engine))
			roles[e.engine.Role] = true
		} else {
			names = append(names, e.waits.name)
			roles[e.waits.role] = true
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	f.CostSeconds = tidy(f.CostSeconds)
	where := ""
	if len(names) > 1 {
		where = " on " + words.Count(len(names), "replica")
	} else if names[0] != "" {
		f.Replica = names[0]
		where = " on " + f.Replica
	}
	who := words.Count(count, "request")
	if own[0].engine != nil {
		who = "About " + who
		if count == 0 {
			who = "Requests"
		}
	}
	full := a.whatWasFull(own)
	why := a.whatChanged(own, all, full)
	if (why.cause == finding.CauseLongPrompts || why.cause == finding.CausePrefixCache) && full.limit != finding.LimitKVCache &&
		full.prefilling >= busyPrefilling {
		full.limit, full.evidence = finding.LimitPrefill, full.describePrefill()
	}
	periods := waitingPeriods(own)
	f.Cause = why.cause
	f.Limit = full.limit
	q.usual = why.cause == finding.CauseArrivals || why.clause == ""
	f.Summary = fmt.Sprintf("%s%s queued%s, %s: %s of waiting in all.", who, where, why.clause, when(periods), words.Seconds(f.CostSeconds))
	f.Evidence = slices.Concat([]string{describeWaits(own)}, longestOf(periods), why.evidence, full.evidence)
	if named := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" }); len(named) > 1 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The replicas were %s.", words.List(named)))
	}
	f.Advice = strings.TrimSpace(a.adviceOnQueue(f) + " " + a.adviceOnPeers(f, len(names), roles, overload.extent()))
	return q
}

// waiting returns the episode's period up to the end of its last wait. The episode's own period ends with its last arrival.
func (e queueEpisode) waiting() period {
	p := e.period
	for _, row := range e.rows {
		wait, _ := e.waits.of(row)
		p.last = max(p.last, row.Arrival+int64(wait*1e9))
	}
	return p
}

func waitingPeriods(all []queueEpisode) (periods []period) {
	var each []sighting
	for _, e := range all {
		each = append(each, sighting{e.waiting(), never})
	}
	return faultsOf(each)[0].periods
}

func describeWaits(all []queueEpisode) string {
	if all[0].engine != nil {
		return describeTickWaits(all)
	}
	var queue, service stats.Sample
	var inferred int64
	for _, e := range all {
		eachAffected([]episode{e.episode}, e.waits.queued, func(row *request) {
			wait, _ := e.waits.of(row)
			if !requests.Known(row.Queue) {
				inferred++
			}
			queue.Add(float64(wait))
			if requests.Known(row.E2E) {
				service.Add(float64(max(e.waits.service(row), 0)))
			}
		})
	}
	waits := queue.Dist()
	w := all[0].waits
	text := fmt.Sprintf("They waited for a median of %s, and at most %s", words.Seconds(waits.P50), words.Seconds(waits.Max))
	if w.calm > 0 {
		text += fmt.Sprintf(", where a first token otherwise takes %s", words.Seconds(float64(w.calm)))
	}
	text += "."
	if service.Count() > 0 {
		text += fmt.Sprintf(" They were then served in %s.", words.Seconds(median(&service)))
	}
	if 2*inferred > queue.Count() {
		text += " Their spans have no queue time, so the wait is what their first tokens took beyond those of like prompts."
	}
	return text
}

// adviceOnQueue says how to mend the cause, if that is a fault, and otherwise how to raise the limit that was hit.
func (a *analysis) adviceOnQueue(f *finding.Finding) string {
	s := &a.server
	switch f.Cause {
	case finding.CausePrefixCache:
		return fmt.Sprintf("Find what changed at the start of the prompts, such as a time or an id, and send prompts that begin alike to "+
			"one replica. Also %s. More replicas would only hide it.", s.PrefixCache)
	case finding.CauseSlower:
		return "Check the GPUs' clocks, temperature and other tenants, the host's CPUs, and what was deployed then. " +
			"More room in the queue would not help."
	case finding.CauseLongPrompts:
		if f.Limit != finding.LimitKVCache {
			return fmt.Sprintf("So that short prompts can pass the long ones, %s; or send those to replicas of their own.", s.LongPrompts)
		}
	}
	switch f.Limit {
	case finding.LimitSequences:
		return fmt.Sprintf("To run more at once, %s. If tokens then come too slowly, add replicas.", s.Sequences)
	case finding.LimitKVCache:
		return fmt.Sprintf("To hold more at once, %s. A higher limit on sequences would not help. Failing that, add replicas.", s.KVCache)
	case finding.LimitPrefill:
		return fmt.Sprintf("To read prompts sooner, %s. If the GPU is already busy, add replicas, or servers for prefill alone.", s.Prefill)
	}
	if !slices.ContainsFunc(a.engines, func(e *engine) bool { return e.Has(engines.Running) }) {
		return "The spans do not show what was full, and so which setting to raise. The server's metrics would: add --scrape URL. " +
			"More replicas help in any case."
	}
	return "Nothing that the metrics show was plainly full. If the queue is brief, scrape more often with --scrape-every 1s. " +
		"More replicas help in any case."
}

// adviceOnPeers adds advice if only some replicas, or only those of one role, queued in a period.
func (a *analysis) adviceOnPeers(f *finding.Finding, queueing int, roles map[requests.Role]bool, p period) string {
	for role := range roles {
		metered := 0
		for _, e := range a.engines {
			if from, to := e.during(p); e.Role == role && sum(e.Ticks[from:to], engines.OutputTokens) > 0 {
				metered++
			}
		}
		switch {
		case len(roles) > 1, cmp.Or(f.Cause, finding.CauseArrivals) != finding.CauseArrivals:
		case queueing < max(countServing(a.stations, role, p), metered):
			return "Other replicas did not queue, so first route by load rather than in turn, and compare these replicas' settings with theirs."
		case role != requests.Whole:
			return fmt.Sprintf("Only the %s servers queued: add one, or move one over from the other role.", role)
		}
	}
	return ""
}

// typicalDecode is the time from the first token to the last on the busiest decode replica.
func typicalDecode(r *Report) float32 {
	var seconds float64
	var maxRequests int64
	for _, replica := range r.Replicas {
		if replica.Role == requests.Decode.String() && replica.E2E != nil && replica.TTFT != nil && replica.Requests > maxRequests {
			seconds = max(replica.E2E.P50-replica.TTFT.P50, 0)
			maxRequests = replica.Requests
		}
	}
	return float32(seconds)
}

// Rate writes a number of requests or tokens a second: "0.25", "7.3", "1,200".
func Rate(perSecond float64) string {
	if perSecond < 9.95 {
		return fmt.Sprintf("%.2g", perSecond)
	}
	return words.Number(int64(perSecond + 0.5))
}
