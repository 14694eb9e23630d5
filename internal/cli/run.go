package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/ingest"
	"github.com/steplens/steplens/internal/launch"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/render"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

const (
	// livePeriod is the shortest time between two looks at a running job.
	livePeriod = 2 * time.Second
	// liveRest is how many times longer than a look the pause after it is, so that looking takes 2% of a core.
	liveRest = 50
	// liveProof is how long a finding about speed must hold before it is printed. Looking again and
	// again at a few steps would otherwise find something in a healthy job.
	liveProof = 10 * time.Second
)

// jobRun is the run command's settings and state.
type jobRun struct {
	*app
	data          *dataFlags
	server, spool string
	killOnHang    time.Duration

	keeper *keeper
}

func (a *app) runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a PyTorch job unchanged, and say what slows or stops it",
		Long: `Run a job, time its PyTorch steps with no change to its code, and turn on any
nemo-lens, Megatron or OpenTelemetry tracing that it has. Findings go to standard
error as they appear, and the report at the end. The exit status is the command's.

On a cluster, start one on each node, with --server or --spool.`,
		Example: "  steplens run -- torchrun --nproc-per-node 4 train.py",
		Args:    arguments(1, -1, "a command, as in 'steplens run -- python train.py'"),
	}
	r := &jobRun{app: a, data: addDataFlags(command)}
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&r.server, "server", "", "send to the OTLP/HTTP port of `URL`, with $STEPLENS_WRITE_TOKEN, and keep only a temporary copy here")
	flags.StringVar(&r.spool, "spool", "", "write files to `DIR` for 'steplens report DIR', and keep only a temporary copy beside them")
	flags.DurationVar(&r.killOnHang, "kill-on-hang", 0, fmt.Sprintf("end the job after `TIME` without progress, such as 10m, and exit with %d", launch.StatusHang))
	command.RunE = func(command *cobra.Command, args []string) error {
		given := slices.DeleteFunc([]string{"data", "store", "server", "spool"}, func(name string) bool { return !flags.Changed(name) })
		switch {
		case len(given) > 1:
			return misusef("give only one of --%s", strings.Join(given, " and --"))
		case len(given) == 1 && flags.Lookup(given[0]).Value.String() == "":
			return misusef("--%s is empty", given[0])
		case flags.Changed("kill-on-hang") && r.killOnHang < time.Second:
			return misusef("--kill-on-hang %s is under a second; give a time that no healthy pause reaches, such as 10m", r.killOnHang)
		}
		return r.run(command.Context(), args)
	}
	return command
}

func (r *jobRun) run(ctx context.Context, command []string) (err error) {
	environ, outer := launch.Unwrap(os.Environ())
	identity := launch.Identify(command, environ, time.Now())
	if r.keeper, err = r.openKeeper(ctx, identity.FirstNode, outer); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return errors.Join(ctx.Err(), r.keeper.close())
	}
	// From here on signals are for the job, and what it does about them is still to be recorded.
	ctx = context.WithoutCancel(ctx)

	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { r.printFindings(watching) })
	status, err := launch.Run(launch.Config{
		Command: command, Environ: environ, Stdin: r.In, Stdout: r.Out, Stderr: r.Err,
		Identity: identity, Sink: ingest.FromNetwork(r.keeper), Save: r.keeper.save, KillOnHang: r.killOnHang,
		Log: (&app{Streams: Streams{Err: signed{r.Err}}}).logger(),
	})
	stop()
	watcher.Wait()

	// From here on, nothing that goes wrong may change the status. But Ctrl-C must still end a loop of jobs.
	interrupted := watchForInterrupt()
	ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	r.keeper.finish(ctx)
	if err == nil {
		err = r.printReport(ctx)
	}
	if ctx.Err() != nil {
		err = nil
	}
	if err = errors.Join(err, r.keeper.close()); err != nil {
		r.complain(err)
	}
	if interrupted() {
		status = launch.StatusInterrupted
	}
	return exitStatus(status)
}

// signed puts the command's name before each line, to tell it from the job's own.
type signed struct{ io.Writer }

func (s signed) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(s.Writer, "steplens: %s", line)
	return len(line), err
}

// build reports on the runs that the job has sent to so far. Usually that is one.
func (r *jobRun) build(ctx context.Context) (reports []*report.Run, err error) {
	processes, _ := r.keeper.heard()
	if len(processes) == 0 || r.keeper.writer == nil {
		return nil, nil
	}
	snapshot, err := r.keeper.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	found, err := runs.Of(ctx, snapshot, r.data.dialect, processes)
	if err != nil {
		return nil, err
	}
	for _, run := range found {
		// The launcher's readings of the GPUs are no run by themselves.
		if run.Activity(record.Traces, record.Logs).Count == 0 {
			continue
		}
		built, err := report.Build(ctx, snapshot, run, report.Options{Dialect: r.data.dialect})
		if err != nil {
			return nil, err
		}
		reports = append(reports, built)
	}
	return reports, nil
}

// printFindings prints each finding once, until ctx ends.
func (r *jobRun) printFindings(ctx context.Context) {
	printed, since, hung := map[string]bool{}, map[string]time.Time{}, false
	for pause := livePeriod; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		reports, err := r.build(ctx)
		// A large run gets more than its 2% of a core, so that a hang is told within minutes.
		pause = min(max(livePeriod, liveRest*time.Since(began)), max(time.Minute, 5*time.Since(began)))
		if err != nil { // The last report tells of an error that lasts.
			continue
		}
		var findings []model.Finding
		for _, built := range reports {
			findings = append(findings, built.Findings...)
		}
		model.SortFindings(findings)
		holding := map[string]time.Time{}
		for _, f := range findings {
			key, urgent := fmt.Sprint(f.Kind, f.Ranks, f.Worker, f.Replica), f.Kind == model.Hang || f.Kind == model.Crash
			if urgent {
				key += fmt.Sprint(f.Steps)
			}
			if holding[key] = since[key]; holding[key].IsZero() {
				holding[key] = began
			}
			if !printed[key] && (urgent || began.Sub(holding[key]) >= liveProof) {
				printed[key] = true
				r.notef("steplens: %s: %s", f.Kind, f.Summary)
			}
		}
		since = holding
		// A hang or a crash comes first among the findings.
		var first model.Kind
		if len(findings) > 0 {
			first = findings[0].Kind
		}
		if hung && first != model.Hang && first != model.Crash {
			r.notef("steplens: that was a pause and not a hang: the job has gone on")
		}
		hung = first == model.Hang
	}
}

func (r *jobRun) printReport(ctx context.Context) error {
	if !r.keeper.heardSpansOrLogs.Load() {
		r.notef("steplens: the job sent no telemetry. The hook needs PyTorch, in a Python 3.10 or later that reads PYTHONPATH (no -I, -E or -S).")
		return nil
	}
	reports, err := r.build(ctx)
	if err != nil || len(reports) == 0 {
		return err
	}
	r.notef("")
	if err := render.Report(r.Err, reports, styleOf(r.Err)); err != nil {
		return err
	}
	r.notef("")
	r.notef("%s", r.keeper.whereKept)
	return nil
}
