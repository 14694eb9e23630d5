package training

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/traceback"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// describeEnding says how a process ended, in words that leave out what differs from rank to rank.
func describeEnding(f *steps.Fate) string {
	switch {
	case f.Exception != nil:
		return "raised " + cmp.Or(f.Exception.Type, "an exception")
	case f.Signal != "":
		return "died of " + f.Signal
	case f.Code != unknown.Int:
		return fmt.Sprintf("exited with status %d", f.Code)
	case f.Vanished:
		return "vanished"
	}
	return "exited"
}

func ranksOfFates(fates []*steps.Fate) (ranks []int, host string) {
	stops := make([]*stop, len(fates))
	for i, f := range fates {
		stops[i] = &stop{Worker: &steps.Worker{Rank: f.Rank, Host: f.Host}}
	}
	ranks, host = ranksOfStops(stops)
	slices.Sort(ranks)
	return slices.Compact(ranks), host
}

func subjectOf(fates []*steps.Fate) string {
	if ranks, _ := ranksOfFates(fates); len(ranks) > 0 {
		return words.Numbered("Rank", ranks)
	}
	return "A process"
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	if runes := []rune(line); len(runes) > maxMessage {
		return string(runes[:maxMessage]) + "…"
	}
	return line
}

func (j *job) describeCrash(culprits, deaths []*steps.Fate) finding.Finding {
	f := finding.Finding{Kind: finding.Crash}
	first := culprits[0]
	f.Began, f.Ended = runs.Instant(first.Ended), runs.Instant(first.Ended)
	subject, when := "A process", ""
	f.Ranks, f.Host = ranksOfFates(culprits)
	if len(f.Ranks) > 0 {
		subject = f.Who()
	}
	if first.Step != unknown.Int {
		f.Steps = &runs.Steps{first.Step, first.Step}
		when = fmt.Sprintf(" in step %d", first.Step)
	}
	f.Summary = fmt.Sprintf("%s %s%s.", subject, describeEnding(first), when)

	switch {
	case first.Exception != nil:
		brief := traceback.Read(first.Exception.Stack)
		f.SetLine(brief.Function, brief.Place)
		if brief.Place != "" {
			when += ", at " + brief.Place
		}
		f.Summary = fmt.Sprintf("%s failed%s: %s", subject, when, firstLine(exceptionText(first)))
		f.Evidence = append(f.Evidence, strings.TrimSpace(fmt.Sprintf("%s %s.\n%s", subjectOf(culprits[:1]), describeEnding(first), brief.Text)))
		f.Advice = "Start from that exception, whichever rank the job's own launcher blames."
		if evidence, advice := j.quoteGPUMemory(first); evidence != nil {
			f.Evidence = append(f.Evidence, evidence...)
			f.Advice = advice
		}
	case first.Signal == "SIGKILL":
		f.Advice = "The kernel does that when a host or a container runs out of memory: check dmesg, and the scheduler's limits."
	case first.Signal == "SIGTERM" || first.Signal == "SIGHUP":
		f.Advice = "Something outside the job told it to end: check the scheduler's log."
	case first.Signal != "":
		f.Advice = "Set PYTHONFAULTHANDLER=1 to get the line next time, and check the host's kernel log for GPU errors."
	case first.Vanished:
		f.Advice = "Only its parent saw why: look for a signal in that one's output, and in the host's kernel log."
	default:
		f.Advice = "It left while the others still needed it. Check its output, and that all ranks have as many batches."
	}
	explainByMemory(&f, first, subject, when)
	explainByData(&f, first, deaths)
	if first.Exception == nil && first.Stall != nil {
		if inner := first.Stall.Open[len(first.Stall.Open)-1]; inner.Role != dialect.RoleStep {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s was in %s.", subjectOf(culprits[:1]), inner.Name))
		}
	}
	others := slices.DeleteFunc(slices.Clone(deaths), func(f *steps.Fate) bool { return slices.Contains(culprits, f) })
	f.Evidence = append(f.Evidence, describeOthers(others)...)
	return f
}

// describeOthers says what became of the other processes, with a sentence for each way in which they ended.
func describeOthers(others []*steps.Fate) (evidence []string) {
	groups := map[string][]*steps.Fate{}
	ways := []string{}
	slices.SortStableFunc(others, func(a, b *steps.Fate) int { return cmp.Compare(a.Rank, b.Rank) })
	for _, f := range others {
		way := "then " + describeEnding(f)
		switch {
		case gaveUp(f):
			way = "then failed on losing a peer"
		case f.Stopped != 0 && !raisedItself(f):
			way = "then had to be stopped"
		case !f.Failed():
			continue
		}
		groups[way] = append(groups[way], f)
		if len(groups[way]) == 1 {
			ways = append(ways, way)
		}
	}
	for _, way := range ways[:min(len(ways), maxPlaces)] {
		evidence = append(evidence, fmt.Sprintf("%s %s.", subjectOf(groups[way]), way))
	}
	return evidence
}

// describeLostPeer describes ranks that failed because of a peer that reported nothing itself.
func describeLostPeer(deaths []*steps.Fate) finding.Finding {
	victims := slices.DeleteFunc(slices.Clone(deaths), func(f *steps.Fate) bool { return !gaveUp(f) })
	f := finding.Finding{
		Kind:     finding.Crash,
		Began:    runs.Instant(victims[0].Ended),
		Ended:    runs.Instant(victims[0].Ended),
		Summary:  fmt.Sprintf("%s failed on losing a peer, and no rank has reported a fault of its own.", subjectOf(victims)),
		Evidence: []string{"The first said: " + firstLine(cmp.Or(exceptionText(victims[0]), describeEnding(victims[0])))},
		Advice:   "Look for a rank that is not among those: its node may have gone down, or lost its network.",
	}
	if step := victims[0].Step; step != unknown.Int {
		f.Steps = &runs.Steps{step, step}
	}
	return f
}
