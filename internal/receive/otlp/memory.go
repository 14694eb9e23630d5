package otlp

import (
	"errors"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/steplens/steplens/internal/record"
)

// budget bounds the bytes that all requests in flight hold. A request that
// does not fit is refused and not queued: its sender has the data and a queue.
type budget struct {
	limit int64
	held  atomic.Int64
}

var errBusy = refuse(retryLater, "the server holds as many requests as its memory allows: retry shortly")

// lease is one request's share of the budget, and the buffers it has borrowed.
type lease struct {
	budget  *budget
	bytes   int64
	buffers []*[]byte
}

func (l *lease) charge(bytes int) error {
	if l.budget.held.Add(int64(bytes)) > l.budget.limit && bytes > 0 {
		l.budget.held.Add(-int64(bytes))
		return errBusy
	}
	l.bytes += int64(bytes)
	return nil
}

// release ends the lease. Whatever readAll returned is then invalid.
func (l *lease) release() {
	for _, b := range l.buffers {
		recycle(b)
	}
	l.budget.held.Add(-l.bytes)
}

const (
	// minBufferBytes is the least that a request is charged, which also covers its memory apart from the body.
	minBufferBytes = 16 << 10
	// maxPreallocatedBytes is the most that is allocated for an announced size before the bytes arrive, so that a sender that
	// announces much and sends nothing holds little. A usual batch fits.
	maxPreallocatedBytes = 256 << 10
	// maxPooledBytes keeps rare huge buffers from staying in memory outside the budget.
	maxPooledBytes = 4 << 20
)

// pools[n] holds buffers of 1<<n bytes.
var pools [bits.UintSize]sync.Pool

func (l *lease) borrow(size int) (*[]byte, error) {
	class := bits.Len(uint(max(size, minBufferBytes) - 1))
	if err := l.charge(1 << class); err != nil {
		return nil, err
	}
	if b, ok := pools[class].Get().(*[]byte); ok {
		return b, nil
	}
	b := make([]byte, 1<<class)
	return &b, nil
}

func recycle(b *[]byte) {
	if len(*b) <= maxPooledBytes {
		pools[bits.Len(uint(len(*b)-1))].Put(b)
	}
}

// readAll reads r to its end, up to record.MaxRequestBytes. expected is a
// guess at the size, or negative.
func (l *lease) readAll(r io.Reader, expected int) ([]byte, error) {
	buffer, err := l.borrow(min(expected, maxPreallocatedBytes))
	if err != nil {
		return nil, err
	}
	defer func() { l.buffers = append(l.buffers, buffer) }()
	for size := 0; ; {
		var n int
		if size < len(*buffer) {
			n, err = r.Read((*buffer)[size:])
		} else {
			// Grow only for a byte that really came.
			var next [1]byte
			n, err = r.Read(next[:])
			if n > 0 {
				if err := l.grow(&buffer); err != nil {
					return nil, err
				}
				(*buffer)[size] = next[0]
			}
		}
		size += n
		if errors.Is(err, io.EOF) {
			return (*buffer)[:size], nil
		} else if err != nil {
			return nil, err
		}
	}
}

// grow replaces a full buffer by a copy of twice the size.
func (l *lease) grow(buffer **[]byte) error {
	old := *buffer
	size := len(*old)
	if size >= record.MaxRequestBytes {
		return errTooLarge
	}
	larger, err := l.borrow(2 * size)
	if err != nil {
		return err
	}
	copy(*larger, *old)
	*buffer = larger
	recycle(old)
	return l.charge(-size)
}
