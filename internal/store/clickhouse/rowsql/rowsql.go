// Package rowsql turns what a reduction needs into SQL, so that the shards do
// the work that goes span by span: they choose the spans, find those that share
// a rollout's traces, and boil each down to one row of the fields that are read.
//
// One row for each such span is the least that can cross, since exact
// percentiles take every request's latencies and every stage's length. What
// joins the rows, into requests and into attempts, is written once, in Go.
package rowsql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// Plan is the SQL for a query's Need.
type Plan struct {
	// Condition chooses the records.
	Condition string
	// Fields stands in for the attributes, and Detail for the column of that name.
	Fields *Fields
	Detail string
}

// New plans a scan of some processes' records.
func New(ctx context.Context, records remote.Records, signal record.Signal, processes []record.ProcessID, need *record.Need) (*Plan, error) {
	p := &Plan{Detail: "detail"}
	// A dialect lists the keys of every producer. Each costs a pass, so only those that occur are looked for.
	occurring := func(keys []string) []string { return slices.Compact(slices.Sorted(slices.Values(keys))) }
	anywhere := occurring
	if signal == record.Traces {
		vocabulary, err := records.Vocabulary(ctx, slices.Concat(processes, need.Kin))
		if err != nil {
			return nil, err
		}
		if p.Detail = spanDetail(need.Events); len(vocabulary.Keys) < remote.MostWords {
			occurring = func(keys []string) []string {
				return slices.DeleteFunc(anywhere(keys), func(key string) bool { return !slices.Contains(vocabulary.Keys, key) })
			}
		}
	}
	p.Condition, p.Fields = condition(need.Only, occurring), newFields(occurring(need.Keys))
	if len(need.Kin) > 0 {
		// A trace's spans lie on any shards. Its hash takes half the memory, and a false match only sends a span more.
		p.Condition = fmt.Sprintf("cityHash64(trace_id) GLOBAL IN (SELECT cityHash64(trace_id) FROM %s AND %s UNION ALL SELECT cityHash64(trace_id) FROM %s AND %s)",
			records.Select(record.Traces, need.Kin), p.Condition, records.Select(record.Logs, need.Kin), condition(need.Only, anywhere))
	}
	p.Condition += " AND NOT " + condition(need.Except, occurring)
	return p, nil
}

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, `*`, `%`)

func condition(choice record.Choice, occurring func(keys []string) []string) string {
	var terms, plainNames []string
	for _, name := range choice.Names {
		if strings.Contains(name, "*") {
			terms = append(terms, "name LIKE "+remote.Quote(likeEscaper.Replace(name)))
		} else {
			plainNames = append(plainNames, name)
		}
	}
	if plainNames != nil {
		terms = append(terms, "name IN "+list(plainNames))
	}
	for _, mark := range choice.Marks {
		for _, key := range occurring(mark.Keys) {
			term := placeOf(key) + " != 0"
			if len(mark.Texts) > 0 {
				term += fmt.Sprintf(" AND attributes.kind[%[1]s] = %[2]d AND attributes.text[%[1]s] IN %[3]s", placeOf(key), record.String, list(mark.Texts))
			}
			if mark.Parentless {
				term += " AND parent_span_id = 0"
			}
			terms = append(terms, term)
		}
	}
	if len(choice.Processes) > 0 {
		terms = append(terms, "process IN "+remote.List(choice.Processes))
	}
	return anyOf(terms)
}

// spanDetail leaves out the events and links, which may hold prompts, unless the span failed or has an event that is read.
func spanDetail(events []string) string {
	terms := []string{fmt.Sprintf("status = %d", record.StatusError)}
	for _, name := range events {
		terms = append(terms, fmt.Sprintf("position(detail, %s) != 0", remote.Quote(name)))
	}
	// These are the protobuf fields of a span's kind and status, each a varint of one byte.
	return fmt.Sprintf("if(%s, detail, char(0x30, least(span_kind, 127), 0x7a, 2, 0x18, least(status, 127)))", anyOf(terms))
}

// placeOf is a key's place among a record's attributes, from one. At zero each array gives an empty value.
func placeOf(key string) string { return fmt.Sprintf("indexOf(attributes.key, %s)", remote.Quote(key)) }

func anyOf(terms []string) string {
	if len(terms) == 0 {
		return "false"
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

func list(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = remote.Quote(text)
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}
