// Package foldersql answers users' SQL with DuckDB, over a snapshot's Parquet files.
// It is the only package that links DuckDB.
package foldersql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/private"
)

// memoryLimit keeps the process under a gibibyte. Larger queries spill to a temporary folder.
const memoryLimit = "600MiB"

// Snapshot is a snapshot of a data folder, as package local opens it.
type Snapshot interface {
	record.Source
	ParquetFiles(ctx context.Context, signal record.Signal, dir string) ([]string, error)
}

// Query runs one SELECT over a snapshot, in a database that has only what that query can read.
// It gives header the names of the columns, and then row each row, as values that JSON can hold.
func Query(ctx context.Context, snapshot Snapshot, names *dialect.Dialect, query string, header func([]string) error, row func([]any) error) error {
	scratch, err := private.NewScratch()
	if err != nil {
		return err
	}
	defer scratch.Remove()
	// Clusters are offline, so no extension is ever fetched.
	connector, err := duckdb.NewConnector("?autoinstall_known_extensions=false&autoload_known_extensions=false", nil)
	if err != nil {
		return fmt.Errorf("start DuckDB: %w", err)
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return fmt.Errorf("start DuckDB: %w", err)
	}
	defer conn.Close()

	statement, err := parseReadOnly(ctx, conn, query)
	if err != nil {
		return err
	}
	inputs, err := readsOf(statement).Inputs(ctx, snapshot, names)
	if err != nil {
		return err
	}
	if err := prepare(ctx, conn, snapshot, inputs[views.Spans.Name], scratch.Path); err != nil {
		return fmt.Errorf("prepare the SQL views: %w", err)
	}
	if err := fill(ctx, conn, inputs); err != nil {
		return err
	}
	return relay(ctx, conn, query, header, row)
}

// prepare defines the views, with the spans of some runs, and shuts the database off from all files but theirs.
func prepare(ctx context.Context, conn *sql.Conn, snapshot Snapshot, spans views.Input, scratch string) error {
	files, err := spanFiles(ctx, snapshot, spans.Runs, scratch)
	if err != nil {
		return err
	}
	links, err := link(files, scratch)
	if err != nil {
		return err
	}
	if err := errors.Join(registerFunctions(conn, spans.Dialect), loadProcesses(ctx, conn, spans.Runs)); err != nil {
		return err
	}
	ranksOnSpans, err := runs.HaveRanksOnSpans(ctx, snapshot, spans.Runs, spans.Dialect)
	if err != nil {
		return err
	}
	definitions := []string{spansView(links, ranksOnSpans)}
	for _, table := range views.Filled {
		definitions = append(definitions, tableView(table))
	}
	for _, statement := range []string{
		"SET memory_limit = " + quote(memoryLimit),
		"SET temp_directory = " + quote(scratch+"/spill"),
		"SET TimeZone = 'UTC'",
		strings.Join(definitions, ";"),
		"SET allowed_paths = " + list(files),
		"SET allowed_directories = " + list([]string{scratch}),
		"SET allow_community_extensions = false",
		"SET allow_persistent_secrets = false",
		"SET enable_external_access = false",
		"SET lock_configuration = true",
	} {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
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

// relay runs a query and passes on its rows.
func relay(ctx context.Context, conn *sql.Conn, query string, header func([]string) error, row func([]any) error) error {
	query, isJSON := withJSONAsText(ctx, conn, query)
	rows, err := conn.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	columns := make([]string, len(types))
	values := make([]any, len(types))
	targets := make([]any, len(types))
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
