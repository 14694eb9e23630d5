package local

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/steplens/steplens/internal/support/private"
)

// disk makes writes durable. A scratch store's sync does nothing, and tests make it fail or stall.
type disk struct {
	sync func(*os.File) error
	// free, unless nil, gives the room on a folder's disk.
	free func(dir string) int64
}

// writeFile writes and syncs a file, and removes it if that fails.
func (d disk) writeFile(path string, write func(*os.File) error) error {
	file, err := private.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = d.sync(file)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(path)
	}
	return err
}

// syncPath syncs a file or a folder.
func (d disk) syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(d.sync(file), file.Close())
}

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
