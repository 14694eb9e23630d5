package rollouts

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/calls"
	"github.com/steplens/steplens/internal/analysis/finding"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// callTest judges one tool or judge by its calls.
type callTest struct {
	*analysis
	function table.Function
	// calls are in order of start, and callers has the attempt that made each.
	calls   []calls.Call
	callers []caller
	// queueIsWithin says that the calls' spans held their waits for each other.
	queueIsWithin bool
}

// caller says where a call came from.
type caller struct {
	attempt *table.Attempt
	batch   *batch
	// use is the call's index among the attempt's.
	use int
}

// callTests has a test for each function, and the repairs of those whose calls waited for each other.
type callTests struct {
	all    []*callTest
	queues []*repair
}

// testCalls makes the tests, and looks for queues. It needs no other detector's result, and so can run beside them.
func (a *analysis) testCalls() (tests callTests) {
	uses, scorings := a.listUses()
	judges := a.newCallTest(scorings)
	tests.queues = judges.judgeQueue()
	for function, all := range uses {
		uses[function] = nil // The test has its own copy, and a large run's lists take much memory.
		if len(all) == 0 {
			continue
		}
		t := judges
		// A run usually has one judge. Its calls are then the scorings, and need no second test.
		if a.Functions[function].Role != table.Judging || len(all) != len(scorings) || a.countJudges() > 1 {
			t = a.newCallTest(all)
		}
		if t.function.Role == table.Tool {
			tests.queues = append(tests.queues, t.judgeQueue()...)
		} else if judges.queueIsWithin && t != judges {
			t.findQueue()
		}
		tests.all = append(tests.all, t)
	}
	return tests
}

func (a *analysis) countJudges() (n int) {
	for _, f := range a.Functions {
		if f.Role == table.Judging {
			n++
		}
	}
	return n
}

// findSlowCalls returns a repair for each period in which a function's calls stalled, or waited for each other. Stalls in
// steps in which their whole stage was slow are left to that stage's finding.
func (tests callTests) findSlowCalls(slowStages []*repair) []*repair {
	repairs := tests.queues
	for _, t := range tests.all {
		repairs = append(repairs, t.judgeStalls(slowStages)...)
		if len(slowStages) == 0 && !isNamed(t.function, repairs) {
			t.hintAtMix()
		}
	}
	slices.SortStableFunc(repairs, func(x, y *repair) int {
		return cmp.Or(cmp.Compare(x.finding.Function, y.finding.Function), cmp.Compare(x.finding.Cause, y.finding.Cause),
			cmp.Compare(x.finding.Stage, y.finding.Stage))
	})
	return repairs
}

// isNamed reports whether a repair names the function, or is about a queue, which makes calls slow without naming them all.
func isNamed(f table.Function, repairs []*repair) bool {
	return slices.ContainsFunc(repairs, func(r *repair) bool { return r.finding.Function == f.Name || r.finding.Cause == finding.CauseSerial })
}

// use is a call, with its function and its caller.
type use struct {
	calls.Call
	caller
	function uint16
}

// listUses returns the calls of each function. It also returns the scorings: a rollout's calls of judges that follow each
// other directly, joined into one, because a rollout usually queues once for all its judges.
func (a *analysis) listUses() (byFunction [][]use, scorings []use) {
	byFunction = make([][]use, len(a.Functions))
	if a.countJudges() > 0 {
		scorings = make([]use, 0, len(a.Attempts))
	}
	for _, b := range a.compared {
		for _, e := range b.entries {
			attempt, longest := a.attempt(e), float32(0)
			for i, u := range attempt.Uses {
				start := e.start + nanoseconds(u.Offset)
				own := use{
					Call:   calls.Call{Ready: start - nanoseconds(u.Waited), Start: start, End: start + nanoseconds(u.Seconds), Ordinal: b.ordinal},
					caller: caller{attempt, b, i}, function: u.Function,
				}
				byFunction[u.Function] = append(byFunction[u.Function], own)
				switch n := len(scorings) - 1; {
				case a.Functions[u.Function].Role != table.Judging:
				case n < 0 || scorings[n].attempt != attempt || start-scorings[n].End > calls.MaxGap:
					scorings = append(scorings, own)
					longest = u.Seconds
				case u.Seconds > longest:
					scorings[n].End = max(scorings[n].End, own.End)
					scorings[n].function = u.Function
					longest = u.Seconds
				default:
					scorings[n].End = max(scorings[n].End, own.End)
				}
			}
		}
	}
	return byFunction, scorings
}

// newCallTest returns the test of some calls, which it attributes to the function that has most of their time.
func (a *analysis) newCallTest(uses []use) *callTest {
	t := &callTest{analysis: a, calls: make([]calls.Call, len(uses)), callers: make([]caller, len(uses))}
	seconds := make([]float64, len(a.Functions))
	for i, at := range orderBy(len(uses), func(i int) int64 { return uses[i].Start }) {
		u := &uses[at.index]
		t.calls[i] = u.Call
		t.callers[i] = u.caller
		seconds[u.function] += u.Seconds()
	}
	if len(uses) > 0 {
		t.function = a.Functions[slices.Index(seconds, slices.Max(seconds))]
	}
	return t
}

type keyed struct {
	key   int64
	index int
}

// orderBy sorts the indexes of a list by a key. That is several times quicker than a stable sort of large or scattered items.
func orderBy(n int, key func(int) int64) []keyed {
	order := make([]keyed, n)
	for i := range order {
		order[i] = keyed{key(i), i}
	}
	slices.SortFunc(order, func(x, y keyed) int {
		if x.key != y.key {
			return cmp.Compare(x.key, y.key)
		}
		return x.index - y.index
	})
	return order
}

func nanoseconds(seconds float32) int64 { return int64(float64(seconds) * 1e9) }

// findQueue returns the calls' queue, or nil. It takes waits within the calls out of their lengths, where they would look like
// stalls.
func (t *callTest) findQueue() *calls.Queue {
	q := calls.FindQueue(t.calls)
	t.queueIsWithin = q != nil && q.Within
	if t.queueIsWithin {
		for i, wait := range q.Waits {
			t.calls[i].Start += int64(wait * 1e9)
		}
	}
	return q
}

// judgeQueue returns a repair for each period in which the calls waited for each other. It also notes the waits for the
// budget.
func (t *callTest) judgeQueue() (repairs []*repair) {
	if t.function.Inferred {
		return nil
	}
	q := t.findQueue()
	if q == nil {
		return nil
	}
	for i, wait := range q.Waits {
		if attempt := t.callers[i].attempt; wait > 0 && !q.Within {
			t.queued[attempt] = t.queued[attempt].plus(t.function.Role, wait)
		}
	}
	pace := "one at a time"
	if q.AtOnce > 1 {
		pace = fmt.Sprintf("only %d at a time", q.AtOnce)
	}
	for _, l := range t.losses(q.Waits, t.waitsOf(q.Waits)) {
		f := &l.finding
		f.Cause = finding.CauseSerial
		f.Summary = fmt.Sprintf("Calls of %s ran %s%s", t.title(), pace, l.batches.steps().in())
		f.Evidence = []string{fmt.Sprintf("A call took %s, and %s of them first waited for others: typically %s, and at most %s.",
			words.Seconds(stats.Median(calls.Lengths(t.calls))),
			words.Number(len(l.seconds)), words.Seconds(stats.Median(l.seconds)), words.Seconds(slices.Max(l.seconds)))}
		f.Advice = "Run more of them at once: look for a lock, a loop or a small pool before it, or a blocking call in async code."
		f.Evidence = append(f.Evidence, t.describeStallsInQueue()...)
		repairs = append(repairs, l.repair)
	}
	return repairs
}

// describeStallsInQueue returns evidence of the stalls among queued calls, if they take half of the calls' time. A stall holds
// up all the calls behind it.
func (t *callTest) describeStallsInQueue() []string {
	usual, excess := calls.Stalls(t.calls)
	var stalled, whole float64
	for i, seconds := range excess {
		stalled += seconds
		whole += t.calls[i].Seconds()
	}
	if !(stalled > whole/2) {
		return nil
	}
	return []string{fmt.Sprintf("Some stalled, for up to %s, and that is %s of the time in them. A time limit would shorten the queue too.",
		words.Seconds(usual+slices.Max(excess)), words.Percent(stalled/whole))}
}

// judgeStalls returns a repair for each period in which the calls stalled.
func (t *callTest) judgeStalls(slowStages []*repair) (repairs []*repair) {
	usual, excess := calls.Stalls(t.calls)
	if t.isRoutine(excess) {
		return nil
	}
	for _, r := range slowStages {
		for i := range excess {
			if r.ratios[t.callers[i].batch] > 0 && (t.function.Inferred || r.finding.Stage == t.Stages[t.function.Stage].Name) {
				excess[i] = 0
			}
		}
	}
	for _, l := range t.losses(excess, t.stallsOf(excess)) {
		f := &l.finding
		title := t.title()
		if inner, ok := t.innerTool(excess); ok {
			f.Function = inner.Name
			title = fmt.Sprintf("the tool %s, within %s,", inner.Name, t.function.Name)
		}
		f.Cause = finding.CauseStalls
		f.Rollouts = t.ids(l.attempts)
		f.Summary = fmt.Sprintf("%s of %s stalled%s", words.Count(len(l.seconds), "call"), title, l.batches.steps().in())
		f.Evidence = []string{calls.DescribeStalls(usual, l.seconds, len(t.calls))}
		if t.function.Inferred {
			f.Evidence = append(f.Evidence, "No span timed them: these are the gaps between an agent's calls to the model.")
		}
		f.Advice = fmt.Sprintf("Give it a time limit, and see what the slow calls were given: `steplens show %s` has one.", f.Rollouts[0])
		repairs = append(repairs, l.repair)
	}
	return repairs
}

func (t *callTest) title() string {
	switch f := t.function; {
	case f.Name == "":
		return "a tool"
	case f.Role == table.Tool:
		return "the tool " + f.Name
	}
	return t.function.Name
}

// callLoss is one fault of a function, with the attempts that it affected and the seconds that each affected call lost.
type callLoss struct {
	*repair
	attempts []*table.Attempt
	seconds  []float64
}

// losses takes the seconds that each call lost, or nil, and what that cost each attempt. It returns the faults that cost enough.
func (t *callTest) losses(lost []float64, byAttempt map[*table.Attempt]float64) (losses []callLoss) {
	hit := affected{}
	seen := map[*table.Attempt]bool{}
	byBatch := map[*batch][]float64{}
	for i, seconds := range lost {
		if c := t.callers[i]; seconds > 0 {
			if !seen[c.attempt] {
				hit[c.batch] = append(hit[c.batch], c.attempt)
			}
			seen[c.attempt] = true
			byBatch[c.batch] = append(byBatch[c.batch], seconds)
		}
	}
	saved := func(attempt *table.Attempt) float64 {
		return min(byAttempt[attempt], t.pathOf(attempt).of(t.function.Role))
	}
	for _, f := range hit.faults(t.analysis, 1) {
		l := callLoss{repair: &repair{batches: f, ratios: map[*batch]float64{}, seconds: saved}, attempts: hit.during(f)}
		for _, b := range f {
			l.ratios[b] = math.Inf(1)
			l.seconds = append(l.seconds, byBatch[b]...)
		}
		if len(l.seconds) < calls.MinStalls || t.saving(l.repair) < calls.MinShare*t.secondsAround(f, judgedSteps) {
			continue
		}
		l.finding = t.finding(finding.SlowCall, f)
		l.finding.Function = t.function.Name
		if !t.function.Inferred {
			l.finding.Stage = t.Stages[t.function.Stage].Name
		}
		losses = append(losses, l)
	}
	return losses
}
