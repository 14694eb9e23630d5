package rollouts_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

func TestResumedRolloutIsOneAndEvaluationIsAnother(t *testing.T) {
	store := recordtest.Load(job(slices.Concat(
		xtuner(1, 0, 10, 0, 1, "aborted", 50, 500),
		xtuner(2, 12, 14, 0, 1, "completed", 77, 100), // evaluation
		xtuner(3, 20, 24, 0, 2, "completed", 50, 700),
		xtuner(4, 30, 32, 0, 2, "completed", 50, 100), // the same prompt, after it had finished
	)...))
	r := analyzeStore(t, store, runs.Filter{})
	wantJSON(t, r.Report, `'count':3,'status':{'completed':3},'resumed':1`, `'seconds_per_token':{'count':4,'mean':0.02,`)
	wantJSON(t, r.list[1], `'step':2`, `'attempts':2`, `'seconds':14`, `'output_tokens':700`)

	wantJSON(t, analyzeStore(t, store, runs.Filter{Steps: &runs.Steps{1, 1}}).Status, `{'aborted':1,'completed':1}`)
	wantJSON(t, analyzeStore(t, store, runs.Filter{LatestStep: true}).list[0], `'seconds':4`, `'output_tokens':200`)
	wantJSON(t, analyzeStore(t, store, runs.Filter{Since: recordtest.Epoch.Add(25 * time.Second)}).Report, `{'count':1,`)
}

func TestTasksThatShareAnIDAreTwo(t *testing.T) {
	r := analyze(t, job(slices.Concat(
		xtuner(1, 0, 10, 0, 1, "aborted", 50, 500, attrs{"xtuner.task_name": "math"}),
		xtuner(2, 20, 24, 0, 2, "filtered", 50, 700, attrs{"xtuner.task_name": "code", "filter.reason": "too long"}),
	)...))
	wantJSON(t, r.Report, `'count':2,'status':{'aborted':1,'filtered':1}`, `'too long':{'count':1,'rollouts':1,'rollout_seconds':4,'output_tokens':700}`)
}

func TestExceptionBeatsTheStatusWithWhichASpanBegan(t *testing.T) {
	spans := xtuner(1, 0, 10, 0, 2, "aborted", 50, 500)
	raised := attrs{"xtuner.rollout_id": 0, "error": true, "error.message": "boom"}
	spans[0] = failing(span(1, 1, 0, spans[0].Name, 0, 11, spans[0].Attributes, raised), "boom")
	spans = append(spans, failing(span(1, 4, 1, "judger.run", 10, 11, raised, attrs{"xtuner.status": "completed"}), "boom"))
	wantJSON(t, analyze(t, job(spans...)).list, `'status':'failed'`, `'error':'boom','error_stage':'judger.run'`)
}

func TestCancellationIsNoFailure(t *testing.T) {
	r := analyze(t, job(xtuner(1, 0, 10, 0, 1, "init", 50, 0, attrs{"error": true, "error.type": "CancelledError"})...))
	wantJSON(t, r.Status, `{'aborted':1}`)
	if r.Errors != nil {
		t.Errorf("errors %+v", r.Errors)
	}
}

func TestVerdictsWithoutTheirRolloutsAreNeitherTailNorStuck(t *testing.T) {
	r := analyze(t, job(append(evenStep(1, 40, 200),
		span(1, 1, 0, "rollout.outcome", 900, 900, rolloutAttrs("id", "late", "step", 1, "status", "filtered")),
		span(2, 1, 0, "rollout.outcome", 0, 0, rolloutAttrs("id", "early", "reward", 1)))...))
	r.wantKinds(t)
	r.wantHint(t, "1 rollout with no step")
	wantJSON(t, r.Tail, `{'seconds':40,`)
}

func TestAgentsWithoutContextGiveTheSameFigures(t *testing.T) {
	c := rolloutsim.Config{Steps: 3, Rollouts: 32, Turns: 4, Evaluation: 16, FaultFrom: 1, Stuck: 1}
	with := simulate(t, c, runs.Filter{})
	c.NoContext = true
	without := simulate(t, c, runs.Filter{})
	for _, r := range []result{with, without} {
		r.wantKinds(t, finding.Stuck)
		wantJSON(t, r.Report, `'count':144,'status':{'completed':143,'running':1}`)
		wantJSON(t, r.Findings, `'rollouts':['0'],'steps':[1,1]`)
	}
	wantNear(t, "turns", without.Agents.Turns.Sum, with.Agents.Turns.Sum, 0)
	wantNear(t, "gaps", without.Agents.InferredToolSeconds.Sum, with.Agents.InferredToolSeconds.Sum, 1e-6)
	wantNear(t, "self time", without.SelfSeconds["agent.run"], with.SelfSeconds["agent.run"], 1e-6)
}

func TestRequestsThatKnowOnlyTheSessionFindTheirRollout(t *testing.T) {
	request := attrs{"xtuner.stage": "llm_generate", "xtuner.rollout_id": "s-1", "xtuner.session_id": "s-1"}
	r := analyze(t, job(
		span(1, 1, 0, "my_agent.run", 0, 10, attrs{"xtuner.stage": "agent.run", "xtuner.rollout_id": 7, "xtuner.session_id": "s-1"}),
		span(2, 1, 0, "session_server.request", 1, 3, request), span(3, 1, 0, "session_server.request", 6, 9, request),
	))
	wantJSON(t, r.list, `[{'id':'7','status':'completed'`, `'turns':2,'model_seconds':5,'inferred_tool_seconds':3`, `'agent.run','spans':1,'self_seconds':5`)
	wantJSON(t, r.Report, `{'count':1,`)
}

func TestLibraryRetryWithNestedStagesAndALateVerdict(t *testing.T) {
	first := rolloutAttrs("id", "a", "step", 5, "attempt", 0, "group", "g")
	second := rolloutAttrs("id", "a", "step", 5, "attempt", 1, "group", "g")
	tokens := attrs{"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 100}
	r := analyze(t, job(
		failing(span(1, 1, 0, "rollout", 0, 2, first, rolloutAttrs("root", true, "status", "failed")), "no sandbox"),
		failing(span(1, 2, 1, "sandbox", 0, 2, first), "no sandbox"),
		span(1, 3, 0, "rollout", 3, 20, second, rolloutAttrs("root", true, "status", "completed", "reward", 1.0), attrs{"gen_ai.usage.output_tokens": 200}),
		span(1, 4, 3, "sandbox", 3, 19, second),
		span(1, 5, 4, "agent_loop", 4, 19, second),
		span(1, 6, 5, "generation", 4, 8, second, tokens, rolloutAttrs("model_step", 3, "worker", "w1"), attrs{"gen_ai.tool.name": "bash"}),
		span(1, 7, 6, "llm_request", 4, 8, tokens),
		failing(span(1, 8, 5, "tool", 8, 14, second, attrs{"gen_ai.tool.name": "bash"}), "exit 1"),
		span(1, 9, 5, "generation", 15, 19, second, tokens, rolloutAttrs("model_step", 4, "worker", "w2", "finish_reason", "stop")),
		span(1, 10, 0, "rollout.outcome", 60, 60, rolloutAttrs("id", "a", "status", "filtered", "reward", 0.5, "filter.decision", "drop", "filter.reason", "easy")),
	))
	wantJSON(t, r.list, `[{'id':'a','status':'filtered','step':5,'group':'g','attempts':2`,
		`'seconds':19,'reward':0.5,'workers':['w1','w2'],'input_tokens':20,'output_tokens':200,'finish_reason':'stop','model_step':3,'staleness':2`,
		`'filter_reason':'easy'`, `'turns':2,'model_seconds':8,'tool_seconds':6,'sandbox_seconds':3`)
	wantJSON(t, r.Report, `{'count':1,`, `'tools':{'bash':{'count':1,'mean':6`, `'step_seconds':{'count':1,'mean':20`,
		`'stage':'tool','cause':'exit #','example':'exit 1','count':1,'failed':0`, `'staleness':{'count':1,'mean':2`)
	if r.Stages["rollout.outcome"] != nil {
		t.Error("a verdict is no stage")
	}
}

func TestSixAttributesAreEnough(t *testing.T) {
	done := rolloutAttrs("status", "completed", "reward", 1)
	for name, spans := range map[string][]recordtest.Span{
		"one span":     {span(1, 1, 0, "x", 0, 5, rolloutAttrs("id", 1, "stage", "generation"), done)},
		"a plain root": {span(1, 1, 0, "episode", 0, 5, rolloutAttrs("id", 1), done), span(1, 2, 1, "x", 1, 4, rolloutAttrs("id", 1, "stage", "think"))},
		"stages side by side": {
			span(1, 1, 0, "x", 0, 4, rolloutAttrs("id", 1, "stage", "think")), span(2, 1, 0, "x", 4, 5, rolloutAttrs("id", 1, "stage", "score"), done),
		},
		"known stages side by side": {
			span(1, 1, 0, "x", 0, 4, rolloutAttrs("id", 1, "stage", "generation"), rolloutAttrs("status", "completed")),
			span(2, 1, 0, "x", 4, 5, rolloutAttrs("id", 1, "stage", "score"), done),
		},
		"under a step": {span(1, 9, 0, "step", 0, 9), span(1, 8, 9, "optimizer", 6, 9), span(1, 1, 9, "episode", 0, 5, rolloutAttrs("id", 1, "reward", 1))},
	} {
		r := analyze(t, job(spans...))
		if r.Count != 1 || r.Stages["optimizer"] != nil || r.Stages["step"] != nil {
			t.Errorf("%s: %d rollouts with stages %v", name, r.Count, r.StageOrder)
		}
		wantJSON(t, []any{name, r.list}, `'status':'completed'`, `'seconds':5,'reward':1`)
	}
}

func TestGatewayCallsRunUntilTheirRootComes(t *testing.T) {
	call := rolloutAttrs("id", "a", "stage", "generation", "step", 1)
	// The agent begins a trace of its own for each turn, and exports no span.
	calls := job(span(7, 1, 9, "chat", 1, 3, call, attrs{"gen_ai.usage.input_tokens": 10, "gen_ai.tool.name": "bash"}),
		span(8, 2, 9, "chat", 6, 9, call, attrs{"gen_ai.usage.input_tokens": 50}), span(2, 1, 0, "chat", 500, 501, call, rolloutAttrs("id", "b")))
	r := analyze(t, calls)
	r.wantKinds(t)
	r.wantHint(t, "No span covers a whole rollout")
	wantJSON(t, r.list[0], `'status':'running'`, `'turns':2,'model_seconds':5,'inferred_tool_seconds':3`)
	wantJSON(t, r.Agents, `'inferred_tools':{'bash':{'count':1,'mean':3`)

	r = analyze(t, calls, job(span(1, 3, 0, "rollout", 0, 10, rolloutAttrs("id", "a", "root", true, "status", "completed"))))
	wantJSON(t, r.list, `'status':'completed'`, `'rollout','spans':1,'self_seconds':5`, `'id':'b','status':'running'`)
}

func TestATailBetweenGatewayCallsIsSaidToBeThere(t *testing.T) {
	for want, last := range map[string][2]float64{"between calls to the model": {19, 20}, "of the time in generation": {2, 20}} {
		var spans []recordtest.Span
		for n := range uint64(21) {
			id, second := rolloutAttrs("id", int(n), "step", 1), [2]float64{2, 3}
			if n == 7 {
				second = last
			}
			spans = append(spans, span(n+1, 1, 0, "rollout", 0, second[1], id, rolloutAttrs("root", true, "status", "completed")),
				span(n+1, 2, 1, "chat", 0, 1, id, rolloutAttrs("stage", "generation")),
				span(n+1, 3, 1, "chat", second[0], second[1], id, rolloutAttrs("stage", "generation")))
		}
		wantJSON(t, analyze(t, job(spans...)).Findings, `'kind':'long_tail'`, want)
	}
}

func TestOpenSpansShowWhereARolloutIsStuck(t *testing.T) {
	open := func(trace, id uint64, parent, name string, start, at time.Duration, set attrs) recordtest.Event {
		set["steplens.span.name"], set["steplens.span.parent_id"] = name, parent
		set["steplens.span.start_unix_nano"] = recordtest.Epoch.Add(start).UnixNano()
		return recordtest.Event{Name: "steplens.span.open", Trace: trace, Span: id, At: at, Attributes: set}
	}
	root := func(id string) attrs { return rolloutAttrs("id", id, "root", true, "step", 1) }
	r := analyze(t,
		job(span(1, 1, 0, "rollout", 0, 15, root("done")), span(3, 1, 0, "rollout", 90, 100, root("late"), rolloutAttrs("step", 2))),
		recordtest.Logs(attrs{"run.id": "job"},
			open(1, 1, "", "rollout", 0, 10*time.Second, root("done")),
			open(2, 1, "", "rollout", 0, 10*time.Second, root("hung")), open(2, 1, "", "rollout", 0, 99*time.Second, root("hung")),
			open(2, 2, "0000000000000001", "tool", time.Second, 99*time.Second, rolloutAttrs("id", "hung"))))
	r.wantKinds(t, finding.Stuck)
	wantJSON(t, r.Findings, `'stage':'tool','rollouts':['hung']`)
	wantJSON(t, r.Report, `'status':{'completed':2,'running':1},'stages':{'rollout':{'count':2,`)
}

func TestNeMoGymTakesItsStepFromNeMoRL(t *testing.T) {
	id := attrs{"nemo.gym.rollout.id": "3-1"}
	r := analyze(t, job(
		span(1, 1, 0, "rl.grpo.step", 0, 30, attrs{"rl.iteration": 4}), span(1, 2, 1, "rl.grpo.generation", 1, 20),
		span(1, 3, 2, "POST /run", 1, 12), span(1, 4, 3, "gym.rollout", 1, 12, id, attrs{"nemo.gym.rollout.reward": 0.25}),
		span(1, 5, 4, "gym.sandbox.start", 1, 3), span(1, 6, 4, "HTTP POST", 3, 8, id), span(1, 7, 6, "POST /v1/responses", 3, 8),
		span(1, 8, 7, "gym.model.responses", 3, 8, id), span(1, 9, 4, "gym.verify", 9, 12, id),
		span(1, 10, 2, "gym.rollout", 2, 20, attrs{"nemo.gym.rollout.id": "3-2"}),
	))
	wantJSON(t, r.list[0], `'id':'3-1','status':'completed','step':4`, `'reward':0.25`, `'turns':1,'model_seconds':5,'sandbox_seconds':2`)
	if r.Count != 2 || len(r.Stages) != 6 {
		t.Errorf("%d rollouts with stages %v", r.Count, r.StageOrder)
	}
}

func TestNeMoRL(t *testing.T) {
	step := span(1, 1, 0, "rl.sc.step", 0, 30, attrs{"rl.iteration": 4})
	r := analyze(t, job(step))
	r.wantHint(t, "per_prompt")
	if r.Report != nil {
		t.Errorf("a report without rollouts: %+v", r.Report)
	}
	attempt := attrs{"rl.rollout.attempt": 0}
	r = analyze(t, job(step, span(2, 0xa1, 0, "rl.sc.generate_and_push", 1, 9, attempt), span(2, 2, 0xa1, "rl.data_plane.put", 8, 9),
		failing(span(3, 0xa2, 0, "rl.sc.generate_and_push", 2, 3, attempt), "timeout")))
	wantJSON(t, r.list, `'id':'00000000000000a1','status':'completed','step':4`, `'rl.data_plane.put'`, `'status':'failed'`)
}

func TestAgentLightningNamesRolloutsOnResources(t *testing.T) {
	attempt := func(rollout, attempt string, spans ...recordtest.Span) record.Request {
		return recordtest.Spans(attrs{"service.name": "agent", "agentlightning.rollout_id": rollout, "agentlightning.attempt_id": attempt}, spans...)
	}
	tokens := attrs{"gen_ai.usage.completion_tokens": 40}
	reward := attrs{"agentlightning.reward.0.value": 1.0}
	r := analyze(t,
		attempt("ro-1", "at-1", span(1, 1, 9, "openai.chat.completion", 0, 2, tokens)), // It timed out.
		attempt("ro-1", "at-2", span(2, 1, 0, "ro-1.session", 50, 60), span(2, 2, 1, "openai.chat.completion", 51, 55, tokens),
			span(2, 3, 1, "agentlightning.annotation", 59, 59, reward)),
		attempt("ro-2", "at-3", span(3, 1, 0, "litellm_request", 50, 52, tokens), span(4, 1, 0, "litellm_request", 55, 57, tokens),
			span(5, 1, 0, "agentlightning.annotation", 58, 58, reward)),
	)
	r.wantKinds(t)
	wantJSON(t, r.Report, `'count':2,'status':{'completed':2},'resumed':1`, `'agent.session':{'count':1`, `'mean_reward':1`)
}

func TestRunWithoutRolloutsHasNoSection(t *testing.T) {
	if r := analyze(t, job(span(1, 1, 0, "step", 0, 1))); r.Report != nil || r.Hints != nil {
		t.Errorf("%+v", r)
	}
}

// TestDamagedSpans checks that no damage breaks a report, and that the report says what it left out.
func TestDamagedSpans(t *testing.T) {
	r := analyze(t, job(
		span(1, 1, 2, "episode", 0, 9, rolloutAttrs("id", 1, "step", "first", "reward", math.NaN())), span(1, 2, 1, "think", 1, 2, rolloutAttrs("id", 1)),
		span(2, 1, 0, "episode", 5, 4, rolloutAttrs("id", 2)),
	))
	r.wantHint(t, "1 cycle")
	r.wantHint(t, "2 attributes")
	wantJSON(t, r.Report, `{'count':1,`)

	random := rand.New(rand.NewPCG(1, 2))
	values := []any{0, 1, 2, -1, "", "x", 1.5, math.Inf(1), true, int64(1) << 62, []string{"a"}, "completed", "failed", "aborted", "generation", "tool", "judging"}
	keys := []string{"id", "id", "step", "group", "stage", "status", "reward", "root", "attempt", "worker", "model_step", "drop.reason"}
	names := []string{"generation", "rollout", "rollout.outcome", "sandbox", "gym.rollout", "rl.sc.step", "rollout.controller.generate"}
	for range 300 {
		spans := make([]recordtest.Span, 1+random.IntN(60))
		for i := range spans {
			set := attrs{"completion.tokens": values[random.IntN(len(values))], "nemo.span.truncated": random.IntN(9) == 0}
			for range random.IntN(12) {
				set["steplens.rollout."+keys[random.IntN(len(keys))]] = values[random.IntN(len(values))]
			}
			start := float64(random.IntN(9))
			spans[i] = span(random.Uint64N(4), random.Uint64N(9), random.Uint64N(9), names[random.IntN(len(names))], start, start+float64(random.IntN(5)-1), set)
		}
		if r := analyze(t, job(spans...)); r.Report != nil && r.Count != len(r.list) {
			t.Fatalf("%d rollouts are counted and %d listed", r.Count, len(r.list))
		}
	}
}
