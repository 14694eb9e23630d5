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
	// Pauses between attempts double from the first to the longest, which is the Collector's.
	firstPause   = 500 * time.Millisecond
	longestPause = 30 * time.Second
	// longestAskedPause keeps a mistaken Retry-After from ending delivery.
	longestAskedPause = 5 * time.Minute
)

// courier is the goroutine that empties a queue.
type courier struct {
	*Queue
	// failing is whether the present run of failures has been warned of, and dropped the count at the last warning of an overflow.
	failing                       bool
	dropped                       int64
	failureWarnings, fullWarnings rate.Sometimes
}

func (c *courier) run(ctx context.Context) {
	defer close(c.done)
	for c.await(ctx, func() bool { return len(c.waiting) > 0 }) == nil {
		var parcels []parcel
		size := 0
		c.change(func() {
			for len(c.waiting) > 0 && (size == 0 || c.waiting[0].signal == parcels[0].signal && size+c.waiting[0].size() <= batchBytes) {
				size += c.waiting[0].size()
				parcels = append(parcels, c.take())
			}
		})
		for request, records := range requests(parcels) {
			refused, err := c.deliver(ctx, request, records)
			if err != nil {
				return
			}
			c.change(func() {
				c.counts.Waiting -= records
				c.counts.Refused, c.counts.Delivered = c.counts.Refused+refused, c.counts.Delivered+records-refused
			})
		}
		c.change(func() { c.bytes -= size })
	}
}

// deliver tries until the destination takes or refuses the request. It fails only if ctx ends.
func (c *courier) deliver(ctx context.Context, request record.Request, records int64) (refused int64, _ error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := c.destination.Send(ctx, request)
		if err != nil && ctx.Err() != nil {
			return 0, ctx.Err()
		}
		c.note(err)
		if partly, ok := errors.AsType[*partialError](err); ok {
			return min(partly.rejected, records), nil
		}
		switch {
		case err == nil:
			return 0, nil
		case errors.Is(err, ErrRefused):
			return records, nil
		}
		least := firstPause / 2
		if busy, ok := errors.AsType[*busyError](err); ok {
			least = min(max(least, busy.wait), longestAskedPause)
		}
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(least):
		}
		// The jitter keeps the nodes of a cluster from all coming back at once.
		rest, cancel := context.WithTimeout(ctx, pause/2+rand.N(pause)-least)
		_ = c.await(rest, func() bool { return c.flushing > 0 }) // Either way the pause is over.
		cancel()
	}
}

// note counts an attempt's failure, and warns of what is new.
func (c *courier) note(err error) {
	if err != nil {
		if partly, ok := errors.AsType[*partialError](err); !ok || partly.rejected > 0 {
			c.change(func() { c.counts.Failures++ })
		}
		if !c.failing {
			c.failureWarnings.Do(func() {
				c.failing = true
				c.warn(err)
			})
		}
	} else {
		c.failing = false
	}
	if dropped := c.Counts().Dropped; dropped > c.dropped {
		c.fullWarnings.Do(func() {
			c.dropped = dropped
			c.warn(errFull)
		})
	}
}

// requests joins parcels of one signal into requests of at most batchBytes,
// unless one record is larger. Each comes with its number of records.
func requests(parcels []parcel) iter.Seq2[record.Request, int64] {
	return func(yield func(record.Request, int64) bool) {
		joined, records := record.Request{Signal: parcels[0].signal}, int64(0)
		for _, p := range parcels {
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
				joined.Proto, records, from = append(joined.Proto, piece...), records+int64(to-from), to
			}
		}
		yield(joined, records)
	}
}
