package tracefile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

const (
	// maxOpen documents is twice the ranks of the largest jobs.
	maxOpen = 32 << 10
	// maxRecent is how many of the latest documents are searched for one whose first line has a longer prefix than its
	// others.
	maxRecent = 16
	// maxPrefix is the most that a launcher puts before a line.
	maxPrefix = 256
)

// openDocument is a JSON document that is being collected from lines of text.
type openDocument struct {
	writer              string
	text                []byte // its lines, without prefixes or indentation
	first, last         int    // lines
	gaps                []lineGap
	lines               int    // after the first
	nesting             []byte // the brackets that are open
	indent              int    // of its members, or 0 if it is not indented
	firstStrayLine      int    // the first line within it that was not its own
	fault               error  // why it can never be finished
	continuedAfterFault bool   // whether more of its members came after the fault
}

func (d *openDocument) isBroken() bool { return d != nil && d.fault != nil }

// lineGap notes that other lines came within a document: its line at index is that line of the file.
type lineGap struct{ index, line int }

// lineAt returns the file's line for an offset in the text.
func (d *openDocument) lineAt(offset int) int {
	index := bytes.Count(d.text[:min(offset, len(d.text))], []byte("\n"))
	from := lineGap{0, d.first}
	for _, g := range d.gaps {
		if g.index <= index {
			from = g
		}
	}
	return from.line + index - from.index
}

// trackBrackets tracks brackets through a line, and returns how much of it is the document's.
func (d *openDocument) trackBrackets(body []byte) (size int, inString bool) {
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			d.nesting = append(d.nesting, c)
		case c == '}' || c == ']':
			d.nesting = d.nesting[:len(d.nesting)-1]
			if len(d.nesting) == 0 {
				return i + 1, false
			}
		}
	}
	return len(body), inString
}

// isContinuedBy reports whether a line of the document's writer goes on with it.
func (d *openDocument) isContinuedBy(l line) bool {
	if d == nil || d.fault != nil || len(l.body) == 0 {
		return false
	}
	switch l.body[0] {
	case '}', ']':
		return true
	case '{':
		last, inArray := d.text[len(d.text)-1], d.nesting[len(d.nesting)-1] == '['
		if last != ':' && (!inArray || last != '[' && last != ',') || startsDocument(l.body) {
			return false
		}
	}
	return l.indent >= d.indent
}

// continued finds the open document, if any, that a line goes on with.
func (r *reader) continued(text []byte) (*openDocument, line) {
	if len(r.open) == 0 {
		return nil, line{}
	}
	if doc := r.open[""]; doc != nil {
		if l, ok := splitUnprefixed(text); ok && doc.isContinuedBy(l) {
			return doc, l
		}
	}
	l := splitPrefixed(text)
	if len(l.body) == 0 {
		return nil, l
	}
	// A progress bar may stand between the prefix and the JSON.
	beforeBar, _, hasBar := bytes.Cut(l.prefix, []byte("\r"))
	writer := writerOf(l.prefix)
	if doc := r.open[writer]; doc != nil {
		if doc.isContinuedBy(l) {
			return doc, l
		}
		doc.continuedAfterFault = doc.continuedAfterFault || doc.fault != nil && l.body[0] == '"' && r.line == doc.last+1
		return nil, l
	}
	if doc := r.open[writerOf(beforeBar)]; hasBar && doc.isContinuedBy(l) {
		return doc, l
	}
	// A progress bar or a logger's preamble may also stand on a document's first line only.
	for _, key := range slices.Backward(r.recent) {
		if doc := r.open[key]; l.body[0] == '"' && doc.isContinuedBy(l) && doc.lines == 0 && strings.Contains(key, writer) {
			delete(r.open, key)
			doc.writer, r.open[writer] = writer, doc
			return doc, l
		}
	}
	return nil, l
}

// begin opens a document that is not whole on its first line.
func (r *reader) begin(doc *openDocument) error {
	if before := r.open[doc.writer]; before != nil {
		if err := r.abandon(before, false); err != nil {
			return err
		}
	}
	if len(r.open) >= maxOpen {
		if err := r.abandonAll(); err != nil {
			return err
		}
	}
	if r.open == nil {
		r.open = map[string]*openDocument{}
	}
	doc.text = bytes.Clone(doc.text)
	r.open[doc.writer] = doc
	r.openBytes += len(doc.text)
	r.recent = append(r.recent[max(0, len(r.recent)-maxRecent+1):], doc.writer)
	if doc.fault == nil {
		if _, inString := doc.trackBrackets(doc.text); inString {
			doc.fault = io.ErrUnexpectedEOF
		}
	}
	// A line that ends as a document does, yet is broken, was not cut off there.
	isDamaged := doc.fault != nil && bytes.HasSuffix(doc.text, []byte("}")) && !errors.Is(doc.fault, io.ErrUnexpectedEOF)
	if isDamaged || r.openBytes > maxDocumentBytes {
		return r.abandon(doc, false)
	}
	return nil
}

// extend adds a line to a document, and returns what follows if that ends it.
func (r *reader) extend(doc *openDocument, l line) (rest []byte, err error) {
	if len(doc.text) == 1 { // a lone brace
		doc.indent = l.indent
	}
	doc.lines++
	if r.line != doc.last+1 {
		doc.gaps = append(doc.gaps, lineGap{doc.lines, r.line})
	}
	doc.last = r.line
	size, inString := doc.trackBrackets(l.body)
	wasSmall := len(doc.text) < markBytes
	doc.text = append(append(doc.text, '\n'), l.body[:size]...)
	r.openBytes += 1 + size

	switch {
	case len(doc.nesting) == 0:
		r.remove(doc)
		isTelemetry, err := r.document(doc)
		if !isTelemetry && doc.fault == nil {
			r.noteOtherText()
		}
		return l.body[size:], err
	case inString && bytes.HasSuffix(l.body, []byte("{")): // a later run starts in the middle of the line
		r.remove(doc)
		if r.isTelemetry(doc) {
			r.warn(r.at(doc.first, errCutRecord))
		}
		return []byte("{"), nil
	case inString:
		doc.fault = io.ErrUnexpectedEOF
	case wasSmall && len(doc.text) >= markBytes && !isMarked(doc.text):
		r.remove(doc)
		r.noteOtherText()
	case r.openBytes > maxDocumentBytes:
		r.openBytes -= len(doc.text)
		doc.text, doc.fault = nil, errDocumentTooLarge
		return nil, r.damage(r.at(doc.first, doc.fault))
	}
	return nil, nil
}

func (r *reader) remove(doc *openDocument) {
	delete(r.open, doc.writer)
	r.openBytes -= len(doc.text)
}

// isTelemetry judges a document that cannot be decoded.
func (r *reader) isTelemetry(doc *openDocument) bool { return r.strict || isMarked(doc.text) }

// abandonAll gives up every open document, as at the end of the file.
func (r *reader) abandonAll() error {
	byLine := func(a, b *openDocument) int { return cmp.Compare(a.first, b.first) }
	for _, doc := range slices.SortedFunc(maps.Values(r.open), byLine) {
		if err := r.abandon(doc, true); err != nil {
			return err
		}
	}
	return nil
}

// abandon gives up a document that was never finished. It was cut off if it is
// its writer's last, or if a later run visibly follows; otherwise it is damage.
func (r *reader) abandon(doc *openDocument, atEnd bool) error {
	r.remove(doc)
	switch {
	case errors.Is(doc.fault, errDocumentTooLarge): // and already reported
		return nil
	case errors.Is(doc.fault, errNotJSON) && atEnd:
		r.warn(r.at(doc.first, fmt.Errorf("the end is not JSON: it may be %w", ErrCutOff)))
		return nil
	case errors.Is(doc.fault, errNotJSON):
		return r.damage(r.at(doc.first, doc.fault))
	case !r.isTelemetry(doc):
		if atEnd && r.found && doc.last == r.line && mayStartRecord(doc.text) {
			r.warn(r.at(doc.first, errCutRecord))
		}
		r.startsWithOtherText = r.startsWithOtherText || !r.found
		return nil
	}

	_, fault := otlpjson.ValueLen(doc.text)
	if later := appendedTo(doc, offsetOf(fault)); later != nil {
		r.warn(r.at(doc.first, errCutRecord))
		_, err := r.document(later)
		return err
	}
	stops := errors.Is(fault, io.ErrUnexpectedEOF)
	// A log's next line may have been appended to the cut-off text.
	stopsInLastLine := stops || !errors.Is(fault, record.ErrTooDeep) &&
		doc.lineAt(offsetOf(fault)) == doc.last && !bytes.HasSuffix(doc.text, []byte("}"))
	restarted := !r.strict && r.lastOtherLine > doc.last
	if stopsInLastLine && !doc.continuedAfterFault && (atEnd || restarted) {
		r.found = r.found || !r.startsWithOtherText
		if r.found || !atEnd {
			r.warn(r.at(doc.first, errCutRecord))
			return nil
		}
	}
	if stops {
		return r.damage(r.at(doc.last, errors.New("the JSON stops short here, and more follows")))
	}
	return r.damage(r.faultInDocument(doc, fault))
}

// appendedTo returns the whole document, if there is one, that a later run appended to doc after doc was cut off. doc's text
// is valid up to faultAt.
func appendedTo(doc *openDocument, faultAt int) *openDocument {
	const maxTries = 4 // keeps the search linear
	starts := documentStart.FindAllIndex(doc.text[1:min(len(doc.text), faultAt+2*maxPrefix)], -1)
	for _, start := range starts[max(0, len(starts)-maxTries):] {
		text := doc.text[1+start[0]:]
		if size, err := otlpjson.ValueLen(text); err == nil && size == len(text) {
			return &openDocument{writer: doc.writer, text: text, first: doc.lineAt(1 + start[0]), last: doc.last}
		}
	}
	return nil
}

// faultInDocument makes an Error at the line of the file where the JSON reader found a fault in doc.
func (r *reader) faultInDocument(doc *openDocument, fault error) *Error {
	e, ok := errors.AsType[*otlpjson.Error](fault)
	if !ok || doc.lines == 0 {
		return r.at(doc.first, fault)
	}
	return r.at(doc.lineAt(e.Offset), e.Err)
}
