package report

import (
	"context"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
	reduce "github.com/steplens/steplens/internal/reduce/rollouts"
)

func (r *Run) addRollouts(ctx context.Context, source record.Source, run *model.Run, options Options) (diagnosis model.Diagnosis, err error) {
	table, err := reduce.Reduce(ctx, source, run, options.Dialect, options.Filter)
	if err != nil {
		return diagnosis, err
	}
	r.Rollouts, diagnosis = rollouts.Analyze(table)
	return diagnosis, nil
}
