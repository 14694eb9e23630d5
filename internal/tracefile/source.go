package tracefile

import (
	"context"
	"io"
	"slices"
)

// meter reports progress as a file is read, and stops when the job is cancelled.
type meter struct {
	job   *job
	src   io.Reader
	bytes int64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.job.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.src.Read(p)
	m.bytes += int64(n)
	m.job.doneBytes += int64(n)
	m.job.opts.Progress(m.job.doneBytes, m.job.totalBytes)
	return n, err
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

// pushback is a reader to which bytes can be returned.
type pushback struct {
	returned []byte
	src      io.Reader
}

func (p *pushback) unread(b []byte) { p.returned = slices.Concat(b, p.returned) }

func (p *pushback) Read(b []byte) (int, error) {
	if len(p.returned) == 0 {
		return p.src.Read(b)
	}
	n := copy(b, p.returned)
	p.returned = p.returned[n:]
	return n, nil
}
