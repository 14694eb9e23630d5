package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
)

type queueConfig struct {
	size, batchSize int
	delay, timeout  time.Duration
}

var defaultQueue = queueConfig{
	size:      16384,       // some 12 MB of spans: a burst, or a collector's restart
	batchSize: 512,         // the standard's, which stays under gRPC's 4 MiB
	delay:     time.Second, // the most that kill -9 loses; the standard's 5 s hides a job's last steps
	timeout:   30 * time.Second,
}

func (c *queueConfig) readEnv(p *parser, prefix string) {
	p.positive(&c.size, lookup(prefix+"MAX_QUEUE_SIZE"))
	p.positive(&c.batchSize, lookup(prefix+"MAX_EXPORT_BATCH_SIZE"))
	p.interval(&c.delay, lookup(prefix+"SCHEDULE_DELAY"))
	p.timeout(&c.timeout, lookup(prefix+"EXPORT_TIMEOUT"))
	c.batchSize = min(c.batchSize, c.size)
}

// A queue hands spans or log records to an exporter in batches, from a goroutine
// of its own, so that adding never waits for a collector. It replaces the SDK's
// batch processors, which do not tell how much they dropped, and cannot abandon
// an export that has stalled.
type queue[T any] struct {
	queueConfig
	noun    string // what it holds, for messages
	export  func(context.Context, []T) error
	dropped atomic.Uint64

	mu      sync.Mutex
	items   []T
	closed  bool
	waiting int // items that were added, and are neither exported nor dropped

	ready   chan struct{}
	flushes chan chan error
	cancel  context.CancelFunc
	done    chan struct{}

	failing bool // the last export failed; only run touches it
}

func newQueue[T any](cfg queueConfig, noun string, export func(context.Context, []T) error) *queue[T] {
	ctx, cancel := context.WithCancel(context.Background())
	q := &queue[T]{
		queueConfig: cfg, noun: noun, export: export, cancel: cancel,
		ready: make(chan struct{}, 1), flushes: make(chan chan error), done: make(chan struct{}),
	}
	go q.run(ctx)
	return q
}

// add queues item, or drops it if the queue is full or closed.
func (q *queue[T]) add(item T) {
	q.mu.Lock()
	if q.closed || q.waiting >= q.size {
		q.mu.Unlock()
		q.dropped.Add(1)
		return
	}
	q.items = append(q.items, item)
	q.waiting++
	ready := len(q.items) == q.batchSize
	q.mu.Unlock()
	if ready {
		q.wake()
	}
}

// wake starts an export without waiting for the delay to pass.
func (q *queue[T]) wake() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

func (q *queue[T]) run(ctx context.Context) {
	defer close(q.done)
	ticker := time.NewTicker(q.delay)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case reply := <-q.flushes:
			reply <- q.drain(ctx)
		case <-ticker.C:
			_ = q.drain(ctx) // reported by send
		case <-q.ready:
			_ = q.drain(ctx)
		}
	}
}

// drain exports what is queued now, and returns the first error.
func (q *queue[T]) drain(ctx context.Context) (first error) {
	q.mu.Lock()
	items := q.items
	q.items = make([]T, 0, len(items))
	q.mu.Unlock()
	for len(items) > 0 && ctx.Err() == nil {
		n := min(len(items), q.batchSize)
		if err := q.send(ctx, items[:n:n]); first == nil {
			first = err
		}
		items = items[n:]
	}
	return first
}

func (q *queue[T]) send(ctx context.Context, batch []T) error {
	exportCtx, cancel := context.WithTimeout(ctx, q.timeout)
	defer cancel()
	err := catchPanic(func() error { return q.export(exportCtx, batch) })
	if half := len(batch) / 2; half > 0 && err != nil && tooLarge.MatchString(err.Error()) {
		// A few long attributes must not cost the rest of their batch.
		return cmp.Or(q.send(ctx, batch[:half:half]), q.send(ctx, batch[half:]))
	}

	q.mu.Lock()
	// If the queue was abandoned meanwhile, this batch has been counted.
	abandoned := q.waiting == 0
	if !abandoned {
		q.waiting -= len(batch)
		q.dropped.Add(uint64(lost(err, len(batch))))
	}
	q.mu.Unlock()

	if err != nil {
		err = fmt.Errorf("export %s: %w", q.noun, err)
		// One warning for each outage, not for each batch.
		if !q.failing && !abandoned {
			otel.Handle(fmt.Errorf("steplens: %w", err))
		}
	}
	q.failing = err != nil
	return err
}

// tooLarge matches the error of a request beyond the limit of an HTTP server, of
// gRPC, of the exporter or of steplens. The code ResourceExhausted will not do,
// for it can also mean "slow down".
var tooLarge = regexp.MustCompile(`: 413 |larger than max|request (message|body) too large|smaller batches`)

// partialSuccess matches the error of an export that the collector took in part.
// The exporters keep its type to themselves.
var partialSuccess = regexp.MustCompile(`(?s)OTLP partial success: .*\((\d+) [a-z ]+ rejected\)$`)

// lost returns how many items of a batch did not arrive.
func lost(err error, batchSize int) int {
	if err == nil {
		return 0
	}
	if match := partialSuccess.FindStringSubmatch(err.Error()); match != nil {
		if rejected, err := strconv.Atoi(match[1]); err == nil {
			return min(rejected, batchSize)
		}
	}
	return batchSize
}

// flush exports all that was added before the call, unless ctx ends first.
func (q *queue[T]) flush(ctx context.Context) error {
	reply := make(chan error, 1)
	select {
	case q.flushes <- reply:
		select {
		case err := <-reply:
			return err
		case <-ctx.Done():
		}
	case <-q.done:
		return nil
	case <-ctx.Done():
	}
	return fmt.Errorf("export %s: %w", q.noun, ctx.Err())
}

// close flushes the queue, and drops what is left when ctx ends.
func (q *queue[T]) close(ctx context.Context) error {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	err := q.flush(ctx)
	q.abandon()
	select {
	case <-q.done:
	case <-ctx.Done():
	}
	return err
}

// abandon drops all that has not been exported, and stops the goroutine.
func (q *queue[T]) abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.dropped.Add(uint64(q.waiting))
	q.items = nil
	q.waiting = 0
	q.closed = true
	q.cancel()
}

// catchPanic turns a panic of the user's exporter into an error. On one of this package's goroutines it would end the job.
func catchPanic(fn func() error) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("panic: %v", recovered)
		}
	}()
	return fn()
}
