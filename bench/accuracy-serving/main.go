// Command accuracy-serving measures how often the serving report names a slow
// replica, and how often it accuses a healthy one, on seeded simulations.
//
//	go run ./bench/accuracy-serving [-runs 300] [-months 10] [-live 2] [-seed 1] [-only TEXT] [-v]
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
)

func main() {
	runs := flag.Int("runs", 300, "simulations of each scenario")
	months := flag.Int("months", 10, "simulations of each scenario that lasts a month")
	live := flag.Int("live", 2, "simulations of each fault that are reported on as they grow")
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
	passed = printMonths(*only, *seed, *months, *verbose) && passed
	passed = printLive(*only, *seed, *live, *verbose) && passed
	if !passed {
		fmt.Fprintln(os.Stderr, "accuracy-serving: the goal is 99% named and at most 1% accused; in months, 95% found and a false alarm in 20 at most; live, no flip")
		os.Exit(1)
	}
}

// printMonths reports whether the long runs met their goal.
func printMonths(only string, seed uint64, months int, verbose bool) (passed bool) {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer out.Flush()
	header := "\nscenario\tmonths\tfaults\tfound\twrongly ongoing or not\tfalse alarms\t\n"
	passed = true
	for _, s := range monthScenarios {
		if months == 0 || !strings.Contains(s.name, only) {
			continue
		}
		sum := s.measure(seed, months, 30)
		fmt.Fprintf(out, "%s%s\t%d\t%d\t%d\t%d\t%d\t\n", header, s.name, months, sum.Planted, sum.Found, sum.WrongState, sum.Alarms)
		header, passed = "", passed && sum.MeetsGoal(months)
		for i := 0; verbose && i < len(sum.Problems); i++ {
			fmt.Fprintln(os.Stderr, s.name+":", sum.Problems[i])
		}
	}
	return passed
}

// printLive reports whether the findings of growing runs were steady.
func printLive(only string, seed uint64, runs int, verbose bool) (passed bool) {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer out.Flush()
	header := "\nscenario\truns\treports\tflips\topened within\tclosed within\t\n"
	passed = true
	for _, s := range monthScenarios {
		name := strings.Replace(s.name, "month", "live", 1)
		if runs == 0 || s.kind == "" || !strings.Contains(name, only) {
			continue
		}
		sum := s.watch(seed, runs, 12*time.Hour, 4*time.Minute)
		fmt.Fprintf(out, "%s%s\t%d\t%d\t%d\t%v\t%v\t\n", header, name, runs, sum.Reports, sum.Flips, sum.Opened, sum.Closed)
		header, passed = "", passed && sum.Flips == 0
		for i := 0; verbose && i < len(sum.Problems); i++ {
			fmt.Fprintln(os.Stderr, name+":", sum.Problems[i])
		}
	}
	return passed
}
