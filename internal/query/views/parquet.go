package views

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/parquet-go/parquet-go"
)

// maxGroupRows bounds the memory of an export, since a row group is held until it is full.
const maxGroupRows = 100_000

var parquetTypes = map[Type]parquet.Node{
	Text: parquet.String(), Integer: parquet.Int(64), Number: parquet.Leaf(parquet.DoubleType),
	Instant: parquet.TimestampAdjusted(parquet.Microsecond, false), JSON: parquet.JSON(),
}

// WriteParquet writes the table's rows as a Parquet file.
func (t Table) WriteParquet(ctx context.Context, w io.Writer, in Input) error {
	group := orderedGroup{parquet.Group{}, t.Columns}
	for _, column := range t.Columns {
		group.Group[column.Name] = parquet.Optional(parquetTypes[column.Type])
	}
	file := parquet.NewWriter(w, parquet.NewSchema(t.Name, group), parquet.Compression(&parquet.Zstd), parquet.MaxRowsPerRowGroup(maxGroupRows))
	rows := []parquet.Row{make(parquet.Row, len(t.Columns))}
	err := t.Each(ctx, in, func(values []any) error {
		for i, value := range values {
			if at, ok := value.(time.Time); ok {
				value = at.UnixMicro()
			}
			defined := 0
			if value != nil {
				defined = 1
			}
			rows[0][i] = parquet.ValueOf(value).Level(0, defined, i)
		}
		_, err := file.WriteRows(rows)
		return err
	})
	if err != nil {
		return err
	}
	return file.Close()
}

// orderedGroup keeps the columns in their order, where a Group would sort them by name.
type orderedGroup struct {
	parquet.Group
	columns []Column
}

func (g orderedGroup) Fields() []parquet.Field {
	byName, fields := g.Group.Fields(), make([]parquet.Field, len(g.columns))
	for i, column := range g.columns {
		fields[i] = byName[slices.IndexFunc(byName, func(f parquet.Field) bool { return f.Name() == column.Name })]
	}
	return fields
}
