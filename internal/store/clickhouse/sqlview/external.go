package sqlview

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/column"

	"github.com/steplens/steplens/internal/tables"
)

var sqlTypes = map[tables.Type]column.Type{
	tables.Text: "Nullable(String)", tables.Integer: "Nullable(Int64)", tables.Number: "Nullable(Float64)",
	tables.Instant: "Nullable(DateTime64(6, 'UTC'))", tables.JSON: "String",
}

// external returns a view as a table to send with a query, and with no rows unless they are wanted.
func (d *DB) external(ctx context.Context, view tables.Table, rows bool) (*ext.Table, error) {
	columns := []func(*ext.Table) error{ext.Column("run", "String")}
	for _, c := range view.Columns[1:] {
		columns = append(columns, ext.Column(c.Name, sqlTypes[c.Type]))
	}
	table, err := ext.NewTable(view.Name, columns...)
	if err != nil || !rows {
		return table, err
	}
	return table, view.Each(ctx, d.input, func(row []any) error { return table.Append(row...) })
}

func (d *DB) processes() (*ext.Table, error) {
	table, err := ext.NewTable(processesTable, ext.Column("process", "UInt64"), ext.Column("run", "String"), ext.Column("rank", sqlTypes[tables.Integer]),
		ext.Column("service", sqlTypes[tables.Text]), ext.Column("host", sqlTypes[tables.Text]), ext.Column("resource", sqlTypes[tables.JSON]))
	if err != nil {
		return nil, err
	}
	return table, tables.EachProcess(d.input.Runs, func(row []any) error { return table.Append(row...) })
}
