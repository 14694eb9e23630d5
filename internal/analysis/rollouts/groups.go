package rollouts

import (
	"cmp"
	"math"
	"slices"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/words"
)

// groupKey tells a batch's groups apart. A group is of the batch in which its rollouts first began.
type groupKey struct {
	task  string
	group table.Key
}

// group is the rollouts that answer one prompt.
type group struct {
	groupKey
	Spent
	running, failed bool
	// rewarded counts the rollouts that were kept and have a reward, and kept is their cost.
	rewarded        int
	lowest, highest float32
	kept            Spent
	// discarded is the cost of the others, by reason.
	discarded map[string]Spent
	// lowestID and highestID are of its rollouts.
	lowestID, highestID table.Key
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
	// sizes counts the groups of each size, if their ids are numbered group by group.
	sizes    map[int]int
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
			if spent.OutputTokens += int64(max(attempt.OutputTokens, 0)); !attempt.Resumed {
				break
			}
		}
		if key := (groupKey{attempt.Task, attempt.Group}); at < 0 || groups[at].groupKey != key {
			var ok bool
			if at, ok = indexOf[key]; !ok {
				at, indexOf[key] = len(groups), len(groups)
				groups = append(groups, group{groupKey: key, lowestID: table.NoKey, lowest: math.MaxFloat32, highest: -math.MaxFloat32})
			}
		}
		groups[at].take(attempt, spent)
	}
	return groups
}

// take adds a rollout, by its last attempt.
func (g *group) take(last *table.Attempt, spent Spent) {
	g.add(spent)
	g.lowestID, g.highestID = min(g.lowestID, last.ID), max(g.highestID, last.ID)
	switch {
	case last.State == table.Discarded || last.Excluded || last.Status == "expired":
		if g.discarded == nil {
			g.discarded = map[string]Spent{}
		}
		reason := cmp.Or(last.DropReason, last.FilterReason, last.Status)
		if last.DropReason == "" && last.FilterReason == "" && last.State == table.Completed {
			reason = "no reason given"
		}
		addReason(g.discarded, reason, spent)
		return
	case last.State == table.Failed:
		g.failed = true
	case last.State != table.Completed:
		g.running = true
	case !math.IsNaN(float64(last.Reward)):
		g.rewarded, g.lowest, g.highest = g.rewarded+1, min(g.lowest, last.Reward), max(g.highest, last.Reward)
	}
	g.kept.add(spent)
}

func sumGroups(groups []group) batchGroups {
	sum := batchGroups{reasons: map[string]Spent{}, sizes: map[int]int{}, numbered: true}
	size := 0
	for i := range groups {
		g, count := &groups[i], 0
		grouped := g.group != table.NoKey
		if grouped {
			count, size = 1, max(size, g.Rollouts)
			sum.sizes[g.Rollouts]++
		}
		if g.failed && grouped {
			if g.discarded == nil {
				g.discarded = map[string]Spent{}
			}
			addReason(g.discarded, failedGroup, g.kept)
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
		switch sum.all.add(g.Spent); {
		case g.failed || g.rewarded < 2 || g.rewarded < g.kept.Rollouts:
		case g.lowest == g.highest:
			sum.equal.add(g.kept)
		default:
			sum.mixed++
		}
	}
	sum.numbered = size > 1 && !slices.ContainsFunc(groups, func(g group) bool {
		return g.lowestID/table.Key(size) != g.group || g.highestID/table.Key(size) != g.group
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
		a.hint("Gaps in their groups' ids show %s%s that sent no span. A rollout that hangs in a worker sends none until its time limit, and spans from a node with no collector are lost.",
			words.Count(missing, "rollout"), steps.in())
	}
}
