package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/support/words"
)

func (a *app) diffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "diff [flags] BEFORE AFTER",
		Short: "Say what got slower or faster between two runs",
		Long: `Say which phases, stages and parts of latency changed beyond noise, and by how much.

Each argument is a stored run, or a file or folder that holds one run.`,
		Args: arguments(2, 2, "two runs or paths: the one before, and the one after"),
	}
	data := addDataFlags(command)
	filter := addFilterFlags(command)
	form := addFormFlags(command)
	var limit percentage
	command.Flags().Var(&limit, "fail-over", "exit with 1 if something that matters got worse by more than this, such as 5%")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := cmp.Or(filter.check(), form.check()); err != nil {
			return err
		}
		if args[0] == "-" && args[1] == "-" {
			return misusef("only one of the two runs can come from standard input")
		}
		var sides [2]*report.Run
		for i, arg := range args {
			side, err := a.reportOnOne(command.Context(), data, filter, arg)
			if err != nil {
				return err
			}
			if side.Serving != nil {
				side.Serving.Table = nil // It may hold millions of requests, and the other run needs the room.
			}
			sides[i] = side
		}
		d := report.Compare(sides[0], sides[1])
		if command.Flags().Changed("fail-over") {
			d.ApplyGate(float64(limit) / 100)
		}
		err := a.printIn(form, d, "", func(w io.Writer, style terminal.Style) error { return terminal.Diff(w, d, style) })
		if err == nil && d.Gate != nil && !d.Gate.Passed {
			err = fmt.Errorf("--fail-over %v%%:\n%s", float64(limit), strings.Join(d.Gate.Reasons, "\n"))
		}
		return err
	}
	return command
}

// reportOnOne reports on the run that an argument names. Beside it, a path may hold runs with nothing to analyze.
func (a *app) reportOnOne(ctx context.Context, data *dataFlags, filter *filterFlags, arg string) (*report.Run, error) {
	if arg == "" {
		return nil, misusef("an argument is empty; give a run or a path")
	}
	selected, err := a.selectRuns(ctx, data, []string{arg})
	if err != nil {
		return nil, err
	}
	defer selected.close()
	reports := make([]*report.Run, len(selected.runs))
	for i, run := range selected.runs {
		reports[i], err = a.buildReport(ctx, selected, run, report.Options{Dialect: data.dialect, Filter: filter.of(run)})
		if err != nil {
			return nil, err
		}
	}
	return soleReport(reports, arg)
}

// soleReport returns the one report among those of an argument. Runs with nothing to analyze count only if all are such.
func soleReport(reports []*report.Run, arg string) (*report.Run, error) {
	if slices.ContainsFunc(reports, (*report.Run).Analyzed) {
		reports = slices.DeleteFunc(slices.Clone(reports), func(r *report.Run) bool { return !r.Analyzed() })
	}
	switch len(reports) {
	case 0:
		return nil, fmt.Errorf("%s holds no spans", arg)
	case 1:
		return reports[0], nil
	}
	var ids []string
	for _, r := range reports {
		ids = append(ids, strconv.Quote(r.ID))
	}
	return nil, fmt.Errorf("%s holds %s: %s; use 'steplens import', and then name one", arg, words.Count(len(ids), "run"), words.List(ids))
}

// percentage is a flag's value. It needs its sign, since 0.05 could mean 5% or a twentieth of 1%.
type percentage float64

func (p *percentage) Set(text string) error {
	digits, hasSign := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if !hasSign || err != nil || !(value >= 0) || math.IsInf(value, 0) {
		return errors.New("write a percentage with its sign, such as 5%")
	}
	*p = percentage(value)
	return nil
}

func (p *percentage) String() string { return strconv.FormatFloat(float64(*p), 'f', -1, 64) }
func (*percentage) Type() string     { return "PERCENT" }
