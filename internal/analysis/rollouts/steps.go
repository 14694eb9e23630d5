package rollouts

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
)

// These keep the JSON of the largest run to about a megabyte.
const (
	maxSteps    = 200
	maxListed   = 256
	lastPerStep = 3
)

// curvePoints is the number of points on a finishing curve: one for every 5%.
const curvePoints = 20

func tailOf(b *batch) *Tail {
	if len(b.ends) == 0 {
		return nil
	}
	return &Tail{
		Seconds: b.seconds(), Without1: percentile(b.ends, 99), Without5: percentile(b.ends, 95), Without10: percentile(b.ends, 90),
		Cost: b.seconds() - percentile(b.ends, 95),
	}
}

func (a *analysis) describeSteps() {
	r := a.report
	var lengths stats.Sample
	var sum Tail
	for _, b := range a.compared {
		t := tailOf(b)
		lengths.Add(t.Seconds)
		sum = Tail{sum.Seconds + t.Seconds, sum.Without1 + t.Without1, sum.Without5 + t.Without5, sum.Without10 + t.Without10, sum.Cost + t.Cost}
	}
	r.StepSeconds = lengths.Dist()
	if r.StepSeconds != nil {
		r.Tail = &sum
	}
	for _, b := range a.batches {
		if b.round == 0 && b.step != unknown.Int {
			r.Steps++
		}
	}

	r.ByStepCut = max(len(a.batches)-maxSteps, 0)
	r.ByStep = make([]Step, len(a.batches)-r.ByStepCut)
	parallel.Each(len(r.ByStep), func() func(int) {
		return func(i int) { r.ByStep[i] = a.describeStep(a.batches[r.ByStepCut+i]) }
	})

	var latest []entry
	for _, b := range slices.Backward(a.batches) {
		latest = append(latest, b.entries...)
		if b.round == 0 || b.step == unknown.Int {
			break
		}
	}
	latest = slices.DeleteFunc(latest, func(e entry) bool { return a.attempt(e).Resumed })
	r.Latest = a.lastToEnd(latest, maxListed)
	r.LatestCut = len(latest) - len(r.Latest)
	r.Series = a.series()
}

func (a *analysis) describeStep(b *batch) Step {
	s := Step{
		Step: known(int64(b.step)), Start: runs.Instant(b.start), Open: b.open,
		Count: len(b.entries), Status: map[string]int{}, Tail: tailOf(b),
	}
	if b.round > 0 {
		s.Round = b.round + 1
	}
	var reward mean
	tokens := int64(unknown.Int)
	for _, e := range b.entries {
		attempt := a.attempt(e)
		s.Status[bounded(s.Status, attempt.Status)]++
		reward.add(attempt.Reward)
		tokens = addTokens(tokens, attempt.OutputTokens)
	}
	s.MeanReward = reward.value()
	s.OutputTokens = known(tokens)
	if len(b.ends) == 0 {
		return s
	}
	for point := 1; point <= curvePoints; point++ {
		s.Curve = append(s.Curve, percentile(b.ends, 100*point/curvePoints))
	}
	var last []entry
	for _, e := range b.entries {
		if e.ended && b.since(e.end) >= b.ends[max(len(b.ends)-lastPerStep, 0)] {
			last = append(last, e)
		}
	}
	slices.SortStableFunc(last, func(x, y entry) int { return cmp.Compare(y.end, x.end) })
	for _, e := range last[:min(len(last), lastPerStep)] {
		// The step waited for this attempt, and not for the rollout's others.
		s.Last = append(s.Last, Describe(a.Table, a.Attempts[e.index:e.index+1]))
	}
	return s
}

// lastToEnd describes up to limit of the entries' rollouts: those still running, then the last to end.
func (a *analysis) lastToEnd(entries []entry, limit int) []Rollout {
	slices.SortFunc(entries, func(x, y entry) int {
		switch {
		case x.ended == y.ended:
			return cmp.Or(cmp.Compare(y.end, x.end), cmp.Compare(x.index, y.index))
		case x.ended:
			return 1
		}
		return -1
	})
	list := []Rollout{}
	for _, e := range entries[:min(len(entries), limit)] {
		list = append(list, Describe(a.Table, AttemptsUpTo(a.Table, int(e.index))))
	}
	return list
}
