package rollouts

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

// scenario is a run with one worker, the subject, that differs from the others. The rest is drawn from the seed.
type scenario struct {
	name    string
	subject rolloutsim.Worker
	change  func(*rolloutsim.Config)
}

func (s scenario) slow() bool { return s.subject.Slowdown > 1 }

var (
	slow   = rolloutsim.Worker{Slowdown: 1.3}
	agents = func(c *rolloutsim.Config) {
		c.Turns = 4
		c.NoContext = c.Seed%2 == 0
	}
	atRandom = func(c *rolloutsim.Config) { c.Routing = rolloutsim.Random }
	queued   = func(c *rolloutsim.Config) { c.MaxBatch = c.Rollouts / len(c.Workers) * 3 / 4 }
)

var scenarios = []scenario{
	{name: "healthy"},
	{name: "healthy agents", change: agents},
	{name: "healthy, 200 steps", change: func(c *rolloutsim.Config) {
		c.Steps = 200
		c.Rollouts = 8 * len(c.Workers)
	}},
	{name: "healthy, 128 workers", change: func(c *rolloutsim.Config) {
		c.Workers = make([]rolloutsim.Worker, 128)
		c.Rollouts = 1024
	}},
	{name: "healthy, calls queue", change: queued},
	{name: "answers twice as long", subject: rolloutsim.Worker{Answers: 2}},
	{name: "prompts four times as long", subject: rolloutsim.Worker{Prompts: 4}},
	{name: "twice the rollouts", subject: rolloutsim.Worker{Share: 2}, change: atRandom},
	{name: "1.3 times slower", subject: slow},
	{name: "1.3 times slower from step 3", subject: rolloutsim.Worker{Slowdown: 1.3, From: 3}},
	{name: "1.3 times slower, agents", subject: slow, change: agents},
	{name: "1.3 times slower, calls queue", subject: slow, change: queued},
	{name: "1.3 times slower, skew, evaluation", subject: slow, change: func(c *rolloutsim.Config) { c.Skew, c.Evaluation = 5, 32 }},
}

// draw returns a run of the scenario, and its subject's name.
func (s scenario) draw(seed uint64) (rolloutsim.Config, string) {
	r := rand.New(rand.NewPCG(seed, 0))
	workers := suite.Pick(r, 2, 4, 8, 16)
	c := rolloutsim.Config{
		Seed: seed, Steps: suite.Pick(r, 6, 8, 12), Workers: make([]rolloutsim.Worker, workers), Rollouts: workers * suite.Pick(r, 8, 16, 32),
		Sigma: suite.Pick(r, 0.3, 0.5, 0.7, 1), BatchCost: suite.Pick(r, 0.3, 1, 2),
		Routing: suite.Pick(r, rolloutsim.InTurn, rolloutsim.ByGroup, rolloutsim.Random),
	}
	if s.change != nil {
		s.change(&c)
	}
	subject := r.IntN(len(c.Workers))
	c.Workers[subject] = s.subject
	return c, rolloutsim.WorkerName(subject)
}

// score counts the runs that missed a slow subject, accused a healthy worker, or called a stage slow.
type score struct {
	missed, accused, stages int
	faults                  []string
}

func (s scenario) score(ctx context.Context, firstSeed uint64, n int) (sum score, err error) {
	findings := make([][]finding.Finding, n)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range findings {
		group.Go(func() (err error) {
			c, _ := s.draw(firstSeed + uint64(i))
			findings[i], err = diagnose(ctx, c)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return sum, err
	}
	for i, found := range findings {
		c, subject := s.draw(firstSeed + uint64(i))
		fault := func(count *int, what string) {
			*count++
			sum.faults = append(sum.faults, fmt.Sprintf("seed %d, %d steps of %d on %d workers, sigma %v, batch cost %v, routing %q: %s",
				c.Seed, c.Steps, c.Rollouts, len(c.Workers), c.Sigma, c.BatchCost, c.Routing, what))
		}
		named := false
		accusation := ""
		stage := ""
		for _, f := range found {
			switch {
			case f.Kind == finding.SlowWorker && f.Worker == subject && s.slow():
				named = true
			case f.Worker != "":
				accusation = f.Summary
			case f.Kind == finding.SlowStage:
				stage = f.Summary
			}
		}
		if s.slow() && !named {
			fault(&sum.missed, "missed "+subject)
		}
		if accusation != "" {
			fault(&sum.accused, accusation)
		}
		if stage != "" {
			fault(&sum.stages, stage)
		}
	}
	return sum, nil
}

// diagnose takes a simulation from OTLP to findings, as a report does.
func diagnose(ctx context.Context, c rolloutsim.Config) ([]finding.Finding, error) {
	var store recordtest.Store
	if err := rolloutsim.Run(ctx, c, &store); err != nil {
		return nil, err
	}
	run, err := runs.Find(ctx, &store, dialect.Builtin(), "simulated")
	if err != nil {
		return nil, err
	}
	table, err := reduce.Reduce(ctx, &store, run, dialect.Builtin(), runs.Filter{})
	_, diagnosis := rollouts.Analyze(table)
	return diagnosis.Findings, err
}
