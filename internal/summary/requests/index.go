package requests

import (
	"iter"
)

// index finds places by a key that is already a hash. It takes a quarter of
// the memory of a map, since it keeps only half of each key: callers compare
// the whole. A key may have several places.
type index []uint64

// maxAlike bounds the places of one key, so that repeated ids cannot make joining quadratic.
const maxAlike = 16

func newIndex(keys int) index { return make(index, keys+keys/2+1) }

func (x index) firstSlot(key uint64) int { return int(uint64(uint32(key)) * uint64(len(x)) >> 32) }

func (x index) next(slot int) int {
	if slot+1 == len(x) {
		return 0
	}
	return slot + 1
}

// add must not be called for more keys than the index was made for.
func (x index) add(key uint64, at int32) {
	slot := x.firstSlot(key)
	for alike := 0; x[slot] != 0; slot = x.next(slot) {
		if x[slot]>>32 == key>>32 {
			alike++
			if alike == maxAlike {
				break
			}
		}
	}
	x[slot] = key>>32<<32 | uint64(at+1)
}

// candidates yields the places that may have the key.
func (x index) candidates(key uint64) iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for slot := x.firstSlot(key); x[slot] != 0; slot = x.next(slot) {
			if x[slot]>>32 == key>>32 && !yield(int32(x[slot])-1) {
				return
			}
		}
	}
}

// bloom is a Bloom filter. At two bytes a key it stays in the processor's cache, and saves most of the lookups that would miss
// in an index.
type bloom []uint64

func newBloom(keys int) bloom { return make(bloom, keys/4+1) }

func (s bloom) locate(key uint64) (word *uint64, bits uint64) {
	return &s[key>>32*uint64(len(s))>>32], 1<<(key&63) | 1<<(key>>6&63) | 1<<(key>>12&63)
}

// add reports whether the key may have been there already.
func (s bloom) add(key uint64) bool {
	word, bits := s.locate(key)
	had := *word&bits == bits
	*word |= bits
	return had
}

func (s bloom) mayHave(key uint64) bool {
	word, bits := s.locate(key)
	return *word&bits == bits
}

// placesIn returns the places of the links whose key may be in the filter.
func (s *spans) placesIn(by bloom, key func(*link) uint64) []int32 {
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
