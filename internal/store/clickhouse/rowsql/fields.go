package rowsql

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
)

// Fields are some attributes, each in columns of its own.
type Fields struct{ fields []field }

type field struct {
	key   string
	kinds proto.ColUInt8
	// values has a string, a composite's message, or a number's bytes from the lowest to the last that is not zero.
	values proto.ColStr
}

func (f *field) value(row int) record.Value {
	kind, raw := record.Kind(f.kinds[row]), f.values.RowBytes(row)
	if kind == record.String || kind == record.Composite {
		return record.RawValue(kind, 0, raw)
	}
	var bits [8]byte
	copy(bits[:], raw)
	return record.RawValue(kind, binary.LittleEndian.Uint64(bits[:]), nil)
}

func newFields(keys []string) *Fields {
	f := &Fields{make([]field, len(keys))}
	for i, key := range keys {
		f.fields[i].key = key
	}
	return f
}

// Select gives each expression to select, and where its values go.
func (f *Fields) Select(add func(expression string, result proto.ColResult)) {
	for i := range f.fields {
		field, at := &f.fields[i], placeOf(f.fields[i].key)
		add("attributes.kind["+at+"]", &field.kinds)
		add(fmt.Sprintf("multiIf(attributes.kind[%[1]s] = %[2]d, attributes.text[%[1]s], attributes.kind[%[1]s] = %[3]d, attributes.message[%[1]s], "+
			"reinterpretAsString(attributes.number[%[1]s]))", at, record.String, record.Composite), &field.values)
	}
}

// Pack makes the rows that were just received into a block's attributes.
func (f *Fields) Pack(rows int, keys *record.Strings, values *record.Bytes) {
	keys.Index, keys.Dict = keys.Index[:0], &record.Dictionary{}
	values.Offsets, values.Data = append(values.Offsets[:0], 0), values.Data[:0]
	sets, set := map[string]int32{}, int32(0)
	kinds, last := make([]byte, len(f.fields)), make([]byte, len(f.fields))
	for row := range rows {
		for i := range f.fields {
			field := &f.fields[i]
			if kinds[i] = field.kinds[row]; record.Kind(kinds[i]) != record.Absent {
				values.Data = record.AppendValue(values.Data, field.value(row))
			}
		}
		if row == 0 || !bytes.Equal(kinds, last) {
			var known bool
			if set, known = sets[string(kinds)]; !known {
				set, keys.Dict.Values = int32(len(sets)), append(keys.Dict.Values, f.keysOf(kinds))
				sets[string(kinds)] = set
			}
			copy(last, kinds)
		}
		keys.Index, values.Offsets = append(keys.Index, set), append(values.Offsets, uint32(len(values.Data)))
	}
}

func (f *Fields) keysOf(kinds []byte) string {
	var packed []byte
	for i, kind := range kinds {
		if record.Kind(kind) != record.Absent {
			packed = record.AppendKey(packed, []byte(f.fields[i].key), record.Kind(kind))
		}
	}
	return string(packed)
}
