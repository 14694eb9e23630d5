// Package serving explains a table of inference requests: its latencies, what
// the slowest requests waited for, and what is wrong. It does no I/O.
//
// docs/serving.md gives each definition and threshold.
package serving

import (
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
)

// Report is the serving section of a run's report. Lengths of time are seconds.
type Report struct {
	Figures
	// Seconds runs from the first arrival to the last token.
	Seconds       float64          `json:"seconds,omitempty"`
	FinishReasons map[string]int64 `json:"finish_reasons,omitempty"`
	// Causes are the commonest causes of failure, the commonest first.
	Causes []Cause `json:"error_causes,omitempty"`

	// Models are in descending order of requests, and Replicas in order of role and name.
	Models   []Model   `json:"models,omitempty"`
	Replicas []Replica `json:"replicas,omitempty"`
	Timeline *Timeline `json:"timeline,omitempty"`

	// SlowestE2E and SlowestTTFT describe the slowest 1% by each measure.
	SlowestE2E  *Tail    `json:"slowest_e2e,omitempty"`
	SlowestTTFT *Tail    `json:"slowest_ttft,omitempty"`
	Goodput     *Goodput `json:"goodput,omitempty"`

	// Series are for comparing runs: "ttft", "tpot", "e2e", and each part of the latency.
	Series []stats.Series `json:"-"`
	// Table is what the report was made from, for drawing.
	Table *requests.Table `json:"-"`
}

// Figures describe some requests. Those that failed count in Requests, and in no distribution.
type Figures struct {
	Requests   int64       `json:"requests"`
	Errors     int64       `json:"errors"`
	TTFT       *stats.Dist `json:"ttft,omitempty"`
	TPOT       *stats.Dist `json:"tpot,omitempty"`
	E2E        *stats.Dist `json:"e2e,omitempty"`
	Queue      *stats.Dist `json:"queue,omitempty"`
	KVTransfer *stats.Dist `json:"kv_transfer,omitempty"`

	InputTokens           int64   `json:"input_tokens,omitempty"`
	OutputTokens          int64   `json:"output_tokens,omitempty"`
	RequestsPerSecond     float64 `json:"requests_per_second,omitempty"`
	InputTokensPerSecond  float64 `json:"input_tokens_per_second,omitempty"`
	OutputTokensPerSecond float64 `json:"output_tokens_per_second,omitempty"`
	// InFlight is the mean number of requests under way.
	InFlight float64 `json:"in_flight,omitempty"`
}

// Cause is one cause of failure.
type Cause struct {
	Cause   string   `json:"cause"`
	Count   int64    `json:"count"`
	Example *Example `json:"example,omitempty"`
}

// Example is a request to look at with steplens show.
type Example struct {
	RequestID string  `json:"request_id,omitempty"`
	TraceID   string  `json:"trace_id,omitempty"`
	Replica   string  `json:"replica,omitempty"`
	Seconds   float64 `json:"seconds,omitempty"`
}

// Model is the requests for one model. The name is empty for those that gave none.
type Model struct {
	Model string `json:"model,omitempty"`
	Figures
}

// Replica is what one replica served in one role. In disaggregated serving the figures are those of its own leg.
type Replica struct {
	// Replica is empty if the producer gave no name.
	Replica string `json:"replica,omitempty"`
	Service string `json:"service,omitempty"`
	// Role is "prefill", "decode", or empty for whole requests.
	Role string `json:"role,omitempty"`
	// Verdict is "slow", "busier", "longer prompts" or empty.
	Verdict string `json:"verdict,omitempty"`
	Figures
}

// Analyze reports on a table that has at least one request.
func Analyze(t *requests.Table, objectives Objectives) (*Report, finding.Diagnosis) {
	r := &Report{Table: t}
	stations := stationsOf(t)
	counts := count(t.Requests, t)
	r.Seconds, r.FinishReasons, r.Causes = counts.seconds(), counts.finishReasons(t), counts.causes(t)
	r.addFigures(t, stations, counts)

	var queueing, transfer, failures, slowness finding.Diagnosis
	var verdicts []string
	parallel.Do(
		func() { slowness, verdicts = compareReplicas(t, stations) },
		func() { queueing = findQueueing(t, stations, r) },
		func() { r.Series = seriesOf(t.Requests) },
		func() { r.SlowestE2E, r.SlowestTTFT = tails(t, r) },
		func() { r.Timeline.addWork(t.Requests) },
		func() { transfer = findSlowTransfer(t, stations, r) },
		func() { failures = findErrors(t, stations, counts) },
		func() { r.Goodput = goodput(t.Requests, objectives, r.Seconds) },
	)
	for i, verdict := range verdicts {
		r.Replicas[i].Verdict = verdict
	}
	var d finding.Diagnosis
	for _, part := range []finding.Diagnosis{slowness, queueing, transfer, failures} {
		d.Findings, d.Hints = append(d.Findings, part.Findings...), append(d.Hints, part.Hints...)
	}
	incident.Limit(&d)
	d.Hints = append(d.Hints, hints(t, stations, counts, r)...)
	return r, d
}
