package serving

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// hints says what the spans lack and what was left out, with the setting that helps.
func (a *analysis) hints(c *counts, r *Report) []string {
	t := a.Table
	stations := a.stations
	metered := len(a.engines) > 0
	var all []string
	add := func(when bool, format string, args ...any) {
		if when {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	some := func(n, of int64) string {
		if n == of {
			return "No request names"
		}
		return fmt.Sprintf("%s of %s do not name", words.Number(n), words.Count(of, "request"))
	}
	var served, unnamed, unaddressed int64
	for _, s := range stations {
		served += int64(len(s.served))
		if s.name == "" && s.service == "" {
			unaddressed += int64(len(s.served))
		} else if s.name == "" {
			unnamed += int64(len(s.served))
		}
	}
	gaps := t.Gaps

	add(c.loneDecodes > 0 && (gaps.LoosePrefills > 0 || gaps.LooseRouters > 0),
		"The legs of %s could not be joined. Each counts once, by its decode leg, so its TTFT and end-to-end time leave out routing and prefill. "+
			"Have the router forward the traceparent header to both servers, as steplens gateway --prefill URL --decode URL does.",
		words.Count(c.loneDecodes, "request"))
	add(c.loneDecodes > 0 && gaps.LoosePrefills == 0 && gaps.LooseRouters == 0,
		"Only the decode leg of %s is in this run, so their times may leave out prefill, and their KV transfers are not judged. "+
			"Turn tracing on in the router and the prefill servers, and give them all OTEL_RESOURCE_ATTRIBUTES=steplens.run.id=NAME.",
		words.Count(c.loneDecodes, "request"))
	add(r.Queue != nil && r.Queue.Count >= minCompared && r.TPOT == nil && r.OutputTokens == r.Queue.Count,
		"Every request made one token. If these are prefill servers, their decode legs are not in this run: have the router forward the "+
			"traceparent header, and give all the servers OTEL_RESOURCE_ATTRIBUTES=steplens.run.id=NAME.")
	add(gaps.BareRouters > 0,
		"For %s there is only the router's span, which has no latencies. Start the servers with --otlp_traces_endpoint URL and "+
			"return_perf_metrics: true, and have the router forward the traceparent header to them.", words.Count(gaps.BareRouters, "request"))
	add(unnamed+unaddressed > 0 && unnamed >= unaddressed,
		"%s the replica, so replicas cannot be told apart or compared. Start each server with OTEL_RESOURCE_ATTRIBUTES=service.instance.id=NAME.",
		some(unnamed+unaddressed, served))
	add(unaddressed > unnamed && (unaddressed == served || r.Errors < unaddressed),
		"%s the replica, so replicas cannot be told apart or compared. Set server.address on a client's spans, "+
			"or start each server with OTEL_RESOURCE_ATTRIBUTES=service.instance.id=NAME.", some(unnamed+unaddressed, served))
	add((c.models[0] > r.Errors || c.models[0] == r.Requests) && !metered,
		"%s the model, so replicas are compared only if they share a service.name. "+
			"Start each server with OTEL_RESOURCE_ATTRIBUTES=gen_ai.request.model=NAME.",
		some(c.models[0], r.Requests))
	if gaps.FailuresUnseen && !metered {
		hole := a.longestHole()
		add(hole.length() > 0, "No request that arrived %s has a span, and those just before and after waited long. "+
			"That is how it looks when clients give up on a queue.", when([]period{hole}))
	}
	add(gaps.FailuresUnseen && r.Errors+r.Cancelled == 0 && !metered,
		"TensorRT-LLM and vLLM write no span for a request that fails or whose client leaves, so those are not counted. "+
			"To see them, add --scrape URL, trace the clients or put steplens gateway in front.")
	add(r.TTFT == nil && r.E2E != nil,
		"No request has a time to first token, so latency cannot be split. Trace the model server, or stream the replies "+
			"through steplens gateway or a client that sets gen_ai.response.time_to_first_chunk.")
	add(r.TTFT != nil && r.Queue == nil && !metered,
		"No request has a queue time, so queueing cannot be told from prefill. "+
			"Turn tracing on in the model server, or add --scrape URL (docs/serving.md).")
	add(r.TTFT != nil && r.TPOT == nil && r.OutputTokens == 0,
		"No request has a count of output tokens, so the time for each token is unknown. "+
			"Have streaming clients set stream_options.include_usage, or start steplens gateway with --include-usage.")
	add(gaps.Unreadable > 0, "A latency or token count in %s is no number or is impossible, and was taken as unknown.",
		words.Count(gaps.Unreadable, "span"))
	add(gaps.Tangled > 0, "The parents of %s form a cycle or nest too deep, so each counts as a request of its own.",
		words.Count(gaps.Tangled, "span"))
	add(gaps.Rootless > 0, "The figures leave out %s of requests that have no root span: they had not ended, or it was lost.",
		words.Count(gaps.Rootless, "thread span"))
	limit := max(frozenSeconds, a.giveUp.silence)
	if gap := r.LongestGap; gap != nil && gap.Max >= float64(limit) {
		count := 0
		for _, row := range t.Requests {
			if row.Gap >= limit && row.Ending == requests.Answered {
				count++
			}
		}
		add(count > 0, "%s froze for %s or more and then went on, which their time for each token hides. The longest silence was %s. "+
			"Look for preemptions, a long prompt or a weight sync on their replica.",
			words.Count(count, "stream"), words.Seconds(float64(limit)), words.Seconds(gap.Max))
	}
	return all
}

// longestHole returns the longest time without spans between two requests that both waited long, if the rate before it would
// have brought many requests. It is empty if there is none.
func (a *analysis) longestHole() (longest period) {
	const many = 20
	for _, w := range a.waits {
		for i := many + 1; i < len(w.served); i++ {
			last, next := w.served[i-1], w.served[i]
			hole := period{last.Arrival, next.Arrival}
			timeForMany := last.Arrival - w.served[i-1-many].Arrival
			bothWaited := min(last.Queue, next.Queue) >= max(slowFactor*w.calm, minWaitSeconds)
			if bothWaited && endOf(last) < next.Arrival && hole.length() > max(longest.length(), minQueueNanos, timeForMany) {
				longest = hole
			}
		}
	}
	return longest
}

// frozenSeconds is the shortest silence of a stream that a reader would take for a fault.
const frozenSeconds = 3

func goodputHints(g *Goodput) []string {
	if g == nil || g.Unjudged == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Goodput leaves out %s without a figure that --slo limits.", words.Count(g.Unjudged, "request"))}
}

// namesOf lists the targets of the engines that pass a test.
func namesOf(all []*engines.Engine, passes func(*engines.Engine) bool) string {
	var names []string
	for _, e := range all {
		if passes(e) && !slices.Contains(names, e.Target) {
			names = append(names, e.Target)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return words.List(names)
}

// scrapeHints says which targets' metrics are missing or could not be used.
func scrapeHints(all []*engines.Engine) (hints []string) {
	down := 0.0
	for _, e := range all {
		down = max(down, e.DownSeconds)
	}
	add := func(applies func(*engines.Engine) bool, format string) {
		if names := namesOf(all, applies); names != "" {
			hints = append(hints, fmt.Sprintf(format, names))
		}
	}
	hasGap := func(e *engines.Engine) bool {
		return slices.ContainsFunc(e.Ticks, func(t tick) bool { return t.IsGap })
	}
	add(func(e *engines.Engine) bool { return e.Down },
		"At the end of the data %s could not be scraped. The server may be down; the log of steplens has the error.")
	add(func(e *engines.Engine) bool { return e.DownSeconds > 0 && !e.Down },
		"For up to "+words.Seconds(down)+", %s could not be scraped. Requests of that time count only if it did not restart.")
	add(func(e *engines.Engine) bool { return e.DownSeconds == 0 && hasGap(e) },
		"For a time %s was not scraped. Its requests of that time are counted, but no fault can be seen in it.")
	add(func(e *engines.Engine) bool { return e.Joined },
		"The scrapes of %s are too many for one report, so neighbours were joined, and brief queues may be missed. "+
			"Narrow it with --since and --until.")
	add(func(e *engines.Engine) bool { return e.Restarts > 0 && !e.Mixed },
		"The counters of %s began again, as at a restart. Requests since the scrape before that are missing.")
	add(func(e *engines.Engine) bool { return e.Mixed },
		"The counters of %s keep going back, so it is a balancer before several servers, and is left out. Scrape each server at its own address.")
	add(func(e *engines.Engine) bool { return e.Ticks == nil && !e.Mixed && !e.Down },
		"No metric of %s is known as a model server's. Map their names with --dialect FILE (docs/reference/dialects.md).")
	add(func(e *engines.Engine) bool { return e.SinceStart },
		"There is one scrape of %s, so the figures are those since it started, and nothing can be found. "+
			"Scrape it for a while: steplens serve --scrape URL.")
	return hints
}

// tickHints says what the metrics lack, where they give the figures.
func (a *analysis) tickHints(r *Report, findings []finding.Finding) (hints []string) {
	if !a.figuresFromMetrics {
		return nil
	}
	if len(a.Requests) > 0 {
		hints = append(hints, fmt.Sprintf("The spans have only %s of about %s, so the figures come from the metrics, "+
			"and the slowest requests from the spans.",
			words.Number(len(a.Requests)), words.Count(r.Requests, "request")))
	}
	if at := slices.IndexFunc(a.engines, func(e *engine) bool {
		return e.slowPeriod.length() > 0 && !a.explainedBy(findings).cover(e.slowPeriod, a.nameOf(e))
	}); at >= 0 {
		hints = append(hints, fmt.Sprintf("First tokens on %s took %d times as long as otherwise, or more, %s, "+
			"though few requests were seen to wait. Longer prompts would do that. The server's spans would say: see docs/serving.md.",
			a.nameOf(a.engines[at]), slowFactor, when([]period{a.engines[at].slowPeriod})))
	}
	if len(a.answering()) < len(a.engines) {
		hints = append(hints, "Requests are counted and timed at the decode servers, so their times may leave out prefill.")
	}
	if !slices.ContainsFunc(a.engines, func(e *engine) bool { return e.Has(engines.TTFT) }) {
		hints = append(hints, "These metrics count no requests and time no first tokens, so they show only tokens and the queue. "+
			"For latencies, put steplens gateway in front.")
	} else if !slices.ContainsFunc(a.engines, func(e *engine) bool { return e.Has(engines.Waiting) }) {
		hints = append(hints, "No metric has the running and waiting requests, so nothing says what was full in a queue. "+
			"TensorRT-LLM needs enable_iter_perf_stats: true.")
	}
	return hints
}
