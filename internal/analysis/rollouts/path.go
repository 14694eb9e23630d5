package rollouts

import (
	"cmp"
	"slices"
	"sort"
	"sync"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/interval"
)

// Path is seconds on the critical path through some rollouts. Other is their time in no span with a role.
type Path struct{ Generation, Tools, Reward, Other float64 }

// Seconds is the sum of its parts.
func (p Path) Seconds() float64 { return p.Generation + p.Tools + p.Reward + p.Other }

// Add adds another path, scaled to some seconds.
func (p *Path) Add(other Path, seconds float64) {
	if whole := other.Seconds(); whole > 0 {
		by := seconds / whole
		*p = Path{p.Generation + by*other.Generation, p.Tools + by*other.Tools, p.Reward + by*other.Reward, p.Other + by*other.Other}
	}
}

func (p Path) plus(role table.Role, seconds float64) Path {
	if role == table.Judging {
		p.Reward += seconds
	} else {
		p.Tools += seconds
	}
	return p
}

func (p Path) of(role table.Role) float64 {
	if role == table.Judging {
		return p.Reward
	}
	return p.Tools
}

// pathOf counts an attempt's wait for its turn at a tool or a judge as that one's.
func (a *analysis) pathOf(attempt *table.Attempt) Path {
	own, queued := attempt.Path, a.queued[attempt]
	p := Path{Generation: float64(own.Generation), Tools: float64(own.Tools) + queued.Tools, Reward: float64(own.Reward) + queued.Reward}
	p.Other = max(attempt.Seconds()-p.Seconds(), 0)
	return p
}

// Timeline tells what someone who waited for rollouts was waiting for.
type Timeline struct {
	analysis *analysis
	// byEnd has the wanted attempts that have ended, but for those that a trainer generated in batches.
	byEnd []*table.Attempt
	// Running is when any of them ran, and Wanted leaves out those that were given up, as the spare ones of a batch are.
	Running, Wanted interval.Set
	// InBatches says that most steps' rollouts had all ended before the next step's began.
	InBatches bool
	// Generating returns when any of their generations did.
	Generating func() interval.Set
}

// NewTimeline returns that of a report's rollouts.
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
			ended, running = append(ended, attempt), append(running, interval.Interval{Start: e.start, End: e.end})
			if attempt.State != table.Discarded && attempt.State != table.Unfinished || attempt.Resumed {
				kept, wanted = append(kept, attempt), append(wanted, running[len(running)-1])
			}
		}
	}
	t.byEnd = make([]*table.Attempt, len(kept))
	for i, at := range orderBy(len(kept), func(i int) int64 { return wanted[i].End }) {
		t.byEnd[i] = kept[at.index]
	}
	t.Running, t.Wanted, t.InBatches = interval.Union(running), interval.Union(wanted), areApart(r.analysis.compared)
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

func areApart(batches []*batch) bool {
	batches = slices.SortedFunc(slices.Values(batches), func(x, y *batch) int { return cmp.Compare(x.start, y.start) })
	apart := 0
	for i := 1; i < len(batches); i++ {
		if batches[i].start >= batches[i-1].last-together {
			apart++
		}
	}
	return 2*apart > len(batches)
}

// together is how far apart the ends of a group's rollouts may be, when one reward ends them all.
const together = 10_000_000

// Path goes back from an instant to an earlier one, each time through the rollout that ended last. Its seconds are those in which any ran.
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
		// Of those that ended together, the rest were waiting for the one that idled least.
		last := t.byEnd[n-1]
		own := t.analysis.pathOf(last)
		for i := n - 2; i >= 0 && t.byEnd[n-1].End-t.byEnd[i].End < together; i-- {
			if other := t.analysis.pathOf(t.byEnd[i]); other.Other < own.Other && other.Seconds() > own.Seconds()-own.Other {
				last, own = t.byEnd[i], other
			}
		}
		// Where only the end of a rollout is on the path, its reward is, since that comes last.
		seconds := float64(last.End-max(last.Start, from)) / 1e9
		reward := min(own.Reward, seconds)
		walked.Reward, own.Reward = walked.Reward+reward, 0
		walked.Add(own, seconds-reward)
		at = min(last.Start, last.End-1)
	}
	path.Add(walked, t.Running.Within(from, to))
	return path
}
