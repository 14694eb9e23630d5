// Command accuracy measures how often the training analysis names a planted
// fault, and how often it accuses a healthy run.
//
// Each run is simulated, and its spans go through the reduction and the
// analysis that `steplens report` uses. It draws where the wait lands, 1, 2 or
// 4 pipeline stages within 5% of each other, speeds within 1 or 2%, whether
// rank 0 logs for 1% of a step, and whether all work drifts by 3%. Its fault is
// sized to cost 5% of the run. The exit status is 1 if a target is missed.
//
// With -month it tries long runs instead: see month.go.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/analysis/finding"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

func main() {
	var g grid
	flag.IntVar(&g.runs, "runs", 50, "runs for each setting of few ranks and 50 steps; larger settings get fewer")
	flag.IntVar(&g.maxRanks, "ranks", 1024, "the most ranks to try")
	flag.IntVar(&g.maxSteps, "steps", 500, "the most steps to try")
	flag.Uint64Var(&g.seed, "seed", 1_000_000, "the first seed")
	monthRuns := flag.Int("month", 0, "try runs of 30 days instead, so many of each fault and length")
	step := flag.Duration("step", 20*time.Second, "with -month, how long a step takes")
	length := flag.Duration("fault", 0, "with -month, how long each fault lasts (default 1h, 6h and 48h)")
	verbose := flag.Bool("v", false, "list each run that went wrong")
	flag.Parse()
	g.log = io.Discard
	if *verbose {
		g.log = os.Stderr
	}
	if *monthRuns > 0 {
		b := months{runs: *monthRuns, seconds: 30 * day, step: step.Seconds(), lengths: []float64{hour, 6 * hour, 2 * day}, seed: g.seed, log: g.log}
		if *length > 0 {
			b.lengths = []float64{length.Seconds()}
		}
		if !b.print(os.Stdout, b.run()) {
			os.Exit(1)
		}
		return
	}
	debug.SetGCPercent(800) // Most runs have a tiny heap, and collecting it would take as long as they do.
	results, err := g.run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "accuracy:", err)
		os.Exit(1)
	}
	if !results.print(os.Stdout) {
		os.Exit(1)
	}
}

var (
	rankCounts = []int{2, 4, 8, 64, 1024}
	stepCounts = []int{50, 500}
	noiseNames = []string{sim.LogNormal: "log-normal", sim.HeavyTailed: "heavy-tailed", sim.Autocorrelated: "autocorrelated"}
)

type grid struct {
	runs, maxRanks, maxSteps int
	seed                     uint64
	log                      io.Writer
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

// runsOf thins the settings that take longest.
func (g grid) runsOf(s setting) int {
	switch size := s.ranks * s.steps; {
	case size > 10_000:
		return max(1, g.runs/10)
	case size > 1000:
		return max(1, g.runs/2)
	}
	return g.runs
}

type tally struct{ runs, right, alone int }

type results map[setting]tally

func (g grid) run() (results, error) {
	all := results{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	seed := g.seed
	for _, s := range g.settings() {
		for range g.runsOf(s) {
			seed++
			own := seed
			group.Go(func() error {
				o, err := trial(s, own)
				mu.Lock()
				defer mu.Unlock()
				t := all[s]
				if t.runs++; o.right {
					t.right++
				} else {
					fmt.Fprintf(g.log, "%s, %d ranks, %d steps, %s, seed %d:", s.fault.name, s.ranks, s.steps, noiseNames[s.noise], own)
					for _, f := range o.findings {
						fmt.Fprint(g.log, " ", f.Summary)
					}
					fmt.Fprintln(g.log)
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
	name  string
	picks func(setting) bool
	least float64
}

var targets = []target{
	{"healthy runs without a finding", func(s setting) bool { return s.fault.kind == "" }, 0.99},
	{"stragglers with the right kind and ranks", func(s setting) bool { return s.fault.kind == finding.Straggler }, 0.99},
	{"other faults with the right kind", func(s setting) bool { return !slices.Contains([]finding.Kind{"", finding.Straggler}, s.fault.kind) }, 0.95},
}

func percent(part, whole int) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f", 100*float64(part)/float64(whole))
}

// print writes the table, and reports whether every target is met.
func (r results) print(out io.Writer) bool {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(w, "% right\truns\t")
	for _, f := range faults {
		fmt.Fprintf(w, "%s\t", f.name)
	}
	fmt.Fprintln(w)
	row := func(title string, picks func(setting) bool, part func(tally) int) {
		if runs := r.total(picks).runs; runs > 0 {
			fmt.Fprintf(w, "%s\t%d\t", title, runs)
			for _, f := range faults {
				t := r.total(func(s setting) bool { return s.fault == f && picks(s) })
				fmt.Fprintf(w, "%s\t", percent(part(t), t.runs))
			}
			fmt.Fprintln(w)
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
	w.Flush()

	met := true
	fmt.Fprintln(out)
	for _, target := range targets {
		t, verdict := r.total(target.picks), "met"
		if float64(t.right) < target.least*float64(t.runs) {
			met, verdict = false, "MISSED"
		}
		fmt.Fprintf(out, "%s: %d of %d, %s%%; the target of %.0f%% is %s\n", target.name, t.right, t.runs, percent(t.right, t.runs), 100*target.least, verdict)
	}
	return met
}
