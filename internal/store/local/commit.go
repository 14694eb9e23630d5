package local

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local/wal"
	"github.com/steplens/steplens/internal/support/private"
)

// activeLog is the log that takes entries.
type activeLog struct {
	sealedLog
	file    *os.File
	created time.Time
	// size is where the next entry goes, and synced how much is known to be on disk.
	size, synced int64
	entries      int
	// hasExtraBytes means that a failed commit left bytes beyond size.
	hasExtraBytes bool
}

// commitLoop commits all the batches that are waiting together, so that they share one sync.
func (w *writer) commitLoop() {
	ticker := time.NewTicker(w.limits.logAge / 4)
	defer ticker.Stop()
	var group []*batch
	for {
		select {
		case <-w.closing.Done():
			return
		case <-ticker.C:
		case b := <-w.queue:
			group = append(group[:0], b)
			// The bound on bytes keeps a log from overshooting its size by much.
			for size := len(b.log); len(w.queue) > 0 && len(group) < maxQueuedBatches && int64(size) < w.limits.logBytes/4; size += len(b.log) {
				b = <-w.queue
				group = append(group, b)
			}
			w.answerAll(group)
		}
		if w.active != nil && w.active.size > 0 && time.Since(w.active.created) >= w.limits.logAge {
			if full, _ := w.backlog(); !full {
				if err := w.seal(); err != nil {
					w.log.Warn("cannot finish the log", "error", err)
				}
			}
		}
	}
}

func (w *writer) answerAll(group []*batch) {
	var commitErr error
	if slices.ContainsFunc(group, func(b *batch) bool { return !b.endsLog }) {
		commitErr = w.commit(group)
	}
	for _, b := range group {
		w.queuedBytes.Release(b.weight())
		if b.endsLog {
			b.done <- w.seal()
		} else {
			b.done <- commitErr
		}
	}
	clear(group)
}

// commit writes a group's new records. If it fails, none of them is stored.
func (w *writer) commit(group []*batch) error {
	incoming := int64(0)
	for _, b := range group {
		incoming += int64(len(b.log))
	}
	if err := w.lock.check(); err != nil {
		return err
	}
	if err := w.ensureDiskRoom(incoming); err != nil {
		return err
	}
	if err := w.ensureActiveLog(); err != nil {
		return err
	}
	log := w.active
	before := log.size
	var undo []func()
	var err error
	durable := false
	for i := 0; i < len(group) && err == nil; i++ {
		var entries []byte
		entries, err = w.dropRepeats(group[i], &undo)
		if err == nil {
			_, err = log.file.WriteAt(entries, log.size)
		}
		log.size += int64(len(entries))
		log.entries += len(group[i].blocks)
		durable = durable || group[i].durable
	}
	if err == nil && durable {
		err = w.syncLog()
	}
	if err != nil {
		for _, forget := range slices.Backward(undo) {
			forget()
		}
		log.size, log.hasExtraBytes = before, true
		// Should this fail too, nothing more is written until it succeeds.
		return errors.Join(err, log.trim())
	}
	return nil
}

// dropRepeats notes a batch's new records as seen, and returns their entries for the log.
func (w *writer) dropRepeats(b *batch, undo *[]func()) ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// rewritten stays nil while the entries can be written as they were prepared.
	var rewritten []byte
	var rows []int
	logStart, fingerprintsStart := 0, 0
	for i := range b.blocks {
		block := &b.blocks[i]
		entry := wal.Entry(b.log[logStart:block.logEnd])
		all := b.fingerprints[fingerprintsStart:block.fingerprintsEnd]
		index, earlier := w.active.index.of(block.stream), w.earlierLookups(block)
		fresh := all[:0]
		rows = slices.Grow(rows[:0], len(all))
		for row, f := range all {
			if !index.has(f) && !anyHas(earlier, f) {
				index.add(f)
				fresh = append(fresh, f)
				rows = append(rows, row)
			}
		}
		*undo = append(*undo, func() { index.forget(fresh) })
		b.added[block.signal] += int64(len(fresh))
		if b.newRows != nil && len(fresh) < len(all) {
			b.newRows[i] = slices.Clone(rows)
		}

		if len(fresh) < len(all) && rewritten == nil {
			rewritten = append([]byte{}, b.log[:logStart]...)
		}
		if len(fresh) == len(all) && rewritten != nil {
			rewritten = append(rewritten, entry...)
		} else if 0 < len(fresh) && len(fresh) < len(all) {
			decoded, err := entry.Block()
			if err != nil {
				return nil, err
			}
			decoded.Keep(rows)
			rewritten = wal.Append(rewritten, decoded)
		}
		logStart, fingerprintsStart = block.logEnd, block.fingerprintsEnd
	}
	if rewritten != nil {
		return rewritten, nil
	}
	return b.log, nil
}

func anyHas(tests []func(record.Fingerprint) bool, f record.Fingerprint) bool {
	for _, has := range tests {
		if has(f) {
			return true
		}
	}
	return false
}

// ensureActiveLog makes sure that there is an active log that is not full. It waits for the compactor if that is behind.
func (w *writer) ensureActiveLog() error {
	if w.active != nil && w.active.size < w.limits.logBytes && w.active.entries < maxLogEntries {
		return errors.Join(w.restoreActive(), w.active.trim())
	}
	for {
		full, err := w.backlog()
		if !full {
			break
		}
		if err != nil {
			return err
		}
		select {
		case <-w.flushedOne:
		case <-w.closing.Done():
			return errClosed
		}
	}
	if err := w.seal(); err != nil {
		return err
	}
	number := w.lastNumber.Add(1)
	file, err := w.createLog(number)
	if err != nil {
		return err
	}
	w.active = &activeLog{sealedLog: sealedLog{number, logIndex{}}, file: file, created: time.Now()}
	w.listLogs()
	return nil
}

func (w *writer) createLog(number uint64) (*os.File, error) {
	if err := w.lock.check(); err != nil {
		return nil, err
	}
	if private.Mkdir(w.folder.path(logsName)) == nil { // It had been deleted.
		if err := w.disk.syncPath(string(w.folder)); err != nil {
			return nil, err
		}
	}
	file, err := private.OpenFile(w.folder.logPath(number), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	if err := w.disk.syncPath(w.folder.path(logsName)); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return file, nil
}

// backlog reports whether too many logs wait to become parts, and why they cannot, if that is known.
func (w *writer) backlog() (full bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.sealed) >= maxSealedLogs, w.flushErr
}

func (l *activeLog) trim() error {
	if !l.hasExtraBytes {
		return nil
	}
	err := l.file.Truncate(l.size)
	l.hasExtraBytes = err != nil
	return err
}

func (w *writer) syncLog() error {
	if w.active.synced == w.active.size {
		return nil
	}
	if err := w.disk.sync(w.active.file); err != nil {
		return err
	}
	w.active.synced = w.active.size
	return nil
}

// seal hands the active log, if any, to the compactor.
func (w *writer) seal() error {
	if err := w.lock.check(); err != nil || w.active == nil {
		return err
	}
	if err := errors.Join(w.restoreActive(), w.active.trim(), w.syncLog()); err != nil {
		return err
	}
	w.active.file.Close() // All of it is synced.
	w.mu.Lock()
	w.sealed = append(w.sealed, &w.active.sealedLog)
	w.mu.Unlock()
	w.active = nil
	notify(w.sealedOne)
	return nil
}
