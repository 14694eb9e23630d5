package serving

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// This file finds the cause of a queue. It compares the traffic and the server's pace during the queue with those of the calm
// before it.

// ratio is one sum divided by another. Its value is unknown until something is added, so that every comparison with it is false.
type ratio struct{ sum, per float64 }

// add skips a pair in which either number is unknown or negative.
func (r *ratio) add(sum, per float64) {
	if sum >= 0 && per >= 0 {
		r.sum += sum
		r.per += per
	}
}

func (r ratio) value() float64 {
	if r.per == 0 {
		return unknown.Float64
	}
	return r.sum / r.per
}

// over returns how many times another ratio this one is.
func (r ratio) over(other ratio) float64 { return r.value() / other.value() }

// conditions are what a server was given in some time, and how fast it worked.
type conditions struct {
	// arrivals is requests a second. For a queue it covers only the time in which the queue grew.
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
	input := sum(ticks, engines.InputTokens)
	output := sum(ticks, engines.OutputTokens)
	hits := sum(ticks, engines.CacheHits)
	if begun := max(sum(ticks, engines.TTFT), sum(ticks, engines.Finished)); begun > 0 && input > 0 {
		c.input.add(input, begun)
		c.output.add(output, begun)
	}
	queries := sum(ticks, engines.CacheQueries)
	c.hits.add(hits, queries)
	if seconds := prefillSeconds(ticks); seconds > 0 {
		c.prefill.add(seconds, input*(1-hits/max(queries, 1)))
	}
	c.tpot.add(secondsIn(ticks, engines.TPOT), sum(ticks, engines.TPOT))
	if sum(ticks, engines.DecodeSeconds) > 0 {
		c.tpot.add(sum(ticks, engines.DecodeSeconds), output)
	}
	for i := range ticks {
		c.inputRate.add(ticks[i].Of(engines.InputTokens), ticks[i].Seconds())
		c.outputRate.add(ticks[i].Of(engines.OutputTokens), ticks[i].Seconds())
	}
}

const (
	// The calm needs minCalmRequests. No more than maxCalmRequests are used, from at most calmReach away, since traffic changes
	// with the time of day.
	minCalmRequests = 15
	maxCalmRequests = 2000
	calmReach       = int64(3600e9)
	// A calm of under minCalmSeconds is only the start of the batch that made the queue.
	minCalmSeconds = 3
	// A queue's growth is taken to last at least minGrowthSeconds seconds, since a batch arrives in no time.
	minGrowthSeconds = 1.0
)

// calmAround returns the periods before a fault in which nothing queued on one station or engine. With after, it adds those that follow.
func calmAround(life, extent period, queues []period, after bool) (calm []period) {
	from := max(life.first, extent.first-calmReach)
	until := extent.first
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

// conditionsOf returns the conditions during a queue's own episodes, and in the calm around them. all has every episode of the
// run. The calm after the queue is used only if there is too little before it.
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
		if calm.arrivals.sum >= minCalmRequests && calm.arrivals.per >= minCalmSeconds || calm.outputRate.sum > 0 && calm.input.per == 0 {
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
				if len(some) > maxCalmRequests {
					some = some[len(some)-maxCalmRequests:]
					p.first = some[0].Arrival
				}
				calm.arrivals.add(float64(len(some)), p.seconds())
				// Requests that were still being prefilled as the queue began belong to the queue.
				calm.addRequests(slices.DeleteFunc(slices.Clone(some), func(row *request) bool { return firstTokenOf(row) > p.last }))
			}
			for _, engine := range a.enginesOf(e.station) {
				engine.addCalm(&cachedCalm, periods)
			}
		}
	}
	if calm.hits.per == 0 || queued.hits.per == 0 {
		// The spans do not give the cache's hits, so those come from the metrics.
		calm.hits = cachedCalm.hits
		queued.hits = cachedQueued.hits
	}
	return calm, queued
}

func firstTokenOf(row *request) int64 { return row.Arrival + int64(requests.OrZero(row.TTFT)*1e9) }

// peak returns the index of the row that waited longest, up to which the queue grew. It is at least the middle row's.
func (e queueEpisode) peak() (at int) {
	longest := float32(0)
	for i, row := range e.rows {
		if wait, _ := e.waits.of(row); wait > longest {
			longest, at = wait, i
		}
	}
	return max(at, len(e.rows)/2)
}

// addRequestConditions adds the requests that came while the queue grew. It includes those that were being prefilled as the
// queue began, since they may have caused it.
func (e queueEpisode) addRequestConditions(c *conditions) {
	peak := e.peak()
	c.arrivals.add(float64(peak+1), max(period{e.first, e.rows[peak].Arrival}.seconds(), minGrowthSeconds))
	c.addRequests(e.rows[:peak+1])
	for i := e.from - 1; i >= max(e.from-maxNeighbours, 0); i-- {
		if firstTokenOf(e.waits.served[i]) > e.first {
			c.addRequests(e.waits.served[i : i+1])
		}
	}
}

// change is what explains a queue. Its cause may be empty.
type change struct {
	// clause completes the sentence "requests queued ...".
	cause, clause string
	evidence      []string
}

const (
	// These ratios to the calm are beyond what traffic drifts by.
	moreArrivals = 1.3
	longerTexts  = 1.5
	moreMisses   = 2
	slowerPace   = 1.5
	// minHitRateDrop is the smallest fall that counts in the share of prompt tokens that were cached.
	minHitRateDrop = 0.1
	// A prompt of under longPromptTokens takes about one step, with a cache or without.
	longPromptTokens = 512
)

// whatChanged names the cause of a queue by the first of several rules that its conditions meet.
func (a *analysis) whatChanged(own, all []queueEpisode, full bottleneck) change {
	calm, now := a.conditionsOf(own, all)
	arrivals, input, output := now.arrivals.over(calm.arrivals), now.input.over(calm.input), now.output.over(calm.output)
	prefill, tpot := now.prefill.over(calm.prefill), now.tpot.over(calm.tpot)
	misses := (1 - now.hits.value()) / max(1-calm.hits.value(), 0.01)
	beside := func(format string, text func(float64) string, now, calm ratio) []string {
		if unknown.Is(now.value() + calm.value()) {
			return nil
		}
		return []string{fmt.Sprintf(format, text(now.value()), text(calm.value()))}
	}
	ofArrivals := beside("Requests arrived at %s a second on a replica while it grew, and at %s otherwise.", Rate, now.arrivals, calm.arrivals)
	ofInput := beside("Their prompts had %s tokens on average, against %s.", Rate, now.input, calm.input)
	// The rise must also be three standard errors beyond what random arrivals give.
	rose := arrivals >= moreArrivals && math.Log(arrivals) >= 3*math.Sqrt(1/now.arrivals.sum+1/calm.arrivals.sum)
	if calm.input.per == 0 && calm.arrivals.per == 0 && calm.outputRate.sum > 0 {
		// The server counts no requests, so its rates of tokens stand in for them.
		in, out := now.inputRate.over(calm.inputRate), now.outputRate.over(calm.outputRate)
		arrivals = min(in, out)
		input = in / max(out, 1)
		rose = min(in, out) >= moreArrivals
		ofArrivals = beside("It counts no requests, but made %s tokens a second then, and %s otherwise.", Rate, now.outputRate, calm.outputRate)
		ofInput = beside("It read %s prompt tokens a second, against %s.", Rate, now.inputRate, calm.inputRate)
	} else if calm.arrivals.sum < minCalmRequests || calm.arrivals.per < minCalmSeconds {
		return change{evidence: []string{"Too little of the data is calm to say what changed."}}
	}
	usual := slices.Concat(ofArrivals, ofInput)
	switch {
	case input >= longerTexts && !(rose && arrivals > input):
		return change{finding.CauseLongPrompts, " behind long prompts", slices.Concat(ofInput, ofArrivals)}
	case misses >= moreMisses && calm.hits.value()-now.hits.value() >= minHitRateDrop && !(rose && arrivals > misses):
		return change{finding.CausePrefixCache, " once the prefix cache stopped hitting",
			slices.Concat(beside("The cache had %s of the prompts' tokens then, and %s otherwise.", words.Percent, now.hits, calm.hits), usual)}
	case rose && !(output > arrivals):
		return change{finding.CauseArrivals, " as more arrived than could be served", usual}
	case output >= longerTexts:
		ofOutput := beside("Answers had %s tokens on average, against %s.", Rate, now.output, calm.output)
		return change{"", " as answers grew longer", slices.Concat(ofOutput, usual)}
	case unknown.Is(misses) && prefill >= moreMisses && !(prefill < 2*tpot && tpot < 2*prefill):
		return change{"", " as prompts took longer to read", append(usual, fmt.Sprintf(
			"A prompt token took %s as long. That is how a prefix cache looks that has stopped hitting, but nothing here has its hits: "+
				"add --scrape URL.", words.Times(prefill)))}
	case unknown.Is(misses) && prefill >= moreMisses &&
		(full.limit == finding.LimitPrefill || full.prefilling >= busyPrefilling && now.input.value() >= longPromptTokens):
		// Steps that are full of prompts slow every token too, as a slower GPU would.
		text := fmt.Sprintf("A prompt token took %s as long, and a new token %s. Either the prefix cache stopped hitting or the server "+
			"has slowed. Its hits would tell, and nothing here has them: add --scrape URL.", words.Times(prefill), words.Times(tpot))
		return change{"", " as the same traffic took longer", append(usual, text)}
	case tpot >= slowerPace && !(prefill < moreArrivals) && servedLess(own, calm):
		return change{finding.CauseSlower, " as the server itself slowed down",
			slices.Concat(beside("A token took %s, against %s, and fewer were made each second.", words.Seconds, now.tpot, calm.tpot), usual)}
	case tpot >= slowerPace:
		return change{evidence: append(usual, beside("The traffic did not change enough to explain it. "+
			"A token took %s, against %s: the server is near its limit, where batches are full, or has slowed.",
			words.Seconds, now.tpot, calm.tpot)...)}
	}
	return change{
		evidence: append(usual, "Neither the traffic nor the server's pace changed enough to explain it, so the server may just be near its limit."),
	}
}

// servedLess reports whether the server got less done while the queue grew than in the calm, or than while the queue drained.
// That tells a slower server from full batches, which slow each token but make more tokens in all.
func servedLess(own []queueEpisode, calm conditions) bool {
	const (
		less     = 0.9
		muchLess = 0.6
	)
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
