package serving

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/record/recordtest"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
	"github.com/steplens/steplens/internal/testkit/tally"
)

// monthScenario is a long run whose load follows day and night, and whose fleet is upgraded once.
// In half of the runs every server restarts daily, under a new name.
type monthScenario struct {
	name string
	// kind is the finding that each fault must give. It is empty if none is planted.
	kind  finding.Kind
	fault sim.Fault
	// lengths are those that a fault is drawn from.
	lengths []time.Duration
	change  func(*sim.Config)
}

var (
	minutesToDays = []time.Duration{15 * time.Minute, 2 * time.Hour, 2 * sim.Day}
	hoursToDays   = minutesToDays[1:]
)

var monthScenarios = []monthScenario{
	{name: "month, healthy"},
	{name: "month, one has 2x the traffic", change: func(c *sim.Config) {
		c.Routing = sim.Random
		c.Rate = 0.6 * c.Rate
		c.Replicas[0].Traffic = 2
	}},
	{name: "month, 2% fail throughout", change: func(c *sim.Config) {
		c.Replicas = slices.Repeat([]sim.Replica{{Failing: sim.Spell{To: 1, Factor: 0.02}}}, len(c.Replicas))
	}},
	{name: "month, 2x slower", kind: finding.SlowReplica, fault: sim.Fault{Kind: sim.Slow, Factor: 2}, lengths: minutesToDays},
	{name: "month, 1.3x slower", kind: finding.SlowReplica, fault: sim.Fault{Kind: sim.Slow, Factor: 1.3}, lengths: hoursToDays},
	{name: "month, outages", kind: finding.Errors, fault: sim.Fault{Kind: sim.Failing, Factor: 0.6}, lengths: minutesToDays},
	{
		name: "month, queues", kind: finding.Queueing, fault: sim.Fault{Kind: sim.SmallBatch, Factor: 1}, lengths: minutesToDays[:2],
		change: func(c *sim.Config) {
			c.Routing = sim.Random
			c.Rate = 3
			c.BatchCost = 1
			c.DailySwing = 0.3
		},
	},
	{
		name: "month, slow transfers", kind: finding.KVTransfer, fault: sim.Fault{Kind: sim.SlowTransfer, Factor: 40}, lengths: minutesToDays,
		change: func(c *sim.Config) { c.Producer = sim.Disaggregated },
	},
}

// secondsBetweenRequests to each replica, on average, give a month a quarter of a million of them.
const secondsBetweenRequests = 10

// draw returns a run of some days, with a fault at its start, one in its middle and one at its end.
func (s monthScenario) draw(seed uint64, days int) sim.Config {
	rng := rand.New(rand.NewPCG(seed, 4))
	load := suite.Pick(rng, [2]float64{1, 1}, [2]float64{3, 1}, [2]float64{1.5, 3})
	length := time.Duration(days) * sim.Day
	c := sim.Config{
		Seed: seed, Routing: suite.Pick(rng, sim.Random, sim.InTurn, sim.LeastLoaded), Replicas: make([]sim.Replica, suite.Pick(rng, 2, 3, 4)),
		Rate: load[0], BatchCost: load[1],
		LongRun: sim.LongRun{
			Length: length, DailySwing: 0.5, Restarts: rng.IntN(2) == 0, Upgrade: 0.6,
			UpgradeAt: time.Duration((0.2 + 0.6*rng.Float64()) * float64(length)),
		},
	}
	if s.change != nil {
		s.change(&c)
	}
	c.TimeScale = c.Rate * secondsBetweenRequests
	for place := 0; s.kind != "" && place < 3; place++ {
		f := s.fault
		lasts := min(suite.Pick(rng, s.lengths...), length/8)
		// A brief one lies within one life of its replica, since each life is judged by itself.
		middle := length/2/sim.Day*sim.Day + time.Hour + time.Duration(rng.Int64N(int64(sim.Day/2)))
		f.Replica = rng.IntN(len(c.Replicas))
		f.From = [...]time.Duration{0, middle, length - lasts}[place]
		f.To = f.From + lasts
		if place == 2 {
			f.To += sim.Day // It outlasts the requests that are still being served.
		}
		c.Faults = append(c.Faults, f)
	}
	return c
}

func (s monthScenario) measure(firstSeed uint64, n, days int) tally.Months {
	return tally.SumMonths(firstSeed, n, func(seed uint64) tally.Months {
		c := s.draw(seed, days)
		_, d := serving.Analyze(sim.Table(c), serving.Objectives{})
		return s.score(c, d.Findings)
	})
}

// slack is how far a finding's ends may lie from its fault's: the time of 90 requests, and a tenth of the fault's length.
func slack(f sim.Fault, c sim.Config) time.Duration {
	return 90*secondsBetweenRequests*time.Second + (min(f.To, c.Length)-f.From)/10
}

// score counts a fault as found if findings of its kind name its replica from its beginning to its
// end, one for each of the replica's lives. Any other finding is a false alarm, but for what a
// fault brings about: the queue of a replica that is slow.
func (s monthScenario) score(c sim.Config, findings []finding.Finding) (o tally.Months) {
	problem := func(format string, args ...any) {
		setting := fmt.Sprintf("seed %d, %d replicas, %s, rate %v, restarts %v: ", c.Seed, len(c.Replicas), c.Routing, c.Rate, c.Restarts)
		o.Problems = append(o.Problems, setting+fmt.Sprintf(format, args...))
	}
	for _, fault := range c.Faults {
		to := min(fault.To, c.Length)
		slack := slack(fault, c)
		var lives []string
		for life := c.Life(fault.Replica, fault.From); life <= c.Life(fault.Replica, to-1); life++ {
			lives = append(lives, sim.ProcessName(c.Producer, fault.Replica, life))
		}
		var own []finding.Finding
		findings = slices.DeleteFunc(findings, func(f finding.Finding) bool {
			meanwhile := f.Began.Sub(recordtest.Epoch) < to+slack && f.Ended.Sub(recordtest.Epoch) > fault.From
			// One that goes on through a restart is about two names, and so may have neither.
			named := slices.Contains(lives, f.Replica) || f.Replica == "" && len(lives) > 1
			if meanwhile && named && f.Kind == s.kind {
				own = append(own, f)
			}
			return meanwhile && named && (f.Kind == s.kind || f.Kind == finding.Queueing && s.kind == finding.SlowReplica)
		})
		slices.SortFunc(own, func(a, b finding.Finding) int { return a.Began.Compare(b.Began) })
		o.Planted++
		if len(own) == 0 {
			problem("missed %+v", fault)
			continue
		}
		last := own[len(own)-1]
		began, ended := own[0].Began.Sub(recordtest.Epoch), last.Ended.Sub(recordtest.Epoch)
		// A queue outlasts its cause, for as long as it takes to drain.
		if len(own) > len(lives) || (began-fault.From).Abs() > slack || (ended-to).Abs() > slack && s.kind != finding.Queueing {
			problem("%+v gave %d findings from %v to %v", fault, len(own), began, ended)
			continue
		}
		o.Found++
		if last.Ongoing != (to == c.Length) || slices.ContainsFunc(own[:len(own)-1], func(f finding.Finding) bool { return f.Ongoing }) {
			o.WrongState++
			problem("%+v has ongoing wrong: %s", fault, last.Summary)
		}
	}
	for _, f := range findings {
		o.Alarms++
		problem("false alarm: %s %s", f.Summary, f.Evidence)
	}
	return o
}
