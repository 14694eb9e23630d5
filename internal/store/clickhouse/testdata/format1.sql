CREATE TABLE IF NOT EXISTS records_local (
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
	envelope LowCardinality(String) COMMENT 'The scope, and the metric of a point' CODEC(ZSTD(1)), INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1) ENGINE = ReplacingMergeTree(precedence) PARTITION BY positiveModulo(intDiv(time, 86400000000000), 64) ORDER BY (signal, process, time, fingerprint) SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 5;
CREATE TABLE IF NOT EXISTS records (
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
	envelope LowCardinality(String) COMMENT 'The scope, and the metric of a point' CODEC(ZSTD(1))) ENGINE = Distributed('lab', 'runs', 'records_local', process);
CREATE TABLE IF NOT EXISTS processes_local (
	process UInt64,
	resource SimpleAggregateFunction(any, String) COMMENT 'In OTLP protobuf' CODEC(ZSTD(1)),
	span_names SimpleAggregateFunction(groupUniqArrayArray(1000), Array(String)) CODEC(ZSTD(1)),
	attribute_keys SimpleAggregateFunction(groupUniqArrayArray(1000), Array(String)) CODEC(ZSTD(1)),
	arrived SimpleAggregateFunction(max, Int64),
	heard SimpleAggregateFunction(max, Int64) COMMENT 'When it last sent something new over the network') ENGINE = AggregatingMergeTree() ORDER BY process SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 5;
CREATE TABLE IF NOT EXISTS processes (
	process UInt64,
	resource SimpleAggregateFunction(any, String) COMMENT 'In OTLP protobuf' CODEC(ZSTD(1)),
	span_names SimpleAggregateFunction(groupUniqArrayArray(1000), Array(String)) CODEC(ZSTD(1)),
	attribute_keys SimpleAggregateFunction(groupUniqArrayArray(1000), Array(String)) CODEC(ZSTD(1)),
	arrived SimpleAggregateFunction(max, Int64),
	heard SimpleAggregateFunction(max, Int64) COMMENT 'When it last sent something new over the network') ENGINE = Distributed('lab', 'runs', 'processes_local', process);
CREATE TABLE IF NOT EXISTS periods_local (
	signal UInt8,
	process UInt64,
	period Int64,
	stamp SimpleAggregateFunction(sumWithOverflow, UInt64) COMMENT 'Each change to the records adds a random number',
	arrived SimpleAggregateFunction(max, Int64),
	latest SimpleAggregateFunction(max, Int64) COMMENT 'The greatest time of a record',
	tally SimpleAggregateFunction(max, Tuple(made Int64, stamp UInt64, records Int64, untimed Int64, first Int64, last Int64))
		COMMENT 'Holds while the stamps are equal') ENGINE = AggregatingMergeTree() ORDER BY (signal, process, period) SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 5;
CREATE TABLE IF NOT EXISTS periods (
	signal UInt8,
	process UInt64,
	period Int64,
	stamp SimpleAggregateFunction(sumWithOverflow, UInt64) COMMENT 'Each change to the records adds a random number',
	arrived SimpleAggregateFunction(max, Int64),
	latest SimpleAggregateFunction(max, Int64) COMMENT 'The greatest time of a record',
	tally SimpleAggregateFunction(max, Tuple(made Int64, stamp UInt64, records Int64, untimed Int64, first Int64, last Int64))
		COMMENT 'Holds while the stamps are equal') ENGINE = Distributed('lab', 'runs', 'periods_local', process);
CREATE TABLE IF NOT EXISTS notes_local (name String, version UInt64, writer UInt64, value String) ENGINE = ReplacingMergeTree(version) ORDER BY name SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 5, non_replicated_deduplication_window = 1000;
CREATE TABLE IF NOT EXISTS notes (name String, version UInt64, writer UInt64, value String) ENGINE = Distributed('lab', 'runs', 'notes_local', cityHash64(name));
