package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// This file has what the Python hook and the launcher add to a hang: for how long each rank has been idle, where its GPU is, and
// how it ended.

func (s *stop) stall() *steps.Stall {
	if s.Tail.Fate == nil {
		return nil
	}
	return s.Tail.Fate.Stall
}

// left reports whether the rank ended by its own choice, and so not in a stall.
func (s *stop) left() bool {
	f := s.Tail.Fate
	return f != nil && f.Ended != 0 && f.Stopped == 0 && f.Exception == nil && f.Signal == "" && !f.Vanished
}

// allowedStall is how many seconds a rank may stall, judged by its longest earlier step. The hook's steps include whatever lies
// between them, such as an evaluation that it does not recognize.
func (s *stop) allowedStall() (seconds float64) {
	if s.stall() == nil {
		return 0
	}
	seconds = 2 * steps.Seconds(s.Earlier.LongestStep)
	for _, step := range s.Steps {
		if !step.WarmUp {
			seconds = max(seconds, 2*steps.Seconds(step.End-step.Start))
		}
	}
	return seconds
}

// useFate corrects what was inferred from the spans with what the rank is known to have done.
func (s *stop) useFate() {
	fate, stall := s.Tail.Fate, s.stall()
	if fate == nil {
		return
	}
	if stall != nil {
		// Only a report of a stall has a stack. If the process ended before the next report was due, the stall lasted until that
		// end.
		s.silence = stall.IdleSeconds
		if s.stack != "" {
			s.silence += min(steps.Seconds(max(fate.Stopped, fate.Ended, stall.Seen)-stall.Seen), minHangSeconds)
		}
		// The host runs ahead of the GPU, so the host's span only shows where it next needed a result.
		if on := stall.OnDevice; on.Name != "" {
			s.phase = on.Name
			s.role = on.Role
			s.waits = on.Role.Waits()
		}
	} else if fate.Ended != 0 && !s.reported() {
		s.silence = 0
	}
	// The rank timed out before a stall could be reported, so its last collective dates the silence.
	if stall == nil && s.hasRecord() && fate.Exception != nil {
		s.silence = max(0, steps.Seconds(fate.Ended-cmp.Or(s.record().LastAt(), fate.Ended)))
		s.stack = fate.Exception.Stack
	}
	if s.left() {
		s.silence, s.phase, s.waits = 0, "", false
	}
	s.waits = s.waits || gaveUp(fate)
}

func stalledAlike(stops []*stop) bool {
	return !slices.ContainsFunc(stops, func(s *stop) bool {
		return s.stall() == nil || s.stack == "" || s.stack != stops[0].stack || s.step != stops[0].step || s.phase != stops[0].phase
	})
}

// declaredHung reports whether the stall has been treated as a hang already: by the launcher under --kill-on-hang, or by a
// collective's own timeout.
func declaredHung(workers []*steps.Worker) bool {
	return slices.ContainsFunc(workers, func(w *steps.Worker) bool {
		f := w.Tail.Fate
		return f != nil && (f.StoppedFor == steps.StoppedForHang || peerNeverCame.MatchString(exceptionText(f)))
	})
}

func (s *stop) ended() bool { return s.Tail.Fate != nil && s.Tail.Fate.Ended != 0 }

// betweenSteps reports whether the rank is known to have trained on nothing since its last step.
func (s *stop) betweenSteps() bool {
	stall := s.stall()
	if stall == nil {
		return s.left()
	}
	inPass := func(o steps.Open) bool { return o.Role.IsPassOrOptimizer() }
	finishedPass := slices.ContainsFunc(s.Tail.Since, func(f steps.Finished) bool { return f.Role.IsPass() })
	return stall.BetweenSteps || !finishedPass && !slices.ContainsFunc(stall.Open, inPass)
}

// inOwnCode reports whether the rank is in the job's own code between steps, or after the last step.
func (s *stop) inOwnCode() bool {
	return s.stall() != nil && s.betweenSteps() && !s.waits && !s.stuckOnGPU() &&
		(len(s.Steps) > 0 || s.stall().BetweenSteps) &&
		(s.role == dialect.RoleStep || s.role == dialect.RoleCode ||
			(s.role == dialect.RoleWork || s.role == dialect.RoleEvaluate) && s.stall().BetweenSteps && s.stack != "")
}

// stuckOnGPU reports whether the rank's GPU has not finished work of its own that the host has long left. The host's line is then
// only where it waits for that.
func (s *stop) stuckOnGPU() bool { return s.stall() != nil && s.stall().DeviceBehind && !s.waits }

// knownPlace says where a rank is, if the reports of its stall or its end say more than its spans do. Otherwise it returns "".
func (s *stop) knownPlace(step string) string {
	stall := s.stall()
	switch fate := s.Tail.Fate; {
	case s.left():
		return describeEnding(fate) + " while the others went on"
	case stall == nil && gaveUp(fate):
		return "gave up waiting"
	case stall == nil:
		return ""
	case stall.DeviceBehind, stall.OnDevice.Name != "" && stall.OnDevice.Name != stall.Open[len(stall.Open)-1].Name:
		innermost := stall.Open[len(stall.Open)-1]
		onDevice, onHost := "in "+s.phase, innermost.Name+step
		if s.role == dialect.RoleStep {
			onDevice = "still in work from outside the phases"
		}
		if innermost.Role == dialect.RoleStep && step != "" {
			onHost = fmt.Sprintf("step %d", s.step)
		}
		return fmt.Sprintf("the GPU is %s, and the host has run ahead into %s", onDevice, onHost)
	case s.role == dialect.RoleStartup:
		return "still starting"
	}
	return ""
}

// describeStalls says which ranks can run no Python, and what has happened since.
func describeStalls(stops []*stop) (evidence []string) {
	var frozen, killed []*steps.Fate
	ended := false
	for _, s := range stops {
		if fate := s.Tail.Fate; fate != nil {
			ended = ended || fate.StoppedFor == steps.StoppedForHang
			if fate.Stall != nil && fate.Stall.Frozen {
				frozen = append(frozen, fate)
			}
			if diedOfSignal(fate) {
				killed = append(killed, fate)
			}
		}
	}
	if len(frozen) > 0 {
		evidence = append(evidence, subjectOf(frozen)+" can run no Python at all: native code holds the GIL, or the process is stopped.")
	}
	if len(killed) > 0 {
		evidence = append(evidence, fmt.Sprintf("%s then %s.", subjectOf(killed), describeEnding(killed[0])))
	}
	if ended {
		evidence = append(evidence, "The launcher then ended the job, as --kill-on-hang asks.")
	}
	if size := stops[0].WorldSize; size > len(stops) && stops[0].stall() != nil {
		evidence = append(evidence, fmt.Sprintf("Nothing is known here of %s.", words.Count(size-len(stops), "other rank")))
	}
	return evidence
}
