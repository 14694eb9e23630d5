package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/support/private"
	"github.com/steplens/steplens/internal/support/words"
)

// selection is the runs that a command was asked about. It must be closed.
type selection struct {
	source store.Snapshot
	runs   []*runs.Run
	// scratch is the folder that holds what was read from files, if any.
	scratch *private.Scratch
}

func (s *selection) close() {
	if s.source != nil {
		s.source.Close()
	}
	s.scratch.Remove()
}

// selectRuns reads "[RUN | PATH...]". No argument means the stored run that was active last.
func (a *app) selectRuns(ctx context.Context, f *dataFlags, args []string) (*selection, error) {
	if len(args) == 0 {
		a.noteUnreadInput()
		return a.selectStored(ctx, f, "")
	}
	if len(args) > 1 || args[0] == "-" {
		return a.selectFiles(ctx, f, args)
	}
	if _, err := os.Stat(args[0]); err != nil {
		selected, err := a.selectStored(ctx, f, args[0])
		if errors.Is(err, runs.ErrNotFound) || errors.Is(err, store.ErrNoData) {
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
	snapshot, err := a.openSnapshot(ctx, f)
	if err != nil {
		return nil, err
	}
	run, err := findRun(ctx, snapshot, f.dialect, id)
	if err != nil {
		snapshot.Close()
		return nil, err
	}
	return &selection{source: snapshot, runs: []*runs.Run{run}}, nil
}

// findRun returns the run with that id, or for "" the one that was active last.
func findRun(ctx context.Context, snapshot store.Snapshot, d *dialect.Dialect, id string) (*runs.Run, error) {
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
		return nil, fmt.Errorf("the store %w yet; point a job at 'steplens serve', or use 'steplens import'", store.ErrNoData)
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
	s.scratch, err = private.NewScratch()
	if err != nil {
		return nil, err
	}
	writer, err := local.Open(s.scratch.Path, store.Options{Scratch: true})
	if err != nil {
		return nil, err
	}
	_, err = a.readFiles(ctx, f, paths, newProcessRecorder(writer), false)
	if err = errors.Join(err, writer.Close(ctx)); err != nil {
		return nil, err
	}
	s.source, err = local.At(s.scratch.Path).Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	all, err := runs.All(ctx, s.source, f.dialect)
	if err != nil {
		return nil, err
	}
	s.runs, err = runs.JoinMetered(ctx, s.source, f.dialect, all)
	return s, err
}

// readFiles reads paths into a store, and prints what it skips. With
// keepGoing, it also prints the error of each file that fails, and goes on to the next.
func (a *app) readFiles(ctx context.Context, f *dataFlags, paths []string, writer *processRecorder, keepGoing bool) (tracefile.Summary, error) {
	progress := a.newProgressLine()
	defer progress.clear()
	options := a.fileOptions(progress)
	options.OneRun = func() (record.ProcessID, bool) { return writer.oneRun(ctx, f.dialect) }
	if keepGoing {
		options.Failed = func(err error) {
			progress.clear()
			a.complain(err)
		}
	}
	summary, err := tracefile.Read(ctx, paths, ingest.FromFiles(writer), options)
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
