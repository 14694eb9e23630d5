package metrics

import (
	"cmp"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/support/stats"
)

// maxNames is how many of a run's findings, phases, stages or statuses are shown. The largest are chosen.
const maxNames = 16

// runSamples labels each sample with its run.
type runSamples struct {
	out samples
	id  string
}

func (r runSamples) gauge(name, help string, value float64, labels ...string) {
	r.out.gauge("run_"+name, help, value, append(labels, labelRun, r.id)...)
}

// counter is for what only grows, unless the run's old records are removed.
func (r runSamples) counter(name, help string, value int64) {
	r.out.counter("run_"+name, help, value, labelRun, r.id)
}

// summary has the sum and count of the whole run, whose rates give a mean, and the percentiles of its last minutes.
func (r runSamples) summary(name, help string, whole, recent *stats.Dist, labels ...string) {
	if whole == nil {
		return
	}
	var quantiles map[float64]float64
	if recent != nil {
		quantiles = map[float64]float64{0.5: recent.P50, 0.9: recent.P90, 0.99: recent.P99}
	}
	description := describe("run_"+name, help, append(labels, labelRun, r.id))
	r.out <- prometheus.MustNewConstSummary(description, uint64(whole.Count), total(whole), quantiles)
}

func total(d *stats.Dist) float64 {
	if d == nil {
		return 0
	}
	return d.Mean * float64(d.Count)
}

func largest[V any](named map[string]V, size func(V) float64) []string {
	names := slices.SortedFunc(maps.Keys(named), func(a, b string) int {
		return cmp.Or(cmp.Compare(size(named[b]), size(named[a])), cmp.Compare(a, b))
	})
	return names[:min(len(names), maxNames)]
}

func describeRun(out samples, run *monitor.Run) {
	r := runSamples{out, run.ID}
	r.gauge("last_heard_timestamp_seconds", "When the run last sent anything.", float64(run.Heard.UnixMilli())/1000)
	r.counter("spans_total", "Spans of the run.", run.Spans)
	// A count of zero would be an all-clear for a run that could not be judged.
	if run.Judged || len(run.Findings) > 0 {
		describeFindings(r, run.Findings)
	}
	if t := run.Training; t != nil {
		recent := cmp.Or(run.Recent.Training, &training.Report{})
		r.gauge("ranks", "Ranks that exported.", float64(t.Ranks))
		r.counter("steps_total", "Distinct training steps that some rank finished.", int64(t.Steps))
		r.summary("step_seconds", "Length of each rank's training steps.", t.StepSeconds, recent.StepSeconds)
		for _, phase := range largest(t.Phases, total) {
			r.summary("phase_seconds", "Length of each phase's spans, with the time nested in them.",
				t.Phases[phase], recent.Phases[phase], "phase", phase)
		}
		if t.Goodput != nil && t.Goodput.Share > 0 {
			r.gauge("goodput_ratio", "Share of the run spent in steps whose work was kept.", t.Goodput.Share)
		}
	}
	if t := run.Rollouts; t != nil {
		recent := cmp.Or(run.Recent.Rollouts, &rollouts.Report{})
		for _, status := range largest(t.Status, func(n int) float64 { return float64(n) }) {
			r.gauge("rollouts", "Rollouts by their status.", float64(t.Status[status]), "status", status)
		}
		r.summary("rollout_step_seconds", "Time from a step's first rollout to the end of its last.", t.StepSeconds, recent.StepSeconds)
		for _, stage := range largest(t.Stages, total) {
			r.summary("stage_seconds", "Length of each rollout stage's spans, with the time nested in them.",
				t.Stages[stage], recent.Stages[stage], "stage", stage)
		}
		if t.MeanReward != nil {
			r.gauge("mean_reward", "Mean reward of the run's rollouts.", *t.MeanReward)
		}
	}
	if t := run.Serving; t != nil {
		recent := cmp.Or(run.Recent.Serving, &serving.Report{})
		r.counter("requests_total", "Inference requests.", t.Requests)
		r.counter("request_errors_total", "Inference requests that failed.", t.Errors)
		if t.InputTokens+t.OutputTokens > 0 {
			r.counter("input_tokens_total", "Tokens of the requests' prompts.", t.InputTokens)
			r.counter("output_tokens_total", "Tokens that the requests generated.", t.OutputTokens)
		}
		r.summary("ttft_seconds", "Time to the first token.", t.TTFT, recent.TTFT)
		r.summary("tpot_seconds", "Time for each output token after the first.", t.TPOT, recent.TPOT)
		r.summary("e2e_seconds", "Time from a request's arrival to its last token.", t.E2E, recent.E2E)
		r.summary("queue_seconds", "Time that requests waited in a queue.", t.Queue, recent.Queue)
		r.summary("kv_transfer_seconds", "Time spent moving the KV cache.", t.KVTransfer, recent.KVTransfer)
	}
}

func describeFindings(r runSamples, findings []finding.Finding) {
	findings = slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return !f.Ongoing })
	r.gauge("findings", "Problems that the run has now.", float64(len(findings)))
	type key struct{ kind, subject string }
	costs := map[key]float64{}
	for _, f := range findings[:min(len(findings), maxNames)] {
		costs[key{string(f.Kind), f.Subject()}] += f.CostSeconds
	}
	for k, cost := range costs {
		r.gauge("finding", "1 for each problem that the run has now.", 1, "kind", k.kind, "subject", k.subject)
		if cost > 0 {
			r.gauge("finding_cost_seconds", "Time that a problem has cost.", cost, "kind", k.kind, "subject", k.subject)
		}
	}
}
