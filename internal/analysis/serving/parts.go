package serving

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

var partNames = requests.PartNames

const decodePart = len(partNames) - 1

// Tail sets the slowest 1% of requests beside the median request.
type Tail struct {
	Median  Breakdown `json:"median"`
	Slowest Breakdown `json:"slowest"`
	// Part is the part that grew most from the one to the other.
	Part     string    `json:"part,omitempty"`
	Examples []Example `json:"examples,omitempty"`
}

// Breakdown has the mean times of some requests, and their median tokens.
type Breakdown struct {
	Requests int64   `json:"requests"`
	Seconds  float64 `json:"seconds"`
	// Parts has those of routing, front_end, queue, prefill, kv_transfer and decode that are known.
	Parts        map[string]float64 `json:"parts,omitempty"`
	InputTokens  float64            `json:"input_tokens,omitempty"`
	OutputTokens float64            `json:"output_tokens,omitempty"`
}

// PartNames lists the keys of Parts in the order in which a request meets them.
func PartNames() []string { return slices.Clone(partNames[:]) }

type mean struct {
	sum float64
	n   int64
}

// add skips what is unknown: a time, or a count of tokens.
func (m *mean) add(value float32) {
	if value >= 0 {
		m.sum += float64(value)
		m.n++
	}
}

func (m *mean) value() float64 { return m.sum / float64(max(m.n, 1)) }

type breakdownSums struct {
	seconds       mean
	input, output stats.Sample
	parts         [len(partNames)]mean
}

func (s *breakdownSums) add(row *request, seconds float32) {
	s.seconds.add(seconds)
	if !requests.Known(seconds) {
		return
	}
	if row.InputTokens >= 0 {
		s.input.Add(float64(row.InputTokens))
	}
	if row.OutputTokens >= 0 {
		s.output.Add(float64(row.OutputTokens))
	}
	if requests.Known(row.Prefill) {
		for i, part := range row.Parts() {
			s.parts[i].add(part)
		}
	}
}

// breakdown gives the first so many parts. It divides each by the number of requests that can be split, so that the parts add
// up.
func (s *breakdownSums) breakdown(parts int) Breakdown {
	b := Breakdown{
		Requests: s.seconds.n, Seconds: tidy(s.seconds.value()), Parts: map[string]float64{},
		InputTokens: tidy(median(&s.input)), OutputTokens: tidy(median(&s.output)),
	}
	split := slices.MaxFunc(s.parts[:], func(a, b mean) int { return cmp.Compare(a.n, b.n) }).n
	for i, part := range s.parts[:parts] {
		if part.n > 0 {
			b.Parts[partNames[i]] = tidy(part.sum / float64(split))
		}
	}
	return b
}

// nearMedian is how far from the median a request may be and still stand for it.
// One request alone would be a matter of luck.
const nearMedian = 0.05

const maxExamples = 3

// tailSums collects the requests at the median and from the 99th percentile on.
type tailSums struct {
	low, high, from float32
	median, slowest breakdownSums
	examples        []Example
}

func newTailSums(d *stats.Dist) *tailSums {
	if d == nil {
		return &tailSums{}
	}
	return &tailSums{low: float32(d.P50 * (1 - nearMedian)), high: float32(d.P50 * (1 + nearMedian)), from: float32(d.P99)}
}

func (s *tailSums) add(t *requests.Table, row *request, seconds float32) {
	if seconds >= s.low && seconds <= s.high {
		s.median.add(row, seconds)
	}
	if seconds >= s.from {
		s.slowest.add(row, seconds)
		if id, ok := t.IDs[row]; ok {
			s.examples = append(s.examples, Example{id.Request, id.Trace, t.Replicas[row.Replica].Name, tidy(float64(seconds))})
		}
	}
}

func (s *tailSums) tail(parts int) *Tail {
	if s.slowest.seconds.n == 0 {
		return nil
	}
	slices.SortStableFunc(s.examples, func(a, b Example) int { return cmp.Compare(b.Seconds, a.Seconds) })
	t := &Tail{Median: s.median.breakdown(parts), Slowest: s.slowest.breakdown(parts), Examples: s.examples[:min(len(s.examples), maxExamples)]}
	maxGrowth := 0.0
	for _, name := range partNames {
		if before, ok := t.Median.Parts[name]; ok && t.Slowest.Parts[name]-before > maxGrowth {
			t.Part = name
			maxGrowth = t.Slowest.Parts[name] - before
		}
	}
	return t
}

func tails(t *requests.Table, r *Report) (byE2E, byTTFT *Tail) {
	e2e, ttft := newTailSums(r.E2E), newTailSums(r.TTFT)
	for _, row := range t.Requests {
		e2e.add(t, row, row.E2E)
		ttft.add(t, row, row.TTFT)
	}
	return e2e.tail(len(partNames)), ttft.tail(decodePart)
}

// earliestFailure returns the first request that failed with a cause, of those whose ids were kept, or nil.
func earliestFailure(t *requests.Table, cause requests.Label) *request {
	var earliest *request
	for row := range t.IDs {
		if row.Error == cause && (earliest == nil || row.Arrival < earliest.Arrival ||
			row.Arrival == earliest.Arrival && t.IDs[row].Trace < t.IDs[earliest].Trace) {
			earliest = row
		}
	}
	return earliest
}

func exampleOfCause(t *requests.Table, cause requests.Label) *Example {
	row := earliestFailure(t, cause)
	if row == nil {
		return nil
	}
	return &Example{RequestID: t.IDs[row].Request, TraceID: t.IDs[row].Trace}
}

const (
	// maxInSeries is plenty for a comparison, which cuts a series into a few dozen batches.
	maxInSeries = 2000
	// maxInMean makes a value of a series steady. A larger block of requests is sampled evenly.
	maxInMean = 200
)

// seriesOf returns the means of consecutive requests, for each measure that some request has.
func seriesOf(rows []*request) []stats.Series {
	series := []stats.Series{{Name: "ttft"}, {Name: "tpot"}, {Name: "e2e"}}
	for _, name := range partNames {
		series = append(series, stats.Series{Name: name})
	}
	for block := range slices.Chunk(rows, (len(rows)+maxInSeries-1)/maxInSeries) {
		var means [3 + len(partNames)]mean
		for at := 0; at < len(block); at += 1 + len(block)/maxInMean {
			row := block[at]
			means[0].add(row.TTFT)
			means[1].add(row.TPOT)
			means[2].add(row.E2E)
			for i, part := range row.Parts() {
				means[3+i].add(part)
			}
		}
		for i := range means {
			if means[i].n > 0 {
				series[i].Seconds = append(series[i].Seconds, means[i].value())
			}
		}
	}
	return slices.DeleteFunc(series, func(s stats.Series) bool { return len(s.Seconds) == 0 })
}
