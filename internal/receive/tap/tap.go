// Package tap shows a server's other parts each record that is new to its store.
//
// They see it once, however often it arrives: by a sender's retry, from a file
// that is read again after a restart, or round a loop of servers that forward to each other.
package tap

import (
	"context"
	"errors"

	"github.com/steplens/steplens/internal/record"
)

// Store is a store that tells which records it did not have.
type Store interface {
	// AppendNew is Append, but on success leaves only the new records in each block.
	AppendNew(ctx context.Context, blocks []*record.Block, durable bool) error
}

// Tap is an ingest.Store in front of another.
type Tap struct {
	Store Store
	// New is given each block of new records, which it must not keep or change.
	New func(context.Context, *record.Block)
	// Count is told how many of a request's records were new, and how many were not.
	Count func(signal record.Signal, added, repeated int)
}

// Append implements ingest.Store.
func (t *Tap) Append(ctx context.Context, blocks []*record.Block, durable bool) error {
	offered := rows(blocks)
	err := t.Store.AppendNew(ctx, blocks, durable)
	// A write that its sender gave up on may still complete, and the retry would then count as a repeat. So its records are
	// passed on now: twice is better than never.
	abandoned := ctx.Err() != nil && errors.Is(err, context.Cause(ctx))
	if err != nil && !abandoned || offered == 0 {
		return err
	}
	if err == nil {
		t.Count(blocks[0].Signal, rows(blocks), offered-rows(blocks))
	}
	for _, b := range blocks {
		if b.Len() > 0 {
			t.New(ctx, b)
		}
	}
	return err
}

func rows(blocks []*record.Block) (n int) {
	for _, b := range blocks {
		n += b.Len()
	}
	return n
}
