package stepsql

import (
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
)

// piles are the columns of the query's result.
type piles struct {
	sheets                     proto.ColUInt32
	codes                      proto.ColUInt16
	parts, deviceTimed         proto.ColUInt8
	calls                      proto.ColUInt64
	self, positions, durations list[int64, proto.ColInt64]
	children                   list[uint16, proto.ColUInt16]
	rows                       list[uint8, proto.ColUInt8]
	sums, maxima               proto.ColInt64
	buckets, counts            list[uint32, proto.ColUInt32]
	looseStarts, looseEnds     list[int64, proto.ColInt64]
	looseDevices               list[float32, proto.ColFloat32]
}

// list is a column of arrays whose rows are copied in one go.
type list[T any, C ~[]T] struct {
	items C
	array proto.ColArr[T]
}

func (l *list[T, C]) column() proto.ColResult {
	l.array.Data = any(&l.items).(proto.ColumnOf[T])
	return &l.array
}

func (l *list[T, C]) row(i int) []T {
	var from uint64
	if i > 0 {
		from = l.array.Offsets[i-1]
	}
	return slices.Clone([]T(l.items[from:l.array.Offsets[i]]))
}

func (r *piles) columns() []proto.ColResult {
	return []proto.ColResult{
		&r.sheets, &r.codes, &r.parts, &r.calls, r.self.column(), r.positions.column(),
		r.children.column(), &r.deviceTimed, r.rows.column(),
		&r.sums, &r.maxima, r.durations.column(), r.buckets.column(), r.counts.column(),
		r.looseStarts.column(), r.looseEnds.column(), r.looseDevices.column(),
	}
}

func (r *piles) pile(i int) *steps.Pile {
	p := &steps.Pile{
		Sheet: int(r.sheets[i]), Name: int(r.codes[i] >> classBits), Part: steps.Part(r.parts[i]),
		Calls: int(r.calls[i]), Self: r.self.row(i), Children: r.children.row(i), DeviceTimed: r.deviceTimed[i] != 0, Rows: r.rows.row(i),
		Durations: r.durations.row(i),
		Histogram: stats.Histogram{Buckets: r.buckets.row(i), Counts: r.counts.row(i), Sum: time.Duration(r.sums[i]), Max: time.Duration(r.maxima[i])},
	}
	for n := range p.Children {
		p.Children[n] >>= classBits
	}
	at := r.positions.row(i)
	for n := range p.At {
		p.At[n] = steps.Stretch{Length: at[2*n], End: at[2*n+1]}
	}
	ends, devices := r.looseEnds.row(i), r.looseDevices.row(i)
	for n, start := range r.looseStarts.row(i) {
		p.Spans = append(p.Spans, steps.LooseSpan{Start: start, End: ends[n], DeviceSeconds: devices[n]})
	}
	return p
}
