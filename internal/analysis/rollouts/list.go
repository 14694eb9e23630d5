package rollouts

import (
	"cmp"
	"iter"
	"slices"

	"github.com/steplens/steplens/internal/runs"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// List yields the table's rollouts, by step and then in the order in which they
// began. If any statuses are given, it yields only rollouts that have one.
func List(t *table.Table, statuses ...string) iter.Seq[Rollout] {
	type item struct {
		start       int64
		step, index int32
	}
	if t == nil {
		return slices.Values([]Rollout{})
	}
	var items []item
	for i, attempt := range t.Attempts {
		if !attempt.Resumed && (len(statuses) == 0 || slices.Contains(statuses, attempt.Status)) {
			items = append(items, item{attempt.Start, attempt.Step, int32(i)})
		}
	}
	slices.SortFunc(items, func(x, y item) int {
		return cmp.Or(cmp.Compare(x.step, y.step), cmp.Compare(x.start, y.start), cmp.Compare(x.index, y.index))
	})
	return func(yield func(Rollout) bool) {
		for _, item := range items {
			if !yield(Describe(t, AttemptsUpTo(t, int(item.index)))) {
				return
			}
		}
	}
}

// AttemptsUpTo returns the attempt with that index, after the earlier ones at its rollout.
func AttemptsUpTo(t *table.Table, last int) []*table.Attempt {
	first := last
	for t.Attempts[first].Resumes {
		first--
	}
	return t.Attempts[first : last+1]
}

// Describe sums up some attempts at one rollout, of which the last gives its status.
func Describe(t *table.Table, attempts []*table.Attempt) Rollout {
	last := attempts[len(attempts)-1]
	r := Rollout{
		ID: t.Text(last.ID), Status: last.Status, Step: known(int64(last.Step)), Group: t.Text(last.Group), Task: last.Task, Batch: last.Batch,
		Start: runs.Instant(attempts[0].Start), InputTokens: known(int64(last.InputTokens)), FinishReason: last.FinishReason,
		FilterDecision: last.FilterDecision, FilterReason: last.FilterReason, DropReason: last.DropReason,
		Error: last.Error, ErrorStage: last.ErrorStage, OpenStage: last.OpenStage, Path: []Visit{},
	}
	if len(attempts) > 1 {
		r.Attempts = len(attempts)
	}
	if !unknown.Is(last.Reward) {
		r.Reward = new(last.Reward)
	}
	seconds := 0.0
	tokens := int64(unknown.Int)
	modelStep := int32(unknown.Int)
	for _, attempt := range attempts {
		seconds += attempt.Seconds()
		tokens = addTokens(tokens, attempt.OutputTokens)
		modelStep = older(modelStep, attempt.ModelStep)
		r.Turns += attempt.Turns
		r.ModelSeconds += attempt.ModelSeconds
		r.ToolSeconds += attempt.ToolSeconds
		r.InferredToolSeconds += attempt.GapSeconds
		r.SandboxSeconds += attempt.SandboxSeconds
		for _, c := range attempt.Calls {
			r.addWorker(t.Workers[c.Worker].Name)
		}
		r.addWorker(t.Workers[attempt.ErrorWorker].Name)
		for _, v := range attempt.Visits {
			r.addVisit(t.Stages[v.Stage].Name, v)
		}
	}
	r.OutputTokens = known(tokens)
	r.ModelStep = known(int64(modelStep))
	r.Staleness = stalenessOf(last.Step, modelStep)
	if last.State != table.Running {
		r.Seconds = &seconds
	}
	return r
}

func (r *Rollout) addWorker(name string) {
	if name != "" && !slices.Contains(r.Workers, name) {
		r.Workers = append(r.Workers, name)
	}
}

func (r *Rollout) addVisit(stage string, v table.Visit) {
	at := slices.IndexFunc(r.Path, func(v Visit) bool { return v.Stage == stage })
	if at < 0 {
		at = len(r.Path)
		r.Path = append(r.Path, Visit{Stage: stage})
	}
	r.Path[at].Spans += v.Spans
	r.Path[at].SelfSeconds += v.Self
	r.Path[at].CriticalSeconds += v.Critical
}

// known returns nil for a number that the data does not give.
func known(n int64) *int64 {
	if n == unknown.Int {
		return nil
	}
	return &n
}

// ids returns the ids of the attempts' rollouts: numbers in ascending order, then the others alphabetically.
// A rollout that was retried is listed once, but an id that two rollouts share is listed twice.
func (a *analysis) ids(attempts []*table.Attempt) []string {
	type item struct {
		key  table.Key
		text string
	}
	var items []item
	retried := map[table.Key]bool{}
	for _, attempt := range attempts {
		if attempt.Resumes || attempt.Resumed {
			if retried[attempt.ID] {
				continue
			}
			retried[attempt.ID] = true
		}
		item := item{attempt.ID, a.Text(attempt.ID)}
		if _, isNumber := attempt.ID.Number(); !isNumber {
			item.key = table.NoKey
		}
		items = append(items, item)
	}
	slices.SortFunc(items, func(x, y item) int { return cmp.Or(cmp.Compare(x.key, y.key), cmp.Compare(x.text, y.text)) })
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = item.text
	}
	return ids
}

// listRollouts begins a sentence with ids: "Rollouts 7 and 9".
func listRollouts(ids []string) string {
	if len(ids) == 1 {
		return "Rollout " + ids[0]
	}
	return "Rollouts " + words.List(ids)
}
