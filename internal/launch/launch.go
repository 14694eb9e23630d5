// Package launch runs a job under the Python hook, receives its telemetry, and
// says on the job's behalf what a stuck or dead process cannot.
//
// The job always sends to a receiver on loopback, whatever becomes of the
// telemetry afterwards, so it never waits for a server or a shared disk.
package launch

import (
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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/nvml"
	"github.com/steplens/steplens/internal/otlp"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/words"
	"github.com/steplens/steplens/python"
)

// StatusHang is the exit status of a job that was ended for hanging. It is the one that timeout(1) gives.
const StatusHang = 124

const (
	// openSpanPeriod is fixed by what our producers promise.
	openSpanPeriod = 10 * time.Second
	// torchrunGrace is how long torchrun lets its ranks take over SIGTERM.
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
	sink := &countingSink{Sink: config.Sink}
	receiver := otlp.Serve(otlp.Config{Sink: sink, HTTP: listener, Log: config.Log})
	defer bounded(receiver.Shutdown)
	places.endpoint = "http://" + listener.Addr().String()

	stall := openSpanPeriod
	if config.KillOnHang > 0 {
		stall = min(stall, config.KillOnHang/2)
	}
	if config.grace == 0 {
		config.grace = torchrunGrace
	}
	host, _ := os.Hostname() // Left out if unknown.
	env := parseEnviron(config.Environ)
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

// countingSink counts requests with spans, the only sign of progress in a job without the hook.
type countingSink struct {
	record.Sink
	spans atomic.Int64
}

func (s *countingSink) Ingest(ctx context.Context, request record.Request) (record.Outcome, error) {
	if request.Signal == record.Traces && len(request.Proto) > 0 {
		s.spans.Add(1)
	}
	return s.Sink.Ingest(ctx, request)
}

// supervisor is the state of one running job.
type supervisor struct {
	Config
	job     *job
	watcher *watcher
	signals chan os.Signal
	spans   *atomic.Int64

	spansSeen int64
	// idle is how long the whole job has made no progress.
	idle time.Duration
	// hungFor is how long ago the job was told to end for hanging, or negative.
	hungFor time.Duration
}

func (s *supervisor) supervise(period time.Duration) int {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	s.hungFor = -1
	for last := time.Now(); ; {
		select {
		case caught := <-s.signals:
			s.handle(caught.(syscall.Signal))
		case now := <-ticker.C:
			// A job that was suspended with its launcher did not hang meanwhile.
			s.tick(min(now.Sub(last), 2*time.Second))
			last = now
		case <-s.job.ended:
			s.watcher.noteStatus(s.job.pid, s.job.code)
			s.watcher.look(0)
			s.job.endLeftovers(s.grace, s.watcher, s.signals, s.Log)
			s.watcher.finish()
			switch {
			case s.hungFor >= 0:
				return StatusHang
			case s.job.code < 0:
				return 128 - s.job.code
			}
			return s.job.code
		}
	}
}

func (s *supervisor) handle(caught syscall.Signal) {
	switch caught {
	case syscall.SIGCHLD:
		s.job.reapOrphans()
	case syscall.SIGPIPE:
	default:
		s.job.forward(caught)
		if asksToEnd(caught) {
			s.watcher.stopping(stopSignal)
		}
	}
}

func (s *supervisor) tick(elapsed time.Duration) {
	sight := s.watcher.look(elapsed)
	if spans := s.spans.Load(); !sight.hooked {
		sight.progressed, sight.underWay, s.spansSeen = spans != s.spansSeen, spans > 0 && !s.watcher.sawAny, spans
	}
	if s.idle += elapsed; sight.progressed || !sight.underWay {
		s.idle = 0
	}
	switch {
	case s.hungFor >= 0:
		// A little after torchrun would have killed its ranks itself.
		if s.hungFor += elapsed; s.hungFor > s.grace+s.grace/6 {
			s.job.signalAll(syscall.SIGKILL, s.watcher)
		}
	case s.KillOnHang > 0 && s.idle >= s.KillOnHang && (!sight.untold || s.idle >= s.KillOnHang+evidenceTime):
		s.watcher.stopping(stopHang)
		bounded(s.Save)
		s.Log.Info(fmt.Sprintf("no progress for %s: ending the job, as --kill-on-hang asks", words.Seconds(s.idle.Seconds())))
		s.hungFor = 0
		s.job.terminate()
	}
}
