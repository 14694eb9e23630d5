package rowsql_test

// These runs have what the captures and the simulators lack: values of the wrong
// type, times that tie, spans between requests, heirs, sessions and open spans.

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

type generator struct {
	*rand.Rand
	resources []attrs
	spans     [][]span
	lastID    uint64
}

func newGenerator(seed uint64, run string, resources ...attrs) *generator {
	for _, resource := range resources {
		resource["run.id"] = fmt.Sprint(run, "-", seed)
	}
	return &generator{Rand: rand.New(rand.NewPCG(seed, 7)), resources: resources, spans: make([][]span, len(resources))}
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// some gives about half of the keys a value, now and then of another type than is usual.
func (g *generator) some(into attrs, usual attrs, keys ...string) attrs {
	for _, key := range keys {
		switch value := usual[key]; g.IntN(20) {
		case 0:
			into[key] = pick[any](g, -1, math.NaN(), true, "", "junk", []string{"stop", "length"}, []string{})
		case 1:
			into[key] = fmt.Sprint(value)
		case 2, 3, 4, 5, 6, 7, 8, 9, 10, 11:
			into[key] = value
		}
	}
	return into
}

// add places a span near its parent in time, and in any process.
func (g *generator) add(parent span, name string, attributes attrs, events ...recordtest.Event) span {
	g.lastID++
	s := span{Trace: parent.Trace, ID: g.lastID, Parent: parent.ID, Name: name, Attributes: attributes, Events: events}
	s.Start = parent.Start + time.Duration(g.IntN(3))*time.Millisecond
	if parent.ID == 0 {
		s.Start += time.Duration(g.lastID)
	}
	if s.End = s.Start + time.Duration(1+g.IntN(4))*time.Second; g.IntN(50) == 0 {
		s.End = s.Start - 1
	}
	if s.Kind = pick(g, record.KindServer, record.KindServer, record.KindInternal, record.KindClient); g.IntN(10) == 0 {
		s.Error = pick(g, "timeout", "refused")
	}
	process := g.IntN(len(g.spans))
	g.spans[process] = append(g.spans[process], s)
	return s
}

func (g *generator) requests() (requests []record.Request) {
	for i, resource := range g.resources {
		requests = append(requests, recordtest.Spans(resource, g.spans[i]...))
	}
	return requests
}

func randomRequests(seed uint64) []record.Request {
	g := newGenerator(seed, "random-requests", attrs{"service.instance.id": "a"}, attrs{"service.instance.id": "b"}, attrs{"service.name": "unnamed"})
	for trace := range 300 {
		figures := func(into attrs) attrs {
			return g.some(into, attrs{
				"gen_ai.request.id": trace, "gen_ai.request.model": pick(g, "m", "n"), "gen_ai.usage.prompt_tokens": 100,
				"gen_ai.usage.completion_tokens": pick(g, 1, 30), "gen_ai.response.finish_reasons": pick(g, "stop", `["length"]`),
				"gen_ai.latency.time_to_first_token": pick(g, 0.1, 0.2), "gen_ai.latency.time_in_queue": g.Float64() / 20,
			}, "gen_ai.request.id", "gen_ai.request.model", "gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens",
				"gen_ai.response.finish_reasons", "gen_ai.latency.time_to_first_token", "gen_ai.latency.time_in_queue")
		}
		above := span{Trace: uint64(trace + 1), Start: time.Duration(trace) * time.Second}
		if g.IntN(2) == 0 {
			above = g.add(above, "chat m", figures(attrs{"gen_ai.operation.name": "chat", "server.address": pick(g, "x", "y"), "server.port": 80}))
			for range g.IntN(3) {
				above = g.add(above, "POST", nil)
			}
		}
		switch g.IntN(3) {
		case 0:
			for range 1 + g.IntN(3) {
				g.add(above, "llm_request", figures(attrs{}))
			}
		case 1:
			chosen := recordtest.Event{Name: "gen_server.selected", At: above.Start + time.Second/4, Attributes: attrs{"server": "decoder:1"}}
			above = pick(g, above, g.add(above, "disaggregated_request", nil, chosen))
			g.add(above, "llm_request", figures(attrs{}))
			g.add(above, "llm_request", figures(attrs{}), recordtest.Event{Name: "kv_cache_transfer_end"})
		default:
			root := g.add(above, pick(g, "Req 1", "prefill Req 2", "decode Req 2"), figures(attrs{"module": "sglang::request", "bootstrap_room": trace / 4}))
			for range 3 {
				thread := g.add(root, "thread", attrs{"thread_label": pick(g, "Tokenizer", "Scheduler"), "host_id": "h", "pid": g.IntN(2), "tp_rank": g.IntN(2)})
				for range 3 {
					g.add(thread, pick(g, "prefill_waiting", "prefill_forward", "decode_transferred", "decode_waiting", "decode_loop"), nil)
				}
			}
		}
	}
	return g.requests()
}

func randomRollouts(seed uint64) []record.Request {
	g := newGenerator(seed, "random-rollouts", attrs{"service.instance.id": "a"}, attrs{"service.instance.id": "b"}, attrs{"service.name": "trainer"})
	var open []recordtest.Event
	for n := range 200 {
		step, id := n/50, pick[any](g, n, n%50, fmt.Sprint("rollout ", n))
		named := func() attrs {
			return g.some(attrs{"xtuner.rollout_id": id}, attrs{
				"xtuner.session_id": 1000 + n, "xtuner.group_id": n / 4, "xtuner.producer_future_step": step, "reward.score": g.Float64(),
				"xtuner.status": pick(g, "completed", "completed", "aborted", "failed"), "prompt.tokens": 20, "completion.tokens": g.IntN(99),
			}, "xtuner.session_id", "xtuner.group_id", "xtuner.producer_future_step", "reward.score", "xtuner.status", "prompt.tokens", "completion.tokens")
		}
		top := span{Trace: uint64(n + 1), Start: time.Duration(step) * time.Minute}
		if n%50 == 0 {
			g.add(span{Trace: 9000, Start: top.Start}, "rl.grpo.step", attrs{"rl.iteration": step})
		}
		family := []span{top}
		if g.IntN(10) == 0 { // Its root has not ended.
			family[0].ID = 1<<32 + uint64(n)
			for beat := range 3 {
				open = append(open, recordtest.Event{
					Name: "steplens.span.open", At: top.Start + time.Duration(10+10*beat)*time.Second, Trace: top.Trace, Span: family[0].ID,
					Attributes: attrs{
						"xtuner.rollout_id": id, "xtuner.producer_future_step": step, "completion.tokens": beat,
						"steplens.span.name": "agent.run", "steplens.span.start_unix_nano": recordtest.Epoch.Add(top.Start).UnixNano(),
					},
				})
			}
		} else {
			family[0] = g.add(top, "agent.run", named())
		}
		for range g.IntN(6) {
			name := pick(g, "llm_generate", "tool_call", "judger.run", "http")
			family = append(family, g.add(pick(g, family...), name, pick(g, named(), nil, attrs{"xtuner.session_id": 1000 + n})))
		}
		g.add(span{Trace: uint64(5000 + n), Start: top.Start}, pick(g, "llm_generate", fmt.Sprint("unrelated ", n)), pick(g, nil, attrs{"xtuner.session_id": 1000 + n}))
	}
	// Agent Lightning names the rollout on the resource.
	own := attrs{"run.id": g.resources[0]["run.id"], "agentlightning.rollout_id": "on the resource"}
	return append(g.requests(), recordtest.Logs(g.resources[0], open...),
		recordtest.Spans(own, span{Trace: 9001, ID: 1, Name: "a.session", End: time.Second}),
		recordtest.Spans(g.resources[1], span{Trace: 9001, ID: 2, Parent: 1, Name: "its heir", End: time.Second}))
}
