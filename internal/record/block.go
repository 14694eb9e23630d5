// Package record is telemetry as steplens keeps it: spans, metric points and
// log records in columns, split from OTLP requests and joined into them again
// without loss.
//
// All three signals share one shape, so one path stores them. No column
// depends on a producer's names: attributes are packed so that any of them is
// cheap to read, and dialects apply only when a report is made.
package record

import "time"

// Block holds records of one process and one signal, a column for each part.
type Block struct {
	Signal  Signal
	Process ProcessID
	// Resource is the process's OTLP Resource message.
	Resource []byte

	// Ids are zero where there is none. Span ids are read as big-endian numbers.
	TraceID          [][16]byte
	SpanID, ParentID []uint64
	// Start and End are Unix nanoseconds as sent: a metric point's start and
	// time, or a log record's time and observed time. See [Timed].
	Start, End []int64
	// Name is the name of the span, the metric or the log event.
	Name Strings
	// Keys and Values are the attributes; read them with a [Picker].
	Keys   Strings
	Values Bytes
	// Detail is every other field of the record, in protobuf.
	Detail Bytes
	// Envelope is what stood around the record: its scope, and a point's metric.
	Envelope Strings

	rows int
}

// Len is the number of records.
func (b *Block) Len() int { return b.rows }

// SetLen is for code that fills the columns itself, which may leave some out.
func (b *Block) SetLen(rows int) { b.rows = rows }

// Time is the instant by which record i is ordered: when a span ended, a
// point was measured or a log record was made.
func (b *Block) Time(i int) int64 {
	if b.Signal == Logs && b.Start[i] != 0 {
		return b.Start[i]
	}
	return b.End[i]
}

// interval is when span i ran, or the instant of a point or a log record.
func (b *Block) interval(i int) (start, end int64) {
	if b.Signal == Traces {
		return b.Start[i], b.End[i]
	}
	return b.Time(i), b.Time(i)
}

// Timed reports whether record i's times are possible.
func (b *Block) Timed(i int) bool { return Timed(b.interval(i)) }

// Keep drops, in place, every record whose index is not in the ascending list.
func (b *Block) Keep(rows []int) {
	b.TraceID = keep(b.TraceID, rows)
	b.SpanID, b.ParentID = keep(b.SpanID, rows), keep(b.ParentID, rows)
	b.Start, b.End = keep(b.Start, rows), keep(b.End, rows)
	for _, column := range b.dictionaryColumns() {
		column.Index = keep(column.Index, rows)
	}
	b.Values.keep(rows)
	b.Detail.keep(rows)
	b.rows = len(rows)
}

func (b *Block) dictionaryColumns() [3]*Strings {
	return [...]*Strings{&b.Name, &b.Keys, &b.Envelope}
}

func keep[T any](column []T, rows []int) []T {
	for to, from := range rows {
		column[to] = column[from]
	}
	return column[:len(rows)]
}

// EarliestUnixNano and LatestUnixNano bound the possible times. One outside them comes from a monotonic clock, a missing
// field or an unsigned subtraction, and would make a run seem decades long.
var (
	EarliestUnixNano = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()
	LatestUnixNano   = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()
)

// LongestSpan is longer than any job, and shorter than a clock can be wrong by.
const LongestSpan = 366 * 24 * time.Hour

// Timed reports whether a span's times are possible. One that fails is kept
// and counted, but belongs in no figure.
func Timed(start, end int64) bool {
	return start >= EarliestUnixNano && end >= start && start < LatestUnixNano && end-start <= int64(LongestSpan)
}

// Size estimates the bytes that the block's columns take. The block must have all its columns.
func (b *Block) Size() int {
	const indexesAndOffsets = 5 * 4
	return b.rows*(fixedRowBytes+indexesAndOffsets) + b.Values.size() + b.Detail.size()
}
