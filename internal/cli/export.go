package cli

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/export"
)

func (a *app) exportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "export [flags] RUN",
		Short: "Write a stored run's telemetry, with nothing lost",
		Args:  arguments(1, 1, "one run's id, as 'steplens runs' lists them"),
	}
	data := addDataFlags(command)
	command.ValidArgsFunction = completeRuns(data, cobra.ShellCompDirectiveNoFileComp)
	addChoiceFlag(command, "format", "otlp is OTLP JSON lines", "otlp")
	output := command.Flags().StringP("output", "o", "", "write to `FILE` in place of standard output")
	command.RunE = func(command *cobra.Command, args []string) error {
		if args[0] == "" {
			return misusef("the run's id is empty")
		}
		selected, err := a.selectStored(command.Context(), data, args[0])
		if err != nil {
			return err
		}
		defer selected.close()
		return a.writeOutput(*output, func(w io.Writer) error {
			return export.OTLP(command.Context(), w, selected.source, selected.runs[0])
		})
	}
	return command
}

// writeOutput writes to a file, or to standard output if there is none. Half
// an export would pass for a whole one, so a file appears only when complete.
func (a *app) writeOutput(path string, write func(io.Writer) error) error {
	if path == "" || path == "-" {
		return write(a.Out)
	}
	draft := path + ".part"
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		draft = path // A pipe, a device or a link is written in place.
	}
	file, err := os.Create(draft)
	if err != nil {
		return err
	}
	if err = errors.Join(write(file), file.Close()); draft == path {
		return err
	}
	if err != nil {
		os.Remove(draft)
		return err
	}
	return os.Rename(draft, path)
}
