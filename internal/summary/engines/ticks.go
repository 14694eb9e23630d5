package engines

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/stats"
)

// reading is a point of a series. The zero reading is that of a counter that has just begun.
type reading struct {
	point
	of    *series
	index int
}

// count returns a bucket's, or with -1 the whole histogram's.
func (r reading) count(bucket int) (n int64) {
	if r.of == nil {
		return 0
	}
	if bucket >= 0 {
		return r.of.counts[bucket][r.index]
	}
	for _, counts := range r.of.counts {
		n += counts[r.index]
	}
	return n
}

// readings returns a series's points in order of time, one for each instant.
func (t *target) readings(k seriesKey) (all []reading) {
	for _, s := range t.series[k] {
		for i, p := range s.points {
			all = append(all, reading{p, s, i})
		}
	}
	slices.SortFunc(all, func(a, b reading) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.bits, b.bits)) })
	return slices.CompactFunc(all, func(a, b reading) bool { return a.at == b.at })
}

// together is how far apart the points of one scrape may be dated.
const together = int64(50 * time.Millisecond)

// clock has a target's scrapes.
type clock struct {
	// ends are those of the ticks. A scrape is in the first that ends no earlier.
	ends []int64
	// scrapes counts them, and first and second are the ends of those.
	scrapes       int
	first, second int64
	// hadServed says that something had been counted by the first, and given which quantities that had.
	hadServed bool
	given     [quantities]bool
	// restarts are the first scrapes after each, in order.
	restarts   []int64
	sinceStart bool
}

// newClock is told whether the target is live, and so will be scraped again.
func (t *target) newClock(keys []seriesKey, live bool) *clock {
	var times, restarts []int64
	started, delta, firsts := int64(0), false, map[seriesKey]reading{}
	for _, k := range keys {
		all := t.readings(k)
		for i, r := range all {
			if i == 0 {
				firsts[k] = r
			}
			if !isShared(k.quantity) {
				times, delta = append(times, r.at), delta || k.delta
			}
			if k.quantity == startTime {
				started = int64(min(r.value(), float64(r.at)/1e9) * 1e9)
			}
			// A process works its start out from the time of the boot, which drifts by a second.
			if i > 0 && (k.quantity == startTime && r.value() > all[i-1].value()+2 || !k.quantity.isGauge() && !k.delta && hasFallen(r, all[i-1])) {
				restarts = append(restarts, r.at)
			}
		}
		slices.Sort(times)
		times = slices.Compact(times)
	}
	times = lastOfEach(times)
	slices.Sort(restarts)
	c := &clock{scrapes: len(times), restarts: lastOfEach(restarts)}
	keepAll := len(times) <= t.joining.maxScrapes
	for i, at := range times {
		if n := len(c.ends); keepAll || n == 0 || at-c.ends[n-1] >= t.joining.minTickNanos || i == len(times)-1 {
			c.ends = append(c.ends, at)
		}
	}
	if len(times) > 0 {
		c.first, c.second = times[0], times[min(1, len(times)-1)]
	}
	for k, r := range firsts {
		if r.at <= c.first {
			c.given[k.quantity], c.hadServed = true, c.hadServed || r.value() > 0 && !k.quantity.isGauge()
		}
	}
	if c.sinceStart = len(times) == 1 && !delta && !live && !t.filter.Narrows(); c.sinceStart {
		if !record.Timed(started, c.first) {
			started = c.first
		}
		c.ends = []int64{started, c.first}
	}
	return c
}

// markGaps finds the times in which nothing was scraped.
func markGaps(ticks []Tick) {
	const manyTimes, leastSeconds = 10, 60
	var lengths []float64
	for i := 1; i < len(ticks); i++ {
		lengths = append(lengths, ticks[i].Seconds())
	}
	if len(lengths) == 0 {
		return
	}
	longest := max(manyTimes*stats.Median(lengths), leastSeconds)
	for i := range ticks {
		ticks[i].IsGap = ticks[i].Seconds() > longest
	}
}

// lastOfEach keeps the last of the sorted instants of each scrape.
func lastOfEach(times []int64) (kept []int64) {
	for i, at := range times {
		if i == len(times)-1 || times[i+1]-at > together {
			kept = append(kept, at)
		}
	}
	return kept
}

func hasFallen(now, before reading) bool {
	if now.of.counts != nil {
		return now.count(-1) < before.count(-1) || !slices.Equal(now.of.bounds, before.of.bounds)
	}
	return now.value() < before.value()
}

// isMixed reports whether the counters fall too often for restarts. No server starts within a few scrapes.
func (c *clock) isMixed() bool { return len(c.restarts) >= 3 && len(c.restarts) > c.scrapes/8 }

func (c *clock) tickOf(at int64) int {
	if c.sinceStart {
		return 1
	}
	return min(sort.Search(len(c.ends), func(i int) bool { return c.ends[i] >= at }), len(c.ends)-1)
}

// eachGain visits each reading with the one that it has grown from.
func (c *clock) eachGain(k seriesKey, all []reading, visit func(tick int, now, before reading)) {
	for i, r := range all {
		var before reading
		switch {
		case k.delta || c.sinceStart && i == len(all)-1:
		case c.sinceStart, i == 0 && r.at <= c.first:
			continue
		case i == 0 && r.at <= c.second && c.hadServed && !c.given[k.quantity]:
			continue // The first scrape was cut short, as by tail.
		case i > 0:
			// A series that first shows in a later scrape began from zero, and so did all of them at a restart.
			next := sort.Search(len(c.restarts), func(n int) bool { return c.restarts[n] > all[i-1].at+together })
			if !hasFallen(r, all[i-1]) && (next == len(c.restarts) || c.restarts[next] > r.at+together) {
				before = all[i-1]
			}
		}
		visit(c.tickOf(r.at), r, before)
	}
}

// addGauge adds the last reading in each tick. Of several engines' caches the fullest counts.
func (c *clock) addGauge(ticks []Tick, q Quantity, all []reading) {
	for i, r := range all {
		tick := c.tickOf(r.at)
		if i+1 < len(all) && c.tickOf(all[i+1].at) == tick {
			continue
		}
		if value := &ticks[tick].Values[q]; q == KVUsage {
			*value = max(*value, float32(r.value()))
		} else {
			*value += float32(r.value())
		}
	}
}

// addHistogram adds what was observed between two readings. Servers' buckets are wide, and the first often has everything.
// But the sum is exact, and says how far up their buckets the observations lie on average.
func addHistogram(tick *Tick, q Quantity, now, before reading) {
	h, bounds := tick.Histogram(q), now.of.bounds
	from, sum := len(h.Buckets), float32(max(now.value()-before.value(), 0))
	var lows, widths float32
	for i := range now.of.counts {
		b := Bucket{Count: float32(now.count(i) - before.count(i))}
		if b.Count <= 0 {
			continue
		}
		if i > 0 {
			b.Low = max(bounds[i-1], 0)
		}
		if b.High = b.Low + 2*max(sum/b.Count-b.Low, 0); i < len(bounds) {
			b.High = max(bounds[i], b.Low)
		}
		h.Buckets, lows, widths = append(h.Buckets, b), lows+b.Count*b.Low, widths+b.Count*(b.High-b.Low)
		tick.Values[q] += b.Count
	}
	if h.Sum += sum; widths == 0 {
		return
	}
	level := min(max((sum-lows)/widths, 0), 1)
	// One observation is known exactly. Several are spread as widely as stays within the bucket, and as latencies do.
	for i := from; i < len(h.Buckets); i++ {
		b := &h.Buckets[i]
		middle := b.Low + level*(b.High-b.Low)
		reach := min(min(level, 1-level)*(b.High-b.Low), middle/2)
		if len(h.Buckets) == from+1 && b.Count == 1 {
			reach = 0
		}
		b.Low, b.High = middle-reach, middle+reach
	}
	// Where a tick has many scrapes, neighbours are joined so that it stays small.
	if len(h.Buckets) > maxInTick {
		slices.SortFunc(h.Buckets, func(a, b Bucket) int { return cmp.Compare(a.Low+a.High, b.Low+b.High) })
		h.Buckets = joinNeighbours(h.Buckets)
	}
}

const maxInTick = 24

// joinNeighbours joins the sorted buckets whose middles are within a factor, which it raises until half are left.
func joinNeighbours(all []Bucket) []Bucket {
	for factor := float32(1.1); len(all) > maxInTick/2; factor *= factor {
		kept := all[:1]
		for _, b := range all[1:] {
			last := &kept[len(kept)-1]
			if b.Low+b.High > factor*(last.Low+last.High)+1e-6 {
				kept = append(kept, b)
				continue
			}
			share := b.Count / (b.Count + last.Count)
			*last = Bucket{last.Low + share*(b.Low-last.Low), last.High + share*(b.High-last.High), last.Count + b.Count}
		}
		all = kept
	}
	return all
}
