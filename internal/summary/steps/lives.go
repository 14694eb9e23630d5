package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
)

// arrange sets aside the unfinished of some sorted spans, and leaves one step at a time.
func (n *names) arrange(spans []span) (finished, unfinished []span, overlapping int64) {
	for i := range spans {
		if spans[i].is(truncated) {
			unfinished = append(unfinished, spans[i])
		}
	}
	if unfinished != nil {
		spans = slices.DeleteFunc(spans, func(s span) bool { return s.is(truncated) })
	}
	finished, overlapping, nested := dropNestedSteps(spans)
	if nested {
		n.sort(finished) // A step that became a phase no longer comes first among equals.
	}
	return finished, unfinished, overlapping
}

// truncateFailure treats a last step that ended in an error as unfinished,
// along with the spans around it, and those in which it spent most of its time and ended.
func truncateFailure(spans []span) {
	last := lastStep(spans)
	if last < 0 || !spans[last].is(failed) {
		return
	}
	step := spans[last]
	length := step.end - step.start
	for i := 0; i < len(spans) && spans[i].start <= step.end; i++ {
		if s := &spans[i]; s.start <= step.start+length/2 && s.end >= step.end-length/100 {
			s.flags |= truncated
		}
	}
}

// dropNestedSteps leaves one step at a time. Within a step, a step of another
// name is one of its phases; one of the same name is from another rank or thread.
func dropNestedSteps(spans []span) (_ []span, overlapping int64, nested bool) {
	var outer span
	kept := 0
	for i := range spans {
		if s := &spans[i]; s.role == dialect.RoleStep {
			switch overlap := min(outer.end, s.end) - s.start; {
			case overlap <= (s.end-s.start)/2:
				outer = *s
			case s.id != outer.id:
				s.role, nested = dialect.RoleWork, true
				if outer.number == noNumber && s.number != noNumber {
					spans[lastStep(spans[:kept])].number, outer.number = s.number, s.number
				}
			default:
				overlapping++
				continue
			}
		}
		if kept != i {
			spans[kept] = spans[i]
		}
		kept++
	}
	return spans[:kept], overlapping, nested
}

// lastStep returns the index of the last step, or -1.
func lastStep(spans []span) int {
	for i, s := range slices.Backward(spans) {
		if s.role == dialect.RoleStep {
			return i
		}
	}
	return -1
}

// splitLives cuts one process's spans wherever it resumed from an earlier
// step, as also seems to happen when a restarted job does not name its
// processes. If the steps' numbers are missing, or begin again with each epoch,
// the steps are to be counted instead.
func splitLives(spans []span) (lives [][]span, counted bool) {
	var first, previous *span
	// quiet is the longest time since the last step in no span, and began is where it ended.
	var busyUntil, quiet int64
	from, began, loaded := 0, 0, false
	for i := range spans {
		s := &spans[i]
		if idle := s.start - busyUntil; previous != nil && idle > quiet {
			quiet, began = idle, i
		}
		if s.role != dialect.RoleJob {
			busyUntil = max(busyUntil, s.end)
		}
		if s.role == dialect.RoleStartup && !loaded {
			loaded, began, quiet = true, i, 1<<62
		}
		if s.role != dialect.RoleStep {
			continue
		}
		if s.number == noNumber {
			return [][]span{spans}, true
		}
		if previous != nil && s.number <= previous.number {
			rolledBack := s.number > first.number && s.number < previous.number
			// Starting a process takes seconds, and longer than a step.
			wentDown := quiet > max(1e9, 2*(previous.end-previous.start))
			if !rolledBack && !wentDown {
				return [][]span{spans}, true
			}
			if !wentDown {
				began = i
			}
			lives, from = append(lives, spans[from:began]), began
		}
		if first == nil {
			first = s
		}
		previous, quiet, loaded = s, 0, false
	}
	return append(lives, spans[from:]), false
}
