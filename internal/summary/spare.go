package summary

// Spare keeps the lists of finished builders for those of the next process. Growing them anew would take as long as filling them.
type Spare[T any] struct{ lists [][]T }

// Take returns an empty list.
func (s *Spare[T]) Take() (list []T) {
	if last := len(s.lists) - 1; last >= 0 {
		list, s.lists = s.lists[last], s.lists[:last]
	}
	return list[:0]
}

// Give takes a list that is no longer used.
func (s *Spare[T]) Give(list []T) {
	if cap(list) > 0 {
		s.lists = append(s.lists, list)
	}
}

// Extend adds a zero value to a list, and returns it. The list's room is doubled when it is full, where append would add a quarter.
func Extend[T any](list *[]T) *T {
	n := len(*list)
	if n == cap(*list) {
		*list = append(make([]T, 0, max(2*n, 16)), *list...)
	}
	var zero T
	*list = append(*list, zero)
	return &(*list)[n]
}
