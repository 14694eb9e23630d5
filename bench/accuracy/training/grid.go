package training

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

var (
	rankCounts = []int{2, 4, 8, 64, 1024}
	stepCounts = []int{50, 500}
	noiseNames = []string{sim.LogNormal: "log-normal", sim.HeavyTailed: "heavy-tailed", sim.Autocorrelated: "autocorrelated"}
)

// grid is the bench of short runs. Its scenarios are the faults.
type grid struct {
	*suite.Suite
	maxRanks, maxSteps int
}

// settings returns the grid's cells. The largest has 1,024 ranks or 500 steps, but not both.
func (g grid) settings() (all []setting) {
	for _, steps := range stepCounts {
		for _, ranks := range rankCounts {
			for noise := range noiseNames {
				for _, f := range faults {
					if steps <= g.maxSteps && f.minRanks <= ranks && ranks <= g.maxRanks && ranks*steps < 100_000 {
						all = append(all, setting{ranks, steps, sim.Noise(noise), f})
					}
				}
			}
		}
	}
	return all
}

// runsOf returns how many runs a setting gets, which is fewer for those that take longest.
func (g grid) runsOf(s setting) int {
	switch size := s.ranks * s.steps; {
	case size > 10_000:
		return max(1, g.Runs/10)
	case size > 1000:
		return max(1, g.Runs/2)
	}
	return g.Runs
}

type tally struct{ runs, right, alone int }

type results map[setting]tally

func (g grid) run() (results, error) {
	all := results{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	seed := g.Seed
	for _, s := range g.settings() {
		for range g.runsOf(s) {
			seed++
			if !g.Wants(s.fault.name, g.Runs) {
				continue
			}
			own := seed
			group.Go(func() error {
				o, err := trial(s, own)
				mu.Lock()
				defer mu.Unlock()
				t := all[s]
				t.runs++
				if o.right {
					t.right++
				} else {
					fmt.Fprintf(g.Log, "%s, %d ranks, %d steps, %s, seed %d:", s.fault.name, s.ranks, s.steps, noiseNames[s.noise], own)
					for _, f := range o.findings {
						fmt.Fprint(g.Log, " ", f.Summary)
					}
					fmt.Fprintln(g.Log)
				}
				if o.alone {
					t.alone++
				}
				all[s] = t
				return err
			})
		}
	}
	return all, group.Wait()
}

func (r results) total(picks func(setting) bool) (sum tally) {
	for s, t := range r {
		if picks(s) {
			sum = tally{sum.runs + t.runs, sum.right + t.right, sum.alone + t.alone}
		}
	}
	return sum
}

// target is the least share of some runs that must be right.
type target struct {
	name     string
	picks    func(setting) bool
	minShare float64
}

var targets = []target{
	{"healthy runs without a finding", func(s setting) bool { return s.fault.kind == "" }, 0.99},
	{"stragglers with the right kind and ranks", func(s setting) bool { return s.fault.kind == finding.Straggler }, 0.99},
	{"other faults with the right kind", func(s setting) bool { return !slices.Contains([]finding.Kind{"", finding.Straggler}, s.fault.kind) }, 0.95},
}

// print writes the table, and judges the targets.
func (r results) print(out *suite.Suite) {
	ran := slices.DeleteFunc(slices.Clone(faults), func(f *fault) bool { return r.total(func(s setting) bool { return s.fault == f }).runs == 0 })
	var table suite.Table
	row := func(title string, picks func(setting) bool, part func(tally) int) {
		if runs := r.total(picks).runs; runs > 0 {
			cells := []any{title, runs}
			for _, f := range ran {
				t := r.total(func(s setting) bool { return s.fault == f && picks(s) })
				cells = append(cells, suite.Percent(part(t), t.runs, t.runs > 0))
			}
			table.Add(cells...)
		}
	}
	right, every := func(t tally) int { return t.right }, func(setting) bool { return true }
	for _, steps := range stepCounts {
		for noise, name := range noiseNames {
			row(fmt.Sprintf("%d steps, %s", steps, name), func(s setting) bool { return s.steps == steps && s.noise == sim.Noise(noise) }, right)
		}
	}
	for _, ranks := range rankCounts {
		row(fmt.Sprintf("%d ranks", ranks), func(s setting) bool { return s.ranks == ranks }, right)
	}
	row("all", every, right)
	row("all, and no other finding", every, func(t tally) int { return t.alone })
	headings := []any{"right", "runs"}
	for _, f := range ran {
		headings = append(headings, f.name)
	}
	out.Print(table, headings...)

	for _, target := range targets {
		t := r.total(target.picks)
		fmt.Fprintf(out.Out, "%s: %d of %d\n", target.name, t.right, t.runs)
		out.Judge(target.name, float64(t.right) >= target.minShare*float64(t.runs), fmt.Sprintf("%.0f%%", 100*target.minShare))
	}
	fmt.Fprintln(out.Out)
}
