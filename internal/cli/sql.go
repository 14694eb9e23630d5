package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/clickhousesql"
	"github.com/steplens/steplens/internal/query/foldersql"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/store/clickhouse"
	"github.com/steplens/steplens/internal/store/local"
)

func (a *app) sqlCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "sql [flags] QUERY",
		Short: "Query the stored telemetry, read-only",
		Long: `Run one read-only query over the views spans, steps, rollouts, requests, metrics
and logs. The SQL is DuckDB's, or with --store ClickHouse's. "DESCRIBE spans"
lists a view's columns.`,
		Example: `  steplens sql "SELECT rank, avg(duration_seconds) FROM spans WHERE name = 'forward' GROUP BY rank ORDER BY rank"`,
		Args:    arguments(1, 1, "one query, in quotes"),
	}
	data := addDataFlags(command)
	format := addChoiceFlag(command, "format", "how to print the rows", "table", "csv", "json")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if strings.TrimSpace(args[0]) == "" {
			return misusef("the query is empty")
		}
		snapshot, err := a.openSnapshot(ctx, data)
		if err != nil {
			return err
		}
		defer snapshot.Close()

		rows := terminal.NewTable(a.Out, styleOf(a.Out))
		switch *format {
		case "csv":
			rows = terminal.NewCSV(a.Out)
		case "json":
			rows = terminal.NewJSON(a.Out)
		}
		if err := runQuery(ctx, snapshot, data.dialect, args[0], rows.Header, rows.Row); err != nil {
			return err
		}
		return rows.Close()
	}
	return command
}

// runQuery runs a query in the engine of the snapshot's own store.
func runQuery(ctx context.Context, source record.Source, d *dialect.Dialect, query string, header func([]string) error, row func([]any) error) error {
	snapshot, ok := source.(*clickhouse.Snapshot)
	if !ok {
		return foldersql.Query(ctx, source.(*local.Snapshot), d, query, header, row)
	}
	db, err := clickhousesql.Open(ctx, snapshot.Records, snapshot, d)
	if err != nil {
		return err
	}
	defer db.Close()
	return db.Query(ctx, query, header, row)
}
