package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/part"
	"github.com/steplens/steplens/internal/store/local/wal"
)

// limits are the writer's sizes and periods. Tests shrink them.
type limits struct {
	// logBytes is the size at which a log becomes parts. A reader holds the logs in memory.
	logBytes int64
	// partBytes is the size, before compression, up to which small parts are merged.
	partBytes int64
	// logAge is how long a log that stays small waits to become parts.
	logAge time.Duration
}

var defaultLimits = limits{logBytes: 48 << 20, partBytes: 48 << 20, logAge: 5 * time.Minute}

// leanLogBytes is the size of a log under store.Options.Lean.
const leanLogBytes = 6 << 20

const (
	// maxSealedLogs is how far the making of parts may fall behind before writes wait for it.
	maxSealedLogs = 2
	// maxLogEntries ends a log of tiny entries early, since each takes a reader nearly a kilobyte.
	maxLogEntries = 1 << 16
	// maxQueuedBytes bounds the batches that wait for a slow disk.
	maxQueuedBytes = 128 << 20
	// maxQueuedBatches is also the most that share one sync.
	maxQueuedBatches = 4096
)

// writer is the one process that changes a folder. It runs three goroutines:
// one commits batches to the log, one compacts, and one serves the inbox.
type writer struct {
	folder folder
	disk   disk
	limits limits
	log    *slog.Logger
	lock   writerLock
	// lastNumber is the highest that a log or a part has had.
	lastNumber atomic.Uint64

	queue       chan *batch
	queuedBytes *semaphore.Weighted
	active      *activeLog // the committing goroutine's
	// These two are the compacting goroutine's.
	firstLog         uint64
	manifestUnsynced bool // whether the latest manifest may not be on disk yet

	// Only the compacting goroutine changes parts, so it reads them without mu.
	mu        sync.Mutex
	sealed    []*sealedLog
	parts     []*livePart
	partIndex partIndex
	// flushErr is why the oldest sealed log could not become parts at the last try.
	flushErr error

	pendingWarning sync.Once

	removals              chan removalJob
	sealedOne, flushedOne chan struct{}
	closing               context.Context
	stop                  context.CancelFunc
	running               sync.WaitGroup
}

// sealedLog takes no more entries, and waits to become parts.
type sealedLog struct {
	number uint64
	index  logIndex
}

// livePart is an entry of the manifest. Part is nil if the file cannot be read.
type livePart struct {
	partEntry
	*part.Part
	// unmergeable marks damage that was found beyond the footer.
	unmergeable bool
}

// openWriter takes over a folder, or fails with errLocked.
func openWriter(f folder, d disk, l limits, log *slog.Logger) (*writer, error) {
	held, err := f.lockForWriter()
	if err != nil {
		return nil, err
	}
	w := &writer{
		folder: f, disk: d, limits: l, log: log, lock: held,
		queue: make(chan *batch, maxQueuedBatches), queuedBytes: semaphore.NewWeighted(maxQueuedBytes),
		partIndex: partIndex{log: log, sorted: map[*part.Extent][]record.Fingerprint{}},
		removals:  make(chan removalJob), sealedOne: make(chan struct{}, 1), flushedOne: make(chan struct{}, 1),
	}
	if err := w.recover(); err != nil {
		w.release()
		return nil, err
	}
	// A removal that was cut short may have left summaries, which must not be taken for those of records that come again.
	if err := w.removeSummariesAfter(sortedRemoval{}, nil); err != nil {
		log.Warn("cannot remove the summaries of records that have gone", "error", err)
	}
	w.closing, w.stop = context.WithCancel(context.Background())
	w.running.Go(w.commitLoop)
	w.running.Go(w.compactLoop)
	// Pending requests were acknowledged, so they come before anything new.
	w.emptyInbox()
	w.running.Go(w.inboxLoop)
	return w, nil
}

// recover picks up where the last writer stopped, however it stopped.
func (w *writer) recover() error {
	m, err := w.folder.readManifest()
	fresh := errors.Is(err, store.ErrNoData)
	if err != nil && !fresh {
		return err
	}
	for _, name := range []string{logsName, partsName, inboxName} {
		if err := w.folder.makeSubfolder(name); err != nil {
			return err
		}
	}
	_ = w.folder.makeSubfolder(summariesName) // Records can do without it. If a reader made it, the owner could not change its rights.
	if fresh {
		m = manifest{Format: Format, Parts: []partEntry{}}
		if err := w.disk.writeManifest(w.folder, m); err != nil {
			return err
		}
	}
	for _, loss := range w.folder.losses(m) {
		w.log.Warn(loss.Error())
	}
	if m.copiesDiffer {
		// This must not keep a full disk from being freed, and the next change tries again.
		if err := w.disk.writeManifest(w.folder, m); err != nil {
			w.log.Warn("cannot mend the manifest", "error", err)
		}
	}
	w.firstLog, w.manifestUnsynced = m.FirstLog, true
	for _, entry := range m.Parts {
		p, err := w.folder.openPart(entry)
		if err != nil {
			w.log.Warn(err.Error())
		}
		w.parts = append(w.parts, &livePart{partEntry: entry, Part: p})
	}

	parts, err := w.folder.list(partsName, partNamePattern)
	if err != nil {
		return err
	}
	logs, err := w.folder.list(logsName, logNamePattern)
	if err != nil {
		return err
	}
	last := max(m.FirstLog, m.lastPartNumber())
	for _, file := range append(parts, logs...) {
		last = max(last, file.number)
	}
	w.lastNumber.Store(last)
	for _, file := range logs {
		if file.number >= m.FirstLog {
			if err := w.recoverLog(file.number); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) recoverLog(number uint64) error {
	file, err := os.Open(w.folder.logPath(number))
	if err != nil {
		return err
	}
	defer file.Close()
	// A retry of what the last writer wrote but never synced will be acknowledged as a repeat.
	if err := w.disk.sync(file); err != nil {
		return err
	}
	entries, _, err := readLog(file)
	if err != nil {
		return err
	}
	index := logIndex{}
	err = eachBlock(file.Name(), entries, func(b *record.Block) error {
		s := index.of(stream{b.Signal, b.Process})
		for i := range b.Len() {
			s.add(b.Fingerprint(i))
		}
		return nil
	})
	w.sealed = append(w.sealed, &sealedLog{number, index})
	return err
}

func eachBlock(path string, entries []wal.Entry, visit func(*record.Block) error) error {
	for _, entry := range entries {
		b, err := entry.Block()
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := visit(b); err != nil {
			return err
		}
	}
	return nil
}

var errClosed = errors.New("it is shutting down")

// append stores the blocks' new records, and counts them. If ctx ends first, they may yet be stored.
func (w *writer) append(ctx context.Context, blocks []*record.Block, durable bool, newRows newRowsByBlock) (store.Counts, error) {
	b := newBatch(blocks, durable)
	b.newRows = newRows
	return w.submit(ctx, b)
}

func (w *writer) submit(ctx context.Context, b *batch) (store.Counts, error) {
	if err := w.queuedBytes.Acquire(ctx, b.weight()); err != nil {
		return store.Counts{}, context.Cause(ctx)
	}
	select {
	case w.queue <- b:
	case <-ctx.Done():
		w.queuedBytes.Release(b.weight())
		return store.Counts{}, context.Cause(ctx)
	case <-w.closing.Done():
		w.queuedBytes.Release(b.weight())
		return store.Counts{}, errClosed
	}
	select {
	case err := <-b.done:
		defer b.release()
		return b.added, err
	case <-ctx.Done():
		return store.Counts{}, context.Cause(ctx)
	case <-w.closing.Done():
		return store.Counts{}, errClosed
	}
}

func (b *batch) weight() int64 { return min(int64(len(b.log)), maxQueuedBytes) }

// close stops the writer, and turns the logs into parts for as long as ctx allows.
// Whatever it leaves undone is safe in the logs.
func (w *writer) close(ctx context.Context) error {
	w.stop()
	w.running.Wait()
	defer w.release()
	if err := w.seal(); err != nil {
		return err
	}
	if err := w.compact(ctx); err != nil && ctx.Err() == nil {
		w.log.Warn("the data is safe, but was left in the log", "error", err)
	}
	return nil
}

func (w *writer) release() {
	for _, p := range w.parts {
		if p.Part != nil {
			p.Close()
		}
	}
	if w.active != nil {
		w.active.file.Close()
	}
	w.lock.release()
}

func notify(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
