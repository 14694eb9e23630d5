package clickhousesql

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/column"

	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/runs"
)

var sqlTypes = map[views.Type]column.Type{
	views.Text: "Nullable(String)", views.Integer: "Nullable(Int64)", views.Number: "Nullable(Float64)",
	views.Instant: "Nullable(DateTime64(6, 'UTC'))", views.JSON: "String",
}

// external returns a view as a table to send with a query.
func external(ctx context.Context, view views.Table, in views.Input) (*ext.Table, error) {
	columns := []func(*ext.Table) error{ext.Column("run", "String")}
	for _, c := range view.Columns[1:] {
		columns = append(columns, ext.Column(c.Name, sqlTypes[c.Type]))
	}
	table, err := ext.NewTable(view.Name, columns...)
	if err != nil {
		return nil, err
	}
	return table, view.Each(ctx, in, func(row []any) error { return table.Append(row...) })
}

func processes(of []*runs.Run) (*ext.Table, error) {
	table, err := ext.NewTable(processesTable, ext.Column("process", "UInt64"), ext.Column("run", "String"), ext.Column("rank", sqlTypes[views.Integer]),
		ext.Column("service", sqlTypes[views.Text]), ext.Column("host", sqlTypes[views.Text]), ext.Column("resource", sqlTypes[views.JSON]))
	if err != nil {
		return nil, err
	}
	return table, views.EachProcess(of, func(row []any) error { return table.Append(row...) })
}
