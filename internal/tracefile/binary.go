package tracefile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/otlpjson"
	"github.com/steplens/steplens/internal/record"
)

// lengthBytes precede each of the Collector's frames.
const lengthBytes = 4

var (
	errCutRecord = fmt.Errorf("the record is %w; the others are read", ErrCutOff)
	errNoFrame   = errors.New("no length and request are where the next should start")
)

// startsFrames reports whether b starts with a length and a request, after any empty ones.
func startsFrames(b []byte) bool {
	for len(b) > lengthBytes && binary.BigEndian.Uint32(b) == 0 {
		b = b[lengthBytes:]
	}
	return startsFrame(b)
}

func startsFrame(b []byte) bool {
	if len(b) <= lengthBytes {
		return false
	}
	size, payload := binary.BigEndian.Uint32(b), b[lengthBytes:]
	// A tab or a line feed, which may start text, would mean over 144 MiB.
	if size == 0 || b[0] >= '\t' {
		return false
	}
	return bytes.HasPrefix(payload, zstdCodec.magic) || bytes.HasPrefix(payload, []byte(`{"resource`)) ||
		size <= 3 && bytes.HasPrefix(payload, []byte("{}")) || startsRequest(payload)
}

// nextFrame returns the first offset in b after from at which a frame starts, or -1.
func nextFrame(b []byte, from int) int {
	for i := from + 1; i < len(b); i++ {
		if b[i] == 0 && startsFrame(b[i:]) && framesFit(b[i:]) {
			return i
		}
	}
	return -1
}

// framesFit guards against chance: a real frame is followed by another, if b
// goes that far, and a protobuf one is at least as long as its first field.
func framesFit(b []byte) bool {
	size := int(binary.BigEndian.Uint32(b))
	if b = b[lengthBytes:]; b[0] == firstField {
		if first, n := protowire.ConsumeVarint(b[1:]); first > uint64(size) || size < 1+n+int(first) {
			return false
		}
	}
	return size+headBytes > len(b) || startsFrames(b[size:])
}

// readFrames reads the layout of the Collector's file exporter.
func (r *reader) readFrames(in *bufio.Reader) error {
	r.found = true
	var frame bytes.Buffer
	decoder := newZstd()
	for {
		if err := r.save(); err != nil {
			return err
		}
		head, err := in.Peek(lengthBytes)
		if len(head) < lengthBytes {
			return r.endRecords(len(head), err)
		}
		size := int64(binary.BigEndian.Uint32(head))
		if size > MaxDocumentBytes {
			if err := r.seekFrame(in); err != nil {
				return err
			}
			continue
		}
		frame.Reset()
		_, readErr := io.CopyN(&frame, in, lengthBytes+size)
		fault := io.ErrUnexpectedEOF
		if readErr == nil {
			if fault, err = r.frame(frame.Bytes()[lengthBytes:], decoder); err != nil {
				return err
			}
		}
		if fault == nil {
			r.offset += int64(frame.Len())
			continue
		}
		// A later run may have appended its frames to a stump of this one.
		taken := frame.Len()
		ahead, _ := in.Peek(headBytes) // less will do at the end
		next := nextFrame(append(frame.Bytes(), ahead...), 0)
		switch {
		case next > 0 && next < taken:
			r.warn(r.here(errCutRecord))
			in = bufio.NewReaderSize(io.MultiReader(bytes.NewReader(bytes.Clone(frame.Bytes()[next:])), in), 2*headBytes)
			taken = next
		case readErr != nil:
			return r.endRecords(taken, readErr)
		default:
			if err := r.damage(r.here(fault)); err != nil {
				return err
			}
		}
		r.offset += int64(taken)
	}
}

// seekFrame reports an impossible length, and passes on to the next frame.
func (r *reader) seekFrame(in *bufio.Reader) error {
	if err := r.damage(r.here(errNoFrame)); err != nil {
		return err
	}
	for {
		ahead, err := in.Peek(2 * headBytes)
		next := nextFrame(ahead, 0)
		skip := next
		if next < 0 {
			skip = min(len(ahead), headBytes)
		}
		skip, _ = in.Discard(skip) // it is buffered
		r.offset += int64(skip)
		if next > 0 || skip == 0 && err != nil {
			return nil
		}
	}
}

// endRecords ends a binary file, of whose last record only so many bytes came.
func (r *reader) endRecords(bytes int, err error) error {
	if !errors.Is(err, io.EOF) {
		return r.unreadable(err)
	}
	if bytes > 0 && !r.growing {
		r.warn(r.here(errCutRecord))
	}
	return nil
}

// frame ingests one frame's payload, unless a fault keeps it from being decoded.
func (r *reader) frame(payload []byte, decoder *zstd.Decoder) (fault, err error) {
	if bytes.HasPrefix(payload, zstdCodec.magic) {
		if payload, fault = decoder.DecodeAll(payload, nil); errors.Is(fault, zstd.ErrDecoderSizeExceeded) {
			return errDocumentTooLarge, nil
		} else if fault != nil {
			return fmt.Errorf("the zstd data is damaged: %w", fault), nil
		}
	}
	var requests []record.Request
	if bytes.HasPrefix(payload, []byte("{")) {
		requests, fault = otlpjson.ToProto(payload)
	} else {
		requests = []record.Request{{Proto: payload}}
		requests[0].Signal, fault = signalOf(payload)
	}
	if fault != nil {
		return fault, nil
	}
	return nil, r.ingestAll(requests, 0)
}

// readMessage reads a protobuf request, or several end to end, a resource at a time.
func (r *reader) readMessage(in *bufio.Reader) error {
	var field bytes.Buffer
	for {
		if err := r.save(); err != nil {
			return err
		}
		head, err := in.Peek(1 + binary.MaxVarintLen64)
		if len(bytes.TrimSpace(head)) == 0 && err != nil { // an editor may have added a newline
			return r.endRecords(0, err)
		}
		size, n := protowire.ConsumeVarint(head[1:])
		switch {
		case n < 0 && err != nil:
			return r.endRecords(len(head), err)
		case n < 0 || head[0] != firstField:
			return r.damage(r.here(record.ErrMalformed))
		case size > MaxDocumentBytes:
			return r.damage(r.here(errDocumentTooLarge))
		}
		field.Reset()
		if _, err := io.CopyN(&field, in, int64(1+n)+int64(size)); err != nil {
			r.found = true
			return r.endRecords(field.Len(), err)
		}
		signal, err := signalOf(field.Bytes())
		r.found = true
		if err != nil {
			err = r.damage(r.here(err))
		} else {
			err = r.ingest(record.Request{Signal: signal, Proto: field.Bytes()}, 0)
		}
		if err != nil {
			return err
		}
		r.offset += int64(field.Len())
	}
}
