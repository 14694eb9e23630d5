package clickhouse

import (
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
)

// dictionaryColumn is a LowCardinality(String) column with direct access to its dictionary, like a record.Strings. The client's own
// type hashes the text of every row.
type dictionaryColumn struct {
	proto.ColLowCardinalityRaw
	texts   proto.ColStr
	indexOf map[string]uint32
}

func newDictionaryColumn() *dictionaryColumn {
	w := &dictionaryColumn{}
	w.Index, w.Key = &w.texts, proto.KeyUInt32
	return w
}

func (w *dictionaryColumn) intern(text string) uint32 {
	i, known := w.indexOf[text]
	if !known {
		if w.indexOf == nil {
			w.indexOf = map[string]uint32{}
		}
		i = uint32(w.texts.Rows())
		w.texts.Append(text)
		w.indexOf[text] = i
	}
	return i
}

// indexes appends each row's place in the dictionary.
func (w *dictionaryColumn) indexes(to []int32) []int32 {
	switch w.Key {
	case proto.KeyUInt8:
		return widen(to, w.Keys8)
	case proto.KeyUInt16:
		return widen(to, w.Keys16)
	case proto.KeyUInt32:
		return widen(to, w.Keys32)
	}
	return widen(to, w.Keys64)
}

func widen[T uint8 | uint16 | uint32 | uint64](to []int32, from []T) []int32 {
	for _, i := range from {
		to = append(to, int32(i))
	}
	return to
}

// readInto copies the column into a record.Strings.
func (w *dictionaryColumn) readInto(column *record.Strings) {
	column.Index = w.indexes(column.Index[:0])
	column.Dict = &record.Dictionary{Values: make([]string, w.texts.Rows())}
	for i := range column.Dict.Values {
		column.Dict.Values[i] = w.texts.Row(i)
	}
}

// Row, Append and AppendArr implement proto.ColumnOf, which the elements of an array must.

func (w *dictionaryColumn) Row(i int) string {
	switch w.Key {
	case proto.KeyUInt8:
		return w.texts.Row(int(w.Keys8[i]))
	case proto.KeyUInt16:
		return w.texts.Row(int(w.Keys16[i]))
	case proto.KeyUInt32:
		return w.texts.Row(int(w.Keys32[i]))
	}
	return w.texts.Row(int(w.Keys64[i]))
}

func (w *dictionaryColumn) Append(text string) { w.Keys32 = append(w.Keys32, w.intern(text)) }
func (w *dictionaryColumn) AppendArr(texts []string) {
	for _, text := range texts {
		w.Append(text)
	}
}

// attributeColumns are the five arrays of a record's attributes, flattened.
type attributeColumns struct {
	keys            *dictionaryColumn
	kinds           proto.ColUInt8
	numbers         proto.ColInt64
	texts, messages proto.ColStr
}

// arrays returns them in the table's order. ends has each row's end within the flattened columns.
func (a *attributeColumns) arrays(ends proto.ColUInt64) (keys *proto.ColArr[string], rest [4]proto.Column) {
	return &proto.ColArr[string]{Offsets: ends, Data: a.keys}, [4]proto.Column{
		&proto.ColArr[uint8]{Offsets: ends, Data: &a.kinds}, &proto.ColArr[int64]{Offsets: ends, Data: &a.numbers},
		&proto.ColArr[string]{Offsets: ends, Data: &a.texts}, &proto.ColArr[string]{Offsets: ends, Data: &a.messages},
	}
}

func (a *attributeColumns) add(key uint32, v record.Value) {
	bits, bytes := v.Raw()
	a.keys.Keys32 = append(a.keys.Keys32, key)
	a.kinds = append(a.kinds, uint8(v.Kind()))
	a.numbers = append(a.numbers, int64(bits))
	if v.Kind() == record.Composite {
		a.texts.Append(v.Text())
		a.messages.AppendBytes(bytes)
	} else {
		a.texts.AppendBytes(bytes)
		a.messages.AppendBytes(nil)
	}
}

func (a *attributeColumns) value(i int) record.Value {
	kind, bytes := record.Kind(a.kinds[i]), &a.texts
	if kind == record.Composite {
		bytes = &a.messages
	}
	return record.RawValue(kind, uint64(a.numbers[i]), bytes.RowBytes(i))
}
