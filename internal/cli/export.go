package cli

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/query/export"
	"github.com/steplens/steplens/internal/query/views"
)

func (a *app) exportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "export [flags] RUN",
		Short: "Write a stored run for other tools",
		Long: `Write a stored run in one of four formats:

  otlp      OTLP JSON lines: every span, metric and log record, with nothing lost
  perfetto  a JSON trace for Perfetto, with a process for each rank
  parquet   one of the views that 'steplens sql' has
  pprof     the stack samples, with the labels rank and phase, for 'go tool pprof'`,
		Args: arguments(1, 1, "one run's id, as 'steplens runs' lists them"),
	}
	data := addDataFlags(command)
	command.ValidArgsFunction = completeRuns(data, cobra.ShellCompDirectiveNoFileComp)
	format := addChoiceFlag(command, "format", "what to write", "otlp", "perfetto", "parquet", "pprof")
	view := addChoiceFlag(command, "view", "the view to write as Parquet", views.Names()...)
	var steps stepsFlag
	command.Flags().Var(&steps, "steps", "with pprof, keep only these steps: 20-59, 20- or 7")
	output := command.Flags().StringP("output", "o", "", "write to `FILE` in place of standard output")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		switch {
		case args[0] == "":
			return misusef("the run's id is empty")
		case *format != "parquet" && command.Flags().Changed("view"):
			return misusef("--view goes with --format parquet")
		case *format != "pprof" && steps.text != "":
			return misusef("--steps goes with --format pprof")
		case steps.text == "latest":
			return misusef("samples are kept for windows of several steps; give --steps a range, such as 20-59")
		case (*format == "parquet" || *format == "pprof") && *output == "" && isTerminal(a.Out):
			return misusef("--format %s is not text; give --output FILE", *format)
		}
		selected, err := a.selectStored(ctx, data, args[0])
		if err != nil {
			return err
		}
		defer selected.close()
		return a.writeOutput(*output, func(w io.Writer) error {
			switch *format {
			case "otlp":
				return export.OTLP(ctx, w, selected.source, selected.runs[0])
			case "pprof":
				return export.Pprof(ctx, w, selected.source, selected.runs[0], data.dialect, steps.steps)
			case "perfetto":
				return export.Perfetto(ctx, w, selected.source, selected.runs[0])
			}
			table, _ := views.Find(*view) // The flag takes no other name.
			return table.WriteParquet(ctx, w, views.Input{Source: selected.source, Runs: selected.runs, Dialect: data.dialect})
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
	err = errors.Join(write(file), file.Close())
	if draft == path {
		return err
	}
	if err != nil {
		os.Remove(draft)
		return err
	}
	return os.Rename(draft, path)
}
