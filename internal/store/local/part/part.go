package part

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/steplens/steplens/internal/record"
)

// ErrDamaged means that a part's bytes are not what was written.
var ErrDamaged = errors.New("damaged")

// Part is an open part. It is safe for concurrent use.
type Part struct {
	Signal record.Signal
	// Extents are in ascending order of process.
	Extents []Extent
	// MinTime and MaxTime bound those of all the extents.
	MinTime, MaxTime int64

	file     *os.File
	reader   *checkedReader
	parquet  *parquet.File
	chunks   []parquet.ColumnChunk
	appendix appendix
	// dictionaries are those of the names and the keys, and the list of envelopes.
	dictionaries [columnCount]func() (*record.Dictionary, error)
}

// Open reads a part's footer and extents. On success the Part owns the file.
func Open(file *os.File, signal record.Signal, sums Checksums) (*Part, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	p := &Part{Signal: signal, MinTime: math.MaxInt64, MaxTime: math.MinInt64, file: file}
	if err := p.guard(func() error { return p.readFooter(info.Size(), sums) }); err != nil {
		return nil, err
	}
	for _, column := range []int{columnName, columnKeys} {
		p.dictionaries[column] = sync.OnceValues(func() (*record.Dictionary, error) { return p.readDictionary(column) })
	}
	p.dictionaries[columnEnvelope] = sync.OnceValues(p.readEnvelopes)
	return p, nil
}

func (p *Part) readFooter(size int64, sums Checksums) (err error) {
	p.reader, err = newCheckedReader(p.file, size, sums)
	if err != nil {
		return err
	}
	p.parquet, err = parquet.OpenFile(p.reader, size, parquet.SkipMagicBytes(true), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	groups := p.parquet.RowGroups()
	if len(groups) != 1 || len(groups[0].ColumnChunks()) != columnCount {
		return errors.New("it does not have the columns of a part")
	}
	p.chunks = groups[0].ColumnChunks()
	p.appendix, err = findAppendix(p.reader, p.parquet)
	if err != nil {
		return err
	}
	encoded, err := p.appendix.read(sectionExtents)
	if err != nil {
		return err
	}
	p.Extents, err = decodeExtents(encoded, p.parquet.NumRows())
	if err != nil {
		return err
	}
	for i := range p.Extents {
		p.MinTime = min(p.MinTime, p.Extents[i].MinTime)
		p.MaxTime = max(p.MaxTime, p.Extents[i].MaxTime)
	}
	return nil
}

// guard names the file in read's error. A panic of the Parquet library becomes an error too.
func (p *Part) guard(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		var pathErr *os.PathError
		if err != nil && !errors.As(err, &pathErr) {
			err = fmt.Errorf("%s is %w (%w); restore it from a backup, or move it away to go on without its records", p.Path(), ErrDamaged, err)
		}
	}()
	return read()
}

func (p *Part) readDictionary(column int) (*record.Dictionary, error) {
	dictionary := &record.Dictionary{}
	return dictionary, p.guard(func() error {
		pages := p.chunks[column].Pages()
		defer pages.Close()
		values, err := pages.(*parquet.FilePages).ReadDictionary()
		if err == nil {
			dictionary.Values = texts(values.Page())
		}
		return err
	})
}

// texts copies the values of a page of byte arrays.
func texts(page parquet.Page) []string {
	values := page.Data()
	data, offsets := values.ByteArray()
	all, list := string(data), make([]string, len(offsets)-1)
	for i := range list {
		list[i] = all[offsets[i]:offsets[i+1]]
	}
	return list
}

func (p *Part) readEnvelopes() (*record.Dictionary, error) {
	dictionary := &record.Dictionary{}
	return dictionary, p.guard(func() error {
		envelopes, err := p.appendix.readList(sectionEnvelopes)
		for _, envelope := range envelopes {
			dictionary.Values = append(dictionary.Values, string(envelope))
		}
		return err
	})
}

// Verify checks the whole file, for a reader that will not do so itself.
func (p *Part) Verify() error {
	return p.guard(func() error {
		for chunk := range p.reader.checked {
			if err := p.reader.check(int64(chunk)); err != nil {
				return err
			}
		}
		return nil
	})
}

// BytesOf estimates the bytes that an extent takes, from its share of the rows.
func (p *Part) BytesOf(extent *Extent) float64 {
	return float64(p.Size()) * float64(extent.Count) / float64(p.parquet.NumRows())
}

// Size is the file's, in bytes.
func (p *Part) Size() int64 { return p.parquet.Size() }

// Path is the name under which the file was opened.
func (p *Part) Path() string { return p.file.Name() }

// Close closes the file.
func (p *Part) Close() error { return p.file.Close() }

// Resources returns each extent's resource.
func (p *Part) Resources() (resources [][]byte, err error) {
	err = p.guard(func() error {
		resources, err = p.appendix.readList(sectionResources)
		if err == nil && len(resources) != len(p.Extents) {
			return errors.New("it has not one resource for each process")
		}
		return err
	})
	return resources, err
}

// Mentions is record.Source's Mentions for the whole part.
func (p *Part) Mentions(name, key func(string) bool) (found bool, err error) {
	names, keySets := &record.Dictionary{}, &record.Dictionary{}
	if name != nil {
		names, err = p.dictionaries[columnName]()
	}
	if key != nil && err == nil {
		keySets, err = p.dictionaries[columnKeys]()
	}
	if err != nil {
		return false, err
	}
	return name != nil && p.overflows(columnName) || key != nil && p.overflows(columnKeys) || record.Mentions(names, keySets, name, key), nil
}

// overflows reports whether a column has values that are not in its dictionary.
func (p *Part) overflows(column int) bool {
	return slices.ContainsFunc(p.parquet.Metadata().RowGroups[0].Columns[column].MetaData.EncodingStats, func(pages format.PageEncodingStats) bool {
		return pages.PageType != format.DictionaryPage && pages.Encoding == format.Plain
	})
}
