package part

import (
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/record"
)

// The index of traces is a hash table that stays on disk, so a look-up costs two small
// reads of each part and no memory. The rows are cut into 256 equal zones. For each
// zone of each trace there is an entry of three bytes: two of the id's hash, and the zone.
// Other bits of the hash choose the bucket. In 32-bit little-endian numbers, the section has
// the number of buckets, then the first entry of each and the end of the last; then the entries.
const (
	zones      = 256
	entryBytes = 3
	// bucketEntries makes one look-up in a thousand read a zone in vain.
	bucketEntries = 64
)

// traceKey is a hash of a trace's id in all but its low byte, which is left for a zone.
func traceKey(id *[16]byte) uint64 { return xxh3.Hash(id[:]) &^ (zones - 1) }

// bucketOf maps a key to a bucket. A greater key never gets an earlier bucket.
func bucketOf(key uint64, buckets uint32) int64 { return int64(key >> 32 * uint64(buckets) >> 32) }

func zoneRows(rows int64) int64 { return rows/zones + 1 }

// traceRuns notes the rows at which the trace changes.
type traceRuns struct {
	last      [16]byte
	keys      []uint64
	firstRows []int64
}

func (t *traceRuns) add(ids [][16]byte, firstRow int64) {
	for i := range ids {
		if ids[i] != t.last || len(t.keys) == 0 {
			t.last = ids[i]
			t.keys = append(t.keys, traceKey(&ids[i]))
			t.firstRows = append(t.firstRows, firstRow+int64(i))
		}
	}
}

// index returns the section, for a part of so many rows.
func (t *traceRuns) index(rows int64) []byte {
	entries, size := make([]uint64, 0, len(t.keys)+zones), zoneRows(rows)
	bounds := append(t.firstRows, rows)
	for i, key := range t.keys {
		for zone := bounds[i] / size; zone*size < bounds[i+1]; zone++ {
			entries = append(entries, key|uint64(zone))
		}
	}
	slices.Sort(entries)
	entries = slices.Compact(entries)

	buckets := uint32(len(entries)/bucketEntries + 1)
	index, first := binary.LittleEndian.AppendUint32(nil, buckets), 0
	for bucket := range int64(buckets) + 1 {
		for first < len(entries) && bucketOf(entries[first], buckets) < bucket {
			first++
		}
		index = binary.LittleEndian.AppendUint32(index, uint32(first))
	}
	for _, entry := range entries {
		index = append(index, byte(entry>>16), byte(entry>>8), byte(entry))
	}
	return index
}

// zonesOf marks the zones that may have records of the traces.
func (p *Part) zonesOf(traces [][16]byte) (marked [zones]bool, err error) {
	section := p.appendix[sectionTraces]
	// For many traces, one large read is cheaper than two small ones each.
	read := func(from, to int64) ([]byte, error) { return readRange(section, from, to) }
	if int64(len(traces))*smallReadBytes > section.Size() {
		whole, err := p.appendix.read(sectionTraces)
		if err != nil {
			return marked, err
		}
		read = func(from, to int64) ([]byte, error) { return whole[from:to], nil }
	}
	head, err := read(0, 4)
	if err != nil {
		return marked, err
	}
	buckets := binary.LittleEndian.Uint32(head)
	if buckets == 0 {
		return marked, errors.New("the index of traces is empty")
	}
	entriesAt := 4 * (int64(buckets) + 2)
	for i := range traces {
		key := traceKey(&traces[i])
		at := 4 * (bucketOf(key, buckets) + 1)
		bounds, err := read(at, at+8)
		if err != nil {
			return marked, err
		}
		first := int64(binary.LittleEndian.Uint32(bounds))
		end := int64(binary.LittleEndian.Uint32(bounds[4:]))
		entries, err := read(entriesAt+first*entryBytes, entriesAt+end*entryBytes)
		if err != nil {
			return marked, err
		}
		for entry := range slices.Chunk(entries, entryBytes) {
			if binary.BigEndian.Uint16(entry) == uint16(key>>8) {
				marked[entry[2]] = true
			}
		}
	}
	return marked, nil
}

// smallReadBytes is about how much can be copied in the time that one small read takes.
const smallReadBytes = 8 << 10

// Select returns the rows of some processes, which must be in ascending order. If traces are given, it leaves out most rows
// of other traces. The results are then pieces of extents, in which only Process, FirstRow and Count are set.
func (p *Part) Select(ids []record.ProcessID, traces [][16]byte) (pieces []*Extent, err error) {
	if len(traces) == 0 || !p.Holds(ids) {
		return p.ExtentsOf(ids), nil
	}
	var marked [zones]bool
	err = p.guard(func() (err error) {
		marked, err = p.zonesOf(traces)
		return err
	})
	size := zoneRows(p.parquet.NumRows())
	for zone := range int64(zones) {
		if !marked[zone] {
			continue
		}
		from, to := zone*size, (zone+1)*size
		within := p.Extents[sort.Search(len(p.Extents), func(i int) bool { return p.Extents[i].FirstRow+p.Extents[i].Count > from }):]
		within = within[:sort.Search(len(within), func(i int) bool { return within[i].FirstRow >= to })]
		for e := range among(within, ids) {
			piece := &Extent{Process: e.Process, FirstRow: max(e.FirstRow, from)}
			piece.Count = min(e.FirstRow+e.Count, to) - piece.FirstRow
			pieces = append(pieces, piece)
		}
	}
	return pieces, err
}
