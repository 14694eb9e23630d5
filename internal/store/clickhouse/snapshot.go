package clickhouse

import (
	"bytes"
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// Snapshot implements store.Snapshot. It locks nothing, so records that are removed while it is open disappear from it too.
type Snapshot struct {
	Records remote.Records

	store     *Store
	processes []*record.Process
	catalog   *catalog
	heard     map[record.ProcessID]time.Time
	// bytesEach returns the average size of a record. Only retention needs it, so it is read on first use.
	bytesEach func() float64
}

// Snapshot implements store.Store.
func (s *Store) Snapshot(ctx context.Context) (store.Snapshot, error) {
	snapshot, err := s.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return snapshot, nil
}

func (s *Store) snapshot(ctx context.Context) (*Snapshot, error) {
	l, err := s.ready(ctx, false)
	if err != nil {
		return nil, err
	}
	c, err := s.readCatalog(ctx, l)
	if err != nil {
		return nil, err
	}
	snapshot := &Snapshot{
		Records: remote.Records{Conn: s.conn, Arrived: c.lastArrived}, store: s, catalog: c, heard: map[record.ProcessID]time.Time{},
	}
	var (
		ids       proto.ColUInt64
		resources proto.ColStr
		heard     proto.ColInt64
		records   int64
	)
	const query = "SELECT process, toString(any(resource)), toInt64(max(heard)) FROM processes GROUP BY process ORDER BY process"
	err = s.conn.Each(ctx, ch.Query{Body: query}, []proto.ColResult{&ids, &resources, &heard}, func(row int) {
		p := &record.Process{ID: record.ProcessID(ids[row]), Resource: bytes.Clone(resources.RowBytes(row))}
		before := records
		for _, signal := range record.Signals {
			p.Activity[signal] = c.activity[stream{signal, p.ID}]
			records += p.Activity[signal].Count
		}
		if records > before {
			snapshot.processes = append(snapshot.processes, p)
		}
		if heard[row] != 0 {
			snapshot.heard[p.ID] = time.Unix(0, heard[row])
		}
	})
	if err != nil {
		return nil, err
	}
	snapshot.bytesEach = sync.OnceValue(func() float64 {
		size, _ := s.Size(ctx) // With zero, retention removes nothing. It calls Size itself first, and reports the error.
		return float64(size) / float64(max(records, 1))
	})
	return snapshot, nil
}

// Processes implements record.Source.
func (s *Snapshot) Processes() []*record.Process { return s.processes }

// Heard implements store.Shared.
func (s *Snapshot) Heard() map[record.ProcessID]time.Time { return s.heard }

// Mentions implements record.Source.
func (s *Snapshot) Mentions(ctx context.Context, processes []record.ProcessID, name, key func(string) bool) (bool, error) {
	v, err := s.Records.Vocabulary(ctx, processes)
	return !v.Complete || name != nil && slices.ContainsFunc(v.Names, name) || key != nil && slices.ContainsFunc(v.Keys, key), err
}

// Warnings implements store.Snapshot. ClickHouse itself sets damaged parts aside, and logs that.
func (s *Snapshot) Warnings() []error { return nil }

// Close implements store.Snapshot.
func (s *Snapshot) Close() {}

// BytesOf implements store.Snapshot.
func (s *Snapshot) BytesOf(processes []record.ProcessID) int64 {
	var records int64
	for _, id := range processes {
		for _, signal := range record.Signals {
			records += s.count(signal, id)
		}
	}
	return int64(float64(records) * s.bytesEach())
}

// CutoffFor implements store.Snapshot.
func (s *Snapshot) CutoffFor(size int64, ends map[record.ProcessID]int64) int64 {
	return int64(sort.Search(int(record.LatestUnixNano), func(cutoff int) bool {
		left := 0.0
		for of, a := range s.catalog.activity {
			left += float64(a.Count) * store.ShareSince(int64(cutoff), a.First, a.Last, ends[of.process])
		}
		return left*s.bytesEach() <= float64(size)
	}))
}
