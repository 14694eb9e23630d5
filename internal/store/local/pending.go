package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// A writer that is stopped by SIGSTOP, a debugger or a scheduler keeps its lock, and other processes must not lose records
// because of that. So a sender that gets no answer syncs its request, renames it to TIME-NAME.pending.append or .remove, and
// treats it as done. Snapshots include pending requests, and the next running writer carries them out in the order of their
// names.

const (
	pendingMark = ".pending"
	// maxPendingBytes bounds what one process leaves, since every reader holds it in memory.
	maxPendingBytes = 256 << 20
	// pendingFileBytes is the least that a request counts for: a block of the disk.
	pendingFileBytes = 4 << 10
)

func isPending(path string) bool {
	return strings.HasSuffix(path, pendingMark+appendSuffix) || strings.HasSuffix(path, pendingMark+removeSuffix)
}

// pendingPaths is in the order in which the requests were left.
func (f folder) pendingPaths() (paths []string, err error) {
	entries, err := os.ReadDir(f.path(inboxName))
	for _, entry := range entries {
		if isPending(entry.Name()) {
			paths = append(paths, f.path(inboxName, entry.Name()))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return paths, err
}

// stoppedWriter is what a sender remembers of a writer that it found stopped, so that it waits only once.
type stoppedWriter struct {
	mu           sync.Mutex
	lastActivity time.Time
	pendingBytes int
}

func (w *stoppedWriter) isKnown(lastActivity time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.pendingBytes > 0 && w.lastActivity.Equal(lastActivity)
}

// add counts a request, and returns the bytes that were left for this writer before it.
func (w *stoppedWriter) add(lastActivity time.Time, size int) (before int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lastActivity.Equal(lastActivity) {
		before = w.pendingBytes
	}
	w.lastActivity, w.pendingBytes = lastActivity, before+max(size, pendingFileBytes)
	return before
}

// leavePending makes the request in a file of the inbox durable.
func (s *Store) leavePending(path string, r request, lastActivity time.Time) error {
	stopped := fmt.Sprintf("the steplens command that has %s open is stopped", s.folder)
	before := s.stopped.add(lastActivity, len(r.content))
	if !r.canWait || before > maxPendingBytes {
		return fmt.Errorf("%s; let it go on, or end it", stopped)
	}
	if before == 0 {
		s.options.Log.Info(stopped + "; nothing is lost, but the disk is not tidied or freed until it goes on or ends")
	}
	name := fmt.Sprintf("%020d-%s%s%s", time.Now().UnixNano(), strings.TrimSuffix(filepath.Base(path), r.suffix), pendingMark, r.suffix)
	if err := s.disk.syncPath(path); err != nil {
		return err
	}
	if err := os.Rename(path, s.folder.path(inboxName, name)); err != nil {
		return err
	}
	return s.disk.syncPath(s.folder.path(inboxName))
}

// takePending carries out pending requests in order. Those that the disk has no room for stay for the next try.
func (w *writer) takePending(paths []string) {
	for together := true; len(paths) > 0; {
		count := 1
		if together {
			count = countJoinable(paths)
		}
		_, err := w.carryOutRequests(paths[:count]...)
		damaged := errors.Is(err, errDamagedRequest)
		switch {
		case err == nil:
			for _, path := range paths[:count] {
				os.Remove(path) // If it stays, it is found to be a repeat.
			}
		case damaged && count > 1:
			together = false
			continue
		case w.closing.Err() != nil:
			return
		case damaged || filepath.Ext(paths[0]) == removeSuffix && !isFull(err):
			w.log.Warn("cannot do what another steplens command asked for", "error", err)
			_ = os.Rename(paths[0], paths[0]+refusedSuffix) // Failing that, it is refused again.
		default:
			w.pendingWarning.Do(func() { w.log.Warn("cannot take in what waits in the inbox; will keep trying", "error", err) })
			return
		}
		paths = paths[count:]
	}
}

// countJoinable counts the first requests that can be carried out as one.
func countJoinable(paths []string) (count int) {
	for size := int64(0); count < len(paths) && size < handOverBytes && filepath.Ext(paths[count]) == appendSuffix; count++ {
		size += pendingFileBytes
		if info, err := os.Stat(paths[count]); err == nil {
			size += info.Size()
		}
	}
	return max(count, 1)
}

var errRemovalWaits = errors.New("a run that was removed and then stored again still shows its old records, " +
	"because the steplens command that has the data folder open is stopped; let that go on, or end it")

// pendingChanges is what the pending requests add and remove.
type pendingChanges struct {
	blocks   []*record.Block
	removed  map[record.ProcessID]bool
	warnings []error
}

// readPending must come before the logs are opened, or a request that the writer moves there meanwhile would be in neither.
func (f folder) readPending() (p pendingChanges, err error) {
	paths, err := f.pendingPaths()
	p.removed = map[record.ProcessID]bool{}
	for _, path := range paths {
		err := p.read(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			p.warnings = append(p.warnings, fmt.Errorf("%w, so what it holds is left out", err))
		}
	}
	return p, err
}

func (p *pendingChanges) read(path string) error {
	if filepath.Ext(path) == appendSuffix {
		blocks, err := readAppend(path)
		p.blocks = append(p.blocks, blocks...)
		// A snapshot can hide only whole processes, so one that is stored again after its removal shows its old records too.
		for _, b := range blocks {
			if p.removed[b.Process] && !slices.Contains(p.warnings, errRemovalWaits) {
				p.warnings = append(p.warnings, errRemovalWaits)
			}
			delete(p.removed, b.Process)
		}
		return err
	}
	removal, err := readRemoval(path)
	for _, id := range removal.Processes {
		p.removed[id] = true
	}
	return err
}

// applyPending adds the records that the snapshot does not have yet, and hides the processes that are to be removed.
func (s *Snapshot) applyPending(p pendingChanges) error {
	s.warnings = append(s.warnings, p.warnings...)
	isNew := map[stream]map[record.Fingerprint]bool{}
	for _, b := range p.blocks {
		of := stream{b.Signal, b.Process}
		if isNew[of] == nil {
			isNew[of] = map[record.Fingerprint]bool{}
		}
		for i := range b.Len() {
			isNew[of][b.Fingerprint(i)] = true
		}
	}
	for of, fingerprints := range isNew {
		query := record.Query{Signal: of.signal, Processes: []record.ProcessID{of.process}, Columns: record.FingerprintColumns(of.signal)}
		err := s.Scan(context.Background(), query, func(b *record.Block) error {
			for i := range b.Len() {
				delete(fingerprints, b.Fingerprint(i))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, b := range p.blocks {
		s.addNew(b, isNew[stream{b.Signal, b.Process}])
	}
	var err error
	if len(p.blocks) > 0 {
		err = s.listProcesses()
	}
	s.processes = slices.DeleteFunc(s.processes, func(process *record.Process) bool { return p.removed[process.ID] })
	return err
}

// addNew adds the records of a block that isNew has, and takes them out of it.
func (s *Snapshot) addNew(b *record.Block, isNew map[record.Fingerprint]bool) {
	var rows []int
	for i := range b.Len() {
		if fingerprint := b.Fingerprint(i); isNew[fingerprint] {
			rows = append(rows, i)
			delete(isNew, fingerprint)
		}
	}
	if len(rows) > 0 {
		b.Keep(rows)
		s.recent.Add(b)
	}
}
