package foldersql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/query/views"
)

var sqlTypes = map[views.Type]string{
	views.Text: "VARCHAR", views.Integer: "BIGINT", views.Number: "DOUBLE", views.Instant: "TIMESTAMP", views.JSON: "VARCHAR",
}

// tableView makes a view over a table that is yet to be filled.
func tableView(table views.Table) string {
	var stored, shown []string
	for _, column := range table.Columns {
		name := `"` + column.Name + `"`
		stored = append(stored, name+" "+sqlTypes[column.Type])
		if column.Type == views.JSON {
			name += "::JSON AS " + name
		}
		shown = append(shown, name)
	}
	return fmt.Sprintf("CREATE TABLE internal.%[1]s (%s); CREATE VIEW %[1]s AS SELECT %[3]s FROM internal.%[1]s",
		table.Name, strings.Join(stored, ", "), strings.Join(shown, ", "))
}

// fill makes the rows of the views, from the input that each has by its name.
func fill(ctx context.Context, conn *sql.Conn, inputs map[string]views.Input) error {
	for _, table := range views.Filled {
		err := appendRows(conn, table.Name, func(add func([]any) error) error { return table.Each(ctx, inputs[table.Name], add) })
		if err != nil {
			return err
		}
	}
	return nil
}

func appendRows(conn *sql.Conn, table string, each func(add func(row []any) error) error) error {
	return conn.Raw(func(raw any) error {
		appender, err := duckdb.NewAppenderFromConn(raw.(driver.Conn), "internal", table)
		if err != nil {
			return err
		}
		var values []driver.Value
		err = each(func(row []any) error {
			values = values[:0]
			for _, value := range row {
				values = append(values, value)
			}
			return appender.AppendRow(values...)
		})
		return errors.Join(err, appender.Close())
	})
}
