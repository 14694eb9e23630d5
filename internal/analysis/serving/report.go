// Package serving explains what model servers did: their latencies, what
// the slowest requests waited for, and what is wrong. It does no I/O.
//
// It reads requests, which come from spans, and engines' ticks, which come from metrics. Either may be missing,
// and sources.go matches the two. The files named tick_* find in ticks what the others find in requests.
//
// These words have one meaning throughout:
//
//   - A station is one replica in one role (whole requests, prefill or decode), as spans show it.
//   - An engine is one scheduler, as metrics show it. A tick is the time between two of its scrapes.
//   - A symptom is something wrong with one request, such as a failure or a long wait.
//   - A sighting is a period in which a symptom showed, and an episode is a sighting with its requests.
//   - A fault is the sightings that make one finding.
//   - The calm is the time around a queue in which nothing queued.
//
// docs/reference/serving.md gives each definition, and docs/findings.md each threshold.
package serving

import (
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/summary/engines"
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
	SlowestE2E  *Tail     `json:"slowest_e2e,omitempty"`
	SlowestTTFT *Tail     `json:"slowest_ttft,omitempty"`
	Goodput     *Goodput  `json:"goodput,omitempty"`
	Capacity    *Capacity `json:"capacity,omitempty"`

	// Series are for comparing runs: "ttft", "tpot", "e2e", and each part of the latency.
	Series []stats.Series `json:"-"`
	// Table is what the report was made from, for drawing. It has no requests if there were only metrics.
	Table *requests.Table `json:"-"`

	analysis *analysis
}

// MinRequests is the fewest in which a run of failures can show.
const MinRequests = 10

// Judged reports whether there was enough to look for problems in. A single scrape is never enough, and the metrics
// of a server that counts only tokens are.
func (r *Report) Judged() bool {
	overTime := slices.ContainsFunc(r.analysis.engines, func(e *engine) bool { return !e.SinceStart })
	if overTime && r.Requests == 0 {
		return r.OutputTokens > 0
	}
	return r.Requests >= MinRequests && (overTime || len(r.Table.Requests) > 0)
}

// Figures describe some requests. Those that failed count in Requests, and in no distribution.
type Figures struct {
	Requests int64 `json:"requests"`
	Errors   int64 `json:"errors"`
	// Cancelled requests were cut off by their client or their server, and are not in E2E.
	Cancelled int64 `json:"cancelled,omitempty"`
	// Estimated means that the distributions come from histograms. Their counts and means are exact.
	Estimated  bool        `json:"estimated,omitempty"`
	TTFT       *stats.Dist `json:"ttft,omitempty"`
	TPOT       *stats.Dist `json:"tpot,omitempty"`
	E2E        *stats.Dist `json:"e2e,omitempty"`
	Queue      *stats.Dist `json:"queue,omitempty"`
	KVTransfer *stats.Dist `json:"kv_transfer,omitempty"`
	// LongestGap is each stream's longest silence.
	LongestGap *stats.Dist `json:"longest_gap,omitempty"`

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
	// Verdict is "slow", "busier", "longer prompts", "cache misses" or empty.
	Verdict string `json:"verdict,omitempty"`
	Figures
}

// Analyze reports on a table, which is nil or has requests, and on any engines. The report is nil if none of those served.
func Analyze(t *requests.Table, objectives Objectives, metered ...*engines.Engine) (*Report, finding.Diagnosis) {
	a := newAnalysis(t, metered)
	if len(a.Requests)+len(a.engines) == 0 {
		return nil, finding.Diagnosis{Hints: scrapeHints(metered)}
	}
	r := &Report{Table: a.Table, analysis: a}
	a.limits = limitsOf(objectives)
	var d finding.Diagnosis
	var spanHints []string
	if len(a.Requests) > 0 {
		d, spanHints = a.analyzeRequests(r, objectives)
	} else {
		a.findQueues(0)
		d = a.queueFindings()
	}
	a.findInTicks(&d)
	a.addEstimates(r, objectives)
	a.findMissedObjectives(&d, objectives)
	r.Capacity = a.capacity(r, objectives, d.Findings)
	incident.Limit(&d)
	d.Hints = slices.Concat(d.Hints, spanHints, a.tickHints(r, d.Findings), scrapeHints(metered), goodputHints(r.Goodput))
	return r, d
}

// analyzeRequests fills in the figures that come from spans. It returns the findings in them, and hints on what the spans lack.
func (a *analysis) analyzeRequests(r *Report, objectives Objectives) (finding.Diagnosis, []string) {
	t := a.Table
	counts := count(t.Requests, t)
	r.Seconds = counts.seconds()
	r.FinishReasons = counts.finishReasons(t)
	r.Causes = counts.causes(t)
	r.addFigures(t, a.stations, counts)
	a.giveUp = giveUpLimitsOf(t.Requests)

	var slowness, transfer, failures, abandoned, front finding.Diagnosis
	var verdicts []string
	parallel.Do(
		func() { slowness, verdicts = a.compareReplicas() },
		func() { a.findQueues(typicalDecode(r)) },
		func() { r.Series = seriesOf(t.Requests) },
		func() { r.SlowestE2E, r.SlowestTTFT = tails(t, r) },
		func() { r.Timeline.addWork(t.Requests) },
		func() { transfer = findSlowTransfer(t, a.stations, r) },
		func() { failures = findErrors(t, a.stations, counts) },
		func() { abandoned = a.findAbandoned() },
		func() { front = a.findFrontEnd() },
		func() { r.Goodput = a.goodput(objectives, r.Seconds) },
	)
	for i, verdict := range verdicts {
		r.Replicas[i].Verdict = verdict
	}
	d := a.queueFindings()
	for _, part := range []finding.Diagnosis{slowness, transfer, failures, abandoned, front} {
		d.Findings = append(d.Findings, part.Findings...)
		d.Hints = append(d.Hints, part.Hints...)
	}
	return d, a.hints(counts, r)
}

func (a *analysis) queueFindings() (d finding.Diagnosis) {
	for _, q := range a.queues {
		d.Findings = append(d.Findings, q.Finding)
	}
	return d
}
