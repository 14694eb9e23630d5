// Package clickhousesql answers users' SQL in ClickHouse, over the same views as the embedded store has.
//
// Nothing is created on the server. A query is wrapped in a WITH that defines
// spans over the table (spans.go), and the other views that it names are sent
// along as external tables (external.go). guard.go keeps it to those, and
// reads.go finds the runs for which they must be made.
package clickhousesql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// maxQueryTime replaces the driver's five minutes, which include the time that a pager holds the output.
const maxQueryTime = 24 * time.Hour

// DB is a read-only database of one snapshot.
type DB struct {
	records remote.Records
	source  record.Source
	dialect *dialect.Dialect
	conn    driver.Conn
	server  server
}

// Open connects to the server that has the records. The source must be the same snapshot as the records.
func Open(ctx context.Context, records remote.Records, source record.Source, names *dialect.Dialect) (*DB, error) {
	options := records.Conn.DriverOptions()
	options.ReadTimeout = maxQueryTime
	conn, err := clickhouse.Open(options)
	if err != nil {
		return nil, records.Conn.Explain(ctx, err)
	}
	d := &DB{records: records, source: source, dialect: names, conn: conn}
	s := &d.server
	err = conn.QueryRow(ctx, `SELECT toBool(getSetting('readonly')),
		(SELECT groupArray(name) FROM system.databases),
		(SELECT groupArray(name) FROM system.tables WHERE database = currentDatabase()),
		arrayConcat((SELECT groupArray(name) FROM system.table_functions),
			(SELECT groupArray(name) FROM system.functions WHERE origin != 'System'))`,
	).Scan(&s.readOnly, &s.databases, &s.tables, &s.functions)
	if err != nil {
		d.Close()
		return nil, d.explain(ctx, err)
	}
	return d, nil
}

// Close ends the connection.
func (d *DB) Close() { d.conn.Close() }

// Query runs one SELECT. It gives header the names of the columns, and then
// row each row, as values that JSON can hold.
func (d *DB) Query(ctx context.Context, query string, header func([]string) error, row func([]any) error) error {
	var statement string
	if err := d.conn.QueryRow(ctx, "SELECT formatQuerySingleLine("+remote.Quote(query)+")").Scan(&statement); err != nil {
		return d.explain(ctx, err)
	}
	if statement == "SHOW TABLES" {
		statement = "SELECT arrayJoin(['" + strings.Join(views.Names(), "', '") + "']) AS name"
	}
	subject, describes := strings.CutPrefix(statement, "DESCRIBE TABLE ")
	if describes {
		statement = "SELECT * FROM " + subject
	}
	tokens, err := tokenize(statement)
	if err == nil {
		err = d.server.check(tokens)
	}
	if err != nil {
		return err
	}
	reads := &views.Reads{}
	if !describes {
		reads = readsOf(tokens)
	}
	inputs, err := reads.Inputs(ctx, d.source, d.dialect)
	if err != nil {
		return err
	}
	statement, sent, err := d.withViews(ctx, statement, tokens, inputs)
	if err != nil {
		return err
	}
	options := []clickhouse.QueryOption{clickhouse.WithExternalTable(sent...)}
	if !d.server.readOnly { // A read-only user may not change settings, not even to this.
		options = append(options, clickhouse.WithSettings(clickhouse.Settings{"readonly": 1}))
	}
	if describes {
		statement = "DESCRIBE (" + statement + ")"
	}
	// Closing the rows reads all that are left, unless the query is cancelled first.
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := d.conn.Query(clickhouse.Context(running, options...), statement)
	if err != nil {
		return d.explain(ctx, err)
	}
	defer func() {
		cancel()
		rows.Close()
	}()
	shown := len(rows.Columns())
	if describes {
		shown = 2 // The name and the type. The other columns describe how a table is stored.
	}
	if err := relay(rows, shown, header, row); err != nil {
		return err
	}
	return d.explain(ctx, rows.Err())
}

// withViews wraps a query so that it sees the views, and none of the database's own tables.
func (d *DB) withViews(
	ctx context.Context, query string, tokens []token, inputs map[string]views.Input,
) (statement string, sent []*ext.Table, err error) {
	var with []string
	for _, view := range views.All {
		if !namesTable(tokens, view.Name) {
			continue
		}
		var table *ext.Table
		if view.Name == views.Spans.Name {
			var definition string
			definition, err = d.spansView(ctx, inputs[view.Name].Runs, tokens)
			if err != nil {
				return "", nil, err
			}
			with = append(with, "spans AS ("+definition+")")
			table, err = processes(inputs[view.Name].Runs)
		} else {
			table, err = external(ctx, view, inputs[view.Name])
		}
		if err != nil {
			return "", nil, err
		}
		sent = append(sent, table)
	}
	for _, table := range d.server.tables {
		if _, isView := views.Find(table); !isView && slices.ContainsFunc(tokens, func(t token) bool { return t.isName() && t.text == table }) {
			name := "`" + strings.NewReplacer(`\`, `\\`, "`", "\\`").Replace(table) + "`"
			with = append(with, fmt.Sprintf("%s AS (SELECT throwIf(1, %s))", name, remote.Quote(notAllowed("the table "+table).Error())))
		}
	}
	statement = "SELECT * FROM (" + query + ")"
	if with != nil {
		statement = "WITH " + strings.Join(with, ", ") + " " + statement
	}
	return statement, sent, nil
}

// relay passes on the first so many columns of each row. The row of WITH TOTALS comes last.
func relay(rows driver.Rows, shown int, header func([]string) error, row func([]any) error) error {
	if err := header(rows.Columns()[:shown]); err != nil {
		return err
	}
	types := rows.ColumnTypes()
	targets := make([]any, len(types))
	values := make([]any, shown)
	plains := make([]func(any) any, shown)
	for i, column := range types[:shown] {
		plains[i] = plainColumn(column.Name(), column.DatabaseTypeName())
	}
	pass := func(scan func(...any) error) error {
		for i, column := range types {
			// The driver leaves a target as it is for some NULLs.
			targets[i] = reflect.New(cmp.Or(column.ScanType(), reflect.TypeFor[any]())).Interface()
		}
		if err := scan(targets...); err != nil {
			return err
		}
		for i := range values {
			values[i] = plains[i](targets[i])
		}
		return row(values)
	}
	for rows.Next() {
		if err := pass(rows.Scan); err != nil {
			return err
		}
	}
	if err := pass(rows.Totals); !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	return nil
}

// quotedStatement matches what the server adds of the whole statement, most of which the user did not write.
var quotedStatement = regexp.MustCompile(`(?s)[.:,]?\s*(: )?([Ii]n scope|in query|[Ww]hile executing|[Ww]hile processing) .*?(\. Maybe you meant.*)?$`)

// explain returns the server's message for an error in the query, and the store's for any other error.
func (d *DB) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		err = &ch.Exception{Code: proto.Error(exception.Code), Name: exception.Name, Message: quotedStatement.ReplaceAllString(exception.Message, "$3")}
	}
	return d.records.Conn.Explain(ctx, err)
}
