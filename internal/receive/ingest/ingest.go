// Package ingest is how all telemetry reaches a store: it checks requests, splits them into blocks, and appends those.
package ingest

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// Store keeps blocks, and drops the records that it already has.
type Store interface {
	// Append does not retain the blocks. If durable, they are on disk when it returns.
	Append(ctx context.Context, blocks []*record.Block, durable bool) error
}

// storeTimeout is how long a sender waits for a slow store before it is told to
// retry. The Collector gives an attempt 5 s, and the Python SDK all of them 10 s.
const storeTimeout = 4 * time.Second

var errSlow = errors.New("the store is not keeping up")

// FromNetwork returns a sink for senders that will not send again once
// acknowledged: success means on disk, and a slow store means a prompt refusal.
func FromNetwork(store Store) record.Sink { return sink{store, true} }

// FromFiles returns a sink for data that can be read again. It waits for a
// slow store, and leaves syncing to the caller.
func FromFiles(store Store) record.Sink { return sink{store, false} }

type sink struct {
	store   Store
	network bool
}

var splitters = sync.Pool{New: func() any { return new(record.Splitter) }}

// pooledBytes keeps the buffers of a rare huge request out of the pool.
const pooledBytes = 4 << 20

func (s sink) Ingest(ctx context.Context, request record.Request) (record.Outcome, error) {
	splitter := splitters.Get().(*record.Splitter)
	if len(request.Proto) <= pooledBytes {
		defer splitters.Put(splitter)
	}
	blocks, outcome, err := splitter.Split(request)
	if err != nil || len(blocks) == 0 {
		return outcome, err
	}
	if s.network {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, storeTimeout, errSlow)
		defer cancel()
	}
	if err := s.store.Append(ctx, blocks, s.network); err != nil {
		return record.Outcome{}, err
	}
	for _, b := range blocks {
		outcome.Added += b.Len()
	}
	return outcome, nil
}
