// Package foldersql answers users' SQL with DuckDB, over a snapshot's Parquet files.
// It is the only package that links DuckDB.
package foldersql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/support/private"
)

// memoryLimit keeps the process under a gibibyte. Larger queries spill to a temporary folder.
const memoryLimit = "600MiB"

// DB is a read-only database of one snapshot, which must stay open as long as it is.
type DB struct {
	db      *sql.DB
	conn    *sql.Conn
	scratch *private.Scratch

	snapshot *local.Snapshot
	input    views.Input
	filled   []string
}

// Open makes the views over a snapshot, with the records of the given runs.
func Open(ctx context.Context, snapshot *local.Snapshot, runs []*runs.Run, names *dialect.Dialect) (*DB, error) {
	scratch, err := private.NewScratch()
	if err != nil {
		return nil, err
	}
	d := &DB{scratch: scratch, snapshot: snapshot, input: views.Input{Source: snapshot, Runs: runs, Dialect: names}}
	if err := d.open(ctx); err != nil {
		d.Close()
		return nil, fmt.Errorf("prepare the SQL views: %w", err)
	}
	return d, nil
}

func (d *DB) open(ctx context.Context) error {
	files, err := d.snapshot.ParquetFiles(ctx, record.Traces, d.scratch.Path)
	if err != nil {
		return err
	}
	links, err := d.link(files)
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
	if err := errors.Join(registerFunctions(d.conn), loadProcesses(ctx, d.conn, d.input.Runs)); err != nil {
		return err
	}
	definitions := []string{spansView(links)}
	for _, table := range views.Filled {
		definitions = append(definitions, tableView(table))
	}
	for _, statement := range []string{
		"SET memory_limit = " + quote(memoryLimit),
		"SET temp_directory = " + quote(d.scratch.Path+"/spill"),
		"SET TimeZone = 'UTC'",
		strings.Join(definitions, ";"),
		"SET allowed_paths = " + list(files),
		"SET allowed_directories = " + list([]string{d.scratch.Path}),
		"SET allow_community_extensions = false",
		"SET allow_persistent_secrets = false",
		"SET enable_external_access = false",
		"SET lock_configuration = true",
	} {
		if _, err := d.conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// link gives the files plain names in the scratch folder, since DuckDB takes
// a path for a pattern, with ~, * and [ ] of its own. It makes files absolute.
func (d *DB) link(files []string) (links []string, err error) {
	links = make([]string, len(files))
	for i := range files {
		links[i] = filepath.Join(d.scratch.Path, fmt.Sprintf("link-%d.parquet", i))
		if files[i], err = filepath.Abs(files[i]); err == nil {
			err = os.Symlink(files[i], links[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return links, nil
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
	names, err := checkReadOnly(ctx, d.conn, query)
	if err == nil {
		err = d.fill(ctx, names)
	}
	if err != nil {
		return err
	}
	query, isJSON := withJSONAsText(ctx, d.conn, query)
	rows, err := d.conn.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	columns, values, targets := make([]string, len(types)), make([]any, len(types)), make([]any, len(types))
	for i, column := range types {
		columns[i], targets[i] = column.Name(), &values[i]
	}
	if err := header(columns); err != nil {
		return err
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range values {
			if text, ok := value.(string); ok && isJSON[i] {
				value = views.DecodeJSON(text)
			}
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
	d.scratch.Remove()
}
