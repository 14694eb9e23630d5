package rollouts

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	sim "github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
	"github.com/steplens/steplens/internal/testkit/tally"
)

// monthScenario is a long run whose answers and judger follow day and night, and whose workers
// are upgraded once. In half of the runs every worker restarts daily, under a new name.
type monthScenario struct {
	name string
	// kind is the finding that each fault must give. It is empty if none is planted.
	kind  finding.Kind
	fault sim.Fault
	// lengths are the numbers of steps that a fault is drawn from.
	lengths []int
	// background strikes now and then throughout. A finding of that kind about all of the run is no false alarm.
	background     sim.Fault
	backgroundKind finding.Kind
}

// A step takes about five minutes, most of it training.
const (
	trainSeconds = 240
	stepsInDay   = 288
)

var (
	minutesToDays = []int{4, 24, 2 * stepsInDay}
	chanceTails   = sim.Fault{Kind: sim.Runaways, Amount: 1, Chance: 0.002}
)

var monthScenarios = []monthScenario{
	{name: "month, healthy"},
	{name: "month, chance tails", background: chanceTails},
	{name: "month, a trickle of failures", background: sim.Fault{Kind: sim.Raising, Amount: 1, Chance: 0.05}, backgroundKind: finding.Failures},
	{name: "month, 2 times slower", kind: finding.SlowWorker, fault: sim.Fault{Kind: sim.SlowWorker, Amount: 2}, lengths: minutesToDays},
	{name: "month, 1.3 times slower", kind: finding.SlowWorker, fault: sim.Fault{Kind: sim.SlowWorker, Amount: 1.3}, lengths: minutesToDays},
	{name: "month, slow engines", kind: finding.SlowStage, fault: sim.Fault{Kind: sim.SlowEngines, Amount: 2}, lengths: minutesToDays},
	{name: "month, slow judger", kind: finding.SlowStage, fault: sim.Fault{Kind: sim.SlowJudge, Amount: 30}, lengths: minutesToDays},
	{name: "month, runaways", kind: finding.LongTail, fault: sim.Fault{Kind: sim.Runaways, Amount: 1}, lengths: minutesToDays,
		background: chanceTails},
	{name: "month, failures", kind: finding.Failures, fault: sim.Fault{Kind: sim.Raising, Amount: 2}, lengths: minutesToDays},
	{name: "month, stuck", kind: finding.Stuck, fault: sim.Fault{Kind: sim.Stuck, Amount: 1}, lengths: minutesToDays},
}

// draw returns a run of some days, and its faults: one at its start, one in its middle and one at its end.
func (s monthScenario) draw(seed uint64, days int) (c sim.Config, planted []sim.Fault) {
	r := rand.New(rand.NewPCG(seed, 4))
	workers := suite.Pick(r, 2, 4, 8)
	steps := days * stepsInDay
	c = sim.Config{
		Seed: seed, Steps: steps, Workers: make([]sim.Worker, workers), Rollouts: max(8*workers, 32),
		Sigma: suite.Pick(r, 0.3, 0.5, 0.7), BatchCost: suite.Pick(r, 0.3, 1, 2), Routing: suite.Pick(r, sim.InTurn, sim.ByGroup, sim.Random),
		LongRun: sim.LongRun{
			TrainSeconds: trainSeconds, DailySwing: 0.3, RestartEvery: suite.Pick(r, 0, stepsInDay), Upgrade: 0.6,
			UpgradeAt: steps/5 + r.IntN(steps/5),
		},
	}
	for place := 0; s.kind != "" && place < 3; place++ {
		f := s.fault
		lasts := min(suite.Pick(r, s.lengths...), steps/12)
		// A brief fault must not span a daily restart, since a worker is judged anew under each name.
		middle := days*2/3*stepsInDay + 10 + r.IntN(stepsInDay/2)
		f.Worker = r.IntN(workers)
		f.From = [...]int{1, middle, steps - lasts + 1}[place]
		f.To = f.From + lasts - 1
		planted = append(planted, f)
	}
	c.Faults = slices.Clone(planted)
	if background := s.background; background.Chance > 0 {
		background.To = steps
		c.Faults = append(c.Faults, background)
	}
	return c, planted
}

func (s monthScenario) measure(firstSeed uint64, n, days int) tally.Months {
	return tally.SumMonths(firstSeed, n, func(seed uint64) tally.Months {
		c, planted := s.draw(seed, days)
		_, d := rollouts.Analyze(sim.Table(c))
		return s.score(c, planted, d.Findings)
	})
}

// maxOffset is how many steps a finding's ends may lie from its fault's. It is the gap that keeps two faults apart.
const maxOffset = 10

// score counts a fault as found if findings of its kind cover it from its beginning to its end, with one for each name that a
// slow worker had. Any other finding is a false alarm.
func (s monthScenario) score(c sim.Config, planted []sim.Fault, findings []finding.Finding) (o tally.Months) {
	problem := func(format string, args ...any) {
		setting := fmt.Sprintf("seed %d, %d workers, sigma %v, batch cost %v, routing %q: ", c.Seed, len(c.Workers), c.Sigma, c.BatchCost, c.Routing)
		o.Problems = append(o.Problems, setting+fmt.Sprintf(format, args...))
	}
	for _, fault := range planted {
		var names []string
		for step := fault.From; step <= fault.To; step++ {
			names = append(names, c.WorkerAt(fault.Worker, step))
		}
		names = slices.Compact(names)
		if s.kind != finding.SlowWorker {
			names = []string{""}
		}
		isOwn := func(f finding.Finding) bool {
			return f.Kind == s.kind && slices.Contains(names, f.Worker) && int(f.Steps[0]) <= fault.To && int(f.Steps[1]) >= fault.From
		}
		own := slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return !isOwn(f) })
		findings = slices.DeleteFunc(findings, isOwn)
		slices.SortFunc(own, func(a, b finding.Finding) int { return a.Began.Compare(b.Began) })
		o.Planted++
		if len(own) == 0 {
			problem("missed %+v", fault)
			continue
		}
		last := own[len(own)-1]
		from, to := int(own[0].Steps[0]), int(last.Steps[1])
		if len(own) > len(names) || max(from-fault.From, fault.From-from, to-fault.To, fault.To-to) > maxOffset {
			problem("%+v gave %d findings from step %d to %d", fault, len(own), from, to)
			continue
		}
		o.Found++
		if last.Ongoing != (fault.To == c.Steps) || slices.ContainsFunc(own[:len(own)-1], func(f finding.Finding) bool { return f.Ongoing }) {
			o.WrongState++
			problem("%+v has ongoing wrong: %s", fault, last.Summary)
		}
	}
	for _, f := range findings {
		if f.Kind != s.backgroundKind || int(f.Steps[1]-f.Steps[0]) < c.Steps/2 {
			o.Alarms++
			problem("false alarm: %s", f.Summary)
		}
	}
	return o
}
