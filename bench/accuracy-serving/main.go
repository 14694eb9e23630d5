// Command accuracy-serving measures how often the serving report names a slow
// replica, and how often it accuses a healthy one, on seeded simulations.
//
//	go run ./bench/accuracy-serving [-runs 300] [-seed 1] [-only TEXT] [-v]
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
)

func main() {
	runs := flag.Int("runs", 300, "simulations of each scenario")
	seed := flag.Uint64("seed", 1, "the first seed")
	verbose := flag.Bool("v", false, "describe each run that went wrong")
	only := flag.String("only", "", "run the scenarios whose name has this text")
	flag.Parse()

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(out, "scenario\truns\tnamed\taccused a healthy one\tcalled busier\t")
	passed := true
	for _, s := range scenarios {
		if !strings.Contains(s.name, *only) {
			continue
		}
		sum, err := s.measure(context.Background(), *seed, *runs)
		if err != nil {
			fmt.Fprintln(os.Stderr, "accuracy-serving:", err)
			os.Exit(1)
		}
		share := func(n int, applies bool) string {
			if !applies {
				return "-"
			}
			return fmt.Sprintf("%.1f%%", 100*float64(n)/float64(*runs))
		}
		fmt.Fprintf(out, "%s\t%d\t%s\t%s\t%s\t\n", s.name, *runs, share(sum.named, s.slow), share(sum.accused, true), share(sum.busier, s.busier))
		passed = passed && s.passes(sum, *runs)
		for _, fault := range sum.faults {
			if *verbose {
				fmt.Fprintln(os.Stderr, s.name+":", fault)
			}
		}
	}
	if strings.Contains(pairsName, *only) {
		differed, caught, err := measureDiff(context.Background(), *seed, *runs)
		if err != nil {
			fmt.Fprintln(os.Stderr, "accuracy-serving:", err)
			os.Exit(1)
		}
		fmt.Fprintf(out, "\n%s: of %d pairs, %d of one setting differed, and %d with a 1.2x slower fleet failed a gate of 5%%\n", pairsName, *runs, differed, caught)
	}
	out.Flush()
	if !passed {
		fmt.Fprintln(os.Stderr, "accuracy-serving: the goal is 99% named and at most 1% accused")
		os.Exit(1)
	}
}
