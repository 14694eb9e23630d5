package local

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

// smallDisk holds dir, and fails the sync of a file that does not fit.
func smallDisk(dir string, capacity *atomic.Int64) disk {
	free := func(string) int64 {
		left := capacity.Load()
		_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				left -= info.Size()
			}
			return nil
		})
		return left
	}
	return disk{free: free, sync: func(file *os.File) error {
		if info, err := file.Stat(); err == nil && !info.IsDir() && free(dir) < 0 {
			return syscall.ENOSPC
		}
		return nil
	}}
}

func TestAStoreThatFilledItsDiskCanStillRemove(t *testing.T) {
	dir := t.TempDir()
	var capacity atomic.Int64
	capacity.Store(manifestRoom + 100<<10)
	s := openStore(t, dir, smallDisk(dir, &capacity), defaultLimits)
	mustAppend(t, s, spans(1, 1))
	numbers := make([]int, 200)
	var err error
	for sent := 0; err == nil; sent += len(numbers) {
		for i := range numbers {
			numbers[i] = 1 + sent + i
		}
		err = tryAppend(t.Context(), s, spans(0, numbers...))
	}
	if !errors.Is(err, record.ErrUnavailable) || !strings.Contains(err.Error(), "the disk is full") {
		t.Fatalf("got %v", err)
	}
	if size := s.folder.logBytes(); size > 0 {
		t.Errorf("it refused with %d bytes still in logs", size)
	}

	blocks, _, _ := new(record.Splitter).Split(spans(0, 1))
	removal := store.Removal{Processes: []record.ProcessID{blocks[0].Process}}
	// Only when something else takes the rest is there no room.
	whole := capacity.Swap(0)
	if err := s.Remove(t.Context(), removal); err == nil || !strings.Contains(err.Error(), "the disk is full") {
		t.Errorf("got %v", err)
	}
	capacity.Store(whole)
	if err := s.Remove(t.Context(), removal); err != nil {
		t.Fatal(err)
	}
	mustAppend(t, s, spans(0, numbers...))
	expectStored(t, dir, append(labels(0, numbers...), labels(1, 1)...))
}
