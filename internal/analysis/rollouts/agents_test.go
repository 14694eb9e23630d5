package rollouts_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// instrumentation has the attributes of an agent's run, of a call to the model and of a call of the tool search.
type instrumentation struct{ agent, model, tool attrs }

var instrumentations = map[string]instrumentation{
	"the GenAI conventions": {
		attrs{"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"},
		attrs{"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 20},
		attrs{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"},
	},
	"OpenInference": {
		attrs{"openinference.span.kind": "CHAIN"},
		attrs{"openinference.span.kind": "LLM", "llm.token_count.completion": 20},
		attrs{"openinference.span.kind": "TOOL", "tool.name": "search"},
	},
	"OpenLLMetry": {
		attrs{"traceloop.span.kind": "workflow", "traceloop.entity.name": "helper"},
		attrs{"llm.request.type": "chat", "gen_ai.usage.completion_tokens": 20},
		attrs{"traceloop.span.kind": "tool", "traceloop.entity.name": "search"},
	},
}

// agents returns thirty runs, one after another. Each hands its tool to an inner agent, and has its second call to the model traced twice.
func agents(names instrumentation, search func(run int) float64) (spans []recordtest.Span) {
	at := 0.0
	for run := range 30 {
		trace, searched := uint64(run+1), at+0.5+search(run)
		spans = append(spans,
			span(trace, 1, 0, "helper", at, searched+0.5, names.agent),
			span(trace, 2, 1, "ask", at, at+0.5, names.model),
			span(trace, 3, 1, "researcher", at+0.5, searched, names.agent),
			span(trace, 4, 3, "call", at+0.5, searched, names.tool),
			span(trace, 5, 1, "ask", searched, searched+0.5, names.model),
			span(trace, 6, 5, "post", searched+0.01, searched+0.49, names.model))
		at = searched + 0.5
	}
	return spans
}

func TestAnAgentsRunIsARolloutAndItsToolsAreNamed(t *testing.T) {
	for name, names := range instrumentations {
		t.Run(name, func(t *testing.T) {
			r := analyze(t, job(agents(names, func(run int) float64 { return 0.3 + 0.01*float64(run%7) })...))
			r.wantKinds(t)
			wantJSON(t, r.Report, `'count':30`, `'search'`)
			wantJSON(t, r.list[0], `'output_tokens':40`, `'turns':2`)

			r = analyze(t, job(agents(names, func(run int) float64 { return pick(run%13 == 9, 7.3, 0.3) })...))
			r.wantKinds(t, finding.SlowCall)
			wantJSON(t, r.Findings, `'function':'search'`, `'cause':'stalls'`)
			wantNear(t, "the cost", r.Findings[0].CostSeconds, 14, 0.01)
		})
	}
}

// toolRuns returns thirty runs of an agent, whose calls of tools all begin together. Each has a name and a length.
func toolRuns(tools func(run int) map[string]float64) (spans []recordtest.Span) {
	names := instrumentations["the GenAI conventions"]
	for run := range 30 {
		trace, at, longest, id := uint64(run+1), float64(run*100), 0.0, uint64(2)
		for name, seconds := range tools(run) {
			id, longest = id+1, max(longest, seconds)
			spans = append(spans, span(trace, id, 1, "call", at+1, at+1+seconds,
				attrs{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": strings.TrimSpace(name)}))
		}
		spans = append(spans, span(trace, 1, 0, "helper", at, at+1+longest, names.agent), span(trace, 2, 1, "ask", at, at+1, names.model))
	}
	return spans
}

func TestAStallCostsWhatItsRolloutWaitedForIt(t *testing.T) {
	stalling := func(run int) float64 { return pick(run%6 == 1, 8.2, 0.2) }
	analyze(t, job(toolRuns(func(run int) map[string]float64 { return map[string]float64{"search": stalling(run), "build": 10} })...)).wantKinds(t)
	r := analyze(t, job(toolRuns(func(run int) map[string]float64 {
		return map[string]float64{"search": stalling(run), "search ": stalling(run), "build": 1.2}
	})...))
	r.wantKinds(t, finding.SlowCall)
	wantNear(t, "the cost", r.Findings[0].CostSeconds, 5*7, 0.01)
}

func TestASlowCallInEveryRolloutIsItsWork(t *testing.T) {
	analyze(t, job(toolRuns(func(int) map[string]float64 { return map[string]float64{"bash": 0.05, "bash ": 0.05, "bash  ": 5} })...)).wantKinds(t)
}

func TestCallsOfWhichHalfAreSlowGetAHint(t *testing.T) {
	for name, c := range map[string]struct {
		runs int
		// slow is the length of every other call, and work that of the model's answer.
		slow, work float64
		hinted     bool
	}{
		"most of the time":    {30, 8.2, 1, true},
		"a fifth of the time": {30, 8.2, 16, true},
		"a short run":         {12, 8.2, 1, true},
		"too little to count": {30, 8.2, 80, false},
		"steady calls":        {30, 0.3, 1, false},
	} {
		names := instrumentations["the GenAI conventions"]
		var spans []recordtest.Span
		for run := range c.runs {
			trace, at := uint64(run+1), float64(run*100)
			end := at + c.work + [...]float64{0.2, c.slow}[run%2]
			spans = append(spans,
				span(trace, 1, 0, "helper", at, end, names.agent),
				span(trace, 2, 1, "ask", at, at+c.work, names.model),
				span(trace, 3, 1, "call", at+c.work, end, names.tool))
		}
		r := analyze(t, job(spans...))
		r.wantKinds(t)
		if strings.Contains(strings.Join(r.Hints, "\n"), "Some take 200 ms, but two in five take") != c.hinted {
			t.Errorf("%s: got the hints %q", name, r.Hints)
		}
	}
}

func TestAStallIsNamedWithinAnAgentThatIsATool(t *testing.T) {
	length := func(run int) float64 { return pick(run%6 == 1, 9, 1) }
	spans := toolRuns(func(run int) map[string]float64 { return map[string]float64{"researcher": length(run)} })
	for run := range 30 {
		at := float64(run*100) + 1
		spans = append(spans, span(uint64(run+1), 9, 3, "call", at+0.8, at+length(run), instrumentations["the GenAI conventions"].tool))
	}
	wantJSON(t, analyze(t, job(spans...)).Findings, `'function':'search'`, `within researcher`)
}

func TestRLInsightsSpansHaveNoParents(t *testing.T) {
	var spans []recordtest.Span
	for n := range uint64(16) {
		id := attrs{"global_steps": int(n / 8), "sample": int(n % 8 / 4), "session": int(n % 4)}
		at := float64(n / 8 * 10)
		spans = append(spans,
			span(3*n+1, 1, 0, "agent_session", at, at+3, id, attrs{"status": "success"}),
			span(3*n+2, 1, 0, "agent_task", at, at+3, id, attrs{"status": "success", "reward": 1.0}),
			span(3*n+3, 1, 0, "gateway_generation", at, at+2, id, attrs{"completion_tokens": 50}))
	}
	r := analyze(t, job(append(spans, span(99, 1, 0, "unrelated", 0, 1, attrs{"global_steps": 0, "sample": 7, "session": 0}))...))
	wantJSON(t, r.Report, `'count':16`, `'steps':2`, `'completed':16`)
	wantJSON(t, r.list[0], `'reward':1`, `'output_tokens':50`)
}

// scored returns steps of 16 rollouts, whose rewards of a second each run so many at a time.
func scored(atOnce int) (spans []recordtest.Span) {
	for n := range 64 {
		trace, at := uint64(n+1), float64(n/16*30)
		generated := at + 2 + 0.001*float64(n%16)
		judged := max(generated, at+2+float64(n%16/atOnce))
		spans = append(spans,
			span(trace, 1, 0, "rollout", at, judged+1, rolloutAttrs("id", fmt.Sprint(n), "step", n/16)),
			span(trace, 2, 1, "generate", at, generated, rolloutAttrs("stage", "generation")),
			span(trace, 3, 1, "score", judged, judged+1, rolloutAttrs("stage", "judge")))
	}
	return spans
}

func TestRewardsThatRunOneAtATime(t *testing.T) {
	analyze(t, job(scored(16)...)).wantKinds(t)
	r := analyze(t, job(scored(1)...))
	r.wantKinds(t, finding.SlowCall)
	wantJSON(t, r.Findings, `'cause':'serial'`, `ran one at a time`)
	wantNear(t, "the cost", r.Findings[0].CostSeconds, 4*15, 0.01)
}

func TestAFailedRolloutIsBlamedOnTheErrorThatEndedIt(t *testing.T) {
	// The tool always fails harmlessly. The judge is what ends the first four.
	rollouts := func(judgeError, rootError string) (spans []recordtest.Span) {
		for n := range 16 {
			trace := uint64(n + 1)
			root := span(trace, 1, 0, "rollout", 0, 5, rolloutAttrs("id", fmt.Sprint(n), "step", 0, "status", "completed"))
			judge := span(trace, 5, 1, "score", 3, 5, rolloutAttrs("stage", "judge"))
			if n < 4 {
				root.Attributes["steplens.rollout.status"] = "failed"
				root.Error = rootError
				judge.Error = judgeError
			}
			spans = append(spans, root, judge,
				span(trace, 2, 1, "generate", 0, 1, rolloutAttrs("stage", "generation")),
				failing(span(trace, 3, 1, "grep", 1, 2, rolloutAttrs("stage", "tool")), "grep: no match"),
				span(trace, 4, 1, "generate", 2, 3, rolloutAttrs("stage", "generation")))
		}
		return spans
	}
	for _, c := range []struct{ judge, root, stage, message string }{
		{"timed out", "", "judge", "timed out"},
		{"timed out", "the rollout failed", "judge", "timed out"},
		{"", "no answer was given", "rollout", "no answer was given"},
		{"", "giving up after grep: no match", "tool", "grep: no match"},
	} {
		r := analyze(t, job(rollouts(c.judge, c.root)...))
		r.wantKinds(t, finding.Failures)
		if first := r.list[0]; first.ErrorStage != c.stage || first.Error != c.message || r.Findings[0].Stage != c.stage {
			t.Errorf("%+v gave %+v and %+v", c, first, r.Findings[0])
		}
	}
}

func TestAnErrorThatARolloutLongOutlivedDidNotEndIt(t *testing.T) {
	for _, c := range []struct {
		grep, root string
		failedAt   float64
		want       string
	}{
		{"grep: no match", "timed out", 2, "timed out"},
		{"1", "timed out after 1 s", 2, "timed out after 1 s"},
		{"grep: no match", "the rollout failed", 4.9, "grep: no match"},
	} {
		r := analyze(t, job(
			failing(span(1, 1, 0, "rollout", 0, 5, rolloutAttrs("id", "a", "step", 0, "status", "failed")), c.root),
			span(1, 2, 1, "generate", 0, 1, rolloutAttrs("stage", "generation")),
			failing(span(1, 3, 1, "grep", 1, c.failedAt, rolloutAttrs("stage", "tool")), c.grep)))
		if got := r.list[0].Error; got != c.want {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestSpansThatANodeNeverSentAreMissed(t *testing.T) {
	// keep says which of a rollout's three spans arrive from the second of two nodes.
	from := func(keep ...int) (spans []recordtest.Span) {
		for n := range 8 * 32 {
			at := float64(n / 32 * 100)
			own := xtuner(uint64(n+1), at, at+10, n, n/32, "completed", 100, 100)
			if n%2 == 0 {
				spans = append(spans, own...)
				continue
			}
			for _, i := range keep {
				spans = append(spans, own[i])
			}
		}
		return spans
	}
	if r := analyze(t, job(from(0, 1, 2)...)); len(r.Hints) > 1 || len(r.Findings) > 0 {
		t.Errorf("with all spans: %+v", r.Diagnosis)
	}
	r := analyze(t, job(from(0, 1)...))
	r.wantHint(t, "(50%) have no span from the worker that generated them")
	r = analyze(t, job(from(1, 2)...))
	r.wantKinds(t)
	r.wantHint(t, "have no root span, a like share of every step")
}
