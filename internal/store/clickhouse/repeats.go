package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// markStored extends b.stored to the rows that have not been looked up yet.
func (s *Store) markStored(ctx context.Context, b *batch) error {
	judged := len(b.stored)
	stored, err := s.findStored(ctx, b.rows()-judged, func(i int) identity { return b.identity(judged + i) })
	if err == nil {
		b.stored = append(b.stored, stored...)
	}
	return err
}

// findStored says which of some records the database has. That decides only what
// is forwarded and called new; it is the table that keeps each record once.
//
// A process sends spans in the order in which they end, so most are later than
// all that their period has, and only the rest are looked for.
func (s *Store) findStored(ctx context.Context, count int, at func(int) identity) ([]bool, error) {
	if count == 0 {
		return nil, nil
	}
	stored := make([]bool, count)
	latest, err := s.readLatest(ctx, count, at)
	if err != nil || len(latest) == 0 {
		return stored, err
	}
	var (
		signals           proto.ColUInt8
		processes, hashes proto.ColUInt64
		times             proto.ColInt64
	)
	for i := range count {
		id := at(i)
		if last, known := latest[period{id.stream, id.Time / periodNanos}]; known && id.Time <= last {
			signals = append(signals, uint8(id.signal))
			processes = append(processes, uint64(id.process))
			times = append(times, id.Time)
			hashes = append(hashes, id.Hash)
		}
	}
	if len(times) == 0 {
		return stored, nil
	}
	const key = "signal, process, time, fingerprint"
	query := ch.Query{
		Body: fmt.Sprintf("SELECT %s FROM records WHERE (%[1]s) GLOBAL IN (SELECT * FROM sent)", key),
		ExternalTables: []ch.ExternalTable{{Name: "sent", Data: proto.Input{
			{Name: "signal", Data: signals}, {Name: "process", Data: processes}, {Name: "time", Data: times}, {Name: "fingerprint", Data: hashes},
		}}},
	}
	var reply batch
	found := map[identity]bool{}
	err = s.conn.Each(ctx, query, []proto.ColResult{&reply.signals, &reply.processes, &reply.times, &reply.fingerprints},
		func(row int) { found[reply.identity(row)] = true })
	for i := 0; i < count && len(found) > 0; i++ {
		stored[i] = found[at(i)]
	}
	return stored, err
}

// readLatest returns the greatest time in the periods that may have a repeat of the records.
func (s *Store) readLatest(ctx context.Context, count int, at func(int) identity) (map[period]int64, error) {
	processes := map[record.ProcessID]bool{}
	earliest := int64(math.MaxInt64)
	latestTime := int64(math.MinInt64)
	for i := range count {
		id := at(i)
		earliest, latestTime = min(earliest, id.Time), max(latestTime, id.Time)
		if i == 0 || id.process != at(i-1).process {
			processes[id.process] = true
		}
	}
	var (
		keys  periodColumns
		times proto.ColInt64
	)
	latest := map[period]int64{}
	query := fmt.Sprintf(`SELECT signal, process, period, toInt64(max(latest)) FROM periods
		WHERE signal IN (0, 1, 2) AND process IN %s AND period BETWEEN %d AND %d AND latest >= %d GROUP BY ALL`,
		remote.List(slices.Collect(maps.Keys(processes))), earliest/periodNanos, latestTime/periodNanos, earliest)
	err := s.conn.Each(ctx, ch.Query{Body: query}, append(keys.results(), &times), func(row int) { latest[keys.at(row)] = times[row] })
	return latest, err
}
