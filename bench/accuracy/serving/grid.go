package serving

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

// scenario changes one replica, the subject, of a fleet that is drawn at random.
type scenario struct {
	name         string
	subject      servingsim.Replica
	slow, busier bool
	// prefill makes the subject a prefill server.
	prefill bool
}

var scenarios = []scenario{
	{name: "healthy"},
	{name: "one has 2.5x the traffic", subject: servingsim.Replica{Traffic: 2.5}, busier: true},
	{name: "one has 0.4x the traffic", subject: servingsim.Replica{Traffic: 0.4}},
	{name: "one has 3x longer prompts", subject: servingsim.Replica{PromptLength: 3}},
	{name: "one serves a 2x slower model", subject: servingsim.Replica{Slowdown: 2, Traffic: 0.5, Model: "demo-70b"}},
	{name: "one is 1.3x slower", subject: servingsim.Replica{Slowdown: 1.3}, slow: true},
	{name: "one prefill server is 1.3x slower", subject: servingsim.Replica{Slowdown: 1.3}, slow: true, prefill: true},
	{name: "one is 1.3x slower, with 1.5x the traffic", subject: servingsim.Replica{Slowdown: 1.3, Traffic: 1.5}, slow: true},
	{
		name:    "one is 1.8x slower for the last 40%",
		subject: servingsim.Replica{Throttled: servingsim.Spell{From: 0.6, To: 1, Factor: 1.8}}, slow: true,
	},
	{name: "one is 1.8x slower", subject: servingsim.Replica{Slowdown: 1.8}, slow: true},
}

// draw returns a simulation, and the name of its subject.
func (s scenario) draw(seed uint64) (c servingsim.Config, subject string) {
	rng := rand.New(rand.NewPCG(seed, 3))
	replicas := suite.Pick(rng, 2, 3, 4, 8, 16)
	load := suite.Pick(rng, [2]float64{1, 1}, [2]float64{3, 1}, [2]float64{4, 1}, [2]float64{2, 3}, [2]float64{1, 6})
	c = servingsim.Config{
		Seed: seed, Producer: suite.Pick(rng, servingsim.Producers...),
		Routing:  suite.Pick(rng, servingsim.Random, servingsim.InTurn, servingsim.LeastLoaded),
		Requests: replicas * suite.Pick(rng, 150, 300, 1000), Replicas: make([]servingsim.Replica, replicas), Rate: load[0], BatchCost: load[1],
	}
	if s.subject.Traffic != 0 {
		c.Routing = servingsim.Random
	}
	if s.subject.Throttled.To > 0 {
		c.Requests = max(c.Requests, 300*replicas) // Each quarter of the run needs 30 requests of the replica.
	}
	at := rng.IntN(replicas)
	if s.prefill {
		c.Producer = servingsim.Disaggregated
		c.Prefills = make([]servingsim.Replica, replicas)
		c.Prefills[at] = s.subject
		return c, servingsim.PrefillName(at)
	}
	c.Replicas[at] = s.subject
	return c, servingsim.ReplicaName(c.Producer, at)
}

// outcome counts runs.
type outcome struct {
	named, accused, busier int
	faults                 []string
}

func (s scenario) passes(o outcome, runs int) bool {
	return 100*o.accused <= runs && (!s.slow || 100*o.named >= 99*runs)
}

func (s scenario) measure(ctx context.Context, firstSeed uint64, n int) (outcome, error) {
	var sum outcome
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range uint64(n) {
		group.Go(func() error {
			c, subject := s.draw(firstSeed + i)
			report, diagnosis, err := analyze(ctx, c)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			s.score(&sum, c, subject, report, diagnosis)
			return nil
		})
	}
	return sum, group.Wait()
}

// score counts a run as an accusation if any finding names a replica that is not slow,
// but for queueing on the subject, whose load may truly be more than it can serve.
func (s scenario) score(sum *outcome, c servingsim.Config, subject string, report *serving.Report, d finding.Diagnosis) {
	named, accused := false, ""
	for _, f := range d.Findings {
		switch {
		case f.Replica == subject && f.Kind == finding.SlowReplica && s.slow:
			named = true
		case f.Replica == subject && f.Kind == finding.Queueing && s.subject != (servingsim.Replica{}):
		case f.Replica != "":
			accused = fmt.Sprint(f.Summary, f.Evidence)
		}
	}
	for _, replica := range report.Replicas {
		if replica.Replica == subject && replica.Verdict == "busier" {
			sum.busier++
		}
	}
	setting := fmt.Sprintf("seed %d, %s, %d replicas, %d requests, %s, rate %v, batch cost %v",
		c.Seed, c.Producer, len(c.Replicas), c.Requests, c.Routing, c.Rate, c.BatchCost)
	if named {
		sum.named++
	} else if s.slow {
		sum.faults = append(sum.faults, fmt.Sprintf("%s: missed %s", setting, subject))
	}
	if accused != "" {
		sum.accused++
		sum.faults = append(sum.faults, setting+": "+accused)
	}
}

// analyze takes a simulation the way that a report does: from OTLP, through the dialect.
func analyze(ctx context.Context, c servingsim.Config) (*serving.Report, finding.Diagnosis, error) {
	store := &recordtest.Store{}
	if err := servingsim.Run(ctx, c, store); err != nil {
		return nil, finding.Diagnosis{}, err
	}
	all, err := runs.All(ctx, store, dialect.Builtin())
	if err != nil {
		return nil, finding.Diagnosis{}, err
	}
	table, err := requests.Reduce(ctx, store, all[0], dialect.Builtin(), runs.Filter{})
	if err != nil {
		return nil, finding.Diagnosis{}, err
	}
	report, diagnosis := serving.Analyze(table, serving.Objectives{})
	return report, diagnosis, nil
}
