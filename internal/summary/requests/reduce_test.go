package requests_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	attrs = recordtest.Attributes
	span  = recordtest.Span
	event = recordtest.Event
)

const ms = time.Millisecond

// on returns spans of the replica with that name, or of one with none.
func on(replica string, spans ...span) record.Request {
	resource := attrs{"steplens.run.id": "test", "service.name": "server"}
	if replica != "" {
		resource["service.instance.id"] = replica
	}
	return recordtest.Spans(resource, spans...)
}

// served is a server's span. Its latencies are in milliseconds, and -1 stays the sentinel.
func served(id, parent uint64, start time.Duration, tokens int, ttft, e2e, queue float64, more attrs) span {
	a := attrs{"gen_ai.request.id": int(id), "gen_ai.usage.prompt_tokens": 100, "gen_ai.usage.completion_tokens": tokens}
	for key, value := range map[string]float64{"time_to_first_token": ttft, "e2e": e2e, "time_in_queue": queue} {
		a["gen_ai.latency."+key] = value / 1000
		if value < 0 {
			a["gen_ai.latency."+key] = -1
		}
	}
	maps.Copy(a, more)
	return span{
		Trace: 1, ID: id, Parent: parent, Name: "llm_request", Kind: record.KindServer, Start: start, End: start + 5*time.Second, Attributes: a,
	}
}

func call(id, parent uint64, length time.Duration, more attrs) span {
	a := attrs{"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "server.address": "llm.example", "server.port": 443}
	maps.Copy(a, more)
	return span{Trace: 1, ID: id, Parent: parent, Name: "chat m", Kind: record.KindClient, End: length, Attributes: a}
}

func gateway(id, parent uint64, length time.Duration, port int, failure string) span {
	return span{
		Trace: 1, ID: id, Parent: parent, Name: "llm_request", End: length, Error: failure,
		Attributes: attrs{"server.address": "10.0.0.1", "server.port": port},
	}
}

func router(id uint64, lead time.Duration) span {
	s := span{Trace: 1, ID: id, Name: "disaggregated_request", End: 70 * ms}
	if lead > 0 {
		s.Events = []event{
			{Name: "ctx_server.selected", Attributes: attrs{"server": "http://p"}},
			{Name: "gen_server.selected", At: lead, Attributes: attrs{"server": "http://d"}},
		}
	}
	return s
}

// The legs' clocks are an hour apart, and both ways from the router's.
func prefillLeg(id, parent uint64, finish string) span {
	return served(id, parent, time.Hour, 1, 50, 50,
		5, attrs{"gen_ai.response.finish_reasons": `["` + finish + `"]`, "gen_ai.latency.kv_cache_transfer_time": 0.0})
}

func decodeLeg(id, parent uint64) span {
	return served(id, parent, -time.Hour, 11, 30, 130, 20,
		attrs{"gen_ai.response.finish_reasons": `["stop"]`, "gen_ai.latency.kv_cache_transfer_time": 0.008})
}

// sglang is a root with two ranks, of which the higher comes first and has stages twice as long.
func sglang(trace uint64, role string, pid int, root attrs, stages map[string]time.Duration, abort string) []span {
	a := attrs{"module": "sglang::request", "rid": "r"}
	maps.Copy(a, root)
	spans := []span{
		{Trace: trace, ID: 1, Name: role + " Req 1234", End: time.Second, Attributes: a},
		{Trace: trace, ID: 2, Parent: 1, Name: "Tokenizer", Attributes: attrs{"thread_label": "Tokenizer", "host_id": "h", "pid": pid}},
	}
	for _, rank := range []int{1, 0} {
		thread := span{
			Trace: trace, ID: uint64(10 + rank), Parent: 1, Name: "Scheduler",
			Attributes: attrs{"thread_label": "Scheduler", "host_id": "h", "pid": 9, "tp_rank": rank},
		}
		if abort != "" {
			thread.Error, thread.Attributes["reason"] = abort, abort
		}
		spans = append(spans, thread, span{Trace: trace, ID: 99, Parent: thread.ID, Name: "decode_loop", End: ms})
		for name, length := range stages {
			spans = append(spans, span{
				Trace: trace, ID: uint64(100 + len(spans)), Parent: thread.ID, Name: name, End: length * time.Duration(1+rank),
			})
		}
	}
	return spans
}

func reduce(t *testing.T, d *dialect.Dialect, filter runs.Filter, input ...record.Request) *requests.Table {
	t.Helper()
	store := recordtest.Load(input...)
	run, err := runs.Find(t.Context(), store, d, "test")
	if err != nil {
		t.Fatal(err)
	}
	table, err := requests.Reduce(t.Context(), store, run, d, filter)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// describe writes what is known of each request, with times in milliseconds.
func describe(table *requests.Table) (lines []string) {
	for _, r := range table.Requests {
		var parts []string
		for i, seconds := range []float32{r.TTFT, r.TPOT, r.E2E, r.Routing, r.Queue, r.KVTransfer} {
			if requests.Known(seconds) {
				parts = append(parts, fmt.Sprintf("%s=%.4g", []string{"ttft", "tpot", "e2e", "routing", "queue", "kv"}[i], seconds*1000))
			}
		}
		if r.OutputTokens >= 0 {
			parts = append(parts, fmt.Sprint("out=", r.OutputTokens))
		}
		for i, text := range []string{
			table.Replicas[r.Replica].Name, table.Models[r.Model], table.Finishes[r.Finish], table.Errors[r.Error], r.Role.String(),
		} {
			if text != "" {
				parts = append(parts, []string{"on", "model", "finish", "error", "only"}[i]+"="+text)
			}
		}
		lines = append(lines, strings.Join(parts, " "))
	}
	slices.Sort(lines)
	return lines
}

func TestEachRequestCountsOnce(t *testing.T) {
	const plain = "ttft=30 tpot=10 e2e=130 queue=2 out=11"
	one := func(id, parent uint64, start time.Duration, more attrs) span {
		return served(id, parent, start, 11, 30, 130, 2, more)
	}
	sameID, seven := attrs{"gen_ai.request.id": "x"}, attrs{"gen_ai.request.id": 7}
	latencies := attrs{"gen_ai.latency.time_to_first_token": 0.1, "gen_ai.latency.e2e": 0.3, "gen_ai.usage.completion_tokens": 21}
	room := attrs{"bootstrap_room": "0x1f"}
	maps.Copy(room, latencies)
	failedRouter := router(1, 0)
	failedRouter.Error = "no server"

	for name, c := range map[string]struct {
		input []record.Request
		want  []string
		gaps  requests.Gaps
	}{
		"sentinels are unknown, and the span's length does not replace them": {
			input: []record.Request{
				on("a", served(1, 0, 0, 0, -1, -1,
					-1, attrs{"gen_ai.response.finish_reasons": `["cancelled"]`, "gen_ai.latency.kv_cache_transfer_time": -5.0})),
			},
			want: []string{"out=0 on=a finish=cancelled"},
		},
		"one token has no rate": {
			input: []record.Request{on("a", served(1, 0, 0, 1, 30, 30, 2, nil))}, want: []string{"ttft=30 e2e=30 queue=2 out=1 on=a"},
		},
		"wrong types are counted, and numbers in strings are read": {
			input: []record.Request{
				on("a", one(1, 0, 0,
					attrs{"gen_ai.latency.e2e": "soon", "gen_ai.latency.time_in_queue": 1e300, "gen_ai.usage.completion_tokens": "11"})),
			},
			want: []string{"ttft=30 out=11 on=a"}, gaps: requests.Gaps{Unreadable: 1},
		},
		"sequences merge": {
			input: []record.Request{on("a", served(1, 0, 0, 11, 30, 130, 3, sameID), served(2, 0, 0, 21, 40, 440, 2, sameID))},
			want:  []string{"ttft=30 tpot=20 e2e=440 queue=2 out=32 on=a"},
		},
		"replicas and restarts repeat ids": {
			input: []record.Request{on("a", one(1, 0, 0, seven), one(2, 0, time.Hour, seven)), on("b", one(3, 0, 0, seven))},
			want:  []string{plain + " on=a", plain + " on=a", plain + " on=b"},
		},
		"replicas with no name count side by side": {
			input: []record.Request{on("", one(1, 0, 0, seven), one(2, 0, 20*ms, seven))}, want: []string{plain, plain},
		},
		"one trace holds many requests": {
			input: []record.Request{on("a", one(1, 9, 0, nil), one(2, 9, 0, nil))}, want: []string{plain + " on=a", plain + " on=a"},
		},
		"a router and its legs": {
			input: []record.Request{on("r", router(1, 60*ms)), on("p", prefillLeg(2, 1, "length")), on("d", decodeLeg(3, 1))},
			want:  []string{"ttft=90 tpot=10 e2e=190 routing=10 queue=17 kv=8 out=11 on=d finish=stop"},
		},
		"a router with no events": {
			input: []record.Request{on("r", router(1, 0)), on("p", prefillLeg(2, 1, "length")), on("d", decodeLeg(3, 1))},
			want:  []string{"ttft=80 tpot=10 e2e=180 queue=17 kv=8 out=11 on=d finish=stop"},
		},
		"a router names servers that do not name themselves": {
			input: []record.Request{on("", router(1, 60*ms), prefillLeg(2, 1, "length"), decodeLeg(3, 1))},
			want:  []string{"ttft=90 tpot=10 e2e=190 routing=10 queue=17 kv=8 out=11 on=http://d finish=stop"},
		},
		"a request that ends in prefill": {
			input: []record.Request{on("r", router(1, 0)), on("p", prefillLeg(2, 1, "stop"))},
			want:  []string{"ttft=50 e2e=50 queue=5 out=1 on=p finish=stop"},
		},
		"a cancelled decode leg": {
			input: []record.Request{
				on("r", router(1, 60*ms)), on("p", prefillLeg(2, 1, "length")), on("d", served(3, 1, -time.Hour, 0, -1, -1, -1, nil)),
			},
			want: []string{"routing=10 out=0 on=d"},
		},
		"a router that fails": {input: []record.Request{on("r", failedRouter)}, want: []string{"error=no server"}},
		"a router alone": {
			input: []record.Request{on("r", router(1, 60*ms))}, want: []string{"on=http://d"}, gaps: requests.Gaps{BareRouters: 1},
		},
		"legs whose router has no span": {
			input: []record.Request{on("p", prefillLeg(2, 1, "length")), on("d", decodeLeg(3, 1))},
			want:  []string{"ttft=80 tpot=10 e2e=180 queue=17 kv=8 out=11 on=d finish=stop"},
		},
		"legs that cannot be joined": {
			input: []record.Request{
				on("r", router(1, 0), router(5, 0)), on("p", prefillLeg(2, 0, "length"), prefillLeg(4, 0, "stop")), on("d", decodeLeg(3, 0)),
			},
			want: []string{
				"ttft=30 tpot=10 e2e=130 queue=12 kv=8 out=11 on=d finish=stop only=decode",
				"ttft=50 e2e=50 queue=5 out=1 on=p finish=stop only=prefill",
			},
			gaps: requests.Gaps{LoosePrefills: 1, LooseRouters: 2},
		},
		"client spans in old and new names, beside an agent's": {
			input: []record.Request{on("agent",
				call(1, 0, time.Second, attrs{"gen_ai.operation.name": "invoke_agent"}),
				call(2, 1, 130*ms, attrs{"gen_ai.usage.completion_tokens": 11, "gen_ai.response.finish_reasons": []string{"stop"}}),
				call(3, 1, 130*ms, attrs{"gen_ai.usage.output_tokens": 11, "gen_ai.response.time_to_first_chunk": 0.03}),
				call(4, 1, 9*ms, attrs{"error.type": "429"}))},
			want: []string{
				"e2e=130 out=11 on=llm.example model=m finish=stop", "on=llm.example model=m error=429",
				"ttft=30 tpot=10 e2e=130 out=11 on=llm.example model=m",
			},
		},
		"tokens summed over sequences give no rate": {
			input: []record.Request{on("a", one(1, 0, 0, attrs{"gen_ai.response.finish_reasons": []string{"stop", "length"}}),
				one(2, 0, 0, attrs{"gen_ai.response.finish_reasons": []string{"stop", "stop"}, "gen_ai.latency.time_per_output_token": 0.02}))},
			want: []string{"ttft=30 e2e=130 queue=2 out=11 on=a finish=stop", "ttft=30 tpot=20 e2e=130 queue=2 out=11 on=a finish=stop"},
		},
		"a client over a gateway over a server": {
			input: []record.Request{
				on("agent", call(1, 0, 140*ms, attrs{"gen_ai.response.time_to_first_chunk": 0.04})), on("gateway",
					gateway(2, 1, 134*ms, 80, "")), on("a", one(3, 2, 0, nil)),
			},
			want: []string{"ttft=40 tpot=10 e2e=140 routing=10 queue=2 out=11 on=a model=m"},
		},
		"HTTP spans between a client and its server": {
			input: []record.Request{
				on("agent", call(1, 0, 140*ms, nil), span{Trace: 1, ID: 2, Parent: 1, Name: "POST"}),
				on("a", span{Trace: 1, ID: 3, Parent: 2, Name: "POST /v1/chat/completions"}, one(4, 3, 0, nil)),
			},
			want: []string{"ttft=30 tpot=10 e2e=140 routing=10 queue=2 out=11 on=a model=m"},
		},
		"a tool's call under a call is its own": {
			input: []record.Request{
				on("agent", call(1, 0, 140*ms, nil), span{Trace: 1, ID: 2, Parent: 1, Name: "execute_tool"}, call(3, 2, 50*ms, nil)),
			},
			want: []string{"e2e=140 on=llm.example model=m", "e2e=50 on=llm.example model=m"},
		},
		"a retry that succeeded is no failure": {
			input: []record.Request{
				on("agent", call(1, 0, 140*ms, nil)), on("gateway", gateway(2, 1, 900*ms, 81, "refused"), gateway(3, 1, 130*ms, 82, "")),
			},
			want: []string{"e2e=140 routing=10 on=10.0.0.1:82 model=m"},
		},
		"a failure that left no span in its server is charged to it": {
			input: []record.Request{on("gateway", gateway(1, 0, 130*ms, 80, ""), gateway(3, 0, ms, 80, "503")), on("a", one(2, 1, 0, nil))},
			want:  []string{"on=a error=503", "ttft=30 tpot=10 e2e=130 routing=0 queue=2 out=11 on=a"},
		},
		"a balancer's failure is no replica's": {
			input: []record.Request{
				on("gateway", gateway(1, 0, 130*ms, 80, ""), gateway(2, 0, 130*ms, 80, ""), gateway(3, 0, ms, 80, "503")), on("a",
					one(4, 1, 0, nil)), on("b", one(5, 2, 0, nil)),
			},
			want: []string{
				"error=503", "ttft=30 tpot=10 e2e=130 routing=0 queue=2 out=11 on=a", "ttft=30 tpot=10 e2e=130 routing=0 queue=2 out=11 on=b",
			},
		},
		"a span that is its own parent": {
			input: []record.Request{on("a", one(1, 1, 0, nil))}, want: []string{plain + " on=a"}, gaps: requests.Gaps{Tangled: 1},
		},
		"SGLang takes the lowest rank's queue": {
			input: []record.Request{
				on("", sglang(1, "", 7, latencies, map[string]time.Duration{"prefill_waiting": 4 * ms, "decode_waiting": ms}, "")...),
			},
			want: []string{"ttft=100 tpot=10 e2e=300 queue=4 out=21 on=h:7"},
		},
		"SGLang aborts on a thread": {
			input: []record.Request{
				on("", slices.Concat(sglang(1, "", 7, nil, nil, "queue full"),
					sglang(2, "", 7, latencies, nil, "have unclosed span, auto closed"))...),
			},
			want: []string{"on=h:7 error=queue full", "ttft=100 tpot=10 e2e=300 out=21 on=h:7"},
		},
		"SGLang's legs share a room": {
			input: []record.Request{on("", slices.Concat(
				sglang(1, "prefill", 7, attrs{"bootstrap_room": "0x1f"},
					map[string]time.Duration{"prefill_waiting": 4 * ms, "prefill_forward": 60 * ms}, ""),
				sglang(2, "decode", 8, room, map[string]time.Duration{"decode_transferred": 80 * ms}, ""),
				sglang(3, "", 7, nil, nil, "")[1:])...)},
			want: []string{"ttft=100 tpot=10 e2e=300 queue=4 kv=80 out=21 on=h:8"}, gaps: requests.Gaps{Rootless: 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			table := reduce(t, dialect.Builtin(), runs.Filter{}, c.input...)
			if diff := cmp.Diff(c.want, describe(table)); diff != "" {
				t.Error(diff)
			}
			table.Gaps.FailuresUnseen = false
			if table.Gaps != c.gaps {
				t.Errorf("gaps are %+v, want %+v", table.Gaps, c.gaps)
			}
		})
	}
}

func TestOnlyADecodeServerQueuesInDecodeWaiting(t *testing.T) {
	stages := map[string]time.Duration{"prefill_waiting": 4 * ms, "decode_waiting": 50 * ms}
	for role, want := range map[string]string{"decode": "queue=50 ", "": "queue=4 "} {
		if got := describe(reduce(t, dialect.Builtin(), runs.Filter{}, on("", sglang(1, role, 7, nil, stages, "")...))); len(got) != 1 ||
			!strings.Contains(got[0], want) {
			t.Errorf("a server with the role %q has %q, want %q", role, got, want)
		}
	}
}

func TestOneWrongParentRenamesNoReplica(t *testing.T) {
	for _, parent := range []uint64{0, 1} {
		got := describe(reduce(t, dialect.Builtin(), runs.Filter{},
			on("a", served(1, 0, 0, 11, 30, 130, 5, nil), served(2, 0, time.Minute, 21, 30, 230, 5, nil)),
			on("b", served(3, parent, 0, 11, 30, 130, 5, nil))))
		if want := "ttft=30 tpot=10 e2e=230 queue=5 out=21 on=a"; !slices.Contains(got, want) {
			t.Errorf("with parent %d, no %q in %q", parent, want, got)
		}
	}
}

func TestNoRequestsGiveNoTable(t *testing.T) {
	backwards := served(1, 0, 0, 5, 1, 2, 0, nil)
	backwards.End = -time.Second
	for _, s := range []span{{Trace: 1, ID: 1, Name: "step"}, backwards, call(1, 0, ms, attrs{"gen_ai.operation.name": "execute_tool"})} {
		if table := reduce(t, dialect.Builtin(), runs.Filter{}, on("a", s)); table != nil {
			t.Errorf("%s gave %v", s.Name, describe(table))
		}
	}
}

func TestFilterKeepsWholeRequests(t *testing.T) {
	filter := runs.Filter{Since: recordtest.Epoch.Add(-time.Second), Until: recordtest.Epoch.Add(time.Second)}
	table := reduce(t, dialect.Builtin(), filter,
		on("r", router(1, 60*ms)), on("p", prefillLeg(2, 1, "length")), on("d", decodeLeg(3, 1)), on("a", served(4, 0, time.Minute, 5, 1, 2, 0, nil)))
	if got := describe(table); len(got) != 1 || !strings.HasPrefix(got[0], "ttft=90 ") {
		t.Errorf("got %q, want the router's request with both legs", got)
	}
}

func TestAUsersDialect(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.yaml")
	if err := os.WriteFile(path, []byte("serving: {request_spans: infer *, ttft: first_s, output_tokens: n, stages: {queue: wait}}"),
		0o600); err != nil {
		t.Fatal(err)
	}
	d, err := dialect.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	table := reduce(t, d, runs.Filter{}, on("a",
		span{Trace: 1, ID: 1, Name: "infer x", End: 130 * ms, Attributes: attrs{"first_s": 0.03, "n": 11}},
		span{Trace: 1, ID: 2, Parent: 1, Name: "wait", End: 2 * ms}))
	if diff := cmp.Diff([]string{"ttft=30 tpot=10 e2e=130 queue=2 out=11 on=a"}, describe(table)); diff != "" {
		t.Error(diff)
	}
}

func TestManyRequestsAreOrderedAndTheSlowestKeepTheirIDs(t *testing.T) {
	const n = 10_000
	rng := rand.New(rand.NewPCG(1, 1))
	var input []record.Request
	for batch := range slices.Chunk(rng.Perm(n), 500) {
		var spans []span
		for _, i := range batch {
			// Most arrive within a second, many at once, and a few a year earlier.
			start := time.Duration(rng.IntN(3000))*300*time.Microsecond - time.Duration(i%1000/999)*365*24*time.Hour
			spans = append(spans, served(uint64(i+1), 0, start, 5, 1, float64(i+1), 0, nil))
		}
		input = append(input, on(fmt.Sprint("replica-", len(input)%3), spans...))
	}
	table := reduce(t, dialect.Builtin(), runs.Filter{}, input...)
	if len(table.Requests) != n || !slices.IsSortedFunc(table.Requests, func(a, b *requests.Request) int { return int(a.Arrival - b.Arrival) }) {
		t.Fatalf("%d requests, want %d in order of arrival", len(table.Requests), n)
	}
	for _, r := range table.Requests {
		if id := int(r.E2E*1000 + 0.5); id > n-10 && table.IDs[r].Request != fmt.Sprint(id) {
			t.Errorf("request %d has the ids %+v", id, table.IDs[r])
		}
	}
}

// Whatever the parents, some request remains and none is listed twice.
func TestRandomParents(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 2))
		n := 2 + rng.IntN(40)
		var spans []span
		for i := range uint64(n) {
			id := i + 1
			parent := uint64(rng.IntN(n + 1))
			if seed%3 == 0 {
				parent = (i+1)%uint64(n) + 1 // one long cycle
			}
			spans = append(spans, []span{
				served(id, parent, 0, 5, 1, 2, 0, nil), prefillLeg(id, parent, "length"), decodeLeg(id, parent),
				call(id, parent, ms, nil), gateway(id, parent, ms, 80, "down"), router(id, ms), {Trace: 1, ID: id, Name: "POST"},
			}[rng.IntN(min(int(i)+1, 7))])
			spans[i].Parent = parent
		}
		table := reduce(t, dialect.Builtin(), runs.Filter{}, on("a", spans...))
		if table == nil || len(table.Requests) > n {
			t.Fatalf("seed %d: %d spans gave %v", seed, n, table)
		}
		seen := map[*requests.Request]bool{}
		for _, r := range table.Requests {
			if seen[r] {
				t.Fatalf("seed %d: a request is listed twice", seed)
			}
			seen[r] = true
		}
	}
}

func TestACallThatTwoInstrumentationsTracedCountsOnce(t *testing.T) {
	chain := func(id uint64, start time.Duration, tokens int) span {
		return span{
			Trace: id, ID: id, Name: "ChatOpenAI", Start: start, End: start + 200*ms,
			Attributes: attrs{"openinference.span.kind": "LLM", "llm.token_count.completion": tokens},
		}
	}
	client := func(id uint64, start time.Duration, tokens int) span {
		return span{
			Trace: id, ID: id, Name: "openai.chat", Start: start, End: start + 190*ms,
			Attributes: attrs{"llm.request.type": "chat", "gen_ai.usage.completion_tokens": tokens},
		}
	}
	for name, c := range map[string]struct {
		spans []span
		want  int
	}{
		"twins":                            {[]span{chain(1, 0, 9), client(2, 5*ms, 9)}, 1},
		"two calls at once, both twins":    {[]span{chain(1, 0, 9), chain(2, ms, 9), client(3, 5*ms, 9), client(4, 6*ms, 9)}, 2},
		"other tokens":                     {[]span{chain(1, 0, 9), client(2, 5*ms, 8)}, 2},
		"one after the other":              {[]span{chain(1, 0, 9), client(2, 205*ms, 9)}, 2},
		"two calls of one instrumentation": {[]span{chain(1, 0, 9), chain(2, 0, 9)}, 2},
	} {
		if got := len(reduce(t, dialect.Builtin(), runs.Filter{}, on("", c.spans...)).Requests); got != c.want {
			t.Errorf("%s: %d requests, want %d", name, got, c.want)
		}
	}
}
