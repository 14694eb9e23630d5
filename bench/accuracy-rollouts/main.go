// Command accuracy-rollouts measures how often the rollouts report names a slow
// worker, and how often it accuses a healthy one, on seeded simulations.
//
//	go run ./bench/accuracy-rollouts [-runs 500] [-months 10] [-live 10] [-seed 1] [-only NAME] [-v]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"
)

func main() {
	log.SetFlags(0)
	runs := flag.Int("runs", 500, "simulations of each scenario")
	months := flag.Int("months", 10, "simulations of each scenario that lasts a month")
	live := flag.Int("live", 10, "simulations of each fault that are reported on as they grow")
	seed := flag.Uint64("seed", 1, "the first seed")
	verbose := flag.Bool("v", false, "describe each run that went wrong")
	only := flag.String("only", "", "run only the scenarios whose names match this expression")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}

	const columns = "%-34s %6v %7s %9s %13s\n"
	fmt.Printf(columns, "scenario", "runs", "named", "accused", "false stage")
	status := 0
	for _, s := range scenarios {
		if *runs == 0 || !wanted.MatchString(s.name) {
			continue
		}
		score, err := s.score(context.Background(), *seed, *runs)
		if err != nil {
			log.Fatal(err)
		}
		percent := func(n int) string { return fmt.Sprintf("%.1f%%", 100*float64(n)/float64(*runs)) }
		named := "-"
		if s.slow() {
			named = percent(*runs - score.missed)
		}
		fmt.Printf(columns, s.name, *runs, named, percent(score.accused), percent(score.stages))
		for i := 0; *verbose && i < len(score.faults); i++ {
			log.Print(score.faults[i])
		}
		if 100*max(score.missed, score.accused) > *runs {
			log.Print("the goal is 99% named and at most 1% accused")
			status = 1
		}
	}
	if !printMonths(wanted, *seed, *months, *verbose) {
		log.Print("the goal in months is 95% found and a false alarm in 20 at most")
		status = 1
	}
	if !printLive(wanted, *seed, *live, *verbose) {
		log.Print("the goal for growing runs is no flip")
		status = 1
	}
	os.Exit(status)
}

// printMonths reports whether the long runs met their goal.
func printMonths(wanted *regexp.Regexp, seed uint64, months int, verbose bool) (passed bool) {
	const columns = "%-34s %6v %7v %6v %23v %13v\n"
	header := fmt.Sprintf("\n"+columns, "scenario", "months", "faults", "found", "wrongly ongoing or not", "false alarms")
	passed = true
	for _, s := range monthScenarios {
		if months == 0 || !wanted.MatchString(s.name) {
			continue
		}
		sum := s.measure(seed, months, 30)
		fmt.Print(header, fmt.Sprintf(columns, s.name, months, sum.Planted, sum.Found, sum.WrongState, sum.Alarms))
		header, passed = "", passed && sum.MeetsGoal(months)
		for i := 0; verbose && i < len(sum.Problems); i++ {
			log.Print(sum.Problems[i])
		}
	}
	return passed
}

// printLive reports whether the findings of growing runs were steady.
func printLive(wanted *regexp.Regexp, seed uint64, runs int, verbose bool) (passed bool) {
	const columns = "%-34s %6v %8v %6v %14v %14v\n"
	header := fmt.Sprintf("\n"+columns, "scenario", "runs", "reports", "flips", "steps to open", "steps to close")
	passed = true
	for _, s := range monthScenarios {
		name := strings.Replace(s.name, "month", "live", 1)
		if runs == 0 || s.kind == "" || !wanted.MatchString(name) {
			continue
		}
		sum := s.watch(seed, runs, 100)
		fmt.Print(header, fmt.Sprintf(columns, name, runs, sum.Reports, sum.Flips, sum.Opened, sum.Closed))
		header, passed = "", passed && sum.Flips == 0
		for i := 0; verbose && i < len(sum.Problems); i++ {
			log.Print(sum.Problems[i])
		}
	}
	return passed
}
