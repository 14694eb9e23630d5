package foldersql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// spansView is documented in docs/reference.md. Its names are promised to users; those in the schema "internal" are not.
func spansView(files []string) string {
	return fmt.Sprintf(`CREATE VIEW spans AS
SELECT
	p.run,
	nullif(lower(hex(s.trace_id)), repeat('0', 32)) AS trace_id,
	lpad(lower(hex(nullif(s.span_id, 0))), 16, '0') AS span_id,
	lpad(lower(hex(nullif(s.parent_span_id, 0))), 16, '0') AS parent_span_id,
	s.name,
	p.rank,
	CASE WHEN s.start_unix_nano > 0 THEN make_timestamp(s.start_unix_nano // 1000) END AS start_time,
	CASE WHEN s.start_unix_nano >= %d AND s.start_unix_nano < %d AND s.duration_nanos BETWEEN 0 AND %d
		THEN s.duration_nanos / 1e9 END AS duration_seconds,
	p.service,
	p.host,
	steplens_status(s.detail) AS status,
	steplens_attributes(s.attribute_keys, s.attribute_values)::JSON AS attributes,
	p.resource::JSON AS resource
FROM read_parquet(%s, hive_partitioning = false) AS s
JOIN internal.processes AS p USING (process)`,
		record.EarliestUnixNano, record.LatestUnixNano, record.LongestSpan.Nanoseconds(), list(files))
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
func registerFunctions(conn *sql.Conn) error {
	return errors.Join(
		register(conn, "steplens_attributes", 2, func(blobs []driver.Value) (any, error) {
			text, err := json.Marshal(record.PlainMap(record.Unpack(string(blobs[0].([]byte)), blobs[1].([]byte))))
			return string(text), err
		}),
		register(conn, "steplens_status", 1, func(blobs []driver.Value) (any, error) {
			return record.ReadSpanDetail(blobs[0].([]byte)).Status.String(), nil
		}),
	)
}

// function is a SQL function from blobs to text.
type function struct {
	config duckdb.ScalarFuncConfig
	run    duckdb.RowExecutorFn
}

func (f *function) Config() duckdb.ScalarFuncConfig { return f.config }

func (f *function) Executor() duckdb.ScalarFuncExecutor {
	return duckdb.ScalarFuncExecutor{RowExecutor: f.run}
}

func register(conn *sql.Conn, name string, blobs int, run duckdb.RowExecutorFn) error {
	blob, blobErr := duckdb.NewTypeInfo(duckdb.TYPE_BLOB)
	text, textErr := duckdb.NewTypeInfo(duckdb.TYPE_VARCHAR)
	if err := errors.Join(blobErr, textErr); err != nil {
		return err
	}
	f := &function{duckdb.ScalarFuncConfig{ResultTypeInfo: text}, run}
	for range blobs {
		f.config.InputTypeInfos = append(f.config.InputTypeInfos, blob)
	}
	return duckdb.RegisterScalarUDF(conn, name, f)
}
