// Package forward passes telemetry on, to another OTLP server or to files,
// without making its senders wait for either.
//
// Records wait as blocks, which are a fraction of OTLP's size and cost their
// sender only a copy. They become requests as they leave, so that a
// destination gets neither a flood of small ones nor one that is too large.
package forward

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steplens/steplens/internal/record"
)

// Destination takes requests. A Queue sends one at a time.
type Destination interface {
	Send(ctx context.Context, request record.Request) error
}

const (
	// maxQueuedBytes holds over half a million ordinary spans. Past it the oldest go.
	maxQueuedBytes = 64 << 20
	// blockOverheadBytes is the memory that a queued block takes beyond its data.
	blockOverheadBytes = 64
	// closeWait ends Close if the last write hangs, as one to a dead shared disk can. Such a write cannot be interrupted.
	closeWait = time.Second
	// warnPeriod spaces out warnings about a destination that fails on and off.
	warnPeriod = time.Minute
)

var errFull = fmt.Errorf("%d MiB of telemetry wait to be sent, so the oldest is being dropped", maxQueuedBytes>>20)

// Counts says what has become of a queue's records.
type Counts struct {
	Delivered int64
	// Refused were turned down for good by the destination, and Dropped made room for newer ones.
	Refused, Dropped int64
	// Waiting includes those in flight.
	Waiting int64
	// Failures counts the attempts to send that failed.
	Failures int64
}

// queuedBlock is one block in its binary form.
type queuedBlock struct {
	signal  record.Signal
	records int64
	data    []byte
}

func (p queuedBlock) size() int { return len(p.data) + blockOverheadBytes }

// Queue delivers records in the background, in order, and tries again after a failure.
type Queue struct {
	destination Destination
	warn        func(error)
	// limit is maxQueuedBytes; tests shrink it.
	limit int
	stop  context.CancelFunc
	done  chan struct{}

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
	waiting []queuedBlock
	// bytes counts the blocks in flight too.
	bytes  int
	counts Counts
	// everQueuedBytes is the size of all the records that were ever queued.
	everQueuedBytes int64
	// flushing counts the callers that wait for the queue to empty.
	flushing int
	// stalled is set when pace has waited in vain, and cleared when the queue has room again.
	stalled bool
}

// NewQueue starts delivering. Warn is told when delivery begins to fail, and
// not again until it has worked; and when the queue overflows.
func NewQueue(destination Destination, warn func(error)) *Queue {
	ctx, stop := context.WithCancel(context.Background())
	q := &Queue{destination: destination, warn: warn, limit: maxQueuedBytes, stop: stop, done: make(chan struct{}), changed: make(chan struct{})}
	c := &sender{Queue: q, failureWarnings: rate.Sometimes{Interval: warnPeriod}, fullWarnings: rate.Sometimes{Interval: 10 * warnPeriod}}
	go c.run(ctx)
	return q
}

// Append implements ingest.Store. It queues copies of the blocks, returns at once, and never fails.
func (q *Queue) Append(_ context.Context, blocks []*record.Block, _ bool) error {
	for _, b := range blocks {
		q.add(b)
	}
	return nil
}

func (q *Queue) add(b *record.Block) {
	p := queuedBlock{b.Signal, int64(b.Len()), b.AppendBinary(nil)}
	q.change(func() {
		q.waiting = append(q.waiting, p)
		q.counts.Waiting += p.records
		q.everQueuedBytes += int64(len(p.data))
		q.bytes += p.size()
		for q.bytes > q.limit && len(q.waiting) > 1 {
			oldest := q.popOldest()
			q.bytes -= oldest.size()
			q.counts.Waiting -= oldest.records
			q.counts.Dropped += oldest.records
		}
	})
}

// paceWait is how long a healthy destination may take over one batch.
const paceWait = time.Second

// pace slows down a producer that can wait, such as a reader of files. It blocks while the queue is nearly full and the
// destination keeps taking batches. If none leaves within paceWait, it stops blocking until the queue has room again.
func (q *Queue) pace(ctx context.Context) {
	for ctx.Err() == nil {
		q.mu.Lock()
		before, hasRoom := q.counts, q.bytes < q.limit*3/4
		q.stalled = q.stalled && !hasRoom
		goOn := hasRoom || q.stalled
		q.mu.Unlock()
		if goOn {
			return
		}
		brief, cancel := context.WithTimeout(ctx, paceWait)
		err := q.await(brief, func() bool { return q.counts.Delivered > before.Delivered })
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			q.change(func() { q.stalled = true })
		}
	}
}

// Counts returns the counts so far.
func (q *Queue) Counts() Counts {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.counts
}

// Flush returns once the queue is empty, or ctx ends. Meanwhile, pauses between attempts are short.
func (q *Queue) Flush(ctx context.Context) error {
	q.change(func() { q.flushing++ })
	defer q.change(func() { q.flushing-- })
	return q.await(ctx, func() bool { return q.bytes == 0 })
}

// Close delivers for as long as ctx allows, and returns about how many bytes were never delivered.
func (q *Queue) Close(ctx context.Context) (lostBytes int) {
	_ = q.Flush(ctx) // What is left is counted below.
	q.stop()
	select {
	case <-q.done:
	case <-time.After(closeWait):
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	lost := q.counts.Refused + q.counts.Dropped + q.counts.Waiting
	return int(lost * (q.everQueuedBytes / max(1, lost+q.counts.Delivered)))
}

func (q *Queue) popOldest() queuedBlock {
	p := q.waiting[0]
	q.waiting[0], q.waiting = queuedBlock{}, q.waiting[1:]
	return p
}

// change runs apply under the lock, and wakes all callers of await.
func (q *Queue) change(apply func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	apply()
	close(q.changed)
	q.changed = make(chan struct{})
}

// await returns once condition, which runs under the lock, is true, or ctx ends.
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
