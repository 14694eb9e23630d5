// Package launch runs a job under the Python hook, receives its telemetry, and
// says on the job's behalf what a stuck or dead process cannot.
//
// The job always sends to a receiver on loopback, whatever becomes of the
// telemetry afterwards, so it never waits for a server or a shared disk.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/nvml"
	"github.com/steplens/steplens/internal/otlp"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/python"
)

// StatusHang is the exit status of a job that was ended for hanging. It is the one that timeout(1) gives.
const StatusHang = 124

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

	RunID string
	Sink  record.Sink
	// Save returns once what the Sink has taken is safe.
	Save func(context.Context) error
	// KillOnHang, unless zero, is how long the job may make no progress.
	KillOnHang time.Duration
	Log        *slog.Logger

	// grace replaces torchrunGrace in tests.
	grace time.Duration
}

// Run runs the job, and returns its exit status once none of its processes is
// left. Signals go to the job, which decides when to end. The status is set
// with an error too, to what a shell gives for a command that cannot start.
//
// A process runs one job at a time: every child that it gains meanwhile is taken for the job's.
func Run(config Config) (status int, err error) {
	folder, err := os.MkdirTemp("", "steplens-run-")
	if err != nil {
		return 1, fmt.Errorf("%w; set TMPDIR to a folder that can be written", err)
	}
	defer os.RemoveAll(folder)
	if folder, err = filepath.Abs(folder); err != nil {
		return 1, err
	}
	places := places{hook: filepath.Join(folder, "python"), states: filepath.Join(folder, "states")}
	if err := errors.Join(unpackHook(places.hook), os.Mkdir(places.states, 0o700)); err != nil {
		return 1, fmt.Errorf("unpack the Python hook: %w", err)
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 1, err
	}
	sink := &jobSink{Sink: config.Sink}
	receiver := otlp.Serve(otlp.Config{Sink: sink, HTTP: listener, Log: config.Log})
	defer bounded(receiver.Shutdown)
	places.endpoint = "http://" + listener.Addr().String()

	stall := openSpanPeriod
	if config.KillOnHang > 0 {
		stall = min(stall, config.KillOnHang/2)
	}
	host, _ := os.Hostname() // Left out if unknown.
	env := parseEnviron(config.Environ)
	if config.grace == 0 {
		config.grace = graceOf(config.Command, env)
	}
	for _, note := range env.prepare(config.RunID, host, places, stall) {
		config.Log.Info(note)
	}

	reporter := &reporter{sink: config.Sink, log: config.Log}
	s := &supervisor{Config: config, spans: &sink.spans, signals: make(chan os.Signal, 256), watcher: newWatcher(places.states, stall, reporter)}
	// Without SIGPIPE here, a closed stderr would end the launcher, and so the job.
	for _, caught := range append([]syscall.Signal{syscall.SIGCHLD, syscall.SIGPIPE}, forwarded[:]...) {
		if !signal.Ignored(caught) {
			signal.Notify(s.signals, caught)
		}
	}
	defer signal.Stop(s.signals)
	if s.job, status, err = start(config, env.list()); err != nil {
		return status, err
	}
	defer sampleGPUs(nvml.Library, reporter, launcherResource(config.RunID, host), s.watcher.ranksByGPU)()
	return s.supervise(min(stall/4, 500*time.Millisecond)), nil
}

// graceOf returns how long the job may take to end. One that saves on SIGTERM has told torchrun to wait longer.
func graceOf(command []string, env environment) time.Duration {
	given := cmp.Or(option(command, "shutdown-timeout"), env.first("PET_SHUTDOWN_TIMEOUT", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"))
	seconds, _ := strconv.ParseUint(given, 10, 31) // Zero if it is no number, which torchrun itself refuses.
	return max(torchrunGrace, time.Duration(seconds)*time.Second)
}

func unpackHook(dir string) error {
	boot, err := fs.Sub(python.Files, "boot")
	if err != nil {
		return err
	}
	pkg, err := fs.Sub(python.Files, "steplens")
	if err != nil {
		return err
	}
	return errors.Join(os.CopyFS(dir, boot), os.CopyFS(filepath.Join(dir, "steplens"), pkg))
}

func bounded(action func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), evidenceTime)
	defer cancel()
	_ = action(ctx) // What fails to be saved is told of by whoever saves it.
}

// jobSink takes what the job sends. It counts requests with spans, the only sign of progress in a job without the hook.
type jobSink struct {
	record.Sink
	spans atomic.Int64
}

func (s *jobSink) Ingest(ctx context.Context, request record.Request) (record.Outcome, error) {
	if request.Signal == record.Traces && len(request.Proto) > 0 {
		s.spans.Add(1)
	}
	return s.Sink.Ingest(ctx, maskExceptions(request))
}
