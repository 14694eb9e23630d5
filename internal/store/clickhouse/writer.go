package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

var errClosed = errors.New("the store is closed")

// writer implements store.Writer. Records that must be durable at once share an
// insert with those of other callers (gather.go). The rest are held until they fill one.
type writer struct {
	store    *Store
	gatherer *gatherer

	// holding guards held. Unlike with a mutex, a caller can stop waiting for it.
	holding *semaphore.Weighted
	// held has the records that need not be durable yet. It is kept for the next try if its insert fails, and is nil after
	// Close.
	held *batch

	mu    sync.Mutex
	added store.Counts
}

// OpenWriter implements store.Store.
func (s *Store) OpenWriter(ctx context.Context, options store.Options) (store.Writer, error) {
	if _, err := s.ready(ctx, true); err != nil {
		return nil, err
	}
	w := &writer{store: s, holding: semaphore.NewWeighted(1), held: newBatch(&batch{})}
	w.gatherer = newGatherer(func(ctx context.Context, b *batch) error { return w.insert(ctx, b, true) }, options.Log)
	return w, nil
}

func (w *writer) Append(ctx context.Context, blocks []*record.Block, durable bool) error {
	_, err := w.append(ctx, blocks, durable, false)
	return err
}

func (w *writer) AppendNew(ctx context.Context, blocks []*record.Block, durable bool) error {
	isNew, err := w.append(ctx, blocks, durable, true)
	if err != nil {
		return err
	}
	at := 0
	for _, b := range blocks {
		var kept []int
		for i := range b.Len() {
			if isNew(at + i) {
				kept = append(kept, i)
			}
		}
		at += b.Len()
		if len(kept) < b.Len() {
			b.Keep(kept)
		}
	}
	return nil
}

// append stores the blocks. If judge is set, isNew says whether the n-th of all their records was new.
func (w *writer) append(ctx context.Context, blocks []*record.Block, durable, findNew bool) (isNew func(n int) bool, err error) {
	var (
		rows   []int
		stored []bool
	)
	if !durable {
		rows, stored, err = w.hold(ctx, blocks, findNew)
	} else if err = w.withHeld(ctx, 0, nil); err == nil && len(blocks) > 0 {
		rows, stored, err = w.gatherer.add(ctx, blocks)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", record.ErrUnavailable, err)
	}
	return func(n int) bool { return rows[n] != repeat && !stored[rows[n]] }, nil
}

func (w *writer) hold(ctx context.Context, blocks []*record.Block, findNew bool) (rows []int, stored []bool, err error) {
	err = w.withHeld(ctx, maxBatchBytes, func(b *batch) error {
		// The lookup comes first, so that a call that fails has added nothing.
		var found []bool
		if findNew {
			var ids []identity
			for _, block := range blocks {
				for i := range block.Len() {
					ids = append(ids, identity{stream{block.Signal, block.Process}, block.Fingerprint(i)})
				}
			}
			if err := w.store.markStored(ctx, b); err != nil {
				return err
			}
			found, err = w.store.findStored(ctx, len(ids), func(i int) identity { return ids[i] })
			if err != nil {
				return err
			}
		}
		rows = b.add(blocks)
		for i, isStored := range found {
			if rows[i] != repeat {
				b.stored = append(b.stored, isStored)
			}
		}
		stored = b.stored
		return nil
	})
	return rows, stored, err
}

// withHeld inserts the held batch if it is larger than bytes. It then calls use, if that is not nil, with the lock still
// held.
func (w *writer) withHeld(ctx context.Context, bytes int, use func(*batch) error) error {
	if err := w.holding.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer w.holding.Release(1)
	if w.held == nil {
		return errClosed
	}
	if w.held.rows() > 0 && w.held.size() > bytes {
		bounded, cancel := context.WithTimeoutCause(ctx, insertTimeout, errNoAnswer)
		defer cancel()
		if err := w.insert(bounded, w.held, false); err != nil {
			return err
		}
		w.held = newBatch(w.held)
	}
	if use == nil {
		return nil
	}
	return use(w.held)
}

func (w *writer) insert(ctx context.Context, b *batch, heard bool) error {
	if b.rows() == 0 {
		return nil
	}
	if err := w.store.insert(ctx, b, heard); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for row, stored := range b.stored {
		if !stored {
			w.added[b.signals[row]]++
		}
	}
	return nil
}

func (w *writer) Sync(ctx context.Context) error { return w.Append(ctx, nil, true) }

func (w *writer) Added() store.Counts {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.added
}

func (w *writer) Close(ctx context.Context) error {
	defer w.gatherer.close()
	err := w.withHeld(ctx, 0, func(*batch) error {
		w.held = nil
		return nil
	})
	if errors.Is(err, errClosed) {
		return nil
	}
	return err
}
