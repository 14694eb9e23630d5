package cli

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

// filterFlags are --steps, --since and --until.
type filterFlags struct {
	steps        stepsFlag
	since, until instantFlag
}

func addFilterFlags(command *cobra.Command) *filterFlags {
	f := &filterFlags{}
	command.Flags().Var(&f.steps, "steps", "keep only these steps: 20-59, 20-, 7, latest or all")
	command.Flags().Var(&f.since, "since", "keep what began from this time on: 2026-03-10T14:00:00Z, 10m (ago) or +10m (into the run)")
	command.Flags().Var(&f.until, "until", "keep what began up to this time, written as for --since")
	return f
}

func (f *filterFlags) check() error {
	since, until := f.since, f.until
	// A time and an offset into the run cannot be compared until the run is known.
	sameForm := since.text != "" && until.text != "" && since.instant.IsZero() == until.instant.IsZero()
	if sameForm && (since.instant.After(until.instant) || since.intoRun > until.intoRun) {
		return misusef("--since %s is later than --until %s", since.text, until.text)
	}
	return nil
}

// of returns the filter for one run.
func (f *filterFlags) of(run *runs.Run) runs.Filter {
	start := report.Summarize(run).Start
	return runs.Filter{Steps: f.steps.steps, LatestStep: f.steps.text == "latest", Since: f.since.in(start), Until: f.until.in(start)}
}

// stepsFlag is a range of steps. steps is nil for "latest" and "all".
type stepsFlag struct {
	text  string
	steps *runs.Steps
}

var stepRange = regexp.MustCompile(`^(\d{1,18})?(-)?(\d{1,18})?$`)

func (f *stepsFlag) Set(text string) error {
	*f = stepsFlag{text: text}
	if text == "latest" || text == "all" {
		return nil
	}
	match := stepRange.FindStringSubmatch(text)
	if match == nil || match[1]+match[3] == "" || match[2] == "" && match[3] != "" {
		return errors.New("want a range such as 20-59 or 20-, one step, latest or all")
	}
	number := func(digits string, otherwise int64) int64 {
		if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
			return n
		}
		return otherwise
	}
	f.steps = &runs.Steps{number(match[1], math.MinInt64), number(match[3], math.MaxInt64)}
	if match[2] == "" {
		f.steps[1] = f.steps[0]
	}
	if f.steps[0] > f.steps[1] {
		return errors.New("the first step is after the last")
	}
	return nil
}

func (f *stepsFlag) String() string { return f.text }
func (*stepsFlag) Type() string     { return "A-B" }

// instantFlag is a time, or if instant is zero an offset from the start of a run.
type instantFlag struct {
	text    string
	instant time.Time
	intoRun time.Duration
}

func (f *instantFlag) Set(text string) error {
	*f = instantFlag{text: text}
	if length, err := time.ParseDuration(text); err == nil {
		if strings.HasPrefix(text, "+") {
			f.intoRun = length
		} else {
			f.instant = time.Now().Add(-length.Abs())
		}
		return nil
	}
	// A time without a zone is in UTC, as reports print times.
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if instant, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			if instant.Year() < 1970 || instant.Year() > 2200 {
				return errors.New("the year must be from 1970 to 2200")
			}
			f.instant = instant
			return nil
		}
	}
	return errors.New("want a time such as 2026-03-10T14:00:00Z, 10m for ten minutes ago, or +10m for ten minutes into the run")
}

// in returns the time for a run with that start. It is zero if the flag was not given.
func (f *instantFlag) in(runStart time.Time) time.Time {
	if f.text != "" && f.instant.IsZero() && !runStart.IsZero() {
		return runStart.Add(f.intoRun)
	}
	return f.instant
}

func (f *instantFlag) String() string { return f.text }
func (*instantFlag) Type() string     { return "TIME" }
