package gpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/support/words"
)

// idling measures the gaps at some sites. It also sums them by site, over the ranks that have the loss.
func (d *diagnosis) idling(wanted func(Site) bool) (*loss, *sums[Site]) {
	each := func(c *cell, visit func(Site, float64)) {
		for i := range c.Gaps {
			if site := d.siteOf(&c.Gaps[i]); wanted(site) {
				visit(site, seconds(c.Gaps[i].Lost))
			}
		}
	}
	l := d.measure(func(c *cell) (lost float64) {
		each(c, func(_ Site, seconds float64) { lost += seconds })
		return lost
	})
	sites := &sums[Site]{}
	for c := range d.cells {
		if l.has(c) {
			each(c, sites.add)
		}
	}
	return l, sites
}

// mattersInRun caps a loss at the idling that samples found in the whole run, and reports whether it still matters. The profiled
// steps may have been unlike the rest.
func (d *diagnosis) mattersInRun(l *loss) bool {
	if d.Unprofiled != nil {
		l.perStep = min(l.perStep, d.Unprofiled.IdleSeconds)
	}
	l.share = l.perStep / d.step
	return l.matters()
}

func ofCause(causes ...Cause) func(Site) bool {
	return func(s Site) bool { return slices.Contains(causes, s.Cause) }
}

func phaseOf(s Site) string    { return s.Phase }
func operatorOf(s Site) string { return s.Operator }
func lineOf(s Site) Site       { return Site{Function: s.Function, Place: s.Place} }

func (s Site) line() string { return fmt.Sprintf("%s (%s)", s.Function, s.Place) }

// OwnTime is the phase of the time in a step that is in no other.
const OwnTime = "step"

// phaseTitle is how a sentence refers to a phase.
func phaseTitle(phase string) string {
	if phase == OwnTime {
		return "the time outside the phases"
	}
	return phase
}

// nameLine gives a finding the line that has a third of the sites' time, and reports whether there is one.
func nameLine(f *finding.Finding, sites *sums[Site]) bool {
	line := regroup(sites, lineOf).top()
	if line.key.Place == "" || line.value < sites.total/3 {
		return false
	}
	f.SetLine(line.key.Function, line.key.Place)
	f.Evidence = append(f.Evidence, fmt.Sprintf("%s of that is from %s.", words.Percent(line.value/sites.total), line.key.line()))
	return true
}

// mainOperators lists those with a tenth of some sites' time: "aten::item (80%) and aten::to (12%)".
func mainOperators(sites *sums[Site]) string {
	var names []string
	for _, op := range regroup(sites, operatorOf).descending() {
		if op.key != "" && op.value >= sites.total/10 && len(names) < 3 {
			names = append(names, fmt.Sprintf("%s (%s)", words.Cut(op.key, 60), words.Percent(op.value/sites.total)))
		}
	}
	return words.List(names)
}

// asStraggler rewords a finding whose loss only some ranks have, if they have it all the time.
func asStraggler(f *finding.Finding, l *loss, price string) {
	if l.steady {
		f.Summary = f.StragglerSummary(price)
		f.Kind = finding.Straggler
		f.Cause = ""
	}
}

func (d *diagnosis) findDataWaits() {
	l, sites := d.idling(ofCause(Data))
	if !l.matters() {
		return
	}
	f, price := d.charge(l, finding.InputBound)
	f.Phase = regroup(sites, phaseOf).top().key
	f.Summary = fmt.Sprintf("Waiting for data%s cost %s.", l.on(), price)
	waited := d.perCell(l, sites.total)
	f.Evidence = []string{
		fmt.Sprintf("The GPU was idle for %s of a step, or %s, while the host was in %s.",
			words.Seconds(waited), words.Percent(min(1, waited/d.step)), f.Phase),
	}
	f.Advice = finding.AdviceOnData
	if 2*l.heldUp > len(d.rows) {
		f.Cause = finding.CauseSteady
	} else {
		f.Evidence = append(f.Evidence, fmt.Sprintf("That was in %d of the %s. A loader's first batch always takes longer.",
			l.heldUp, words.Count(len(d.rows), "step")))
	}
	nameLine(&f, sites)
	f.Evidence = append(f.Evidence, "A profiler slows the host, so without one the GPU may hide more of the loading.")
	asStraggler(&f, l, price)
	d.report(f, l)
}

// ownCode is the Phase of a slow_code finding whose code is in no phase.
const ownCode = "host code"

// findSlowCode tries each function, or without stacks each phase, and then all that is left together.
func (d *diagnosis) findSlowCode() {
	routineOf := func(s Site) Site {
		if s.Place != "" {
			return lineOf(s)
		}
		return Site{Phase: s.Phase}
	}
	isCode := func(s Site) bool { return s.Cause == Code && (d.Unprofiled == nil || d.passes[s.Phase]) }
	_, all := d.idling(isCode)
	found := map[Site]bool{}
	// No more than ten can each take a tenth.
	routines := regroup(all, routineOf).descending()
	for _, routine := range routines[:min(len(routines), 10)] {
		if l, sites := d.idling(func(s Site) bool { return isCode(s) && routineOf(s) == routine.key }); d.mattersInRun(l) {
			found[routine.key] = true
			d.reportSlowCode(l, sites)
		}
	}
	if l, sites := d.idling(func(s Site) bool { return isCode(s) && !found[routineOf(s)] }); d.mattersInRun(l) {
		d.reportSlowCode(l, sites)
	}
}

func (d *diagnosis) reportSlowCode(l *loss, sites *sums[Site]) {
	f, price := d.charge(l, finding.SlowCode)
	subject := "The host's code outside the passes"
	away := d.perCell(l, sites.total)
	f.Phase, f.Advice = ownCode, finding.AdviceOnCode
	if phase := regroup(sites, phaseOf).top(); phase.key != OwnTime && phase.value >= sites.total/2 {
		f.Phase = phase.key
		subject = phase.key
		if d.passes[phase.key] {
			subject = "The host's code in " + phase.key
		}
	}
	f.Evidence = []string{
		fmt.Sprintf("For %s of a step, or %s, the host launched nothing and the GPU had run out of work.",
			words.Seconds(away), words.Percent(min(1, away/d.step))),
	}
	if line := regroup(sites, lineOf).top(); line.key.Place != "" && line.value >= 0.9*sites.total {
		f.SetLine(line.key.Function, line.key.Place)
		subject = line.key.line()
	} else if !nameLine(&f, sites) && !l.first.cells[0].HasLines && d.Unprofiled == nil {
		f.Advice += " Profile with with_stack=True, or use `steplens run`, to have the line named."
	}
	if operators := mainOperators(sites); operators != "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The host was in %s.", operators))
	}
	if regroup(sites, func(s Site) bool { return gpustep.IsAllocation(s.Operator) }).of(true) >= sites.total/2 {
		f.Advice = "The allocator gives its cache back and gets it again. " +
			"Call no empty_cache() in the loop, use a little less memory, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
	}
	f.Summary = fmt.Sprintf("%s%s held up %s and cost %s.", subject, l.on(), words.Count(l.heldUp, "step"), price)
	asStraggler(&f, l, price)
	d.report(f, l)
}

func (d *diagnosis) findHostBound() {
	l, all := d.idling(ofCause(Launches, Syncs))
	// A profiler slows only the host, so what it added to a step is among these gaps.
	l.perStep = max(0, l.perStep-d.slowedBy)
	if !d.mattersInRun(l) {
		return
	}
	f, price := d.charge(l, finding.HostBound)
	causes := regroup(all, func(s Site) Cause { return s.Cause })
	sites := &sums[Site]{}
	cause := causes.top().key
	for _, site := range all.entries {
		if site.key.Cause == cause {
			sites.add(site.key, site.value)
		}
	}
	phase := regroup(sites, phaseOf).top()
	f.Cause, f.Phase = string(cause), phase.key
	f.Evidence = []string{fmt.Sprintf("The GPU was without work for %s of a step, most of all in %s (%s).",
		words.Seconds(d.perCell(l, all.total)), phaseTitle(phase.key), words.Seconds(d.perCell(l, regroup(all, phaseOf).of(phase.key))))}
	operators := mainOperators(sites)
	if cause == Syncs {
		f.Summary = fmt.Sprintf("The host%s waited for the GPU, and then could not keep it busy, which cost %s.", l.on(), price)
		f.Advice = "Let the host run ahead: keep results on the GPU and read them together or less often, " +
			"and copy batches from pinned memory with non_blocking=True."
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s of that followed from the host's waits.", words.Percent(sites.total/all.total)))
		if operators != "" {
			f.Evidence = append(f.Evidence, fmt.Sprintf("The host waited in %s.", operators))
		}
	} else {
		f.Summary = fmt.Sprintf("The host%s could not launch kernels as fast as the GPU ran them, which cost %s.", l.on(), price)
		f.Advice = d.adviseOnLaunches(l, phase.key)
		if operators != "" {
			f.Evidence = append(f.Evidence, fmt.Sprintf("It waited longest for %s.", operators))
		}
		if syncs := causes.of(Syncs); syncs >= all.total/5 {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s of it followed from the host's waits for the GPU.", words.Percent(syncs/all.total)))
		}
	}
	nameLine(&f, sites)
	if d.Unprofiled == nil {
		f.Evidence = append(f.Evidence, "A profiler slows the host, so the GPU idles less without one. `steplens run --profile` allows for that.")
	} else if d.slowedBy > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The profiled steps took %s longer than those around them, which is not in the cost.",
			words.Seconds(d.slowedBy)))
	}
	d.report(f, l)
}

func (d *diagnosis) adviseOnLaunches(l *loss, phase string) string {
	switch {
	case l.ranks != nil:
		return "The other ranks keep up: check which cores and NUMA node that process has, and what else runs on them. " +
			"CUDA graphs would need fewer launches on all."
	case strings.HasPrefix(phase, "Optimizer.zero_grad"):
		return "Clear the gradients with zero_grad(set_to_none=True), which launches nothing."
	case strings.HasPrefix(phase, "Optimizer."):
		return "Use a fused optimizer, as with fused=True, or compile its step."
	}
	return `Launch fewer and larger kernels: with larger batches, torch.compile, or CUDA graphs, as in mode="reduce-overhead".`
}

// hintAtIdling mentions idle time whose cause has no kind of finding, so that "No findings" is not taken for an all-clear.
func (d *diagnosis) hintAtIdling() {
	for _, h := range []struct {
		cause Cause
		text  string
	}{
		{Unknown, "and the trace does not show what the host did meanwhile. Record ProfilerActivity.CPU too, with with_stack=True."},
		{
			BetweenKernels, "between kernels that had been launched in time. Many very short ones do that, " +
				"which torch.compile would fuse; so does another process on the GPU, or a trace that lacks some kernels.",
		},
		{Peers, "while the host waited for other ranks, as in a collective that runs on CPUs."},
		{Compile, "while torch.compile compiled. Profile later steps; if it still compiles then, `steplens run` says what changes."},
		{GC, "while Python collected garbage."},
		{Profiler, "while the profiler did its own work. Give its schedule a warm-up step."},
	} {
		if l, _ := d.idling(ofCause(h.cause)); l.share >= sharedLoss {
			d.hint("The GPU was idle for %s of the profiled steps, %s", words.Percent(min(1, l.share)), h.text)
		}
	}
	if l, _ := d.idling(ofCause(Data, Code, Launches, Syncs)); d.Unprofiled == nil && l.share >= 1.5*sharedLoss && len(d.Findings) == 0 {
		d.hint("The GPU waited for the host for %s of the steps, though no one cause takes a tenth.", words.Percent(min(1, l.share)))
	}
}
