package tracefile

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// input is the bytes of one file: on disk, from a pipe, or in an archive.
type input struct {
	io.Reader
	base     string    // its name without the folder, or empty for a pipe
	size     int64     // unknown.Int for a pipe
	modified time.Time // zero for a pipe
	regular  *os.File  // if it is on disk, and so can be sought in
	disk     *meter
	depth    int // how many archives it is within
}

// writtenAt returns when the file was last written, in Unix nanoseconds, or the present if that is not recorded.
func (in input) writtenAt() int64 {
	if in.modified.Before(time.Unix(0, record.EarliestUnixNano)) {
		return time.Now().UnixNano()
	}
	return in.modified.UnixNano()
}

// bufferSize is smaller for a small member of an archive, since there may be very many.
func (in input) bufferSize() int {
	if in.depth == 0 {
		return bufferBytes
	}
	return int(min(headBytes+in.size, bufferBytes))
}

// section reads a regular file from its start, or anywhere.
func (in input) section() *io.SectionReader { return io.NewSectionReader(in, 0, in.size) }

// ReadAt counts at most the file's size as read. Otherwise reading one place many times would hide how much the file
// expands.
func (in input) ReadAt(p []byte, offset int64) (int, error) {
	if err := in.disk.job.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := in.regular.ReadAt(p, offset)
	in.disk.count(max(0, min(int64(n), in.size-in.disk.bytes)))
	return n, err
}

// meter reports progress as a file is read, and stops when the job is cancelled.
// It also totals what the file expands to, for the limits on that.
type meter struct {
	job   *readJob
	src   io.Reader
	bytes int64
	// inflated came out of decompression, and extracted out of archives.
	inflated, extracted int64
	// members of archives have been met, whose stated sizes add up to memberBytes.
	members     int
	memberBytes uint64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.job.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.src.Read(p)
	m.count(int64(n))
	return n, err
}

func (m *meter) count(bytes int64) {
	m.bytes += bytes
	m.job.doneBytes += bytes
	m.job.opts.Progress(m.job.doneBytes, m.job.totalBytes)
}

// newInterruptible lets ctx end the wait for a silent pipe or terminal. Nothing
// can cancel a read of standard input, so one may be left behind until it returns.
func newInterruptible(ctx context.Context, src io.Reader) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
		defer stop()
		_, err := io.Copy(w, src)
		w.CloseWithError(err)
	}()
	return r
}
