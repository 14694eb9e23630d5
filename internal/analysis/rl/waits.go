package rl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/interval"
)

// A trainer that waits for rollouts is in a span that says so, or in its own code, or in a collective while one rank
// collects them. As much of that time as rollouts were running is moved to columns of their parts.

// The columns that FillWaits adds. The first four are those of a rollouts.Path.
var elsewhere = [...]steps.Column{
	{Name: "rollouts' generation", Role: dialect.RoleGeneration},
	{Name: "rollouts' tools", Role: dialect.RoleTool},
	{Name: "rollouts' reward", Role: dialect.RoleReward},
	{Name: "rollouts, between their spans", Role: dialect.RoleWaiting},
	{Name: "actors' weight sync", Role: dialect.RoleWeightSync},
}

// shares are seconds for each of those columns.
type shares [len(elsewhere)]float64

func (s *shares) sum() (seconds float64) {
	for _, part := range s {
		seconds += part
	}
	return seconds
}

// outside is what other threads and processes did, as one trainer sees it.
type outside struct {
	timeline *rollouts.Timeline
	// layers each add the waits for one kind of actor to the time that the rollouts and the earlier layers cover.
	layers []layer
}

type layer struct {
	column  int
	covered interval.Set
}

// outsideOf leaves out the waits for the trainer's own methods.
func (r *Run) outsideOf(service string) *outside {
	o := &outside{timeline: r.timeline}
	var covered interval.Set
	if r.timeline != nil {
		covered = r.timeline.Running
	}
	for column, c := range elsewhere {
		var waits []interval.Interval
		for _, calls := range r.Marks {
			if calls.Remote && calls.Role == c.Role && c.Role != dialect.RoleWaiting && !strings.HasPrefix(calls.Name, service+".") {
				waits = append(waits, calls.Spans...)
			}
		}
		if len(waits) > 0 {
			covered = interval.Union(append(waits, covered...))
			o.layers = append(o.layers, layer{column, covered})
		}
	}
	return o
}

func (o *outside) between(from, to int64) (s shares) {
	if o.timeline != nil {
		p := o.timeline.Path(from, to)
		s = shares{p.Generation, p.Tools, p.Reward, p.Other}
	}
	for _, l := range o.layers {
		s[l.column] += max(l.covered.Within(from, to)-s.sum(), 0)
	}
	return s
}

// hasSeparateGenerators reports whether a worker's framework says that other GPUs generate for it.
func hasSeparateGenerators(w *steps.Worker) bool { return w.Setup != nil && w.Setup.SeparateGenerators }

// generatesItself reports whether a worker's own passes make the rollouts.
func generatesItself(w *steps.Worker) bool {
	return w.Signals[steps.SignalGenerated] != nil && !hasSeparateGenerators(w)
}

// says reports whether a column is known to be a wait, and may whether it can hide one.
func says(c *steps.Column) bool {
	return c.Role == dialect.RoleGeneration || c.Role == dialect.RoleWaiting
}

func may(c *steps.Column) bool {
	return c.Role == dialect.RoleStep || c.Role == dialect.RoleWork || c.Role == dialect.RoleCode || c.Role.Waits()
}

// FillWaits rewrites the columns of a table, which may be nil, before it is analysed.
func (r *Run) FillWaits(t *steps.Table) {
	if r.Rollouts != nil && !r.Rollouts.Independent {
		r.timeline = rollouts.NewTimeline(r.Rollouts)
	}
	if t == nil {
		return
	}
	outsides := map[string]*outside{}
	for _, w := range t.Workers {
		if len(w.Steps) == 0 || generatesItself(w) {
			continue
		}
		o := outsides[w.Service]
		if o == nil {
			o = r.outsideOf(w.Service)
			outsides[w.Service], r.asynchronous = o, r.asynchronous || o.overlapsTraining(w)
		}
		if len(o.layers) > 0 || o.timeline != nil && len(o.timeline.Running) > 0 {
			r.fill(w, o)
		}
	}
}

// busyRoles, like the passes, are never a wait for rollouts.
var busyRoles = []dialect.Role{dialect.RolePasses, dialect.RoleOptimizer, dialect.RoleUpdate, dialect.RoleWeightSync}

// overlapsTraining reports whether rollouts ran during a worker's passes and weight sync, for a quarter of the time that they could have.
// They did for as long as they outlasted all its other time.
func (o *outside) overlapsTraining(w *steps.Worker) bool {
	var possible, overlapped float64
	for row := 0; row < len(w.Steps) && o.timeline != nil; row++ {
		passes := 0.0
		for i := range w.Columns {
			if c := &w.Columns[i]; c.Role.IsPass() || slices.Contains(busyRoles, c.Role) {
				passes += float64(c.Seconds[row])
			}
		}
		from, to := w.Steps[row].Start, w.CycleEnd(row)
		running := o.timeline.Wanted.Within(from, to)
		possible, overlapped = possible+min(passes, running), overlapped+max(running-(steps.Seconds(to-from)-passes), 0)
	}
	return overlapped > possible/4
}

// slack is for the rounding of a wait, which ends when a rollout does.
const slack = 1_000_000

func (r *Run) fill(w *steps.Worker, o *outside) {
	added := elsewhere
	for i := range added {
		added[i].Elsewhere, added[i].Calls, added[i].Seconds = true, 1, make([]float32, len(w.Steps))
	}
	var sources []*steps.Column
	for i := range w.Columns {
		if c := &w.Columns[i]; says(c) || may(c) {
			sources = append(sources, c)
		}
	}
	blocked, moved := blockedShares(w), map[*steps.Column]float64{}
	for row := range w.Steps {
		parts := o.between(w.Steps[row].Start, w.CycleEnd(row))
		covered := parts.sum()
		// What is known to be a wait goes first, and then the longest.
		slices.SortStableFunc(sources, func(a, b *steps.Column) int {
			return cmp.Or(compareBools(says(b), says(a)), cmp.Compare(b.Seconds[row], a.Seconds[row]))
		})
		left := covered
		for _, c := range sources {
			waited := float64(c.Seconds[row])
			// Beside an asynchronous trainer rollouts always run, so only its stack tells a wait from its own work.
			if r.asynchronous && !says(c) {
				waited *= blocked[samples.PhaseOf(c.Name, c.Role)]
			}
			waited = min(waited, left)
			c.Seconds[row], left, moved[c] = c.Seconds[row]-float32(waited), left-waited, moved[c]+waited
		}
		waited := covered - left
		// Rollouts go on after an asynchronous trainer has its batch, for which it waits as a step begins.
		if r.asynchronous && waited > 0 {
			if early := o.between(w.Steps[row].Start, w.Steps[row].Start+int64(waited*1e9)+slack); early.sum() > 0 {
				parts = early
			}
		}
		for i := 0; waited > 0 && i < len(added); i++ {
			added[i].Seconds[row] = float32(parts[i] / parts.sum() * waited)
		}
	}
	if len(sources) == 0 {
		return
	}
	main := slices.MaxFunc(sources, func(a, b *steps.Column) int { return cmp.Compare(moved[a], moved[b]) })
	if moved[main] > 0 && !says(main) {
		relabelSamples(w, main, moved[main])
	}
	ends := main.Ends
	for _, c := range added {
		if c.Ends = ends; slices.Max(c.Seconds) > 0 {
			w.Columns = append(w.Columns, c)
		}
	}
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// blockedShares returns, by phase, the share of a worker's samples at which it waited for another thread or process.
func blockedShares(w *steps.Worker) map[string]float64 {
	blocked, all := map[string]float64{}, map[string]float64{}
	for _, window := range w.Samples {
		for _, t := range window.Tallies {
			if all[t.Phase] += float64(t.Seconds); t.Blocked && t.Seconds > 0 {
				blocked[t.Phase] += float64(t.Seconds)
			}
		}
	}
	for phase := range blocked {
		blocked[phase] /= all[phase]
	}
	return blocked
}

// relabelSamples takes the lines at which a worker waited out of the column that its waits were moved from,
// or they would be blamed for what is left of it. If its own thread ran the rollouts, no line can be told from theirs.
func relabelSamples(w *steps.Worker, from *steps.Column, moved float64) {
	phase, left := samples.PhaseOf(from.Name, from.Role), 0.0
	for _, seconds := range from.Seconds {
		left += float64(seconds)
	}
	unblocked := (1 - blockedShares(w)[phase]) * (left + moved)
	ranRollouts := unblocked > left+moved/2
	relabelled := map[*samples.Site]*samples.Site{}
	w.Samples = slices.Clone(w.Samples)
	for i := range w.Samples {
		tallies := slices.Clone(w.Samples[i].Tallies)
		for at, t := range tallies {
			if t.Phase != phase || !t.Blocked && !ranRollouts {
				continue
			}
			if relabelled[t.Site] == nil {
				relabelled[t.Site] = new(*t.Site)
				relabelled[t.Site].Phase = elsewhere[0].Name
			}
			tallies[at].Site = relabelled[t.Site]
		}
		w.Samples[i].Tallies = tallies
	}
}
