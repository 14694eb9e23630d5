package local

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local/part"
)

// Scan implements record.Source. Every part is sorted by process, so it walks them all in step.
func (s *Snapshot) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	ids := query.SortedProcesses()
	var scans []*partScan
	defer func() {
		for _, r := range scans {
			r.close()
		}
	}()
	earliest := record.Always.Through
	for _, id := range ids {
		earliest = min(earliest, query.IntervalOf(id).From)
	}
	holders := uint64(0)
	for _, p := range s.parts {
		if p.Signal != query.Signal || p.MaxTime < earliest || !p.Holds(ids) {
			continue
		}
		holders++
		if !query.Takes(holders) {
			continue
		}
		extents, err := p.Select(ids, query.Traces)
		if err != nil {
			return err
		}
		if query.During != nil {
			extents = slices.DeleteFunc(extents, func(piece *part.Extent) bool {
				whole := p.Extent(piece.Process)
				return !query.IntervalOf(piece.Process).Overlaps(record.Interval{From: whole.MinTime, Through: whole.MaxTime})
			})
		}
		if len(extents) > 0 {
			scans = append(scans, &partScan{part: p, extents: extents})
		}
	}
	visitRecent := ofTraces(query.Traces, visit)

	for _, id := range ids {
		process := record.FindProcess(s.processes, id)
		if process == nil {
			continue
		}
		for _, r := range scans {
			if err := r.read(ctx, process, query.Columns, visit); err != nil {
				return err
			}
		}
		for i, b := range s.recent.Blocks(query.Signal, id) {
			if query.Takes(uint64(id) + uint64(i)) {
				if err := cmp.Or(ctx.Err(), visitRecent(b)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// partScan is a scan's place in one part. extents has what is still to be read.
type partScan struct {
	part    *part.Part
	cursor  *part.Cursor
	extents []*part.Extent
}

// read visits a process's records, if they are the next. It holds pages only while there are more.
func (r *partScan) read(ctx context.Context, process *record.Process, columns record.Columns, visit func(*record.Block) error) error {
	for len(r.extents) > 0 && r.extents[0].Process == process.ID {
		if r.cursor == nil {
			r.cursor = r.part.Cursor(columns)
		}
		if err := cmp.Or(ctx.Err(), r.cursor.Read(r.extents[0], process.Resource, visit)); err != nil {
			return err
		}
		r.extents = r.extents[1:]
		if len(r.extents) == 0 {
			r.close()
		}
	}
	return nil
}

func (r *partScan) close() {
	if r.cursor != nil {
		r.cursor.Close()
		r.cursor = nil
	}
}

// ofTraces wraps visit so that it skips the blocks that have none of the traces, if any are given.
func ofTraces(traces [][16]byte, visit func(*record.Block) error) func(*record.Block) error {
	if len(traces) == 0 {
		return visit
	}
	// An id's last two bytes rule out most records, with no hashing.
	var endings [1 << 16]bool
	wanted := map[[16]byte]bool{}
	for _, id := range traces {
		endings[binary.LittleEndian.Uint16(id[14:])], wanted[id] = true, true
	}
	return func(b *record.Block) error {
		for i := range b.TraceID {
			if id := &b.TraceID[i]; endings[binary.LittleEndian.Uint16(id[14:])] && wanted[*id] {
				return visit(b)
			}
		}
		return nil
	}
}
