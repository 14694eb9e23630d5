package tracefile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxRatio of content to file, once past maxDocumentBytes. Telemetry shrinks
	// 10 to 50 times, or some hundreds with repeated prompts; one byte over and
	// over shrinks 1,030 times in gzip.
	maxRatio = 1000
	// maxWindow is what `zstd --long` uses.
	maxWindow = 128 << 20
	// trialBytes holds a header and the largest zstd block.
	trialBytes = 132 << 10
)

var errBomb = fmt.Errorf("it expands more than %d times; if it is telemetry, decompress it first", maxRatio)

// isBomb reports whether so many bytes are too many to have come from those read.
func (m *meter) isBomb(inflated int64) bool {
	return inflated > maxDocumentBytes && inflated > maxRatio*m.bytes
}

type decoder interface {
	io.Reader
	Reset(io.Reader) error
}

type codec struct {
	name       string
	magic      []byte
	newDecoder func() decoder
}

var (
	gzipCodec = &codec{"gzip", []byte{0x1f, 0x8b, 8}, func() decoder { return new(gzip.Reader) }}
	zstdCodec = &codec{"zstd", []byte{0x28, 0xb5, 0x2f, 0xfd}, func() decoder { return newZstd() }}
)

// newZstd returns a decoder that starts no goroutine, and so needs no Close.
func newZstd() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, // the options are valid
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxDocumentBytes))
	return d
}

func codecOf(head []byte) *codec {
	skippableFrame := len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18" // as pzstd starts with
	switch {
	case bytes.HasPrefix(head, gzipCodec.magic):
		return gzipCodec
	case bytes.HasPrefix(head, zstdCodec.magic), skippableFrame:
		return zstdCodec
	}
	return nil
}

// inflater decompresses a file that may be cut off, and appended to after that.
//
// A decoder that ran from a stump into the next run's header would make up
// plausible text from earlier matches before it failed. So the input is divided
// beforehand, at each header from which text can be decoded, and each member
// gets a fresh start.
type inflater struct {
	members memberReader
	decoder decoder
	active  bool // whether the decoder is within a member
	disk    *meter
	bytes   int64
	cut     bool
}

func newInflater(c *codec, src *bufio.Reader, disk *meter) *inflater {
	f := &inflater{members: memberReader{codec: c, src: src, trial: c.newDecoder()}, decoder: c.newDecoder(), disk: disk}
	// Other content may hold headers of its own, stored as they are.
	f.members.divide = f.members.startsText()
	return f
}

func (f *inflater) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if !f.active {
			if err := f.members.next(); err != nil {
				return 0, err
			}
			err = f.decoder.Reset(&f.members)
		}
		if err == nil {
			n, err = f.decoder.Read(p)
		}
		f.active = err == nil
		if cut := errors.Is(err, io.ErrUnexpectedEOF); cut || errors.Is(err, io.EOF) {
			f.cut, err = f.cut || cut, nil
		}
	}
	if f.bytes += int64(n); f.disk.isBomb(f.bytes) {
		return 0, errBomb
	}
	if err != nil && !errors.Is(err, errBomb) {
		err = fmt.Errorf("the %s data is damaged: %w", f.members.codec.name, err)
	}
	return n, err
}

// memberReader reads compressed bytes, giving io.EOF at the start of the next member.
type memberReader struct {
	codec  *codec
	src    *bufio.Reader
	trial  decoder
	divide bool
	clear  int // bytes ahead that are known to start no member
}

// next begins a member, or returns io.EOF.
func (m *memberReader) next() error {
	m.clear = 1
	_, err := m.src.Peek(1)
	return err
}

func (m *memberReader) Read(p []byte) (int, error) {
	if !m.divide {
		return m.src.Read(p)
	}
	if m.clear == 0 {
		const stride = 32 << 10
		ahead, err := m.src.Peek(stride + len(m.codec.magic) - 1)
		switch i := bytes.Index(ahead, m.codec.magic); {
		case len(ahead) == 0:
			return 0, err
		case i < 0:
			m.clear = min(len(ahead), stride)
		case i == 0 && m.startsText():
			return 0, io.EOF
		default:
			m.clear = max(i, 1)
		}
	}
	n, err := m.src.Read(p[:min(len(p), m.clear)])
	m.clear -= n
	return n, err
}

// startsText reports whether the bytes ahead decompress to text.
func (m *memberReader) startsText() bool {
	ahead, _ := m.src.Peek(trialBytes) // less will do at the end
	if m.trial.Reset(bytes.NewReader(ahead)) != nil {
		return false
	}
	var head [256]byte
	n, _ := io.ReadFull(m.trial, head[:]) // only what comes out matters
	return n > 0 && codecOf(head[:n]) == nil && kindOf(head[:n]) == lines
}
