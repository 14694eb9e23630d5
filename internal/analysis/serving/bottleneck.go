package serving

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// This file says what was full while requests waited. Metrics show it. Spans show it only if requests differ
// in size: under a limit on sequences their number stays flat, and in a full KV cache their tokens do.

// bottleneck is what was full while requests waited. Its limit is empty if the data does not show that.
type bottleneck struct {
	limit    string
	evidence []string
	// prefilling is the share of the time in which some prompt was being read. It may be unknown.
	prefilling float64
}

func (f bottleneck) describePrefill() []string {
	return []string{fmt.Sprintf("Meanwhile it was reading prompts for %s of the time.", words.Percent(min(f.prefilling, 1)))}
}

const (
	// Prefill is the limit if one is under way for alwaysPrefilling of the time. If the prompts caused the queue, busyPrefilling
	// is enough.
	alwaysPrefilling = 0.85
	busyPrefilling   = 0.4
	// A cache has no room if one more request of the usual size would fill it to fullCache. From tightCache, it may have no room
	// for a larger request.
	fullCache  = 0.97
	tightCache = 0.75
	// Two numbers of running requests count as the same if they differ by at most this share.
	sameCountShare = 0.03
)

// whatWasFull returns the bottleneck of the episode that cost most. It prefers the metrics to the spans.
func (a *analysis) whatWasFull(all []queueEpisode) bottleneck {
	worst := all[0]
	for _, e := range all {
		if e.waited > worst.waited {
			worst = e
		}
	}
	if worst.engine != nil {
		return worst.engine.bottleneck(worst.period)
	}
	fromSpans := worst.bottleneck()
	for _, e := range a.enginesOf(worst.station) {
		if full := e.bottleneck(worst.waiting()); full.limit != "" {
			if !unknown.Is(fromSpans.prefilling) {
				full.prefilling = fromSpans.prefilling
			}
			return full
		}
		if !e.traced {
			return bottleneck{prefilling: fromSpans.prefilling} // A sample of the requests shows no limit.
		}
	}
	return fromSpans
}

// bottleneck reads from an engine's gauges what was full in the ticks of a period in which requests waited.
func (e *engine) bottleneck(p period) bottleneck {
	from, to := e.during(p)
	ticks := e.Ticks[from:to]
	full := bottleneck{prefilling: unknown.Float64}
	if len(ticks) > 0 && (e.Has(engines.Prefill) || e.Has(engines.PrefillSeconds)) {
		covered := period{ticks[0].Start, ticks[len(ticks)-1].End}
		full.prefilling = prefillSeconds(ticks) / covered.seconds()
	}
	var running, used, needed, batches []float64
	peak := 0.0
	before, after := e.during(period{p.first - calmReach, p.last + calmReach})
	for i := before; i < after; i++ {
		peak = max(peak, e.Ticks[i].Of(engines.Running))
	}
	for i := from; i < to; i++ {
		t := &e.Ticks[i]
		count, share := t.Of(engines.Running), t.Of(engines.KVUsage)
		if t.Of(engines.Waiting) == 0 || count == 0 {
			continue
		}
		// The gauges are read after a step, when the requests that ended in it have left, so they undercount a full batch. The
		// new tokens of each step give the true batch, unless a step makes several tokens for each request.
		if batch := t.Of(engines.OutputTokens) / t.Of(engines.Steps); batch <= peak+1 && e.Ticks[i-1].Of(engines.Waiting) > 0 {
			batches = append(batches, batch)
			share = min(share*max(batch/count, 1), 1)
			count = max(count, batch)
		}
		running = append(running, t.Of(engines.Running))
		used = append(used, t.Of(engines.KVUsage))
		needed = append(needed, share*(1+1/count))
	}
	if len(running) == 0 {
		return full
	}
	preempted := sum(ticks, engines.Preemptions)
	cache := ""
	if e.Has(engines.KVUsage) {
		cache = fmt.Sprintf(", with the KV cache %s full", words.Percent(stats.Median(used)))
	}
	atPeak := countNear(running, peak)
	isFlat := atPeak > 1 && (2*atPeak >= len(running) || 4*atPeak >= len(running) && full.prefilling < alwaysPrefilling)
	if len(batches) > 0 {
		if batch := max(math.Round(stats.Median(batches)), peak); 4*countNear(batches, batch) >= len(batches) {
			isFlat, peak = true, batch
		}
	}
	// withOneMore is how full the cache would be with one more request of the usual size.
	withOneMore := stats.Median(needed)
	noRoom := withOneMore >= fullCache && (!isFlat || preempted > 0 || stats.Median(used) >= 0.9)
	preemptsWhenTight := preempted > 0 && withOneMore >= tightCache && !isFlat
	preemptsMany := preempted >= max(5, sum(ticks, engines.Finished)/10)
	switch {
	case noRoom || preemptsWhenTight || preemptsMany:
		full.limit = finding.LimitKVCache
		text := fmt.Sprintf("Meanwhile %s ran%s, which left no room for another.", words.Number(int64(stats.Median(running))), cache)
		if preempted > 0 {
			text += fmt.Sprintf(" It had %s.", words.Count(int64(preempted), "preemption"))
		}
		full.evidence = []string{text}
	case isFlat:
		full.limit = finding.LimitSequences
		full.evidence = []string{fmt.Sprintf("The running requests kept reaching %s, and never more%s.", words.Number(int64(peak)), cache)}
	case full.prefilling >= alwaysPrefilling && withOneMore < tightCache:
		full.limit = finding.LimitPrefill
		full.evidence = append(full.describePrefill(), fmt.Sprintf("Only %s ran%s.", words.Number(int64(stats.Median(running))), cache))
	}
	return full
}

// prefillSeconds is the time spent on prompts, which a server gives either as a histogram or as a counter.
func prefillSeconds(ticks []tick) float64 {
	return secondsIn(ticks, engines.Prefill) + sum(ticks, engines.PrefillSeconds)
}

func countNear(all []float64, value float64) (n int) {
	for _, each := range all {
		if math.Abs(each-value) <= sameCountShare*value {
			n++
		}
	}
	return n
}

// moment is what ran at some instant at which a request waited.
type moment struct {
	running, tokens float64
	prefilling      bool
	// variance is that of the tokens of one that ran.
	variance float64
}

// momentsInEpisode is the number of instants at which an episode is sampled.
const momentsInEpisode = 200

// moments rebuilds from the spans what was running at evenly spaced instants of the episode's backlogs.
func (e queueEpisode) moments() (all []moment) {
	backlogs := e.waits.backlogs(e.from, e.end(), e.waits.queued)
	total := int64(0)
	for _, s := range backlogs {
		total += s.length()
	}
	var sizes []float64
	for _, s := range backlogs {
		for at := s.first + total/momentsInEpisode/2; at < s.last; at += total/momentsInEpisode + 1 {
			var m moment
			arrived := during(e.waits.served, period{0, at})
			sizes = sizes[:0]
			for _, row := range arrived[max(len(arrived)-4*maxNeighbours, 0):] {
				since := float32(float64(at-row.Arrival) / 1e9)
				if !(since >= row.TTFT-row.Prefill && since < row.Seconds()) {
					continue
				}
				made := max(since-row.TTFT, 0) / max(row.Seconds()-row.TTFT, 1e-9) * float32(max(row.OutputTokens, 0))
				sizes = append(sizes, float64(max(row.InputTokens, 0))+float64(made))
				m.running++
				m.tokens += sizes[len(sizes)-1]
				m.prefilling = m.prefilling || since < row.TTFT
			}
			if len(sizes) > 1 {
				m.variance = stat.Variance(sizes, nil)
			}
			if m.running > 0 {
				all = append(all, m)
			}
		}
	}
	return all
}

// Spans can tell a flat number of requests from a flat number of tokens only if the deviation of the requests' sizes is
// minSizeVariation of their mean.
const minSizeVariation = 0.2

// bottleneck infers from the spans alone what was full.
func (e queueEpisode) bottleneck() bottleneck {
	full := bottleneck{prefilling: unknown.Float64}
	all := e.moments()
	if !requests.Known(e.rows[0].Queue) || len(all) < minCalmRequests {
		return full
	}
	// While a prompt is being read, the next may only be waiting for that.
	blocked := slices.DeleteFunc(slices.Clone(all), func(m moment) bool { return m.prefilling })
	full.prefilling = 1 - float64(len(blocked))/float64(len(all))
	if full.prefilling >= alwaysPrefilling {
		blocked = all
	}
	var running, tokens, variances []float64
	for _, m := range blocked {
		running = append(running, m.running)
		tokens = append(tokens, m.tokens)
		variances = append(variances, m.variance)
	}
	count, held := stats.Median(running), stats.Median(tokens)
	isFlat := stats.Quantile(running, 0.2) >= math.Ceil((1-sameCountShare)*stats.Quantile(running, 0.9))
	// If nothing bounded the tokens, the middle 80% of a sum of so many sizes would span 2.56 of its deviations.
	deviation := math.Sqrt(stats.Median(variances))
	unboundedSpread := 2.56 * deviation * math.Sqrt(count)
	spread := stats.Quantile(tokens, 0.9) - stats.Quantile(tokens, 0.1)
	describe := func(steady string) []string {
		return []string{fmt.Sprintf("Meanwhile %s ran, which held %s tokens: the %s stayed level.", middleOf(running), middleOf(tokens), steady)}
	}
	switch {
	case full.prefilling >= alwaysPrefilling && !isFlat:
		full.limit, full.evidence = finding.LimitPrefill, full.describePrefill()
	case full.prefilling >= alwaysPrefilling, deviation < minSizeVariation*held/count: // The spans cannot tell.
	case isFlat && spread >= 0.6*unboundedSpread:
		full.limit = finding.LimitSequences
		full.evidence = describe("number")
	case !isFlat && spread <= 0.5*unboundedSpread:
		full.limit = finding.LimitKVCache
		full.evidence = describe("tokens")
	}
	return full
}

// middleOf writes the range of the middle 80%.
func middleOf(all []float64) string {
	return strings.Join(slices.Compact([]string{Rate(stats.Quantile(all, 0.1)), Rate(stats.Quantile(all, 0.9))}), " to ")
}
