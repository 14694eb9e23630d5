// Package launch runs a job under the Python hook, receives its telemetry, and
// reports for the processes that are stuck or dead and cannot report themselves.
//
// The job always sends to a receiver on loopback, whatever becomes of the
// telemetry afterwards, so it never waits for a server or a shared disk.
package launch

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/launch/nvml"
	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/private"
	"github.com/steplens/steplens/python"
)

// StatusHang is the exit status of a job that was ended for hanging. It is the one that timeout(1) gives.
const StatusHang = 124

// StatusInterrupted stands for the status of a command that died of SIGINT, which no exit status can pass on.
const StatusInterrupted = -int(syscall.SIGINT)

const (
	// openSpanPeriod is how long a span is open before it is reported. The hook and the Go library promise this value.
	openSpanPeriod = 10 * time.Second
	// torchrunGrace is how long torchrun by default gives its ranks to end after SIGTERM.
	torchrunGrace = 30 * time.Second
	// sendTimeout bounds each wait for telemetry to be sent or saved.
	sendTimeout = 10 * time.Second
)

// Config describes a job.
type Config struct {
	Command        []string
	Environ        []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	Identity Identity
	// Dialect tells the hook what the job's own spans are. If it is nil, the built-in one does.
	Dialect *dialect.Dialect
	Sink    record.Sink
	// Save returns once what the Sink has taken is safe.
	Save func(context.Context) error
	// KillOnHang, unless zero, is how long the job may make no progress.
	KillOnHang time.Duration
	// Profile has the hook record a few steps' kernels.
	Profile bool
	// Scraper, unless nil, has the servers whose metrics belong to the job.
	Scraper *scrape.Scraper
	Log     *slog.Logger

	// grace replaces torchrunGrace in tests.
	grace time.Duration
}

// Run runs the job, and returns its exit status once none of its processes is
// left. Signals go to the job, which decides when to end. If the command
// cannot start, it returns an error and the status that a shell would give.
//
// A process runs one job at a time: every child that it gains meanwhile is taken for the job's.
func Run(config Config) (status int, err error) {
	// The job runs whatever fails here. Without the hook, its own OpenTelemetry SDK may still send.
	var setup jobSetup
	scratch, err := NewScratch()
	defer scratch.Remove()
	if err == nil {
		setup, err = unpack(scratch.Path, cmp.Or(config.Dialect, dialect.Builtin()))
	}
	if err != nil {
		config.Log.Warn("the job goes on, but without the Python hook", "error", err)
	}
	port := &port{tree: newProcessTree()}
	defer port.close()
	if err := port.open(config); err != nil {
		config.Log.Warn("the job goes on, but without telemetry", "error", err)
	}
	setup.endpoint, setup.key = port.endpoint, port.key
	setup.profile = config.Profile

	stall := openSpanPeriod
	if config.KillOnHang > 0 {
		stall = min(stall, config.KillOnHang/2)
	}
	host, _ := os.Hostname() // Left out if unknown.
	env := parseEnviron(config.Environ)
	if config.grace == 0 {
		config.grace = graceOf(config.Command, env)
	}
	if setup.endpoint != "" {
		for _, note := range env.prepare(config.Identity, host, setup, stall) {
			config.Log.Info(note)
		}
	}

	reporter := &reporter{sink: config.Sink, log: config.Log}
	s := &supervisor{
		Config: config, spanRequests: &port.spanRequests,
		signals: make(chan os.Signal, 256), watcher: newWatcher(setup.states, stall, reporter),
	}
	// Without SIGPIPE here, a closed stderr would end the launcher, and so the job.
	for _, caught := range append([]syscall.Signal{syscall.SIGCHLD, syscall.SIGPIPE}, forwarded[:]...) {
		if !signal.Ignored(caught) {
			signal.Notify(s.signals, caught)
		}
	}
	defer signal.Stop(s.signals)
	s.job, status, err = startJob(config, env.list(), port.tree)
	if err != nil {
		return status, err
	}
	stopSampling := sampleGPUs(nvml.Library, reporter, launcherResource(config.Identity, host), s.watcher.ranksByGPU)
	defer stopSampling()
	if config.Scraper != nil {
		stopScraping := startScraping(*config.Scraper, config, host)
		defer stopScraping()
	}
	return s.supervise(min(stall/4, 500*time.Millisecond)), nil
}

// startScraping puts servers' metrics in the job's run, until stop is called.
func startScraping(scraper scrape.Scraper, config Config, host string) (stop func()) {
	scraper.Sink = config.Sink
	scraper.Log = config.Log
	scraper.Patient = true
	scraper.Attributes = append(scraper.Attributes, config.Identity.keyValues(host)...)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { scraper.Run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// graceOf returns how long the job may take to end. One that saves on SIGTERM has told torchrun to wait longer.
func graceOf(command []string, env environment) time.Duration {
	given := cmp.Or(option(command, "shutdown-timeout"), env.first("PET_SHUTDOWN_TIMEOUT", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"))
	seconds, _ := strconv.ParseUint(given, 10, 31) // Zero if it is no number, which torchrun itself refuses.
	return max(torchrunGrace, time.Duration(seconds)*time.Second)
}

// NewScratch makes a temporary folder for a launcher. It falls back to other places than TMPDIR,
// which often names a folder that the job's script has yet to make.
func NewScratch() (*private.Scratch, error) { return private.NewScratch("/tmp", "/dev/shm") }

// unpack puts the hook in a folder, and a folder for its processes' states beside it.
func unpack(folder string, d *dialect.Dialect) (jobSetup, error) {
	setup := jobSetup{hook: filepath.Join(folder, "python"), states: filepath.Join(folder, "states")}
	boot, _ := fs.Sub(python.Files, "boot") // Only a malformed name fails.
	pkg, _ := fs.Sub(python.Files, "steplens")
	err := cmp.Or(
		os.CopyFS(setup.hook, boot),
		os.CopyFS(filepath.Join(setup.hook, "steplens"), pkg),
		os.WriteFile(filepath.Join(setup.hook, namesFile), hookNames(&d.Training), 0o600),
		os.Mkdir(setup.states, 0o700),
	)
	if err != nil {
		return jobSetup{}, err
	}
	return setup, nil
}

func withSendTimeout(action func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
	defer cancel()
	_ = action(ctx) // The owner of the telemetry warns of any that is lost.
}
