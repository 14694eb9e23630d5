package stats

import "slices"

// BlockMeans shortens a series to at most so many points, each the mean of as many neighbours.
func BlockMeans(values []float64, most int) (means []float64) {
	for block := range slices.Chunk(values, max((len(values)+most-1)/most, 1)) {
		sum := 0.0
		for _, value := range block {
			sum += value
		}
		means = append(means, sum/float64(len(block)))
	}
	return means
}
