package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// Goodput splits a run's wall time, in seconds. The parts add up to Total.
type Goodput struct {
	Total float64 `json:"total_seconds"`
	// Share is Steps over Total, and unknown unless every step was traced.
	Share float64 `json:"share,omitempty"`
	// Steps is the steps whose work was kept.
	Steps      float64 `json:"step_seconds,omitempty"`
	Startup    float64 `json:"startup_seconds,omitempty"`
	Checkpoint float64 `json:"checkpoint_seconds,omitempty"`
	Evaluate   float64 `json:"evaluate_seconds,omitempty"`
	// Restart is the work that restarts lost, with their downtime and start-up.
	Restart float64 `json:"restart_seconds,omitempty"`
	// Other is the rest, such as steps that were not traced.
	Other float64 `json:"other_seconds,omitempty"`
}

// splitTime follows one rank, so that it needs one clock only.
func (j *job) splitTime() *Goodput {
	lives := j.witness()
	if len(lives) == 0 {
		return nil
	}
	g := &Goodput{}
	from := lives[0].First
	if first := lives[0].Steps; len(first) > 0 {
		from = first[0].Start
		for _, i := range lives[0].Interruptions {
			if i.Role != dialect.RoleStartup && i.Start < from {
				from = i.Start
			}
		}
		g.Startup = steps.Seconds(from - lives[0].First)
	}
	for n, w := range lives {
		kept, until := w.Steps, w.Last
		if n+1 < len(lives) {
			next := lives[n+1]
			if i := redoneFrom(w, next); i >= 0 {
				kept, until = w.Steps[:i], w.Steps[i].Start
			}
			resumed := next.First
			if len(next.Steps) > 0 {
				resumed = next.Steps[0].Start
			}
			if !j.inCycles() {
				g.Restart += max(0, steps.Seconds(resumed-until))
			}
			g.add(w, kept, from, until)
			from = resumed
		} else {
			g.add(w, kept, from, until)
		}
	}
	known := g.Steps + g.Startup + g.Checkpoint + g.Evaluate + g.Restart
	g.Total = max(known, steps.Seconds(lives[len(lives)-1].Last-lives[0].First))
	if g.Total == 0 {
		return nil
	}
	// Less than this is the rounding of the steps' lengths.
	if rest := g.Total - known; rest > 1e-6*g.Total {
		g.Other = rest
	}
	if !j.sampled {
		g.Share = g.Steps / g.Total
	}
	return g
}

func (g *Goodput) add(w *steps.Worker, kept []steps.Step, from, until int64) {
	for _, step := range kept {
		g.Steps += float64(step.Seconds)
	}
	parts := map[dialect.Role]*float64{dialect.RoleStartup: &g.Startup, dialect.RoleCheckpoint: &g.Checkpoint, dialect.RoleEvaluate: &g.Evaluate}
	for _, i := range w.Interruptions {
		if from <= i.Start && i.Start < until {
			*parts[i.Role] += steps.Seconds(i.End - i.Start)
		}
	}
}

// witness returns the lives of the rank that saw most of the run: the most
// steps, and then the most time in saves, since often one rank saves for all.
func (j *job) witness() []*steps.Worker {
	type view struct {
		lives       []*steps.Worker
		steps       int
		interrupted int64
	}
	var views []*view
	byRank := map[int]*view{}
	for _, w := range slices.Concat(j.attempts...) {
		if w.First == 0 {
			continue
		}
		v := byRank[w.Rank]
		if v == nil {
			v = &view{}
			byRank[w.Rank], views = v, append(views, v)
		}
		v.lives, v.steps = append(v.lives, w), v.steps+w.Earlier.Steps+len(w.Steps)
		for _, i := range w.Interruptions {
			if i.Role != dialect.RoleStartup {
				v.interrupted += i.End - i.Start
			}
		}
	}
	if len(views) == 0 {
		return nil
	}
	return slices.MaxFunc(views, func(a, b *view) int {
		return cmp.Or(cmp.Compare(a.steps, b.steps), cmp.Compare(a.interrupted, b.interrupted))
	}).lives
}
