package training

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/words"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

const (
	hour = 3600
	day  = 24 * hour
	// saveInterval is the seconds between saves, each of which takes 1% of that when healthy.
	saveInterval = 600
)

// months is the bench of long runs. Each faulty run has one fault three times: at its start, in
// its middle and at its end. The tables are made without spans, which would take ten times as long.
type months struct {
	// The suite's Months is how many runs there are of each fault and length, and a quarter of the healthy ones of each noise.
	*suite.Suite
	// seconds and step are the healthy lengths of a run and of a step, and lengths are those of the faults.
	seconds, step float64
	lengths       []float64
}

// longFault is a row of the bench. Each costs about a fifth of the time that it lasts.
type longFault struct {
	name string
	kind finding.Kind
	// plant may change the job. It returns the fault, and the ranks that its findings must name.
	plant func(*sim.Job, *rand.Rand) (sim.Fault, []int)
}

var longFaults = []*longFault{
	{"one rank", finding.Straggler, func(job *sim.Job, random *rand.Rand) (sim.Fault, []int) {
		ranks := []int{random.IntN(job.Ranks)}
		return sim.Slow(sim.Where{Ranks: ranks, Phases: sim.Passes}, 0.35), ranks
	}},
	{"host", finding.Straggler, func(job *sim.Job, random *rand.Rand) (sim.Fault, []int) {
		job.Ranks, job.RanksPerHost = 8, 2
		ranks := ranksFrom(2*random.IntN(4), 2)
		return sim.Slow(sim.Where{Ranks: ranks, Phases: sim.Passes}, 0.35), ranks
	}},
	{"stage", finding.StageImbalance, func(job *sim.Job, random *rand.Rand) (sim.Fault, []int) {
		job.Ranks, job.Stages, job.RanksPerHost = 4, 2, 1
		stage := random.IntN(2)
		return sim.HeavyStage(*job, stage, 0.3), ranksFrom(2*stage, 2)
	}},
	{"uneven", finding.UnevenWork, func(job *sim.Job, _ *rand.Rand) (sim.Fault, []int) { return sim.Uneven(*job, 0.6), nil }},
	{"pauses", finding.Pauses, func(job *sim.Job, _ *rand.Rand) (sim.Fault, []int) { return sim.Pauses(*job, 0.3, 0.25), nil }},
	{"input", finding.InputBound, func(*sim.Job, *rand.Rand) (sim.Fault, []int) {
		return sim.Delay(sim.Where{Phases: []sim.Phase{sim.Data}}, 0.07), nil
	}},
	{"slowdown", finding.Slowdown, func(*sim.Job, *rand.Rand) (sim.Fault, []int) {
		return sim.Slow(sim.Where{Phases: sim.Passes}, 0.35), nil
	}},
	{"saves", finding.Checkpoint, func(*sim.Job, *rand.Rand) (sim.Fault, []int) {
		return sim.Slow(sim.Where{Phases: []sim.Phase{sim.Save}}, 50), nil
	}},
}

// month is one run of the bench, with its outcome.
type month struct {
	noise sim.Noise
	// fault is nil in a healthy run, and length is its seconds each time.
	fault  *longFault
	length float64
	seed   uint64

	// found says, for each of the fault's three times, whether a finding has the right kind, ranks, steps and Ongoing.
	found [3]bool
	// others are the findings that match none.
	others []finding.Finding
}

func (m *month) scenario() string {
	if m.fault == nil {
		return "month, healthy"
	}
	return "month, " + m.fault.name
}

func (b months) run() []*month {
	var all []*month
	for range b.Months {
		for i := range 4 * len(noiseNames) {
			all = append(all, &month{noise: sim.Noise(i % len(noiseNames))})
		}
		for _, fault := range longFaults {
			for _, length := range b.lengths {
				all = append(all, &month{fault: fault, length: length})
			}
		}
	}
	for i, m := range all {
		m.seed = b.Seed + uint64(i)
	}
	all = slices.DeleteFunc(all, func(m *month) bool { return !b.Wants(m.scenario(), b.Months) })
	parallel.Each(len(all), func() func(int) { return func(i int) { b.try(all[i]) } })
	for _, m := range all {
		if m.fault != nil && m.found != [3]bool{true, true, true} {
			fmt.Fprintf(b.Log, "%s for %s, %s, seed %d: found %v\n", m.fault.name, words.Seconds(m.length), noiseNames[m.noise], m.seed, m.found)
		}
		for _, f := range m.others {
			fmt.Fprintf(b.Log, "seed %d, steps %v, ongoing %t: %s\n", m.seed, f.Steps, f.Ongoing, f.Summary)
		}
	}
	return all
}

func (b months) try(m *month) {
	random := rand.New(rand.NewPCG(m.seed, 0))
	scale := b.step / sim.StepSeconds
	job := sim.Job{
		Seed: random.Uint64(), Ranks: suite.Pick(random, 2, 4, 8), Steps: int(b.seconds / b.step), TimeScale: scale,
		StageRange: 0.05, SpeedRange: suite.Pick(random, 0.01, 0.02), Logging: suite.Pick(random, 0, 0.01),
		Drift: suite.Pick(random, 0, 0.03), Swing: suite.Pick(random, 0, 0.03, 0.03), SwingSteps: int(day / b.step),
		SaveEvery: int(saveInterval / b.step), SaveSeconds: saveInterval / 100 / scale,
		Tracing: sim.Tracing{WaitIn: suite.Pick(random, sim.Collective, sim.Backward, sim.Optimizer)},
	}
	job.Stages = min(suite.Pick(random, 1, 2), job.Ranks/2)
	job.RanksPerHost = job.Ranks / job.Stages / 2
	var times []sim.Where
	var ranks []int
	if m.fault != nil {
		m.noise = sim.Noise(random.IntN(len(noiseNames)))
		var fault sim.Fault
		fault, ranks = m.fault.plant(&job, random)
		count := int(m.length / b.step)
		for _, from := range []int{0, job.Steps/3 + random.IntN(job.Steps/4), job.Steps - count} {
			times = append(times, sim.Where{From: from, To: from + count - 1})
			job.Faults = append(job.Faults, sim.Only(times[len(times)-1], fault))
		}
	}
	job.Noise = m.noise
	_, diagnosis := training.Analyze(sim.New(job).Table())

	m.others = diagnosis.Findings
	for i, when := range times {
		// Stalls come every few steps, and saves still more seldom.
		slack := 25.0
		if m.fault.kind == finding.Checkpoint {
			slack = float64(job.SaveEvery)
		}
		at := slices.IndexFunc(m.others, func(f finding.Finding) bool {
			return f.Kind == m.fault.kind && slices.Equal(f.Ranks, ranks) && f.Ongoing == (i == len(times)-1) &&
				math.Abs(float64(f.Steps[0])-float64(when.From)) <= slack && math.Abs(float64(f.Steps[1])-float64(when.To)) <= slack
		})
		if at >= 0 {
			m.found[i] = true
			m.others = slices.Delete(m.others, at, at+1)
		}
	}
}

// monthTotals counts the runs without a wrong finding, and the faults that were found.
type monthTotals struct{ healthy, quiet, faulty, alone, planted, found int }

func totalMonths(all []*month, picks func(*month) bool) (t monthTotals) {
	count := func(is bool, into *int) {
		if is {
			*into++
		}
	}
	for _, m := range all {
		if !picks(m) {
			continue
		}
		count(m.fault == nil, &t.healthy)
		count(m.fault == nil && len(m.others) == 0, &t.quiet)
		count(m.fault != nil, &t.faulty)
		count(m.fault != nil && len(m.others) == 0, &t.alone)
		for _, found := range m.found {
			count(m.fault != nil, &t.planted)
			count(found, &t.found)
		}
	}
	return t
}

// print writes the table, and judges the targets.
func (b months) print(all []*month) {
	var table suite.Table
	for _, fault := range longFaults {
		if !slices.ContainsFunc(all, func(m *month) bool { return m.fault == fault }) {
			continue
		}
		cells := []any{"month, " + fault.name}
		for _, length := range b.lengths {
			t := totalMonths(all, func(m *month) bool { return m.fault == fault && m.length == length })
			cells = append(cells, fmt.Sprintf("%d of %d", t.found, t.planted))
		}
		table.Add(cells...)
	}
	headings := []any{"found"}
	for _, length := range b.lengths {
		headings = append(headings, words.Seconds(length))
	}
	b.Print(table, headings...)

	t := totalMonths(all, func(*month) bool { return true })
	fmt.Fprintf(b.Out, "healthy runs without a finding: %d of %d\n", t.quiet, t.healthy)
	fmt.Fprintf(b.Out, "faults with the right kind, ranks, steps and ongoing: %d of %d\n", t.found, t.planted)
	fmt.Fprintf(b.Out, "faulty runs with no other finding: %d of %d\n", t.alone, t.faulty)
	b.Judge("months", 100*t.quiet >= 99*t.healthy && 100*t.found >= 95*t.planted, "99% of healthy runs without a finding, and 95% of faults found")
}
