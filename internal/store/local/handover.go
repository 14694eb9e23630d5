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
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/private"
)

const (
	// handOverTimeout ends the wait for a writer that is at work and gets nowhere, as on a disk that hangs.
	handOverTimeout = 2 * time.Minute
	// A writer that neither answers nor shows activity for silenceLimit is taken to be stopped. That is well under the 4 s
	// after which a sender on the network is told to retry.
	silenceLimit = 1500 * time.Millisecond
)

// request is what one process asks of the folder's writer.
type request struct {
	content []byte
	// suffix is appendSuffix or removeSuffix.
	suffix string
	// records counts those of an append.
	records store.Counts
	// canWait says that snapshots can show its effect before a writer has carried it out.
	canWait bool
}

// handOver has the folder's writer carry out a request, durably. Should the writer
// leave, this store takes its place. Should it be stopped, the request is left pending.
func (s *Store) handOver(ctx context.Context, r request) (store.Counts, error) {
	timeout := handOverTimeout
	if r.suffix == removeSuffix {
		timeout = staleAfter // It may have many parts to rewrite.
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the steplens command that has %s open does not answer", s.folder))
	defer cancel()
	id := rand.Text()
	draft, path := s.folder.path(inboxName, id+draftSuffix), s.folder.path(inboxName, id+r.suffix)
	if err := s.folder.makeSubfolder(inboxName); err != nil {
		return store.Counts{}, err
	}
	defer os.Remove(draft)
	defer os.Remove(path)
	if err := private.WriteFile(draft, r.content); err != nil {
		return store.Counts{}, err
	}
	if err := os.Rename(draft, path); err != nil {
		return store.Counts{}, err
	}
	// Silence is measured in polls and not by the clock, so that a pause of this process is not blamed on the writer.
	const period = inboxPeriod / 5
	activity, silentPolls := s.folder.lastActivity(), 0
	for {
		select {
		case <-ctx.Done():
			return store.Counts{}, context.Cause(ctx)
		case <-time.After(period):
		}
		own, err := s.tryToBecomeWriter()
		if err != nil {
			return store.Counts{}, err
		}
		if _, err := os.Stat(path); err != nil {
			return s.readAnswer(id)
		}
		silentPolls++
		if now := s.folder.lastActivity(); own != nil || !now.Equal(activity) {
			activity, silentPolls = now, 0
		} else if silentPolls >= int(silenceLimit/period) || s.stopped.isKnown(activity) {
			// If the file has gone, the writer has just answered.
			if err := s.leavePending(path, r, activity); !errors.Is(err, fs.ErrNotExist) {
				return r.records, err
			}
		}
	}
}

// lastActivity changes while the writer works on the inbox.
func (f folder) lastActivity() time.Time {
	// Opening a file makes NFS ask its server.
	file, err := os.Open(f.path(writerLockName))
	if err != nil {
		return time.Time{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// readAnswer reads the writer's answer from the name that it gave the request's file, and removes that file.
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
