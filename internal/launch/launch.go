// Package launch runs a job under the Python hook, receives its telemetry, and
// says on the job's behalf what a stuck or dead process cannot.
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
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/support/private"
	"github.com/steplens/steplens/python"
)

// StatusHang is the exit status of a job that was ended for hanging. It is the one that timeout(1) gives.
const StatusHang = 124

// StatusInterrupted stands for the status of a command that died of SIGINT, which no exit status can pass on.
const StatusInterrupted = -int(syscall.SIGINT)

const (
	// openSpanPeriod is fixed by what our producers promise.
	openSpanPeriod = 10 * time.Second
	// torchrunGrace is how long torchrun lets its ranks take over SIGTERM, unless it is told otherwise.
	torchrunGrace = 30 * time.Second
	// evidenceTime bounds each wait for telemetry to be sent or saved.
	evidenceTime = 10 * time.Second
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
// left. Signals go to the job, which decides when to end. The status is set
// with an error too, to what a shell gives for a command that cannot start.
//
// A process runs one job at a time: every child that it gains meanwhile is taken for the job's.
func Run(config Config) (status int, err error) {
	// The job runs whatever fails here. Without the hook, its own OpenTelemetry SDK may still send.
	var at places
	scratch, err := NewScratch()
	defer scratch.Remove()
	if err == nil {
		at, err = unpack(scratch.Path, cmp.Or(config.Dialect, dialect.Builtin()))
	}
	if err != nil {
		config.Log.Warn("the job goes on, but without the Python hook", "error", err)
	}
	port := &port{family: newFamily()}
	defer port.close()
	if err := port.open(config); err != nil {
		config.Log.Warn("the job goes on, but without telemetry", "error", err)
	}
	at.endpoint, at.key, at.profile = port.endpoint, port.key, config.Profile

	stall := openSpanPeriod
	if config.KillOnHang > 0 {
		stall = min(stall, config.KillOnHang/2)
	}
	host, _ := os.Hostname() // Left out if unknown.
	env := parseEnviron(config.Environ)
	if config.grace == 0 {
		config.grace = graceOf(config.Command, env)
	}
	if at.endpoint != "" {
		for _, note := range env.prepare(config.Identity, host, at, stall) {
			config.Log.Info(note)
		}
	}

	reporter := &reporter{sink: config.Sink, log: config.Log}
	s := &supervisor{Config: config, spans: &port.spanRequests, signals: make(chan os.Signal, 256), watcher: newWatcher(at.states, stall, reporter)}
	// Without SIGPIPE here, a closed stderr would end the launcher, and so the job.
	for _, caught := range append([]syscall.Signal{syscall.SIGCHLD, syscall.SIGPIPE}, forwarded[:]...) {
		if !signal.Ignored(caught) {
			signal.Notify(s.signals, caught)
		}
	}
	defer signal.Stop(s.signals)
	if s.job, status, err = start(config, env.list(), port.family); err != nil {
		return status, err
	}
	defer sampleGPUs(nvml.Library, reporter, launcherResource(config.Identity, host), s.watcher.ranksByGPU)()
	if config.Scraper != nil {
		defer scrapeBeside(*config.Scraper, config, host)()
	}
	return s.supervise(min(stall/4, 500*time.Millisecond)), nil
}

// scrapeBeside puts servers' metrics in the job's run, until stop is called.
func scrapeBeside(scraper scrape.Scraper, config Config, host string) (stop func()) {
	scraper.Sink, scraper.Log, scraper.Patient = config.Sink, config.Log, true
	for _, attribute := range config.Identity.attributes(host) {
		scraper.Attributes = append(scraper.Attributes, keyvalue.Of(attribute[0], attribute[1]))
	}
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

// NewScratch makes a temporary folder for a launcher. A job's TMPDIR often names a folder that only its script will make.
func NewScratch() (*private.Scratch, error) { return private.NewScratch("/tmp", "/dev/shm") }

// unpack puts the hook in a folder, and a folder for its processes' states beside it.
func unpack(folder string, d *dialect.Dialect) (places, error) {
	at := places{hook: filepath.Join(folder, "python"), states: filepath.Join(folder, "states")}
	boot, _ := fs.Sub(python.Files, "boot") // Only a malformed name fails.
	pkg, _ := fs.Sub(python.Files, "steplens")
	err := cmp.Or(
		os.CopyFS(at.hook, boot),
		os.CopyFS(filepath.Join(at.hook, "steplens"), pkg),
		os.WriteFile(filepath.Join(at.hook, namesFile), hookNames(&d.Training), 0o600),
		os.Mkdir(at.states, 0o700),
	)
	if err != nil {
		return places{}, err
	}
	return at, nil
}

func bounded(action func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), evidenceTime)
	defer cancel()
	_ = action(ctx) // What fails to be saved is told of by whoever saves it.
}
