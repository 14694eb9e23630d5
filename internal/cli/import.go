package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/words"
)

func (a *app) importCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import [flags] PATH...",
		Short: "Store telemetry from files",
		Long: `Store telemetry from files, from folders or tar and zip archives of them, or from
standard input (-).

Files are told apart by their content: OTLP as JSON or protobuf, the Collector's
file exporter, Jaeger or Tempo JSON, the Python SDK's console output within a log,
Prometheus text, or PyTorch's profiler traces and flight-recorder dumps; each
plain, gzip or zstd.
What is stored already is not stored again. If a file is damaged, the others are
still stored, and the exit status is 1.`,
		Args: arguments(1, math.MaxInt, "one or more files or folders, or - for standard input"),
	}
	data := addDataFlags(command)
	command.RunE = func(command *cobra.Command, paths []string) error {
		ctx := command.Context()
		writer, err := a.openWriter(ctx, data, store.Options{})
		if err != nil {
			return err
		}
		recorder := newProcessRecorder(writer)
		summary, err := a.readFiles(ctx, data, paths, recorder, true)
		if err == nil {
			err = writer.Sync(ctx)
		}
		if err = errors.Join(err, closeWriter(writer)); err != nil {
			if writer.Added() != (store.Counts{}) {
				//nolint:revive,staticcheck // It is shown as a sentence.
				err = fmt.Errorf("%w\nWhat came before it is stored, and importing again will not repeat it.", err)
			}
			return err
		}
		a.prepareReports(ctx, data, recorder.ids())
		if summary.Files > 0 {
			_, err = fmt.Fprintln(a.Out, "imported", describeImport(summary, writer.Added()))
		}
		return cmp.Or(err, failureOf(summary))
	}
	return command
}

// prepareReports summarises some processes, for readers that may not write. Without that their reports only take longer.
func (a *app) prepareReports(ctx context.Context, data *dataFlags, processes map[record.ProcessID]bool) {
	defer a.progress.goOnTo("preparing its reports")()
	if snapshot, err := a.opened.Snapshot(ctx); err == nil {
		defer snapshot.Close()
		_ = report.Prepare(ctx, snapshot, data.dialect, processes)
	}
}

// failureOf returns an error that says what was stored, if some files failed. Those have been named already.
func failureOf(summary tracefile.Summary) error {
	switch {
	case summary.Failed == 0:
		return nil
	case summary.Outcomes == tracefile.Summary{}.Outcomes:
		return errors.New("nothing was stored")
	}
	return fmt.Errorf("%s could not be read in full; every other file is stored, and so is what came before any damage. "+
		"Importing again repeats nothing", words.Count(summary.Failed, "file"))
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
