// Package forward passes telemetry on, to another OTLP server or to files,
// without making its senders wait for either.
package forward

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// ErrRefused marks a request that it is no use to send again.
var ErrRefused = errors.New("refused")

// Destination takes requests, one at a time.
type Destination interface {
	Send(ctx context.Context, request record.Request) error
}

const (
	// maxQueuedBytes rides out about ten minutes of a busy eight-GPU node. Past it the oldest requests go.
	maxQueuedBytes = 64 << 20
	// batchBytes is well under the 4 MiB at which some servers refuse a request.
	batchBytes = 1 << 20
	retryAfter = time.Second
)

// Queue is a record.Sink that delivers in the background, in order, and tries again after a failure.
type Queue struct {
	destination Destination
	warn        func(error)
	stop        context.CancelFunc
	done        chan struct{}

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
	waiting []record.Request
	// bytes counts the batch in flight too.
	bytes, lostBytes int
}

// NewQueue starts delivering. Warn is told when delivery begins to fail, and not again until it has worked.
func NewQueue(destination Destination, warn func(error)) *Queue {
	ctx, stop := context.WithCancel(context.Background())
	q := &Queue{destination: destination, warn: warn, stop: stop, done: make(chan struct{}), changed: make(chan struct{})}
	go q.deliver(ctx)
	return q
}

// Ingest implements record.Sink, but returns as soon as the request is queued.
func (q *Queue) Ingest(_ context.Context, request record.Request) (record.Outcome, error) {
	if err := record.Check(request); err != nil || len(request.Proto) == 0 {
		return record.Outcome{}, err
	}
	q.change(func() {
		// Requests of one signal are joined by writing one after the other.
		if last := len(q.waiting) - 1; last >= 0 && q.waiting[last].Signal == request.Signal &&
			len(q.waiting[last].Proto)+len(request.Proto) <= batchBytes {
			q.waiting[last].Proto = append(q.waiting[last].Proto, request.Proto...)
		} else {
			q.waiting = append(q.waiting, record.Request{Signal: request.Signal, Proto: append([]byte(nil), request.Proto...)})
		}
		for q.bytes += len(request.Proto); q.bytes > maxQueuedBytes && len(q.waiting) > 1; {
			size := len(q.take().Proto)
			q.bytes, q.lostBytes = q.bytes-size, q.lostBytes+size
		}
	})
	return record.Outcome{}, nil
}

// Flush returns once the queue is empty, or ctx ends.
func (q *Queue) Flush(ctx context.Context) error {
	return q.await(ctx, func() bool { return q.bytes == 0 })
}

// Close delivers for as long as ctx allows, and returns how many bytes were never delivered.
func (q *Queue) Close(ctx context.Context) (lostBytes int) {
	_ = q.Flush(ctx) // What is left is counted below.
	q.stop()
	select {
	case <-q.done:
	case <-time.After(retryAfter): // A write to a dead shared disk cannot be interrupted.
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lostBytes + q.bytes
}

func (q *Queue) deliver(ctx context.Context) {
	defer close(q.done)
	failing := false
	for q.await(ctx, func() bool { return len(q.waiting) > 0 }) == nil {
		var request record.Request
		q.change(func() { request = q.take() })
		for {
			err := q.destination.Send(ctx, request)
			if err != nil && ctx.Err() != nil {
				return
			}
			if err != nil && !failing {
				q.warn(err)
			}
			if failing = err != nil; !failing || errors.Is(err, ErrRefused) {
				break
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(retryAfter):
			}
		}
		q.change(func() {
			if q.bytes -= len(request.Proto); failing {
				q.lostBytes += len(request.Proto)
			}
		})
	}
}

func (q *Queue) take() record.Request {
	request := q.waiting[0]
	q.waiting[0], q.waiting = record.Request{}, q.waiting[1:]
	return request
}

func (q *Queue) change(apply func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	apply()
	close(q.changed)
	q.changed = make(chan struct{})
}

func (q *Queue) await(ctx context.Context, condition func() bool) error {
	for {
		q.mu.Lock()
		met, changed := condition(), q.changed
		q.mu.Unlock()
		if met {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
