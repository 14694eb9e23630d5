package training

import (
	"cmp"
	"fmt"
	"regexp"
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

// When one rank fails the rest follow, and the first to exit is often one of
// them. So failures are judged by what they say, and only then by their order.

var (
	// lostPeer matches what gloo, NCCL and the rendezvous store raise when another rank has gone.
	lostPeer = regexp.MustCompile(`(?is)^(RuntimeError|torch\.distributed\.\w+): .*(connection (closed|reset) by peer|connection was likely closed|` +
		`remote process exited|ncclRemoteError|communicator was aborted|socket closed|broken pipe)`)
	// peerNeverCame matches what they raise when another rank never came.
	peerNeverCame = regexp.MustCompile(`(?is)^(RuntimeError|torch\.distributed\.\w+): .*(timed out waiting \d+ms|collective operation timeout|` +
		`timeout caused pair closure|monitoredBarrier|wait timeout after|timed out after \d+ seconds waiting for clients|socket timeout)`)
)

const (
	// noticeLag is how much later than it happened the launcher may see a death or get a signal that all got.
	noticeLag = 1e9
	// maxCrashes keeps the report of a job that fails again and again short. The latest are kept.
	maxCrashes = 3
	// maxMessage is as much of an exception's message as a summary holds.
	maxMessage = 160
)

func exceptionText(f *steps.Fate) string {
	if f == nil || f.Exception == nil {
		return ""
	}
	return strings.Trim(f.Exception.Type+": "+strings.TrimSpace(f.Exception.Message), ": ")
}

// gaveUp reports whether a process failed for want of another.
func gaveUp(f *steps.Fate) bool {
	if text := exceptionText(f); text != "" {
		return lostPeer.MatchString(text) || peerNeverCame.MatchString(text)
	}
	// NCCL's watchdog aborts a process that has waited too long.
	return f != nil && f.Signal == "SIGABRT" && f.Stall != nil && f.Stall.IdleSeconds >= shortestHang && stalledWaiting(f.Stall)
}

func stalledWaiting(s *steps.Stall) bool {
	return cmp.Or(s.OnDevice, s.Open[len(s.Open)-1]).Role.Waits()
}

// raised reports whether a process has an exception of its own, from before it was told to end.
func raised(f *steps.Fate) bool {
	if f.Exception == nil || f.Exception.Type == "KeyboardInterrupt" || gaveUp(f) {
		return false
	}
	if f.StoppedFor == steps.StoppedForPeer {
		return f.Ended < f.Stopped
	}
	return f.Stopped == 0 || f.Ended < f.Stopped-noticeLag
}

// struck reports whether a signal that was not meant for the whole job ended a process.
func struck(f *steps.Fate) bool {
	return f.Signal != "" && f.Signal != "SIGINT" && f.Exception == nil && f.Stopped == 0 && !gaveUp(f)
}

// findCrashes reports the failures of each attempt. It runs after findHangs: a
// hang that a crash caused is withdrawn, and the end of a hang is no crash.
func (j *job) findCrashes() {
	if j.table.Filtered {
		return
	}
	episodes := groupEpisodes(slices.DeleteFunc(slices.Clone(j.table.Fates), j.wasHelper))
	var crashes []finding.Finding
	for i, episode := range episodes {
		hang := j.hangOf(episode, i == len(episodes)-1)
		hung := hang >= 0
		culprits := blame(episode, hung)
		var crash finding.Finding
		switch {
		case !hung && !slices.ContainsFunc(episode, func(f *steps.Fate) bool { return !runs.Instant(f.Ended).Before(j.table.Since) }):
			continue // It is older than the filter, and nobody still waits for it.
		case len(culprits) > 0:
			crash = j.describeCrash(culprits, episode)
			if hung {
				j.Findings = slices.Delete(j.Findings, hang, hang+1)
			}
		case !hung && slices.ContainsFunc(episode, gaveUp) && !slices.ContainsFunc(episode, wasCancelled):
			crash = describeLoss(episode)
		default:
			continue
		}
		crash.Ongoing = !j.resumedAfter(episode)
		if n := len(crashes); n > 0 {
			crashes[n-1].Ongoing = false // This one has taken its place.
		}
		crashes = append(crashes, crash)
	}
	if earlier := len(crashes) - maxCrashes; earlier > 0 {
		crashes = crashes[earlier:]
		crashes[0].Evidence = append(crashes[0].Evidence, fmt.Sprintf("The job had failed %s before.", words.Count(earlier, "time")))
	}
	for _, crash := range slices.Backward(crashes) {
		j.report(crash)
	}
}

// resumedAfter reports whether a later start of the job has finished a step. It compares
// clocks only if none of the episode's processes got far enough to be in an attempt.
func (j *job) resumedAfter(episode []*steps.Fate) bool {
	trainedSince := func(w *steps.Worker) bool { return len(w.Steps) > 0 && w.First > episode[0].Ended }
	trainedLater := false
	for _, attempt := range slices.Backward(j.attempts) {
		if slices.ContainsFunc(attempt, func(w *steps.Worker) bool { return slices.Contains(episode, w.Tail.Fate) }) {
			return trainedLater
		}
		trainedLater = trainedLater || slices.ContainsFunc(attempt, func(w *steps.Worker) bool { return len(w.Steps) > 0 })
	}
	return slices.ContainsFunc(j.table.Workers, trainedSince)
}

func wasCancelled(f *steps.Fate) bool {
	return f.Stopped != 0 && f.StoppedFor != steps.StoppedForPeer && (f.Ended == 0 || f.Ended > f.Stopped-noticeLag) ||
		f.Signal == "SIGINT" || f.Exception != nil && f.Exception.Type == "KeyboardInterrupt"
}

// wasHelper tells a process that did nothing that is traced, and whose end did not keep its rank from training.
func (j *job) wasHelper(f *steps.Fate) bool {
	return f.Ended == 0 || f.First == 0 && slices.ContainsFunc(j.table.Workers, func(w *steps.Worker) bool {
		n := len(w.Steps)
		return w.Rank == f.Rank && w.Host == f.Host && n > 0 && w.First < f.Ended && f.Ended < w.Steps[n-1].End
	})
}

// hangOf returns the index among the findings of the hang that an episode ended, or -1.
func (j *job) hangOf(episode []*steps.Fate, isLast bool) int {
	attempt := slices.IndexFunc(j.attempts, func(workers []*steps.Worker) bool {
		return slices.ContainsFunc(workers, func(w *steps.Worker) bool { return slices.Contains(episode, w.Tail.Fate) })
	})
	earlier, wasFound := j.hangs[attempt]
	return slices.IndexFunc(j.Findings, func(f finding.Finding) bool {
		if attempt < len(j.attempts)-1 {
			return wasFound && f.Kind == finding.Hang && f.Began.Equal(earlier.Began)
		}
		// Dumps may have given it, or changed it.
		return isLast && f.Kind == finding.Hang && f.Ongoing
	})
}

// groupEpisodes puts together the processes that ended in one attempt, in order. The next begins with
// a rank that has ended before, or with a process that began well after another had ended.
func groupEpisodes(fates []*steps.Fate) (episodes [][]*steps.Fate) {
	const clockSlack = 10e9
	slices.SortStableFunc(fates, func(a, b *steps.Fate) int { return cmp.Compare(failedAt(a), failedAt(b)) })
	var ranks map[int]int64 // when each ended
	for _, f := range fates {
		n := len(episodes) - 1
		ended, again := ranks[f.Rank]
		if n < 0 || again && f.Rank != unknown.Int && (f.First == 0 || f.First > ended) || f.First > episodes[n][0].Ended+clockSlack {
			episodes, ranks, n = append(episodes, nil), map[int]int64{}, n+1
		}
		episodes[n], ranks[f.Rank] = append(episodes[n], f), f.Ended
	}
	return episodes
}

func failedAt(f *steps.Fate) int64 {
	if f.Exception == nil {
		return f.Ended - noticeLag
	}
	return f.Ended
}

// blame returns the first process that failed by itself, and all that failed in the same way.
func blame(episode []*steps.Fate, hung bool) []*steps.Fate {
	// A process that was killed after a long stall was put out of its misery.
	stalled := func(f *steps.Fate) bool { return hung && f.Stall != nil && f.Stall.IdleSeconds >= shortestHang }
	first := slices.IndexFunc(episode, func(f *steps.Fate) bool { return raised(f) || struck(f) && !stalled(f) })
	failed := func(f *steps.Fate) bool { return raised(f) || struck(f) }
	if first < 0 {
		// Leaving without a fault is a failure only if others then failed or were stopped.
		fallout := slices.IndexFunc(episode, gaveUp)
		stopped := slices.ContainsFunc(episode, func(f *steps.Fate) bool { return f.StoppedFor == steps.StoppedForPeer })
		failed = func(f *steps.Fate) bool {
			return f.Exception == nil && f.Signal == "" && f.Stopped == 0 && !stalled(f) &&
				(fallout >= 0 && failedAt(f) <= episode[fallout].Ended || stopped && f.Code > 0)
		}
		if first = slices.IndexFunc(episode, failed); first < 0 || slices.ContainsFunc(episode, wasCancelled) && !hung {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(episode), func(f *steps.Fate) bool { return !failed(f) || manner(f) != manner(episode[first]) })
}

// manner says how a process ended, in words that leave out what differs from rank to rank.
func manner(f *steps.Fate) string {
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

func (j *job) describeCrash(culprits, episode []*steps.Fate) finding.Finding {
	f, first := finding.Finding{Kind: finding.Crash}, culprits[0]
	f.Began, f.Ended = runs.Instant(first.Ended), runs.Instant(first.Ended)
	subject, when := "A process", ""
	if f.Ranks, f.Host = ranksOfFates(culprits); len(f.Ranks) > 0 {
		subject = f.Who()
	}
	if first.Step != unknown.Int {
		f.Steps, when = &runs.Steps{first.Step, first.Step}, fmt.Sprintf(" in step %d", first.Step)
	}
	f.Summary = fmt.Sprintf("%s %s%s.", subject, manner(first), when)

	switch {
	case first.Exception != nil:
		brief := traceback.Read(first.Exception.Stack)
		if f.SetLine(brief.Function, brief.Place); brief.Place != "" {
			when += ", at " + brief.Place
		}
		f.Summary = fmt.Sprintf("%s failed%s: %s", subject, when, firstLine(exceptionText(first)))
		f.Evidence = append(f.Evidence, strings.TrimSpace(fmt.Sprintf("%s %s.\n%s", subjectOf(culprits[:1]), manner(first), brief.Text)))
		f.Advice = "Start from that exception, whichever rank the job's own launcher blames."
		if evidence, advice := j.quoteGPUMemory(first); evidence != nil {
			f.Evidence, f.Advice = append(f.Evidence, evidence...), advice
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
	explainByData(&f, first, episode)
	if first.Exception == nil && first.Stall != nil {
		if inner := first.Stall.Open[len(first.Stall.Open)-1]; inner.Role != dialect.RoleStep {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s was in %s.", subjectOf(culprits[:1]), inner.Name))
		}
	}
	f.Evidence = append(f.Evidence, describeFallout(slices.DeleteFunc(slices.Clone(episode), func(f *steps.Fate) bool { return slices.Contains(culprits, f) }))...)
	return f
}

// describeFallout says what became of the others, a sentence for each way.
func describeFallout(others []*steps.Fate) (evidence []string) {
	groups, ways := map[string][]*steps.Fate{}, []string{}
	slices.SortStableFunc(others, func(a, b *steps.Fate) int { return cmp.Compare(a.Rank, b.Rank) })
	for _, f := range others {
		way := "then " + manner(f)
		switch {
		case gaveUp(f):
			way = "then failed for want of a peer"
		case f.Stopped != 0 && !raised(f):
			way = "then had to be stopped"
		case !f.Failed():
			continue
		}
		if groups[way] = append(groups[way], f); len(groups[way]) == 1 {
			ways = append(ways, way)
		}
	}
	for _, way := range ways[:min(len(ways), maxPlaces)] {
		evidence = append(evidence, fmt.Sprintf("%s %s.", subjectOf(groups[way]), way))
	}
	return evidence
}

// describeLoss reports ranks that died of a peer's failure, when that peer said nothing.
func describeLoss(episode []*steps.Fate) finding.Finding {
	victims := slices.DeleteFunc(slices.Clone(episode), func(f *steps.Fate) bool { return !gaveUp(f) })
	f := finding.Finding{
		Kind:     finding.Crash,
		Began:    runs.Instant(victims[0].Ended),
		Ended:    runs.Instant(victims[0].Ended),
		Summary:  fmt.Sprintf("%s failed for want of a peer, and no rank has reported a fault of its own.", subjectOf(victims)),
		Evidence: []string{"The first said: " + firstLine(cmp.Or(exceptionText(victims[0]), manner(victims[0])))},
		Advice:   "Look for a rank that is not among those: its node may have gone down, or lost its network.",
	}
	if step := victims[0].Step; step != unknown.Int {
		f.Steps = &runs.Steps{step, step}
	}
	return f
}
