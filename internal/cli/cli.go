// Package cli is the steplens command, with a file for each subcommand.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/launch"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/headroom"
)

// Streams are the command's standard streams. Results go to Out and all else to Err.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// app is what the subcommands share.
type app struct {
	Streams
	// opened is nil until the command needs its store.
	opened store.Store
	// progress is the progress line of the last files that were read, or nil.
	progress *progressLine
}

// Exit statuses, beside 0.
const (
	statusFailed = 1
	statusMisuse = 2
	// statusClosedPipe is what a shell shows for a command that SIGPIPE ended.
	statusClosedPipe = 128 + int(syscall.SIGPIPE)
)

// exitStatus is an error that sets the exit status, and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// misuse is an error in the command line that only a subcommand can find.
type misuse struct{ error }

func misusef(format string, args ...any) error { return misuse{fmt.Errorf(format, args...)} }

// Main runs the command until it is done or ctx ends, and returns its exit status.
// A command that SIGINT cut short ends the process by that signal instead.
func Main(ctx context.Context, args []string, streams Streams) int {
	tuneGC()
	// With SIGPIPE caught, a write to a closed pipe fails, and the command removes its temporary files.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	interrupted := watchForInterrupt()
	a := &app{Streams: streams}
	root := &cobra.Command{
		Use:           "steplens",
		Short:         "steplens says where the time went in training, RL and serving jobs.",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		a.serveCommand(),
		a.importCommand(),
		a.runsCommand(),
		a.reportCommand(),
		a.diffCommand(),
		a.rolloutsCommand(),
		a.showCommand(),
		a.sqlCommand(),
		a.exportCommand(),
		a.rmCommand(),
		a.runCommand(),
		a.gatewayCommand(),
	)
	root.SetArgs(args)
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)
	if len(args) == 0 {
		root.SetArgs([]string{"--help"})
		root.SetOut(streams.Err)
		_ = root.Execute() // Help cannot fail.
		return statusMisuse
	}
	// Whatever goes wrong before a subcommand starts is wrong with the command line.
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }

	command, err := root.ExecuteContextC(ctx)
	if a.opened != nil {
		a.opened.Close()
	}
	var status exitStatus
	var file *fs.PathError
	switch {
	case err == nil:
		return 0
	case errors.Is(err, exitStatus(launch.StatusInterrupted)):
		return raiseInterrupt()
	case errors.As(err, &status):
		return int(status)
	case errors.As(err, &file) && errors.Is(file, syscall.EPIPE):
		return statusClosedPipe
	case !started || errors.As(err, new(misuse)):
		a.complain(err)
		fmt.Fprintf(a.Err, "Run '%s --help' for usage.\n", command.CommandPath())
		return statusMisuse
	case ctx.Err() != nil:
		err = errors.New("interrupted")
	}
	a.complain(err)
	if interrupted() {
		return raiseInterrupt()
	}
	return statusFailed
}

// complain prints an error, with its later lines indented.
func (a *app) complain(err error) {
	prefix := "steplens: "
	for line := range strings.Lines(strings.TrimSpace(err.Error())) {
		fmt.Fprintf(a.Err, "%s%s\n", prefix, terminal.Clean(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
		prefix = "  "
	}
}

// notef writes one line that is not a result.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.Err, terminal.Clean(fmt.Sprintf(format, args...)))
}

func (a *app) warn(err error) { a.notef("warning: %v", err) }

// arguments checks the number of arguments. Its error says that the command takes what is wanted.
func arguments(minCount, maxCount int, wanted string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < minCount || len(args) > maxCount {
			return fmt.Errorf("%s takes %s", command.Name(), wanted)
		}
		return nil
	}
}

// tuneGC trades some memory for time. Little memory is live, so by
// default the garbage collector would run all the time; the limit keeps the
// process under a gibibyte. The runtime's own variables win.
func tuneGC() {
	setDefaultGCPercent(300)
	headroom.Keep(768 << 20)
}

// collectEagerly has the garbage collector run often. It is for commands whose memory is mostly tables of numbers,
// which are cheap to scan.
func collectEagerly() { setDefaultGCPercent(40) }

func setDefaultGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
