package record

import (
	"fmt"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Metric returns point i as the only point of its metric. It needs all the
// columns, and is for readers that want every field more than they want speed.
func (b *Block) Metric(i int) (*metricspb.Metric, error) {
	var scope metricspb.ScopeMetrics
	if err := proto.Unmarshal(b.scopeGroup([]byte(b.Envelope.At(i)), i, i+1), &scope); err != nil {
		return nil, fmt.Errorf("read a point of %q: %w", b.Name.At(i), err)
	}
	return scope.Metrics[0], nil
}

// PointNumber reads the value of a gauge's or a sum's point from one row of a Detail column.
// A histogram keeps its count where they keep a double, so that comes as a Double's raw bits.
func PointNumber(detail []byte) Value {
	const fieldDoubleOrCount, fieldInt = 4, 6
	for f := (fieldReader{rest: detail}); f.next(); {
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
