package tracefile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

const (
	// bufferBytes holds a usual line of OTLP JSON, and a zstd block twice over.
	bufferBytes = 512 << 10
	// headBytes is as much as is looked at to tell what a file is.
	headBytes = 4 << 10
	// maxLayers of compression allow for a compressed file that was packed again.
	maxLayers = 3
)

// kind is how content is cut into documents.
type kind uint8

const (
	unknown kind = iota
	lines
	frames  // each behind a four-byte length
	message // one protobuf request
)

type layout struct {
	kind   kind
	direct bool // content is the bytes on disk, so it can be sought in
}

// content is a file with its compression and UTF-16 undone.
type content struct {
	*bufio.Reader
	layout layout
	layers []*inflater
	err    error // that kept its kind from being told
}

func (c *content) wasCut() bool {
	for _, layer := range c.layers {
		if layer.cut {
			return true
		}
	}
	return false
}

func unpack(disk *meter) *content {
	c := &content{Reader: bufio.NewReaderSize(&sticky{src: disk}, bufferBytes)}
	for {
		head, err := c.Peek(headBytes)
		codec := codecOf(head)
		if codec == nil {
			c.layout = layout{kind: kindOf(head), direct: len(c.layers) == 0}
			if utf16 := utf16Of(head); utf16 != nil && c.layout.kind == unknown {
				c.Reader = bufio.NewReaderSize(utf16.NewDecoder().Reader(c.Reader), bufferBytes)
				head, _ = c.Peek(headBytes) // an error will come again
				if c.layout.direct = false; isText(head) {
					c.layout.kind = lines
				}
			}
			if c.layout.kind == lines && endsLinesWithReturn(head) {
				c.Reader, c.layout.direct = bufio.NewReaderSize(transform.NewReader(c.Reader, runes.Map(returnToNewline)), bufferBytes), false
			}
			if !errors.Is(err, io.EOF) {
				c.err = err
			}
			return c
		}
		if len(c.layers) == maxLayers {
			c.err = fmt.Errorf("it is compressed more than %d times over; decompress it first", maxLayers)
			return c
		}
		layer := newInflater(codec, c.Reader, disk)
		c.layers = append(c.layers, layer)
		c.Reader = bufio.NewReaderSize(&sticky{src: layer}, bufferBytes)
	}
}

// endsLinesWithReturn recognises indented JSON with bare carriage returns for line ends.
func endsLinesWithReturn(head []byte) bool {
	return !bytes.Contains(head, []byte("\n")) && bytes.Contains(bytes.TrimSuffix(head, []byte("\r")), []byte("{\r"))
}

func returnToNewline(r rune) rune {
	if r == '\r' {
		return '\n'
	}
	return r
}

// sticky repeats its source's first error, which bufio's Peek would use up.
type sticky struct {
	src io.Reader
	err error
}

func (s *sticky) Read(p []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.src.Read(p)
	}
	return n, s.err
}

func kindOf(head []byte) kind {
	switch {
	case startsFrames(head):
		return frames
	case startsRequest(head):
		return message
	case isText(head):
		return lines
	}
	return unknown
}

// isText tells logs, with their colours and stray bytes, from checkpoints and
// the like: nearly all of those have a zero in their header, and a tenth of
// random bytes are control characters.
func isText(head []byte) bool {
	const headerBytes = 8
	controls := 0
	for _, c := range head {
		if c < '\a' || c > '\r' && c < ' ' && c != escape {
			controls++
		}
	}
	return bytes.IndexByte(head[:min(len(head), headerBytes)], 0) < 0 && controls <= 2+len(head)/50
}

func utf16Of(head []byte) encoding.Encoding {
	switch {
	case len(head) < 2:
	case head[0] == 0xff && head[1] == 0xfe, head[0] != 0 && head[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case head[0] == 0xfe && head[1] == 0xff, head[0] == 0 && head[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}
