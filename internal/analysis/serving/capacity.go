package serving

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/loadmodel"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// Capacity is what the servers were seen to do at each load. Rates are requests a second, and zero if not seen.
type Capacity struct {
	// Loads are in ascending order of what was offered.
	Loads []Load `json:"loads"`
	// Replicas served the Peak, which is the highest load that lasted.
	Peak     float64 `json:"peak"`
	Replicas int     `json:"replicas"`
	// HighestMet is the highest load on one replica at which nine in ten of the requests were good.
	HighestMet float64 `json:"highest_met,omitempty"`
	// Saturated is what one replica served while it had a queue.
	Saturated float64 `json:"saturated,omitempty"`
	// ReplicasNeeded would serve the peak: at HighestMet if there are objectives, and else at Saturated.
	ReplicasNeeded int `json:"replicas_needed,omitempty"`
	// Verdict says all that in words.
	Verdict string `json:"verdict"`
}

// Load is the times at which about one rate was offered.
type Load struct {
	Seconds float64 `json:"seconds"`
	Offered float64 `json:"offered"`
	Served  float64 `json:"served"`
	// Goodput is the rate of good requests: those that met the objectives, or without any, those that were answered and met no queue.
	Goodput float64 `json:"goodput"`
}

// A load is served well if goodShare of its requests are good.
const goodShare = 0.9

// bin counts the requests of a period. Of its arrivals, some can be judged and some of those are good. served counts the answers
// that ended in it, and tokens is the mean size of a request.
type bin struct {
	period
	arrivals, judged, good, served float64
	tokens                         ratio
	replicas                       int
	// troubled means that none of its requests count as good.
	troubled bool
}

func (b *bin) rate() float64 { return b.arrivals / b.seconds() }

func (b *bin) isGood() bool { return b.judged > 0 && b.good >= goodShare*b.judged }

func (b *bin) add(other bin) {
	b.period = period{cmp.Or(b.first, other.first), other.last}
	b.arrivals += other.arrivals
	b.judged += other.judged
	b.good += other.good
	b.served += other.served
	b.tokens.add(other.tokens.sum, other.tokens.per)
}

const (
	// maxBins keeps the search for levels quick. A level is a period with one rate of arrivals. It needs minLevelRequests and
	// minLevelSeconds.
	maxBins          = 1500
	minLevelRequests = 25
	minLevelSeconds  = 5
	// Levels whose rates are within the factor alikeLoads are shown as one. Requests whose sizes are within alikeSizes are
	// comparable.
	alikeLoads = 1.1
	alikeSizes = 1.5
	maxLoads   = 12
)

// capacity returns nil if there are too few requests, if they are of several models or roles, if only clients saw them, or if
// the load never changed and never filled a replica.
func (a *analysis) capacity(r *Report, objectives Objectives, findings []finding.Finding) *Capacity {
	disaggregated := slices.ContainsFunc(r.Replicas, func(replica Replica) bool { return replica.Role != "" })
	if r.Requests < 2*minLevelRequests || disaggregated || len(r.Models) > 1 && r.Models[1].Model != "" ||
		!a.figuresFromMetrics && a.Requests[0].ByClient() && r.Queue == nil {
		return nil
	}
	var troubled []period
	for _, f := range findings {
		if f.Kind == finding.Abandoned {
			troubled = append(troubled, period{f.Began.UnixNano(), f.Ended.UnixNano()})
		}
	}
	outages := len(troubled)
	var saturated, saturatedSize ratio
	for _, q := range a.queues {
		for _, e := range q.episodes {
			// A queue shows how many usual requests a replica can serve only if arrivals alone caused it, and its clients stayed
			// for their answers.
			troubled = append(troubled, e.period)
			if q.usual && !slices.ContainsFunc(troubled[:outages], e.overlaps) && !a.lostManyDuring(e) {
				e.addSaturation(&saturated, &saturatedSize)
			}
		}
	}
	// A server takes in one batch far faster than it can keep serving, so a load must last for two answers' time.
	shortest := float64(minLevelSeconds)
	if r.E2E != nil && r.TTFT != nil {
		shortest = max(shortest, 2*(r.E2E.P50-r.TTFT.P50))
	}
	levels := a.levelsOf(a.binsOf(troubled), shortest)
	if len(levels) == 0 || len(levels) == 1 && saturated.per == 0 {
		return nil
	}
	slices.SortStableFunc(levels, func(x, y bin) int { return cmp.Compare(x.rate(), y.rate()) })
	peak := levels[len(levels)-1]
	c := &Capacity{Loads: loadsOf(levels), Peak: tidy(peak.rate()), Replicas: peak.replicas}
	alike := func(size ratio) bool {
		return !(math.Abs(math.Log(size.value()/peak.tokens.value())) > math.Log(alikeSizes))
	}
	if saturated.sum >= minLevelRequests && alike(saturatedSize) {
		c.Saturated = tidy(saturated.value())
	}
	for _, level := range levels {
		// With a generous limit, requests can be good while a queue grows. So the rate is capped by what was served.
		if each := min(level.arrivals, level.served) / level.seconds() / float64(level.replicas); level.isGood() && alike(level.tokens) {
			c.HighestMet = max(c.HighestMet, tidy(min(each, cmp.Or(c.Saturated, each))))
		}
	}
	each := c.Saturated
	if objectives != (Objectives{}) {
		each = c.HighestMet
	}
	// If the peak was served well, the data does not show how few replicas would do.
	if each > 0 && !peak.isGood() && c.Peak > alikeLoads*each*float64(c.Replicas) {
		c.ReplicasNeeded = int(math.Ceil(c.Peak / each))
	}
	if len(c.Loads) == 1 && c.Saturated == 0 {
		return nil
	}
	c.Verdict = c.describe(peak.isGood() && len(a.queues) == 0)
	return c
}

func (c *Capacity) describe(neverFull bool) string {
	text := "No load that lasted, of requests like the peak's, had nine in ten good."
	if c.HighestMet > 0 {
		text = fmt.Sprintf("The most that a replica was seen to take with nine in ten good is %s a second.", Rate(c.HighestMet))
	}
	if c.Saturated > 0 {
		text += fmt.Sprintf(" With a queue, one served %s.", Rate(c.Saturated))
	}
	atLeast := int(math.Ceil(c.Peak / cmp.Or(c.Saturated, math.Inf(1))))
	switch {
	case c.ReplicasNeeded > atLeast && atLeast > 0:
		return text + fmt.Sprintf(" So the peak of %s takes %s at that good rate, and at least %d to keep up; it had %d.",
			Rate(c.Peak), words.Count(c.ReplicasNeeded, "replica"), atLeast, c.Replicas)
	case c.ReplicasNeeded > 0:
		return text + fmt.Sprintf(" So the peak of %s takes %s; it had %d.", Rate(c.Peak), words.Count(c.ReplicasNeeded, "replica"), c.Replicas)
	case neverFull:
		return text + " None was seen to fill, so its limit is higher, by how much is not known."
	}
	return text
}

// lostManyDuring reports whether the metrics show that many of a queue's requests were cut off.
func (a *analysis) lostManyDuring(q queueEpisode) bool {
	return slices.ContainsFunc(a.engines, func(e *engine) bool {
		return (e == q.engine || q.engine == nil && e.station == q.station) && e.lostDuring(q.period) >= minAffectedShare
	})
}

// addSaturation adds the rate of answers, and their sizes, over the times of a queue in which some request was always waiting.
func (e queueEpisode) addSaturation(served, tokens *ratio) {
	if e.engine != nil {
		from, to := e.engine.during(e.period)
		for i := from; i < to && e.engine.Has(engines.Finished); i++ {
			if t := &e.engine.Ticks[i]; t.Of(engines.Waiting) > 0 && e.engine.Ticks[i-1].Of(engines.Waiting) > 0 {
				served.add(t.Of(engines.Finished), t.Seconds())
				tokens.add(t.Of(engines.InputTokens)+t.Of(engines.OutputTokens), e.engine.ended(i))
			}
		}
		return
	}
	for _, s := range e.waits.backlogs(e.from, e.end(), e.waits.queued) {
		// The answers that end before the first waiter's belong to the time before the queue, so that part is skipped.
		first := e.waits.served[s.from]
		if p := (period{s.first + int64(max(e.waits.service(first), 0)*1e9), s.last}); p.seconds() >= minLevelSeconds && requests.Known(first.E2E) {
			served.add(float64(endedDuring(e.waits.served, p)), p.seconds())
			sampleOf(e.waits.served[s.from:s.to], func(row *request) { tokens.add(tokensOf(row), 1) })
		}
	}
}

// tokensOf returns a request's input and output tokens together, which may be unknown.
func tokensOf(row *request) float64 {
	if row.InputTokens < 0 || row.OutputTokens < 0 {
		return unknown.Float64
	}
	return float64(row.InputTokens) + float64(row.OutputTokens)
}

// binsOf cuts the run into equal bins. Without limits, no request is good in a troubled period, which is one with a queue or an outage.
func (a *analysis) binsOf(troubled []period) []bin {
	var life period
	if a.figuresFromMetrics {
		life = lifeOf(a.engines)
	} else {
		life = period{a.Requests[0].Arrival, a.Requests[len(a.Requests)-1].Arrival}
	}
	width := max(1e9, life.length()/maxBins)
	bins := make([]bin, life.length()/width)
	for i := range bins {
		b := &bins[i]
		b.period = period{life.first + int64(i)*width, life.first + int64(i+1)*width}
		b.troubled = a.limits == limits{} && slices.ContainsFunc(troubled, func(p period) bool { return p.has(b.first + width/2) })
	}
	if !a.figuresFromMetrics {
		for _, row := range a.Requests {
			if at := (endOf(row) - life.first) / width; at < int64(len(bins)) && requests.Known(row.E2E) {
				bins[at].served++
			}
			if at := (row.Arrival - life.first) / width; at < int64(len(bins)) {
				a.addArrival(&bins[at], row)
			}
		}
	}
	for _, e := range a.engines {
		for at := range bins {
			a.addTicks(&bins[at], e)
		}
	}
	return bins
}

func (a *analysis) addArrival(b *bin, row *request) {
	b.arrivals++
	b.tokens.add(tokensOf(row), 1)
	if met, known := a.meets(row); known {
		b.judged++
		if met && !b.troubled {
			b.good++
		}
	}
}

// addTicks adds to a bin its share of each of an engine's ticks that reach into it.
func (a *analysis) addTicks(b *bin, e *engine) {
	for i, to := e.during(b.period); i < to && !e.SinceStart; i++ {
		t := &e.Ticks[i]
		share := float64(max(min(t.End, b.last)-max(t.Start, b.first), 0)) / float64(t.End-t.Start)
		switch {
		case t.IsGap:
		case a.figuresFromMetrics:
			b.arrivals += share * e.arrivals(i)
			b.judged += share * e.ended(i)
			b.served += share * t.Of(engines.Finished)
			b.tokens.add(share*(t.Of(engines.InputTokens)+t.Of(engines.OutputTokens)), share*e.ended(i))
			if !b.troubled {
				b.good += share * a.limits.metIn(t)
			}
		case !e.behindGateway: // A server's own spans lack the requests that were cut off.
			b.arrivals += share * e.lost[i]
			b.judged += share * e.lost[i]
		}
	}
}

// levelsOf joins neighbouring bins into levels. It compares the square roots of the counts (Anscombe's transform), whose noise
// is the same at any rate.
func (a *analysis) levelsOf(bins []bin, shortest float64) (levels []bin) {
	readings := make([]reading, len(bins))
	var changes []float64
	for i, b := range bins {
		readings[i].excess = math.Sqrt(max(b.arrivals, 0) + 3.0/8)
		if i > 0 {
			changes = append(changes, math.Abs(readings[i].excess-readings[i-1].excess))
		}
	}
	if len(bins) < minReadings {
		return nil
	}
	// A missed change blurs two loads, while a false one only repeats a load. So the noise is scaled down, to find changes more
	// readily than for replicas. randomNoise is the deviation of the transformed count for random arrivals.
	const (
		noiseScale  = 0.6
		randomNoise = 0.5
	)
	noise := max(randomNoise, 0.05*readings[len(readings)/2].excess)
	// Requests may come more evenly than at random, which lowers the noise. Metrics cannot show that, since one tick is spread
	// evenly over its bins.
	if !a.figuresFromMetrics {
		noise = min(noise, max(loadmodel.DeviationOfChanges(changes), 0.2))
	}
	for _, run := range splitByLevel(readings, noiseScale*noise) {
		var level bin
		for _, b := range bins[:len(run)] {
			level.add(b)
		}
		bins = bins[len(run):]
		if level.arrivals < minLevelRequests || level.seconds() < shortest {
			continue
		}
		// While an earlier queue drains, requests fare worse than their own rate would have them.
		if !level.isGood() && level.served > alikeLoads*level.arrivals {
			continue
		}
		for _, e := range a.engines {
			if from, to := e.during(level.period); sum(e.Ticks[from:to], engines.Finished) > 0 {
				level.replicas++
			}
		}
		named := slices.DeleteFunc(slices.Clone(a.stations), func(s station) bool { return s.name == "" })
		level.replicas = max(level.replicas, countServing(named, requests.Whole, level.period), 1)
		levels = append(levels, level)
	}
	return levels
}

// loadsOf joins the sorted levels that are alike in rate.
func loadsOf(levels []bin) (loads []Load) {
	for alike := alikeLoads; len(loads) == 0 || len(loads) > maxLoads; alike *= alikeLoads {
		loads = loads[:0]
		for rest := levels; len(rest) > 0; {
			var sum bin
			var seconds float64
			// Good and bad levels are kept apart, unless there are too many levels to show.
			isLike := func(first, other bin) bool {
				return other.rate() <= alike*first.rate() && (other.isGood() == first.isGood() || len(levels) > maxLoads)
			}
			for first := rest[0]; len(rest) > 0 && isLike(first, rest[0]); rest = rest[1:] {
				sum.add(rest[0])
				seconds += rest[0].seconds()
			}
			offered := sum.arrivals / seconds
			loads = append(loads, Load{tidy(seconds), tidy(offered), tidy(sum.served / seconds), tidy(offered * min(sum.good/max(sum.judged, 1), 1))})
		}
	}
	return loads
}
