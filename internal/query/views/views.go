// Package views defines the SQL views for both stores. Their names and columns
// are promised to users, and docs/reference/sql.md explains them.
package views

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Type is the type of a column. Any value may be nil, for unknown.
type Type uint8

// The types, each with the Go type of its values.
const (
	Text    Type = iota // string
	Integer             // int64
	Number              // float64
	Instant             // time.Time
	JSON                // string
)

// Column is a column of a Table.
type Column struct {
	Name string
	Type Type
}

// Table is one view.
type Table struct {
	Name    string
	Columns []Column
	// rows emits one run's rows, less the first column, which is the run.
	rows func(ctx context.Context, in runInput, emit func(values ...any) error) error
}

// Each visits the table's rows. A row is valid only during the call.
func (t Table) Each(ctx context.Context, in Input, visit func(row []any) error) error {
	var row []any
	for _, run := range in.Runs {
		err := t.rows(ctx, runInput{in, run}, func(values ...any) error {
			row = append(append(row[:0], run.ID), values...)
			return visit(row)
		})
		if err != nil {
			return fmt.Errorf("make the view %s: %w", t.Name, err)
		}
	}
	return nil
}

// Input is what a table's rows are made from.
type Input struct {
	Source  record.Source
	Runs    []*runs.Run
	Dialect *dialect.Dialect
}

type runInput struct {
	Input
	Run *runs.Run
}

var (
	// Filled lists the views whose rows Go gives to an engine when a query names them.
	Filled = []Table{stepsTable, rolloutsTable, requestsTable, metricsTable, logsTable}
	// All lists the views.
	All = append([]Table{Spans}, Filled...)
)

// Names lists the names of All.
func Names() []string {
	names := make([]string, len(All))
	for i, table := range All {
		names[i] = table.Name
	}
	return names
}

// Find returns the view that has a name.
func Find(name string) (Table, bool) {
	if i := slices.Index(Names(), name); i >= 0 {
		return All[i], true
	}
	return Table{}, false
}

// scan visits each record of a signal, with its process.
func (in runInput) scan(ctx context.Context, signal record.Signal, visit func(p *runs.Process, b *record.Block, i int) error) error {
	processes := in.Run.Processes
	query := record.Query{Signal: signal, Processes: in.Run.ProcessIDs(), Columns: record.AllColumns}
	return in.Source.Scan(ctx, query, func(b *record.Block) error {
		for processes[0].ID != b.Process {
			processes = processes[1:]
		}
		for i := range b.Len() {
			if err := visit(processes[0], b, i); err != nil {
				return err
			}
		}
		return nil
	})
}

func (in runInput) rank(p *runs.Process, b *record.Block, i int) any {
	return count(p.SenderOf(b.Attributes(i), in.Dialect).Rank)
}

// The functions below turn a value into a column's, which is nil if it is not known.

func text(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// count returns nil for unknown.Int, or any other negative number.
func count[T int | int32](n T) any {
	if n < 0 {
		return nil
	}
	return int64(n)
}

func optional[T any](value *T) any {
	if value == nil {
		return nil
	}
	return *value
}

func number(value float32) any {
	if unknown.Is(value) {
		return nil
	}
	return record.Widen(value)
}

func instant(unixNano int64) any {
	if unixNano <= 0 {
		return nil
	}
	return time.Unix(0, unixNano).UTC()
}

func traceID(id [16]byte) any {
	if id == [16]byte{} {
		return nil
	}
	return hex.EncodeToString(id[:])
}

func spanID(id uint64) any {
	if id == 0 {
		return nil
	}
	return fmt.Sprintf("%016x", id)
}

// jsonText encodes a value, which must be one that JSON can hold.
func jsonText(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func attributes(list iter.Seq2[string, record.Value]) string { return jsonText(record.PlainMap(list)) }
