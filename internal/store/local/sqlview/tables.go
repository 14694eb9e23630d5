package sqlview

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/tables"
)

var sqlTypes = map[tables.Type]string{
	tables.Text: "VARCHAR", tables.Integer: "BIGINT", tables.Number: "DOUBLE", tables.Instant: "TIMESTAMP", tables.JSON: "VARCHAR",
}

// tableView makes a view over a table that is empty until a query names the view.
func tableView(table tables.Table) string {
	var stored, shown []string
	for _, column := range table.Columns {
		name := `"` + column.Name + `"`
		if stored = append(stored, name+" "+sqlTypes[column.Type]); column.Type == tables.JSON {
			name += "::JSON AS " + name
		}
		shown = append(shown, name)
	}
	return fmt.Sprintf("CREATE TABLE internal.%[1]s (%s); CREATE VIEW %[1]s AS SELECT %[3]s FROM internal.%[1]s",
		table.Name, strings.Join(stored, ", "), strings.Join(shown, ", "))
}

// fill makes the rows of the named views, unless that is done. Other names are not its concern.
func (d *DB) fill(ctx context.Context, names []string) error {
	for _, table := range tables.All {
		if !slices.Contains(names, table.Name) || slices.Contains(d.filled, table.Name) {
			continue
		}
		d.filled = append(d.filled, table.Name)
		err := appendRows(d.conn, table.Name, func(appender *duckdb.Appender) error {
			var row []driver.Value
			for _, run := range d.runs {
				err := table.Rows(ctx, tables.Input{Source: d.snapshot, Run: run, Dialect: d.dialect}, func(values ...any) error {
					row = append(row[:0], run.ID)
					for _, value := range values {
						row = append(row, value)
					}
					return appender.AppendRow(row...)
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("make the view %s: %w", table.Name, err)
		}
	}
	return nil
}

func appendRows(conn *sql.Conn, table string, each func(*duckdb.Appender) error) error {
	return conn.Raw(func(raw any) error {
		appender, err := duckdb.NewAppenderFromConn(raw.(driver.Conn), "internal", table)
		if err != nil {
			return err
		}
		return errors.Join(each(appender), appender.Close())
	})
}
