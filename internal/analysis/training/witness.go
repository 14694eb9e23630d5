package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// witness returns the workers of the rank that saw most of the run. That is the rank with the most steps, and among those the one
// with the most time in saves, since often one rank saves for all.
func (j *job) witness() []*steps.Worker {
	type view struct {
		lives       []*steps.Worker
		steps       int
		interrupted int64
	}
	var views []*view
	byRank := map[int]*view{}
	for _, w := range slices.Concat(j.attempts...) {
		if w.First == 0 {
			continue
		}
		v := byRank[w.Rank]
		if v == nil {
			v = &view{}
			byRank[w.Rank] = v
			views = append(views, v)
		}
		v.lives = append(v.lives, w)
		v.steps = v.steps + w.Earlier.Steps + len(w.Steps)
		for _, i := range w.Interruptions {
			if i.Role != dialect.RoleStartup {
				v.interrupted += i.End - i.Start
			}
		}
	}
	if len(views) == 0 {
		return nil
	}
	return slices.MaxFunc(views, func(a, b *view) int {
		return cmp.Or(cmp.Compare(a.steps, b.steps), cmp.Compare(a.interrupted, b.interrupted))
	}).lives
}
