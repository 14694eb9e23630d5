package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"syscall"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/wal"
	"github.com/steplens/steplens/internal/support/private"
)

var (
	realDisk    = disk{sync: (*os.File).Sync, free: freeBytes}
	scratchDisk = disk{sync: func(*os.File) error { return nil }}
)

// handOverBytes of entries that need not be durable yet go to the writer at a time.
const handOverBytes = 16 << 20

// Store writes to a data folder: as its writer if it has none, and otherwise
// by handing records to the process that is. It is safe for concurrent use.
type Store struct {
	folder     folder
	options    store.Options
	disk       disk
	limits     limits
	serverLock *os.File

	// inUse is read-locked by each call that may use the writer, and locked by StepAside.
	inUse   sync.RWMutex
	stopped stoppedWriter

	mu     sync.Mutex
	writer *writer
	closed bool
	// held is entries that wait to be handed over, and heldRecords counts their records.
	held        []byte
	heldRecords store.Counts
	added       store.Counts
}

// Open opens a data folder for writing, and creates it if need be.
func Open(dir string, options store.Options) (*Store, error) {
	d := realDisk
	if options.Scratch {
		d = scratchDisk
	}
	l := defaultLimits
	if options.Lean {
		l.logBytes = leanLogBytes
	}
	return open(dir, options, d, l)
}

func open(dir string, options store.Options, d disk, l limits) (*Store, error) {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	s := &Store{folder: folder(dir), options: options, disk: d, limits: l}
	// A folder that cannot be used is refused before anything is put in it.
	if _, err := s.folder.readManifest(); err != nil && !errors.Is(err, store.ErrNoData) {
		return nil, err
	}
	err := private.MakeFolder(dir)
	s.folder.correctRights()
	if err == nil && options.Server {
		s.serverLock, err = lock(s.folder.path(serverLockName), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX)
		if errors.Is(err, errLocked) {
			return nil, fmt.Errorf("another steplens serve has %s open; stop it, or use another --data", dir)
		}
	}
	if err == nil {
		_, err = s.tryToBecomeWriter()
	}
	if err != nil {
		s.unlockServer()
		return nil, fmt.Errorf("open the data folder: %w", err)
	}
	return s, nil
}

// tryToBecomeWriter returns this store's writer, and nil while another process is the writer.
func (s *Store) tryToBecomeWriter() (*writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.writer == nil {
		w, err := openWriter(s.folder, s.disk, s.limits, s.options.Log)
		if err != nil && !errors.Is(err, errLocked) {
			return nil, err
		}
		s.writer = w
	}
	return s.writer, nil
}

// Append implements store.Writer.
func (s *Store) Append(ctx context.Context, blocks []*record.Block, durable bool) error {
	return s.appendCounted(ctx, blocks, durable, nil)
}

// AppendNew implements store.Writer. While another process is the writer, it cannot tell, and leaves all the records.
func (s *Store) AppendNew(ctx context.Context, blocks []*record.Block, durable bool) error {
	newRows := newRowsByBlock{}
	if err := s.appendCounted(ctx, blocks, durable, newRows); err != nil {
		return err
	}
	for i, rows := range newRows {
		blocks[i].Keep(rows)
	}
	return nil
}

func (s *Store) appendCounted(ctx context.Context, blocks []*record.Block, durable bool, newRows newRowsByBlock) error {
	added, err := s.append(ctx, blocks, durable, newRows)
	if err != nil {
		if isFull(err) {
			err = fmt.Errorf("the disk is full; free some space, or remove a run with 'steplens rm': %w", err)
		}
		return fmt.Errorf("%w: %w", record.ErrUnavailable, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.added.Add(added)
	return nil
}

func (s *Store) append(ctx context.Context, blocks []*record.Block, durable bool, newRows newRowsByBlock) (store.Counts, error) {
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	s.mu.Lock()
	w := s.writer
	earlier := len(s.held)
	earlierRecords := s.heldRecords
	if w != nil && earlier == 0 {
		s.mu.Unlock()
		return w.append(ctx, blocks, durable, newRows)
	}
	for _, b := range blocks {
		s.held = wal.Append(s.held, b)
		s.heldRecords[b.Signal] += int64(b.Len())
	}
	log, records := s.held, s.heldRecords
	if len(log) == 0 || !durable && len(log) < handOverBytes {
		s.mu.Unlock()
		return store.Counts{}, nil
	}
	s.held, s.heldRecords = nil, store.Counts{}
	s.mu.Unlock()

	added, err := s.handOver(ctx, request{content: log, suffix: appendSuffix, records: records, canWait: true})
	if err != nil {
		// Earlier calls were told that theirs would be stored.
		s.mu.Lock()
		s.held = append(s.held, log[:earlier]...)
		s.heldRecords.Add(earlierRecords)
		s.mu.Unlock()
	}
	return added, err
}

// Sync implements store.Writer.
func (s *Store) Sync(ctx context.Context) error { return s.Append(ctx, nil, true) }

// Added implements store.Writer. Records that were left for a stopped writer all count as new.
func (s *Store) Added() store.Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.added
}

// CheckWritable fails if the folder has no room for this process's records, or does not let it write.
func (s *Store) CheckWritable() error {
	if err := private.CheckWritable(string(s.folder)); err != nil {
		return fmt.Errorf("write to the data folder: %w", err)
	}
	return nil
}

// StepAside lets another process be the folder's writer while a function runs. Other calls wait for it.
func (s *Store) StepAside(meanwhile func()) {
	s.inUse.Lock()
	defer s.inUse.Unlock()
	s.mu.Lock()
	w, closed := s.writer, s.closed
	s.writer = nil
	s.mu.Unlock()
	if w != nil && !closed {
		noCompaction, cancel := context.WithCancel(context.Background())
		cancel()
		if err := w.close(noCompaction); err != nil {
			s.options.Log.Warn("cannot finish the log", "error", err)
		}
	}
	meanwhile()
	_, _ = s.tryToBecomeWriter() // The next write tries again, and says what is wrong.
}

// Close syncs, and compacts for as long as ctx allows. What that leaves undone is safe in the log.
func (s *Store) Close(ctx context.Context) error {
	defer s.unlockServer()
	var err error
	s.mu.Lock()
	holding := len(s.held) > 0
	s.mu.Unlock()
	if holding {
		err = s.Sync(ctx)
	}

	s.inUse.RLock()
	defer s.inUse.RUnlock()
	s.mu.Lock()
	w, closed := s.writer, s.closed
	s.closed = true
	s.mu.Unlock()
	if w == nil || closed {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.options.Scratch {
		cancel()
	}
	return errors.Join(err, w.close(ctx))
}

func (s *Store) unlockServer() {
	if s.serverLock != nil {
		s.serverLock.Close()
	}
}
