package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/ingest"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/tracefile"
	"github.com/steplens/steplens/internal/words"
)

// dataFlags say where a command's data is, and how to read its names.
type dataFlags struct {
	dir          string
	dialectFiles []string
	// dialect is set before the command runs.
	dialect *dialect.Dialect
}

// addDataFlags gives a command --data and --dialect, which are settled before it runs.
func addDataFlags(command *cobra.Command) *dataFlags {
	f := &dataFlags{}
	command.Flags().StringVar(&f.dir, "data", "", "keep data in `DIR` (default $STEPLENS_DATA, else steplens in your data folder)")
	command.Flags().StringArrayVar(&f.dialectFiles, "dialect", nil, "also know the names that `FILE` maps; may be repeated")
	command.PreRunE = func(command *cobra.Command, _ []string) (err error) {
		if f.dir == "" && command.Flags().Changed("data") {
			return misusef("--data is empty; give a folder")
		}
		f.dialect, err = dialect.Load(f.dialectFiles...)
		return err
	}
	return f
}

// folder returns the data folder's path.
func (f *dataFlags) folder() (string, error) {
	if f.dir != "" {
		return f.dir, nil
	}
	if dir := os.Getenv("STEPLENS_DATA"); dir != "" {
		return dir, nil
	}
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

// openStore opens the data folder for writing.
func (a *app) openStore(f *dataFlags, options local.Options) (*local.Store, error) {
	dir, err := f.folder()
	if err != nil {
		return nil, err
	}
	options.Log = a.logger()
	return local.Open(dir, options)
}

// openSnapshot reads the data folder as it is now.
func (a *app) openSnapshot(f *dataFlags) (*local.Snapshot, error) {
	dir, err := f.folder()
	if err != nil {
		return nil, err
	}
	snapshot, err := local.OpenSnapshot(dir)
	if errors.Is(err, local.ErrNoData) {
		return nil, fmt.Errorf("%w; send some to 'steplens serve', use 'steplens import', or name another folder with --data", err)
	}
	if err != nil {
		return nil, err
	}
	for _, warning := range snapshot.Warnings {
		a.warn(warning)
	}
	return snapshot, nil
}

// selection is the runs that a command was asked about. It must be closed.
type selection struct {
	source *local.Snapshot
	runs   []*model.Run
	// scratch is the folder that holds what was read from files, if any.
	scratch string
}

func (s *selection) close() {
	if s.source != nil {
		s.source.Close()
	}
	if s.scratch != "" {
		os.RemoveAll(s.scratch)
	}
}

// selectRuns reads "[RUN | PATH...]". No argument means the stored run that was active last.
func (a *app) selectRuns(ctx context.Context, f *dataFlags, args []string) (*selection, error) {
	if len(args) == 0 {
		return a.selectStored(ctx, f, "")
	}
	if len(args) > 1 || args[0] == "-" {
		return a.selectFiles(ctx, f, args)
	}
	if _, err := os.Stat(args[0]); err != nil {
		selected, err := a.selectStored(ctx, f, args[0])
		if errors.Is(err, runs.ErrNotFound) || errors.Is(err, local.ErrNoData) {
			err = fmt.Errorf("%s is not a file or a folder, and %w", args[0], err)
		}
		return selected, err
	}
	// A job's output folder is often named after its run.
	if !strings.ContainsRune(args[0], filepath.Separator) {
		if selected, err := a.selectStored(ctx, f, args[0]); err == nil {
			a.notef("%s is both a stored run and a path. This is the run; for the path, write ./%[1]s", args[0])
			return selected, nil
		}
	}
	return a.selectFiles(ctx, f, args)
}

// selectStored selects the stored run with that id, or without one the run that was active last.
func (a *app) selectStored(ctx context.Context, f *dataFlags, id string) (*selection, error) {
	snapshot, err := a.openSnapshot(f)
	if err != nil {
		return nil, err
	}
	run, err := findRun(ctx, snapshot, f.dialect, id)
	if err != nil {
		snapshot.Close()
		return nil, err
	}
	return &selection{source: snapshot, runs: []*model.Run{run}}, nil
}

func findRun(ctx context.Context, snapshot *local.Snapshot, d *dialect.Dialect, id string) (*model.Run, error) {
	if id != "" {
		if run, err := runs.Find(ctx, snapshot, d, id); !errors.Is(err, runs.ErrNotFound) {
			return run, err
		}
	}
	all, err := runs.All(ctx, snapshot, d)
	switch {
	case err != nil:
		return nil, err
	case len(all) == 0:
		return nil, fmt.Errorf("the data folder %w yet; point a job at 'steplens serve', or use 'steplens import'", local.ErrNoData)
	case id == "":
		return all[len(all)-1], nil
	}
	var ids []string
	for _, run := range slices.Backward(all) {
		ids = append(ids, strconv.Quote(run.ID))
	}
	return nil, fmt.Errorf("%w %q; there is %s", runs.ErrNotFound, id, words.List(ids))
}

// selectFiles selects every run in some files. They pass through a store of
// their own, so that size is no limit and the result is what import would give.
func (a *app) selectFiles(ctx context.Context, f *dataFlags, paths []string) (_ *selection, err error) {
	s := &selection{}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.scratch, err = os.MkdirTemp("", "steplens-"); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	store, err := local.Open(s.scratch, local.Options{Scratch: true})
	if err != nil {
		return nil, err
	}
	_, err = a.readFiles(ctx, paths, store)
	if err = errors.Join(err, store.Close(ctx)); err != nil {
		return nil, err
	}
	if s.source, err = local.OpenSnapshot(s.scratch); err != nil {
		return nil, err
	}
	s.runs, err = runs.All(ctx, s.source, f.dialect)
	return s, err
}

// readFiles reads paths into a store, and tells of what it passes over.
func (a *app) readFiles(ctx context.Context, paths []string, store *local.Store) (tracefile.Summary, error) {
	progress := a.newProgressLine()
	defer progress.clear()
	summary, err := tracefile.Read(ctx, paths, ingest.FromFiles(store), a.fileOptions(progress))
	if i := slices.IndexFunc(paths, local.IsDataFolder); i >= 0 && summary.Files == 0 && errors.Is(err, tracefile.ErrNoTelemetry) {
		err = fmt.Errorf("%s is a data folder, not a folder of telemetry files; name it with --data", paths[i])
	}
	return summary, err
}

func (a *app) fileOptions(progress *progressLine) tracefile.Options {
	return tracefile.Options{
		Progress: progress.update,
		// The data folder may lie within a folder that is read.
		Ignore: local.Owns,
		Warn: func(err error) {
			progress.clear()
			a.warn(err)
		},
		Skipped: func(path, why string) {
			progress.clear()
			a.notef("skipped %s: %s", path, why)
		},
	}
}
