package tracefile

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxRatio bounds how many times a file may expand, once it has given maxDocumentBytes. Telemetry compresses 10 to 50
	// times, or some hundreds with repeated prompts. A run of one byte compresses 1,030 times in gzip.
	maxRatio = 1000
	// maxWindow is what `zstd --long` uses.
	maxWindow = 128 << 20

	gzipMagic = "\x1f\x8b\x08"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

var errBomb = fmt.Errorf("it expands more than %d times; if it is telemetry, decompress it first", maxRatio)

// isBomb reports whether the file has given too many bytes for those that were read of it.
func (m *meter) isBomb() bool {
	given := max(m.inflated, m.extracted)
	return given > maxDocumentBytes && given > maxRatio*m.bytes
}

type codec struct {
	name string
	open func(io.Reader) (io.Reader, error)
}

var (
	gzipCodec = &codec{"gzip", func(src io.Reader) (io.Reader, error) { return gzip.NewReader(src) }}
	zstdCodec = &codec{"zstd", func(src io.Reader) (io.Reader, error) { return newZstd(src), nil }}
)

// newZstd returns a decoder that starts no goroutine, and so needs no Close.
func newZstd(src io.Reader) *zstd.Decoder {
	d, _ := zstd.NewReader(src, // the options are valid
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxDocumentBytes))
	return d
}

func codecOf(head []byte) *codec {
	skippableFrame := len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18" // as pzstd starts with
	switch {
	case hasPrefix(head, gzipMagic):
		return gzipCodec
	case hasPrefix(head, zstdMagic), skippableFrame:
		return zstdCodec
	}
	return nil
}

// inflater decompresses a file. One that is cut off simply ends, with cut set.
type inflater struct {
	codec   *codec
	src     *countingReader
	decoder io.Reader // nil until the first read
	disk    *meter
	cut     bool
}

func newInflater(c *codec, src *bufio.Reader, disk *meter) *inflater {
	return &inflater{codec: c, src: newCountingReader(src), disk: disk}
}

func (f *inflater) Read(p []byte) (n int, err error) {
	if f.decoder == nil {
		f.decoder, err = f.codec.open(f.src.buffer)
	}
	if err == nil {
		n, err = f.decoder.Read(p)
	}
	f.disk.inflated += int64(n)
	switch {
	case f.disk.isBomb():
		return 0, errBomb
	case errors.Is(err, io.ErrUnexpectedEOF):
		f.cut = true
		return n, io.EOF
	case err != nil && !errors.Is(err, io.EOF):
		return n, fmt.Errorf("the %s data is damaged at or before byte %d of the file (%w); copy it again, or keep what '%[1]s -dc' gives",
			f.codec.name, f.src.offset(), err)
	}
	return n, err
}

// countingReader knows how far a decoder has read. The decoder is given the
// buffer itself, since gzip's is much faster with one.
type countingReader struct {
	buffer *bufio.Reader
	src    io.Reader
	bytes  int64
}

func newCountingReader(src *bufio.Reader) *countingReader {
	c := &countingReader{src: src}
	c.buffer = bufio.NewReader(c)
	return c
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.src.Read(p)
	c.bytes += int64(n)
	return n, err
}

func (c *countingReader) offset() int64 { return c.bytes - int64(c.buffer.Buffered()) }
