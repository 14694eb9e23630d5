package serving

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// This file says what changed when a queue formed: it sets the traffic and the server's pace then beside those of the calm before.

// ratio is a sum over another. Its value is NaN while nothing is known, so that every comparison with it fails.
type ratio struct{ sum, per float64 }

func (r *ratio) add(sum, per float64) {
	if sum >= 0 && per >= 0 {
		r.sum, r.per = r.sum+sum, r.per+per
	}
}

func (r ratio) value() float64 {
	if r.per == 0 {
		return math.NaN()
	}
	return r.sum / r.per
}

// conditions are what a server was given in some time, and how fast it worked.
type conditions struct {
	// arrivals are for each second. In a queue they are of the time in which it grew.
	arrivals ratio
	// input and output are tokens for each request, and hits the share of the input that was cached.
	input, output, hits ratio
	// prefill is seconds for each prompt token that was computed, and tpot for each new token.
	prefill, tpot ratio
	// inputRate and outputRate are tokens a second, for a server that counts no requests.
	inputRate, outputRate ratio
}

func (c *conditions) addRequests(rows []*request) {
	for _, row := range rows {
		c.input.add(float64(row.InputTokens), 1)
		c.hits.add(float64(row.CachedTokens), float64(row.InputTokens))
		c.tpot.add(float64(row.TPOT), 1)
		if row.Ending == requests.Answered {
			c.output.add(float64(row.OutputTokens), 1)
		}
		if requests.Known(row.Queue) {
			c.prefill.add(float64(row.Prefill), float64(row.Computed()))
		}
	}
}

func (c *conditions) addTicks(ticks []tick) {
	input, output, hits := sum(ticks, engines.InputTokens), sum(ticks, engines.OutputTokens), sum(ticks, engines.CacheHits)
	if begun := max(sum(ticks, engines.TTFT), sum(ticks, engines.Finished)); begun > 0 && input > 0 {
		c.input.add(input, begun)
		c.output.add(output, begun)
	}
	queries := sum(ticks, engines.CacheQueries)
	c.hits.add(hits, queries)
	if seconds := secondsIn(ticks, engines.Prefill) + sum(ticks, engines.PrefillSeconds); seconds > 0 {
		c.prefill.add(seconds, input*(1-hits/max(queries, 1)))
	}
	if c.tpot.add(secondsIn(ticks, engines.TPOT), sum(ticks, engines.TPOT)); sum(ticks, engines.DecodeSeconds) > 0 {
		c.tpot.add(sum(ticks, engines.DecodeSeconds), output)
	}
	for i := range ticks {
		c.inputRate.add(ticks[i].Of(engines.InputTokens), ticks[i].Seconds())
		c.outputRate.add(ticks[i].Of(engines.OutputTokens), ticks[i].Seconds())
	}
}

const (
	// leastCalm requests say what is usual. More than mostCalm, or than an hour's, would be of another time of day.
	leastCalm, mostCalm, calmReach = 15, 2000, int64(3600e9)
	// Requests that came within briefestCalm seconds are the head of a batch.
	briefestCalm = 3
	// A queue's growth is taken to last at least leastGrowth seconds, since a batch arrives in no time.
	leastGrowth = 1.0
)

// calmAround returns the periods before a fault in which nothing queued on one station or engine. With after, it adds those that follow.
func calmAround(life, extent period, queues []period, after bool) (calm []period) {
	from, until := max(life.first, extent.first-calmReach), extent.first
	if after {
		until = min(life.last, extent.last+calmReach)
	}
	for _, p := range append(slices.Clip(queues), period{until, until}) {
		if to := min(p.first, until); to > from {
			calm = append(calm, period{from, to})
		}
		from = max(from, p.last)
	}
	return calm
}

// conditionsOf returns those of the calm, and those of some episodes.
func (a *analysis) conditionsOf(own, all []queueEpisode) (calm, queued conditions) {
	extent := period{own[0].first, own[len(own)-1].last}
	var cachedCalm, cachedQueued conditions
	for _, e := range own {
		if e.engine != nil {
			e.addTickConditions(&queued)
			continue
		}
		e.addRequestConditions(&queued)
		for _, engine := range a.enginesOf(e.station) {
			from, to := engine.during(e.waiting())
			cachedQueued.addTicks(engine.Ticks[from:to])
		}
	}
	for _, after := range []bool{false, true} {
		if calm.arrivals.sum >= leastCalm && calm.arrivals.per >= briefestCalm || calm.outputRate.sum > 0 && calm.input.per == 0 {
			break
		}
		calm, cachedCalm = conditions{}, conditions{}
		for i, e := range own {
			same := func(other queueEpisode) bool { return other.station == e.station && other.engine == e.engine }
			if slices.ContainsFunc(own[:i], same) {
				continue
			}
			var queues []period
			for _, other := range all {
				if same(other) {
					queues = append(queues, other.period)
				}
			}
			if e.engine != nil {
				e.engine.addCalm(&calm, calmAround(e.engine.life(), extent, queues, after))
				continue
			}
			rows := e.waits.served
			periods := calmAround(period{rows[0].Arrival, rows[len(rows)-1].Arrival}, extent, queues, after)
			for _, p := range periods {
				some := during(rows, period{p.first, p.last - 1})
				if len(some) > mostCalm {
					some = some[len(some)-mostCalm:]
					p.first = some[0].Arrival
				}
				calm.arrivals.add(float64(len(some)), p.seconds())
				// Those that were still being prefilled as the queue began are its own.
				calm.addRequests(slices.DeleteFunc(slices.Clone(some), func(row *request) bool { return firstTokenOf(row) > p.last }))
			}
			for _, engine := range a.enginesOf(e.station) {
				engine.addCalm(&cachedCalm, periods)
			}
		}
	}
	if calm.hits.per == 0 || queued.hits.per == 0 {
		// The spans do not know the hits, and so their prefill is for each token of the prompt.
		calm.hits, queued.hits = cachedCalm.hits, cachedQueued.hits
	}
	return calm, queued
}

func firstTokenOf(row *request) int64 { return row.Arrival + int64(requests.OrZero(row.TTFT)*1e9) }

// peak is the index of the row up to which the queue grew, and at least the middle one.
func (e queueEpisode) peak() (at int) {
	longest := float32(0)
	for i, row := range e.rows {
		if wait, _ := e.waits.of(row); wait > longest {
			longest, at = wait, i
		}
	}
	return max(at, len(e.rows)/2)
}

// addRequestConditions takes in the requests that were being prefilled as the queue began, since they may have caused it.
func (e queueEpisode) addRequestConditions(c *conditions) {
	peak := e.peak()
	c.arrivals.add(float64(peak+1), max(period{e.first, e.rows[peak].Arrival}.seconds(), leastGrowth))
	c.addRequests(e.rows[:peak+1])
	for i := e.from - 1; i >= max(e.from-maxNeighbours, 0); i-- {
		if firstTokenOf(e.waits.served[i]) > e.first {
			c.addRequests(e.waits.served[i : i+1])
		}
	}
}

// change is what explains a queue. Its cause may be empty.
type change struct {
	// clause follows "requests queued".
	cause, clause string
	evidence      []string
}

const (
	// These ratios to the calm are beyond what traffic drifts by.
	moreArrivals, longerTexts, moreMisses, slowerPace = 1.3, 1.5, 2, 1.5
	// fewerHits is the least fall in the share of prompts that the cache had.
	fewerHits = 0.1
	// A prompt of fewer tokens than cacheable takes about one step, with a cache or without.
	cacheable = 512
)

func (a *analysis) whatChanged(own, all []queueEpisode, full fullness) change {
	calm, now := a.conditionsOf(own, all)
	times := func(of func(*conditions) ratio) float64 { return of(&now).value() / of(&calm).value() }
	arrivals, input, output := times(func(c *conditions) ratio { return c.arrivals }), times(func(c *conditions) ratio { return c.input }), times(func(c *conditions) ratio { return c.output })
	prefill, tpot := times(func(c *conditions) ratio { return c.prefill }), times(func(c *conditions) ratio { return c.tpot })
	misses := (1 - now.hits.value()) / max(1-calm.hits.value(), 0.01)
	beside := func(format string, text func(float64) string, now, calm ratio) []string {
		if math.IsNaN(now.value() + calm.value()) {
			return nil
		}
		return []string{fmt.Sprintf(format, text(now.value()), text(calm.value()))}
	}
	ofArrivals := beside("Requests arrived at %s a second on a replica while it grew, and at %s otherwise.", Rate, now.arrivals, calm.arrivals)
	ofInput := beside("Their prompts had %s tokens on average, against %s.", Rate, now.input, calm.input)
	// So many more are no luck of the draw.
	rose := arrivals >= moreArrivals && math.Log(arrivals) >= 3*math.Sqrt(1/now.arrivals.sum+1/calm.arrivals.sum)
	if calm.input.per == 0 && calm.arrivals.per == 0 && calm.outputRate.sum > 0 {
		in, out := times(func(c *conditions) ratio { return c.inputRate }), times(func(c *conditions) ratio { return c.outputRate })
		arrivals, input, rose = min(in, out), in/max(out, 1), min(in, out) >= moreArrivals
		ofArrivals = beside("It counts no requests, but made %s tokens a second then, and %s otherwise.", Rate, now.outputRate, calm.outputRate)
		ofInput = beside("It read %s prompt tokens a second, against %s.", Rate, now.inputRate, calm.inputRate)
	} else if calm.arrivals.sum < leastCalm || calm.arrivals.per < briefestCalm {
		return change{evidence: []string{"Too little of the data is calm to say what changed."}}
	}
	usual := slices.Concat(ofArrivals, ofInput)
	switch {
	case input >= longerTexts && !(rose && arrivals > input):
		return change{finding.CauseLongPrompts, " behind long prompts", slices.Concat(ofInput, ofArrivals)}
	case misses >= moreMisses && calm.hits.value()-now.hits.value() >= fewerHits && !(rose && arrivals > misses):
		return change{finding.CausePrefixCache, " once the prefix cache stopped hitting",
			slices.Concat(beside("The cache had %s of the prompts' tokens then, and %s otherwise.", words.Percent, now.hits, calm.hits), usual)}
	case rose && !(output > arrivals):
		return change{finding.CauseArrivals, " as more arrived than could be served", usual}
	case output >= longerTexts:
		return change{"", " as answers grew longer", slices.Concat(beside("Answers had %s tokens on average, against %s.", Rate, now.output, calm.output), usual)}
	case math.IsNaN(misses) && prefill >= moreMisses && !(prefill < 2*tpot && tpot < 2*prefill):
		return change{"", " as prompts took longer to read", append(usual, fmt.Sprintf(
			"A prompt token took %s as long. That is how a prefix cache looks that has stopped hitting, but nothing here has its hits: add --scrape URL.", words.Times(prefill)))}
	case math.IsNaN(misses) && prefill >= moreMisses && (full.limit == finding.LimitPrefill || full.prefilling >= busyPrefilling && now.input.value() >= cacheable):
		// Steps that are full of prompts slow every token too, as a slower GPU would.
		return change{"", " as the same traffic took longer", append(usual, fmt.Sprintf("A prompt token took %s as long, and a new token %s. Either the prefix cache stopped hitting or the server "+
			"has slowed. Its hits would tell, and nothing here has them: add --scrape URL.", words.Times(prefill), words.Times(tpot)))}
	case tpot >= slowerPace && !(prefill < moreArrivals) && servedLess(own, calm):
		return change{finding.CauseSlower, " as the server itself slowed down",
			slices.Concat(beside("A token took %s, against %s, and fewer were made each second.", words.Seconds, now.tpot, calm.tpot), usual)}
	case tpot >= slowerPace:
		return change{evidence: append(usual, beside("The traffic did not change enough to explain it. A token took %s, against %s: the server is near its limit, where batches are full, or has slowed.",
			words.Seconds, now.tpot, calm.tpot)...)}
	}
	return change{evidence: append(usual, "Neither the traffic nor the server's pace changed enough to explain it, so the server may just be near its limit.")}
}

// servedLess reports whether less got done while the queue grew than in the calm, or than as it drained. Full batches alone slow each token, and yet make more.
func servedLess(own []queueEpisode, calm conditions) bool {
	const less, muchLess = 0.9, 0.6
	var growing, draining ratio
	for _, e := range own {
		if e.engine != nil {
			from, to := e.engine.during(e.period)
			grown := from + len(e.growingTicks())
			for i := from; i < to; i++ {
				if t := &e.engine.Ticks[i]; i < grown {
					growing.add(t.Of(engines.OutputTokens), t.Seconds())
				} else {
					draining.add(t.Of(engines.OutputTokens), t.Seconds())
				}
			}
			continue
		}
		growth := period{e.first, e.rows[e.peak()].Arrival}
		growing.add(float64(endedDuring(e.waits.served[:e.end()], growth)), growth.seconds())
	}
	if own[0].engine != nil {
		return growing.value() < less*calm.outputRate.value() || growing.value() < muchLess*draining.value()
	}
	return growing.value() < less*calm.arrivals.value()
}

// endedDuring counts the rows that were answered in a period.
func endedDuring(rows []*request, p period) (n int) {
	begun := len(during(rows, period{0, p.first}))
	for _, row := range during(rows[max(begun-maxNeighbours, 0):], period{0, p.last}) {
		if end := endOf(row); requests.Known(row.E2E) && end > p.first && end <= p.last {
			n++
		}
	}
	return n
}
