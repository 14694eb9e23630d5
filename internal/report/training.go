package report

import (
	"context"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
)

func (r *Run) addTraining(ctx context.Context, source record.Source, run *runs.Run, options Options) (diagnosis finding.Diagnosis, err error) {
	table, err := steps.ReduceWithSamples(ctx, source, run, options.Dialect, options.Filter, training.Signals())
	if table == nil || err != nil {
		return diagnosis, err
	}
	r.Training, diagnosis = training.Analyze(table)
	if r.Training != nil {
		r.Budget = r.Training.Budget
	}
	err = training.AddReadings(&diagnosis, table, func(from, to int64) (map[int]*steps.GPU, error) {
		return steps.ReadGPUs(ctx, source, run, from, to)
	})
	return diagnosis, err
}
