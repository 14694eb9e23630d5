package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// stop is where a rank's telemetry ends.
type stop struct {
	*steps.Worker
	// silence is the seconds for which it stayed alive after the last span that is known to have begun or ended.
	silence float64
	// step is the step that it did not finish, and done counts the spans that it finished within that step.
	step int64
	done int
	// phase is its innermost open span if it reported that, else the span that was due to end next.
	phase string
	role  dialect.Role
	stack string
	// waits says that the phase is one in which ranks wait for each other.
	waits   bool
	culprit bool
}

// findStop works out where a worker stopped. Offset is added to its step numbers.
func (j *job) findStop(w *steps.Worker, offset int64) *stop {
	s := &stop{Worker: w, step: unknown.Int}
	if n := len(w.Steps); n > 0 {
		s.step = w.Steps[n-1].Number + offset + 1
	}
	due := s.countDone()
	active := w.Last
	for _, o := range w.Tail.Open {
		if o.Role != dialect.RoleJob {
			s.phase = o.Name
			s.role = o.Role
			active = max(active, o.Start)
		}
		s.stack = cmp.Or(o.Stack, s.stack)
		if o.Step != unknown.Int && !w.Counted && !o.Role.Interrupts() {
			s.step = o.Step
		}
	}
	if active == 0 && len(w.Tail.Open) > 0 {
		active = w.Tail.Open[0].Start
	}
	s.silence = steps.Seconds(w.Tail.Heard - active)

	lasts := true
	if !s.reported() && due != nil && !s.within(dialect.RoleCheckpoint) && !s.within(dialect.RoleEvaluate) {
		s.phase, s.role = due.Name, due.Role
		// A wait that usually returns at once, such as a first stage's receive, is not where a rank waits. A rank that has not
		// finished it has not reached it.
		lasts = j.grid == nil || float64(due.Seconds) > j.grid.step/1000
	}
	// Between its passes, a pipeline's stage waits for its neighbours.
	betweenPasses := s.role == dialect.RolePasses && w.Place.Stages > 1 &&
		slices.ContainsFunc(w.Columns, func(c steps.Column) bool { return c.HoldsPasses })
	s.waits = s.role.Waits() && lasts || betweenPasses
	s.useFate()
	return s
}

// countDone matches the spans since the last step with those of that step, and returns the one that was due next.
func (s *stop) countDone() (due *steps.Finished) {
	since := map[string]int{}
	for _, f := range s.Tail.Since {
		since[f.Name]++
		if f.Role.Interrupts() {
			s.done++
		}
	}
	next := 0
	for i, f := range s.Tail.Before {
		if since[f.Name] > 0 {
			since[f.Name]--
			s.done++
			next = i + 1
		}
	}
	if next < len(s.Tail.Before) {
		return &s.Tail.Before[next]
	}
	return nil
}

// reported reports whether the rank has named an open span, other than the one around the whole job.
func (s *stop) reported() bool {
	return slices.ContainsFunc(s.Tail.Open, func(o steps.Open) bool { return o.Role != dialect.RoleJob })
}

// unfinished reports whether the rank has more to do, and is not just still alive after its last step.
func (s *stop) unfinished() bool {
	if s.reported() || s.Tail.OpenSpans > 0 {
		return true
	}
	return s.Tail.OpenSpans == unknown.Int && s.midway()
}

// midway reports whether the rank is known to have begun a step, or a save or evaluation, that it did not finish.
func (s *stop) midway() bool {
	return s.reported() || s.within(dialect.RoleCheckpoint) && s.Tail.OpenSpans > 1 ||
		slices.ContainsFunc(s.Tail.Since, func(f steps.Finished) bool {
			return f.Role.IsPass() || f.Role.Waits() || f.Role == dialect.RoleData || f.Role == dialect.RolePasses
		})
}

// within reports whether the rank is in a span of that role. Without a report,
// a save's last finished part suggests that the save itself has not ended.
func (s *stop) within(role dialect.Role) bool {
	if s.reported() {
		return slices.ContainsFunc(s.Tail.Open, func(o steps.Open) bool { return o.Role == role })
	}
	n := len(s.Tail.Since)
	return n > 0 && s.Tail.Since[n-1].Role == role && role.Interrupts()
}

func (s *stop) where() string {
	step := ""
	if s.step != unknown.Int {
		step = fmt.Sprintf(" of step %d", s.step)
	}
	switch n := len(s.Tail.Since); {
	case s.knownPlace(step) != "":
		return s.knownPlace(step)
	case s.reported() && s.role == dialect.RoleStep:
		return "in no phase" + step
	case s.reported():
		return "in " + s.phase + step
	case s.silence < minHangSeconds:
		return "no sign of life since the job stopped"
	case s.phase != "":
		return "never finished " + s.phase + step
	case n > 0:
		return "stopped after " + s.Tail.Since[n-1].Name
	}
	return "stopped before any span" + step
}

func (s *stop) passes(role dialect.Role) (count int) {
	for _, f := range s.Tail.Since {
		if f.Role == role {
			count++
		}
	}
	return count
}

// findCulprits returns the ranks that the rest wait for, or none if all look alike. Each test narrows the candidates, unless it
// would leave none. Suspects are the ranks that their last collectives point to.
func findCulprits(stops []*stop, suspects []int) []*stop {
	if len(stops) == 1 {
		if stops[0].waits || stops[0].WorldSize > 1 && !stops[0].reported() {
			return nil
		}
		return stops
	}
	field := stops
	narrow := func(keep func(*stop) bool) {
		if kept := slices.DeleteFunc(slices.Clone(field), func(s *stop) bool { return !keep(s) }); len(kept) > 0 {
			field = kept
		}
	}
	isSuspect := func(s *stop) bool { return slices.Contains(suspects, s.Rank) }
	// Records of collectives also show waits that have no span, so they go first. Mere counts do not show who is still within a
	// collective, so they come after the spans.
	if slices.ContainsFunc(stops, (*stop).hasRecord) {
		narrow(isSuspect)
	}
	narrow(func(s *stop) bool { return !gaveUp(s.Tail.Fate) && (!s.reported() || !s.waits) })
	narrow(isSuspect)
	// If all ranks report the same line, none stands out, even if some sent more spans than others.
	if len(field) == len(stops) && stalledAlike(stops) {
		return nil
	}
	narrow(behindPeers(stops))
	narrow(func(s *stop) bool { return !s.waits })
	narrow(hasInput(stops))
	first := slices.MinFunc(field, func(a, b *stop) int { return cmp.Compare(a.step, b.step) }).step
	narrow(func(s *stop) bool { return s.step == first })
	// A rank that died sends nothing, while those that wait for it live on.
	narrow(func(s *stop) bool { return s.stall() == nil && s.silence < minHangSeconds })
	// A phase that follows the passes may be waiting for another rank's pass.
	narrow(func(s *stop) bool { return s.role.IsPass() || s.role == dialect.RoleData })
	if len(field) == len(stops) {
		field = oddOnesOut(stops)
	} else if 2*len(field) > len(stops) && !slices.ContainsFunc(field, func(s *stop) bool { return !s.waits }) {
		return nil
	}
	return field
}

// behindPeers returns a test for ranks that finished less than the furthest rank of their stage.
func behindPeers(stops []*stop) func(*stop) bool {
	compare := func(a, b *stop) int { return cmp.Or(cmp.Compare(a.step, b.step), cmp.Compare(a.done, b.done)) }
	furthest := map[int]*stop{}
	for _, s := range stops {
		if best := furthest[s.Place.Stage]; best == nil || compare(s, best) > 0 {
			furthest[s.Place.Stage] = s
		}
	}
	return func(s *stop) bool { return compare(s, furthest[s.Place.Stage]) < 0 }
}

// hasInput returns a test for pipeline stages whose next pass has its input from a neighbour. The other stages wait in an
// exchange, which may have no span.
func hasInput(stops []*stop) func(*stop) bool {
	at := map[[2]int]*stop{}
	for _, s := range stops {
		at[[2]int{s.Place.Pipeline, s.Place.Stage}] = s
	}
	return func(s *stop) bool {
		from := s.Place.Stage - 1
		if s.role == dialect.RoleBackward {
			from = s.Place.Stage + 1
		}
		source := at[[2]int{s.Place.Pipeline, from}]
		if !s.role.IsPass() || s.reported() || source == nil || s.Place.Stage == unknown.Int {
			return true
		}
		return cmp.Or(cmp.Compare(source.step, s.step), cmp.Compare(source.passes(s.role), s.passes(s.role))) > 0
	}
}

// oddOnesOut chooses among ranks that all finished the same spans. It returns those with fewer open spans, as a rank has that is
// stuck just before a collective. Failing that, it returns a minority that is at another line.
func oddOnesOut(stops []*stop) []*stop {
	if slices.ContainsFunc(stops, func(s *stop) bool { return s.Place.Stage != stops[0].Place.Stage }) {
		return nil
	}
	deepest := slices.MaxFunc(stops, func(a, b *stop) int { return cmp.Compare(a.Tail.OpenSpans, b.Tail.OpenSpans) })
	odd := slices.DeleteFunc(slices.Clone(stops), func(s *stop) bool {
		return s.Tail.OpenSpans == unknown.Int || s.Tail.OpenSpans == deepest.Tail.OpenSpans
	})
	if len(odd) > 0 && (2*len(odd) <= len(stops) && deepest.waits || 2*len(odd) < len(stops)) {
		for _, s := range odd {
			if !s.reported() {
				s.phase = "" // It never began the span that was due.
			}
		}
		return odd
	}
	counts := map[string]int{}
	for _, s := range stops {
		counts[s.phase+"\n"+s.stack]++
	}
	odd = slices.DeleteFunc(slices.Clone(stops), func(s *stop) bool { return 2*counts[s.phase+"\n"+s.stack] > len(stops) })
	if len(odd) == len(stops) {
		return nil
	}
	return odd
}
