package samples

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// Scan visits the events of the ranks that are wanted, with their whole stacks. If steps are given,
// it takes the windows that have any of them, without the samples of start-up.
func Scan(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect,
	wanted func(rank int) bool, steps *runs.Steps, visit func(*runs.Process, *Event),
) error {
	query := record.Query{Signal: record.Logs, Columns: eventColumns}
	senders := map[record.ProcessID]*runs.Process{}
	for _, p := range run.Processes {
		if p.Activity[record.Logs].Count > 0 && wanted(p.Rank) {
			query.Processes = append(query.Processes, p.ID)
			senders[p.ID] = p
		}
	}
	if len(senders) == 0 {
		return nil
	}
	events := newReader(d)
	startup := PhaseOf("", dialect.RoleStartup)
	return source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			e, ok := events.Read(b, i)
			if !ok || steps != nil && (e.Steps[1] < steps[0] || e.Steps[0] > steps[1]) {
				continue
			}
			if steps != nil {
				e.Stacks = slices.DeleteFunc(e.Stacks, func(s Stack) bool { return s.Phase == startup })
			}
			visit(senders[b.Process], &e)
		}
		return nil
	})
}

// Path returns the indexes of a stack's calls, outermost first.
func (e *Event) Path(s Stack) (path []int) {
	for call := s.Innermost; call >= 0; call = e.Calls[call].Caller {
		path = append(path, call)
	}
	slices.Reverse(path)
	return path
}

// Title is what a stack's phase is called in a flame graph.
func (s Stack) Title() string {
	switch {
	case s.Activity == HiddenByGPU:
		return cmp.Or(s.Phase, "code") + ", while the GPU worked"
	case s.Phase == "":
		return cmp.Or(s.Activity, "code")
	}
	return s.Phase
}
