// Command accuracy measures, on seeded simulations, how often a report names
// a planted fault, and how often it accuses a healthy run.
//
//	go run ./bench/accuracy training|rollouts|serving [flags]
//
// The exit status is 1 if a goal is missed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/steplens/steplens/bench/accuracy/rollouts"
	"github.com/steplens/steplens/bench/accuracy/serving"
	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/bench/accuracy/training"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "accuracy:", err)
		os.Exit(1)
	}
}

var errUsage = errors.New("usage: accuracy training|rollouts|serving [flags]; -h after the job lists the flags")

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if len(args) == 0 {
		return errUsage
	}
	flags := flag.NewFlagSet("accuracy "+args[0], flag.ExitOnError)
	var s suite.Suite
	var measure func(context.Context, *suite.Suite) error
	switch args[0] {
	case "training":
		s = suite.Suite{Runs: 50, Months: 4, Seed: 1_000_000}
		measure = training.AddFlags(flags).Measure
	case "rollouts":
		s = suite.Suite{Runs: 500, Months: 10, Live: 10, Seed: 1}
		measure = rollouts.Measure
	case "serving":
		s = suite.Suite{Runs: 300, Months: 10, Live: 2, Seed: 1}
		measure = serving.Measure
	default:
		return errUsage
	}
	flags.IntVar(&s.Runs, "runs", s.Runs, "simulations of each short scenario; training's larger ones get fewer")
	flags.IntVar(&s.Months, "months", s.Months, `simulations of each scenario that lasts a month, named "month, ..."`)
	flags.IntVar(&s.Live, "live", s.Live, `simulations of each fault that are reported on as they grow, named "live, ..."; training has none`)
	flags.Uint64Var(&s.Seed, "seed", s.Seed, "the first seed")
	flags.Func("only", "run only the scenarios whose names match this regular `expression`; their seeds stay the same", func(text string) (err error) {
		s.Only, err = regexp.Compile(text)
		return err
	})
	verbose := flags.Bool("v", false, "describe each run that went wrong")
	if err := flags.Parse(args[1:]); err != nil || flags.NArg() > 0 {
		return errUsage
	}
	s.Out, s.Log = stdout, io.Discard
	if *verbose {
		s.Log = stderr
	}
	if err := measure(ctx, &s); err != nil {
		return err
	}
	return s.Verdict()
}
