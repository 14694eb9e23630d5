package rl_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

type attrs = recordtest.Attributes

// loop is an RL job on a virtual clock: a trainer of two ranks, and rollouts that each call one of three servers and then a judge.
// Times are seconds.
type loop struct {
	// ahead makes the next batch while this one is trained on.
	ahead bool
	// ownGPUs has the trainer say that the generators are on other GPUs.
	ownGPUs bool
	// unnamedWait leaves the trainer's wait for rollouts in no span.
	unnamedWait bool
	noTrainer   bool
	// slowReplica multiplies the third server's time for a token.
	slowReplica float64
	// lopsided sends three quarters of the requests to the first server.
	lopsided    bool
	train, sync float64
	// spare adds a rollout to each batch that is given up a second after the rest have ended, and tail one of so many tokens.
	spare bool
	tail  int
	// judge is how long a rollout's reward takes, by default a tenth of a second.
	judge func(step, n int) float64

	spans map[string][]recordtest.Span
	ids   uint64
	rng   *rand.Rand
	// seconds is the whole run, and waited the trainer's wait for rollouts.
	seconds, waited float64
}

const stepCount, batchSize, slots = 12, 36, 4

// span returns its id.
func (l *loop) span(process string, trace, parent uint64, name string, from, to float64, a attrs) uint64 {
	at := func(seconds float64) time.Duration { return time.Duration(seconds * 1e9) }
	l.ids++
	l.spans[process] = append(l.spans[process], recordtest.Span{Trace: cmp.Or(trace, l.ids), ID: l.ids, Parent: parent, Name: name,
		Start: at(from), End: at(to), Attributes: a})
	return l.ids
}

// rollOut returns when a batch has ended. The servers take its requests in turn, and queue what their slots cannot hold.
func (l *loop) rollOut(step int, from float64) (end float64) {
	var free [3][slots]float64
	for n := range batchSize {
		server, tokens, pace := n%3, 90+l.rng.IntN(20), 0.01*(1+0.02*l.rng.Float64())
		if l.lopsided && n%4 > 0 {
			server = 0
		}
		if n == batchSize-1 {
			tokens = cmp.Or(l.tail, tokens)
		}
		if server == 2 {
			pace *= cmp.Or(l.slowReplica, 1)
		}
		slot := &free[server][slices.Index(free[server][:], slices.Min(free[server][:]))]
		begun := max(*slot, from)
		*slot = begun + float64(tokens)*pace
		judged := *slot + 0.1
		if l.judge != nil {
			judged = *slot + l.judge(step, n)
		}
		trace := l.ids + 1
		root := l.span("agents", trace, 0, "rollout", from, judged,
			attrs{"steplens.rollout.id": fmt.Sprint(step, "-", n), "steplens.rollout.step": step, "steplens.rollout.status": "completed"})
		call := l.span("agents", trace, root, "generate", from, *slot, attrs{"steplens.rollout.stage": "generation", "gen_ai.usage.output_tokens": tokens})
		l.span("agents", trace, root, "judge", *slot, judged, attrs{"steplens.rollout.stage": "judge", "code.function.name": "run_tests"})
		l.span(fmt.Sprint("server-", server), trace, call, "llm_request", from, *slot, attrs{
			"gen_ai.request.id": int(trace), "gen_ai.usage.prompt_tokens": 100, "gen_ai.usage.completion_tokens": tokens,
			"gen_ai.latency.time_in_queue": begun - from, "gen_ai.latency.time_to_first_token": begun - from + pace, "gen_ai.latency.e2e": *slot - from,
		})
		end = max(end, judged)
	}
	if l.spare {
		l.span("agents", 0, 0, "rollout", from, end+1, attrs{"steplens.rollout.id": fmt.Sprint(step, "-spare"),
			"steplens.rollout.step": step, "steplens.rollout.status": "aborted"})
	}
	return end
}

func (l *loop) run(t *testing.T) *report.Run {
	t.Helper()
	l.spans, l.rng = map[string][]recordtest.Span{}, rand.New(rand.NewPCG(1, 1))
	train, sync, now := cmp.Or(l.train, 2), cmp.Or(l.sync, 0.1), 0.0
	ready := l.rollOut(0, 0)
	for step := range stepCount {
		began := max(now, ready)
		end := began + train + sync
		for _, rank := range []string{"rank-0", "rank-1"} {
			trace := l.ids + 1
			root := l.span(rank, trace, 0, "step", now, end, attrs{"dl.iteration": step})
			if !l.unnamedWait {
				l.span(rank, trace, root, "waiting for rollouts", now, began, nil)
			}
			l.span(rank, trace, root, "forward", began, began+train/4, nil)
			l.span(rank, trace, root, "backward", began+train/4, began+train, nil)
			l.span(rank, trace, root, "weight_sync", began+train, end, nil)
		}
		l.waited, now = l.waited+began-now, end
		switch {
		case step+1 == stepCount:
		case l.ahead:
			ready = l.rollOut(step+1, began)
		default:
			ready = l.rollOut(step+1, end)
		}
	}
	l.seconds = now
	return build(t, l.requests())
}

func (l *loop) requests() (requests []record.Request) {
	for process, spans := range l.spans {
		service, number, _ := strings.Cut(process, "-")
		resource := attrs{"steplens.run.id": "loop", "service.name": service, "service.instance.id": process}
		if service == "rank" {
			resource["dl.rank"] = int(number[0] - '0')
			if l.noTrainer {
				continue
			}
			if l.ownGPUs {
				requests = append(requests, recordtest.Logs(resource,
					recordtest.Event{Name: "steplens.process.setup", Attributes: attrs{"steplens.generators": "separate"}}))
			}
		}
		requests = append(requests, recordtest.Spans(resource, spans...))
	}
	return requests
}

func build(t *testing.T, requests []record.Request) *report.Run {
	t.Helper()
	source := recordtest.Load(requests...)
	all, err := runs.All(t.Context(), source, dialect.Builtin())
	if err != nil || len(all) != 1 {
		t.Fatalf("%d runs, %v", len(all), err)
	}
	r, err := report.Build(t.Context(), source, all[0], report.Options{Dialect: dialect.Builtin()})
	if err != nil {
		t.Fatal(err)
	}
	sum := 0.0
	for _, seconds := range r.Budget.Parts {
		sum += seconds
	}
	wantNear(t, "the sum of the budget's parts", sum, r.Budget.Seconds, 0.001)
	return r
}

// only returns the one finding that a report must have.
func only(t *testing.T, r *report.Run, kind finding.Kind, cause string) finding.Finding {
	t.Helper()
	if len(r.Findings) != 1 || r.Findings[0].Kind != kind || r.Findings[0].Cause != cause {
		t.Fatalf("want only %s %s, got %+v", kind, cause, r.Findings)
	}
	return r.Findings[0]
}

func wantNone(t *testing.T, r *report.Run) {
	t.Helper()
	if len(r.Findings) > 0 {
		t.Errorf("false findings: %+v", r.Findings)
	}
}

func wantNear(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if !(math.Abs(got-want) <= share*want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}
