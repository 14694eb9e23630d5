package serving

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
)

// analysis is the state of one call of Analyze.
type analysis struct {
	*requests.Table
	stations []station
	engines  []*engine
	// end is the last arrival or scrape.
	end int64
	// server has the advice for the kind of server, or general advice where the kind is not known.
	server dialect.Server
	giveUp giveUpLimits
	limits limits
	// waits has each station's, once queues have been looked for.
	waits  []*waits
	queues []*queue
	// hits has each station's share of cached prompt tokens, once replicas are compared.
	hits []ratio
	// figuresFromMetrics says that the spans lack many requests that the metrics have.
	figuresFromMetrics bool
}

// engine is an engines.Engine with what the analysis has worked out about it.
type engine struct {
	*engines.Engine
	// station is the index of the station that has its spans, or noStation.
	station int
	// traced means that spans have most of its requests. behindGateway means that they are a gateway's spans, which include the
	// requests that failed or were cut off.
	traced, behindGateway bool
	// lost has, for each tick, the requests that were cut off in it.
	lost []float64
	// calm is its TTFT when nothing waits, or zero.
	calm float64
	// slow means that a finding from the metrics names it.
	slow bool
	// compared means that its speed was set against its peers' by the metrics, and
	// busierAndSlower that it was slower than they were at a time when it also got more traffic.
	compared, busierAndSlower bool
	// slowPeriod is its longest time of slow first tokens that was not shown to be a queue.
	slowPeriod period
}

type tick = engines.Tick

// noStation is the index of a station that was not found.
const noStation = -1

func newAnalysis(t *requests.Table, metered []*engines.Engine) *analysis {
	a := &analysis{Table: cmp.Or(t, &requests.Table{})}
	a.stations = stationsOf(a.Table)
	if n := len(a.Requests); n > 0 {
		a.end = a.Requests[n-1].Arrival
	}
	server := a.Server
	for _, e := range metered {
		if len(e.Ticks) > 1 {
			a.engines = append(a.engines, &engine{Engine: e, station: noStation, calm: calmOf(e)})
			a.end = max(a.end, e.Ticks[len(e.Ticks)-1].End)
			server = cmp.Or(e.Server, server)
		}
	}
	a.server = withGeneralAdvice(server)
	a.countLost()
	a.findPrefillEngines()
	a.matchEngines()
	return a
}

func withGeneralAdvice(known *dialect.Server) dialect.Server {
	s := *cmp.Or(known, &dialect.Server{})
	s.Sequences = cmp.Or(s.Sequences, "raise the limit on sequences")
	s.KVCache = cmp.Or(s.KVCache, "give the KV cache more memory, or a smaller type")
	s.Prefill = cmp.Or(s.Prefill, "raise the limit on prompt tokens in a step")
	s.LongPrompts = cmp.Or(s.LongPrompts, "have the server read long prompts in chunks that leave room for others")
	s.PrefixCache = cmp.Or(s.PrefixCache, "see that the cache is on")
	s.FrontEnd = cmp.Or(s.FrontEnd, "run more front-end processes")
	return s
}

// sum adds a quantity up over some ticks.
func sum(ticks []tick, q engines.Quantity) (total float64) {
	for i := range ticks {
		total += ticks[i].Of(q)
	}
	return total
}

// secondsIn adds up the seconds that a histogram observed over some ticks.
func secondsIn(ticks []tick, q engines.Quantity) (total float64) {
	for i := range ticks {
		total += float64(ticks[i].Histogram(q).Sum)
	}
	return total
}

// during returns the range of the ticks that reach into a period. The first, which has no length, is never among them.
func (e *engine) during(p period) (from, to int) {
	from = max(sort.Search(len(e.Ticks), func(i int) bool { return e.Ticks[i].End > p.first }), 1)
	return from, max(sort.Search(len(e.Ticks), func(i int) bool { return e.Ticks[i].Start > p.last }), from)
}

func (e *engine) life() period { return period{e.Ticks[0].End, e.Ticks[len(e.Ticks)-1].End} }

// lifeOf returns the time from the first scrape of any of some engines to the last.
func lifeOf(all []*engine) period {
	life := all[0].life()
	for _, e := range all {
		life = period{min(life.first, e.life().first), max(life.last, e.life().last)}
	}
	return life
}

// findPrefillEngines infers the roles that metrics do not give. Engines that make only one token for each request are prefill
// servers, if the other engines of their model began about as many answers.
func (a *analysis) findPrefillEngines() {
	makesOne := func(e *engine) bool {
		return math.Abs(sum(e.Ticks, engines.OutputTokens)/sum(e.Ticks, engines.Finished)-1) < 0.05
	}
	legs, answers := map[string]float64{}, map[string]float64{}
	for _, e := range a.engines {
		if makesOne(e) {
			legs[e.Model] += sum(e.Ticks, engines.Finished)
		} else {
			answers[e.Model] += sum(e.Ticks, engines.Finished) + present(&e.Ticks[len(e.Ticks)-1]) - present(&e.Ticks[0])
		}
	}
	for _, e := range a.engines {
		if math.Abs(answers[e.Model]/legs[e.Model]-1) < 0.2 {
			e.Engine = new(*e.Engine) // The caller's engine is left as it is.
			e.Role = requests.Decode
			if makesOne(e) {
				e.Role = requests.Prefill
			}
		}
	}
}

// present counts the requests in the server at a tick's end.
func present(t *tick) float64 { return t.Of(engines.Running) + t.Of(engines.Waiting) }

const (
	// An engine counts as traced if minTracedShare of its requests have spans.
	minTracedShare = 0.9
	// edgeRequests may be missing from either source, since the two begin and end at different times.
	edgeRequests = 10
)

// matchEngines finds each target's station: by name or address, by being the only one, or by when its requests ended.
func (a *analysis) matchEngines() {
	byTarget := map[string][]*engine{}
	var targets []string
	for _, e := range a.engines {
		if byTarget[e.Target] == nil {
			targets = append(targets, e.Target)
		}
		byTarget[e.Target] = append(byTarget[e.Target], e)
	}
	var metered float64
	for _, target := range targets {
		own := byTarget[target]
		at := slices.IndexFunc(a.stations, func(s station) bool {
			return s.name == target || slices.Contains(s.addresses, own[0].Address)
		})
		if at < 0 && len(targets) == 1 && len(a.stations) == 1 {
			at = 0
		} else if at < 0 {
			at = a.stationAlike(own)
		}
		finished := 0.0
		for _, e := range own {
			finished += sum(e.Ticks, engines.Finished)
		}
		if own[0].Role != requests.Prefill {
			metered += finished
		}
		if at < 0 {
			continue
		}
		rows := during(a.stations[at].served, own[0].life())
		for _, e := range own {
			e.station = at
			e.traced = len(rows) > 0 && float64(len(rows)+edgeRequests) >= minTracedShare*finished
		}
	}
	traced := float64(len(a.Requests))
	a.figuresFromMetrics = len(a.engines) > 0 && (traced == 0 || traced+edgeRequests < minTracedShare*metered)
	behindGateway := slices.ContainsFunc(a.Requests, (*request).ByGateway)
	for _, e := range a.engines {
		// Where the two have as many requests in all, they are the same ones, whichever replica is which.
		e.traced = e.traced || e.station < 0 && !a.figuresFromMetrics && metered+edgeRequests >= minTracedShare*traced
		e.behindGateway = behindGateway && e.traced
	}
}

// maxMatchedTicks are enough to tell servers apart, even if a balancer sends them requests in turn.
const maxMatchedTicks = 200

// stationAlike returns the station whose requests ended in the same ticks as a target's, or noStation.
func (a *analysis) stationAlike(own []*engine) int {
	best := noStation
	misfits := [2]float64{math.Inf(1), math.Inf(1)}
	ticks := own[0].Ticks
	from := slices.IndexFunc(ticks, func(t tick) bool {
		return t.Of(engines.Finished) > 0 && len(a.Requests) > 0 && t.Start >= a.Requests[0].Arrival
	})
	if from < 0 {
		return noStation
	}
	ticks = ticks[from:min(from+maxMatchedTicks, len(ticks))]
	for at, s := range a.stations {
		ended := make([]float64, len(ticks))
		const maxRequestNanos = 600e9
		for _, row := range during(s.served, period{ticks[0].Start - maxRequestNanos, ticks[len(ticks)-1].End}) {
			end := endOf(row)
			if i := sort.Search(len(ticks), func(i int) bool { return ticks[i].End >= end }); i < len(ticks) && end > ticks[0].Start {
				ended[i]++
			}
		}
		misfit, total := 0.0, 0.0
		for i := range ticks {
			finished := 0.0
			for _, e := range own {
				if from+i < len(e.Ticks) {
					finished += e.Ticks[from+i].Of(engines.Finished)
				}
			}
			misfit += math.Abs(finished - ended[i])
			total += finished
		}
		misfit /= total
		if misfit < misfits[0] {
			best = at
			misfits = [2]float64{misfit, misfits[0]}
		} else {
			misfits[1] = min(misfits[1], misfit)
		}
	}
	if misfits[0] > 0.25 || misfits[0] > misfits[1]/2 {
		return noStation
	}
	return best
}

// enginesOf returns the engines that were matched to a station.
func (a *analysis) enginesOf(station int) []*engine {
	return slices.DeleteFunc(slices.Clone(a.engines), func(e *engine) bool { return e.station != station })
}

// unseenByGateway returns the engines whose failed and cut-off requests are in no gateway's spans.
func unseenByGateway(all []*engine) []*engine {
	return slices.DeleteFunc(slices.Clone(all), func(e *engine) bool { return e.behindGateway })
}

// nameOf returns the name of an engine's station. It returns the engine's own name if it has no station, or shares one with
// other engines.
func (a *analysis) nameOf(e *engine) string {
	if e.station >= 0 && e.Name == e.Target {
		return cmp.Or(a.stations[e.station].name, e.Name)
	}
	return e.Name
}
