package report

import (
	"cmp"
	"context"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rl"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/marks"
	"github.com/steplens/steplens/internal/summary/requests"
	attempts "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/summary/steps"
)

// sections makes the sections of one report. In RL the trainer waits for rollouts, which wait for servers. So they are analysed
// from the servers up, and each analysis is told what the one before found.
type sections struct {
	*Run
	Options
	source record.Source
	run    *runs.Run

	loop rl.Run
	// These are the diagnoses of the three analyses.
	served, rolledOut, trained finding.Diagnosis
}

func (s *sections) make(ctx context.Context) error {
	for _, add := range []func(context.Context) error{s.addServing, s.addRollouts, s.addTraining} {
		if err := add(ctx); err != nil {
			return err
		}
	}
	d := finding.Diagnosis{Findings: s.Findings}
	for _, part := range []finding.Diagnosis{s.trained, s.rolledOut, s.served} {
		d.Findings = append(d.Findings, part.Findings...)
		d.Hints = append(d.Hints, part.Hints...)
		s.Pause, s.Expires = cmp.Or(s.Pause, part.Pause), cmp.Or(s.Expires, part.Expires)
	}
	s.RL, s.Budget = s.loop.Join(&d)
	s.Findings, s.Hints, s.Servers = d.Findings, d.Hints, s.loop.Servers
	return nil
}

func (s *sections) addServing(ctx context.Context) error {
	table, err := requests.Reduce(ctx, s.source, s.run, s.Dialect, s.Filter)
	if err != nil {
		return err
	}
	metered, err := engines.Reduce(ctx, s.source, s.run, s.Dialect, s.Filter)
	if err != nil || table == nil && metered == nil {
		return err
	}
	s.Serving, s.served = serving.Analyze(table, s.Objectives, metered...)
	if s.Filter.Steps != nil || s.Filter.LatestStep {
		s.served.Hints = append(s.served.Hints,
			"The figures of requests are the whole run's, since --steps does not narrow them. Use --since and --until.")
	}
	return nil
}

func (s *sections) addRollouts(ctx context.Context) error {
	table, err := attempts.Reduce(ctx, s.source, s.run, s.Dialect, s.Filter)
	if err != nil {
		return err
	}
	if table != nil && !s.Now.IsZero() {
		table.Now = s.Now.UnixNano()
	}
	if table != nil && table.ByAgents {
		isPass := func(name string) bool { return s.Dialect.Training.Role(name).IsPass() }
		table.Trained, err = s.source.Mentions(ctx, s.run.ProcessIDs(), isPass, nil)
		if err != nil {
			return err
		}
	}
	if s.Serving != nil {
		s.loop.Servers = rl.NewServers(table, s.Serving.Table)
	}
	// A loop sends its batch and waits for it, so it offers whatever is served.
	if s.Serving != nil && table != nil && !table.ByAgents {
		s.Serving.Capacity = nil
	}
	s.Rollouts, s.rolledOut = rollouts.Analyze(table, s.loop.Servers.Suspects(s.served.Findings)...)
	s.loop.Rollouts = s.Rollouts
	return nil
}

func (s *sections) addTraining(ctx context.Context) error {
	table, err := steps.ReduceWithSamples(ctx, s.source, s.run, s.Dialect, s.Filter, training.Signals())
	if table != nil && err == nil {
		s.loop.Marks, err = marks.Reduce(ctx, s.source, s.run, s.Dialect, s.Filter)
	}
	if err != nil {
		return err
	}
	// This also prepares the rollouts' timeline, which a run without training needs too.
	s.loop.FillWaits(table)
	if table == nil {
		return nil
	}
	s.Training, s.trained = training.Analyze(table)
	s.loop.Training = s.Training
	return training.AddReadings(&s.trained, table, func(from, to int64) (map[int]*steps.GPU, error) {
		return steps.ReadGPUs(ctx, s.source, s.run, from, to)
	})
}
