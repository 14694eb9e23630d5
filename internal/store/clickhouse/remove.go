package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// Remove implements store.Writer. It rewrites parts, since a lightweight DELETE frees no disk until they happen to be merged.
func (w *writer) Remove(ctx context.Context, removal store.Removal) error {
	if err := w.Sync(ctx); err != nil || len(removal.Processes) == 0 && removal.Before == 0 {
		return err
	}
	s := w.store
	l, err := s.ready(ctx, false)
	if err != nil {
		return err
	}
	before, err := s.snapshot(ctx)
	if err != nil {
		return err
	}
	// The processes in gone lose all their records, except those that arrive during the removal.
	named := slices.Sorted(slices.Values(removal.Processes))
	gone := map[record.ProcessID]bool{}
	arrived := int64(0)
	for of := range before.catalog.arrived {
		last := int64(0)
		for _, signal := range record.Signals {
			last = max(last, before.catalog.activity[stream{signal, of.process}].Last)
		}
		if _, isNamed := slices.BinarySearch(named, of.process); isNamed || last < removal.Before {
			gone[of.process], arrived = true, max(arrived, before.catalog.arrived[of])
		}
	}
	listed := processCondition(slices.Sorted(maps.Keys(gone)))
	wholly := fmt.Sprintf("%s AND arrived <= %d", listed, arrived)
	records := wholly
	periods := wholly
	summaries := listed
	touched := listed
	if removal.Before != 0 {
		// A record with a time before 2000 has no age, and stays for as long as its process.
		first, last := record.EarliestUnixNano/periodNanos, removal.Before/periodNanos
		records += fmt.Sprintf(" OR time >= %d AND time < %d", record.EarliestUnixNano, removal.Before)
		periods += fmt.Sprintf(" OR period > %d AND period < %d", first, last)
		var cut []record.ProcessID
		for _, p := range before.processes {
			if first := p.Life().First; first != 0 && first < removal.Before {
				cut = append(cut, p.ID)
			}
		}
		summaries += fmt.Sprintf(" OR %s AND since < %d", processCondition(cut), removal.Before)
		touched += fmt.Sprintf(" OR period BETWEEN %d AND %d", first, last)
	}

	// The records go first: if that is all that is done, the run is still listed, and can be removed again.
	if err := s.deleteRows(ctx, l, "records", records); err != nil {
		return err
	}
	// A user without the right to change this table must still be able to free the disk.
	summariesErr := s.deleteRows(ctx, l, "summaries", summaries)
	for _, deletion := range [][2]string{{"periods", periods}, {"processes", wholly}} {
		if err := s.deleteRows(ctx, l, deletion[0], deletion[1]); err != nil {
			return err
		}
	}
	// What is left of the periods must be counted again.
	const restamp = "INSERT INTO periods (signal, process, period, stamp) SELECT signal, process, period, rand64() FROM periods WHERE "
	if err := s.conn.Exec(ctx, restamp+touched, l.inserting()...); err != nil {
		return err
	}
	if err := cmp.Or(summariesErr, s.removeOrphanedSummaries(ctx, l, "true")); err != nil && !ch.IsErr(err, proto.ErrUnknownTable) {
		return fmt.Errorf("the records are removed, but their summaries stay until a removal that may change the table summaries: %w", err)
	}
	return nil
}

func (s *Store) deleteRows(ctx context.Context, l *layout, table, condition string) error {
	statement := fmt.Sprintf("ALTER TABLE %s DELETE WHERE %s", l.nodes[0].local(table), condition)
	return s.execOnShards(ctx, l, []ch.Setting{{Key: "mutations_sync", Value: "2", Important: true}}, statement)
}

// processCondition returns the condition that a row belongs to one of the processes. It avoids an empty list, on which ClickHouse fails
// once it compiles a deletion, from its third use on.
func processCondition(processes []record.ProcessID) string {
	if len(processes) == 0 {
		return "0"
	}
	return "process IN " + remote.List(processes)
}
