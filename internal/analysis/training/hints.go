package training

import (
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// NoProfilerSteps is the hint for a PyTorch profiler trace in which nothing marks a step.
const NoProfilerSteps = "This profiler trace has no steps. Record ProfilerActivity.CPU, give torch.profiler.profile a schedule, " +
	"such as schedule(wait=1, warmup=1, active=10), and call its step() after each training step. " +
	"Mark phases with torch.profiler.record_function."

// addHints says what the data cannot tell, and what to turn on.
func (j *job) addHints(r *Report, teams []*job) {
	j.hintAtExport(r)
	for _, t := range teams {
		t.hintAtDetail()
		t.hintAtBudget()
		t.hintAtRetries()
		t.hintAtFastRanks()
		t.hintAtOtherStages()
		for _, hint := range t.Hints {
			if !slices.Contains(j.Hints, hint) {
				j.Hints = append(j.Hints, hint)
			}
		}
	}
	j.hintAtIdling(r.GPU)
	j.hintAtUnseenHang()
	if n := j.table.LeftOut.Overlapping; n > 0 {
		j.hint("%s ran beside other steps of the same process, and were left out. If several ranks share one resource, give each its own dl.rank.",
			words.Count(n, "step span"))
	}
	if n := j.table.LeftOut.Unnamed; n > 0 {
		j.hint("%s had no name, or a new one after thousands of others, and count as their parents' time. Put ids in attributes, not in names.",
			words.Count(n, "span"))
	}
}

func (j *job) hintAtExport(r *Report) {
	// The Go library reads nemo-lens's variables too, so this advice fits it as well.
	allRanks := "Set NEMO_LENS_EXPORT_STRATEGY=all_ranks, or use `steplens run` on every host."
	if j.isTrace() {
		allRanks = "Import one profiler trace for each rank."
	} else if slices.ContainsFunc(j.table.Workers, (*steps.Worker).Hooked) {
		allRanks = "Use `steplens run` on every host, and give all hosts one --server or --spool. A recording covers one process."
	}
	switch workers := j.table.Workers; {
	case j.unranked > 1:
		j.hint("%d processes ran steps side by side without a rank, so only one was analysed. "+
			"Set the resource attribute dl.rank, or map yours with --dialect.", j.unranked)
	case r.Ranks == 1 && r.WorldSize > 1 && workers[len(workers)-1].Rank != unknown.Int:
		j.hint("Only rank %d of %s exported, so ranks cannot be compared. %s", workers[len(workers)-1].Rank, words.Number(r.WorldSize), allRanks)
	case r.Ranks < r.WorldSize:
		j.hint("Only %s of %s ranks exported, and a slow one among the rest would show at most as a slowdown. %s",
			words.Number(r.Ranks), words.Number(r.WorldSize), allRanks)
	}
	switch all := slices.Concat(j.attempts...); {
	case r.Steps == 0 && slices.ContainsFunc(all, trains):
		j.hint("No step has finished.")
	case r.Steps == 0 && j.isTrace():
		j.hint("%s", NoProfilerSteps)
	case r.Steps == 0:
		j.hint("No span marks a step, so steps cannot be timed. Set NEMO_LENS_SPAN_GROUPS=per_step, or name your step span with --dialect.")
	case j.judgedByKernels():
		j.hint("The trace has %s, which can show what each loses, but no stall that comes now and then, and no trend.", words.Count(r.Steps, "step"))
	case !r.Judged():
		j.hint("There are too few steps to judge: that takes %d which most ranks finished, besides each rank's first.", minRows)
	case j.sampled:
		j.hint("Only some steps were traced. Costs count those, and are not extrapolated.")
	case slices.ContainsFunc(all, hasCountedSteps):
		j.hint("Step numbers are missing or begin again, so steps were counted from 0 and restarts cannot be seen. " +
			"Put a running count in dl.iteration.")
	}
}

func (j *job) hintAtDetail() {
	g := j.grid
	if g == nil || len(g.numbers) < minRows || j.judgedByKernels() {
		return
	}
	if g.guessedStages {
		j.hint("Pipeline stages were told apart by their exchanges, which makes one of all middle stages. " +
			"Set the resource attribute dl.pipeline_parallel.rank.")
	}
	compared := slices.DeleteFunc(slices.Clone(g.stages), func(s *stage) bool { return len(s.members) < 2 })
	if len(compared) == 0 {
		if len(g.stages) > 1 {
			j.hint("Each pipeline stage has one rank that exported, which can be compared only with its own past.")
		}
		return
	}
	s := compared[0]
	inner := func(p *phase) bool { return p.Role != dialect.RoleStep && p.Name != steps.Untraced }
	switch blind := g.blindSpot(s); {
	case !slices.ContainsFunc(s.phases, inner) && !slices.ContainsFunc(s.waits, inner):
		j.hint("Steps have no spans within them, and all ranks take as long as the slowest, so none can be named. " +
			"Trace the phases of a step, or use `steplens run`.")
	case len(s.waits) == 0:
		j.hint("No span shows ranks waiting for each other, so none can be named. " +
			"Trace the gradient all-reduce, or use `steplens run`, which also times the GPU.")
	case len(g.stages) > 1 && g.stageLoads() == nil:
		j.hint("Without a span for each pass, a pipeline's work and waiting look alike, so stages cannot be compared. "+
			"Trace single passes%s, or use `steplens run`.",
			j.forMegatron("the span group microbatch, or in newer releases megatron.detail"))
	case blind != nil:
		j.hint("Ranks wait for each other within %s, so one that is slow only there looks like its peers. "+
			"Host spans also miss a slow GPU; `steplens run` times the device and the collectives.", blind.title())
	}
}

// hintAtBudget mentions time that was not seen, or that no single finding explains, so that "No findings" is not taken for an
// all-clear.
func (j *job) hintAtBudget() {
	l, g := j.ledger, j.grid
	if l == nil || g == nil || len(g.numbers) < minRows {
		return
	}
	b := &l.budget
	hooked := g.members()[0].lives[0].Hooked()
	inSteps := l.goodput.Steps + l.goodput.Other - b.GapSeconds
	has := func(is func(finding.Finding) bool) bool { return slices.ContainsFunc(j.Findings, is) }
	switch share := min(1, l.unknownInSteps/inSteps); {
	case share < sharedLoss, j.kernels != nil:
	case hooked:
		j.hint("For %s of the time in steps the GPU worked outside the passes and the optimizer, as on a loss that is no module. "+
			"`steplens run --profile` would name the kernels.", words.Percent(share))
	default:
		j.hint("The spans do not say what %s of the time in steps is, so a loss that all ranks share could hide there. "+
			"Use `steplens run`, which names it down to the line, or trace the phases and map their names with --dialect.", words.Percent(share))
	}
	j.hintAtCodeInPasses(inSteps)
	codeShare := (b.Parts[budget.Code] - l.codeOnDevice - l.afterSteps - secondsOf(l.codeInPasses)) / inSteps
	if hooked && codeShare >= 2*sharedLoss && !has(func(f finding.Finding) bool { return f.Function != "" }) {
		why := "no one function takes a tenth. The viewer's flame graph shows what it does"
		if !slices.ContainsFunc(b.Code, func(line budget.Line) bool { return line.Part == budget.Code }) {
			why = "too few stacks were sampled to say which line. Run more steps"
		}
		j.hint("Python outside the passes takes %s of the time in steps, but %s.", words.Percent(min(1, codeShare)), why)
	}
	if waited := g.unexplainedImbalance(); waited > 0 {
		j.hint("Steps wait %s on average for a busiest rank that changes, though all ranks have the same number of tokens. "+
			"Packed documents of unlike lengths, or the routing to experts, would do that. A profiler trace would tell.", words.Seconds(waited))
	}
	if b.GapSeconds >= costFloor*b.Seconds && !j.sampled {
		j.hint("Steps that took %s never arrived, or were filtered out. That time is unknown, and is not counted as lost.",
			words.Seconds(b.GapSeconds))
	}
	waited := g.meanSignal(someOf(g.members()), signalCPUWait, g.allRows()) * float64(len(g.numbers)) / g.total
	if waited >= sharedLoss && !has(func(f finding.Finding) bool { return f.Cause == finding.CauseCPUContention }) {
		j.hint("The host's CPUs were contended: for %s of the time in steps, the training thread was ready to run and had none. %s",
			words.Percent(min(1, waited)), adviceOnContention)
	}
}

// hintAtCodeInPasses mentions the job's own code within the passes on CPUs. It is no finding, because samples miss the first
// milliseconds of each run of Python, and do not say which of its seconds another finding has been charged.
func (j *job) hintAtCodeInPasses(inSteps float64) {
	sites := j.ledger.codeInPasses
	seconds := secondsOf(sites)
	if countOf(sites) < minSamples || seconds < sharedLoss*inSteps {
		return
	}
	line := heaviest(sites, func(s sampledSite) samples.Frame { return s.Place }, func(s sampledSite) float64 { return s.seconds })
	if slices.ContainsFunc(j.Findings, func(f finding.Finding) bool { return f.Place == line.Place() && f.CostSeconds >= 0.75*seconds }) {
		return
	}
	j.hint("Your own code works without tensors within the passes, for about %s of the time in steps or more, most often at %s. "+
		"Make it quicker, or move it to the loader. The budget has its exact time if it is in a `steplens.span`.", words.Percent(seconds/inSteps), line)
}

// hintAtFastRanks covers a job in which most ranks are slow. Their median is then slow too, so no rank leads it.
func (j *job) hintAtFastRanks() {
	g := j.grid
	if g == nil || len(g.numbers) < minSpell {
		return
	}
	for _, s := range g.compared() {
		means := make([]float64, len(s.members))
		for i, work := range s.work {
			means[i] = quickSum(work) / float64(len(work))
		}
		typical := median(means)
		fast := slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return typical-means[m.index] < sharedLoss*g.step })
		if len(fast) > 0 && 2*len(fast) < len(s.members) {
			ranks, _ := ranksOf(fast)
			j.hint("Most ranks work up to %s a step longer than %s. If all have as much to do, the others are slow: "+
				"compare their hardware and their batches.", words.Seconds(typical-slices.Min(means)), words.Numbered("rank", ranks))
			return
		}
	}
}

// hintAtOtherStages covers slow code on a stage that is not the busiest, where findSlowCode does not look.
func (j *job) hintAtOtherStages() {
	g := j.grid
	if g == nil || len(g.numbers) < minRows {
		return
	}
	onAllRanks := func(f finding.Finding) bool { return f.Kind == finding.SlowCode && f.Ranks == nil }
	if len(g.stages) == 1 || slices.ContainsFunc(j.Findings, onAllRanks) {
		return
	}
	codeSeconds := func(s *stage) (seconds float64) {
		for _, p := range s.phases {
			if p.Role == dialect.RoleCode || p.hooked && p.holdsCode() && !s.members[0].lives[0].DeviceTimed {
				seconds += meanOf(p.seconds)
			}
		}
		return seconds
	}
	onBusiest := codeSeconds(g.busiestStage())
	for _, s := range g.stages {
		if extra := codeSeconds(s) - onBusiest; extra >= sharedLoss*g.step {
			j.hint("Pipeline stage %d spends %s more of a step in the job's own code than the busiest stage does. "+
				"The bubble may hide that time: `steplens diff` on a run without it would tell.", s.number, words.Seconds(extra))
			return
		}
	}
}

// hintAtUnseenHang covers spans that end within a step, from processes that would send nothing if they hung.
func (j *job) hintAtUnseenHang() {
	if len(j.attempts) == 0 || j.table.Filtered || j.sampled || j.isTrace() || len(j.table.Dumps) > 0 {
		return
	}
	workers := j.attempts[len(j.attempts)-1]
	wouldShowHang := func(w *steps.Worker) bool {
		return w.Hooked() || w.Tail.HasMetrics || w.Tail.Fate != nil || len(w.Tail.Open) > 0
	}
	endsInStep := func(w *steps.Worker) bool {
		return len(w.Steps) > 0 && slices.ContainsFunc(w.Tail.Since, func(f steps.Finished) bool { return f.Role.IsPass() })
	}
	if !slices.ContainsFunc(workers, wouldShowHang) && slices.ContainsFunc(workers, endsInStep) {
		j.hint("The spans end within a step, and the job sent no metrics. If it has stopped, a hang cannot be told from a kill. " +
			"Use `steplens run`, or set OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED=true.")
	}
}

// forMegatron puts a setting of Megatron's in brackets, for a job that uses Megatron. For any other it is empty.
func (j *job) forMegatron(setting string) string {
	uses := slices.ContainsFunc(j.table.Workers, func(w *steps.Worker) bool { return w.Setup != nil && w.Setup.Versions["megatron.core"] != "" })
	for name := range j.table.Phases {
		uses = uses || strings.HasPrefix(name, "megatron.") || strings.HasPrefix(name, "nv.mlm.")
	}
	if !uses {
		return ""
	}
	return " (Megatron: " + setting + ")"
}

// blindSpot returns a span in which ranks both wait and do a large part of a step's work, or nil. A rank that is slow only there
// looks like its peers.
func (g *grid) blindSpot(s *stage) *phase {
	for _, wait := range s.waits {
		if !wait.Role.Waits() && !wait.HoldsPasses && median(wait.seconds.smallest()) >= g.step/5 {
			return wait
		}
	}
	return nil
}
