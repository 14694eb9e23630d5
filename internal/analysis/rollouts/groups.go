package rollouts

import (
	"cmp"
	"math"
	"slices"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// groupKey tells a batch's groups apart. A group belongs to the batch in which its rollouts first began.
type groupKey struct {
	task  string
	group table.Key
}

// group is the rollouts that answer one prompt.
type group struct {
	groupKey
	Spent
	running, failed bool
	// rewarded counts the rollouts that were kept and have a reward.
	rewarded             int
	minReward, maxReward float32
	// kept is the cost of the rollouts that were kept.
	kept Spent
	// discarded is the cost of the others, by reason.
	discarded map[string]Spent
	// minID and maxID are the lowest and the highest id of its rollouts.
	minID, maxID table.Key
}

func (s *Spent) add(other Spent) {
	*s = Spent{s.Groups + other.Groups, s.Rollouts + other.Rollouts, s.Seconds + other.Seconds, s.OutputTokens + other.OutputTokens}
}

// failedGroup is the reason for a group with a failed rollout, which XTuner and others drop whole.
const failedGroup = "a rollout of the group failed"

// batchGroups is what one batch's groups come to.
type batchGroups struct {
	all, equal, discarded Spent
	mixed                 int
	reasons               map[string]Spent
	// sizes counts the groups of each size.
	sizes map[int]int
	// numbered says that the ids count up group by group, so that an id divided by the size of a group is its group.
	numbered bool
}

func (a *analysis) describeGroups() {
	results := make([]batchGroups, len(a.batches))
	parallel.Each(len(a.batches), func() func(int) {
		var groups []group
		return func(i int) {
			groups = a.listGroups(a.batches[i], groups[:0])
			results[i] = sumGroups(groups)
		}
	})
	sum := &Groups{Equal: &Spent{}, Discarded: &Spent{}, Reasons: map[string]Spent{}}
	for _, r := range results {
		sum.add(r.all)
		sum.Equal.add(r.equal)
		sum.Discarded.add(r.discarded)
		sum.Mixed += r.mixed
		for reason, spent := range r.reasons {
			addReason(sum.Reasons, reason, spent)
		}
	}
	if sum.Equal.Groups+sum.Mixed == 0 {
		sum.Equal = nil // No rewards are known.
	}
	if sum.Discarded.Rollouts == 0 {
		sum.Discarded = nil
	}
	if sum.Groups > 0 || sum.Discarded != nil {
		a.report.Groups = sum
	}
	a.hintAtGaps(results)
}

func addReason(reasons map[string]Spent, reason string, more Spent) {
	reason = bounded(reasons, reason)
	spent := reasons[reason]
	spent.add(more)
	reasons[reason] = spent
}

// listGroups appends the groups that began in a batch. Rollouts that have none share one, with NoKey.
func (a *analysis) listGroups(b *batch, groups []group) []group {
	indexOf, at := map[groupKey]int{}, -1
	for _, e := range b.entries {
		attempt := a.attempt(e)
		if attempt.Resumes {
			continue
		}
		spent := Spent{Rollouts: 1}
		for i := e.index; ; i++ {
			attempt = a.Attempts[i]
			spent.Seconds += attempt.Seconds()
			spent.OutputTokens += int64(max(attempt.OutputTokens, 0))
			if !attempt.Resumed {
				break
			}
		}
		if key := (groupKey{attempt.Task, attempt.Group}); at < 0 || groups[at].groupKey != key {
			if _, listed := indexOf[key]; !listed {
				indexOf[key] = len(groups)
				groups = append(groups, group{groupKey: key, minID: table.NoKey, minReward: math.MaxFloat32, maxReward: -math.MaxFloat32})
			}
			at = indexOf[key]
		}
		groups[at].take(attempt, spent)
	}
	return groups
}

// take adds a rollout, by its last attempt.
func (g *group) take(last *table.Attempt, spent Spent) {
	g.add(spent)
	g.minID, g.maxID = min(g.minID, last.ID), max(g.maxID, last.ID)
	switch {
	case last.State == table.Discarded || last.Excluded || last.Status == "expired":
		reason := cmp.Or(last.DropReason, last.FilterReason, last.Status)
		if last.DropReason == "" && last.FilterReason == "" && last.State == table.Completed {
			reason = "no reason given"
		}
		g.discard(reason, spent)
		return
	case last.State == table.Failed:
		g.failed = true
	case last.State != table.Completed:
		g.running = true
	case !unknown.Is(last.Reward):
		g.rewarded++
		g.minReward = min(g.minReward, last.Reward)
		g.maxReward = max(g.maxReward, last.Reward)
	}
	g.kept.add(spent)
}

func (g *group) discard(reason string, spent Spent) {
	if g.discarded == nil {
		g.discarded = map[string]Spent{}
	}
	addReason(g.discarded, reason, spent)
}

func sumGroups(groups []group) batchGroups {
	sum := batchGroups{reasons: map[string]Spent{}, sizes: map[int]int{}, numbered: true}
	size := 0
	for i := range groups {
		g, count := &groups[i], 0
		grouped := g.group != table.NoKey
		if grouped {
			count = 1
			size = max(size, g.Rollouts)
			sum.sizes[g.Rollouts]++
		}
		if g.failed && grouped {
			g.discard(failedGroup, g.kept)
		}
		for reason, spent := range g.discarded {
			sum.discarded.add(spent)
			spent.Groups = count
			addReason(sum.reasons, reason, spent)
		}
		if len(g.discarded) > 0 {
			sum.discarded.Groups += count
		}
		if !grouped || g.running && !g.failed {
			continue
		}
		g.Groups, g.kept.Groups = 1, 1
		sum.all.add(g.Spent)
		switch {
		case g.failed || g.rewarded < 2 || g.rewarded < g.kept.Rollouts:
		case g.minReward == g.maxReward:
			sum.equal.add(g.kept)
		default:
			sum.mixed++
		}
	}
	sum.numbered = size > 1 && !slices.ContainsFunc(groups, func(g group) bool {
		return g.minID/table.Key(size) != g.group || g.maxID/table.Key(size) != g.group
	})
	return sum
}

// hintAtGaps points out rollouts that sent no span at all. Where ids are
// numbered group by group, as XTuner's are, a group that is short shows them.
func (a *analysis) hintAtGaps(results []batchGroups) {
	missing := 0
	var steps stepRange
	for i, r := range results {
		b := a.batches[i]
		if !r.numbered || b.open || b.last > a.End-exportLag || a.Narrowed {
			continue
		}
		full := 0
		for size := range r.sizes {
			full = max(full, size)
		}
		for size, groups := range r.sizes {
			if size < full {
				missing += (full - size) * groups
				steps.add(b.step)
			}
		}
	}
	if missing > 0 {
		a.hint("Gaps in their groups' ids show %s%s that sent no span. "+
			"A rollout that hangs in a worker sends none until its time limit, and spans from a node with no collector are lost.",
			words.Count(missing, "rollout"), steps.in())
	}
}
