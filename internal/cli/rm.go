package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/words"
)

func (a *app) rmCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rm [flags] RUN...",
		Short: "Remove stored runs, and free their disk",
		Args:  arguments(1, math.MaxInt, "the ids of one or more runs, as 'steplens runs' lists them"),
	}
	data := addDataFlags(command)
	command.ValidArgsFunction = completeRuns(data, cobra.ShellCompDirectiveNoFileComp)
	command.RunE = func(command *cobra.Command, ids []string) error {
		if slices.Contains(ids, "") {
			return misusef("a run's id is empty")
		}
		toRemove, err := a.findAll(command.Context(), data, ids)
		if err != nil {
			return err
		}
		var removal store.Removal
		for _, run := range toRemove {
			removal.Processes = append(removal.Processes, run.ProcessIDs()...)
		}
		writer, err := a.openWriter(command.Context(), data, store.Options{})
		if err != nil {
			return err
		}
		if err := errors.Join(writer.Remove(command.Context(), removal), closeWriter(writer)); err != nil {
			return err
		}
		for _, run := range toRemove {
			contents := words.Count(run.Activity(record.Traces).Count, "span")
			if points := run.Activity(record.Metrics).Count; points > 0 {
				contents += " and " + words.Count(points, recordNouns[record.Metrics])
			}
			fmt.Fprintf(a.Out, "removed %s, with %s\n", terminal.Clean(run.ID), contents)
		}
		return nil
	}
	return command
}

// findAll returns the runs with those ids. It fails if any is missing, so that a typing mistake removes nothing.
func (a *app) findAll(ctx context.Context, data *dataFlags, ids []string) (found []*runs.Run, err error) {
	snapshot, err := a.openSnapshot(ctx, data)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	for _, id := range ids {
		run, err := findRun(ctx, snapshot, data.dialect, id)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(found, func(other *runs.Run) bool { return other.ID == run.ID }) {
			found = append(found, run)
		}
	}
	return found, nil
}
