// Package sqlview answers users' SQL with DuckDB, over a snapshot's Parquet files.
// It is the only package that links DuckDB.
package sqlview

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local"
)

// memoryLimit keeps the process under a gibibyte. Larger queries spill to a temporary folder.
const memoryLimit = "600MiB"

// DB is a read-only database of one snapshot, which must stay open as long as it is.
type DB struct {
	db      *sql.DB
	conn    *sql.Conn
	scratch string
}

// Open makes the views over a snapshot, whose processes belong to the given runs.
func Open(ctx context.Context, snapshot *local.Snapshot, runs []*model.Run) (*DB, error) {
	scratch, err := os.MkdirTemp("", "steplens-sql-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	d := &DB{scratch: scratch}
	if err := d.open(ctx, snapshot, runs); err != nil {
		d.Close()
		return nil, fmt.Errorf("prepare the SQL views: %w", err)
	}
	return d, nil
}

func (d *DB) open(ctx context.Context, snapshot *local.Snapshot, runs []*model.Run) error {
	files, err := snapshot.ParquetFiles(ctx, record.Traces, d.scratch)
	if err != nil {
		return err
	}
	// Clusters are offline, so no extension is ever fetched.
	connector, err := duckdb.NewConnector("?autoinstall_known_extensions=false&autoload_known_extensions=false", nil)
	if err != nil {
		return err
	}
	d.db = sql.OpenDB(connector)
	if d.conn, err = d.db.Conn(ctx); err != nil {
		return err
	}
	if err := errors.Join(registerFunctions(d.conn), loadProcesses(ctx, d.conn, runs)); err != nil {
		return err
	}
	for _, statement := range []string{
		"SET memory_limit = " + quote(memoryLimit),
		"SET temp_directory = " + quote(d.scratch+"/spill"),
		"SET TimeZone = 'UTC'",
		spansView(files),
		"SET allowed_paths = " + list(files),
		"SET enable_external_access = false",
		"SET lock_configuration = true",
	} {
		if _, err := d.conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func list(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = quote(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// Query runs one SELECT. It gives header the names of the columns, and then
// row each row, as values that JSON can hold.
func (d *DB) Query(ctx context.Context, query string, header func([]string) error, row func([]any) error) error {
	if err := checkReadOnly(ctx, d.conn, query); err != nil {
		return err
	}
	rows, err := d.conn.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	names, values, targets := make([]string, len(types)), make([]any, len(types)), make([]any, len(types))
	for i, column := range types {
		names[i], targets[i] = column.Name(), &values[i]
	}
	if err := header(names); err != nil {
		return err
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range values {
			values[i] = plain(value, types[i].DatabaseTypeName())
		}
		if err := row(values); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Close frees the database and its temporary files.
func (d *DB) Close() {
	if d.conn != nil {
		d.conn.Close()
	}
	if d.db != nil {
		d.db.Close()
	}
	os.RemoveAll(d.scratch)
}
