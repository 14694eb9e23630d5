package serving

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// estimate collects the figures of some ticks.
type estimate struct {
	ended, failed, lost, input, output, running float64
	histograms                                  [engines.Queue - engines.TTFT + 1]binned
}

// add takes a share of one of an engine's ticks.
func (s *estimate) add(e *engine, i int, share float64) {
	t := &e.Ticks[i]
	refused := t.Of(engines.ClientErrors) + max(t.Of(engines.ServerErrors)-t.Of(engines.Failed), 0)
	s.ended, s.failed, s.lost = s.ended+share*(e.ended(i)+refused), s.failed+share*(refused+t.Of(engines.Failed)), s.lost+share*e.lost[i]
	s.input, s.output = s.input+share*t.Of(engines.InputTokens), s.output+share*t.Of(engines.OutputTokens)
	if !e.SinceStart {
		s.running += share * min(t.Seconds(), longestTick) * (t.Of(engines.Running) + t.Of(engines.Waiting))
	}
	for at := range s.histograms {
		s.histograms[at].add(t.Histogram(engines.TTFT+engines.Quantity(at)), share)
	}
	// llama.cpp has only the sums, so each of a tick's tokens gets their mean.
	if pace := float32(paceOf(t)); !e.Has(engines.TPOT) && pace > 0 {
		tokens := t.Values[engines.OutputTokens]
		s.histograms[engines.TPOT-engines.TTFT].add(&engines.Histogram{Sum: pace * tokens, Buckets: []engines.Bucket{{Low: pace, High: pace, Count: tokens}}}, share)
	}
}

func whole(count float64) int64 { return int64(math.Round(count)) }

func (s *estimate) figures(seconds float64) Figures {
	f := Figures{
		Requests: whole(s.ended), Errors: whole(s.failed), Cancelled: whole(s.lost), InputTokens: whole(s.input), OutputTokens: whole(s.output), Estimated: true,
		TTFT: s.histograms[0].dist(), TPOT: s.histograms[1].dist(), E2E: s.histograms[2].dist(), Queue: s.histograms[3].dist(),
	}
	if seconds > 0 {
		f.RequestsPerSecond, f.InFlight = tidy(s.ended/seconds), tidy(s.running/seconds)
		f.InputTokensPerSecond, f.OutputTokensPerSecond = tidy(s.input/seconds), tidy(s.output/seconds)
	}
	return f
}

func estimateOf(all []*engine, seconds float64) Figures {
	var s estimate
	for _, e := range all {
		for i := 1; i < len(e.Ticks); i++ {
			s.add(e, i, 1)
		}
	}
	return s.figures(seconds)
}

// binned is a distribution whose bins are 2% wide.
type binned struct {
	bins       map[int]float64
	count, sum float64
}

const binsPerE, pointsInBucket = 50, 4

func (b *binned) add(h *engines.Histogram, share float64) {
	if b.sum += share * float64(h.Sum); b.bins == nil && len(h.Buckets) > 0 {
		b.bins = map[int]float64{}
	}
	for _, bucket := range h.Buckets {
		b.count += share * float64(bucket.Count)
		for point := range pointsInBucket {
			value := bucket.Low + (bucket.High-bucket.Low)*(float32(point)+0.5)/pointsInBucket
			b.bins[int(math.Round(binsPerE*math.Log(max(float64(value), 1e-6))))] += share * float64(bucket.Count) / pointsInBucket
		}
	}
}

func (b *binned) dist() *stats.Dist {
	if b.count < 0.5 {
		return nil
	}
	d := &stats.Dist{Count: whole(b.count), Mean: tidy(b.sum / b.count)}
	below := 0.0
	for _, bin := range slices.Sorted(maps.Keys(b.bins)) {
		d.Max = tidy(math.Exp(float64(bin) / binsPerE))
		for i, into := range [...]*float64{&d.P50, &d.P90, &d.P95, &d.P99} {
			if below < [...]float64{0.5, 0.9, 0.95, 0.99}[i]*b.count {
				*into = d.Max
			}
		}
		below += b.bins[bin]
	}
	return d
}

func (a *analysis) meteredLife() period {
	life := a.engines[0].life()
	for _, e := range a.engines {
		life = period{min(life.first, e.life().first), max(life.last, e.life().last)}
	}
	return life
}

// addEstimates completes a report by the metrics. They give its figures where the spans lack many requests.
func (a *analysis) addEstimates(r *Report, objectives Objectives) {
	if len(a.engines) == 0 {
		return
	}
	if a.metricsLead {
		a.replaceFigures(r)
		r.Goodput = a.estimateGoodput(objectives, r.Seconds)
	} else {
		a.addUnseen(r)
	}
	for _, e := range a.engines {
		if e.station >= 0 && e.traced && e.Name == e.Target || e.station < 0 && e.traced && !e.slow {
			continue
		}
		row := Replica{Replica: a.nameOf(e), Role: e.Role.String(), Figures: estimateOf([]*engine{e}, r.Seconds)}
		at := slices.IndexFunc(r.Replicas, func(other Replica) bool {
			return e.station >= 0 && !other.Estimated && other.Replica == a.stations[e.station].name
		})
		if at >= 0 {
			row.Verdict, r.Replicas = r.Replicas[at].Verdict, slices.Delete(r.Replicas, at, at+1)
		}
		if e.slow {
			row.Verdict = "slow"
		}
		r.Replicas = append(r.Replicas, row)
	}
	r.Timeline.addGauges(a.engines)
}

func (a *analysis) replaceFigures(r *Report) {
	life, answering := a.meteredLife(), a.answering()
	r.Seconds, r.FinishReasons, r.Models = life.seconds(), map[string]int64{}, nil
	traced := r.Figures
	r.Figures = estimateOf(answering, r.Seconds)
	r.KVTransfer, r.LongestGap = traced.KVTransfer, traced.LongestGap
	byModel := map[string][]*engine{}
	for _, e := range answering {
		byModel[e.Model] = append(byModel[e.Model], e)
		for reason, count := range e.Reasons {
			if len(r.FinishReasons) < maxListed || r.FinishReasons[reason] > 0 {
				r.FinishReasons[reason] += whole(count)
			}
		}
	}
	for _, model := range slices.Sorted(maps.Keys(byModel)) {
		if model != "" || len(byModel) > 1 {
			r.Models = append(r.Models, Model{model, estimateOf(byModel[model], r.Seconds)})
		}
	}
	slices.SortStableFunc(r.Models, func(x, y Model) int { return cmp.Compare(y.Requests, x.Requests) })

	r.Timeline = newTimeline(life, int64(len(answering[0].Ticks)-1))
	if r.Timeline == nil {
		return
	}
	each := make([]estimate, len(r.Timeline.Intervals))
	r.Timeline.spread(answering, func(interval int, e *engine, tick int, share float64) { each[interval].add(e, tick, share) })
	for i := range each {
		p := r.Timeline.period(i)
		r.Timeline.Intervals[i].Figures = each[i].figures(period{max(p.first, life.first), min(p.last, life.last)}.seconds())
	}
	r.Series = r.Timeline.series()
}

// addUnseen counts the requests that a server writes no span for: those that were cut off, or failed.
func (a *analysis) addUnseen(r *Report) {
	unseen := slices.DeleteFunc(slices.Clone(a.answering()), func(e *engine) bool { return e.called })
	metered := estimateOf(unseen, r.Seconds)
	lost, failed := max(metered.Cancelled-r.Cancelled, 0), max(metered.Errors-r.Errors, 0)
	if lost+failed == 0 {
		return
	}
	traced := r.Requests
	r.Requests, r.Cancelled, r.Errors = r.Requests+lost+failed, r.Cancelled+lost, r.Errors+failed
	r.RequestsPerSecond = tidy(r.RequestsPerSecond * float64(r.Requests) / float64(traced))
	if g := r.Goodput; g != nil && g.Share != nil {
		gaveUp := min(lost, whole(a.lostInOutages(unseen)))
		g.Abandoned, g.Unjudged = g.Abandoned+gaveUp, g.Unjudged+lost-gaveUp
		*g.Share = float64(g.Met) / float64(r.Requests-g.Unjudged)
	}
	if t := r.Timeline; t != nil {
		each := make([]float64, len(t.Intervals))
		t.spread(unseen, func(interval int, e *engine, tick int, share float64) { each[interval] += share * e.lost[tick] })
		for i, count := range each {
			t.Intervals[i].Cancelled = max(t.Intervals[i].Cancelled, whole(count))
		}
	}
}

func (a *analysis) lostInOutages(all []*engine) (lost float64) {
	for _, s := range a.commonInTicks(aTenth, all, func(e *engine, i int) (float64, float64) { return e.lost[i], e.ended(i) }) {
		if s.wasSlow() {
			lost += s.share.sum
		}
	}
	return lost
}

func (a *analysis) estimateGoodput(objectives Objectives, seconds float64) *Goodput {
	if objectives == (Objectives{}) {
		return nil
	}
	g := &Goodput{Objectives: map[string]float64{}, Missed: map[string]int64{}, Estimated: true}
	l, answering := limitsOf(objectives), a.answering()
	var counts [len(l)]float64
	var met float64
	known := true
	for _, e := range answering {
		for i := 1; i < len(e.Ticks); i++ {
			missed, _ := l.missedIn(&e.Ticks[i])
			counts, met = [...]float64{counts[0] + missed[0], counts[1] + missed[1], counts[2] + missed[2]}, met+l.metIn(&e.Ticks[i])
		}
		for i, q := range limited {
			known = known && (l[i] == 0 || e.Has(q))
		}
	}
	for i, o := range objectives.each() {
		if *o.limit > 0 {
			g.Objectives[o.name], g.Missed[o.name] = o.limit.Seconds(), whole(counts[i])
		}
	}
	all := estimateOf(answering, seconds)
	g.Met, g.Abandoned = whole(met), whole(a.lostInOutages(answering))
	if g.Unjudged = max(all.Cancelled-g.Abandoned, 0); !known || all.Requests <= g.Unjudged {
		g.Met, g.Unjudged = 0, all.Requests
		return g
	}
	if g.Share = new(min(met/float64(all.Requests-g.Unjudged), 1)); seconds > 0 {
		g.RequestsPerSecond = new(tidy(met / seconds))
	}
	return g
}

// metIn is the most of a tick's finished requests that can have met every limit.
func (l limits) metIn(t *tick) float64 {
	missed, _ := l.missedIn(t)
	share := max(missed[0]/max(t.Of(engines.TTFT), 1), max(missed[1], missed[2])/max(t.Of(engines.Finished), 1))
	return max(t.Of(engines.Finished)-t.Of(engines.Failed)-t.Of(engines.Aborted), 0) * max(1-share, 0)
}

func (t *Timeline) period(interval int) period {
	start := t.Intervals[interval].Start.UnixNano()
	return period{start, start + int64(t.IntervalSeconds*float64(time.Second))}
}

// spread visits each tick with each interval that it reaches into, and the share of it that lies there.
func (t *Timeline) spread(all []*engine, visit func(interval int, e *engine, tick int, share float64)) {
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

// addGauges gives the intervals the engines' own account of their load.
func (t *Timeline) addGauges(all []*engine) {
	if t == nil {
		return
	}
	type load struct{ running, waiting, kv, hits ratio }
	loads := make([]map[*engine]*load, len(t.Intervals))
	t.spread(all, func(interval int, e *engine, i int, share float64) {
		own := &e.Ticks[i]
		if e.SinceStart || own.Seconds() > max(longestTick, t.IntervalSeconds) {
			return
		}
		if loads[interval] == nil {
			loads[interval] = map[*engine]*load{}
		}
		l, seconds := cmp.Or(loads[interval][e], &load{}), share*own.Seconds()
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
				if combine(&kv, l.kv, math.Max); e.Role != requests.Decode {
					hits.add(l.hits.sum, l.hits.per)
				}
			}
		}
		own := &t.Intervals[i]
		if own.Running, own.Waiting, own.KVUsage = cmp.Or(running, own.Running), cmp.Or(waiting, own.Waiting), kv; hits.per > 0 {
			own.CacheHits = new(tidy(min(hits.value(), 1)))
		}
	}
}

// series are for comparing runs that have only metrics. Each value is the mean of as many requests, and there is one for each interval that has any.
func (t *Timeline) series() (all []stats.Series) {
	for i, name := range []string{"ttft", "tpot", "e2e", "queue in the engine"} {
		var parts []*stats.Dist
		total := 0.0
		for _, own := range t.Intervals {
			if d := [...]*stats.Dist{own.TTFT, own.TPOT, own.E2E, own.Queue}[i]; d != nil && d.Count > 0 {
				parts, total = append(parts, d), total+float64(d.Count)
			}
		}
		means, at := make([]float64, len(parts)), 0.0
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
