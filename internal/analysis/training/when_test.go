package training_test

import (
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/summary/steps"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

func sortWorkers(table *steps.Table) {
	slices.SortStableFunc(table.Workers, func(a, b *steps.Worker) int { return a.Rank - b.Rank })
}

// rolledBack is a job that ran all of one table, resumed from an earlier step, and has since run another table up to a step.
func rolledBack(before, after *steps.Table, from, to int) *steps.Table {
	return withAttempt(before, sim.Cut(after, func(int) int { return to }), from)
}

func TestAJobThatIsCatchingUpIsJudgedByItsPresent(t *testing.T) {
	table := func(faults ...sim.Fault) *steps.Table {
		job := longJob(3000)
		job.Faults = faults
		return sim.New(job).Table()
	}
	restart := want{kind: finding.Restart, steps: stepRange(2400, 2999)}
	starved := sim.Delay(sim.Where{Phases: in(sim.Data), From: 2000}, 0.1)
	expect(t, diagnose(t, rolledBack(table(), table(), 2400, 2700)), restart)
	for name, c := range map[string]struct {
		before, after *steps.Table
		want          want
		ongoing       bool
	}{
		// The steps from 2400 on are charged to the restart, and not again.
		"a straggler is mended": {table(slowRank(1, 2000, 0)), table(), straggler(on(1), "", 2000, 2399, 400)[0], false},
		"a straggler stays":     {table(slowRank(1, 2000, 0)), table(slowRank(1, 2000, 0)), straggler(on(1), "", 2000, 2699, 700)[0], true},
		"a straggler is new":    {table(), table(slowRank(1, 2400, 0)), straggler(on(1), "", 2400, 2699, 300)[0], true},
		"the loader is mended":  {table(starved), table(), want{kind: finding.InputBound, steps: stepRange(2000, 2399)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			diagnosis := diagnose(t, rolledBack(c.before, c.after, 2400, 2700))
			expect(t, diagnosis, restart, c.want)
			for _, f := range diagnosis.Findings {
				if f.Kind == c.want.kind && f.Ongoing != c.ongoing {
					t.Errorf("ongoing is %t", f.Ongoing)
				}
			}
		})
	}
}

func TestSlowSavesOnHostsWhoseClocksDiffer(t *testing.T) {
	for seed := range uint64(4) {
		job := longJob(600)
		job.Seed, job.SaveEvery, job.Tracing.SkewedClocks = seed, 20, true
		job.SaveSeconds = 0.1
		job.Faults = []sim.Fault{sim.Slow(sim.Where{Ranks: on(2), Phases: in(sim.Save)}, 0.1)}
		_, control := simulate(t, job)
		expect(t, control)
		job.SaveSeconds = 2
		_, diagnosis := simulate(t, job)
		expect(t, diagnosis, want{kind: finding.Checkpoint, steps: stepRange(20, 600), cost: 30 * 2.2 * 16})
		if !slices.ContainsFunc(diagnosis.Findings, func(f finding.Finding) bool { return f.Ongoing }) {
			t.Errorf("seed %d: the last save was slow, but the finding is over", seed)
		}
	}
}

// resized is a job that resumed so many times, each time with another world size.
func resized(attempts, stepsEach int) *steps.Table {
	table := &steps.Table{}
	for a := range attempts {
		job := longJob(stepsEach)
		job.Seed, job.Ranks = uint64(a), 2+a%2
		delay := int64(a*stepsEach) * int64(5*time.Second)
		for _, w := range sim.New(job).Table().Workers {
			for i := range w.Steps {
				s := &w.Steps[i]
				s.Number += int64(a * stepsEach)
				s.Start += delay
				s.End += delay
			}
			w.First += delay
			w.Last += delay
			table.Workers = append(table.Workers, w)
		}
	}
	sortWorkers(table)
	return table
}

func TestWorkIsLinearInHowOftenAJobIsResized(t *testing.T) {
	allocations := func(attempts int) float64 {
		table := resized(attempts, 50)
		return testing.AllocsPerRun(1, func() { training.Analyze(table) })
	}
	if few, many := allocations(20), allocations(160); many > 10*few {
		t.Errorf("8 times as many attempts take %.1f times as many allocations", many/few)
	}
}
