package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

// A process that is not a folder's writer leaves log entries in the inbox as
// NAME.append, or a Removal as NAME.remove, and the writer answers by renaming the file, which works even on a
// full disk. Files need no port, token or TLS, and cross a shared file system.
const (
	draftSuffix   = ".draft"
	appendSuffix  = ".append"
	removeSuffix  = ".remove"
	refusedSuffix = ".refused"
	addedFormat   = ".added-%d-%d-%d"

	// inboxPeriod is most of the time that a handed-over write takes.
	inboxPeriod = 100 * time.Millisecond
	// handOverTimeout ends the wait for a writer that is stopped or stuck.
	handOverTimeout = 2 * time.Minute
	// staleAfter is longer than any sender waits.
	staleAfter = time.Hour
)

func (w *writer) inboxLoop() {
	ticker := time.NewTicker(inboxPeriod)
	defer ticker.Stop()
	for {
		entries, _ := os.ReadDir(w.folder.path(inboxName)) // The next tick tries again.
		for _, entry := range entries {
			path := w.folder.path(inboxName, entry.Name())
			if suffix := filepath.Ext(path); suffix == appendSuffix {
				w.answer(path, w.takeIn)
			} else if suffix == removeSuffix {
				w.answer(path, w.takeRemoval)
			} else if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > staleAfter {
				os.Remove(path) // Its sender was killed.
			}
		}
		select {
		case <-w.closing.Done():
			return
		case <-ticker.C:
		}
	}
}

func (w *writer) answer(path string, take func(path string) (store.Counts, error)) {
	added, err := take(path)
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

func (w *writer) takeIn(path string) (store.Counts, error) {
	file, err := os.Open(path)
	if err != nil {
		return store.Counts{}, err
	}
	defer file.Close()
	entries, _, err := readLog(file)
	if err != nil {
		return store.Counts{}, err
	}
	// Unlike a log, it was whole when it got its name, so a torn end is damage too.
	soundBytes := int64(0)
	for _, entry := range entries {
		soundBytes += int64(len(entry))
	}
	if info, err := file.Stat(); err != nil || soundBytes != info.Size() || soundBytes == 0 {
		return store.Counts{}, fmt.Errorf("%s is damaged", path)
	}
	var blocks []*record.Block
	err = eachBlock(path, entries, func(b *record.Block) error {
		blocks = append(blocks, b)
		return nil
	})
	if err != nil {
		return store.Counts{}, err
	}
	return w.append(w.closing, blocks, true, nil)
}

// handOver has the folder's writer carry out a request, durably. Should the writer leave, this store takes its place.
func (s *Store) handOver(ctx context.Context, request []byte, kind string) (store.Counts, error) {
	timeout := handOverTimeout
	if kind == removeSuffix {
		timeout = staleAfter // It may have many parts to rewrite.
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("the steplens command that has %s open does not answer; is it stopped?", s.folder))
	defer cancel()
	id := rand.Text()
	name := s.folder.path(inboxName, id)
	if err := os.MkdirAll(s.folder.path(inboxName), folderMode); err != nil {
		return store.Counts{}, err
	}
	defer os.Remove(name + draftSuffix)
	defer os.Remove(name + kind)
	if err := os.WriteFile(name+draftSuffix, request, fileMode); err != nil {
		return store.Counts{}, err
	}
	if err := os.Rename(name+draftSuffix, name+kind); err != nil {
		return store.Counts{}, err
	}
	for {
		select {
		case <-ctx.Done():
			return store.Counts{}, context.Cause(ctx)
		case <-time.After(inboxPeriod / 5):
		}
		if _, err := os.Stat(name + kind); err != nil {
			return s.readAnswer(id)
		}
		if _, err := s.tryToLead(); err != nil {
			return store.Counts{}, err
		}
	}
}

// readAnswer finds the name that the writer has given a request.
func (s *Store) readAnswer(id string) (added store.Counts, err error) {
	entries, err := os.ReadDir(s.folder.path(inboxName))
	if err != nil {
		return store.Counts{}, err
	}
	for _, entry := range entries {
		suffix, ours := strings.CutPrefix(entry.Name(), id)
		if !ours {
			continue
		}
		os.Remove(s.folder.path(inboxName, entry.Name()))
		if _, err := fmt.Sscanf(suffix, addedFormat, &added[record.Traces], &added[record.Metrics], &added[record.Logs]); err != nil {
			return store.Counts{}, fmt.Errorf("the steplens command that has %s open could not do it, and its output says why", s.folder)
		}
		return added, nil
	}
	return store.Counts{}, fmt.Errorf("%s was cleared before the request in it was answered; try again", s.folder.path(inboxName))
}
