package rolloutsim

import (
	"time"

	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
)

// The stages of a Table.
const (
	rootStage = iota
	generationStage
	judgerStage
)

var (
	completed = &rollouts.Labels{State: rollouts.Completed, Status: "completed"}
	running   = &rollouts.Labels{State: rollouts.Running, Status: "running"}
	failed    = &rollouts.Labels{State: rollouts.Failed, Status: "failed", Error: "no answer after 30 s", ErrorStage: judgerName}
)

// Table returns a simulation's rollouts without going through spans, which for a month would take minutes. It is for rollouts of one turn.
func Table(c Config) *rollouts.Table {
	s := newSimulation(c)
	t := &rollouts.Table{Rooted: true, Workers: make([]rollouts.Worker, 1), Stages: []rollouts.Stage{
		rootStage:       {Name: rootName, Role: rollouts.Root, Seconds: &stats.Dist{}},
		generationStage: {Name: generationName, Role: rollouts.Generation, Seconds: &stats.Dist{}},
		judgerStage:     {Name: judgerName, Role: rollouts.Judging, Seconds: &stats.Dist{}},
	}}
	// first is the index in t.Workers of worker 0, which moves on when the workers restart.
	first, lastStep := int32(0), 0
	s.run(func(r *rollout) {
		if r.step > lastStep {
			lastStep = r.step
			if first == 0 || t.Workers[first].Name != s.WorkerAt(0, r.step) {
				first = int32(len(t.Workers))
				for i := range s.Workers {
					t.Workers = append(t.Workers, rollouts.Worker{Name: s.WorkerAt(i, r.step)})
				}
			}
		}
		add(t, attemptOf(r, first+int32(r.worker)))
	}, func() bool { return false })
	return t
}

func attemptOf(r *rollout, worker int32) *rollouts.Attempt {
	at := func(seconds float64) int64 { return recordtest.Epoch.UnixNano() + int64(seconds*1e9) }
	visit := func(stage uint16, seconds float64) rollouts.Visit {
		return rollouts.Visit{Stage: stage, Generating: stage == generationStage, Spans: 1, Self: float32(seconds), Critical: float32(seconds)}
	}
	call := r.turns[0]
	a := &rollouts.Attempt{
		ID: rollouts.Key(r.id), Group: rollouts.NoKey, Start: at(r.start), End: at(r.end), Labels: completed,
		Step: int32(r.step), ModelStep: unknown.Int, InputTokens: int32(call.prompt), OutputTokens: int32(call.answer), Reward: float32(r.reward),
		Visits: []rollouts.Visit{visit(rootStage, 4*hop), visit(generationStage, call.end-call.arrival), visit(judgerStage, r.end-call.end-2*hop)},
		Calls: []rollouts.Call{{
			Worker: worker, Offset: 2 * hop, Seconds: float32(call.end - call.arrival), Input: int32(call.prompt), Output: int32(call.answer),
		}},
	}
	if r.sticks {
		return beforeJudging(a)
	}
	if r.raises {
		a.Labels = failed
	}
	return a
}

// beforeJudging returns an attempt as it is known when only its generation has ended.
func beforeJudging(a *rollouts.Attempt) *rollouts.Attempt {
	open := *a
	open.Labels = running
	open.Reward = unknown.Float32
	open.Visits = a.Visits[generationStage:judgerStage]
	open.End = a.Start + int64(float64(a.Calls[0].Offset+a.Calls[0].Seconds)*1e9)
	return &open
}

func add(t *rollouts.Table, a *rollouts.Attempt) {
	t.Attempts = append(t.Attempts, a)
	t.End = max(t.End, a.End)
	if a.State != rollouts.Running {
		t.Longest = max(t.Longest, a.End-a.Start)
	}
}

// Cut returns a table as it was at some time of its run: without the spans that had not ended.
func Cut(t *rollouts.Table, at time.Duration) *rollouts.Table {
	end := recordtest.Epoch.Add(at).UnixNano()
	cut := &rollouts.Table{Rooted: t.Rooted, Workers: t.Workers, Stages: t.Stages}
	for _, a := range t.Attempts {
		if a.End > end && a.State != rollouts.Running && a.Start < end {
			a = beforeJudging(a)
		}
		if a.End <= end {
			add(cut, a)
		}
	}
	return cut
}
