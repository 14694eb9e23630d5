// Package part writes and reads the store's Parquet files.
//
// A part holds records of one signal, in one row group, sorted by process. Its
// footer says which rows each process has and carries their resources, so there
// is no catalogue to keep in step with it. docs/architecture.md gives the format.
package part

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"

	"github.com/steplens/steplens/internal/record"
)

// row declares the columns. Span ids are random, so compressing them would only cost time.
type row struct {
	Process  uint64   `parquet:"process,delta,zstd"`
	TraceID  [16]byte `parquet:"trace_id,plain,zstd"`
	SpanID   uint64   `parquet:"span_id,plain,uncompressed"`
	ParentID uint64   `parquet:"parent_span_id,plain,zstd"`
	Start    int64    `parquet:"start_unix_nano,delta,zstd"`
	Duration int64    `parquet:"duration_nanos,delta,zstd"`
	Name     string   `parquet:"name,dict,zstd"`
	Keys     []byte   `parquet:"attribute_keys,dict,zstd"`
	Values   []byte   `parquet:"attribute_values,zstd"`
	Detail   []byte   `parquet:"detail,zstd"`
	Envelope []byte   `parquet:"envelope,dict,zstd"`
}

var schema = parquet.SchemaOf(row{})

// The columns' indexes.
const (
	columnProcess = iota
	columnTraceID
	columnSpanID
	columnParentID
	columnStart
	columnDuration
	columnName
	columnKeys
	columnValues
	columnDetail
	columnEnvelope
	columnCount
)

// columnSets says which of a query's column sets needs each column. The
// process column is for SQL: the footer says the same.
var columnSets = [columnCount]record.Columns{
	columnTraceID: record.IDs, columnSpanID: record.IDs, columnParentID: record.IDs,
	columnStart: record.Times, columnDuration: record.Times,
	columnName: record.Names, columnKeys: record.Attributes, columnValues: record.Attributes,
	columnDetail: record.Details, columnEnvelope: record.Envelopes,
}

// Extent is one process's rows in a part. The footer holds a list of these, little-endian.
type Extent struct {
	Process  record.ProcessID
	FirstRow int64
	record.Activity
	// MinTime and MaxTime bound Block.Time, impossible times included.
	MinTime, MaxTime int64
	ResourceBytes    int64
}

// The footer's keys. Each value is zstd in base64.
const (
	keyExtents   = "steplens.extents"
	keyResources = "steplens.resources"
)

// With no options that could be wrong, neither constructor fails.
var (
	footerEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true), zstd.WithEncoderLevel(zstd.SpeedFastest))
		return encoder
	})
	footerDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(1<<30))
		return decoder
	})
)

func encodeFooter(value []byte) string {
	return base64.StdEncoding.EncodeToString(footerEncoder().EncodeAll(value, nil))
}

func decodeFooter(file *parquet.File, key string) ([]byte, error) {
	text, ok := file.Lookup(key)
	if !ok {
		return nil, errors.New("the footer lacks " + key)
	}
	compressed, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, err
	}
	return footerDecoder().DecodeAll(compressed, nil)
}

func decodeExtents(file *parquet.File) ([]Extent, error) {
	encoded, err := decodeFooter(file, keyExtents)
	if err != nil {
		return nil, err
	}
	extents := make([]Extent, len(encoded)/binary.Size(Extent{}))
	return extents, binary.Read(bytes.NewReader(encoded), binary.LittleEndian, extents)
}
