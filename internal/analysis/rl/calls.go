package rl

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/steplens/steplens/internal/analysis/calls"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/marks"
	"github.com/steplens/steplens/internal/support/interval"
	"github.com/steplens/steplens/internal/support/words"
)

// This file judges the calls that the trainer itself makes, which hold it up for as long as they take. Package rollouts judges
// the calls within rollouts.

// function is one function's calls on all ranks, in order of start.
type function struct {
	marks.Function
	spans []interval.Interval
}

// functions returns the functions of a role. Spans that name no function, such as one around all rewards, count only if no
// span names one.
func (j *join) functions(role dialect.Role) (all []function) {
	named := j.hasNamedFunction(role)
	witnesses := j.Training.Longest.ReferenceLives
	for _, c := range j.Marks {
		isTrainerMethod := c.Remote && len(witnesses) > 0 && strings.HasPrefix(c.Name, witnesses[0].Service+".")
		if c.Role != role || c.Named != named || isTrainerMethod {
			continue
		}
		if len(all) == 0 || all[len(all)-1].Name != c.Name {
			all = append(all, function{Function: c.Function})
		}
		all[len(all)-1].spans = append(all[len(all)-1].spans, c.Spans...)
	}
	for _, f := range all {
		slices.SortStableFunc(f.spans, func(a, b interval.Interval) int { return cmp.Compare(a.Start, b.Start) })
	}
	return all
}

func (j *join) hasNamedFunction(role dialect.Role) bool {
	return slices.ContainsFunc(j.Marks, func(c marks.Calls) bool { return c.Role == role && c.Named })
}

func (j *join) findSlowCalls() {
	for _, role := range [...]dialect.Role{dialect.RoleReward, dialect.RoleTool} {
		for _, f := range j.functions(role) {
			if j.isOwn(f.Function) {
				j.findStalls(f)
			}
		}
	}
	j.findLoops(dialect.RoleTool, 2)
	j.findLoops(dialect.RoleReward, minRewardLoop)
}

// minRewardLoop is the number of reward calls in a row that shows a loop over the answers. Fewer may be several reward
// functions that each score the whole batch.
const minRewardLoop = 8

// isOwn reports whether a function's spans are the trainer's. Where rollouts are traced, spans that name no function may be
// stages of those.
func (j *join) isOwn(f marks.Function) bool {
	return f.Named || j.timeline == nil || len(j.timeline.Running) == 0
}

// ordinalAt returns the index of the step in which an instant lies, or -1.
func (j *join) ordinalAt(at int64) int {
	all := j.report.Steps
	if i := sort.Search(len(all), func(i int) bool { return all[i].End > at }); i < len(all) && all[i].Start <= at {
		return i
	}
	return -1
}

// callsInSteps returns the calls of a function that began within a step.
func (j *join) callsInSteps(f function) (all []calls.Call) {
	for _, span := range f.spans {
		if ordinal := j.ordinalAt(span.Start); ordinal >= 0 {
			all = append(all, calls.Call{Start: span.Start, End: span.End, Ordinal: ordinal})
		}
	}
	return all
}

// hintAtMixes points out each function with too many slow calls for any to count as a stall, if they would be a finding as stalls.
func (j *join) hintAtMixes(role dialect.Role) {
	explained := slices.ContainsFunc(j.Findings, func(f finding.Finding) bool {
		return f.Kind == finding.SlowCall && f.Stage == string(training.PartOf(role)) || f.Phase != "" && j.roleOf(f.Phase) == role
	})
	if explained {
		return
	}
	for _, f := range j.functions(role) {
		all := j.callsInSteps(f)
		mix, found := calls.FindMix(all)
		if !found || !j.isOwn(f.Function) {
			continue
		}
		var whole, excess []interval.Interval
		for _, c := range all {
			whole = append(whole, interval.Interval{Start: c.Start, End: c.End})
			excess = append(excess, interval.Interval{Start: min(c.Start+int64(mix.Quick*1e9), c.End), End: c.End})
		}
		if seconds := sumOf(j.report.Steps, length); interval.Union(excess).Seconds() >= calls.MinShare*seconds {
			share := min(interval.Union(whole).Seconds()/seconds, 1)
			j.hint("Calls of %s take %s of the time in steps. %s", title(f.Function), words.Percent(share), mix.Describe())
		}
	}
}

// findStalls charges the time during which a call on any rank was running beyond the usual length.
func (j *join) findStalls(f function) {
	all := j.callsInSteps(f)
	usual, excess := calls.Stalls(all)
	var lost []interval.Interval
	for i, seconds := range excess {
		if seconds > 0 {
			lost = append(lost, interval.Interval{Start: all[i].End - int64(seconds*1e9), End: all[i].End})
		}
	}
	set := interval.Union(slices.Clone(lost))
	cost := func(in []Step) float64 { return set.Within(in[0].Start, in[len(in)-1].End) }
	for _, in := range j.lossyRuns(calls.MinShare, cost) {
		stalls := set.Overlapping(in[0].Start, in[len(in)-1].End)
		if len(stalls) < calls.MinStalls {
			continue
		}
		var excesses []float64
		for _, span := range lost {
			if span.End > in[0].Start && span.Start < in[len(in)-1].End {
				excesses = append(excesses, span.Seconds())
			}
		}
		found := j.slowCall(f.Function, finding.CauseStalls, in, cost(in), stalls)
		found.Summary = fmt.Sprintf("%s of %s stalled, which cost %s.", words.Count(len(excesses), "call"), title(f.Function),
			j.price(found.CostSeconds))
		found.Evidence = []string{calls.DescribeStalls(usual, excesses, len(all))}
		found.Advice = "Give it a time limit, and see what the slow calls were given. The whole step waits for it."
		j.nameLine(&found, in)
		j.add(found, in)
	}
}

func title(f marks.Function) string {
	if f.Role == dialect.RoleTool && f.Named {
		return "the tool " + f.Name
	}
	return f.Name
}

// A fault is over once it has not shown for quietFactor times its mean pause.
const quietFactor = 12

// slowCall returns a finding that covers the given steps from the first with a loss to the last.
func (j *join) slowCall(f marks.Function, cause string, in []Step, cost float64, losses interval.Set) finding.Finding {
	affected := slices.DeleteFunc(slices.Clone(in), func(s Step) bool { return len(losses.Overlapping(s.Start, s.End)) == 0 })
	found := j.finding(finding.SlowCall, affected, cost)
	found.Cause = cause
	found.Function = f.Name
	found.Stage = string(training.PartOf(f.Role))
	found.Phase = found.Stage
	first, last := j.ordinalAt(affected[0].Start), j.ordinalAt(affected[len(affected)-1].Start)
	found.Ongoing = len(j.report.Steps)-1-last <= minSteps+quietFactor*(last-first+1-len(affected))/len(affected)
	return found
}

// nameLine adds the line at which samples found most of a function's time.
func (j *join) nameLine(f *finding.Finding, in []Step) {
	seconds, whole := map[string]float64{}, 0.0
	for _, window := range in[0].Worker.Samples {
		for _, t := range window.Tallies {
			_, name, _ := strings.Cut(t.Phase, " ")
			if name == f.Function && t.Place.Own && window.End > in[0].Start && window.Start < in[len(in)-1].End {
				seconds[t.Place.Place()] += float64(t.Seconds)
				whole += float64(t.Seconds)
			}
		}
	}
	for place, own := range seconds {
		if own > whole/2 && own >= f.CostSeconds/2 {
			f.Place = place
			f.Evidence = append(f.Evidence, fmt.Sprintf("Most of that time is at %s.", place))
		}
	}
}

// call is one call that a trainer made.
type call struct {
	interval.Interval
	function marks.Function
}

// round is calls that were made one after another.
type round []call

func (r round) seconds() float64 { return float64(r[len(r)-1].End-r[0].Start) / 1e9 }

// roundsOf returns the rounds of a role that have at least minCalls calls, in order of start.
// A round of rewards calls one function, and a round of tools may call several.
func (j *join) roundsOf(role dialect.Role, minCalls int) (rounds []round) {
	named := j.hasNamedFunction(role)
	byProcess := map[any][]call{}
	for _, c := range j.Marks {
		if c.Role != role || c.Named != named || !j.isOwn(c.Function) || c.Async {
			continue
		}
		for _, span := range c.Spans {
			byProcess[c.Process] = append(byProcess[c.Process], call{span, c.Function})
		}
	}
	follows := func(a, b call) bool {
		return b.Start >= a.End-calls.Tolerance && b.Start-a.End < calls.MaxGap && (role == dialect.RoleTool || a.function == b.function)
	}
	for _, all := range byProcess {
		slices.SortFunc(all, func(a, b call) int { return cmp.Compare(a.Start, b.Start) })
		for len(all) > 0 {
			n := 1
			for n < len(all) && follows(all[n-1], all[n]) {
				n++
			}
			if n >= minCalls {
				rounds = append(rounds, all[:n])
			}
			all = all[n:]
		}
	}
	slices.SortFunc(rounds, func(a, b round) int { return cmp.Compare(a[0].Start, b[0].Start) })
	return rounds
}

// findLoops reports calls that a trainer makes for one rollout after another. The cost assumes that, made at once, they would
// take as long as the longest.
func (j *join) findLoops(role dialect.Role, minCalls int) {
	rounds := j.roundsOf(role, minCalls)
	var lost []interval.Interval
	for _, r := range rounds {
		longest := slices.MaxFunc(r, func(a, b call) int { return cmp.Compare(a.Seconds(), b.Seconds()) })
		lost = append(lost, interval.Interval{Start: r[0].Start + longest.End - longest.Start, End: r[len(r)-1].End})
	}
	set := interval.Union(lost)
	cost := func(in []Step) float64 { return set.Within(in[0].Start, in[len(in)-1].End) }
	for _, in := range j.lossyRuns(calls.MinShare, cost) {
		var longest round
		for _, r := range rounds {
			if r[len(r)-1].End > in[0].Start && r[0].Start < in[len(in)-1].End && (longest == nil || r.seconds() > longest.seconds()) {
				longest = r
			}
		}
		seconds := map[marks.Function]float64{}
		for _, c := range longest {
			seconds[c.function] += c.Seconds()
		}
		main := slices.MaxFunc(longest, func(a, b call) int { return cmp.Compare(seconds[a.function], seconds[b.function]) }).function
		f := j.slowCall(main, finding.CauseSerial, in, cost(in), set)
		// The time that a finding of stalls has been charged with is not there to be saved again.
		if stalls := j.during(&f, finding.SlowCall); stalls != nil && stalls.Stage == f.Stage {
			inCalls := sumOf(in, waited) - sumOf(in, func(s Step) float64 { return s.generated })
			f.CostSeconds = min(f.CostSeconds, inCalls-stalls.CostSeconds)
			if f.CostSeconds < calls.MinShare*sumOf(in, length) {
				continue
			}
		}
		f.Summary = fmt.Sprintf("Calls of %s ran one at a time, which cost %s.", title(main), j.price(f.CostSeconds))
		f.Evidence = []string{fmt.Sprintf("The longest round had %s in a row, and took %s.",
			words.Count(len(longest), "call"), words.Seconds(longest.seconds()))}
		f.Advice = "Make the calls side by side, in a pool of threads or processes."
		if role == dialect.RoleTool && main.Named {
			f.Advice = "Declare the tool with `async def`, and await what it waits for: TRL runs those side by side."
		}
		j.add(f, in)
	}
}
