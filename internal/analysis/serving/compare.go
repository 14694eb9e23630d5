package serving

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/loadmodel"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// measure is a time on which replicas are compared.
type measure struct {
	// noun completes "it took so long ...".
	noun string
	// of returns the time, which is unknown or zero if the request does not have it.
	of func(*request) float32
	// spent is all of the request's time that the measure stands for.
	spent func(*request) float32
	// prompt returns the number of prompt tokens on which the time depends.
	prompt func(*request) int32
	// terms are what may add to the time. Those that depend on the prompt alone have promptPriors, and all have loadPriors.
	terms                    func(*observation) loadmodel.Terms
	promptPriors, loadPriors loadmodel.Terms
}

var measures = [...]measure{{
	noun:   "for each token",
	of:     func(r *request) float32 { return r.TPOT },
	spent:  func(r *request) float32 { return r.E2E - r.TTFT },
	prompt: func(r *request) int32 { return r.InputTokens },
	terms: func(o *observation) loadmodel.Terms {
		return loadmodel.Terms{float64(o.InputTokens), o.batch - 1, math.Log(o.batch), o.context, o.prefilledPerStep()}
	},
	promptPriors: loadmodel.Terms{0.5},
	loadPriors:   loadmodel.Terms{0.5, 3, 3, 3, 3},
}, {
	noun: "to prefill",
	of: func(r *request) float32 {
		// With no queue time, waiting would pass for slowness. A decode replica does no prefill.
		if !requests.Known(r.Queue) || r.Role == requests.Decode {
			return 0
		}
		return r.Prefill
	},
	spent:  func(r *request) float32 { return r.Prefill },
	prompt: (*request).Computed,
	terms: func(o *observation) loadmodel.Terms {
		own := float64(o.Computed())
		return loadmodel.Terms{own, own * float64(o.InputTokens), o.prefilledBeside, o.prefillBatch}
	},
	// Nearly all of a prefill can be the prompt's.
	promptPriors: loadmodel.Terms{10, 3},
	loadPriors:   loadmodel.Terms{10, 3, 10, 3},
}}

const (
	// To be judged, a replica needs minCompared requests, each with a prompt about as long as those of minAlike requests of its
	// peers.
	minCompared = 30
	minAlike    = 3
	// A replica with too few requests to be judged may still have enough to be a peer.
	minOfPeer = minCompared / 2
	// promptStep is the width of a class of prompt lengths, 15%. Neighbouring classes are alike.
	promptStep = 0.14
)

// comparison is one replica against its peers on one measure, in one period.
type comparison struct {
	peers   int
	measure *measure
	// atEqualPrompts says whether it looks slow, and atEqualLoad, which allows for prompts too, whether it is.
	atEqualPrompts, atEqualLoad lead
	// These are the medians of the measure and of the batch size.
	seconds, batch versus
	// These are ratios to the peers. requests is that of the rate of requests or of output tokens, whichever is higher, and
	// traffic also considers the rate of input tokens.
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
	var replicas []*loadmodel.Group
	var seconds, batches, requestRates, inputRates, outputRates []float64
	for _, s := range samples {
		var values, batch []float64
		calls := make([]loadmodel.Call, len(s.observations))
		for i := range calls {
			o := &s.observations[i]
			calls[i] = loadmodel.Call{Seconds: float64(m.of(o.request)), Terms: m.terms(o)}
			values = append(values, calls[i].Seconds)
			batch = append(batch, o.batch)
		}
		replicas = append(replicas, &loadmodel.Group{Server: s.member.station, Calls: calls})
		seconds = append(seconds, stats.Median(values))
		batches = append(batches, stats.Median(batch))
		requestRates = append(requestRates, s.traffic.requests)
		inputRates = append(inputRates, s.traffic.inputTokens)
		outputRates = append(outputRates, s.traffic.outputTokens)
	}
	byPrompt := leadsOf(replicas, m.promptPriors)
	byLoad := leadsOf(replicas, m.loadPriors)
	secondsOf, batchOf := besidePeers(seconds), besidePeers(batches)
	requestsOf := besidePeers(requestRates)
	inputOf := besidePeers(inputRates)
	outputOf := besidePeers(outputRates)
	all := map[*member]*comparison{}
	for i, s := range samples {
		if len(s.observations) < minCompared {
			continue
		}
		c := &comparison{
			peers: len(samples) - 1, measure: m, atEqualPrompts: byPrompt[i], atEqualLoad: byLoad[i],
			seconds: secondsOf[i], batch: batchOf[i], requests: max(requestsOf[i].ratio(), outputOf[i].ratio()),
		}
		c.traffic = max(c.requests, inputOf[i].ratio())
		all[s.member] = c
	}
	return all
}

// versus is a replica's own value, and the median of its peers'.
type versus struct{ own, peers float64 }

func (v versus) ratio() float64 { return v.own / max(v.peers, 1e-9) }

// besidePeers pairs each value with the median of the others.
func besidePeers(values []float64) (pairs []versus) {
	sorted := slices.Sorted(slices.Values(values))
	for _, value := range values {
		pairs = append(pairs, versus{value, loadmodel.MedianWithout(sorted, value)})
	}
	return pairs
}

// withLikePrompts keeps the observations that have the measure and a prompt like some peers'.
func withLikePrompts(samples []sample, m *measure) []sample {
	fineClassOf := func(o observation) int { return int(math.Log(float64(m.prompt(o.request)))/promptStep) + 1 }
	var everyone [160]int // enough classes for any 32-bit count
	samples = slices.Clone(samples)
	for i := range samples {
		s := &samples[i]
		s.observations = slices.DeleteFunc(slices.Clone(s.observations), func(o observation) bool { return !(m.of(o.request) > 0) })
		for _, o := range s.observations {
			everyone[fineClassOf(o)]++
		}
	}
	for i := range samples {
		s := &samples[i]
		peers := everyone
		for _, o := range s.observations {
			peers[fineClassOf(o)]--
		}
		s.observations = slices.DeleteFunc(s.observations, func(o observation) bool {
			class := fineClassOf(o)
			return peers[class-1]+peers[class]+peers[class+1] < minAlike
		})
	}
	return slices.DeleteFunc(samples, func(s sample) bool { return len(s.observations) < minOfPeer })
}
