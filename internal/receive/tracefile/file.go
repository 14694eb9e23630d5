package tracefile

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxWarnings for one file, so that one damaged throughout does not flood the log.
const maxWarnings = 100

// file is what is remembered of a file between reads.
type file struct {
	path    string
	growing bool     // an unfinished end is waited for
	saved   position // all before it has been ingested
	*reported
	// scrapes is nil unless it holds Prometheus metrics.
	scrapes *scrapeFile
}

// reported has the warnings and skipped members that were reported for a file, so that each is reported once.
type reported struct{ warned, skipped map[string]bool }

func newFile(path string) *file {
	return &file{path: path, reported: &reported{warned: map[string]bool{}, skipped: map[string]bool{}}}
}

// position is a place in a file's content, with all that is needed to go on from it.
type position struct {
	layout layout
	offset int64 // in the decompressed, decoded content
	found  bool  // whether telemetry has been seen
	// readAgain says that the text ended before it was clear whether a profiler trace starts there. A trace is read only
	// from its start.
	readAgain bool
	textState
}

func (p position) clone() position {
	p.open = maps.Clone(p.open)
	p.indentingWriters = maps.Clone(p.indentingWriters)
	p.recent = slices.Clone(p.recent)
	for key, doc := range p.open {
		copied := *doc // its text is only appended to, and can be shared
		copied.nesting = slices.Clone(doc.nesting)
		p.open[key] = &copied
	}
	return p
}

func (f *file) name() string {
	if f.path == stdinPath {
		return "standard input"
	}
	return f.path
}

// unpackedPath is the path that the file would have if each archive around it were a folder.
func unpackedPath(path string) string { return strings.ReplaceAll(path, ": ", "/") }

// locate adds the file's name to an error that lacks it.
func (f *file) locate(err error) error {
	if _, located := errors.AsType[*Error](err); located {
		return err
	}
	return fmt.Errorf("%s: %w", f.name(), err)
}

// reader reads one file once, from its saved position.
type reader struct {
	*readJob
	*file
	position
	batch     batch
	tentative bool // reading a last line that may be unfinished
	cutOff    bool // whether a cut has been warned of
}

// read reads what is new in f. If f holds no telemetry, why says so.
func (j *readJob) read(f *file, e entry) (why, err error) {
	if err := j.ctx.Err(); err != nil {
		return nil, err
	}
	end := j.doneBytes + e.size() - f.skippable()
	defer func() {
		j.doneBytes = max(j.doneBytes, end)
		j.opts.Progress(j.doneBytes, j.totalBytes)
	}()
	if e.err != nil {
		return e.err, nil
	}
	src := os.Stdin
	if e.path != stdinPath {
		src, why = os.Open(e.path)
		if why != nil {
			return withoutPath(why), nil
		}
		defer src.Close()
	}
	disk := &meter{job: j, src: src}
	in := input{Reader: disk, size: unknown.Int, disk: disk}
	if e.isRegular() {
		in.base = filepath.Base(e.path)
		in.size = e.size()
		in.modified = e.info.ModTime()
		in.regular = src
	} else {
		pipe := newInterruptible(j.ctx, src)
		defer pipe.Close()
		disk.src = pipe
	}
	return j.readInput(f, in)
}

// readInput reads a file that is open, or a member of an archive.
func (j *readJob) readInput(f *file, in input) (why, err error) {
	r := &reader{readJob: j, file: f, position: f.saved.clone()}
	content := unpack(in)
	if content.layout != r.layout || r.readAgain {
		r.position = position{layout: content.layout}
	}
	switch {
	case content.refusal != nil:
		return content.refusal, nil
	case content.layout.kind == tarKind, content.layout.kind == zipKind:
		return r.readArchive(content, in)
	}
	err = r.read(content, in)
	if _, damaged := errors.AsType[*Error](err); damaged {
		err = cmp.Or(r.flush(), err)
	}
	if r.found {
		j.summary.Files++
	}
	switch {
	case err != nil, r.found:
		return nil, err
	case r.deferredDamage != nil:
		return r.deferredDamage, nil
	}
	return ErrNoTelemetry, nil
}

// skippable is how much of the file on disk need not be read again.
func (f *file) skippable() int64 {
	if !f.saved.layout.direct || f.saved.readAgain {
		return 0
	}
	return f.saved.offset
}

func (r *reader) read(content *content, in input) error {
	if err := r.resume(content, in); err != nil {
		return r.unreadable(err)
	}
	var err error
	switch content.layout.kind {
	case textKind:
		err = r.readProfilesAndText(content.Reader, in.base)
	case framesKind:
		err = r.readFrames(content.Reader, in.disk)
	case protobufKind:
		err = r.readMessage(content.Reader)
	case dumpKind:
		return r.readDump(content, in)
	case scrapesKind:
		err = r.readScrapes(content.Reader, in)
	case unknownKind:
		if content.err != nil {
			err = r.unreadable(content.err)
		}
	}
	if err == nil && content.wasCut() && !r.cutOff && !r.growing {
		r.found = r.found || r.offset == 0 && content.layout.kind == textKind // nothing shows that it is not telemetry
		if r.found {
			r.warn(r.here(fmt.Errorf("the compressed data is %w; what it held is read", ErrCutOff)))
		}
	}
	return err
}

// resume moves content on to the reader's offset.
func (r *reader) resume(content *content, in input) error {
	if r.offset == 0 {
		return nil
	}
	if !content.layout.direct {
		_, err := io.CopyN(io.Discard, content, r.offset)
		return err
	}
	content.Reader = bufio.NewReaderSize(in, bufferBytes)
	_, err := in.regular.Seek(r.offset, io.SeekStart)
	return err
}

// unreadable handles a failure of the disk or of decompression, which ends the file.
func (r *reader) unreadable(err error) error {
	if r.ctx.Err() != nil {
		return r.ctx.Err()
	}
	if err := r.save(); err != nil {
		return err
	}
	place := r.here(withoutPath(err))
	if r.layout.kind == textKind || r.layout.kind == scrapesKind {
		place.Line = r.line + 1
	}
	return r.damage(place)
}

// save ingests what is batched, and remembers the position.
func (r *reader) save() error {
	err := r.flush()
	if err == nil && r.growing {
		r.saved = r.clone()
	}
	return err
}

// here makes an Error at the current line or, in a binary file, the current record.
func (r *reader) here(err error) *Error { return r.at(r.line, err) }

func (r *reader) at(line int, err error) *Error {
	return &Error{Path: r.name(), Line: line, Offset: r.offset, Err: err}
}

// wholeFileError makes an Error about the file as a whole.
func (r *reader) wholeFileError(err error) *Error {
	return &Error{Path: r.name(), Offset: unknown.Int, Err: err}
}

// damage returns err, or nil if reading should go on.
func (r *reader) damage(err *Error) error {
	switch {
	case r.tentative:
	case !r.found && r.startsWithOtherText:
		// So far this may be a script or a note that only mentions telemetry.
		if r.deferredDamage == nil {
			r.deferredDamage = err
		}
	case r.opts.KeepGoing:
		r.found = true
		r.warn(err)
	default:
		return err
	}
	return nil
}

// warn passes each warning on once, however often its place is read.
func (r *reader) warn(err *Error) {
	r.cutOff = r.cutOff || errors.Is(err, ErrCutOff)
	if r.tentative || r.warned[err.Error()] || len(r.warned) >= maxWarnings {
		return
	}
	r.warned[err.Error()] = true
	r.opts.Warn(err)
	if len(r.warned) == maxWarnings {
		r.opts.Warn(fmt.Errorf("%s: no more warnings are given for this file", r.name()))
	}
}

// ingest sends a request that came from the given line, in parts if it is large.
func (r *reader) ingest(request record.Request, line int) error {
	for part := range split(request.Proto, record.MaxRequestBytes) {
		if len(part) == 0 {
			continue
		}
		var outcome record.Outcome
		err := r.ctx.Err()
		if len(part) > record.MaxRequestBytes {
			err = record.ErrTooLarge
		} else if err == nil {
			outcome, err = r.sink.Ingest(r.ctx, record.Request{Signal: request.Signal, Proto: part})
		}
		total := &r.summary.Outcomes[request.Signal]
		total.Added += outcome.Added
		total.Rejected += outcome.Rejected
		if total.Reason == "" {
			total.Reason = outcome.Reason
		}
		switch {
		case errors.Is(err, record.ErrMalformed), errors.Is(err, record.ErrTooDeep), errors.Is(err, record.ErrTooLarge):
			err = r.damage(r.at(line, err))
		case err != nil:
			err = r.locate(err)
		case outcome.Rejected > 0:
			err = r.damage(r.at(line, fmt.Errorf("%d of its records cannot be used: %s", outcome.Rejected, outcome.Reason)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
