package local

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/private"
)

// Summaries hold names and errors, so none may outlive its records. But a reader saves them without a lock, from a snapshot
// that may be older than a removal. So a removal deletes the records, then changes a mark, and then deletes the summaries. A
// reader deletes what it has just saved if the mark has changed since its snapshot.

const removalMarkName = "last-removal"

func (f folder) lastRemoval() string {
	mark, _ := os.ReadFile(f.path(summariesName, removalMarkName)) // There is none before the first.
	return string(mark)
}

// removeSummariesAfter deletes the summaries of what a removal took from the processes in lost, and those of any process
// that has no records.
func (w *writer) removeSummariesAfter(removal sortedRemoval, lost map[record.ProcessID]bool) error {
	if len(lost) > 0 {
		// If there is no room for the mark, there is none for summaries.
		_ = w.folder.makeSubfolder(summariesName)
		_ = private.WriteFile(w.folder.path(summariesName, removalMarkName), []byte(rand.Text()))
	}
	stored := w.storedProcesses()
	return w.folder.removeSummaries(func(id record.ProcessID) int64 {
		if _, named := slices.BinarySearch(removal.Processes, id); named || !stored[id] {
			return math.MaxInt64
		}
		if lost[id] {
			return removal.Before
		}
		return math.MinInt64
	})
}

// storedProcesses has those of the parts and the sealed logs.
func (w *writer) storedProcesses() map[record.ProcessID]bool {
	stored := map[record.ProcessID]bool{}
	for _, p := range w.parts {
		for i := 0; p.Part != nil && i < len(p.Extents); i++ {
			stored[p.Extents[i].Process] = true
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, log := range w.sealed {
		for of := range log.index {
			stored[of.process] = true
		}
	}
	return stored
}

// removeSummaries deletes each process's summaries that begin before the instant that before gives for it. For math.MaxInt64
// it deletes the process's folder too.
func (f folder) removeSummaries(before func(record.ProcessID) int64) (err error) {
	remove := func(path string) {
		if failure := os.Remove(path); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	for _, id := range f.summarizedProcesses() {
		dir, limit := f.summaryFolder(id), before(id)
		if limit == math.MinInt64 {
			continue
		}
		entries, failure := os.ReadDir(dir)
		if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
		for _, entry := range entries {
			// Any other file is one that was never finished.
			if s := summaryNamed(id, entry.Name()); entry.Type().IsRegular() && (s == nil || s.From < limit) {
				remove(filepath.Join(dir, entry.Name()))
			}
		}
		if limit == math.MaxInt64 {
			os.Remove(dir) // It stays if a reader is saving there just now.
		}
	}
	return err
}
