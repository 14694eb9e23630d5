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
	// A replica needs minCompared requests whose prompts are like minAlike of its peers'.
	minCompared = 30
	minAlike    = 3
	// A replica with too few to be accused may still have enough to be a peer.
	minOfPeer = minCompared / 2
	// promptStep is the width of a class of prompt lengths, 15%. Neighbouring classes are alike.
	promptStep = 0.14
)

// comparison is one replica against its peers on one measure, in one period.
type comparison struct {
	peers   int
	measure *measure
	// atEqualPrompts says whether it looks slow, and atEqualLoad, which allows for prompts too, whether it is.
	atEqualPrompts, atEqualLoad gap
	// These are the replica's own, and the median of its peers'.
	seconds, batch [2]float64
	// Ratios to its peers.
	traffic, requests float64
}

// sample is what was observed of one replica in a period.
type sample struct {
	member       *member
	observations []observation
	traffic      traffic
}

// compare sets each replica against the others. It leaves out those with too few requests.
func compare(samples []sample, m *measure) map[*member]*comparison {
	samples = withLikePrompts(samples, m)
	if len(samples) < 2 {
		return nil
	}
	var replicas []points
	var seconds, batches, requestRates, inputRates, outputRates []float64
	for _, s := range samples {
		var p points
		var values, batch []float64
		for i := range s.observations {
			o := &s.observations[i]
			value := float64(m.of(o.request))
			p.y, p.x = append(p.y, math.Log(value)), append(p.x, m.covariates(o))
			values, batch = append(values, value), append(batch, o.batch)
		}
		replicas = append(replicas, p)
		seconds, batches = append(seconds, stats.Median(values)), append(batches, stats.Median(batch))
		requestRates = append(requestRates, s.traffic.requests)
		inputRates, outputRates = append(inputRates, s.traffic.inputTokens), append(outputRates, s.traffic.outputTokens)
	}
	byPrompt, byLoad := fitLevels(replicas, m.byPrompt), fitLevels(replicas, len(replicas[0].x[0]))
	if byPrompt == nil || byLoad == nil {
		return nil
	}
	all := map[*member]*comparison{}
	for i, s := range samples {
		if len(s.observations) < minCompared {
			continue
		}
		pair := func(values []float64) [2]float64 { return [2]float64{values[i], medianOfOthers(values, i)} }
		ratio := func(values []float64) float64 { return values[i] / max(medianOfOthers(values, i), 1e-9) }
		c := &comparison{
			peers: len(samples) - 1, measure: m, atEqualPrompts: byPrompt.gap(i), atEqualLoad: byLoad.gap(i),
			seconds: pair(seconds), batch: pair(batches), requests: max(ratio(requestRates), ratio(outputRates)),
		}
		c.traffic = max(c.requests, ratio(inputRates))
		all[s.member] = c
	}
	return all
}

// withLikePrompts keeps the observations that have the measure and a prompt like some peers'.
func withLikePrompts(samples []sample, m *measure) []sample {
	classOf := func(o observation) int { return int(math.Log(float64(o.InputTokens))/promptStep) + 1 }
	const classes = 160 // enough for any 32-bit count
	var everyone [classes]int
	samples = slices.Clone(samples)
	for i := range samples {
		s := &samples[i]
		s.observations = slices.DeleteFunc(slices.Clone(s.observations), func(o observation) bool { return !(m.of(o.request) > 0) })
		for _, o := range s.observations {
			everyone[classOf(o)]++
		}
	}
	for i := range samples {
		s, peers := &samples[i], everyone
		for _, o := range s.observations {
			peers[classOf(o)]--
		}
		s.observations = slices.DeleteFunc(s.observations, func(o observation) bool {
			class := classOf(o)
			return peers[class-1]+peers[class]+peers[class+1] < minAlike
		})
	}
	return slices.DeleteFunc(samples, func(s sample) bool { return len(s.observations) < minOfPeer })
}
