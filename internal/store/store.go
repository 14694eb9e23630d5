// Package store says what steplens needs of a place that keeps telemetry.
// There are two: local, a data folder, and clickhouse. storetest holds both to this contract.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// ErrNoData means that nothing was ever stored there.
var ErrNoData = errors.New("holds no steplens data")

// Store is a place that several processes may use at once. It is safe for concurrent use.
type Store interface {
	// String names the place, and holds no secret.
	fmt.Stringer

	// OpenWriter creates the store if need be.
	OpenWriter(ctx context.Context, options Options) (Writer, error)
	// Snapshot has all that was acknowledged before the call. It needs no right to write.
	Snapshot(ctx context.Context) (Snapshot, error)
	// Stamp cheaply returns a text that changes whenever a new Snapshot would differ.
	Stamp(ctx context.Context) (string, error)
	// Size returns the bytes that the records and their summaries take.
	Size(ctx context.Context) (int64, error)

	Notes
	// Alone runs work whenever this server holds a duty, which only one of the store's servers does at a time. It cancels
	// work's context before another server can take the duty, and returns when ctx ends.
	Alone(ctx context.Context, duty string, work func(context.Context))

	// Close must be called after the writers and snapshots are closed.
	Close()
}

// Notes are small values that a server keeps beside the records, and that outlast it.
type Notes interface {
	// ReadNote returns nil if none of that name was written.
	ReadNote(ctx context.Context, name string) ([]byte, error)
	// WriteNote replaces a note in one step. It needs an open Writer.
	WriteNote(ctx context.Context, name string, value []byte) error
}

// Options steer a Writer.
type Options struct {
	// Server refuses a data folder that another server has open.
	Server bool
	// Scratch skips syncing and the last compaction, for a data folder that is about to be thrown away.
	Scratch bool
	// Lean spends some speed on using less memory, for a program that runs beside a job.
	Lean bool
	// Log takes warnings. Nil discards them.
	Log *slog.Logger
}

// Writer adds and removes records. It is safe for concurrent use.
type Writer interface {
	// Append stores the blocks' records, but for those that are stored already. It
	// does not retain the blocks. If durable, they and all before them are on disk
	// when it returns; if not, only after a later Append that is, or Close.
	// Every error is a record.ErrUnavailable, after which it is safe to try again.
	Append(ctx context.Context, blocks []*record.Block, durable bool) error
	// AppendNew is Append, but on success leaves only the new records in each block.
	// It may also leave one that another process stores at the same moment.
	AppendNew(ctx context.Context, blocks []*record.Block, durable bool) error
	// Sync returns once all that was appended is on disk, and visible to a Snapshot.
	Sync(ctx context.Context) error
	// Added counts the new records of this Writer, as of the last Sync.
	Added() Counts
	// Remove removes records that were stored before the call. If it fails, some may be gone.
	Remove(ctx context.Context, removal Removal) error
	// Close syncs, and tidies up for as long as ctx allows.
	Close(ctx context.Context) error
}

// Counts are numbers of records, by signal.
type Counts [len(record.Signals)]int64

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	for signal := range c {
		c[signal] += other[signal]
	}
}

// Removal says which records to remove. The zero value removes none, and so only compacts.
type Removal struct {
	// Processes lose all their records.
	Processes []record.ProcessID `json:"processes"`
	// Before, in Unix nanoseconds, removes every earlier record. One with
	// impossible times goes with the last of its process's others, if not sooner.
	Before int64 `json:"before"`
}

// Snapshot is a store's records at one moment.
type Snapshot interface {
	record.Source
	Summaries
	// Warnings name what is missing or damaged, whose records are left out.
	Warnings() []error
	// BytesOf estimates the share of the store's size that some processes have.
	BytesOf(processes []record.ProcessID) int64
	// CutoffFor estimates the Removal.Before that leaves the given size, or returns zero if the records already fit. ends
	// has the true end of each process with records dated in the future, which would otherwise move the cutoff too late.
	CutoffFor(size int64, ends map[record.ProcessID]int64) int64
	Close()
}

// Shared is a Snapshot of a store with several servers, none of which hears all that is sent.
type Shared interface {
	// Heard says when processes last sent something new over the network. It must not be changed.
	Heard() map[record.ProcessID]time.Time
}

// ShareSince estimates the share of the records from first to last that lie at or after cutoff, assuming that they are
// spread evenly. end, unless it is zero, caps both first and last.
func ShareSince(cutoff, first, last, end int64) float64 {
	if end != 0 {
		first, last = min(first, end), min(last, end)
	}
	return min(max(float64(last-cutoff+1)/float64(last-first+1), 0), 1)
}
