package clickhouse

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/clickhouse/rowsql"
)

// Scan implements record.Source. A query's shares are whole processes: the server spreads each over its cores.
func (s *Snapshot) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	var ids []record.ProcessID
	for _, id := range query.SortedProcesses() {
		if s.catalog.activity[stream{query.Signal, id}].Count > 0 && s.process(id) != nil {
			ids = append(ids, id)
		}
	}
	if query.Need != nil && len(query.Need.Kin) > 0 {
		if query.Part > 0 {
			return ctx.Err() // Each share would have the server gather the same traces.
		}
	} else if query.Parts > 1 {
		ids = ids[len(ids)*query.Part/query.Parts : len(ids)*(query.Part+1)/query.Parts]
	}
	if len(ids) == 0 {
		return ctx.Err()
	}
	// In the table's own order, the rows stream and need no sort.
	from, order := s.Records.Select(query.Signal, ids), " ORDER BY signal, process, time, fingerprint"
	plan := &rowsql.Plan{Detail: "detail"}
	if query.Need != nil {
		var err error
		if plan, err = rowsql.New(ctx, s.Records, query.Signal, ids, query.Need); err != nil {
			return err
		}
		from, order = from+" AND "+plan.Condition, ""
	}
	d := newDecoder(query.Columns, plan)
	if len(query.Traces) > 0 {
		traces := make([]string, len(query.Traces))
		for i, id := range query.Traces {
			traces[i] = fmt.Sprintf("x'%x'", id)
		}
		from += fmt.Sprintf(" AND trace_id IN (%s)", strings.Join(traces, ","))
	}
	return s.Records.Conn.Do(ctx, ch.Query{
		Body:   fmt.Sprintf("SELECT %s FROM %s%s", strings.Join(d.expressions, ", "), from, order),
		Result: d.results,
		Settings: []ch.Setting{
			// A span's repeats have its trace id, so the index cannot hide the one that FINAL would keep.
			{Key: "use_skip_indexes_if_final", Value: "1"}, {Key: "use_skip_indexes_if_final_exact_mode", Value: "0"},
		},
		OnResult: func(context.Context, proto.Block) error {
			return d.eachBlock(func(b *record.Block) error {
				b.Signal, b.Resource = query.Signal, s.process(b.Process).Resource
				return visit(b)
			})
		},
	})
}

func (s *Snapshot) process(id record.ProcessID) *record.Process {
	if at, found := slices.BinarySearchFunc(s.processes, id, func(p *record.Process, id record.ProcessID) int { return cmp.Compare(p.ID, id) }); found {
		return s.processes[at]
	}
	return nil
}

// decoder turns the server's blocks of rows into records.
type decoder struct {
	columns     record.Columns
	expressions []string
	results     proto.Results

	processes, spans, parents proto.ColUInt64
	traces                    proto.ColFixedStr16
	starts, ends              proto.ColInt64
	names, envelopes          *words
	attributes                attributeColumns
	attributeKeys             *proto.ColArr[string]
	details                   proto.ColStr
	// fields, unless it is nil, comes in place of the attributes.
	fields *rowsql.Fields

	// all has the rows of every process in a block.
	all        record.Block
	keyIndexes []int32
}

func newDecoder(columns record.Columns, plan *rowsql.Plan) *decoder {
	d := &decoder{columns: columns, names: newWords(), envelopes: newWords(), attributes: attributeColumns{keys: newWords()}}
	keys, rest := d.attributes.arrays(nil)
	d.attributeKeys = keys
	add := func(expression string, result proto.ColResult) {
		d.expressions, d.results = append(d.expressions, expression), append(d.results, proto.ResultColumn{Data: result})
	}
	if plan.Fields != nil && columns&record.Attributes != 0 {
		d.fields, d.columns = plan.Fields, columns&^record.Attributes
		d.fields.Select(add)
	}
	for _, c := range []struct {
		of         record.Columns
		expression string
		result     proto.ColResult
	}{
		{0, "process", &d.processes},
		{record.IDs, "trace_id", &d.traces}, {record.IDs, "span_id", &d.spans}, {record.IDs, "parent_span_id", &d.parents},
		{record.Times, "start_unix_nano", &d.starts}, {record.Times, "end_unix_nano", &d.ends},
		{record.Names, "name", d.names},
		{record.Attributes, "attributes.key", keys}, {record.Attributes, "attributes.kind", rest[0]}, {record.Attributes, "attributes.number", rest[1]},
		{record.Attributes, "attributes.text", rest[2]}, {record.Attributes, "attributes.message", rest[3]},
		{record.Details, plan.Detail, &d.details},
		{record.Envelopes, "envelope", d.envelopes},
	} {
		if c.of&^d.columns == 0 {
			add(c.expression, c.result)
		}
	}
	return d
}

// eachBlock visits the rows that were just received, a process at a time.
func (d *decoder) eachBlock(visit func(*record.Block) error) error {
	if d.columns&record.Names != 0 {
		d.names.readInto(&d.all.Name)
	}
	if d.columns&record.Envelopes != 0 {
		d.envelopes.readInto(&d.all.Envelope)
	}
	if d.columns&record.Attributes != 0 {
		d.packAttributes()
	} else if d.fields != nil {
		d.fields.Pack(len(d.processes), &d.all.Keys, &d.all.Values)
	}
	if d.columns&record.Details != 0 {
		d.all.Detail = record.Bytes{Offsets: append(d.all.Detail.Offsets[:0], 0), Data: d.details.Buf}
		for _, position := range d.details.Pos {
			d.all.Detail.Offsets = append(d.all.Detail.Offsets, uint32(position.End))
		}
	}
	for from, to := 0, 0; from < len(d.processes); from = to {
		for to < len(d.processes) && d.processes[to] == d.processes[from] {
			to++
		}
		all := &d.all
		b := record.Block{
			Process: record.ProcessID(d.processes[from]),
			TraceID: within(d.traces, from, to), SpanID: within(d.spans, from, to), ParentID: within(d.parents, from, to),
			Start: within(d.starts, from, to), End: within(d.ends, from, to),
			Name:     record.Strings{Index: within(all.Name.Index, from, to), Dict: all.Name.Dict},
			Keys:     record.Strings{Index: within(all.Keys.Index, from, to), Dict: all.Keys.Dict},
			Envelope: record.Strings{Index: within(all.Envelope.Index, from, to), Dict: all.Envelope.Dict},
			Values:   record.Bytes{Offsets: within(all.Values.Offsets, from, to+1), Data: all.Values.Data},
			Detail:   record.Bytes{Offsets: within(all.Detail.Offsets, from, to+1), Data: all.Detail.Data},
		}
		b.SetLen(to - from)
		if err := visit(&b); err != nil {
			return err
		}
	}
	return nil
}

// within returns nil of a column that was not asked for.
func within[T any](column []T, from, to int) []T {
	if len(column) == 0 {
		return nil
	}
	return column[from:to]
}

func (d *decoder) packAttributes() {
	a, keys, values := &d.attributes, &d.all.Keys, &d.all.Values
	d.keyIndexes = a.keys.indexes(d.keyIndexes[:0])
	keys.Index, keys.Dict = keys.Index[:0], &record.Dictionary{}
	values.Offsets, values.Data = append(values.Offsets[:0], 0), values.Data[:0]
	// A row's keys are known again by their indexes and kinds, which is cheaper than by their text.
	sets := map[string]int32{}
	var signature []byte
	from := 0
	for _, end := range d.attributeKeys.Offsets {
		signature = signature[:0]
		for i := from; i < int(end); i++ {
			signature = append(binary.AppendUvarint(signature, uint64(d.keyIndexes[i])), a.kinds[i])
			values.Data = record.AppendValue(values.Data, a.value(i))
		}
		set, known := sets[string(signature)]
		if !known {
			var packed []byte
			for i := from; i < int(end); i++ {
				packed = record.AppendKey(packed, a.keys.texts.RowBytes(int(d.keyIndexes[i])), record.Kind(a.kinds[i]))
			}
			set, keys.Dict.Values = int32(len(sets)), append(keys.Dict.Values, string(packed))
			sets[string(signature)] = set
		}
		keys.Index, values.Offsets, from = append(keys.Index, set), append(values.Offsets, uint32(len(values.Data))), int(end)
	}
}
