package training_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/summary/steps"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// longJob has steps of 4 s, so that a stretch is 500 of them, and the floor a minute.
func longJob(count int) sim.Job {
	return sim.Job{Seed: 1, Ranks: 4, RanksPerHost: 1, Steps: count, TimeScale: 16, SpeedRange: 0.01, Noise: sim.Autocorrelated}
}

func diagnose(t *testing.T, table *steps.Table) finding.Diagnosis {
	t.Helper()
	before := sumColumns(table)
	_, diagnosis := training.Analyze(table)
	if sumColumns(table) != before {
		t.Error("the analysis changed the table, whose columns it reads in place")
	}
	return diagnosis
}

func diagnoseWith(t *testing.T, job sim.Job, faults ...sim.Fault) finding.Diagnosis {
	t.Helper()
	job.Faults = faults
	return diagnose(t, sim.New(job).Table())
}

// slowRank costs a second in each step of a longJob.
func slowRank(rank, from, to int) sim.Fault {
	return sim.Delay(sim.Where{Ranks: on(rank), Phases: in(sim.Forward), From: from, To: to}, 1.0/16)
}

func slowAll(from, to int, share float64) sim.Fault {
	return sim.Slow(sim.Where{Phases: sim.Passes, From: from, To: to}, share)
}

func slowdown(first, last int64, cost float64) want {
	return want{kind: finding.Slowdown, steps: stepRange(first, last), cost: cost}
}

func TestFaultsInALongRun(t *testing.T) {
	forward := sim.Forward.Name()
	job := longJob(10_000)
	expect(t, diagnoseWith(t, job))
	for name, c := range map[string]struct {
		faults []sim.Fault
		wants  []want
	}{
		"a blip under the floor":       {[]sim.Fault{slowRank(1, 5200, 5239)}, nil},
		"under the floor in each half": {[]sim.Fault{slowRank(1, 4950, 5049)}, straggler(on(1), forward, 4950, 5049, 100)},
		"far apart": {
			[]sim.Fault{slowRank(1, 1000, 1199), slowRank(1, 7000, 7099)},
			append(straggler(on(1), forward, 1000, 1199, 200), straggler(on(1), forward, 7000, 7099, 100)...),
		},
		"comes and goes": {
			[]sim.Fault{slowRank(1, 1050, 1119), slowRank(1, 1300, 1369), slowRank(1, 1600, 1669)}, straggler(on(1), forward, 1050, 1669, 210),
		},
		"one rank after another": {
			[]sim.Fault{slowRank(1, 1000, 1699), slowRank(2, 1700, 2399)},
			append(straggler(on(1), forward, 1000, 1699, 700), straggler(on(2), forward, 1700, 2399, 700)...),
		},
		"a slowdown within a slowdown": {
			[]sim.Fault{slowAll(2000, 0, 0.25), slowAll(7000, 7199, 0.25)}, []want{slowdown(2000, 9999, 8000*0.8), slowdown(7000, 7199, 200)},
		},
		"a straggler within a slowdown": {
			[]sim.Fault{slowAll(3000, 3999, 0.25), slowRank(1, 3300, 3499)},
			append(straggler(on(1), forward, 3300, 3499, 200), slowdown(3000, 3999, 800)),
		},
		"a few long stalls in each stretch": {
			[]sim.Fault{sim.Delay(sim.Where{Ranks: on(1), Phases: in(sim.Data), From: 3020, To: 7000, Every: 120}, 2)},
			straggler(on(1), sim.Data.Name(), 3020, 6980, 34*32),
		},
		"the end of a fast spell": {[]sim.Fault{slowAll(5000, 5299, -0.2)}, nil},
		"one stall of two minutes": {
			[]sim.Fault{sim.Delay(sim.Where{Ranks: on(1), Phases: in(sim.Data), From: 5200, To: 5200}, 7.5)},
			[]want{{kind: finding.Pauses, steps: stepRange(5200, 5200), cost: 120}},
		},
		"a creep that a restart cleared": {
			[]sim.Fault{sim.Only(sim.Where{To: 5999}, sim.Creep(sim.Job{Steps: 6000}, 5000, 0.5))},
			[]want{{kind: finding.Slowdown, cost: 1000 * 0.8}},
		},
	} {
		t.Run(name, func(t *testing.T) { expect(t, diagnoseWith(t, job, c.faults...), c.wants...) })
	}
}

// These make ranks and levels wander far more than noise does, and every stretch is a chance to accuse one.
func TestLastingUnevenWorkOrPausesAreNothingElse(t *testing.T) {
	for seed := range *seeds / 2 {
		job := longJob(24_000)
		job.Seed, job.Ranks = seed, 2
		expect(t, diagnoseWith(t, job))
		where := sim.Where{From: 14_000}
		expect(t, diagnoseWith(t, job, sim.Only(where, sim.Uneven(job, 0.6))), want{kind: finding.UnevenWork})
		expect(t, diagnoseWith(t, job, sim.Only(where, sim.Pauses(job, 0.3, 0.25))), want{kind: finding.Pauses})
	}
}

func TestAHostThatIsAWholeStageInALongRun(t *testing.T) {
	job := longJob(10_000)
	job.Stages, job.RanksPerHost = 2, 2
	expect(t, diagnoseWith(t, job))
	expect(t, diagnoseWith(t, job, sim.Slow(sim.Where{Ranks: on(2, 3), Phases: in(sim.Forward), From: 4200, To: 4999}, 1)),
		want{kind: finding.Straggler, ranks: on(2, 3), host: "node-1", steps: stepRange(4200, 4999)})
}

func TestALongRunFromItsSpans(t *testing.T) {
	job := longJob(4000)
	_, control := simulate(t, job)
	expect(t, control)
	job.Faults = []sim.Fault{slowRank(1, 2900, 3099)}
	report, diagnosis := simulate(t, job)
	for _, d := range []finding.Diagnosis{diagnosis, diagnose(t, sim.New(job).Table())} {
		expect(t, d, straggler(on(1), sim.Forward.Name(), 2900, 3099, 200)...)
		f, own := d.Findings[0], report.Layout.Attempts[0][1].Steps
		if f.Began.Sub(time.Unix(0, own[2900].Start)).Abs() > time.Millisecond || f.Ended.Sub(time.Unix(0, own[3099].End)).Abs() > time.Millisecond ||
			f.Ongoing || !strings.Contains(f.Summary, "% of the 16 min") {
			t.Errorf("got %+v", f)
		}
	}
}

func TestOnlySomeFindingsOfAKindAreShown(t *testing.T) {
	var faults []sim.Fault
	var wants []want
	for i := range 12 {
		first, last := 100+1200*i, 399+1200*i-15*i
		faults = append(faults, slowRank(1, first, last))
		if i < 10 {
			wants = append(wants, straggler(on(1), "", int64(first), int64(last), 0)...)
		}
	}
	diagnosis := diagnoseWith(t, longJob(15_000), faults...)
	expect(t, diagnosis, wants...)
	expectHint(t, diagnosis, "Only 10 of 12 straggler findings")
}

// An ongoing finding that was left out would be posted as resolved.
func TestEveryOngoingFindingIsShown(t *testing.T) {
	const slowRanks = 12
	job := longJob(480)
	job.Ranks = 32
	var faults []sim.Fault
	var wants []want
	// They take turns, since ranks that are slow in the same steps share a finding.
	for rank := range slowRanks {
		faults = append(faults, sim.Delay(sim.Where{Ranks: on(rank), Phases: in(sim.Data), From: 1 + rank, Every: slowRanks}, 0.5))
		wants = append(wants, want{kind: finding.Straggler, ranks: on(rank)})
	}
	diagnosis := diagnoseWith(t, job, faults...)
	expect(t, diagnosis, wants...)
	for _, f := range diagnosis.Findings {
		if !f.Ongoing {
			t.Errorf("not ongoing: %s", f.Summary)
		}
	}
}

// resumed joins the first steps of one table and the rest of another, as two attempts.
func resumed(before, after *steps.Table, at int) *steps.Table {
	return withAttempt(sim.Cut(before, func(int) int { return at }), after, at)
}

// withAttempt adds the steps of another table, from one on, as an attempt that begins a minute later.
func withAttempt(table, after *steps.Table, at int) *steps.Table {
	delay := table.Workers[0].Last + int64(time.Minute) - after.Workers[0].Steps[at].Start
	for _, w := range after.Workers {
		w.Steps = w.Steps[at:]
		for i := range w.Steps {
			w.Steps[i].Start, w.Steps[i].End = w.Steps[i].Start+delay, w.Steps[i].End+delay
		}
		w.First = w.Steps[0].Start
		w.Last += delay
		for i := range w.Columns {
			w.Columns[i].Seconds = w.Columns[i].Seconds[at:]
		}
		table.Workers = append(table.Workers, w)
	}
	sortWorkers(table)
	return table
}

func TestPeersAreThoseThatRanAtTheSameTime(t *testing.T) {
	table := func(ranks int, host string, faults ...sim.Fault) *steps.Table {
		job := longJob(4000)
		job.Ranks, job.Faults = ranks, faults
		table := sim.New(job).Table()
		for _, w := range table.Workers {
			w.Host = host + w.Host
		}
		return table
	}
	t.Run("the job moved", func(t *testing.T) {
		expect(t, diagnose(t, resumed(table(4, "old-"), table(4, "new-"), 2200)))
		diagnosis := diagnose(t, resumed(table(4, "old-", slowRank(1, 2000, 0)), table(4, "new-"), 2200))
		expect(t, diagnosis, want{finding.Straggler, on(1), "old-node-1", "", stepRange(2000, 2199), 200})
	})
	t.Run("the job grew", func(t *testing.T) {
		expect(t, diagnose(t, resumed(table(4, ""), table(8, ""), 3600)))
		diagnosis := diagnose(t, resumed(table(4, ""), table(8, "", slowRank(6, 3700, 0)), 3600))
		expect(t, diagnosis, straggler(on(6), "", 3700, 3999, 300)...)
	})
	t.Run("the job became a pipeline", func(t *testing.T) {
		job := longJob(4000)
		job.Stages = 2
		expect(t, diagnose(t, resumed(table(4, ""), sim.New(job).Table(), 2200)))
		diagnosis := diagnose(t, resumed(table(4, "", slowRank(1, 500, 699)), sim.New(job).Table(), 2200))
		expect(t, diagnosis, straggler(on(1), "", 500, 699, 200)...)
	})
	t.Run("the job went on without its slow rank", func(t *testing.T) {
		diagnosis := diagnose(t, resumed(table(4, "", slowRank(3, 3600, 0)), table(3, ""), 3900))
		expect(t, diagnosis, straggler(on(3), "", 3600, 3899, 300)...)
		if diagnosis.Findings[0].Ongoing {
			t.Errorf("got %+v", diagnosis)
		}
	})
}

// The fault spans the ends of stretches, and each cut has some ranks' last steps missing.
func TestOngoingIsSteadyAsARunGrows(t *testing.T) {
	const from, to, end = 700, 1599, 2000
	for _, c := range []struct {
		kind  finding.Kind
		plant func(*sim.Job) sim.Fault
	}{
		{finding.Straggler, func(*sim.Job) sim.Fault { return sim.Slow(sim.Where{Ranks: on(1), Phases: sim.Passes}, 0.1) }},
		{finding.Straggler, func(*sim.Job) sim.Fault {
			return sim.Delay(sim.Where{Ranks: on(1), Phases: in(sim.Data), Every: 12}, 0.4)
		}},
		{finding.Pauses, func(job *sim.Job) sim.Fault { return sim.Pauses(*job, 0.2, 0.15) }},
		{finding.UnevenWork, func(job *sim.Job) sim.Fault { return sim.Uneven(*job, 0.3) }},
		{finding.InputBound, func(*sim.Job) sim.Fault { return sim.Delay(sim.Where{Phases: in(sim.Data)}, 0.03) }},
		{finding.Slowdown, func(*sim.Job) sim.Fault { return slowAll(0, 0, 0.12) }},
		{finding.StageImbalance, func(job *sim.Job) sim.Fault {
			job.Stages = 2
			return sim.HeavyStage(*job, 0, 0.2)
		}},
		{finding.Checkpoint, func(job *sim.Job) sim.Fault {
			job.SaveEvery, job.SaveSeconds = 40, 0.1
			return sim.Slow(sim.Where{Phases: in(sim.Save)}, 30)
		}},
	} {
		for seed := range *seeds / 2 {
			t.Run(string(c.kind), func(t *testing.T) {
				job := longJob(end)
				job.Seed = seed
				fault := c.plant(&job)
				expect(t, diagnoseWith(t, job))
				job.Faults = []sim.Fault{sim.Only(sim.Where{From: from, To: to}, fault)}
				table := sim.New(job).Table()
				opened := math.MaxInt
				sent := map[int]int{}
				for cut := from - 20; cut <= end; cut += 71 {
					late := func(rank int) int {
						sent[rank] = max(sent[rank], cut-[]int{0, 40, 2, 0}[(rank+cut)%4])
						return sent[rank]
					}
					found := diagnose(t, sim.Cut(table, late)).Findings
					if len(found) > 0 {
						opened = min(opened, cut)
					}
					switch {
					case cut < opened && cut < from+350:
					case cut < from || len(found) != 1 || found[0].Kind != c.kind:
						t.Fatalf("at step %d: %+v", cut, found)
					case cut <= to && !found[0].Ongoing, cut > to+40+100 && found[0].Ongoing:
						t.Errorf("at step %d, steps %v: ongoing is %t", cut, found[0].Steps, found[0].Ongoing)
					}
				}
			})
		}
	}
}

// A stretch that has only just begun has too few stalls to name a rank by itself.
func TestARanksRareStallsStayOneFindingAsARunGrows(t *testing.T) {
	job := longJob(3500)
	expect(t, diagnoseWith(t, job))
	job.Faults = []sim.Fault{sim.Delay(sim.Where{Ranks: on(1), Phases: in(sim.Data), From: 320, Every: 40}, 0.6)}
	table := sim.New(job).Table()
	for cut := 1000; cut <= job.Steps; cut += 90 {
		diagnosis := diagnose(t, sim.Cut(table, func(int) int { return cut }))
		if f := diagnosis.Findings; len(f) != 1 || !straggler(on(1), "", 320, int64(cut-1-(cut-1)%40), 0)[0].matches(f[0]) || !f[0].Ongoing {
			t.Fatalf("at step %d: %+v", cut, f)
		}
	}
}

func TestOngoingInAShortRun(t *testing.T) {
	for to, ongoing := range map[int]bool{31: false, 46: true, 49: true} {
		_, diagnosis := simulate(t, sim.Job{Ranks: 4, Steps: 50, Faults: []sim.Fault{slowRank(1, 15, to)}})
		expect(t, diagnosis, straggler(on(1), "", 15, int64(to), 0)...)
		if diagnosis.Findings[0].Ongoing != ongoing {
			t.Errorf("slow until step %d: ongoing is not %t", to, ongoing)
		}
	}
}
