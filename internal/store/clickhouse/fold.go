package clickhouse

import (
	"context"

	"github.com/steplens/steplens/internal/reduce/steps"
	"github.com/steplens/steplens/internal/store/clickhouse/stepsql"
)

var _ steps.Folder = (*Snapshot)(nil)

// Fold implements steps.Folder.
func (s *Snapshot) Fold(ctx context.Context, plan *steps.Plan, visit func(*steps.Pile)) error {
	return stepsql.Fold(ctx, s.Records, plan, visit)
}
