package clickhouse

import (
	"fmt"
	"strings"

	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// A migration returns the statements that take one server from the format
// before to the next. They may be run again, and by two programs at once.
// A released one never changes.
type migration func(serverLayout) []string

// migrations has one entry for each format, the first of which makes the tables.
var migrations = []migration{createTables}

// periodNanos, some 18 minutes, is the stretch of a process's records that is counted as one; see catalog.go.
const periodNanos = 1 << 40

func createTables(f serverLayout) []string {
	var statements []string
	for _, t := range []table{{
		name: "records", shardBy: "process", engine: "ReplacingMergeTree", version: "precedence",
		columns: `
	signal UInt8 COMMENT '0 spans, 1 metric points, 2 log records',
	process UInt64 CODEC(ZSTD(1)),
	time Int64 COMMENT 'Unix nanoseconds: when a span ended, a point was measured or a log record was made' CODEC(Delta, ZSTD(1)),
	fingerprint UInt64 COMMENT 'Equal for the repeats of a record, so read with FINAL' CODEC(NONE),
	precedence UInt64 COMMENT 'Of repeats, the first to arrive is kept' CODEC(ZSTD(1)),
	arrived Int64 ALIAS toInt64(bitNot(precedence)),
	timed Bool COMMENT 'False if its times are impossible',
	since_start Int64 CODEC(T64, ZSTD(1)),
	until_end Int64 CODEC(ZSTD(1)),
	start_unix_nano Int64 ALIAS time - since_start,
	end_unix_nano Int64 ALIAS time + until_end,
	trace_id FixedString(16) CODEC(ZSTD(1)),
	span_id UInt64 CODEC(ZSTD(1)),
	parent_span_id UInt64 CODEC(ZSTD(1)),
	name LowCardinality(String) CODEC(ZSTD(1)),
	span_kind UInt8 CODEC(ZSTD(1)),
	status UInt8 CODEC(ZSTD(1)),
	"attributes.key" Array(LowCardinality(String)) CODEC(ZSTD(1)),
	"attributes.kind" Array(UInt8) COMMENT '1 text, 2 integer, 3 double, 4 boolean, 5 any other' CODEC(ZSTD(1)),
	"attributes.number" Array(Int64) COMMENT 'An integer, a boolean, or the bits of a double' CODEC(ZSTD(1)),
	"attributes.text" Array(String) COMMENT 'Text, or any other value as JSON' CODEC(ZSTD(1)),
	"attributes.message" Array(String) COMMENT 'Any other value as an OTLP AnyValue' CODEC(ZSTD(1)),
	detail String COMMENT 'The other fields, in OTLP protobuf' CODEC(ZSTD(1)),
	envelope LowCardinality(String) COMMENT 'The scope, and the metric of a point' CODEC(ZSTD(1))`,
		indexes: ", INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1",
		// Partitions are days, so retention rewrites only those that it touches. They wrap around after 64, so that wrong
		// clocks cannot create ever more.
		keys: "PARTITION BY positiveModulo(intDiv(time, 86400000000000), 64) ORDER BY (signal, process, time, fingerprint)",
	}, {
		name: "processes", shardBy: "process", engine: "AggregatingMergeTree", keys: "ORDER BY process",
		columns: fmt.Sprintf(`
	process UInt64,
	resource SimpleAggregateFunction(any, String) COMMENT 'In OTLP protobuf' CODEC(ZSTD(1)),
	span_names SimpleAggregateFunction(groupUniqArrayArray(%d), Array(String)) CODEC(ZSTD(1)),
	attribute_keys SimpleAggregateFunction(groupUniqArrayArray(%[1]d), Array(String)) CODEC(ZSTD(1)),
	arrived SimpleAggregateFunction(max, Int64),
	heard SimpleAggregateFunction(max, Int64) COMMENT 'When it last sent something new over the network'`, remote.MaxWords),
	}, {
		name: "periods", shardBy: "process", engine: "AggregatingMergeTree", keys: "ORDER BY (signal, process, period)",
		columns: `
	signal UInt8,
	process UInt64,
	period Int64,
	stamp SimpleAggregateFunction(sumWithOverflow, UInt64) COMMENT 'Each change to the records adds a random number',
	arrived SimpleAggregateFunction(max, Int64),
	latest SimpleAggregateFunction(max, Int64) COMMENT 'The greatest time of a record',
	tally SimpleAggregateFunction(max, Tuple(made Int64, stamp UInt64, records Int64, untimed Int64, first Int64, last Int64))
		COMMENT 'Holds while the stamps are equal'`,
	}, {
		name: "notes", shardBy: "cityHash64(name)", engine: "ReplacingMergeTree", version: "version", keys: "ORDER BY name",
		columns:  "name String, version UInt64, writer UInt64, value String",
		settings: ", non_replicated_deduplication_window = 1000",
	}} {
		statements = append(statements, f.create(t)...)
	}
	return statements
}

type table struct {
	name, columns, indexes    string
	engine, version, settings string
	keys, shardBy             string
}

// syncSettings makes ClickHouse sync each part, which by default it leaves to the system.
// Merged parts are synced too, so their sources need not be kept for the default eight minutes.
const syncSettings = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 5"

// serverLayout says how the tables are laid out on one server.
type serverLayout struct {
	database string
	// cluster is empty if there is only the one server.
	cluster string
	// replica is zero unless the server's shard has several.
	shard, replica uint32
}

// local returns the name of the table that holds a server's own rows.
func (f serverLayout) local(table string) string {
	if f.cluster == "" {
		return table
	}
	return table + "_local"
}

func (f serverLayout) create(t table) []string {
	var arguments []string
	if f.replica != 0 {
		t.engine = "Replicated" + t.engine
		arguments = []string{
			fmt.Sprintf("'/clickhouse/steplens/%s/%s/%d/%s'", f.cluster, f.database, f.shard, t.name), fmt.Sprintf("'%d'", f.replica),
		}
	}
	if t.version != "" {
		arguments = append(arguments, t.version)
	}
	statements := []string{fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s%s) ENGINE = %s(%s) %s SETTINGS %s%s",
		f.local(t.name), t.columns, t.indexes, t.engine, strings.Join(arguments, ", "), t.keys, syncSettings, t.settings)}
	if f.cluster != "" {
		statements = append(statements, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = Distributed('%s', '%s', '%s', %s)",
			t.name, t.columns, f.cluster, f.database, f.local(t.name), t.shardBy))
	}
	return statements
}
