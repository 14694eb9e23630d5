package serving

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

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
)

// comparison is one replica against its peers on one measure.
type comparison struct {
	station, peers, compared int
	model                    requests.Label
	measure                  *measure
	// during is the part of the run that was compared, or nil for all of it.
	during *period
	// looks is at equal prompt lengths, and is at equal load too.
	looks, is gap
	// These are the replica's own, and the median of its peers'.
	seconds, batch [2]float64
	// Ratios to its peers.
	traffic, requests float64
}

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

// quarters is how many parts of a run are compared by themselves, to find a
// replica that was slow for too short a time to move its median.
const quarters = 4

func compareQuarters(observations []observation, m *measure, traffics []traffic) []comparison {
	life := period{math.MaxInt64, 0}
	for _, o := range observations {
		life = period{min(life.first, o.Arrival), max(life.last, o.Arrival)}
	}
	length := (life.last-life.first)/quarters + 1
	var parts [quarters][]observation
	for _, o := range observations {
		parts[(o.Arrival-life.first)/length] = append(parts[(o.Arrival-life.first)/length], o)
	}
	var all []comparison
	for i, part := range parts {
		first := life.first + int64(i)*length
		for _, c := range compare(part, m, traffics) {
			c.during = &period{first, min(first+length-1, life.last)}
			all = append(all, c)
		}
	}
	return all
}
