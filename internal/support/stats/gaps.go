package stats

import "slices"

// Gaps returns the indexes of the numbers that follow a gap: a stride that is longer than the median one.
// So a job that records every tenth step has none between those. The numbers must not descend.
func Gaps(numbers []int64) (after []int) {
	var strides []int64
	for i := 1; i < len(numbers); i++ {
		if stride := numbers[i] - numbers[i-1]; stride > 0 {
			strides = append(strides, stride)
		}
	}
	if len(strides) == 0 {
		return nil
	}
	slices.Sort(strides)
	usual := strides[(len(strides)-1)/2]
	for i := 1; i < len(numbers); i++ {
		if numbers[i]-numbers[i-1] > usual {
			after = append(after, i)
		}
	}
	return after
}
