package terminal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// These keep the section to about a screen and a half; --json has the rest.
const (
	maxRolloutStages  = 16
	maxRolloutSteps   = 12
	maxRolloutErrors  = 5
	maxRolloutWorkers = 8
	maxRolloutTools   = 8
	maxLongestRuns    = 5
	maxRolloutsListed = 15
)

func rolloutsHeadline(r *rollouts.Report) string {
	text := words.Count(r.Count, "rollout")
	if r.Steps > 0 {
		text += " in " + words.Count(r.Steps, "step")
	}
	if n := len(r.Workers) + r.WorkersCut; n > 1 {
		text += " on " + words.Count(n, "worker")
	}
	if r.StepSeconds != nil && r.Steps > 0 {
		text += ", median step " + words.Seconds(r.StepSeconds.P50)
	}
	return text
}

func (p *page) rollouts(r *rollouts.Report) {
	p.rolloutTotals(r)
	p.rolloutStages(r)
	p.rolloutAgents(r.Agents)
	p.rolloutErrors(r.Errors)
	if r.Independent {
		p.longestRuns(r)
		return
	}
	p.rolloutSteps(r)
	p.rolloutWorkers(r)
	if r.Steps == 1 {
		p.heading("Last to end")
		shown := r.Latest[:min(len(r.Latest), maxRolloutsListed)]
		p.rolloutTable(2, shown)
		p.leftOut(len(r.Latest)+r.LatestCut-len(shown), "`steplens rollouts` lists")
	}
}

// longestRuns is for agents, which have no steps.
func (p *page) longestRuns(r *rollouts.Report) {
	runs := slices.DeleteFunc(slices.Clone(r.Latest), func(run rollouts.Rollout) bool { return run.Seconds == nil })
	slices.SortStableFunc(runs, func(x, y rollouts.Rollout) int { return cmp.Compare(*y.Seconds, *x.Seconds) })
	if len(runs) > 0 {
		p.heading("The longest of the latest " + words.Count(len(runs), "rollout"))
		p.criticalPaths(runs[:min(len(runs), maxLongestRuns)])
	}
}

func (p *page) criticalPaths(list []rollouts.Rollout) {
	var rows [][]string
	for _, r := range list {
		rows = append(rows, []string{shorten(r.ID, 36), optional(r.Seconds, words.Seconds), optional(r.OutputTokens, words.Number), criticalPath(r)})
	}
	p.sparseTable(2, "lrrl", []string{"rollout", "took", "tokens", "waited for"}, rows)
}

// leftOut ends a table that was cut short.
func (p *page) leftOut(rows int, where string) {
	if rows > 0 {
		p.remark(faint, fmt.Sprintf("and %s more, which %s", words.Number(rows), where))
	}
}

// countsText writes counts, the largest first: "250 completed, 6 failed".
func countsText(counts map[string]int) string {
	labels := largestFirst(counts, func(count int) float64 { return float64(count) })
	for i, label := range labels {
		labels[i] = words.Number(counts[label]) + " " + shorten(label, 24)
	}
	return strings.Join(labels, ", ")
}

func (p *page) rolloutTotals(r *rollouts.Report) {
	p.heading("Rollouts")
	line := func(label, format string, args ...any) {
		p.labelled(fmt.Sprintf("  %-11s", label), 13, plain, fmt.Sprintf(format, args...))
	}
	status := countsText(r.Status)
	if r.Resumed > 0 {
		status += "; " + words.Number(r.Resumed) + " resumed or retried"
	}
	line("status", "%s", status)
	if d := r.OutputTokens; d != nil {
		text := fmt.Sprintf("median %s, p95 %s, longest %s", words.Number(int64(d.P50)), words.Number(int64(d.P95)), words.Number(int64(d.Max)))
		if r.SecondsPerToken != nil {
			text += "; " + words.Seconds(r.SecondsPerToken.P50) + " each"
		}
		line("tokens out", "%s", text)
	}
	if len(r.FinishReasons) > 0 {
		line("finish", "%s", countsText(r.FinishReasons))
	}
	if r.MeanReward != nil {
		line("reward", "mean %.3g", *r.MeanReward)
	}
	if d := r.Staleness; d != nil {
		line("staleness", "the weights were %.2g steps behind on average, and %.0f at most", d.Mean, d.Max)
	}
	if t := r.Tail; t != nil && t.Cost > 0 && !r.Independent {
		line("tail", "the slowest 5%% took %s of %s (%s); with the slowest 1%%, 5%% or 10%% cut off, that would be %s, %s or %s",
			words.Seconds(t.Cost), words.Seconds(t.Seconds), words.Percent(t.Cost/t.Seconds),
			words.Seconds(t.Without1), words.Seconds(t.Without5), words.Seconds(t.Without10))
	}
	g := r.Groups
	if g == nil {
		return
	}
	if g.Equal != nil && g.Equal.Groups == 0 {
		line("groups", "%s of %s had mixed rewards", words.Number(g.Mixed), words.Number(g.Groups))
	} else if g.Equal != nil {
		line("groups", "%s of %s had mixed rewards; %s had equal ones, and teach nothing: %s",
			words.Number(g.Mixed), words.Number(g.Groups), words.Number(g.Equal.Groups), spentText(*g.Equal, g.Spent))
	}
	label := "discarded"
	for _, reason := range slices.Sorted(maps.Keys(g.Reasons)) {
		spent := g.Reasons[reason]
		what := words.Count(spent.Rollouts, "rollout")
		if spent.Groups > 0 {
			what += " of " + words.Count(spent.Groups, "group")
		}
		line(label, "%s (%s): %s", what, shorten(reason, 60), spentText(spent, g.Spent))
		label = ""
	}
}

// spentText writes the time and tokens of some groups, as shares of all where they are part of them.
func spentText(part, all rollouts.Spent) string {
	text := words.Seconds(part.Seconds) + " of rollouts"
	if all.Seconds >= part.Seconds && all.Seconds > 0 {
		text += " (" + words.Percent(part.Seconds/all.Seconds) + ")"
	}
	if part.OutputTokens > 0 {
		text += " and " + words.Count(part.OutputTokens, "token")
	}
	return text
}

func (p *page) rolloutStages(r *rollouts.Report) {
	total := 0.0
	for _, self := range r.SelfSeconds {
		total += self
	}
	heaviest := slices.SortedStableFunc(slices.Values(r.StageOrder), func(a, b string) int { return cmp.Compare(r.SelfSeconds[b], r.SelfSeconds[a]) })
	heaviest = heaviest[:min(len(heaviest), maxRolloutStages)]
	var rows [][]string
	for _, stage := range r.StageOrder {
		if slices.Contains(heaviest, stage) {
			rows = append(rows, append(distRow(stage, r.Stages[stage]), words.Percent(r.SelfSeconds[stage]/cmp.Or(total, 1))))
		}
	}
	if len(rows) > 0 {
		p.raw("")
		p.table(2, distAlign+"r", append(distHeader("stage"), "self time"), rows)
		p.leftOut(len(r.StageOrder)-len(rows), "--json has")
	}
}

func (p *page) rolloutAgents(a *rollouts.Agents) {
	if a == nil {
		return
	}
	p.heading("Agents")
	var rows [][]string
	if t := a.Turns; t != nil {
		rows = append(rows, []string{
			"turns", words.Number(t.Count), fmt.Sprintf("%.1f", t.Mean),
			words.Number(int64(t.P50)), words.Number(int64(t.P95)), words.Number(int64(t.Max)), words.Number(int64(t.Sum)),
		})
	}
	add := func(name string, t *rollouts.Total) {
		if t != nil {
			rows = append(rows, append(distRow(name, t.Dist), words.Seconds(t.Sum)))
		}
	}
	add("model", a.ModelSeconds)
	add("tools", a.ToolSeconds)
	add("tools (inferred from gaps)", a.InferredToolSeconds)
	add("sandbox set-up", a.SandboxSeconds)
	p.table(2, distAlign+"r", append(distHeader("for each rollout"), "sum"), rows)

	all := map[string]*stats.Dist{}
	maps.Copy(all, a.Tools)
	for name, d := range a.InferredTools {
		all[name+" (inferred)"] = d
	}
	tools := largestFirst(all, totalSeconds)
	if len(tools) > 0 {
		rows = nil
		for _, tool := range tools[:min(len(tools), maxRolloutTools)] {
			add(tool, &rollouts.Total{Dist: all[tool], Sum: totalSeconds(all[tool])})
		}
		p.raw("")
		p.table(2, distAlign+"r", append(distHeader("tool"), "sum"), rows)
		p.leftOut(len(tools)-len(rows), "--json has")
	}
}

func (p *page) rolloutErrors(errors []rollouts.Error) {
	if len(errors) == 0 {
		return
	}
	p.heading("Errors")
	var rows [][]string
	for _, e := range errors[:min(len(errors), maxRolloutErrors)] {
		rows = append(rows, []string{words.Number(e.Count), words.Number(e.Failed), shorten(e.Stage, 30), shorten(e.Cause, 52)})
	}
	p.table(2, "rrll", []string{"count", "fatal", "stage", "cause"}, rows)
	p.leftOut(len(errors)-len(rows), "--json has")
}

func (p *page) rolloutSteps(r *rollouts.Report) {
	shown := r.ByStep[max(len(r.ByStep)-maxRolloutSteps, 0):]
	if earlier := len(r.ByStep) + r.ByStepCut - len(shown); earlier > 0 {
		p.heading(fmt.Sprintf("The latest steps; --steps A-B shows the %s before them", words.Number(earlier)))
	} else {
		p.heading("Steps")
	}
	var rows [][]string
	var slowest *rollouts.Step
	for i, s := range shown {
		others := maps.Clone(s.Status)
		delete(others, "completed")
		row := []string{stepName(s), words.Number(s.Count), "", "", "", "", countsText(others)}
		if s.Tail != nil {
			copy(row[2:], []string{words.Seconds(s.Seconds), words.Seconds(s.Without5), runningBars(s.Curve), shorten(s.Last[0].ID, 12)})
			if !s.Open && (slowest == nil || s.Seconds > slowest.Seconds) {
				slowest = &shown[i]
			}
		}
		rows = append(rows, row)
	}
	p.sparseTable(2, "lrrrlll", []string{"step", "rollouts", "took", "95% by", "yet to end", "last", "not completed"}, rows)
	if slowest == nil {
		return
	}
	p.raw("")
	if len(shown) > 1 {
		p.prose(2, fmt.Sprintf("Step %s took longest of these. The critical paths of the rollouts that ended it:", stepName(*slowest)))
	} else {
		p.prose(2, "Critical paths of the rollouts that ended the step:")
	}
	p.criticalPaths(slowest.Last)
}

func stepName(s rollouts.Step) string {
	name := cmp.Or(optional(s.Step, plainNumber), "-")
	if s.Round > 0 {
		name += fmt.Sprintf(" round %d", s.Round)
	}
	if s.Open {
		name += " (open)"
	}
	return name
}

func plainNumber(n int64) string { return strconv.FormatInt(n, 10) }

// optional writes a value, or nothing if it is unknown.
func optional[T any](value *T, text func(T) string) string {
	if value == nil {
		return ""
	}
	return text(*value)
}

// runningBars draws the share of a step's rollouts that had yet to end, from its start to its end.
func runningBars(curve []float64) string {
	shares := make([]float64, 20)
	for i := range shares {
		ended, _ := slices.BinarySearch(curve, curve[len(curve)-1]*(float64(i)+0.5)/float64(len(shares)))
		shares[i] = 1 - float64(ended)/float64(len(curve))
	}
	return intervalBars(shares, 1)
}

// criticalPath names, in order, the stages for which a rollout's end waited more than a hundredth of its time.
func criticalPath(r rollouts.Rollout) string {
	var total float32
	for _, v := range r.Path {
		total += v.CriticalSeconds
	}
	var parts []string
	for _, v := range r.Path {
		if v.CriticalSeconds > total/100 {
			parts = append(parts, shorten(v.Stage, 30)+" "+words.Seconds(float64(v.CriticalSeconds)))
		}
	}
	return strings.Join(parts, " > ")
}

func (p *page) rolloutWorkers(r *rollouts.Report) {
	if len(r.Workers) < 2 {
		return
	}
	p.heading("Workers, the slowest first")
	var rows [][]string
	for _, w := range r.Workers[:min(len(r.Workers), maxRolloutWorkers)] {
		ratio := ""
		if w.Ratio > 0 {
			ratio = fmt.Sprintf("%.2f", w.Ratio)
		}
		rows = append(rows, []string{
			shorten(w.Name, 36), shorten(w.Place, 24), words.Number(w.Calls), words.Number(w.OutputTokens),
			fmt.Sprintf("%.1f", w.Load), words.Seconds(w.SecondsPerToken), ratio,
		})
	}
	p.sparseTable(2, "llrrrrr", []string{"worker", "on", "calls", "tokens", "at a time", "a token", "vs peers"}, rows)
	p.leftOut(len(r.Workers)+r.WorkersCut-len(rows), "--json has")
}
