// Package marks lists the calls that a trainer or its driver made within RL steps: of reward functions, of tools, and of Ray's actors.
//
// The table of steps has only each step's sums, and the table of rollouts has nothing that belongs to no rollout.
package marks

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/interval"
	"github.com/steplens/steplens/internal/support/words"
)

// Function is what was called.
type Function struct {
	// Role is one of those that are InLoop.
	Role dialect.Role
	Name string
	// Named says that the span gave the function's name, and Name is not only the span's own.
	Named bool
	// Remote says that it ran in a Ray actor, so that its spans are the waits for it. Async says that its calls can overlap.
	Remote, Async bool
}

// Calls are the calls of one function in one process, in order of start.
type Calls struct {
	Function
	Process *runs.Process
	Spans   []interval.Interval
}

var rolesByPart = map[string]dialect.Role{
	"generation": dialect.RoleGeneration, "reward": dialect.RoleReward, "tools": dialect.RoleTool, "weight_sync": dialect.RoleWeightSync,
}

// These bound a summary where functions' names hold ids.
const maxFunctions, maxNameBytes = 256, 200

// stretch is the summary.
type stretch []Calls

func (s *stretch) code(c *codec.Coder) {
	codec.List(c, (*[]Calls)(s), func(calls *Calls) {
		codec.Number(c, &calls.Role)
		c.Text(&calls.Name)
		c.Flag(&calls.Named, &calls.Remote, &calls.Async)
		codec.Length(c, &calls.Spans)
		codec.TimeFields(c, calls.Spans, func(i *interval.Interval) (_, _ *int64) { return &i.Start, &i.End })
	})
}

type builder struct {
	stretch
	roles            *record.Memo[dialect.Role]
	parts, rolloutID *record.Picker
	functions        *record.Picker
}

func isCall(role dialect.Role) bool { return role == dialect.RoleReward || role == dialect.RoleTool }

func (s *builder) Add(b *record.Block, from, to int) {
	for i := from; i < to; i++ {
		f := Function{Role: s.roles.At(&b.Name, i), Named: s.parts.Any(b, i)}
		if !f.Named && !isCall(f.Role) || s.rolloutID.Any(b, i) || !record.Timed(b.Start[i], b.End[i]) {
			continue
		}
		f.Name = b.Name.At(i)
		if f.Named {
			f.Remote = strings.HasPrefix(f.Name, "ray.get ")
			f.Async = f.Role == dialect.RoleBackground
			f.Role = cmp.Or(rolesByPart[s.parts.Pick(b, i)[0].Text()], dialect.RoleWaiting)
			f.Name = cmp.Or(s.functions.Pick(b, i)[0].Text(), f.Name)
		}
		f.Name = words.Cut(f.Name, maxNameBytes)
		at := slices.IndexFunc(s.stretch, func(c Calls) bool { return c.Function == f })
		if at < 0 && len(s.stretch) < maxFunctions {
			f.Name = strings.Clone(f.Name)
			at = len(s.stretch)
			s.stretch = append(s.stretch, Calls{Function: f})
		}
		if at >= 0 {
			s.stretch[at].Spans = append(s.stretch[at].Spans, interval.Interval{Start: b.Start[i], End: b.End[i]})
		}
	}
}

func (s *builder) Finish() (head, body []byte) { return nil, codec.Encode(s.code) }

func kind(d *dialect.Dialect) summary.Kind {
	return summary.Kind{
		Name: "marks", Dialect: d, Signal: record.Traces, Columns: record.Times | record.Names | record.Attributes,
		NewSummarizer: func() summary.Summarizer {
			t := &d.Training
			shared := builder{
				roles: record.NewMemo(t.Role), parts: record.NewPicker(t.Part),
				functions: record.NewPicker(t.Function), rolloutID: record.NewPicker(d.Rollouts.ID),
			}
			return func(*runs.Process) summary.Builder { return new(shared) }
		},
	}
}

// isMentioned cheaply rules out a run that has no steps, or no such calls.
func isMentioned(ctx context.Context, source record.Source, run *runs.Run, t *dialect.Training) (bool, error) {
	ids := run.ProcessIDs()
	if steps, err := source.Mentions(ctx, ids, func(name string) bool { return t.Role(name) == dialect.RoleStep }, nil); err != nil || !steps {
		return false, err
	}
	return source.Mentions(ctx, ids, func(name string) bool { return isCall(t.Role(name)) }, t.Part.Has)
}

// Update brings the stored summaries that Reduce reads up to date.
func Update(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) error {
	if mentioned, err := isMentioned(ctx, source, run, &d.Training); err != nil || !mentioned {
		return err
	}
	return summary.Update(ctx, source, kind(d), run.Processes)
}

// lookBack is how far before a filter's start calls are read. It is longer than a step, since the filter may start within one.
const lookBack = time.Hour

// Reduce returns a run's calls, at least those within the filter's times, in order of function.
func Reduce(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, filter runs.Filter) (all []Calls, err error) {
	if mentioned, err := isMentioned(ctx, source, run, &d.Training); err != nil || !mentioned {
		return nil, err
	}
	var mu sync.Mutex
	visit := func(p *runs.Process, pieces []summary.Piece) error {
		spans := map[Function][]interval.Interval{}
		for _, piece := range pieces {
			var s stretch
			if err := codec.Decode(piece.Body, s.code); err != nil {
				return err
			}
			for _, calls := range s {
				spans[calls.Function] = append(spans[calls.Function], calls.Spans...)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		for f, own := range spans {
			slices.SortFunc(own, func(a, b interval.Interval) int {
				return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End))
			})
			all = append(all, Calls{f, p, own})
		}
		return nil
	}
	err = summary.Read(ctx, source, kind(d), run.Processes, summary.Around(run, filter, lookBack), func() summary.Visitor { return visit })
	slices.SortFunc(all, func(a, b Calls) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Process.ID, b.Process.ID), cmp.Compare(a.Spans[0].Start, b.Spans[0].Start))
	})
	return all, err
}
