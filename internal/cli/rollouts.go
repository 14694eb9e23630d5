package cli

import (
	"bufio"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/report/terminal"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
)

func (a *app) rolloutsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rollouts [flags] [RUN | PATH...]",
		Short: "List a run's rollouts",
		Long: `List a run's rollouts, by step and then as they began: each one's status, group,
reward, worker, tokens, finish reason, staleness, why it was dropped or failed,
and its path through the stages. Columns that no producer filled are left out.

The run is chosen as for report. With --json, each line is one rollout.`,
		Example: "  steplens rollouts --steps latest\n  steplens rollouts --status failed,running --json",
	}
	data := addDataFlags(command)
	filter := addFilterFlags(command)
	statuses := command.Flags().StringSlice("status", nil, "keep only rollouts with one of these `STATUSES`, such as failed,running")
	asJSON := command.Flags().Bool("json", false, "print JSON lines")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := filter.check(); err != nil {
			return err
		}
		selected, err := a.selectRuns(command.Context(), data, args)
		if err != nil {
			return err
		}
		defer selected.close()
		listed := 0
		out := bufio.NewWriter(a.Out)
		encoder := newJSONEncoder(out)
		for _, run := range selected.runs {
			table, err := reduce.Reduce(command.Context(), selected.source, run, data.dialect, filter.of(run))
			if err != nil {
				return err
			}
			list := rollouts.List(table, *statuses...)
			if !*asJSON {
				count, err := terminal.Rollouts(out, run.ID, list, styleOf(a.Out))
				if err != nil {
					return err
				}
				listed += count
				continue
			}
			for r := range list {
				line := struct {
					Run string `json:"run"`
					rollouts.Rollout
				}{run.ID, r}
				if err := encoder.Encode(line); err != nil {
					return err
				}
				listed++
			}
		}
		if listed == 0 {
			a.notef("No rollout matches. 'steplens report' says which steps and statuses there are, or what to turn on.")
		}
		return out.Flush()
	}
	return command
}
