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

// Parquet has no checksum for its footer or its page headers, and one flipped bit there can make a reader allocate
// gigabytes. So each chunk of checkedChunkBytes has a checksum of ours, which is checked when the chunk is first read. Chunks are
// small because finding a trace reads a few bytes of every part.
const checkedChunkBytes = 64 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksums has the CRC-32C of each 64 KiB of a part, little-endian. It is kept outside the file.
type Checksums []byte

// checksumWriter works out the checksums of what passes through it.
type checksumWriter struct {
	io.Writer
	size int64
	sums Checksums
}

func (s *checksumWriter) Write(data []byte) (int, error) {
	n, err := s.Writer.Write(data)
	for rest := data[:n]; len(rest) > 0; {
		if s.size%checkedChunkBytes == 0 {
			s.sums = append(s.sums, 0, 0, 0, 0)
		}
		last := s.sums[len(s.sums)-4:]
		size := min(int64(len(rest)), checkedChunkBytes-s.size%checkedChunkBytes)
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
	if chunkCount := (size + checkedChunkBytes - 1) / checkedChunkBytes; 4*chunkCount != int64(len(sums)) {
		return nil, errors.New("it is not the size that it was")
	}
	return &checkedReader{file, sums, make([]atomic.Bool, len(sums)/4)}, nil
}

var chunkBuffers = sync.Pool{New: func() any { return new([checkedChunkBytes]byte) }}

func (r *checkedReader) ReadAt(data []byte, offset int64) (int, error) {
	for i := offset / checkedChunkBytes; i < int64(len(r.checked)) && i*checkedChunkBytes < offset+int64(len(data)); i++ {
		if !r.checked[i].Load() {
			if err := r.check(i); err != nil {
				return 0, err
			}
		}
	}
	return r.file.ReadAt(data, offset)
}

func (r *checkedReader) check(chunk int64) error {
	buffer := chunkBuffers.Get().(*[checkedChunkBytes]byte)
	defer chunkBuffers.Put(buffer)
	n, err := r.file.ReadAt(buffer[:], chunk*checkedChunkBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if crc32.Checksum(buffer[:n], castagnoli) != binary.LittleEndian.Uint32(r.sums[4*chunk:]) {
		return fmt.Errorf("a wrong checksum from byte %d on", chunk*checkedChunkBytes)
	}
	r.checked[chunk].Store(true)
	return nil
}
