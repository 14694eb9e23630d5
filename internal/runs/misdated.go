package runs

import (
	"context"
	"slices"

	"github.com/steplens/steplens/internal/record"
)

// WithoutMisdated returns a source in which the run's misdated records have no times, and so are in no figure.
func (r *Run) WithoutMisdated(source record.Source) record.Source {
	after := map[record.ProcessID]int64{}
	for _, p := range r.Processes {
		if p.MisdatedAfter != 0 {
			after[p.ID] = p.MisdatedAfter
		}
	}
	if len(after) == 0 {
		return source
	}
	return undating{source, after}
}

type undating struct {
	record.Source
	after map[record.ProcessID]int64
}

func (u undating) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	return u.Source.Scan(ctx, query, func(b *record.Block) error {
		after, affected := u.after[b.Process]
		if !affected || query.Columns&record.Times == 0 {
			return visit(b)
		}
		undated := *b
		undated.Start, undated.End = slices.Clone(b.Start), slices.Clone(b.End)
		for i := range b.Len() {
			if b.Time(i) > after {
				undated.Start[i], undated.End[i] = 0, 0
			}
		}
		return visit(&undated)
	})
}
