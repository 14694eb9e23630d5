package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
)

// runList is the JSON of both runs and report.
type runList[T any] struct {
	Runs []T `json:"runs"`
}

func (a *app) runsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "runs",
		Short: "List the stored runs, the last active first",
		Args:  arguments(0, 0, "no arguments"),
	}
	data := addDataFlags(command)
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		summaries := []report.Summary{}
		snapshot, err := a.openSnapshot(command.Context(), data)
		switch {
		case errors.Is(err, store.ErrNoData):
			a.notef("%v", err)
		case err != nil:
			return err
		default:
			defer snapshot.Close()
			all, err := runs.All(command.Context(), snapshot, data.dialect)
			if err != nil {
				return err
			}
			for _, run := range slices.Backward(all) {
				summaries = append(summaries, report.Summarize(run))
			}
		}
		if *asJSON {
			return a.printJSON(runList[report.Summary]{summaries})
		}
		return terminal.Runs(a.Out, summaries, styleOf(a.Out))
	}
	return command
}
