package rolloutsim

import (
	"context"
	"fmt"
	"strconv"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/testkit/sim/spanwire"
)

const workersPerHost = 4

// The names of XTuner's spans for a rollout of one turn.
const (
	rootName       = "single_turn_agent_loop.run"
	controllerName = "rollout.controller.generate"
	generationName = "rollout.worker.generate"
	judgerName     = "judger.run"
)

func hostOf(worker int) string { return fmt.Sprintf("node-%d", worker/workersPerHost) }

// WorkerName is the name by which a report knows a worker.
func WorkerName(worker int) string { return fmt.Sprintf("%s:%d", hostOf(worker), 1000+worker) }

// exporter writes XTuner's spans.
type exporter struct {
	*simulation
	ctx                context.Context
	sink               record.Sink
	driver, controller *spanwire.Batch
	workers            []*spanwire.Batch
	err                error
}

func newExporter(ctx context.Context, sink record.Sink, s *simulation) *exporter {
	process := func(host string, pid int) *spanwire.Batch {
		resource := []string{"service.name", "xtuner-rollout", "run.id", s.Run}
		if !s.Unnamed {
			resource = append(resource, "host.name", host, "process.pid", strconv.Itoa(pid))
		}
		return spanwire.NewBatch(resource...)
	}
	e := &exporter{simulation: s, ctx: ctx, sink: sink, driver: process("head", 1), controller: process("head", 2)}
	for i := range s.Workers {
		e.workers = append(e.workers, process(hostOf(i), 1000+i))
	}
	return e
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
	if e.err == nil {
		e.err = e.ctx.Err()
	}
	if e.err == nil && b.Len() > 0 {
		_, e.err = e.sink.Ingest(e.ctx, b.Take())
	}
}

func (e *exporter) close() error {
	for _, b := range append(e.workers, e.controller, e.driver) {
		e.flush(b)
	}
	return e.err
}

// A rollout's spans are numbered, and their ids follow from the seed, the rollout and that number.
const (
	rootSpan = 1 + iota
	judgerSpan
	controllerSpan
	firstTurnSpan
)

// spanID is SplitMix64's finalizer.
func (e *exporter) spanID(r *rollout, span int) uint64 {
	x := e.Seed<<40 + r.serial<<12 + uint64(span)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (e *exporter) rollout(r *rollout) {
	if e.Turns > 1 {
		e.agent(r)
	} else {
		e.singleTurn(r)
	}
}

func (e *exporter) singleTurn(r *rollout) {
	const (
		controllerPath = rootName + " -> " + controllerName
		workerPath     = controllerPath + " -> " + generationName
		judgerPath     = workerPath + " -> " + judgerName
	)
	t := r.turns[0]
	skew := e.skews[r.worker/workersPerHost]
	trace := e.spanID(r, 0)
	finish := "stop"
	if t.answer >= r.limit {
		finish = "length"
	}
	write := func(b *spanwire.Batch, span int, parent uint64, name, path string, start, end float64) {
		b.Begin(trace, e.spanID(r, span), parent, name, record.KindInternal, start, end)
		b.Text("xtuner.stage", name)
		b.Text("xtuner.span_name_path", path)
		judged := span == rootSpan || span == judgerSpan
		e.describe(b, r, span, judged)
		b.Integer("prompt.tokens", t.prompt)
		if !judged || !r.raises {
			b.Text("finish_reason", finish)
			b.Integer("completion.tokens", t.answer)
		}
		e.end(b)
	}
	write(e.workers[r.worker], firstTurnSpan, e.spanID(r, controllerSpan), generationName, workerPath, t.arrival+skew, t.end+skew)
	write(e.controller, controllerSpan, e.spanID(r, rootSpan), controllerName, controllerPath, t.arrival-hop, t.end+hop)
	if !r.sticks {
		write(e.driver, judgerSpan, e.spanID(r, rootSpan), judgerName, judgerPath, t.end+2*hop, r.end)
		write(e.driver, rootSpan, 0, rootName, rootName, r.start, r.end)
	}
}

// describe adds a rollout's identity and outcome to a span. One that an exception ends keeps the status with which it began.
func (e *exporter) describe(b *spanwire.Batch, r *rollout, span int, judged bool) {
	status := "completed"
	if r.raises && span == rootSpan {
		status = "init"
	}
	b.Text("xtuner.status", status)
	b.Integer("xtuner.rollout_id", r.id)
	b.Integer("xtuner.group_id", r.id/e.GroupSize)
	b.Integer("xtuner.producer_future_step", r.step)
	switch {
	case judged && r.raises:
		message := fmt.Sprintf("no answer for sample %d after 30 s", r.id)
		b.Text("error.type", "TimeoutError")
		b.Text("error.message", message)
		b.Fail(message)
	case judged:
		b.Float("reward.score", r.reward)
	}
}

// agent writes the spans of XTuner's recipe for black-box agents, in which the session server stands for the worker.
func (e *exporter) agent(r *rollout) {
	b := e.workers[r.worker]
	skew := e.skews[r.worker/workersPerHost]
	session := strconv.FormatUint(e.spanID(r, 0), 10)
	for i, t := range r.turns {
		trace := e.spanID(r, 0)
		request := e.spanID(r, firstTurnSpan+2*i)
		parent := e.spanID(r, rootSpan)
		if e.NoContext {
			trace, parent = request, 0
		}
		b.Begin(trace, e.spanID(r, firstTurnSpan+2*i+1), request, "session_server.read_response", record.KindInternal, t.arrival+hop+skew, t.end+skew)
		b.Text("xtuner.session_id", session)
		e.end(b)
		b.Begin(trace, request, parent, "session_server.request", record.KindInternal, t.arrival+skew, t.end+skew)
		b.Text("xtuner.stage", "llm_generate")
		b.Text("xtuner.session_id", session)
		b.Integer("xtuner.rollout_id", r.id)
		b.Integer("prompt.tokens", t.prompt)
		b.Integer("completion.tokens", t.answer)
		e.end(b)
	}
	if !r.sticks {
		e.driver.Begin(e.spanID(r, 0), e.spanID(r, rootSpan), 0, "shell_agent.run", record.KindInternal, r.start, r.end)
		e.driver.Text("xtuner.stage", "agent.run")
		e.driver.Text("xtuner.session_id", session)
		e.describe(e.driver, r, rootSpan, true)
		e.end(e.driver)
	}
}
