package runs

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
)

// glanceSpans is how many spans of each process the first search reads. Services
// that call each other nearly always do so at once, which spares the full search.
const glanceSpans = 20_000

// clockSlack is how far apart two services' lives may seem, and still be searched for a link.
const clockSlack = 24 * time.Hour

// joinLinked merges the runs of which one has a span whose parent is in another.
func joinLinked(ctx context.Context, source record.Source, runs []*model.Run) ([]*model.Run, error) {
	for _, limit := range []int{glanceSpans, math.MaxInt} {
		candidates, rest := aliveWithAnother(runs)
		links, complete, err := findLinks(ctx, source, candidates, limit)
		if err != nil {
			return nil, err
		}
		if runs = append(rest, mergeLinked(candidates, links)...); complete {
			break
		}
	}
	return runs, nil
}

func aliveWithAnother(runs []*model.Run) (alive, alone []*model.Run) {
	lives := make([]record.Activity, len(runs))
	for i, run := range runs {
		lives[i] = run.Activity(record.Traces)
	}
	for i, a := range lives {
		overlaps := false
		for j, b := range lives {
			overlaps = overlaps || i != j && a.Count > 0 && b.Count > 0 &&
				(a.First == 0 || b.First == 0 || max(a.First, b.First)-min(a.Last, b.Last) < int64(clockSlack))
		}
		if overlaps {
			alive = append(alive, runs[i])
		} else {
			alone = append(alone, runs[i])
		}
	}
	return alive, alone
}

// spanKey is a span's ids in 64 bits. They are random already, so mixing is enough.
func spanKey(trace *[16]byte, span uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	key := binary.LittleEndian.Uint64(trace[:]) * odd
	key = (key ^ key>>29 ^ binary.LittleEndian.Uint64(trace[8:])) * odd
	return (key ^ key>>29 ^ span) * odd
}

// findLinks returns pairs of indexes into runs, from up to limit spans of each
// process, and whether that was every span.
func findLinks(ctx context.Context, source record.Source, runs []*model.Run, limit int) (links map[[2]int]bool, complete bool, err error) {
	// A parent that a run has itself is no link: seeded jobs repeat each other's ids.
	// So while the search is partial, parents are still looked for among twice the spans.
	own, foreign := make([][]uint64, len(runs)), make([][]uint64, len(runs))
	complete = true
	for i, run := range runs {
		var parents []uint64
		for _, p := range run.Processes {
			complete = complete && p.Activity[record.Traces].Count <= int64(limit)
			err := scanIDs(ctx, source, p.ID, limit, func(b *record.Block, row int, glanced bool) {
				own[i] = append(own[i], spanKey(&b.TraceID[row], b.SpanID[row]))
				if parent := b.ParentID[row]; parent != 0 && glanced {
					if key := spanKey(&b.TraceID[row], parent); len(parents) == 0 || parents[len(parents)-1] != key {
						parents = append(parents, key)
					}
				}
			})
			if err != nil {
				return nil, false, err
			}
		}
		slices.Sort(own[i])
		slices.Sort(parents)
		foreign[i] = without(slices.Compact(parents), own[i])
	}
	links = map[[2]int]bool{}
	for child := range runs {
		for parent := range runs {
			if child != parent && intersect(foreign[child], own[parent]) {
				links[[2]int{child, parent}] = true
			}
		}
	}
	return links, complete, nil
}

var errEnough = errors.New("enough spans were read")

// scanIDs visits up to twice limit spans of a process, and says which are among the first limit.
func scanIDs(ctx context.Context, source record.Source, id record.ProcessID, limit int, visit func(b *record.Block, row int, glanced bool)) error {
	seen := 0
	query := record.Query{Signal: record.Traces, Processes: []record.ProcessID{id}, Columns: record.IDs}
	err := source.Scan(ctx, query, func(b *record.Block) error {
		for row := range b.Len() {
			visit(b, row, seen < limit)
			seen++
		}
		if seen/2 >= limit {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// without removes from one ascending list what another holds.
func without(keys, held []uint64) []uint64 {
	return slices.DeleteFunc(keys, func(key uint64) bool {
		for len(held) > 0 && held[0] < key {
			held = held[1:]
		}
		return len(held) > 0 && held[0] == key
	})
}

func intersect(keys, ascending []uint64) bool {
	return slices.ContainsFunc(keys, func(key uint64) bool {
		_, found := slices.BinarySearch(ascending, key)
		return found
	})
}

func mergeLinked(runs []*model.Run, links map[[2]int]bool) []*model.Run {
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
	groups := make([][]*model.Run, len(runs))
	for i, run := range runs {
		groups[groupOf[i]] = append(groups[groupOf[i]], run)
	}
	var merged []*model.Run
	for _, members := range groups {
		if len(members) > 0 {
			merged = append(merged, merge(members))
		}
	}
	return merged
}
