package rollouts

import (
	"slices"
	"sort"
	"sync"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/interval"
)

// Path splits the seconds on the critical path through some rollouts. Other is the time in no span with a role.
type Path struct{ Generation, Tools, Reward, Other float64 }

func (p Path) seconds() float64 { return p.Generation + p.Tools + p.Reward + p.Other }

// addScaled adds another path, scaled so that its parts sum to some seconds.
func (p *Path) addScaled(other Path, seconds float64) {
	if whole := other.seconds(); whole > 0 {
		scale := seconds / whole
		p.Generation += scale * other.Generation
		p.Tools += scale * other.Tools
		p.Reward += scale * other.Reward
		p.Other += scale * other.Other
	}
}

// plus returns the path with some seconds added to the part of a judge or of a tool.
func (p Path) plus(role table.Role, seconds float64) Path {
	if role == table.Judging {
		p.Reward += seconds
	} else {
		p.Tools += seconds
	}
	return p
}

// of returns the part of a judge or of a tool.
func (p Path) of(role table.Role) float64 {
	if role == table.Judging {
		return p.Reward
	}
	return p.Tools
}

// pathOf returns an attempt's path. Time in which it queued for a tool or a judge counts as the tool's or the judge's.
func (a *analysis) pathOf(attempt *table.Attempt) Path {
	own, queued := attempt.Path, a.queued[attempt]
	p := Path{Generation: float64(own.Generation), Tools: float64(own.Tools) + queued.Tools, Reward: float64(own.Reward) + queued.Reward}
	p.Other = max(attempt.Seconds()-p.seconds(), 0)
	return p
}

// Timeline says when rollouts ran, and what they were doing, so that a trainer's waits can be explained.
type Timeline struct {
	analysis *analysis
	// byEnd has the wanted attempts that have ended, in order of end. Those that a trainer generated in batches are left out.
	byEnd []*table.Attempt
	// Running is when any attempt ran. Wanted leaves out the attempts that were given up, such as the spare ones of a batch.
	Running, Wanted interval.Set
	// InBatches says that most steps' rollouts had all ended before the next step's began.
	InBatches bool
	// Generating returns when any generation ran. It is worked out at the first call.
	Generating func() interval.Set
}

// NewTimeline returns the timeline of a report's rollouts.
func NewTimeline(r *Report) *Timeline {
	t := &Timeline{analysis: r.analysis}
	all := len(r.analysis.Attempts)
	ended, kept := make([]*table.Attempt, 0, all), make([]*table.Attempt, 0, all)
	running, wanted := make([]interval.Interval, 0, all), make([]interval.Interval, 0, all)
	for _, b := range r.analysis.batches {
		for _, e := range b.entries {
			attempt := r.analysis.attempt(e)
			if !e.ended || attempt.Batched {
				continue
			}
			ended = append(ended, attempt)
			running = append(running, interval.Interval{Start: e.start, End: e.end})
			if attempt.State != table.Discarded && attempt.State != table.Unfinished || attempt.Resumed {
				kept = append(kept, attempt)
				wanted = append(wanted, running[len(running)-1])
			}
		}
	}
	t.byEnd = make([]*table.Attempt, len(kept))
	for i, at := range orderBy(len(kept), func(i int) int64 { return wanted[i].End }) {
		t.byEnd[i] = kept[at.index]
	}
	t.Running = interval.Union(running)
	t.Wanted = interval.Union(wanted)
	t.InBatches = areApart(r.analysis.compared)
	t.Generating = sync.OnceValue(func() interval.Set {
		var calls []interval.Interval
		for _, attempt := range ended {
			for _, c := range attempt.Calls {
				start := attempt.Start + nanoseconds(c.Offset)
				calls = append(calls, interval.Interval{Start: start, End: start + nanoseconds(c.Seconds)})
			}
		}
		return interval.Union(calls)
	})
	return t
}

// areApart reports whether most batches began after the one before had ended.
func areApart(batches []*batch) bool {
	batches = slices.SortedFunc(slices.Values(batches), byStart)
	apart := 0
	for i := 1; i < len(batches); i++ {
		if batches[i].start >= batches[i-1].last-sameEnd {
			apart++
		}
	}
	return 2*apart > len(batches)
}

// sameEnd is the nanoseconds within which the rollouts of a group end, when one reward ends them all.
const sameEnd = 10_000_000

// Path returns the critical path between two instants. It goes back from the later one, each time through the rollout that
// ended last. The parts sum to the time in which any rollout ran.
func (t *Timeline) Path(from, to int64) (path Path) {
	var walked Path
	for at := to; at > from; {
		n := sort.Search(len(t.byEnd), func(i int) bool { return t.byEnd[i].End > at })
		if n == 0 || t.byEnd[n-1].End <= from {
			// Nothing ended meanwhile, so the next to end stands for those that ran.
			if n < len(t.byEnd) && at == to {
				walked = t.analysis.pathOf(t.byEnd[n])
			}
			break
		}
		// Of rollouts that ended together, the one with the least time outside any stage is the one that the rest waited for.
		last := t.byEnd[n-1]
		own := t.analysis.pathOf(last)
		for i := n - 2; i >= 0 && t.byEnd[n-1].End-t.byEnd[i].End < sameEnd; i-- {
			if other := t.analysis.pathOf(t.byEnd[i]); other.Other < own.Other && other.seconds() > own.seconds()-own.Other {
				last, own = t.byEnd[i], other
			}
		}
		// Where only the end of a rollout is on the path, its reward is, since that comes last.
		seconds := float64(last.End-max(last.Start, from)) / 1e9
		reward := min(own.Reward, seconds)
		walked.Reward += reward
		own.Reward = 0
		walked.addScaled(own, seconds-reward)
		at = min(last.Start, last.End-1)
	}
	path.addScaled(walked, t.Running.Within(from, to))
	return path
}
