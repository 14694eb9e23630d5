package foldersql

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// DuckDB's sandbox keeps a query to the snapshot's files, but would let it
// write to them. So only one SELECT is run, and only with these table
// functions: some others write logs or profiles to a path, or run more SQL.
var harmlessTables = []string{
	"range", "generate_series", "unnest", "json_each", "json_tree", "repeat",
	"duckdb_columns", "duckdb_views", "duckdb_tables", "duckdb_functions", "duckdb_settings", "duckdb_types",
}

var errNotOneSelect = errors.New("sql is read-only: give one SELECT, DESCRIBE, SHOW or SUMMARIZE statement")

// parseReadOnly has DuckDB parse the query, without running any of it, and refuses one that could write.
func parseReadOnly(ctx context.Context, conn *sql.Conn, query string) (statement any, err error) {
	var text string
	if err := conn.QueryRowContext(ctx, "SELECT json_serialize_sql(?::VARCHAR)::VARCHAR", query).Scan(&text); err != nil {
		return nil, err
	}
	var parsed struct {
		Type       string `json:"error_type"`
		Message    string `json:"error_message"`
		Statements []any
	}
	if err := json.Unmarshal([]byte(text), &parsed); err != nil {
		return nil, fmt.Errorf("read the parsed query: %w", err)
	}
	if parsed.Type == "parser" {
		return nil, errors.New(parsed.Message)
	}
	if len(parsed.Statements) != 1 {
		return nil, errNotOneSelect
	}
	walk(parsed.Statements[0], func(n node) bool {
		err = cmp.Or(err, checkNode(n))
		return true
	})
	return parsed.Statements[0], err
}

func checkNode(n node) error {
	switch n.text("type") {
	case "TABLE_FUNCTION":
		if name := asNode(n["function"]).text("function_name"); !slices.Contains(harmlessTables, foldCase(name)) {
			return fmt.Errorf("sql is read-only and reads only its views, so %s() is not allowed; SHOW TABLES lists the views", name)
		}
	case "INSERT_QUERY_NODE", "UPDATE_QUERY_NODE", "DELETE_QUERY_NODE", "MERGE_QUERY_NODE", "COPY_QUERY_NODE", "STATEMENT_NODE":
		return errNotOneSelect
	}
	return nil
}
