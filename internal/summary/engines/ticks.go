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

// count returns the observations in one bucket of a histogram.
func (r reading) count(bucket int) int64 {
	if r.of == nil {
		return 0
	}
	return r.of.counts[bucket][r.index]
}

// total returns the observations in all the buckets.
func (r reading) total() (n int64) {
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

// sameScrapeNanos is how far apart the points of one scrape may be dated.
const sameScrapeNanos = int64(50 * time.Millisecond)

// schedule has the times of a target's scrapes and restarts, in Unix nanoseconds.
type schedule struct {
	// ends has the end of each tick. A scrape belongs to the first tick that does not end before it.
	ends []int64
	// scrapes counts the scrapes, and first and second are the times of the first two.
	scrapes       int
	first, second int64
	// hadServed says that some counter was above zero in the first scrape, and inFirst which quantities that scrape had.
	hadServed bool
	inFirst   [quantities]bool
	// restarts has the time of the first scrape after each restart, in order.
	restarts   []int64
	sinceStart bool
}

// newSchedule finds the scrapes and restarts in a target's series. A target is live if it was scraped over HTTP, and so will be
// scraped again.
func (t *target) newSchedule(keys []seriesKey, live bool) *schedule {
	var times, restarts []int64
	started := int64(0)
	delta := false
	firsts := map[seriesKey]reading{}
	for _, k := range keys {
		all := t.readings(k)
		for i, r := range all {
			if i == 0 {
				firsts[k] = r
			}
			if !isShared(k.quantity) {
				times = append(times, r.at)
				delta = delta || k.delta
			}
			if k.quantity == startTime {
				started = int64(min(r.value(), float64(r.at)/1e9) * 1e9)
			}
			// A process derives its start time from the time of the boot, which can drift by a second.
			if i > 0 && (k.quantity == startTime && r.value() > all[i-1].value()+2 || !k.quantity.isGauge() && !k.delta && hasFallen(r, all[i-1])) {
				restarts = append(restarts, r.at)
			}
		}
		slices.Sort(times)
		times = slices.Compact(times)
	}
	times = lastOfEach(times)
	slices.Sort(restarts)
	c := &schedule{scrapes: len(times), restarts: lastOfEach(restarts)}
	keepAll := len(times) <= t.joining.maxScrapes
	for i, at := range times {
		if n := len(c.ends); keepAll || n == 0 || at-c.ends[n-1] >= t.joining.minTickNanos || i == len(times)-1 {
			c.ends = append(c.ends, at)
		}
	}
	if len(times) > 0 {
		c.first = times[0]
		c.second = times[min(1, len(times)-1)]
	}
	for k, r := range firsts {
		if r.at <= c.first {
			c.inFirst[k.quantity] = true
			c.hadServed = c.hadServed || r.value() > 0 && !k.quantity.isGauge()
		}
	}
	c.sinceStart = len(times) == 1 && !delta && !live && !t.filter.Narrows()
	if c.sinceStart {
		if !record.Timed(started, c.first) {
			started = c.first
		}
		c.ends = []int64{started, c.first}
	}
	return c
}

// markGaps finds the times in which nothing was scraped.
func markGaps(ticks []Tick) {
	const (
		gapFactor  = 10
		minSeconds = 60
	)
	var lengths []float64
	for i := 1; i < len(ticks); i++ {
		lengths = append(lengths, ticks[i].Seconds())
	}
	if len(lengths) == 0 {
		return
	}
	longest := max(gapFactor*stats.Median(lengths), minSeconds)
	for i := range ticks {
		ticks[i].IsGap = ticks[i].Seconds() > longest
	}
}

// lastOfEach groups sorted instants into scrapes, and returns the last instant of each.
func lastOfEach(times []int64) (kept []int64) {
	for i, at := range times {
		if i == len(times)-1 || times[i+1]-at > sameScrapeNanos {
			kept = append(kept, at)
		}
	}
	return kept
}

func hasFallen(now, before reading) bool {
	if now.of.counts != nil {
		return now.total() < before.total() || !slices.Equal(now.of.bounds, before.of.bounds)
	}
	return now.value() < before.value()
}

// isMixed reports whether the counters fall too often for restarts. No server starts within a few scrapes.
func (c *schedule) isMixed() bool { return len(c.restarts) >= 3 && len(c.restarts) > c.scrapes/8 }

func (c *schedule) tickOf(at int64) int {
	if c.sinceStart {
		return 1
	}
	return min(sort.Search(len(c.ends), func(i int) bool { return c.ends[i] >= at }), len(c.ends)-1)
}

// eachGain visits each reading of a counter, with its tick and the reading that must be subtracted from it.
func (c *schedule) eachGain(k seriesKey, all []reading, visit func(tick int, now, before reading)) {
	for i, r := range all {
		var before reading
		switch {
		case k.delta || c.sinceStart && i == len(all)-1:
		case c.sinceStart, i == 0 && r.at <= c.first:
			continue
		case i == 0 && r.at <= c.second && c.hadServed && !c.inFirst[k.quantity]:
			continue // The first scrape was incomplete, as when a file's head was cut off.
		case i > 0:
			// A series that first shows in a later scrape began from zero, and so did all of them at a restart.
			next := sort.Search(len(c.restarts), func(n int) bool { return c.restarts[n] > all[i-1].at+sameScrapeNanos })
			if !hasFallen(r, all[i-1]) && (next == len(c.restarts) || c.restarts[next] > r.at+sameScrapeNanos) {
				before = all[i-1]
			}
		}
		visit(c.tickOf(r.at), r, before)
	}
}

// addGauge adds the last reading in each tick. Of several engines' caches the fullest counts.
func (c *schedule) addGauge(ticks []Tick, q Quantity, all []reading) {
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

// addHistogram adds what was observed between two readings. Servers' buckets are wide, and the first often holds everything. But
// the sum is exact and says how high in their buckets the observations lie on average, so the buckets are narrowed around that.
func addHistogram(tick *Tick, q Quantity, now, before reading) {
	h := tick.Histogram(q)
	bounds := now.of.bounds
	from := len(h.Buckets)
	sum := float32(max(now.value()-before.value(), 0))
	var lows, widths float32
	for i := range now.of.counts {
		b := Bucket{Count: float32(now.count(i) - before.count(i))}
		if b.Count <= 0 {
			continue
		}
		if i > 0 {
			b.Low = max(bounds[i-1], 0)
		}
		b.High = b.Low + 2*max(sum/b.Count-b.Low, 0)
		if i < len(bounds) {
			b.High = max(bounds[i], b.Low)
		}
		h.Buckets = append(h.Buckets, b)
		lows += b.Count * b.Low
		widths += b.Count * (b.High - b.Low)
		tick.Values[q] += b.Count
	}
	h.Sum += sum
	if widths == 0 {
		return
	}
	level := min(max((sum-lows)/widths, 0), 1)
	// A single observation is known exactly. Several are spread around their mean, within the bucket and by at most half of the
	// mean.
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
	if len(h.Buckets) > maxBucketsInTick {
		slices.SortFunc(h.Buckets, func(a, b Bucket) int { return cmp.Compare(a.Low+a.High, b.Low+b.High) })
		h.Buckets = joinNeighbours(h.Buckets)
	}
}

const maxBucketsInTick = 24

// joinNeighbours merges sorted buckets whose middles are within some factor of each other. It raises the factor until half of
// maxBucketsInTick are left.
func joinNeighbours(all []Bucket) []Bucket {
	for factor := float32(1.1); len(all) > maxBucketsInTick/2; factor *= factor {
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
