package local

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/private"
)

// Each summary is a file, summary-cache/PROCESS/KIND_RECIPE_FROM_THROUGH_RECORDS, which has the length of
// the head, the head and the body. A file appears by renaming and never changes, so any program may add
// or remove one without a lock. None is synced: the reader has checksums, and makes a damaged one again.

// headLengthBytes is the size of the number with which a file begins.
const headLengthBytes = 4

func (f folder) summaryFolder(id record.ProcessID) string {
	return f.path(summariesName, fmt.Sprintf("%016x", uint64(id)))
}

func (f folder) summaryPath(s *store.Summary) string {
	return filepath.Join(f.summaryFolder(s.Process), fmt.Sprintf("%s_%s_%d_%d_%d", s.Kind, s.Recipe, s.From, s.Through, s.Records))
}

// summaryNamed returns nil for any other name, such as that of a file that is being written.
func summaryNamed(id record.ProcessID, name string) *store.Summary {
	fields := strings.Split(name, "_")
	if len(fields) != 5 {
		return nil
	}
	s := &store.Summary{Process: id, Kind: fields[0], Recipe: fields[1]}
	for i, number := range []*int64{&s.From, &s.Through, &s.Records} {
		var err error
		*number, err = strconv.ParseInt(fields[2+i], 10, 64)
		if err != nil {
			return nil
		}
	}
	return s
}

// namesIn lists a folder in any order. One that cannot be read is as good as empty.
func namesIn(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(0)
	return names
}

// ListSummaries implements store.Summaries.
func (s *Snapshot) ListSummaries(ctx context.Context, kind, recipe string, processes []record.ProcessID) (list []*store.Summary, err error) {
	for _, id := range processes {
		for _, name := range namesIn(s.folder.summaryFolder(id)) {
			if found := summaryNamed(id, name); found != nil && found.Kind == kind && found.Recipe == recipe {
				list = append(list, found)
			}
		}
	}
	return list, ctx.Err()
}

// LoadSummaries implements store.Summaries.
func (s *Snapshot) LoadSummaries(ctx context.Context, summaries []*store.Summary, withBody func(*store.Summary) bool) error {
	for _, summary := range summaries {
		summary.Head, summary.Body = readSummary(s.folder.summaryPath(summary), withBody(summary))
	}
	return ctx.Err()
}

// readSummary returns nil for a file that cannot be read, whatever the reason.
func readSummary(path string, withBody bool) (head, body []byte) {
	// Without O_NONBLOCK, Go sets that flag and clears it again, which takes as long as the read.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil
	}
	defer file.Close()
	info, err := file.Stat()
	var length [headLengthBytes]byte
	if _, short := io.ReadFull(file, length[:]); err != nil || short != nil {
		return nil, nil
	}
	headBytes, size := int64(binary.LittleEndian.Uint32(length[:])), info.Size()-headLengthBytes
	if headBytes > size {
		return nil, nil
	}
	if !withBody {
		size = headBytes
	}
	content := make([]byte, size)
	if _, err := io.ReadFull(file, content); err != nil {
		return nil, nil
	}
	if withBody {
		body = content[headBytes:]
	}
	return content[:headBytes:headBytes], body
}

// SaveSummaries implements store.Summaries.
func (s *Snapshot) SaveSummaries(ctx context.Context, made, dropped []*store.Summary) error {
	for _, summary := range dropped {
		os.Remove(s.folder.summaryPath(summary)) // One that stays is dropped again by the next reader.
	}
	// A cache must not take the room that the writer keeps for records.
	if len(made) > 0 && freeBytes(string(s.folder)) < ampleParts*defaultLimits.partBytes {
		return fmt.Errorf("%s: %w", s.folder, syscall.ENOSPC)
	}
	defer func() {
		if s.folder.lastRemoval() != s.lastRemoval {
			for _, summary := range made {
				os.Remove(s.folder.summaryPath(summary)) // Its records may have gone.
			}
		}
	}()
	for _, summary := range made {
		if err := errors.Join(ctx.Err(), s.folder.writeSummary(summary)); err != nil {
			return err
		}
	}
	return nil
}

func (f folder) writeSummary(s *store.Summary) error {
	path := f.summaryPath(s)
	content := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(s.Head))), s.Head, s.Body)
	partial := fmt.Sprintf("%s.%x%s", path, rand.Uint64(), newSuffix)
	err := private.WriteFile(partial, content)
	if errors.Is(err, fs.ErrNotExist) {
		// If either cannot be made, writing says so.
		_ = private.Mkdir(f.path(summariesName))
		_ = private.Mkdir(filepath.Dir(path))
		err = private.WriteFile(partial, content)
	}
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		os.Remove(partial)
	} else if s.From == record.Always.From {
		f.removeUnusedRecipes(s)
	}
	return err
}

// removeUnusedRecipes clears a process's folder of old files of other recipes, and of those that were never finished.
func (f folder) removeUnusedRecipes(current *store.Summary) {
	dir := f.summaryFolder(current.Process)
	for _, name := range namesIn(dir) {
		if other := summaryNamed(current.Process, name); other != nil && (other.Kind != current.Kind || other.Recipe == current.Recipe) {
			continue
		}
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && time.Since(info.ModTime()) > store.UnusedRecipeAge {
			os.Remove(filepath.Join(dir, name))
		}
	}
}

// summarizedProcesses lists those that have a folder of summaries.
func (f folder) summarizedProcesses() (ids []record.ProcessID) {
	for _, name := range namesIn(f.path(summariesName)) {
		if id, err := strconv.ParseUint(name, 16, 64); err == nil {
			ids = append(ids, record.ProcessID(id))
		}
	}
	return ids
}

// summaryPaths lists the files of all summaries.
func (f folder) summaryPaths() (paths []string) {
	for _, id := range f.summarizedProcesses() {
		dir := f.summaryFolder(id)
		for _, name := range namesIn(dir) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}
