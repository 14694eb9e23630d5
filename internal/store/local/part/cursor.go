package part

import (
	"errors"
	"slices"
	"sort"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"

	"github.com/steplens/steplens/internal/record"
)

// Cursor reads some columns of a part, forwards only, decoding each page once.
// Its blocks point into the pages. It is not safe for concurrent use.
type Cursor struct {
	part    *Part
	columns []*columnCursor
	block   record.Block
	ends    []int64
}

type columnCursor struct {
	index int
	pages parquet.Pages
	page  parquet.Page
	// The page holds the rows from first up to end.
	first, end int64
	// strings is the whole page, in the columns that have a dictionary.
	strings record.Strings
}

// Cursor returns a cursor at the first row, which must be closed.
func (p *Part) Cursor(columns record.Columns) *Cursor {
	c := &Cursor{part: p}
	for index, set := range columnSets {
		if columns&set != 0 {
			c.columns = append(c.columns, &columnCursor{index: index})
		}
	}
	return c
}

// Read visits an extent's records, as blocks that carry the given resource.
// Extents must be read in their order.
func (c *Cursor) Read(extent *Extent, resource []byte, visit func(*record.Block) error) error {
	c.block.Signal = c.part.Signal
	c.block.Process = extent.Process
	c.block.Resource = resource
	for from, end := extent.FirstRow, extent.FirstRow+extent.Count; from < end; from += int64(c.block.Len()) {
		if err := c.fill(from, end); err != nil {
			return err
		}
		if err := visit(&c.block); err != nil {
			return err
		}
	}
	return nil
}

// fill points the block at the rows from one on, as far as every column's page reaches.
func (c *Cursor) fill(from, end int64) error {
	var dictionaries [columnCount]*record.Dictionary
	for _, column := range c.columns {
		if read := c.part.dictionaries[column.index]; read != nil {
			var err error
			dictionaries[column.index], err = read()
			if err != nil {
				return err
			}
		}
	}
	return c.part.guard(func() error {
		for _, column := range c.columns {
			if err := column.advance(c.part.chunks[column.index], from); err != nil {
				return err
			}
			if dictionary := dictionaries[column.index]; dictionary != nil && column.strings.Dict == nil {
				if err := column.resolve(dictionary); err != nil {
					return err
				}
			}
			end = min(end, column.end)
		}
		for _, column := range c.columns {
			c.setColumn(column, from-column.first, end-column.first)
		}
		c.block.SetLen(int(end - from))
		return nil
	})
}

// setColumn makes one of the block's columns refer to some rows of that column's page.
func (c *Cursor) setColumn(column *columnCursor, from, to int64) {
	b, values := &c.block, column.page.Data()
	strings := func() record.Strings {
		return record.Strings{Index: column.strings.Index[from:to], Dict: column.strings.Dict}
	}
	bytes := func() record.Bytes {
		data, offsets := values.ByteArray()
		return record.Bytes{Offsets: offsets[from : to+1], Data: data}
	}
	switch column.index {
	case columnTraceID:
		b.TraceID = values.Uint128()[from:to]
	case columnSpanID:
		b.SpanID = values.Uint64()[from:to]
	case columnParentID:
		b.ParentID = values.Uint64()[from:to]
	case columnStart:
		b.Start = values.Int64()[from:to]
	case columnDuration:
		c.ends = slices.Grow(c.ends[:0], len(b.Start))[:len(b.Start)]
		for i, duration := range values.Int64()[from:to] {
			c.ends[i] = b.Start[i] + duration
		}
		b.End = c.ends
	case columnName:
		b.Name = strings()
	case columnKeys:
		b.Keys = strings()
	case columnValues:
		b.Values = bytes()
	case columnDetail:
		b.Detail = bytes()
	case columnEnvelope:
		b.Envelope = strings()
	}
}

// advance loads the page that holds a row.
func (c *columnCursor) advance(chunk parquet.ColumnChunk, row int64) error {
	if row < c.end {
		return nil
	}
	if c.pages == nil {
		c.pages = chunk.Pages()
	}
	c.release()
	c.first = c.end
	if row > c.end {
		index, err := chunk.OffsetIndex()
		if err != nil {
			return err
		}
		page := sort.Search(index.NumPages(), func(i int) bool { return index.FirstRowIndex(i) > row }) - 1
		c.first = index.FirstRowIndex(page)
		if c.first != c.end {
			if err := c.pages.SeekToRow(c.first); err != nil {
				return err
			}
		}
	}
	var err error
	c.page, err = c.pages.ReadPage()
	if err != nil {
		return err
	}
	c.end = c.first + c.page.NumRows()
	if row >= c.end {
		return errors.New("a page is shorter than the index says")
	}
	return nil
}

// resolve turns the page into a record.Strings. A page that was written after the dictionary filled up holds its values
// itself.
func (c *columnCursor) resolve(dictionary *record.Dictionary) error {
	values := c.page.Data()
	if values.Kind() == encoding.ByteArray {
		c.strings = record.Strings{Index: make([]int32, c.page.NumRows()), Dict: &record.Dictionary{Values: texts(c.page)}}
		for i := range c.strings.Index {
			c.strings.Index[i] = int32(i)
		}
		return nil
	}
	for _, index := range values.Int32() {
		if uint32(index) >= uint32(len(dictionary.Values)) {
			return errors.New("a page names a value that is not in its dictionary")
		}
	}
	c.strings = record.Strings{Index: values.Int32(), Dict: dictionary}
	return nil
}

func (c *columnCursor) release() {
	if c.page != nil {
		parquet.Release(c.page)
		c.page, c.strings = nil, record.Strings{}
	}
}

// Close returns the cursor's buffers.
func (c *Cursor) Close() {
	for _, column := range c.columns {
		column.release()
		if column.pages != nil {
			column.pages.Close()
		}
	}
}
