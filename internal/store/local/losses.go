package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/steplens/steplens/internal/support/private"
)

// People and scripts that free a disk delete *.log and *.lock. This file has
// what notices that, so that no record is lost without a word, and none is
// acknowledged into a file that is gone.

// listLogs notes which logs there are. The list only serves to name one that
// goes missing, so it is not synced, and a failure to write it stops nothing.
func (w *writer) listLogs() {
	numbers := []uint64{w.active.number}
	w.mu.Lock()
	for _, log := range w.sealed {
		numbers = append(numbers, log.number)
	}
	w.mu.Unlock()
	text, _ := json.Marshal(numbers) // Numbers always encode.
	if private.WriteFile(w.folder.path(logListName+newSuffix), text) == nil {
		_ = w.folder.replace(logListName)
	}
}

// losses names a lost copy of the manifest, and the live logs that are missing.
func (f folder) losses(m manifest) (warnings []error) {
	if m.fault != "" {
		warnings = append(warnings, fmt.Errorf("%s; its copy stands in, so nothing is lost, and the next command that writes mends it", m.fault))
	}
	var numbers []uint64
	if text, err := os.ReadFile(f.path(logListName)); err != nil || json.Unmarshal(text, &numbers) != nil {
		return warnings
	}
	for _, number := range numbers {
		if _, err := os.Stat(f.logPath(number)); number >= m.FirstLog && errors.Is(err, fs.ErrNotExist) {
			warnings = append(warnings, f.missingLog(number))
		}
	}
	return warnings
}

func (f folder) missingLog(number uint64) error {
	return fmt.Errorf("%s is missing, so its records are left out; the files in %s are data, and must not be cleared", f.logPath(number), f.path(logsName))
}

// openSealed opens a log for the compactor. One that is gone reads as empty, or it would hold up all later ones.
func (w *writer) openSealed(number uint64) (*os.File, error) {
	file, err := os.Open(w.folder.logPath(number))
	if errors.Is(err, fs.ErrNotExist) {
		w.log.Warn(w.folder.missingLog(number).Error())
		return w.createLog(number)
	}
	return file, err
}

// restoreActive writes the active log again if it was deleted, from the file that is still open.
func (w *writer) restoreActive() error {
	log := w.active
	if _, err := os.Stat(log.file.Name()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := w.createLog(log.number)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, io.NewSectionReader(log.file, 0, log.size)); err == nil {
		err = w.disk.sync(file)
	}
	if err != nil {
		return errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	log.file.Close()
	log.file, log.synced = file, log.size
	w.log.Warn(file.Name() + " was deleted while in use, and has been written again; it is data, and must not be cleared")
	return nil
}

// writerLock makes a process the folder's writer. It locks the folder as well as the lock
// file, which could be deleted; the file is for NFS, which does not pass on a folder's locks.
type writerLock struct{ file, folder *os.File }

func (f folder) lockForWriter() (l writerLock, err error) {
	if l.file, err = lock(f.path(writerLockName), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX); err != nil {
		return l, err
	}
	// On a file system that cannot lock a folder, the file has to do.
	if l.folder, err = lock(string(f), os.O_RDONLY, syscall.LOCK_EX); errors.Is(err, errLocked) {
		l.file.Close()
		return l, err
	}
	return l, nil
}

func (l writerLock) release() {
	if l.folder != nil {
		l.folder.Close()
	}
	l.file.Close()
}

// check fails if the folder's path no longer leads to the folder that is locked.
func (l writerLock) check() error {
	if l.folder == nil {
		return nil
	}
	locked, err := l.folder.Stat()
	if err != nil {
		return err
	}
	if now, err := os.Stat(l.folder.Name()); err != nil || !os.SameFile(locked, now) {
		return fmt.Errorf("%s was deleted or moved while in use; put it back, or restart steplens", l.folder.Name())
	}
	return nil
}
