package servingsim

import (
	"context"
	"fmt"
	"strconv"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/testkit/sim/spanwire"
)

// exporter writes each producer's spans.
type exporter struct {
	ctx     context.Context
	sink    record.Sink
	sim     *simulation
	batches []*spanwire.Batch
	// shared is the batch of the router, the client, or all of SGLang's replicas, whose resources are alike.
	shared *spanwire.Batch
	err    error
}

func newExporter(ctx context.Context, sink record.Sink, s *simulation) *exporter {
	e := &exporter{ctx: ctx, sink: sink, sim: s}
	e.shared = e.newBatch("service.name", string(s.Producer))
	return e
}

func (e *exporter) newBatch(attributes ...string) *spanwire.Batch {
	b := spanwire.NewBatch(append(attributes, "steplens.run.id", e.sim.Run)...)
	e.batches = append(e.batches, b)
	return b
}

func (e *exporter) stopped() bool { return e.err != nil }

func (e *exporter) started(v *server) { v.spans = e.batchOf(v) }

func (e *exporter) batchOf(v *server) *spanwire.Batch {
	if e.sim.Producer == SGLang || e.sim.Producer == Client {
		return e.shared
	}
	attributes := []string{"service.name", string(e.sim.Producer) + "-server", "service.instance.id", v.name}
	if v.Model != "demo-8b" {
		attributes = append(attributes, "gen_ai.request.model", v.Model)
	}
	return e.newBatch(attributes...)
}

// batchSpans is what a busy OpenTelemetry Collector sends at once.
const batchSpans = 4096

func (e *exporter) end(b *spanwire.Batch) {
	b.End()
	if b.Len() >= batchSpans {
		e.flush(b)
	}
}

func (e *exporter) flush(b *spanwire.Batch) {
	request := b.Take()
	if e.err == nil {
		e.err = e.ctx.Err()
	}
	if e.err == nil {
		_, e.err = e.sink.Ingest(e.ctx, request)
	}
}

func (e *exporter) close() error {
	for _, b := range e.batches {
		if b.Len() > 0 {
			e.flush(b)
		}
	}
	return e.err
}

// A request's spans are numbered, and their ids follow from the seed, the request and that number.
const (
	noParent = iota
	topSpan
	prefillSpan
	decodeSpan
	tokenizerSpan
	firstRankSpan
)

func (e *exporter) id(r *request, span int) uint64 {
	if span == noParent {
		return 0
	}
	x := (e.sim.Seed+1)*0x9e3779b97f4a7c15 + uint64(r.number)<<8 + uint64(span)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (e *exporter) begin(b *spanwire.Batch, r *request, span, parent int, name string, kind record.SpanKind, start, end float64) {
	trace := e.id(r, topSpan)
	if e.sim.Unjoined {
		trace = e.id(r, span)
		parent = noParent
	}
	b.Begin(trace, e.id(r, span), e.id(r, parent), name, kind, start, end)
}

func (e *exporter) served(r *request, v *server) {
	switch e.sim.Producer {
	case SGLang:
		e.sglang(r, v)
	case Client:
		e.client(r, v)
	default:
		e.llmRequest(r, v)
	}
}

func (e *exporter) failure(r *request) {
	switch e.sim.Producer {
	case SGLang, Client:
		e.served(r, r.decoder)
	case Disaggregated:
		e.router(r, r.sent+hop)
	}
}

func (e *exporter) requestID(r *request) string {
	return "chatcmpl-" + strconv.FormatUint(e.id(r, decodeSpan), 16)
}

func (e *exporter) llmRequest(r *request, v *server) {
	b := v.spans
	span := topSpan
	parent := noParent
	tokens := r.answer
	reason := `["stop"]`
	switch {
	case v == r.prefiller:
		span = prefillSpan
		parent = topSpan
		tokens = 1
		reason = `["length"]`
		e.router(r, v.now+hop)
	case r.prefiller != nil:
		span, parent = decodeSpan, topSpan
	}
	e.begin(b, r, span, parent, "llm_request", record.KindServer, r.arrival+v.skew, v.now+v.skew)
	b.Float("gen_ai.request.temperature", 0.7)
	b.Integer("gen_ai.request.max_tokens", 400)
	b.Integer("gen_ai.request.n", 1)
	b.Integer("gen_ai.usage.prompt_tokens", r.prompt)
	b.Integer("gen_ai.usage.completion_tokens", tokens)
	b.Float("gen_ai.latency.time_to_first_token", r.firstToken-r.arrival)
	b.Float("gen_ai.latency.e2e", v.now-r.arrival)
	b.Float("gen_ai.latency.time_in_queue", r.scheduled-r.arrival)
	if e.sim.Producer == VLLM {
		b.Text("gen_ai.request.id", e.requestID(r))
		b.Float("gen_ai.latency.time_in_model_prefill", r.firstToken-r.scheduled)
		b.Float("gen_ai.latency.time_in_model_decode", v.now-r.firstToken)
	} else {
		b.Integer("gen_ai.request.id", v.served)
		b.Text("gen_ai.response.finish_reasons", reason)
		b.Float("gen_ai.latency.kv_cache_transfer_time", r.ready-r.arrival)
	}
	if span == decodeSpan {
		b.Event("kv_cache_transfer_start", r.arrival+v.skew)
		b.Event("kv_cache_transfer_end", r.ready+v.skew)
	}
	e.end(b)
}

// router writes the router's span, which on a stream ends once the decode server is chosen.
func (e *exporter) router(r *request, chosen float64) {
	b := e.shared
	e.begin(b, r, topSpan, noParent, "disaggregated_request", record.KindServer, r.sent, chosen)
	b.Event("ctx_server.selected", r.sent, "server", "http://"+r.prefiller.name)
	b.Event("gen_server.selected", chosen, "server", "http://"+r.decoder.name)
	if r.failed {
		b.Fail("the server is overloaded")
	}
	e.end(b)
}

func (e *exporter) client(r *request, v *server) {
	b, end := e.shared, v.now+hop
	if r.failed {
		end = r.sent + 2*hop
	}
	e.begin(b, r, topSpan, noParent, "chat "+v.Model, record.KindClient, r.sent, end)
	b.Text("gen_ai.operation.name", "chat")
	b.Text("gen_ai.request.model", v.Model)
	b.Text("server.address", v.name)
	b.Integer("server.port", 8000)
	if r.failed {
		b.Text("error.type", "RateLimitError")
		b.Fail("429: too many requests")
	} else {
		b.Text("gen_ai.response.id", e.requestID(r))
		b.Integer("gen_ai.usage.input_tokens", r.prompt)
		b.Integer("gen_ai.usage.output_tokens", r.answer)
		b.Float("gen_ai.response.time_to_first_chunk", r.firstToken+hop-r.sent)
	}
	e.end(b)
}

const (
	sglangHost  = "1a2b3c4d"
	sglangRanks = 2
)

func sglangPID(replica int) int { return 100 * (replica + 1) }

// sglang writes a request at trace level 1: a root, a span for each thread, and each rank's stages.
func (e *exporter) sglang(r *request, v *server) {
	b := e.shared
	id := e.requestID(r)
	end := v.now
	if r.failed {
		end = r.arrival + hop
	}
	span := func(span, parent int, name string, from, to float64) {
		e.begin(b, r, span, parent, name, record.KindInternal, from+v.skew, to+v.skew)
	}
	thread := func(number int, label string, pid int) {
		span(number, topSpan, fmt.Sprintf("%s(host:%s | pid:%d)", label, sglangHost, pid), r.arrival, end)
		b.Text("host_id", sglangHost)
		b.Integer("pid", pid)
		b.Text("thread_label", label)
	}
	for rank := range sglangRanks {
		number := firstRankSpan + 4*rank
		if !r.failed {
			times := [...]float64{r.arrival, r.scheduled, r.firstToken, end}
			for i, stage := range [...]string{"prefill_waiting", "prefill_forward", "decode_forward"} {
				span(number+1+i, number, stage, times[i], times[i+1])
				e.end(b)
			}
		}
		thread(number, "Scheduler", sglangPID(v.index)+1+rank)
		b.Integer("tp_rank", rank)
		if r.failed {
			b.Text("reason", "The request queue is full.")
			b.Fail("")
		}
		e.end(b)
	}
	thread(tokenizerSpan, "Tokenizer", sglangPID(v.index))
	e.end(b)

	span(topSpan, noParent, " Req "+id[len(id)-8:], r.sent, end)
	b.Text("rid", id)
	b.Text("module", "sglang::request")
	b.Text("gen_ai.response.model", v.Model)
	if !r.failed {
		b.Integer("gen_ai.usage.prompt_tokens", r.prompt)
		b.Integer("gen_ai.usage.completion_tokens", r.answer)
		b.Text("gen_ai.response.finish_reasons", `["stop"]`)
		b.Float("gen_ai.latency.time_to_first_token", r.firstToken-r.sent)
		b.Float("gen_ai.latency.e2e", end-r.sent)
	}
	e.end(b)
}
