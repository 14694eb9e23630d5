// Package suite has what the accuracy benches of the three jobs share: which
// scenarios to run, the tables of long runs, and the goals that were missed.
package suite

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/steplens/steplens/internal/testkit/tally"
)

// Suite is one run of the command. It is not for concurrent use.
type Suite struct {
	// These are the numbers of simulations of each scenario that is short, lasts a month, or is watched as it grows.
	Runs, Months, Live int
	Seed               uint64
	// Only chooses scenarios by name. Nil chooses all.
	Only *regexp.Regexp
	// Out takes the results, and Log a line for each run that went wrong.
	Out, Log io.Writer

	ran    bool
	missed []error
}

// Wants reports whether to run a scenario, given its name and its number of simulations.
func (s *Suite) Wants(name string, simulations int) bool {
	wanted := simulations > 0 && (s.Only == nil || s.Only.MatchString(name))
	s.ran = s.ran || wanted
	return wanted
}

// Judge notes whether a scenario met its goal, and logs its problems.
func (s *Suite) Judge(name string, met bool, goal string, problems ...string) {
	for _, problem := range problems {
		fmt.Fprintf(s.Log, "%s: %s\n", name, problem)
	}
	if !met {
		s.missed = append(s.missed, fmt.Errorf("%s: the goal is %s", name, goal))
	}
}

// Verdict returns the goals that were missed. To have run nothing is an error too.
func (s *Suite) Verdict() error {
	if !s.ran {
		return errors.New("no scenario was run; check -only, -runs, -months and -live")
	}
	return errors.Join(s.missed...)
}

// Pick draws one of some choices.
func Pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// Table collects rows, so that their columns can be aligned.
type Table [][]any

// Add adds a row.
func (t *Table) Add(cells ...any) { *t = append(*t, cells) }

// Print writes a table under its headings, unless it is empty.
func (s *Suite) Print(t Table, headings ...any) {
	if len(t) == 0 {
		return
	}
	w := tabwriter.NewWriter(s.Out, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, row := range append(Table{headings}, t...) {
		fmt.Fprintf(w, strings.Repeat("%v\t", len(row))+"\n", row...)
	}
	fmt.Fprintln(w)
	w.Flush()
}

// Percent writes a part of a whole, or a dash if it does not apply.
func Percent(part, whole int, applies bool) string {
	if !applies {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
}

// LongScenario is a scenario of rollouts or serving that lasts a month. T is the unit of its delays: steps or time.
type LongScenario[T ~int | ~int64] struct {
	// Name begins with "month".
	Name   string
	Months func(firstSeed uint64, n int) tally.Months
	// Live is nil if there is no fault to watch.
	Live func(firstSeed uint64, n int) tally.Live[T]
}

// MeasureLong runs the scenarios as whole months, and then as growing runs.
func MeasureLong[T ~int | ~int64](s *Suite, scenarios []LongScenario[T]) {
	var months, live Table
	for _, each := range scenarios {
		if s.Wants(each.Name, s.Months) {
			sum := each.Months(s.Seed, s.Months)
			months.Add(each.Name, s.Months, sum.Planted, sum.Found, sum.WrongState, sum.Alarms)
			s.Judge(each.Name, sum.MeetsGoal(s.Months), "95% found and a false alarm in 20 months at most", sum.Problems...)
		}
	}
	s.Print(months, "scenario", "months", "faults", "found", "wrongly ongoing or not", "false alarms")
	for _, each := range scenarios {
		if name := strings.Replace(each.Name, "month", "live", 1); each.Live != nil && s.Wants(name, s.Live) {
			sum := each.Live(s.Seed, s.Live)
			live.Add(name, s.Live, sum.Reports, sum.Flips, sum.Opened, sum.Closed)
			s.Judge(name, sum.Flips == 0, "no flip", sum.Problems...)
		}
	}
	s.Print(live, "scenario", "runs", "reports", "flips", "opened within", "closed within")
}
