// Package tracefile reads telemetry from files and folders into a record.Sink.
//
// A file goes through three stages, each chosen by content: compression is
// removed (decompress.go); the rest is cut into documents, by length prefixes
// (binary.go) or by lines (text.go); and each document is recognised and
// turned into OTLP protobuf (document.go). Memory follows the largest
// document, not the file. Each member of an archive goes the same way (archive.go).
package tracefile

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/steplens/steplens/internal/support/unknown"

	"github.com/steplens/steplens/internal/record"
)

// maxDocumentBytes bounds one line, frame or JSON document. Documents of 80 MB
// occur; one of this size still leaves the process under a gibibyte.
const maxDocumentBytes = 256 << 20

var (
	// ErrCutOff marks a warning about a record that its writer did not finish.
	ErrCutOff = errors.New("cut off, as when a job is killed")
	// ErrNoTelemetry is for a named file, or all the folders, that hold none.
	ErrNoTelemetry = errors.New("no telemetry found; steplens reads OTLP as JSON or protobuf, the Collector's file exporter, " +
		"Jaeger and Tempo JSON, the Python SDK's console output, Prometheus metrics, " +
		"and PyTorch's profiler traces and flight-recorder dumps, each plain, gzip or zstd, or in tar or zip archives")

	errDocumentTooLarge = fmt.Errorf("one document is over %d MiB; write it as several, one to a line", maxDocumentBytes>>20)
)

// Error is damage at one place in a file. Places count decompressed content.
type Error struct {
	Path   string
	Line   int   // from 1, or 0 in a file that is not text
	Offset int64 // in bytes, where Line is 0; or unknown.Int for the file as a whole
	Err    error
}

func (e *Error) Error() string {
	if e.Line > 0 {
		return fmt.Sprintf("%s: line %d: %v", e.Path, e.Line, e.Err)
	}
	if e.Offset == unknown.Int {
		return fmt.Sprintf("%s: %v", e.Path, e.Err)
	}
	return fmt.Sprintf("%s: byte %d: %v", e.Path, e.Offset, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Options adjusts reading. Any function may be nil; all are called from the
// goroutine that reads.
type Options struct {
	// Warn is told of what was passed over, such as a cut-off end.
	Warn func(error)
	// Skipped is told of each file in a folder that is not read.
	Skipped func(path, why string)
	// Progress is called often, with bytes as they are on disk. A pipe adds
	// nothing to the total, so done may exceed it.
	Progress func(doneBytes, totalBytes int64)
	// Ignore picks files and folders within a folder to leave out without a word.
	Ignore func(path string) bool
	// Failed, if it is set, is told of each path that is missing, is damaged, or was named and holds no telemetry. Read then
	// goes on with the next file instead of failing.
	Failed func(error)
	// OneRun returns a process of the run that holds all telemetry read so far, and false unless there is exactly one such
	// run. Dumps name no run, so they join that one.
	OneRun func() (record.ProcessID, bool)
	// KeepGoing turns damage into a warning.
	KeepGoing bool
}

func (o Options) withDefaults() Options {
	if o.Warn == nil {
		o.Warn = func(error) {}
	}
	if o.Skipped == nil {
		o.Skipped = func(string, string) {}
	}
	if o.Progress == nil {
		o.Progress = func(int64, int64) {}
	}
	return o
}

// Summary totals what was read.
type Summary struct {
	Files    int // that held telemetry
	Skipped  int
	Failed   int                                 // that Options.Failed was told of
	Outcomes [len(record.Signals)]record.Outcome // by signal
}

// readJob is one pass over a list of files.
type readJob struct {
	ctx                   context.Context
	sink                  record.Sink
	opts                  Options
	summary               Summary
	doneBytes, totalBytes int64
	dumps                 dumps
	// servers has the folder of the first file of scrapes that had each name.
	servers map[string]string
}

// Read feeds sink all the telemetry in paths, which are files, folders, pipes
// or "-" for standard input. It stops at the first damage, with an *Error,
// unless opts say otherwise. What came before an error has been ingested, but for dumps.
func Read(ctx context.Context, paths []string, sink record.Sink, opts Options) (Summary, error) {
	j := &readJob{ctx: ctx, sink: sink, opts: opts.withDefaults()}
	defer j.dumps.parsing.Wait()
	entries, missing := list(paths, opts.Ignore)
	if missing != nil && opts.Failed == nil {
		return j.summary, errors.Join(missing...)
	}
	for _, err := range missing {
		_ = j.fail(err) // It returns nil, since opts.Failed is set.
	}
	for _, e := range entries {
		j.totalBytes += e.size()
	}
	for _, e := range entries {
		why, err := j.read(newFile(e.path), e)
		switch {
		case err != nil:
			err = j.goOnAfter(err)
		case errors.Is(why, ErrNoTelemetry) && mayBeDamagedDump(e):
			j.dumps.suspects = append(j.dumps.suspects, suspectFile{e, why})
		case why != nil:
			err = j.passOver(e, why)
		}
		if err != nil {
			return j.summary, err
		}
	}
	if err := j.ingestDumps(); err != nil {
		return j.summary, err
	}
	if j.summary.Files+j.summary.Failed == 0 && len(paths) > 0 {
		return j.summary, fmt.Errorf("%s: %w", paths[0], ErrNoTelemetry)
	}
	return j.summary, nil
}

// passOver takes a file that holds no telemetry, which is a fault if the user named it.
func (j *readJob) passOver(e entry, why error) error {
	if !e.named {
		j.skip(e.path, why)
		return nil
	}
	if e.isRegular() && e.size() == 0 && errors.Is(why, ErrNoTelemetry) {
		why = fmt.Errorf("the file is empty: %w", why)
	}
	return j.fail(newFile(e.path).locate(why))
}

// fail returns the fault of one file, or nil if the others are still to be read.
func (j *readJob) fail(err error) error {
	if j.opts.Failed == nil {
		return err
	}
	j.summary.Failed++
	j.opts.Failed(err)
	return nil
}

// goOnAfter is fail for damage. Any other error, such as the store's, ends the job.
func (j *readJob) goOnAfter(err error) error {
	if _, damaged := errors.AsType[*Error](err); damaged {
		return j.fail(err)
	}
	return err
}

func (j *readJob) skip(path string, why error) {
	j.summary.Skipped++
	reason := why.Error()
	if damage, ok := errors.AsType[*Error](why); ok {
		reason = fmt.Sprintf("no readable telemetry (%s)", strings.TrimPrefix(damage.Error(), path+": "))
	} else if errors.Is(why, ErrNoTelemetry) {
		reason = "not telemetry"
	}
	j.opts.Skipped(path, reason)
}
