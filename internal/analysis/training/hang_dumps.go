package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/waitgraph"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// dumpLag is how long after a job's last collective its steps may still end, in nanoseconds, on clocks that differ a little.
const dumpLag = 10e9

// findHangInDumps judges the flight-recorder dumps that came with a run, and puts that together with any hang that its spans show.
func (j *job) findHangInDumps() {
	ranks, outdated, last := latestDumps(j.table.Dumps)
	if len(ranks) == 0 || j.table.Filtered || runs.Instant(last).Before(j.table.Since) {
		return
	}
	v := waitgraph.Judge(ranks, 0)
	outdated = slices.Sorted(slices.Values(append(outdated, v.Outdated...)))
	if len(outdated) > 0 {
		j.hint("The dumps of %s are from an earlier time than the rest, and were left out.", words.Numbered("rank", outdated))
	}
	switch v.Reason {
	case waitgraph.Moving:
		j.hint("The dumps cannot be compared: some ranks have finished collectives that others have not begun. " +
			"They were written while the job was moving, or are from different starts of it.")
		return
	case waitgraph.None:
		j.hintAtIdleDumps(ranks, v.Missing)
		return
	}
	f := describeDumps(v)
	f.Began, f.Ended = runs.Instant(min(cmp.Or(v.Call.At, last), last)), runs.Instant(last)
	f.Ongoing = !slices.ContainsFunc(j.table.Workers, func(w *steps.Worker) bool { return w.StepsBefore(last+dumpLag) < len(w.Steps) })
	at := slices.IndexFunc(j.Findings, func(f finding.Finding) bool { return f.Kind == finding.Hang && f.Ongoing })
	if at < 0 || !f.Ongoing {
		if v.Reason != waitgraph.Mismatch && v.Reason != waitgraph.Stalled {
			f.Evidence = append(f.Evidence, "That holds if the job had stopped, as after a timeout. Dumps of a running job can look the same.")
		}
		j.report(f)
		return
	}
	seen := &j.Findings[at]
	switch {
	case seen.Group != "" && len(seen.Ranks) > 0: // The launcher has collected the same.
	case v.Reason == waitgraph.Unrecorded && len(seen.Ranks) > 0: // Spans say more than a missing dump does.
	case len(f.Ranks) == 0 && f.Cause != finding.CauseMismatch, slices.Equal(f.Ranks, seen.Ranks) && f.Cause == seen.Cause:
		seen.Collective, seen.Group, seen.Waits = f.Collective, f.Group, f.Waits
		seen.Evidence = append(seen.Evidence, f.Evidence...)
	default:
		f.Steps, f.CostSeconds, f.Began, f.Ended = seen.Steps, seen.CostSeconds, seen.Began, seen.Ended
		f.Evidence = append(f.Evidence, seen.Evidence...)
		*seen = f
	}
}

// latestDumps returns each rank's latest dump, preferring one with stacks among those of the same moment. It also returns the
// ranks whose dumps an earlier job left behind, and the time of the last call in any dump.
func latestDumps(dumps []steps.Flight) (ranks []waitgraph.Rank, outdated []int, last int64) {
	// JSON's times are read to the microsecond.
	const sameMoment = 1e6
	byRank := map[int]steps.Flight{}
	for _, d := range dumps {
		known, ok := byRank[d.Rank]
		if !ok || d.At > known.At+sameMoment || d.At > known.At-sameMoment && len(d.Stacks) > len(known.Stacks) {
			byRank[d.Rank] = d
			last = max(last, d.At)
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		if d := byRank[rank]; steps.Seconds(last-d.At) > maxSecondsAfter(d) {
			outdated = append(outdated, rank)
		} else {
			ranks = append(ranks, waitgraph.Rank{Number: rank, Record: d.Record})
		}
	}
	return ranks, outdated, last
}

// maxSecondsAfter is the longest that a job can have gone on after the last call in a rank's dump. A rank with an unfinished call
// would have timed out. One without may have been stuck for long while the others did not need it.
func maxSecondsAfter(d steps.Flight) float64 {
	const clockSlack, longestUnnoticed = 60, 3600
	lead := cmp.Or(d.TimeoutSeconds, graceSeconds) + clockSlack
	if !slices.ContainsFunc(d.Calls, func(c flight.Call) bool { return c.Pending }) {
		return max(lead, longestUnnoticed-clockSlack)
	}
	return lead
}

func (j *job) hintAtIdleDumps(ranks []waitgraph.Rank, missing []int) {
	if !slices.ContainsFunc(ranks, func(r waitgraph.Rank) bool { return len(r.Record.Calls)+len(r.Record.Statuses) > 0 }) {
		j.hint("The dumps hold no collectives. Set TORCH_FR_BUFFER_SIZE=2000, " +
			"or before PyTorch 2.8 TORCH_NCCL_TRACE_BUFFER_SIZE, or use `steplens run`.")
		return
	}
	text := "No dump has an unfinished collective. " +
		"If the job had stopped, it was in something that the recorder does not see, such as its own code; " +
		"`steplens run` would give each rank's line."
	if len(missing) > 0 {
		text += fmt.Sprintf(" There is no dump of %s, for which the others may have timed out.", words.Numbered("rank", missing))
	}
	j.hint("%s", text)
}

func describeDumps(v waitgraph.Verdict) finding.Finding {
	f := finding.Finding{Kind: finding.Hang, Ranks: v.Culprits, Evidence: v.Evidence}
	f.SetLine(v.Call.Stack.Function, v.Call.Stack.Place)
	f.Collective, f.Group = v.Call.Operation, v.Call.Group
	f.Waits = v.Waits(f.Ranks)
	if len(f.Ranks) == 0 {
		f.Waits = v.Waits(v.Suspects)
	}
	if len(f.Ranks) > 0 && v.Reason != waitgraph.Unrecorded || v.Reason == waitgraph.Inside {
		f.Cause = finding.CauseStuck
	}
	suspects := words.Numbered("rank", v.Suspects)
	f.Summary = fmt.Sprintf("%s stopped the job by never beginning %s.", f.Who(), v.Call)
	f.Advice = "Look at the output of each rank named, and at what follows its last collective. " +
		"Dumps do not show a wait to connect a new group: `steplens run` does, and gives each rank's line."
	switch {
	case v.Reason == waitgraph.Absent && len(f.Ranks) > 0 && (f.Collective == flight.Send || f.Collective == flight.Recv):
		f.Summary = fmt.Sprintf("%s stopped the job by never answering a %s.", f.Who(), v.Call)
	case v.Reason == waitgraph.Mismatch:
		f.Cause, f.Summary, f.Advice = finding.CauseMismatch, mismatchSummary(&f, v, "")+".", adviceOnMismatch
		if len(f.Ranks) == 0 {
			f.Advice += " `steplens run` also counts each rank's batches, and names one that ran out."
		}
	case v.Reason == waitgraph.Stalled:
		f.Summary = fmt.Sprintf("The GPU of %s stopped, and with it the job, in %s.", words.Numbered("rank", f.Ranks), v.Call)
		if len(f.Ranks) > 1 {
			f.Summary = fmt.Sprintf("The GPUs of %s stopped, and with them the job, in %s.", words.Numbered("rank", f.Ranks), v.Call)
		}
		f.Advice = "Look for a CUDA error in the output of each, and for Xid errors in its host's kernel log."
	case v.Reason == waitgraph.Unrecorded && len(v.Suspects) == 1:
		f.Summary = fmt.Sprintf("Rank %d wrote no dump that could be read, and no other rank is missing from %s.", v.Suspects[0], v.Call)
		f.Advice = "A rank that has crashed writes none: look at its output, and at its host's kernel log. If it has a dump, add that."
	case v.Reason == waitgraph.Unrecorded:
		f.Summary = fmt.Sprintf("The job stopped in %s, and the dumps of %s, which would say why, are missing.", v.Call, suspects)
		f.Advice = "Add the dumps of every node. If those ranks wrote none, their nodes may have gone down."
	case v.Reason == waitgraph.Inside:
		f.Summary = fmt.Sprintf("The job stopped in %s, and no rank stands out.", v.Call)
		f.Advice = fmt.Sprintf("Suspect the network between %s, or a GPU that is stuck before that call. "+
			"With TORCH_NCCL_ENABLE_TIMING=1 the dumps tell those apart.", suspects)
	case len(f.Ranks) == 0:
		f.Summary = fmt.Sprintf("The job stopped in %s, waiting for one of %s.", v.Call, suspects)
		f.Advice = "Run it under `steplens run`, which also sees those waits, and gives each rank's line."
	}
	if v.Reason == waitgraph.Unrecorded {
		f.Evidence = append(f.Evidence, "Without its dump, a rank that died cannot be told from one that is in that call too, "+
			"or waits for another rank.")
	}
	f.Evidence = append(f.Evidence, waitgraph.Sentences(f.Waits)...)
	if v.Call.Stack.Text != "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("That %s was called from\n%s", cmp.Or(f.Collective, "collective"), v.Call.Stack.Text))
	}
	others := slices.DeleteFunc(slices.Clone(v.Missing), func(rank int) bool {
		return v.Reason == waitgraph.Unrecorded && slices.Contains(v.Suspects, rank)
	})
	if len(others) > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("There is no dump of %s, which may have failed too.", words.Numbered("rank", others)))
	}
	return f
}

// mismatchSummary returns a sentence without its full stop. When is empty, or such as " in step 7".
func mismatchSummary(f *finding.Finding, v waitgraph.Verdict, when string) string {
	if len(f.Ranks) == 0 {
		return fmt.Sprintf("The job stopped%s because %s are in calls that do not match", when, words.Numbered("rank", v.Suspects))
	}
	return fmt.Sprintf("%s stopped the job%s with a call that the others are not in: %s", f.Who(), when, v.Call)
}

const adviceOnMismatch = "All ranks of a group must make the same calls in the same order, with equal sizes and types. " +
	"Look for code that only some ranks reach, or data that ends early on some."
