package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local/part"
	"github.com/steplens/steplens/internal/store/local/wal"
)

const (
	// mergeCount small parts of one signal become one. Fewer are not worth rewriting.
	mergeCount = 8
	// retryPeriod is how soon failed compaction is tried again, as when the disk
	// was full, and how soon a file that a reader still held is looked at again.
	retryPeriod = time.Second
)

func (w *writer) compactLoop() {
	var failing error
	for {
		worked, err := w.compactOnce(w.closing)
		if w.closing.Err() != nil {
			return
		}
		if err != nil && failing == nil {
			w.log.Warn("cannot turn the log into Parquet files; will keep trying", "error", err)
		}
		failing = err
		var again <-chan time.Time
		if clean := w.removeUnlisted(); worked && err == nil {
			again = time.After(0)
		} else if err != nil || !clean {
			again = time.After(retryPeriod)
		}
		select {
		case <-w.closing.Done():
			return
		case <-w.sealedOne:
		case <-again:
		case job := <-w.removals:
			job.done <- w.runRemoval(job)
		}
	}
}

// compact leaves no sealed log, few small parts, and no file that is not needed.
func (w *writer) compact(ctx context.Context) error {
	for {
		worked, err := w.compactOnce(ctx)
		w.removeUnlisted()
		if !worked || err != nil {
			return err
		}
	}
}

// compactOnce flushes one log and merges one set of parts, as far as there are
// any. Doing both in turn keeps small parts few under a load that never lets up.
func (w *writer) compactOnce(ctx context.Context) (worked bool, err error) {
	w.mu.Lock()
	sealed := slices.Clone(w.sealed)
	w.mu.Unlock()
	if len(sealed) > 0 {
		if err := w.flush(ctx, sealed[0].number); err != nil {
			w.mu.Lock()
			w.flushErr = err
			w.mu.Unlock()
			notify(w.flushedOne)
			return false, err
		}
	}
	if small := w.smallParts(); small != nil && w.hasRoomToMerge(small) {
		return true, w.merge(ctx, small)
	}
	return len(sealed) > 0, nil
}

// flush turns the oldest sealed log into a part for each signal that it has.
func (w *writer) flush(ctx context.Context, number uint64) error {
	path := w.folder.logPath(number)
	file, err := w.openSealed(number)
	if err != nil {
		return err
	}
	entries, damagedBytes, err := readLog(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if damagedBytes > 0 {
		if err := os.Link(path, path+".damaged"); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
		w.log.Warn(fmt.Sprintf("%d bytes of %s are damaged; the rest is stored, and the file is kept as %[2]s.damaged", damagedBytes, path))
	}

	var bySignal [len(record.Signals)][]wal.Entry
	for _, entry := range entries {
		signal, _, err := entry.Peek()
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		bySignal[signal] = append(bySignal[signal], entry)
	}
	var made []*livePart
	for signal, entries := range bySignal {
		if len(entries) == 0 {
			continue
		}
		slices.SortStableFunc(entries, func(a, b wal.Entry) int {
			_, first, _ := a.Peek()
			_, second, _ := b.Peek()
			return cmp.Compare(first, second)
		})
		p, err := w.writePart(ctx, record.Signal(signal), func(add func(*record.Block) error) error { return eachBlock(path, entries, add) })
		if err != nil {
			discard(made)
			return err
		}
		made = append(made, p)
	}
	return w.publish(number+1, made, nil)
}

func readLog(file *os.File) (entries []wal.Entry, damagedBytes int, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	log := make([]byte, info.Size())
	// It is shorter than it was if a failed commit has just been taken back.
	size, err := file.ReadAt(log, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	entries, damagedBytes = wal.Parse(log[:size])
	return entries, damagedBytes, nil
}

// smallParts returns parts of one signal to merge into one of about the full size, or nil.
func (w *writer) smallParts() []*livePart {
	for _, signal := range record.Signals {
		small := slices.DeleteFunc(slices.Clone(w.parts), func(p *livePart) bool {
			return p.Part == nil || p.unmergeable || p.Signal != signal || p.RawBytes >= w.limits.partBytes/2
		})
		if len(small) < mergeCount {
			continue
		}
		size := int64(0)
		for i, p := range small {
			size += p.RawBytes
			if size > w.limits.partBytes {
				return small[:i]
			}
		}
		return small
	}
	return nil
}

func (w *writer) merge(ctx context.Context, small []*livePart) error {
	view := &Snapshot{}
	for _, p := range small {
		view.parts = append(view.parts, p.Part)
	}
	var merged *livePart
	err := view.listProcesses()
	if err == nil {
		query := record.Query{Signal: small[0].Signal, Processes: view.processIDs(), Columns: record.AllColumns}
		merged, err = w.writePart(ctx, query.Signal, func(add func(*record.Block) error) error { return view.Scan(ctx, query, add) })
	}
	if errors.Is(err, part.ErrDamaged) {
		for _, p := range small {
			p.unmergeable = true
		}
		w.log.Warn(err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	return w.publish(w.firstLog, []*livePart{merged}, small)
}

// writePart writes the blocks that each gives it as a new part, which counts only once it is published.
func (w *writer) writePart(ctx context.Context, signal record.Signal, each func(add func(*record.Block) error) error) (*livePart, error) {
	entry := partEntry{File: partName(w.lastNumber.Add(1), signal)}
	path := w.folder.path(partsName, entry.File)
	err := w.disk.writeFile(path, func(file *os.File) error {
		out := part.NewWriter(file)
		if err := each(func(b *record.Block) error { return cmp.Or(ctx.Err(), out.Add(b)) }); err != nil {
			return err
		}
		err := out.Close()
		entry.Records = out.Rows()
		entry.RawBytes = out.RawBytes()
		entry.Checksums = out.Checksums()
		return err
	})
	if err != nil {
		return nil, err
	}
	p, err := w.folder.openPart(entry)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return &livePart{partEntry: entry, Part: p}, nil
}

func discard(parts []*livePart) {
	for _, p := range parts {
		p.Close()
		os.Remove(p.Path())
	}
}

// publish makes new parts count in place of old ones, and of the logs before firstLog.
func (w *writer) publish(firstLog uint64, made, replaced []*livePart) error {
	parts := slices.DeleteFunc(slices.Clone(w.parts), func(p *livePart) bool { return slices.Contains(replaced, p) })
	parts = append(parts, made...)
	m := manifest{Format: Format, FirstLog: firstLog, Parts: make([]partEntry, len(parts))}
	for i, p := range parts {
		m.Parts[i] = p.partEntry
	}
	err := w.disk.syncPath(w.folder.path(partsName))
	if err == nil {
		err = w.disk.writeManifest(w.folder, m)
	}
	if err != nil && !errors.Is(err, errManifestUnsynced) {
		discard(made)
		return err
	}
	// If the manifest was not synced, a power cut could leave the old one or the new one, so the files of both must stay.
	w.manifestUnsynced = err != nil

	w.mu.Lock()
	defer w.mu.Unlock()
	w.parts, w.firstLog, w.flushErr = parts, firstLog, nil
	notify(w.flushedOne)
	w.sealed = slices.DeleteFunc(w.sealed, func(log *sealedLog) bool { return log.number < firstLog })
	for _, p := range replaced {
		p.Close()
	}
	return err
}

// removeUnlisted removes the logs and parts that the manifest no longer lists, or never did.
// What fails, or is still being read, is left for the next call.
func (w *writer) removeUnlisted() (clean bool) {
	if w.manifestUnsynced {
		if w.disk.syncPath(string(w.folder)) != nil {
			return false
		}
		w.manifestUnsynced = false
	}
	clean = true
	logs, _ := w.folder.list(logsName, logNamePattern)
	for _, file := range logs {
		if file.number < w.firstLog && os.Remove(w.folder.logPath(file.number)) != nil {
			clean = false
		}
	}
	live := make(map[string]bool, len(w.parts))
	for _, p := range w.parts {
		live[p.File] = true
	}
	parts, _ := w.folder.list(partsName, partNamePattern)
	for _, file := range parts {
		if !live[file.name] && removeUnread(w.folder.path(partsName, file.name)) != nil {
			clean = false
		}
	}
	return clean
}
