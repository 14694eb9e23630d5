package serving

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// observation is one request, and what else its replica was doing meanwhile.
// Spans do not give the batch, but a replica's own requests do, on one clock.
type observation struct {
	*request
	station int
	// While it decoded: the mean number of requests decoding, itself included,
	// their prompt tokens, and the prompt tokens a second that were prefilled.
	batch, context, prefillRate float64
	// While it prefilled: the mean number of requests decoding, and the prompt tokens prefilled beside its own.
	prefillBatch, beside float64
}

// Observations are spread evenly over each replica's requests. A few hundred
// fix a median to a percent or two, and their number bounds the time taken.
const (
	observationsInAll  = 12_000
	leastObservations  = 200
	mostObservations   = 2_000
	mostNeighbours     = 4_096
	longestButOutliers = 0.999
)

func observe(s station, index, stations int) []observation {
	n := min(max(observationsInAll/stations, leastObservations), mostObservations, len(s.served))
	at := func(i int) int { return i * len(s.served) / n }
	lengths := make([]float32, n)
	for i := range lengths {
		lengths[i] = requests.OrZero(s.served[at(i)].E2E)
	}
	reach := 2 * float64(stats.Quantile(lengths, longestButOutliers))

	observations := make([]observation, 0, n)
	for i := range n {
		row := s.served[at(i)]
		if row.InputTokens <= 0 || !requests.Known(row.TTFT) {
			continue
		}
		o := observation{request: row, station: index, batch: 1, context: float64(row.InputTokens)}
		own := phasesOf(row, row.Arrival)
		for _, other := range slices.Backward(s.served[max(at(i)-mostNeighbours, 0):at(i)]) {
			if float64(row.Arrival-other.Arrival)/1e9 > reach {
				break
			}
			o.meet(own, other)
		}
		for _, other := range s.served[at(i)+1 : min(at(i)+1+mostNeighbours, len(s.served))] {
			if float64(other.Arrival-row.Arrival)/1e9 > own.decode.to {
				break
			}
			o.meet(own, other)
		}
		observations = append(observations, o)
	}
	return observations
}

// stretch is in seconds from some instant.
type stretch struct{ from, to float64 }

func (s stretch) length() float64 { return s.to - s.from }

func (s stretch) overlap(other stretch) float64 {
	return max(min(s.to, other.to)-max(s.from, other.from), 0)
}

type phases struct{ prefill, decode stretch }

func phasesOf(row *request, originUnixNano int64) phases {
	arrival := float64(row.Arrival-originUnixNano) / 1e9
	scheduled := arrival + float64(requests.OrZero(row.Queue)+requests.OrZero(row.KVTransfer))
	firstToken := arrival + float64(row.TTFT)
	return phases{
		stretch{scheduled, scheduled + float64(requests.OrZero(row.Prefill))},
		stretch{firstToken, math.Max(firstToken, arrival+float64(requests.OrZero(row.E2E)))},
	}
}

func (o *observation) meet(own phases, row *request) {
	if !requests.Known(row.TTFT) {
		return
	}
	other, tokens := phasesOf(row, o.Arrival), float64(max(row.InputTokens, 0))
	if shared := own.decode.overlap(other.decode); shared > 0 {
		o.batch += shared / own.decode.length()
		o.context += tokens * shared / own.decode.length()
	}
	if shared := own.decode.overlap(other.prefill); shared > 0 {
		o.prefillRate += tokens * shared / other.prefill.length() / own.decode.length()
	}
	if shared := own.prefill.overlap(other.decode); shared > 0 {
		o.prefillBatch += shared / own.prefill.length()
	}
	if shared := own.prefill.overlap(other.prefill); shared > 0 {
		o.beside += tokens * shared / other.prefill.length()
	}
}

// traffic is what a replica was sent. Unlike its batch, that does not grow because it is slow.
type traffic struct{ requests, inputTokens, outputTokens float64 }

// trafficOf gives rates a second over the replica's life.
func trafficOf(s station, observations []observation) traffic {
	var input, output mean
	for _, o := range observations {
		input.add(float32(o.InputTokens))
		output.add(float32(o.OutputTokens))
	}
	rate := float64(len(s.served)) / max(float64(s.served[len(s.served)-1].Arrival-s.served[0].Arrival)/1e9, 1e-3)
	return traffic{rate, rate * input.value(), rate * output.value()}
}
