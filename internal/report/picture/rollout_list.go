package picture

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
)

// RolloutQuery filters and sorts a run's rollouts. What is left out does not filter.
type RolloutQuery struct {
	Status, Group, Worker  string
	Step                   *int64
	MinReward, MaxReward   *float64
	MinSeconds, MaxSeconds *float64
	// Round keeps one batch of the Step, or one of the batches that have no step.
	Round int
	// Sort is one of RolloutSorts.
	Sort          string
	Descending    bool
	Offset, Limit int
}

// RolloutSorts are the orders of a list of rollouts, the default first.
var RolloutSorts = []string{"seconds", "id", "step", "group", "status", "reward", "tokens"}

// RolloutList is one page of rollouts.
type RolloutList struct {
	Total    int                `json:"total"`
	Rollouts []rollouts.Rollout `json:"rollouts"`
}

// Rollouts returns a page of the rollouts that match. Those that lack the value to sort by come last.
func (a *Album) Rollouts(q RolloutQuery) (*RolloutList, error) {
	if a.Report.Rollouts == nil {
		return nil, absent("this run has no rollouts")
	}
	t := a.Report.Rollouts.Table
	type item struct {
		number float64
		text   string
		index  int
	}
	inRound := map[*table.Attempt]bool{}
	if at := a.findBatch(q.Step, q.Round); q.Round > 0 && at >= 0 {
		for _, attempt := range a.batches()[at].Attempts() {
			inRound[attempt] = true
		}
	}
	var items []item
	for i, last := range t.Attempts {
		if last.Resumed || q.Status != "" && last.Status != q.Status || q.Step != nil && int64(last.Step) != *q.Step ||
			q.Group != "" && t.Text(last.Group) != q.Group || q.Round > 0 && !inRound[last] {
			continue
		}
		attempts := rollouts.AttemptsUpTo(t, i)
		seconds, tokens := totalsOf(attempts)
		if !between(float32(seconds), q.MinSeconds, q.MaxSeconds) || !between(last.Reward, q.MinReward, q.MaxReward) ||
			q.Worker != "" && !calledWorker(t, attempts, q.Worker) {
			continue
		}
		it := item{number: seconds, index: i}
		switch q.Sort {
		case "id":
			it.number, it.text = keyOrder(t, last.ID)
		case "group":
			it.number, it.text = keyOrder(t, last.Group)
		case "step":
			it.number = unknown.Float64
			if last.Step != unknown.Int {
				it.number = float64(last.Step)
			}
		case "status":
			it.number, it.text = 0, last.Status
		case "reward":
			it.number = float64(last.Reward)
		case "tokens":
			it.number = tokens
		}
		items = append(items, it)
	}
	slices.SortFunc(items, func(x, y item) int {
		order := cmp.Or(cmp.Compare(x.number, y.number), cmp.Compare(x.text, y.text))
		if q.Descending || unknown.Is(x.number) || unknown.Is(y.number) {
			order = -order
		}
		if order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(t.Attempts[x.index].Start, t.Attempts[y.index].Start), cmp.Compare(x.index, y.index))
	})
	list := &RolloutList{Total: len(items), Rollouts: []rollouts.Rollout{}}
	for _, it := range items[min(q.Offset, len(items)):min(q.Offset+q.Limit, len(items))] {
		list.Rollouts = append(list.Rollouts, rollouts.Describe(t, rollouts.AttemptsUpTo(t, it.index)))
	}
	return list, nil
}

// totalsOf sums the attempts at one rollout. Its seconds are unknown while it runs, and its tokens if no attempt gives them.
func totalsOf(attempts []*table.Attempt) (seconds, tokens float64) {
	hasTokens := false
	for _, attempt := range attempts {
		seconds += attempt.Seconds()
		if attempt.OutputTokens != unknown.Int {
			tokens += float64(attempt.OutputTokens)
			hasTokens = true
		}
	}
	if attempts[len(attempts)-1].State == table.Running {
		seconds = unknown.Float64
	}
	if !hasTokens {
		tokens = unknown.Float64
	}
	return seconds, tokens
}

func calledWorker(t *table.Table, attempts []*table.Attempt, name string) bool {
	return slices.ContainsFunc(attempts, func(attempt *table.Attempt) bool {
		return slices.ContainsFunc(attempt.Calls, func(c table.Call) bool { return t.Workers[c.Worker].Name == name })
	})
}

// between compares in the table's 32 bits, in which a reward of 0.1 equals a limit of 0.1.
func between(value float32, low, high *float64) bool {
	return (low == nil || value >= float32(*low)) && (high == nil || value <= float32(*high))
}

// keyOrder puts ids that are numbers in their order, and then the others in theirs.
func keyOrder(t *table.Table, key table.Key) (float64, string) {
	if key == table.NoKey {
		return unknown.Float64, ""
	}
	if n, ok := key.Number(); ok {
		return float64(n), ""
	}
	return math.Inf(1), t.Text(key)
}
