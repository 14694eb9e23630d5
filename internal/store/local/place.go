package local

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/steplens/steplens/internal/store"
)

// At returns the store in a data folder, which need not exist yet.
func At(dir string) store.Store { return place(dir) }

// place implements store.Store for the path of a data folder.
type place string

func (p place) String() string { return string(p) }

func (p place) OpenWriter(_ context.Context, options store.Options) (store.Writer, error) {
	s, err := Open(string(p), options)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (p place) Snapshot(context.Context) (store.Snapshot, error) {
	s, err := OpenSnapshot(string(p))
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (p place) Stamp(context.Context) (string, error) { return Stamp(string(p)), nil }

func (p place) Size(context.Context) (int64, error) { return Size(string(p)) }

// Alone runs work at once, since a folder has only one server.
func (place) Alone(ctx context.Context, _ string, work func(context.Context)) {
	work(ctx)
	<-ctx.Done()
}

func (p place) ReadNote(_ context.Context, name string) ([]byte, error) {
	value, err := os.ReadFile(folder(p).path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

func (p place) WriteNote(_ context.Context, name string, value []byte) error {
	if err := realDisk.writeBytes(folder(p).path(name+newSuffix), value); err != nil {
		return err
	}
	return folder(p).replace(name)
}

func (place) Close() {}
