// Package stepsql folds training steps inside ClickHouse, as steps.Folder specifies.
//
// A process is whole on one shard, so each shard runs all of the query. Names,
// keys and windows are sent as external tables, and are never part of its text.
package stepsql

import (
	"context"
	_ "embed"
	"slices"
	"strings"
	"text/template"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
)

//go:embed fold.sql
var foldText string

var foldQuery = template.Must(template.New("fold").Option("missingkey=error").Parse(foldText))

// BatchSpans take a server some 150 MiB to fold, and ten times as long as it takes to plan the query.
const BatchSpans = 1 << 20

// mostSpans bounds the arrays of one window. A profiler's trace has a tenth as many in a step.
const mostSpans = 1 << 18

// A code is a name's index over one of these classes, the binned bit, and a bit for the query's own use.
const (
	classData = iota + 1
	classPass
	classBackground
	binned    = 4
	classBits = 4
)

func code(index int, name steps.Name) uint16 {
	c := uint16(index) << classBits
	switch {
	case name.Role == dialect.RoleData:
		c |= classData
	case name.Role.IsPass() || name.Role == dialect.RolePasses:
		c |= classPass
	case name.Role == dialect.RoleBackground:
		c |= classBackground
	}
	if name.Binned {
		c |= binned
	}
	return c
}

var settings = []ch.Setting{
	// A row is a whole window, and dozens of arrays are made of each.
	{Key: "max_block_size", Value: "4096"},
	// A batch takes far less, unless its steps have many thousands of spans each.
	{Key: "max_bytes_before_external_group_by", Value: "268435456"},
	// These find nothing to improve, and on a query of this size they take a third of its time.
	{Key: "optimize_and_compare_chain", Value: "0"}, {Key: "optimize_extract_common_expressions", Value: "0"},
	{Key: "query_plan_merge_expressions", Value: "0"}, {Key: "query_plan_remove_unused_columns", Value: "0"},
	{Key: "compile_expressions", Value: "0"}, {Key: "compile_aggregate_expressions", Value: "0"},
}

// Fold implements steps.Folder for some records.
func Fold(ctx context.Context, records remote.Records, plan *steps.Plan, visit func(*steps.Pile)) error {
	var processes []record.ProcessID
	for _, sheet := range plan.Sheets {
		processes = append(processes, sheet.Process)
	}
	var err error
	body := records.OnShards(record.Traces, slices.Compact(processes), func(from string) string {
		var text strings.Builder
		err = foldQuery.Execute(&text, terms(plan, from))
		return text.String()
	})
	if err != nil {
		return err
	}
	query := ch.Query{
		Body: body, Settings: settings,
		ExternalTables: []ch.ExternalTable{{Name: "words", Data: words(plan)}, {Name: "windows", Data: windows(plan)}},
	}
	r := &piles{}
	return records.Conn.Each(ctx, query, r.columns(), func(row int) { visit(r.pile(row)) })
}

// terms are what fold.sql is filled in with.
func terms(plan *steps.Plan, from string) map[string]any {
	var deviceKeys []int
	for i := range plan.DeviceSeconds {
		deviceKeys = append(deviceKeys, i+1)
	}
	return map[string]any{
		"From": from, "EndsFrom": plan.EndsFrom, "EndsBefore": plan.EndsBefore,
		"DeviceKeys": deviceKeys, "Truncated": len(plan.Truncated) > 0,
		"AnyBinned": slices.ContainsFunc(plan.Names, func(n steps.Name) bool { return n.Binned }),

		"String": record.String, "Int": record.Int, "Double": record.Double,
		"TheStep": steps.TheStep << classBits, "Data": classData, "Pass": classPass, "Background": classBackground, "Binned": binned,
		"LastFetched": steps.LastFetched, "Aside": steps.Aside, "Loose": steps.Loose, "Refused": steps.Refused,
		"SheetRows": steps.SheetRows, "MostSpans": mostSpans, "LongestWindow": steps.LongestWindow,
		"LongestDeviceSeconds": steps.LongestDeviceSeconds, "BucketShift": stats.BucketShift,
	}
}

// words is a table of one row.
func words(plan *steps.Plan) proto.Input {
	var texts []string
	var numbers []uint16
	for i := steps.TheStep + 1; i < len(plan.Names); i++ {
		texts, numbers = append(texts, plan.Names[i].Text), append(numbers, code(i, plan.Names[i]))
	}
	list := func(texts []string) proto.ColInput {
		column := new(proto.ColStr).Array()
		column.Append(texts)
		return column
	}
	codes := new(proto.ColUInt16).Array()
	codes.Append(numbers)
	return proto.Input{
		{Name: "names", Data: list(texts)}, {Name: "codes", Data: codes},
		{Name: "device_keys", Data: list(plan.DeviceSeconds)}, {Name: "truncated_keys", Data: list(plan.Truncated)},
	}
}

// windows numbers each window by its sheet and row. Its other instants count from its origin.
func windows(plan *steps.Plan) proto.Input {
	var (
		processes                          proto.ColUInt64
		cells                              proto.ColUInt32
		origins, stepEnds, rowEnds, bounds proto.ColInt64
		stepCodes                          proto.ColUInt16
	)
	for i, sheet := range plan.Sheets {
		for row, w := range sheet.Windows {
			processes.Append(uint64(sheet.Process))
			cells.Append(uint32(i*steps.SheetRows + row))
			origins.Append(w.Start)
			stepEnds.Append(max(0, w.StepEnd-w.Start))
			rowEnds.Append(max(0, w.End-w.Start))
			bounds.Append(max(0, w.Bound-w.Start))
			stepCodes.Append(code(sheet.StepName, plan.Names[sheet.StepName]))
		}
	}
	return proto.Input{
		{Name: "process", Data: processes}, {Name: "cell", Data: cells}, {Name: "origin", Data: origins},
		{Name: "step_end", Data: stepEnds}, {Name: "row_end", Data: rowEnds}, {Name: "bound", Data: bounds}, {Name: "step", Data: stepCodes},
	}
}
