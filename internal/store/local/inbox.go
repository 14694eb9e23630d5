package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/wal"
)

// A process that is not a folder's writer puts log entries in the inbox as NAME.append, or a
// Removal as NAME.remove, and the writer answers by renaming the file, which works even on a
// full disk. Files need no port, token or TLS, and cross a shared file system.
// This file is the writer's side, handover.go the sender's, and pending.go has the requests that no sender waits for.
const (
	draftSuffix   = ".draft"
	appendSuffix  = ".append"
	removeSuffix  = ".remove"
	refusedSuffix = ".refused"
	addedFormat   = ".added-%d-%d-%d"

	// inboxPeriod is most of the time that a handed-over write takes.
	inboxPeriod = 100 * time.Millisecond
	// staleAfter is longer than any sender waits.
	staleAfter = time.Hour
)

var errDamagedRequest = errors.New("is damaged")

func (w *writer) inboxLoop() {
	ticker := time.NewTicker(inboxPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-w.closing.Done():
			return
		case <-ticker.C:
			w.emptyInbox()
		}
	}
}

func (w *writer) emptyInbox() {
	entries, _ := os.ReadDir(w.folder.path(inboxName)) // The next tick tries again.
	var pending, awaited []string
	for _, entry := range entries {
		path := w.folder.path(inboxName, entry.Name())
		if isPending(path) {
			pending = append(pending, path)
		} else if suffix := filepath.Ext(path); suffix == appendSuffix || suffix == removeSuffix {
			awaited = append(awaited, path)
		} else if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > staleAfter {
			os.Remove(path) // Its sender was killed.
		}
	}
	if len(pending)+len(awaited) == 0 {
		return
	}
	defer w.showActivity()()
	w.takePending(pending)
	for _, path := range awaited {
		w.answer(path)
	}
}

// showActivity keeps touching the lock file, by which senders tell a busy writer from a stopped one.
func (w *writer) showActivity() (stop func()) {
	done := make(chan struct{})
	var touching sync.WaitGroup
	touching.Go(func() {
		for {
			_ = unix.Futimes(int(w.lock.file.Fd()), nil) // Without it senders stop waiting, which loses nothing.
			select {
			case <-done:
				return
			case <-time.After(inboxPeriod):
			}
		}
	})
	return func() {
		close(done)
		touching.Wait()
	}
}

func (w *writer) answer(path string) {
	added, err := w.carryOutRequests(path)
	suffix := fmt.Sprintf(addedFormat, added[record.Traces], added[record.Metrics], added[record.Logs])
	if err != nil {
		// The sender has given up, or the next writer will answer.
		if errors.Is(err, fs.ErrNotExist) || w.closing.Err() != nil {
			return
		}
		w.log.Warn("cannot do what another steplens command asked for", "error", err)
		suffix = refusedSuffix
	}
	_ = os.Rename(path, strings.TrimSuffix(path, filepath.Ext(path))+suffix) // Without an answer, the sender times out.
}

// carryOutRequests takes one removal, or any number of appends, which then share a sync.
func (w *writer) carryOutRequests(paths ...string) (store.Counts, error) {
	if filepath.Ext(paths[0]) == removeSuffix {
		removal, err := readRemoval(paths[0])
		if err != nil {
			return store.Counts{}, err
		}
		return store.Counts{}, w.remove(w.closing, removal)
	}
	var blocks []*record.Block
	for _, path := range paths {
		more, err := readAppend(path)
		if err != nil {
			return store.Counts{}, err
		}
		blocks = append(blocks, more...)
	}
	return w.append(w.closing, blocks, true, nil)
}

func readAppend(path string) (blocks []*record.Block, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	entries, _ := wal.Parse(content)
	soundBytes := 0
	for _, entry := range entries {
		if b, err := entry.Block(); err == nil {
			blocks = append(blocks, b)
			soundBytes += len(entry)
		}
	}
	// Unlike a log, it was whole when it got its name, so a torn end is damage too.
	if soundBytes != len(content) || soundBytes == 0 {
		return nil, fmt.Errorf("%s %w", path, errDamagedRequest)
	}
	return blocks, nil
}

func readRemoval(path string) (removal store.Removal, err error) {
	content, err := os.ReadFile(path)
	if err == nil && json.Unmarshal(content, &removal) != nil {
		err = fmt.Errorf("%s %w", path, errDamagedRequest)
	}
	return removal, err
}
