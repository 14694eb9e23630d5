package serving

import (
	"fmt"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// hints says what the spans leave unsaid and what was left out, with the setting that helps.
func hints(t *requests.Table, stations []station, c *counts, r *Report) []string {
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
	add(c.models[0] > r.Errors || c.models[0] == r.Requests,
		"%s the model, so replicas are taken to serve the same one. Start each server with OTEL_RESOURCE_ATTRIBUTES=gen_ai.request.model=NAME.",
		some(c.models[0], r.Requests))
	add(gaps.FailuresUnseen && r.Errors == 0,
		"TensorRT-LLM and vLLM write no span for a request that fails, so failures are not counted. "+
			"To see them, trace the clients or put steplens gateway in front.")
	add(r.TTFT == nil && r.E2E != nil,
		"No request has a time to first token, so latency cannot be split. Trace the model server, or stream the replies "+
			"through steplens gateway or a client that sets gen_ai.response.time_to_first_chunk.")
	add(r.TTFT != nil && r.Queue == nil,
		"No request has a queue time, so queueing cannot be told from prefill. Turn tracing on in the model server (docs/serving.md).")
	add(r.TTFT != nil && r.TPOT == nil && r.OutputTokens == 0,
		"No request has a count of output tokens, so the time for each token is unknown. Have streaming clients set stream_options.include_usage, or start steplens gateway with --include-usage.")
	add(gaps.Unreadable > 0, "A latency or token count in %s is no number or is impossible, and was taken as unknown.", words.Count(gaps.Unreadable, "span"))
	add(gaps.Tangled > 0, "The parents of %s form a cycle or nest too deep, so each counts as a request of its own.", words.Count(gaps.Tangled, "span"))
	add(gaps.Rootless > 0, "The figures leave out %s of requests that have no root span: they had not ended, or it was lost.", words.Count(gaps.Rootless, "thread span"))
	if g := r.Goodput; g != nil {
		add(g.Unjudged > 0, "Goodput leaves out %s without a figure that --slo limits.", words.Count(g.Unjudged, "request"))
	}
	return all
}
