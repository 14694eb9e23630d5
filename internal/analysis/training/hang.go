package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// shortestHang is twice the interval at which spans are flushed. It is a
	// little under 10 s, after which open spans are first reported.
	shortestHang = 9
	// patience is for what may rightly take long the first time: the first step,
	// compiling, a save, an evaluation. It is PyTorch's timeout for NCCL collectives.
	patience = 600
)

// findHang reports a job that stopped advancing. A span is exported when it
// ends, so a hang is silent, and so is a job that was killed. But a hung job's
// processes go on sending metrics, or reports of their open spans.
func (j *job) findHang() {
	if len(j.attempts) == 0 || j.table.Filtered {
		return
	}
	var stops, silent []*stop
	offset := numberOffsets(j.attempts)[len(j.attempts)-1]
	usual, timedOut := j.usualSilence(), 0
	judged := isJudged(j.attempts[len(j.attempts)-1])
	for _, w := range j.attempts[len(j.attempts)-1] {
		if w.Tail.Advancing {
			return
		}
		if w.Tail.Heard == 0 {
			continue
		}
		s := j.locate(w, offset)
		if stops = append(stops, s); (s.silence >= max(usual, s.precedent()) || judged && s.stall() != nil) && s.unfinished() && !s.left() {
			silent = append(silent, s)
		} else if n := len(w.Steps); n > 0 && steps.Seconds(w.Steps[n-1].End-w.Steps[n-1].Start) >= usual {
			timedOut++ // Its collective gave up, and the error ended its spans.
		}
	}
	if len(silent) == 0 || 2*(len(silent)+timedOut) < len(stops) && !slices.ContainsFunc(silent, (*stop).reported) {
		return
	}
	// If a rank got further than the silent ones could let it, only their telemetry stopped.
	furthest := func(stops []*stop) int64 {
		return slices.MaxFunc(stops, func(a, b *stop) int { return cmp.Compare(a.step, b.step) }).step
	}
	if furthest(stops) > furthest(silent)+1 {
		return
	}

	longest := slices.MaxFunc(silent, func(a, b *stop) int { return cmp.Compare(a.silence, b.silence) })
	silence := longest.silence
	culprits := findCulprits(stops)
	if doing := j.excuse(stops, culprits, silence); doing != "" && !judged {
		j.hint("No span has ended for %s, but the job may only be %s. That counts as a hang after %s.",
			words.Seconds(silence), doing, words.Seconds(patience))
		return
	}
	f := describeHang(stops, culprits, silence)
	// Only the last attempt is searched, so the job has not resumed.
	f.Ended, f.Ongoing = runs.Instant(longest.Tail.Heard), true
	f.Began = f.Ended.Add(-time.Duration(silence * float64(time.Second)))
	j.report(f)
}

// usualSilence is the longest that the job could rightly be silent, to judge by its past.
func (j *job) usualSilence() float64 {
	longest := float64(shortestHang)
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

// excuse returns what a silent job may be doing that has no precedent to be measured by, or "".
func (j *job) excuse(stops, culprits []*stop, silence float64) string {
	if silence >= patience {
		return ""
	}
	before := map[dialect.Role]bool{}
	for _, w := range j.witness() {
		for _, i := range w.Interruptions {
			if len(w.Steps) > 0 && i.Start < w.Steps[len(w.Steps)-1].Start {
				before[i.Role] = true
			}
		}
	}
	// A rank that writes what its peers write can be measured by them. The first of a stage may write for all.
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
	if len(culprits) == 0 && !slices.ContainsFunc(stops, (*stop).midway) || mayBeDone(stops) {
		return "doing something between steps that is not traced"
	}
	return ""
}

func describeHang(stops, culprits []*stop, silence float64) finding.Finding {
	f := finding.Finding{Kind: finding.Hang, CostSeconds: silence}
	stuck := stops
	if len(culprits) > 0 {
		stuck = culprits
	}
	first := slices.MinFunc(stuck, func(a, b *stop) int { return cmp.Compare(a.step, b.step) })
	when := ""
	if first.step != runs.Unknown {
		f.Steps, when = &runs.Steps{first.step, first.step}, fmt.Sprintf(" in step %d", first.step)
	}
	if !slices.ContainsFunc(stuck, func(s *stop) bool { return s.phase != first.phase }) {
		f.Phase = first.phase
	}
	if _, place := briefStack(first.stack); place != "" && !slices.ContainsFunc(stuck, func(s *stop) bool { return s.stack != first.stack }) {
		when += ", at " + place
		if first.role != dialect.RoleStep && f.Phase != "" {
			when += " in " + f.Phase
		}
	}
	f.Summary = fmt.Sprintf("The job stopped%s, and has been silent for %s.", when, words.Seconds(silence))
	f.Advice = "No rank stands out, so suspect the network or a rank that does not export. Dump each rank's stack (py-spy dump), or use `steplens run`."
	if first.stall() != nil {
		f.Advice = "No rank stands out. Start from these lines; if all wait in one collective, suspect the network."
	}

	if f.Ranks, f.Host = ranksOfStops(culprits); len(f.Ranks) > 0 {
		f.Summary = fmt.Sprintf("%s stopped the job%s; it has been silent for %s.", f.Who(), when, words.Seconds(silence))
		f.Advice = "Dump the stack there (py-spy dump; in Go, SIGQUIT), and check the host's kernel log for GPU errors."
		if first.stack != "" {
			f.Advice = "Start from that line. If it only reads a result from the GPU, the cause came earlier."
		} else if first.left() {
			f.Advice = "Check that all ranks have as many batches, and leave the loop together."
		}
	}
	f.Evidence = describeStops(culprits)
	f.Evidence = append(f.Evidence, describeStops(slices.DeleteFunc(slices.Clone(stops), func(s *stop) bool { return s.culprit }))...)
	f.Evidence = append(f.Evidence, describeStalls(stops)...)
	if !slices.ContainsFunc(stops, (*stop).reported) {
		f.Evidence = append(f.Evidence, "Metrics kept arriving after the last span, so the job was not killed then.")
	}
	return f
}

func ranksOfStops(stops []*stop) (ranks []int, host string) {
	for i, s := range stops {
		if s.Rank != runs.Unknown {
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
		brief, _ := briefStack(s.stack)
		key := s.where() + "\n" + brief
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
		if brief, _ := briefStack(s.stack); brief == "" {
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
