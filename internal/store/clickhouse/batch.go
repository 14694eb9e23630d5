package clickhouse

import (
	"bytes"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// stream is one process's records of one signal.
type stream struct {
	signal  record.Signal
	process record.ProcessID
}

// identity is equal for a record's repeats.
type identity struct {
	stream
	record.Fingerprint
}

// repeat stands in for the row of a record that is already in its batch.
const repeat = -1

// batch is the records of one insert, each once, in the table's columns.
type batch struct {
	signals, kinds, statuses      proto.ColUInt8
	processes, fingerprints       proto.ColUInt64
	times, sinceStarts, untilEnds proto.ColInt64
	timed                         proto.ColBool
	traces                        proto.ColFixedStr16
	spans, parents, attributeEnds proto.ColUInt64
	names, envelopes              *dictionaryColumn
	attributes                    attributeColumns
	details                       proto.ColStr

	// stored says of each row whether the database had it already, once that has been looked up.
	stored []bool

	bytes     int
	has       map[identity]struct{}
	byProcess map[record.ProcessID]*batchProcess
	// latest has the greatest time in each period.
	latest map[period]int64

	nameIndexes, envelopeIndexes *record.Memo[uint32]
	keySets                      *record.Memo[[]attributeKey]
}

// batchProcess is what a batch knows of one process. names and keys are those of its spans, as indexes into the batch's
// dictionaries.
type batchProcess struct {
	resource    []byte
	names, keys []uint32
}

type attributeKey struct {
	index uint32
	kind  record.Kind
}

// newBatch allocates columns as large as those of the last batch, since growing them costs as much as filling them.
func newBatch(last *batch) *batch {
	b := &batch{
		signals: emptyLike(last.signals), kinds: emptyLike(last.kinds), statuses: emptyLike(last.statuses),
		processes: emptyLike(last.processes), fingerprints: emptyLike(last.fingerprints),
		times: emptyLike(last.times), sinceStarts: emptyLike(last.sinceStarts), untilEnds: emptyLike(last.untilEnds), timed: emptyLike(last.timed),
		traces: emptyLike(last.traces), spans: emptyLike(last.spans), parents: emptyLike(last.parents), attributeEnds: emptyLike(last.attributeEnds),
		names: newDictionaryColumn(), envelopes: newDictionaryColumn(), details: emptyTextsLike(last.details),
		attributes: attributeColumns{
			keys: newDictionaryColumn(), kinds: emptyLike(last.attributes.kinds), numbers: emptyLike(last.attributes.numbers),
			texts: emptyTextsLike(last.attributes.texts), messages: emptyTextsLike(last.attributes.messages),
		},
		has: make(map[identity]struct{}, cap(last.times)*3/4), byProcess: map[record.ProcessID]*batchProcess{}, latest: map[period]int64{},
	}
	b.nameIndexes = record.NewMemo(b.names.intern)
	b.envelopeIndexes = record.NewMemo(b.envelopes.intern)
	b.keySets = record.NewMemo(func(keys string) (set []attributeKey) {
		for key, kind := range record.EachKey(keys) {
			set = append(set, attributeKey{b.attributes.keys.intern(key), kind})
		}
		return set
	})
	return b
}

// emptyLike returns an empty column with about the capacity of another. Capacity shrinks slowly, as large and small batches tend
// to alternate.
func emptyLike[S ~[]E, E any](column S) S { return make(S, 0, max(len(column)*17/16, cap(column)*7/8)) }

func emptyTextsLike(c proto.ColStr) proto.ColStr {
	return proto.ColStr{Buf: emptyLike(c.Buf), Pos: emptyLike(c.Pos)}
}

func (b *batch) rows() int { return len(b.times) }

func (b *batch) identity(row int) identity {
	of := stream{record.Signal(b.signals[row]), record.ProcessID(b.processes[row])}
	return identity{of, record.Fingerprint{Time: b.times[row], Hash: b.fingerprints[row]}}
}

// add copies the blocks' records, and returns the row of each, or repeat.
func (b *batch) add(blocks []*record.Block) (rows []int) {
	for _, block := range blocks {
		from := b.byProcess[block.Process]
		if from == nil {
			from = &batchProcess{resource: bytes.Clone(block.Resource)}
			b.byProcess[block.Process] = from
			b.bytes += len(block.Resource)
		}
		rows = slices.Grow(rows, block.Len())
		for i := range block.Len() {
			id, had := identity{stream{block.Signal, block.Process}, block.Fingerprint(i)}, len(b.has)
			b.has[id] = struct{}{}
			if len(b.has) == had {
				rows = append(rows, repeat)
				continue
			}
			rows = append(rows, b.rows())
			b.addRow(block, i, id, from)
		}
	}
	return rows
}

// The memory of a row's and an attribute's fixed columns, and of what finds repeats.
const rowBytes, attributeBytes = 160, 48

func (b *batch) addRow(block *record.Block, i int, id identity, from *batchProcess) {
	b.signals = append(b.signals, uint8(id.signal))
	b.processes = append(b.processes, uint64(id.process))
	b.times = append(b.times, id.Time)
	b.fingerprints = append(b.fingerprints, id.Hash)
	b.sinceStarts = append(b.sinceStarts, id.Time-block.Start[i])
	b.untilEnds = append(b.untilEnds, block.End[i]-id.Time)
	b.timed = append(b.timed, block.Timed(i))
	b.traces = append(b.traces, block.TraceID[i])
	b.spans = append(b.spans, block.SpanID[i])
	b.parents = append(b.parents, block.ParentID[i])
	name, keys := b.nameIndexes.At(&block.Name, i), b.keySets.At(&block.Keys, i)
	b.names.Keys32 = append(b.names.Keys32, name)
	b.envelopes.Keys32 = append(b.envelopes.Keys32, b.envelopeIndexes.At(&block.Envelope, i))
	b.details.AppendBytes(block.Detail.At(i))

	values := block.Values.At(i)
	b.bytes += rowBytes + attributeBytes*len(keys) + len(values) + len(block.Detail.At(i))
	for _, key := range keys {
		var v record.Value
		v, values = record.CutValue(key.kind, values)
		b.attributes.add(key.index, v)
	}
	b.attributeEnds = append(b.attributeEnds, uint64(len(b.attributes.kinds)))

	var detail record.SpanDetail
	if id.signal == record.Traces {
		detail, from.names = record.ReadSpanDetail(block.Detail.At(i)), addToSet(from.names, name)
		for _, key := range keys {
			from.keys = addToSet(from.keys, key.index)
		}
	}
	b.kinds = append(b.kinds, uint8(detail.Kind))
	b.statuses = append(b.statuses, uint8(detail.Status))

	within := period{id.stream, id.Time / periodNanos}
	if latest, known := b.latest[within]; !known || id.Time > latest {
		b.latest[within] = id.Time
	}
}

// addToSet adds an index to a sorted set, unless that already has the remote.MaxWords that the table processes keeps.
func addToSet(list []uint32, word uint32) []uint32 {
	if at, found := slices.BinarySearch(list, word); !found && len(list) < remote.MaxWords {
		return slices.Insert(list, at, word)
	}
	return list
}

// size is about the memory that the batch takes.
func (b *batch) size() int {
	return b.bytes + len(b.names.texts.Buf) + len(b.envelopes.texts.Buf) + len(b.attributes.keys.texts.Buf)
}

func (b *batch) input(arrived int64) proto.Input {
	keys, rest := b.attributes.arrays(b.attributeEnds)
	return proto.Input{
		{Name: "signal", Data: b.signals}, {Name: "process", Data: b.processes},
		{Name: "time", Data: b.times}, {Name: "fingerprint", Data: b.fingerprints},
		{Name: "precedence", Data: proto.ColUInt64(slices.Repeat([]uint64{^uint64(arrived)}, b.rows()))},
		{Name: "timed", Data: b.timed}, {Name: "since_start", Data: b.sinceStarts}, {Name: "until_end", Data: b.untilEnds},
		{Name: "trace_id", Data: b.traces}, {Name: "span_id", Data: b.spans}, {Name: "parent_span_id", Data: b.parents},
		{Name: "name", Data: b.names}, {Name: "span_kind", Data: b.kinds}, {Name: "status", Data: b.statuses},
		{Name: "attributes.key", Data: keys}, {Name: "attributes.kind", Data: rest[0]}, {Name: "attributes.number", Data: rest[1]},
		{Name: "attributes.text", Data: rest[2]}, {Name: "attributes.message", Data: rest[3]},
		{Name: "detail", Data: &b.details}, {Name: "envelope", Data: b.envelopes},
	}
}
