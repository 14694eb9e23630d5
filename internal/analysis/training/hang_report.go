package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/waitgraph"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/traceback"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

func (h *standstill) describe() finding.Finding {
	f := finding.Finding{Kind: finding.Hang, CostSeconds: h.silence, Cause: h.cause()}
	f.Ranks, f.Host = ranksOfStops(h.culprits)
	when, where := h.locate(&f)
	silence := words.Seconds(h.silence)
	switch f.Cause {
	case finding.CauseOutOfData:
		f.Summary = fmt.Sprintf("%s ran out of data%s, and the job has been silent for %s.", f.Who(), when, silence)
		f.Evidence = []string{describeLoaders(h.culprits[0].Tail.Fate, h.fullest.Tail.Fate)}
		f.Advice = adviceOnUnevenData
	case finding.CauseMismatch:
		f.Summary = fmt.Sprintf("%s. It has been silent for %s.", mismatchSummary(&f, h.verdict, when), silence)
		f.Advice = adviceOnMismatch
		if slices.ContainsFunc(h.culprits, (*stop).isAloneInDDP) {
			f.Advice = "DDP's forward pass broadcasts the model's buffers, so all ranks must run it. To evaluate on one rank, call model.module."
		}
	default:
		f.Summary = fmt.Sprintf("The job stopped%s%s, and has been silent for %s.", when, where, silence)
		if len(f.Ranks) > 0 {
			f.Summary = fmt.Sprintf("%s stopped the job%s%s; it has been silent for %s.", f.Who(), when, where, silence)
		}
		f.Advice = h.advice()
	}
	recorded := slices.ContainsFunc(h.stops, (*stop).hasRecord)
	if recorded || f.Cause == finding.CauseMismatch {
		f.Collective, f.Group = h.verdict.Call.Operation, h.verdict.Call.Group
	}
	f.Evidence = append(f.Evidence, h.verdict.Evidence...)
	f.Evidence = append(f.Evidence, describeStops(h.culprits)...)
	f.Evidence = append(f.Evidence, describeStops(h.victims())...)
	if recorded {
		f.Waits = h.verdict.Waits(f.Ranks)
	}
	// With one group, the counts say all that the waits would.
	if len(countsByGroup(h.stops)) > 1 && len(f.Waits) > 0 {
		f.Evidence = append(f.Evidence, waitgraph.Sentences(f.Waits)...)
	} else if f.Cause != finding.CauseMismatch && f.Cause != finding.CauseOutOfData {
		f.Evidence = append(f.Evidence, describeCounts(h.stops)...)
	}
	if len(f.Waits) == 0 && len(f.Ranks) > 0 {
		f.Waits = waitsByPlace(h.victims(), f.Ranks)
	}
	f.Evidence = append(f.Evidence, describeStalls(h.stops)...)
	if !recorded && !slices.ContainsFunc(h.stops, (*stop).reported) {
		f.Evidence = append(f.Evidence, "Metrics kept arriving after the last span, so the job was not killed then.")
	}
	return f
}

// cause is empty where the data cannot tell.
func (h *standstill) cause() string {
	switch {
	case h.fullest != nil:
		return finding.CauseOutOfData
	case h.verdict.Reason == waitgraph.Mismatch:
		return finding.CauseMismatch
	case h.verdict.Reason == waitgraph.Inside && slices.ContainsFunc(h.stops, (*stop).hasRecord),
		len(h.culprits) > 0 && !slices.ContainsFunc(h.culprits, func(s *stop) bool { return s.waits || s.left() }):
		return finding.CauseStuck
	}
	return ""
}

func (h *standstill) victims() []*stop {
	return slices.DeleteFunc(slices.Clone(h.stops), func(s *stop) bool { return s.culprit })
}

// stuck returns the culprits, or all ranks if there are none, and the one of them that is in the earliest step.
func (h *standstill) stuck() (all []*stop, first *stop) {
	all = h.culprits
	if len(all) == 0 {
		all = h.stops
	}
	return all, slices.MinFunc(all, func(a, b *stop) int { return cmp.Compare(a.step, b.step) })
}

// locate sets the finding's step, phase and line, where the stuck ranks agree on them. It also returns them as parts of a sentence.
func (h *standstill) locate(f *finding.Finding) (when, where string) {
	stuck, first := h.stuck()
	if first.step != unknown.Int {
		f.Steps = &runs.Steps{first.step, first.step}
		when = fmt.Sprintf(" in step %d", first.step)
	}
	// If all ranks are between steps, the next step has not begun, so the finished one is named.
	if first.step > 0 && len(first.Steps) > 0 && !slices.ContainsFunc(h.stops, func(s *stop) bool { return !s.betweenSteps() }) {
		when = fmt.Sprintf(" after step %d", first.step-1)
	}
	if !slices.ContainsFunc(stuck, func(s *stop) bool { return s.phase != first.phase }) {
		f.Phase = first.phase
	}
	if len(h.culprits) > 0 && first.stuckOnGPU() {
		// The step that is known is the host's, which has run ahead.
		if first.step != unknown.Int {
			when = fmt.Sprintf(" in or before step %d", first.step)
		}
		return when, ", on the GPU"
	}
	if brief := traceback.Read(first.stack); brief.Place != "" && !slices.ContainsFunc(stuck, func(s *stop) bool { return s.stack != first.stack }) {
		f.SetLine(brief.Function, brief.Place)
		where = ", at " + brief.Place
		if first.role != dialect.RoleStep && f.Phase != "" {
			where += " in " + f.Phase
		}
	}
	return when, where
}

func (h *standstill) advice() string {
	_, first := h.stuck()
	switch {
	case len(h.culprits) == 0 && first.stall() == nil:
		return "No rank stands out, so suspect the network or a rank that does not export. " +
			"Dump each rank's stack (py-spy dump), or use `steplens run`."
	case len(h.culprits) == 0:
		return "No rank stands out. Start from these lines; if all wait in one collective, suspect the network."
	case h.verdict.Reason == waitgraph.Stalled:
		return "Look for a CUDA error in its output, and for Xid errors in its host's kernel log."
	case first.stuckOnGPU():
		return "Its GPU has stopped behind its host. Look for a kernel that does not end, and for Xid errors in its host's kernel log."
	case first.left():
		return "Check that all ranks have as many batches, and leave the loop together."
	case first.stack == "":
		return "Dump the stack there (py-spy dump; in Go, SIGQUIT), and check the host's kernel log for GPU errors."
	case first.stall() != nil && first.stall().LeftLoop:
		return "It has left the training code, and waits for work. Check that whatever drives the ranks makes each call on all of them."
	case first.DeviceTimed:
		return "Start from that line. If it only reads a result from the GPU, the cause came earlier."
	}
	return "Start from that line."
}

// isAloneInDDP reports whether the rank waits in the broadcast with which DDP begins a forward pass.
func (s *stop) isAloneInDDP() bool { return strings.Contains(s.stack, ", in _sync_buffers\n") }

// waitsByPlace groups the waiting ranks by their phase and line. Without records of collectives it is not known whom each waits
// for, so all are shown as waiting for the culprits.
func waitsByPlace(victims []*stop, culprits []int) (waits []finding.Wait) {
	for _, s := range victims {
		link := finding.Wait{For: culprits, Depth: 1, Collective: s.phase, Place: traceback.Read(s.stack).Place}
		at := slices.IndexFunc(waits, func(w finding.Wait) bool { return w.Collective == link.Collective && w.Place == link.Place })
		switch {
		case s.Rank == unknown.Int, !s.waits, at < 0 && len(waits) == maxPlaces:
			continue
		case at < 0:
			at = len(waits)
			waits = append(waits, link)
		}
		waits[at].Ranks = append(waits[at].Ranks, s.Rank)
	}
	return waits
}

func ranksOfStops(stops []*stop) (ranks []int, host string) {
	for i, s := range stops {
		if s.Rank != unknown.Int {
			ranks = append(ranks, s.Rank)
		}
		if i == 0 {
			host = s.Host
		} else if s.Host != host {
			host = ""
		}
	}
	return ranks, host
}

// maxPlaces keeps the evidence short where ranks stopped all over a pipeline.
const maxPlaces = 4

// describeStops groups ranks by where they are, the largest group first.
func describeStops(stops []*stop) (evidence []string) {
	groups := map[string][]*stop{}
	for _, s := range stops {
		key := s.where() + "\n" + traceback.Read(s.stack).Text
		groups[key] = append(groups[key], s)
	}
	keys := slices.SortedFunc(maps.Keys(groups), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(groups[b]), len(groups[a])), cmp.Compare(groups[a][0].Rank, groups[b][0].Rank))
	})
	for _, key := range keys[:min(len(keys), maxPlaces)] {
		s, subject := groups[key][0], "The process"
		if ranks, _ := ranksOfStops(groups[key]); len(ranks) > 0 {
			subject = words.Numbered("Rank", ranks)
		}
		if brief := traceback.Read(s.stack).Text; brief == "" {
			evidence = append(evidence, fmt.Sprintf("%s: %s.", subject, s.where()))
		} else {
			evidence = append(evidence, fmt.Sprintf("%s: %s, at\n%s", subject, s.where(), brief))
		}
	}
	if len(keys) > maxPlaces {
		evidence = append(evidence, fmt.Sprintf("The rest are in %s.", words.Count(len(keys)-maxPlaces, "other place")))
	}
	return evidence
}
