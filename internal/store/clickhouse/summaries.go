package clickhouse

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// The table of summaries belongs to no format: it is a cache, which is made when there is something to
// save, and which a reader can do without. A summary is dropped by a later row of the same key that counts no records.
var summariesTable = table{
	name: "summaries", shardBy: "process", engine: "ReplacingMergeTree", version: "made",
	columns: `
	kind LowCardinality(String),
	recipe LowCardinality(String),
	process UInt64,
	since Int64,
	through Int64,
	made Int64,
	records Int64 COMMENT 'Zero once the summary has been dropped',
	head String CODEC(LZ4),
	body String CODEC(LZ4)`,
	// A row that drops a summary is not needed once it is merged. If it expires sooner, the next reader drops that summary
	// again.
	keys: "ORDER BY (" + summaryKey + ") TTL toDateTime(intDiv(made, 1000000000)) + INTERVAL 1 HOUR DELETE WHERE records = 0",
	// Rows are large, and a reader of the last minutes wants few of them.
	settings: ", index_granularity = 16",
}

const summaryKey = "kind, recipe, process, since, through"

func (s *Store) createSummariesTable(ctx context.Context, l *layout) error {
	for _, n := range l.nodes {
		if err := s.execOn(ctx, n, s.conn.Database, nil, n.create(summariesTable)...); err != nil {
			return err
		}
	}
	return nil
}

// removeOrphanedSummaries removes the summaries that meet a condition and whose processes have no records. Summaries hold
// names and errors, and a reader may save one from a snapshot that is older than a removal. So both the reader and the
// removal call this at their end, and whichever is later removes it.
func (s *Store) removeOrphanedSummaries(ctx context.Context, l *layout, condition string) error {
	var (
		found   proto.ColUInt64
		orphans []record.ProcessID
	)
	query := fmt.Sprintf("SELECT DISTINCT process FROM summaries WHERE %s "+
		"AND process GLOBAL NOT IN (SELECT process FROM processes WHERE %[1]s)", condition)
	err := s.conn.Each(ctx, ch.Query{Body: query}, []proto.ColResult{&found}, func(row int) {
		orphans = append(orphans, record.ProcessID(found[row]))
	})
	if err != nil || orphans == nil {
		return err
	}
	return s.deleteRows(ctx, l, "summaries", processCondition(orphans))
}

type summaryKeys struct {
	kinds, recipes   proto.ColStr
	processes        proto.ColUInt64
	sinces, throughs proto.ColInt64
}

func (k *summaryKeys) add(s *store.Summary) {
	k.kinds.Append(s.Kind)
	k.recipes.Append(s.Recipe)
	k.processes = append(k.processes, uint64(s.Process))
	k.sinces = append(k.sinces, s.From)
	k.throughs = append(k.throughs, s.Through)
}

func (k *summaryKeys) input() proto.Input {
	return proto.Input{
		{Name: "kind", Data: &k.kinds}, {Name: "recipe", Data: &k.recipes}, {Name: "process", Data: k.processes},
		{Name: "since", Data: k.sinces}, {Name: "through", Data: k.throughs},
	}
}

// ListSummaries implements store.Summaries.
func (s *Snapshot) ListSummaries(ctx context.Context, kind, recipe string, processes []record.ProcessID) ([]*store.Summary, error) {
	return s.list(ctx, kind, processes, "recipe = "+remote.Quote(recipe))
}

func (s *Snapshot) list(ctx context.Context, kind string, processes []record.ProcessID, condition string) (list []*store.Summary, err error) {
	var (
		keys    summaryKeys
		records proto.ColInt64
	)
	query := fmt.Sprintf("SELECT CAST(recipe, 'String'), process, since, through, records FROM summaries FINAL "+
		"WHERE kind = %s AND process IN %s AND records > 0 AND %s",
		remote.Quote(kind), remote.List(processes), condition)
	results := []proto.ColResult{&keys.recipes, &keys.processes, &keys.sinces, &keys.throughs, &records}
	err = s.store.conn.Each(ctx, ch.Query{Body: query}, results, func(row int) {
		list = append(list, &store.Summary{
			Process: record.ProcessID(keys.processes[row]), Kind: kind, Recipe: keys.recipes.Row(row),
			Interval: record.Interval{From: keys.sinces[row], Through: keys.throughs[row]}, Records: records[row],
		})
	})
	if ch.IsErr(err, proto.ErrUnknownTable, remote.CodeAccessDenied) {
		return nil, nil
	}
	return list, err
}

// unused lists the old summaries of other recipes, for the processes whose first summary has just been made.
func (s *Snapshot) unused(ctx context.Context, made []*store.Summary) ([]*store.Summary, error) {
	var processes []record.ProcessID
	for _, summary := range made {
		if summary.From == record.Always.From {
			processes = append(processes, summary.Process)
		}
	}
	if processes == nil {
		return nil, nil
	}
	return s.list(ctx, made[0].Kind, processes,
		fmt.Sprintf("recipe != %s AND made < %d", remote.Quote(made[0].Recipe), time.Now().Add(-store.UnusedRecipeAge).UnixNano()))
}

// LoadSummaries implements store.Summaries.
func (s *Snapshot) LoadSummaries(ctx context.Context, summaries []*store.Summary, wantsBody func(*store.Summary) bool) error {
	headsOnly := slices.DeleteFunc(slices.Clone(summaries), wantsBody)
	whole := slices.DeleteFunc(slices.Clone(summaries), func(summary *store.Summary) bool { return !wantsBody(summary) })
	if err := s.load(ctx, headsOnly, false); err != nil {
		return err
	}
	return s.load(ctx, whole, true)
}

func (s *Snapshot) load(ctx context.Context, summaries []*store.Summary, withBody bool) error {
	if len(summaries) == 0 {
		return nil
	}
	type version struct {
		process                 record.ProcessID
		since, through, records int64
	}
	var (
		sent, keys    summaryKeys
		records       proto.ColInt64
		heads, bodies proto.ColStr
	)
	wanted := make(map[version]*store.Summary, len(summaries))
	for _, summary := range summaries {
		sent.add(summary)
		wanted[version{summary.Process, summary.From, summary.Through, summary.Records}] = summary
	}
	columns := "process, since, through, records, head"
	results := []proto.ColResult{&keys.processes, &keys.sinces, &keys.throughs, &records, &heads}
	if withBody {
		columns += ", body"
		results = append(results, &bodies)
	}
	return s.store.conn.Each(ctx, ch.Query{
		Body:           fmt.Sprintf("SELECT %s FROM summaries WHERE (%s) GLOBAL IN (SELECT * FROM sent) ORDER BY made", columns, summaryKey),
		ExternalTables: []ch.ExternalTable{{Name: "sent", Data: sent.input()}},
	}, results, func(row int) {
		if summary := wanted[version{record.ProcessID(keys.processes[row]), keys.sinces[row], keys.throughs[row], records[row]}]; summary != nil {
			summary.Head = bytes.Clone(heads.RowBytes(row))
			if withBody {
				summary.Body = bytes.Clone(bodies.RowBytes(row))
			}
		}
	})
}

// SaveSummaries implements store.Summaries.
func (s *Snapshot) SaveSummaries(ctx context.Context, made, dropped []*store.Summary) error {
	l, err := s.store.ready(ctx, false)
	if err != nil {
		return err
	}
	unused, err := s.unused(ctx, made)
	if err != nil {
		return err
	}
	var (
		keys           summaryKeys
		times, records proto.ColInt64
		heads, bodies  proto.ColStr
	)
	add := func(summary *store.Summary, at int64) {
		keys.add(summary)
		times = append(times, at)
		records = append(records, summary.Records)
		heads.AppendBytes(summary.Head)
		bodies.AppendBytes(summary.Body)
	}
	now := time.Now().UnixNano()
	for _, summary := range append(unused, dropped...) {
		add(&store.Summary{Process: summary.Process, Kind: summary.Kind, Recipe: summary.Recipe, Interval: summary.Interval}, now)
	}
	for _, summary := range made {
		add(summary, now+1) // It may have the key of one that is dropped.
	}
	sent := append(keys.input(), proto.Input{
		{Name: "made", Data: times}, {Name: "records", Data: records}, {Name: "head", Data: &heads}, {Name: "body", Data: &bodies},
	}...)
	err = s.store.insertSelect(ctx, "summaries", "*", sent, l.inserting())
	if ch.IsErr(err, proto.ErrUnknownTable) {
		if err = s.store.createSummariesTable(ctx, l); err == nil {
			err = s.store.insertSelect(ctx, "summaries", "*", sent, l.inserting())
		}
	}
	if err != nil || len(made) == 0 {
		return err
	}
	var processes []record.ProcessID
	for _, summary := range made {
		processes = append(processes, summary.Process)
	}
	return s.store.removeOrphanedSummaries(ctx, l, processCondition(slices.Compact(processes)))
}
