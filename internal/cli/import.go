package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/tracefile"
	"github.com/steplens/steplens/internal/words"
)

// compactTime bounds the compaction on the way out. With the time to drain
// the receiver, it keeps a signal's answer within ten seconds.
const compactTime = 5 * time.Second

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
		store, err := a.openStore(data, local.Options{})
		if err != nil {
			return err
		}
		summary, err := a.readFiles(ctx, paths, store)
		if err == nil {
			err = store.Sync(ctx)
		}
		if err = errors.Join(err, closeStore(store)); err != nil {
			if store.Added() != (local.Counts{}) {
				err = fmt.Errorf("%w\nWhat came before it is stored, and importing again will not repeat it.", err) //nolint:revive,staticcheck // It is shown as a sentence.
			}
			return err
		}
		_, err = fmt.Fprintln(a.Out, "imported", describeImport(summary, store.Added()))
		return err
	}
	return command
}

// closeStore closes a store even after an interrupt.
func closeStore(store *local.Store) error {
	ctx, cancel := context.WithTimeout(context.Background(), compactTime)
	defer cancel()
	return store.Close(ctx)
}

func describeImport(summary tracefile.Summary, added local.Counts) string {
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
