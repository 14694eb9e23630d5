package steps

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Reduce returns the table of a run, or nil if it is not a training run or the filter leaves nothing.
// If a process of another kind of run has failed, or there are only dumps, the table has only Fates and Dumps.
// If a job has finished no step since the filter's Since, but has been heard, it has only those and Ends.
func Reduce(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, filter runs.Filter) (*Table, error) {
	return (&reduction{source: source, run: run, dialect: d, filter: filter}).withEvents(ctx)
}

// ReduceWithSignals is Reduce, and also gives the workers their Signals.
func ReduceWithSignals(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, filter runs.Filter) (*Table, error) {
	return (&reduction{source: source, run: run, dialect: d, filter: filter, withSignals: true}).withEvents(ctx)
}

// ReduceWithSamples is ReduceWithSignals, and also gives the workers their Samples and Profiled. To save memory, rank 0 gets all
// signals, and the other ranks only the named ones.
func ReduceWithSamples(
	ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, filter runs.Filter, signals []string,
) (*Table, error) {
	r := &reduction{source: source, run: run, dialect: d, filter: filter, withSignals: true, withSamples: true, signalsOfAllRanks: signals}
	return r.withEvents(ctx)
}

func (r *reduction) withEvents(ctx context.Context) (table *Table, err error) {
	r.events, err = readEvents(ctx, r.source, r.run, r.dialect)
	if err != nil {
		return nil, err
	}
	r.fates = map[record.ProcessID]*Fate{}
	for _, p := range r.run.Processes {
		if fate := r.events[p.ID].fate(p); fate != nil {
			r.fates[p.ID] = fate
		}
	}
	table, err = r.reduce(ctx)
	if err != nil {
		return nil, err
	}
	return r.withFates(table), nil
}

// Update brings the stored summaries that Reduce reads up to date.
func Update(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) error {
	if err := summary.Update(ctx, source, eventsKind(d), run.Processes); err != nil {
		return err
	}
	r := &reduction{source: source, run: run, dialect: d}
	if ok, err := r.mayBeTraining(ctx); !ok || err != nil {
		return err
	}
	if err := samples.Update(ctx, source, run, d); err != nil {
		return err
	}
	return summary.Update(ctx, source, spansKind(d, true), run.Processes)
}

func (r *reduction) reduce(ctx context.Context) (*Table, error) {
	if ok, err := r.mayBeTraining(ctx); !ok || err != nil {
		return nil, err
	}
	table, err := r.table(ctx)
	if table == nil || !r.filter.LatestStep {
		return table, err
	}
	// Which step is the latest is known only once every process has been read.
	var numbers []int64
	for _, w := range table.Workers {
		if n := len(w.Steps); n > 0 {
			numbers = append(numbers, w.Steps[n-1].Number)
		}
	}
	if len(numbers) == 0 {
		return nil, nil
	}
	r.filter.Steps = &runs.Steps{slices.Max(numbers), slices.Max(numbers)}
	latest, err := r.table(ctx)
	if latest != nil {
		latest.Filtered = table.Filtered
	}
	return latest, err
}

// reduction is what the mergers of one run share.
type reduction struct {
	source      record.Source
	run         *runs.Run
	dialect     *dialect.Dialect
	filter      runs.Filter
	withSignals bool
	withSamples bool
	// signalsOfAllRanks names the signals that every rank gets. If it is nil, every rank gets all.
	signalsOfAllRanks []string
	events            map[record.ProcessID]*events
	fates             map[record.ProcessID]*Fate
}

func (r *reduction) mayBeTraining(ctx context.Context) (bool, error) {
	ranked := false
	for _, p := range r.run.Processes {
		if isLensRank(p) || r.events[p.ID].inStep() || r.fates[p.ID].WaitsToStart() {
			return true, nil
		}
		ranked = ranked || p.Rank != unknown.Int
	}
	return r.source.Mentions(ctx, r.run.ProcessIDs(), func(name string) bool {
		role := r.dialect.Training.Role(name)
		return role == dialect.RoleStep || ranked && marksTraining(role)
	}, nil)
}

// marksTraining reports whether a span shows that a rank trains, though no span marks its steps.
func marksTraining(role dialect.Role) bool { return role == dialect.RoleJob || role.Interrupts() }

// isLensRank reports whether nemo-lens itself set the process up as one of several ranks.
// Its users name their own spans, and by default none of them is a step.
func isLensRank(p *runs.Process) bool {
	return p.Rank != unknown.Int && p.WorldSize > 1 &&
		p.Attribute("nemo.run.id").Present() && !p.Attribute("steplens.run.id").Present()
}

func (r *reduction) table(ctx context.Context) (*Table, error) {
	names := newNames(&r.dialect.Training)
	phases := &phases{}
	var mergers []*merger
	newMerger := func() summary.Visitor {
		m := &merger{reduction: r, names: names, phases: phases}
		mergers = append(mergers, m)
		return m.merge
	}
	// A step's signals are in the stretch in which it ended, which may be after Until.
	bodies := summary.Everything
	if since := r.filter.Since; !since.IsZero() {
		bodies = func(*runs.Process) record.Interval { return record.Since(since.UnixNano()) }
	}
	if err := summary.Read(ctx, r.source, spansKind(r.dialect, true), r.run.Processes, bodies, newMerger); err != nil {
		return nil, err
	}
	var contradicted []*runs.Process
	for _, m := range mergers {
		contradicted = append(contradicted, m.contradicted...)
	}
	slices.SortFunc(contradicted, func(a, b *runs.Process) int { return cmp.Compare(a.ID, b.ID) })
	if err := summary.Read(ctx, r.source, spansKind(r.dialect, false), contradicted, bodies, newMerger); err != nil {
		return nil, err
	}

	table := &Table{}
	owners := map[*Worker]*runs.Process{}
	for _, m := range mergers {
		for _, found := range m.workers {
			table.Workers = append(table.Workers, found.worker)
			owners[found.worker] = found.process
			if found.end != nil {
				table.Ends = append(table.Ends, found.end)
				owners[found.end] = found.process
			}
		}
		table.LeftOut.Unnamed += m.leftOut.Unnamed
		table.LeftOut.Overlapping += m.leftOut.Overlapping
		table.Filtered = table.Filtered || m.cutShort
	}
	hasSteps := func(w *Worker) bool { return len(w.Steps) > 0 }
	if r.filter.Narrows() && !slices.ContainsFunc(table.Workers, hasSteps) {
		table.Workers = nil
	}
	if len(table.Workers) == 0 && !slices.ContainsFunc(table.Ends, func(w *Worker) bool { return w.Tail.Heard >= r.filter.Since.UnixNano() }) {
		return nil, nil
	}
	for _, workers := range [][]*Worker{table.Workers, table.Ends} {
		slices.SortStableFunc(workers, func(a, b *Worker) int {
			return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.First, b.First), cmp.Compare(owners[a].ID, owners[b].ID))
		})
	}
	table.Phases = phases.dists(names)
	if r.withSamples {
		windows, err := samples.Windows(ctx, r.source, r.run, r.dialect, bodies)
		if err != nil {
			return nil, err
		}
		for _, w := range table.Workers {
			w.takeSamples(windows[owners[w].ID], !table.Filtered)
			w.estimateIdling()
		}
		if err := r.readKernels(ctx, table.Workers, owners); err != nil {
			return nil, err
		}
	}
	return table, r.readLateMetrics(ctx, owners)
}

// takeSamples gives a worker the windows of its process that overlap its spans. If withEnd is set, the process's last worker also
// gets the later windows, which reach to its exit.
func (w *Worker) takeSamples(windows []samples.Window, withEnd bool) {
	until := w.Last
	if withEnd && w.Tail.Heard != 0 {
		until = math.MaxInt64
	}
	if w.First != 0 {
		w.Samples = samples.Between(windows, w.First, until)
	}
}
