// Package wal is the format of the store's log: a row of entries, each one
// block of records behind a marker, a length and a checksum. Each decodes on
// its own, so damage costs only the entries that it touches.
package wal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/steplens/steplens/internal/record"
)

// marker begins each entry. It is not valid UTF-8, so no stored text holds it.
const marker = "\xffSL\x01"

const headerBytes = len(marker) + 4 + 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Append appends a block as one entry.
func Append(log []byte, b *record.Block) []byte {
	start := len(log)
	log = b.AppendBinary(append(log, marker+"\x00\x00\x00\x00\x00\x00\x00\x00"...))
	header, payload := log[start+len(marker):], log[start+headerBytes:]
	binary.LittleEndian.PutUint32(header, uint32(len(payload)))
	binary.LittleEndian.PutUint32(header[4:], crc32.Checksum(payload, castagnoli))
	return log
}

// Entry is one whole entry, header included.
type Entry []byte

// Block decodes the entry. The block borrows from it.
func (e Entry) Block() (*record.Block, error) { return record.DecodeBinary(e[headerBytes:]) }

// Peek returns the signal and process of the entry's block.
func (e Entry) Peek() (record.Signal, record.ProcessID, error) {
	return record.PeekBinary(e[headerBytes:])
}

// Parse returns a log's sound entries, and how many bytes among them are
// damaged. An entry that stops short at the end is no damage: it is being
// written, or its writer was killed, and it was never acknowledged.
func Parse(log []byte) (entries []Entry, damagedBytes int) {
	for len(log) > 0 {
		size, sound := measure(log)
		if sound {
			entries = append(entries, Entry(log[:size]))
			log = log[size:]
			continue
		}
		skip := nextSound(log)
		if skip < len(log) || !isTorn(log, size) {
			damagedBytes += skip
		}
		log = log[skip:]
	}
	return entries, damagedBytes
}

// isTorn reports whether the end of a log, which claims a size, is an entry that was never finished.
func isTorn(end []byte, size int) bool {
	if size > len(end) {
		// If all that the checksum covers is there, it is the length that is wrong.
		return len(end) <= headerBytes || !Entry(end).matchesChecksum()
	}
	// A power cut can also leave the end of a file as zeros.
	return len(bytes.Trim(end, "\x00")) == 0
}

func (e Entry) matchesChecksum() bool {
	return crc32.Checksum(e[headerBytes:], castagnoli) == binary.LittleEndian.Uint32(e[len(marker)+4:])
}

// measure returns the size that the entry at the start of log claims, if any, and whether it is sound.
func measure(log []byte) (size int, sound bool) {
	if len(log) < headerBytes {
		return headerBytes, false
	}
	if string(log[:len(marker)]) != marker {
		return 0, false
	}
	size = headerBytes + int(binary.LittleEndian.Uint32(log[len(marker):]))
	// Zeros after a marker would pass for an empty entry, whose checksum is zero.
	return size, headerBytes < size && size <= len(log) && Entry(log[:size]).matchesChecksum()
}

// nextSound returns where the next sound entry starts, or the log's length.
func nextSound(log []byte) int {
	for at := 1; ; at++ {
		i := bytes.Index(log[at:], []byte(marker))
		if i < 0 {
			return len(log)
		}
		at += i
		if _, sound := measure(log[at:]); sound {
			return at
		}
	}
}
