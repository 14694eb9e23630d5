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

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
	"github.com/steplens/steplens/internal/support/pushback"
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
	return hasPrefix(payload, zstdMagic) || bytes.HasPrefix(payload, []byte(`{"resource`)) ||
		size <= 3 && bytes.HasPrefix(payload, []byte("{}")) || startsRequest(payload)
}

// findFrame returns the offset of the first whole frame that starts in buffer after
// its first byte and before end, or -1. It adds to buffer from in as it needs to.
func findFrame(buffer *bytes.Buffer, end int, in io.Reader) int {
	have := func(size int) []byte {
		_, _ = io.CopyN(buffer, in, int64(size-buffer.Len())) // an error will come again
		return buffer.Bytes()
	}
	b := have(end + headBytes)
	for i := 1; i < end; i++ {
		if !startsFrame(b[i:]) {
			continue
		}
		// Bytes within a request can look like a frame's start, but then its
		// length does not lead to another.
		next := i + lengthBytes + int(binary.BigEndian.Uint32(b[i:]))
		b = have(next + headBytes)
		if next == len(b) || next < len(b) && startsFrames(b[next:]) {
			return i
		}
	}
	return -1
}

// readFrames reads the layout of the Collector's file exporter.
func (r *reader) readFrames(content io.Reader, disk *meter) error {
	r.found = true
	var (
		frame     bytes.Buffer
		last      bytes.Buffer // the frame before, if it could be read
		in        = pushback.NewReader(content)
		decoder   = &frameDecoder{Decoder: newZstd(nil), disk: disk}
		searching bool // whether a length was impossible, and no frame has been found since
	)
	for {
		if err := r.save(); err != nil {
			return err
		}
		if disk.isBomb() {
			return r.unreadable(errBomb)
		}
		frame.Reset()
		if _, err := io.CopyN(&frame, in, lengthBytes); err != nil {
			return r.endRecords(frame.Len(), err)
		}
		size, fault := int64(binary.BigEndian.Uint32(frame.Bytes())), errNoFrame
		impossible := searching || size > maxDocumentBytes
		if impossible {
			size = bufferBytes // to search in
		}
		_, readErr := io.CopyN(&frame, in, size)
		if readErr == nil && !impossible {
			var err error
			fault, err = r.ingestFrame(frame.Bytes()[lengthBytes:], decoder)
			if err != nil {
				return err
			}
		}
		taken := frame.Len()
		if fault == nil {
			r.offset += int64(taken)
			frame, last = last, frame
			continue
		}
		if r.rereadAfterCutFrame(&last, frame.Bytes(), in) {
			continue
		}

		// This frame may have been cut off, and a later run may have appended its own frames to it.
		next := findFrame(&frame, taken, in)
		switch {
		case searching:
		case next > 0 && !impossible:
			r.warn(r.here(errCutRecord))
		case readErr != nil && !impossible:
			return r.endRecords(taken, readErr)
		default:
			if err := r.damage(r.here(fault)); err != nil {
				return err
			}
		}
		searching = impossible && next < 0
		if next > 0 {
			taken = next
		}
		in.Unread(frame.Bytes()[taken:])
		r.offset += int64(taken)
	}
}

// rereadAfterCutFrame handles a previous frame that was cut off but still decoded, because the start of an appended frame filled its end.
// If it finds a frame that starts within last, it arranges for that to be read next, and returns true. It empties last.
func (r *reader) rereadAfterCutFrame(last *bytes.Buffer, taken []byte, in *pushback.Reader) bool {
	defer last.Reset()
	end := last.Len()
	last.Write(taken)
	next := findFrame(last, end, in)
	if next < 0 {
		in.Unread(last.Bytes()[end+len(taken):])
		return false
	}
	in.Unread(last.Bytes()[next:])
	r.offset -= int64(end - next)
	r.warn(r.here(errCutRecord))
	return true
}

// endRecords handles the error that ended a binary file, after so many bytes of an unfinished record.
func (r *reader) endRecords(bytes int, err error) error {
	if !errors.Is(err, io.EOF) {
		return r.unreadable(err)
	}
	if bytes > 0 && !r.growing {
		r.warn(r.here(errCutRecord))
	}
	return nil
}

// frameDecoder decompresses the payloads of one file, and counts their bytes.
type frameDecoder struct {
	*zstd.Decoder
	disk *meter
}

// decode streams, since DecodeAll copies all that it has at each zstd frame of a payload.
func (d *frameDecoder) decode(payload []byte) (content []byte, err error) {
	if err = d.Reset(bytes.NewReader(payload)); err == nil {
		content, err = io.ReadAll(io.LimitReader(d, maxDocumentBytes+1))
	}
	d.disk.inflated += int64(len(content))
	if len(content) > maxDocumentBytes || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errDocumentTooLarge
	} else if err != nil {
		return nil, fmt.Errorf("the zstd data is damaged: %w", err)
	}
	return content, nil
}

// ingestFrame ingests one frame's payload, unless a fault keeps it from being decoded.
func (r *reader) ingestFrame(payload []byte, decoder *frameDecoder) (fault, err error) {
	if hasPrefix(payload, zstdMagic) {
		payload, fault = decoder.decode(payload)
		if fault != nil {
			return fault, nil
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
		case size > maxDocumentBytes:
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
