package record

import "google.golang.org/protobuf/encoding/protowire"

// PointNumber reads the value of a gauge's or a sum's point from one row of a Detail column.
// A histogram keeps its count where they keep a double, so that comes as a Double's raw bits.
func PointNumber(detail []byte) Value {
	const fieldDoubleOrCount, fieldInt = 4, 6
	for f := (fields{rest: detail}); f.next(); {
		switch {
		case f.typ != protowire.Fixed64Type:
		case f.number == fieldInt:
			return Value{kind: Int, bits: f.scalar}
		case f.number == fieldDoubleOrCount:
			return Value{kind: Double, bits: f.scalar}
		}
	}
	return Value{}
}
