package training

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
)

var partsByRole = map[dialect.Role]budget.Part{
	dialect.RoleData: budget.Data, dialect.RoleForward: budget.Forward, dialect.RoleBackward: budget.Backward,
	dialect.RoleOptimizer: budget.Optimizer, dialect.RoleCollective: budget.Communication, dialect.RoleExchange: budget.Communication,
	dialect.RoleCode: budget.Code, dialect.RoleCompile: budget.Compile, dialect.RoleGC: budget.GC,
	dialect.RoleCheckpoint: budget.Checkpoint, dialect.RoleEvaluate: budget.Evaluation, dialect.RoleStartup: budget.Startup,
	dialect.RoleGeneration: budget.Generation, dialect.RoleReward: budget.Reward,
	dialect.RoleTool: budget.Tools, dialect.RoleWeightSync: budget.WeightSync,
	dialect.RoleWaiting: budget.Unknown, dialect.RoleUpdate: budget.Unknown,
}

// PartOf returns the part of a budget that a role's time is, or "" if that depends on what else is known.
func PartOf(role dialect.Role) budget.Part { return partsByRole[role] }

// part returns the part of the budget that the origin's time belongs to. Time whose role has no part is the job's code if the
// hook watched the worker, since the hook times everything else. Otherwise it is unknown.
func (o origin) part() budget.Part {
	switch part, known := partsByRole[o.role]; {
	case known:
		return part
	case !o.worker.Hooked():
		return budget.Unknown
	case o.warmUp && o.role == dialect.RoleStep:
		return budget.Startup
	}
	return budget.Code
}

// finish divides what was charged among parts and lines.
func (l *ledger) finish(j *job) {
	profiles := map[*steps.Worker]*profile{}
	for _, o := range l.origins {
		if profiles[o.worker] == nil {
			profiles[o.worker] = profileOf(o.worker, o.worker.Samples)
		}
		l.divide(o, l.charged[o], profiles[o.worker])
	}
	b, g := &l.budget, &l.goodput
	for _, part := range b.Longest() {
		b.Seconds += b.Parts[part]
	}
	// Less than this is the rounding of the steps' lengths.
	maps.DeleteFunc(b.Parts, func(_ budget.Part, seconds float64) bool { return seconds < 1e-6*b.Seconds })
	g.Total = b.Seconds
	if !j.sampled && g.Steps > 0 {
		g.Share = l.usefulShare()
	}

	l.listLines()
	for phase, seconds := range l.phases {
		phase.Seconds = seconds
		b.Phases = append(b.Phases, phase)
	}
	slices.SortFunc(b.Phases, func(x, y budget.Phase) int {
		return cmp.Or(cmp.Compare(y.Seconds, x.Seconds), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Part, y.Part))
	})
	b.Phases = b.Phases[:min(len(b.Phases), maxInBudget)]
	for name, seconds := range l.unknownSpans {
		if seconds >= minBudgetShare*b.Seconds {
			b.UnknownSpans = append(b.UnknownSpans, budget.Span{Name: name, Seconds: seconds})
		}
	}
	slices.SortFunc(b.UnknownSpans, func(x, y budget.Span) int {
		return cmp.Or(cmp.Compare(y.Seconds, x.Seconds), cmp.Compare(x.Name, y.Name))
	})
	b.UnknownSpans = b.UnknownSpans[:min(len(b.UnknownSpans), maxInBudget)]
}

func (l *ledger) usefulShare() float64 {
	return (l.goodput.Steps - l.goodput.Overhead) / (l.goodput.Total - l.budget.GapSeconds)
}

func (l *ledger) listLines() {
	b := &l.budget
	b.Code = nil
	for line, seconds := range l.lines {
		line.Seconds = seconds
		if seconds >= minBudgetShare*b.Seconds {
			b.Code = append(b.Code, line)
		}
	}
	slices.SortFunc(b.Code, func(x, y budget.Line) int {
		return cmp.Or(cmp.Compare(y.Seconds, x.Seconds), cmp.Compare(x.Place, y.Place),
			cmp.Compare(x.Function, y.Function), cmp.Compare(x.Part, y.Part))
	})
	b.Code = b.Code[:min(len(b.Code), maxInBudget)]
}

// A budget lists at most maxInBudget lines, phases and spans. A line or a span must take minBudgetShare of the run.
const maxInBudget, minBudgetShare = 30, 0.002

// activities are the parts to which a sampled stack can move time that lies outside the phases.
var activities = []budget.Part{budget.Data, budget.Forward, budget.Backward, budget.Optimizer, budget.Communication}

// divide splits an origin's seconds among the lines that were sampled in it, and adds each to its part.
func (l *ledger) divide(o origin, seconds float64, sampled *profile) {
	whole := o.part()
	phase := samples.PhaseOf(o.name, o.role)
	if whole == budget.Startup {
		phase = samples.PhaseOf("", dialect.RoleStartup)
	}
	sites := sampled.in(phase)
	if o.role == dialect.RoleWaiting || o.role == dialect.RoleUpdate {
		sites = nil
	}
	seen := secondsOf(sites)
	// Sampling begins with the first span, which may be late in the start-up.
	if whole == budget.Startup {
		seen = max(seen, seconds)
	}
	// With times from the GPU, the host's lines explain only the share in which samples found the GPU idle.
	if o.worker.DeviceTimed && !o.role.Interrupts() && whole != budget.Startup {
		seen = sampled.phaseSeconds(phase)
		if whole == budget.Code && o.worker.Hooked() {
			whole = budget.Unknown
		} else if whole != budget.Data {
			sites = nil
		}
	}
	left, count := seconds, countOf(sites)
	for _, s := range sites {
		part := o.part()
		own := seconds * s.seconds / seen
		switch activity := budget.Part(s.Activity); {
		case part == budget.Code && slices.Contains(activities, activity):
			part = activity
		case activity == budget.Code && (part == budget.Code || o.role.IsPass()):
			part = budget.Code
			l.codeInPasses = append(l.codeInPasses, sampledSite{Site: s.Site, seconds: own, count: s.count})
		}
		// In a small part, the one or two lines that happened to be sampled would be given all of it.
		if count >= minSamples {
			l.lines[budget.Line{Function: s.Place.Function, Place: s.Place.Place(), Part: part, Library: !s.Place.Own}] += own
		}
		l.addCharged(o, part, own)
		left -= own
	}
	if whole == budget.Unknown && o.own && left > 0 {
		// The GPU worked in a phase that the job named. That is known time, and no overhead.
		l.add(budget.Code, &l.goodput.Steps, left)
		l.codeOnDevice += left
		l.phases[budget.Phase{Name: o.name, Part: budget.Code, OnDevice: true}] += left
		return
	}
	l.addCharged(o, whole, left)
}

// addCharged adds charged seconds to their part. It adds those of steps to goodput too.
func (l *ledger) addCharged(o origin, part budget.Part, seconds float64) {
	if !(seconds > 0) {
		return
	}
	l.budget.Parts[part] += seconds
	if o.own {
		l.phases[budget.Phase{Name: o.name, Part: part, OnDevice: o.worker.DeviceTimed}] += seconds
	}
	if part == budget.Unknown {
		switch o.role {
		case dialect.RolePasses, dialect.RoleWaiting:
		case dialect.RoleUpdate:
			l.updates[o.name] += seconds
		default:
			l.unknownInSteps += seconds
		}
		if o.name != steps.Untraced {
			l.unknownSpans[o.name] += seconds
		}
	}
	switch g := &l.goodput; {
	case o.role.Interrupts():
	case part == budget.Startup:
		g.Startup += seconds
	case o.name == steps.Untraced:
		g.Other += seconds
	case part == budget.Data || part == budget.Code || part == budget.Compile || part == budget.GC:
		g.Steps += seconds
		g.Overhead += seconds
	default:
		g.Steps += seconds
	}
}

// logProbs is the hook's name for passes that only score.
const logProbs = "log_probs"

// splitUpdates shares a driver's waits for training among the parts of training, as the team that trained spent them.
func (l *ledger) splitUpdates(trained *ledger) {
	spent, whole := map[budget.Part]float64{}, 0.0
	for _, o := range trained.origins {
		if part := o.part(); o.name != logProbs && (o.role.IsPass() || o.role.Waits() || o.role == dialect.RoleOptimizer) {
			spent[part] += trained.charged[o]
			whole += trained.charged[o]
		}
	}
	if spent[budget.Backward] == 0 {
		return
	}
	b := &l.budget
	for _, name := range slices.Sorted(maps.Keys(l.updates)) {
		for part, seconds := range spent {
			b.Parts[part] += seconds / whole * l.updates[name]
		}
		b.Take(budget.Unknown, l.updates[name])
		b.UnknownSpans = slices.DeleteFunc(b.UnknownSpans, func(s budget.Span) bool { return s.Name == name })
	}
}
