package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/tracefile"
	"github.com/steplens/steplens/internal/words"
)

func (a *app) importCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import [flags] PATH...",
		Short: "Store telemetry from files",
		Long: `Store telemetry from files, from folders of them, or from standard input (-).

Files are told apart by their content: OTLP as JSON or protobuf, the Collector's
file exporter, Jaeger JSON, the Python SDK's console output within a log, or
PyTorch profiler traces; each plain, gzip or zstd.
What is stored already is not stored again.`,
		Args: arguments(1, -1, "one or more files or folders"),
	}
	data := addDataFlags(command)
	command.RunE = func(command *cobra.Command, paths []string) error {
		ctx := command.Context()
		writer, err := a.openWriter(ctx, data, store.Options{})
		if err != nil {
			return err
		}
		summary, err := a.readFiles(ctx, paths, writer)
		if err == nil {
			err = writer.Sync(ctx)
		}
		if err = errors.Join(err, closeWriter(writer)); err != nil {
			if writer.Added() != (store.Counts{}) {
				err = fmt.Errorf("%w\nWhat came before it is stored, and importing again will not repeat it.", err) //nolint:revive,staticcheck // It is shown as a sentence.
			}
			return err
		}
		_, err = fmt.Fprintln(a.Out, "imported", describeImport(summary, writer.Added()))
		return err
	}
	return command
}

func describeImport(summary tracefile.Summary, added store.Counts) string {
	var stored, repeated []string
	for signal, noun := range recordNouns {
		if added[signal] > 0 || record.Signal(signal) == record.Traces {
			stored = append(stored, words.Count(added[signal], noun))
		}
		if n := int64(summary.Outcomes[signal].Added) - added[signal]; n > 0 {
			repeated = append(repeated, words.Count(n, noun))
		}
	}
	text := words.List(stored) + " from " + words.Count(summary.Files, "file")
	if len(repeated) > 0 {
		text += "; already stored: " + words.List(repeated)
	}
	return text
}
