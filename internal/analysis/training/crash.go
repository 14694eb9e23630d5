package training

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// When one rank fails the rest follow, and the first to exit is often one of the followers. So a process is blamed by how it
// failed, and the order of failures only breaks ties.

var (
	// lostPeer matches what gloo, NCCL and the rendezvous store raise when another rank has gone.
	lostPeer = regexp.MustCompile(`(?is)^(RuntimeError|torch\.distributed\.\w+): .*(connection (closed|reset) by peer|connection was likely closed|` +
		`remote process exited|ncclRemoteError|communicator was aborted|socket closed|broken pipe)`)
	// peerNeverCame matches what they raise when another rank never came.
	peerNeverCame = regexp.MustCompile(`(?is)^(RuntimeError|torch\.distributed\.\w+): .*(timed out waiting \d+ms|collective operation timeout|` +
		`timeout caused pair closure|monitoredBarrier|wait timeout after|timed out after \d+ seconds waiting for clients|socket timeout)`)
)

const (
	// noticeLag is how late, in nanoseconds, the launcher may notice a death, or a signal that all processes got.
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

// gaveUp reports whether a process failed because a peer had gone or never came.
func gaveUp(f *steps.Fate) bool {
	if text := exceptionText(f); text != "" {
		return lostPeer.MatchString(text) || peerNeverCame.MatchString(text)
	}
	// NCCL's watchdog aborts a process that has waited too long.
	return f != nil && f.Signal == "SIGABRT" && f.Stall != nil && f.Stall.IdleSeconds >= minHangSeconds && stalledWaiting(f.Stall)
}

func stalledWaiting(s *steps.Stall) bool {
	return cmp.Or(s.OnDevice, s.Open[len(s.Open)-1]).Role.Waits()
}

// raisedItself reports whether a process raised an exception of its own, before it was told to end.
func raisedItself(f *steps.Fate) bool {
	if f.Exception == nil || f.Exception.Type == "KeyboardInterrupt" || gaveUp(f) {
		return false
	}
	if f.StoppedFor == steps.StoppedForPeer {
		return f.Ended < f.Stopped
	}
	return f.Stopped == 0 || f.Ended < f.Stopped-noticeLag
}

// diedOfSignal reports whether a process was ended by a signal that was not meant for the whole job.
func diedOfSignal(f *steps.Fate) bool {
	return f.Signal != "" && f.Signal != "SIGINT" && f.Exception == nil && f.Stopped == 0 && !gaveUp(f)
}

// findCrashes reports the failures of each attempt. It must run after findHangs, because it withdraws a hang that a crash caused,
// and does not take the end of a hang for a crash.
func (j *job) findCrashes() {
	if j.table.Filtered {
		return
	}
	groups := groupByAttempt(slices.DeleteFunc(slices.Clone(j.table.Fates), j.wasHelper))
	var crashes []finding.Finding
	for i, deaths := range groups {
		hang := j.hangOf(deaths, i == len(groups)-1)
		hung := hang >= 0
		culprits := findCrashed(deaths, hung)
		var crash finding.Finding
		switch {
		case !hung && !slices.ContainsFunc(deaths, func(f *steps.Fate) bool { return !runs.Instant(f.Ended).Before(j.table.Since) }):
			continue // It is older than the filter, and nobody still waits for it.
		case len(culprits) > 0:
			crash = j.describeCrash(culprits, deaths)
			if hung {
				j.Findings = slices.Delete(j.Findings, hang, hang+1)
			}
		case !hung && slices.ContainsFunc(deaths, gaveUp) && !slices.ContainsFunc(deaths, wasCancelled):
			crash = describeLostPeer(deaths)
		default:
			continue
		}
		crash.Ongoing = !j.resumedAfter(deaths)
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

// resumedAfter reports whether a later start of the job has finished a step. It compares clocks only if none of the ended
// processes got far enough to be in an attempt.
func (j *job) resumedAfter(deaths []*steps.Fate) bool {
	trainedSince := func(w *steps.Worker) bool { return len(w.Steps) > 0 && w.First > deaths[0].Ended }
	trainedLater := false
	for _, attempt := range slices.Backward(j.attempts) {
		if slices.ContainsFunc(attempt, func(w *steps.Worker) bool { return slices.Contains(deaths, w.Tail.Fate) }) {
			return trainedLater
		}
		trainedLater = trainedLater || slices.ContainsFunc(attempt, hasSteps)
	}
	return slices.ContainsFunc(j.table.Workers, trainedSince)
}

func wasCancelled(f *steps.Fate) bool {
	return f.Stopped != 0 && f.StoppedFor != steps.StoppedForPeer && (f.Ended == 0 || f.Ended > f.Stopped-noticeLag) ||
		f.Signal == "SIGINT" || f.Exception != nil && f.Exception.Type == "KeyboardInterrupt"
}

// wasHelper reports whether a process is irrelevant to a crash: it has not ended, or it sent no spans and its rank went on
// training after it ended.
func (j *job) wasHelper(f *steps.Fate) bool {
	return f.Ended == 0 || f.First == 0 && slices.ContainsFunc(j.table.Workers, func(w *steps.Worker) bool {
		n := len(w.Steps)
		return w.Rank == f.Rank && w.Host == f.Host && n > 0 && w.First < f.Ended && f.Ended < w.Steps[n-1].End
	})
}

// hangOf returns the index of the hang finding that some processes' deaths ended, or -1.
func (j *job) hangOf(deaths []*steps.Fate, isLast bool) int {
	attempt := slices.IndexFunc(j.attempts, func(workers []*steps.Worker) bool {
		return slices.ContainsFunc(workers, func(w *steps.Worker) bool { return slices.Contains(deaths, w.Tail.Fate) })
	})
	earlier, wasFound := j.hangs[attempt]
	return slices.IndexFunc(j.Findings, func(f finding.Finding) bool {
		if attempt < len(j.attempts)-1 {
			return wasFound && f.Kind == finding.Hang && f.Began.Equal(earlier.Began)
		}
		// The last attempt's hang may come from dumps, or have been changed by them, so it is not looked up in j.hangs.
		return isLast && f.Kind == finding.Hang && f.Ongoing
	})
}

// groupByAttempt sorts processes by when they failed, and groups those of one attempt. A new group begins with a rank that has
// ended before, or with a process that began well after the group's first had ended.
func groupByAttempt(fates []*steps.Fate) (groups [][]*steps.Fate) {
	const clockSlack = 10e9
	slices.SortStableFunc(fates, func(a, b *steps.Fate) int { return cmp.Compare(failedAt(a), failedAt(b)) })
	var ranks map[int]int64 // when each ended
	for _, f := range fates {
		n := len(groups) - 1
		ended, again := ranks[f.Rank]
		if n < 0 || again && f.Rank != unknown.Int && (f.First == 0 || f.First > ended) || f.First > groups[n][0].Ended+clockSlack {
			groups = append(groups, nil)
			ranks = map[int]int64{}
			n++
		}
		groups[n] = append(groups[n], f)
		ranks[f.Rank] = f.Ended
	}
	return groups
}

// failedAt is when a process failed. An exception has its own time, while any other end was noticed a little late.
func failedAt(f *steps.Fate) int64 {
	if f.Exception == nil {
		return f.Ended - noticeLag
	}
	return f.Ended
}

// findCrashed returns the first process that failed by itself, with all that failed in the same way.
func findCrashed(deaths []*steps.Fate, hung bool) []*steps.Fate {
	// A process that was killed after a long stall was ended because of the hang, and did not crash.
	stalled := func(f *steps.Fate) bool { return hung && f.Stall != nil && f.Stall.IdleSeconds >= minHangSeconds }
	first := slices.IndexFunc(deaths, func(f *steps.Fate) bool { return raisedItself(f) || diedOfSignal(f) && !stalled(f) })
	failed := func(f *steps.Fate) bool { return raisedItself(f) || diedOfSignal(f) }
	if first < 0 {
		// A process that left without an error has failed only if others then failed or were stopped.
		fallout := slices.IndexFunc(deaths, gaveUp)
		stopped := slices.ContainsFunc(deaths, func(f *steps.Fate) bool { return f.StoppedFor == steps.StoppedForPeer })
		failed = func(f *steps.Fate) bool {
			return f.Exception == nil && f.Signal == "" && f.Stopped == 0 && !stalled(f) &&
				(fallout >= 0 && failedAt(f) <= deaths[fallout].Ended || stopped && f.Code > 0)
		}
		first = slices.IndexFunc(deaths, failed)
		if first < 0 || slices.ContainsFunc(deaths, wasCancelled) && !hung {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(deaths), func(f *steps.Fate) bool {
		return !failed(f) || describeEnding(f) != describeEnding(deaths[first])
	})
}
