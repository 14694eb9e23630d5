package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/unknown"
)

// separate splits sorted spans into finished and unfinished ones. It also makes sure that no two finished steps overlap, and
// counts the steps that it drops for that.
func (n *names) separate(spans []span) (finished, unfinished []span, overlapping int64) {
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

// truncateFailure marks a last step that ended in an error as unfinished. It does the same to the spans around that step, and to
// those that fill its second half.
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

// dropNestedSteps makes sure that no two steps overlap. A step of another name within a step becomes one of its phases. One of
// the same name is from another rank or thread, and is dropped.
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
				if outer.number == unknown.Int && s.number != unknown.Int {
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

// splitLives cuts one process's spans wherever it resumed from an earlier step. A restarted job whose processes cannot be told
// apart looks like that too. If the steps have no numbers, or those begin again with each epoch, it makes no cuts and says that
// the steps must be counted.
func splitLives(spans []span) (lives [][]span, counted bool) {
	var first, previous *span
	// quiet is the longest time in no span since the last step, and began is the index of the span that ended it. A span of
	// start-up counts as the longest of all.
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
		if s.number == unknown.Int {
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
			lives = append(lives, spans[from:began])
			from = began
		}
		if first == nil {
			first = s
		}
		previous, quiet, loaded = s, 0, false
	}
	return append(lives, spans[from:]), false
}
