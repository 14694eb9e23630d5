package serving

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/steplens/steplens/internal/summary/engines"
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
	s.ended += share * (e.ended(i) + refused)
	s.failed += share * (refused + t.Of(engines.Failed))
	s.lost += share * e.lost[i]
	s.input += share * t.Of(engines.InputTokens)
	s.output += share * t.Of(engines.OutputTokens)
	if !e.SinceStart {
		s.running += share * min(t.Seconds(), maxGaugeSeconds) * (t.Of(engines.Running) + t.Of(engines.Waiting))
	}
	for at := range s.histograms {
		s.histograms[at].add(t.Histogram(engines.TTFT+engines.Quantity(at)), share)
	}
	// llama.cpp has only the sums, so each of a tick's tokens gets their mean.
	if pace := float32(paceOf(t)); !e.Has(engines.TPOT) && pace > 0 {
		tokens := t.Values[engines.OutputTokens]
		h := engines.Histogram{Sum: pace * tokens, Buckets: []engines.Bucket{{Low: pace, High: pace, Count: tokens}}}
		s.histograms[engines.TPOT-engines.TTFT].add(&h, share)
	}
}

func roundCount(count float64) int64 { return int64(math.Round(count)) }

func (s *estimate) figures(seconds float64) Figures {
	f := Figures{
		Requests: roundCount(s.ended), Errors: roundCount(s.failed), Cancelled: roundCount(s.lost), InputTokens: roundCount(s.input),
		OutputTokens: roundCount(s.output), Estimated: true,
		TTFT: s.histograms[0].dist(), TPOT: s.histograms[1].dist(), E2E: s.histograms[2].dist(), Queue: s.histograms[3].dist(),
	}
	if seconds > 0 {
		f.RequestsPerSecond = tidy(s.ended / seconds)
		f.InFlight = tidy(s.running / seconds)
		f.InputTokensPerSecond = tidy(s.input / seconds)
		f.OutputTokensPerSecond = tidy(s.output / seconds)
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

// binned is a distribution whose bins are 2% wide. Each of a histogram's buckets is added as pointsInBucket evenly spaced
// values.
type binned struct {
	bins       map[int]float64
	count, sum float64
}

const (
	binsPerE       = 50 // bins in each factor of e
	pointsInBucket = 4
)

func (b *binned) add(h *engines.Histogram, share float64) {
	b.sum += share * float64(h.Sum)
	if b.bins == nil && len(h.Buckets) > 0 {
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
	d := &stats.Dist{Count: roundCount(b.count), Mean: tidy(b.sum / b.count)}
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

// addEstimates completes a report by the metrics. They give its figures where the spans lack many requests.
func (a *analysis) addEstimates(r *Report, objectives Objectives) {
	if len(a.engines) == 0 {
		return
	}
	if a.figuresFromMetrics {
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
			row.Verdict = r.Replicas[at].Verdict
			r.Replicas = slices.Delete(r.Replicas, at, at+1)
		}
		if e.slow {
			row.Verdict = "slow"
		}
		r.Replicas = append(r.Replicas, row)
	}
	r.Timeline.addGauges(a.engines)
}

// replaceFigures gives a report the metrics' figures in place of the spans'.
func (a *analysis) replaceFigures(r *Report) {
	life := lifeOf(a.engines)
	answering := a.answering()
	r.Seconds = life.seconds()
	r.FinishReasons = map[string]int64{}
	r.Models = nil
	traced := r.Figures
	r.Figures = estimateOf(answering, r.Seconds)
	r.KVTransfer = traced.KVTransfer
	r.LongestGap = traced.LongestGap
	byModel := map[string][]*engine{}
	for _, e := range answering {
		byModel[e.Model] = append(byModel[e.Model], e)
		for reason, count := range e.Reasons {
			if len(r.FinishReasons) < maxListed || r.FinishReasons[reason] > 0 {
				r.FinishReasons[reason] += roundCount(count)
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
	r.Timeline.eachTickShare(answering, func(interval int, e *engine, tick int, share float64) { each[interval].add(e, tick, share) })
	for i := range each {
		p := r.Timeline.period(i)
		r.Timeline.Intervals[i].Figures = each[i].figures(period{max(p.first, life.first), min(p.last, life.last)}.seconds())
	}
	r.Series = r.Timeline.series()
}

// addUnseen counts the requests that a server writes no span for: those that were cut off, or failed.
func (a *analysis) addUnseen(r *Report) {
	unseen := unseenByGateway(a.answering())
	metered := estimateOf(unseen, r.Seconds)
	lost := max(metered.Cancelled-r.Cancelled, 0)
	failed := max(metered.Errors-r.Errors, 0)
	if lost+failed == 0 {
		return
	}
	traced := r.Requests
	r.Requests += lost + failed
	r.Cancelled += lost
	r.Errors += failed
	r.RequestsPerSecond = tidy(r.RequestsPerSecond * float64(r.Requests) / float64(traced))
	if g := r.Goodput; g != nil && g.Share != nil {
		gaveUp := min(lost, roundCount(a.lostInOutages(unseen)))
		g.Abandoned += gaveUp
		g.Unjudged += lost - gaveUp
		*g.Share = float64(g.Met) / float64(r.Requests-g.Unjudged)
	}
	if t := r.Timeline; t != nil {
		each := make([]float64, len(t.Intervals))
		t.eachTickShare(unseen, func(interval int, e *engine, tick int, share float64) { each[interval] += share * e.lost[tick] })
		for i, count := range each {
			t.Intervals[i].Cancelled = max(t.Intervals[i].Cancelled, roundCount(count))
		}
	}
}

// lostInOutages counts the requests that were cut off while their engine was slow.
func (a *analysis) lostInOutages(all []*engine) float64 {
	outages, _ := a.findLosses(all)
	return totalOf(outages).sum
}

func (a *analysis) estimateGoodput(objectives Objectives, seconds float64) *Goodput {
	if objectives == (Objectives{}) {
		return nil
	}
	g := &Goodput{Objectives: map[string]float64{}, Missed: map[string]int64{}, Estimated: true}
	l := a.limits
	answering := a.answering()
	var counts [len(l)]float64
	var met float64
	known := true
	for _, e := range answering {
		for i := 1; i < len(e.Ticks); i++ {
			missed, _ := l.missedIn(&e.Ticks[i])
			floats.Add(counts[:], missed[:])
			met += l.metIn(&e.Ticks[i])
		}
		for i, q := range limitedHistograms {
			known = known && (l[i] == 0 || e.Has(q))
		}
	}
	for i, o := range objectives.each() {
		if *o.limit > 0 {
			g.Objectives[o.name] = o.limit.Seconds()
			g.Missed[o.name] = roundCount(counts[i])
		}
	}
	all := estimateOf(answering, seconds)
	g.Met = roundCount(met)
	g.Abandoned = roundCount(a.lostInOutages(answering))
	g.Unjudged = max(all.Cancelled-g.Abandoned, 0)
	if !known || all.Requests <= g.Unjudged {
		g.Met = 0
		g.Unjudged = all.Requests
		return g
	}
	g.Share = new(min(met/float64(all.Requests-g.Unjudged), 1))
	if seconds > 0 {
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
