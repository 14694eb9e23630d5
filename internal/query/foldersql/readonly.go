package foldersql

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// DuckDB's sandbox keeps a query to the snapshot's files, but would let it
// write to them. So only one SELECT is run, and only with these table
// functions: some others write logs or profiles to a path, or run more SQL.
var harmlessTables = []string{
	"range", "generate_series", "unnest", "json_each", "json_tree", "repeat",
	"duckdb_columns", "duckdb_views", "duckdb_tables", "duckdb_functions", "duckdb_settings", "duckdb_types",
}

var errNotOneSelect = errors.New("sql is read-only: give one SELECT, DESCRIBE, SHOW or SUMMARIZE statement")

// checkReadOnly has DuckDB parse the query, without running any of it, and returns the names that it may read from.
func checkReadOnly(ctx context.Context, conn *sql.Conn, query string) (names []string, err error) {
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
	err = checkNode(parsed.Statements[0], &names)
	return names, err
}

func checkNode(node any, names *[]string) error {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			if err := checkNode(child, names); err != nil {
				return err
			}
		}
	case map[string]any:
		switch kind, _ := node["type"].(string); kind {
		case "BASE_TABLE":
			name, _ := node["table_name"].(string)
			*names = append(*names, strings.ToLower(name))
		case "TABLE_FUNCTION":
			call, _ := node["function"].(map[string]any)
			if name, _ := call["function_name"].(string); !slices.Contains(harmlessTables, strings.ToLower(name)) {
				return fmt.Errorf("sql is read-only and reads only its views, so %s() is not allowed; SHOW TABLES lists the views", name)
			}
		case "INSERT_QUERY_NODE", "UPDATE_QUERY_NODE", "DELETE_QUERY_NODE", "MERGE_QUERY_NODE", "COPY_QUERY_NODE", "STATEMENT_NODE":
			return errNotOneSelect
		}
		for _, child := range node {
			if err := checkNode(child, names); err != nil {
				return err
			}
		}
	}
	return nil
}
