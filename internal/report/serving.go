package report

import (
	"context"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
)

func (r *Run) addServing(ctx context.Context, source record.Source, run *runs.Run, options Options) (finding.Diagnosis, error) {
	table, err := requests.Reduce(ctx, source, run, options.Dialect, options.Filter)
	if table == nil {
		return finding.Diagnosis{}, err
	}
	var diagnosis finding.Diagnosis
	r.Serving, diagnosis = serving.Analyze(table, options.Objectives)
	if options.Filter.Steps != nil || options.Filter.LatestStep {
		diagnosis.Hints = append(diagnosis.Hints, "Requests belong to no step, so --steps does not narrow them. Use --since and --until.")
	}
	return diagnosis, nil
}
