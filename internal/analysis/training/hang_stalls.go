package training

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// What the Python hook and the launcher add to a hang: for how long each rank
// has been idle, where its GPU is, how many collectives it has begun, and how it ended.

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

// precedent is how long a rank may stall, given that it has done so before and gone on. The hook's
// steps take in whatever lies between them, such as an evaluation that it does not recognize.
func (s *stop) precedent() (seconds float64) {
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
		// A report has a stack only in a stall, which has then lasted to the end, if that came before the next report.
		if s.silence = stall.IdleSeconds; s.stack != "" {
			s.silence += min(steps.Seconds(max(fate.Stopped, fate.Ended, stall.Seen)-stall.Seen), shortestHang)
		}
		// The host runs ahead of the GPU, so its place is only where it next needed a result.
		if on := stall.OnDevice; on.Name != "" {
			s.phase, s.role, s.waits = on.Name, on.Role, on.Role.Waits()
		}
	} else if fate.Ended != 0 && !s.reported() {
		s.silence = 0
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

// isJudged reports whether someone has called the stall a hang already:
// the launcher on the user's orders, or a collective's own timeout.
func isJudged(workers []*steps.Worker) bool {
	return slices.ContainsFunc(workers, func(w *steps.Worker) bool {
		f := w.Tail.Fate
		return f != nil && (f.StoppedFor == steps.StoppedForHang || peerNeverCame.MatchString(exceptionText(f)))
	})
}

// mayBeDone reports whether the ranks are in no phase and alive, as they are in whatever follows the last step.
func mayBeDone(stops []*stop) bool {
	return !slices.ContainsFunc(stops, func(s *stop) bool {
		begun := slices.ContainsFunc(s.Tail.Since, func(f steps.Finished) bool { return f.Role.IsPass() })
		return !s.left() && (s.stall() == nil || s.role != dialect.RoleStep || begun || s.Tail.Fate.Ended != 0)
	})
}

// knownPlace says where a rank is, if its fate says more than its spans do.
func (s *stop) knownPlace(step string) string {
	stall := s.stall()
	switch fate := s.Tail.Fate; {
	case s.left():
		return manner(fate) + " while the others went on"
	case stall == nil && gaveUp(fate):
		return "gave up waiting"
	case stall == nil:
		return ""
	case stall.OnDevice.Name != "" && stall.OnDevice.Name != stall.Open[len(stall.Open)-1].Name:
		return fmt.Sprintf("the GPU is in %s, and the host has run ahead into %s%s", s.phase, stall.Open[len(stall.Open)-1].Name, step)
	case s.role == dialect.RoleStartup:
		return "still starting"
	}
	return ""
}

// countsByGroup returns the ranks that have each count, for each process group.
func countsByGroup(stops []*stop) map[string]map[int64][]int {
	groups := map[string]map[int64][]int{}
	for _, s := range stops {
		if stall := s.stall(); stall != nil && s.Rank != runs.Unknown {
			for name, count := range stall.Collectives {
				if groups[name] == nil {
					groups[name] = map[int64][]int{}
				}
				groups[name][count] = append(groups[name][count], s.Rank)
			}
		}
	}
	return groups
}

// behindInCollectives tells the ranks that have begun fewer collectives than
// others of some group, and that in no group are ahead, and so waiting themselves.
func behindInCollectives(stops []*stop) func(*stop) bool {
	behind, ahead := map[int]bool{}, map[int]bool{}
	for _, counts := range countsByGroup(stops) {
		least := slices.Min(slices.Collect(maps.Keys(counts)))
		for count, ranks := range counts {
			for _, rank := range ranks {
				behind[rank] = behind[rank] || count == least && len(counts) > 1
				ahead[rank] = ahead[rank] || count > least
			}
		}
	}
	return func(s *stop) bool { return behind[s.Rank] && !ahead[s.Rank] }
}

// describeStalls compares the ranks' counts of collectives, and says what has happened since.
func describeStalls(stops []*stop) (evidence []string) {
	groups := countsByGroup(stops)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		var parts []string
		for _, count := range slices.Sorted(maps.Keys(groups[name])) {
			parts = append(parts, fmt.Sprintf("%s on %s", words.Number(count), words.Numbered("rank", groups[name][count])))
		}
		group := ""
		if name != "" {
			group = " in process group " + name
		}
		if (len(parts) > 1 || name == "" && len(stops) > 1) && len(evidence) < maxPlaces {
			evidence = append(evidence, fmt.Sprintf("Collectives begun%s: %s.", group, strings.Join(parts[:min(len(parts), maxPlaces)], "; ")))
		}
	}

	var frozen, killed []*steps.Fate
	ended := false
	for _, s := range stops {
		if fate := s.Tail.Fate; fate != nil {
			if ended = ended || fate.StoppedFor == steps.StoppedForHang; fate.Stall != nil && fate.Stall.Frozen {
				frozen = append(frozen, fate)
			}
			if struck(fate) {
				killed = append(killed, fate)
			}
		}
	}
	if len(frozen) > 0 {
		evidence = append(evidence, subjectOf(frozen)+" can run no Python at all: native code holds the GIL, or the process is stopped.")
	}
	if len(killed) > 0 {
		evidence = append(evidence, fmt.Sprintf("%s then %s.", subjectOf(killed), manner(killed[0])))
	}
	if ended {
		evidence = append(evidence, "The launcher then ended the job, as --kill-on-hang asks.")
	}
	if size := stops[0].WorldSize; size > len(stops) && stops[0].stall() != nil {
		evidence = append(evidence, fmt.Sprintf("Nothing is known here of %s.", words.Count(size-len(stops), "other rank")))
	}
	return evidence
}
