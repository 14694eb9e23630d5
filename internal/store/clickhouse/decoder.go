package clickhouse

import (
	"encoding/binary"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
)

// decoder turns the server's blocks of rows into records.
type decoder struct {
	columns     record.Columns
	expressions []string
	results     proto.Results

	processes, spans, parents proto.ColUInt64
	traces                    proto.ColFixedStr16
	starts, ends              proto.ColInt64
	names, envelopes          *dictionaryColumn
	attributes                attributeColumns
	attributeKeys             *proto.ColArr[string]
	details                   proto.ColStr

	// all has the rows of every process in a block.
	all        record.Block
	keyIndexes []int32
}

func newDecoder(columns record.Columns) *decoder {
	d := &decoder{
		columns: columns, names: newDictionaryColumn(), envelopes: newDictionaryColumn(), attributes: attributeColumns{keys: newDictionaryColumn()},
	}
	keys, rest := d.attributes.arrays(nil)
	d.attributeKeys = keys
	for _, c := range []struct {
		of         record.Columns
		expression string
		result     proto.ColResult
	}{
		{0, "process", &d.processes},
		{record.IDs, "trace_id", &d.traces}, {record.IDs, "span_id", &d.spans}, {record.IDs, "parent_span_id", &d.parents},
		{record.Times, "start_unix_nano", &d.starts}, {record.Times, "end_unix_nano", &d.ends},
		{record.Names, "name", d.names},
		{record.Attributes, "attributes.key", keys}, {record.Attributes, "attributes.kind", rest[0]},
		{record.Attributes, "attributes.number", rest[1]},
		{record.Attributes, "attributes.text", rest[2]}, {record.Attributes, "attributes.message", rest[3]},
		{record.Details, "detail", &d.details},
		{record.Envelopes, "envelope", d.envelopes},
	} {
		if c.of&^d.columns == 0 {
			d.expressions = append(d.expressions, c.expression)
			d.results = append(d.results, proto.ResultColumn{Data: c.result})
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

// within returns some rows of a column, or nil if the column was not asked for.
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
	values.Offsets = append(values.Offsets[:0], 0)
	values.Data = values.Data[:0]
	// A set of keys is looked up by the keys' indexes and kinds, which is cheaper than by their text.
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
			set = int32(len(sets))
			keys.Dict.Values = append(keys.Dict.Values, string(packed))
			sets[string(signature)] = set
		}
		keys.Index = append(keys.Index, set)
		values.Offsets = append(values.Offsets, uint32(len(values.Data)))
		from = int(end)
	}
}
