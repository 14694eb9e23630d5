// Package rollouts reduces a run's spans to a table with a row for each attempt at a rollout.
//
// A rollout's spans come from many processes, in any order, and often from several traces. So a summary packs each span into a
// small row (summary.go), and the rows are later sorted into shards by their rollouts' ids (merge.go). Spans that name no
// rollout take the id of an ancestor (inherit.go). Each id's rows are then grouped into attempts (assemble.go), and each
// attempt is summed up (attempt.go, measure.go). The shards are shared among the cores.
package rollouts

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxCores bounds the assemblers, each of which has its own samples of every stage.
const maxCores = 8

// reduction is the state of one call of Reduce.
type reduction struct {
	source  record.Source
	run     *runs.Run
	dialect *dialect.Dialect
	filter  runs.Filter
	// window bounds the end times of the spans that are read.
	window summary.Window
	// only, unless it is NoKey, is the one id whose attempts Find wants.
	only Key

	*vocabulary
	processes []process
	indexOf   map[record.ProcessID]int32
	mergers   []*merger
	steps     stepClock
	// byAgents says that no rollout has an id, so that each run of an agent is one.
	byAgents bool
	// The rest is what survey learns. Expected is about how many spans each stage has, and nested marks
	// the stages that lie within others.
	expected []int
	nested   []bool
	// rooted says that some span covers a whole attempt, and anyOpen that some span had not ended.
	rooted, anyOpen bool
}

// Reduce returns the run's rollouts that the filter keeps, or nil if the run has no sign of any.
func Reduce(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, filter runs.Filter) (*Table, error) {
	r := &reduction{source: source, run: run, dialect: d, filter: filter, only: NoKey}
	table, _, err := r.reduce(ctx)
	return table, err
}

// Member is a span of an attempt.
type Member struct {
	Ref
	// Under is the span's parent in the attempt, where that is not the one that its parent id names.
	Under *Ref
	// Whole means that it has no parent within the rollout, though it may have one outside.
	Whole bool
}

// Find returns a table of the rollouts that have that id, and the spans of each of its attempts.
func Find(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, id string) (*Table, [][]Member, error) {
	r := &reduction{source: source, run: run, dialect: d, only: KeyOf([]byte(id))}
	if r.only == NoKey {
		return nil, nil, nil
	}
	return r.reduce(ctx)
}

// Update brings the stored summaries that Reduce reads up to date.
func Update(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) error {
	if mentioned, err := isMentioned(ctx, source, run, &d.Rollouts); err != nil || !mentioned {
		return err
	}
	return errors.Join(
		summary.Update(ctx, source, kindOf(record.Traces, d), run.Processes), summary.Update(ctx, source, kindOf(record.Logs, d), run.Processes))
}

func (r *reduction) reduce(ctx context.Context) (*Table, [][]Member, error) {
	if mentioned, err := isMentioned(ctx, r.source, r.run, &r.dialect.Rollouts); err != nil || !mentioned {
		return nil, nil, err
	}
	r.vocabulary = newVocabulary(&r.dialect.Rollouts)
	r.describeProcesses()
	if err := r.readSummaries(ctx); err != nil {
		return nil, nil, err
	}
	r.resolveIDs()
	if err := r.inherit(); err != nil {
		return nil, nil, err
	}
	r.steps = newStepClock(r.mergers)
	if r.filter.LatestStep && r.steps.latest != unknown.Int {
		r.filter.Steps = &runs.Steps{int64(r.steps.latest), int64(r.steps.latest)}
	}
	r.survey()
	return r.assembleShards(ctx)
}

// isMentioned cheaply rules out a run that has no rollouts.
func isMentioned(ctx context.Context, source record.Source, run *runs.Run, names *dialect.Rollouts) (bool, error) {
	// Until its first rollout ends, a run has only log events to show for it.
	if run.Activity(record.Traces).Count == 0 {
		return true, nil
	}
	if slices.ContainsFunc(run.Processes, func(p *runs.Process) bool { return p.Attribute(names.ID...).Text() != "" }) {
		return true, nil
	}
	return source.Mentions(ctx, run.ProcessIDs(),
		func(name string) bool {
			n := readName(name, names)
			return n.unnamed || n.step || n.scope > 0 || names.Kinds.Signs.Match(name)
		},
		func(key string) bool {
			return names.ID.Has(key) || names.Session.Has(key) || names.Kinds.Signs.Match(key)
		})
}

func (r *reduction) assembleShards(ctx context.Context) (*Table, [][]Member, error) {
	var (
		group      errgroup.Group
		next       atomic.Int32
		attempts   [shardCount][]Attempt
		assemblers []*assembler
	)
	for range min(runtime.GOMAXPROCS(0), maxCores) {
		a := newAssembler(r)
		for stage, count := range r.expected {
			a.stageSeconds[stage].Grow(count)
		}
		assemblers = append(assemblers, a)
		group.Go(func() error {
			for shard := next.Add(1) - 1; shard < shardCount && ctx.Err() == nil; shard = next.Add(1) - 1 {
				attempts[shard] = a.shard(int(shard))
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}

	t := &Table{
		Stages: r.stages, Functions: r.functions, Workers: r.workers,
		End: r.run.Activity(record.Traces).Last, StepSpans: len(r.steps.spans),
		Rooted: r.rooted, ByAgents: r.byAgents, Narrowed: !r.filter.Since.IsZero() || !r.filter.Until.IsZero(),
	}
	count := 0
	for _, shard := range attempts {
		count += len(shard)
	}
	t.Attempts = make([]*Attempt, 0, count)
	for _, shard := range attempts {
		for i := range shard {
			t.Attempts = append(t.Attempts, &shard[i])
		}
	}
	t.Mistimed = map[Key]bool{}
	for _, m := range r.mergers {
		t.Names = append(t.Names, m.keyNames)
		t.Mistyped += m.mistyped
		for _, id := range m.mistimed {
			t.Mistimed[id] = true
		}
	}
	delete(t.Mistimed, NoKey)
	var found [][]Member
	for _, a := range assemblers {
		t.Longest = max(t.Longest, a.longest)
		t.Cycles += a.cycles
		t.Shifted += a.shifted
		found = append(found, a.found...)
		t.Heard = max(t.Heard, a.heard)
	}
	describeStages(t, assemblers)
	return t, found, nil
}

// describeStages merges the assemblers' samples of each stage and tool into the table.
func describeStages(t *Table, assemblers []*assembler) {
	parallel.Each(len(t.Stages), func() func(int) {
		return func(stage int) {
			all := &assemblers[0].stageSeconds[stage]
			for _, a := range assemblers[1:] {
				all.Merge(&a.stageSeconds[stage])
			}
			t.Stages[stage].Seconds = all.Dist()
		}
	})

	tools := map[tool]*stats.Sample{}
	for _, a := range assemblers {
		for name, sample := range a.toolSeconds {
			if all := tools[name]; all != nil {
				all.Merge(sample)
			} else {
				tools[name] = sample
			}
		}
	}
	t.Tools = map[string]*stats.Dist{}
	t.InferredTools = map[string]*stats.Dist{}
	for tool, sample := range tools {
		if tool.inferred {
			t.InferredTools[tool.name] = sample.Dist()
		} else {
			t.Tools[tool.name] = sample.Dist()
		}
	}
}
