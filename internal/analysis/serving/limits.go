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
	"github.com/steplens/steplens/internal/support/words"
)

// This file says what was full while requests waited. Metrics show it. Spans show it only if requests differ
// in size: under a limit on sequences their number stays flat, and in a full KV cache their tokens do.

// fullness is what was full. Its limit may be empty.
type fullness struct {
	limit    string
	evidence []string
	// prefilling is the share of the time in which some prompt was being read, or NaN.
	prefilling float64
}

func (f fullness) describePrefill() []string {
	return []string{fmt.Sprintf("Meanwhile it was reading prompts for %s of the time.", words.Percent(min(f.prefilling, 1)))}
}

const (
	// With a prefill under way for alwaysPrefilling of the time, that is the limit. With busyPrefilling it is if the prompts caused the queue.
	alwaysPrefilling, busyPrefilling = 0.85, 0.4
	// A cache that one more request of the usual size would fill to fullCache has no room for it. From tightCache it may have none for a larger one.
	fullCache, tightCache = 0.97, 0.75
	// A number of running requests that is nearly another differs by this share.
	nearly = 0.03
)

// whatWasFull goes by the episode that cost most.
func (a *analysis) whatWasFull(all []queueEpisode) fullness {
	worst := all[0]
	for _, e := range all {
		if e.waited > worst.waited {
			worst = e
		}
	}
	if worst.engine != nil {
		return worst.engine.fullness(worst.period)
	}
	fromSpans := worst.fullness()
	for _, e := range a.enginesOf(worst.station) {
		if full := e.fullness(worst.waiting()); full.limit != "" {
			if fromSpans.prefilling >= 0 {
				full.prefilling = fromSpans.prefilling
			}
			return full
		} else if !e.traced {
			return fullness{prefilling: fromSpans.prefilling} // A sample of the requests shows no limit.
		}
	}
	return fromSpans
}

func (e *engine) fullness(p period) fullness {
	from, to := e.during(p)
	ticks := e.Ticks[from:to]
	full := fullness{prefilling: math.NaN()}
	if len(ticks) > 0 && (e.Has(engines.Prefill) || e.Has(engines.PrefillSeconds)) {
		full.prefilling = (secondsIn(ticks, engines.Prefill) + sum(ticks, engines.PrefillSeconds)) / period{ticks[0].Start, ticks[len(ticks)-1].End}.seconds()
	}
	var running, used, needed, batches []float64
	most := 0.0
	before, after := e.during(period{p.first - calmReach, p.last + calmReach})
	for i := before; i < after; i++ {
		most = max(most, e.Ticks[i].Of(engines.Running))
	}
	for i := from; i < to; i++ {
		t := &e.Ticks[i]
		count, share := t.Of(engines.Running), t.Of(engines.KVUsage)
		if t.Of(engines.Waiting) == 0 || count == 0 {
			continue
		}
		// The gauges are read after a step, when those that ended in it have left. A step's new tokens count them too, unless it makes several for each.
		if batch := t.Of(engines.OutputTokens) / t.Of(engines.Steps); batch <= most+1 && e.Ticks[i-1].Of(engines.Waiting) > 0 {
			batches = append(batches, batch)
			count, share = max(count, batch), min(share*max(batch/count, 1), 1)
		}
		running, used, needed = append(running, t.Of(engines.Running)), append(used, t.Of(engines.KVUsage)), append(needed, share*(1+1/count))
	}
	if len(running) == 0 {
		return full
	}
	preempted, cache := sum(ticks, engines.Preemptions), ""
	if e.Has(engines.KVUsage) {
		cache = fmt.Sprintf(", with the KV cache %s full", words.Percent(stats.Median(used)))
	}
	atMost := countNear(running, most)
	isFlat := atMost > 1 && (2*atMost >= len(running) || 4*atMost >= len(running) && full.prefilling < alwaysPrefilling)
	if len(batches) > 0 {
		if batch := max(math.Round(stats.Median(batches)), most); 4*countNear(batches, batch) >= len(batches) {
			isFlat, most = true, batch
		}
	}
	switch room := stats.Median(needed); {
	case room >= fullCache && (!isFlat || preempted > 0 || stats.Median(used) >= 0.9) || preempted > 0 && room >= tightCache && !isFlat ||
		preempted >= max(5, sum(ticks, engines.Finished)/10):
		full.limit = finding.LimitKVCache
		text := fmt.Sprintf("Meanwhile %s ran%s, which left no room for another.", words.Number(int64(stats.Median(running))), cache)
		if preempted > 0 {
			text += fmt.Sprintf(" It had %s.", words.Count(int64(preempted), "preemption"))
		}
		full.evidence = []string{text}
	case isFlat:
		full.limit = finding.LimitSequences
		full.evidence = []string{fmt.Sprintf("Meanwhile %s ran again and again, and never more%s.", words.Number(int64(most)), cache)}
	case full.prefilling >= alwaysPrefilling && room < tightCache:
		full.limit = finding.LimitPrefill
		full.evidence = append(full.describePrefill(), fmt.Sprintf("Only %s ran%s.", words.Number(int64(stats.Median(running))), cache))
	}
	return full
}

func countNear(all []float64, value float64) (n int) {
	for _, each := range all {
		if math.Abs(each-value) <= nearly*value {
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

// moments are so many instants of an episode.
const moments = 200

func (e queueEpisode) moments() (all []moment) {
	spells, total := e.waits.spells(e.from, e.end(), e.waits.either), int64(0)
	for _, s := range spells {
		total += s.length()
	}
	var sizes []float64
	for _, s := range spells {
		for at := s.first + total/moments/2; at < s.last; at += total/moments + 1 {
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
				m.running, m.tokens, m.prefilling = m.running+1, m.tokens+sizes[len(sizes)-1], m.prefilling || since < row.TTFT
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

// unlikeSizes is the least deviation of the requests' sizes, as a share of their mean, at which a flat number and flat tokens look different.
const unlikeSizes = 0.2

func (e queueEpisode) fullness() fullness {
	full := fullness{prefilling: math.NaN()}
	all := e.moments()
	if !requests.Known(e.rows[0].Queue) || len(all) < leastCalm {
		return full
	}
	// While a prompt is being read, the next may only be waiting for that.
	blocked := slices.DeleteFunc(slices.Clone(all), func(m moment) bool { return m.prefilling })
	if full.prefilling = 1 - float64(len(blocked))/float64(len(all)); full.prefilling >= alwaysPrefilling {
		blocked = all
	}
	var running, tokens, variances []float64
	for _, m := range blocked {
		running, tokens, variances = append(running, m.running), append(tokens, m.tokens), append(variances, m.variance)
	}
	count, held := stats.Median(running), stats.Median(tokens)
	isFlat := stats.Quantile(running, 0.2) >= math.Ceil((1-nearly)*stats.Quantile(running, 0.9))
	// The middle 80% of a sum of so many sizes span this, if nothing bounds the sum.
	deviation := math.Sqrt(stats.Median(variances))
	free, spread := 2.56*deviation*math.Sqrt(count), stats.Quantile(tokens, 0.9)-stats.Quantile(tokens, 0.1)
	describe := func(steady string) []string {
		return []string{fmt.Sprintf("Meanwhile %s ran, which held %s tokens: the %s stayed level.", middleOf(running), middleOf(tokens), steady)}
	}
	switch {
	case full.prefilling >= alwaysPrefilling && !isFlat:
		full.limit, full.evidence = finding.LimitPrefill, full.describePrefill()
	case full.prefilling >= alwaysPrefilling, deviation < unlikeSizes*held/count:
	case isFlat && spread >= 0.6*free:
		full.limit, full.evidence = finding.LimitSequences, describe("number")
	case !isFlat && spread <= 0.5*free:
		full.limit, full.evidence = finding.LimitKVCache, describe("tokens")
	}
	return full
}

// middleOf writes the range of the middle 80%.
func middleOf(all []float64) string {
	return strings.Join(slices.Compact([]string{Rate(stats.Quantile(all, 0.1)), Rate(stats.Quantile(all, 0.9))}), " to ")
}
