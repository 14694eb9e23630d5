package local

import (
	"errors"
	"fmt"
	"math"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/support/words"
)

// Freeing disk space needs some: a log has to become parts, or a part has to be rewritten, before the old file can be
// deleted. So the writer always leaves enough for that.

const (
	// manifestRoom, and manifestRoomPerPart more for each part, holds a new manifest, its copy and an inbox request.
	manifestRoom        = 128 << 10
	manifestRoomPerPart = 2 << 10
	// With free space for ampleParts parts, which is several times what the logs and a rewrite can take, nothing needs
	// measuring.
	ampleParts = 16
	// shrinkTime is several times what the logs take to become parts, and shrinkPeriod how often that is looked for.
	shrinkTime   = 30 * time.Second
	shrinkPeriod = 10 * time.Millisecond
)

// freeBytes is the room on a folder's disk, or has no bound if the file system does not say.
func freeBytes(dir string) int64 {
	var info syscall.Statfs_t
	if syscall.Statfs(dir, &info) != nil || info.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(min(float64(info.Bavail)*float64(info.Bsize), 1<<62))
}

// ensureDiskRoom refuses entries that would leave too little of the disk to free it
// again. It first has the logs become parts, which are several times smaller.
func (w *writer) ensureDiskRoom(incoming int64) error {
	if w.disk.free == nil || incoming == 0 {
		return nil
	}
	for deadline := time.Now().Add(shrinkTime); ; {
		// The entries take room in the log, and at worst as much again in a part.
		needed := 2 * incoming
		if w.disk.free(string(w.folder)) > needed+ampleParts*w.limits.partBytes+manifestRoom {
			return nil
		}
		// The logs are measured first, so that room which they give up meanwhile is not missed.
		logs := w.folder.logBytes()
		needed += logs + w.rewriteRoom()
		if w.disk.free(string(w.folder)) >= needed {
			return nil
		}
		if _, err := w.backlog(); logs == 0 || err != nil || time.Now().After(deadline) {
			return fmt.Errorf("%s needs %s to spare: %w", w.folder, words.Bytes(needed), syscall.ENOSPC)
		}
		if err := w.seal(); err != nil {
			return err
		}
		select {
		case <-time.After(shrinkPeriod):
		case <-w.closing.Done():
			return errClosed
		}
	}
}

// rewriteRoom is the room that it takes to replace any one part.
func (w *writer) rewriteRoom() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	largest := int64(0)
	for _, p := range w.parts {
		if p.Part != nil {
			largest = max(largest, p.Size())
		}
	}
	return largest + manifestRoom + manifestRoomPerPart*int64(len(w.parts))
}

// hasRoomToMerge keeps a merge that cannot fit from filling the disk at every try.
func (w *writer) hasRoomToMerge(small []*livePart) bool {
	needed := int64(manifestRoom)
	for _, p := range small {
		needed += p.Size()
	}
	return w.disk.free == nil || w.disk.free(string(w.folder)) >= needed
}

func (f folder) logBytes() (size int64) {
	for _, info := range statAll(f.logPaths()) {
		size += info.Size()
	}
	return size
}

func isFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
