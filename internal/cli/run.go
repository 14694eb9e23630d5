package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/launch"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/monitor"
)

// jobRun is the run command's settings and state.
type jobRun struct {
	*app
	data          *dataFlags
	server, spool string
	killOnHang    time.Duration
	profile       bool
	failOn        *failOnFlag
	objectives    serving.Objectives
	// scraper may be nil.
	scraper *scrape.Scraper

	destination *destination
	// summarizing is how long the last build took to summarise new records. Building less often would not save that time.
	summarizing time.Duration
}

func (a *app) runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a PyTorch job unchanged, and say what slows or stops it",
		Long: `Run a job, time its PyTorch steps with no change to its code, and turn on any
nemo-lens, Megatron or OpenTelemetry tracing that it has. Findings go to standard
error as they appear, and the report at the end. The exit status is the command's,
unless that is 0 and --fail-on finds something.

On a cluster, start one on each node, with --server or --spool.`,
		Example: "  steplens run -- torchrun --nproc-per-node 4 train.py",
		Args:    arguments(1, math.MaxInt, "a command, as in 'steplens run -- python train.py'"),
	}
	r := &jobRun{app: a, data: addDataFlags(command), failOn: addFailOnFlag(command)}
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&r.server, "server", "", "send to the OTLP/HTTP port of `URL`, with $STEPLENS_WRITE_TOKEN, and keep only a temporary copy here")
	flags.StringVar(&r.spool, "spool", "", "write files to `DIR` for 'steplens report DIR', and keep only a temporary copy beside them")
	flags.DurationVar(&r.killOnHang, "kill-on-hang", 0,
		fmt.Sprintf("end the job after `TIME` without progress, such as 10m, and exit with %d", launch.StatusHang))
	flags.BoolVar(&r.profile, "profile", false, "record the GPU's kernels in 4 steps after the first 11, which pauses the job and may leave it slower")
	flags.Var(&r.objectives, "slo", "judge requests by these limits, such as ttft=500ms,tpot=50ms,e2e=10s")
	scraping := addScrapeFlags(command)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		// Parsing stops at the first argument, which may be a second target of --scrape with more flags after it.
		for flags.Changed("scrape") && flags.ArgsLenAtDash() < 0 && len(args) > 0 && isTarget(args[0]) {
			if err := flags.Parse(append([]string{"--scrape"}, args...)); err != nil {
				return misusef("%w", err)
			}
			args = flags.Args()
		}
		r.scraper, _, err = scraping.scraper(nil)
		if err != nil {
			return err
		}
		given := slices.DeleteFunc([]string{"data", "store", "server", "spool"}, func(name string) bool { return !flags.Changed(name) })
		switch {
		case len(args) == 0:
			return misusef("run takes a command after the targets of --scrape")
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
	collectEagerly()
	environ, outer := launch.Unwrap(os.Environ())
	identity := launch.Identify(command, environ, time.Now())
	identity.Commit = launch.Commit(ctx, command)
	r.destination, err = r.openDestination(ctx, identity.FirstNode, outer)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return errors.Join(ctx.Err(), r.destination.close())
	}
	// From here on signals are passed to the job, and must not stop the recording of how it ends.
	ctx = context.WithoutCancel(ctx)

	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { r.printFindings(watching) })
	status, err := launch.Run(launch.Config{
		Command: command, Environ: environ, Stdin: r.In, Stdout: r.Out, Stderr: r.Err,
		Identity: identity, Dialect: r.data.dialect, Sink: ingest.FromNetwork(r.destination), Save: r.destination.save,
		KillOnHang: r.killOnHang, Profile: r.profile, Scraper: r.scraper,
		Log: (&app{Streams: Streams{Err: prefixWriter{r.Err}}}).logger(),
	})
	stop()
	watcher.Wait()

	// From here on, only --fail-on may change the status. But Ctrl-C must still end a loop of jobs.
	interrupted := watchForInterrupt()
	ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	r.destination.finish(ctx)
	if err == nil {
		var reports []*report.Run
		reports, err = r.printReport(ctx)
		if failure := r.failOn.check(reports); failure != nil && status == 0 && !r.destination.firstNodeReports {
			status = statusFailed
			err = cmp.Or(err, failure)
		}
	}
	if ctx.Err() != nil {
		err = nil
	}
	if err = errors.Join(err, r.destination.close()); err != nil {
		r.complain(err)
	}
	if interrupted() {
		status = launch.StatusInterrupted
	}
	return exitStatus(status)
}

// prefixWriter puts the command's name before each line, to tell it from the job's own.
type prefixWriter struct{ io.Writer }

func (p prefixWriter) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(p.Writer, "steplens: %s", line)
	return len(line), err
}

// build reports on the runs that the job has sent to so far. Usually that is one.
func (r *jobRun) build(ctx context.Context, ended bool, filter func(*runs.Run) runs.Filter) (reports []*monitor.Run, err error) {
	// A fault in an analysis must not end the launcher, which would end the job.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("the report failed, which is a fault in steplens: %v", fault)
		}
	}()
	processes, _ := r.destination.received()
	if len(processes) == 0 || r.destination.writer == nil {
		return nil, nil
	}
	snapshot, err := r.destination.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	began := time.Now()
	_ = report.Prepare(ctx, snapshot, r.data.dialect, processes) // Without summaries a report only takes longer.
	r.summarizing = time.Since(began)
	found, err := runs.Of(ctx, snapshot, r.data.dialect, processes)
	if err != nil {
		return nil, err
	}
	for _, run := range found {
		// A run with only the launcher's readings of the GPUs gets no report.
		if run.Activity(record.Traces, record.Logs).Count == 0 && r.scraper == nil {
			continue
		}
		options := report.Options{Dialect: r.data.dialect, Objectives: r.objectives, Filter: filter(run), Now: time.Now(), Ended: ended}
		built, err := report.Build(ctx, snapshot, run, options)
		if err != nil {
			return nil, err
		}
		reports = append(reports, &monitor.Run{Run: *built, ProcessIDs: run.ProcessIDs()})
	}
	return reports, nil
}

func (r *jobRun) printReport(ctx context.Context) (reports []*report.Run, err error) {
	if !r.destination.gotSpansOrLogs.Load() && r.scraper == nil {
		r.notef("steplens: the job sent no telemetry. The hook needs PyTorch, in a Python 3.10 or later that reads PYTHONPATH (no -I, -E or -S).")
		return nil, nil
	}
	found, err := r.build(ctx, true, func(*runs.Run) runs.Filter { return runs.Filter{} })
	if err != nil || len(found) == 0 {
		return nil, err
	}
	for _, run := range found {
		reports = append(reports, &run.Run)
	}
	r.notef("")
	if err := terminal.Report(r.Err, reports, styleOf(r.Err)); err != nil {
		return reports, err
	}
	r.notef("")
	r.notef("%s", r.destination.whereKept)
	return reports, nil
}
