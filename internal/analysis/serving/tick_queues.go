package serving

import (
	"fmt"

	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// meanOf returns the mean of a histogram in a tick, which is unknown if nothing was observed.
func meanOf(t *tick, q engines.Quantity) float64 {
	return ratio{float64(t.Histogram(q).Sum), t.Of(q)}.value()
}

// calmOf is the TTFT of an engine's quicker ticks. If it always queued, that is what the queue leaves of the TTFT.
func calmOf(e *engines.Engine) float64 {
	var means []float64
	for i := range e.Ticks {
		if mean := meanOf(&e.Ticks[i], engines.TTFT); mean > 0 {
			means = append(means, mean)
		}
	}
	if len(means) == 0 {
		return 0
	}
	calm := stats.Quantile(means, 0.2)
	if queue := secondsIn(e.Ticks, engines.Queue) / sum(e.Ticks, engines.Queue); queue > 0 {
		own := secondsIn(e.Ticks, engines.Prefill) / sum(e.Ticks, engines.Prefill)
		if !(own > 0) {
			own = max(secondsIn(e.Ticks, engines.TTFT)/sum(e.Ticks, engines.TTFT)-queue, calm/(2*slowFactor))
		}
		calm = min(calm, 2*own)
	}
	return calm
}

// isQueueing reports whether requests waited long in a tick. Without a TTFT, they do if as many wait as half of those that run.
func (e *engine) isQueueing(i int) bool {
	t, before := &e.Ticks[i], &e.Ticks[i-1]
	switch {
	case t.IsGap:
		return false
	case !e.Has(engines.TTFT):
		return t.Of(engines.Waiting) >= max(t.Of(engines.Running)/2, 1) && before.Of(engines.Waiting) > 0
	case t.Of(engines.TTFT) == 0:
		return t.Of(engines.Waiting) > 0 && before.Of(engines.Waiting) > 0
	}
	return meanOf(t, engines.TTFT) >= max(slowFactor*e.calm, minWaitSeconds)
}

// maxGaugeSeconds is the longest that a gauge is taken to hold.
const maxGaugeSeconds = 15 * 60

// queues returns the times at which an engine queued.
func (e *engine) queues() (found []queueEpisode) {
	for from := 1; from < len(e.Ticks) && !e.SinceStart; from++ {
		if !e.isQueueing(from) {
			continue
		}
		to := from + 1
		for next, lull := to, int64(0); next < len(e.Ticks) && lull <= maxLullNanos; next++ {
			// A tick that one long step filled is no lull.
			if t := &e.Ticks[next]; e.isQueueing(next) {
				to, lull = next+1, 0
			} else if t.IsGap || t.Of(engines.Running) == 0 || t.Of(engines.OutputTokens) > t.Of(engines.Running) {
				lull += t.End - t.Start
			}
		}
		if q, ok := e.queueIn(from, to); ok {
			found = append(found, q)
		} else if q.affected >= 2*minWaiters && q.length() > max(e.slowPeriod.length(), 2*minQueueNanos) {
			e.slowPeriod = q.period
		}
		from = to
	}
	return found
}

// queueIn returns the episode of a range of ticks with slow first tokens, and whether it is a queue. That takes evidence that
// the requests waited, and for longer than one brief batch does.
func (e *engine) queueIn(from, to int) (q queueEpisode, ok bool) {
	ticks := e.Ticks[from:to]
	q = queueEpisode{station: noStation, engine: e}
	q.sighting = e.sighting(from, to)
	q.affected = int(sum(ticks, engines.TTFT))
	var byGauge, standing, longest, maxWaiting float64
	for i := from; i < to; i++ {
		t := &e.Ticks[i]
		now, before := t.Of(engines.Waiting), e.Ticks[i-1].Of(engines.Waiting)
		maxWaiting = max(maxWaiting, now)
		byGauge += (now + before) / 2 * min(t.Seconds(), maxGaugeSeconds)
		if now > 0 && before > 0 {
			standing += t.Seconds()
		}
		for _, b := range t.Histogram(engines.TTFT).Buckets {
			longest = max(longest, float64(b.Low+b.High)/2)
		}
	}
	lasts := float64(minQueueNanos) / 1e9
	q.waited = byGauge
	if !e.Has(engines.TTFT) {
		return q, standing >= lasts
	}
	// Some servers count a wait only once its request has ended.
	if e.Has(engines.Queue) {
		// A scrape that catches one or two waiting says little of the whole tick.
		if maxWaiting <= 2 {
			byGauge = 0
		}
		q.waited = max(secondsIn(e.Ticks[from:min(to+1, len(e.Ticks))], engines.Queue), byGauge*0.9)
	}
	behind := e.behindPrompts(from, to)
	q.waited += behind
	slower := secondsIn(ticks, engines.TTFT) - e.calm*float64(q.affected)
	if q.affected >= minWaiters && slower > 0 {
		q.waited = min(q.waited, max(slower, byGauge))
	}
	brief := standing < lasts && (longest < float64(briefBatchNanos)/1e9 || len(ticks) == 1 && longest < lasts)
	waiters := float64(q.affected) + ticks[len(ticks)-1].Of(engines.Waiting)
	heldUp := behind >= minWaitSeconds*float64(q.affected)
	return q, q.length() >= minQueueNanos*9/10 && !brief && waiters >= minWaitersAfter(from) && q.waited >= lasts && (q.waited >= slower/3 || heldUp)
}

// behindPrompts returns the seconds for which the requests of some ticks waited to be queued, because the engine was in a step
// that read a long prompt.
func (e *engine) behindPrompts(from, to int) float64 {
	ticks := e.Ticks[from:min(to+1, len(e.Ticks))]
	firstTokens := secondsIn(ticks, engines.TTFT)
	prefill := secondsIn(ticks, engines.Prefill)
	// The other parts are counted only once a request has ended, and never if it is cut off.
	unended := ticks[len(ticks)-1].Of(engines.Running) + e.lostDuring(period{ticks[0].Start, ticks[len(ticks)-1].End - 1})*sum(ticks, engines.TTFT)
	rest := firstTokens*(1-unended/sum(ticks, engines.TTFT)) - secondsIn(ticks, engines.Queue) - prefill
	// A remainder that is longer than all the prefills cannot have been spent behind them. It is the front end's.
	if !(rest > 0 && rest <= prefill && e.Has(engines.Queue)) {
		return 0
	}
	return rest
}

// sighting returns the sighting that a range of ticks makes. The next tick, which lacks the symptom, clears it.
func (e *engine) sighting(from, to int) sighting {
	s := sighting{period{e.Ticks[from].Start, e.Ticks[to-1].End - 1}, never}
	if to < len(e.Ticks) {
		s.cleared = e.Ticks[to].End
	}
	return s
}

// arrivals are the requests that came in a tick: those that left the server, and those by which it filled.
func (e *engine) arrivals(i int) float64 {
	return e.ended(i) + present(&e.Ticks[i]) - present(&e.Ticks[i-1])
}

// ended counts the requests that left in a tick, in any way.
func (e *engine) ended(i int) float64 {
	t := &e.Ticks[i]
	return max(t.Of(engines.Finished)+max(e.lost[i]-t.Of(engines.Aborted), 0), e.lost[i])
}

// lostDuring returns the share of the requests that left in a period which were cut off.
func (e *engine) lostDuring(p period) float64 {
	var share ratio
	for i, to := e.during(p); i < to; i++ {
		share.add(e.lost[i], e.ended(i))
	}
	return share.value()
}

// growingTicks returns an episode's ticks up to its longest queue, and at least half of them.
func (e queueEpisode) growingTicks() []tick {
	from, to := e.engine.during(e.period)
	peak := from
	for i := from; i < to; i++ {
		if e.engine.Ticks[i].Of(engines.Waiting) > e.engine.Ticks[peak].Of(engines.Waiting) {
			peak = i
		}
	}
	return e.engine.Ticks[from : max(peak, (from+to-1)/2)+1]
}

// addTickConditions adds the conditions of an episode from metrics. The sizes come from all of its ticks, since prompts are
// counted only once they leave the queue.
func (e queueEpisode) addTickConditions(c *conditions) {
	from, to := e.engine.during(e.period)
	// The pace comes only from the growth of the queue, since a server that had slowed is quick again as its queue drains.
	var growing conditions
	growing.addTicks(e.growingTicks())
	before := *c
	c.addTicks(e.engine.Ticks[from:to])
	if growing.tpot.per > 0 {
		c.tpot = ratio{before.tpot.sum + growing.tpot.sum, before.tpot.per + growing.tpot.per}
	}
	// A batch that arrived at once shows in the gauge a tick before it shows in the TTFT.
	first := from
	if from > 1 && !e.engine.Ticks[from-1].IsGap && e.engine.Ticks[from-1].Of(engines.Waiting) > e.engine.Ticks[to-1].Of(engines.Waiting)+minWaiters {
		first--
	}
	e.engine.addArrivals(c, first, from+len(e.growingTicks()))
}

func (e *engine) addArrivals(c *conditions, from, to int) {
	arrivals := 0.0
	for i := from; i < to; i++ {
		arrivals += e.arrivals(i)
	}
	if e.Has(engines.Finished) && to > from {
		c.arrivals.add(max(arrivals, 0), period{e.Ticks[from].Start, e.Ticks[to-1].End}.seconds())
	}
}

// addCalm adds the ticks that lie within some periods. It leaves out those at a period's end in which requests already waited.
func (e *engine) addCalm(c *conditions, periods []period) {
	for _, p := range periods {
		from, to := e.during(p)
		for to > from && (e.Ticks[to-1].End > p.last || e.Ticks[to-1].Of(engines.Waiting) > 0) {
			to--
		}
		for i := from; i < to; i++ {
			if e.Ticks[i].IsGap {
				from = i + 1
			}
		}
		c.addTicks(e.Ticks[from:to])
		e.addArrivals(c, from, to)
	}
}

func describeTickWaits(all []queueEpisode) string {
	var ttft ratio
	maxWaiting := 0.0
	for _, e := range all {
		from, to := e.engine.during(e.period)
		for i := from; i < to; i++ {
			t := &e.engine.Ticks[i]
			ttft.add(float64(t.Histogram(engines.TTFT).Sum), t.Of(engines.TTFT))
			maxWaiting = max(maxWaiting, t.Of(engines.Waiting))
		}
	}
	text := "By the server's metrics, "
	if !unknown.Is(ttft.value()) {
		text += fmt.Sprintf("a first token took %s on average, where it otherwise takes %s",
			words.Seconds(ttft.value()), words.Seconds(all[0].engine.calm))
		if maxWaiting == 0 {
			return text + "."
		}
		text += ", and "
	}
	return text + fmt.Sprintf("up to %s waited at once.", words.Number(int64(maxWaiting)))
}
