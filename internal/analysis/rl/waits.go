package rl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/calls"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/interval"
)

// A trainer that waits for rollouts may be in a span that is named for the wait, in its own code, or in a collective while one
// rank collects the rollouts. As much of that time as rollouts were running is moved to new columns, one for each part of a
// rollout.

// The indexes of waitColumns. The first four are the parts of a rollouts.Path.
const (
	generationColumn = iota
	toolsColumn
	rewardColumn
	otherColumn
	syncColumn
)

// waitColumns are the columns that FillWaits adds to a worker.
var waitColumns = [...]steps.Column{
	generationColumn: {Name: "rollouts' generation", Role: dialect.RoleGeneration},
	toolsColumn:      {Name: "rollouts' tools", Role: dialect.RoleTool},
	rewardColumn:     {Name: "rollouts' reward", Role: dialect.RoleReward},
	otherColumn:      {Name: "rollouts, between their spans", Role: dialect.RoleWaiting},
	syncColumn:       {Name: "actors' weight sync", Role: dialect.RoleWeightSync},
}

// columnSeconds has a number of seconds for each of waitColumns.
type columnSeconds [len(waitColumns)]float64

func (s *columnSeconds) sum() (seconds float64) {
	for _, part := range s {
		seconds += part
	}
	return seconds
}

// otherWork is the work of other threads and processes that one trainer may have waited for.
type otherWork struct {
	timeline *rollouts.Timeline
	// layers has an entry for each role of the actors that the driver waited for.
	layers []layer
}

type layer struct {
	// column is an index of waitColumns.
	column int
	// covered is the waits for this role, together with the time of the rollouts and of the earlier layers.
	covered interval.Set
}

// otherWorkOf returns the work beside the trainer of that service. The driver's waits for the trainer's own methods are no part
// of it.
func (r *Run) otherWorkOf(service string) *otherWork {
	o := &otherWork{timeline: r.timeline}
	var covered interval.Set
	if r.timeline != nil {
		covered = r.timeline.Running
	}
	for column, c := range waitColumns {
		var waits []interval.Interval
		for _, m := range r.Marks {
			if m.Remote && m.Role == c.Role && c.Role != dialect.RoleWaiting && !strings.HasPrefix(m.Name, service+".") {
				waits = append(waits, m.Spans...)
			}
		}
		if len(waits) > 0 {
			covered = interval.Union(append(waits, covered...))
			o.layers = append(o.layers, layer{column, covered})
		}
	}
	return o
}

// between splits the time between two instants in which any other work ran.
func (o *otherWork) between(from, to int64) (s columnSeconds) {
	if o.timeline != nil {
		p := o.timeline.Path(from, to)
		s = columnSeconds{p.Generation, p.Tools, p.Reward, p.Other}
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

// isWait reports whether a column is known to be a wait for rollouts.
func isWait(c *steps.Column) bool {
	return c.Role == dialect.RoleGeneration || c.Role == dialect.RoleWaiting
}

// mayHideWait reports whether a column may hold a wait for rollouts that no span names.
func mayHideWait(c *steps.Column) bool {
	return c.Role == dialect.RoleStep || c.Role == dialect.RoleWork || c.Role == dialect.RoleCode || c.Role.Waits()
}

// FillWaits moves the time in which each trainer waited for rollouts to columns of its own. Call it before the table is
// analysed. The table may be nil.
func (r *Run) FillWaits(t *steps.Table) {
	if r.Rollouts != nil && !r.Rollouts.Independent {
		r.timeline = rollouts.NewTimeline(r.Rollouts)
	}
	if t == nil {
		return
	}
	byService := map[string]*otherWork{}
	for _, w := range t.Workers {
		if len(w.Steps) == 0 || generatesItself(w) {
			continue
		}
		o := byService[w.Service]
		if o == nil {
			o = r.otherWorkOf(w.Service)
			byService[w.Service] = o
			r.asynchronous = r.asynchronous || o.overlapsTraining(w)
		}
		if len(o.layers) > 0 || o.timeline != nil && len(o.timeline.Running) > 0 {
			r.fill(w, o)
		}
	}
}

// busyRoles are the roles, besides the forward and backward passes, that are never a wait for rollouts.
var busyRoles = []dialect.Role{dialect.RolePasses, dialect.RoleOptimizer, dialect.RoleUpdate, dialect.RoleWeightSync}

// overlapsTraining reports whether rollouts ran while a worker trained or synced weights, for over a quarter of the time in
// which they could have. Only the columns' lengths are known, so a step's overlap is the time by which the rollouts outlasted
// the worker's other time.
func (o *otherWork) overlapsTraining(w *steps.Worker) bool {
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
		possible += min(passes, running)
		overlapped += max(running-(steps.Seconds(to-from)-passes), 0)
	}
	return overlapped > possible/4
}

// fill moves one worker's waits, step by step, from the columns that hold them to waitColumns.
func (r *Run) fill(w *steps.Worker, o *otherWork) {
	added := waitColumns
	for i := range added {
		added[i].Elsewhere = true
		added[i].Calls = 1
		added[i].Seconds = make([]float32, len(w.Steps))
	}
	var sources []*steps.Column
	for i := range w.Columns {
		if c := &w.Columns[i]; isWait(c) || mayHideWait(c) {
			sources = append(sources, c)
		}
	}
	blocked := blockedShares(w)
	moved := map[*steps.Column]float64{}
	for row := range w.Steps {
		parts := o.between(w.Steps[row].Start, w.CycleEnd(row))
		covered := parts.sum()
		// What is known to be a wait goes first, and then the longest.
		slices.SortStableFunc(sources, func(a, b *steps.Column) int {
			switch {
			case isWait(a) == isWait(b):
				return cmp.Compare(b.Seconds[row], a.Seconds[row])
			case isWait(a):
				return -1
			}
			return 1
		})
		left := covered
		for _, c := range sources {
			waited := float64(c.Seconds[row])
			// Beside an asynchronous trainer rollouts always run, so only its stack tells a wait from its own work.
			if r.asynchronous && !isWait(c) {
				waited *= blocked[samples.PhaseOf(c.Name, c.Role)]
			}
			waited = min(waited, left)
			c.Seconds[row] -= float32(waited)
			left -= waited
			moved[c] += waited
		}
		waited := covered - left
		// An asynchronous trainer waits at the start of a step, and rollouts go on after that. So only the start says what it
		// waited for.
		if r.asynchronous && waited > 0 {
			if early := o.between(w.Steps[row].Start, w.Steps[row].Start+int64(waited*1e9)+calls.Tolerance); early.sum() > 0 {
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
	if moved[main] > 0 && !isWait(main) {
		relabelSamples(w, main, moved[main])
	}
	ends := main.Ends
	for _, c := range added {
		c.Ends = ends
		if slices.Max(c.Seconds) > 0 {
			w.Columns = append(w.Columns, c)
		}
	}
}

// blockedShares returns, by phase, the share of a worker's samples at which it waited for another thread or process.
func blockedShares(w *steps.Worker) map[string]float64 {
	blocked := map[string]float64{}
	all := map[string]float64{}
	for _, window := range w.Samples {
		for _, t := range window.Tallies {
			all[t.Phase] += float64(t.Seconds)
			if t.Blocked && t.Seconds > 0 {
				blocked[t.Phase] += float64(t.Seconds)
			}
		}
	}
	for phase := range blocked {
		blocked[phase] /= all[phase]
	}
	return blocked
}

// relabelSamples gives the stack samples of a worker's waits to the column of generation. Left with the column that the waits
// were moved from, their lines would be blamed for the rest of its time. If the worker's own thread ran the rollouts, their
// lines cannot be told from its own, so all of the column's samples move.
func relabelSamples(w *steps.Worker, from *steps.Column, moved float64) {
	phase := samples.PhaseOf(from.Name, from.Role)
	left := 0.0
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
				relabelled[t.Site].Phase = waitColumns[generationColumn].Name
			}
			tallies[at].Site = relabelled[t.Site]
		}
		w.Samples[i].Tallies = tallies
	}
}
