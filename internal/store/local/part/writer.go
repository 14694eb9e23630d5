package part

import (
	"errors"
	"io"
	"math"
	"slices"
	"unsafe"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
)

const (
	// pageBytes is small because a scan holds a page of each column of every part at once.
	pageBytes = 64 << 10
	// dictionaryBytes is where a column's dictionary stops growing, as when names hold
	// request ids, and later pages spell their values out. A scan holds every part's dictionaries.
	dictionaryBytes = 256 << 10
	// chunkRows is how many rows go to a column at a time, and so how far a page can overshoot.
	chunkRows = 512
)

// Prefixes take the repeats out of attribute values, so a slower level finds no more.
var fastZstd = &zstd.Codec{Level: zstd.SpeedFastest}

// Writer writes one part.
type Writer struct {
	out      *checksumWriter
	tail     *footerBuffer
	file     *parquet.GenericWriter[any]
	columns  []*parquet.ColumnWriter
	values   []parquet.Value
	rows     int64
	rawBytes int64

	extents              []Extent
	resources, envelopes []byte
	envelopeIndex        *record.Memo[int32]
	traces               traceRuns
}

// NewWriter starts a part. Nothing is complete until Close.
func NewWriter(out io.Writer) *Writer {
	options := []parquet.WriterOption{
		schema, parquet.Compression(fastZstd), parquet.PageBufferSize(pageBytes),
		parquet.DictionaryMaxBytes(dictionaryBytes), parquet.DataPageStatistics(false),
	}
	// Bounds of these would help no query, and a long value would be copied into the footer.
	for _, name := range []string{"trace_id", "span_id", "parent_span_id", "name", "attribute_keys", "attribute_values", "detail", "envelope"} {
		options = append(options, parquet.SkipPageBounds(name))
	}
	w := &Writer{out: &checksumWriter{Writer: out}}
	w.tail = &footerBuffer{out: w.out}
	w.file = parquet.NewGenericWriter[any](w.tail, options...)
	w.columns = w.file.ColumnWriters()
	known := map[string]int32{}
	w.envelopeIndex = record.NewMemo(func(envelope string) int32 {
		if _, found := known[envelope]; !found {
			known[envelope], w.envelopes = int32(len(known)), protowire.AppendString(w.envelopes, envelope)
			w.rawBytes += int64(len(envelope))
		}
		return known[envelope]
	})
	return w
}

// Add writes a block, which needs all its columns. Blocks must come in ascending order of process.
func (w *Writer) Add(b *record.Block) error {
	last := len(w.extents) - 1
	if last < 0 || w.extents[last].Process < b.Process {
		w.extents = append(w.extents, Extent{Process: b.Process, FirstRow: w.rows, MinTime: math.MaxInt64, MaxTime: math.MinInt64})
		w.resources = protowire.AppendBytes(w.resources, b.Resource)
		w.rawBytes += int64(len(b.Resource))
		last++
	} else if w.extents[last].Process > b.Process {
		return errors.New("blocks are not in the order of their processes")
	}
	extent := &w.extents[last]
	extent.Add(b.Activity())
	for i := range b.Len() {
		extent.MinTime, extent.MaxTime = min(extent.MinTime, b.Time(i)), max(extent.MaxTime, b.Time(i))
	}
	w.traces.add(b.TraceID[:b.Len()], w.rows)
	w.rows += int64(b.Len())
	w.rawBytes += int64(b.Size())

	for from := 0; from < b.Len(); from += chunkRows {
		for column, writer := range w.columns {
			w.values = slices.Grow(w.values[:0], chunkRows)[:min(chunkRows, b.Len()-from)]
			w.fill(w.values, b, column, from)
			if _, err := writer.WriteRowValues(w.values); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Writer) fill(values []parquet.Value, b *record.Block, column, from int) {
	switch column {
	case columnProcess:
		for i := range values {
			values[i] = parquet.Int64Value(int64(b.Process))
		}
	case columnTraceID:
		for i := range values {
			values[i] = parquet.FixedLenByteArrayValue(b.TraceID[from+i][:])
		}
	case columnSpanID:
		fillNumbers(values, b.SpanID[from:])
	case columnParentID:
		fillNumbers(values, b.ParentID[from:])
	case columnStart:
		fillNumbers(values, b.Start[from:])
	case columnDuration:
		for i := range values {
			values[i] = parquet.Int64Value(b.End[from+i] - b.Start[from+i])
		}
	case columnName:
		fillStrings(values, &b.Name, from)
	case columnKeys:
		fillStrings(values, &b.Keys, from)
	case columnValues:
		fillBytes(values, &b.Values, from)
	case columnDetail:
		fillBytes(values, &b.Detail, from)
	case columnEnvelope:
		for i := range values {
			values[i] = parquet.Int32Value(w.envelopeIndex.At(&b.Envelope, from+i))
		}
	}
}

func fillNumbers[T int64 | uint64](values []parquet.Value, column []T) {
	for i := range values {
		values[i] = parquet.Int64Value(int64(column[i]))
	}
}

func fillBytes(values []parquet.Value, column *record.Bytes, from int) {
	for i := range values {
		values[i] = parquet.ByteArrayValue(column.At(from + i))
	}
}

func fillStrings(values []parquet.Value, column *record.Strings, from int) {
	for i := range values {
		// The writer copies the bytes and never changes them.
		text := column.At(from + i)
		values[i] = parquet.ByteArrayValue(unsafe.Slice(unsafe.StringData(text), len(text)))
	}
}

// Rows is the number of records added.
func (w *Writer) Rows() int64 { return w.rows }

// RawBytes is about the memory that the records would take, uncompressed. It is
// never less than the file, which is the better guess if names do not repeat.
func (w *Writer) RawBytes() int64 { return max(w.rawBytes, w.out.size) }

// Checksums are what Open needs. They are complete after Close.
func (w *Writer) Checksums() Checksums { return w.out.sums }

// Close finishes the part. It does not close or sync the underlying writer.
func (w *Writer) Close() error {
	sections := [sectionCount][]byte{
		sectionEnvelopes: compress(w.envelopes),
		sectionResources: compress(w.resources),
		sectionTraces:    w.traces.index(w.rows),
		sectionExtents:   encodeExtents(w.extents),
	}
	return closeWithAppendix(w.file, w.tail, sections)
}
