package clickhousesql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// processesTable is sent with each query that reads spans. Its columns are those of views.EachProcess.
const processesTable = "steplens_processes"

// attributesJSON writes a span's attributes as Go would: in order of key, with NaN and the infinities by name.
// Of a composite, the table has the JSON if it is an array or a map, and base64 if it is bytes.
var attributesJSON = fmt.Sprintf(`concat('{', arrayStringConcat(arraySort((item, key, place) -> (key, place),
	arrayMap((key, kind, number, text, message) -> concat(toJSONString(key), ':', multiIf(
		kind = %[1]d, toString(number),
		kind = %[2]d, if(number = 0, 'false', 'true'),
		kind = %[3]d AND isFinite(reinterpretAsFloat64(number)), replaceAll(replaceAll(toString(reinterpretAsFloat64(number)), 'e', 'e+'), '+-', '-'),
		kind = %[3]d, multiIf(isNaN(reinterpretAsFloat64(number)), '"NaN"', number > 0, '"Infinity"', '"-Infinity"'),
		kind = %[4]d AND (startsWith(text, '[') OR startsWith(text, '{')), text,
		kind = %[4]d AND text = '' AND message != '\x3a\0', 'null',
		toJSONString(text))),
	attributes.key, attributes.kind, attributes.number, attributes.text, attributes.message),
	attributes.key, arrayEnumerate(attributes.kind)), ','), '}')`, record.Int, record.Bool, record.Double, record.Composite)

// spansView returns a query for views.Spans of some runs.
//
// The table knows processes, not runs, so no index serves a filter on run. Each
// run that the query mentions therefore gets a branch that reads only its own
// processes, and one more has the rest. Where a filter leaves a branch no
// process to join, the server does not read it.
func (d *DB) spansView(ctx context.Context, of []*runs.Run, tokens []token) (string, error) {
	ranksOnSpans, err := runs.HaveRanksOnSpans(ctx, d.source, of, d.dialect)
	if err != nil {
		return "", err
	}
	var branches, mentioned []string
	var rest []record.ProcessID
	for _, run := range of {
		if len(branches) < maxBranches && slices.Contains(tokens, token{literal, run.ID}) {
			mentioned = append(mentioned, remote.Quote(run.ID))
			branches = append(branches, d.spansOf(run.ProcessIDs(), "run = "+remote.Quote(run.ID), ranksOnSpans))
		} else {
			rest = append(rest, run.ProcessIDs()...)
		}
	}
	if len(rest) > 0 || len(branches) == 0 {
		branches = append(branches, d.spansOf(rest, fmt.Sprintf("NOT has([%s], run)", strings.Join(mentioned, ", ")), ranksOnSpans))
	}
	return strings.Join(branches, " UNION ALL "), nil
}

// maxBranches is more runs than a person compares at once. Each takes the server some milliseconds to plan.
const maxBranches = 8

func (d *DB) spansOf(processes []record.ProcessID, condition string, ranksOnSpans bool) string {
	// A plain column is much faster to filter and group by.
	rank, ownRank := "p.rank", "NULL"
	if ranksOnSpans {
		rank, ownRank = "coalesce(p.rank, s.own_rank)", rankSQL(d.dialect)
	}
	return fmt.Sprintf(`SELECT p.run AS run, s.trace AS trace_id, s.span AS span_id, s.parent AS parent_span_id, s.span_name AS name,
	%s AS rank, s.start_time AS start_time, s.seconds AS duration_seconds, p.service AS service, p.host AS host,
	s.status_name AS status, s.json AS attributes, p.resource AS resource
FROM (SELECT process,
	nullIf(lower(hex(trace_id)), repeat('0', 32)) AS trace,
	leftPad(lower(hex(nullIf(span_id, 0))), 16, '0') AS span,
	leftPad(lower(hex(nullIf(parent_span_id, 0))), 16, '0') AS parent,
	name AS span_name,
	if(start_unix_nano > 0, fromUnixTimestamp64Micro(intDiv(start_unix_nano, 1000), 'UTC'), NULL) AS start_time,
	if(timed, since_start / 1e9, NULL) AS seconds,
	%s AS own_rank,
	%s AS status_name,
	%s AS json
	FROM `+"`%s`"+`.%s) AS s
ALL INNER JOIN (SELECT * FROM %s WHERE %s) AS p ON s.process = p.process`,
		rank, ownRank, statusSQL(&d.dialect.Rollouts), attributesJSON,
		d.records.Conn.Database, d.records.Select(record.Traces, processes), processesTable, condition)
}
