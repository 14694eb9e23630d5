package serving

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/loadmodel"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// Engines are compared on their time for each token, as replicas are by their spans, with each tick standing for a request. A
// gauge shows a tick's load only roughly, so the ratio must be higher than for spans.

const (
	// comparedSeconds of a run are compared at a time, and an engine needs minComparedTicks with traffic in them.
	comparedSeconds  = 600
	minComparedTicks = 12
	tickSlowRatio    = 1.35
)

// slowTicks is a time in which an engine was slow.
type slowTicks struct {
	sighting
	ratio, cost float64
	peers       int
	// seconds and batch are the medians of the time for each token and of the running requests.
	seconds, batch versus
}

// paceOf is an engine's time for each token in a tick. It may be unknown.
func paceOf(t *tick) float64 {
	if t.Of(engines.TPOT) > 0 {
		return meanOf(t, engines.TPOT)
	}
	return ratio{t.Of(engines.DecodeSeconds), t.Of(engines.OutputTokens)}.value()
}

// findSlowEngines compares the engines of one model and role, unless their spans have done that.
func (a *analysis) findSlowEngines() (d finding.Diagnosis) {
	type key struct {
		model string
		role  requests.Role
	}
	// Nothing says that engines which name no model serve the same one.
	groups := map[key][]*engine{}
	for _, e := range a.engines {
		if e.Model != "" && e.Role != requests.Prefill && !e.SinceStart {
			groups[key{e.Model, e.Role}] = append(groups[key{e.Model, e.Role}], e)
		}
	}
	slow := map[*engine][]slowTicks{}
	hasPeers := map[*engine]bool{}
	for _, group := range groups {
		// Spans say more, if they have the requests and tell the replicas apart.
		if len(group) < 2 || !slices.ContainsFunc(group, func(e *engine) bool { return !e.traced || e.station < 0 || e.Name != e.Target }) {
			continue
		}
		life := lifeOf(group)
		for _, e := range group {
			hasPeers[e] = true
		}
		width := max(comparedSeconds*1e9, 3*minComparedTicks*life.length()/int64(len(group[0].Ticks)))
		parts := max(life.length()/width, 1)
		for part := range parts {
			p := period{life.first + part*width, life.first + (part+1)*width - 1}
			if part == parts-1 {
				p.last = life.last
			}
			compareEngines(group, p, zFor(len(group)*int(parts)), slow)
		}
	}
	for _, e := range a.engines {
		for _, fault := range faultsOf(slow[e]) {
			f := fault.findingAt(finding.SlowReplica, a.end)
			worst := fault.sightings[0]
			for _, s := range fault.sightings {
				f.CostSeconds += s.cost
				if s.cost > worst.cost {
					worst = s
				}
			}
			e.slow = true
			f.Replica = a.nameOf(e)
			f.Ratio = worst.ratio
			f.CostSeconds = tidy(f.CostSeconds)
			f.Summary = fmt.Sprintf("Replica %s took %s as long for each token as its %s, at equal load, roughly %s: "+
				"%s of its requests' time in all.",
				f.Replica, words.Times(worst.ratio), words.Count(worst.peers, "peer"), when([]period{fault.extent()}), words.Seconds(f.CostSeconds))
			f.Evidence = []string{fmt.Sprintf("By the servers' metrics it took %s, against %s, and ran %.1f requests at a time against their %.1f.",
				words.Seconds(worst.seconds.own), words.Seconds(worst.seconds.peers), worst.batch.own, worst.batch.peers)}
			f.Advice = adviceOnSlowReplica
			d.Findings = append(d.Findings, f)
		}
	}
	d.Hints = a.speedHints(hasPeers)
	return d
}

// speedHints names the engines that have peers, and that the metrics can neither accuse nor clear.
func (a *analysis) speedHints(hasPeers map[*engine]bool) (hints []string) {
	var uncompared, busier []string
	for _, e := range a.engines {
		switch {
		case !hasPeers[e] || e.slow || e.traced:
		case e.busierAndSlower:
			busier = append(busier, a.nameOf(e))
		case !e.compared && sum(e.Ticks, engines.OutputTokens) > 0:
			uncompared = append(uncompared, a.nameOf(e))
		}
	}
	if len(busier) > 0 {
		hints = append(hints, fmt.Sprintf("By the metrics, %s took at least a third longer for each token than the other replicas, "+
			"but also got more traffic. Metrics show load too roughly to tell slow from busy. "+
			"Spread the load evenly, or trace every request: see docs/serving.md.",
			words.List(busier)))
	}
	if len(uncompared) > 0 {
		hints = append(hints, fmt.Sprintf("The speed of %s was not compared. From metrics, that takes %d scrapes with traffic, "+
			"and a peer that served at the same time. Scrape for longer, or more often with --scrape-every 1s.",
			words.List(uncompared), minComparedTicks))
	}
	return hints
}

// compareEngines adds to slow the engines that were slow in a period, and were given no more to do than their peers.
func compareEngines(group []*engine, p period, z float64, slow map[*engine][]slowTicks) {
	var compared []*engine
	var replicas []*loadmodel.Group
	var paces, batches, outputs, prompts []float64
	for _, e := range group {
		from, to := e.during(p)
		g := &loadmodel.Group{Server: len(replicas)}
		var pace, batch []float64
		var computed ratio
		for i := from; i < to; i++ {
			t := &e.Ticks[i]
			read := max(t.Of(engines.InputTokens)-t.Of(engines.CacheHits), 0)
			computed.add(read, t.Seconds())
			if paceOf(t) > 0 {
				running := max((t.Of(engines.Running)+e.Ticks[i-1].Of(engines.Running))/2, 1)
				terms := loadmodel.Terms{running - 1, math.Log(running), t.Of(engines.KVUsage), read / t.Seconds()}
				g.Calls = append(g.Calls, loadmodel.Call{Seconds: paceOf(t), Terms: terms})
				pace = append(pace, paceOf(t))
				batch = append(batch, running)
			}
		}
		if len(g.Calls) >= minComparedTicks {
			compared = append(compared, e)
			replicas = append(replicas, g)
			paces = append(paces, stats.Median(pace))
			batches = append(batches, stats.Median(batch))
			outputs = append(outputs, sum(e.Ticks[from:to], engines.OutputTokens)/computed.per)
			prompts = append(prompts, computed.value())
		}
	}
	if len(compared) < 2 {
		return
	}
	pace := besidePeers(paces)
	batch := besidePeers(batches)
	output := besidePeers(outputs)
	prompt := besidePeers(prompts)
	for i, own := range leadsOf(replicas, loadmodel.Terms{3, 3, 3, 3}) {
		busier := output[i].own > moreTraffic*output[i].peers || prompt[i].own > muchMore*prompt[i].peers
		e := compared[i]
		e.compared = true
		if own.z < z || min(own.ratio, pace[i].own/pace[i].peers) < tickSlowRatio {
			continue
		}
		if busier {
			e.busierAndSlower = true
			continue
		}
		from, to := e.during(p)
		cost := sum(e.Ticks[from:to], engines.OutputTokens) * pace[i].own * (1 - 1/own.ratio)
		slow[e] = append(slow[e], slowTicks{e.sighting(from, to), own.ratio, cost, len(compared) - 1, pace[i], batch[i]})
	}
}
