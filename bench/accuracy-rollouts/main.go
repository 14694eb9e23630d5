// Command accuracy-rollouts measures how often the rollouts report names a slow
// worker, and how often it accuses a healthy one, on seeded simulations.
//
//	go run ./bench/accuracy-rollouts [-runs 500] [-seed 1] [-only NAME] [-v]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
)

func main() {
	log.SetFlags(0)
	runs := flag.Int("runs", 500, "simulations of each scenario")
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
		if !wanted.MatchString(s.name) {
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
	os.Exit(status)
}
