package foldersql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// withJSONAsText returns a query with its JSON columns cast to text, and which
// those are. The driver would decode their numbers as floats, and so change
// the last digits of ids, seeds and times in nanoseconds.
func withJSONAsText(ctx context.Context, conn *sql.Conn, query string) (string, map[int]bool) {
	from := " FROM query(" + quote(query) + ")"
	rows, err := conn.QueryContext(ctx, "SELECT column_name, column_type FROM (DESCRIBE"+from+")")
	if err != nil {
		return query, nil // Running the query itself gives an error that quotes only what the user wrote.
	}
	defer rows.Close()
	var columns []string
	isJSON := map[int]bool{}
	for rows.Next() {
		var name, sqlType, cast string
		if rows.Scan(&name, &sqlType) != nil {
			return query, nil
		}
		if sqlType == "JSON" {
			isJSON[len(columns)], cast = true, "::VARCHAR"
		}
		columns = append(columns, fmt.Sprintf(`#%d%s AS "%s"`, len(columns)+1, cast, strings.ReplaceAll(name, `"`, `""`)))
	}
	if rows.Err() != nil || len(isJSON) == 0 {
		return query, nil
	}
	return "SELECT " + strings.Join(columns, ", ") + from, isJSON
}
