// Package part writes and reads the store's Parquet files.
//
// A part holds records of one signal, in one row group, sorted by process. An
// appendix says which rows each process and each trace has, and carries the
// resources, so there is no catalogue to keep in step with it.
// docs/architecture.md gives the format.
package part

import (
	"github.com/parquet-go/parquet-go"

	"github.com/steplens/steplens/internal/record"
)

// row declares the columns. Span ids are random, so compressing them would only cost time. Only a duration's low bytes are
// random, so it is split into byte streams. NewWriter sets the codec for Values.
type row struct {
	Process  uint64   `parquet:"process,delta,zstd"`
	TraceID  [16]byte `parquet:"trace_id,plain,zstd"`
	SpanID   uint64   `parquet:"span_id,plain,uncompressed"`
	ParentID uint64   `parquet:"parent_span_id,plain,zstd"`
	Start    int64    `parquet:"start_unix_nano,delta,zstd"`
	Duration int64    `parquet:"duration_nanos,split,zstd"`
	Name     string   `parquet:"name,dict,zstd"`
	Keys     []byte   `parquet:"attribute_keys,dict,zstd"`
	Values   []byte   `parquet:"attribute_values,delta"`
	Detail   []byte   `parquet:"detail,zstd"`
	// Envelope is an index into the appendix's list. A sender pays once for an
	// envelope of any number of records, so it must never be spelled out for each.
	Envelope int32 `parquet:"envelope,delta,zstd"`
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
// process column is for SQL: the appendix says the same.
var columnSets = [columnCount]record.Columns{
	columnTraceID: record.IDs, columnSpanID: record.IDs, columnParentID: record.IDs,
	columnStart: record.Times, columnDuration: record.Times,
	columnName: record.Names, columnKeys: record.Attributes, columnValues: record.Attributes,
	columnDetail: record.Details, columnEnvelope: record.Envelopes,
}
