package serving

import (
	"cmp"
	"math"
	"time"

	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

func (t *Timeline) period(interval int) period {
	start := t.Intervals[interval].Start.UnixNano()
	return period{start, start + int64(t.IntervalSeconds*float64(time.Second))}
}

// eachTickShare visits each tick with each interval that it reaches into, and the share of it that lies there.
func (t *Timeline) eachTickShare(all []*engine, visit func(interval int, e *engine, tick int, share float64)) {
	for _, e := range all {
		for interval := range t.Intervals {
			p := t.period(interval)
			for i, to := e.during(p); i < to; i++ {
				own := &e.Ticks[i]
				if inside := min(own.End, p.last) - max(own.Start, p.first); inside > 0 {
					visit(interval, e, i, float64(inside)/float64(own.End-own.Start))
				}
			}
		}
	}
}

// addGauges sets each interval's running and waiting requests, KV usage and cache hits from the engines' metrics.
func (t *Timeline) addGauges(all []*engine) {
	if t == nil {
		return
	}
	type load struct{ running, waiting, kv, hits ratio }
	loads := make([]map[*engine]*load, len(t.Intervals))
	t.eachTickShare(all, func(interval int, e *engine, i int, share float64) {
		own := &e.Ticks[i]
		if e.SinceStart || own.Seconds() > max(maxGaugeSeconds, t.IntervalSeconds) {
			return
		}
		if loads[interval] == nil {
			loads[interval] = map[*engine]*load{}
		}
		l := cmp.Or(loads[interval][e], &load{})
		seconds := share * own.Seconds()
		for q, into := range map[engines.Quantity]*ratio{engines.Running: &l.running, engines.Waiting: &l.waiting, engines.KVUsage: &l.kv} {
			if e.Has(q) {
				into.add(seconds*own.Of(q), seconds)
			}
		}
		l.hits.add(share*own.Of(engines.CacheHits), share*own.Of(engines.CacheQueries))
		loads[interval][e] = l
	})
	for i, byEngine := range loads {
		var running, waiting, kv *float64
		var hits ratio
		combine := func(into **float64, r ratio, with func(a, b float64) float64) {
			if r.per > 0 {
				*into = new(tidy(with(*cmp.Or(*into, new(0.0)), r.value())))
			}
		}
		for _, e := range all {
			if l := byEngine[e]; l != nil {
				combine(&running, l.running, func(a, b float64) float64 { return a + b })
				combine(&waiting, l.waiting, func(a, b float64) float64 { return a + b })
				combine(&kv, l.kv, math.Max)
				if e.Role != requests.Decode {
					hits.add(l.hits.sum, l.hits.per)
				}
			}
		}
		own := &t.Intervals[i]
		own.Running = cmp.Or(running, own.Running)
		own.Waiting = cmp.Or(waiting, own.Waiting)
		own.KVUsage = kv
		if hits.per > 0 {
			own.CacheHits = new(tidy(min(hits.value(), 1)))
		}
	}
}

// series returns the series for comparing runs that have only metrics. Each has a value for each interval with requests, but
// they are resampled so that every value is the mean of equally many requests.
func (t *Timeline) series() (all []stats.Series) {
	for i, name := range []string{"ttft", "tpot", "e2e", "queue in the engine"} {
		var parts []*stats.Dist
		total := 0.0
		for _, own := range t.Intervals {
			if d := [...]*stats.Dist{own.TTFT, own.TPOT, own.E2E, own.Queue}[i]; d != nil && d.Count > 0 {
				parts = append(parts, d)
				total += float64(d.Count)
			}
		}
		means := make([]float64, len(parts))
		at := 0.0
		for _, d := range parts {
			share := extent{at, at + float64(d.Count)/total*float64(len(means))}
			for n := int(at); n < len(means) && float64(n) < share.to; n++ {
				means[n] += d.Mean * share.overlap(extent{float64(n), float64(n + 1)})
			}
			at = share.to
		}
		if len(means) > 0 {
			all = append(all, stats.Series{Name: name, Seconds: means})
		}
	}
	return all
}
