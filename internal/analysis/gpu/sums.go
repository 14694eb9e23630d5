package gpu

import (
	"cmp"
	"slices"
)

// sums adds up positive values by key. It keeps the keys in the order in which they came, so that no result depends on the order
// of a map. The zero value is ready.
type sums[K comparable] struct {
	entries []sum[K]
	indexes map[K]int
	total   float64
}

type sum[K comparable] struct {
	key   K
	value float64
}

func (s *sums[K]) add(key K, value float64) {
	if !(value > 0) {
		return
	}
	at, known := s.indexes[key]
	if !known {
		if s.indexes == nil {
			s.indexes = map[K]int{}
		}
		at = len(s.entries)
		s.indexes[key] = at
		s.entries = append(s.entries, sum[K]{key: key})
	}
	s.entries[at].value += value
	s.total += value
}

func (s *sums[K]) of(key K) float64 {
	if at, known := s.indexes[key]; known {
		return s.entries[at].value
	}
	return 0
}

func (s *sums[K]) descending() []sum[K] {
	return slices.SortedStableFunc(slices.Values(s.entries), func(a, b sum[K]) int { return cmp.Compare(b.value, a.value) })
}

// top returns the largest entry, or the zero value if there is none.
func (s *sums[K]) top() (top sum[K]) {
	for _, entry := range s.entries {
		if entry.value > top.value {
			top = entry
		}
	}
	return top
}

func regroup[K, G comparable](s *sums[K], groupOf func(K) G) *sums[G] {
	groups := &sums[G]{}
	for _, entry := range s.entries {
		groups.add(groupOf(entry.key), entry.value)
	}
	return groups
}

func seconds(nanoseconds int64) float64 { return float64(nanoseconds) / 1e9 }
