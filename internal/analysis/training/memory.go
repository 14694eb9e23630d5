package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// A leak raises the minimum of the memory that a process holds, steadily and up to the end. Caches and allocators also grow, but
// level off. Batches of different sizes move only the peaks.

const (
	// The steps are cut into leakBlocks blocks of at least minLeakBlock steps. Each block's minimum must be above that of the
	// block before.
	leakBlocks, minLeakBlock = 6, 4
	// Memory must grow by minLeakBytes and by minLeakShare of itself, or by minBlindLeakShare if the limit is not known.
	minLeakBytes, minLeakShare, minBlindLeakShare = 64 << 20, 0.05, 0.25
	// A leak is not reported if the job has a week left, and ten times as long as it has run.
	leakHorizonSeconds, leakHorizonRuns = 7 * 86400, 10
)

// memoryKind is host or GPU memory. Used, free and peak name its signals, and peak is empty if there is no such signal.
type memoryKind struct{ cause, used, free, peak, title, advice string }

var memoryKinds = []memoryKind{
	{finding.CauseHost, "host_memory_bytes", "host_free_bytes", "", "Host memory",
		"Look for a list or a cache that gets something in every step, such as tensors kept for logging."},
	{finding.CauseGPU, signalGPUUsed, signalGPUFree, signalGPUPeak, "GPU memory", adviceOnGPULeaks},
}

const adviceOnGPULeaks = "Look for tensors that are kept from step to step, such as losses summed without detach(), which keep their graphs."

// leak is one worker's growth from one of its steps to its last.
type leak struct {
	*steps.Worker
	from int
	// First and last are the bytes in use, and rate is in bytes a step. Free is the bytes left at the end, and may be unknown.
	first, last, rate, free float64
}

// findMemoryGrowth reports, for each kind of memory, the last attempt in which it leaked.
func (j *job) findMemoryGrowth() {
	for _, kind := range memoryKinds {
		for a, attempt := range slices.Backward(j.attempts) {
			var leaks []leak
			for _, w := range attempt {
				if l, ok := findLeak(w, kind); ok {
					leaks = append(leaks, l)
				}
			}
			if f, ok := describeLeaks(leaks, kind, len(attempt), j.usualStep()); ok {
				f.Ongoing = a == len(j.attempts)-1
				j.report(f)
				break
			}
		}
	}
}

func (j *job) usualStep() float64 {
	if j.stepSeconds == nil {
		return 0
	}
	return j.stepSeconds.P50
}

// findLeak tries all of a worker's steps, and then ever fewer of the last, for a leak that began late.
func findLeak(w *steps.Worker, kind memoryKind) (leak, bool) {
	used := w.Signals[kind.used]
	for count := len(used) - 1; count >= max(leakBlocks*minLeakBlock, min(len(used)/5, stretchRows)); count -= count / 3 {
		from := len(used) - count
		levels, size := blockMinima(used[from:])
		grown, recent := levels[leakBlocks-1]-levels[0], levels[leakBlocks-1]-levels[leakBlocks-2]
		steady := slices.IsSorted(levels) && !slices.ContainsFunc(levels, unknown.Is) && len(slices.Compact(slices.Clone(levels))) == leakBlocks
		// One large allocation among small ones is no leak either.
		if !steady || recent < grown/(leakBlocks-1)/2 || recent > grown*0.7 || grown < max(minLeakBytes, minLeakShare*levels[0]) {
			continue
		}
		// A cache that has only just filled shows as a flat end within the last block.
		if end, _ := blockMinima(used[len(used)-max(int(size), leakBlocks):]); slices.Min(end[leakBlocks-2:]) < levels[leakBlocks-1]+recent/4 {
			continue
		}
		// Memory that fills in each epoch and is freed again stays below its earlier peaks.
		peaked := from > 1 && slices.ContainsFunc(used[:from], func(v float32) bool { return finite(v) && float64(v) >= levels[leakBlocks-1] })
		if peaked || grewWithTheWork(w, from, grown/levels[0]) {
			continue
		}
		numbers := float64(w.Steps[len(used)-1].Number-w.Steps[from].Number) / float64(count-1)
		apart := (leakBlocks-1)*count/leakBlocks - (leakBlocks/2-1)*count/leakBlocks
		rate := (levels[leakBlocks-1] - levels[leakBlocks/2-1]) / (float64(apart) * numbers)
		l := leak{Worker: w, from: from, first: levels[0], rate: rate, free: unknown.Float64}
		at := lastFinite(used)
		l.last = float64(used[at])
		if known := lastFinite(w.Signals[kind.free]); known >= 0 {
			l.free = max(0, float64(w.Signals[kind.free][known])-l.rate*float64(w.Steps[at].Number-w.Steps[known].Number))
		}
		return l, !unknown.Is(l.free) || grown >= minBlindLeakShare*levels[0]
	}
	return leak{}, false
}

// blockMinima cuts values into leakBlocks blocks. It returns the minimum of each, which is unknown for a block without values,
// and their mean size.
func blockMinima(values []float32) (levels []float64, size float64) {
	for block := range leakBlocks {
		level := unknown.Float64
		for _, v := range values[block*len(values)/leakBlocks : (block+1)*len(values)/leakBlocks] {
			if finite(v) && (unknown.Is(level) || float64(v) < level) {
				level = float64(v)
			}
		}
		levels = append(levels, level)
	}
	return levels, float64(len(values)) / leakBlocks
}

// grewWithTheWork reports whether batches grew as steadily as memory did, and by as large a share.
func grewWithTheWork(w *steps.Worker, from int, share float64) bool {
	for _, measure := range workMeasures {
		if counts := w.Signals[measure.signal]; counts != nil {
			levels, _ := blockMinima(counts[from:])
			return slices.IsSorted(levels) && levels[leakBlocks-1] >= (1+share)*levels[0]
		}
	}
	return false
}

func lastFinite(values []float32) int {
	for i, v := range slices.Backward(values) {
		if finite(v) {
			return i
		}
	}
	return -1
}

func describeLeaks(leaks []leak, kind memoryKind, workers int, step float64) (f finding.Finding, ok bool) {
	if len(leaks) == 0 {
		return f, false
	}
	// Ranks on one host use up the same memory.
	rates := map[string]float64{}
	for _, l := range leaks {
		rates[l.Host] += l.rate
	}
	stepsLeft := func(l leak) float64 {
		if kind.cause == finding.CauseHost && l.Host != "" {
			return l.free / rates[l.Host]
		}
		return l.free / l.rate
	}
	worst := slices.MaxFunc(leaks, func(a, b leak) int {
		return cmp.Or(cmp.Compare(-stepsLeft(a), -stepsLeft(b)), cmp.Compare(a.rate, b.rate))
	})
	first := worst.Steps[worst.from]
	last := worst.Steps[len(worst.Steps)-1]
	left := stepsLeft(worst)
	if left*step > max(leakHorizonSeconds, leakHorizonRuns*steps.Seconds(last.End-worst.First)) || left > 1<<53 {
		return f, false
	}
	f = finding.Finding{
		Kind: finding.MemoryGrowth, Cause: kind.cause, Steps: &runs.Steps{first.Number, last.Number}, Advice: kind.advice,
		Began: runs.Instant(first.Start), Ended: runs.Instant(last.End), StepSecondsWithout: step,
	}
	where := ""
	for i := 0; len(leaks) < workers && i < len(leaks); i++ {
		f.Ranks = append(f.Ranks, leaks[i].Rank)
	}
	if len(f.Ranks) > 0 {
		where = " on " + words.Numbered("rank", f.Ranks)
	}
	f.Summary = fmt.Sprintf("%s%s grows by %s a step, and does not level off.", kind.title, where, words.Bytes(int64(worst.rate)))
	f.Evidence = []string{
		fmt.Sprintf("In %s it went from %s to %s.",
			words.Steps(first.Number, last.Number), words.Bytes(int64(worst.first)), words.Bytes(int64(worst.last))),
	}
	if unknown.Is(left) {
		f.Evidence = append(f.Evidence, "The limit is not known.")
	} else {
		f.StepsLeft = new(int64(left))
		f.Summary = fmt.Sprintf("%s%s grows by %s a step, and would run out in about %s, or %s.",
			kind.title, where, words.Bytes(int64(worst.rate)), words.Count(*f.StepsLeft, "step"), words.Seconds(left*step))
		if *f.StepsLeft == 0 {
			f.Summary = fmt.Sprintf("%s%s grows by %s a step, and has no room for another.", kind.title, where, words.Bytes(int64(worst.rate)))
		}
		free := words.Bytes(int64(worst.free)) + " is still free."
		if more := kind.roomBelowAnOldPeak(worst.Worker) / worst.rate; more >= max(1, left/4) && more < 1<<53 {
			f.Summary = fmt.Sprintf("%s%s grows by %s a step, and would run out in %s to %s.",
				kind.title, where, words.Bytes(int64(worst.rate)), words.Number(*f.StepsLeft), words.Count(int64(left+more), "step"))
			free = fmt.Sprintf("An earlier peak left %s, and hides how much a step needs now.", words.Bytes(int64(worst.free)))
		}
		f.Evidence = append(f.Evidence, free)
	}
	if kind.cause == finding.CauseGPU {
		f.Evidence = append(f.Evidence, describeRetries(worst.Worker)...)
	}
	f.Evidence = append(f.Evidence, sameStep(step))
	return f, true
}

// sameStep is the prediction for a fault that does not make steps longer.
func sameStep(seconds float64) string {
	return fmt.Sprintf("Without it a step would still take %s.", words.Seconds(seconds))
}
