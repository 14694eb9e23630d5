package report

import (
	"context"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
)

func (r *Run) addRollouts(ctx context.Context, source record.Source, run *runs.Run, options Options) (diagnosis finding.Diagnosis, err error) {
	table, err := reduce.Reduce(ctx, source, run, options.Dialect, options.Filter)
	if err != nil {
		return diagnosis, err
	}
	if table != nil && !options.Now.IsZero() {
		table.Now = options.Now.UnixNano()
	}
	r.Rollouts, diagnosis = rollouts.Analyze(table)
	return diagnosis, nil
}
