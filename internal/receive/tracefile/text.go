package tracefile

// Text is read as JSON objects among other lines. That covers JSON lines, indented documents, arrays of documents and
// training logs alike. A line's prefix, such as "[rank3]:", names its writer. An object that does not end on its line stays
// open and takes that writer's further lines (opendocument.go), so ranks can alternate.
//
// Broken JSON is damage only if it has a mark of telemetry (document.go), since logs are full of braces. A file that starts
// with a bare OTLP or Jaeger document is not a log, and there any other text is damage too.

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/steplens/steplens/internal/record/otlpjson"
)

// saveBytes is how often a follower saves its position, and so the most that it reads again after the store was unavailable.
const saveBytes = 8 << 20

var (
	errNotJSON  = errors.New("this is not JSON, as the lines before it are")
	errHeadless = errors.New("this is part of a record whose start is missing")
)

// textState is the part of a position that only text has.
type textState struct {
	line                int                      // the number of lines read
	open                map[string]*openDocument // by writer
	openBytes           int
	recent              []string        // writers of the latest documents to be opened
	indentingWriters    map[string]bool // writers of indented telemetry
	startsWithOtherText bool            // text that is not telemetry came before any that is
	strict              bool            // the file is all telemetry
	lastOtherLine       int             // the latest line that was not telemetry
	deferredDamage      *Error          // damage that counts only if telemetry follows
}

func (r *reader) readText(in *bufio.Reader) error {
	for savedAt := r.offset; ; {
		text, size, readErr := readLine(in)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return r.unreadable(readErr)
		}
		last := readErr != nil
		if r.growing && (last || r.offset-savedAt > saveBytes) {
			if err := r.save(); err != nil {
				return err
			}
			// A line without its newline may be whole or not. Take what it has,
			// and come back to it.
			savedAt, r.tentative = r.offset, last
		}
		if size > 0 {
			r.line++
			r.offset += size
			if err := r.textLine(text, size); err != nil {
				return err
			}
		}
		if last {
			if !r.growing {
				if err := r.abandonAll(); err != nil {
					return err
				}
			}
			return r.flush()
		}
	}
}

func (r *reader) textLine(text []byte, size int64) error {
	if size > maxDocumentBytes {
		if r.strict || isMarked(text) {
			return r.damage(r.here(errDocumentTooLarge))
		}
		return nil
	}
	text = bytes.TrimRight(withoutTerminalCodes(text), blank)
	if len(text) == 0 {
		return nil
	}
	if !isOTLP(text) && hasProfileEvents(text) {
		if err := r.damage(r.here(errProfileInText)); err != nil {
			return err
		}
	}
	if doc, body := r.continued(text); doc != nil {
		rest, err := r.extend(doc, body)
		if err != nil || isPunctuation(rest) {
			return err
		}
		return r.scan(rest, doc.writer, 0)
	}
	start := bytes.IndexByte(text, '{')
	if start < 0 {
		return r.otherLine(text)
	}
	return r.scan(text, writerOf(text[:start]), start)
}

// scan reads the objects that start in a line, at or after from.
func (r *reader) scan(text []byte, writer string, from int) error {
	var sawTelemetry, sawJSON bool
	isWhole := true // whether all objects so far were valid
	for {
		i := bytes.IndexByte(text[from:], '{')
		if i < 0 {
			break
		}
		from += i
		doc := &openDocument{writer: writer, text: text[from:], first: r.line, last: r.line}
		if isOTLP(doc.text) { // the common case, in one pass
			if requests, err := otlpjson.ToProto(doc.text); err == nil {
				if err := r.noteTelemetry(doc, true); err != nil {
					return err
				}
				return r.ingestAll(requests, r.line)
			}
		}
		size, fault := otlpjson.ValueLen(doc.text)
		switch {
		case fault == nil:
			doc.text = doc.text[:size]
			isTelemetry, err := r.document(doc)
			if err != nil {
				return err
			}
			sawTelemetry, sawJSON = sawTelemetry || isTelemetry, true
			from += size
		case errors.Is(fault, io.ErrUnexpectedEOF):
			return r.begin(doc)
		case isMarked(doc.text[:offsetOf(fault)]):
			doc.fault = fault
			return r.begin(doc)
		default:
			// The fault may lie just inside the next object.
			skipped := doc.text[:offsetOf(fault)]
			if i := bytes.LastIndexByte(skipped, '{'); i > 0 {
				skipped = skipped[:i]
			}
			from, isWhole = from+len(skipped), false
		}
	}
	isWhole = isWhole && sawJSON && isPunctuation(text[from:])
	switch {
	case sawTelemetry:
		return nil
	case isWhole && (!r.strict || !hasOTLPField(text)):
		r.noteOtherText()
		return nil
	}
	return r.otherLine(text)
}

// otherLine handles a line that is no document's: ordinary text, or a piece of a record.
func (r *reader) otherLine(text []byte) error {
	if isPunctuation(text) {
		return nil
	}
	r.noteOtherText()
	switch {
	case bytes.Contains(text, []byte(`"kind": "SpanKind.`)):
		// A log that was rotated or tailed starts in the middle of a span.
		l := splitPrefixed(text)
		if r.open[writerOf(l.prefix)].isBroken() {
			return nil // the rest of a span that is already to be reported
		}
		if !r.found || bytes.HasPrefix(l.body, []byte(`"kind"`)) && !r.indentingWriters[writerOf(l.prefix)] {
			r.warn(r.here(fmt.Errorf("%w; the others are read", errHeadless)))
			return nil
		}
		return r.damage(r.here(errHeadless))
	case r.strict:
		// Whether this is damage or a cut-off end shows in what follows.
		if r.open[""] == nil {
			return r.begin(&openDocument{first: r.line, last: r.line, fault: errNotJSON})
		}
	case hasOTLPField(text) && r.open[""] == nil:
		return r.damage(r.here(errHeadless))
	}
	return nil
}

// noteOtherText records that the current line is not telemetry.
func (r *reader) noteOtherText() {
	if doc := r.open[""]; doc != nil && doc.fault == nil && !r.startsWithOtherText {
		if doc.firstStrayLine == 0 {
			doc.firstStrayLine = r.line
		}
	} else if !r.found {
		r.startsWithOtherText = true
	}
	r.lastOtherLine = r.line
}

// noteTelemetry records that doc is telemetry, which settles what came before
// it. isExport says that its format is written to files of its own, not to logs.
func (r *reader) noteTelemetry(doc *openDocument, isExport bool) error {
	if before := r.open[doc.writer]; before != nil {
		if err := r.abandon(before, false); err != nil {
			return err
		}
	}
	if doc.last > doc.first {
		if r.indentingWriters == nil {
			r.indentingWriters = map[string]bool{}
		}
		r.indentingWriters[doc.writer] = true
	}
	if !r.found {
		r.found, r.strict = true, isExport && !r.startsWithOtherText && doc.writer == ""
		if r.deferredDamage != nil {
			if err := r.damage(r.deferredDamage); err != nil {
				return err
			}
		}
	}
	if r.strict && doc.firstStrayLine > 0 {
		return r.damage(r.at(doc.firstStrayLine, errNotJSON))
	}
	return nil
}

func offsetOf(fault error) int {
	if e, ok := errors.AsType[*otlpjson.Error](fault); ok {
		return e.Offset
	}
	return 0
}
