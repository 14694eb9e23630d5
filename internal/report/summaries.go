package report

import (
	"context"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/marks"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/summary/steps"
)

// Prepare stores the summaries of some processes, which reports on them would otherwise have to make.
func Prepare(ctx context.Context, source record.Source, d *dialect.Dialect, processes map[record.ProcessID]bool) error {
	groups, err := runs.Groups(ctx, source, d)
	for _, group := range groups {
		group.Processes = slices.DeleteFunc(group.Processes, func(p *runs.Process) bool { return !processes[p.ID] })
		for _, update := range updates {
			if len(group.Processes) == 0 || ctx.Err() != nil {
				break
			}
			// One run that cannot be read must not hold up the others.
			if failure := update(ctx, source, group, d); failure != nil && err == nil {
				err = fmt.Errorf("summarise run %q: %w", group.ID, failure)
			}
		}
	}
	return err
}

var updates = [...]func(context.Context, record.Source, *runs.Run, *dialect.Dialect) error{
	steps.Update, rollouts.Update, requests.Update, engines.Update, marks.Update,
}
