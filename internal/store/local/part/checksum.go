package part

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"sync/atomic"
)

// Parquet has no checksum for its footer or its page headers, and one flipped
// bit there can make a reader allocate gigabytes. So every stretch of a file
// has a checksum of ours, which is checked when the stretch is first read.
// A stretch is small because finding a trace reads a few bytes of every part.
const stretchBytes = 64 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksums has the CRC-32C of each stretch of a part, little-endian. It is kept outside the file.
type Checksums []byte

// summer works out the checksums of what passes through it.
type summer struct {
	io.Writer
	size int64
	sums Checksums
}

func (s *summer) Write(data []byte) (int, error) {
	n, err := s.Writer.Write(data)
	for rest := data[:n]; len(rest) > 0; {
		if s.size%stretchBytes == 0 {
			s.sums = append(s.sums, 0, 0, 0, 0)
		}
		last, size := s.sums[len(s.sums)-4:], min(int64(len(rest)), stretchBytes-s.size%stretchBytes)
		binary.LittleEndian.PutUint32(last, crc32.Update(binary.LittleEndian.Uint32(last), castagnoli, rest[:size]))
		rest, s.size = rest[size:], s.size+size
	}
	return n, err
}

// checkedReader reads only bytes whose checksum is right.
type checkedReader struct {
	file    io.ReaderAt
	sums    Checksums
	checked []atomic.Bool
}

func newCheckedReader(file io.ReaderAt, size int64, sums Checksums) (*checkedReader, error) {
	if stretches := (size + stretchBytes - 1) / stretchBytes; 4*stretches != int64(len(sums)) {
		return nil, errors.New("it is not the size that it was")
	}
	return &checkedReader{file, sums, make([]atomic.Bool, len(sums)/4)}, nil
}

var stretchBuffers = sync.Pool{New: func() any { return new([stretchBytes]byte) }}

func (r *checkedReader) ReadAt(data []byte, offset int64) (int, error) {
	for i := offset / stretchBytes; i < int64(len(r.checked)) && i*stretchBytes < offset+int64(len(data)); i++ {
		if !r.checked[i].Load() {
			if err := r.check(i); err != nil {
				return 0, err
			}
		}
	}
	return r.file.ReadAt(data, offset)
}

func (r *checkedReader) check(stretch int64) error {
	buffer := stretchBuffers.Get().(*[stretchBytes]byte)
	defer stretchBuffers.Put(buffer)
	n, err := r.file.ReadAt(buffer[:], stretch*stretchBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if crc32.Checksum(buffer[:n], castagnoli) != binary.LittleEndian.Uint32(r.sums[4*stretch:]) {
		return fmt.Errorf("a wrong checksum from byte %d on", stretch*stretchBytes)
	}
	r.checked[stretch].Store(true)
	return nil
}
