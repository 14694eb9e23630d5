// Package telemetry sets up the OpenTelemetry SDK for one process of a
// training, RL or serving job.
//
//	tel, err := telemetry.Setup(ctx)
//	if err != nil {
//		log.Print(err) // tel is usable, and does nothing
//	}
//	defer tel.Shutdown(ctx)
//
// Setup reads its options, then variables that begin with STEPLENS_ or
// NEMO_LENS_, and the standard OTEL_* ones. Telemetry is off until one of them
// switches it on, as STEPLENS_ENABLED=1 does.
//
// Exporting never blocks the program. When the collector is slow or gone, spans
// wait in a bounded queue and are then dropped and counted. Failures go to the
// OpenTelemetry error handler, which by default logs them.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/contrib/bridges/otelslog"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/log"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

var (
	// ErrAlreadySetUp means that an earlier [Setup] has not been shut down.
	ErrAlreadySetUp = errors.New("telemetry is already set up: call Setup once in a process")

	// ErrForeignProvider means that something else has installed a global
	// provider, which [Setup] will not replace.
	ErrForeignProvider = errors.New("another global OpenTelemetry provider is installed")
)

// Telemetry is the telemetry of this process. It is safe for concurrent use.
// The zero Telemetry exports nothing.
type Telemetry struct {
	run      instrument.Run
	process  Process
	pipeline *pipeline // nil if this process does not export
	bridged  bool      // LogHandler is on

	shutdown    sync.Once
	shutdownErr error
}

// Drops counts what will never reach the collector, because a queue was full,
// an export failed or was refused, or Shutdown ran out of time.
type Drops struct {
	Spans, Logs uint64
}

// current is the Telemetry that owns the globals.
var current struct {
	sync.Mutex
	owner *Telemetry
}

// Setup configures telemetry, installs the global providers and switches on the
// span groups. It does not wait for the collector. A process that the export
// strategy leaves out builds no SDK. While telemetry is off, Setup changes
// nothing at all. OTEL_SDK_DISABLED=true wins over every option, but context
// still passes through the process.
//
// A bad setting is an error that lists the good values. With an error comes a
// Telemetry that does nothing, so that the job can go on without.
func Setup(ctx context.Context, opts ...Option) (*Telemetry, error) {
	t, err := setup(ctx, opts)
	if err != nil {
		return &Telemetry{}, fmt.Errorf("set up telemetry: %w", err)
	}
	return t, nil
}

func setup(ctx context.Context, opts []Option) (_ *Telemetry, err error) {
	c, err := loadConfig(opts)
	if err != nil {
		return nil, err
	}
	t := &Telemetry{run: c.chooseRun(), process: c.process()}
	if !c.enabled {
		if c.propagator != nil {
			installPropagator(c.propagator)
		}
		return t, nil
	}
	exports := c.service || c.strategies[normalize(c.strategy.value)](t.process)

	current.Lock()
	defer current.Unlock()
	if current.owner != nil {
		return nil, ErrAlreadySetUp
	}
	// All ranks check all of this, so that they agree on whether it is an error.
	if err := checkGlobals(c); err != nil {
		return nil, err
	}
	before := strings.Join(steplens.EnabledGroups(), ",")
	if err := steplens.SetGroups(c.groups.value); err != nil {
		return nil, fmt.Errorf("%s: %w", c.groups.source, err)
	}
	if !exports || !c.wantsTraces() && !hasForeignTracer() {
		_ = steplens.SetGroups("") // cannot fail
	}
	if exports {
		t.pipeline, err = newPipeline(ctx, c, c.resource(ctx, t.run))
		if err != nil {
			_ = steplens.SetGroups(before) // they are all known
			return nil, err
		}
		t.bridged = c.logs && t.pipeline.loggers != nil
		t.installGlobals()
	}
	installPropagator(c.propagator)
	instrument.SetRun(t.run)
	current.owner = t
	return t, nil
}

// Exporting reports whether telemetry is on and the strategy chose this process.
func (t *Telemetry) Exporting() bool { return t.pipeline != nil }

// RunID returns the id of the run, by which "steplens report" knows it. It is
// empty for a service that was given none.
func (t *Telemetry) RunID() string { return t.run.ID }

// Rank returns this process's rank and the number of ranks, as given or found.
func (t *Telemetry) Rank() (rank, worldSize int) { return t.process.Rank, max(t.process.WorldSize, 1) }

// Dropped returns how much has been lost so far. The metric
// steplens.telemetry.dropped has the same counts.
func (t *Telemetry) Dropped() Drops {
	if t.pipeline == nil {
		return Drops{}
	}
	return t.pipeline.dropped()
}

// LogHandler returns a handler that exports records of at least that level, or
// of [slog.LevelInfo] if it is nil. Each record gets the span of its context,
// and its attributes are redacted. While logs are off the handler discards all.
// Join it to the program's own with [slog.NewMultiHandler].
func (t *Telemetry) LogHandler(level slog.Leveler) slog.Handler {
	if !t.bridged {
		return slog.DiscardHandler
	}
	if level == nil {
		level = slog.LevelInfo
	}
	return levelHandler{otelslog.NewHandler(instrument.Scope, otelslog.WithLoggerProvider(t.pipeline.loggers)), level}
}

// RecordExit says that the process is about to exit with that code, because of
// err, which may be nil. Reports then tell a crash from a hang. Call it before
// [Telemetry.Shutdown].
func (t *Telemetry) RecordExit(code int, err error) {
	attrs := []attribute.KeyValue{attribute.Int("process.exit.code", code)}
	if err != nil {
		attrs = append(attrs, instrument.ErrorFailure(err).Attributes()...)
	}
	t.emitExit(code != 0, attrs)
}

func (t *Telemetry) emitExit(failed bool, attrs []attribute.KeyValue) {
	if t.pipeline == nil || t.pipeline.loggers == nil {
		return
	}
	severity := log.SeverityInfo
	if failed {
		severity = log.SeverityFatal
	}
	record := newEvent("steplens.process.exit", severity, time.Now())
	record.AddAttributes(attrs...)
	t.pipeline.loggers.Logger(instrument.Scope).Emit(context.Background(), record)
}

// Flush exports what has ended or been recorded so far, and leaves open spans
// open. It waits 5 s at most, or until ctx ends. A ctx that has already ended
// is ignored.
func (t *Telemetry) Flush(ctx context.Context) error {
	current.Lock()
	live := current.owner == t
	current.Unlock()
	if !live || t.pipeline == nil {
		return nil
	}
	return t.pipeline.flush(ctx)
}

// Shutdown ends the spans that are still open, marked nemo.span.truncated,
// exports what is left and stops. It waits as long as [Telemetry.Flush] does.
// Later calls return the result of the first, and [Setup] may be called anew.
//
// Called by defer while the program panics, it reports the panic as the
// process's exit, and then lets it go on.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	if t.pipeline != nil {
		if recovered := recover(); recovered != nil {
			defer panic(recovered)
			t.emitExit(true, instrument.PanicFailure(recovered).Attributes())
		}
	}
	t.shutdown.Do(func() {
		current.Lock()
		if current.owner == t {
			t.removeGlobals()
			instrument.SetRun(instrument.Run{})
			current.owner = nil
		}
		current.Unlock()
		if t.pipeline != nil {
			t.shutdownErr = t.pipeline.shutdown(ctx)
		}
	})
	return t.shutdownErr
}
