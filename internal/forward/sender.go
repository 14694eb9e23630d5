package forward

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"

	"github.com/steplens/steplens/internal/record"
)

const (
	// batchBytes is well under the 4 MiB at which gRPC servers refuse a request, and nginx's 1 MiB.
	batchBytes = 1000 << 10
	// Pauses between attempts double from firstPause to maxPause, which is the Collector's default.
	firstPause = 500 * time.Millisecond
	maxPause   = 30 * time.Second
	// maxRetryAfter keeps a mistaken Retry-After from ending delivery.
	maxRetryAfter = 5 * time.Minute
)

// sender is the goroutine that empties a queue.
type sender struct {
	*Queue
	// warnedOfFailure is set from a warning about a failure until the next success.
	warnedOfFailure bool
	// droppedAtLastWarning is the queue's count of dropped records when an overflow was last reported.
	droppedAtLastWarning int64

	failureWarnings, fullWarnings rate.Sometimes
}

func (c *sender) run(ctx context.Context) {
	defer close(c.done)
	for c.await(ctx, func() bool { return len(c.waiting) > 0 }) == nil {
		blocks, size := c.takeBatch()
		for request, records := range requests(blocks) {
			refused, err := c.deliver(ctx, request, records)
			if err != nil {
				return
			}
			c.change(func() {
				c.counts.Waiting -= records
				c.counts.Refused += refused
				c.counts.Delivered = c.counts.Delivered + records - refused
			})
		}
		c.change(func() { c.bytes -= size })
	}
}

// takeBatch takes the oldest block, and those after it that have its signal and fit in batchBytes.
func (c *sender) takeBatch() (blocks []queuedBlock, size int) {
	c.change(func() {
		blocks = append(blocks, c.popOldest())
		size = blocks[0].size()
		for len(c.waiting) > 0 && c.waiting[0].signal == blocks[0].signal && size+c.waiting[0].size() <= batchBytes {
			size += c.waiting[0].size()
			blocks = append(blocks, c.popOldest())
		}
	})
	return blocks, size
}

// deliver tries until the destination takes or refuses the request. It fails only if ctx ends.
func (c *sender) deliver(ctx context.Context, request record.Request, records int64) (refused int64, _ error) {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		err := c.destination.Send(ctx, request)
		if err != nil && ctx.Err() != nil {
			return 0, ctx.Err()
		}
		c.noteAttempt(err)
		if partly, ok := errors.AsType[*partialError](err); ok {
			return min(partly.rejected, records), nil
		}
		switch {
		case err == nil:
			return 0, nil
		case errors.Is(err, ErrRefused):
			return records, nil
		}
		minPause := firstPause / 2
		if busy, ok := errors.AsType[*busyError](err); ok {
			minPause = min(max(minPause, busy.wait), maxRetryAfter)
		}
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(minPause):
		}
		// The jitter keeps the nodes of a cluster from all coming back at once.
		rest, cancel := context.WithTimeout(ctx, pause/2+rand.N(pause)-minPause)
		_ = c.await(rest, func() bool { return c.flushing > 0 }) // Either way the pause is over.
		cancel()
	}
}

// noteAttempt counts a failed attempt. It warns when failures begin, and when more records have been dropped.
func (c *sender) noteAttempt(err error) {
	if err != nil {
		if partly, ok := errors.AsType[*partialError](err); !ok || partly.rejected > 0 {
			c.change(func() { c.counts.Failures++ })
		}
		if !c.warnedOfFailure {
			c.failureWarnings.Do(func() {
				c.warnedOfFailure = true
				c.warn(err)
			})
		}
	} else {
		c.warnedOfFailure = false
	}
	if dropped := c.Counts().Dropped; dropped > c.droppedAtLastWarning {
		c.fullWarnings.Do(func() {
			c.droppedAtLastWarning = dropped
			c.warn(errFull)
		})
	}
}

// requests joins blocks of one signal into requests of at most batchBytes, unless one record is larger. Each comes with its
// number of records.
func requests(blocks []queuedBlock) iter.Seq2[record.Request, int64] {
	return func(yield func(record.Request, int64) bool) {
		joined, records := record.Request{Signal: blocks[0].signal}, int64(0)
		for _, p := range blocks {
			b, err := record.DecodeBinary(p.data)
			if err != nil {
				panic(err) // It was encoded a moment ago, and never left memory.
			}
			for from, step := 0, 512; from < b.Len(); {
				to := min(from+step, b.Len())
				piece := b.Request(from, to).Proto
				if len(piece) > batchBytes && to-from > 1 {
					step = (to - from) / 2
					continue
				}
				if records > 0 && len(joined.Proto)+len(piece) > batchBytes {
					if !yield(joined, records) {
						return
					}
					joined.Proto, records = nil, 0
				}
				// Requests of one signal are joined by writing one after the other.
				joined.Proto = append(joined.Proto, piece...)
				records += int64(to - from)
				from = to
			}
		}
		yield(joined, records)
	}
}
