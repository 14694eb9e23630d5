package tree

import "slices"

// Sort sorts stably. For the handful of spans that most trees have, an insertion sort is quicker than the library's.
func Sort[T any](items []T, less func(a, b T) bool) {
	if len(items) > smallForest {
		slices.SortStableFunc(items, func(a, b T) int {
			if less(a, b) {
				return -1
			}
			if less(b, a) {
				return 1
			}
			return 0
		})
		return
	}
	for i := 1; i < len(items); i++ {
		for j := i; j > 0 && less(items[j], items[j-1]); j-- {
			items[j], items[j-1] = items[j-1], items[j]
		}
	}
}
