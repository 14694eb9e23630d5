package local

import (
	"errors"
	"os"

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

// writeBytes is writeFile for content that is already in memory.
func (d disk) writeBytes(path string, content []byte) error {
	return d.writeFile(path, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	})
}

// syncPath syncs a file or a folder.
func (d disk) syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(d.sync(file), file.Close())
}
