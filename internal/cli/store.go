package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/support/private"
)

// compactTime bounds the compaction on the way out. With the time to drain
// the receiver, it lets the command end within ten seconds of a signal.
const compactTime = 5 * time.Second

// dataFlags say where a command's data is, and how to read its names.
type dataFlags struct {
	// url is a plain string, since a flag's own error would repeat the password in it.
	dir, url     string
	dialectFiles []string
	// defaultDir is set once the store is located, if nothing named one.
	defaultDir string
	// dialect is set before the command runs.
	dialect *dialect.Dialect
}

// addDataFlags gives a command --data, --store and --dialect, and checks them before it runs.
func addDataFlags(command *cobra.Command) *dataFlags {
	f, flags := &dataFlags{}, command.Flags()
	flags.StringVar(&f.dir, "data", "", "keep data in `DIR` (default $STEPLENS_DATA, else steplens in your data folder)")
	flags.StringVar(&f.url, "store", "", "keep data in ClickHouse, at the `URL` clickhouse://HOST:PORT/DATABASE (default $STEPLENS_STORE)")
	flags.StringArrayVar(&f.dialectFiles, "dialect", nil, "also know the names that `FILE` maps; may be repeated")
	command.PreRunE = func(*cobra.Command, []string) (err error) {
		switch {
		case flags.Changed("data") && flags.Changed("store"):
			return misusef("give only one of --data and --store")
		case f.dir == "" && flags.Changed("data"):
			return misusef("--data is empty; give a folder")
		case f.url == "" && flags.Changed("store"):
			return misusef("--store is empty; give clickhouse://HOST:PORT/DATABASE")
		}
		f.dialect, err = dialect.Load(f.dialectFiles...)
		return err
	}
	return f
}

// store returns the store that the flags or the environment name. It is closed when the command ends.
func (a *app) store(f *dataFlags) (_ store.Store, err error) {
	if a.opened == nil {
		a.opened, err = f.locate()
	}
	return a.opened, err
}

func (f *dataFlags) locate() (store.Store, error) {
	dir, url := f.dir, f.url
	dirName, urlName := "--data", "--store"
	if dir == "" && url == "" {
		dirName, urlName = "STEPLENS_DATA", "STEPLENS_STORE"
		dir, url = os.Getenv(dirName), os.Getenv(urlName)
	}
	switch {
	case dir != "" && url != "":
		return nil, misusef("both STEPLENS_DATA and STEPLENS_STORE are set; unset one, or give --data or --store")
	case strings.Contains(dir, "://"):
		return nil, misusef("%s is a URL, not a folder; give it as %s", dirName, urlName)
	case dir != "":
		return local.At(dir), nil
	case url != "":
		s, err := clickhouse.At(url, os.Getenv)
		if err != nil {
			return nil, misusef("%s: %w", urlName, err)
		}
		return s, nil
	}
	dir, err := defaultFolder()
	if err != nil {
		return nil, err
	}
	f.defaultDir = dir
	private.CloseFolder(dir)
	return local.At(dir), nil
}

func defaultFolder() (string, error) {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "steplens"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; give --data DIR or set STEPLENS_DATA", err)
	}
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support", "steplens"), nil
	}
	return filepath.Join(home, ".local", "share", "steplens"), nil
}

func (a *app) openWriter(ctx context.Context, f *dataFlags, options store.Options) (store.Writer, error) {
	s, err := a.store(f)
	if err != nil {
		return nil, err
	}
	// The default folder is always private. One that the user names may inherit the rights of its parent.
	if f.defaultDir != "" {
		if err := os.MkdirAll(f.defaultDir, 0o700); err != nil {
			return nil, fmt.Errorf("%w; give --data DIR or set STEPLENS_DATA", err)
		}
	}
	options.Log = a.logger()
	writer, err := s.OpenWriter(ctx, options)
	if folder, ok := writer.(*local.Store); ok {
		stepAsideWhenSuspended(folder)
	}
	return writer, err
}

// closeWriter closes a writer even after an interrupt.
func closeWriter(writer store.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), compactTime)
	defer cancel()
	return writer.Close(ctx)
}

// openSnapshot reads the store as it is now.
func (a *app) openSnapshot(ctx context.Context, f *dataFlags) (store.Snapshot, error) {
	s, err := a.store(f)
	if err != nil {
		return nil, err
	}
	snapshot, err := s.Snapshot(ctx)
	if errors.Is(err, store.ErrNoData) {
		return nil, fmt.Errorf("%w; send some to 'steplens serve', use 'steplens import', or name another place with --data or --store", err)
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; a data folder is private until its owner shares it with a group (docs/reference/security.md)", err)
	}
	if err != nil {
		return nil, err
	}
	for _, warning := range snapshot.Warnings() {
		a.warn(warning)
	}
	return snapshot, nil
}
