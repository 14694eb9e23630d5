package serving

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/reduce/requests"
	"github.com/steplens/steplens/internal/stats"
	"github.com/steplens/steplens/internal/words"
)

// A replica is compared with its peers, those of the same role and model, on
// two measures and in two ways: at equal prompt lengths, which says whether it
// looks slow, and at equal prompt lengths and load, which says whether it is.
// Full batches slow each token, and a slow replica has full batches, so only
// the second can tell slow from busy.

// measure is a time on which replicas are compared.
type measure struct {
	// noun completes "it took so long ...".
	noun string
	// of returns the time, which is NaN or zero if the request does not have it.
	of func(*request) float32
	// spent is all of the request's time that the measure stands for.
	spent func(*request) float32
	// covariates begins with byPrompt values that depend on the prompt alone.
	covariates func(*observation) []float64
	byPrompt   int
}

var measures = [...]measure{{
	noun:  "for each token",
	of:    func(r *request) float32 { return r.TPOT },
	spent: func(r *request) float32 { return r.E2E - r.TTFT },
	covariates: func(o *observation) []float64 {
		rate := o.prefillRate / 1e4
		return []float64{promptScale(float64(o.InputTokens)), math.Log(o.batch), o.batch / 10, o.context / 1e4, rate, rate * rate}
	},
	byPrompt: 1,
}, {
	noun: "to prefill",
	of: func(r *request) float32 {
		// With no queue time, waiting would pass for slowness. A decode replica does no prefill.
		if !requests.Known(r.Queue) || r.Role == requests.Decode {
			return 0
		}
		return r.Prefill
	},
	spent: func(r *request) float32 { return r.Prefill },
	covariates: func(o *observation) []float64 {
		own, all := promptScale(float64(o.InputTokens)), promptScale(float64(o.InputTokens)+o.beside)
		return []float64{own, own * own, all - own, all*all - own*own, math.Log1p(o.prefillBatch), o.prefillBatch / 10}
	},
	byPrompt: 2,
}}

func promptScale(tokens float64) float64 { return math.Log(tokens / 1000) }

const (
	// A replica needs leastCompared requests whose prompts are like leastAlike of its peers'.
	leastCompared = 30
	leastAlike    = 3
	// promptStep is the width of a class of prompt lengths, 15%. Neighbouring classes are alike.
	promptStep = 0.14

	// slowRatio lies midway between healthy replicas, which differ by some 5%, and one that is 1.3 times slower.
	slowRatio = 1.18
	// plainlySlow needs less allowance for load if the replica got no more traffic: its batches are then its own doing.
	plainlySlow = 1.25
	// noticeable is the least ratio that either comparison must show.
	noticeable = 1.1
	// moreTraffic is beyond what dealing requests at random gives.
	moreTraffic = 1.2
	// ownShare of how slow a busier replica looks must remain once load is allowed for, as no fit is exact.
	ownShare = 1.0 / 3
	// falseAlarms is the chance that noise alone passes the test in a run, however many replicas it has.
	falseAlarms = 0.004
)

// comparison is one replica against its peers on one measure.
type comparison struct {
	station, peers, compared int
	model                    requests.Label
	measure                  *measure
	// looks is at equal prompt lengths, and is at equal load too.
	looks, is gap
	// These are the replica's own, and the median of its peers'.
	seconds, batch [2]float64
	// Ratios to its peers.
	traffic, requests float64
}

func (c *comparison) busier() bool { return c.traffic >= moreTraffic }

func (c *comparison) slow(z float64) bool {
	switch {
	case c.looks.ratio < noticeable || c.is.ratio < noticeable:
		return false
	case c.busier():
		return c.is.ratio >= slowRatio && c.is.z >= z && math.Log(c.is.ratio) >= ownShare*math.Log(c.looks.ratio)
	}
	return c.is.ratio >= slowRatio && c.is.z >= z || c.looks.ratio >= plainlySlow && c.looks.z >= z && c.is.z >= z/2
}

// compareReplicas finds slow replicas, and returns a verdict for each station.
// Replicas with no name are neither accused nor peers, since each may be several.
func compareReplicas(t *requests.Table, stations []station) (model.Diagnosis, []string) {
	type peerGroup struct {
		role  requests.Role
		model requests.Label
	}
	groups, traffics := map[peerGroup][]observation{}, make([]traffic, len(stations))
	named := [requests.Decode + 1]int{}
	for _, s := range stations {
		if s.name != "" {
			named[s.role]++
		}
	}
	for i, s := range stations {
		if s.name == "" || named[s.role] < 2 {
			continue
		}
		observations := observe(s, i, len(stations))
		traffics[i] = trafficOf(s, observations)
		for _, o := range observations {
			groups[peerGroup{s.role, o.Model}] = append(groups[peerGroup{s.role, o.Model}], o)
		}
	}
	byStation, tests := make([][]comparison, len(stations)), 0
	for _, group := range slices.SortedFunc(maps.Keys(groups), func(a, b peerGroup) int { return cmp.Compare(t.Models[a.model], t.Models[b.model]) }) {
		for i := range measures {
			for _, c := range compare(groups[group], &measures[i], traffics) {
				c.model = group.model
				byStation[c.station], tests = append(byStation[c.station], c), tests+1
			}
		}
	}

	z := distuv.UnitNormal.Quantile(1 - falseAlarms/float64(max(tests, 1)))
	var d model.Diagnosis
	var uncompared []string
	verdicts := make([]string, len(stations))
	for i, all := range byStation {
		s := stations[i]
		slow := slices.DeleteFunc(slices.Clone(all), func(c comparison) bool { return !c.slow(z) })
		switch {
		case len(slow) > 0:
			verdicts[i], d.Findings = "slow", append(d.Findings, slowFinding(t, s, slow))
		case len(all) > 0:
			var hint string
			if verdicts[i], hint = excuse(s, all, z); hint != "" && len(d.Hints) < mostExcuses {
				d.Hints = append(d.Hints, hint)
			}
		case s.name != "" && named[s.role] > 1:
			uncompared = append(uncompared, s.name)
		}
	}
	if len(uncompared) > 0 {
		d.Hints = append(d.Hints, fmt.Sprintf("The speed of %s was not compared. That takes %d requests with token counts and a time to first token, "+
			"and another replica that served the same model with prompts of like length.", words.List(uncompared), leastCompared))
	}
	return d, verdicts
}

// mostExcuses keeps a large fleet's hints short. The table of replicas has every verdict.
const mostExcuses = 3

// compare sets each replica of a group of peers against the others.
func compare(observations []observation, m *measure, traffics []traffic) []comparison {
	var all []comparison
	var replicas []points
	var seconds, batches, requestRates, inputRates, outputRates []float64
	for _, own := range withLikePrompts(observations, m) {
		var p points
		var values, batch []float64
		for i := range own {
			value := float64(m.of(own[i].request))
			p.y, p.x = append(p.y, math.Log(value)), append(p.x, m.covariates(&own[i]))
			values, batch = append(values, value), append(batch, own[i].batch)
		}
		sent := traffics[own[0].station]
		all, replicas = append(all, comparison{station: own[0].station, compared: len(own), measure: m}), append(replicas, p)
		seconds, batches = append(seconds, stats.Median(values)), append(batches, stats.Median(batch))
		requestRates, inputRates, outputRates = append(requestRates, sent.requests), append(inputRates, sent.inputTokens), append(outputRates, sent.outputTokens)
	}
	if len(all) < 2 {
		return nil
	}
	looks, is := fitLevels(replicas, m.byPrompt), fitLevels(replicas, len(replicas[0].x[0]))
	if looks == nil || is == nil {
		return nil
	}
	for i := range all {
		pair := func(values []float64) [2]float64 { return [2]float64{values[i], medianOfOthers(values, i)} }
		ratio := func(values []float64) float64 { return values[i] / max(medianOfOthers(values, i), 1e-9) }
		c := &all[i]
		c.peers, c.looks, c.is = len(all)-1, looks.gap(i), is.gap(i)
		c.seconds, c.batch = pair(seconds), pair(batches)
		c.requests = max(ratio(requestRates), ratio(outputRates))
		c.traffic = max(c.requests, ratio(inputRates))
	}
	return slices.DeleteFunc(all, func(c comparison) bool { return c.compared < leastCompared })
}

// withLikePrompts returns, replica by replica, the observations that have the measure and a prompt like some peers'.
func withLikePrompts(observations []observation, m *measure) [][]observation {
	classOf := func(o observation) int { return int(math.Log(float64(o.InputTokens))/promptStep) + 1 }
	const classes = 160 // enough for any 32-bit count
	var everyone [classes]int
	var byStation [][]observation
	for _, o := range observations {
		if !(m.of(o.request) > 0) {
			continue
		}
		if n := len(byStation); n == 0 || byStation[n-1][0].station != o.station {
			byStation = append(byStation, nil)
		}
		byStation[len(byStation)-1] = append(byStation[len(byStation)-1], o)
		everyone[classOf(o)]++
	}
	for i, own := range byStation {
		peers := everyone
		for _, o := range own {
			peers[classOf(o)]--
		}
		byStation[i] = slices.DeleteFunc(own, func(o observation) bool {
			class := classOf(o)
			return peers[class-1]+peers[class]+peers[class+1] < leastAlike
		})
	}
	// A replica with too few to be accused may still have enough to be a peer.
	return slices.DeleteFunc(byStation, func(own []observation) bool { return len(own) < leastCompared/2 })
}

// slowFinding charges a replica with the time that its requests would have saved at its peers' speed.
func slowFinding(t *requests.Table, s station, slow []comparison) model.Finding {
	f := model.Finding{Kind: model.SlowReplica, Replica: s.name}
	var worst *comparison
	var most float64
	for i := range slow {
		c, cost := &slow[i], 0.0
		for _, row := range s.served {
			if row.Model == c.model && c.measure.of(row) > 0 {
				cost += float64(requests.OrZero(c.measure.spent(row))) * (1 - 1/c.is.ratio)
			}
		}
		if f.CostSeconds += cost; worst == nil || cost > most {
			worst, most = c, cost
		}
		of := ""
		if len(t.Models) > 2 && c.model != 0 {
			of = " of " + t.Models[c.model]
		}
		f.Evidence = append(f.Evidence, fmt.Sprintf("It took a median of %s %s%s, against %s: %s as long at equal prompt lengths, and %s at equal load too.",
			words.Seconds(c.seconds[0]), c.measure.noun, of, words.Seconds(c.seconds[1]), times(c.looks.ratio), times(c.is.ratio)))
	}
	f.CostSeconds = tidy(f.CostSeconds)
	f.Summary = fmt.Sprintf("Replica %s took %s as long %s as its %s, for the same tokens and load: %s of its requests' time in all.",
		s.name, times(worst.is.ratio), worst.measure.noun, words.Count(worst.peers, "peer"), words.Seconds(f.CostSeconds))
	if worst.busier() {
		f.Evidence = append(f.Evidence, fmt.Sprintf("It also got %s their traffic. That is allowed for, if all of its requests were traced.", times(worst.traffic)))
	} else if s.role != requests.Prefill {
		f.Evidence = append(f.Evidence, fmt.Sprintf("It got no more traffic than they did, and had %.1f requests in a batch against their %.1f.", worst.batch[0], worst.batch[1]))
	}
	f.Advice = "Check its GPUs' clocks, temperature and other tenants, and that its settings match its peers'. Send it less until then."
	if worst.model == 0 {
		f.Advice += " No span names the model, so first make sure that they serve the same one."
	}
	return f
}

// excuse explains a replica that looks slower than its peers and is not accused.
func excuse(s station, all []comparison, z float64) (verdict, hint string) {
	c := slices.MaxFunc(all, func(a, b comparison) int {
		return cmp.Compare(max(a.looks.ratio, a.seconds[0]/a.seconds[1]), max(b.looks.ratio, b.seconds[0]/b.seconds[1]))
	})
	if i := slices.IndexFunc(all, func(c comparison) bool { return c.looks.ratio >= noticeable && c.looks.z >= z }); i >= 0 {
		c = all[i]
	}
	const muchMore = 1.5
	looksSlow := c.looks.ratio >= noticeable && c.looks.z >= z
	switch {
	case c.requests >= muchMore || c.requests >= moreTraffic && looksSlow:
		verdict = "busier"
		hint = fmt.Sprintf("Replica %s is busier than its peers: it got %s their traffic", s.name, times(c.requests))
		if s.role != requests.Prefill {
			hint += fmt.Sprintf(", and had %.1f requests in a batch against their %.1f", c.batch[0], c.batch[1])
		}
	case c.traffic/c.requests >= muchMore:
		verdict = "longer prompts"
		hint = fmt.Sprintf("Replica %s drew longer prompts than its peers, and so had %s their tokens to prefill", s.name, times(c.traffic))
	default:
		return "", ""
	}
	if !looksSlow {
		return verdict, ""
	}
	return verdict, fmt.Sprintf("%s. It took %s as long %s, but %s at equal load, which does not show it to be slow. Spread the load more evenly.",
		hint, times(c.looks.ratio), c.measure.noun, times(c.is.ratio))
}
