package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/part"
	"github.com/steplens/steplens/internal/support/words"
)

// Remove removes records that were stored before the call, and rewrites the
// parts that held them. The old files go as soon as no reader has them open.
// If it fails, some of the records may be gone.
func (s *Store) Remove(ctx context.Context, removal store.Removal) error {
	err := s.remove(ctx, removal)
	if isFull(err) {
		return fmt.Errorf("the disk is full, and removing takes room to rewrite a file; first free up to %s some other way: %w",
			words.Bytes(s.limits.partBytes), err)
	}
	return err
}

func (s *Store) remove(ctx context.Context, removal store.Removal) error {
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	w, err := s.tryToBecomeWriter()
	if err != nil {
		return err
	}
	if w != nil {
		return w.remove(ctx, removal)
	}
	content, err := json.Marshal(removal)
	if err == nil {
		_, err = s.handOver(ctx, request{content: content, suffix: removeSuffix, canWait: removal.Before == 0 && len(removal.Processes) > 0})
	}
	return err
}

// sortedRemoval has its processes in ascending order.
type sortedRemoval store.Removal

type removalJob struct {
	removal sortedRemoval
	ctx     context.Context
	done    chan error
}

// remove seals the log, and has the compacting goroutine do the rest.
func (w *writer) remove(ctx context.Context, removal store.Removal) error {
	last := newBatch(nil, false)
	last.endsLog = true
	if _, err := w.submit(ctx, last); err != nil {
		return err
	}
	removal.Processes = slices.Sorted(slices.Values(removal.Processes))
	job := removalJob{sortedRemoval(removal), ctx, make(chan error, 1)}
	select {
	case w.removals <- job:
		return <-job.done
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-w.closing.Done():
		return errClosed
	}
}

func (w *writer) runRemoval(job removalJob) (err error) {
	ctx, cancel := context.WithCancel(job.ctx)
	defer cancel()
	defer context.AfterFunc(w.closing, cancel)()
	lost := map[record.ProcessID]bool{}
	defer func() { err = errors.Join(err, w.removeSummariesAfter(job.removal, lost)) }()
	// The parts go first: on a full disk, that makes the room in which the logs can become parts.
	if err := w.removeFromParts(ctx, job.removal, lost); err != nil && !errors.Is(err, part.ErrDamaged) {
		return err
	}
	w.mu.Lock()
	sealed := slices.Clone(w.sealed)
	w.mu.Unlock()
	for _, log := range sealed {
		if err := w.flush(ctx, log.number); err != nil {
			return err
		}
	}
	return w.removeFromParts(ctx, job.removal, lost)
}

// removeFromParts notes in lost the processes that lose records.
func (w *writer) removeFromParts(ctx context.Context, r sortedRemoval, lost map[record.ProcessID]bool) error {
	defer w.removeUnlisted()
	var whole, partly []*livePart
	for _, p := range w.parts {
		touched := false
		for i := 0; p.Part != nil && i < len(p.Extents); i++ {
			if r.touches(p.Extents[i]) {
				lost[p.Extents[i].Process], touched = true, true
			}
		}
		switch {
		case !touched:
		case slices.ContainsFunc(p.Extents, r.spares):
			partly = append(partly, p)
		default:
			whole = append(whole, p)
		}
	}
	if whole != nil {
		if err := w.publish(w.firstLog, nil, whole); err != nil {
			return err
		}
	}
	// A damaged part must not keep the others from shrinking.
	var damage error
	for _, p := range partly {
		w.removeUnlisted()
		rest, err := w.writePart(ctx, p.Signal, func(add func(*record.Block) error) error { return r.copySpared(p.Part, add) })
		if errors.Is(err, part.ErrDamaged) {
			if _, gone := os.Stat(p.Path()); gone == nil { // Its error says to move it away.
				damage = err
			}
			continue
		}
		if err != nil {
			return err
		}
		if err := w.publish(w.firstLog, []*livePart{rest}, []*livePart{p}); err != nil {
			return err
		}
	}
	return damage
}

// spares reports whether any of an extent's records stay.
func (r sortedRemoval) spares(extent part.Extent) bool {
	_, named := slices.BinarySearch(r.Processes, extent.Process)
	return !named && extent.Last >= r.Before
}

// touches reports whether any of an extent's records may go.
func (r sortedRemoval) touches(extent part.Extent) bool {
	return !r.spares(extent) || extent.First < r.Before && extent.MinTime < r.Before
}

func (r sortedRemoval) copySpared(p *part.Part, add func(*record.Block) error) error {
	resources, err := p.Resources()
	if err != nil {
		return err
	}
	cursor := p.Cursor(record.AllColumns)
	defer cursor.Close()
	for i := 0; i < len(p.Extents) && err == nil; i++ {
		if r.spares(p.Extents[i]) {
			err = cursor.Read(&p.Extents[i], resources[i], func(b *record.Block) error { return r.addSpared(b, add) })
		}
	}
	return err
}

// addSpared passes on those of a block's records that a removal by age spares.
func (r sortedRemoval) addSpared(b *record.Block, add func(*record.Block) error) error {
	var rows []int
	for i := range b.Len() {
		if b.Time(i) >= r.Before || !b.Timed(i) {
			rows = append(rows, i)
		}
	}
	switch len(rows) {
	case 0:
		return nil
	case b.Len():
		return add(b)
	}
	// The cursor's own block must not be changed.
	copied, err := record.DecodeBinary(b.AppendBinary(nil))
	if err != nil {
		return err
	}
	copied.Keep(rows)
	return add(copied)
}
