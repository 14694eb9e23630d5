package rollouts

import (
	"cmp"
	"iter"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/record"
)

// Ref identifies a span in fewer bytes than its ids take. Spans are compared
// only within one trace, where 32 bits are plenty.
type Ref struct {
	Trace uint64
	Span  uint32
}

// RefOf returns the Ref of the span with those ids.
func RefOf(trace [16]byte, span uint64) Ref { return Ref{record.TraceKey(&trace), foldSpan(span)} }

// goldenRatio is the multiplier of Fibonacci hashing, which spreads the bits of ids that are counters.
const goldenRatio = 0x9e3779b97f4a7c15

// foldSpan hashes a span's id to 32 bits. Only zero, which means no span, gives zero.
func foldSpan(id uint64) uint32 {
	if id == 0 {
		return 0
	}
	return cmp.Or(uint32(id*goldenRatio>>32), 1)
}

// row is a span. It is 80 bytes and has no pointers, so that millions fit in
// memory and cost the garbage collector nothing.
type row struct {
	id, group    Key
	trace        uint64
	start, end   int64
	span, parent uint32
	// traits is an index of vocabulary.traits, and process of reduction.processes.
	traits, process int32
	step, modelStep int32
	input, output   int32
	reward          float32
	// instance is a hash of the attempt's number or else of the session's id, or zero.
	instance uint32
}

// KeyOf returns the key of an id, which is the same whether a number was sent as one or as text.
func KeyOf(text []byte) Key {
	if len(text) == 0 {
		return NoKey
	}
	if n := len(text); n <= 19 && text[0] >= '0' && text[0] <= '9' && (text[0] != '0' || n == 1) {
		if number, err := strconv.ParseUint(string(text), 10, 63); err == nil {
			return Key(number)
		}
	}
	return min(Key(xxh3.Hash(text))|hashed, NoKey-1)
}

// A shard of a million-rollout run is about a megabyte, which stays in a core's cache.
const (
	shardBits  = 8
	shardCount = 1 << shardBits
)

// neighbourBits keeps ids that count up together. Rollouts of one step then lie
// side by side in memory, which halves the time of all that reads them.
const neighbourBits = 8

func shardOf(id Key) int { return int(uint64(id) >> neighbourBits * goldenRatio >> (64 - shardBits)) }

// rows is a list in chunks. It grows without copying, which would double the memory held.
type rows [][]row

// Chunks start small for the sake of small runs, and end at a size that wastes little when half full.
const minChunk, maxChunk = 8, 400

func (r *rows) add(item *row) {
	last := len(*r) - 1
	if last < 0 || len((*r)[last]) == cap((*r)[last]) {
		*r = append(*r, make([]row, 0, min(minChunk<<min(last+1, 8), maxChunk)))
		last++
	}
	(*r)[last] = append((*r)[last], *item)
}

func (r rows) all() iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for _, chunk := range r {
			for i := range chunk {
				if !yield(&chunk[i]) {
					return
				}
			}
		}
	}
}
