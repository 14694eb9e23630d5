// Package training measures how often the training analysis names a planted
// fault, and how often it accuses a healthy run.
//
// Each short run is simulated, and its spans go through the reduction and the
// analysis that `steplens report` uses. It draws where the wait lands, 1, 2 or
// 4 pipeline stages within 5% of each other, speeds within 1 or 2%, whether
// rank 0 logs for 1% of a step, and whether all work drifts by 3%. Its fault is
// sized to cost 5% of the run. For long runs, see month.go.
package training

import (
	"context"
	"flag"
	"runtime/debug"
	"time"

	"github.com/steplens/steplens/bench/accuracy/suite"
)

// Settings are those that only training has.
type Settings struct {
	maxRanks, maxSteps int
	step, faultLength  time.Duration
}

// AddFlags returns the settings that parsing the flags will fill in.
func AddFlags(flags *flag.FlagSet) *Settings {
	c := &Settings{}
	flags.IntVar(&c.maxRanks, "ranks", 1024, "the most ranks of a short run")
	flags.IntVar(&c.maxSteps, "steps", 500, "the most steps of a short run")
	flags.DurationVar(&c.step, "step", 20*time.Second, "how long a step of a month takes")
	flags.DurationVar(&c.faultLength, "fault", 0, "how long each fault of a month lasts (default 1h, 6h and 48h)")
	return c
}

// Measure runs the scenarios that the suite wants.
func (c *Settings) Measure(_ context.Context, s *suite.Suite) error {
	usual := debug.SetGCPercent(800) // Most short runs have a tiny heap, and collecting it would take as long as they do.
	short, err := grid{s, c.maxRanks, c.maxSteps}.run()
	debug.SetGCPercent(usual)
	if err != nil {
		return err
	}
	if len(short) > 0 {
		short.print(s)
	}

	b := months{Suite: s, seconds: 30 * day, step: c.step.Seconds(), lengths: []float64{hour, 6 * hour, 2 * day}}
	if c.faultLength > 0 {
		b.lengths = []float64{c.faultLength.Seconds()}
	}
	if long := b.run(); len(long) > 0 {
		b.print(long)
	}
	return nil
}
