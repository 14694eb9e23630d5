package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/steplens/steplens/internal/support/private"
)

var errLocked = errors.New("locked by another process")

// lock opens a file with a lock that lasts until it is closed or the process dies.
func lock(path string, flag, how int) (*os.File, error) {
	file, err := private.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); err == nil {
		return file, nil
	}
	file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errLocked
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// openShared opens a part so that removeUnread will spare it.
func openShared(path string) (*os.File, error) {
	file, err := lock(path, os.O_RDONLY, syscall.LOCK_SH)
	if errors.Is(err, errLocked) { // It is being removed.
		return nil, fs.ErrNotExist
	}
	if err != nil {
		return nil, err
	}
	// It may have been removed between the opening and the locking.
	if _, err := os.Stat(path); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// removeUnread removes a part unless a reader has it open.
func removeUnread(path string) error {
	file, err := lock(path, os.O_RDWR, syscall.LOCK_EX)
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(path), file.Close())
}

// writerLock makes a process the folder's writer. It locks the folder as well as the lock
// file, which could be deleted; the file is for NFS, which does not pass on a folder's locks.
type writerLock struct{ file, folder *os.File }

func (f folder) lockForWriter() (l writerLock, err error) {
	l.file, err = lock(f.path(writerLockName), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX)
	if err != nil {
		return l, err
	}
	// On a file system that cannot lock a folder, the file has to do.
	l.folder, err = lock(string(f), os.O_RDONLY, syscall.LOCK_EX)
	if errors.Is(err, errLocked) {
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
