package training

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// The launcher reads each GPU every few seconds. A month of that is not held in memory: the readings are
// fetched for the run's last minutes, and for the time of each finding that a GPU could explain.

// Readings returns each rank's GPU readings between two instants.
type Readings func(from, to int64) (map[int]*steps.GPU, error)

const (
	// maxGPUs is how many of a finding's GPUs are quoted one by one.
	maxGPUs = 4
	// readingWindow is how much time is read for one comparison, in nanoseconds.
	readingWindow = int64(10 * time.Minute)
)

// AddReadings names a GPU's throttling or another process on it as the cause of stragglers
// and slowdowns, and hints at either where there is no such finding.
func AddReadings(d *finding.Diagnosis, table *steps.Table, read Readings) error {
	var first, last int64
	for _, w := range table.Workers {
		if n := len(w.Steps); n > 0 {
			first = min(cmp.Or(first, w.Steps[0].End), w.Steps[0].End)
			last = max(last, w.Steps[n-1].End)
		}
	}
	if first == 0 {
		return nil
	}
	for i := range d.Findings {
		f := &d.Findings[i]
		if f.Kind != finding.Straggler && f.Kind != finding.Slowdown || f.Began.IsZero() {
			continue
		}
		began, ended := f.Began.UnixNano(), f.Ended.UnixNano()
		// A steady rise is at its worst in the end.
		slow, err := read(max(began, ended-readingWindow), ended)
		if err != nil {
			return err
		}
		from := max(first, began-readingWindow)
		to := began
		if to-from < last-ended && to-from < int64(time.Second) {
			from = ended
			to = min(last, ended+readingWindow)
		}
		usual, err := read(from, to)
		if err != nil {
			return err
		}
		explainByReadings(f, slow, usual, onGPU(table, f))
	}
	recent, err := read(max(first, last-readingWindow), last)
	hintAtReadings(d, recent)
	return err
}

// onGPU reports whether a finding's loss may be in the GPU's own work, and has no other cause yet.
func onGPU(table *steps.Table, f *finding.Finding) bool {
	for _, c := range slices.Concat(table.Workers[0].Columns, table.Workers[len(table.Workers)-1].Columns) {
		if c.Name == f.Phase && (gpu.CauseOf(c.Role) != "" || c.Role == dialect.RoleCode) {
			return false
		}
	}
	return f.Cause == "" && f.Function == ""
}

// explainByReadings compares each GPU that a finding may be about with the peers' GPUs, or else with itself at another time. Slow
// has the readings during the fault, and usual those before or after it.
func explainByReadings(f *finding.Finding, slow, usual map[int]*steps.GPU, onGPU bool) {
	ranks := f.Ranks
	facts := quoteGPUs(f.Ranks, slow)
	if f.Kind == finding.Slowdown {
		ranks = slices.Sorted(maps.Keys(slow))
	}
	var peerClocks, peerOthers []float64
	for rank, g := range slow {
		if !slices.Contains(ranks, rank) {
			if g.ClockMHz.Count > 0 {
				peerClocks = append(peerClocks, g.ClockMHz.Value())
			}
			if g.BusyOthers.Count > 0 {
				peerOthers = append(peerOthers, g.BusyOthers.Value())
			}
		}
	}
	// How much longer the steps were, as a share.
	longer := f.CostSeconds / float64(f.Steps[1]-f.Steps[0]+1) / f.StepSecondsWithout
	var throttled, shared []int
	var clocks [][2]float64
	for _, rank := range ranks {
		g := slow[rank]
		before := cmp.Or(usual[rank], &steps.GPU{})
		if g == nil || !onGPU {
			continue
		}
		clock, busyOthers := before.ClockMHz.Value(), before.BusyOthers.Value()
		if len(peerClocks) > 0 {
			clock = median(peerClocks)
		}
		if len(peerOthers) > 0 {
			busyOthers = median(peerOthers)
		}
		// A low clock alone may be the effect of idling, and a healthy GPU at full load is held at its power cap.
		if g.Throttled.Value() >= 0.5 && clock/g.ClockMHz.Value()-1 >= longer/2 {
			throttled = append(throttled, rank)
			clocks = append(clocks, [2]float64{g.ClockMHz.Value(), clock})
		}
		// A process that only holds a context takes no GPU time. So where busy processes are not counted, the plain count matters
		// only if it rose just then.
		if g.BusyOthers.Value()-busyOthers >= 0.5 || g.BusyOthers.Count == 0 && g.Others.Value()-before.Others.Value() >= 0.5 {
			shared = append(shared, rank)
		}
	}
	switch {
	case len(throttled) > 0:
		f.Cause = finding.CauseThrottling
		f.Advice = "Check that GPU's cooling and power limit, as `nvidia-smi -q -d PERFORMANCE` shows them, or move the job off it."
		facts = append(facts, fmt.Sprintf("The GPU of %s was throttled by %s, to %s from %s, which explains half of the loss or more.",
			words.Numbered("rank", throttled), words.List(slow[throttled[0]].Reasons), megahertz(clocks[0][0]), megahertz(clocks[0][1])))
	case len(shared) > 0:
		f.Cause = finding.CauseSharedGPU
		f.Advice = "See with `nvidia-smi` what else runs on that GPU, and give the job one of its own."
	}
	if len(shared) > 0 {
		facts = append(facts, fmt.Sprintf("Another process was using the GPU of %s then.", words.Numbered("rank", shared)))
	}
	f.AddFacts(facts...)
}

func megahertz(clock float64) string { return words.Number(int64(math.Round(clock))) + " MHz" }

// lowClock is the share of its highest clock below which a throttled GPU is worth a hint. At their power cap, healthy ones keep more.
const lowClock = 0.65

// hintAtReadings mentions throttling or sharing that may slow all steps alike, and so causes no finding.
func hintAtReadings(d *finding.Diagnosis, gpus map[int]*steps.GPU) {
	var throttled, shared []int
	for _, rank := range slices.Sorted(maps.Keys(gpus)) {
		named := func(cause string) bool {
			return slices.ContainsFunc(d.Findings, func(f finding.Finding) bool {
				return f.Cause == cause && (f.Ranks == nil || slices.Contains(f.Ranks, rank))
			})
		}
		g := gpus[rank]
		if g.Throttled.Value() >= 0.5 && g.ClockMHz.Value() < lowClock*g.MaxClockMHz.Value() && !named(finding.CauseThrottling) {
			throttled = append(throttled, rank)
		}
		if g.BusyOthers.Value() >= 0.5 && !named(finding.CauseSharedGPU) {
			shared = append(shared, rank)
		}
	}
	if len(throttled) > 0 {
		g := gpus[throttled[0]]
		d.Hints = append(d.Hints, fmt.Sprintf("In the latest readings the GPU of %s was throttled by %s, to %s of %s. That may slow every step.",
			words.Numbered("rank", throttled), words.List(g.Reasons), megahertz(g.ClockMHz.Value()), megahertz(g.MaxClockMHz.Value())))
	}
	if len(shared) > 0 {
		d.Hints = append(d.Hints, fmt.Sprintf("In the latest readings another process ran kernels on the GPU of %s. That may slow every step.",
			words.Numbered("rank", shared)))
	}
}

// quoteGPUs says how some ranks' GPUs and the others were doing.
func quoteGPUs(ranks []int, gpus map[int]*steps.GPU) (facts []string) {
	quoted := 0
	for _, rank := range ranks {
		if g := gpus[rank]; g != nil && quoted < maxGPUs {
			quoted++
			facts = append(facts, fmt.Sprintf("Rank %d has GPU %d (%s), %s: %s.", rank, g.Index, g.Model, g.UUID, describeReadings([]*steps.GPU{g})))
		}
	}
	var peers []*steps.GPU
	for rank, g := range gpus {
		if !slices.Contains(ranks, rank) {
			peers = append(peers, g)
		}
	}
	if quoted > 0 && len(peers) > 0 {
		facts = append(facts, fmt.Sprintf("The median of %s: %s.", words.Count(len(peers), "other GPU"), describeReadings(peers)))
	}
	return facts
}

func describeReadings(gpus []*steps.GPU) string {
	var facts []string
	add := func(of func(*steps.GPU) steps.Mean, say func(float64) string) {
		var values []float64
		for _, g := range gpus {
			if mean := of(g); mean.Count > 0 {
				values = append(values, mean.Value())
			}
		}
		if len(values) > 0 {
			facts = append(facts, say(median(values)))
		}
	}
	add(func(g *steps.GPU) steps.Mean { return g.ClockMHz }, megahertz)
	add(func(g *steps.GPU) steps.Mean { return g.Celsius }, func(v float64) string { return fmt.Sprintf("%.0f °C", v) })
	add(func(g *steps.GPU) steps.Mean { return g.MemoryBytes }, func(v float64) string { return words.Bytes(int64(v)) + " in use" })
	add(func(g *steps.GPU) steps.Mean { return g.Throttled }, func(share float64) string {
		if share == 0 {
			return "not throttled"
		}
		var reasons []string
		for _, g := range gpus {
			reasons = append(reasons, g.Reasons...)
		}
		slices.Sort(reasons)
		return fmt.Sprintf("throttled in %s of the readings, by %s", words.Percent(share), words.List(slices.Compact(reasons)))
	})
	if len(facts) == 0 {
		return "no readings"
	}
	return strings.Join(facts, ", ")
}
