package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// A process that is not a folder's writer leaves log entries in the inbox as
// NAME.new, and the writer answers by renaming the file, which works even on a
// full disk. Files need no port, token or TLS, and cross a shared file system.
const (
	draftSuffix   = ".draft"
	newSuffix     = ".new"
	refusedSuffix = ".refused"
	addedFormat   = ".added-%d-%d-%d"

	// inboxPeriod is most of the time that a handed-over write takes.
	inboxPeriod = 100 * time.Millisecond
	// handOverTimeout ends the wait for a writer that is stopped or stuck.
	handOverTimeout = 2 * time.Minute
)

func (w *writer) inboxLoop() {
	ticker := time.NewTicker(inboxPeriod)
	defer ticker.Stop()
	for {
		entries, _ := os.ReadDir(w.folder.path(inboxName)) // The next tick tries again.
		for _, entry := range entries {
			path := w.folder.path(inboxName, entry.Name())
			if name, ok := strings.CutSuffix(path, newSuffix); ok {
				w.answer(name)
			} else if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 30*handOverTimeout {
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

func (w *writer) answer(name string) {
	added, err := w.takeIn(name + newSuffix)
	suffix := fmt.Sprintf(addedFormat, added[record.Traces], added[record.Metrics], added[record.Logs])
	if err != nil {
		// The sender has given up, or the next writer will answer.
		if errors.Is(err, fs.ErrNotExist) || w.closing.Err() != nil {
			return
		}
		w.log.Warn("cannot store what another steplens command handed over", "error", err)
		suffix = refusedSuffix
	}
	_ = os.Rename(name+newSuffix, name+suffix) // Without an answer, the sender times out.
}

func (w *writer) takeIn(path string) (Counts, error) {
	file, err := os.Open(path)
	if err != nil {
		return Counts{}, err
	}
	defer file.Close()
	entries, damagedBytes, err := readLog(file)
	if err != nil {
		return Counts{}, err
	}
	if damagedBytes > 0 {
		return Counts{}, fmt.Errorf("%s is damaged", path)
	}
	var blocks []*record.Block
	err = eachBlock(path, entries, func(b *record.Block) error {
		blocks = append(blocks, b)
		return nil
	})
	if err != nil {
		return Counts{}, err
	}
	return w.append(w.closing, blocks, true)
}

// handOver has the folder's writer store log entries, durably. Should the writer leave, this store takes its place.
func (s *Store) handOver(ctx context.Context, log []byte) (Counts, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handOverTimeout,
		fmt.Errorf("the steplens command that has %s open does not answer; is it stopped?", s.folder))
	defer cancel()
	id := rand.Text()
	name := s.folder.path(inboxName, id)
	if err := os.MkdirAll(s.folder.path(inboxName), folderMode); err != nil {
		return Counts{}, err
	}
	defer os.Remove(name + draftSuffix)
	defer os.Remove(name + newSuffix)
	if err := os.WriteFile(name+draftSuffix, log, fileMode); err != nil {
		return Counts{}, err
	}
	if err := os.Rename(name+draftSuffix, name+newSuffix); err != nil {
		return Counts{}, err
	}
	for {
		select {
		case <-ctx.Done():
			return Counts{}, context.Cause(ctx)
		case <-time.After(inboxPeriod / 5):
		}
		if added, answered, err := s.readAnswer(id); answered || err != nil {
			return added, err
		}
		if _, err := s.tryToLead(); err != nil {
			return Counts{}, err
		}
	}
}

func (s *Store) readAnswer(id string) (added Counts, answered bool, err error) {
	entries, err := os.ReadDir(s.folder.path(inboxName))
	for _, entry := range entries {
		suffix, ours := strings.CutPrefix(entry.Name(), id)
		if !ours || suffix == newSuffix {
			continue
		}
		os.Remove(s.folder.path(inboxName, entry.Name()))
		if _, err := fmt.Sscanf(suffix, addedFormat, &added[record.Traces], &added[record.Metrics], &added[record.Logs]); err != nil {
			return Counts{}, true, fmt.Errorf("the steplens command that has %s open could not store it, and its output says why", s.folder)
		}
		return added, true, nil
	}
	return Counts{}, false, err
}
