package picture

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// column is the steps that share a place along a picture's axis, or a gap.
type column struct {
	// band is empty for a gap.
	band
	// steps are the first and the last number.
	steps Range
}

func (c column) isGap() bool { return c.from == c.to }

// stepColumns cuts a band of steps into columns, and adds one for each gap in their numbers, which must not descend.
// Where gaps are too many for the pixels, the longest get columns.
func (b band) stepColumns(number func(int) int64, pixels int) (columns []column) {
	gaps := b.gaps(number)
	slices.SortStableFunc(gaps, func(i, j int) int { return cmp.Compare(number(j)-number(j-1), number(i)-number(i-1)) })
	gaps = gaps[:min(len(gaps), max(pixels/cellPixels/2, 1))]
	slices.Sort(gaps)

	add := func(from, to int) {
		if from < to {
			columns = append(columns, column{band{from, to}, Range{number(from), number(to - 1)}})
		}
	}
	for _, part := range b.split(pixels, nil) {
		for ; len(gaps) > 0 && gaps[0] < part.to; gaps = gaps[1:] {
			after := gaps[0]
			add(part.from, after)
			columns = append(columns, column{band{after, after}, Range{number(after-1) + 1, number(after) - 1}})
			part.from = after
		}
		add(part.from, part.to)
	}
	return columns
}

// gaps returns the indexes of the steps that follow a gap.
func (b band) gaps(number func(int) int64) []int {
	numbers := make([]int64, b.to-b.from)
	for i := range numbers {
		numbers[i] = number(b.from + i)
	}
	after := stats.Gaps(numbers)
	for i := range after {
		after[i] += b.from
	}
	return after
}

// gapsOf returns the steps of the columns that are gaps.
func gapsOf(columns []column) (gaps []Range) {
	for _, c := range columns {
		if c.isGap() {
			gaps = append(gaps, c.steps)
		}
	}
	return gaps
}
