// Package rollouts reduces a run's spans to a table with a row for each attempt at a rollout.
//
// A rollout's spans come from many processes, in any order, and often from
// several traces. So a summary packs each span into a small row (summary.go), which
// is later dealt to a shard by its rollout's id (merge.go). Spans that name no rollout
// follow their ancestors (inherit.go). Each id's rows are then sorted into attempts
// (assemble.go), and each attempt is summed up (attempt.go). The shards are shared among the cores.
package rollouts

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/support/stats"
)

// maxCores bounds the assemblers, each of which has its own samples of every stage.
const maxCores = 8

// reduction is the state of one call of Reduce.
type reduction struct {
	source  record.Source
	run     *runs.Run
	dialect *dialect.Dialect
	filter  runs.Filter
	// window has the ends of the spans that are read.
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
	// These are what survey learns. Expected is about how many spans each stage has.
	expected        []int
	nested          []bool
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
	// Under is set if the span's place in the attempt is not told by its parent's id.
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
	r.settleIDs()
	if err := r.inherit(); err != nil {
		return nil, nil, err
	}
	r.steps = newStepClock(r.mergers)
	if r.filter.LatestStep && r.steps.latest != Unknown {
		r.filter.Steps = &runs.Steps{int64(r.steps.latest), int64(r.steps.latest)}
	}
	r.survey()
	return r.assembleShards(ctx)
}

// isMentioned cheaply rules out a run that has no rollouts.
func isMentioned(ctx context.Context, source record.Source, run *runs.Run, names *dialect.Rollouts) (bool, error) {
	// Until its first rollout ends, a run has only log events to show for it.
	if run.Activity(record.Traces).Count == 0 || slices.ContainsFunc(run.Processes, func(p *runs.Process) bool { return p.Attribute(names.ID...).Text() != "" }) {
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

	t := &Table{Stages: r.stages, Functions: r.functions, ByAgents: r.byAgents, Workers: r.workers, End: r.run.Activity(record.Traces).Last, Rooted: r.rooted, StepSpans: len(r.steps.spans)}
	t.Narrowed = !r.filter.Since.IsZero() || !r.filter.Until.IsZero()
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
	for _, s := range r.mergers {
		t.Names, t.Mistyped = append(t.Names, s.keyNames), t.Mistyped+s.mistyped
		for _, id := range s.mistimed {
			t.Mistimed[id] = true
		}
	}
	delete(t.Mistimed, NoKey)
	var found [][]Member
	for _, a := range assemblers {
		t.Longest, t.Cycles, t.Shifted = max(t.Longest, a.longest), t.Cycles+a.cycles, t.Shifted+a.shifted
		found, t.Heard = append(found, a.found...), max(t.Heard, a.heard)
	}
	describeStages(t, assemblers)
	return t, found, nil
}

func describeStages(t *Table, assemblers []*assembler) {
	var group errgroup.Group
	group.SetLimit(len(assemblers))
	for stage := range t.Stages {
		group.Go(func() error {
			all := &assemblers[0].stageSeconds[stage]
			for _, a := range assemblers[1:] {
				all.Merge(&a.stageSeconds[stage])
			}
			t.Stages[stage].Seconds = all.Dist()
			return nil
		})
	}
	_ = group.Wait() // None fails.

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
	t.Tools, t.InferredTools = map[string]*stats.Dist{}, map[string]*stats.Dist{}
	for tool, sample := range tools {
		if tool.inferred {
			t.InferredTools[tool.name] = sample.Dist()
		} else {
			t.Tools[tool.name] = sample.Dist()
		}
	}
}

// stepClock tells which step was under way at an instant.
type stepClock struct {
	// spans are the trainer's own, and firsts say when each step's first rollout began. Both are in order of start.
	spans, firsts []stepSpan
	latest        int32
}

type stepSpan struct {
	start, end int64
	step       int32
}

func newStepClock(mergers []*merger) stepClock {
	c := stepClock{latest: Unknown}
	firsts := map[int32]int64{}
	for _, s := range mergers {
		c.spans = append(c.spans, s.stepSpans...)
		for step, start := range s.stepStarts {
			firsts[step] = min(start, cmp.Or(firsts[step], start))
		}
	}
	for step, start := range firsts {
		c.firsts = append(c.firsts, stepSpan{start, math.MaxInt64, step})
	}
	for _, list := range [...][]stepSpan{c.spans, c.firsts} {
		slices.SortFunc(list, func(a, b stepSpan) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.step, b.step)) })
	}
	numbered := c.firsts
	if len(numbered) == 0 {
		numbered = c.spans
	}
	for _, s := range numbered {
		c.latest = max(c.latest, s.step)
	}
	return c
}

// stepAt returns the step of the last span to begin by then, if it had not ended.
func stepAt(spans []stepSpan, unixNano int64) int32 {
	after, _ := slices.BinarySearchFunc(spans, unixNano+1, func(s stepSpan, t int64) int { return cmp.Compare(s.start, t) })
	if after == 0 || spans[after-1].end < unixNano {
		return Unknown
	}
	return spans[after-1].step
}
