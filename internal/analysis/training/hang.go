package training

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/waitgraph"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// These are in seconds.
const (
	// minHangSeconds is twice the interval at which spans are flushed. It is a
	// little under 10 s, after which open spans are first reported.
	minHangSeconds = 9
	// graceSeconds is allowed for what may rightly take long the first time: the first step,
	// compiling, a save, an evaluation. It is PyTorch's timeout for NCCL collectives.
	graceSeconds = 600
	// reportsDueSeconds is the silence by which all ranks that stalled together have reported it.
	reportsDueSeconds = 15
)

// standstill is a job that has stopped, which may be a hang.
type standstill struct {
	stops, culprits []*stop
	silence         float64
	// verdict is what the ranks' last collectives show.
	verdict waitgraph.Verdict
	// fullest is set if the culprits ran out of data. It is a rank whose loader had more batches.
	fullest *stop
}

// findHangs reports a job that stopped advancing, and the earlier starts of it that were ended for that.
func (j *job) findHangs() {
	j.hangs = map[int]finding.Finding{}
	superseded := false
	for i := len(j.attempts) - 1; i >= max(0, len(j.attempts)-maxCrashes) && !j.table.Filtered; i-- {
		isLast := i == len(j.attempts)-1
		if isLast || declaredHung(j.attempts[i]) {
			if f := j.findHang(i); f != nil && (isLast || !f.Ended.Before(j.table.Since)) {
				f.Ongoing = !superseded
				superseded = true
				if !isLast {
					f.CostSeconds = 0 // That time is the restart's.
				}
				j.hangs[i] = *f
				j.report(*f)
			}
		}
		superseded = superseded || slices.ContainsFunc(j.attempts[i], hasSteps)
	}
}

// findHang returns an attempt's hang, or nil. A span is exported when it ends, so a hang is silent, and so
// is a job that was killed. But a hung job's processes go on sending metrics, or reports of their open spans.
func (j *job) findHang(attempt int) *finding.Finding {
	var stops, silent []*stop
	offset := numberOffsets(j.attempts)[attempt]
	usual, timedOut := j.usualSilence(), 0
	declared := declaredHung(j.attempts[attempt])
	for _, w := range j.attempts[attempt] {
		if w.Tail.Advancing {
			return nil
		}
		if w.Tail.Heard == 0 {
			continue
		}
		s := j.findStop(w, offset)
		stops = append(stops, s)
		overdue := s.silence >= max(usual, s.allowedStall()) || declared && s.stall() != nil
		if overdue && s.unfinished() && !s.left() {
			silent = append(silent, s)
		} else if n := len(w.Steps); n > 0 && steps.Seconds(w.Steps[n-1].End-w.Steps[n-1].Start) >= usual {
			timedOut++ // Its collective gave up, and the error ended its spans.
		}
	}
	if len(silent) == 0 && declared {
		return findHangAfterTimeouts(stops)
	}
	if len(silent) == 0 || 2*(len(silent)+timedOut) < len(stops) && !slices.ContainsFunc(silent, (*stop).reported) {
		return nil
	}
	// If a rank got further than the silent ones could let it, only their telemetry stopped.
	furthest := func(stops []*stop) int64 {
		return slices.MaxFunc(stops, func(a, b *stop) int { return cmp.Compare(a.step, b.step) }).step
	}
	if furthest(stops) > furthest(silent)+1 {
		return nil
	}

	longest := slices.MaxFunc(silent, bySilence)
	h := newStandstill(stops, longest.silence)
	if !declared && j.mayGoOn(h) {
		return nil
	}
	return h.hang(longest)
}

// findHangAfterTimeouts covers ranks that all timed out before any had stalled for long. It returns a hang only if their last
// collectives show the cause.
func findHangAfterTimeouts(stops []*stop) *finding.Finding {
	if !slices.ContainsFunc(stops, (*stop).hasRecord) {
		return nil
	}
	longest := slices.MaxFunc(stops, bySilence)
	if h := newStandstill(stops, longest.silence); h.cause() == finding.CauseMismatch || h.cause() == finding.CauseOutOfData {
		return h.hang(longest)
	}
	return nil
}

func bySilence(a, b *stop) int { return cmp.Compare(a.silence, b.silence) }

// hang returns the finding, with the times of the rank that has been silent longest.
func (h *standstill) hang(longest *stop) *finding.Finding {
	f := h.describe()
	f.Ended = runs.Instant(longest.Tail.Heard)
	f.Began = f.Ended.Add(-time.Duration(h.silence * float64(time.Second)))
	return &f
}

func newStandstill(stops []*stop, silence float64) *standstill {
	h := &standstill{stops: stops, silence: silence, verdict: judgeWaits(stops)}
	switch short, fullest := findShortOfData(stops, h.verdict); {
	case len(short) > 0:
		h.culprits, h.fullest = short, fullest
	case len(h.verdict.Culprits) > 0, h.verdict.Reason == waitgraph.Mismatch:
		h.culprits = slices.DeleteFunc(slices.Clone(stops), func(s *stop) bool { return !slices.Contains(h.verdict.Culprits, s.Rank) })
	default:
		h.culprits = findCulprits(stops, h.verdict.Suspects)
	}
	for _, s := range h.culprits {
		s.culprit = true
	}
	return h
}

// mayGoOn reports whether the standstill is not yet a hang, because the job may still go on or is only idle. It then adds a hint.
func (j *job) mayGoOn(h *standstill) bool {
	silence := words.Seconds(h.silence)
	ended := all(h.stops, (*stop).ended)
	switch cause := h.cause(); {
	case all(h.stops, func(s *stop) bool { return s.left() || s.inOwnCode() && s.stall().LeftLoop }):
		if h.silence >= graceSeconds {
			j.hint("The job has been idle for %s, outside its training code. If it is not done, look at whatever gives it work.", silence)
		}
	case h.silence >= graceSeconds, cause == finding.CauseMismatch, cause == finding.CauseOutOfData:
		return false
	case h.awaitsReports():
	case len(h.culprits) > 0 && len(h.culprits) < len(h.stops) && all(h.culprits, (*stop).inOwnCode):
		j.notePause(h, ended)
	case j.slowActivity(h) == "":
		return false
	case ended && all(h.stops, func(s *stop) bool { return s.left() || s.inOwnCode() }):
		when, where := h.locate(&finding.Finding{})
		j.hint("The job was ended %s%s%s. No rank waited for another, so it may only have been idle.", silence, when, where)
	default:
		text := fmt.Sprintf("No span has ended for %s, but the job may only be %s.", silence, j.slowActivity(h))
		f := finding.Finding{}
		f.Ranks, f.Host = ranksOfStops(h.culprits)
		_, where := h.locate(&f)
		if len(f.Ranks) > 0 && len(h.culprits) < len(h.stops) && where != "" && !ended {
			text += fmt.Sprintf(" The others wait for %s%s.", words.LowerFirst(f.Who()), where)
			j.Pause = &finding.Pause{Step: h.culprits[0].step, Text: text}
		}
		j.hint("%s That counts as a hang after %s.", text, words.Seconds(graceSeconds))
	}
	return true
}

func all(stops []*stop, holds func(*stop) bool) bool {
	return !slices.ContainsFunc(stops, func(s *stop) bool { return !holds(s) })
}

// awaitsReports reports whether some ranks have only just said that they are stalled, and others are about to.
func (h *standstill) awaitsReports() bool {
	return h.silence < reportsDueSeconds && slices.ContainsFunc(h.stops, func(s *stop) bool { return s.stall() != nil }) &&
		slices.ContainsFunc(h.stops, func(s *stop) bool { return s.Hooked() && !s.ended() && (s.stall() == nil || s.stack == "") })
}

// notePause describes ranks that keep the rest waiting while they do something else, such as an upload.
func (j *job) notePause(h *standstill, ended bool) {
	f := finding.Finding{}
	f.Ranks, f.Host = ranksOfStops(h.culprits)
	_, where := h.locate(&f)
	if f.Function != "" {
		where = fmt.Sprintf(", in %s (%s)", f.Function, f.Place)
	}
	waiting, _ := ranksOfStops(h.victims())
	_, first := h.stuck()
	text := fmt.Sprintf("%s kept %s waiting for %s", f.Who(), words.Numbered("rank", waiting), words.Seconds(h.silence))
	where = fmt.Sprintf("in the job's own code after step %d%s", first.step-1, where)
	if ended {
		j.hint("%s, %s, until the job was ended. That would have been a hang after %s.", text, where, words.Seconds(graceSeconds))
		return
	}
	j.Pause = &finding.Pause{
		Step: first.step, Text: fmt.Sprintf("%s so far, %s. That counts as a hang after %s.", text, where, words.Seconds(graceSeconds)),
	}
	j.hint("%s", j.Pause.Text)
}

// usualSilence is the longest that the job could rightly be silent, to judge by its past.
func (j *job) usualSilence() float64 {
	longest := float64(minHangSeconds)
	for _, w := range j.witness() {
		past := w.Past()
		usual := past.MedianStep()
		if past.Steps == 1 {
			usual = w.Steps[0].End - w.Steps[0].Start
		}
		longest = max(longest, 5*steps.Seconds(usual), 2*steps.Seconds(past.LongestGap))
		for _, i := range w.Interruptions {
			if i.Role != dialect.RoleStartup {
				longest = max(longest, 2*steps.Seconds(i.End-i.Start))
			}
		}
	}
	return longest
}

// slowActivity names what a silent job may be doing that can take long, and that it has not done before. It returns "" if there
// is no such thing.
func (j *job) slowActivity(h *standstill) string {
	stops, culprits := h.stops, h.culprits
	before := map[dialect.Role]bool{}
	for _, w := range j.witness() {
		for _, i := range w.Interruptions {
			if len(w.Steps) > 0 && i.Start < w.Steps[len(w.Steps)-1].Start {
				before[i.Role] = true
			}
		}
	}
	// If a few ranks are still saving and their peers have finished, this save is not treated as the first. That does not hold
	// for the first rank of a stage, which may write for all.
	if len(culprits) > 0 && 2*len(culprits) <= len(stops) && !slices.ContainsFunc(culprits, func(s *stop) bool {
		return s.Rank <= 0 || s.Place.Pipeline == 0 || !s.within(dialect.RoleCheckpoint)
	}) {
		before[dialect.RoleCheckpoint] = true
	}
	for _, s := range stops {
		switch {
		case s.within(dialect.RoleCompile):
			return "compiling"
		case s.within(dialect.RoleCheckpoint) && !before[dialect.RoleCheckpoint]:
			return "saving its first checkpoint"
		case s.within(dialect.RoleEvaluate) && !before[dialect.RoleEvaluate]:
			return "evaluating for the first time"
		}
	}
	if !slices.ContainsFunc(stops, func(s *stop) bool { return len(s.Steps) > 0 }) {
		if !slices.ContainsFunc(stops, (*stop).reported) {
			return "running steps that are not traced"
		}
		return "starting"
	}
	// A launcher may see only its own node.
	if len(culprits) == 0 && stops[0].WorldSize > len(stops) && all(stops, func(s *stop) bool { return s.stall() != nil && s.stall().BetweenSteps }) {
		return "waiting between steps for a rank that is not known here"
	}
	if len(culprits) == 0 && !slices.ContainsFunc(stops, (*stop).midway) || all(stops, func(s *stop) bool { return s.left() || s.inOwnCode() }) {
		return "doing something between steps that is not traced"
	}
	return ""
}
