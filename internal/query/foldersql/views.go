package foldersql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// spansView returns the statement that defines views.Spans. The names in the schema "internal" are not promised to users.
func spansView(files []string, ranksOnSpans bool) string {
	// A plain column is much faster to filter and group by.
	rank := "p.rank"
	if ranksOnSpans {
		rank = "coalesce(p.rank, steplens_rank(s.attribute_keys, s.attribute_values))"
	}
	return fmt.Sprintf(`CREATE VIEW spans AS
SELECT
	p.run,
	nullif(lower(hex(s.trace_id)), repeat('0', 32)) AS trace_id,
	lpad(lower(hex(nullif(s.span_id, 0))), 16, '0') AS span_id,
	lpad(lower(hex(nullif(s.parent_span_id, 0))), 16, '0') AS parent_span_id,
	s.name,
	%s AS rank,
	CASE WHEN s.start_unix_nano > 0 THEN make_timestamp(s.start_unix_nano // 1000) END AS start_time,
	CASE WHEN s.start_unix_nano >= %d AND s.start_unix_nano < %d AND s.duration_nanos BETWEEN 0 AND %d
		THEN s.duration_nanos / 1e9 END AS duration_seconds,
	p.service,
	p.host,
	steplens_status(s.attribute_keys, s.attribute_values, encode(s.name), s.detail) AS status,
	steplens_attributes(s.attribute_keys, s.attribute_values)::JSON AS attributes,
	p.resource::JSON AS resource
FROM read_parquet(%s, hive_partitioning = false) AS s
JOIN internal.processes AS p USING (process)`,
		rank, record.EarliestUnixNano, record.LatestUnixNano, record.LongestSpan.Nanoseconds(), list(files))
}

func loadProcesses(ctx context.Context, conn *sql.Conn, runs []*runs.Run) error {
	_, err := conn.ExecContext(ctx, `CREATE SCHEMA internal;
CREATE TABLE internal.processes (process UBIGINT, run VARCHAR, rank BIGINT, service VARCHAR, host VARCHAR, resource VARCHAR)`)
	if err != nil {
		return err
	}
	return appendRows(conn, "processes", func(add func([]any) error) error { return views.EachProcess(runs, add) })
}

// registerFunctions lets the views read the columns that are packed.
func registerFunctions(conn *sql.Conn, d *dialect.Dialect) error {
	// The first two arguments of each function are the attributes' keys and values.
	attributes := func(blobs []driver.Value) iter.Seq2[string, record.Value] {
		return record.Unpack(string(blobs[0].([]byte)), blobs[1].([]byte))
	}
	return errors.Join(
		register(conn, "steplens_attributes", 2, duckdb.TYPE_VARCHAR, func(blobs []driver.Value) (any, error) {
			text, err := json.Marshal(record.PlainMap(attributes(blobs)))
			return string(text), err
		}),
		register(conn, "steplens_rank", 2, duckdb.TYPE_BIGINT, func(blobs []driver.Value) (any, error) {
			if rank := runs.RankIn(attributes(blobs), d); rank != unknown.Int {
				return int64(rank), nil
			}
			return nil, nil
		}),
		register(conn, "steplens_status", 4, duckdb.TYPE_VARCHAR, func(blobs []driver.Value) (any, error) {
			name, detail := string(blobs[2].([]byte)), record.ReadSpanDetail(blobs[3].([]byte))
			return runs.SpanStatus(name, detail.Status, attributes(blobs), d).String(), nil
		}),
	)
}

// function is a SQL function whose arguments are all blobs.
type function struct {
	config duckdb.ScalarFuncConfig
	run    duckdb.RowExecutorFn
}

func (f *function) Config() duckdb.ScalarFuncConfig { return f.config }

func (f *function) Executor() duckdb.ScalarFuncExecutor {
	return duckdb.ScalarFuncExecutor{RowExecutor: f.run}
}

func register(conn *sql.Conn, name string, blobs int, returns duckdb.Type, run duckdb.RowExecutorFn) error {
	blob, blobErr := duckdb.NewTypeInfo(duckdb.TYPE_BLOB)
	result, resultErr := duckdb.NewTypeInfo(returns)
	if err := errors.Join(blobErr, resultErr); err != nil {
		return err
	}
	f := &function{duckdb.ScalarFuncConfig{ResultTypeInfo: result}, run}
	for range blobs {
		f.config.InputTypeInfos = append(f.config.InputTypeInfos, blob)
	}
	return duckdb.RegisterScalarUDF(conn, name, f)
}
