package part

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go"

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

	file         *os.File
	reader       *checkedReader
	parquet      *parquet.File
	chunks       []parquet.ColumnChunk
	dictionaries [columnCount]func() (*record.Dictionary, error)
}

// Open reads a part's footer. On success the Part owns the file.
func Open(file *os.File, signal record.Signal, sums Checksums) (*Part, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	p := &Part{Signal: signal, MinTime: math.MaxInt64, MaxTime: math.MinInt64, file: file}
	if err := p.guard(func() error { return p.readFooter(info.Size(), sums) }); err != nil {
		return nil, err
	}
	for _, column := range []int{columnName, columnKeys, columnEnvelope} {
		p.dictionaries[column] = sync.OnceValues(func() (*record.Dictionary, error) { return p.readDictionary(column) })
	}
	return p, nil
}

func (p *Part) readFooter(size int64, sums Checksums) (err error) {
	if p.reader, err = newCheckedReader(p.file, size, sums); err != nil {
		return err
	}
	if p.parquet, err = parquet.OpenFile(p.reader, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true)); err != nil {
		return err
	}
	groups := p.parquet.RowGroups()
	if len(groups) != 1 || len(groups[0].ColumnChunks()) != columnCount {
		return errors.New("it does not have the columns of a part")
	}
	p.chunks = groups[0].ColumnChunks()
	if p.Extents, err = decodeExtents(p.parquet); err != nil {
		return err
	}
	for _, extent := range p.Extents {
		p.MinTime, p.MaxTime = min(p.MinTime, extent.MinTime), max(p.MaxTime, extent.MaxTime)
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
		page, err := pages.ReadPage()
		if err != nil {
			return err
		}
		defer parquet.Release(page)
		values := page.Dictionary().Page().Data()
		data, offsets := values.ByteArray()
		text := string(data)
		dictionary.Values = make([]string, len(offsets)-1)
		for i := range dictionary.Values {
			dictionary.Values[i] = text[offsets[i]:offsets[i+1]]
		}
		return nil
	})
}

// Verify checks the whole file, for a reader that will not do so itself.
func (p *Part) Verify() error {
	return p.guard(func() error {
		for stretch := range p.reader.checked {
			if err := p.reader.check(int64(stretch)); err != nil {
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

// Extent returns a process's rows, or nil if it has none here.
func (p *Part) Extent(id record.ProcessID) *Extent {
	i, found := slices.BinarySearchFunc(p.Extents, id, func(e Extent, id record.ProcessID) int { return cmp.Compare(e.Process, id) })
	if !found {
		return nil
	}
	return &p.Extents[i]
}

// Resources returns each extent's resource.
func (p *Part) Resources() ([][]byte, error) {
	resources := make([][]byte, len(p.Extents))
	return resources, p.guard(func() error {
		all, err := decodeFooter(p.parquet, keyResources)
		for i := 0; err == nil && i < len(resources); i++ {
			resources[i], all = all[:p.Extents[i].ResourceBytes], all[p.Extents[i].ResourceBytes:]
		}
		return err
	})
}

// Mentions is record.Source's Mentions for the whole part.
func (p *Part) Mentions(name, key func(string) bool) (bool, error) {
	names, err := p.dictionaries[columnName]()
	if err != nil {
		return false, err
	}
	keySets, err := p.dictionaries[columnKeys]()
	if err != nil {
		return false, err
	}
	return record.Mentions(names, keySets, name, key), nil
}

// ExtentsOf returns the extents of those processes, given in ascending order, that have rows here.
func (p *Part) ExtentsOf(ids []record.ProcessID) (extents []*Extent) {
	if len(ids) < len(p.Extents) {
		for _, id := range ids {
			if extent := p.Extent(id); extent != nil {
				extents = append(extents, extent)
			}
		}
		return extents
	}
	for i := range p.Extents {
		if _, found := slices.BinarySearch(ids, p.Extents[i].Process); found {
			extents = append(extents, &p.Extents[i])
		}
	}
	return extents
}
