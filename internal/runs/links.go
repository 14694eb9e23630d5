package runs

import (
	"context"
	"math"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// quickSearchSpans is how many spans of each process a quick search reads. Services
// that call each other nearly always do so at once, which spares the full search.
const quickSearchSpans = 20_000

// clockSlack is how far apart two services' lives may seem, and still be searched for a link.
const clockSlack = 24 * time.Hour

// joinLinked merges the runs of which one has a span whose parent is in another.
func joinLinked(ctx context.Context, source record.Source, runs []*Run) ([]*Run, error) {
	for _, limit := range []int{quickSearchSpans, math.MaxInt} {
		candidates, rest := aliveWithAnother(runs)
		links, complete, err := findLinks(ctx, source, candidates, limit)
		if err != nil {
			return nil, err
		}
		runs = append(rest, mergeLinked(candidates, links)...)
		if complete {
			break
		}
	}
	return runs, nil
}

// aliveWithAnother sorts runs by whether their spans are near enough in time to another run's for a link.
func aliveWithAnother(runs []*Run) (alive, alone []*Run) {
	lives := make([]record.Activity, len(runs))
	for i, run := range runs {
		lives[i] = run.Activity(record.Traces)
	}
	for i, a := range lives {
		overlaps := false
		for j, b := range lives {
			near := a.First == 0 || b.First == 0 || max(a.First, b.First)-min(a.Last, b.Last) < int64(clockSlack)
			overlaps = overlaps || i != j && a.Count > 0 && b.Count > 0 && near
		}
		if overlaps {
			alive = append(alive, runs[i])
		} else {
			alone = append(alone, runs[i])
		}
	}
	return alive, alone
}

// findLinks returns pairs of indexes into runs, from the parents of up to limit
// spans of each process, and whether that was every span.
func findLinks(ctx context.Context, source record.Source, runs []*Run, limit int) (links map[[2]int]bool, complete bool, err error) {
	foreign := map[int]keySet{}
	complete = true
	for i, run := range runs {
		for _, p := range run.Processes {
			complete = complete && p.Activity[record.Traces].Count <= int64(limit)
		}
		parents, err := foreignParents(ctx, source, run, limit)
		if err != nil {
			return nil, false, err
		}
		if len(parents) > 0 {
			foreign[i] = parents
		}
	}
	links = map[[2]int]bool{}
	for parent, run := range runs {
		var children []int
		var sets []keySet
		for child, set := range foreign {
			if child != parent {
				children = append(children, child)
				sets = append(sets, set)
			}
		}
		if children == nil {
			continue
		}
		err := scanIDs(ctx, source, run, limit, func(b *record.Block, row int, _ bool) {
			key := record.SpanKey(&b.TraceID[row], b.SpanID[row])
			for i, set := range sets {
				if _, found := set[key]; found {
					links[[2]int{children[i], parent}], sets[i] = true, nil
				}
			}
		})
		if err != nil {
			return nil, false, err
		}
	}
	return links, complete, nil
}

type keySet map[uint64]struct{}

// foreignParents returns the parents that a run's spans name and it does not have.
// One that it has itself is no link, since seeded jobs repeat each other's ids.
func foreignParents(ctx context.Context, source record.Source, run *Run, limit int) (keySet, error) {
	// A parent mostly arrives soon after its children, which keeps the set small.
	parents := keySet{}
	err := scanIDs(ctx, source, run, limit, func(b *record.Block, row int, withinLimit bool) {
		delete(parents, record.SpanKey(&b.TraceID[row], b.SpanID[row]))
		if b.ParentID[row] != 0 && withinLimit {
			parents[record.SpanKey(&b.TraceID[row], b.ParentID[row])] = struct{}{}
		}
	})
	if err != nil || len(parents) == 0 {
		return nil, err
	}
	return parents, scanIDs(ctx, source, run, limit, func(b *record.Block, row int, _ bool) {
		delete(parents, record.SpanKey(&b.TraceID[row], b.SpanID[row]))
	})
}

// scanIDs visits up to twice limit spans of each process, and says which are
// among the first limit. The rest are there to be the parents of those.
func scanIDs(ctx context.Context, source record.Source, run *Run, limit int, visit func(b *record.Block, row int, withinLimit bool)) error {
	// One scan serves all the processes that are read whole, so that no page is decoded twice.
	groups := [][]record.ProcessID{nil}
	for _, p := range run.Processes {
		if p.Activity[record.Traces].Count <= int64(limit) {
			groups[0] = append(groups[0], p.ID)
		} else {
			groups = append(groups, []record.ProcessID{p.ID})
		}
	}
	for i, ids := range groups {
		seen, whole := 0, i == 0
		_, err := record.ScanUntil(ctx, source, record.Query{Signal: record.Traces, Processes: ids, Columns: record.IDs}, func(b *record.Block) bool {
			for row := range b.Len() {
				visit(b, row, whole || seen < limit)
				seen++
			}
			return !whole && seen/2 >= limit
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func mergeLinked(runs []*Run, links map[[2]int]bool) []*Run {
	groupOf := make([]int, len(runs))
	for i := range groupOf {
		groupOf[i] = i
	}
	for link := range links {
		from, to := groupOf[link[0]], groupOf[link[1]]
		for i, group := range groupOf {
			if group == from {
				groupOf[i] = to
			}
		}
	}
	groups := make([][]*Run, len(runs))
	for i, run := range runs {
		groups[groupOf[i]] = append(groups[groupOf[i]], run)
	}
	var merged []*Run
	for _, members := range groups {
		if len(members) > 0 {
			merged = append(merged, merge(members))
		}
	}
	return merged
}
