package rollouts

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/unknown"
)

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
	c := stepClock{latest: unknown.Int}
	firsts := map[int32]int64{}
	for _, m := range mergers {
		c.spans = append(c.spans, m.stepSpans...)
		for step, start := range m.stepStarts {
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
		return unknown.Int
	}
	return spans[after-1].step
}
