package tracefile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/steplens/steplens/internal/receive/flightdump"
	"github.com/steplens/steplens/internal/support/pushback"
)

const (
	// bufferBytes holds a usual line of OTLP JSON, and a zstd block twice over.
	bufferBytes = 512 << 10
	// headBytes is as much as is looked at to tell what a file is.
	headBytes = 4 << 10
)

// kind is how content is cut into documents.
type kind uint8

const (
	unknownKind kind = iota
	textKind
	framesKind   // each behind a four-byte length
	protobufKind // one protobuf request
	tarKind
	zipKind
	dumpKind    // of PyTorch's flight recorder
	scrapesKind // of Prometheus metrics
)

type layout struct {
	kind   kind
	direct bool // content is the bytes on disk, so it can be sought in
}

// content is a file with its compression undone, and its text in UTF-8.
type content struct {
	*bufio.Reader
	layout   layout
	inflater *inflater // nil unless the file is compressed
	refusal  error     // why content of an unknown kind is not read, if its format is known
	err      error     // that kept its kind from being told
}

func (c *content) wasCut() bool { return c.inflater != nil && c.inflater.cut }

func unpack(in input) *content {
	c := &content{Reader: bufio.NewReaderSize(pushback.NewReader(in), in.bufferSize())}
	head, err := c.Peek(headBytes)
	if codec := codecOf(head); codec != nil {
		c.inflater = newInflater(codec, c.Reader, in.disk)
		c.Reader = bufio.NewReaderSize(pushback.NewReader(c.inflater), bufferBytes)
		head, err = c.Peek(headBytes)
	}
	if !errors.Is(err, io.EOF) {
		c.err = err
	}
	c.refusal = refusalOf(head)
	if c.refusal != nil {
		return c
	}
	c.layout = layout{kind: kindOf(head), direct: c.inflater == nil}
	if c.layout.kind == textKind && hasByteOrderMark(head) {
		c.Reader = bufio.NewReaderSize(transform.NewReader(c.Reader, unicode.BOMOverride(transform.Nop)), c.Size())
		c.layout.direct = false
		head, _ = c.Peek(headBytes) // An error comes again with the next read.
	}
	if flightdump.Starts(head) {
		c.layout.kind = dumpKind
	} else if c.layout.kind == textKind && startsScrapes(head) {
		c.layout.kind = scrapesKind
	}
	return c
}

func kindOf(head []byte) kind {
	switch {
	case startsTar(head):
		return tarKind
	case startsZip(head):
		return zipKind
	case startsFrames(head):
		return framesKind
	case startsRequest(head):
		return protobufKind
	case isBinary(head) && !hasByteOrderMark(head):
		return unknownKind
	}
	return textKind
}

// isBinary recognises files such as checkpoints and data sets, so that they are not searched for JSON. A log may have zeros
// too, after a crash or from two writers, but only after lines of text.
func isBinary(head []byte) bool {
	before, _, hasZero := bytes.Cut(head, []byte{0})
	return hasZero && (!bytes.Contains(before, []byte("\n")) || !utf8.Valid(before))
}

func hasByteOrderMark(head []byte) bool {
	return hasPrefix(head, "\xef\xbb\xbf") || hasPrefix(head, "\xff\xfe") || hasPrefix(head, "\xfe\xff")
}

func hasPrefix(head []byte, prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
