package stats

import "slices"

// Series is one measure of a run, for comparing it with another run.
type Series struct {
	// Name is unique within a job's series, such as "step" or "phase forward".
	Name string
	// Seconds are in the order of time, and less is better. A large run gives
	// the means of consecutive blocks, so that there are a few thousand at most.
	Seconds []float64
	// Error is an extra standard error of their mean, which their own spread does not show, as when a few saves are spread over them.
	Error float64
}

// BlockMeans shortens a series to at most maxPoints, each the mean of an equal number of neighbours.
func BlockMeans(values []float64, maxPoints int) (means []float64) {
	for block := range slices.Chunk(values, max((len(values)+maxPoints-1)/maxPoints, 1)) {
		sum := 0.0
		for _, value := range block {
			sum += value
		}
		means = append(means, sum/float64(len(block)))
	}
	return means
}
