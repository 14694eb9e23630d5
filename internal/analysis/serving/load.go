package serving

import (
	"math"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// observation is one request, and what else its replica was doing meanwhile.
// Spans do not give the batch, but a replica's own requests do, on one clock.
type observation struct {
	*request
	// While it decoded: the mean number of requests decoding, itself included,
	// their prompt tokens, and the prompt tokens a second that were prefilled.
	batch, context, prefillRate float64
	// othersTPOT is the time for each token of those that decoded beside it.
	othersTPOT weightedMean
	// While it prefilled: the mean number of requests decoding, and the prompt tokens prefilled beside its own.
	prefillBatch, prefilledBeside float64
}

type weightedMean struct{ sum, weight float64 }

// prefilledPerStep is the prompt tokens that were prefilled for each token that the request made. The other
// requests give the length of a step: with the request's own time in it, the term could explain any time.
func (o *observation) prefilledPerStep() float64 {
	if o.othersTPOT.weight == 0 {
		return 0
	}
	return o.prefillRate * o.othersTPOT.sum / o.othersTPOT.weight
}

const (
	// maxNeighbours on each side bounds the time that one observation takes.
	maxNeighbours = 4_096
	// Neighbours are sought back to twice this quantile of the observed requests' lengths.
	reachQuantile = 0.999
)

// observe returns up to n observations, spread evenly over some of the rows that a replica served.
func observe(served, rows []*request, n int) []observation {
	n = min(n, len(rows))
	lengths := make([]float32, n)
	for i := range lengths {
		lengths[i] = requests.OrZero(rows[i*len(rows)/n].E2E)
	}
	reach := 2 * float64(stats.Quantile(lengths, reachQuantile))

	observations := make([]observation, 0, n)
	for i := range n {
		row := rows[i*len(rows)/n]
		if row.InputTokens <= 0 || !requests.Known(row.TTFT) {
			continue
		}
		o := observation{request: row, batch: 1, context: float64(row.InputTokens)}
		own := phasesOf(row, row.Arrival)
		at := sort.Search(len(served), func(i int) bool { return served[i].Arrival >= row.Arrival })
		for _, other := range slices.Backward(served[max(at-maxNeighbours, 0):at]) {
			if float64(row.Arrival-other.Arrival)/1e9 > reach {
				break
			}
			o.addNeighbour(own, other)
		}
		for _, other := range served[at:min(at+maxNeighbours, len(served))] {
			if float64(other.Arrival-row.Arrival)/1e9 > own.decode.to {
				break
			}
			if other != row {
				o.addNeighbour(own, other)
			}
		}
		observations = append(observations, o)
	}
	return observations
}

// extent is in seconds from some instant.
type extent struct{ from, to float64 }

func (s extent) length() float64 { return s.to - s.from }

func (s extent) overlap(other extent) float64 {
	return max(min(s.to, other.to)-max(s.from, other.from), 0)
}

type phases struct{ prefill, decode extent }

func phasesOf(row *request, originUnixNano int64) phases {
	arrival := float64(row.Arrival-originUnixNano) / 1e9
	scheduled := arrival + float64(row.FrontEnd+row.Behind+requests.OrZero(row.Queue)+requests.OrZero(row.KVTransfer))
	firstToken := arrival + float64(row.TTFT)
	return phases{
		extent{scheduled, scheduled + float64(requests.OrZero(row.Prefill))},
		extent{firstToken, math.Max(firstToken, arrival+float64(row.Seconds()))},
	}
}

// addNeighbour adds the load that another request put on the replica during the observed one's phases.
func (o *observation) addNeighbour(own phases, row *request) {
	if !requests.Known(row.TTFT) {
		return
	}
	other := phasesOf(row, o.Arrival)
	tokens := float64(max(row.InputTokens, 0))
	if shared := own.decode.overlap(other.decode); shared > 0 {
		o.batch += shared / own.decode.length()
		o.context += tokens * shared / own.decode.length()
		if row.TPOT > 0 {
			o.othersTPOT = weightedMean{o.othersTPOT.sum + shared*float64(row.TPOT), o.othersTPOT.weight + shared}
		}
	}
	if shared := own.decode.overlap(other.prefill); shared > 0 {
		o.prefillRate += float64(max(row.Computed(), 0)) * shared / other.prefill.length() / own.decode.length()
	}
	if shared := own.prefill.overlap(other.decode); shared > 0 {
		o.prefillBatch += shared / own.prefill.length()
	}
	if shared := own.prefill.overlap(other.prefill); shared > 0 {
		o.prefilledBeside += float64(max(row.Computed(), 0)) * shared / other.prefill.length()
	}
}

// traffic is what a replica was sent. Unlike its batch, that does not grow because it is slow.
type traffic struct{ requests, inputTokens, outputTokens float64 }

// trafficOf gives rates a second over some rows that a replica served.
func trafficOf(served []*request, observations []observation) traffic {
	var input, output mean
	for _, o := range observations {
		input.add(float32(o.InputTokens))
		output.add(float32(o.OutputTokens))
	}
	n := len(served)
	length := float64(served[n-1].Arrival - served[0].Arrival)
	// A few requests long before or after the others, as of a warm-up, may lengthen the time by a tenth at most.
	if few := n/100 + 1; n >= minCompared {
		length = min(length, 1.1*float64(served[n-1-few].Arrival-served[few].Arrival)*float64(n)/float64(n-2*few))
	}
	rate := float64(n) / max(length/1e9, 1e-3)
	return traffic{rate, rate * input.value(), rate * output.value()}
}
