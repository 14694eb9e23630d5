package requests

import (
	"cmp"
	"iter"
)

// kind is what a span is to its request.
type kind uint8

const (
	// noSpan is an unused row, or one that was merged into another.
	noSpan kind = iota
	// serverSpan is a model server's account of one sequence.
	serverSpan
	// rootSpan is a model server's account of a request, with its stages in other spans.
	rootSpan
	// callSpan is a client's or a gateway's view of a call.
	callSpan
	// routerSpan stands over a prefill leg and a decode leg.
	routerSpan
)

// marks are what joining has learnt of a row.
type marks uint16

const (
	// inner rows are part of another row's request.
	inner marks = 1 << iota
	// outer rows got their figures from other rows, so no replica served them.
	outer
	// localID is a request id that only counts up within one server.
	localID
	// hasID rows are in the table's IDs.
	hasID
	// clientCall is a call span that is no gateway's.
	clientCall
	// unreadable spans had an unusable value.
	unreadable
	// showsFailures marks a span of a producer that also writes one for a failure.
	showsFailures
	// probe is a check of a server's health, and no request.
	probe
	// timedPrefill marks a span that gives the engine's own time for its prompt.
	timedPrefill
)

// link is what ties a span to others. It is dropped once they are joined.
type link struct {
	self, parent uint64
	// shared is the key of a server span's sequences or of a root's other leg, or a client's tracerKey.
	shared uint64
}

// Rows lie in chunks so that they never move, and a table never needs room for itself twice.
const (
	chunkBits = 12
	chunkRows = 1 << chunkBits
)

// spans has a row and a link for each span that is a request or a leg.
type spans struct {
	rows  [][]Request
	links [][]link
}

// none is the place of no span.
const none int32 = -1

func (s *spans) add(row *Request, l link) *Request {
	last := len(s.rows) - 1
	if last < 0 || len(s.rows[last]) == chunkRows {
		s.rows, s.links = append(s.rows, make([]Request, 0, chunkRows)), append(s.links, make([]link, 0, chunkRows))
		last++
	}
	s.rows[last], s.links[last] = append(s.rows[last], *row), append(s.links[last], l)
	return &s.rows[last][len(s.rows[last])-1]
}

func (s *spans) row(at int32) *Request { return &s.rows[at>>chunkBits][at%chunkRows] }
func (s *spans) link(at int32) *link   { return &s.links[at>>chunkBits][at%chunkRows] }

// places is one more than the highest place.
func (s *spans) places() int { return len(s.rows) * chunkRows }

// compare orders two places by their spans alone. It settles every tie, since
// the places themselves follow the order of the scan, which each store has its own of.
func (s *spans) compare(a, b int32) int {
	if order := cmp.Compare(s.row(a).Arrival, s.row(b).Arrival); order != 0 {
		return order
	}
	return cmp.Compare(s.link(a).self, s.link(b).self)
}

// all yields the place of each row that is in use, and the row.
func (s *spans) all() iter.Seq2[int32, *Request] {
	return func(yield func(int32, *Request) bool) {
		for c, chunk := range s.rows {
			for i := range chunk {
				if chunk[i].kind != noSpan && !yield(int32(c<<chunkBits+i), &chunk[i]) {
					return
				}
			}
		}
	}
}

// index finds places by a key that is already a hash. It takes a quarter of
// the memory of a map, since it keeps only half of each key: callers compare
// the whole. A key may have several places.
type index []uint64

// maxAlike bounds the places of one key, so that repeated ids cannot make joining quadratic.
const maxAlike = 16

func newIndex(keys int) index { return make(index, keys+keys/2+1) }

func (x index) home(key uint64) int { return int(uint64(uint32(key)) * uint64(len(x)) >> 32) }

func (x index) next(slot int) int {
	if slot++; slot == len(x) {
		return 0
	}
	return slot
}

// add must not be called for more keys than the index was made for.
func (x index) add(key uint64, at int32) {
	slot := x.home(key)
	for alike := 0; x[slot] != 0; slot = x.next(slot) {
		if x[slot]>>32 == key>>32 {
			if alike++; alike == maxAlike {
				break
			}
		}
	}
	x[slot] = key>>32<<32 | uint64(at+1)
}

// candidates yields the places that may have the key.
func (x index) candidates(key uint64) iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for slot := x.home(key); x[slot] != 0; slot = x.next(slot) {
			if x[slot]>>32 == key>>32 && !yield(int32(x[slot])-1) {
				return
			}
		}
	}
}

// bloom is a Bloom filter: a set of keys that may also claim others. At two bytes a key it
// stays in the processor's cache, and spares an index most of its misses.
type bloom []uint64

func newBloom(keys int) bloom { return make(bloom, keys/4+1) }

func (s bloom) spot(key uint64) (word *uint64, bits uint64) {
	return &s[key>>32*uint64(len(s))>>32], 1<<(key&63) | 1<<(key>>6&63) | 1<<(key>>12&63)
}

// add reports whether the key may have been there already.
func (s bloom) add(key uint64) bool {
	word, bits := s.spot(key)
	had := *word&bits == bits
	*word |= bits
	return had
}

func (s bloom) mayHave(key uint64) bool {
	word, bits := s.spot(key)
	return *word&bits == bits
}

// sift returns the places of the links whose key may be in the filter.
func (s *spans) sift(by bloom, key func(*link) uint64) []int32 {
	var places []int32
	for c, links := range s.links {
		for i := range links {
			if key := key(&links[i]); key != 0 && by.mayHave(key) {
				places = append(places, int32(c<<chunkBits+i))
			}
		}
	}
	return places
}
