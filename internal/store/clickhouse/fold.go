package clickhouse

import (
	"context"

	"github.com/steplens/steplens/internal/store/clickhouse/stepsql"
	"github.com/steplens/steplens/internal/summary/steps"
)

var _ steps.Folder = (*Snapshot)(nil)

// FoldSpans implements steps.Folder.
func (s *Snapshot) FoldSpans() int64 { return stepsql.BatchSpans }

// Fold implements steps.Folder.
func (s *Snapshot) Fold(ctx context.Context, plan *steps.Plan, visit func(*steps.Pile)) error {
	return stepsql.Fold(ctx, s.Records, plan, visit)
}
