package record

// These are for a store that keeps attributes in columns of its own.

// RawValue builds a value from the parts that Raw returns.
func RawValue(kind Kind, bits uint64, bytes []byte) Value { return Value{kind, bits, bytes} }

// Raw returns the bits of a number or a boolean, or else a String's text or a Composite's AnyValue message.
func (v Value) Raw() (bits uint64, bytes []byte) { return v.bits, v.bytes }

// AppendKey adds an attribute to a row of a Keys column.
func AppendKey(keys, key []byte, kind Kind) []byte { return append(appendSized(keys, key), byte(kind)) }

// AppendValue adds an attribute to a row of a Values column.
func AppendValue(values []byte, v Value) []byte { return v.pack(values) }

// CutValue takes the first attribute off a row of a Values column.
func CutValue(kind Kind, values []byte) (v Value, rest []byte) {
	rest = v.unpack(kind, values)
	return v, rest
}
